//! Connections to PostgreSQL, with a deadline on every call.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pgwire_replication::{PgWireError, ReplicationConfig, SslMode, TlsConfig};
use sqlx::postgres::{PgConnectOptions, PgRow, PgSslMode};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Decode, FromRow, PgConnection, Postgres, Type};
use tracing::subscriber::NoSubscriber;
use url::Url;

use crate::Error;
use crate::tail::Context;

/// How the name of the connection that reads the slot begins.
pub(super) const APPLICATION: &str = "unstale_capture";

pub(super) struct Server {
    options: PgConnectOptions,
    url: Url,
    context: Arc<Context>,
}

pub(super) struct Session {
    connection: PgConnection,
    context: Arc<Context>,
}

impl Server {
    pub fn new(url: &Url, context: Arc<Context>) -> Result<Self, Error> {
        let invalid = |error| Error::Misconfigured(format!("the database URL is wrong: {error}"));
        // sqlx would log the value of a parameter that it does not know, such as `sslpassword`.
        let options =
            tracing::subscriber::with_default(NoSubscriber::new(), || PgConnectOptions::from_url(url));
        let options = options.map_err(invalid)?.disable_statement_logging();
        Ok(Self { options, url: url.clone(), context })
    }

    pub async fn connect(&self) -> Result<Session, Error> {
        let context = self.context.clone();
        let connection = call(&context, context.timeout, PgConnection::connect_with(&self.options)).await?;
        Ok(Session { connection, context })
    }

    /// The whole name, which shows this copy's settings.
    pub fn application(&self) -> String {
        format!("{APPLICATION}_{}", self.context.fingerprint)
    }

    /// sqlx has no replication mode, so its options are handed to another client.
    pub fn replication(&self) -> ReplicationConfig {
        let (options, name) = (&self.options, self.context.name.as_str());
        let file = |names: &[&str]| {
            let found = self.url.query_pairs().find(|(name, _)| names.contains(&&**name));
            found.map(|(_, path)| PathBuf::from(&*path))
        };
        let host = options.get_socket().map_or(options.get_host().into(), |path| path.to_string_lossy());
        let (user, host) = (options.get_username(), host.trim_matches(['[', ']']));
        let tls = TlsConfig {
            mode: match options.get_ssl_mode() {
                PgSslMode::Disable | PgSslMode::Allow => SslMode::Disable,
                PgSslMode::Prefer => SslMode::Prefer,
                PgSslMode::Require => SslMode::Require,
                PgSslMode::VerifyCa => SslMode::VerifyCa,
                PgSslMode::VerifyFull => SslMode::VerifyFull,
            },
            ca_pem_path: file(&["sslrootcert", "ssl-root-cert", "ssl-ca"]),
            client_cert_pem_path: file(&["sslcert", "ssl-cert"]),
            client_key_pem_path: file(&["sslkey", "ssl-key"]),
            // The client verifies an IP address only if it is given here.
            sni_hostname: Some(host.into()),
        };
        // The options show their password only in a URL, which they can't build for every host.
        let url = options.clone().host("localhost").to_url_lossy();
        let password =
            percent_encoding::percent_decode_str(url.password().unwrap_or_default()).decode_utf8_lossy();
        // With a short timeout the server asks for a sign of life often, which is one in itself.
        let settings = format!(
            "-c TimeZone=UTC -c DateStyle=ISO -c bytea_output=hex -c wal_sender_timeout={}",
            self.context.patience().as_millis()
        );
        ReplicationConfig::new(host, user, password, options.get_database().unwrap_or(user), name, name)
            .with_port(options.get_port())
            .with_tls(tls)
            .with_options(settings)
            .with_application_name(self.application())
            .with_status_interval(Duration::from_millis(200))
            .with_wakeup_interval(Duration::from_secs(3600))
            .with_buffer_size(512)
    }

    pub fn classify(&self, error: &PgWireError) -> Error {
        let text = self.context.says(error);
        let code = text.rsplit_once("SQLSTATE ").map_or("", |(_, code)| code);
        match error {
            // The publication did not exist at that place in the log.
            PgWireError::Server(_) if code.starts_with("42704") || code.starts_with("58P01") => {
                Error::LogLost(text)
            }
            PgWireError::Server(_) => by_code(code, text.clone()),
            PgWireError::Auth(_) | PgWireError::Tls(_) => Error::Misconfigured(text),
            _ => Error::Unreachable(text),
        }
    }
}

impl Session {
    pub async fn rows<T: for<'r> FromRow<'r, PgRow> + Send + Unpin>(
        &mut self,
        sql: &str,
    ) -> Result<Vec<T>, Error> {
        let query = sqlx::query_as(AssertSqlSafe(sql)).fetch_all(&mut self.connection);
        call(&self.context, self.context.timeout, query).await
    }

    pub async fn value<T: for<'r> Decode<'r, Postgres> + Type<Postgres> + Send + Unpin>(
        &mut self,
        sql: &str,
    ) -> Result<T, Error> {
        let query = sqlx::query_scalar(AssertSqlSafe(sql)).fetch_one(&mut self.connection);
        call(&self.context, self.context.timeout, query).await
    }

    pub async fn execute(&mut self, sql: &str) -> Result<(), Error> {
        self.execute_within(sql, self.context.timeout).await
    }

    pub async fn execute_within(&mut self, sql: &str, limit: Duration) -> Result<(), Error> {
        call(&self.context, limit, sqlx::query(AssertSqlSafe(sql)).execute(&mut self.connection))
            .await
            .map(drop)
    }
}

async fn call<T>(
    context: &Context,
    limit: Duration,
    call: impl Future<Output = sqlx::Result<T>>,
) -> Result<T, Error> {
    let classify = |error| match error {
        sqlx::Error::Database(error) => {
            by_code(&error.code().unwrap_or_default(), context.says(error.message()))
        }
        sqlx::Error::Tls(_) | sqlx::Error::Configuration(_) => Error::Misconfigured(context.says(error)),
        sqlx::Error::Io(ref cause) if cause.kind() == std::io::ErrorKind::InvalidData => {
            Error::Misconfigured(context.says(error))
        }
        _ => Error::Unreachable(context.says(error)),
    };
    context.within(limit, async { call.await.map_err(classify) }).await
}

/// Logins, databases, privileges, and limits in the server's settings don't come right by waiting.
fn by_code(code: &str, text: String) -> Error {
    let is_lasting =
        ["28", "3D", "42", "0A", "22", "25006", "53400"].iter().any(|class| code.starts_with(class));
    if is_lasting { Error::Misconfigured(text) } else { Error::Unreachable(text) }
}
