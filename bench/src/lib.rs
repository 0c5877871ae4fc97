//! Measures unstale beside Debezium.
