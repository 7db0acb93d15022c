//! What each container needs, from its own samples under whichever name it has in each pod.

use super::Scaling;
use super::demands::{Demand, Entry, entries};
use crate::api::Resource;
use crate::model::formula::Tolerance;
use crate::plan::Known;
use crate::plan::measure::warm_samples;

/// A container's use and target per pod, over the serving pods that have it.
pub(super) struct ContainerLoad {
    pub used: f64,
    pub target: f64,
}

impl ContainerLoad {
    /// From each pod's use and target.
    fn mean(pods: impl IntoIterator<Item = (u64, u64)>) -> Option<Self> {
        let (used, target, pods) = pods.into_iter().fold((0.0, 0.0, 0.0), |sum, (used, target)| {
            (sum.0 + used as f64, sum.1 + target.max(1) as f64, sum.2 + 1.0)
        });
        (pods > 0.0).then(|| Self { used: used / pods, target: target / pods })
    }

    pub fn ratio(&self) -> f64 {
        self.used / self.target
    }
}

/// `threshold` is the target for pods in which the container has no request.
pub(super) fn load(
    known: &Known,
    demand: &Demand,
    threshold: Option<u64>,
) -> Option<ContainerLoad> {
    let (usage, groups) = (known.subject.usage?, &known.containers.groups);
    let samples = warm_samples(known.subject.serving_pods(), usage);
    let of_whole_pods = || {
        let pods = samples.iter().map(|(pod, sample)| {
            let target = demand.target.value(pod.shape.total_request(Resource::Cpu))?;
            Some((sample.containers.iter().map(|container| container.cpu).sum(), target))
        });
        ContainerLoad::mean(pods.collect::<Option<Vec<_>>>()?)
    };
    let is_moving_to_pod = is_moving_to_pod(known, demand);
    let of_whole_pods = if is_moving_to_pod { of_whole_pods() } else { None };
    // The threshold is from the old request, and says nothing of pods that are sized as a whole.
    let threshold = threshold.filter(|_| !is_moving_to_pod);
    let of_container = ContainerLoad::mean(samples.iter().filter_map(|(pod, sample)| {
        let position = groups.identities(pod)?.iter().position(|id| id == demand.id)?;
        let container = &pod.shape.containers[position];
        let used = sample.container(&container.name)?.amount(demand.resource);
        let target = demand.target_under(known, &container.name, container.cpu_ceiling());
        Some((used, target.value(container.nonzero_request(demand.resource)).or(threshold)?))
    }));
    of_container.into_iter().chain(of_whole_pods).max_by(|a, b| a.ratio().total_cmp(&b.ratio()))
}

/// Whether this is the app's percentage, and new pods have a request only as a whole.
fn is_moving_to_pod(known: &Known, demand: &Demand) -> bool {
    let live = &known.containers.groups.live;
    demand.id == known.containers.identities.app
        && demand.resource == Resource::Cpu
        && demand.target.is_utilization()
        && live.shape.pod_cpu_request.is_some()
        && live.container(demand.id).is_some_and(|app| app.cpu_request.is_none())
}

/// The ratio of use to target in the container that needs the most replicas.
pub(super) fn highest_ratio(known: &Known, scaling: &Scaling) -> Option<f64> {
    let entries = entries(known, scaling, &known.containers.groups);
    let loads = entries.iter().filter_map(|entry| load(known, Entry::cpu_demand(entry)?, None));
    loads.map(|load| load.ratio()).reduce(f64::max)
}

/// The replicas on which a container at this ratio would be at its target. The serving pods are
/// more than the replicas during a rollout, also a paused one.
pub(super) fn replicas_for(known: &Known, ratio: f64) -> f64 {
    let fewest = known.subject.hpa.map_or(1, |hpa| hpa.min_replicas);
    (ratio * known.subject.serving_pods().count() as f64).max(fewest.into())
}

/// The replicas that this ratio calls for, if the HPA should scale down to them.
pub(super) fn scale_down_to(known: &Known, ratio: f64) -> Option<f64> {
    let (needed, replicas) =
        (replicas_for(known, ratio).ceil(), known.subject.workload.desired_replicas());
    (ratio < 1.0 - tolerance(known).down && needed < f64::from(replicas)).then_some(needed)
}

/// The ratio of use to target from which the HPA adds replicas.
pub(super) fn reacts_at(known: &Known) -> f64 {
    1.0 + tolerance(known).up
}

pub(super) fn tolerance(known: &Known) -> Tolerance {
    Tolerance::of(known.subject.hpa.and_then(|hpa| hpa.behavior.as_deref()))
}
