//! Keeps Kubernetes CPU autoscaling right for pods with sidecars.
//!
//! `api`, `model`, `words`, `threads`, `analysis`, `sizing`, `plan` and `audit` are pure: no client, no clock,
//! no async. `manifests`, `cluster`, `operator` and `cli` do the I/O. A module imports only those
//! named before it.

pub mod analysis;
pub mod api;
pub mod audit;
pub mod cli;
pub mod cluster;
pub mod manifests;
pub mod model;
pub mod operator;
pub mod plan;
pub mod sizing;
pub mod threads;
mod words;
