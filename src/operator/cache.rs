//! Keeps the inventory current with watches, and tells which targets each change affects.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use kube::Client;
use kube::runtime::watcher::Event;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tracing::{debug, warn};

use super::supervisor::{Supervisor, lock};
use crate::cluster::{self, Watched};
use crate::model::formula::Rules;
use crate::model::{Hpa, Identity, Inventory, Object, ObjectKind, Ref, WorkloadKind};
use crate::plan::{Snapshot, State};

/// ReplicaSets and Rollouts are watched only once a target calls for them: the first are many, and
/// the second may not exist.
pub const EAGER_KINDS: [ObjectKind; 5] = [
    ObjectKind::Autoscaling,
    ObjectKind::Hpa,
    ObjectKind::Pod,
    ObjectKind::Workload(WorkloadKind::Deployment),
    ObjectKind::Workload(WorkloadKind::StatefulSet),
];

/// A control plane is upgraded under a running operator.
const VERSION_INTERVAL: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub namespace: String,
    pub target: Ref,
}

/// What one watch per scope delivers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Feed {
    Objects(ObjectKind),
    /// Which of our objects match `--selector`. All of them are cached, so that an instance never
    /// takes another's HPA for abandoned, nor overlooks an older object on the same target.
    Claims,
}

type Names = HashSet<(String, String)>;

pub struct Cache {
    client: Client,
    scopes: Vec<Option<String>>,
    selector: Option<String>,
    inventory: Mutex<Inventory>,
    claims: Mutex<Names>,
    /// For each feed that has been started, how many scopes have yet to be listed once.
    unlisted: watch::Sender<HashMap<Feed, usize>>,
    /// `None` until the API server has been asked for its version.
    rules: watch::Sender<Option<Rules>>,
    changes: UnboundedSender<Key>,
    supervisor: Supervisor,
}

impl Cache {
    pub fn start(
        client: Client,
        scopes: Vec<Option<String>>,
        selector: Option<String>,
        supervisor: Supervisor,
    ) -> (Arc<Self>, UnboundedReceiver<Key>) {
        let (changes, receiver) = unbounded_channel();
        let claims = selector.is_some().then_some(Feed::Claims);
        let cache = Arc::new(Self {
            client,
            scopes,
            selector,
            inventory: Mutex::default(),
            claims: Mutex::default(),
            unlisted: watch::Sender::default(),
            rules: watch::Sender::default(),
            changes,
            supervisor,
        });
        cache
            .supervisor
            .spawn("the check of the cluster's version", cache.clone().follow_version());
        EAGER_KINDS
            .map(Feed::Objects)
            .into_iter()
            .chain(claims)
            .for_each(|feed| cache.follow(feed));
        (cache, receiver)
    }

    pub fn is_warm(&self) -> bool {
        all_eager_listed(&self.unlisted.borrow()) && self.rules.borrow().is_some()
    }

    pub async fn warm(&self) {
        let _ = self.unlisted.subscribe().wait_for(all_eager_listed).await;
        let _ = self.rules.subscribe().wait_for(Option::is_some).await;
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
        let is_listed = |feed| self.unlisted.borrow().get(&feed) == Some(&0);
        let listed = [&key.target].into_iter().chain(lender).filter_map(feed_of).all(is_listed);
        listed.then_some(snapshot)
    }

    /// Whether this instance looks after our object of this name.
    pub fn is_claimed(&self, namespace: &str, name: &str) -> bool {
        self.selector.is_none() || lock(&self.claims).contains(&(namespace.into(), name.into()))
    }

    /// Every target that has an HPA or an object of ours.
    pub fn keys(&self) -> HashSet<Key> {
        let inventory = lock(&self.inventory);
        let keys = inventory.namespaces().flat_map(|(name, namespace)| {
            let of_objects =
                namespace.autoscalings().map(|object| Ref::from(&object.spec.target_ref));
            let targets = of_objects.chain(namespace.hpas().map(|hpa| hpa.target.clone()));
            targets.map(|target| Key { namespace: name.to_owned(), target })
        });
        keys.collect()
    }

    pub fn needs_worker(&self, key: &Key) -> bool {
        let inventory = lock(&self.inventory);
        let Some(namespace) = inventory.namespace(&key.namespace) else { return false };
        let objects = namespace.autoscalings_of(&key.target);
        let mut names = objects.iter().filter_map(|object| object.metadata.name.as_deref());
        if objects.is_empty() {
            namespace.hpas_of(&key.target).any(|hpa| has_unfinished_work(hpa))
        } else {
            names.any(|name| self.is_claimed(&key.namespace, name))
        }
    }

    /// Takes in what a write of ours returned, so that the next pass does not take the version
    /// before it, which the watch may still hold, for someone's revert.
    pub fn note(&self, object: Object) {
        let id = object.identity();
        if self.cached_version(object.kind(), &id).is_none_or(|cached| is_later(&id, &cached)) {
            let affected = lock(&self.inventory).insert(object);
            self.announce(&id.namespace, affected);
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

    fn follow(self: &Arc<Self>, feed: Feed) {
        if !self.unlisted.borrow().contains_key(&feed) {
            self.unlisted.send_modify(|unlisted| _ = unlisted.insert(feed, self.scopes.len()));
            for scope in &self.scopes {
                self.supervisor.spawn("a watch", self.clone().run(feed, scope.clone()));
            }
        }
    }

    /// A new list is applied in place, so the cache is never empty and never held twice.
    async fn run(self: Arc<Self>, feed: Feed, scope: Option<String>) {
        let (kind, selector) = match feed {
            Feed::Objects(kind) => (kind, None),
            Feed::Claims => (ObjectKind::Autoscaling, self.selector.as_deref()),
        };
        let mut events = cluster::watch(&self.client, kind, scope.as_deref(), selector);
        let mut unseen = Names::new();
        let mut is_first_list = true;
        while let Some(event) = events.next().await {
            let mut listed = false;
            match event {
                Ok(Event::Init) => unseen = self.names(feed, scope.as_deref()),
                Ok(Event::InitApply(watched)) => {
                    unseen.remove(&(watched.id.namespace.clone(), watched.id.name.clone()));
                    self.apply(feed, watched, true);
                }
                Ok(Event::InitDone) => {
                    std::mem::take(&mut unseen)
                        .iter()
                        .for_each(|(ns, name)| self.delete(feed, ns, name));
                    listed = true;
                }
                Ok(Event::Apply(watched)) => self.apply(feed, watched, false),
                Ok(Event::Delete(Watched { id, .. })) => {
                    // What we have since created under that name is not what was deleted.
                    let cached = self.cached_version(kind, &id);
                    if feed == Feed::Claims
                        || cached.is_none_or(|cached| {
                            cached == id.resource_version || is_later(&id, &cached)
                        })
                    {
                        self.delete(feed, &id.namespace, &id.name);
                    }
                }
                // Without Argo's CRD there are no Rollouts. The watch goes on, in case it comes.
                Err(error) if error.code() == Some(404) && !EAGER_KINDS.contains(&kind) => {
                    listed = true
                }
                Err(error) if error.code() == Some(410) => debug!(?kind, "listing again"),
                Err(error) => warn!(%error, "cannot watch {}", cluster::resource_name(kind)),
            }
            if listed && std::mem::take(&mut is_first_list) {
                self.unlisted.send_modify(|unlisted| *unlisted.entry(feed).or_insert(1) -= 1);
                self.announce_all();
            }
        }
    }

    fn names(&self, feed: Feed, scope: Option<&str>) -> Names {
        let mut names = match feed {
            Feed::Claims => lock(&self.claims).clone(),
            Feed::Objects(kind) => (lock(&self.inventory).namespaces())
                .flat_map(|(ns, objects)| {
                    objects.names(kind).into_iter().map(|name| (ns.into(), name.into()))
                })
                .collect(),
        };
        names.retain(|(namespace, _)| scope.is_none_or(|scope| scope == namespace));
        names
    }

    fn apply(self: &Arc<Self>, feed: Feed, Watched { id, object }: Watched, from_list: bool) {
        let Feed::Objects(kind) = feed else { return self.claim(id.namespace, id.name, true) };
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
            Object::Autoscaling(object) => feed_of(&(&object.spec.target_ref).into()),
            Object::Hpa(hpa) if hpa.state.is_some() => feed_of(&hpa.target),
            Object::Workload(workload) => workload.template_from.as_ref().and_then(feed_of),
            _ => None,
        };
        referred_to.into_iter().for_each(|feed| self.follow(feed));
        if !from_list {
            self.note(object);
        } else if self.cached_version(kind, &id).as_ref() != Some(&id.resource_version) {
            // After a restore of etcd, the right version may be a lower one.
            let affected = lock(&self.inventory).insert(object);
            self.announce(&id.namespace, affected);
        }
    }

    fn delete(&self, feed: Feed, namespace: &str, name: &str) {
        match feed {
            Feed::Objects(kind) => self.forget(kind, namespace, name),
            Feed::Claims => self.claim(namespace.into(), name.into(), false),
        }
    }

    fn claim(&self, namespace: String, name: String, claimed: bool) {
        let object = lock(&self.inventory)
            .namespace(&namespace)
            .and_then(|ns| ns.autoscaling(&name).cloned());
        self.announce(
            &namespace,
            object.iter().map(|object| (&object.spec.target_ref).into()).collect(),
        );
        let mut claims = lock(&self.claims);
        if claimed {
            claims.insert((namespace, name))
        } else {
            claims.remove(&(namespace, name))
        };
    }
}

fn feed_of(workload: &Ref) -> Option<Feed> {
    Some(Feed::Objects(ObjectKind::Workload(WorkloadKind::named(&workload.kind)?)))
}

fn all_eager_listed(unlisted: &HashMap<Feed, usize>) -> bool {
    let is_lazy = |feed: &Feed| matches!(feed, Feed::Objects(kind) if !EAGER_KINDS.contains(kind));
    unlisted.iter().all(|(feed, scopes)| *scopes == 0 || is_lazy(feed))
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
