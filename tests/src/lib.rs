//! End-to-end and fault tests on real servers.

mod metered_cache;

pub use metered_cache::MeteredCache;
