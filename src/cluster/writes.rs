//! The requests that change an HPA or one of our objects. Most return the object as stored.

use kube::api::{DeleteParams, Patch, Preconditions};
use kube::{Client, Resource, ResourceExt};
use serde_json::{Value, json};

use super::objects::{as_us, create, patch, requests, send};
use super::users_objects::{AnnotationUpdate, write_hpa, write_scaled_object};
use super::{Result, in_time};
use crate::api::{
    HpaTemplate, MANAGED_BY_LABEL, MANAGER, Metric, Mode, STATE_ANNOTATION,
    SidecarAwareAutoscaling, Status,
};
use crate::model::{
    Behavior, Hpa, Labels, Object, ObjectKind, ScaledObject, Workload, with_default_rules,
};
use crate::plan::Snapshot;

/// The object that a workload's metrics are written to.
#[derive(Clone, Copy)]
pub enum Destination<'a> {
    /// The user's HPA.
    Hpa(&'a Hpa),
    /// KEDA undoes a change to its HPA, and makes the HPA anew from this.
    ScaledObject(&'a ScaledObject),
    /// The HPA of an `hpaTemplate`.
    Generated {
        owner: &'a SidecarAwareAutoscaling,
        template: &'a HpaTemplate,
        workload: &'a Workload,
        existing: Option<&'a Hpa>,
    },
}

impl<'a> Destination<'a> {
    /// Where the operator writes a target's metrics.
    pub fn of(snapshot: &'a Snapshot) -> Option<Self> {
        let existing = snapshot.managed_hpa().ok()?.map(|hpa| &**hpa);
        if let Some(owner) = snapshot.autoscaling.as_deref()
            && let Some(template) = &owner.spec.hpa_template
        {
            let workload = snapshot.workload.as_deref()?;
            return Some(Self::Generated { owner, template, workload, existing });
        }
        existing.map(|hpa| Self::behind(hpa, snapshot))
    }

    /// The object that one of a snapshot's HPAs takes its metrics from.
    pub fn behind(hpa: &'a Hpa, snapshot: &'a Snapshot) -> Self {
        snapshot.scaled_object.as_deref().map_or(Self::Hpa(hpa), Self::ScaledObject)
    }

    /// Its kind, namespace and name.
    pub fn address(self) -> (ObjectKind, &'a str, &'a str) {
        match self {
            Self::Hpa(Hpa { id, .. }) => (ObjectKind::Hpa, &id.namespace, &id.name),
            Self::ScaledObject(ScaledObject { id, .. }) => {
                (ObjectKind::ScaledObject, &id.namespace, &id.name)
            }
            Self::Generated { owner, workload, .. } => {
                let name = owner.metadata.name.as_deref().unwrap_or_default();
                (ObjectKind::Hpa, &workload.id.namespace, name)
            }
        }
    }
}

/// Sets the metrics and our annotations in one step, and fails if the object has changed meanwhile.
/// If a user's object comes back with fields of ours, the caller must give them up.
pub async fn write_metrics(
    client: &Client,
    destination: Destination<'_>,
    metrics: &[Metric],
    annotations: AnnotationUpdate<'_>,
) -> Result<Object> {
    let state = annotations.state;
    match destination {
        Destination::Hpa(hpa) => write_hpa(client, hpa, metrics, annotations).await,
        Destination::ScaledObject(object) => {
            write_scaled_object(client, object, metrics, state).await
        }
        Destination::Generated { owner, template, workload, existing } => {
            write_generated(client, (owner, template), (workload, existing), metrics, state).await
        }
    }
}

/// Creates the HPA of an `hpaTemplate`, or brings the existing one back to it.
async fn write_generated(
    client: &Client,
    (owner, template): (&SidecarAwareAutoscaling, &HpaTemplate),
    (workload, existing): (&Workload, Option<&Hpa>),
    metrics: &[Metric],
    annotation: Option<&str>,
) -> Result<Object> {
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
        return patch(client, ObjectKind::Hpa, &existing.id, &as_us(), Patch::Merge(hpa)).await;
    }
    if annotation.is_none() {
        hpa["metadata"]["annotations"] = Value::Null;
    }
    create(client, ObjectKind::Hpa, &workload.id.namespace, &hpa).await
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
    let operations = Patch::<Value>::Json(serde_json::from_value(operations)?);
    let (kind, id) = (ObjectKind::Autoscaling, object.identity());
    let request = requests(kind, &id.namespace).patch_subresource(
        "status",
        &id.name,
        &as_us(),
        &operations,
    )?;
    send(client, kind, request).await
}

pub async fn create_autoscaling(
    client: &Client,
    object: &SidecarAwareAutoscaling,
) -> Result<Object> {
    create(client, ObjectKind::Autoscaling, &object.identity().namespace, &json!(object)).await
}

/// Fails if the object has changed meanwhile, as a user may have made it their own.
pub async fn set_mode(
    client: &Client,
    object: &SidecarAwareAutoscaling,
    mode: Mode,
    labels: &Labels,
) -> Result<Object> {
    let id = object.identity();
    let metadata = json!({"resourceVersion": id.resource_version, "labels": labels});
    let body = Patch::Merge(json!({"metadata": metadata, "spec": {"mode": mode}}));
    patch(client, ObjectKind::Autoscaling, &id, &as_us(), body).await
}

/// Fails if the object has changed meanwhile.
pub async fn delete_autoscaling(client: &Client, object: &SidecarAwareAutoscaling) -> Result<()> {
    let id = object.identity();
    let preconditions =
        Preconditions { uid: object.uid(), resource_version: Some(id.resource_version) };
    let params = DeleteParams::default().preconditions(preconditions);
    let request = requests(ObjectKind::Autoscaling, &id.namespace).delete(&id.name, &params)?;
    in_time(client.request_text(request)).await.map(drop)
}
