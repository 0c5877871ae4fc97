use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use serde_json::json;

use crate::output;

/// In the order that an intent takes them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hop {
    Database,
    Relay,
    Kafka,
    Consumer,
    Redis,
}

impl Hop {
    const ALL: [Self; 5] = [Self::Database, Self::Relay, Self::Kafka, Self::Consumer, Self::Redis];

    pub fn name(self) -> &'static str {
        match self {
            Self::Database => "database",
            Self::Relay => "relay",
            Self::Kafka => "kafka",
            Self::Consumer => "consumer",
            Self::Redis => "redis",
        }
    }

    pub fn fault(self, cause: impl Display, fix: &'static str) -> Fault {
        Fault { hop: self, cause: cause.to_string(), fix }
    }
}

pub struct Fault {
    hop: Hop,
    pub cause: String,
    fix: &'static str,
}

impl From<unstale_producer::Error> for Fault {
    fn from(error: unstale_producer::Error) -> Self {
        let fix = match error {
            unstale_producer::Error::NoTable(_) => "Run `unstale setup`, or set --schema.",
            unstale_producer::Error::Unreachable(_) => {
                "Bring the database back, or point --database-url at its primary."
            }
            _ => "Correct --database-url, or grant its user the privilege.",
        };
        Hop::Database.fault(error, fix)
    }
}

impl From<unstale_kafka::Error> for Fault {
    fn from(error: unstale_kafka::Error) -> Self {
        let fix = match error {
            unstale_kafka::Error::NoTopic(_) => "Run `unstale setup`, or correct --topic.",
            unstale_kafka::Error::Unreachable(_) => "Bring Kafka back, or correct --kafka-brokers.",
            unstale_kafka::Error::Misconfigured(_) => {
                "Correct the Kafka properties, or grant their user the ACL."
            }
        };
        Hop::Kafka.fault(error, fix)
    }
}

impl From<unstale_redis::Failure> for Fault {
    fn from(failure: unstale_redis::Failure) -> Self {
        let fix = match failure {
            unstale_redis::Failure::Refused(_) => {
                "Let this user SET, EXISTS and UNLINK the keys unstale:check:*."
            }
            unstale_redis::Failure::Misconfigured(_) => "Correct --redis-url, or the certificates.",
            _ => "Bring Redis back, or correct --redis-url.",
        };
        Hop::Redis.fault(failure, fix)
    }
}

#[derive(Default)]
pub struct Report {
    /// A hop that is not here was skipped.
    hops: BTreeMap<Hop, Result<(Duration, String), Fault>>,
    pub alert: Option<Result<(), String>>,
}

impl Report {
    pub fn pass(&mut self, hop: Hop, time: Duration, detail: impl Display) {
        self.hops.insert(hop, Ok((time, detail.to_string())));
    }

    pub fn pass_if_skipped(&mut self, hop: Hop, time: Duration, detail: impl Display) {
        self.hops.entry(hop).or_insert(Ok((time, detail.to_string())));
    }

    pub fn fail(&mut self, fault: Fault) {
        self.hops.insert(fault.hop, Err(fault));
    }

    /// The hop to repair first. A broken server explains a process that does nothing, so servers come first.
    pub fn broken(&self) -> Option<(Hop, &Fault)> {
        let mut suspects = [Hop::Database, Hop::Kafka, Hop::Redis, Hop::Relay, Hop::Consumer].into_iter();
        suspects.find_map(|hop| Some((hop, self.hops.get(&hop)?.as_ref().err()?)))
    }

    pub fn print(&self, as_json: bool) -> anyhow::Result<()> {
        let rows = Hop::ALL.map(|hop| match self.hops.get(&hop) {
            Some(Ok((time, detail))) => (hop.name(), "ok", Some(*time), detail.as_str()),
            Some(Err(fault)) => (hop.name(), "broken", None, fault.cause.as_str()),
            None => (hop.name(), "skipped", None, ""),
        });
        let alert = self.alert.as_ref().map(|result| match result {
            Ok(()) => ("ok", "a test alert fired and resolved"),
            Err(cause) => ("broken", cause.as_str()),
        });
        let (broken, fix) = self.broken().map(|(hop, fault)| (hop.name(), fault.fix)).unzip();
        if as_json {
            let hops = rows.map(|(hop, state, time, detail)| {
                let millis = time.map(|time| time.as_micros() as f64 / 1e3);
                json!({"hop": hop, "state": state, "millis": millis, "detail": detail})
            });
            let alert = alert.map(|(state, detail)| json!({"state": state, "detail": detail}));
            return output::json(&json!({"broken": broken, "fix": fix, "hops": hops, "alert": alert}));
        }
        let rows = rows.into_iter().chain(alert.map(|(state, detail)| ("alert", state, None, detail)));
        output::table(
            &[],
            rows.map(|(hop, state, time, detail)| {
                [hop.into(), state.into(), time.map(output::span).unwrap_or_default(), detail.into()]
            }),
        )?;
        fix.map_or(Ok(()), |fix| output::line(format_args!("\nFix: {fix}")))
    }
}
