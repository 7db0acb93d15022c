//! The pod-wide `AverageValue` metric that keeps an HPA scaling while its pods differ.
//!
//! A container metric is invalid, or sees only part of the load, while some running pods lack the
//! container. The bridge names no container and reads no request, so no mix of pods can break it.
//! We see each container's use under either name, and so can set the bridge to the value at which
//! the HPA asks for just what the container metrics would.

use super::bursts;
use super::metrics::{Names, Served};
use super::need::{ContainerLoad, load, reacts_at, scale_down_to, tolerance};
use crate::analysis::Assessment;
use crate::api::{Metric, Millicores, Resource, Target, Time};
use crate::model::formula::Rules;
use crate::model::{Phase, PodUsage};
use crate::plan::Known;
use crate::plan::containers::Id;
use crate::plan::measure::warm_samples;

/// The value is set as if the load were at least this share of the target: the first for the app, and
/// the second for others. If the operator dies while the pods idle, the value that it leaves still
/// lets the HPA react.
const LEAST_LOAD: [f64; 2] = [0.5, 0.25];
/// With the app at its ceiling, the pod must be this far over the bridge.
const HEADROOM: f64 = 1.2;
/// While replicas have to go, the value may be as high as it takes to leave this share of them.
const STEP_DOWN: f64 = 0.7;
/// The value is rewritten once it should fall by the first share, or rise by the second. One that is
/// too high starves the app, on top of the HPA's own tolerance, so that way has less room.
const DRIFT: [f64; 2] = [0.04, 0.06];
/// While another metric sets the replicas, the value may drift this many times as far.
const SLACK_WHEN_OUTBID: f64 = 4.0;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bridge {
    pub value: Millicores,
    /// The container target that the value was worked out from.
    pub basis: Millicores,
    /// Containers whose own metrics would block scale-down among these pods, and so are left out.
    pub replaces: Vec<Id>,
    /// It stands for a crash loop, whose end only a fresh sample can show.
    pub crash_loop: bool,
    /// When it was first written, if that was stored.
    pub since: Option<Time>,
    /// The user has set the value, so it is left alone.
    pub is_edited: bool,
}

impl Bridge {
    pub fn metric(&self) -> Metric {
        Metric::pod_cpu(Target::millicores(self.value))
    }
}

/// `None` if no container has a target to go by.
pub(super) fn bridge(known: &Known, served: &[Served], assessment: &Assessment) -> Option<Bridge> {
    let (basis, before) = (basis(known, served)?, known.declared.bridge.as_ref());
    let standing = before.filter(|standing| standing.basis == basis);
    let value = match (standing, true_value(known, served, assessment)) {
        (Some(standing), Some(value)) if !standing.is_edited => {
            let slack = if is_outbid(known, served) { SLACK_WHEN_OUTBID } else { 1.0 };
            let drift = (value / standing.value as f64 - 1.0) / slack;
            if (-DRIFT[0]..=DRIFT[1]).contains(&drift) { standing.value as f64 } else { value }
        }
        (Some(standing), _) => standing.value as f64,
        (None, Some(value)) => value,
        (None, None) => unmeasured_value(known, basis, assessment),
    };
    let needy = || served.iter().filter(|served| served.needs_bridge());
    let replaced = needy().filter(|served| served.names != Names::FallShort);
    Some(Bridge {
        value: (value.round() as Millicores).max(1),
        basis,
        replaces: replaced.map(|served| served.demand.id.to_owned()).collect(),
        crash_loop: needy().any(|served| served.names == Names::LeftOutForCrashLoop),
        since: before.and_then(|before| before.since).or(Some(known.subject.now)),
        is_edited: standing.is_some_and(|standing| standing.is_edited),
    })
}

/// Whether a container whose name works needs clearly more replicas than any behind the bridge.
fn is_outbid(known: &Known, served: &[Served]) -> bool {
    let need = |is_bridged| {
        let these = cpu(served).filter(|served| served.needs_bridge() == is_bridged);
        let loads = these.filter_map(|served| load(known, &served.demand, served.threshold));
        loads.map(|load| load.ratio()).fold(0.0, f64::max)
    };
    need(false) > need(true) * (1.0 + DRIFT[1] * SLACK_WHEN_OUTBID)
}

/// With no sample, each sidecar counts with its past use. If one has none, the bridge is what the
/// user declared for the whole pod, and where that cannot be computed the sidecar's request counts.
fn unmeasured_value(known: &Known, basis: Millicores, assessment: &Assessment) -> f64 {
    let shape = known.containers.shape();
    let whole_pod = known.declared.metrics.declarations().filter(|metric| metric.is_pod_cpu());
    let request = shape.total_request(Resource::Cpu);
    let declared = whole_pod.filter_map(|metric| metric.cpu()?.target.value(request)).min();
    let sidecars = assessment.sidecars.iter().map(|sidecar| match sidecar.samples {
        0 => shape.container(&sidecar.name).and_then(|c| c.cpu_request).unwrap_or(0) as f64,
        _ => sidecar.mean.unwrap_or(sidecar.usual),
    });
    match declared {
        Some(value) if assessment.sidecars.iter().any(|s| s.samples == 0) => value as f64,
        _ => basis as f64 + sidecars.sum::<f64>(),
    }
}

fn cpu<'a, 'b>(served: &'a [Served<'b>]) -> impl Iterator<Item = &'a Served<'b>> {
    served.iter().filter(|served| served.demand.resource == Resource::Cpu)
}

fn basis(known: &Known, served: &[Served]) -> Option<Millicores> {
    let of_app = cpu(served).filter(|served| served.demand.id == known.containers.identities.app);
    let needy = cpu(served).filter(|served| served.needs_bridge());
    of_app.filter_map(|served| served.threshold).min().or(needy.filter_map(|s| s.threshold).min())
}

/// The value at which the bridge asks for as many replicas as the neediest container does.
fn true_value(known: &Known, served: &[Served], assessment: &Assessment) -> Option<f64> {
    let subject = known.subject;
    let samples = warm_samples(subject.serving_pods(), subject.usage?);
    if samples.is_empty() {
        return None;
    }
    let pod =
        samples.iter().map(|(_, sample)| total_cpu(sample)).sum::<f64>() / samples.len() as f64;
    let needy = || cpu(served).filter(|served| served.needs_bridge());
    let loads = Vec::from_iter(needy().filter_map(|served| {
        Some((served.demand.id, load(known, &served.demand, served.threshold)?))
    }));
    let ratio = loads.iter().map(|(_, load)| load.ratio()).reduce(f64::max)?;
    let all_loads = cpu(served).filter_map(|served| load(known, &served.demand, served.threshold));
    let fewer = scale_down_to(known, all_loads.map(|load| load.ratio()).fold(ratio, f64::max));
    // Beside busy sidecars, a value within the app's reach would never let a replica go.
    let one_fewer = (f64::from(subject.workload.desired_replicas()) - 1.2)
        / subject.serving_pods().count() as f64;
    let lets_some_go = if fewer.is_some() { pod / one_fewer.min(STEP_DOWN) } else { 0.0 };
    let names_hold = needy().all(|served| served.names == Names::FallShort);
    let over_bursts = match bursts::room(assessment) {
        Some(room) if names_hold && ratio <= reacts_at(known) => pod + room,
        _ => 0.0,
    };
    let value_for = |(id, load): &(&str, ContainerLoad)| {
        let others = (pod - load.used).max(0.0);
        let is_app = *id == known.containers.identities.app;
        let least = LEAST_LOAD[usize::from(!is_app)];
        let value =
            if load.ratio() >= least { pod / load.ratio() } else { load.target + others / least };
        let container = known.containers.groups.live.container(id);
        let within_reach = match container.and_then(|container| container.cpu_ceiling()) {
            Some(ceiling) if is_app => {
                (load.target + others).max((ceiling as f64 + others) / HEADROOM).max(lets_some_go)
            }
            _ => f64::MAX,
        };
        // From 1.33 the names can add replicas too, should the operator die.
        if subject.snapshot.rules == Rules::V1_32 {
            value.max(over_bursts).min(within_reach)
        } else {
            value.min(within_reach).max(over_bursts)
        }
    };
    let value = loads.iter().map(value_for).reduce(f64::min)?;
    let value = if grows_by_surge_alone(known, pod / value, ratio) { pod } else { value };
    Some(value * for_foreign_use(known, pod) * for_foreign_pods(known, pod / value, fewer))
}

/// The HPA multiplies its ratio by all pods, a rollout's surge included. So a ratio that is a little
/// under the tolerance adds replicas, and again at each step if the bridge overstates the need.
fn grows_by_surge_alone(known: &Known, read: f64, needed: f64) -> bool {
    let pods = known.subject.serving_pods().count() as f64;
    let replicas = f64::from(known.subject.workload.desired_replicas());
    read < 1.0 && read * pods > replicas && needed * pods <= replicas
}

/// The mean CPU of all ready pods, whoever owns them, over that of the workload's own.
fn for_foreign_use(known: &Known, own_use: f64) -> f64 {
    let subject = known.subject;
    let foreign = (subject.snapshot.pods.iter())
        .filter(|pod| pod.is_serving() && !subject.workload.owns(pod))
        .filter_map(|pod| Some(total_cpu(subject.usage?.of(&pod.id.name)?)));
    let own = subject.serving_pods().count() as f64;
    let (total, pods) = foreign.fold((own * own_use, own), |sum, cpu| (sum.0 + cpu, sum.1 + 1.0));
    (total / pods).max(1.0) / own_use.max(1.0)
}

/// The factor on the bridge that makes up for another workload's pods, where the workload's own
/// need `ratio` times their number. `fewer` is the replicas to scale down to.
///
/// The HPA multiplies by all pods that it counts, which would add replicas. It takes those without
/// a sample for idle on the way up and for busy on the way down, which would hold either back.
fn for_foreign_pods(known: &Known, ratio: f64, fewer: Option<f64>) -> f64 {
    let subject = known.subject;
    let own = subject.serving_pods().count() as f64;
    let foreign = subject.snapshot.pods.iter().filter(|pod| !subject.workload.owns(pod));
    let (ready, idle) = foreign.fold((0.0, 0.0), |(ready, idle), pod| match pod.phase {
        _ if pod.is_serving() => (ready + 1.0, idle),
        Phase::Failed => (ready, idle),
        _ => (ready, idle + 1.0),
    });
    let reacts_at = reacts_at(known);
    if ratio <= reacts_at {
        // Within its tolerance the HPA does not multiply at all.
        if ratio >= 1.0 - tolerance(known).down {
            return 1.0;
        }
        // The HPA rounds up, so the pods with a sample must ask for a little less than what is left.
        let left = fewer.filter(|_| idle > 0.0).map(|replicas| (replicas - idle).max(0.5) - 0.1);
        return (own + ready) / own * left.map_or(1.0, |left| (ratio * own / left).max(1.0));
    }
    let all = own + ready + idle;
    let wanted = (ratio * own / all).max(ratio.min(reacts_at * 1.05));
    (own + ready) / all * ratio / wanted
}

fn total_cpu(sample: &PodUsage) -> f64 {
    sample.containers.iter().map(|container| container.cpu as f64).sum()
}
