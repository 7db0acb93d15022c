//! A verdict in words: the numbers, then the next step.

use std::fmt;

use super::next_step::NextStep;
use super::pattern::{PATTERN_SAMPLES, Profile};
use super::verdict::{Diagnosis, PodModel, Proof};
use crate::api::{Pattern, Period, Resource};
use crate::words::{ceiling, list};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    pub cause: String,
    pub next_step: Option<String>,
}

impl Message {
    pub fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), next_step: None }
    }

    fn then(self, step: impl Into<String>) -> Self {
        Self { next_step: Some(step.into()), ..self }
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.next_step.iter().try_for_each(|step| write!(f, "; {step}"))
    }
}

pub(super) fn describe(pod: &PodModel, diagnosis: &Diagnosis, step: Option<NextStep>) -> Message {
    let message = cause(pod, diagnosis);
    let (app, replicas) = (pod.question.app, pod.question.replicas);
    let Some(step) = step else { return message };
    let app_target = pod.question.app_target;
    message.then(match step {
        NextStep::Migrate => format!("scale on {app} instead"),
        NextStep::AddGuards => {
            "give each container that runs short a metric of its own, beside the pod-wide one".into()
        }
        NextStep::NeedsAppRequest => format!("give {app} a CPU request"),
        NextStep::AwaitFirstSample => format!("scaling on {app} waits for a first sample"),
        NextStep::AwaitEvidence(left) => {
            format!("scaling on {app} waits for {left} more of samples")
        }
        NextStep::AwaitGuards(projected, left) => format!(
            "scaling on {app} would take {replicas} replicas to {projected}, so it waits for {left} \
             more of samples to learn which sidecars need a guard"
        ),
        NextStep::Harmless(more) => format!(
            "{app} stays well under its request all the same, and scaling on it would run {:.0}% \
             more replicas, so the HPA is left as it is",
            more * 100.0
        ),
        NextStep::UnreachableTarget => format!(
            "{app} requests so little CPU that no number of replicas would bring it down to \
             {app_target}, so give it a request that fits its use"
        ),
        NextStep::NeedsPercentage => format!(
            "{app_target} is meant for the whole pod, so set spec.targetCPUUtilization to scale on {app}"
        ),
        NextStep::TargetTooHigh => format!(
            "scaling on {app} at {app_target} would run it above its request, so the HPA is left \
             as it is"
        ),
    })
}

fn cause(pod: &PodModel, diagnosis: &Diagnosis) -> Message {
    let (app, target) = (pod.question.app, pod.question.target);
    Message::new(match *diagnosis {
        Diagnosis::MissingRequest => missing_request(pod),
        Diagnosis::HidesApp(effective) => {
            let effective = app_level(pod, effective);
            match reading(pod) {
                Some(now) => format!("{now}, and reaches {target} only with {app} at {effective}"),
                None => format!("the pod metric reaches {target} only with {app} at {effective}"),
            }
        }
        Diagnosis::HidesSidecar(sidecar) => {
            let container = sidecar.container;
            let capacity = match sidecar.app_target.and(container.cpu_request) {
                Some(request) => format!("its {request}m CPU request"),
                None => ceiling(container),
            };
            format!("{} reaches {capacity} before the pod metric passes {target}", container.name)
        }
        Diagnosis::Inflated(sidecar, moved) => {
            let (name, high) = (&sidecar.container.name, sidecar.high());
            let habit = match sidecar.pattern {
                Pattern::Saturated => format!("{name} sits at its CPU limit, starved or spinning"),
                _ => format!("{name} uses up to {high:.0}m whatever the load"),
            };
            format!("{habit}, which moves the pod metric by {:.0}% of its target", moved * 100.0)
        }
        Diagnosis::Proportional => return proportional(pod),
        Diagnosis::TooFewSamples(needed) => {
            let (samples, duration) = pod.evidence();
            return Message::new(format!("{samples} samples over {} so far", Period(duration)))
                .then(format!("a verdict takes {PATTERN_SAMPLES} over {}", Period(needed)));
        }
        Diagnosis::Undecided => {
            let cause = format!(
                "the load on {app} has not varied enough to tell what the sidecars do at {target}"
            );
            return Message::new(cause).then("measuring goes on");
        }
    })
}

fn missing_request(pod: &PodModel) -> String {
    let lacking = pod.question.shape.without_request(Resource::Cpu);
    let names: Vec<_> = lacking.map(|container| container.name.as_str()).collect();
    let subject = match names.as_slice() {
        [] => format!("{} has", pod.question.stray_without_request.unwrap_or("the pod")),
        [name] => format!("{name} has"),
        names => format!("{} have", list(names)),
    };
    format!("{subject} no CPU request, so a pod-wide CPU metric cannot be computed")
}

fn proportional(pod: &PodModel) -> Message {
    let (app, target) = (pod.question.app, pod.question.target);
    let (Some(effective), [_, ..]) = (pod.effective_target(Proof::Possible), &pod.sidecars[..])
    else {
        return Message::new(format!("{app} has no sidecars")).then("nothing to change");
    };
    let balance =
        format!("the pod metric reaches {target} with {app} at {}", app_level(pod, effective));
    let fair = pod.fair_target().unwrap_or_default();
    // The request at which a sidecar would be at the target when the app is.
    let fitting = |sidecar: &Profile| {
        sidecar.line(true).at(fair) * pod.app_request.unwrap_or_default() / fair
    };
    let shortfall = |sidecar: &Profile| {
        fitting(sidecar) - sidecar.container.cpu_request.unwrap_or_default() as f64
    };
    let followers = pod.sidecars.iter().filter(|s| s.pattern == Pattern::FollowsLoad);
    match followers.max_by(|a, b| shortfall(a).total_cmp(&shortfall(b))) {
        Some(hot) if effective < 0.8 * fair => {
            let (name, request) = (&hot.container.name, (fitting(hot) / 10.0).ceil() * 10.0);
            Message::new(format!(
                "{balance}, because {name} works with the load and outgrows its request"
            ))
            .then(format!("raise that to about {request:.0}m to run fewer replicas"))
        }
        _ => Message::new(balance).then("nothing to change"),
    }
}

/// What a pod-wide metric reads now, beside what the app feels.
fn reading(pod: &PodModel) -> Option<String> {
    if !pod.question.reads_whole_pod {
        return None;
    }
    let app = pod.app_now?;
    let sidecars = pod.sidecars.iter().map(|sidecar| sidecar.recent).sum::<Option<f64>>()?;
    let request = pod.question.shape.total_request(Resource::Cpu)? as f64;
    Some(format!(
        "HPA reads {}% while {} is at {} of its request",
        ((app + sidecars) * 100.0 / request).floor(),
        pod.question.app,
        app_level(pod, app),
    ))
}

fn app_level(pod: &PodModel, cpu: f64) -> String {
    match pod.app_request {
        Some(request) => format!("{:.0}%", cpu * 100.0 / request),
        None => format!("{cpu:.0}m"),
    }
}
