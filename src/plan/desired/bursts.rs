//! A mix of pods beside a sidecar that bursts.
//!
//! A true bridge reads each burst as load until it is retuned, and the replicas that this adds stay
//! for minutes. So where it can, the bridge reads the app alone. Otherwise the names stay and hold the
//! replicas while none needs to come or go, and the bridge is set above the bursts.

use super::need::{Needs, replicas_for, tolerance};
use crate::analysis::{Assessment, Purpose, SidecarAssessment};
use crate::api::{Pattern, Resource};
use crate::model::Container;
use crate::model::formula::Rules;
use crate::plan::Known;
use crate::plan::containers::RESTING_MILLICORES;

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

/// The app's name, if a sidecar may burst and the pods differ in something other than that name.
pub(super) fn quiet_gauge<'a>(known: &'a Known, assessment: &Assessment) -> Option<&'a str> {
    // Nothing is measured of a container that only old pods have.
    let may_burst = |container: &Container| {
        !known.containers.shape().has(&container.name)
            && Purpose::of(container, false) == Purpose::Helper
    };
    let mut containers = known.subject.serving_pods().flat_map(|pod| &pod.shape.containers);
    if room(assessment).is_none() && !containers.any(may_burst) {
        return None;
    }
    let (groups, id) = (&known.containers.groups, &known.containers.identities.app);
    let (name, minds_foreign) =
        (known.containers.app(), known.subject.snapshot.rules == Rules::V1_32);
    let is_everywhere = groups.aliases(id, Resource::Cpu).len() == 1
        && !groups.some_running_lack(name, minds_foreign)
        && !groups.is_ambiguous(name, id);
    // Usage is rounded to a millicore, which makes an idle app too coarse a gauge.
    (is_everywhere && assessment.app_mean? >= RESTING_MILLICORES).then_some(name)
}

/// Whether the names should stay, although they block scale-down.
pub(super) fn need_names(known: &Known, assessment: &Assessment, needs: &Needs) -> bool {
    if room(assessment).is_none() || quiet_gauge(known, assessment).is_some() {
        return false;
    }
    let Some(ratio) = needs.highest_ratio() else { return false };
    let are_there = known.declared.bridge.as_ref().is_none_or(|bridge| bridge.replaces.is_empty());
    let bar = 1.0 - tolerance(known).down + if are_there { -HYSTERESIS } else { HYSTERESIS };
    let needed = replicas_for(known, ratio * if are_there { SPARE } else { 1.0 });
    ratio >= bar || needed.ceil() >= f64::from(known.subject.workload.desired_replicas())
}
