//! How the state stores a metric: `app cpu 75%`, or `cpu 790m` for the whole pod.
//!
//! The state is read on every pass and shows in `kubectl describe hpa`, so it pays to keep it
//! short. Any other metric is stored whole.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::api::{Metric, Resource, ResourceMetric, Target};

pub fn serialize<S: Serializer>(metric: &Metric, serializer: S) -> Result<S::Ok, S::Error> {
    match metric.resource() {
        Some(ResourceMetric { resource, container: None, target }) => {
            serializer.collect_str(&format_args!("{resource} {target}"))
        }
        Some(_) => serializer.collect_str(metric),
        None => metric.serialize(serializer),
    }
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Metric, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::String(text) => parse(&text).ok_or_else(|| Error::custom("not a metric")),
        whole => Ok(whole.into()),
    }
}

fn parse(text: &str) -> Option<Metric> {
    let mut words = text.rsplitn(3, ' ');
    let (target, resource, container) = (words.next()?, words.next()?, words.next());
    Some(Metric::Resource(ResourceMetric {
        resource: match resource {
            "cpu" => Resource::Cpu,
            "memory" => Resource::Memory,
            _ => return None,
        },
        container: container.map(str::to_owned),
        target: match target.strip_suffix('%') {
            Some(percent) => Target::Utilization(percent.parse().ok()?),
            None => Target::AverageValue(target.parse().ok()?),
        },
    }))
}
