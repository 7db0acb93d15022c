//! Requests that a `Utilization` metric divides by and that are not there.

use serde_json::json;

use super::consequence;
use crate::api::{Resource, ResourceMetric, Target};
use crate::audit::{Case, Code, Finding, Fix, Severity};
use crate::model::Container;
use crate::words::{amount, list, resource_name};

pub fn missing(case: &Case) -> Vec<Finding> {
    let metrics = || case.hpa.metrics.iter().filter_map(|metric| metric.resource());
    let invalid = metrics().filter(|metric| !lacking(case, metric).is_empty()).count();
    let mut findings = Vec::new();
    for resource in [Resource::Cpu, Resource::Memory] {
        let mut containers: Vec<(&Container, &ResourceMetric)> = Vec::new();
        for metric in metrics().filter(|metric| metric.resource == resource) {
            for container in lacking(case, metric) {
                if containers.iter().all(|(listed, _)| listed.name != container.name) {
                    containers.push((container, metric));
                }
            }
        }
        findings.extend(describe(case, &containers, invalid));
    }
    findings
}

fn lacking<'a>(case: &'a Case, metric: &ResourceMetric) -> Vec<&'a Container> {
    let (shape, resource) = (&case.shape, metric.resource);
    // A request of zero is a request, but nothing to divide by.
    let is_void = |container: &&Container| {
        container
            .request(resource)
            .is_none_or(|request| request == 0 && !case.is_unseen(&container.name))
    };
    match &metric.container {
        _ if !metric.target.is_utilization() => Vec::new(),
        Some(name) => shape.container(name).filter(is_void).into_iter().collect(),
        None if shape.total_request(resource) == Some(0) => {
            shape.containers.iter().filter(is_void).collect()
        }
        None => shape.without_request(resource).collect(),
    }
}

/// One finding for each container. They share a fix, which mends them all.
fn describe(
    case: &Case,
    containers: &[(&Container, &ResourceMetric)],
    invalid: usize,
) -> Vec<Finding> {
    let only_pod_cpu =
        containers.iter().all(|(_, m)| m.resource == Resource::Cpu && m.container.is_none());
    let is_mended_by_migration = only_pod_cpu && !containers.is_empty();
    let migration = if is_mended_by_migration { case.migration() } else { None };
    let is_tended =
        migration.is_some() && case.is_from_files() && case.migrating_object().is_some();
    if containers.is_empty() || (is_tended && case.hpa.generated) {
        return Vec::new();
    }
    let severity = if is_tended { Severity::Info } else { Severity::Error };
    let best = if is_mended_by_migration { case.offer_best_fix() } else { None };
    let fix = best.or(migration).unwrap_or_else(|| add_requests(case, containers));
    let finding = |&(container, metric): &(&Container, &ResourceMetric)| {
        let (name, resource) = (&container.name, resource_name(metric.resource));
        let message =
            format!("{name} has no {resource} request, so {}.", consequence(case, invalid));
        Finding::new(Code::MissingRequest, severity, message)
            .about(name)
            .because(metric.container.is_none().then(|| requests(case, metric.resource)))
            .fix(fix.clone())
            .at(case.container_location(name))
    };
    containers.iter().map(finding).collect()
}

/// `requests: app 1000m + fluent-bit none = <unknown>`
fn requests(case: &Case, resource: Resource) -> String {
    let term = |container: &Container| match container.request(resource) {
        Some(0) if case.is_unseen(&container.name) => format!("{} ?", container.name),
        Some(request) => format!("{} {}", container.name, amount(resource, request)),
        None => format!("{} none", container.name),
    };
    let terms: Vec<_> = case.shape.containers.iter().map(term).collect();
    format!("usage ÷ ({}) = <unknown>", terms.join(" + "))
}

fn add_requests(case: &Case, containers: &[(&Container, &ResourceMetric)]) -> Fix {
    let mut is_measured = true;
    let mut change = |container: &Container, metric: &ResourceMetric| {
        let step = match metric.resource {
            Resource::Cpu => 50,
            Resource::Memory => 64_000 << 20,
        };
        // The request at which today's usage would be on target.
        let fitting = match (case.usage_of(&container.name, metric.resource), &metric.target) {
            (Some(usage), Target::Utilization(percent)) => {
                usage * 100.0 / f64::from(*percent.max(&1))
            }
            _ => {
                is_measured = false;
                2.0 * step as f64
            }
        };
        let request = (fitting as u64).max(1).div_ceil(step).saturating_mul(step);
        json!({"requests": {metric.resource.to_string(): amount(metric.resource, request)}})
    };
    let changes: Vec<_> = containers.iter().map(|&(c, metric)| (c, change(c, metric))).collect();

    let names = list(containers.iter().map(|(container, _)| &container.name));
    let sized =
        if is_measured { "sized here from today's usage" } else { "sized to its real usage" };
    let is_pod_wide = containers.iter().any(|(_, metric)| metric.container.is_none());
    let includes_app = match case.app() {
        Some(app) => containers.iter().any(|(container, _)| container.name == app),
        None => containers.len() == case.shape.containers.len(),
    };
    let preface = match is_pod_wide && includes_app && case.shape.containers.len() > 1 {
        true => "Scaling on the app alone would not help, as it has no request either. ",
        false => "",
    };
    let each = if containers.len() > 1 { "each of " } else { "" };
    case.patch_resources(&format!("{preface}Give {each}{names} a request, {sized}"), &changes)
}
