//! Samples from `metrics.k8s.io`.

use std::collections::HashMap;

use serde::Deserialize;

use crate::api::{Millicores, Quantity, Resource, Time};

/// The latest sample of each pod in a namespace. It deserializes from a `PodMetricsList`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "PodMetricsList")]
pub struct Usage(HashMap<Box<str>, PodUsage>);

/// The same for a list that spans namespaces.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "PodMetricsList")]
pub struct UsageByNamespace(pub HashMap<Box<str>, Usage>);

#[derive(Clone, Debug, PartialEq)]
pub struct PodUsage {
    pub at: Time,
    pub containers: Box<[ContainerUsage]>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ContainerUsage {
    pub name: Box<str>,
    pub cpu: Millicores,
    /// In thousandths of a byte, as the HPA controller counts.
    pub memory: u64,
}

impl Usage {
    pub fn of(&self, pod: &str) -> Option<&PodUsage> {
        self.0.get(pod)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }
}

impl PodUsage {
    pub fn container(&self, name: &str) -> Option<&ContainerUsage> {
        self.containers.iter().find(|container| &*container.name == name)
    }

    /// What a CPU metric reads: the container that it names, or else the whole pod.
    pub fn cpu(&self, container: Option<&str>) -> Option<Millicores> {
        match container {
            Some(name) => Some(self.container(name)?.cpu),
            None => Some(self.containers.iter().map(|c| c.cpu).fold(0, Millicores::saturating_add)),
        }
    }
}

impl ContainerUsage {
    pub fn amount(&self, resource: Resource) -> u64 {
        match resource {
            Resource::Cpu => self.cpu,
            Resource::Memory => self.memory,
        }
    }
}

impl<N: Into<Box<str>>> FromIterator<(N, PodUsage)> for Usage {
    fn from_iter<I: IntoIterator<Item = (N, PodUsage)>>(pods: I) -> Self {
        Self(pods.into_iter().map(|(name, usage)| (name.into(), usage)).collect())
    }
}

#[derive(Deserialize)]
struct PodMetricsList {
    items: Option<Vec<Item>>,
}

/// Trimmed as it is parsed, so that a large namespace's samples are never all held as text.
#[derive(Deserialize)]
#[serde(from = "PodMetrics")]
struct Item(Option<(Name, PodUsage)>);

#[derive(Deserialize)]
struct PodMetrics {
    metadata: Name,
    timestamp: Option<Time>,
    containers: Option<Vec<ContainerMetrics>>,
}

#[derive(Deserialize)]
struct Name {
    #[serde(default)]
    namespace: Box<str>,
    name: Box<str>,
}

#[derive(Deserialize)]
struct ContainerMetrics {
    name: Box<str>,
    usage: Option<UsedAmounts>,
}

/// Read as text, so that one unreadable number loses one sample and not the namespace's.
#[derive(Deserialize)]
struct UsedAmounts {
    cpu: Option<Box<str>>,
    memory: Option<Box<str>>,
}

impl ContainerMetrics {
    fn read(self) -> Option<ContainerUsage> {
        let millis = |text: Option<Box<str>>| Quantity::parse_millis(&text?).ok();
        let UsedAmounts { cpu, memory } = self.usage?;
        Some(ContainerUsage {
            name: self.name,
            cpu: millis(cpu)?,
            memory: millis(memory).unwrap_or(0),
        })
    }
}

impl From<PodMetrics> for Item {
    fn from(PodMetrics { metadata, timestamp, containers }: PodMetrics) -> Self {
        Self(timestamp.zip(containers).map(|(at, containers)| {
            let containers = containers.into_iter().filter_map(ContainerMetrics::read).collect();
            (metadata, PodUsage { at, containers })
        }))
    }
}

impl PodMetricsList {
    fn read(self) -> impl Iterator<Item = (Name, PodUsage)> {
        self.items.into_iter().flatten().filter_map(|item| item.0)
    }
}

impl From<PodMetricsList> for Usage {
    fn from(list: PodMetricsList) -> Self {
        list.read().map(|(pod, usage)| (pod.name, usage)).collect()
    }
}

impl From<PodMetricsList> for UsageByNamespace {
    fn from(list: PodMetricsList) -> Self {
        let mut namespaces = HashMap::<_, Usage>::new();
        for (pod, usage) in list.read() {
            namespaces.entry(pod.namespace).or_default().0.insert(pod.name, usage);
        }
        Self(namespaces)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn an_unreadable_sample_is_missing_and_not_zero() {
        let usage: Usage = from_value(json!({"items": [
            {"metadata": {"name": "a"}, "timestamp": "2027-01-01T00:00:00Z", "containers": [
                {"name": "app", "usage": {"cpu": "949000001n", "memory": "1Ki"}},
                {"name": "proxy", "usage": {"cpu": "lots"}},
            ]},
            {"metadata": {"name": "b"}, "timestamp": null, "containers": null},
        ]}))
        .unwrap();
        let sample = usage.of("a").unwrap();
        assert_eq!(sample.container("app").unwrap().cpu, 950);
        assert_eq!(sample.container("proxy"), None);
        assert_eq!(usage.of("b"), None);
    }
}
