//! The verdict on a pod-wide metric: what the analysis finds, unless the pods give reason to doubt it.

use std::sync::Arc;

use super::containers::{BUSIER, DWARFS, RESTING_MILLICORES, RolloutPhase, STALLED_AFTER};
use super::{Known, Memory, foreign_pods, generated};
use crate::analysis::{Assessment, Purpose, Question, Relief, SidecarAssessment, assess};
use crate::api::{Metric, Resource, Target, Verdict};
use crate::model::Pod;
use crate::model::formula::Tolerance;

pub(super) fn verdict(known: &Known, memory: &Memory, trusts_one_sample: bool) -> Assessment {
    let Known { subject, containers, declared, .. } = known;
    let (fallback, hpa) = (Target::Utilization(generated::DEFAULT_PERCENT), subject.hpa);
    let assessment = assess(&Question {
        shape: containers.shape(),
        template: &subject.workload.template.shape,
        app: containers.app(),
        listed_apps: &containers.listed_apps,
        guards: &known.standing_scaling().guards,
        stray_without_request: stray_without_request(known).as_deref(),
        target: declared.cpu_target.as_ref().unwrap_or(&fallback),
        app_target: declared.app_target.as_ref().unwrap_or(&fallback),
        reads_whole_pod: subject.live_metrics().iter().any(|metric| {
            metric.is_pod_cpu() && declared.metrics.declarations().any(|d: &Metric| d == metric)
        }),
        tolerance: Tolerance::of(hpa.and_then(|hpa| hpa.behavior.as_deref())),
        analysis: known.policy.analysis,
        history: &memory.history,
        trusts_one_sample,
        replicas: subject.workload.desired_replicas(),
        min_replicas: hpa.map_or(1, |hpa| hpa.min_replicas),
        max_replicas: hpa.map_or(u32::MAX, |hpa| hpa.max_replicas),
        previous: memory.assessment.as_ref(),
        now: subject.now,
    });
    match reason_to_withhold(known, memory, &assessment) {
        Some(reason) => assessment.withheld(reason),
        None => assessment,
    }
}

/// The analysis sees the workload's own up-to-date pods. The HPA also reads the others.
fn stray_without_request(known: &Known) -> Option<String> {
    let subject = known.subject;
    known.declared.cpu_target.as_ref().filter(|target| target.is_utilization())?;
    // A rollout that is adding the missing request mends the metric by itself.
    let is_left_behind = |pod: &Pod| {
        known.containers.groups.phase != RolloutPhase::Moving
            && pod.deleted.is_none_or(|at| subject.now.signed_duration_since(at) >= STALLED_AFTER)
    };
    subject.snapshot.pods.iter().find_map(|pod| {
        let container = pod.shape.without_request(Resource::Cpu).next()?;
        let stays = !subject.workload.owns(pod) || is_left_behind(pod);
        stays.then(|| format!("{} in a pod of {}", container.name, pod.workload()))
    })
}

fn reason_to_withhold(known: &Known, memory: &Memory, assessment: &Assessment) -> Option<String> {
    let (subject, pods) = (known.subject, &known.subject.snapshot.pods);
    if known.declared.cpu_target.is_none() {
        return Some("The HPA has no CPU metric for a sidecar to distort".into());
    }
    if assessment.verdict.is_harmful()
        && let Some(rival) = possible_app(known, memory, assessment)
    {
        return Some(format!(
            "{rival} may be the app, and not {}. There is no verdict until measurements tell them \
             apart, or spec.appContainer names the app",
            known.containers.app()
        ));
    }
    if assessment.verdict == Verdict::MissingRequest {
        // A LimitRange may supply what the template lacks, and only a pod can show that.
        let lacks_it = |pod: &Arc<Pod>| pod.shape.total_request(Resource::Cpu).unwrap_or(0) == 0;
        let reason =
            "The template lacks a CPU request; waiting for a pod to show if one is supplied";
        return (!pods.iter().any(lacks_it)).then(|| reason.into());
    }
    if !known.containers.groups.has_foreign_pods() {
        return None;
    }
    let foreign = foreign_pods(subject.workload, pods);
    let (owner, _) = (foreign.iter())
        .find(|(owner, pods)| owner.kind != "Job" && pods.iter().any(|pod| pod.is_serving()))?;
    Some(format!("No verdict while the HPA also reads the pods of {owner}"))
}

/// A container that may do most of the work, beside an app that has yet to show that it does any.
fn possible_app<'a>(known: &Known, memory: &Memory, assessment: &'a Assessment) -> Option<&'a str> {
    let app = memory.history.level(None);
    if known.containers.is_app_named {
        return None;
    }
    let app_works = app.is_some_and(|app| app.relief == Relief::Relieved);
    let is_as_likely = |first: &&SidecarAssessment| match first.purpose {
        _ if first.relief == Relief::Unrelieved => false,
        Purpose::Unknown => !app_works,
        // A gateway's app has a sidecar's name.
        _ => app.is_some_and(|app| first.usual > app.mean * BUSIER),
    };
    let first = known.containers.passed_over.as_deref().and_then(|name| assessment.sidecar(name));
    if let Some(first) = first.filter(is_as_likely) {
        return Some(&first.name);
    }
    let app = app.filter(|app| app.relief != Relief::Relieved)?;
    let shape = known.containers.shape();
    let request = |name: &str| shape.container(name).and_then(|container| container.cpu_request);
    let app_has_port =
        shape.container(known.containers.app()).is_some_and(|app| !app.ports.is_empty());
    let rival = assessment.sidecars.iter().find(|sidecar| {
        let is_plain_helper =
            sidecar.purpose == Purpose::Helper && !sidecar.has_port && app_has_port;
        let outweighs = !is_plain_helper
            && app.mean < RESTING_MILLICORES.min(sidecar.usual)
            && request(&sidecar.name) > request(known.containers.app());
        let dwarfs =
            sidecar.purpose != Purpose::Helper && sidecar.usual > app.mean.max(1.0) * DWARFS;
        (outweighs || dwarfs)
            && !(known.containers.is_app_established && sidecar.has_port && !sidecar.runs_app_image)
            && sidecar.relief != Relief::Unrelieved
            && known.subject.workload.template.shape.has(&sidecar.name)
    });
    rival.map(|sidecar| sidecar.name.as_str())
}
