//! A mix of pods beside a sidecar that bursts.
//!
//! A true bridge reads each burst as load until it is retuned, and the replicas that this adds stay
//! for minutes. So where it can, the bridge reads one container that follows the load. Otherwise the
//! names stay and hold the replicas while none needs to come or go, and the bridge is set above the bursts.

use super::need::{Needs, can_react, replicas_for, tolerance};
use crate::analysis::{Assessment, Purpose, SidecarAssessment};
use crate::api::{Millicores, Pattern, Resource, Target};
use crate::model::Container;
use crate::model::formula::Rules;
use crate::plan::Known;
use crate::plan::containers::{Containers, RESTING_MILLICORES};

/// Bursts matter if they add this share of the app's CPU to the pod's.
const LARGE: f64 = 0.3;
/// A sidecar whose peak is this many times its usual level bursts, whatever its pattern will be.
const PEAKED: f64 = 2.0;
/// The names go once the load is this far under the HPA's tolerance, and return as far above it.
const HYSTERESIS: f64 = 0.05;
/// They go only if a replica could go with this many times the load, too.
const SPARE: f64 = 1.08;

/// How much more CPU a pod would use if its sidecars burst now. `None` if none is known to.
pub(super) fn room(assessment: &Assessment) -> Option<f64> {
    let bursts = |sidecar: &&SidecarAssessment| {
        let keeps_to_itself = sidecar.purpose == Purpose::Helper
            || sidecar.pattern == Pattern::Independent
            || sidecar.peak > sidecar.usual * PEAKED;
        keeps_to_itself && !sidecar.serves_load()
    };
    let bursty = assessment.sidecars.iter().filter(bursts);
    let swing: f64 = bursty.clone().map(|sidecar| sidecar.peak - sidecar.usual).sum();
    let room = bursty.map(|sidecar| sidecar.peak - sidecar.latest.unwrap_or(0.0)).sum();
    (swing > assessment.app_mean? * LARGE).then_some(room)
}

/// A container for the bridge to read in place of the whole pod.
#[derive(Clone, Copy)]
pub(super) struct Gauge<'a> {
    pub name: &'a str,
    base: f64,
    slope: f64,
}

impl Gauge<'_> {
    /// Its CPU when the app uses this much.
    pub fn beside(&self, app: f64) -> f64 {
        self.base + self.slope * app
    }
}

/// Where a sidecar may burst, a container that every pod has under one name: the app, or else one
/// that follows it, and so would still add replicas if the operator died.
pub(super) fn quiet_gauge<'a>(known: &'a Known, assessment: &'a Assessment) -> Option<Gauge<'a>> {
    let is_helper = |container: &Container| Purpose::of(container, false) == Purpose::Helper;
    let mut containers = known.subject.serving_pods().flat_map(|pod| &pod.shape.containers);
    if room(assessment).is_none() && !containers.any(is_helper) {
        return None;
    }
    let Containers { groups, identities, .. } = &known.containers;
    let minds_foreign = known.subject.snapshot.rules == Rules::V1_32;
    let is_readable = |name: &str, cpu: Option<f64>| {
        groups.aliases(identities.id(name), Resource::Cpu).len() == 1
            && !groups.some_running_lack(name, minds_foreign)
            && !groups.is_ambiguous(name, identities.id(name))
            // Usage is rounded to a millicore, which makes an idle container too coarse a gauge.
            && cpu.is_some_and(|cpu| cpu >= RESTING_MILLICORES)
    };
    if is_readable(known.containers.app(), assessment.app_mean) {
        return Some(Gauge { name: known.containers.app(), base: 0.0, slope: 1.0 });
    }

    let app_target = assessment.load?.app_target;
    let follower = |sidecar: &'a SidecarAssessment| {
        let gauge = Gauge { name: &sidecar.name, base: sidecar.base, slope: sidecar.slope };
        let at_target = Target::millicores(gauge.beside(app_target) as Millicores);
        let follows = sidecar.serves_load()
            && sidecar.purpose != Purpose::Helper
            && ![Pattern::Independent, Pattern::Saturated].contains(&sidecar.pattern);
        let has_room =
            !sidecar.saturated && can_react(known, identities.id(gauge.name), &at_target);
        (follows && has_room && is_readable(gauge.name, sidecar.mean)).then_some(gauge)
    };
    let standing = known.declared.bridge.as_ref().and_then(|bridge| bridge.container.as_deref());
    (assessment.sidecars.iter().filter_map(follower))
        .max_by_key(|gauge| (standing == Some(gauge.name), gauge.beside(app_target) as Millicores))
}

/// Whether the names should stay, although they block scale-down.
pub(super) fn need_names(known: &Known, assessment: &Assessment, needs: &Needs) -> bool {
    if room(assessment).is_none() || quiet_gauge(known, assessment).is_some() {
        return false;
    }
    let replicas = f64::from(known.subject.workload.desired_replicas());
    // Replicas that the declared metrics would have kept too are not worth the risk.
    if needs.stuck_replicas().is_some_and(|stuck| stuck >= replicas) {
        return true;
    }
    let Some(ratio) = needs.highest_ratio() else { return false };
    let are_there = known.declared.bridge.as_ref().is_none_or(|bridge| bridge.replaces.is_empty());
    let bar = 1.0 - tolerance(known).down + if are_there { -HYSTERESIS } else { HYSTERESIS };
    let needed = replicas_for(known, ratio * if are_there { SPARE } else { 1.0 });
    ratio >= bar || needed.ceil() >= replicas
}
