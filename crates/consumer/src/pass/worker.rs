//! Takes a batch of messages to its end: each is deleted, or has a dead letter, before it is acknowledged.

use std::sync::Arc;
use std::time::SystemTime;

use futures_util::future::join_all;
use metrics::{Counter, Histogram, counter, histogram};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use unstale_core::{AlertKind, Intent};
use unstale_kafka::{Message, SendError};
use unstale_redis::{Failure, Report};

use crate::consumer::Shared;
use crate::scanner::Scanner;
use crate::{Cause, Letter, letters, retry};

/// Each letter under way holds a future of some kilobytes, and its headers in the Kafka client.
const LETTER_WEIGHT: usize = 2000;
const LETTERS_AT_ONCE: usize = 250;

/// A message that is being worked on.
pub(super) struct Job {
    pub message: Message,
    pub epoch: u64,
    pub intent: Intent,
    /// Why it needs a letter however its delete goes.
    pub problem: Option<String>,
    /// The letter that it replays.
    pub replayed: Option<Box<Letter>>,
    /// Whether it was finished once before.
    pub is_repeat: bool,
}

impl Job {
    /// Roughly the memory that it takes.
    pub fn weight(&self) -> usize {
        size_of::<Self>()
            + self.message.payload.as_ref().map_or(0, |payload| 2 * payload.len())
            + 100 * self.intent.len()
            + if self.problem.is_some() || self.replayed.is_some() { LETTER_WEIGHT } else { 0 }
    }
}

enum Next {
    Retry,
    Letter(Cause),
    /// The first delete has met the same refusal, and made the letter.
    Nothing,
}

pub(super) struct Worker {
    shared: Arc<Shared>,
    is_first: bool,
    scanner: Scanner,
    finished: mpsc::UnboundedSender<Vec<Job>>,
    stop: CancellationToken,
    applied: Counter,
    removed: Counter,
    absent: Counter,
    retries: Counter,
    staleness: Option<Histogram>,
}

impl Worker {
    /// Its tasks end at `stop`, wherever they are.
    pub fn start(
        shared: Arc<Shared>,
        group: &Arc<str>,
        finished: mpsc::UnboundedSender<Vec<Job>>,
        stop: CancellationToken,
    ) -> Arc<Self> {
        let ((scanner, scans), labels) = (Scanner::new(shared.clone()), [("group", group.clone())]);
        let is_first = **group == shared.config.group;
        let worker = Arc::new(Self {
            applied: counter!("unstale_intents_applied_total", &labels),
            removed: counter!("unstale_keys_removed_total", &labels),
            absent: counter!("unstale_keys_absent_total", &labels),
            retries: counter!("unstale_delete_retries_total", &labels),
            staleness: is_first.then(|| histogram!("unstale_commit_to_delete_seconds", &labels)),
            shared,
            is_first,
            scanner,
            finished,
            stop,
        });
        worker.spawn(scans);
        worker
    }

    /// Starts on some jobs, each of which comes back through `finished`.
    pub fn take(self: &Arc<Self>, mut jobs: Vec<Job>) {
        let slow = jobs.extract_if(.., |job| job.intent.needs_scan()).collect();
        for batch in [jobs, slow].into_iter().filter(|batch| !batch.is_empty()) {
            self.spawn(self.clone().work(batch));
        }
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    async fn work(self: Arc<Self>, mut jobs: Vec<Job>) {
        let mut pauses = retry::pauses();
        for tries in 1.. {
            let mut failures = self.delete(&jobs).await.failures;
            let (mut done, mut again, mut unsettled) =
                (Vec::with_capacity(jobs.len()), Vec::new(), Vec::new());
            let now = SystemTime::now();
            for (index, job) in jobs.into_iter().enumerate() {
                let failure = if failures.is_empty() { None } else { failures.remove(&index) };
                let mut letters = Vec::new();
                match failure.map(|failure| (self.next(&failure, tries), failure)) {
                    None => self.count(&job, now),
                    Some((Next::Nothing, _)) => {}
                    Some((Next::Letter(cause), failure)) => {
                        letters.push(self.letter(&job, cause, &failure.to_string(), tries))
                    }
                    Some((Next::Retry, _)) => {
                        again.push(job);
                        continue;
                    }
                }
                letters.extend(
                    job.problem.iter().map(|problem| self.letter(&job, Cause::Malformed, problem, 1)),
                );
                if letters.is_empty() && (job.replayed.is_none() || !self.is_first) {
                    done.push(job);
                } else {
                    unsettled.push((job, letters));
                }
            }
            let _ = self.finished.send(done);
            if !unsettled.is_empty() {
                self.spawn(self.clone().settle(unsettled));
            }
            if again.is_empty() {
                return;
            }
            self.retries.increment(again.len() as u64);
            sleep(pauses.next().unwrap_or_default()).await;
            jobs = again;
        }
    }

    async fn delete(&self, jobs: &[Job]) -> Report {
        let intents: Vec<_> = jobs.iter().map(|job| &job.intent).collect();
        let mut report = self.shared.redis.delete(&intents, &self.shared.throttle).await;
        if intents[0].needs_scan() {
            let scanned = self.scanner.scan(&intents).await;
            report.removed += scanned.removed;
            for (index, failure) in scanned.failures {
                // A refusal ends the tries, so it counts only once nothing else is in doubt.
                if report.failures.get(&index).is_none_or(|own| matches!(own, Failure::Refused(_))) {
                    report.failures.insert(index, failure);
                }
            }
        }
        self.removed.increment(report.removed);
        self.absent.increment(report.absent);
        report
    }

    /// Decides the fate of every failure.
    fn next(&self, failure: &Failure, tries: u32) -> Next {
        let retry =
            if tries < self.shared.config.tries { Next::Retry } else { Next::Letter(Cause::Unavailable) };
        match failure {
            Failure::Refused(_) if self.is_first => Next::Letter(Cause::Refused),
            Failure::Refused(_) => Next::Nothing,
            // Retries for one dead shard would fill the window, and so stall the others.
            Failure::ShardDown(_) => Next::Letter(Cause::Unavailable),
            Failure::Interrupted(_) => retry,
            Failure::Unreachable(_) | Failure::Misconfigured(_) => {
                self.shared.outage.pause();
                retry
            }
        }
    }

    fn letter(&self, job: &Job, cause: Cause, reason: &str, tries: u32) -> Letter {
        let group = &self.shared.config.group;
        let mut letter = Letter::new(&job.message, job.replayed.as_deref(), group, cause, reason, tries);
        if cause != Cause::Malformed && *letter.source.topic != *self.shared.kafka.topic() {
            // So that its replay depends on no rule, and it can be split if it is too large.
            letter.payload = job.intent.to_json().into_bytes();
        }
        counter!("unstale_dead_letters_total", "group" => group.clone(), "cause" => cause.name())
            .increment(1);
        letter
    }

    fn count(&self, job: &Job, now: SystemTime) {
        if job.intent.is_empty() {
            return;
        }
        self.applied.increment(1);
        let Some(histogram) = self.staleness.as_ref().filter(|_| !job.is_repeat) else { return };
        let staleness = job.message.created().map(|created| now.duration_since(created).unwrap_or_default());
        staleness.into_iter().for_each(|staleness| histogram.record(staleness));
        if let Some(traceparent) =
            job.message.meta.traceparent.as_deref().filter(|context| context.ends_with('1'))
        {
            let after_ms = staleness.map(|staleness| staleness.as_millis() as u64);
            tracing::info!(target: "unstale::trace", traceparent, targets = job.intent.len(), after_ms, "deleted");
        }
    }

    /// Writes the jobs' letters and closes those that they replayed, however long that takes.
    async fn settle(self: Arc<Self>, mut jobs: Vec<(Job, Vec<Letter>)>) {
        let (alerts, topic) = (&self.shared.alerts, self.shared.kafka.dead_letter_topic());
        for pause in retry::pauses() {
            let mut results = Vec::new();
            for some in jobs.chunks(LETTERS_AT_ONCE) {
                results.extend(join_all(some.iter().map(|(job, letters)| self.post(job, letters))).await);
            }
            let (mut done, mut problem) = (Vec::new(), None);
            for ((job, letters), result) in std::mem::take(&mut jobs).into_iter().zip(results) {
                match result {
                    // Invariant: finished only once Kafka has the letter. A crash before that would lose the delete.
                    Ok(()) => done.push(job),
                    Err(error) => {
                        let Message { partition, offset, .. } = &job.message;
                        problem =
                            Some(format!("the letter for {partition}:{offset} can't be written: {error}"));
                        jobs.push((job, letters));
                    }
                }
            }
            let _ = self.finished.send(done);
            alerts.report(AlertKind::DeadLetterBlocked, topic, problem);
            if jobs.is_empty() {
                return;
            }
            sleep(pause).await;
        }
    }

    async fn post(&self, job: &Job, letters: &[Letter]) -> Result<(), SendError> {
        let mut filed = Vec::new();
        for letter in letters {
            filed.extend(letters::file(&self.shared.publisher, letter.clone()).await?);
        }
        match &job.replayed {
            Some(earlier) if self.is_first && !filed.contains(&earlier.id()) => {
                letters::close(&self.shared.publisher, earlier).await
            }
            _ => Ok(()),
        }
    }
}
