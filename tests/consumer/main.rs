//! The consumer, between a real Kafka and a real Redis. Second deletes are off unless they are under test,
//! and keys have no TTL, so that nothing hides a lost delete.

mod acks;
mod cluster;
mod deletes;
mod docs;
mod healing;
mod kafka_faults;
mod letters;
mod library;
mod redis_faults;
mod rollout;
mod scene;
mod stalls;
mod topologies;
