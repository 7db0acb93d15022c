use chrono::TimeDelta;
use serde_json::json;

use super::*;
use crate::analysis::{Assessment, History, MetricChange, Question, Sample, assess};
use crate::api::{Analysis, Time};
use crate::model::{Container, Hpa, PodShape};

const TARGET: Target = Target::Utilization(75);
/// The samples in a day, five minutes apart.
const DAY: usize = 288;

/// A sidecar's wish for CPU, from the app's and the number of the sample.
type Cpu = fn(f64, usize) -> f64;
const IDLE: Cpu = |_, _| 3.0;
const PROXY: Cpu = |app, _| 0.4 * app;
const BURSTY: Cpu = |_, step| if step % 40 < 8 { 400.0 } else { 20.0 };

/// An app that requests one core, under a load that rises and falls.
struct Workload {
    shape: PodShape,
    samples: Vec<Sample>,
    assessment: Assessment,
    hpa: Hpa,
}

fn container(name: &str, request: u64, limit: u64) -> Container {
    Container {
        name: name.into(),
        cpu_request: (request > 0).then_some(request),
        cpu_limit: (limit > 0).then_some(limit),
        ..Container::default()
    }
}

fn on_app() -> Vec<Metric> {
    vec![Metric::container_cpu("app", TARGET)]
}

impl Workload {
    /// With one sidecar, by request and limit, where 0 is none.
    fn new(request: u64, limit: u64, cpu: Cpu) -> Self {
        Self::observed(2 * DAY, &[(request, limit, cpu)])
    }

    fn observed(samples: usize, sidecars: &[(u64, u64, Cpu)]) -> Self {
        let name = |index: usize| ["side", "second", "third"][index];
        let containers = sidecars.iter().enumerate().map(|(i, s)| container(name(i), s.0, s.1));
        let shape: PodShape = [container("app", 1000, 0)].into_iter().chain(containers).collect();
        let sample = |step: usize| {
            let app = 700.0 + 300.0 * (step as f64 / 11.0).sin();
            let usage = sidecars.iter().enumerate().map(|(index, &(_, limit, cpu))| {
                let ceiling = if limit > 0 { limit as f64 } else { f64::MAX };
                (name(index).to_owned(), cpu(app, step).min(ceiling))
            });
            let at = Time::UNIX_EPOCH + TimeDelta::minutes(5 * step as i64);
            Sample { at, pods: 20, app, sidecars: usage.collect() }
        };
        let samples = Vec::from_iter((0..samples).map(sample));
        let metrics = vec![Metric::pod_cpu(TARGET)];
        let hpa = Hpa { min_replicas: 2, max_replicas: 100, metrics, ..Hpa::default() };
        let history = History::from_samples(&samples, &shape, Analysis::default().window.0);
        let assessment = assess(&Question {
            shape: &shape,
            app: "app",
            template: &shape,
            listed_apps: &[],
            guards: &Default::default(),
            reads_whole_pod: true,
            trusts_one_sample: false,
            stray_without_request: None,
            target: &TARGET,
            app_target: &TARGET,
            tolerance: Default::default(),
            analysis: Analysis::default(),
            history: &history,
            replicas: 20,
            min_replicas: 2,
            max_replicas: 100,
            previous: None,
            now: history.latest().unwrap(),
        });
        Self { shape, samples, assessment, hpa }
    }

    fn pod(&self) -> MeasuredPod<'_> {
        let Self { shape, samples, assessment, .. } = self;
        let (further_apps, failed_trials, analysis) = (&[], &[], Analysis::default());
        MeasuredPod {
            shape,
            app: "app",
            further_apps,
            failed_trials,
            assessment,
            analysis,
            samples,
        }
    }

    /// The first sidecar's new request and limit, once the HPA scales on the app.
    fn size(&self) -> (Option<u64>, Option<u64>) {
        let sizes = sizes(&self.pod(), &on_app());
        assert_eq!(sizes.withheld, []);
        sizes.of("side").map_or((None, None), |change| (change.request, change.limit))
    }

    fn advice(&self) -> FixAdvice {
        advise(&self.pod(), &self.hpa, NewMetrics::Safe(&on_app()))
    }

    #[track_caller]
    fn assert_withheld(&self, metrics: &[Metric], words: &str) {
        let Sizes { changes, withheld, .. } = sizes(&self.pod(), metrics);
        assert!(changes.is_empty() && withheld[0].reason.contains(words), "{withheld:?}");
    }
}

#[test]
fn a_follower_requests_what_it_uses_at_the_apps_target() {
    for request in [0, 100, 900] {
        assert_eq!(Workload::new(request, 0, PROXY).size(), (Some(300), None), "{request}");
    }
    assert_eq!(Workload::new(320, 0, PROXY).size(), (None, None), "too small a change to matter");
}

#[test]
fn another_requests_its_90th_percentile_and_at_least_10m() {
    assert_eq!(Workload::new(250, 500, IDLE).size(), (Some(10), None));
    assert_eq!(Workload::new(100, 500, BURSTY).size(), (Some(400), None));
    let rarely: Cpu = |_, step| if step % 40 == 0 { 400.0 } else { 20.0 };
    assert_eq!(Workload::new(100, 500, rarely).size(), (Some(20), None));
}

#[test]
fn a_throttled_follower_is_sized_from_its_unthrottled_samples() {
    assert_eq!(Workload::new(200, 250, PROXY).size(), (Some(300), Some(500)));
}

#[test]
fn a_limit_is_not_raised_past_the_worker_threads() {
    let mut workload = Workload::new(100, 950, |app, _| 1.2 * app);
    workload.shape.containers[1].threads = Some(1);
    assert_eq!(workload.size(), (Some(800), Some(1000)));
}

#[test]
fn a_sidecar_that_is_always_throttled_gets_room_only_with_a_migration() {
    let workload = Workload::new(50, 100, PROXY);
    assert_eq!(workload.size(), (Some(125), Some(200)));
    workload.assert_withheld(&workload.hpa.metrics, "held at its ceiling");
    let metrics = on_app();
    let advice = |pod| advise(&pod, &workload.hpa, NewMetrics::OnceResized(&metrics));
    let FixAdvice { best, options, .. } = advice(workload.pod());
    assert_eq!((best.kind, options.len()), (RemedyKind::Both, 2));
    assert!(options[0].score.starved_minutes > 1000.0);
    assert_eq!(advice(MeasuredPod { samples: &[], ..workload.pod() }).best_fix(), None);

    let spins = MeasuredPod { failed_trials: &["side".into()], ..workload.pod() };
    assert_eq!(sizes(&spins, &metrics).of("side").unwrap().limit, None);
}

#[test]
fn too_little_history_gives_no_size_and_says_what_is_needed() {
    let workload = Workload::observed(DAY / 2, &[(900, 0, IDLE)]);
    workload.assert_withheld(&on_app(), "needs 20 samples over 20h");
    assert_eq!(workload.advice().best.kind, RemedyKind::Migration);
}

#[test]
fn a_request_that_something_else_rests_on_is_left_alone() {
    let mut workload = Workload::new(900, 0, IDLE);
    workload.assert_withheld(&[Metric::container_cpu("side", TARGET)], "move the HPA's target");
    workload.shape.pod_cpu_request = Some(2000);
    workload.assert_withheld(&on_app(), "pod-level CPU request");
}

#[test]
fn the_operators_sums_give_sizes_too() {
    let workload =
        Workload::observed(2 * DAY, &[(900, 0, PROXY), (250, 0, IDLE), (100, 0, BURSTY)]);
    let sizes = sizes(&MeasuredPod { samples: &[], ..workload.pod() }, &on_app());
    let requests = Vec::from_iter(sizes.changes.iter().filter_map(|change| change.request));
    assert_eq!(requests, [300, 10, 300]);
}

#[test]
fn a_further_app_is_not_sized() {
    let workload = Workload::new(900, 0, PROXY);
    let pod = MeasuredPod { further_apps: &["side".into()], ..workload.pod() };
    assert_eq!(sizes(&pod, &on_app()), Sizes::default());
}

#[test]
fn a_pod_metric_that_a_migration_would_not_help_keeps_its_requests() {
    let mut workload = Workload::new(900, 0, IDLE);
    workload.assessment.calls_for = MetricChange::None;
    workload.assert_withheld(&workload.hpa.metrics, "no good");
}

#[test]
fn a_guaranteed_pod_stays_guaranteed() {
    for (size, cpu, new) in [(500, IDLE, 100), (900, PROXY, 500), (250, PROXY, 500)] {
        let mut workload = Workload::new(size, size, cpu);
        workload.shape.containers[0].cpu_limit = Some(1000);
        for container in &mut workload.shape.containers {
            (container.memory_request, container.memory_limit) = (Some(1 << 30), Some(1 << 30));
        }
        assert_eq!(workload.size(), (Some(new), Some(new)), "{size}");
        assert_eq!(sizes(&workload.pod(), &on_app()).qos_change, None);
    }
}

#[test]
fn another_change_of_qos_class_is_said() {
    let mut workload = Workload::new(0, 0, IDLE);
    workload.shape.containers[0].cpu_request = None;
    let said = sizes(&workload.pod(), &[]).qos_change.unwrap();
    assert!(said.contains("from BestEffort to Burstable"), "{said}");
}

#[test]
fn under_a_pod_wide_metric_a_size_neither_hides_the_app_nor_runs_away() {
    let request = |workload: Workload| {
        sizes(&workload.pod(), &workload.hpa.metrics).of("side").and_then(|change| change.request)
    };
    assert_eq!(request(Workload::new(100, 500, BURSTY)), None);
    assert_eq!(request(Workload::new(2000, 0, |_, _| 600.0)), Some(800));
}

#[test]
fn no_request_rises_under_a_pod_wide_metric_while_a_sidecar_may_need_the_replicas() {
    let raised = |second: (u64, u64, Cpu)| {
        let workload = Workload::observed(2 * DAY, &[(50, 0, PROXY), second]);
        sizes(&workload.pod(), &workload.hpa.metrics).of("side").is_some()
    };
    assert_eq!([raised((10, 100, IDLE)), raised((50, 100, PROXY))], [true, false]);
}

#[test]
fn where_sizes_alone_mend_the_hpa_it_stays_as_declared() {
    let advice = Workload::new(900, 0, IDLE).advice();
    let fix = serde_json::to_value(advice.best_fix()).unwrap();
    assert_eq!(fix, json!({"sidecars": [{"name": "side", "request": "10m"}]}));
    let [untouched, sizes, migration, _] = [0, 1, 2, 3].map(|index| advice.options[index].score);
    assert!(untouched.starved_minutes > 1000.0 && sizes.starved_minutes == 0.0);
    assert!(sizes.core_hours < 0.6 * migration.core_hours);
}

#[test]
fn a_guard_moves_with_its_limit() {
    let workload = Workload::new(200, 250, PROXY);
    let guarded =
        |at| [on_app(), vec![Metric::container_cpu("side", Target::millicores(at))]].concat();
    let best = advise(&workload.pod(), &workload.hpa, NewMetrics::Safe(&guarded(200))).best;
    assert_eq!((best.kind, best.metrics), (RemedyKind::Both, guarded(400)));
}

#[test]
fn a_dead_hpa_is_never_best_however_cheap_its_past_was() {
    let mut workload = Workload::new(0, 0, IDLE);
    (workload.hpa.min_replicas, workload.hpa.max_replicas) = (20, 20);
    assert_eq!(workload.advice().best.kind, RemedyKind::Sizes);
}

#[test]
fn a_workload_that_is_right_gets_no_fix() {
    assert_eq!(Workload::new(10, 0, IDLE).advice().best_fix(), None);
}

#[test]
fn random_pods_get_valid_sizes_that_need_no_second_round() {
    for seed in 0..60 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let sidecars = Vec::from_iter((0..rng.usize(1..=3)).map(|_| {
            let request = rng.u64(..4) * rng.u64(..400);
            let limit = if request > 0 { rng.u64(..3) * request } else { 0 };
            (request, limit, [IDLE, PROXY, BURSTY][rng.usize(..3)])
        }));
        let mut workload = Workload::observed(DAY, &sidecars);
        let advice = workload.advice();
        let starved = |option: Option<&PricedRemedy>| option.unwrap().score.starved_minutes;
        assert!(starved(advice.best_priced()) <= starved(advice.untouched()) + 5.0, "seed {seed}");

        let first = sizes(&workload.pod(), &on_app());
        workload.shape = first.applied_to(&workload.shape);
        for Container { cpu_request, cpu_limit, .. } in &workload.shape.containers {
            assert!(cpu_request.is_some(), "seed {seed}");
            assert!(cpu_limit.is_none() || cpu_request <= cpu_limit, "seed {seed}");
        }
        let second = sizes(&workload.pod(), &on_app());
        let moves_back = |change: &Resize| first.of(&change.name).is_some() && change.is_oversized;
        assert!(!second.changes.iter().any(moves_back), "seed {seed}: {first:?} {second:?}");
    }
}
