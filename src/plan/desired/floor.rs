//! The replicas that a stuck HPA would have kept.
//!
//! An HPA with an invalid metric never scales down. Once we have mended it, it can, and a container
//! that its metrics overlook would be short of CPU where it was not before. So one that the stuck
//! HPA's replicas would have fed gets a metric that keeps it fed.

use std::collections::BTreeSet;

use super::demands::{Demand, Entry, entries};
use super::{Scaling, need};
use crate::analysis::{
    Assessment, NEGLIGIBLE_MILLICORES, Purpose, Relief, SidecarAssessment, WITHIN_REQUEST_PERCENT,
    guard_target, is_web_server,
};
use crate::api::{Metric, Resource, Target};
use crate::model::formula::{self, Invalid, Proposal};
use crate::plan::Known;
use crate::plan::containers::Id;
use crate::plan::declared::{Role, WrittenMetric};

/// A container gets a metric if it needs the first multiple of what the other metrics ask for, and
/// keeps it down to the second.
const ABOVE_OTHERS: [f64; 2] = [1.05, 1.0];
/// The same for the most that it may need, as a multiple of the stuck replicas. Its target has
/// headroom, so those fed it even if it needs a few more.
const AFFORDABLE: [f64; 2] = [1.15, 1.25];
/// For a container that has never been near its target, and so may need more than it seems to.
const AFFORDABLE_IF_NEVER_FED: f64 = 0.85;
const NEAR_TARGET: f64 = 1.3;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Floor {
    /// The replicas that the declared metrics would be stuck at.
    pub replicas: u32,
    /// The containers that need more of them than the other metrics ask for.
    pub containers: BTreeSet<Id>,
}

/// An app is kept within its request, and any other container under its ceiling.
pub(super) fn demand<'a>(known: &Known, id: &'a str) -> Option<Demand<'a>> {
    let (live, app) = (&known.containers.groups.live, &known.containers.identities.app);
    let (container, app) = (live.container(id)?, live.container(app)?);
    let is_app = container.repository == app.repository
        || is_web_server(container)
        || may_be_app(known, &container.name);
    let target = match container.nonzero_request(Resource::Cpu) {
        Some(_) if is_app => Target::Utilization(WITHIN_REQUEST_PERCENT),
        _ => Target::millicores(guard_target(container.cpu_ceiling()?)),
    };
    Some(Demand { role: Role::Guard, id, resource: Resource::Cpu, target })
}

/// `scaling` has no floor yet. `None` unless the declared metrics would be stuck.
pub(super) fn next(
    known: &Known,
    assessment: &Assessment,
    scaling: &Scaling,
    before: Option<Floor>,
) -> Option<Floor> {
    let subject = known.subject;
    let (Some(hpa), Some(usage), Some(_)) = (subject.hpa, subject.usage, assessment.load) else {
        return before;
    };
    let (snapshot, replicas) = (subject.snapshot, subject.workload.desired_replicas());
    let declared = Vec::from_iter(known.declared.metrics.declarations().cloned());
    let round = formula::evaluate(&declared, hpa, &snapshot.pods, usage, replicas, snapshot.rules);
    let is_broken = |at: usize| is_lasting_failure(known, &declared[at], &round.proposals[at]);
    if !(0..declared.len()).any(is_broken) {
        return None;
    }
    // The valid metrics can still add replicas.
    let added = round.outcome.recommendation().filter(|&asked| asked > replicas).unwrap_or(0);
    let stuck_at = before.as_ref().map_or(replicas, |floor| floor.replicas);
    let stuck_at = stuck_at.max(added.min(hpa.max_replicas));

    let entries = entries(known, scaling, &known.containers.groups);
    let ratio_of = |entry: &Entry| match entry {
        Entry::Whole(WrittenMetric { metric, role: Role::Serves(at) })
            if *metric == declared[*at] =>
        {
            // While a broken metric stays, no replica goes anyway.
            let ratio = round.proposals[*at].as_ref().ok().map(|proposal| proposal.ratio);
            if is_broken(*at) { Some(f64::INFINITY) } else { ratio.filter(|_| metric.is_pod_cpu()) }
        }
        _ => Some(need::load(known, entry.cpu_demand()?, None)?.ratio()),
    };
    let asked = need::replicas_for(known, entries.iter().filter_map(ratio_of).fold(0.0, f64::max));
    let needs_floor = |id: &&str| {
        let stands = before.as_ref().is_some_and(|floor| floor.containers.contains(*id));
        let Some(demand) = demand(known, id) else { return false };
        need::load(known, &demand, None).is_some_and(|load| {
            let needed = need::replicas_for(known, load.ratio());
            // Samples lag behind a scale-up, and overstate the need until the new pods show in them.
            let cost = if stands { needed.min(replicas.into()) } else { needed };
            let at = usize::from(stands);
            let is_affordable = match has_been_fed(known, assessment, &demand) {
                true => cost <= f64::from(stuck_at) * AFFORDABLE[at],
                false => {
                    load.used > NEGLIGIBLE_MILLICORES
                        && needed <= f64::from(stuck_at) * AFFORDABLE_IF_NEVER_FED
                }
            };
            needed > asked * ABOVE_OTHERS[at] && is_affordable
        })
    };
    let identities = &known.containers.identities;
    let others = assessment.sidecars.iter().filter(|other| may_serve_load(known, scaling, other));
    let ids = others.map(|other| identities.id(&other.name)).chain([identities.app.as_str()]);
    let overlooked = ids.filter(|id| !has_users_target(known, scaling, &entries, id));
    let containers = overlooked.filter(needs_floor).map(str::to_owned).collect();
    Some(Floor { replicas: stuck_at, containers })
}

/// A metric that only lacks a sample will work again, unless it names a container that is gone.
fn is_lasting_failure(
    known: &Known,
    metric: &Metric,
    proposal: &Result<Proposal, Invalid>,
) -> bool {
    match proposal {
        Ok(_) | Err(Invalid::NoReading) => false,
        Err(Invalid::NoSamples | Invalid::NoPods) => {
            metric.container().is_some_and(|name| !known.containers.shape().has(name))
        }
        Err(_) => true,
    }
}

fn may_serve_load(known: &Known, scaling: &Scaling, container: &SidecarAssessment) -> bool {
    let is_in_doubt = container.relief != Relief::Unrelieved || container.purpose == Purpose::Proxy;
    let may_take_requests =
        container.has_port && is_in_doubt && !scaling.guards.failed_trial(&container.name);
    let may_work =
        container.purpose != Purpose::Helper && (container.runs_app_image || may_take_requests);
    (may_work || may_be_app(known, &container.name)) && !known.has_guard_policy(&container.name)
}

fn may_be_app(known: &Known, name: &str) -> bool {
    known.containers.passed_over.as_deref() == Some(name) && !known.containers.is_app_named
}

/// One that has never been near its target may rest above it, and then no number of replicas helps.
fn has_been_fed(known: &Known, assessment: &Assessment, demand: &Demand) -> bool {
    let Some(container) = known.containers.groups.live.container(demand.id) else { return false };
    let lowest = if demand.id == known.containers.identities.app {
        assessment.load.map(|load| load.lowest_app_ratio * load.app_target)
    } else {
        known.history.lowest(&container.name)
    };
    let target = demand.target.value(container.cpu_request);
    lowest.zip(target).is_none_or(|(lowest, target)| lowest <= target as f64 * NEAR_TARGET)
}

/// The user's own number stands, even if it lets an app pass its request.
fn has_users_target(known: &Known, scaling: &Scaling, entries: &[Entry], id: &str) -> bool {
    let is_raised = id == known.containers.identities.app
        && scaling.rollback.as_ref().is_some_and(|rollback| rollback.app_target.is_some());
    let mut own = entries.iter().filter_map(Entry::cpu_demand).filter(|demand| demand.id == id);
    !is_raised && own.any(|demand| demand.role != Role::Guard || demand.target.is_utilization())
}
