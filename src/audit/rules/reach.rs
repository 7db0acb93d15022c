//! Targets that a metric can never get to, from below or from above.

use crate::api::{Metric, Resource, ResourceMetric, Target};
use crate::audit::{Case, Code, Finding, Fix, Severity};
use crate::model::Container;
use crate::model::formula::Tolerance;
use crate::words::{amount, percent, resource_name};

/// No process runs in less memory, in thousandths of a byte.
const MEBIBYTE: u64 = 1000 << 20;
/// A CPU target of this many cores, and this many times the request, is a percentage in disguise.
const IMPLAUSIBLE_CORES: u64 = 20;

pub fn unreachable_targets(case: &Case) -> Vec<Finding> {
    // Equal bounds are a fixed size, chosen on purpose.
    if case.hpa.min_replicas == case.hpa.max_replicas {
        return Vec::new();
    }
    let finding = |(position, metric): (usize, &ResourceMetric)| {
        let finding = (always_exceeded(case, position, metric))
            .or_else(|| mistaken_for_cores(case, position, metric))
            .or_else(|| above_limit(case, metric))?;
        Some(finding.at(case.metric_location(position)))
    };
    case.users_metrics().filter_map(finding).collect()
}

pub fn is_always_exceeded(metric: &ResourceMetric) -> bool {
    let is_tiny =
        matches!(&metric.target, Target::AverageValue(v) if (1..MEBIBYTE).contains(&v.millis()));
    metric.resource == Resource::Memory && is_tiny
}

fn always_exceeded(case: &Case, position: usize, metric: &ResourceMetric) -> Option<Finding> {
    if !is_always_exceeded(metric) {
        return None;
    }
    let message = format!(
        "Its memory target of {} means {} bytes for each pod. Every pod uses more, so the HPA stays at maxReplicas.",
        metric.target,
        metric.target.value(None)? as f64 / 1000.0,
    );
    let fix = as_percentage(case, position, metric).unwrap_or_else(|| {
        "Give the target a unit, as in 512Mi. For a percentage, use averageUtilization.".into()
    });
    Some(Finding::new(Code::UnreachableTarget, Severity::Error, message).fix(fix))
}

fn mistaken_for_cores(case: &Case, position: usize, metric: &ResourceMetric) -> Option<Finding> {
    let Target::AverageValue(target) = &metric.target else { return None };
    let request = request(case, metric).unwrap_or(0).max(1000);
    if metric.resource != Resource::Cpu || target.millis() / IMPLAUSIBLE_CORES < request {
        return None;
    }
    let message = format!(
        "Its CPU target of {target} means {} cores for each pod, which is far more than the pods request, so {}.",
        target.millis() / 1000,
        never_scales_up(case),
    );
    let fix = as_percentage(case, position, metric).unwrap_or_else(|| {
        "Give the target a unit, as in 500m. For a percentage, use averageUtilization.".into()
    });
    Some(Finding::new(Code::UnreachableTarget, severity(case), message).fix(fix))
}

pub fn above_limit(case: &Case, metric: &ResourceMetric) -> Option<Finding> {
    let (resource, request) = (metric.resource, request(case, metric));
    let ceiling = |container: &Container| match resource {
        Resource::Cpu => container.cpu_ceiling(),
        Resource::Memory => container.memory_limit.filter(|&limit| limit > 0),
    };
    // A LimitRange may default a limit to below the request, but no such pod is admitted.
    let most = |c: &Container| Some(ceiling(c)?.max(c.request(resource).unwrap_or(0)));
    let ceilings: Option<Vec<_>> = read_containers(case, metric).map(most).collect();
    let most = ceilings?.into_iter().reduce(u64::saturating_add)?;
    let (ratio, reading) = match &metric.target {
        Target::Utilization(target) => {
            let most = percent(most as f64, request?)?;
            (most as f64 / f64::from(*target), format!("{most}%"))
        }
        Target::AverageValue(target) => {
            (most as f64 / target.millis() as f64, amount(resource, most))
        }
    };
    let tolerance = Tolerance::of(case.hpa.behavior.as_deref()).up;
    if ratio > 1.0 + tolerance {
        return None;
    }
    let name = resource_name(resource);
    let message = format!(
        "Limits cap the {name} reading at {reading}, and the HPA acts only when that is {:.0}% above its target of {}, so {}.",
        tolerance * 100.0,
        metric.target,
        never_scales_up(case),
    );
    let mut finding = Finding::new(Code::UnreachableTarget, severity(case), message);
    finding.container.clone_from(&metric.container);
    Some(finding.fix(format!("Lower the target, or raise the {name} limits.")))
}

/// `averageValue: 80` as the 80% that was most likely meant, where that metric would work.
fn as_percentage(case: &Case, position: usize, metric: &ResourceMetric) -> Option<Fix> {
    let millis = metric.target.value(None)?;
    let is_percentage = millis.is_multiple_of(1000) && (10_000..=100_000).contains(&millis);
    if !is_percentage || request(case, metric).is_none() {
        return None;
    }
    let target = Target::Utilization((millis / 1000) as u32);
    let step = format!("If {target} of the request was meant, write that");
    let mut metrics = case.hpa.metrics.clone();
    metrics[position] = Metric::Resource(ResourceMetric { target, ..metric.clone() });
    // It is a guess at what was meant, so `sidecar-hpa fix` must not make it unasked.
    Some(Fix { change: None, ..case.set_metrics(&step, &metrics) })
}

fn read_containers<'a>(
    case: &'a Case,
    metric: &'a ResourceMetric,
) -> impl Iterator<Item = &'a Container> {
    let is_read = |c: &&Container| metric.container.as_ref().is_none_or(|name| *name == c.name);
    case.shape.containers.iter().filter(is_read)
}

fn request(case: &Case, metric: &ResourceMetric) -> Option<u64> {
    let request = match &metric.container {
        Some(name) => case.shape.container(name)?.request(metric.resource),
        None => case.shape.total_request(metric.resource),
    };
    request.filter(|&request| request > 0)
}

fn severity(case: &Case) -> Severity {
    if case.hpa.metrics.len() == 1 { Severity::Error } else { Severity::Warning }
}

fn never_scales_up(case: &Case) -> &'static str {
    match case.hpa.metrics.len() {
        1 => "the HPA never scales up",
        _ => "this metric never adds a replica",
    }
}
