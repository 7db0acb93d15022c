//! The operator's whole decision on one workload, from pods and their samples to HPA writes.

use std::sync::Arc;

use anyhow::Result;
use serde_json::{from_value, json};
use sidecar_hpa::analysis::Sample;
use sidecar_hpa::api::{Metric, Mode};
use sidecar_hpa::model::{ContainerUsage, Hpa, Pod, PodShape, PodUsage, Usage, Workload};
use sidecar_hpa::plan::Snapshot;

use super::shapes::APP;
use super::world::{MAX_REPLICAS, MIN_REPLICAS, untouched};
use crate::lab::{self, Merge};
use crate::prometheus::{REVISION_HASH, pod_name};
use crate::twins::Decider;

pub const NAME: &str = "web";

#[derive(Clone)]
pub struct Operator {
    pub decider: Decider,
    pub snapshot: Snapshot,
    /// The Deployment at each replica count.
    workloads: Vec<Arc<Workload>>,
    ready_pods: Vec<Arc<Pod>>,
    pending_pods: Vec<Arc<Pod>>,
}

impl Operator {
    /// It starts in the mode `Recommend`, beside an untouched HPA.
    pub fn new(pod: &PodShape) -> Result<Self> {
        let millicores = |amount: Option<u64>| amount.unwrap_or(0) as u32;
        let containers: Vec<_> = (pod.containers.iter())
            .map(|c| lab::container(&c.name, millicores(c.cpu_request), millicores(c.cpu_limit)))
            .collect();
        let workload = |count| {
            let status = json!({"observedGeneration": 1, "replicas": count,
                                "updatedReplicas": count, "availableReplicas": count});
            from_value(lab::deployment(NAME, count, &containers).with(json!({"status": status})))
        };
        let owner = json!({"kind": "ReplicaSet", "name": format!("{NAME}-{REVISION_HASH}"), "controller": true});
        let metadata =
            json!({"labels": {"pod-template-hash": REVISION_HASH}, "ownerReferences": [owner]});
        let pods = |status| {
            let patch = json!({"metadata": metadata, "status": status});
            let prototype: Pod = from_value(lab::pod(NAME, NAME, &containers).with(patch))?;
            let numbered = |number| {
                let mut pod = prototype.clone();
                pod.id.name = pod_name(NAME, number);
                Arc::new(pod)
            };
            anyhow::Ok((0..MAX_REPLICAS).map(numbered).collect())
        };
        let hpa = lab::hpa(NAME, MIN_REPLICAS, MAX_REPLICAS, &[untouched().remove(0).into()]);
        let hpa: Hpa = from_value(hpa)?;
        let autoscaling = lab::saa(NAME).with(json!({"spec": {"mode": "Recommend"}}));
        Ok(Self {
            decider: Decider::default(),
            snapshot: Snapshot {
                target: hpa.target.clone(),
                autoscaling: Some(from_value(autoscaling)?),
                hpas: vec![Arc::new(hpa)],
                ..Snapshot::default()
            },
            workloads: (0..=MAX_REPLICAS).map(workload).collect::<Result<_, _>>()?,
            ready_pods: pods(
                json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}),
            )?,
            pending_pods: pods(json!({"phase": "Pending"}))?,
        })
    }

    pub fn applying(mut self) -> Self {
        if let Some(object) = &mut self.snapshot.autoscaling {
            Arc::make_mut(object).spec.mode = Mode::Apply;
        }
        self
    }

    /// Decides on one sample. Returns the HPA's new metrics, if it is written.
    pub fn pass(&mut self, sample: &Sample, replicas: u32) -> Option<Vec<Metric>> {
        let ready = &self.ready_pods[..sample.pods as usize];
        let sidecars = sample.sidecars.iter().map(|(name, cpu)| (name.as_str(), *cpu));
        let containers = ([(APP, sample.app)].into_iter().chain(sidecars)).map(|(name, cpu)| {
            ContainerUsage { name: name.into(), cpu: cpu.ceil() as u64, memory: 0 }
        });
        let each = PodUsage { at: sample.at, containers: containers.collect() };
        let usage: Usage = ready.iter().map(|pod| (pod.id.name.as_str(), each.clone())).collect();

        let snapshot = &mut self.snapshot;
        snapshot.pods = [ready, &self.pending_pods[ready.len()..replicas as usize]].concat();
        snapshot.workload = Some(self.workloads[replicas as usize].clone());
        let status = &mut Arc::make_mut(&mut snapshot.hpas[0]).status;
        (status.current_replicas, status.desired_replicas) = (replicas, replicas);

        self.decider.decide(snapshot, Some(&usage), sample.at);
        let write = self.decider.commit()?;
        let hpa = Arc::make_mut(&mut snapshot.hpas[0]);
        (hpa.metrics, hpa.state) = (write.metrics.clone(), write.annotations.state);
        hpa.rewrite = write.annotations.rewrite;
        Some(write.metrics)
    }
}
