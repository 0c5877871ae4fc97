//! Chooses the one relay that sweeps. It is a hint: two that sweep at once only send rows twice.

use std::time::Duration;

use crate::Error;
use crate::database::Session;
use crate::store::queries;

pub(super) const RENEW_EVERY: Duration = Duration::from_secs(1);

/// Takes or renews the lease if it is `wanted`, gives it up if not, and says whether `name` now holds it.
///
/// Either way it shows that the server is still the primary.
pub(super) async fn settle(session: &mut Session, name: &str, wanted: bool) -> Result<bool, Error> {
    let server = &session.server;
    let (dialect, table) = (server.dialect, server.lease());
    let own = dialect.literal(name);
    let change = if wanted {
        let is_free = format!("({table}.holder = {own} OR NOT {})", queries::lease_is_live(server));
        dialect.claim_lease(&table, &own, &is_free)
    } else {
        format!("DELETE FROM {table} WHERE id = 1 AND holder = {own} AND {} = 0", dialect.read_only())
    };
    let (change, holder) = (format!("{}{change};", dialect.relaxed()), queries::lease_holder(server));
    Ok(session.on_primary(&change, &holder).await?.as_deref() == Some(name))
}
