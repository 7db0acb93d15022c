//! One workload's objects, with the bulk that real ones have.

use std::f64::consts::TAU;

use anyhow::Result;
use chrono::{TimeDelta, Utc};
use e2e::lab::*;
use serde_json::{Value, json};
use sidecar_hpa::analysis::{History, Sample};

pub const PODS: u32 = 10;

#[derive(Clone)]
pub struct Workload {
    pub index: usize,
    pub name: String,
    /// Each revision renames the app container.
    pub revision: u32,
}

impl Workload {
    pub fn new(index: usize) -> Self {
        Self { index, name: format!("service-{index}"), revision: 0 }
    }

    /// Half of the fleet has a proxy that asks for far too much, and so gets migrated.
    pub fn is_diluted(&self) -> bool {
        self.index.is_multiple_of(2)
    }

    /// A fifth of those have an HPA that their user has put on the app container.
    pub fn names_its_app(&self) -> bool {
        self.index.is_multiple_of(10)
    }

    pub fn app_container(&self) -> &'static str {
        if self.revision.is_multiple_of(2) { "app" } else { "api" }
    }

    /// Millicores of the app, the proxy and the log shipper in one pod.
    ///
    /// The load swings within minutes, so that most HPA syncs write a new reading to status, as in
    /// a live cluster. It stays under the target, so that no HPA scales.
    pub fn usage(&self, second: i64) -> [(&'static str, f64); 3] {
        let app = 500.0 + 200.0 * (TAU * second as f64 / 420.0 + self.index as f64).sin();
        [("app", app), ("proxy", app / 10.0), ("log-shipper", 10.0)]
    }

    /// The history that the operator would hold after a week.
    pub fn full_history(&self) -> Result<String> {
        let (now, week) = (Utc::now(), TimeDelta::weeks(1));
        let samples = (0..=week.num_minutes()).rev().step_by(10).map(|minutes| {
            let at = now - TimeDelta::minutes(minutes);
            let [(_, app), sidecars @ ..] = self.usage(at.timestamp());
            Sample {
                at,
                pods: PODS,
                app,
                sidecars: sidecars.map(|(name, cpu)| (name.into(), cpu)).into(),
            }
        });
        let shape = serde_json::from_value(self.template()["spec"].take())?;
        Ok(History::from_samples(&Vec::from_iter(samples), &shape, week).encode())
    }

    pub fn containers(&self) -> [Value; 3] {
        let proxy_request = if self.is_diluted() { 1000 } else { 100 };
        let app = container("app", 1000, 2000).with(json!({"name": self.app_container()}));
        [(app, 18), (container("proxy", proxy_request, 0), 12), (container("log-shipper", 20, 0), 4)].map(|(container, variables)| {
            let variable = |number| json!({"name": format!("SETTING_{number}"), "value": format!("{}.example.com:{number}", self.name)});
            container.with(json!({
                "env": Vec::from_iter((0..variables).map(variable)),
                "resources": {"requests": {"memory": "128Mi"}, "limits": {"memory": "256Mi"}},
                "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}},
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
                "volumeMounts": [{"name": "config", "mountPath": "/etc/config"}, {"name": "logs", "mountPath": "/var/log"}],
            }))
        })
    }

    pub fn template(&self) -> Value {
        pod_template(&self.name, &self.containers()).with(json!({
            "metadata": {
                "labels": {"app.kubernetes.io/name": self.name, "app.kubernetes.io/part-of": "shop", "version": "v1"},
                "annotations": {"checksum/config": format!("{:064x}", self.index), "prometheus.io/scrape": "true"},
            },
            "spec": {"volumes": [{"name": "config", "configMap": {"name": self.name}}, {"name": "logs", "emptyDir": {}}]},
        }))
    }

    pub fn deployment(&self) -> Value {
        deployment(&self.name, PODS, &[]).with(json!({"spec": {"template": self.template()}}))
    }

    pub fn replica_set_name(&self) -> String {
        format!("{}-{}", self.name, self.hash())
    }

    pub fn replica_set(&self, deployment: &Value) -> Value {
        let labels = json!({"pod-template-hash": self.hash()});
        self.deployment().with(json!({
            "kind": "ReplicaSet",
            "metadata": {"name": self.replica_set_name(), "ownerReferences": [controlled_by(deployment)]},
            "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}},
        }))
    }

    pub fn pod_name(&self, number: u32) -> String {
        format!("{}-{number:05}", self.replica_set_name())
    }

    pub fn pod(&self, number: u32, replica_set: &Value) -> Value {
        self.template().with(json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": self.pod_name(number),
                "labels": {"pod-template-hash": self.hash()},
                "ownerReferences": [controlled_by(replica_set)],
            },
            "spec": {"nodeName": NODE_NAME},
        }))
    }

    fn hash(&self) -> String {
        format!("5d8f{:06x}", self.revision)
    }
}

/// The status of a Deployment or ReplicaSet whose rollout is over.
pub fn rolled_out(object: &Value) -> Value {
    let updated = (object["kind"] == "Deployment").then_some(PODS);
    json!({"status": {
        "observedGeneration": object["metadata"]["generation"],
        "replicas": PODS,
        "updatedReplicas": updated,
        "readyReplicas": PODS,
        "availableReplicas": PODS,
    }})
}
