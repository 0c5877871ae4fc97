//! The lane for prefixes and patterns. A scan takes as long for one as for a thousand, so all that are
//! waiting share the next one. None joins a scan under way, which has already passed some of its keys.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};
use unstale_core::Intent;
use unstale_redis::{Failure, Report};

use crate::consumer::Shared;

type Request = (Vec<Intent>, oneshot::Sender<Report>);

pub(crate) struct Scanner(mpsc::UnboundedSender<Request>);

impl Scanner {
    /// The scanner, and the work that serves it.
    pub fn new(shared: Arc<Shared>) -> (Self, impl Future<Output = ()>) {
        // The pass's window bounds what can wait here.
        let (sender, mut requests) = mpsc::unbounded_channel::<Request>();
        let serve = async move {
            let mut waiting = Vec::new();
            while requests.recv_many(&mut waiting, usize::MAX).await > 0 {
                let intents: Vec<_> = waiting.iter().flat_map(|(intents, _)| intents).collect();
                let Report { mut failures, mut removed, .. } =
                    shared.redis.delete_matching(&intents, &shared.throttle).await;
                let mut first = 0;
                for (intents, reply) in waiting.drain(..) {
                    let own = (0..intents.len())
                        .filter_map(|index| Some((index, failures.remove(&(first + index))?)));
                    let _ = reply.send(Report {
                        failures: own.collect(),
                        removed: std::mem::take(&mut removed),
                        absent: 0,
                    });
                    first += intents.len();
                }
            }
        };
        (Self(sender), serve)
    }

    /// Deletes what the intents' prefixes and patterns match.
    pub async fn scan(&self, intents: &[&Intent]) -> Report {
        let (reply, replied) = oneshot::channel();
        let _ = self.0.send((intents.iter().copied().cloned().collect(), reply));
        replied.await.unwrap_or_else(|_| {
            let failures =
                (0..intents.len()).map(|index| (index, Failure::Interrupted("the scan was stopped".into())));
            Report { failures: HashMap::from_iter(failures), ..Report::default() }
        })
    }
}
