//! Small objects as JSON. Whatever they lack can be set by indexing, or with [`Merge::with`].

use serde_json::{Value, json};

pub trait Merge {
    /// Applies a JSON merge patch.
    #[must_use]
    fn with(self, patch: Value) -> Value;
}

impl Merge for Value {
    fn with(mut self, patch: Value) -> Value {
        json_patch::merge(&mut self, &patch);
        self
    }
}

/// A container whose image has its name, so that its [`Usage`](super::Usage) outlives a rename.
/// The CPU request and limit are in millicores; 0 leaves one out.
pub fn container(name: &str, request: u32, limit: u32) -> Value {
    let cpu = |millicores| {
        if millicores == 0 { json!({}) } else { json!({"cpu": format!("{millicores}m")}) }
    };
    json!({
        "name": name,
        "image": format!("example.com/{name}:1"),
        "resources": {"requests": cpu(request), "limits": cpu(limit)},
    })
}

/// Containers with `restartPolicy: Always` become native sidecars.
pub fn pod_template(workload: &str, containers: &[Value]) -> Value {
    let (native, plain): (Vec<_>, Vec<_>) =
        containers.iter().partition(|container| container["restartPolicy"] == "Always");
    json!({"metadata": {"labels": {"app": workload}}, "spec": {"containers": plain, "initContainers": native}})
}

/// A bare pod that counts toward `workload`.
pub fn pod(name: &str, workload: &str, containers: &[Value]) -> Value {
    pod_template(workload, containers)
        .with(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}}))
}

pub fn deployment(name: &str, replicas: u32, containers: &[Value]) -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": pod_template(name, containers),
        },
    })
}

pub fn replica_set(name: &str, replicas: u32, containers: &[Value]) -> Value {
    deployment(name, replicas, containers).with(json!({"kind": "ReplicaSet"}))
}

pub fn stateful_set(name: &str, replicas: u32, containers: &[Value]) -> Value {
    let spec = json!({"serviceName": name, "podManagementPolicy": "Parallel"});
    deployment(name, replicas, containers).with(json!({"kind": "StatefulSet", "spec": spec}))
}

/// An HPA for the Deployment of the same name.
pub fn hpa(name: &str, min_replicas: u32, max_replicas: u32, metrics: &[Value]) -> Value {
    json!({
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": name},
        "spec": {
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
            "minReplicas": min_replicas,
            "maxReplicas": max_replicas,
            "metrics": metrics,
        },
    })
}

/// A `Resource` metric on the CPU utilization of the whole pod.
pub fn pod_cpu(percent: u32) -> Value {
    json!({"type": "Resource", "resource": {"name": "cpu", "target": utilization(percent)}})
}

/// A `ContainerResource` metric on the CPU utilization of one container.
pub fn container_cpu(container: &str, percent: u32) -> Value {
    let source = json!({"name": "cpu", "container": container, "target": utilization(percent)});
    json!({"type": "ContainerResource", "containerResource": source})
}

fn utilization(percent: u32) -> Value {
    json!({"type": "Utilization", "averageUtilization": percent})
}

/// The least that a user can write: a `SidecarAwareAutoscaling` for the Deployment of the same name.
pub fn saa(name: &str) -> Value {
    json!({
        "apiVersion": super::SAA.0,
        "kind": super::SAA.1,
        "metadata": {"name": name},
        "spec": {"targetRef": {"name": name}},
    })
}

/// A patch that enrols an HPA, a workload or a namespace. `null` takes the label away.
pub fn mode_label(value: impl Into<Value>) -> Value {
    json!({"metadata": {"labels": {"sidecar-hpa.dev/mode": value.into()}}})
}

/// The name of the object that the operator makes for a Deployment.
pub fn enrolled(deployment: &str) -> String {
    format!("{deployment}.deployment")
}

/// An entry for `ownerReferences`.
pub fn controlled_by(owner: &Value) -> Value {
    let metadata = &owner["metadata"];
    json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"], "controller": true})
}
