//! What keeps an HPA from the replica count that it has worked out.

use chrono::TimeDelta;
use serde_json::json;

use super::reach::is_always_exceeded;
use crate::api::{Resource, Verdict};
use crate::audit::fix::SpecPatch;
use crate::audit::{Case, Code, Finding, Quota, Severity, Vpa};
use crate::model::formula::Outcome;
use crate::model::{Phase, Pod, Ref};
use crate::words::{count, resource_name};

/// Long enough for a cluster autoscaler to add a node.
const LONG_PENDING: TimeDelta = TimeDelta::minutes(5);
/// A metric that asks for more than this many times maxReplicas more likely has a wrong target.
const PLAUSIBLE_SHORTFALL: u32 = 4;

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
        let edit = SpecPatch {
            object: Ref::new("VerticalPodAutoscaler", name),
            resource: Some("vpa.autoscaling.k8s.io".into()),
            spec: off,
            deployer: None,
        };
        let fix = case.offer(&step, &[edit]);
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
    let finding = |message: String| Finding::new(Code::AtMaxReplicas, Severity::Warning, message);
    let resource_metrics = || hpa.metrics.iter().filter_map(|metric| metric.resource());
    let (metric, wanted) = match case.round().map(|round| round.outcome) {
        // `UnreachableTarget` names the cause, and no maxReplicas would be enough.
        _ if resource_metrics().any(is_always_exceeded) => return None,
        Some(Outcome::Recommends { replicas, .. }) if replicas <= max => return None,
        Some(Outcome::Recommends { metric, replicas }) => (&hpa.metrics[metric], replicas),
        _ => {
            let message = format!("The HPA wants more replicas than maxReplicas, which is {max}.");
            return Some(finding(message).fix("Raise maxReplicas if the load calls for that."));
        }
    };
    let advice = case.advice.as_ref().ok();
    let is_inflated = advice.is_some_and(|advice| advice.assessment.verdict == Verdict::Inflated);
    let doubt = if metric.resource().is_some_and(|metric| metric.resource == Resource::Memory) {
        Some("more replicas seldom bring memory down")
    } else if is_inflated && metric.is_pod_cpu() {
        Some("a sidecar inflates it")
    } else if wanted / PLAUSIBLE_SHORTFALL > max {
        Some("so large a gap more often comes from a wrong target or request than from load")
    } else {
        None
    };
    let at_least = if case.is_throttled() { "at least " } else { "" };
    let message = format!(
        "The metric {metric} asks for {at_least}{wanted} replicas, but maxReplicas is {max}."
    );
    Some(finding(message).fix(match doubt {
        Some(doubt) => format!("Check that metric before you raise maxReplicas: {doubt}.").into(),
        None => {
            case.patch_hpa("Raise maxReplicas", json!({"maxReplicas": wanted.min(i32::MAX as u32)}))
        }
    }))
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
