//! The `unstale` binary, run as its users run it.

mod alerts;
mod check;
mod deploying;
mod dlq;
mod inspect;
mod invalidate;
mod kafka_security;
mod monitoring;
mod replicas;
mod settings;
mod site;
mod startup;
