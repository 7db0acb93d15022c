//! The requests that change an HPA or one of our objects. Most return the object as stored.

use std::collections::BTreeMap;

use kube::api::{Api, DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::Request;
use kube::{Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::objects::{Lenient, api, get_json};
use super::ownership::Applied;
use super::{Result, in_time};
use crate::api::{
    HpaTemplate, MANAGED_BY_LABEL, MANAGER, Metric, Mode, STATE_ANNOTATION,
    SidecarAwareAutoscaling, Status,
};
use crate::model::{Behavior, Hpa, Labels, Object, ObjectKind, Workload, with_default_rules};

/// Tells the admission policy which of our metrics stand for the declared ones.
const REWRITE_ANNOTATION: &str = "sidecar-hpa.dev/rewrite";
/// What `spec.metrics` is called in `autoscaling/v2` and in `v1`.
const METRICS_FIELDS: [&str; 2] = ["metrics", "targetCPUUtilizationPercentage"];

/// The object that a workload's metrics are written to.
#[derive(Clone, Copy)]
pub enum Destination<'a> {
    /// The user's HPA.
    Hpa(&'a Hpa),
    /// The HPA of an `hpaTemplate`.
    Generated {
        owner: &'a SidecarAwareAutoscaling,
        template: &'a HpaTemplate,
        workload: &'a Workload,
        existing: Option<&'a Hpa>,
    },
}

impl<'a> Destination<'a> {
    pub fn kind(self) -> ObjectKind {
        ObjectKind::Hpa
    }

    pub fn name(self) -> &'a str {
        match self {
            Self::Hpa(hpa) => &hpa.id.name,
            Self::Generated { owner, .. } => owner.metadata.name.as_deref().unwrap_or_default(),
        }
    }
}

/// Our annotations as they are to be. `None` removes one.
#[derive(Clone, Copy, Default)]
pub struct Annotations<'a> {
    pub state: Option<&'a str>,
    /// For the admission policy, and so only for a user's HPA.
    pub rewrite: Option<&'a str>,
}

impl<'a> Annotations<'a> {
    fn by_key(self) -> BTreeMap<&'static str, Option<&'a str>> {
        [(STATE_ANNOTATION, self.state), (REWRITE_ANNOTATION, self.rewrite)].into()
    }
}

/// Sets the metrics and our annotations in one step, and fails if the object has changed meanwhile.
pub async fn write_metrics(
    client: &Client,
    destination: Destination<'_>,
    metrics: &[Metric],
    annotations: Annotations<'_>,
) -> Result<Object> {
    let written = match destination {
        Destination::Hpa(hpa) => patch_metrics(client, hpa, metrics, annotations).await?,
        Destination::Generated { owner, template, workload, existing } => {
            let state = annotations.state;
            write_generated(client, (owner, template), (workload, existing), metrics, state).await?
        }
    };
    Ok(written.into())
}

/// Writes a user's HPA so that their next server-side apply has no conflict. If the HPA that comes
/// back still has fields of ours, the caller must [`give_up_fields`].
pub async fn patch_metrics(
    client: &Client,
    hpa: &Hpa,
    metrics: &[Metric],
    annotations: Annotations<'_>,
) -> Result<Hpa> {
    let changes_metrics = metrics != hpa.metrics;
    if changes_metrics && hpa.metrics_are_applied {
        // The owner's fields are read only now, so that the cache need not hold them.
        let whole = get_json(client, ObjectKind::Hpa, &hpa.id).await?;
        if let Some(applied) = Applied::sole_owner(&whole, &METRICS_FIELDS) {
            return apply_as_owner(client, hpa, applied, metrics, annotations).await;
        }
    }
    let mut patch = annotating(hpa, json!(annotations.by_key()));
    if changes_metrics {
        patch["spec"] = json!({"metrics": metrics});
    }
    let written = patch_hpa(client, hpa, Patch::Merge(patch)).await?;
    match written.our_managed_fields {
        Some(entry) => Ok(give_up_fields(client, &written, entry).await.unwrap_or(written)),
        None => Ok(written),
    }
}

/// The owner's next apply removes our annotations along with our metrics. Status has a copy of the state.
async fn apply_as_owner(
    client: &Client,
    hpa: &Hpa,
    mut applied: Applied,
    metrics: &[Metric],
    annotations: Annotations<'_>,
) -> Result<Hpa> {
    let mut id = hpa.id.clone();
    if annotations.rewrite.is_none() && hpa.rewrite.is_some() {
        // While it is there, the admission policy would take an undo for the owner's own revert.
        let patch = annotating(hpa, json!({REWRITE_ANNOTATION: null}));
        id = patch_hpa(client, hpa, Patch::Merge(patch)).await?.id;
    }
    applied.object["spec"]["metrics"] = json!(metrics);
    applied.annotate(annotations.by_key());
    let written = applied.send::<Hpa>(client, ObjectKind::Hpa, &id, &hpa.uid).await?.into_hpa()?;
    if annotations.state.is_none() && written.state.is_some() {
        // An apply removes only what its manager owned.
        let patch = json!({"metadata": {"uid": hpa.uid, "annotations": {STATE_ANNOTATION: null}}});
        return patch_hpa(client, hpa, Patch::Merge(patch)).await;
    }
    Ok(written)
}

fn annotating(hpa: &Hpa, annotations: Value) -> Value {
    json!({"metadata": {"resourceVersion": hpa.id.resource_version, "annotations": annotations}})
}

/// Removes our entry from `managedFields`. While we own `spec.metrics`, the user's next
/// server-side apply, as by Helm 4, fails with a conflict. A patch cannot disown what it changes,
/// so this takes a request of its own.
pub async fn give_up_fields(client: &Client, hpa: &Hpa, entry: usize) -> Result<Hpa> {
    let path = format!("/metadata/managedFields/{entry}");
    let operations = json!([
        {"op": "test", "path": format!("{path}/manager"), "value": MANAGER},
        {"op": "remove", "path": path},
    ]);
    patch_hpa(client, hpa, Patch::Json(serde_json::from_value(operations)?)).await
}

/// Creates the HPA of an `hpaTemplate`, or brings the existing one back to it.
async fn write_generated(
    client: &Client,
    (owner, template): (&SidecarAwareAutoscaling, &HpaTemplate),
    (workload, existing): (&Workload, Option<&Hpa>),
    metrics: &[Metric],
    annotation: Option<&str>,
) -> Result<Hpa> {
    let mut hpa = json!({
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {
            "name": owner.metadata.name,
            "labels": {MANAGED_BY_LABEL: MANAGER},
            "annotations": {STATE_ANNOTATION: annotation},
            "ownerReferences": [owner.controller_owner_ref(&()).map(|mut reference| {
                // Blocking would need the right to update our object's finalizers.
                reference.block_owner_deletion = None;
                reference
            })],
        },
        "spec": {
            "scaleTargetRef": {
                "apiVersion": workload.kind.api_version(),
                "kind": workload.kind.name(),
                "name": workload.id.name,
            },
            "minReplicas": template.min_replicas,
            "maxReplicas": template.max_replicas,
            "behavior": template.behavior.as_deref().map(replacing_behavior),
            "metrics": metrics,
        },
    });
    if let Some(existing) = existing {
        hpa["metadata"]["resourceVersion"] = json!(existing.id.resource_version);
        return patch_hpa(client, existing, Patch::Merge(hpa)).await;
    }
    if annotation.is_none() {
        hpa["metadata"]["annotations"] = Value::Null;
    }
    create::<Hpa>(client, ObjectKind::Hpa, Some(&workload.id.namespace), &hpa).await?.into_hpa()
}

/// A merge patch keeps what it does not mention, so the fields without a default are spelt out.
fn replacing_behavior(behavior: &Behavior) -> Value {
    let mut behavior = json!(with_default_rules(behavior));
    for direction in ["scaleUp", "scaleDown"] {
        for field in ["stabilizationWindowSeconds", "tolerance"] {
            behavior[direction][field] = behavior[direction][field].take();
        }
    }
    behavior
}

/// Replaces the status whole, unless the object has been deleted and made anew.
pub async fn write_status(
    client: &Client,
    object: &SidecarAwareAutoscaling,
    status: &Status,
) -> Result<Object> {
    let operations = json!([
        {"op": "test", "path": "/metadata/uid", "value": object.metadata.uid},
        {"op": "add", "path": "/status", "value": status},
    ]);
    let patch = Patch::<()>::Json(serde_json::from_value(operations)?);
    in_time(peers_of(client, object).patch_status(&object.name_any(), &as_us(), &patch))
        .await?
        .into_object()
}

pub async fn create_autoscaling(
    client: &Client,
    object: &SidecarAwareAutoscaling,
) -> Result<Object> {
    let namespace = object.metadata.namespace.as_deref();
    create::<SidecarAwareAutoscaling>(client, ObjectKind::Autoscaling, namespace, object)
        .await?
        .into_object()
}

/// Fails if the object has changed meanwhile, as a user may have made it their own.
pub async fn set_mode(
    client: &Client,
    object: &SidecarAwareAutoscaling,
    mode: Mode,
    labels: &Labels,
) -> Result<Object> {
    let patch = Patch::Merge(json!({
        "metadata": {"resourceVersion": object.metadata.resource_version, "labels": labels},
        "spec": {"mode": mode},
    }));
    in_time(peers_of(client, object).patch(&object.name_any(), &as_us(), &patch))
        .await?
        .into_object()
}

/// Fails if the object has changed meanwhile.
pub async fn delete_autoscaling(client: &Client, object: &SidecarAwareAutoscaling) -> Result<()> {
    let preconditions =
        Preconditions { uid: object.uid(), resource_version: object.resource_version() };
    let params = DeleteParams::default().preconditions(preconditions);
    let request = Request::new(peers_of(client, object).resource_url())
        .delete(&object.name_any(), &params)?;
    in_time(client.request_text(request)).await.map(drop)
}

fn peers_of(
    client: &Client,
    object: &SidecarAwareAutoscaling,
) -> Api<Lenient<SidecarAwareAutoscaling>> {
    api(client, ObjectKind::Autoscaling, object.metadata.namespace.as_deref())
}

async fn create<T: DeserializeOwned + Into<Object>>(
    client: &Client,
    kind: ObjectKind,
    namespace: Option<&str>,
    object: &impl Serialize,
) -> Result<Lenient<T>> {
    let objects = Request::new(api::<T>(client, kind, namespace).resource_url());
    let params = PostParams { field_manager: Some(MANAGER.into()), ..Default::default() };
    in_time(client.request(objects.create(&params, serde_json::to_vec(object)?)?)).await
}

async fn patch_hpa(client: &Client, hpa: &Hpa, patch: Patch<Value>) -> Result<Hpa> {
    let hpas = api::<Hpa>(client, ObjectKind::Hpa, Some(&hpa.id.namespace));
    in_time(hpas.patch(&hpa.id.name, &as_us(), &patch)).await?.into_hpa()
}

fn as_us() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.into()), ..Default::default() }
}
