//! Situations in which a careless operator leaves a workload worse off than if it were untouched.
//!
//! The tests assert on replicas, beside an untouched twin or against what the load needs.

mod apps;
mod bridges;
mod case;
mod declared;
mod guards;
mod handover;

pub fn tests() -> Vec<crate::harness::Test> {
    [apps::tests(), declared::tests(), guards::tests(), bridges::tests(), handover::tests()]
        .into_iter()
        .flatten()
        .collect()
}
