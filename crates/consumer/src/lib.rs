//! Deletes the Redis keys that unstale's intents name, with retries, dead letters and rollback healing.
