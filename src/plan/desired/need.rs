//! What each container needs, from its own samples under whichever name it has in each pod.

use std::cell::OnceCell;

use super::Scaling;
use super::demands::{Demand, entries};
use crate::api::{Resource, Target};
use crate::model::PodShape;
use crate::model::formula::Tolerance;
use crate::plan::measure::best_samples;
use crate::plan::{Known, RolloutPhase};

/// The HPA rounds up, so a metric has to ask for this much less than the replicas that are wanted.
pub(super) const ROUNDING: f64 = 0.1;

/// A container's use and target per pod, over the serving pods that have it.
#[derive(Clone, Copy)]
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
    let samples = best_samples(known.subject.serving_pods(), usage);
    let of_whole_pods = || {
        let target_in = |shape: &PodShape| demand.target.value(shape.total_request(Resource::Cpu));
        let pods = samples.iter().map(|(pod, sample)| {
            sample.cpu(None).zip(target_in(&pod.shape).or(target_in(&groups.live.shape)))
        });
        let load = ContainerLoad::mean(pods.collect::<Option<Vec<_>>>()?)?;
        // While an old pod lacks a request, this holds the replicas that the new ones will need, and adds none.
        let only_holds = known.subject.serving_pods().any(|pod| target_in(&pod.shape).is_none());
        let used = if only_holds { load.used.min(load.target) } else { load.used };
        Some(ContainerLoad { used, ..load })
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

/// What all the containers to scale on need together.
pub(super) struct Needs<'a> {
    known: &'a Known<'a>,
    scaling: &'a Scaling,
    /// Only a mix of pods calls for it.
    highest_ratio: OnceCell<Option<f64>>,
}

impl<'a> Needs<'a> {
    pub fn new(known: &'a Known, scaling: &'a Scaling) -> Self {
        Self { known, scaling, highest_ratio: OnceCell::new() }
    }

    /// The ratio of use to target in the container that needs the most replicas.
    pub fn highest_ratio(&self) -> Option<f64> {
        *self.highest_ratio.get_or_init(|| {
            let entries = entries(self.known, self.scaling, &self.known.containers.groups);
            let loads =
                entries.iter().filter_map(|entry| load(self.known, entry.cpu_demand()?, None));
            loads.map(|load| load.ratio()).reduce(f64::max)
        })
    }

    /// The replicas that the declared metrics would be stuck at, if they could not scale down.
    pub fn stuck_replicas(&self) -> Option<f64> {
        Some(self.scaling.floor.as_ref()?.replicas.into())
    }

    /// The replicas that this ratio calls for, if the HPA should scale down to them.
    pub fn scale_down_to(&self, ratio: f64) -> Option<f64> {
        let known = self.known;
        let pods = replicas_for(known, ratio).ceil();
        let beside_surge = replicas_for(known, ratio / lasting_surge(known)).ceil();
        // Replicas that the declared metrics would have kept are not worth the risk.
        let needed = beside_surge.max(self.stuck_replicas().unwrap_or(0.0).min(pods));
        let replicas = f64::from(known.subject.workload.desired_replicas());
        (ratio < 1.0 - tolerance(known).down && needed < replicas).then_some(needed)
    }
}

/// The replicas on which a container at this ratio would be at its target. The serving pods are
/// more than the replicas during a rollout, also a paused one.
pub(super) fn replicas_for(known: &Known, ratio: f64) -> f64 {
    let fewest = known.subject.hpa.map_or(1, |hpa| hpa.min_replicas);
    (ratio * known.subject.serving_pods().count() as f64).max(fewest.into())
}

/// The pods for each replica, in a rollout that stands still. Its surge comes on top of any number of
/// replicas, and counts as far as the app would stay within its request when the rollout ends.
fn lasting_surge(known: &Known) -> f64 {
    let (subject, containers) = (known.subject, &known.containers);
    if containers.groups.phase == RolloutPhase::Moving {
        return 1.0;
    }
    let room = request_over_target(known).unwrap_or(f64::MAX);
    let replicas = f64::from(subject.workload.desired_replicas().max(1));
    (subject.serving_pods().count() as f64 / replicas).min(room).max(1.0)
}

/// How many times its target the app can use and still be within its request.
pub(super) fn request_over_target(known: &Known) -> Option<f64> {
    let request = known.containers.shape().container(known.containers.app())?.cpu_request?;
    let target = known.declared.app_target.as_ref()?.value(Some(request))?;
    Some(request as f64 / target as f64)
}

/// Whether a container can use enough CPU for this target to add replicas.
pub(super) fn can_react(known: &Known, id: &str, target: &Target) -> bool {
    let container = known.containers.groups.live.container(id);
    let amounts = container.and_then(|c| target.value(c.cpu_request).zip(c.cpu_ceiling()));
    amounts.is_none_or(|(target, ceiling)| target as f64 * reacts_at(known) < ceiling as f64)
}

/// The ratio of use to target from which the HPA adds replicas.
pub(super) fn reacts_at(known: &Known) -> f64 {
    1.0 + tolerance(known).up
}

pub(super) fn tolerance(known: &Known) -> Tolerance {
    Tolerance::of(known.subject.hpa.and_then(|hpa| hpa.behavior.as_deref()))
}
