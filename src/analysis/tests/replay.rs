use super::*;
use crate::analysis::replay::{
    MeasuredPod, RecordedLoad, Replay, SYNC_PERIOD, Score, Simulation, WantedCpu,
};
use crate::api::{Metric, Pattern};
use crate::model::Hpa;

/// Four pods with an app that needs `load(minute)` in all, and a proxy with a tenth of that.
fn samples(minutes: impl Iterator<Item = i64>, load: impl Fn(i64) -> f64) -> Vec<Sample> {
    let sample = |minute| Sample {
        at: START + TimeDelta::minutes(minute),
        pods: 4,
        app: load(minute) / 4.0,
        sidecars: vec![("proxy".into(), load(minute) / 40.0)],
    };
    minutes.map(sample).collect()
}

fn recorded<'a>(
    samples: &'a [Sample],
    shape: &'a PodShape,
    assessment: &'a Assessment,
) -> RecordedLoad<'a> {
    let (further_apps, failed_trials, analysis) = (&[], &[], Analysis::default());
    RecordedLoad::new(&MeasuredPod {
        shape,
        app: "app",
        further_apps,
        failed_trials,
        assessment,
        analysis,
        samples,
    })
}

fn run(samples: &[Sample], proxy: (u64, u64), metrics: &[Metric]) -> Replay {
    let shape = shape(&[("app", 1000, 0), ("proxy", proxy.0, proxy.1)]);
    let proxy = SidecarAssessment {
        name: "proxy".into(),
        pattern: Pattern::FollowsLoad,
        slope: 0.1,
        ..Default::default()
    };
    let assessment = Assessment { sidecars: vec![proxy], ..Assessment::default() };
    let hpa = Hpa { min_replicas: 2, max_replicas: 50, ..Hpa::default() };
    recorded(samples, &shape, &assessment).replay(&shape, metrics, &hpa)
}

fn app() -> Metric {
    Metric::container_cpu("app", Target::Utilization(75))
}

#[test]
fn a_dead_metric_starves_the_app_that_a_container_metric_feeds() {
    let samples = samples(0..=60, |_| 6000.0);
    let dead = run(&samples, (0, 0), &[Metric::kubernetes_default()]);
    assert_eq!((dead.score.starved_minutes, dead.score.replica_hours.round()), (60.0, 4.0));
    let mended = run(&samples, (0, 0), &[app()]);
    assert_eq!(mended.score.starved_minutes, 0.75, "the time that a pod takes to start");
    assert_eq!((mended.replicas.len(), mended.replicas[60].1), (61, 8));
}

#[test]
fn a_guard_feeds_a_throttled_proxy() {
    let samples = samples(0..=60, |_| 3000.0);
    assert_eq!(run(&samples, (50, 50), &[app()]).score.starved_minutes, 60.0);
    let guard = Metric::container_cpu("proxy", Target::millicores(40));
    let guarded = run(&samples, (50, 50), &[app(), guard]);
    assert_eq!((guarded.score.starved_minutes, guarded.replicas[60].1), (1.5, 7));
}

#[test]
fn a_front_with_its_own_traffic_starves_on_the_replicas_that_the_app_needs() {
    // The app needs two of the four pods. The front needs them all.
    let mut samples = samples(0..=60, |_| 1400.0);
    samples.iter_mut().for_each(|sample| sample.sidecars[0].1 = 400.0);
    let shape = shape(&[("app", 1000, 0), ("proxy", 200, 500)]);
    let (name, pattern, relief) = ("proxy".into(), Pattern::Independent, Relief::Relieved);
    let front = SidecarAssessment { name, pattern, relief, ..Default::default() };
    let assessment = Assessment { sidecars: vec![front], ..Assessment::default() };
    let hpa = Hpa { min_replicas: 1, max_replicas: 50, ..Hpa::default() };
    let load = recorded(&samples, &shape, &assessment);
    let starved = |metrics: &[Metric]| load.replay(&shape, metrics, &hpa).score.starved_minutes;
    assert!(starved(&[app()]) > 50.0);
    assert_eq!(starved(&[app(), Metric::container_cpu("proxy", Target::millicores(400))]), 0.0);
}

#[test]
fn scale_down_waits_five_minutes() {
    let samples = samples(0..=20, |minute| if minute <= 10 { 3000.0 } else { 1500.0 });
    let replicas = run(&samples, (100, 0), &[app()]).replicas;
    assert_eq!([replicas[15].1, replicas[17].1], [4, 2]);
}

#[test]
fn an_outage_is_not_scored() {
    let samples = samples((0..=30).chain(600..=630), |_| 3000.0);
    assert_eq!(run(&samples, (100, 0), &[app()]).score.replica_hours.round(), 4.0);
    assert_eq!(run(&samples[..1], (100, 0), &[app()]).score, Score::default());
    assert_eq!(run(&[], (100, 0), &[app()]), Replay::default());
}

#[test]
fn the_bill_counts_requests_and_what_sidecars_use_above_them() {
    let score = run(&samples(0..=60, |_| 3000.0), (50, 0), &[app()]).score;
    assert!((score.core_hours - 4.0 * 1.05).abs() < 1e-9, "{score:?}");
    assert!((score.core_hours_above_requests - 4.0 * 0.025).abs() < 1e-9, "{score:?}");
}

#[test]
fn a_container_starves_at_its_threads_and_a_further_app_at_its_request() {
    let mut shape = shape(&[("app", 1000, 0), ("other", 500, 0)]);
    shape.containers[1].threads = Some(1);
    let starves = |further_apps: &[&str], cpu: f64| {
        let simulation = Simulation::new(&shape, "app", &Hpa::default(), 2, START);
        let mut simulation = simulation.with_further_apps(further_apps);
        simulation.step(&[WantedCpu::default(), WantedCpu { cpu, for_load: cpu }], &[]);
        simulation.score.starved_minutes > 0.0
    };
    assert_eq!([starves(&[], 900.0), starves(&[], 1100.0)], [false, true]);
    assert_eq!([starves(&["other"], 400.0), starves(&["other"], 600.0)], [false, true]);
}

#[test]
fn skipping_quiet_stretches_changes_nothing() {
    let shape = shape(&[("app", 1000, 0)]);
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let hpa =
            Hpa { min_replicas: rng.u32(1..6), max_replicas: rng.u32(6..14), ..Hpa::default() };
        let mut load = 4000.0;
        let loads = Vec::from_iter((0..100).map(|_| {
            load = f64::clamp(load * (0.75 + 0.55 * rng.f64()), 500.0, 15_000.0);
            load
        }));
        let samples = samples((0..500).step_by(5), |minute| loads[minute as usize / 5]);
        let replayed =
            recorded(&samples, &shape, &Assessment::default()).replay(&shape, &[app()], &hpa);

        let mut stepped = Simulation::new(&shape, "app", &hpa, 4, START);
        let syncs = 300 / SYNC_PERIOD.num_seconds();
        for ([from, to], (_, replicas)) in loads.array_windows().zip(&replayed.replicas[1..]) {
            for sync in 0..syncs {
                let load = from + (to - from) * sync as f64 / syncs as f64;
                let cpu = load / f64::from(stepped.ready());
                stepped.step(&[WantedCpu { cpu, for_load: cpu }], &[app()]);
            }
            assert_eq!(stepped.replicas(), *replicas, "seed {seed}");
        }
        assert_eq!(stepped.score.starved_minutes, replayed.score.starved_minutes, "seed {seed}");
        assert!((stepped.score.core_hours - replayed.score.core_hours).abs() < 1e-6, "seed {seed}");
    }
}

#[test]
fn what_really_ran_is_scored_at_its_own_replicas() {
    let samples =
        samples((0..=30).chain(600..=630), |minute| if minute < 10 { 6000.0 } else { 3000.0 });
    let shape = shape(&[("app", 1000, 0), ("proxy", 500, 0)]);
    let score = recorded(&samples, &shape, &Assessment::default()).as_it_ran(&shape);
    assert_eq!((score.starved_minutes, score.core_hours.round()), (10.0, 6.0));
}
