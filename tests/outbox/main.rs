//! The outbox and the relay, from a transaction to the topic. The tests in `every` run on each database.
#![allow(clippy::duplicate_mod, reason = "`every` is compiled once for each database")]

mod inline;
mod mariadb;
mod mysql;
mod postgres;
mod relays;
mod topic;
