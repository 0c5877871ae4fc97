//! End-to-end and fault tests on real servers.

pub mod chaos;
mod metered_cache;
pub mod races;
pub mod workload;

pub use metered_cache::MeteredCache;

#[cfg(doctest)]
#[doc = include_str!("../../docs/producer.md")]
struct ProducerDocs;

#[cfg(doctest)]
#[doc = include_str!("../../docs/cache.md")]
struct CacheDocs;

#[cfg(doctest)]
#[doc = include_str!("../../docs/consumer.md")]
struct ConsumerDocs;
