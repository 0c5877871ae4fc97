use std::sync::Arc;

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use crate::Kafka;

/// Why Kafka did not do what it was asked. The text holds no credential.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// It is down, slow or short of replicas. Trying again may work.
    #[error("{0}")]
    Unreachable(Arc<str>),
    /// The credentials, certificates, permissions or another setting don't fit the cluster.
    #[error("{0}")]
    Misconfigured(Arc<str>),
    /// A topic does not exist.
    #[error("{0}")]
    NoTopic(Arc<str>),
}

impl Kafka {
    /// Classifies an error of a call about `subject`, such as "topic orders".
    pub(crate) fn failure(&self, subject: &str, error: &KafkaError) -> Error {
        match (error, error.rdkafka_error_code()) {
            (KafkaError::ClientCreation(cause) | KafkaError::ClientConfig(_, cause, ..), _) => {
                Error::Misconfigured(format!("the Kafka settings are wrong: {}", cause.trim()).into())
            }
            (_, Some(code)) => self.failure_with(subject, code),
            (_, None) => Error::Unreachable(self.says(format_args!("{subject}: {error}"))),
        }
    }

    pub(crate) fn failure_with(&self, subject: &str, code: Code) -> Error {
        match code {
            Code::UnknownTopic | Code::UnknownTopicOrPartition | Code::UnknownPartition => {
                Error::NoTopic(self.says(format_args!("{subject} does not exist; run `unstale setup`")))
            }
            Code::TopicAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::ClusterAuthorizationFailed
            | Code::PolicyViolation
            | Code::InvalidTopic
            | Code::InvalidGroupId
            | Code::InvalidSessionTimeout
            | Code::InconsistentGroupProtocol => {
                Error::Misconfigured(self.says(format_args!("it refused this client for {subject}: {code}")))
            }
            Code::OffsetMetadataTooLarge => Error::Misconfigured(self.says(format_args!(
                "the position of {subject} is too large for it; raise the brokers' offset.metadata.max.bytes"
            ))),
            _ => Error::Unreachable(self.says(format_args!("{subject}: {code}"))),
        }
    }
}
