//! What librdkafka tells and asks every client: connection faults, log lines and tokens.

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use unstale_core::unix_millis;

use crate::{Error, Kafka};

/// A client's callbacks. `R` holds those of its role.
pub(crate) struct Context<R = ()> {
    pub kafka: Kafka,
    pub role: R,
    trouble: Mutex<Trouble>,
}

/// What went wrong with the connections since the last success. A call itself only ever says "timed out".
#[derive(Default)]
struct Trouble {
    cause: Option<Error>,
    are_all_down: bool,
}

impl<R> Context<R> {
    pub fn new(kafka: &Kafka, role: R) -> Self {
        Self { kafka: kafka.clone(), role, trouble: Mutex::default() }
    }

    /// Why the client can't reach any broker, if it can't.
    pub fn outage(&self) -> Option<Error> {
        let trouble = self.trouble.lock();
        trouble.cause.clone().filter(|cause| trouble.are_all_down || matches!(cause, Error::Misconfigured(_)))
    }

    /// Replaces a bare timeout with the fault behind it.
    pub fn explain(&self, error: Error) -> Error {
        match error {
            Error::Unreachable(_) => self.trouble.lock().cause.clone().unwrap_or(error),
            error => error,
        }
    }

    pub fn note_success(&self) {
        *self.trouble.lock() = Trouble::default();
    }
}

impl<R: Send + Sync> ClientContext for Context<R> {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::info!(target: "librdkafka", facility, "{message}");
    }

    fn stats_raw(&self, _: &[u8]) {}

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(target: "librdkafka", "{error}: {reason}");
        let cause = self.kafka.says(reason.rsplit_once(" (after ").map_or(reason, |(cause, _)| cause));
        // A broker that goes down during the login is reported as a failed login too.
        let is_cut_off =
            ["transport failure", "Timed out", "Disconnected"].iter().any(|sign| reason.contains(sign));
        let mut trouble = self.trouble.lock();
        match error.rdkafka_error_code() {
            Some(Code::AllBrokersDown) => trouble.are_all_down = true,
            Some(Code::Authentication) if !is_cut_off => trouble.cause = Some(Error::Misconfigured(cause)),
            Some(Code::SSL) if reason.contains("certificate") => {
                trouble.cause = Some(Error::Misconfigured(cause))
            }
            _ if matches!(trouble.cause, Some(Error::Misconfigured(_))) => {}
            Some(Code::Authentication | Code::SSL | Code::BrokerTransportFailure | Code::Resolve) => {
                trouble.cause = Some(Error::Unreachable(cause));
            }
            _ => {}
        }
    }

    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        let token = self.kafka.0.tokens.as_ref().ok_or("OAUTHBEARER needs a token source")?.current()?;
        Ok(OAuthToken {
            token: token.value,
            principal_name: "unstale".into(),
            lifetime_ms: unix_millis(token.expires),
        })
    }
}

impl ConsumerContext for Context {}
