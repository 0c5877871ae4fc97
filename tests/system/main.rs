//! The product as a whole: under crashes, as the compose file runs it, and as `./dev` shows it.

mod compose;
mod crash;
mod dev;
