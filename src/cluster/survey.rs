//! One read of a cluster for `audit`, `explain` and `generate`. It takes what it may, and notes
//! the rest as gaps.

use std::collections::HashSet;

use futures::future::join_all;
use futures::join;
use kube::Client;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{MetricsApi, Result, in_time, list, list_request, resource_name};
use crate::audit::{Gap, Origin, Quota, Survey, Vpa};
use crate::model::formula::Rules;
use crate::model::{Object, ObjectKind, UsageByNamespace, WorkloadKind};

const VPA_GROUP: &str = "autoscaling.k8s.io";

/// Fails only if the HPAs cannot be listed.
pub async fn survey(client: &Client, namespace: Option<&str>, origin: Origin) -> Result<Survey> {
    let (hpas, groups, version) = join!(
        list(client, ObjectKind::Hpa, namespace),
        in_time(client.list_api_groups()),
        in_time(client.apiserver_version()),
    );
    let (hpas, mut survey) = (hpas?, Survey::new(origin));
    if hpas.is_empty() {
        return Ok(survey);
    }
    // Managed clusters report a minor version such as `32+`.
    let minor = version.ok().and_then(|version| version.minor.trim_end_matches('+').parse().ok());
    survey.rules = minor.map(Rules::of_minor).unwrap_or_default();
    // Without rights, a kind that is not installed answers 403 and not 404.
    let serves = |group: &str| match &groups {
        Ok(served) => served.groups.iter().any(|served| served.name == group),
        Err(_) => true,
    };

    let targeted = targeted_kinds(&hpas);
    let kinds = kinds_to_list(&targeted, serves);
    let metrics = MetricsApi::new(client.clone());
    let (listed, usage, quotas, vpas) = join!(
        join_all(kinds.iter().map(|&kind| list(client, kind, namespace))),
        metrics.usage(namespace),
        list_as::<Quota>(client, "/api/v1", "resourcequotas", namespace),
        async {
            let path = format!("/apis/{VPA_GROUP}/v1");
            match serves(VPA_GROUP) {
                true => list_as::<Vpa>(client, &path, "verticalpodautoscalers", namespace).await,
                false => Ok(Vec::new()),
            }
        },
    );

    hpas.into_iter().for_each(|hpa| _ = survey.inventory.insert(hpa));
    for (kind, objects) in kinds.into_iter().zip(listed) {
        // Other workloads are read only to point at when a reference has the wrong kind.
        let is_needed = !matches!(kind, ObjectKind::Workload(kind) if !targeted.contains(&kind));
        if objects.is_ok() || is_needed {
            for object in or_gap(&mut survey, Some(kind), &resource_name(kind), objects) {
                survey.inventory.insert(object);
            }
        }
    }
    for quota in or_gap(&mut survey, None, "resourcequotas", quotas) {
        survey.surroundings_mut(&quota.metadata.namespace).quotas.push(quota);
    }
    for vpa in or_gap(&mut survey, None, "verticalpodautoscalers", vpas) {
        survey.surroundings_mut(&vpa.metadata.namespace).add_vpa(vpa);
    }
    match usage {
        Ok(UsageByNamespace(mut usage)) => {
            let names =
                Vec::from_iter(survey.inventory.namespaces().map(|(name, _)| name.to_owned()));
            for name in names {
                survey.surroundings_mut(&name).usage =
                    Some(usage.remove(name.as_str()).unwrap_or_default());
            }
        }
        Err(error) => survey.gaps.push(match error.code() {
            Some(403) => {
                Gap::Objects { kind: None, resource: "pods.metrics.k8s.io".into(), failure: None }
            }
            Some(404) => Gap::MetricsDown { cause: "metrics.k8s.io is not installed".into() },
            _ => Gap::MetricsDown { cause: error.to_string() },
        }),
    }
    Ok(survey)
}

fn targeted_kinds(hpas: &[Object]) -> HashSet<WorkloadKind> {
    let kind = |object: &Object| match object {
        Object::Hpa(hpa) => WorkloadKind::named(&hpa.target.kind),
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

fn or_gap<T>(
    survey: &mut Survey,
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
        survey.gaps.push(Gap::Objects { kind, resource: resource.into(), failure });
        Vec::new()
    })
}

/// For the kinds of which there are few. An object that cannot be read is left out.
async fn list_as<T: DeserializeOwned>(
    client: &Client,
    group_path: &str,
    plural: &str,
    namespace: Option<&str>,
) -> Result<Vec<T>> {
    #[derive(Deserialize)]
    struct List {
        items: Vec<Value>,
    }
    let list: List = in_time(client.request(list_request(group_path, plural, namespace)?)).await?;
    Ok(list.items.iter().filter_map(|item| T::deserialize(item).ok()).collect())
}
