//! Small pieces of English.

use std::fmt::Display;

use crate::api::{Metric, Resource, ResourceMetric};
use crate::model::Container;

const LONGEST_LIST: usize = 5;

/// `1 pod`, `2 pods`.
pub fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// `a, b and c`, cut short if it is long.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let mut named: Vec<_> =
        items.by_ref().take(LONGEST_LIST).map(|item| item.to_string()).collect();
    named.extend(Some(items.count()).filter(|&more| more > 0).map(|more| format!("{more} more")));
    match named.as_slice() {
        [most @ .., last] if !most.is_empty() => format!("{} and {last}", most.join(", ")),
        _ => named.concat(),
    }
}

/// A clause may begin with a container's name, which keeps its case.
pub fn as_sentence(clause: &str) -> String {
    clause.strip_prefix("the ").map_or_else(|| format!("{clause}."), |rest| format!("The {rest}."))
}

pub fn resource_name(resource: Resource) -> &'static str {
    match resource {
        Resource::Cpu => "CPU",
        Resource::Memory => "memory",
    }
}

/// `the CPU of container app, with a target of 75%`, for each metric.
pub fn metrics_in_words(metrics: &[Metric]) -> String {
    let in_words = |metric: &Metric| match metric.resource() {
        Some(ResourceMetric { resource, container, target }) => {
            let subject =
                container.as_ref().map_or("the whole pod".into(), |c| format!("container {c}"));
            format!("the {} of {subject}, with a target of {target}", resource_name(*resource))
        }
        None => format!("the metric {metric}"),
    };
    metrics.iter().map(in_words).collect::<Vec<_>>().join(", and on ")
}

/// Thousandths of a resource's unit, as Kubernetes writes them: `250m` or `128Mi`.
pub fn amount(resource: Resource, millis: u64) -> String {
    match resource {
        Resource::Cpu => format!("{millis}m"),
        Resource::Memory => format!("{}Mi", millis.div_ceil(1000 << 20)),
    }
}

/// `its 500m CPU limit`, or the threads that hold a proxy back sooner.
pub fn ceiling(container: &Container) -> String {
    let ceiling = container.cpu_ceiling().unwrap_or_default();
    match container.threads {
        Some(threads) if container.cpu_limit != Some(ceiling) => {
            format!("the {ceiling}m CPU that its {} can use", count(threads, "worker thread"))
        }
        _ => format!("its {ceiling}m CPU limit"),
    }
}

/// Rounded down, as the HPA controller does.
pub fn percent(part: f64, whole: u64) -> Option<u64> {
    (whole > 0).then(|| (part * 100.0 / whole as f64) as u64)
}
