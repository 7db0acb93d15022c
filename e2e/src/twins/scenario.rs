//! A workload and everything that happens to it. All three runs meet the same scenario.

use std::fmt;
use std::rc::Rc;

use chrono::TimeDelta;
use sidecar_hpa::api::{Metric, Resource, ResourceMetric, Target, Time, describe_metrics};
use sidecar_hpa::model::Hpa;
use sidecar_hpa::model::formula::Rules;

use super::program::{Program, ProgramId, Revision, Streams};

/// Simulated time counts the HPA controller's sync periods.
pub type Tick = usize;
pub const TICK_SECONDS: usize = 15;
pub const MINUTE: Tick = 60 / TICK_SECONDS;
/// Until this tick the workload settles under its user's HPA, and nothing is scored.
pub const START: Tick = 20 * MINUTE;
pub const END: Tick = START + 360 * MINUTE;

pub fn time(tick: Tick) -> Time {
    Time::UNIX_EPOCH + TimeDelta::days(20_000) + TimeDelta::seconds((tick * TICK_SECONDS) as i64)
}

pub struct Scenario {
    pub seed: u64,
    pub rules: Rules,
    pub workload: &'static str,
    pub revision: Rc<Revision>,
    pub injected: Vec<Program>,
    pub replicas: u32,
    /// The HPA without its metrics, which are in `manifest`.
    pub hpa: Hpa,
    pub manifest: Vec<UserMetric>,
    pub timing: Timing,
    /// The standard deviation of one container's sample, as a share of its CPU.
    pub noise: f64,
    /// One for each tick.
    pub load: Vec<Load>,
    /// In order of time.
    pub events: Vec<Event>,
}

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// From a pod's creation until it is ready.
    pub pod_start: Tick,
    /// How often the metrics API has new samples.
    pub scrape_interval: Tick,
    /// From the operator's decision until the HPA controller can read its write.
    pub write_lag: Tick,
    pub operator_installed: Tick,
}

#[derive(Clone, Copy, Default)]
pub struct Load {
    pub streams: Streams,
    pub is_bursting: bool,
}

/// A metric in the user's manifest.
#[derive(Clone, Debug, PartialEq)]
pub struct UserMetric {
    pub metric: ResourceMetric,
    /// The program that the user means by the metric's container name, which may be out of date.
    pub program: Option<ProgramId>,
}

pub fn metrics_of(manifest: &[UserMetric]) -> Vec<Metric> {
    manifest.iter().map(|entry| Metric::Resource(entry.metric.clone())).collect()
}

/// Edits a list as a person would: the first CPU target changes, and so do its copies.
pub fn edit_target<'a>(metrics: impl Iterator<Item = &'a mut ResourceMetric>, factor: f64) {
    let mut first = None;
    for ResourceMetric { resource, target, .. } in metrics {
        if *resource == Resource::Cpu && first.get_or_insert_with(|| target.clone()) == target {
            let scaled = |amount: f64| (amount * factor).round().max(1.0);
            *target = match target {
                Target::Utilization(percent) => {
                    Target::Utilization(scaled(f64::from(*percent)) as u32)
                }
                Target::AverageValue(value) => {
                    Target::millicores(scaled(value.millis() as f64) as u64)
                }
            };
        }
    }
}

pub struct Event {
    pub at: Tick,
    pub text: String,
    pub action: Action,
    /// It changes which containers do the work, so an earlier verdict no longer holds.
    pub needs_new_verdict: bool,
}

pub enum Action {
    /// The change is already part of [`Scenario::load`].
    ChangeLoad,
    Deploy(Rc<Revision>, RolloutStrategy),
    SetPaused(bool),
    /// From now on, new pods get these containers.
    Inject(Vec<Program>),
    ResizeInPlace(ProgramId, f64),
    ScaleCosts([(ProgramId, f64); 2]),
    /// A Job's pod with the workload's labels.
    RunJob {
        program: Box<Program>,
        ends: Tick,
        deleted: Tick,
    },
    LoseMetrics {
        gap: MetricsGap,
        until: Tick,
    },
    StopOperator {
        gracefully: bool,
        until: Tick,
    },
    /// `replace` also wipes the HPA's annotations.
    ApplyHpa {
        manifest: Vec<UserMetric>,
        replace: bool,
    },
    /// Multiplies a target on the live HPA, whatever metrics that has.
    EditHpa(f64),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RolloutStrategy {
    /// A surge of one pod and none unavailable, in place of 25% for each.
    pub one_at_a_time: bool,
    pub min_ready: Tick,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MetricsGap {
    ApiDown,
    /// Every third pod has no sample.
    SomePods,
    /// A list of the whole namespace has no items. The HPA controller asks by selector.
    EmptyList,
}

/// The scenario in one line.
impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let programs = self.revision.programs.iter().chain(&self.injected);
        let names: Vec<_> = programs.map(|program| program.container.name.as_str()).collect();
        let metrics = describe_metrics(&metrics_of(&self.manifest));
        write!(f, "{:?}; {} on {metrics}", self.rules, names.join(" + "))?;
        self.events.iter().try_for_each(|event| write!(f, "; {}", event.text))
    }
}
