//! Advice from one simulated week, as Prometheus would hold it, is followed for the next.

use std::f64::consts::TAU;
use std::sync::Arc;

use anyhow::{Context, Result};
use e2e::quality::operator::Operator;
use e2e::quality::shapes::{Shape, Sidecar};
use e2e::quality::traces::{PEAK, Trace, Traffic, WEEK};
use e2e::quality::world::{Week, World, untouched};
use sidecar_hpa::analysis::History;
use sidecar_hpa::api::{Analysis, Metric, Target, Verdict, describe_metrics};
use sidecar_hpa::plan::{Advice, advise};

/// Prometheus is read in steps of five minutes, and the simulation samples every 30 s.
const SAMPLES_PER_STEP: usize = 10;

/// The app is busy by day, and the side traffic by night.
fn traffic() -> Traffic {
    let daily = |mean: f64, swing: f64| {
        let value = |step| mean + swing * (TAU * step as f64 / (WEEK / 7) as f64).sin();
        Trace { name: "daily".into(), values: (0..WEEK / 7).map(value).collect() }
    };
    Traffic {
        app: daily(0.6 * PEAK, 0.4 * PEAK),
        side: daily(0.6 * PEAK, -0.4 * PEAK),
        bursts: daily(0.0, 0.0),
    }
}

fn advice_after_a_week(world: &World, declared: &[Metric]) -> Result<Advice> {
    let mut samples = Vec::new();
    world.run(Week::Observed, declared.to_vec(), |sample, _, _| samples.push(sample.clone()));
    let samples: Vec<_> = samples.into_iter().step_by(SAMPLES_PER_STEP).collect();
    let history = History::from_samples(&samples, &world.pod, Analysis::default().window.0);

    let (latest, mut operator) =
        (samples.last().context("no samples")?, Operator::new(&world.pod)?);
    Arc::make_mut(&mut operator.snapshot.hpas[0]).metrics = declared.to_vec();
    operator.pass(latest, latest.pods);
    Ok(advise(&operator.applying().snapshot, None, history, latest.at)?)
}

#[test]
fn a_front_with_traffic_of_its_own_gets_a_guard() -> Result<()> {
    let front = Sidecar {
        request: Some(300),
        limit: Some(600),
        base: 2.0,
        slope: 0.05,
        own: 0.4,
        ..Sidecar::default()
    };
    let (shape, traffic) = (Shape { name: "front".into(), sidecars: vec![front] }, traffic());
    let world = World::new(&shape, &traffic);
    let advised = advice_after_a_week(&world, &untouched())?.recommended.metrics;

    let starved = |metrics| world.run(Week::Scored, metrics, |_, _, _| {}).starved_minutes;
    let (before, after) = (starved(untouched()), starved(advised.clone()));
    let advised = describe_metrics(&advised);
    assert!(before > 500.0 && after < 5.0, "{before} starved minutes, and {after} on {advised}");
    Ok(())
}

#[test]
fn dilution_that_starves_nothing_is_reported_and_costs_no_replicas() -> Result<()> {
    let agent = Sidecar { request: Some(500), base: 3.0, ..Sidecar::default() };
    let (shape, traffic) = (Shape { name: "idle agent".into(), sidecars: vec![agent] }, traffic());
    let (world, declared) =
        (World::new(&shape, &traffic), [Metric::pod_cpu(Target::Utilization(45))]);
    let advice = advice_after_a_week(&world, &declared)?;

    assert_eq!(advice.assessment.verdict, Verdict::Diluted);
    assert_eq!(advice.recommended.metrics, declared);
    assert_eq!(world.run(Week::Scored, declared.to_vec(), |_, _, _| {}).starved_minutes, 0.0);
    Ok(())
}
