//! The whole system under load, and the faults that the crash test and the soak inject into it.
//!
//! Each user has a key with no TTL and is written at most once, with the inline and second deletes off.
//! So no later delete can hide a lost one, and the table says exactly which keys must be gone.

mod cache;
mod fault;
mod ledger;
mod system;

pub use self::cache::Topology;
pub use self::fault::{Fault, Part};
pub use self::system::{Plan, Source, System};

/// `SEED` from the environment, or a random one. It is printed, so that a failed run can be repeated.
pub fn seed() -> u64 {
    let given = std::env::var("SEED").ok().map(|seed| seed.parse().expect("SEED is a number"));
    let seed = given.unwrap_or_else(|| fastrand::u64(..1_000_000));
    eprintln!("SEED={seed}");
    seed
}
