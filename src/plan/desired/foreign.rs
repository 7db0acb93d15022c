//! How another workload's pods, which the selector catches too, mislead a metric.

use std::sync::Arc;

use super::demands::Demand;
use super::need::{self, Needs, ROUNDING};
use crate::api::{Resource, Target};
use crate::model::{Phase, Pod};
use crate::plan::Known;
use crate::plan::containers::{Alias, PodGroups};

/// A surplus matters from this many times the replicas that are needed.
const LARGE_SURPLUS: f64 = 1.2;
/// It is first taken for one if a replica could go with this many times the load, too.
const SPARE: f64 = 1.1;
/// A scale-up has to read this many times the edge of the tolerance, or noise would undo it.
const PAST_TOLERANCE: f64 = 1.05;
/// The pods with a sample ask for at least this many replicas.
const FEWEST_LEFT: f64 = 0.5;

/// Whether another workload's pod, such as a Job's, has a container of this name that would count
/// for more than one replica, or may yet.
pub(super) fn is_busy_elsewhere(known: &Known, demand: &Demand, alias: &Alias) -> bool {
    let subject = known.subject;
    let is_busy = |pod: &Arc<Pod>| {
        let sample = subject.usage.and_then(|usage| usage.of(&pod.id.name)?.container(alias.name));
        let used = sample.map(|sample| sample.amount(demand.resource));
        used.zip(demand.target.value(alias.request)).is_none_or(|(used, target)| used > target)
    };
    known.containers.groups.has_foreign_pods()
        && counted(known).any(|pod| pod.is_active() && pod.shape.has(alias.name) && is_busy(pod))
}

/// On the way up a metric takes a Job's pod for an idle replica, even once it has finished. In a
/// small workload that hides that the others need help.
pub(super) fn is_need_hidden(known: &Known, demand: &Demand, names: &[Alias]) -> bool {
    let (groups, rules) = (&known.containers.groups, known.subject.snapshot.rules);
    let is_diluted = |alias: &Alias| {
        !groups.suit_utilization(alias.name, demand.resource, rules)
            || counted(known).any(|pod| pod.shape.has(alias.name))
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
    demand: &Demand,
    needs: &Needs,
    was_hidden: bool,
) -> bool {
    let subject = known.subject;
    if !known.containers.groups.has_foreign_pods() || demand.resource != Resource::Cpu {
        return false;
    }
    let ratio = needs.highest_ratio().map(|ratio| if was_hidden { ratio } else { ratio * SPARE });
    let fewer = ratio.and_then(|ratio| needs.scale_down_to(ratio));
    let Some((fewer, load)) = fewer.zip(need::load(known, demand, None)) else { return false };
    let asked =
        load.ratio() * subject.serving_pods().count() as f64 + counted(known).count() as f64;
    asked.ceil() >= (fewer * LARGE_SURPLUS).max(subject.workload.desired_replicas().into())
}

/// A pod-wide percentage adds up the requests, so one larger pod can outweigh several of ours.
pub(super) fn dilutes_pod_metric(known: &Known, groups: &PodGroups) -> bool {
    let is_percentage = known.declared.cpu_target.as_ref().is_some_and(Target::is_utilization);
    let request = groups.live.shape.total_request(Resource::Cpu);
    is_percentage
        && groups.has_foreign_pods()
        && counted(known).any(|pod| pod.shape.total_request(Resource::Cpu) > request)
}

/// The factor on a bridge that makes up for what these pods use: the mean of all ready pods, whoever
/// owns them, over that of the workload's own.
pub(super) fn factor_for_use(known: &Known, gauge: Option<&str>, own_use: f64) -> f64 {
    let subject = known.subject;
    let ready = counted(known).filter(|pod| pod.is_serving());
    let readings = ready.filter_map(|pod| subject.usage?.of(&pod.id.name)?.cpu(gauge));
    let own = subject.serving_pods().count() as f64;
    let (total, pods) =
        readings.fold((own * own_use, own), |sum, cpu| (sum.0 + cpu as f64, sum.1 + 1.0));
    (total / pods).max(1.0) / own_use.max(1.0)
}

/// The factor that makes up for their number, where the workload's own pods need `ratio` times
/// theirs. `fewer` is the replicas to scale down to.
///
/// The HPA multiplies by all pods that it counts, which would add replicas. It takes those without
/// a sample for idle on the way up and for busy on the way down, which would hold either back.
pub(super) fn factor_for_count(
    known: &Known,
    gauge: Option<&str>,
    ratio: f64,
    fewer: Option<f64>,
) -> f64 {
    let own = known.subject.serving_pods().count() as f64;
    let is_read =
        |pod: &&Arc<Pod>| pod.is_serving() && gauge.is_none_or(|name| pod.shape.has(name));
    let (all, read) =
        (own + counted(known).count() as f64, own + counted(known).filter(is_read).count() as f64);
    let reacts_at = need::reacts_at(known);
    if ratio > reacts_at {
        let wanted = (ratio * own / all).max(ratio.min(reacts_at * PAST_TOLERANCE));
        return read / all * ratio / wanted;
    }
    // Within its tolerance the HPA does not multiply at all.
    if ratio >= 1.0 - need::tolerance(known).down {
        return 1.0;
    }
    let left = fewer
        .filter(|_| all > read)
        .map(|replicas| (replicas - (all - read)).max(FEWEST_LEFT) - ROUNDING);
    read / own * left.map_or(1.0, |left| (ratio * own / left).max(1.0))
}

/// The pods that the HPA counts beside the workload's own.
fn counted<'a>(known: &Known<'a>) -> impl Iterator<Item = &'a Arc<Pod>> {
    let subject = known.subject;
    (subject.snapshot.pods.iter())
        .filter(|pod| pod.phase != Phase::Failed && !subject.workload.owns(pod))
}
