//! The binary as a user runs it, without a cluster.

mod change;
mod connection;
mod fix;
mod fleet;
mod frame;
mod input;
mod manifests;
mod output;
mod program;
mod repository;
