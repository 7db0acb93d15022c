//! Reads and writes any Kubernetes object as JSON.

use anyhow::{Context, Result, ensure};
use kube::{
    Api, Client,
    api::{
        ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams,
        PostParams,
    },
};
use serde_json::{Value, from_value, to_value};

use super::wait_for;

/// An `apiVersion` and a `kind`.
#[derive(Clone, Copy, Debug)]
pub struct Kind<'a>(pub &'a str, pub &'a str);

pub const CRD: Kind = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition");
pub const DEPLOYMENT: Kind = Kind("apps/v1", "Deployment");
pub const EVENT: Kind = Kind("v1", "Event");
pub const HPA: Kind = Kind("autoscaling/v2", "HorizontalPodAutoscaler");
pub const LEASE: Kind = Kind("coordination.k8s.io/v1", "Lease");
pub const NAMESPACE: Kind = Kind("v1", "Namespace");
pub const POD: Kind = Kind("v1", "Pod");
pub const REPLICA_SET: Kind = Kind("apps/v1", "ReplicaSet");
pub const SAA: Kind = Kind("sidecar-hpa.dev/v1alpha1", "SidecarAwareAutoscaling");
pub const STATEFUL_SET: Kind = Kind("apps/v1", "StatefulSet");

const CLUSTER_SCOPED: [&str; 6] = [
    "APIService",
    "ClusterRole",
    "ClusterRoleBinding",
    "CustomResourceDefinition",
    "MutatingWebhookConfiguration",
    "Namespace",
];
const FIELD_MANAGER: &str = "lab";

/// The objects of one namespace, and those of none.
#[derive(Clone)]
pub struct Objects {
    client: Client,
    namespace: String,
}

impl Objects {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self { client, namespace: namespace.into() }
    }

    pub async fn create(&self, object: &Value) -> Result<Value> {
        Ok(to_value(
            self.api_for(object)?.create(&post_params(), &from_value(object.clone())?).await?,
        )?)
    }

    /// The object as admission would leave it, without storing it.
    pub async fn create_dry_run(&self, object: &Value) -> Result<Value> {
        let params = PostParams { dry_run: true, ..post_params() };
        Ok(to_value(self.api_for(object)?.create(&params, &from_value(object.clone())?).await?)?)
    }

    /// A forced server-side apply.
    pub async fn apply(&self, object: &Value) -> Result<Value> {
        let params = PatchParams::apply(FIELD_MANAGER).force();
        Ok(to_value(
            self.api_for(object)?.patch(name_of(object), &params, &Patch::Apply(object)).await?,
        )?)
    }

    /// A JSON merge patch.
    pub async fn patch(&self, kind: Kind<'_>, name: &str, patch: Value) -> Result<Value> {
        Ok(to_value(self.api(kind).patch(name, &patch_params(), &Patch::Merge(patch)).await?)?)
    }

    /// A JSON merge patch of the whole object, sent to `/status`.
    pub async fn patch_status(&self, kind: Kind<'_>, name: &str, patch: Value) -> Result<Value> {
        Ok(to_value(
            self.api(kind).patch_status(name, &patch_params(), &Patch::Merge(patch)).await?,
        )?)
    }

    /// Reads, changes and replaces an object, and starts over on a conflict.
    pub async fn edit(
        &self,
        kind: Kind<'_>,
        name: &str,
        change: impl Fn(&mut Value),
    ) -> Result<Value> {
        loop {
            let mut object = self.get(kind, name).await?;
            change(&mut object);
            match self.api(kind).replace(name, &post_params(), &from_value(object)?).await {
                Err(kube::Error::Api(status)) if status.is_conflict() => {}
                replaced => return Ok(to_value(replaced?)?),
            }
        }
    }

    pub async fn get(&self, kind: Kind<'_>, name: &str) -> Result<Value> {
        Ok(to_value(self.api(kind).get(name).await?)?)
    }

    pub async fn find(&self, kind: Kind<'_>, name: &str) -> Result<Option<Value>> {
        Ok(self.api(kind).get_opt(name).await?.map(to_value).transpose()?)
    }

    pub async fn list(&self, kind: Kind<'_>) -> Result<Vec<Value>> {
        self.list_labelled(kind, "").await
    }

    pub async fn list_labelled(&self, kind: Kind<'_>, selector: &str) -> Result<Vec<Value>> {
        let list = self.api(kind).list(&ListParams::default().labels(selector)).await?;
        Ok(list.into_iter().map(to_value).collect::<Result<_, _>>()?)
    }

    pub async fn delete(&self, kind: Kind<'_>, name: &str) -> Result<()> {
        self.api(kind).delete(name, &DeleteParams::background()).await?;
        Ok(())
    }

    /// Waits until the object exists and `condition` holds for it.
    pub async fn wait_until(
        &self,
        kind: Kind<'_>,
        name: &str,
        description: &str,
        condition: impl Fn(&Value) -> bool,
    ) -> Result<Value> {
        wait_for(&format!("{} {name}: {description}", kind.1), async || {
            let object = self.get(kind, name).await?;
            ensure!(
                condition(&object),
                "last seen: spec {} status {}",
                object["spec"],
                object["status"]
            );
            Ok(object)
        })
        .await
    }

    /// Applies a CRD and waits until its objects can be created.
    pub async fn install_crd(&self, crd: &Value) -> Result<()> {
        self.apply(crd).await?;
        let is_established = |crd: &Value| condition(crd, "Established")["status"] == "True";
        self.wait_until(CRD, name_of(crd), "established", is_established).await?;
        Ok(())
    }

    fn api_for(&self, object: &Value) -> Result<Api<DynamicObject>> {
        let field =
            |name: &str| object[name].as_str().with_context(|| format!("no {name} in {object}"));
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or(&self.namespace);
        Ok(self.api_in(namespace, Kind(field("apiVersion")?, field("kind")?)))
    }

    pub(super) fn api(&self, kind: Kind<'_>) -> Api<DynamicObject> {
        self.api_in(&self.namespace, kind)
    }

    fn api_in(&self, namespace: &str, Kind(api_version, kind): Kind<'_>) -> Api<DynamicObject> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        if CLUSTER_SCOPED.contains(&kind) {
            Api::all_with(self.client.clone(), &resource)
        } else {
            Api::namespaced_with(self.client.clone(), namespace, &resource)
        }
    }
}

fn post_params() -> PostParams {
    PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() }
}

fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// The items of a JSON array; none if it is absent.
pub fn items(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

/// The status condition of this type, or `null`.
pub fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    items(&object["status"]["conditions"])
        .iter()
        .find(|condition| condition["type"] == type_)
        .unwrap_or(&Value::Null)
}

/// The objects in a YAML stream.
pub fn parse_yaml(yaml: &str) -> Result<Vec<Value>> {
    let documents = serde_saphyr::iter_from_str::<Value>(yaml).collect::<Result<Vec<_>, _>>()?;
    Ok(documents.into_iter().filter(|document| !document.is_null()).collect())
}
