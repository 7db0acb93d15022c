//! The ways to change a workload's sizes and metrics, what each would cost, and the best of them.

use std::fmt;

use serde::Serialize;

use super::sizes::SAFE_SHARE;
use super::usage::UsageKind;
use super::{MeasuredPod, Sizes, sizes};
use crate::analysis::MetricChange;
use crate::analysis::replay::{RecordedLoad, Replay, Score, Simulation, WantedCpu};
use crate::api::{Metric, Millicores, Quantity, Resource, Target, Time, same_metrics};
use crate::model::formula::Tolerance;
use crate::model::{Container, Hpa, PodShape};
use crate::threads;

/// A remedy is safe if it starves no more than the best one does, give or take this many minutes
const STARVED_SLACK_MINUTES: f64 = 5.0;
/// or this share.
const STARVED_SLACK: f64 = 0.1;
/// A remedy that changes more must save this share of the bill.
const WORTH_A_CHANGE: f64 = 0.04;
/// Enough replicas that rounding them hides no change.
const MANY_REPLICAS: u32 = 1000;

/// In order of how much they change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum RemedyKind {
    Untouched,
    Sizes,
    Migration,
    Both,
}

/// Metrics and sizes that are meant to be applied together.
#[derive(Clone, Debug, PartialEq)]
pub struct Remedy {
    pub kind: RemedyKind,
    pub metrics: Vec<Metric>,
    pub sizes: Sizes,
}

/// A remedy with the recorded load run again under it.
#[derive(Clone, Debug, PartialEq)]
pub struct PricedRemedy {
    pub remedy: Remedy,
    pub score: Score,
    /// The simulated replicas at the time of each sample.
    pub replicas: Vec<(Time, u32)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FixAdvice {
    pub best: Remedy,
    /// The untouched workload, then each remedy that differs from it. Empty without samples.
    pub options: Vec<PricedRemedy>,
    /// The sizes that go with the best remedy's metrics, even if it does without them.
    pub sizes: Sizes,
}

/// What the best remedy changes. What stays as it is has no field.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct BestFix {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metrics: Option<Vec<Metric>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sidecars: Vec<SidecarSize>,
}

impl BestFix {
    pub fn of_metrics(metrics: &[Metric]) -> Self {
        Self { metrics: Some(metrics.to_vec()), sidecars: Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SidecarSize {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<Quantity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<Quantity>,
}

impl FixAdvice {
    pub fn untouched(&self) -> Option<&PricedRemedy> {
        self.options.first()
    }

    pub fn best_priced(&self) -> Option<&PricedRemedy> {
        self.options.iter().find(|option| option.remedy.kind == self.best.kind)
    }

    /// `None` if nothing should change.
    pub fn best_fix(&self) -> Option<BestFix> {
        let Remedy { kind, metrics, sizes } = &self.best;
        let sidecars = sizes.changes.iter().map(|change| SidecarSize {
            name: change.name.clone(),
            request: change.request.map(Quantity::from_millis),
            limit: change.limit.map(Quantity::from_millis),
        });
        (*kind != RemedyKind::Untouched).then(|| BestFix {
            metrics: kind.changes_metrics().then(|| metrics.clone()),
            sidecars: sidecars.collect(),
        })
    }
}

impl RemedyKind {
    fn changes_metrics(self) -> bool {
        matches!(self, Self::Migration | Self::Both)
    }
}

impl fmt::Display for RemedyKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Untouched => "untouched",
            Self::Sizes => "sizes alone",
            Self::Migration => "migration alone",
            Self::Both => "sizes and migration",
        })
    }
}

/// The metrics that the HPA could have in place of its own.
#[derive(Clone, Copy, Debug)]
pub enum NewMetrics<'a> {
    None,
    Safe(&'a [Metric]),
    /// They have no guard for sidecars that are saturated for no known reason, so they are safe
    /// only if those get higher limits.
    OnceResized(&'a [Metric]),
}

pub fn advise(pod: &MeasuredPod, hpa: &Hpa, new_metrics: NewMetrics) -> FixAdvice {
    let today = hpa.metrics.as_slice();
    let (alone, migrated) = match new_metrics {
        NewMetrics::Safe(metrics) => (metrics, metrics),
        NewMetrics::OnceResized(metrics) if makes_room(pod, metrics) => (today, metrics),
        _ => (today, today),
    };
    let (sizes_today, sizes_migrated) = (sizes(pod, today), sizes(pod, migrated));
    let guarded = retarget_guards(migrated, pod.shape, &sizes_migrated.applied_to(pod.shape));

    let mut remedies = Vec::<Remedy>::new();
    for (kind, metrics, sizes) in [
        (RemedyKind::Untouched, today, &Sizes::default()),
        (RemedyKind::Sizes, today, &sizes_today),
        (RemedyKind::Migration, alone, &Sizes::default()),
        (RemedyKind::Both, &guarded, &sizes_migrated),
    ] {
        let is_same = |other: &Remedy| {
            same_metrics(&other.metrics, metrics) && other.sizes.changes == sizes.changes
        };
        if !remedies.iter().any(is_same) {
            remedies.push(Remedy { kind, metrics: metrics.to_vec(), sizes: sizes.clone() });
        }
    }

    let options = price(pod, hpa, &remedies);
    let recorded = pod.samples.first().zip(pod.samples.last()).map(|(a, b)| b.at - a.at);
    let best = if !options.is_empty() && recorded >= Some(pod.shortest_history()) {
        cheapest_safe(pod, hpa, &options, &sizes_migrated)
    } else {
        by_verdict(pod, hpa, &remedies)
    };
    let best = best.unwrap_or(&remedies[0]).clone();
    let sizes = if best.kind.changes_metrics() { sizes_migrated } else { sizes_today };
    FixAdvice { best, options, sizes }
}

/// Whether each saturated sidecar would get a higher limit. Only samples tell how high.
fn makes_room(pod: &MeasuredPod, metrics: &[Metric]) -> bool {
    let sizes = sizes(pod, metrics);
    let mut saturated = pod.assessment.sidecars.iter().filter(|s| pod.is_saturation_unexplained(s));
    !pod.samples.is_empty()
        && saturated.all(|s| sizes.of(&s.name).is_some_and(|change| change.limit.is_some()))
}

/// A guard is a share of its sidecar's ceiling, and moves with it.
fn retarget_guards(metrics: &[Metric], before: &PodShape, after: &PodShape) -> Vec<Metric> {
    let guard = |container: &Container| {
        let target = container.cpu_ceiling()? as f64 * SAFE_SHARE;
        Some(Metric::container_cpu(&container.name, Target::millicores(target as Millicores)))
    };
    let retarget = |metric: &Metric| {
        let name = metric.container()?;
        if guard(before.container(name)?)? == *metric {
            guard(after.container(name)?)
        } else {
            None
        }
    };
    metrics.iter().map(|metric| retarget(metric).unwrap_or_else(|| metric.clone())).collect()
}

fn price(pod: &MeasuredPod, hpa: &Hpa, remedies: &[Remedy]) -> Vec<PricedRemedy> {
    if pod.samples.len() < 2 || !hpa.metrics.iter().any(|metric| metric.cpu().is_some()) {
        return Vec::new();
    }
    let load = RecordedLoad::new(pod);
    let priced = |remedy: &Remedy| {
        let shape = remedy.sizes.applied_to(pod.shape);
        let Replay { score, replicas } = load.replay(&shape, &remedy.metrics, hpa);
        PricedRemedy { remedy: remedy.clone(), score, replicas }
    };
    threads::map(remedies, priced)
}

/// `needed` are the sizes that no pod-wide metric holds back.
fn cheapest_safe<'a>(
    pod: &MeasuredPod,
    hpa: &Hpa,
    options: &'a [PricedRemedy],
    needed: &Sizes,
) -> Option<&'a Remedy> {
    // Only a harm justifies a migration before every sidecar is understood.
    let is_known = |sidecar| pod.usage_of(sidecar).is_ok_and(|u| u.kind != UsageKind::Unknown);
    let may_migrate =
        pod.assessment.calls_for != MetricChange::None || pod.sidecars().all(is_known);
    let allowed = options.iter().filter(|o| may_migrate || !o.remedy.kind.changes_metrics());

    // The recording may have missed the peak at which a remedy fails.
    let sound = prefer(allowed.collect(), |option| holds_at_any_load(pod, hpa, &option.remedy));
    let least = sound.iter().map(|option| option.score.starved_minutes).reduce(f64::min)?;
    let tolerable = least + STARVED_SLACK_MINUTES.max(least * STARVED_SLACK);
    let safe = prefer(sound, |option| option.score.starved_minutes <= tolerable);

    // A request that is too low only looks cheap.
    let undersized = needed.changes.iter().filter(|change| !change.is_oversized);
    let honest = prefer(safe, |option| {
        undersized.clone().all(|change| option.remedy.sizes.of(&change.name).is_some())
    });
    let bill =
        |option: &PricedRemedy| option.score.core_hours + option.score.core_hours_above_requests;
    let lowest = honest.iter().map(|option| bill(option)).reduce(f64::min)?;
    let best = honest.into_iter().find(|option| bill(option) <= lowest * (1.0 + WORTH_A_CHANGE));
    best.map(|option| &option.remedy)
}

/// Those that pass the test, or all if none does.
fn prefer<T: Copy>(all: Vec<T>, passes: impl Fn(T) -> bool) -> Vec<T> {
    let passing = Vec::from_iter(all.iter().copied().filter(|item| passes(*item)));
    if passing.is_empty() { all } else { passing }
}

/// Without a replay: the sizes, and a migration for a harm that they do not mend.
fn by_verdict<'a>(pod: &MeasuredPod, hpa: &Hpa, remedies: &'a [Remedy]) -> Option<&'a Remedy> {
    let sizes_alone = remedies.iter().find(|remedy| remedy.kind == RemedyKind::Sizes);
    if pod.assessment.calls_for == MetricChange::None {
        return sizes_alone;
    }
    // A sidecar that swings on its own moves a pod-wide metric at any size.
    let tolerance = Tolerance::of(hpa.behavior.as_deref()).up;
    let slack = tolerance * pod.app_target(&hpa.metrics).unwrap_or_default();
    let is_calm = |sidecar| {
        pod.usage_of(sidecar).is_ok_and(|usage| match usage.kind {
            UsageKind::FollowsApp { .. } => true,
            _ => usage.peak - usage.mean <= slack,
        })
    };
    let mends = |sizes: &&Remedy| {
        pod.further_apps.is_empty()
            && pod.sidecars().all(is_calm)
            && holds_at_any_load(pod, hpa, sizes)
    };
    sizes_alone.filter(mends).or(remedies.last())
}

/// Whether rising load makes the HPA add replicas before the app or a sidecar runs out of CPU.
fn holds_at_any_load(pod: &MeasuredPod, hpa: &Hpa, remedy: &Remedy) -> bool {
    let shape = remedy.sizes.applied_to(pod.shape);
    let Some(app) = shape.container(pod.app) else { return false };
    let usages = Vec::from_iter(pod.shape.containers.iter().map(|c| pod.usage_of(c).ok()));

    // A target so high that the app must pass its request is the user's choice.
    let reach = 1.02 + Tolerance::of(hpa.behavior.as_deref()).up;
    let by_target = pod.app_target(&remedy.metrics).map(|target| target * reach);
    let request = app.nonzero_request(Resource::Cpu).map(|request| request as f64);
    let Some(mut runs_out_at) = request.into_iter().chain(by_target).reduce(f64::max) else {
        return false;
    };
    for (container, usage) in shape.containers.iter().zip(&usages) {
        let is_raised = remedy.sizes.of(&container.name).is_some_and(|size| size.limit.is_some());
        match (usage.map(|usage| usage.kind), container.cpu_ceiling()) {
            (Some(UsageKind::Throttled), _) if !is_raised => return false,
            (Some(UsageKind::FollowsApp { base, slope }), Some(ceiling)) => {
                runs_out_at = runs_out_at.min((ceiling as f64 - base) / slope);
            }
            _ => {}
        }
    }

    let demands = Vec::from_iter(shape.containers.iter().zip(&usages).map(|(container, usage)| {
        let as_sidecar = usage.map_or(0.0, |usage| usage.quiet(runs_out_at));
        let cpu = if container.name == pod.app { runs_out_at } else { as_sidecar };
        WantedCpu { cpu, for_load: cpu }
    }));
    let simulation = Simulation::new(&shape, pod.app, hpa, MANY_REPLICAS, Time::UNIX_EPOCH);
    let is_valid = |metric: &Metric| {
        let idle = vec![WantedCpu::default(); demands.len()];
        metric.cpu().is_none()
            || simulation.recommendation(&idle, std::slice::from_ref(metric)).is_some()
    };
    remedy.metrics.iter().all(is_valid)
        && simulation.recommendation(&demands, &remedy.metrics) > Some(MANY_REPLICAS)
}
