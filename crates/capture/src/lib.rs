//! Turns the row changes in a database's log, or on a change topic, into unstale's intents.
