//! From a heap of manifests to the cluster that applying them would give.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::admission::{Admission, Admitted, PodTemplate};
use super::convert::generated_hpa;
use super::environment::Environment;
use super::manifest::{Body, Manifest};
use super::omissions::Omissions;
use super::{ApplyContext, Error, namespaces};
use crate::api::{Mode, SidecarAwareAutoscaling, Spec, TargetRef};
use crate::audit::{ClusterView, Origin, Source};
use crate::model::{Hpa, Identity, MODE_LABEL, Object, Ref};

const EXTERNAL: &str =
    "nothing like it is in the input, so a chart or an operator may install it from elsewhere";

type Objects = BTreeMap<Ref, (Source, Body)>;

pub fn assemble(
    environment: Environment,
    context: &ApplyContext,
    omissions: &mut Omissions,
) -> ClusterView {
    let Environment { name, mut manifests, ambiguous, external } = environment;
    for patch in
        manifests.extract_if(.., |manifest| manifest.target().is_some() && manifest.is_patch())
    {
        let message = format!(
            "{} has no spec.scaleTargetRef.name; if it is a patch, audit the folder of its kustomization",
            patch.object
        );
        omissions.errors.push(Error {
            file: patch.source.file,
            line: Some(patch.source.line),
            message,
        });
    }
    namespaces::fill_in(&mut manifests, context.namespace.as_deref());
    let mut namespaces: BTreeMap<String, Vec<Manifest>> = BTreeMap::new();
    for manifest in manifests {
        let is_namespace = matches!(manifest.body, Body::Namespace(_));
        let namespace = if is_namespace { &manifest.object.name } else { &manifest.namespace };
        namespaces.entry(namespace.clone()).or_default().push(manifest);
    }

    let mut view = ClusterView::new(Origin::Files);
    view.environment = name;
    for (namespace, manifests) in namespaces {
        let wanted =
            Vec::from_iter(manifests.iter().filter_map(|manifest| {
                Some((manifest.refers_to()?, manifest.source.file.clone()))
            }));
        let objects = without_repeats(manifests, &mut omissions.errors);
        for (missing, wanted_by) in wanted.into_iter().filter(|(it, _)| !objects.contains_key(it)) {
            let cause = ambiguous.get(&missing).cloned().or_else(|| {
                let file = omissions.file_with(&missing, &wanted_by)?.clone();
                omissions.needed_files.insert(file.clone());
                Some(format!("it may come from {file}, which was not rendered or has errors"))
            });
            let cause = cause.or_else(|| external.contains(&missing).then(|| EXTERNAL.into()));
            view.surroundings_mut(&namespace).unread.extend(cause.map(|cause| (missing, cause)));
        }
        Assembly::new(&namespace, &mut view).fill(objects, context);
    }
    view
}

/// Keeps the first of each object. Two that differ are a base and its patch, or two
/// environments, and which one counts cannot be told.
fn without_repeats(manifests: Vec<Manifest>, errors: &mut Vec<Error>) -> Objects {
    let audited: HashSet<Ref> = (manifests.iter())
        .filter_map(|manifest| Some([manifest.target()?, manifest.object.clone()]))
        .flatten()
        .collect();
    let mut objects = Objects::new();
    for Manifest { object, source, body, .. } in manifests {
        match objects.entry(object) {
            Entry::Vacant(entry) => drop(entry.insert((source, body))),
            Entry::Occupied(entry) if entry.get().1 != body && audited.contains(entry.key()) => {
                let (object, first) = (entry.key(), entry.get().0.location());
                let message = format!(
                    "{object} is also defined at {first}, differently; give each version a file of its own"
                );
                errors.push(Error { file: source.file, line: Some(source.line), message });
            }
            Entry::Occupied(_) => {}
        }
    }
    objects
}

/// One namespace on its way into the view.
struct Assembly<'a> {
    namespace: &'a str,
    view: &'a mut ClusterView,
    admission: Admission,
    templates: BTreeMap<Ref, PodTemplate>,
    /// Rollouts, and the workloads that they take their templates from.
    borrowed: Vec<(Ref, Ref)>,
    /// Makers whose pods are in the input, or are made by another object that is.
    accounted_for: HashSet<Ref>,
    /// HPAs that a controller will make. One that is in the input already takes precedence.
    implied_hpas: Vec<(Hpa, Source)>,
}

impl<'a> Assembly<'a> {
    fn new(namespace: &'a str, view: &'a mut ClusterView) -> Self {
        Self {
            namespace,
            view,
            admission: Admission::default(),
            templates: BTreeMap::new(),
            borrowed: Vec::new(),
            accounted_for: HashSet::new(),
            implied_hpas: Vec::new(),
        }
    }

    fn fill(mut self, objects: Objects, context: &ApplyContext) {
        for (object, (source, body)) in objects {
            self.add(object, source, body);
        }
        for (hpa, source) in std::mem::take(&mut self.implied_hpas) {
            let objects = self.view.inventory.namespace(self.namespace);
            if objects.is_none_or(|objects| objects.hpa(&hpa.id.name).is_none()) {
                let object = Ref::new("HorizontalPodAutoscaler", &hpa.id.name);
                self.add(object, source, Body::Hpa(hpa.into()));
            }
        }
        self.enrol();
        for (rollout, lender) in self.borrowed {
            self.templates.extend(self.templates.get(&lender).cloned().map(|t| (rollout, t)));
            self.accounted_for.insert(lender);
        }
        for (maker, template) in self.templates {
            if !self.accounted_for.contains(&maker) {
                let Admitted { pod, unseen, not_injected } =
                    self.admission.admit(self.namespace, &maker, &template, &context.assumed);
                self.view.inventory.load(Object::Pod(pod));
                let surroundings = self.view.surroundings_mut(self.namespace);
                surroundings.unseen.insert(maker.clone(), unseen);
                surroundings.not_injected.insert(maker, not_injected);
            }
        }
    }

    /// Adds the objects that the operator will create for labels that let it write an HPA.
    fn enrol(&mut self) {
        let Some(objects) = self.view.inventory.namespace(self.namespace) else { return };
        let by_namespace = self.admission.marks.as_ref().and_then(|it| it.labels.get(MODE_LABEL));
        let enrolled = |hpa: &Arc<Hpa>| {
            let workload = objects.workload(&hpa.target)?;
            let label = hpa.labels.get(MODE_LABEL).or(workload.labels.get(MODE_LABEL));
            let mode = match label.or(by_namespace.map(String::as_str))? {
                "Apply" => Mode::Apply,
                "Repair" => Mode::Repair,
                _ => return None,
            };
            let Ref { kind, name } = hpa.target.clone();
            let object_name = format!("{name}.{}", kind.to_lowercase());
            let target_ref =
                TargetRef { api_version: workload.kind.api_version().into(), kind, name };
            let mut object = SidecarAwareAutoscaling::new(
                &object_name,
                Spec { target_ref, mode, ..Spec::default() },
            );
            object.metadata.namespace = Some(self.namespace.into());
            objects.autoscalings_of(&hpa.target).is_empty().then_some(object)
        };
        for object in Vec::from_iter(objects.hpas().filter_map(enrolled)) {
            self.view.inventory.load(object.into());
        }
    }

    fn add(&mut self, object: Ref, source: Source, body: Body) {
        let namespace = self.namespace.to_owned();
        let surroundings = self.view.surroundings_mut(self.namespace);
        let stored = match body {
            Body::Hpa(mut hpa) => {
                hpa.id.namespace = namespace;
                Object::Hpa(hpa)
            }
            Body::Autoscaling(mut ours) => {
                let id = Identity { name: object.name.clone(), ..Identity::default() };
                self.implied_hpas
                    .extend(generated_hpa(&ours.0, id).map(|hpa| (hpa, source.clone())));
                ours.0.metadata.namespace = Some(namespace);
                Object::Autoscaling(ours.0.into())
            }
            Body::Workload(mut workload, template) => {
                self.borrowed
                    .extend(workload.template_from.clone().map(|from| (object.clone(), from)));
                if object.kind == "ReplicaSet" && workload.owner.is_some() {
                    self.accounted_for.insert(object.clone());
                }
                self.templates.insert(object.clone(), template);
                workload.id.namespace = namespace;
                Object::Workload(workload)
            }
            Body::Pod(mut pod) => {
                self.accounted_for.insert(pod.workload());
                pod.id.namespace = namespace;
                self.view.inventory.load(Object::Pod(pod));
                return;
            }
            Body::KedaHpa(hpa) => return self.implied_hpas.push((*hpa, source)),
            Body::PodMaker(template) => {
                surroundings.sources.insert(object.clone(), source);
                self.templates.insert(object, template);
                return;
            }
            Body::SidecarCollector(pod) => {
                let collectors = &mut self.admission.collectors;
                return collectors
                    .extend(pod.containers.into_iter().map(|c| (object.name.clone(), c)));
            }
            Body::Namespace(marks) => return self.admission.marks = Some(marks),
            Body::LimitRange(range) => return self.admission.add(&range),
            Body::Quota(quota) => return surroundings.quotas.push(quota),
            Body::Vpa(vpa) => return surroundings.add_vpa(vpa),
        };
        surroundings.sources.insert(object, source);
        self.view.inventory.load(stored);
    }
}
