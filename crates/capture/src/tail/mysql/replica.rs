//! A replica's binlog stands still when its replication does, and reading it shows nothing amiss.

use std::time::Duration;

use mysql_async::Row;

use super::server::Session;
use crate::Error;

/// A row for each server that this one replicates from, or `None` if the user may not ask.
pub(super) async fn sources(session: &mut Session) -> Result<Option<Vec<Row>>, Error> {
    match session
        .rows(if session.is_mariadb { "show all replicas status" } else { "show replica status" })
        .await
    {
        Err(Error::Misconfigured(_)) => Ok(None),
        result => result.map(Some),
    }
}

pub(super) async fn fault(session: &mut Session, patience: Duration) -> Result<Option<String>, Error> {
    let column = if session.is_mariadb { "Seconds_Behind_Master" } else { "Seconds_Behind_Source" };
    // It is NULL unless the server both receives and applies.
    let fault = |source: &Row| match source.get_opt::<u64, _>(column).and_then(Result::ok) {
        Some(seconds) if seconds <= patience.as_secs() => None,
        Some(seconds) => Some(format!("it is a replica that is {seconds}s behind its source")),
        None => Some(
            "its replication has stopped; start it, or RESET REPLICA ALL if this is the primary now".into(),
        ),
    };
    Ok(sources(session).await?.iter().flatten().find_map(fault))
}
