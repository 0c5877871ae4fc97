//! Rules, change topics and `unstale capture`, through the binary.

mod commands;
mod docs;
mod every;
mod mysql;
mod postgres;
mod site;
mod sources;
mod types;
