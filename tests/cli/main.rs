//! The `unstale` binary, run as its users run it.

mod alerts;
mod check;
mod dlq;
mod inspect;
mod invalidate;
mod replicas;
mod settings;
mod site;
mod startup;
