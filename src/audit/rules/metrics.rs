//! Metrics that are malformed, name nothing, fail, or make a poor mix.

use serde::Deserialize;
use serde_json::Value;

use super::consequence;
use crate::api::{Metric, Quantity, Resource, ResourceMetric, same_metrics};
use crate::audit::{Case, Code, Finding, Fix, Severity};
use crate::model::formula::Invalid;
use crate::words::list;

pub fn malformed(case: &Case) -> Vec<Finding> {
    let finding = |(position, metric): (usize, &Metric)| {
        let flaw = flaw(&metric.clone().into())?;
        let message = format!("Metric {} {flaw}.", position + 1);
        let finding = Finding::new(Code::InvalidMetric, Severity::Error, message);
        Some(
            finding
                .fix("Write it as `kubectl explain hpa.spec.metrics` shows.")
                .at(case.metric_location(position)),
        )
    };
    case.hpa.metrics.iter().enumerate().filter_map(finding).collect()
}

fn flaw(metric: &Value) -> Option<String> {
    let (field, is_resource) = match metric["type"].as_str() {
        Some("Resource") => ("resource", true),
        Some("ContainerResource") => ("containerResource", true),
        Some("Pods") => ("pods", false),
        Some("Object") => ("object", false),
        Some("External") => ("external", false),
        _ => {
            return Some(
                "is not of type Resource, ContainerResource, Pods, Object or External".into(),
            );
        }
    };
    let (source, target) = (&metric[field], &metric[field]["target"]);
    let is_positive =
        |key: &str| Quantity::deserialize(&target[key]).is_ok_and(|value| value.millis() > 0);
    let has_percent = target["averageUtilization"].as_u64().is_some_and(|percent| percent > 0);
    let has_value = is_positive("averageValue") || (field != "pods" && is_positive("value"));
    Some(if !source.is_object() {
        format!("has no {field} field")
    } else if is_resource && Resource::deserialize(&source["name"]).is_err() {
        format!("is on {}, but the metrics API has only cpu and memory", source["name"])
    } else if field == "containerResource" && source["container"].as_str().is_none_or(str::is_empty)
    {
        "names no container".into()
    } else if is_resource && !(has_percent || is_positive("averageValue")) {
        "needs a target with an averageUtilization or averageValue above zero".into()
    } else if !is_resource && !source["metric"]["name"].is_string() {
        format!("has no {field}.metric.name")
    } else if !is_resource && !has_value {
        "needs a target above zero".into()
    } else {
        return None;
    })
}

pub fn unknown_containers(case: &Case) -> Vec<Finding> {
    // The operator keeps an old name for as long as a pod may have it.
    let is_tended = |metric: &Metric| {
        case.is_ours(metric) && case.migrating_object().is_some() && !case.hpa.is_dead()
    };
    let unknown: Vec<_> = (case.hpa.metrics.iter().enumerate())
        .filter(|(_, metric)| !is_tended(metric))
        .filter_map(|(position, metric)| Some((position, metric.container()?)))
        .filter(|(_, name)| !name.is_empty() && !case.shape.has(name))
        .collect();
    let finding = |&(position, name): &(usize, &str)| {
        unknown_container(case, name, unknown.len()).about(name).at(case.metric_location(position))
    };
    unknown.iter().map(finding).collect()
}

fn unknown_container(case: &Case, name: &str, invalid: usize) -> Finding {
    if case.may_be_injected(name) {
        let message = format!(
            "A metric names {name}, which is not in the pod template. It works only if {name} is injected."
        );
        return Finding::new(Code::NotChecked, Severity::Info, message).fix(
            match case.is_from_files() {
                true => format!("If it is, pass --assume-sidecar {name}=REQUEST."),
                false => "Audit again while its pods can be seen.".into(),
            },
        );
    }
    let (consequence, containers) =
        (consequence(case, invalid), list(case.shape.containers.iter().map(|c| &c.name)));
    let message = match case.own_pods().any(|pod| pod.is_active() && pod.shape.has(name)) {
        true => format!(
            "A metric names {name}, which only old pods have; new ones have {containers}. Once they are gone, {consequence}."
        ),
        false => {
            format!("A metric names {name}, but the pods have {containers}, so {consequence}.")
        }
    };
    let mends = |metrics: &[Metric]| {
        !same_metrics(metrics, &case.hpa.metrics)
            && metrics
                .iter()
                .filter_map(Metric::container)
                .all(|c| case.shape.has(c) || case.may_be_injected(c))
    };
    let fix = match case.advice.as_ref().ok().filter(|advice| mends(&advice.recommended.metrics)) {
        Some(advice) => {
            case.adopt_metrics("Name only containers that are there", &advice.recommended)
        }
        None => Fix::from("Name one of those containers, or remove the metric."),
    };
    Finding::new(Code::UnknownContainer, Severity::Error, message).fix(fix)
}

/// What the controller reports as failing.
pub fn failing(case: &Case) -> Option<Finding> {
    let (hpa, readings) = (case.hpa, &case.hpa.status.readings);
    let has_failed = |&(position, metric): &(usize, &Metric)| {
        let failed = readings.len() == hpa.metrics.len() && readings[position].is_none();
        let is_reported_once = metric.resource().is_some() && case.view.metrics_are_down();
        let is_transient = case.is_ours(metric) && !hpa.is_dead();
        (failed || hpa.is_dead()) && case.replicas() > 0 && !is_reported_once && !is_transient
    };
    let failed: Vec<_> = hpa.metrics.iter().enumerate().filter(has_failed).collect();
    let &(position, metric) = failed.first()?;
    let computed = match metric {
        Metric::Resource(_) => {
            case.round().and_then(|round| round.proposals.get(position)?.clone().err())
        }
        Metric::Other(_) => None,
    };
    let reported = hpa.inactive().map(|condition| {
        condition
            .message
            .trim_start_matches("the HPA was unable to compute the replica count: ")
            .to_owned()
    });
    let cause = computed.as_ref().map(Invalid::to_string).or(reported);
    let message = format!(
        "The controller cannot compute {}{}, so {}.",
        list(failed.iter().map(|(_, metric)| metric)),
        cause.map(|cause| format!(" ({cause})")).unwrap_or_default(),
        consequence(case, failed.len()),
    );
    let (code, fix) = match (metric, computed) {
        (Metric::Other(_), _) => {
            (Code::InvalidMetric, "Check that the metrics adapter serves it, or remove the metric.")
        }
        (_, Some(Invalid::NoPods | Invalid::NoSamples)) => (
            Code::MetricsUnavailable,
            "Check that the pods are ready and that `kubectl top pod` shows them.",
        ),
        (_, Some(_)) => (Code::InvalidMetric, "Mend or delete that pod."),
        (_, None) => (Code::InvalidMetric, "See the events in `kubectl describe hpa`."),
    };
    Some(Finding::new(code, Severity::Error, message).fix(fix).at(case.metric_location(position)))
}

pub fn mixed(case: &Case) -> Option<Finding> {
    let cpu = || case.users_metrics().filter(|(_, metric)| metric.resource == Resource::Cpu);
    let (position, _) = cpu().find(|(_, m)| m.container.is_none() && m.target.is_utilization())?;
    if case.shape.containers.len() < 2 {
        return None;
    }
    let app = case.app()?;
    let on_app = |metric: &&ResourceMetric| metric.container.as_deref() == Some(app);
    case.hpa.metrics.iter().filter_map(Metric::cpu).find(on_app)?;

    let message = format!(
        "It scales on the CPU of {app} and also of the whole pod. The larger answer wins, so a sidecar can still add replicas."
    );
    // The app's own target may be a mere backstop, so the pipeline picks the one that stays.
    let on_apps = case.advice.as_ref().ok().and_then(|advice| advice.on_apps.as_ref());
    let fix = match on_apps {
        Some(new) => case.adopt_metrics("Drop the pod-wide metric", new),
        None => "Drop the pod-wide metric once you know that no sidecar relies on it for replicas."
            .into(),
    };
    let finding = Finding::new(Code::MixedMetrics, Severity::Warning, message).about(app);
    Some(finding.fix(fix).at(case.metric_location(position)))
}

pub fn memory(case: &Case) -> Option<Finding> {
    let (position, metric) = case.users_metrics().find(|(_, m)| m.resource == Resource::Memory)?;
    let is_memory =
        |metric: &Metric| metric.resource().is_some_and(|m| m.resource == Resource::Memory);
    let (message, fix) = if case.hpa.metrics.iter().all(is_memory) {
        (
            "It scales on memory alone. Most runtimes keep memory once they have it, so new replicas do not bring the reading down.",
            "Scale on CPU, or on a metric of the work itself.",
        )
    } else if metric.container.is_none() && case.shape.containers.len() > 1 {
        (
            "Its memory metric counts the sidecars, whose memory does not fall with more replicas and can hold up a scale-down.",
            "Make it a ContainerResource metric on the app, or remove it.",
        )
    } else {
        return None;
    };
    Some(
        Finding::new(Code::MemoryScaling, Severity::Info, message)
            .fix(fix)
            .at(case.metric_location(position)),
    )
}
