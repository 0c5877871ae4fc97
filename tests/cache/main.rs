//! The read side, on real Redis.

#[macro_use]
mod support;

mod audit;
mod batch;
mod entries;
mod fencing;
mod leases;
mod local;
mod outage;
mod refresh;
mod tags;
