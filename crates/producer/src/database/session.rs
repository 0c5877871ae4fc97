//! A connection of our own: it takes none from the host's pool, has deadlines, and is replaced after any fault.

use std::io::ErrorKind;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use sqlx::ConnectOptions;
use tokio::time::{Instant, timeout};

use super::wire::{Cells, Visitor, Wire, ignore};
use super::{Cause, Dialect, Driver, LEASE, OUTBOX, Options, qualify};
use crate::Error;

/// A connection is renewed this often, so that it leaves a former primary that still takes writes.
const MAX_AGE: Duration = Duration::from_secs(60);

type Connect = dyn Fn() -> BoxFuture<'static, sqlx::Result<Box<dyn Wire>>> + Send + Sync;

/// Where an outbox is.
#[derive(Clone)]
pub struct Server {
    pub dialect: &'static dyn Dialect,
    pub name: String,
    pub schema: Option<String>,
    pub timeout: Duration,
    connect: Arc<Connect>,
}

impl Server {
    /// `options` is asked for each connection, since a host may rotate its password.
    pub fn new<DB: Driver>(options: impl Fn() -> Options<DB> + Send + Sync + 'static) -> Self {
        let name = DB::describe(&options());
        let connect: Arc<Connect> = Arc::new(move || {
            let options = DB::tune(options()).disable_statement_logging();
            Box::pin(async move { Ok(DB::wire(options.connect().await?)) })
        });
        Self { dialect: DB::DIALECT, name, schema: None, timeout: Duration::from_secs(5), connect }
    }

    pub fn outbox(&self) -> String {
        qualify(self.dialect, self.schema.as_deref(), OUTBOX)
    }

    pub fn lease(&self) -> String {
        qualify(self.dialect, self.schema.as_deref(), LEASE)
    }

    fn read_only_error(&self) -> Error {
        Error::Unreachable(format!("the database at {} is read-only, so it is not the primary", self.name))
    }

    /// Decides whether waiting can help, and names the fix where it can't.
    fn explain(&self, error: sqlx::Error) -> Error {
        let (name, database_error) = (&self.name, error.as_database_error());
        let said = database_error.map_or_else(|| error.to_string(), |error| error.message().to_owned());
        let wrong =
            |fix| Error::Misconfigured(format!("the database at {name} can't be used: {said}; {fix}"));
        let is_tls = match &error {
            // This is how a certificate that fails verification arrives.
            sqlx::Error::Io(error) => error.kind() == ErrorKind::InvalidData,
            other => matches!(other, sqlx::Error::Tls(_)),
        };
        match database_error.map_or(Cause::Other, |error| self.dialect.cause(error)) {
            Cause::Login => wrong("check the user, password and TLS mode in the database URL"),
            Cause::NoDatabase => wrong("create it, or correct its name in the database URL"),
            Cause::Forbidden => wrong("grant that privilege, or connect as another user"),
            Cause::NoTable => Error::NoTable(format!("the database at {name} has no outbox: {said}")),
            Cause::ReadOnly => self.read_only_error(),
            Cause::Other if is_tls => wrong("check the TLS mode and root certificate in the database URL"),
            Cause::Other if matches!(error, sqlx::Error::Configuration(_)) => wrong("check the database URL"),
            Cause::Other => Error::Unreachable(format!("the database at {name} is not available: {said}")),
        }
    }
}

pub struct Session {
    pub server: Server,
    open: Option<(Box<dyn Wire>, Instant)>,
}

impl Session {
    pub fn new(server: Server) -> Self {
        Self { server, open: None }
    }

    /// Shows each row of the result to `visit`. Breaking off costs the connection.
    pub async fn visit(&mut self, sql: &str, visit: Visitor<'_>) -> Result<ControlFlow<()>, Error> {
        if self.open.as_ref().is_some_and(|(_, since)| since.elapsed() > MAX_AGE) {
            self.close().await;
        }
        let Self { server, open } = self;
        let attempt = async {
            // Invariant: the connection is put back only after a whole reply. One that failed, timed out or was
            // cancelled is dropped, and with it whatever the server had begun.
            let (mut wire, since) = match open.take() {
                Some(open) => open,
                None => (connect(server).await?, Instant::now()),
            };
            let flow = wire.query(server.dialect.prelude(server.timeout) + sql, visit).await?;
            *open = flow.is_continue().then_some((wire, since));
            Ok(flow)
        };
        match timeout(server.timeout, attempt).await {
            Ok(result) => result.map_err(|error| server.explain(error)),
            Err(_) => Err(Error::Unreachable(format!(
                "the database at {} did not answer within {:?}",
                server.name, server.timeout
            ))),
        }
    }

    pub async fn execute(&mut self, sql: &str) -> Result<(), Error> {
        self.visit(sql, &mut ignore).await.map(drop)
    }

    /// What `read` makes of the last row, or the default if there is none.
    pub async fn one<T: Default + Send>(
        &mut self,
        sql: &str,
        read: impl Fn(&dyn Cells) -> sqlx::Result<T> + Sync,
    ) -> Result<T, Error> {
        let mut last = T::default();
        let mut keep = |cells: &dyn Cells| {
            last = read(cells)?;
            Ok(ControlFlow::Continue(()))
        };
        self.visit(sql, &mut keep).await.map(|_| last)
    }

    /// Runs `before`, then selects `value`, and fails on a server that is read-only, which it leaves. Only asking
    /// tells for sure: MySQL lets an administrator write there.
    pub async fn on_primary(&mut self, before: &str, value: &str) -> Result<Option<String>, Error> {
        let sql = format!("{before} SELECT {value}, {}", self.server.dialect.read_only());
        let (value, read_only) = self.one(&sql, |cells| Ok((cells.string(0)?, cells.number(1)?))).await?;
        if read_only == 1 {
            self.close().await;
            return Err(self.server.read_only_error());
        }
        Ok(value)
    }

    /// Says goodbye, which spares the server's log a complaint. The next query connects again.
    pub async fn close(&mut self) {
        if let Some((wire, _)) = self.open.take() {
            let _ = timeout(self.server.timeout, wire.close()).await;
        }
    }
}

async fn connect(server: &Server) -> sqlx::Result<Box<dyn Wire>> {
    let mut wire = (server.connect)().await?;
    if let Some(greeting) = server.dialect.greeting(server.timeout) {
        let _ = wire.query(greeting, &mut ignore).await?;
    }
    Ok(wire)
}
