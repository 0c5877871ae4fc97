//! Connections to MySQL or MariaDB, with a deadline on every call.

use std::path::PathBuf;
use std::sync::Arc;

use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{
    BinlogStream, BinlogStreamRequest, ClientIdentity, Conn, DriverError, Opts, OptsBuilder, SslOpts,
};
use url::Url;

use super::gtid::Position;
use crate::Error;
use crate::tail::Context;

/// The largest that a server allows, and so the largest event.
const MAX_PACKET_BYTES: usize = 1 << 30;

pub(super) struct Server {
    options: OptsBuilder,
    is_tls_optional: bool,
    context: Arc<Context>,
}

pub(super) struct Session {
    connection: Conn,
    pub is_mariadb: bool,
    context: Arc<Context>,
}

impl Server {
    /// Takes the URL's parameters as sqlx spells them, so that one URL serves every command.
    pub fn new(url: &Url, context: Arc<Context>) -> Result<Self, Error> {
        let invalid = |cause: String| Error::Misconfigured(format!("the database URL is wrong: {cause}"));
        let parameter = |wanted: &str| {
            url.query_pairs()
                .find(|(name, _)| name.replace('-', "") == wanted)
                .map(|(_, value)| value.into_owned())
        };
        let file = |name| parameter(name).map(|path| PathBuf::from(path).into());
        let mode = parameter("sslmode").unwrap_or("preferred".into()).to_lowercase();
        let identity = file("sslcert")
            .zip(file("sslkey"))
            .map(|(certificate, key)| ClientIdentity::new(certificate, key));
        let tls = SslOpts::default()
            .with_root_certs(file("sslca").into_iter().collect())
            .with_client_identity(identity);
        let tls = match &*mode {
            "disabled" => None,
            "preferred" | "required" => {
                Some(tls.with_danger_accept_invalid_certs(true).with_danger_skip_domain_validation(true))
            }
            "verify_ca" => Some(tls.with_danger_skip_domain_validation(true)),
            "verify_identity" => Some(tls),
            _ => return Err(invalid(format!("{mode} is no ssl-mode"))),
        };
        let plain = format!("mysql{}", &url[url::Position::AfterScheme..url::Position::AfterPath]);
        let options =
            OptsBuilder::from_opts(Opts::from_url(&plain).map_err(|error| invalid(error.to_string()))?)
                .socket(parameter("socket"))
                .prefer_socket(false)
                .max_allowed_packet(Some(MAX_PACKET_BYTES))
                .ssl_opts(tls);
        Ok(Self { options, is_tls_optional: mode == "preferred", context })
    }

    pub async fn connect(&self) -> Result<Session, Error> {
        let connect = async {
            match Conn::new(self.options.clone()).await {
                Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
                    if self.is_tls_optional =>
                {
                    Conn::new(self.options.clone().ssl_opts(None)).await
                }
                result => result,
            }
        };
        let connection = call(&self.context, connect).await?;
        let mut session = Session { connection, is_mariadb: false, context: self.context.clone() };
        session.is_mariadb = session.value::<String>("select version()").await?.contains("MariaDB");
        Ok(session)
    }
}

impl Session {
    pub async fn rows<T: FromRow + Send + 'static>(&mut self, sql: &str) -> Result<Vec<T>, Error> {
        let rows: Vec<mysql_async::Row> = call(&self.context, self.connection.query(sql)).await?;
        let rows = rows.into_iter().map(T::from_row_opt).collect::<Result<_, _>>();
        rows.map_err(|_| self.odd_answer(sql))
    }

    pub async fn value<T: FromRow + Send + 'static>(&mut self, sql: &str) -> Result<T, Error> {
        self.rows(sql).await?.pop().ok_or_else(|| self.odd_answer(sql))
    }

    pub async fn execute(&mut self, sql: &str) -> Result<(), Error> {
        call(&self.context, self.connection.query_drop(sql)).await
    }

    fn odd_answer(&self, sql: &str) -> Error {
        Error::Misconfigured(self.context.says(format_args!("it gave an unexpected answer to: {sql}")))
    }

    /// All that the server has logged. On MySQL, queries can see all of it too.
    pub async fn end(&mut self) -> Result<Position, Error> {
        let sql =
            if self.is_mariadb { "select @@global.gtid_binlog_pos" } else { "select @@global.gtid_executed" };
        let text: String = self.value(sql).await?;
        Position::parse(&text, self.is_mariadb).ok_or_else(|| self.odd_answer(sql))
    }

    /// The file number and offset in MariaDB's binlog up to which queries see every commit.
    pub async fn visible_end(&mut self) -> Result<(u64, u64), Error> {
        let sql = r"show status like 'binlog\_snapshot\_%'";
        let place = match &self.rows::<(String, String)>(sql).await?[..] {
            [(_, file), (_, offset)] => file_number(file).zip(offset.parse().ok()),
            _ => None,
        };
        place.ok_or_else(|| self.odd_answer(sql))
    }

    /// Asks for every transaction after `position`, and for a heartbeat each second.
    pub async fn stream(mut self, position: &Position) -> Result<BinlogStream, Error> {
        self.execute("set @master_heartbeat_period = 1000000000, @source_heartbeat_period = 1000000000")
            .await?;
        // A server drops a reader when another comes with the same id.
        let mut request = BinlogStreamRequest::new(fastrand::u32(1 << 30..)).with_pos(4);
        if self.is_mariadb {
            self.execute(&format!("set @mariadb_slave_capability = 4, @slave_connect_state = '{position}'"))
                .await?;
        } else {
            request = request.with_gtid().with_gtid_set(position.sids());
        }
        call(&self.context, self.connection.get_binlog_stream(request)).await
    }
}

/// The 42 of `binlog.000042`.
pub(super) fn file_number(name: &str) -> Option<u64> {
    name.rsplit_once('.')?.1.parse().ok()
}

async fn call<T>(context: &Context, call: impl Future<Output = mysql_async::Result<T>>) -> Result<T, Error> {
    context.within(context.timeout, async { call.await.map_err(|error| classify(context, &error)) }).await
}

pub(super) fn classify(context: &Context, error: &mysql_async::Error) -> Error {
    const CANNOT_READ_BINLOG: u16 = 1236;
    match error {
        mysql_async::Error::Server(error) => {
            let text = context.says(&error.message);
            match &error.state[..error.state.len().min(2)] {
                _ if error.code == CANNOT_READ_BINLOG => Error::LogLost(text),
                "28" | "42" => Error::Misconfigured(text),
                _ => Error::Unreachable(text),
            }
        }
        mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer) => {
            Error::Misconfigured(context.says(error))
        }
        _ if error.to_string().contains("certificate") => Error::Misconfigured(context.says(error)),
        _ => Error::Unreachable(context.says(error)),
    }
}
