//! `make bench`: what the operator costs on a large cluster, beside Kubernetes' own HPA controller.

mod fleet;
mod objects;
mod usage;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use e2e::lab::*;
use e2e::latency::print_latencies;
use tokio::time::{MissedTickBehavior, interval, sleep};

use fleet::Fleet;
use usage::ProcessUsage;

const RENAMES: usize = 100;
const FAILOVERS: usize = 3;
const ROLLOUT_INTERVAL: Duration = Duration::from_secs(2);
/// Long enough for both programs to have gone over every object once.
const SETTLING_TIME: Duration = Duration::from_secs(45);

#[derive(Parser)]
struct Arguments {
    #[arg(default_values = ["footprint", "churn", "failover", "scaling"])]
    scenarios: Vec<Scenario>,

    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u16).range(20..))]
    workloads: u16,

    /// How long each measurement lasts [default: 12 for footprint, 20 for churn, 2 for scaling]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    minutes: Option<u64>,

    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Scenario {
    /// Enrolment by label; memory, CPU and requests at rest, then a relist and renames
    Footprint,
    /// Memory while rollouts replace pods and rename containers
    Churn,
    /// How soon a standby finishes a rename after the leader is stopped
    Failover,
    /// A tenth of the fleet and all of it, in many namespaces and in one
    Scaling,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { scenarios, workloads, minutes, .. } = Arguments::parse();
    let workloads = usize::from(workloads);
    let minutes = |default| Duration::from_secs(60 * minutes.unwrap_or(default));

    if scenarios.iter().any(|&scenario| scenario != Scenario::Scaling) {
        let mut fleet = Fleet::start(workloads, workloads / 20).await?;
        if scenarios.contains(&Scenario::Footprint) {
            footprint(&mut fleet, minutes(12)).await?;
        }
        if scenarios.contains(&Scenario::Churn) {
            churn(&mut fleet, minutes(20)).await?;
        }
        if scenarios.contains(&Scenario::Failover) {
            failover(&mut fleet).await?;
        }
    }
    if scenarios.contains(&Scenario::Scaling) {
        scaling(workloads, minutes(2)).await?;
    }
    Ok(())
}

/// One program's cost at rest.
struct Cost {
    cpu_seconds_a_minute: f64,
    metrics_calls_a_minute: f64,
    megabytes: f64,
}

/// The operator's cost, then the HPA controller's.
async fn cost_at_rest(fleet: &Fleet, length: Duration) -> Result<[Cost; 2]> {
    let measure = async |pid, reader| {
        let (before, reads_before, start) =
            (ProcessUsage::of(pid)?, fleet.lab.metrics_reads(reader), Instant::now());
        sleep(length).await;
        let (after, minutes) = (ProcessUsage::of(pid)?, start.elapsed().as_secs_f64() / 60.0);
        anyhow::Ok(Cost {
            cpu_seconds_a_minute: (after.cpu_seconds - before.cpu_seconds) / minutes,
            metrics_calls_a_minute: (fleet.lab.metrics_reads(reader) - reads_before) as f64
                / minutes,
            megabytes: after.megabytes,
        })
    };
    let operator = measure(fleet.operator.pid(), Reader::Operator);
    Ok(tokio::try_join!(operator, measure(fleet.hpa_controller.pid(), Reader::HpaController))?
        .into())
}

async fn footprint(fleet: &mut Fleet, length: Duration) -> Result<()> {
    let status_writes = |fleet: &Fleet| {
        fleet.proxy.requests(|request| request.writes("sidecarawareautoscalings")).len()
    };
    sleep(SETTLING_TIME).await;
    let status_writes_before = status_writes(fleet);
    let [ours, theirs] = cost_at_rest(fleet, length).await?;
    let status_writes = (status_writes(fleet) - status_writes_before) as f64 / fleet.size() as f64;
    let hpa_writes = fleet.proxy.requests(Request::writes_hpa).len();

    fleet.force_relist().await?;
    let mut latencies = Vec::new();
    for _ in 0..RENAMES {
        latencies.push(fleet.roll_out_a_rename().await?);
    }
    let [our_peak, their_peak] =
        [fleet.operator.pid(), fleet.hpa_controller.pid()].map(ProcessUsage::of);

    println!(
        "\n{:<28}{:>12}{:>16}{:>9}{:>8}",
        "", "sidecar-hpa", "HPA controller", "ratio", "goal"
    );
    for (name, ours, theirs, goal) in [
        ("memory at rest, MB", ours.megabytes, theirs.megabytes, "1/10"),
        ("peak memory, MB", our_peak?.peak_megabytes, their_peak?.peak_megabytes, "1/10"),
        ("CPU-seconds a minute", ours.cpu_seconds_a_minute, theirs.cpu_seconds_a_minute, "1/10"),
        (
            "metrics calls a minute",
            ours.metrics_calls_a_minute,
            theirs.metrics_calls_a_minute,
            "1/20",
        ),
    ] {
        println!(
            "{name:<28}{ours:>12.2}{theirs:>16.2}{:>9}{goal:>8}",
            format!("1/{:.1}", theirs / ours)
        );
    }
    println!("HPA writes at rest: {hpa_writes}");
    println!(
        "status writes per object an hour: {:.1}",
        status_writes * 3600.0 / length.as_secs_f64()
    );
    print_latencies(latencies);
    println!(
        "enrolment by label: {:.1?} until all had objects (goal: 60 s)",
        fleet.enrolment.duration
    );
    print!("during enrolment, ");
    print_latencies(fleet.enrolment.renames.clone());
    Ok(())
}

async fn churn(fleet: &mut Fleet, length: Duration) -> Result<()> {
    println!("\n{:>6}{:>10}{:>12}{:>14}", "minute", "rollouts", "memory, MB", "CPU-seconds");
    let (start, first) = (Instant::now(), ProcessUsage::of(fleet.operator.pid())?);
    let mut pace = interval(ROLLOUT_INTERVAL);
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut latencies = Vec::new();
    for checkpoint in (0..=10).map(|tenths| length * tenths / 10) {
        while start.elapsed() < checkpoint {
            pace.tick().await;
            latencies.push(fleet.roll_out_a_rename().await?);
        }
        let usage = ProcessUsage::of(fleet.operator.pid())?;
        let (minute, cpu_seconds) =
            (checkpoint.as_secs_f64() / 60.0, usage.cpu_seconds - first.cpu_seconds);
        println!(
            "{minute:>6.1}{:>10}{:>12.1}{cpu_seconds:>14.1}",
            latencies.len(),
            usage.megabytes
        );
    }
    print_latencies(latencies);
    fleet.wait_until_settled().await
}

async fn failover(fleet: &mut Fleet) -> Result<()> {
    println!("\n{:<8}{:>17}{:>15}", "signal", "rename finished", "standby leads");
    for (signal, name) in [(Signal::KILL, "KILL"), (Signal::TERM, "TERM")] {
        for _ in 0..FAILOVERS {
            // Every object gets a sample that the leader has yet to save.
            sleep(SETTLING_TIME).await;
            let [finished, leads] = fleet.fail_over(signal).await?;
            println!("{name:<8}{finished:>17.1?}{leads:>15.1?}");
        }
    }
    Ok(())
}

async fn scaling(workloads: usize, length: Duration) -> Result<()> {
    let mut rows = Vec::new();
    for (workloads, namespaces) in [
        (workloads / 10, workloads.div_ceil(200)),
        (workloads, workloads / 20),
        (workloads / 10, 1),
        (workloads, 1),
    ] {
        let fleet = Fleet::start(workloads, namespaces).await?;
        sleep(SETTLING_TIME).await;
        let [cost, theirs] = cost_at_rest(&fleet, length).await?;
        ensure!(cost.metrics_calls_a_minute > 0.0, "the operator took no sample");
        let peak = ProcessUsage::of(fleet.operator.pid())?.peak_megabytes;
        let their_peak = ProcessUsage::of(fleet.hpa_controller.pid())?.peak_megabytes;
        let Cost { megabytes, cpu_seconds_a_minute: cpu, metrics_calls_a_minute: calls } = cost;
        let their_cpu = theirs.cpu_seconds_a_minute;
        rows.push(format!(
            "{workloads:>9}{namespaces:>12}{megabytes:>12.1}{peak:>10.1}{cpu:>14.3}{calls:>14.0}\
             {their_peak:>12.0}{their_cpu:>13.2}"
        ));
    }
    println!(
        "\nworkloads  namespaces  memory, MB  peak, MB  CPU-s/minute  calls/minute  their peak  their CPU-s\n{}",
        rows.join("\n")
    );
    Ok(())
}
