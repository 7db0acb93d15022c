//! Writes to an HPA or a ScaledObject that belongs to the user, made so that their next server-side
//! apply has no conflict.

use kube::Client;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use super::Result;
use super::objects::{as_us, get_json, patch};
use super::ownership::Applied;
use crate::api::{MANAGER, Metric, STATE_ANNOTATION, same_metrics};
use crate::model::{Hpa, Identity, Object, ObjectKind, ScaledObject, triggers_for};

/// Tells the admission policy which of our metrics stand for the declared ones.
const REWRITE_ANNOTATION: &str = "sidecar-hpa.dev/rewrite";

/// Our annotations as they are to be. `None` removes one.
#[derive(Clone, Copy, Default)]
pub struct AnnotationUpdate<'a> {
    pub state: Option<&'a str>,
    /// For the admission policy, and so only for a user's HPA.
    pub rewrite: Option<&'a str>,
}

/// One version of a user's object.
struct Version<'a> {
    kind: ObjectKind,
    id: &'a Identity,
    uid: &'a str,
    has_rewrite: bool,
}

/// A new value for a field of `spec`, and the apply that owns that field.
struct FieldChange {
    name: &'static str,
    value: Value,
    owner: Option<Applied>,
}

pub(super) async fn write_hpa(
    client: &Client,
    hpa: &Hpa,
    metrics: &[Metric],
    annotations: AnnotationUpdate<'_>,
) -> Result<Object> {
    let (kind, id) = (ObjectKind::Hpa, &hpa.id);
    let mut change = None;
    if metrics != hpa.metrics {
        let mut owner = None;
        if hpa.metrics_are_applied {
            // The owner's fields are read only now, so that the cache need not hold them.
            let names_in_v2_and_v1 = ["metrics", "targetCPUUtilizationPercentage"];
            owner = Applied::sole_owner(&get_json(client, kind, id).await?, &names_in_v2_and_v1);
        }
        change = Some(FieldChange { name: "metrics", value: json!(metrics), owner });
    }
    let version = Version { kind, id, uid: &hpa.uid, has_rewrite: hpa.rewrite.is_some() };
    write(client, version, change, annotations).await
}

pub(super) async fn write_scaled_object(
    client: &Client,
    object: &ScaledObject,
    metrics: &[Metric],
    state: Option<&str>,
) -> Result<Object> {
    let (kind, id) = (ObjectKind::ScaledObject, &object.id);
    let mut change = None;
    if !same_metrics(metrics.iter().filter(|metric| metric.resource().is_some()), &object.metrics) {
        let whole = get_json(client, kind, id).await?;
        let triggers = whole["spec"]["triggers"].as_array().map_or(&[][..], Vec::as_slice);
        let (name, value) = ("triggers", triggers_for(metrics, triggers).into());
        change = Some(FieldChange { name, value, owner: Applied::sole_owner(&whole, &[name]) });
    }
    let version = Version { kind, id, uid: &object.uid, has_rewrite: false };
    write(client, version, change, AnnotationUpdate { state, rewrite: None }).await
}

async fn write(
    client: &Client,
    version: Version<'_>,
    change: Option<FieldChange>,
    annotations: AnnotationUpdate<'_>,
) -> Result<Object> {
    let mut body = annotating(
        version.id,
        json!({STATE_ANNOTATION: annotations.state, REWRITE_ANNOTATION: annotations.rewrite}),
    );
    match change {
        Some(FieldChange { name, value, owner: Some(mut applied) }) => {
            applied.object["spec"][name] = value;
            return apply_as_owner(client, version, applied, annotations).await;
        }
        Some(FieldChange { name, value, owner: None }) => body["spec"][name] = value,
        None => {}
    }
    let written = patch(client, version.kind, version.id, &as_us(), Patch::Merge(body)).await?;
    // The write stands even if this fails, and the caller can see what is left to give up.
    Ok(give_up_fields(client, &written).await.unwrap_or(written))
}

/// The owner's next apply removes our annotations along with our metrics. Status has a copy of the state.
async fn apply_as_owner(
    client: &Client,
    Version { kind, id, uid, has_rewrite }: Version<'_>,
    mut applied: Applied,
    annotations: AnnotationUpdate<'_>,
) -> Result<Object> {
    let mut id = id.clone();
    if has_rewrite && annotations.rewrite.is_none() {
        // While it is there, the admission policy would take an undo for the owner's own revert.
        let body = annotating(&id, json!({REWRITE_ANNOTATION: null}));
        id = patch(client, kind, &id, &as_us(), Patch::Merge(body)).await?.identity();
    }
    applied.annotate(STATE_ANNOTATION, annotations.state);
    applied.annotate(REWRITE_ANNOTATION, annotations.rewrite);
    let metadata = &mut applied.object["metadata"];
    metadata["name"] = json!(id.name);
    metadata["resourceVersion"] = json!(id.resource_version);
    // Without the UID, an apply would bring a deleted object back.
    metadata["uid"] = json!(uid);
    // Forced, as the field may be shared with the plain update that created the object.
    let params = PatchParams::apply(&applied.manager).force();
    let written = patch(client, kind, &id, &params, Patch::Apply(applied.object)).await?;

    if annotations.state.is_none() && written.state().is_some() {
        // An apply removes only what its manager owned.
        let body = json!({"metadata": {"uid": uid, "annotations": {STATE_ANNOTATION: null}}});
        return patch(client, kind, &id, &as_us(), Patch::Merge(body)).await;
    }
    Ok(written)
}

/// Removes our entry from `managedFields`, if there is one. While we own the metrics, the user's
/// next server-side apply fails with a conflict. A patch cannot disown what it changes, so this
/// takes a request of its own.
pub async fn give_up_fields(client: &Client, object: &Object) -> Result<Object> {
    let Some(entry) = object.our_managed_fields() else { return Ok(object.clone()) };
    let path = format!("/metadata/managedFields/{entry}");
    let operations = json!([
        {"op": "test", "path": format!("{path}/manager"), "value": MANAGER},
        {"op": "remove", "path": path},
    ]);
    let operations = Patch::Json(serde_json::from_value(operations)?);
    patch(client, object.kind(), &object.identity(), &as_us(), operations).await
}

fn annotating(id: &Identity, annotations: Value) -> Value {
    json!({"metadata": {"resourceVersion": id.resource_version, "annotations": annotations}})
}
