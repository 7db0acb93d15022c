//! Random sequences of rollouts, edits and faults, under each version's rules.
//!
//! `SEQUENCES=1000000` runs more of them, and `SEED=n` replays one and prints its steps.

use std::sync::Arc;

use chrono::TimeDelta;
use fastrand::Rng;
use serde_json::json;

use super::world::{APP_IMAGE, World, container, is_app, percent, write_of};
use crate::api::{
    GuardPolicy, Metric, Resource, ResourceMetric, SidecarPolicy, Target, describe_metrics,
};
use crate::model::formula::{Outcome, Rules};
use crate::model::{Container, Phase, Pod, Ref};
use crate::plan::Memory;

const NAMES: [&str; 5] = ["app", "api", "web", "proxy", "edge"];
const MAX_STEPS: usize = 16;

#[test]
fn the_hpa_can_always_scale_up_and_ends_as_its_user_meant() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    if let Some(seed) = number("SEED") {
        return Story::new(seed, true).run();
    }
    // These once failed, and lie beyond the usual count.
    for seed in [204_263, 420_182] {
        Story::new(seed, false).run();
    }
    let count = number("SEQUENCES").unwrap_or(3000);
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        for first in 0..threads as u64 {
            scope.spawn(move || {
                for seed in (first..count).step_by(threads) {
                    let outcome = std::panic::catch_unwind(|| Story::new(seed, false).run());
                    assert!(outcome.is_ok(), "SEED={seed} replays this");
                }
            });
        }
    });
}

struct Story {
    rng: Rng,
    world: World,
    is_narrated: bool,
    /// The HPA's metrics in Git, which keep the names that they began with.
    manifest: Vec<Metric>,
    /// The app's target, as the user last set it by any means.
    percent: u32,
    guarded: bool,
    earlier_templates: Vec<Vec<Container>>,
    removed_sidecar: Option<Container>,
}

fn memory_metric(container: Option<&str>) -> Metric {
    let container = container.map(str::to_owned);
    Metric::Resource(ResourceMetric { resource: Resource::Memory, container, target: percent(90) })
}

fn with_percent(metrics: &mut [Metric], number: u32) -> bool {
    let cpu = metrics.iter_mut().filter_map(|metric| match metric {
        Metric::Resource(cpu) if cpu.resource == Resource::Cpu && cpu.target.is_utilization() => {
            Some(cpu)
        }
        _ => None,
    });
    cpu.map(|cpu| cpu.target = percent(number)).count() > 0
}

impl Story {
    fn new(seed: u64, is_narrated: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let template = vec![container("app", APP_IMAGE, 1000), container("proxy", "envoy", 200)];
        let injected = rng.bool().then(|| container("istio-proxy", "istio", 100 * rng.u64(..2)));
        let queue = json!({"type": "External", "external": {"metric": {"name": "queue"}}});
        let mut manifest = vec![match rng.bool() {
            true => Metric::pod_cpu(percent(75)),
            false => Metric::container_cpu("app", percent(75)),
        }];
        manifest.extend(
            [queue.into(), memory_metric(None), memory_metric(Some("app"))]
                .into_iter()
                .filter(|_| rng.bool()),
        );
        rng.shuffle(&mut manifest);

        let mut world = World::new(template, injected.into_iter().collect(), manifest.clone());
        world.rules = [Rules::V1_32, Rules::V1_34, Rules::V1_35][seed as usize % 3];
        // Under every target: an app that stays above one on any number of pods is a runaway.
        world.load = 200;
        let guarded = rng.bool();
        let guard = if guarded { GuardPolicy::Always } else { GuardPolicy::Never };
        world.spec.sidecars = vec![SidecarPolicy { name: "proxy".into(), guard }];

        Self {
            rng,
            world,
            is_narrated,
            manifest,
            percent: 75,
            guarded,
            earlier_templates: Vec::new(),
            removed_sidecar: None,
        }
    }

    fn run(&mut self) {
        self.check("adoption");
        for _ in 0..self.rng.usize(1..=MAX_STEPS) {
            self.world.now += TimeDelta::seconds(self.rng.i64(1..40));
            let event = match self.rng.u8(..10) {
                0..3 => self.change_template(),
                3..7 => self.change_pods(),
                7 | 8 => self.write_hpa(),
                _ => self.disturb_operator(),
            };
            self.check(event);
        }
        self.settle();
    }

    fn unused_name(&mut self) -> String {
        let containers = || self.world.template.iter().chain(&self.removed_sidecar);
        let unused =
            NAMES.iter().filter(|name| containers().all(|container| container.name != **name));
        self.rng.choice(unused.collect::<Vec<_>>()).unwrap().to_string()
    }

    fn change_template(&mut self) -> &'static str {
        self.earlier_templates.push(self.world.template.clone());
        let (name, has_sidecar) = (self.unused_name(), self.world.template.len() > 1);
        let template = &mut self.world.template;
        match self.rng.u8(..9) {
            0 if has_sidecar => {
                template[1].name = name;
                "rename the sidecar"
            }
            1 if has_sidecar => {
                template[1].name = std::mem::replace(&mut template[0].name, name);
                "rename both, the sidecar to the app's name"
            }
            2 if has_sidecar => {
                let [app, sidecar] = &mut template[..] else { unreachable!() };
                std::mem::swap(&mut app.name, &mut sidecar.name);
                "swap names"
            }
            3 => {
                template[0] = container(&name, &template[0].repository, 500 * self.rng.u64(1..5));
                "rename the app and change its request"
            }
            4 => {
                (template[0].name, template[0].repository) =
                    (name, format!("{APP_IMAGE}{}", self.earlier_templates.len()));
                "rename the app and its image"
            }
            5 => {
                match self.removed_sidecar.take() {
                    Some(sidecar) => template.push(sidecar),
                    None => self.removed_sidecar = template.pop(),
                }
                "remove the sidecar or put it back"
            }
            6 => {
                let earlier = self.rng.choice(&self.earlier_templates).unwrap();
                if earlier.len() == template.len() && self.removed_sidecar.is_none() {
                    template.clone_from(earlier);
                }
                "roll back"
            }
            _ => {
                template[0].name = name;
                "rename the app"
            }
        }
    }

    fn change_pods(&mut self) -> &'static str {
        let world = &mut self.world;
        let now = world.now;
        let position = self.rng.usize(..world.pods.len());
        // One pod always serves, or there would be nothing to scale by.
        let may_harm = world.serving() > 1 && world.is_own(&world.pods[position]);
        let mut harm =
            |change: fn(&mut Pod, _)| change(Arc::make_mut(&mut world.pods[position]), now);
        match self.rng.u8(..12) {
            0 if may_harm => {
                harm(|pod, now| pod.deleted = Some(now));
                "a pod terminates, and lingers"
            }
            1 if may_harm => {
                harm(|pod, _| (pod.phase, pod.ready) = (Phase::Failed, false));
                "a pod is evicted"
            }
            2 if may_harm => {
                harm(|pod, now| (pod.ready, pod.restarted) = (false, Some(now)));
                "a pod crash-loops"
            }
            3 => {
                world.start_pod(Phase::Pending);
                "a new pod stays pending"
            }
            4 => {
                world.start_pod(Phase::Running);
                "a new pod starts"
            }
            5 => {
                let job = world.start_pod(Phase::Succeeded);
                job.owner = Some(Ref::new("Job", "schema").into());
                job.shape = Arc::new([container("migrate", APP_IMAGE, 0)].into_iter().collect());
                "a Job leaves a pod"
            }
            6 => {
                world.paused = !world.paused;
                "pause or resume"
            }
            7 => {
                world.now += TimeDelta::minutes(11);
                "nothing happens for a while"
            }
            8 => {
                world.finish_rollout();
                "the rollout ends"
            }
            _ => {
                world.replace_a_pod();
                "a pod is replaced"
            }
        }
    }

    fn write_hpa(&mut self) -> &'static str {
        let (hpa, number) = (&mut self.world.hpa, 5 * self.rng.u32(10..18));
        let event = match self.rng.u8(..6) {
            0 => {
                if with_percent(&mut hpa.metrics, number) {
                    self.percent = number;
                }
                return "edit the number";
            }
            1 if self.manifest.iter().any(Metric::is_pod_cpu) => {
                hpa.metrics.push(Metric::pod_cpu(percent(number)));
                self.percent = number;
                return "apply an autoscaling/v1 manifest";
            }
            2 => {
                with_percent(&mut self.manifest, number);
                "apply a new number"
            }
            3 => {
                hpa.state = None;
                "replace"
            }
            _ => "revert",
        };
        hpa.metrics.clone_from(&self.manifest);
        let mut targets = self.manifest.iter().filter_map(|metric| Some(&metric.cpu()?.target));
        let Some(Target::Utilization(number)) = targets.next() else { unreachable!() };
        self.percent = *number;
        event
    }

    fn disturb_operator(&mut self) -> &'static str {
        let world = &mut self.world;
        match self.rng.u8(..6) {
            // With neither copy and a spec that names nothing, the HPA is rightly left alone.
            0 if world.hpa.state.is_some() || world.spec.app_container.is_none() => {
                world.memory = Memory::default();
                "status is wiped"
            }
            1 => {
                world.hpa.state = self.rng.bool().then(|| "{garbled".into());
                "the annotation is wiped or garbled"
            }
            2 => {
                world.metrics_up = !world.metrics_up;
                "metrics go down or come back"
            }
            3 => {
                let name =
                    if self.rng.bool() { "typo".into() } else { world.template[0].name.clone() };
                world.edit_spec(|spec| spec.app_container = Some(name));
                "set appContainer"
            }
            _ => {
                let event = self.change_template();
                if let Some(write) = write_of(&self.world.decide(self.world.memory.clone())) {
                    self.world.store(&write);
                    self.narrate("the operator is killed right after a write");
                }
                event
            }
        }
    }

    fn check(&mut self, event: &str) {
        self.narrate(event);
        let world = &mut self.world;
        if self.rng.u8(..4) == 0 {
            let after_restart = write_of(&world.decide(world.stored_memory()));
            assert_eq!(
                after_restart,
                write_of(&world.decide(world.memory.clone())),
                "a restart changes the write"
            );
        }
        world.converge();

        let is_theirs = |metric: &&Metric| metric.cpu().is_none() && metric.container().is_none();
        assert!(
            world.hpa.metrics.iter().filter(is_theirs).eq(self.manifest.iter().filter(is_theirs))
        );
        assert!(world.hpa.metrics.iter().any(|metric| metric.cpu().is_some()), "no CPU metric");
        if world.metrics_up {
            let proposals = world.proposals(100_000);
            let mut cpu = proposals.iter().filter(|(metric, _)| metric.cpu().is_some());
            let asks_for_more = cpu
                .any(|(_, proposal)| proposal.as_ref().is_ok_and(|p| p.replicas > world.serving()));
            assert!(asks_for_more, "the HPA cannot scale up: {proposals:?}");
        }
    }

    fn narrate(&self, event: &str) {
        let names = |containers: &[Container]| {
            Vec::from_iter(containers.iter().map(|c| c.name.as_str())).join("+")
        };
        let pod = |pod: &Arc<Pod>| {
            let mark = if pod.is_serving() { "" } else { "!" };
            format!("{} {:?}{mark}", names(&pod.shape.containers), pod.phase)
        };
        if self.is_narrated {
            let World { rules, template, pods, hpa, .. } = &self.world;
            println!(
                "{event}: template {}, pods {:?}",
                names(template),
                Vec::from_iter(pods.iter().map(pod))
            );
            println!("    {rules:?} HPA {}", describe_metrics(&hpa.metrics));
        }
    }

    fn settle(&mut self) {
        // However the pods are mixed, once they stand still no CPU metric blocks scale-down.
        self.world.metrics_up = true;
        self.world.now += TimeDelta::minutes(11);
        self.check("the mix stands still");
        let proposals = self.world.proposals(1);
        let cpu = proposals.iter().filter(|(metric, _)| metric.cpu().is_some());
        let outcome =
            Outcome::of(cpu.map(|(_, p)| Some(p.as_ref().ok()?.replicas)), self.world.serving());
        // The controller holds a replica for each pod that has no sample, whatever the metric.
        let unsampled =
            self.world.pods.iter().filter(|pod| !pod.ready && pod.phase != Phase::Failed).count();
        let floor = 2 + unsampled as u32;
        assert!(
            outcome.recommendation().is_some_and(|replicas| replicas <= floor),
            "no scale-down: {proposals:?}"
        );

        self.world.finish_rollout();
        self.check("everything settles");
        let template = &self.world.template;
        let app = &template.iter().find(|container| is_app(container)).unwrap().name;
        let as_meant = |metric: &Metric| match metric {
            _ if metric.cpu().is_some() => Metric::container_cpu(app, percent(self.percent)),
            _ if metric.container().is_some() => memory_metric(Some(app)),
            other => other.clone(),
        };
        let guard = template.get(1).filter(|_| self.guarded);
        let guard =
            guard.map(|sidecar| Metric::container_cpu(&sidecar.name, Target::millicores(800)));
        let expected: Vec<_> = self.manifest.iter().map(as_meant).chain(guard).collect();
        let metrics = &self.world.hpa.metrics;
        assert!(
            crate::api::same_metrics(metrics, &expected),
            "found {}, but expected {}",
            describe_metrics(metrics),
            describe_metrics(&expected)
        );
    }
}
