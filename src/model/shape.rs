//! The containers of a pod or of a pod template.

use serde::Deserialize;

use super::threads::{ThreadSettings, worker_threads};
use crate::api::{Millicores, Quantity, Resource};

/// The long-running containers of a pod: the regular ones, then the native sidecars.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "PodSpec")]
pub struct PodShape {
    pub containers: Vec<Container>,
    /// Pod-level `spec.resources`, which replaces the containers' sum for `Resource` metrics.
    pub pod_cpu_request: Option<Millicores>,
    pub pod_memory_request: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Container {
    pub name: String,
    /// The image without its tag or digest, which is what stays the same across a rename.
    pub repository: String,
    pub ports: Vec<u16>,
    pub cpu_request: Option<Millicores>,
    pub cpu_limit: Option<Millicores>,
    /// The worker threads of a proxy that is known to have a fixed number.
    pub threads: Option<u32>,
    /// In thousandths of a byte, as the HPA controller counts.
    pub memory_request: Option<u64>,
    pub memory_limit: Option<u64>,
    /// An init container with `restartPolicy: Always`.
    pub native: bool,
}

impl Container {
    /// The most CPU that it can use: its limit, or its worker threads where those allow less.
    pub fn cpu_ceiling(&self) -> Option<Millicores> {
        let threads = self.threads.map(|threads| u64::from(threads) * 1000);
        self.cpu_limit.into_iter().chain(threads).min()
    }

    pub fn request(&self, resource: Resource) -> Option<u64> {
        match resource {
            Resource::Cpu => self.cpu_request,
            Resource::Memory => self.memory_request,
        }
    }

    /// A request of zero is nothing to divide by or to take a share of.
    pub fn nonzero_request(&self, resource: Resource) -> Option<u64> {
        self.request(resource).filter(|&request| request > 0)
    }
}

impl PodShape {
    pub fn container(&self, name: &str) -> Option<&Container> {
        self.containers.iter().find(|container| container.name == name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.container(name).is_some()
    }

    /// What a `Resource` metric divides by. `None` makes that metric invalid.
    pub fn total_request(&self, resource: Resource) -> Option<u64> {
        if self.without_request(resource).next().is_some() {
            return None;
        }
        let requests = self.containers.iter().filter_map(|container| container.request(resource));
        Some(self.pod_request(resource).unwrap_or_else(|| requests.fold(0, u64::saturating_add)))
    }

    /// The containers whose missing request makes a `Resource` metric invalid. In a pod with any
    /// pod-level request, even for the other resource, the controller sums the requests that exist.
    pub fn without_request(&self, resource: Resource) -> impl Iterator<Item = &Container> {
        let is_pod_level = self.pod_cpu_request.or(self.pod_memory_request).is_some();
        let has_any = self.pod_request(resource).is_some()
            || self.containers.iter().any(|container| container.request(resource).is_some());
        let needs_all = !(is_pod_level && has_any);
        self.containers.iter().filter(move |c| needs_all && c.request(resource).is_none())
    }

    fn pod_request(&self, resource: Resource) -> Option<u64> {
        match resource {
            Resource::Cpu => self.pod_cpu_request,
            Resource::Memory => self.pod_memory_request,
        }
    }
}

impl FromIterator<Container> for PodShape {
    fn from_iter<I: IntoIterator<Item = Container>>(containers: I) -> Self {
        let mut containers = Vec::from_iter(containers);
        containers.shrink_to_fit();
        Self { containers, ..Self::default() }
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct PodSpec {
    containers: Vec<ContainerSpec>,
    init_containers: Vec<ContainerSpec>,
    resources: Requirements,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ContainerSpec {
    name: String,
    image: String,
    ports: Vec<Port>,
    resources: Requirements,
    restart_policy: Option<String>,
    env: ThreadSettings,
    args: ThreadSettings,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Port {
    container_port: u16,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requirements {
    requests: ResourceList,
    limits: ResourceList,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResourceList {
    cpu: Option<Quantity>,
    memory: Option<Quantity>,
}

impl Requirements {
    /// The API server fills a missing request in from the limit, but only in pods, not templates.
    fn request(&self, amount: fn(&ResourceList) -> &Option<Quantity>) -> Option<u64> {
        amount(&self.requests).as_ref().or(amount(&self.limits).as_ref()).map(Quantity::millis)
    }
}

impl ContainerSpec {
    fn into_container(self, native: bool) -> Container {
        Container {
            repository: repository(&self.image).to_owned(),
            ports: self.ports.iter().map(|port| port.container_port).collect(),
            cpu_request: self.resources.request(|amounts| &amounts.cpu),
            cpu_limit: self.resources.limits.cpu.as_ref().map(Quantity::millis).filter(|&m| m > 0),
            memory_request: self.resources.request(|amounts| &amounts.memory),
            memory_limit: self.resources.limits.memory.as_ref().map(Quantity::millis),
            threads: worker_threads(&self.name, repository(&self.image), &self.env, &self.args),
            name: self.name,
            native,
        }
    }
}

impl From<PodSpec> for PodShape {
    fn from(spec: PodSpec) -> Self {
        let regular = spec.containers.into_iter().map(|c| c.into_container(false));
        let native = (spec.init_containers.into_iter())
            .filter(|c| c.restart_policy.as_deref() == Some("Always"))
            .map(|c| c.into_container(true));
        let mut shape: Self = regular.chain(native).collect();

        // A pod-level limit alone defaults the pod-level request: to the containers' sum if any
        // of them has a request, else to the limit.
        let pod_level = |resource, amount: fn(&ResourceList) -> &Option<Quantity>| {
            let stated = spec.resources.request(amount)?;
            let containers = shape.containers.iter().filter_map(|c| c.request(resource));
            let defaulted = amount(&spec.resources.requests).is_none();
            let sum = containers.reduce(u64::saturating_add);
            Some(if defaulted { sum.unwrap_or(stated) } else { stated })
        };
        (shape.pod_cpu_request, shape.pod_memory_request) =
            (pod_level(Resource::Cpu, |a| &a.cpu), pod_level(Resource::Memory, |a| &a.memory));
        shape
    }
}

fn repository(image: &str) -> &str {
    let image = image.split_once('@').map_or(image, |(name, _digest)| name);
    // A colon before the last slash belongs to the registry's port.
    image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(image, |(name, _)| name)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn native_sidecars_count_and_plain_init_containers_do_not() {
        let shape: PodShape = from_value(json!({
            "containers": [{"name": "app", "resources": {"limits": {"cpu": 1}}}],
            "initContainers": [
                {"name": "migrate"},
                {"name": "proxy", "restartPolicy": "Always",
                 "resources": {"requests": {"cpu": "100m"}}},
            ],
        }))
        .unwrap();
        assert!(shape.has("proxy") && !shape.has("migrate"));
        assert_eq!(shape.total_request(Resource::Cpu), Some(1100));
        assert_eq!(shape.total_request(Resource::Memory), None);
    }

    #[test]
    fn a_pod_level_request_replaces_the_sum() {
        let shape: PodShape = from_value(json!({
            "resources": {"requests": {"cpu": "2"}},
            "containers": [{"name": "app"}, {"name": "proxy"}],
        }))
        .unwrap();
        assert_eq!(shape.total_request(Resource::Cpu), Some(2000));
        assert_eq!(shape.without_request(Resource::Cpu).count(), 0);
    }

    #[test]
    fn with_a_pod_level_memory_request_the_cpu_requests_that_exist_are_summed() {
        let shape = |app| -> PodShape {
            let containers =
                json!([{"name": "app", "resources": {"requests": app}}, {"name": "log"}]);
            let pod_level = json!({"requests": {"memory": "1Gi"}});
            from_value(json!({"resources": pod_level, "containers": containers})).unwrap()
        };
        assert_eq!(shape(json!({"cpu": "500m"})).total_request(Resource::Cpu), Some(500));
        assert_eq!(shape(json!({})).total_request(Resource::Cpu), None);
    }

    #[test]
    fn a_repository_has_no_tag_or_digest() {
        for image in ["r.example:5000/a", "r.example:5000/a:1.2", "r.example:5000/a:1@sha256:ab"] {
            assert_eq!(repository(image), "r.example:5000/a");
        }
    }
}
