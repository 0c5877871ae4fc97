//! Dead letters: messages whose delete has not happened, kept in a compacted topic until it has.

mod index;
mod keeper;
mod letter;
mod post;

pub use index::{DeadLetters, Fate, OpenLetters};
pub(crate) use keeper::{hand_over, keep};
pub use letter::{Cause, Letter, LetterId, Receipt};
pub(crate) use post::{close, file};
