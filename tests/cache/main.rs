//! The read side, on real Redis.

#[macro_use]
mod support;

mod audit;
mod batch;
mod docs;
mod entries;
mod fencing;
mod history;
mod leases;
mod local;
mod nesting;
mod outage;
mod refresh;
mod tags;
