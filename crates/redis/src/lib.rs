//! Applies unstale's intents to standalone Redis, Sentinel and Cluster.
