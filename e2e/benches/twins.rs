//! Is a workload ever worse off with the operator than untouched? `docs/twins.md` has the method.

use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use e2e::twins;

/// The operator's allocator, which a decision leans on.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The goals: at most one scenario in this many is harmful, and the benefit is at least this share.
const SCENARIOS_PER_HARM: u64 = 1000;
const BENEFIT_GOAL: f64 = 0.9;

#[derive(Parser)]
struct Arguments {
    /// The seed of the first scenario; tune on those under two million
    #[arg(long, default_value_t = 2_000_000)]
    first: u64,
    /// How many scenarios to run
    #[arg(long, default_value_t = 20_000, value_parser = clap::value_parser!(u64).range(1..))]
    count: u64,
    /// Print the timeline of this one scenario
    #[arg(long, conflicts_with_all = ["first", "count"])]
    seed: Option<u64>,
    /// The seconds between a timeline's rows while little happens
    #[arg(long, default_value_t = 600)]
    every: usize,
    /// Cargo passes it
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    let Arguments { first, count, seed, every, .. } = Arguments::parse();
    if let Some(seed) = seed {
        println!("{}", twins::replay(seed, every));
        return ExitCode::SUCCESS;
    }
    let started = Instant::now();
    let summary = twins::compare(first..first.saturating_add(count));
    println!("{summary}{count} scenarios from seed {first} took {:.1?}.", started.elapsed());
    let is_safe = summary.harmful().count() as u64 <= count / SCENARIOS_PER_HARM;
    if is_safe && summary.benefit() >= BENEFIT_GOAL { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
