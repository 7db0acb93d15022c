//! The CPU request and limit that each sidecar should have under one list of metrics.

use super::usage::{SidecarUsage, UsageKind};
use super::{MeasuredPod, utilization_target};
use crate::analysis::NEGLIGIBLE_MILLICORES;
use crate::analysis::replay::reserved_cpu;
use crate::api::{Metric, Millicores, Resource};
use crate::model::{Container, PodShape};

const SMALLEST_REQUEST: Millicores = 10;
/// A lowered limit leaves this much for starting up, which the samples do not show.
const SMALLEST_LIMIT: f64 = 100.0;
/// A sidecar should stay under this share of its ceiling, which is also where a guard holds it.
pub(super) const SAFE_SHARE: f64 = 0.8;
/// A limit is raised once load would take the sidecar past this share of it.
const THROTTLED_SHARE: f64 = 0.9;
/// The most by which a migration may raise the load on a sidecar whose needs are unknown.
const MOST_EXTRA_LOAD: f64 = 2.0;
/// A new request matters if it differs by this share of itself or of the old one,
const MATTERS_TO_SIDECAR: f64 = 0.15;
/// and by this share of what the pod reserves.
const MATTERS_TO_POD: f64 = 0.02;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sizes {
    pub changes: Vec<Resize>,
    /// The sidecars that cannot be sized. Any that is in neither list is right as it is.
    pub withheld: Vec<Withheld>,
    /// A sentence, if the changes move the pod to another QoS class.
    pub qos_change: Option<String>,
}

/// What changes in one sidecar. `None` stays as it is.
#[derive(Clone, Debug, PartialEq)]
pub struct Resize {
    pub name: String,
    pub request: Option<Millicores>,
    pub limit: Option<Millicores>,
    /// It only reserves too much. Otherwise its request or its limit is too low.
    pub is_oversized: bool,
    /// One or two sentences with the measurements.
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Withheld {
    pub name: String,
    /// A sentence that says what stands in the way.
    pub reason: String,
}

impl Sizes {
    pub fn of(&self, sidecar: &str) -> Option<&Resize> {
        self.changes.iter().find(|change| change.name == sidecar)
    }

    pub fn applied_to(&self, shape: &PodShape) -> PodShape {
        let mut shape = shape.clone();
        for container in &mut shape.containers {
            if let Some(change) = self.of(&container.name) {
                container.cpu_request = change.request.or(container.cpu_request);
                container.cpu_limit = change.limit.or(container.cpu_limit);
            }
        }
        shape
    }
}

/// The changes that matter, and that are safe while the HPA has these metrics.
pub fn sizes(pod: &MeasuredPod, metrics: &[Metric]) -> Sizes {
    let mut sizes = Sizes::default();
    for container in pod.sidecars() {
        let sidecar =
            pod.usage_of(container).map(|usage| Sizing { pod, metrics, container, usage });
        match sidecar.and_then(|sidecar| sidecar.resize()) {
            Ok(change) => sizes.changes.extend(change),
            Err(reason) => sizes.withheld.push(Withheld { name: container.name.clone(), reason }),
        }
    }
    let (before, after) = (QosClass::of(pod.shape), QosClass::of(&sizes.applied_to(pod.shape)));
    if after != before {
        sizes.qos_change =
            Some(format!("The pod's QoS class changes from {before:?} to {after:?}."));
    }
    sizes
}

/// As far as the long-running containers decide it.
#[derive(Clone, Copy, Debug, PartialEq)]
enum QosClass {
    BestEffort,
    Burstable,
    Guaranteed,
}

impl QosClass {
    fn of(shape: &PodShape) -> Self {
        let has = |container: &Container, resource| container.nonzero_request(resource).is_some();
        let is_fixed = |c: &Container| {
            let equal = (c.cpu_request, c.memory_request) == (c.cpu_limit, c.memory_limit);
            equal && has(c, Resource::Cpu) && has(c, Resource::Memory)
        };
        let has_any = |c: &Container| {
            has(c, Resource::Cpu) || has(c, Resource::Memory) || c.cpu_limit.is_some()
        };
        if shape.containers.iter().all(is_fixed) {
            Self::Guaranteed
        } else if shape.containers.iter().any(has_any) {
            Self::Burstable
        } else {
            Self::BestEffort
        }
    }
}

/// One sidecar on its way to a size.
struct Sizing<'a> {
    pod: &'a MeasuredPod<'a>,
    metrics: &'a [Metric],
    container: &'a Container,
    usage: SidecarUsage,
}

impl Sizing<'_> {
    fn resize(&self) -> Result<Option<Resize>, String> {
        let Container { name, cpu_request: old_request, cpu_limit: old_limit, .. } = self.container;
        self.ensure_resizable()?;
        let mut limit = self.raised_limit();
        let request = if QosClass::of(self.pod.shape) == QosClass::Guaranteed {
            let both = limit.unwrap_or_else(|| self.smallest_limit());
            if self.keep_pod_metric_true(both as f64) < both as f64 {
                return Err(format!(
                    "{name} needs a higher limit, but its request must equal that to keep the pod \
                     Guaranteed, and would then dilute the pod-wide metric."
                ));
            }
            limit = limit.or(self.matters(both).then_some(both));
            limit
        } else {
            let request = round_up(self.keep_pod_metric_true(self.request()));
            let request = request.min(limit.or(*old_limit).unwrap_or(Millicores::MAX));
            self.matters(request).then_some(request)
        };
        if request.is_none() && limit.is_none() {
            return Ok(None);
        }
        let raises_limit = limit > *old_limit;
        let lowers_request = request.is_some() && request < *old_request;
        Ok(Some(Resize {
            name: name.clone(),
            request,
            limit,
            is_oversized: lowers_request && !raises_limit,
            reason: self.reason(raises_limit),
        }))
    }

    fn ensure_resizable(&self) -> Result<(), String> {
        let (name, app) = (&self.container.name, self.pod.app);
        let is_throttled = self.usage.kind == UsageKind::Throttled;
        let reason = if self.pod.shape.pod_cpu_request.is_some() {
            format!("The pod-level CPU request decides what is reserved for {name}.")
        } else if utilization_target(self.metrics, Some(name)).is_some() {
            format!("A new request for {name} would move the HPA's target for that container.")
        } else if self.is_pod_metric_best_left_alone() {
            format!(
                "A new request for {name} would make the HPA hold {app} at its target, which would \
                 do this workload no good."
            )
        } else if is_throttled && self.metrics.iter().any(Metric::is_pod_cpu) {
            format!(
                "{name} is held at its ceiling, so what it needs is unknown. Its limit can be \
                 raised safely once the HPA no longer scales on the whole pod."
            )
        } else if is_throttled && self.extra_load() > MOST_EXTRA_LOAD {
            format!(
                "{name} is held at its ceiling while {app} has little to do. A size needs samples \
                 in which it is under its ceiling."
            )
        } else {
            return Ok(());
        };
        Err(reason)
    }

    /// Right sizes do to a pod-wide metric what a migration does, so they harm where that would.
    fn is_pod_metric_best_left_alone(&self) -> bool {
        utilization_target(self.metrics, None).is_some()
            && (self.pod.is_migration_ruled_out()
                || self.pod.assessment.is_target_unreachable
                || self.app_target().is_some_and(|cpu| cpu < NEGLIGIBLE_MILLICORES))
    }

    /// How many times the recorded load each pod gets once the app is held at its target.
    fn extra_load(&self) -> f64 {
        let levels = self.app_target().zip(self.pod.percentile(75, |sample| Some(sample.app)));
        levels.map_or(1.0, |(target, recorded)| (target / recorded).max(1.0))
    }

    fn app_target(&self) -> Option<f64> {
        self.pod.app_target(self.metrics)
    }

    fn request(&self) -> f64 {
        let SidecarUsage { kind, mean, p90, .. } = self.usage;
        // Where threads are the ceiling no limit lifts it, and a guard holds the sidecar there.
        let by_threads = self.container.threads.map(|threads| f64::from(threads) * 1000.0);
        match (kind, self.app_target()) {
            (UsageKind::FollowsApp { .. }, Some(target)) => {
                self.usage.quiet(target).min(by_threads.map_or(f64::MAX, |cpu| cpu * SAFE_SHARE))
            }
            // It may follow the app, so it keeps what it would then need at the app's target.
            (UsageKind::Unknown, Some(target)) => {
                let app = self.pod.assessment.app_mean.unwrap_or_default().max(1.0);
                let old = self.container.cpu_request.unwrap_or_default() as f64;
                (mean * target / app).min(old).max(p90)
            }
            // It wants more than it gets.
            (UsageKind::Throttled, _) => p90 / SAFE_SHARE,
            (UsageKind::OwnTraffic, _) => {
                let ceiling = self.container.cpu_ceiling();
                p90.min(ceiling.map_or(f64::MAX, |cpu| cpu as f64 * SAFE_SHARE))
            }
            _ => p90,
        }
    }

    /// Under a percentage of the whole pod, a request is also part of the HPA's target. One above
    /// the sidecar's quiet use hides the app. One below the use that no replica relieves adds
    /// replicas without end.
    fn keep_pod_metric_true(&self, request: f64) -> f64 {
        let Some(share) = utilization_target(self.metrics, None) else { return request };
        let old = self.container.cpu_request.unwrap_or_default() as f64;
        let unrelieved = match self.usage.kind {
            UsageKind::FollowsApp { base, .. } => base,
            _ => self.usage.mean,
        };
        let quiet = self.usage.quiet(self.app_target().unwrap_or_default());
        let may_rise = old == 0.0 || self.can_do_with_fewer_replicas();
        let highest = if may_rise { old.max(quiet / share) } else { old };
        request.min(highest).max(old.min(unrelieved / share))
    }

    /// A higher request takes replicas away. That is safe only if it is known what each container
    /// that can run out would then need.
    fn can_do_with_fewer_replicas(&self) -> bool {
        let is_foreseeable = |sidecar: &Container| {
            sidecar.cpu_ceiling().is_none()
                || self.pod.usage_of(sidecar).is_ok_and(|usage| {
                    matches!(usage.kind, UsageKind::FollowsApp { .. } | UsageKind::Unrelieved)
                })
        };
        self.pod.further_apps.is_empty() && self.pod.sidecars().all(is_foreseeable)
    }

    /// What a follower uses when the app has reached its request.
    fn at_app_request(&self) -> Option<f64> {
        let UsageKind::FollowsApp { .. } = self.usage.kind else { return None };
        let request = self.pod.app_request().map(|request| request as f64);
        let app = request.into_iter().chain(self.app_target()).reduce(f64::max)?;
        Some(self.usage.quiet(app))
    }

    /// A limit is never added, and one that worker threads keep out of reach is left alone.
    fn raised_limit(&self) -> Option<Millicores> {
        let old = self.container.cpu_limit?;
        let wanted = if self.usage.kind == UsageKind::Throttled {
            // Twice the CPU that all its copies had together: a bounded loss if it only spins.
            round_up(2.0 * old as f64 * self.extra_load())
        } else {
            let needed = self.at_app_request().filter(|&cpu| cpu > THROTTLED_SHARE * old as f64)?;
            round_up(needed / SAFE_SHARE)
        };
        let by_threads = self.container.threads.map(|threads| u64::from(threads) * 1000);
        Some(wanted.min(by_threads.unwrap_or(Millicores::MAX))).filter(|&limit| limit > old)
    }

    /// For a request that must equal the limit. It is never above the old one.
    fn smallest_limit(&self) -> Millicores {
        let highest = self.usage.peak.max(self.request()).max(self.at_app_request().unwrap_or(0.0));
        let old = self.container.cpu_limit.unwrap_or(Millicores::MAX);
        round_up(self.keep_pod_metric_true((highest / SAFE_SHARE).max(SMALLEST_LIMIT))).min(old)
    }

    fn matters(&self, request: Millicores) -> bool {
        let Some(old) = self.container.cpu_request else { return true };
        let difference = request.abs_diff(old) as f64;
        // A request that the sidecar has never outgrown is high enough.
        (request < old || self.usage.peak > old as f64)
            && difference >= SMALLEST_REQUEST as f64
            && difference >= MATTERS_TO_SIDECAR * request.max(old) as f64
            && difference >= MATTERS_TO_POD * reserved_cpu(self.pod.shape) as f64
    }

    fn reason(&self, raises_limit: bool) -> String {
        let (name, app) = (&self.container.name, self.pod.app);
        let request = self.container.cpu_request;
        let has = request.map_or("has no CPU request".into(), |cpu| format!("requests {cpu}m"));
        let limit = self.container.cpu_limit.unwrap_or_default();
        let uses = match (self.usage.kind, self.app_target()) {
            (UsageKind::FollowsApp { .. }, Some(target)) => {
                format!("uses {:.0}m when {app} is at its target", self.usage.quiet(target))
            }
            (UsageKind::Throttled, _) => "is held at its ceiling".into(),
            _ => format!("uses at most {:.0}m for 90% of the time", self.usage.p90.ceil()),
        };
        let about_limit = match self.at_app_request() {
            _ if !raises_limit => String::new(),
            Some(_) => {
                format!(" Its limit of {limit}m throttles it before {app} reaches its request.")
            }
            None => {
                format!(" What it needs above {limit}m is unknown, so measure it again afterwards.")
            }
        };
        format!("{name} {has} and {uses}.{about_limit}")
    }
}

/// To a number that a person would write.
fn round_up(millicores: f64) -> Millicores {
    let millicores = (millicores.round() as Millicores).max(SMALLEST_REQUEST);
    let unit = match millicores {
        ..200 => 5,
        200..2000 => 10,
        _ => 100,
    };
    millicores.div_ceil(unit).saturating_mul(unit)
}
