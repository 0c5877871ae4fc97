//! A read-through Redis cache that can't be filled with a stale value.
