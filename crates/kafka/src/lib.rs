//! The Kafka side of unstale: settings, topics, headers and the publisher.
