//! Keeps the inventory current with watches, and tells which targets each change affects.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use kube::runtime::watcher::Event;
use kube::{Client, ResourceExt};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tracing::{debug, warn};

use super::enrolment::Settings;
use super::supervisor::{Supervisor, lock};
use crate::api::SidecarAwareAutoscaling;
use crate::cluster::{self, NamespaceChange, Watched};
use crate::model::formula::Rules;
use crate::model::{
    ENROLLED_BY_LABEL, Hpa, Identity, Inventory, Namespace, Object, ObjectKind, Ref, WorkloadKind,
};
use crate::plan::{Snapshot, State, flagger};

/// The kinds that are watched from the start. Others are watched only once a target calls for them:
/// ReplicaSets are many, and Rollouts may not exist.
pub fn eager_kinds(keda: bool) -> Vec<ObjectKind> {
    let mut kinds = vec![ObjectKind::Autoscaling, ObjectKind::Hpa, ObjectKind::Pod];
    kinds.extend([WorkloadKind::Deployment, WorkloadKind::StatefulSet].map(ObjectKind::Workload));
    kinds.extend(keda.then_some(ObjectKind::ScaledObject));
    kinds
}

/// A control plane is upgraded under a running operator.
const VERSION_INTERVAL: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub namespace: String,
    pub target: Ref,
}

type NamespacedNames = HashSet<(String, String)>;

pub struct Cache {
    client: Client,
    scopes: Vec<Option<String>>,
    eager_kinds: Vec<ObjectKind>,
    pub enrolment: Settings,
    inventory: Mutex<Inventory>,
    namespace_labels: Mutex<HashMap<String, Option<String>>>,
    /// For each kind that is watched, how many scopes have yet to be listed once.
    unlisted: watch::Sender<HashMap<ObjectKind, usize>>,
    /// `None` until the API server has been asked for its version.
    rules: watch::Sender<Option<Rules>>,
    changes: UnboundedSender<Key>,
    supervisor: Supervisor,
}

impl Cache {
    pub fn start(
        client: Client,
        scopes: Vec<Option<String>>,
        eager_kinds: Vec<ObjectKind>,
        enrolment: Settings,
        supervisor: Supervisor,
    ) -> (Arc<Self>, UnboundedReceiver<Key>) {
        let (changes, receiver) = unbounded_channel();
        let cache = Arc::new(Self {
            client,
            scopes,
            eager_kinds,
            enrolment,
            inventory: Mutex::default(),
            namespace_labels: Mutex::default(),
            unlisted: watch::Sender::default(),
            rules: watch::Sender::default(),
            changes,
            supervisor,
        });
        cache
            .supervisor
            .spawn("the check of the cluster's version", cache.clone().follow_version());
        cache.eager_kinds.iter().for_each(|&kind| cache.follow(kind));
        (cache, receiver)
    }

    pub fn is_warm(&self) -> bool {
        self.all_eager_listed(&self.unlisted.borrow()) && self.rules.borrow().is_some()
    }

    pub async fn warm(&self) {
        let _ =
            self.unlisted.subscribe().wait_for(|unlisted| self.all_eager_listed(unlisted)).await;
        let _ = self.rules.subscribe().wait_for(Option::is_some).await;
    }

    fn all_eager_listed(&self, unlisted: &HashMap<ObjectKind, usize>) -> bool {
        self.eager_kinds.iter().all(|kind| unlisted.get(kind) == Some(&0))
    }

    /// The key of Flagger's source, whose worker also looks after this primary.
    pub fn source_of(&self, key: &Key) -> Option<Key> {
        let target = lock(&self.inventory).namespace(&key.namespace)?.source_of(&key.target)?;
        Some(Key { target, namespace: key.namespace.clone() })
    }

    /// The snapshot of Flagger's primary, if this is a source.
    pub fn primary_of(&self, namespace: &str, source: &Snapshot) -> Option<Snapshot> {
        let inventory = lock(&self.inventory);
        let namespace = inventory.namespace(namespace)?;
        let primary = Snapshot::of(namespace, &namespace.primary_of(&source.target)?, source.rules);
        Some(flagger::primary_with_object(source, primary))
    }

    /// `None` until the target's kind has been listed: an empty cache would read as "not found".
    pub fn snapshot(&self, key: &Key) -> Option<Snapshot> {
        let snapshot = Snapshot::of(
            lock(&self.inventory).namespace(&key.namespace)?,
            &key.target,
            (*self.rules.borrow())?,
        );
        let lender =
            snapshot.workload.as_ref().and_then(|workload| workload.template_from.as_ref());
        let is_listed = |kind| self.unlisted.borrow().get(&kind) == Some(&0);
        let listed = [&key.target].into_iter().chain(lender).filter_map(kind_of).all(is_listed);
        listed.then_some(snapshot)
    }

    /// Whether this instance looks after one of our objects. All of them are cached, so that an
    /// instance never takes another's HPA for abandoned, nor overlooks an older object on its target.
    pub fn is_claimed(&self, object: &SidecarAwareAutoscaling) -> bool {
        self.enrolment.selects_object(object)
    }

    /// Whether our object of this name is for another target.
    pub fn is_name_taken(&self, namespace: &str, name: &str, target: &Ref) -> bool {
        let inventory = lock(&self.inventory);
        let object = inventory.namespace(namespace).and_then(|objects| objects.autoscaling(name));
        object.is_some_and(|object| Ref::from(&object.spec.target_ref) != *target)
    }

    /// The value of a namespace's mode label. `None` if the namespace has not been read.
    pub fn namespace_label(&self, namespace: &str) -> Option<Option<String>> {
        lock(&self.namespace_labels).get(namespace).cloned()
    }

    pub fn unenrolled_dead_hpas(&self) -> usize {
        let inventory = lock(&self.inventory);
        let counts = inventory.namespaces().map(|(name, namespace)| {
            let label = self.namespace_label(name);
            let is_overlooked = |hpa: &Hpa| {
                let workload = namespace.workload(&hpa.target);
                let label = label.as_ref().map(Option::as_deref);
                namespace.autoscalings_of(&hpa.target).is_empty()
                    && self.enrolment.could_enrol(hpa, workload.as_deref(), label)
            };
            namespace.hpas().filter(|hpa| hpa.is_dead() && is_overlooked(hpa)).count()
        });
        counts.sum()
    }

    /// Forgets the text of a history that a worker holds, as it would double the memory for it.
    pub fn drop_history(&self, object: &SidecarAwareAutoscaling) {
        let (namespace, name) = (object.namespace().unwrap_or_default(), object.name_any());
        if let Some(history) = lock(&self.inventory).history_mut(&namespace, &name) {
            *history = None;
        }
    }

    /// Leaves a history for the next worker of the object with this UID, unless a newer one has come.
    pub fn return_history(&self, key: &Key, uid: &str, text: String) {
        let mut inventory = lock(&self.inventory);
        let Some(namespace) = inventory.namespace(&key.namespace) else { return };
        let mut objects = namespace.autoscalings_of(&key.target).into_iter();
        let object = objects.find(|object| object.metadata.uid.as_deref() == Some(uid));
        let Some(name) = object.map(|object| object.name_any()) else { return };
        if let Some(history) = inventory.history_mut(&key.namespace, &name) {
            history.get_or_insert(text);
        }
    }

    pub fn keys(&self) -> Vec<Key> {
        let inventory = lock(&self.inventory);
        let keys = inventory.namespaces().flat_map(|(name, namespace)| {
            namespace.targets().into_iter().map(|target| Key { namespace: name.to_owned(), target })
        });
        keys.collect()
    }

    pub fn needs_worker(&self, key: &Key) -> bool {
        let inventory = lock(&self.inventory);
        let Some(namespace) = inventory.namespace(&key.namespace) else { return false };
        let objects = namespace.autoscalings_of(&key.target);
        if objects.is_empty() {
            let primary = namespace.primary_of(&key.target);
            let targets = [&key.target].into_iter().chain(&primary);
            targets.flat_map(|target| namespace.hpas_of(target)).any(|hpa| has_unfinished_work(hpa))
        } else {
            objects.iter().any(|object| self.is_claimed(object))
        }
    }

    /// Takes in what a write of ours returned, so that the next pass does not take the version
    /// before it, which the watch may still hold, for someone's revert.
    pub fn note(&self, object: Object) {
        let id = object.identity();
        if self.cached_version(object.kind(), &id).is_none_or(|cached| is_later(&id, &cached)) {
            self.insert(&id.namespace, object);
        }
    }

    pub fn forget(&self, kind: ObjectKind, namespace: &str, name: &str) {
        let affected = lock(&self.inventory).remove(kind, namespace, name);
        self.announce(namespace, affected);
    }

    fn cached_version(&self, kind: ObjectKind, id: &Identity) -> Option<String> {
        let inventory = lock(&self.inventory);
        inventory.namespace(&id.namespace)?.resource_version(kind, &id.name).map(str::to_owned)
    }

    fn announce(&self, namespace: &str, targets: BTreeSet<Ref>) {
        for target in targets {
            let _ = self.changes.send(Key { namespace: namespace.to_owned(), target });
        }
    }

    fn announce_all(&self) {
        self.keys().into_iter().for_each(|key| _ = self.changes.send(key));
    }

    async fn follow_version(self: Arc<Self>) {
        loop {
            let known = *self.rules.borrow();
            let rules = cluster::controller_rules(&self.client).await.unwrap_or_else(|error| {
                warn!(%error, "cannot read the cluster's version");
                // Metrics that work under the strictest rules work under all.
                known.unwrap_or(Rules::V1_32)
            });
            if self.rules.send_replace(Some(rules)) != Some(rules) {
                self.announce_all();
            }
            tokio::time::sleep(VERSION_INTERVAL).await;
        }
    }

    /// Nothing waits for this: where a namespace cannot be read, enrolment stays as it is.
    pub fn follow_namespaces(self: &Arc<Self>, interval: Duration) {
        for scope in &self.scopes {
            let changes = cluster::follow_namespaces(&self.client, scope.clone(), interval);
            self.supervisor.spawn("a watch", self.clone().note_namespaces(changes));
        }
    }

    async fn note_namespaces(
        self: Arc<Self>,
        mut changes: BoxStream<'static, cluster::Result<NamespaceChange>>,
    ) {
        let mut has_warned = false;
        while let Some(change) = changes.next().await {
            match change {
                Ok(NamespaceChange::Labelled(name, label)) => {
                    has_warned = false;
                    let old = lock(&self.namespace_labels).insert(name.clone(), label.clone());
                    if old != Some(label) {
                        let targets =
                            lock(&self.inventory).namespace(&name).map(Namespace::targets);
                        self.announce(&name, targets.unwrap_or_default());
                    }
                }
                Ok(NamespaceChange::Deleted(name)) => {
                    _ = lock(&self.namespace_labels).remove(&name)
                }
                Err(error) if error.code() == Some(410) || has_warned => {
                    debug!(%error, "reading namespaces again")
                }
                Err(error) => {
                    has_warned = true;
                    warn!(%error, "cannot read namespaces, so only labels on HPAs and workloads enrol");
                }
            }
        }
    }

    fn follow(self: &Arc<Self>, kind: ObjectKind) {
        if !self.unlisted.borrow().contains_key(&kind) {
            self.unlisted.send_modify(|unlisted| _ = unlisted.insert(kind, self.scopes.len()));
            for scope in &self.scopes {
                self.supervisor.spawn("a watch", self.clone().run(kind, scope.clone()));
            }
        }
    }

    /// A new list is applied in place, so the cache is never empty and never held twice.
    async fn run(self: Arc<Self>, kind: ObjectKind, scope: Option<String>) {
        let mut events = cluster::watch(&self.client, kind, scope.as_deref());
        let mut unseen = NamespacedNames::new();
        let mut is_first_list = true;
        while let Some(event) = events.next().await {
            let mut listed = false;
            match event {
                Ok(Event::Init) => unseen = self.names(kind, scope.as_deref()),
                Ok(Event::InitApply(watched)) => {
                    unseen.remove(&(watched.id.namespace.clone(), watched.id.name.clone()));
                    self.apply(kind, watched, true);
                }
                Ok(Event::InitDone) => {
                    for (namespace, name) in std::mem::take(&mut unseen) {
                        self.forget(kind, &namespace, &name);
                    }
                    listed = true;
                }
                Ok(Event::Apply(watched)) => self.apply(kind, watched, false),
                Ok(Event::Delete(Watched { id, .. })) => {
                    // What we have since created under that name is not what was deleted.
                    let cached = self.cached_version(kind, &id);
                    if cached.is_none_or(|cached| {
                        cached == id.resource_version || is_later(&id, &cached)
                    }) {
                        self.forget(kind, &id.namespace, &id.name);
                    }
                }
                // Without Argo's or KEDA's CRD there are no such objects. The watch goes on, in case it comes.
                Err(error) if error.code() == Some(404) && kind != ObjectKind::Autoscaling => {
                    listed = true
                }
                Err(error) if error.code() == Some(410) => debug!(?kind, "listing again"),
                Err(error) => warn!(%error, "cannot watch {}", cluster::resource_name(kind)),
            }
            if listed && std::mem::take(&mut is_first_list) {
                self.unlisted.send_modify(|unlisted| *unlisted.entry(kind).or_insert(1) -= 1);
                self.announce_all();
            }
        }
    }

    fn names(&self, kind: ObjectKind, scope: Option<&str>) -> NamespacedNames {
        let inventory = lock(&self.inventory);
        let in_scope =
            inventory.namespaces().filter(|(ns, _)| scope.is_none_or(|scope| scope == *ns));
        in_scope
            .flat_map(|(ns, objects)| {
                objects.names(kind).into_iter().map(|name| (ns.into(), name.into()))
            })
            .collect()
    }

    fn apply(self: &Arc<Self>, kind: ObjectKind, Watched { id, object }: Watched, from_list: bool) {
        let object = match object {
            // A Deployment's revisions are no targets, and outnumber everything but pods.
            Ok(Object::Workload(revision)) if revision.is_revision() => {
                return self.forget(kind, &id.namespace, &id.name);
            }
            Ok(object) => object,
            Err(error) => {
                warn!(%error, id.namespace, id.name, "skipping one of {}", cluster::resource_name(kind));
                return self.forget(kind, &id.namespace, &id.name);
            }
        };
        let referred_to = match &object {
            Object::Autoscaling(object) => kind_of(&(&object.spec.target_ref).into()),
            Object::Hpa(hpa) => kind_of(&hpa.target),
            Object::ScaledObject(object) => kind_of(&object.target),
            Object::Workload(workload) => workload.template_from.as_ref().and_then(kind_of),
            _ => None,
        };
        referred_to.into_iter().for_each(|kind| self.follow(kind));
        if !from_list {
            self.note(object);
        } else if self.cached_version(kind, &id).as_ref() != Some(&id.resource_version) {
            // After a restore of etcd, the right version may be a lower one.
            self.insert(&id.namespace, object);
        }
    }

    /// Keeps only the labels that we read.
    fn insert(&self, namespace: &str, mut object: Object) {
        if let Object::Autoscaling(object) = &mut object
            && let Some(labels) = &mut object.metadata.labels
        {
            let enrolled_by = labels.remove_entry(ENROLLED_BY_LABEL);
            *labels = self.enrolment.selector_labels(|key| labels.get(key).map(String::as_str));
            labels.extend(enrolled_by);
        }
        let affected = lock(&self.inventory).insert(object);
        self.announce(namespace, affected);
    }
}

fn kind_of(workload: &Ref) -> Option<ObjectKind> {
    WorkloadKind::named(&workload.kind).map(ObjectKind::Workload)
}

/// An HPA whose object is gone may be in the middle of a rename, or of our two-step write, or
/// still be held by the admission policy.
fn has_unfinished_work(hpa: &Hpa) -> bool {
    !hpa.generated
        && (hpa.our_managed_fields.is_some()
            || hpa.rewrite.is_some()
            || State::of(hpa).is_some_and(|state| state.is_transitional()))
}

/// Versions of one kind are ascending numbers on every etcd-backed server, and by contract from
/// Kubernetes 1.35. Any others are taken in the order they arrive.
fn is_later(id: &Identity, cached: &str) -> bool {
    let numbers = id.resource_version.parse::<u64>().ok().zip(cached.parse::<u64>().ok());
    numbers.is_none_or(|(arrived, cached)| arrived > cached)
}
