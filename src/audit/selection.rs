//! The pods that a selector matches and the HPAs that read them, worked out once for each selector.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::{ClusterView, Hook, Origin};
use crate::model::{Hpa, Namespace, Pod, Ref, Workload, WorkloadKind};

/// Among more HPAs than this, each is checked on its own pods alone. Kubernetes stops them all
/// anyway, and setting each against all the others' pods would take quadratic time.
const MANY_HPAS: usize = 5;

#[derive(Default)]
pub(super) struct Selection {
    /// By the object that they belong to.
    pods: BTreeMap<Ref, Vec<Arc<Pod>>>,
    /// Pods that a manifest describes, but that an install does not leave running.
    pub hooks: BTreeMap<Ref, (Hook, Vec<Arc<Pod>>)>,
    /// In files every workload has a pod that stands for its template, even these at zero replicas.
    at_rest: HashSet<Ref>,
    /// The HPAs of the objects that run pods.
    pub hpas: Vec<Arc<Hpa>>,
}

/// The selections of one namespace.
#[derive(Default)]
pub(super) struct Selections(HashMap<String, Arc<Selection>>);

impl Selections {
    pub fn of(
        &mut self,
        workload: &Workload,
        objects: &Namespace,
        view: &ClusterView,
    ) -> Arc<Selection> {
        let entry = self.0.entry(workload.scale_selector());
        entry.or_insert_with(|| Selection::of(workload, objects, view).into()).clone()
    }
}

impl Selection {
    fn of(workload: &Workload, objects: &Namespace, view: &ClusterView) -> Self {
        let sources = &view.surroundings(&workload.id.namespace).sources;
        let mut selection = Self::default();
        for pod in objects.selected_pods(workload) {
            let owner = if workload.owns(&pod) { workload.target() } else { pod.workload() };
            match sources.get(&owner).and_then(|source| source.hook) {
                Some(hook) if WorkloadKind::named(&owner.kind).is_none() => {
                    selection.hooks.entry(owner).or_insert((hook, Vec::new())).1.push(pod)
                }
                _ => selection.pods.entry(owner).or_default().push(pod),
            }
        }
        for owner in selection.pods.keys() {
            let has_no_replicas = objects.workload(owner).is_some_and(|w| w.replicas == Some(0));
            if view.origin == Origin::Files && has_no_replicas {
                selection.at_rest.insert(owner.clone());
            } else {
                selection.hpas.extend(objects.hpas_of(owner).cloned());
            }
        }
        selection
    }

    pub fn has_pods_of(&self, owner: &Ref) -> bool {
        self.pods.contains_key(owner) && !self.at_rest.contains(owner)
    }

    /// The pods to check the HPA of this target on.
    pub fn pods_for(&self, target: &Ref) -> Vec<Arc<Pod>> {
        if self.hpas.len() > MANY_HPAS {
            return self.pods.get(target).cloned().unwrap_or_default();
        }
        let read =
            self.pods.iter().filter(|(owner, _)| *owner == target || self.has_pods_of(owner));
        read.flat_map(|(_, pods)| pods).cloned().collect()
    }
}
