//! The objects of a cluster or a set of manifests, indexed by the workload they bear on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::index::{Index, Interner, label_key};
use super::{
    Hpa, Identity, Labels, Object, ObjectKind, Pod, PodShape, Ref, ScaledObject, Selector,
    Workload, WorkloadKind,
};
use crate::api::SidecarAwareAutoscaling;

#[derive(Debug, Default)]
pub struct Inventory {
    namespaces: BTreeMap<String, Namespace>,
}

impl Inventory {
    pub fn namespace(&self, name: &str) -> Option<&Namespace> {
        self.namespaces.get(name)
    }

    pub fn namespaces(&self) -> impl Iterator<Item = (&str, &Namespace)> {
        self.namespaces.iter().map(|(name, namespace)| (name.as_str(), namespace))
    }

    /// Adds or replaces an object, for a reader that does not ask what it bears on.
    pub fn load(&mut self, object: Object) {
        let Identity { namespace, name, .. } = object.identity();
        let namespace = self.namespaces.entry(namespace).or_default();
        namespace.remove(object.kind(), &name);
        namespace.add(&name, object);
    }

    /// Adds or replaces an object, and returns the scale targets that it bears or bore on.
    /// The values that an HPA reads, which change at every sync, bear on none.
    pub fn insert(&mut self, object: Object) -> BTreeSet<Ref> {
        let Identity { namespace, name, .. } = object.identity();
        let namespace = self.namespaces.entry(namespace).or_default();
        if let (Object::Hpa(new), Some(old)) = (&object, namespace.hpas.get_mut(&name))
            && Arc::make_mut(old).catch_up_with(new)
        {
            return BTreeSet::new();
        }
        let kind = object.kind();
        let mut affected = namespace.remove(kind, &name);
        namespace.add(&name, object);
        affected.extend(namespace.affected_by(kind, &name));
        affected
    }

    /// The stored history in one of our objects' status, to take out or to put back.
    pub fn history_mut(&mut self, namespace: &str, name: &str) -> Option<&mut Option<String>> {
        let object = self.namespaces.get_mut(namespace)?.autoscalings.get_mut(name)?;
        Some(&mut Arc::make_mut(object).status.as_mut()?.history)
    }

    /// Removes an object, and returns the scale targets that it bore on.
    pub fn remove(&mut self, kind: ObjectKind, namespace: &str, name: &str) -> BTreeSet<Ref> {
        let Some(objects) = self.namespaces.get_mut(namespace) else { return BTreeSet::new() };
        let affected = objects.remove(kind, name);
        if objects.is_empty() {
            self.namespaces.remove(namespace);
        }
        affected
    }
}

/// Files selectors that have no label to be looked up by.
const ANY_LABEL: u64 = 0;
const PRIMARY_SUFFIX: &str = "-primary";

#[derive(Debug, Default)]
pub struct Namespace {
    pods: BTreeMap<Arc<str>, Arc<Pod>>,
    workloads: BTreeMap<Ref, Arc<Workload>>,
    hpas: BTreeMap<String, Arc<Hpa>>,
    scaled_objects: BTreeMap<String, Arc<ScaledObject>>,
    autoscalings: BTreeMap<String, Arc<SidecarAwareAutoscaling>>,

    pods_by_label: Index<u64, Arc<str>>,
    workloads_by_label: Index<u64, Ref>,
    workloads_by_template_source: Index<Ref, Ref>,
    hpas_by_target: Index<Ref, String>,
    scaled_objects_by_target: Index<Ref, String>,
    autoscalings_by_target: Index<Ref, String>,

    labels: Interner<Labels>,
    shapes: Interner<PodShape>,
    owners: Interner<Ref>,
}

impl Namespace {
    pub fn hpas(&self) -> impl Iterator<Item = &Arc<Hpa>> {
        self.hpas.values()
    }

    pub fn hpa(&self, name: &str) -> Option<&Arc<Hpa>> {
        self.hpas.get(name)
    }

    pub fn hpas_of(&self, target: &Ref) -> impl Iterator<Item = &Arc<Hpa>> + use<'_> {
        self.hpas_by_target.get(target).filter_map(|name| self.hpas.get(name))
    }

    /// Every target of an HPA, a ScaledObject or an object of ours.
    pub fn targets(&self) -> BTreeSet<Ref> {
        let of_hpas = self.hpas.values().map(|hpa| hpa.target.clone());
        let of_keda = self.scaled_objects.values().map(|object| object.target.clone());
        let of_ours = self.autoscalings.values().map(|object| Ref::from(&object.spec.target_ref));
        of_hpas.chain(of_keda).chain(of_ours).collect()
    }

    /// Flagger's copy of a workload, if it has an HPA and no object of its own.
    pub fn primary_of(&self, source: &Ref) -> Option<Ref> {
        let primary = Ref::new(&source.kind, format!("{}{PRIMARY_SUFFIX}", source.name));
        let is_copy = self.workloads.get(&primary)?.owner.as_ref()?.is_canary()
            && self.workloads.contains_key(source)
            && self.hpas_of(&primary).next().is_some()
            && self.autoscalings_of(&primary).is_empty();
        is_copy.then_some(primary)
    }

    /// The reverse of [`Self::primary_of`].
    pub fn source_of(&self, primary: &Ref) -> Option<Ref> {
        let source = Ref::new(&primary.kind, primary.name.strip_suffix(PRIMARY_SUFFIX)?);
        self.primary_of(&source).and(Some(source))
    }

    /// The ScaledObject that owns a target's only HPA, or that has had it deleted for a pause.
    pub fn scaled_object_of(&self, target: &Ref) -> Option<&Arc<ScaledObject>> {
        let names = self.scaled_objects_by_target.get(target);
        let mut objects = names.filter_map(|name| self.scaled_objects.get(name));
        let mut hpas = self.hpas_of(target);
        match (hpas.next(), hpas.next()) {
            (None, _) => objects.find(|object| object.is_suspended),
            (Some(hpa), None) => objects.find(|object| object.owns(hpa)),
            (Some(_), Some(_)) => None,
        }
    }

    pub fn autoscalings(&self) -> impl Iterator<Item = &Arc<SidecarAwareAutoscaling>> {
        self.autoscalings.values()
    }

    pub fn autoscaling(&self, name: &str) -> Option<&Arc<SidecarAwareAutoscaling>> {
        self.autoscalings.get(name)
    }

    /// Our objects on a target, oldest first, but those that users wrote before any that we made.
    pub fn autoscalings_of(&self, target: &Ref) -> Vec<&Arc<SidecarAwareAutoscaling>> {
        let names = self.autoscalings_by_target.get(target);
        let mut objects: Vec<_> = names.filter_map(|name| self.autoscalings.get(name)).collect();
        objects.sort_by_key(|object| {
            (object.enrolled_by().is_some(), &object.metadata.creation_timestamp)
        });
        objects
    }

    /// A workload, with a Rollout's `workloadRef` resolved if what it refers to is here.
    pub fn workload(&self, target: &Ref) -> Option<Arc<Workload>> {
        let workload = self.workloads.get(target)?;
        let source = workload.template_from.as_ref().and_then(|source| self.workloads.get(source));
        Some(source.map_or_else(|| workload.clone(), |s| Arc::new(workload.with_template_of(s))))
    }

    /// Workloads of any kind with this name, to point at when a reference has the wrong kind.
    pub fn workloads_named(&self, name: &str) -> impl Iterator<Item = Ref> {
        let candidates = WorkloadKind::ALL.map(|kind| Ref::new(kind.name(), name));
        candidates.into_iter().filter(|target| self.workloads.contains_key(target))
    }

    /// The pods that the HPA reads for this workload, in any phase and by name.
    pub fn selected_pods(&self, workload: &Workload) -> Vec<Arc<Pod>> {
        let selected = |pod: &&Arc<Pod>| workload.selects(&pod.labels);
        match rarest_labels(&self.pods_by_label, &workload.selector) {
            Some(labels) => {
                let names: BTreeSet<_> =
                    labels.iter().flat_map(|label| self.pods_by_label.get(label)).collect();
                names
                    .into_iter()
                    .filter_map(|name| self.pods.get(name))
                    .filter(selected)
                    .cloned()
                    .collect()
            }
            None => self.pods.values().filter(selected).cloned().collect(),
        }
    }

    pub fn names(&self, kind: ObjectKind) -> Vec<&str> {
        match kind {
            ObjectKind::Pod => self.pods.keys().map(|name| &**name).collect(),
            ObjectKind::Hpa => self.hpas.keys().map(String::as_str).collect(),
            ObjectKind::ScaledObject => self.scaled_objects.keys().map(String::as_str).collect(),
            ObjectKind::Autoscaling => self.autoscalings.keys().map(String::as_str).collect(),
            ObjectKind::Workload(kind) => {
                let of_kind = self.workloads.keys().filter(|target| target.kind == kind.name());
                of_kind.map(|target| target.name.as_str()).collect()
            }
        }
    }

    pub fn resource_version(&self, kind: ObjectKind, name: &str) -> Option<&str> {
        match kind {
            ObjectKind::Pod => Some(&self.pods.get(name)?.id.resource_version),
            ObjectKind::Hpa => Some(&self.hpas.get(name)?.id.resource_version),
            ObjectKind::ScaledObject => Some(&self.scaled_objects.get(name)?.id.resource_version),
            ObjectKind::Autoscaling => {
                self.autoscalings.get(name)?.metadata.resource_version.as_deref()
            }
            ObjectKind::Workload(kind) => {
                Some(&self.workloads.get(&Ref::new(kind.name(), name))?.id.resource_version)
            }
        }
    }

    fn is_empty(&self) -> bool {
        self.pods.is_empty()
            && self.workloads.is_empty()
            && self.hpas.is_empty()
            && self.scaled_objects.is_empty()
            && self.autoscalings.is_empty()
    }

    fn affected_by(&self, kind: ObjectKind, name: &str) -> BTreeSet<Ref> {
        let with_borrowers = |target: &Ref| {
            let borrowers = self.workloads_by_template_source.get(target);
            borrowers.cloned().chain([target.clone()])
        };
        let autoscaling_target =
            || self.autoscalings.get(name).map(|a| Ref::from(&a.spec.target_ref));
        match kind {
            ObjectKind::Pod => {
                let Some(pod) = self.pods.get(name) else { return BTreeSet::new() };
                (pod.labels.iter().map(label_key).chain([ANY_LABEL]))
                    .flat_map(|label| self.workloads_by_label.get(&label))
                    .filter(|target| {
                        self.workloads.get(target).is_some_and(|w| w.selector.matches(&pod.labels))
                    })
                    .flat_map(with_borrowers)
                    .collect()
            }
            ObjectKind::Workload(kind) => with_borrowers(&Ref::new(kind.name(), name)).collect(),
            // A generated HPA takes its object's name, so an HPA of that name matters to it.
            ObjectKind::Hpa => {
                let target = self.hpas.get(name).map(|hpa| hpa.target.clone());
                target.into_iter().chain(autoscaling_target()).collect()
            }
            ObjectKind::ScaledObject => self
                .scaled_objects
                .get(name)
                .map(|object| object.target.clone())
                .into_iter()
                .collect(),
            ObjectKind::Autoscaling => autoscaling_target().into_iter().collect(),
        }
    }

    fn add(&mut self, name: &str, object: Object) {
        match object {
            Object::Pod(pod) => {
                let name: Arc<str> = name.into();
                let (labels, shape) =
                    (self.labels.intern(pod.labels), self.shapes.intern(pod.shape));
                for label in labels.iter() {
                    self.pods_by_label.insert(label_key(label), name.clone());
                }
                let owner = pod.owner.map(|owner| self.owners.intern(owner));
                self.pods.insert(name, Arc::new(Pod { labels, shape, owner, ..pod }));
            }
            Object::Workload(workload) => {
                let target = workload.target();
                // A pod that matches meets every requirement, so filing under one is enough.
                let labels = rarest_labels(&self.workloads_by_label, &workload.selector);
                for label in labels.unwrap_or(vec![ANY_LABEL]) {
                    self.workloads_by_label.insert(label, target.clone());
                }
                if let Some(source) = &workload.template_from {
                    self.workloads_by_template_source.insert(source.clone(), target.clone());
                }
                self.workloads.insert(target, workload.into());
            }
            Object::Hpa(hpa) => {
                self.hpas_by_target.insert(hpa.target.clone(), name.to_owned());
                self.hpas.insert(name.to_owned(), hpa.into());
            }
            Object::ScaledObject(object) => {
                self.scaled_objects_by_target.insert(object.target.clone(), name.to_owned());
                self.scaled_objects.insert(name.to_owned(), object.into());
            }
            Object::Autoscaling(object) => {
                self.autoscalings_by_target
                    .insert((&object.spec.target_ref).into(), name.to_owned());
                self.autoscalings.insert(name.to_owned(), object.into());
            }
        }
    }

    fn remove(&mut self, kind: ObjectKind, name: &str) -> BTreeSet<Ref> {
        let affected = self.affected_by(kind, name);
        match kind {
            ObjectKind::Pod => {
                if let Some((name, pod)) = self.pods.remove_entry(name) {
                    for label in pod.labels.iter() {
                        self.pods_by_label.remove(&label_key(label), &name);
                    }
                }
            }
            ObjectKind::Workload(kind) => {
                let target = Ref::new(kind.name(), name);
                if let Some(workload) = self.workloads.remove(&target) {
                    for label in label_choices(&workload.selector).flatten().chain([ANY_LABEL]) {
                        self.workloads_by_label.remove(&label, &target);
                    }
                    if let Some(source) = &workload.template_from {
                        self.workloads_by_template_source.remove(source, &target);
                    }
                }
            }
            ObjectKind::Hpa => {
                if let Some((name, hpa)) = self.hpas.remove_entry(name) {
                    self.hpas_by_target.remove(&hpa.target, &name);
                }
            }
            ObjectKind::ScaledObject => {
                if let Some((name, object)) = self.scaled_objects.remove_entry(name) {
                    self.scaled_objects_by_target.remove(&object.target, &name);
                }
            }
            ObjectKind::Autoscaling => {
                if let Some((name, object)) = self.autoscalings.remove_entry(name) {
                    self.autoscalings_by_target.remove(&(&object.spec.target_ref).into(), &name);
                }
            }
        }
        affected
    }
}

/// For each requirement, the labels that meet it.
fn label_choices(selector: &Selector) -> impl Iterator<Item = Vec<u64>> {
    selector
        .requirements()
        .map(|(key, values)| values.iter().map(|value| label_key((key, value))).collect())
}

fn rarest_labels<V: Ord>(index: &Index<u64, V>, selector: &Selector) -> Option<Vec<u64>> {
    label_choices(selector)
        .min_by_key(|labels| labels.iter().map(|label| index.count(label)).sum::<usize>())
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn labels(rng: &mut fastrand::Rng) -> Labels {
        let mut label = |key: &str| rng.bool().then(|| (key.to_owned(), rng.u8(..2).to_string()));
        ["app", "tier", "team"].into_iter().filter_map(&mut label).collect()
    }

    #[test]
    fn the_indexes_agree_with_a_scan_after_any_sequence_of_changes() {
        let mut rng = fastrand::Rng::with_seed(2);
        let mut inventory = Inventory::default();
        for _ in 0..2000 {
            let name = rng.u8(..6).to_string();
            let (metadata, labels) = (json!({"name": name}), labels(&mut rng));
            match rng.u8(..5) {
                0 => drop(inventory.remove(ObjectKind::Pod, "", &name)),
                1 => drop(inventory.remove(
                    ObjectKind::Workload(WorkloadKind::Deployment),
                    "",
                    &name,
                )),
                2 => {
                    let either = json!({"key": "tier", "operator": "In", "values": ["0", "1"]});
                    let expressions = Vec::from_iter(rng.bool().then_some(either));
                    let selector = json!({"matchLabels": labels, "matchExpressions": expressions});
                    let spec = json!({"selector": selector});
                    let workload = from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
                    inventory.insert(Object::Workload(workload));
                }
                _ => {
                    let pod = json!({"metadata": {"name": name, "labels": labels}});
                    let affected = inventory.insert(Object::Pod(from_value(pod).unwrap()));
                    for (target, workload) in &inventory.namespaces[""].workloads {
                        assert!(!workload.selects(&labels) || affected.contains(target));
                    }
                }
            }
            let Some(namespace) = inventory.namespace("") else { continue };
            for workload in namespace.workloads.values() {
                let scanned = namespace.pods.values().filter(|pod| workload.selects(&pod.labels));
                assert_eq!(namespace.selected_pods(workload), scanned.cloned().collect::<Vec<_>>());
            }
        }
    }

    #[test]
    fn a_new_value_is_stored_quietly_but_a_failed_metric_is_news() {
        let mut inventory = Inventory::default();
        let mut sync = |version: &str, reading| {
            let hpa = json!({"metadata": {"name": "web", "resourceVersion": version},
                "status": {"currentMetrics": [reading]}});
            let affected = inventory.insert(Object::Hpa(from_value(hpa).unwrap()));
            assert_eq!(inventory.namespaces[""].hpas["web"].id.resource_version, version);
            !affected.is_empty()
        };
        let cpu = |percent: u32| json!({"resource": {"name": "cpu", "current": {"averageUtilization": percent}}});

        assert!(sync("1", cpu(70)));
        assert!(!sync("2", cpu(71)));
        assert!(sync("3", json!({"type": ""})));
    }

    #[test]
    fn a_rollout_takes_template_and_selector_from_its_workload_ref() {
        let mut inventory = Inventory::default();
        let rollout = json!({"kind": "Rollout", "metadata": {"name": "web"},
            "spec": {"workloadRef": {"kind": "Deployment", "name": "source"}}});
        let source = json!({"kind": "Deployment", "metadata": {"name": "source"}, "spec": {
            "selector": {"matchLabels": {"app": "web"}},
            "template": {"spec": {"containers": [{"name": "app"}]}}}});
        inventory.insert(Object::Workload(from_value(rollout).unwrap()));
        let affected = inventory.insert(Object::Workload(from_value(source).unwrap()));

        let target = Ref::new("Rollout", "web");
        let resolved = inventory.namespaces[""].workload(&target).unwrap();
        assert!(affected.contains(&target));
        assert!(resolved.template.shape.has("app") && !resolved.selector.is_empty());
    }
}
