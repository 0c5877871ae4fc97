//! Records cache invalidations in the writer's transaction and relays them to Kafka.
