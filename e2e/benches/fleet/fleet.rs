//! A cluster full of workloads. It plays the Deployment controller itself, which keeps the lab light.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use e2e::lab::*;
use e2e::latency::time_until_named;
use e2e::shop::wait_for_metrics;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use serde_json::{Value, json};

use crate::objects::{PODS, Workload, rolled_out};

const PATIENCE: Duration = Duration::from_secs(600);

pub struct Fleet {
    pub operator: Operator,
    /// kube-controller-manager with only its HPA controller, at the default 15 s.
    pub hpa_controller: Process,
    /// Counts the operator's requests and forces its relist.
    pub proxy: Proxy,
    pub enrolment: Enrolment,
    members: Vec<Member>,
    namespaces: Vec<Arc<Namespace>>,
    rollouts: usize,
    pub lab: Arc<Lab>,
}

/// How it went when every namespace was labelled at once.
pub struct Enrolment {
    /// Until the operator had made and seen every object.
    pub duration: Duration,
    /// Of the renames that began at the same moment, one after another.
    pub renames: Vec<Duration>,
}

struct Member {
    ns: Arc<Namespace>,
    workload: Workload,
}

impl Fleet {
    pub async fn start(workloads: usize, namespaces: usize) -> Result<Self> {
        eprintln!("creating {workloads} workloads of {PODS} pods in {namespaces} namespaces");
        let lab = Lab::start(LabOptions { controllers: None, ..LabOptions::default() }).await?;
        let create_namespace =
            async |number| anyhow::Ok(Arc::new(lab.namespace(&format!("team-{number}")).await?));
        let namespaces = try_join_all((0..namespaces).map(create_namespace)).await?;
        // In pairs, so that each namespace has both kinds of workload.
        let member = |index: usize| Member {
            ns: namespaces[index / 2 % namespaces.len()].clone(),
            workload: Workload::new(index),
        };
        let mut members = Vec::from_iter((0..workloads).map(member));
        stream::iter(&members).map(Ok).try_for_each_concurrent(4, Member::create).await?;

        let controllers = Controllers {
            names: "horizontalpodautoscaling",
            hpa_sync_period: Duration::from_secs(15),
            downscale_stabilization: Duration::from_secs(300),
        };
        let hpa_controller = lab.control_plane.start_controllers(&controllers).await?;

        let operator = || replica(&namespaces[0]);
        let mut enroller = start(operator()).await?;
        let enrolment = enrol(&enroller, &mut members, &namespaces).await?;
        enroller.terminate().await?;
        stream::iter(&members).map(Ok).try_for_each_concurrent(4, Member::add_history).await?;

        // Another operator brings the fleet to rest, so that the measured one starts as after an upgrade.
        let mut first = start(operator().args(&["--migrations-per-minute=60000"])).await?;
        wait_until_settled(&members, &namespaces).await?;
        first.terminate().await?;

        let (proxy, started) = (Proxy::start(&namespaces[0]).await?, Instant::now());
        let operator = start(operator().through(&proxy)).await?;
        let ready_after = started.elapsed();
        let Member { ns, workload } = &members[0];
        let pod_bytes = ns.get(POD, &workload.pod_name(0)).await?.to_string().len();
        let history_bytes = ns.get(SAA, &enrolled(&workload.name)).await?["status"]["history"]
            .as_str()
            .map_or(0, str::len);
        eprintln!(
            "a pod has {pod_bytes} bytes, a history {history_bytes}; the operator was ready in {ready_after:.1?}"
        );
        Ok(Self {
            operator,
            hpa_controller,
            proxy,
            enrolment,
            members,
            namespaces,
            rollouts: 0,
            lab,
        })
    }

    pub fn size(&self) -> usize {
        self.members.len()
    }

    pub async fn wait_until_settled(&self) -> Result<()> {
        wait_until_settled(&self.members, &self.namespaces).await
    }

    /// Expires every watch of the operator at once, and waits until it has listed everything again.
    pub async fn force_relist(&self) -> Result<()> {
        let pod_requests = || self.proxy.requests(|request| request.path == "/api/v1/pods");
        let before = pod_requests().len();
        self.proxy.expire_watches();
        wait_up_to(PATIENCE, "the relist", async || {
            let since = &pod_requests()[before..];
            ensure!(
                since.iter().any(|request| !request.is_watch())
                    && since.last().is_some_and(Request::is_watch)
            );
            Ok(())
        })
        .await
    }

    /// Renames the app container of the next migrated workload and replaces its pods.
    /// Returns the time from sending the new template to seeing the new name in the HPA.
    pub async fn roll_out_a_rename(&mut self) -> Result<Duration> {
        self.next_to_rename().roll_out_a_rename(|| Ok(())).await
    }

    /// Signals the leader in the middle of a rename, with a standby at hand. Returns the times from
    /// then until the rename is finished, and until the standby leads.
    pub async fn fail_over(&mut self, signal: Signal) -> Result<[Duration; 2]> {
        let standby = start(replica(&self.namespaces[0])).await?;
        let leader = std::mem::replace(&mut self.operator, standby);
        let (member, mut signalled) = (self.next_to_rename(), Instant::now());
        let stop_the_leader = || {
            signalled = Instant::now();
            leader.signal(signal)
        };
        member.roll_out_a_rename(stop_the_leader).await?;
        let at_rest = format!("{} cpu 80%", member.workload.app_container());
        wait_for_metrics(&member.ns, &member.workload.name, &at_rest).await?;
        let finished = signalled.elapsed();
        self.operator.wait_until_leading(true).await?;
        ensure!(!leader.log().contains("unsaved"), "the leader lost history");
        Ok([finished, signalled.elapsed()])
    }

    fn next_to_rename(&mut self) -> &mut Member {
        let mut migrated =
            Vec::from_iter(self.members.iter_mut().filter(|member| member.workload.is_diluted()));
        let next = self.rollouts % migrated.len();
        self.rollouts += 1;
        migrated.swap_remove(next)
    }
}

fn replica(ns: &Namespace) -> OperatorBuilder<'_> {
    ns.operator().cluster_wide().args(&["--sample-interval=30s", "--leader-elect"])
}

async fn start(operator: OperatorBuilder<'_>) -> Result<Operator> {
    let operator = operator.spawn().await?;
    wait_up_to(PATIENCE, "the operator's caches", async || operator.get("/readyz").await).await?;
    Ok(operator)
}

/// Labels every namespace, and at once renames the containers that HPAs name, enrolled yet or not.
async fn enrol(
    operator: &Operator,
    members: &mut [Member],
    namespaces: &[Arc<Namespace>],
) -> Result<Enrolment> {
    operator.wait_until_leading(true).await?;
    let (size, started) = (members.len(), Instant::now());
    try_join_all(namespaces.iter().map(|ns| ns.patch(NAMESPACE, &ns.name, mode_label("Apply"))))
        .await?;
    let objects = wait_up_to(PATIENCE, "an object for every workload", async || {
        let seen = operator.metric("sidecar_hpa_autoscalings").await?;
        ensure!(seen == size as f64, "last seen: {seen}");
        Ok(started.elapsed())
    });
    let renames = async {
        let mut latencies = Vec::new();
        for member in members.iter_mut().filter(|member| member.workload.names_its_app()) {
            latencies.push(member.roll_out_a_rename(|| Ok(())).await?);
        }
        Ok(latencies)
    };
    let (duration, renames) = tokio::try_join!(objects, renames)?;
    Ok(Enrolment { duration, renames })
}

/// Waits until each workload has its verdict, and each HPA the one metric that goes with it.
async fn wait_until_settled(members: &[Member], namespaces: &[Arc<Namespace>]) -> Result<()> {
    for ns in namespaces {
        wait_up_to(PATIENCE, "the fleet to settle", async || {
            for Member { workload, .. } in members.iter().filter(|member| member.ns.name == ns.name)
            {
                let (verdict, metric) = match workload.is_diluted() {
                    true => ("Diluted", container_cpu(workload.app_container(), 80)),
                    false => ("Proportional", pod_cpu(80)),
                };
                let name = enrolled(&workload.name);
                let (object, hpa) =
                    tokio::try_join!(ns.get(SAA, &name), ns.get(HPA, &workload.name))?;
                let is_settled = object["status"]["verdict"] == verdict
                    && hpa["spec"]["metrics"] == json!([metric]);
                ensure!(
                    is_settled,
                    "{}: {} with {}",
                    workload.name,
                    hpa["spec"]["metrics"],
                    object["status"]
                );
            }
            Ok(())
        })
        .await?;
    }
    Ok(())
}

impl Member {
    async fn create(&self) -> Result<()> {
        let Self { ns, workload } = self;
        for (position, (container, _)) in workload.usage(0).into_iter().enumerate() {
            let model = workload.clone();
            ns.set_usage(
                &workload.name,
                container,
                Usage::from_fn(move |moment| model.usage(moment.second)[position].1),
            );
        }
        self.start_pods(&ns.create(&workload.deployment()).await?).await?;
        let metric = if workload.names_its_app() { container_cpu("app", 80) } else { pod_cpu(80) };
        ns.create(&hpa(&workload.name, PODS, 3 * PODS, &[metric])).await.map(drop)
    }

    async fn add_history(&self) -> Result<()> {
        let status = json!({"status": {"history": self.workload.full_history()?}});
        self.ns.patch_status(SAA, &enrolled(&self.workload.name), status).await.map(drop)
    }

    async fn start_pods(&self, deployment: &Value) -> Result<()> {
        let Self { ns, workload } = self;
        let replica_set = ns.create(&workload.replica_set(deployment)).await?;
        for number in 0..PODS {
            ns.create(&workload.pod(number, &replica_set)).await?;
        }
        ns.patch_status(REPLICA_SET, name_of(&replica_set), rolled_out(&replica_set)).await?;
        ns.patch_status(DEPLOYMENT, &workload.name, rolled_out(deployment)).await.map(drop)
    }

    /// `midway` runs while both old and new pods are there.
    async fn roll_out_a_rename(&mut self, midway: impl FnOnce() -> Result<()>) -> Result<Duration> {
        let old = self.workload.clone();
        self.workload.revision += 1;
        let Self { ns, workload } = &*self;

        let patch = json!({"spec": {"template": workload.template()}});
        let rename = ns.patch(DEPLOYMENT, &workload.name, patch);
        let (latency, deployment) =
            time_until_named(ns, &workload.name, workload.app_container(), rename).await?;

        self.start_pods(&deployment).await?;
        midway()?;
        for number in 0..PODS {
            ns.delete(POD, &old.pod_name(number)).await?;
        }
        ns.delete(REPLICA_SET, &old.replica_set_name()).await?;
        Ok(latency)
    }
}
