//! A mix of pods beside a sidecar that bursts.
//!
//! A true bridge reads each burst as load until it is retuned, and the replicas that this adds stay
//! for minutes. So while no replica needs to come or go, the names stay and hold the replicas, and
//! the bridge is set above the bursts.

use super::Scaling;
use super::need::{highest_ratio, replicas_for, tolerance};
use crate::analysis::{Assessment, Purpose, SidecarAssessment};
use crate::api::Pattern;
use crate::plan::Known;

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

/// Whether the names should stay, although they block scale-down.
pub(super) fn need_names(known: &Known, scaling: &Scaling, assessment: &Assessment) -> bool {
    if room(assessment).is_none() {
        return false;
    }
    let Some(ratio) = highest_ratio(known, scaling) else { return false };
    let are_there = known.declared.bridge.as_ref().is_none_or(|bridge| bridge.replaces.is_empty());
    let bar = 1.0 - tolerance(known).down + if are_there { -HYSTERESIS } else { HYSTERESIS };
    let needed = replicas_for(known, ratio * if are_there { SPARE } else { 1.0 });
    ratio >= bar || needed.ceil() >= f64::from(known.subject.workload.desired_replicas())
}
