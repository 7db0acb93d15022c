//! The eight shapes through the operator's whole decision, from pods and their samples to HPA writes.
//!
//! The suites call the analysis directly, which is many times faster. This shows that they may.

use std::sync::Arc;

use anyhow::Result;
use e2e::lab::{self, Merge};
use e2e::prometheus::{REVISION_HASH, pod_name};
use serde_json::{from_value, json};
use sidecar_hpa::analysis::Sample;
use sidecar_hpa::analysis::replay::Score;
use sidecar_hpa::model::{ContainerUsage, Hpa, Pod, PodUsage, Usage, Workload};
use sidecar_hpa::plan::{Controls, Memory, Snapshot, decide};

use crate::report::check;
use crate::rules::{Observation, Rule, untouched};
use crate::shapes::{APP, Shape};
use crate::traces::Trace;
use crate::world::{MAX_REPLICAS, MIN_REPLICAS, Week, World};

const NAME: &str = "web";

pub fn run(shapes: &[Shape], loads: &[Trace], bursts: &Trace) -> Result<bool> {
    let (mut direct, mut planned, mut writes) = (Score::default(), Score::default(), 0);
    for world in World::all(shapes, loads, bursts) {
        let observation = Observation::new(&world);
        direct += observation.score(Rule::Ours);

        let mut cluster = Cluster::new(&world)?;
        let mut memory = Memory { history: observation.observer.history, ..Memory::default() };
        planned += world.run(Week::Scored, untouched(), |sample, replicas, metrics| {
            let (snapshot, usage) = cluster.at(sample, replicas);
            let controls = Controls { dry_run: false, may_migrate: true };
            let decision =
                decide(&snapshot, Some(&usage), std::mem::take(&mut memory), controls, sample.at);
            memory = decision.memory;
            if let Some(write) = decision.write {
                let hpa = Arc::make_mut(&mut cluster.hpa);
                (hpa.state, memory.state) = (write.annotation, Some(write.state));
                (*metrics, hpa.metrics) = (write.metrics.clone(), write.metrics);
                writes += 1;
            }
        });
    }
    println!("\n## Through the operator's whole decision\n");
    for (path, score) in [("The analysis alone", direct), ("The whole decision", planned)] {
        let Score { starved_minutes, replica_hours, .. } = score;
        println!("{path}: {starved_minutes:.0} starved minutes, {replica_hours:.0} replica-hours");
    }
    println!("{writes} HPA writes in {} weeks\n", shapes.len() * loads.len());
    let agree = (planned.starved_minutes - direct.starved_minutes).abs() <= 5.0
        && (planned.replica_hours / direct.replica_hours - 1.0).abs() <= 0.001;
    Ok(check("They agree to 5 minutes and 0.1%", agree))
}

struct Cluster {
    hpa: Arc<Hpa>,
    blank: Snapshot,
    /// The Deployment at each replica count.
    workloads: Vec<Arc<Workload>>,
    pods: Vec<Arc<Pod>>,
}

impl Cluster {
    fn new(world: &World) -> Result<Self> {
        let millicores = |amount: Option<u64>| amount.unwrap_or(0) as u32;
        let containers: Vec<_> = (world.pod.containers.iter())
            .map(|c| lab::container(&c.name, millicores(c.cpu_request), millicores(c.cpu_limit)))
            .collect();
        let workload = |count| {
            let status = json!({"observedGeneration": 1, "replicas": count,
                                "updatedReplicas": count, "availableReplicas": count});
            from_value(lab::deployment(NAME, count, &containers).with(json!({"status": status})))
        };
        let owner = json!({"kind": "ReplicaSet", "name": format!("{NAME}-{REVISION_HASH}"), "controller": true});
        let running = json!({
            "metadata": {"labels": {"pod-template-hash": REVISION_HASH}, "ownerReferences": [owner]},
            "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
        });
        let pod = |number| {
            from_value(lab::pod(&pod_name(NAME, number), NAME, &containers).with(running.clone()))
        };
        let hpa = lab::hpa(NAME, MIN_REPLICAS, MAX_REPLICAS, &[untouched().remove(0).into()]);
        let hpa: Arc<Hpa> = from_value(hpa)?;
        let autoscaling = Some(from_value(lab::saa(NAME))?);
        Ok(Self {
            blank: Snapshot { target: hpa.target.clone(), autoscaling, ..Snapshot::default() },
            hpa,
            workloads: (0..=MAX_REPLICAS).map(workload).collect::<Result<_, _>>()?,
            pods: (0..MAX_REPLICAS).map(pod).collect::<Result<_, _>>()?,
        })
    }

    fn at(&self, sample: &Sample, replicas: u32) -> (Snapshot, Usage) {
        let pods = &self.pods[..sample.pods as usize];
        let sidecars = sample.sidecars.iter().map(|(name, cpu)| (name.as_str(), *cpu));
        let containers = ([(APP, sample.app)].into_iter().chain(sidecars)).map(|(name, cpu)| {
            ContainerUsage { name: name.into(), cpu: cpu.ceil() as u64, memory: 0 }
        });
        let usage = PodUsage { at: sample.at, containers: containers.collect() };
        let snapshot = Snapshot {
            hpas: vec![self.hpa.clone()],
            workload: Some(self.workloads[replicas as usize].clone()),
            pods: pods.to_vec(),
            ..self.blank.clone()
        };
        (snapshot, pods.iter().map(|pod| (pod.id.name.as_str(), usage.clone())).collect())
    }
}
