//! What the stand-ins act out: each namespace's pods, load, usage and faults.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, PoisonError},
};

use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use serde_json::Value;

use super::{Pod, PodState};

/// A namespace and a pod's name.
pub(super) type PodKey = (String, String);

/// What a container's usage may depend on.
pub struct Moment<'a> {
    /// The pod's share of its workload's load; 0 unless it is ready.
    pub load: f64,
    pub pod: &'a Pod,
    /// The sample's timestamp, in Unix seconds.
    pub second: i64,
}

/// A container's CPU use in millicores.
#[derive(Clone)]
pub struct Usage(Arc<dyn Fn(&Moment) -> f64 + Send + Sync>);

impl Usage {
    pub fn from_fn(millicores: impl Fn(&Moment) -> f64 + Send + Sync + 'static) -> Self {
        Self(Arc::new(millicores))
    }

    pub fn constant(millicores: f64) -> Self {
        Self::linear(millicores, 0.0)
    }

    /// `base + slope × the pod's load`.
    pub fn linear(base: f64, slope: f64) -> Self {
        Self::from_fn(move |moment| base + slope * moment.load)
    }

    /// Throttled at a CPU limit.
    #[must_use]
    pub fn capped_at(self, limit: f64) -> Self {
        Self::from_fn(move |moment| self.0(moment).min(limit))
    }
}

/// Takes the place of one pod's modelled sample.
#[derive(Clone, Debug)]
pub enum Sample {
    Missing,
    Without(String),
    /// Only these containers, with their millicores.
    Exactly(Vec<(String, f64)>),
}

/// Who asked the metrics API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reader {
    HpaController,
    /// `sidecar-hpa`, whichever command it runs.
    Operator,
    Other,
}

type Load = Box<dyn Fn(i64) -> f64 + Send>;
type StateRule = Box<dyn Fn(&Pod) -> PodState + Send>;

#[derive(Default)]
pub(super) struct Workload {
    pub load: Option<Load>,
    /// By image name or container name.
    pub usage: HashMap<String, Usage>,
    pub injected: Vec<Value>,
    ready_pods: u32,
}

#[derive(Default)]
pub(super) struct Scene {
    pods: BTreeMap<String, Arc<Pod>>,
    workloads: HashMap<String, Workload>,
    pub samples: HashMap<String, Sample>,
    pub states: HashMap<String, PodState>,
    pub state_rule: Option<StateRule>,
    pub pods_linger: bool,
    pub metrics_down: bool,
    pub reads: HashMap<Reader, u64>,
}

impl Scene {
    pub fn workload(&mut self, name: &str) -> &mut Workload {
        self.workloads.entry(name.into()).or_default()
    }

    pub fn pods(&self) -> &BTreeMap<String, Arc<Pod>> {
        &self.pods
    }

    pub fn insert_pod(&mut self, pod: Pod) {
        self.remove_pod(pod.name());
        self.workload(pod.workload()).ready_pods += u32::from(pod.takes_load());
        self.pods.insert(pod.name().into(), Arc::new(pod));
    }

    pub fn remove_pod(&mut self, name: &str) {
        if let Some(pod) = self.pods.remove(name) {
            self.workload(pod.workload()).ready_pods -= u32::from(pod.takes_load());
        }
    }

    pub fn wanted_state(&self, pod: &Pod) -> PodState {
        let by_rule = || self.state_rule.as_ref().map(|rule| rule(pod));
        self.states.get(pod.name()).cloned().or_else(by_rule).unwrap_or(PodState::Ready)
    }

    /// Each measured container's millicores, or `None` for a pod without a sample.
    pub fn sample<'a>(&'a self, pod: &'a Pod, second: i64) -> Option<Vec<(&'a str, f64)>> {
        let state = pod.state();
        let absent = match (self.samples.get(pod.name()), &state) {
            (Some(Sample::Exactly(sample)), _) => {
                return Some(sample.iter().map(|(name, cpu)| (&**name, *cpu)).collect());
            }
            (Some(Sample::Missing), _)
            | (_, PodState::Pending | PodState::Evicted | PodState::Succeeded) => return None,
            (Some(Sample::Without(container)), _) | (None, PodState::CrashLooping(container)) => {
                Some(container)
            }
            (None, PodState::Ready | PodState::Unready) => None,
        };
        let workload = self.workloads.get(pod.workload())?;
        let total = workload.load.as_ref().filter(|_| pod.takes_load());
        let moment = Moment {
            load: total.map_or(0.0, |load| load(second) / f64::from(workload.ready_pods)),
            pod,
            second,
        };
        let measured = pod
            .lasting_containers()
            .filter(|container| Some(&container.name) != absent)
            .map(|container| {
                let usage = workload
                    .usage
                    .get(container.image_name())
                    .or_else(|| workload.usage.get(&container.name));
                // The HPA controller rounds each sample up. On seven pods, a load that just fits
                // eight would then call for nine.
                (container.name.as_str(), usage.map_or(0.0, |usage| usage.0(&moment).floor()))
            });
        Some(measured.collect())
    }
}

/// Every namespace's scene.
pub(super) struct Stage {
    scenes: Mutex<BTreeMap<String, Scene>>,
    to_sync: UnboundedSender<PodKey>,
}

impl Stage {
    /// Also returns the pods that the kubelet is asked to look at.
    pub fn new() -> (Arc<Self>, UnboundedReceiver<PodKey>) {
        let (to_sync, requests) = unbounded();
        (Arc::new(Self { scenes: Mutex::default(), to_sync }), requests)
    }

    pub fn scenes<T>(&self, access: impl FnOnce(&mut BTreeMap<String, Scene>) -> T) -> T {
        // One test's panicking closure must not fail the others.
        access(&mut self.scenes.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn scene<T>(&self, namespace: &str, access: impl FnOnce(&mut Scene) -> T) -> T {
        self.scenes(|scenes| access(scenes.entry(namespace.into()).or_default()))
    }

    pub fn request_sync(&self, namespace: &str, pod: &str) {
        // The receiver is gone only while the lab shuts down.
        let _ = self.to_sync.unbounded_send((namespace.into(), pod.into()));
    }

    /// Changes a scene in a way that the kubelet must act on.
    pub fn direct_kubelet(&self, namespace: &str, change: impl FnOnce(&mut Scene)) {
        self.scene(namespace, |scene| {
            change(scene);
            scene.pods.keys().for_each(|pod| self.request_sync(namespace, pod));
        });
    }
}
