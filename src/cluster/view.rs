//! One read of a cluster for `audit`, `explain` and `generate`. It takes what it may, and notes
//! the rest as gaps.

use std::collections::HashSet;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, join, stream};
use kube::Client;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    Error, MetricsApi, Result, Watched, controller_rules, in_time, list_all, list_request,
    resource_name,
};
use crate::audit::{ClusterView, Gap, Origin, Quota, Vpa};
use crate::model::{Identity, Object, ObjectKind, Ref, UsageByNamespace, WorkloadKind};

const VPA_GROUP: &str = "autoscaling.k8s.io";
/// How often a request is sent again after a 429, and the longest wait for that in seconds.
const RETRIES: u32 = 2;
const LONGEST_WAIT: u32 = 5;
const CONCURRENT_SELECTORS: usize = 8;

/// Fails only if the HPAs cannot be listed.
pub async fn view(client: &Client, namespace: Option<&str>, origin: Origin) -> Result<ClusterView> {
    let list = |kind| patiently(move || list_all(client, kind, namespace));
    let (hpas, groups, rules) = join!(
        list(ObjectKind::Hpa),
        patiently(|| in_time(client.list_api_groups())),
        patiently(|| controller_rules(client)),
    );
    let (hpas, mut view) = (hpas?, ClusterView::new(origin));
    if hpas.is_empty() {
        return Ok(view);
    }
    view.rules = rules.unwrap_or_default();
    // Without rights, a kind that is not installed answers 403 and not 404.
    let serves = |group: &str| match &groups {
        Ok(served) => served.groups.iter().any(|served| served.name == group),
        Err(_) => true,
    };

    let targeted = targeted_kinds(&hpas);
    let kinds = kinds_to_list(&targeted, serves);
    let metrics = MetricsApi::new(client.clone());
    let (listed, usage, quotas, vpas) = join!(
        join_all(kinds.iter().map(|&kind| list(kind))),
        patiently(|| metrics.usage(namespace)),
        list_values(client, "/api/v1", "resourcequotas", namespace),
        async {
            let path = format!("/apis/{VPA_GROUP}/v1");
            match serves(VPA_GROUP) {
                true => list_values(client, &path, "verticalpodautoscalers", namespace).await,
                false => Ok(Vec::new()),
            }
        },
    );

    add_objects(&mut view, ObjectKind::Hpa, hpas);
    for (kind, objects) in kinds.into_iter().zip(listed) {
        // Other workloads are read only to point at when a reference has the wrong kind.
        let is_needed = !matches!(kind, ObjectKind::Workload(kind) if !targeted.contains(&kind));
        if objects.is_ok() || is_needed {
            let objects = or_gap(&mut view, Some(kind), &resource_name(kind), objects);
            add_objects(&mut view, kind, objects);
        }
    }
    for quota in readable::<Quota>(&mut view, "ResourceQuota", quotas) {
        view.surroundings_mut(&quota.metadata.namespace).quotas.push(quota);
    }
    for vpa in readable::<Vpa>(&mut view, "VerticalPodAutoscaler", vpas) {
        view.surroundings_mut(&vpa.metadata.namespace).add_vpa(vpa);
    }
    match usage {
        Ok(usage) => add_usage(&mut view, usage, &metrics).await,
        Err(error) => view.gaps.push(usage_gap(&error)),
    }
    Ok(view)
}

/// Waits out a 429. The client's own retries would also spend minutes on a 503.
async fn patiently<T, F: Future<Output = Result<T>>>(request: impl Fn() -> F) -> Result<T> {
    for _ in 0..RETRIES {
        let seconds = match request().await {
            Err(Error::Api(kube::Error::Api(status))) if status.code == 429 => {
                status.details.as_ref().map_or(1, |details| details.retry_after_seconds)
            }
            answer => return answer,
        };
        tokio::time::sleep(Duration::from_secs(seconds.clamp(1, LONGEST_WAIT).into())).await;
    }
    request().await
}

fn targeted_kinds(hpas: &[Watched]) -> HashSet<WorkloadKind> {
    let kind = |hpa: &Watched| match &hpa.object {
        Ok(Object::Hpa(hpa)) => WorkloadKind::named(&hpa.target.kind),
        _ => None,
    };
    let mut kinds: HashSet<_> = hpas.iter().filter_map(kind).collect();
    if kinds.contains(&WorkloadKind::Rollout) {
        // A `workloadRef` may hold its template.
        kinds.insert(WorkloadKind::Deployment);
    }
    kinds
}

fn kinds_to_list(
    targeted: &HashSet<WorkloadKind>,
    serves: impl Fn(&str) -> bool,
) -> Vec<ObjectKind> {
    let workloads = WorkloadKind::ALL.into_iter().filter(|kind| match kind {
        // Every Deployment keeps up to ten of them.
        WorkloadKind::ReplicaSet => targeted.contains(kind),
        kind => kind.is_built_in() || serves(kind.group()),
    });
    let ours = serves("sidecar-hpa.dev").then_some(ObjectKind::Autoscaling);
    workloads.map(ObjectKind::Workload).chain([ObjectKind::Pod]).chain(ours).collect()
}

fn add_objects(view: &mut ClusterView, kind: ObjectKind, objects: Vec<Watched>) {
    let kind = match kind {
        ObjectKind::Pod => "Pod",
        ObjectKind::Workload(kind) => kind.name(),
        ObjectKind::Hpa => "HorizontalPodAutoscaler",
        ObjectKind::ScaledObject => "ScaledObject",
        ObjectKind::Autoscaling => "SidecarAwareAutoscaling",
    };
    for Watched { id, object } in objects {
        match object {
            Ok(object) => view.inventory.load(object),
            Err(cause) => note_unreadable(view, kind, id, cause),
        }
    }
}

fn note_unreadable(view: &mut ClusterView, kind: &str, id: Identity, cause: String) {
    let (namespace, object) = (id.namespace, Ref::new(kind, id.name));
    view.surroundings_mut(&namespace).unread.insert(object.clone(), cause.clone());
    view.gaps.push(Gap::Unreadable { namespace, object, cause });
}

async fn add_usage(view: &mut ClusterView, usage: UsageByNamespace, metrics: &MetricsApi) {
    let UsageByNamespace(mut usage) = usage;
    // prometheus-adapter answers with no items where a whole namespace is too much for it.
    let unanswered = view.inventory.namespaces().filter(|(name, _)| !usage.contains_key(*name));
    let selectors = unanswered.flat_map(|(namespace, objects)| {
        let workloads = objects.hpas().filter_map(|hpa| objects.workload(&hpa.target));
        let running = workloads.filter(|w| !w.selector.is_empty() && w.desired_replicas() > 0);
        running.map(move |workload| (namespace, workload.scale_selector()))
    });
    let answers = stream::iter(Vec::from_iter(selectors))
        .map(async |(namespace, selector)| {
            (namespace, metrics.usage_of(namespace, &selector).await)
        })
        .buffer_unordered(CONCURRENT_SELECTORS);
    // After a failure the rest would most likely fail too, each after its own timeout.
    let mut answers = Box::pin(answers);
    while let Some((namespace, Ok(samples))) = answers.next().await {
        usage.entry(namespace.into()).or_default().extend(samples);
    }
    drop(answers);
    for name in Vec::from_iter(view.inventory.namespaces().map(|(name, _)| name.to_owned())) {
        view.surroundings_mut(&name).usage = Some(usage.remove(&*name).unwrap_or_default());
    }
}

fn usage_gap(error: &Error) -> Gap {
    let unlisted =
        |failure| Gap::Objects { kind: None, resource: "pods.metrics.k8s.io".into(), failure };
    match error.code() {
        Some(403) => unlisted(None),
        // It is this client that is throttled, which says nothing about the HPA controller.
        Some(429) => unlisted(Some(error.to_string())),
        Some(404) => Gap::MetricsDown { cause: "metrics.k8s.io is not installed".into() },
        _ => Gap::MetricsDown { cause: error.to_string() },
    }
}

fn or_gap<T>(
    view: &mut ClusterView,
    kind: Option<ObjectKind>,
    resource: &str,
    listed: Result<Vec<T>>,
) -> Vec<T> {
    listed.unwrap_or_else(|error| {
        let failure = match error.code() {
            Some(404) => return Vec::new(),
            Some(403) => None,
            _ => Some(error.to_string()),
        };
        view.gaps.push(Gap::Objects { kind, resource: resource.into(), failure });
        Vec::new()
    })
}

/// For the kinds of which there are few.
async fn list_values(
    client: &Client,
    group_path: &str,
    plural: &str,
    namespace: Option<&str>,
) -> Result<Vec<Value>> {
    #[derive(Deserialize)]
    struct List {
        items: Vec<Value>,
    }
    let request = || async {
        in_time(client.request::<List>(list_request(group_path, plural, namespace)?)).await
    };
    Ok(patiently(request).await?.items)
}

fn readable<T: DeserializeOwned>(
    view: &mut ClusterView,
    kind: &str,
    listed: Result<Vec<Value>>,
) -> Vec<T> {
    let mut objects = Vec::new();
    for item in or_gap(view, None, &format!("{}s", kind.to_lowercase()), listed) {
        match T::deserialize(&item) {
            Ok(object) => objects.push(object),
            Err(cause) => {
                let id = Identity::deserialize(&item["metadata"]).unwrap_or_default();
                note_unreadable(view, kind, id, cause.to_string());
            }
        }
    }
    objects
}
