//! A *pass* takes every message once, as a member of one Kafka group. The first deletes at once, and each
//! second delete is another pass, held behind a delay. One task owns a pass's state and never waits for a
//! server: deletes, errands and surveys run beside it and report back.

mod bookkeeping;
mod claim;
mod claims;
mod heal;
mod intake;
mod ledger;
pub(crate) mod rivals;
mod survey;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse, FusedFuture};
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};
use tokio_util::sync::CancellationToken;
use unstale_core::AlertKind;
use unstale_kafka::{Change, Error as KafkaError, Member, Offsets, Partition};

use self::bookkeeping::Books;
use self::claims::{Claims, Outcome};
use self::intake::Intake;
pub use self::survey::Gate;
use self::survey::Survey;
use self::worker::{Job, Worker};
use crate::Error;
use crate::consumer::Shared;

const TICK: Duration = Duration::from_millis(100);
/// How long a shutdown waits for the jobs under way, and then again for Kafka.
const SHUTDOWN_WAIT: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// How long a pass must last for its predecessor's fault to count as gone. Joining alone takes seconds.
const PROBATION: Duration = Duration::from_secs(15);

/// Runs a pass until `shutdown`, joining the group anew whenever its clients break.
pub(crate) async fn run(
    shared: &Arc<Shared>,
    group: String,
    delay: Option<Duration>,
    shutdown: &CancellationToken,
) -> Result<(), Error> {
    let (group, began) = (Arc::<str>::from(group), Instant::now());
    let mut fault = None;
    while !shutdown.is_cancelled() {
        let result =
            async { Pass::join(shared, &group, delay, fault.take()).await?.run(shutdown).await }.await;
        // Its workers are gone, and their letters may fall to another replica.
        shared.alerts.clear(AlertKind::DeadLetterBlocked, shared.kafka.dead_letter_topic());
        if delay.is_none() {
            shared.has_chores.send_replace(false);
        }
        match result {
            Ok(()) => break,
            Err(KafkaError::Misconfigured(cause)) if began.elapsed() < shared.kafka.config().timeout => {
                return Err(Error(cause.to_string()));
            }
            Err(error) => {
                tracing::warn!(group = &*group, "joining the group anew: {error}");
                report(shared, &group, Some(&error));
                fault = Some((error, Instant::now()));
            }
        }
        shutdown.run_until_cancelled(sleep(RETRY_PAUSE)).await;
    }
    Ok(())
}

/// Reports a fault of one group's clients, unless Kafka as a whole is known to be down.
fn report(shared: &Shared, group: &str, fault: Option<&dyn std::fmt::Display>) {
    let is_down = || shared.alerts.raised().iter().any(|alert| alert.subject == shared.kafka.name());
    shared.alerts.report(AlertKind::KafkaUnreachable, group, fault.filter(|_| !is_down()));
}

struct Pass {
    shared: Arc<Shared>,
    group: Arc<str>,
    member: Member,
    claims: Claims,
    intake: Intake,
    books: Books,
    errand: Fuse<BoxFuture<'static, Option<Outcome>>>,
    survey: BoxFuture<'static, Survey>,
    ends: Offsets,
    survey_failure: Option<KafkaError>,
    /// What ended the pass before this one, and when.
    earlier_fault: Option<(KafkaError, Instant)>,
    /// Whether a message has been read since the last tick.
    has_advanced: bool,
}

impl Pass {
    async fn join(
        shared: &Arc<Shared>,
        group: &Arc<str>,
        delay: Option<Duration>,
        earlier_fault: Option<(KafkaError, Instant)>,
    ) -> Result<Self, KafkaError> {
        let inspector = shared.kafka.group_inspector(group);
        Ok(Self {
            member: shared.kafka.join(group, &shared.topics()).await?,
            claims: Claims::new(shared.clone(), group.clone(), inspector.clone()),
            intake: Intake::new(shared.clone(), group.clone(), delay.is_some()),
            books: Books::new(shared.clone(), group.clone()),
            errand: Fuse::terminated(),
            survey: Survey::new(shared.clone(), group.clone(), delay, inspector).look(Vec::new()).boxed(),
            ends: Offsets::new(),
            survey_failure: None,
            earlier_fault,
            has_advanced: false,
            shared: shared.clone(),
            group: group.clone(),
        })
    }

    async fn run(mut self, shutdown: &CancellationToken) -> Result<(), KafkaError> {
        let (stop, (sender, mut finished)) = (CancellationToken::new(), mpsc::unbounded_channel());
        let worker = Worker::start(self.shared.clone(), &self.group, sender, stop.clone());
        let _stop_workers = stop.drop_guard();
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut give_up = None;
        while give_up.is_none_or(|deadline| self.intake.weight > 0 && Instant::now() < deadline) {
            let (jobs, has_more) =
                if give_up.is_none() { self.intake.take(&mut self.claims)? } else { (Vec::new(), false) };
            self.has_advanced |= has_more || !jobs.is_empty();
            worker.take(jobs);
            tokio::select! {
                biased;
                _ = ticks.tick() => self.tick().await?,
                Some(jobs) = finished.recv() => self.finish(jobs),
                () = shutdown.cancelled(), if give_up.is_none() => give_up = Some(Instant::now() + SHUTDOWN_WAIT),
                () = self.member.arrival() => self.rebalance().await?,
                outcome = &mut self.errand => {
                    outcome.into_iter().for_each(|apply| apply(&mut self.claims));
                    self.rebalance().await?;
                }
                survey = &mut self.survey => self.surveyed(survey).await?,
                () = self.intake.arrival() => {}
                () = tokio::task::yield_now(), if has_more => {}
            }
        }
        self.books.store(&self.claims, &self.member);
        self.member.leave(SHUTDOWN_WAIT).await;
        Ok(())
    }

    fn finish(&mut self, jobs: Vec<Job>) {
        self.claims.observe();
        for job in jobs {
            self.intake.weight -= job.weight();
            if let Some(claim) =
                self.claims.owned.get_mut(&job.message.partition).filter(|claim| claim.epoch == job.epoch)
            {
                claim.ledger.finish(job.message.offset);
            }
        }
    }

    async fn tick(&mut self) -> Result<(), KafkaError> {
        self.claims.observe();
        self.intake.check(&mut self.claims, &self.ends, std::mem::take(&mut self.has_advanced));
        self.rebalance().await?;
        self.books.commit_if_due(&self.claims, &self.member);
        Ok(())
    }

    /// Brings the claims in line with the group, and the reading in line with the claims.
    async fn rebalance(&mut self) -> Result<(), KafkaError> {
        self.books.store(&self.claims, &self.member);
        for change in self.member.poll()? {
            match change {
                Change::Gained(partition) => self.claims.gain(partition),
                Change::Lost(partition) => self.claims.lose(partition),
            }
        }
        if *self.group == self.shared.config.group {
            let has_chores = self.claims.owned.contains_key(&Partition::new(self.shared.kafka.topic(), 0));
            self.shared.has_chores.send_if_modified(|had| std::mem::replace(had, has_chores) != has_chores);
        }
        if self.errand.is_terminated() {
            self.start_errand();
        }
        self.intake.follow(&mut self.claims).await
    }

    fn start_errand(&mut self) {
        let (shared, group) = (self.shared.clone(), self.group.clone());
        let Some(errand) = self.claims.errand() else {
            self.earlier_fault.take_if(|(_, at)| at.elapsed() > PROBATION);
            let fault = self.survey_failure.as_ref().or(self.earlier_fault.as_ref().map(|(fault, _)| fault));
            return report(&shared, &group, fault.map(|fault| fault as _));
        };
        let errand = async move {
            let error = match errand.await {
                Ok(outcome) => return Some(outcome),
                Err(error) => error,
            };
            tracing::debug!(group = &*group, "{error}");
            // Redis has an alert of its own.
            if error.is::<KafkaError>() {
                report(&shared, &group, Some(&error));
            }
            sleep(RETRY_PAUSE).await;
            None
        };
        self.errand = errand.boxed().fuse();
    }

    async fn surveyed(&mut self, survey: Survey) -> Result<(), KafkaError> {
        self.ends.clone_from(&survey.ends);
        self.survey_failure.clone_from(&survey.failure);
        self.claims.is_out_of_range |= survey.has_shrunk;
        self.intake.limits.iter_mut().for_each(|limits| limits.clone_from(&survey.released));
        // A second delete is late only once it has been released.
        self.books.report_lag(&self.claims, self.intake.limits.as_ref().unwrap_or(&self.ends));
        self.survey = survey.look(self.claims.owned.keys().cloned().collect()).boxed();
        self.intake.follow(&mut self.claims).await
    }
}
