//! How another workload's pods, which the selector catches too, mislead a container metric.

use std::sync::Arc;

use super::demands::Demand;
use super::{Scaling, need};
use crate::api::Resource;
use crate::model::{Phase, Pod};
use crate::plan::Known;
use crate::plan::containers::Alias;

/// A surplus matters from this many times the replicas that are needed.
const LARGE_SURPLUS: f64 = 1.2;
/// It is first taken for one if a replica could go with this many times the load, too.
const SPARE: f64 = 1.1;

/// Whether another workload's pod, such as a Job's, has a container of this name that would count
/// for more than one replica, or may yet.
pub(super) fn is_busy_elsewhere(known: &Known, demand: &Demand, alias: &Alias) -> bool {
    let subject = known.subject;
    let is_busy = |pod: &Arc<Pod>| {
        let sample = subject.usage.and_then(|usage| usage.of(&pod.id.name)?.container(alias.name));
        let used = sample.map(|sample| sample.amount(demand.resource));
        used.zip(demand.target.value(alias.request)).is_none_or(|(used, target)| used > target)
    };
    known.containers.groups.has_foreign_pods() && foreign_pods_with(known, alias).any(is_busy)
}

fn foreign_pods_with<'a>(known: &Known<'a>, alias: &Alias) -> impl Iterator<Item = &'a Arc<Pod>> {
    let subject = known.subject;
    (subject.snapshot.pods.iter())
        .filter(|pod| pod.is_active() && pod.shape.has(alias.name) && !subject.workload.owns(pod))
}

/// On the way up a metric takes a Job's pod for an idle replica, which in a small workload hides that
/// the others need help.
pub(super) fn is_need_hidden(known: &Known, demand: &Demand, names: &[Alias]) -> bool {
    let (groups, rules) = (&known.containers.groups, known.subject.snapshot.rules);
    let is_diluted = |alias: &Alias| {
        !groups.suit_utilization(alias.name, demand.resource, rules)
            || foreign_pods_with(known, alias).next().is_some()
    };
    groups.has_foreign_pods()
        && demand.resource == Resource::Cpu
        && (!demand.target.is_utilization() || names.iter().any(is_diluted))
        && need::load(known, demand, None).is_some_and(|load| load.ratio() > need::reacts_at(known))
}

/// On the way down a metric takes a Job's pod for a busy replica, even once the Job has finished. In
/// a small workload that holds a large share of the replicas.
pub(super) fn is_surplus_hidden(
    known: &Known,
    scaling: &Scaling,
    demand: &Demand,
    was_hidden: bool,
) -> bool {
    let subject = known.subject;
    if !known.containers.groups.has_foreign_pods() || demand.resource != Resource::Cpu {
        return false;
    }
    let ratio = need::highest_ratio(known, scaling).map(|r| if was_hidden { r } else { r * SPARE });
    let fewer = ratio.and_then(|ratio| need::scale_down_to(known, ratio));
    let Some((fewer, load)) = fewer.zip(need::load(known, demand, None)) else { return false };
    let foreign = (subject.snapshot.pods.iter())
        .filter(|pod| pod.phase != Phase::Failed && !subject.workload.owns(pod));
    let asked = load.ratio() * subject.serving_pods().count() as f64 + foreign.count() as f64;
    asked.ceil() >= (fewer * LARGE_SURPLUS).max(subject.workload.desired_replicas().into())
}
