//! Reads the binlog, and keeps the lock and the stored position fresh.

use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use mysql_async::BinlogStream;
use mysql_async::binlog::events::Event;
use tokio::sync::{Mutex, watch};
use tokio::time::{sleep, timeout};

use super::gtid::Position;
use super::reader::{Commit, Reader};
use super::server::{Session, classify};
use super::{Binlog, catalog};
use crate::Error;
use crate::tail::batch::Pipe;
use crate::tail::{Context, Sink};

const SAVE_EVERY: Duration = Duration::from_millis(500);
/// Kafka forgets a commit that is not renewed.
const RENEW_EVERY: Duration = Duration::from_secs(10);

pub(super) async fn follow(binlog: &Binlog, mut session: Session, sink: &Sink) -> Result<(), Error> {
    let context = &binlog.context;
    let start = binlog.load(&session).await?;
    let (mut stream, first) = open(binlog, &start).await?;
    let mut reader =
        Reader::new(context.rules.clone(), catalog::charsets(&mut session).await?, start.clone());
    sink.enter(Ok(true));
    let (pipe, confirmed) = (Pipe::new(), watch::Sender::new(start));
    let control = Mutex::new(Control { session, executed: None, visible_end: (0, 0) });
    let read = async {
        let mut event = first;
        loop {
            let read = pipe.add(|batch| reader.read(&event, batch)).await;
            read.map_err(|cause| {
                Error::LogLost(context.says(format_args!("its binlog can't be read: {cause}")))
            })?;
            event = next(context, &mut stream).await?;
        }
    };
    let unseen = |commits| async { control.lock().await.unseen(commits).await };
    let confirm = |position| _ = confirmed.send_if_modified(|own| std::mem::replace(own, position) != *own);
    // The reader goes first, so that the publisher finds all that has arrived.
    let Err(error) = tokio::select! {
        biased;
        result = read => result,
        result = pipe.publish(sink, unseen, confirm) => result,
        result = keep_lock(&control, &confirmed) => result,
        never = keep_saving(binlog, confirmed.subscribe(), sink) => Ok(never),
    };
    Err(error)
}

/// Returns once the server has shown that it has the log after `position`.
pub(super) async fn open(binlog: &Binlog, position: &Position) -> Result<(BinlogStream, Event), Error> {
    let mut stream = binlog.server.connect().await?.stream(position).await?;
    let first = next(&binlog.context, &mut stream).await?;
    Ok((stream, first))
}

async fn next(context: &Context, stream: &mut BinlogStream) -> Result<Event, Error> {
    // A timer for each event would cost more than the event.
    let event = match stream.next().now_or_never() {
        Some(event) => event,
        None => context.within(context.patience(), stream.next().map(Ok)).await?,
    };
    let event = event.ok_or_else(|| Error::Unreachable(context.says("it closed the connection")))?;
    event.map_err(|error| classify(context, &error))
}

/// The session that holds the lock, and what it last learnt that queries can see.
struct Control {
    session: Session,
    executed: Option<Position>,
    visible_end: (u64, u64),
}

impl Control {
    async fn unseen(&mut self, mut commits: Vec<Commit>) -> Result<Vec<Commit>, Error> {
        if commits.iter().any(|commit| !self.sees(commit)) {
            if self.session.is_mariadb {
                self.visible_end = self.session.visible_end().await?;
            } else {
                self.executed = Some(self.session.end().await?);
            }
        }
        commits.retain(|commit| !self.sees(commit));
        Ok(commits)
    }

    fn sees(&self, commit: &Commit) -> bool {
        match commit {
            Commit::Gtid(origin, number) => {
                self.executed.as_ref().is_some_and(|set| set.contains(origin, *number))
            }
            Commit::At(place) => *place <= self.visible_end,
        }
    }
}

async fn keep_lock(control: &Mutex<Control>, confirmed: &watch::Sender<Position>) -> Result<!, Error> {
    loop {
        sleep(Duration::from_secs(1)).await;
        let end = control.lock().await.session.end().await?;
        metrics::gauge!("unstale_capture_behind").set(confirmed.borrow().behind(&end) as f64);
    }
}

/// A position that can't be saved holds up no delete: it only means duplicates after a restart.
async fn keep_saving(binlog: &Binlog, mut confirmed: watch::Receiver<Position>, sink: &Sink) -> ! {
    let subject = format!("the position of {}", binlog.context.name);
    loop {
        let position = confirmed.borrow_and_update().clone();
        let failure = binlog.save(&position).await.err().map(|error| error.to_string());
        let has_failed = failure.is_some();
        sink.report(unstale_core::AlertKind::KafkaUnreachable, &subject, failure);
        sleep(SAVE_EVERY).await;
        if !has_failed {
            let _ = timeout(RENEW_EVERY, confirmed.changed()).await;
        }
    }
}
