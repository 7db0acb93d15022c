//! A cluster with running pods, all about `web`.

use chrono::TimeDelta;
use serde_json::{Value, from_value, json};
use sidecar_hpa::audit::{ClusterView, Explanation, Origin};

use crate::objects::*;

/// Objects as a cluster holds them, with the usage of its pods.
#[derive(Default)]
pub struct Cluster {
    pub objects: Vec<Value>,
    usage: Vec<Value>,
}

impl Cluster {
    /// `replicas` pods of the template's shape, whose containers use `usage`.
    pub fn running(replicas: u32, shape: &str, usage: &str) -> Self {
        Self::default().workload(replicas, shape).pods(replicas, shape, usage)
    }

    pub fn add(mut self, object: Value) -> Self {
        self.objects.push(with(object, "metadata.uid", "1".into()));
        self
    }

    pub fn workload(self, replicas: u32, shape: &str) -> Self {
        self.add(with(deployment(shape), "spec.replicas", replicas.into()))
    }

    pub fn pods(self, count: u32, shape: &str, usage: &str) -> Self {
        (0..count)
            .fold(self, |cluster, _| cluster.pod(["ReplicaSet", "web-1"], "Running", shape, usage))
    }

    pub fn pod(mut self, [kind, owner]: [&str; 2], phase: &str, shape: &str, usage: &str) -> Self {
        let name = format!("{owner}-{}", self.objects.len());
        let sample = |c: &Value| json!({"name": c["name"], "usage": c["resources"]["requests"]});
        let samples: Value = containers(usage).as_array().unwrap().iter().map(sample).collect();
        self.usage
            .push(json!({"metadata": {"name": name}, "timestamp": now(), "containers": samples}));
        self.add(json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {
                "name": name, "creationTimestamp": now() - TimeDelta::hours(1),
                "labels": {"app": "web", "pod-template-hash": "1"},
                "ownerReferences": [{"kind": kind, "name": owner, "controller": true}],
            },
            "spec": {"containers": containers(shape)},
            "status": {"phase": phase, "conditions": [{"type": "Ready", "status": "True"}]},
        }))
    }

    /// Has every container use this much memory.
    pub fn using_memory(mut self, amount: &str) -> Self {
        for sample in
            self.usage.iter_mut().flat_map(|pod| pod["containers"].as_array_mut().unwrap())
        {
            sample["usage"]["memory"] = amount.into();
        }
        self
    }

    pub fn view(&self) -> ClusterView {
        let mut view = view(&self.objects, &[]);
        view.origin = Origin::Cluster { kubectl_flags: vec!["--context".into(), "my prod".into()] };
        view.surroundings_mut("default").usage = from_value(json!({"items": self.usage})).ok();
        view
    }

    pub fn audit(self, hpa: Value) -> Findings {
        Findings::of(&self.add(hpa).view())
    }

    pub fn explain(self, hpa: Value) -> Explanation {
        self.add(hpa).view().cases(now()).next().unwrap().explain()
    }
}

pub fn donate_api() -> Cluster {
    Cluster::running(
        6,
        "app=1/2 auth-proxy=300m/500m fluent-bit=100m",
        "app=950m auth-proxy=60m fluent-bit=25m",
    )
}
