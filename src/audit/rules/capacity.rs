//! What keeps an HPA from the replica count that it has worked out.

use chrono::TimeDelta;
use serde_json::json;

use crate::audit::{Case, Code, Finding, Quota, Severity, Vpa};
use crate::model::{Phase, Pod};
use crate::words::{count, resource_name};

/// Long enough for a cluster autoscaler to add a node.
const LONG_PENDING: TimeDelta = TimeDelta::minutes(5);

pub fn vpa_conflicts(case: &Case) -> Vec<Finding> {
    let conflict = |vpa: &Vpa| {
        let metrics = case.hpa.metrics.iter().filter_map(|metric| metric.resource());
        let (container, resource) =
            metrics.filter(|m| m.target.is_utilization()).find_map(|metric| {
                let mut read = (case.shape.containers.iter()).filter(|container| {
                    metric.container.as_ref().is_none_or(|name| *name == container.name)
                });
                Some((read.find(|c| vpa.resizes(&c.name, metric.resource))?, metric.resource))
            })?;
        let (name, container, resource) =
            (&vpa.metadata.name, &container.name, resource_name(resource));
        let message = format!(
            "VerticalPodAutoscaler/{name} changes the {resource} request of {container}, which the HPA divides by, so the two chase each other."
        );
        let step = format!(
            "Take {resource} out of the VPA's controlledResources, or let it only recommend"
        );
        let off = json!({"updatePolicy": {"updateMode": "Off"}});
        let fix = case.patch(&step, "vpa.autoscaling.k8s.io", name, off);
        Some(Finding::new(Code::VPAConflict, Severity::Warning, message).about(container).fix(fix))
    };
    case.surroundings
        .vpas
        .get(&case.hpa.target)
        .into_iter()
        .flatten()
        .filter_map(conflict)
        .collect()
}

pub fn at_max_replicas(case: &Case) -> Option<Finding> {
    let (hpa, max) = (case.hpa, case.hpa.max_replicas);
    let mut conditions = hpa.status.conditions.iter();
    let is_capped = conditions.any(|c| c.reason == "TooManyReplicas" && c.status == "True");
    // Equal bounds are a fixed size, chosen on purpose.
    if !is_capped || hpa.status.current_replicas < max || hpa.min_replicas == max {
        return None;
    }
    let wanted = case.round().and_then(|round| round.outcome.recommendation());
    let (message, fix) = match wanted {
        Some(wanted) if wanted <= max => return None,
        Some(wanted) => (
            format!("The load calls for {wanted} replicas, but maxReplicas is {max}."),
            case.patch_hpa("Raise it", json!({"maxReplicas": wanted.min(i32::MAX as u32)})),
        ),
        None => (
            format!("The load calls for more than maxReplicas, which is {max}."),
            "Raise maxReplicas.".into(),
        ),
    };
    Some(Finding::new(Code::AtMaxReplicas, Severity::Warning, message).fix(fix))
}

pub fn pending_pods(case: &Case) -> Option<Finding> {
    let is_stuck = |pod: &Pod| {
        let waited = pod.created.map(|created| case.now.signed_duration_since(created));
        pod.is_active() && pod.phase == Phase::Pending && waited >= Some(LONG_PENDING)
    };
    let stuck: Vec<_> = case.own_pods().filter(|pod| is_stuck(pod)).collect();
    let example = &stuck.first()?.id.name;
    let message = format!(
        "{} of {} stayed Pending for over {} minutes, so scaling up adds no capacity.",
        count(stuck.len(), "pod"),
        case.hpa.target,
        LONG_PENDING.num_minutes(),
    );
    let fix = format!("Free or add nodes, or mend what the events of pod {example} name.");
    Some(Finding::new(Code::BlockedScaleUp, Severity::Warning, message).fix(fix))
}

pub fn quotas(case: &Case) -> Vec<Finding> {
    let max = u64::from(case.hpa.max_replicas);
    let blocking = |quota: &Quota| {
        let room = quota.room_for(&case.shape)?;
        let running = match room.used {
            Some(_) if case.knows_pods() => case.own_pods().filter(|pod| pod.is_active()).count(),
            Some(_) => case.replicas() as usize,
            None => 0,
        };
        let most = room.pods.saturating_add(running as u64);
        let (name, item, hard) = (&quota.metadata.name, room.item, room.hard);
        let message = format!(
            "ResourceQuota/{name} has room for {}, but maxReplicas is {max}.",
            count(most, "replica")
        );
        let arithmetic = match room.used {
            Some(used) => {
                format!("{item}: {used} of {hard} used, which leaves room for {} more", room.pods)
            }
            None => format!("{item}: {hard} for the whole namespace"),
        };
        // A quota that is only tight at the far end of the range may well be meant.
        let severity = if room.pods == 0 || most < case.hpa.min_replicas.into() {
            Severity::Warning
        } else {
            Severity::Info
        };
        let finding =
            Finding::new(Code::BlockedScaleUp, severity, message).because(Some(arithmetic));
        (most < max)
            .then(|| finding.fix(format!("Raise {item} in the quota, or lower maxReplicas.")))
    };
    case.surroundings.quotas.iter().filter_map(blocking).collect()
}

pub fn pinned_replicas(case: &Case) -> Option<Finding> {
    let target = &case.hpa.target;
    let source = case.surroundings.sources.get(target)?;
    let (location, replicas) = (source.replicas()?, case.workload()?.replicas?);
    let message = format!(
        "{target} sets spec.replicas, so each apply puts it back to {replicas}, whatever the load."
    );
    let finding = Finding::new(Code::PinnedReplicas, Severity::Warning, message);
    Some(finding.fix("Remove the replicas line.").at(Some(location)))
}
