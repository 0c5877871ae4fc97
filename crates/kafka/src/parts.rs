//! Sends intents in parts that their topic takes. The size to split at is learnt from Kafka's refusals.

use std::mem::take;

use futures_util::future::join_all;
use tokio::time::sleep;
use unstale_core::Intent;

use crate::publisher::BUSY_PAUSE;
use crate::{Meta, Outgoing, Publisher, SendError};

impl Publisher {
    /// Sends intents, given as JSON, and calls `confirmed` for each message that Kafka confirms.
    ///
    /// What it has not confirmed is left in `parts`. After [`SendError::TooLarge`], that is only what can't be split.
    pub async fn deliver_intents(
        &self,
        parts: &mut Vec<String>,
        meta: &Meta,
        confirmed: impl Fn(),
    ) -> Result<(), SendError> {
        let fit = |payload| split(payload, self.max_payload());
        let mut stuck = Vec::new();
        loop {
            let sending: Vec<_> = take(parts).into_iter().flat_map(fit).collect();
            let deliveries = sending.iter().map(|part| self.send(&Outgoing::intent(part.as_bytes(), meta)));
            let (results, mut failure) = (join_all(deliveries).await, None);
            for (part, result) in sending.into_iter().zip(results) {
                match result {
                    Ok(()) => confirmed(),
                    Err(SendError::Busy) => parts.push(part),
                    Err(SendError::TooLarge) => match fit(part) {
                        smaller if smaller.len() > 1 => parts.extend(smaller),
                        whole => stuck.extend(whole),
                    },
                    Err(error @ SendError::Failed(_)) => {
                        parts.push(part);
                        failure = Some(error);
                    }
                }
            }
            if failure.is_some() || parts.is_empty() {
                parts.append(&mut stuck);
                return if parts.is_empty() { Ok(()) } else { Err(failure.unwrap_or(SendError::TooLarge)) };
            }
            sleep(BUSY_PAUSE).await;
        }
    }
}

/// The payload in parts of at most `max_bytes`, as far as it can be read and split.
fn split(payload: String, max_bytes: usize) -> Vec<String> {
    match (payload.len() > max_bytes).then(|| Intent::from_json(payload.as_bytes())) {
        Some(Ok(intent)) => intent.split(max_bytes).iter().map(Intent::to_json).collect(),
        _ => vec![payload],
    }
}
