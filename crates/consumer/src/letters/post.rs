//! Writes, replays and closes letters.

use unstale_kafka::{Meta, Outgoing, Publisher, SendError};

use super::{Letter, LetterId};

/// On a tombstone: where the message of a letter that was discarded is.
pub(super) const DISCARDED: &str = "unstale-discarded";

/// Writes a letter, and returns the names that it went under. One that is too large becomes several
/// if it is an intent, and is otherwise cut.
pub(crate) async fn file(publisher: &Publisher, letter: Letter) -> Result<Vec<LetterId>, SendError> {
    let (mut waiting, mut filed) = (vec![letter], Vec::new());
    while let Some(mut letter) = waiting.pop() {
        let (key, meta) = (letter.kafka_key(), letter.meta());
        let message = Outgoing {
            is_letter: true,
            key: Some(key.as_bytes()),
            payload: Some(&letter.payload),
            meta: &meta,
        };
        match publisher.deliver(&message).await {
            Ok(()) => filed.push(letter.id()),
            Err(SendError::TooLarge) if !letter.payload.is_empty() => {
                waiting.extend(letter.split().unwrap_or_else(|| {
                    letter.cut_from.get_or_insert(letter.payload.len() as u64);
                    letter.payload.truncate(letter.payload.len() / 2);
                    vec![letter]
                }))
            }
            Err(error) => return Err(error),
        }
    }
    Ok(filed)
}

/// Closes a letter whose delete has happened, or that others have replaced.
pub(crate) async fn close(publisher: &Publisher, letter: &Letter) -> Result<(), SendError> {
    tombstone(publisher, letter, &Meta::default()).await
}

/// Closes a letter, and leaves word that its delete did not happen.
pub(crate) async fn discard(publisher: &Publisher, letter: &Letter) -> Result<(), SendError> {
    let source = format!("{}:{}", letter.source, letter.source_offset);
    let extra = [(DISCARDED, &*source), ("unstale-cause", letter.cause.name())];
    let extra = extra.map(|(name, value)| (name.into(), value.into())).into();
    tombstone(publisher, letter, &Meta { group: Some(letter.group.clone()), extra, ..Meta::default() }).await
}

async fn tombstone(publisher: &Publisher, letter: &Letter, meta: &Meta) -> Result<(), SendError> {
    let key = letter.kafka_key();
    publisher.deliver(&Outgoing { is_letter: true, key: Some(key.as_bytes()), payload: None, meta }).await
}

/// Puts a letter on the topic of intents, addressed to its group. It stays open until a consumer has applied it.
pub(crate) async fn replay(publisher: &Publisher, letter: &Letter) -> Result<(), SendError> {
    if letter.cut_from.is_some() {
        return Err(SendError::TooLarge);
    }
    let meta = letter.meta();
    let message = Outgoing { key: letter.source_key.as_deref(), ..Outgoing::intent(&letter.payload, &meta) };
    match publisher.deliver(&message).await {
        // With a letter's headers, it has outgrown the topic that it came from.
        Err(SendError::TooLarge) => {
            let parts = letter.split().ok_or(SendError::TooLarge)?;
            for part in &parts {
                file(publisher, part.clone()).await?;
            }
            close(publisher, letter).await?;
            for part in &parts {
                Box::pin(replay(publisher, part)).await?;
            }
            Ok(())
        }
        result => result,
    }
}
