//! How long a week in a real Prometheus takes to become a verdict.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use chrono::{TimeDelta, Utc};
use e2e::prometheus::{Recording, Server, pod_name, workload};
use e2e::quality::operator::{NAME, Operator};
use e2e::quality::shapes::{self, APP};
use e2e::quality::traces::Traffic;
use e2e::quality::world::{Week, World, untouched};
use e2e::twins::Decider;
use sidecar_hpa::analysis::History;
use sidecar_hpa::api::{Analysis, Time};
use sidecar_hpa::cluster::prometheus::Prometheus;

use crate::report::check;
use crate::rules::Observation;

const GOAL: Duration = Duration::from_secs(2);
const SHAPE: &str = "proxy + bursty logs";
const RUNS: usize = 10;

pub fn run(traffic: &Traffic) -> Result<bool> {
    let shape = shapes::table().into_iter().find(|shape| shape.name == SHAPE).context(SHAPE)?;
    let world = World::new(&shape, traffic);
    let (now, window) = (Utc::now(), Analysis::default().window.0);

    // A scrape every 30 s. Each scale-up makes new pods, and so does a rollout each day.
    let mut recording = Recording::new("shop");
    let (mut pods, mut created) = (Vec::new(), 0);
    world.run(Week::Observed, untouched(), |sample, _, _| {
        let elapsed = sample.at - Time::UNIX_EPOCH;
        pods.truncate(sample.pods as usize);
        if elapsed.num_seconds() % TimeDelta::days(1).num_seconds() == 0 {
            pods.clear();
        }
        pods.resize_with(sample.pods as usize, || {
            created += 1;
            pod_name(NAME, created)
        });
        let sidecars = sample.sidecars.iter().map(|(name, cpu)| (name.as_str(), *cpu));
        let usage: Vec<_> = [(APP, sample.app)].into_iter().chain(sidecars).collect();
        pods.iter().for_each(|pod| recording.scrape(now - window + elapsed, pod, "", &usage));
    });

    let mut operator = Operator::new(&world.pod)?;
    let mut times = tokio::runtime::Runtime::new()?.block_on(async {
        let server = Server::start(&recording).await?;
        let prometheus = Prometheus::new(&server.args(&[])?)?.context("no URL")?;
        let mut times = Vec::new();
        for _ in 0..RUNS {
            let start = Instant::now();
            let web = workload("Deployment", "shop", NAME);
            let samples = prometheus.samples(&web, &[APP.into()], window, now).await?;
            let history = History::from_samples(&samples, &world.pod, window);
            operator.decider = Decider::with_history(history);
            let latest = samples.last().context("no samples")?;
            operator.pass(latest, latest.pods);
            times.push(start.elapsed());
        }
        anyhow::Ok(times)
    })?;

    let (backfilled, live) = (operator.decider, Observation::new(&world)?.operator.decider);
    println!("\n## A week from Prometheus\n");
    println!("{created} pods and {} stored samples of \"{}\"", recording.points(), shape.name);
    for (source, decider) in [("Prometheus", &backfilled), ("Live", &live)] {
        let history = decider.history();
        println!(
            "{source}: {} from {} samples, kept in {} bytes",
            decider.verdict(),
            history.samples(),
            history.encode().len(),
        );
    }
    let first = times[0];
    times.sort();
    let (median, slowest) = (times[RUNS / 2], times[RUNS - 1]);
    let patterns = |decider: &Decider| Vec::from_iter(decider.sidecars().iter().map(|s| s.pattern));
    println!();
    Ok(check("The patterns are those of live sampling", patterns(&backfilled) == patterns(&live))
        & check(
            &format!(
                "First {first:.2?}, median {median:.2?}, slowest of {RUNS} {slowest:.2?}; at most {GOAL:?}"
            ),
            slowest < GOAL,
        ))
}
