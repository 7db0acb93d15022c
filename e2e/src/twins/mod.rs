//! The twin benchmark: is a workload ever worse off with the operator than without it?
//!
//! A seed gives a scenario of six simulated hours. It runs three times in a closed loop: with the
//! operator, untouched, and under an ideal HPA. `docs/twins.md` has the method.

mod autoscaler;
mod cluster;
mod deployment;
mod generator;
mod ideal;
mod objects;
mod operator;
mod process;
mod program;
mod runs;
mod scenario;
mod score;
#[cfg(test)]
mod tests;
mod timeline;

use std::ops::Range;

pub use self::operator::Decider;
pub use self::score::{Comparison, Summary};
use self::timeline::Timeline;
use sidecar_hpa::threads;

/// Runs the scenarios of these seeds on all cores.
pub fn compare(seeds: Range<u64>) -> Summary {
    let seeds: Vec<_> = seeds.collect();
    Summary(threads::map(&seeds, |&seed| runs::compare(&generator::scenario(seed), None)))
}

/// One scenario as text, with a row of figures at each change and every `row_seconds`.
pub fn replay(seed: u64, row_seconds: usize) -> String {
    let scenario = generator::scenario(seed);
    let mut timeline = Timeline::new(&scenario, row_seconds);
    let comparison = runs::compare(&scenario, Some(&mut timeline));
    format!("{timeline}\n{comparison}")
}
