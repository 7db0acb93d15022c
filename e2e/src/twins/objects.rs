//! The simulated cluster as the API objects that the operator reads.

use std::sync::Arc;

use serde_json::{from_value, json};
use sidecar_hpa::api::{Quantity, SidecarAwareAutoscaling, Spec, TargetRef};
use sidecar_hpa::model::{
    ContainerUsage, Hpa, HpaCondition, Identity, Pod, PodShape, PodUsage, Reading, Ref, Template,
    Usage, Workload,
};
use sidecar_hpa::plan::Snapshot;

use super::autoscaler::{Autoscaler, LastSync};
use super::cluster::{Cluster, SimulatedPod};
use super::scenario::{Scenario, time};

/// The operator's cache. Each object is rebuilt only when it changes.
pub struct Cache {
    pub snapshot: Snapshot,
    pods_version: Option<u32>,
    hpa_version: Option<u32>,
    revision: Option<u32>,
    template: Arc<Template>,
    rollout: Option<RolloutStatus>,
    last_sync: LastSync,
}

#[derive(Clone, Copy, PartialEq)]
struct RolloutStatus {
    revision: u32,
    desired: u32,
    paused: bool,
    total: u32,
    updated: u32,
    available: u32,
}

impl Cache {
    pub fn new(scenario: &Scenario) -> Self {
        let name = scenario.workload;
        let target_ref = TargetRef { name: name.into(), ..TargetRef::default() };
        let target = Ref::from(&target_ref);
        let mut object = SidecarAwareAutoscaling::new(name, Spec { target_ref, ..Spec::default() });
        object.metadata.generation = Some(1);
        let hpa = Hpa {
            id: Identity { name: name.into(), ..Identity::default() },
            target: target.clone(),
            target_api_version: "apps/v1".into(),
            ..scenario.hpa.clone()
        };
        Self {
            snapshot: Snapshot {
                target,
                autoscaling: Some(Arc::new(object)),
                hpas: vec![Arc::new(hpa)],
                rules: scenario.rules,
                ..Snapshot::default()
            },
            pods_version: None,
            hpa_version: None,
            revision: None,
            template: Arc::default(),
            rollout: None,
            last_sync: LastSync::default(),
        }
    }

    /// Returns whether anything changed that wakes the operator. New readings alone do not.
    pub fn refresh(&mut self, cluster: &Cluster, autoscaler: &Autoscaler) -> bool {
        self.refresh_pods(cluster) | self.refresh_workload(cluster) | self.refresh_hpa(autoscaler)
    }

    /// Brings the values in the HPA's status up to date.
    pub fn refresh_readings(&mut self, sync: &LastSync) {
        let readings = sync.metrics.iter().zip(&sync.proposals).map(|(metric, proposal)| {
            let (metric, proposal) = metric.resource().zip(*proposal)?;
            Some(Reading {
                resource: Some(metric.resource),
                container: metric.container.clone(),
                utilization: proposal.utilization,
                average_value: Some(Quantity::from_millis(proposal.value)),
                value: None,
            })
        });
        let status = &mut Arc::make_mut(&mut self.snapshot.hpas[0]).status;
        status.readings.clear();
        status.readings.extend(readings);
    }

    fn refresh_pods(&mut self, cluster: &Cluster) -> bool {
        let changed = self.pods_version.replace(cluster.pods_version) != Some(cluster.pods_version);
        if changed {
            self.snapshot.pods.clear();
            self.snapshot.pods.extend(cluster.pods.iter().map(|pod| pod_object(pod).clone()));
        }
        changed
    }

    fn refresh_workload(&mut self, cluster: &Cluster) -> bool {
        let (deployment, revision) = (&cluster.deployment, cluster.deployment.revision());
        let status = RolloutStatus {
            revision: revision.number,
            desired: deployment.replicas,
            paused: deployment.paused,
            total: cluster.count(SimulatedPod::is_replica),
            updated: cluster.count(|pod| cluster.is_updated(pod)),
            available: cluster.count(|pod| cluster.is_available(pod)),
        };
        if self.rollout.replace(status) == Some(status) {
            return false;
        }
        if self.revision.replace(revision.number) != Some(revision.number) {
            let mut shape: PodShape =
                revision.programs.iter().map(|p| p.container.clone()).collect();
            shape.containers.sort_by_key(|container| container.native);
            shape.pod_cpu_request = revision.pod_request;
            self.template = Arc::new(Template { shape, ..Template::default() });
        }
        let object = json!({
            "kind": "Deployment",
            "metadata": {"name": cluster.scenario.workload},
            "spec": {"replicas": status.desired, "paused": status.paused},
            "status": {
                "observedGeneration": 0,
                "replicas": status.total,
                "updatedReplicas": status.updated,
                "availableReplicas": status.available,
            },
        });
        let mut workload: Workload = from_value(object).expect("this is a valid Deployment");
        workload.template = self.template.clone();
        self.snapshot.workload = Some(Arc::new(workload));
        true
    }

    fn refresh_hpa(&mut self, autoscaler: &Autoscaler) -> bool {
        let hpa = Arc::make_mut(&mut self.snapshot.hpas[0]);
        let is_written = self.hpa_version.replace(autoscaler.version) != Some(autoscaler.version);
        if is_written {
            hpa.metrics = autoscaler.metrics.to_vec();
            hpa.state.clone_from(&autoscaler.annotations.state);
            hpa.rewrite.clone_from(&autoscaler.annotations.rewrite);
        }
        let (old, new) = (&self.last_sync, &autoscaler.last_sync);
        let summary =
            |s: &LastSync| (s.current_replicas, s.desired_replicas, s.is_active, s.is_at_max);
        let has_new_status = summary(old) != summary(new)
            || old.metrics != new.metrics
            || !old
                .proposals
                .iter()
                .map(Option::is_some)
                .eq(new.proposals.iter().map(Option::is_some));
        if has_new_status {
            hpa.status.current_replicas = new.current_replicas;
            hpa.status.desired_replicas = new.desired_replicas;
            hpa.status.conditions = conditions(new);
            self.last_sync = new.clone();
        }
        is_written || has_new_status
    }
}

/// Only the conditions that tell of trouble.
fn conditions(sync: &LastSync) -> Vec<HpaCondition> {
    let condition = |type_: &str, status: &str, reason: &str| HpaCondition {
        r#type: type_.into(),
        status: status.into(),
        reason: reason.into(),
        message: reason.into(),
    };
    let inactive = (!sync.is_active).then(|| {
        let failed = sync.metrics.iter().zip(&sync.proposals).find(|(_, read)| read.is_none());
        let reason = match failed.and_then(|(metric, _)| metric.container()) {
            Some(_) => "FailedGetContainerResourceMetric",
            None => "FailedGetResourceMetric",
        };
        condition("ScalingActive", "False", reason)
    });
    let limited = sync.is_at_max.then(|| condition("ScalingLimited", "True", "TooManyReplicas"));
    inactive.into_iter().chain(limited).collect()
}

pub fn pod_object(pod: &SimulatedPod) -> &Arc<Pod> {
    pod.object.get_or_init(|| {
        Arc::new(Pod {
            id: Identity { name: format!("pod-{}", pod.number), ..Identity::default() },
            phase: pod.phase,
            ready: pod.ready_since.is_some(),
            ready_changed: Some(time(pod.ready_since.unwrap_or(pod.created))),
            created: Some(time(pod.created)),
            deleted: pod.deleted.map(time),
            ..pod.model.prototype.clone()
        })
    })
}

/// What the metrics API answers now.
pub fn usage(cluster: &Cluster) -> Usage {
    let at = time(cluster.scraped_at);
    let samples = cluster.pods.iter().filter_map(|pod| {
        let containers = pod.model.programs.iter().zip(pod.sample?.cpu).map(|(program, cpu)| {
            let name = program.container.name.as_str().into();
            ContainerUsage { name, cpu: cpu.into(), memory: program.memory }
        });
        Some((pod_object(pod).id.name.as_str(), PodUsage { at, containers: containers.collect() }))
    });
    // With a known length, the map is allocated once.
    samples.collect::<Vec<_>>().into_iter().collect()
}
