use std::panic::{AssertUnwindSafe, catch_unwind};

use unstale_core::Intent;
use unstale_kafka::Message;

use crate::consumer::Shared;
use crate::{Cause, Letter};

/// Turns the messages of other systems' topics into intents.
pub trait Decoder: Send + Sync + 'static {
    /// The topics to read. One that starts with `^` is a regular expression.
    fn topics(&self) -> Vec<String>;

    /// What a message makes stale. It is called again for each second delete.
    fn decode(&self, topic: &str, key: Option<&[u8]>, payload: Option<&[u8]>) -> Decoded;
}

/// What a message asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Decoded {
    /// What to delete, which may be nothing.
    pub intent: Intent,
    /// Why that may not be all. The message then becomes a dead letter as well.
    pub problem: Option<String>,
}

impl Decoded {
    fn problem(problem: impl ToString) -> Self {
        Self { intent: Intent::default(), problem: Some(problem.to_string()) }
    }
}

impl Shared {
    /// Decodes a message, which may be the replay of a letter.
    pub(crate) fn decode(&self, message: &Message, replayed: Option<&Letter>) -> Decoded {
        let topic = match replayed {
            Some(letter) if letter.cause == Cause::Malformed => &letter.source.topic,
            Some(_) => self.kafka.topic(),
            None => &message.partition.topic,
        };
        let (key, payload) = (message.key.as_deref(), message.payload.as_deref());
        match &self.decoder {
            // A panic would take down every replica in turn, for as long as the message exists.
            Some(decoder) if topic != self.kafka.topic() => {
                catch_unwind(AssertUnwindSafe(|| decoder.decode(topic, key, payload)))
                    .unwrap_or_else(|_| Decoded::problem("the decoder panicked"))
            }
            _ => match Intent::from_json(payload.unwrap_or_default()) {
                Ok(intent) => Decoded { intent, problem: None },
                Err(invalid) => Decoded::problem(format_args!("not an intent: {invalid}")),
            },
        }
    }
}
