//! A workload under Flagger is two: the source, which the user deploys and which has pods only
//! during a canary release, and its copy `NAME-primary`, which serves.
//!
//! Our object names the source, but is decided on the primary. The source's HPA then follows,
//! because Flagger copies it over the primary's at each promotion.

use std::sync::Arc;

use super::{Plan, Snapshot, State};
use crate::api::{GuardPolicy, Mode, SidecarPolicy, Spec, Strategy};
use crate::model::Workload;

/// The primary's snapshot, with the source's object and HPA.
pub fn primary_with_object(source: &Snapshot, primary: Snapshot) -> Snapshot {
    let mut autoscaling = source.autoscaling.clone();
    if let Some(object) = &mut autoscaling
        && object.spec.hpa_template.is_some()
    {
        // Flagger makes the primary's HPA.
        Arc::make_mut(object).spec.hpa_template = None;
    }
    Snapshot { autoscaling, source_hpa: source.hpas.first().cloned(), ..primary }
}

/// The source's snapshot, with an object that asks for what was decided on the primary.
pub fn source_following(
    source: &Snapshot,
    primary: &Snapshot,
    plan: &Plan,
    state: &State,
) -> Snapshot {
    let mut snapshot = source.clone();
    let Some(object) = snapshot.autoscaling.as_mut().map(Arc::make_mut) else { return snapshot };
    object.status = None;
    let (spec, advice): (&mut Spec, _) = (&mut object.spec, &plan.advice);
    if spec.hpa_template.is_none() {
        spec.strategy =
            if state.scaling.migrated { Strategy::ContainerResource } else { Strategy::Resource };
    }
    if spec.mode == Mode::Repair {
        spec.mode = Mode::Apply;
    }
    // In a release that renames them, the source's own state knows which container is which.
    if container_names(source.workload.as_deref()).eq(container_names(primary.workload.as_deref()))
    {
        spec.app_container = Some(advice.app.clone());
        spec.app_containers =
            [&advice.app].into_iter().chain(&advice.further_apps).cloned().collect();
    }
    // A guard that only the source had would reach the primary looking like the user's own metric.
    for name in advice.assessment.sidecars.iter().map(|sidecar| &sidecar.name) {
        if spec.sidecars.iter().all(|listed| listed.name != *name) {
            spec.sidecars.push(SidecarPolicy { name: name.clone(), guard: GuardPolicy::Never });
        }
    }
    snapshot
}

fn container_names(workload: Option<&Workload>) -> impl Iterator<Item = &String> {
    let containers = workload.into_iter().flat_map(|workload| &workload.template.shape.containers);
    containers.map(|container| &container.name)
}
