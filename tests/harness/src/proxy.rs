use std::net::Ipv4Addr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::Port;
use crate::background::Background;

/// A loopback TCP forwarder that can break the link through it.
///
/// Stalled traffic waits, as on a dead route, and arrives late if the link resumes. A stalled
/// connection does not pass on a close either.
pub struct Proxy {
    rules: watch::Sender<Rules>,
    _server: Background,
    port: Port,
}

/// Connections are numbered as they come, so "those open now" is "those below `accepted`".
#[derive(Default)]
struct Rules {
    target: u16,
    accepted: u64,
    closed_below: u64,
    stalled_below: u64,
    replies_held_below: u64,
    refusing: bool,
    delay: Duration,
    trigger: Option<Vec<u8>>,
    triggered: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Flow {
    Requests,
    Replies,
}

impl Rules {
    fn lets_pass(&self, id: u64, flow: Flow) -> bool {
        let replies_held = id < self.replies_held_below || self.triggered == Some(id);
        id >= self.stalled_below && !(flow == Flow::Replies && replies_held)
    }

    fn watch_for_trigger(&mut self, id: u64, request: &[u8]) -> bool {
        let hit =
            self.trigger.take_if(|text| request.windows(text.len()).any(|window| window == text)).is_some();
        if hit {
            self.triggered = Some(id);
        }
        hit
    }
}

impl Proxy {
    /// Forwards to this loopback port.
    pub fn to(target: u16) -> Self {
        let port = Port::reserve();
        let rules = watch::Sender::new(Rules { target, ..Rules::default() });
        Self { _server: Background::spawn(accept(port.listen(), rules.clone())), rules, port }
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// Turns a URL or address of the current target into one that leads through the proxy.
    pub fn reroute(&self, url: &str) -> String {
        let target = format!("127.0.0.1:{}", self.rules.borrow().target);
        assert!(url.contains(&target), "{url} does not name {target}");
        url.replace(&target, &self.port.address())
    }

    /// Nothing passes, on open or new connections, and they all stay open.
    pub fn stall(&self) {
        self.rules.send_modify(|rules| rules.stalled_below = u64::MAX);
    }

    /// Stalls the connections that are open now. New ones work.
    pub fn stall_open(&self) {
        self.rules.send_modify(|rules| rules.stalled_below = rules.accepted);
    }

    /// Requests reach the server, on open and new connections, but its replies are held.
    pub fn hold_replies(&self) {
        self.rules.send_modify(|rules| rules.replies_held_below = u64::MAX);
    }

    /// Holds the replies of one connection: the next to send `text`, from that request on.
    pub fn hold_replies_to(&self, text: impl Into<Vec<u8>>) {
        self.rules.send_modify(|rules| (rules.trigger, rules.triggered) = (Some(text.into()), None));
    }

    /// Whether the text given to [`hold_replies_to`](Self::hold_replies_to) has been sent.
    pub fn was_triggered(&self) -> bool {
        self.rules.borrow().triggered.is_some()
    }

    /// Closes the connections that are open now, losing what they held. New ones work.
    pub fn cut_open(&self) {
        self.rules.send_modify(|rules| rules.closed_below = rules.accepted);
    }

    /// Closes the open connections, and each new one as it comes.
    pub fn cut(&self) {
        self.rules.send_modify(|rules| (rules.closed_below, rules.refusing) = (rules.accepted, true));
    }

    /// Adds this latency in each direction.
    pub fn delay(&self, delay: Duration) {
        self.rules.send_modify(|rules| rules.delay = delay);
    }

    /// Sends new connections to another port. Open ones stay where they are.
    pub fn retarget(&self, target: u16) {
        self.rules.send_modify(|rules| rules.target = target);
    }

    /// Ends every stall, hold, cut and delay.
    pub fn resume(&self) {
        self.rules.send_modify(|rules| {
            let Rules { target, accepted, closed_below, .. } = *rules;
            *rules = Rules { target, accepted, closed_below, ..Rules::default() };
        });
    }

    /// How many connections have come so far.
    pub fn accepted(&self) -> u64 {
        self.rules.borrow().accepted
    }
}

async fn accept(listener: std::net::TcpListener, rules: watch::Sender<Rules>) {
    let listener = TcpListener::from_std(listener).expect("register a listener");
    let mut links = JoinSet::new();
    loop {
        let Ok((client, _)) = listener.accept().await else { continue };
        while links.try_join_next().is_some() {}
        rules.send_modify(|now| {
            if !now.refusing {
                links.spawn(link(client, now.accepted, now.target, rules.clone()));
            }
            now.accepted += 1;
        });
    }
}

async fn link(
    mut client: TcpStream,
    id: u64,
    target: u16,
    rules: watch::Sender<Rules>,
) -> std::io::Result<()> {
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, target)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let mut changes = rules.subscribe();
    tokio::select! {
        // A cut comes first, so that a `resume` just after it can't deliver what was held.
        biased;
        _ = changes.wait_for(|rules| id < rules.closed_below) => {}
        () = forward(from_client, to_server, id, Flow::Requests, &rules) => {}
        () = forward(from_server, to_client, id, Flow::Replies, &rules) => {}
    }
    Ok(())
}

/// Reads ahead of writing, so that a delay adds latency without limiting throughput.
async fn forward(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    id: u64,
    flow: Flow,
    rules: &watch::Sender<Rules>,
) {
    let (queue, mut queued) = mpsc::channel(256);
    let read = async {
        let mut buffer = vec![0; 64 * 1024];
        loop {
            // An empty chunk stands for the close.
            let length = from.read(&mut buffer).await.unwrap_or(0);
            let chunk = buffer[..length].to_vec();
            if flow == Flow::Requests {
                rules.send_if_modified(|rules| rules.watch_for_trigger(id, &chunk));
            }
            if queue.send((Instant::now(), chunk)).await.is_err() || length == 0 {
                std::future::pending::<()>().await;
            }
        }
    };
    let write = async {
        let mut changes = rules.subscribe();
        while let Some((arrival, chunk)) = queued.recv().await {
            let delay = rules.borrow().delay;
            if !delay.is_zero() {
                sleep_until(arrival + delay).await;
            }
            drop(changes.wait_for(|rules| rules.lets_pass(id, flow)).await);
            if chunk.is_empty() || to.write_all(&chunk).await.is_err() {
                break;
            }
        }
    };
    tokio::select! {
        () = read => {}
        () = write => {}
    }
}
