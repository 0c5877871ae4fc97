//! Sends each command to the primary that holds its key, following redirections.

use std::sync::Arc;

use futures_util::future::join_all;
use redis::{Cmd, Value};

use crate::config::Address;
use crate::layout::Layout;
use crate::link::Link;
use crate::node::Node;
use crate::{Failure, Redis};

/// How many arguments go in one round trip: few enough that Redis's other clients are not kept waiting.
const MAX_ARGUMENTS: usize = 2000;
const MAX_REDIRECTIONS: usize = 5;

/// A command, and the key that decides which shard gets it.
pub struct Command<'a> {
    /// Any of the command's keys. On a Cluster, they must all be in one [`slot`](crate::slot).
    pub key: &'a [u8],
    /// It is sent a second time if its connection turns out to have been closed.
    pub cmd: Cmd,
}

/// Where a command goes next.
#[derive(Clone)]
struct Route {
    index: usize,
    node: Arc<Node>,
    /// Its slot is being moved to that node, which serves it only after ASKING.
    asking: bool,
}

enum Outcome {
    Done(Result<Value, Failure>),
    Redirected {
        to: Address,
        asking: bool,
    },
    /// The connection was closed or led to a replica, so a new one may well work.
    Stale(Failure),
}

impl Redis {
    /// Runs one command.
    pub async fn query(&self, command: Command<'_>) -> Result<Value, Failure> {
        let layout = self.0.layout().await?;
        let node = layout.node_for(command.key);
        // The usual case, without the bookkeeping of a batch.
        if let Some(link) = node.current().filter(|link| !link.is_replica) {
            match link.send(&command.cmd).await {
                Ok(Value::ServerError(error)) if matches!(error.code(), "MOVED" | "ASK" | "READONLY") => {}
                Ok(reply) => return link.check(reply).map_err(|failure| layout.scope(node, failure)),
                Err(broken) if broken.timed_out => return Err(layout.scope(node, broken.failure)),
                Err(_closed) => {}
            }
        }
        // Boxed, so that the usual case has a small future.
        Box::pin(self.query_all(&[command])).await.pop().expect("each command has a result")
    }

    /// Runs commands, with a result for each. Shards are served at the same time, and each gets its commands
    /// in order unless some are redirected.
    pub async fn query_all(&self, commands: &[Command<'_>]) -> Vec<Result<Value, Failure>> {
        self.route_all(commands, true).await
    }

    /// As [`query_all`](Self::query_all), for commands that must not run twice: a closed connection fails them.
    pub async fn query_all_once(&self, commands: &[Command<'_>]) -> Vec<Result<Value, Failure>> {
        self.route_all(commands, false).await
    }

    async fn route_all(&self, commands: &[Command<'_>], may_repeat: bool) -> Vec<Result<Value, Failure>> {
        let mut layout = match self.0.layout().await {
            Ok(layout) => layout,
            Err(failure) => return vec![Err(failure); commands.len()],
        };
        let route = |layout: &Layout, index: usize| Route {
            index,
            node: layout.node_for(commands[index].key).clone(),
            asking: false,
        };
        let mut results = vec![Ok(Value::Nil); commands.len()];
        let mut routes: Vec<_> = (0..commands.len()).map(|index| route(&layout, index)).collect();
        for round in 0..=MAX_REDIRECTIONS {
            routes.sort_by_key(|route| Arc::as_ptr(&route.node) as usize);
            let by_node = routes.chunk_by(|a, b| Arc::ptr_eq(&a.node, &b.node));
            let outcomes = join_all(by_node.map(|routes| send_to_node(routes, commands))).await;
            let (mut redirected, mut stale, mut is_doubted) = (Vec::new(), Vec::new(), false);
            for (Route { index, node, .. }, outcome) in routes.into_iter().zip(outcomes.into_iter().flatten())
            {
                is_doubted |= !matches!(outcome, Outcome::Done(Ok(_) | Err(Failure::Refused(_))));
                match outcome {
                    Outcome::Stale(_) if round == 0 && may_repeat => stale.push(index),
                    Outcome::Stale(failure) | Outcome::Done(Err(failure)) => {
                        results[index] = Err(layout.scope(&node, failure))
                    }
                    Outcome::Done(reply) => results[index] = reply,
                    Outcome::Redirected { .. } if round == MAX_REDIRECTIONS => {
                        results[index] = Err(Failure::Interrupted(
                            "the Cluster's nodes disagree on who holds a key".into(),
                        ));
                    }
                    Outcome::Redirected { to, asking } => {
                        redirected.push(Route { index, node: self.0.node(&to), asking })
                    }
                }
            }
            if !stale.is_empty() && self.0.target.sentinel.is_some() {
                layout = self.0.fresh_layout().await.unwrap_or(layout);
            } else if is_doubted {
                self.0.doubt();
            }
            routes = redirected;
            routes.extend(stale.into_iter().map(|index| route(&layout, index)));
            if routes.is_empty() {
                break;
            }
        }
        results
    }

    /// Whether this is a Cluster.
    pub async fn is_cluster(&self) -> Result<bool, Failure> {
        Ok(self.0.layout().await?.is_cluster())
    }
}

/// Sends commands that all go to one node, in round trips of bounded size.
async fn send_to_node(routes: &[Route], commands: &[Command<'_>]) -> Vec<Outcome> {
    let mut outcomes = Vec::with_capacity(routes.len());
    let link = match routes[0].node.primary_link().await {
        Ok(link) => link,
        Err(failure) => return routes.iter().map(|_| Outcome::Done(Err(failure.clone()))).collect(),
    };
    while outcomes.len() < routes.len() {
        let (mut pipeline, mut arguments) = (redis::pipe(), 0);
        let trip = &routes[outcomes.len()..];
        for route in trip {
            if route.asking {
                pipeline.cmd("ASKING");
            }
            let cmd = &commands[route.index].cmd;
            pipeline.add_command(cmd.clone());
            arguments += cmd.args_iter().len();
            if arguments >= MAX_ARGUMENTS {
                break;
            }
        }
        match link.send_all(&pipeline).await {
            Ok(replies) => {
                let mut replies = replies.into_iter();
                let own_replies = trip.iter().map_while(|route| replies.nth(usize::from(route.asking)));
                outcomes.extend(own_replies.map(|reply| read(&link, reply)));
            }
            Err(broken) if broken.timed_out => {
                outcomes.resize_with(routes.len(), || Outcome::Done(Err(broken.failure.clone())))
            }
            Err(closed) => outcomes.resize_with(routes.len(), || Outcome::Stale(closed.failure.clone())),
        }
    }
    outcomes
}

fn read(link: &Link, reply: Value) -> Outcome {
    if let Value::ServerError(error) = &reply
        && matches!(error.code(), "MOVED" | "ASK")
        && let Some(mut to) = error.details().and_then(|details| Address::parse(details.split_once(' ')?.1))
    {
        if to.host.is_empty() {
            to.host.clone_from(&link.address.host);
        }
        return Outcome::Redirected { to, asking: error.code() == "ASK" };
    }
    // Some of the command's keys have moved to another node, and some not yet.
    if matches!(&reply, Value::ServerError(error) if error.code() == "TRYAGAIN") {
        return Outcome::Done(Err(Failure::Interrupted(link.says("TRYAGAIN the slot is being moved"))));
    }
    match link.check(reply) {
        Err(failure) if link.is_retired() => Outcome::Stale(failure),
        result => Outcome::Done(result),
    }
}
