//! The `AverageValue` metric that keeps an HPA scaling while its pods differ.
//!
//! A container metric is invalid, or sees only part of the load, while some running pods lack the
//! container. The bridge reads what every pod has, and no request, so no mix of pods can break it.
//! That is the whole pod, unless `bursts` finds a better gauge. `tuning` works out its value.

use super::metrics::{Names, Served};
use super::need::Needs;
use super::{bursts, tuning};
use crate::analysis::Assessment;
use crate::api::{Metric, Millicores, Resource, ResourceMetric, Target, Time, Verdict};
use crate::plan::Known;
use crate::plan::containers::Id;

/// The value is rewritten once it should fall by the first share, or rise by the second. One that is
/// too high starves the app, on top of the HPA's own tolerance, so that way has less room.
const DRIFT: [f64; 2] = [0.04, 0.06];
/// While another metric sets the replicas, the value may drift this many times as far.
const SLACK_WHEN_OUTBID: f64 = 4.0;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bridge {
    pub value: Millicores,
    /// The container that it reads, if not the whole pod.
    pub container: Option<String>,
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
        let (container, target) = (self.container.clone(), Target::millicores(self.value));
        Metric::Resource(ResourceMetric { resource: Resource::Cpu, container, target })
    }
}

/// `None` if there is nothing to go by.
pub(super) fn bridge(
    known: &Known,
    served: &[Served],
    needs: &Needs,
    assessment: &Assessment,
) -> Option<Bridge> {
    let (basis, before) = (basis(known, served)?, known.declared.bridge.as_ref());
    // Beside a pod-wide metric that stays dead, no replica that a sidecar's bridge adds would go again.
    let is_for_sidecar = known.declared.has_pod_cpu() && app_threshold(known, served).is_none();
    // Where pods are sized as a whole, an amount has taken the dead percentage's place.
    let is_mended = known.containers.shape().pod_cpu_request.is_some();
    if is_for_sidecar && assessment.verdict == Verdict::MissingRequest && !is_mended {
        return None;
    }
    let needy = || served.iter().filter(|served| served.needs_bridge());
    let crash_loop = needy().any(|served| served.names == Names::LeftOutForCrashLoop);
    let gauge = bursts::quiet_gauge(known, assessment).filter(|_| !crash_loop);
    let tuned = tuning::true_value(known, served, needs, assessment, gauge, basis);
    let gauge = gauge.map(|gauge| gauge.name);
    // Without a sample, a standing bridge on the whole pod is as good as any.
    let standing = before.filter(|standing| {
        let reads = standing.container.as_deref();
        standing.basis == basis && (reads == gauge || reads.is_none() && tuned.is_none())
    });
    let (value, container) = match (standing, tuned) {
        (Some(standing), Some(value))
            if !standing.is_edited && has_drifted(standing, value, served) =>
        {
            (value, gauge)
        }
        (Some(standing), _) => (standing.value as f64, standing.container.as_deref()),
        (None, Some(value)) => (value, gauge),
        // A sidecar's target says nothing about the whole pod.
        (None, None) if is_for_sidecar => return None,
        (None, None) => (unmeasured_value(known, basis, assessment), None),
    };
    let replaced = needy().filter(|served| served.names != Names::FallShort);
    Some(Bridge {
        value: (value.round() as Millicores).max(1),
        container: container.map(str::to_owned),
        basis,
        replaces: replaced.map(|served| served.demand.id.to_owned()).collect(),
        crash_loop,
        since: before.and_then(|before| before.since).or(Some(known.subject.now)),
        is_edited: standing.is_some_and(|standing| standing.is_edited),
    })
}

fn has_drifted(standing: &Bridge, value: f64, served: &[Served]) -> bool {
    let need = |is_bridged| {
        let these = served.iter().filter(|served| served.needs_bridge() == is_bridged);
        these.filter_map(|served| Some(served.load?.ratio())).fold(0.0, f64::max)
    };
    let is_outbid = need(false) > need(true) * (1.0 + DRIFT[1] * SLACK_WHEN_OUTBID);
    let slack = if is_outbid { SLACK_WHEN_OUTBID } else { 1.0 };
    !(-DRIFT[0]..=DRIFT[1]).contains(&((value / standing.value as f64 - 1.0) / slack))
}

/// With no sample, each sidecar counts with its past use. If one has none, the bridge is what the
/// user declared for the whole pod, and where that cannot be computed the sidecar's request counts.
fn unmeasured_value(known: &Known, basis: Millicores, assessment: &Assessment) -> f64 {
    let shape = known.containers.shape();
    let sidecars = assessment.sidecars.iter().map(|sidecar| match sidecar.samples {
        0 => shape.container(&sidecar.name).and_then(|c| c.cpu_request).unwrap_or(0) as f64,
        _ => sidecar.mean.unwrap_or(sidecar.usual),
    });
    match known.declared.pod_target(shape) {
        Some(value) if assessment.sidecars.iter().any(|s| s.samples == 0) => value as f64,
        _ => basis as f64 + sidecars.sum::<f64>(),
    }
}

fn app_threshold(known: &Known, served: &[Served]) -> Option<Millicores> {
    let is_app = |served: &&Served| {
        served.demand.resource == Resource::Cpu
            && served.demand.id == known.containers.identities.app
    };
    served.iter().filter(is_app).filter_map(|served| served.threshold).min()
}

fn basis(known: &Known, served: &[Served]) -> Option<Millicores> {
    let needy = served.iter().filter(|served| served.needs_bridge());
    app_threshold(known, served).or(needy.filter_map(|served| served.threshold).min())
}
