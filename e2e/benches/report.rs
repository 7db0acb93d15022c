//! How long `audit -A` takes with a week of each workload in Prometheus, beside an older release.
//!
//! `docs/prometheus.md` has the method and the figures.

use std::f64::consts::TAU;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use chrono::{TimeDelta, Utc};
use clap::Parser;
use e2e::lab::*;
use e2e::prometheus::{Readings, Recording, Server, pod_name};
use serde_json::Value;
use sidecar_hpa::api::Time;
use tokio::process::Command;

const FLEETS: [usize; 2] = [25, 100];
const NAMESPACE: &str = "shop";
const ROUNDS: usize = 3;
const MOST_OF_BASELINE: f64 = 0.5;
/// How much more each workload may cost in the larger fleet.
const MOST_GROWTH: f64 = 1.25;
const SCRAPE_SECONDS: i64 = 30;
/// The length of Prometheus's blocks at its default retention. Each begins with a rollout.
const BLOCK_HOURS: u32 = 18;

#[derive(Parser)]
struct Arguments {
    /// The sidecar-hpa binary to compare with
    #[arg(long, env = "BASELINE")]
    baseline: PathBuf,
    /// Cargo passes it
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    // Cargo runs a benchmark in its package's folder.
    let baseline = e2e::repository_path("").join(Arguments::parse().baseline);
    ensure!(baseline.is_file(), "{} is no file", baseline.display());
    let options = LabOptions { controllers: None, install: false, ..LabOptions::default() };
    let lab = Lab::start(options).await?;
    let ns = lab.namespace(NAMESPACE).await?;

    let (mut rows, mut created) = (Vec::new(), 0);
    for workloads in FLEETS {
        for number in std::mem::replace(&mut created, workloads)..workloads {
            let containers = [container("app", 1000, 0), container("proxy", 800, 2000)];
            ns.create(&deployment(&name(number), 3, &containers)).await?;
            ns.create(&hpa(&name(number), 2, 20, &[pod_cpu(75)])).await?;
        }
        let data = recorded_week(&ns.name, workloads).await?;
        let server = Server::serve(&data, Workdir::new()?).await?;
        let flags = ["audit", "-A", "--fail-on=never", "-o=json", "--prometheus-url", &server.url];
        let (mut ours, mut theirs) = (ns.sidecar_hpa(&flags)?, Command::new(&baseline));
        let environment = ours.as_std().get_envs().filter_map(|(name, value)| Some((name, value?)));
        theirs.args(flags).envs(environment);

        // They take turns, so that a busy machine slows both alike.
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            times[0].push(time(&mut ours, workloads).await?);
            times[1].push(time(&mut theirs, workloads).await?);
        }
        rows.push((workloads, times.map(|mut times| *times.select_nth_unstable(ROUNDS / 2).1)));
    }

    println!("audit -A --prometheus-url, a week of each workload; medians of {ROUNDS}");
    println!("{:>10}{:>10}{:>10}{:>8}", "workloads", "ours", "baseline", "ratio");
    for (workloads, [ours, theirs]) in &rows {
        println!(
            "{workloads:>10}{ours:>10.2?}{theirs:>10.2?}{:>8.2}",
            ours.div_duration_f64(*theirs)
        );
    }
    let [(few, [small, _]), (many, [large, baseline])] = [rows[0], rows[1]];
    let growth = large.div_duration_f64(small) * few as f64 / many as f64;
    println!("A workload costs {growth:.2} times as much among {many} as among {few}");
    ensure!(
        large.div_duration_f64(baseline) <= MOST_OF_BASELINE,
        "over {MOST_OF_BASELINE} of the baseline"
    );
    ensure!(growth <= MOST_GROWTH, "it grows by more than {MOST_GROWTH}");
    Ok(())
}

fn name(number: usize) -> String {
    format!("web-{number}")
}

/// One audit, which must have read every workload's past.
async fn time(audit: &mut Command, workloads: usize) -> Result<Duration> {
    let start = Instant::now();
    let report = audit.run().await?;
    let elapsed = start.elapsed();
    let report: Value = serde_json::from_str(&report)?;
    let findings = items(&report["findings"]);
    let diluted = findings.iter().filter(|finding| finding["code"] == "Diluted").count();
    let unread = findings.iter().find(|finding| {
        finding["code"] == "NotChecked" && finding.to_string().contains("Prometheus")
    });
    ensure!(diluted == workloads && unread.is_none(), "{diluted} are diluted; {unread:?}");
    Ok(elapsed)
}

/// A data folder that covers the last week and the next hour. It is kept, and later runs add only
/// the blocks that it lacks.
async fn recorded_week(namespace: &str, workloads: usize) -> Result<PathBuf> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{namespace}-{workloads}"));
    let (data, now, length) = (folder.join("data"), Utc::now(), i64::from(BLOCK_HOURS) * 3600);
    let block_at = |hours: i64| (now + TimeDelta::hours(hours)).timestamp() / length;
    for block in block_at(-7 * 24 - 1)..=block_at(1) {
        let marker = folder.join(format!("block-{block}"));
        if marker.exists() {
            continue;
        }
        eprintln!("recording {BLOCK_HOURS} hours of {workloads} workloads in {}", folder.display());
        let mut recording = Recording::with_readings(namespace, Readings::Timestamped);
        // The first scrape is late enough for its readings to fall in the block.
        let scrapes = (block * length + SCRAPE_SECONDS - 1..(block + 1) * length)
            .step_by(SCRAPE_SECONDS as usize);
        for number in 0..workloads {
            record(&mut recording, number, block, scrapes.clone());
        }
        recording.write_blocks(&data, BLOCK_HOURS).await?;
        std::fs::write(marker, "")?;
    }
    Ok(data)
}

/// A diluted workload of two to five pods, with a daily rhythm and some noise.
fn record(
    recording: &mut Recording,
    number: usize,
    block: i64,
    scrapes: impl Iterator<Item = i64>,
) {
    let mut rng = fastrand::Rng::with_seed(block as u64 * 1000 + number as u64);
    let (mut pods, mut created) = (Vec::new(), block as u32 % 1000 * 1000);
    for seconds in scrapes {
        let at = Time::UNIX_EPOCH + TimeDelta::seconds(seconds);
        let load = 3500.0 + 2200.0 * (seconds as f64 / 86_400.0 * TAU + number as f64).sin();
        pods.resize_with((load / 1250.0).ceil() as usize, || {
            created += 1;
            pod_name(&name(number), created)
        });
        for pod in &pods {
            let app = load / pods.len() as f64 * (0.95 + 0.1 * rng.f64());
            recording.scrape(at, pod, "", &[("app", app), ("proxy", 2.0 + 0.08 * app)]);
        }
    }
}
