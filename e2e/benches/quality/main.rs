//! Does the operator choose metrics that keep the app fed, at the least cost?
//!
//! Each pod shape runs a week under its untouched HPA, then the next week under each rule's metrics.
//! `docs/quality.md` has the method and the figures.

mod backfill;
mod linkerd;
mod report;
mod rules;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use e2e::quality::shapes;
use e2e::quality::traces::Traffic;

#[derive(Parser)]
struct Arguments {
    /// The folder with nyc-taxi.csv, azure-cpu.csv, elb-requests.csv, ec2-bursty.csv and
    /// linkerd-app-vs-proxy.csv
    #[arg(long, env = "TRACES")]
    traces: PathBuf,
    /// The parts to run; all by default
    parts: Vec<Part>,
    /// Print each pod shape's own results
    #[arg(long)]
    verbose: bool,
    /// How many random pod shapes to run under each trace
    #[arg(long, default_value_t = 60)]
    shapes: usize,
    /// The seed of the random pod shapes
    #[arg(long, default_value_t = 6)]
    seed: u64,
    /// Cargo passes it
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// The ten shapes on the weeks that thresholds were chosen on
    Tuning,
    /// Random shapes on later weeks, and a third trace
    HeldOut,
    /// Patterns on a recording of real proxies
    Linkerd,
    /// The time from a week in Prometheus to a verdict
    Backfill,
}

fn main() -> Result<ExitCode> {
    let Arguments { traces, parts, verbose, shapes: count, seed, .. } = Arguments::parse();
    // Cargo runs a benchmark in its package's folder.
    let folder = e2e::repository_path("").join(traces);
    let runs = |part| parts.is_empty() || parts.contains(&part);
    let tuning = Traffic::smooth(&folder, 0)?;
    let (table, random) = (shapes::table(), shapes::random(count, seed));
    let suite = |shapes_title: &str, shapes: &[_], loads_title: &str, loads: &[_]| {
        report::suite(&format!("{shapes_title}, on {loads_title}"), shapes, loads, verbose)
    };

    let mut met = true;
    if runs(Part::Tuning) {
        met &=
            suite("The ten shapes", &table, "weeks 1 and 2 of the taxi and Azure traces", &tuning)?;
    }
    if runs(Part::HeldOut) {
        let (later, spiky) = (Traffic::smooth(&folder, 2)?, [Traffic::spiky(&folder)?]);
        let title = format!("{count} random shapes");
        met &= suite(&title, &random, "weeks 3 and 4 of the taxi and Azure traces", &later)?;
        met &= suite("The ten shapes", &table, "the load balancer trace", &spiky)?;
        met &= suite(&title, &random, "the load balancer trace", &spiky)?;
    }
    if runs(Part::Linkerd) {
        met &= linkerd::run(&folder.join("linkerd-app-vs-proxy.csv"))?;
    }
    if runs(Part::Backfill) {
        met &= backfill::run(&tuning[0])?;
    }
    Ok(if met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
