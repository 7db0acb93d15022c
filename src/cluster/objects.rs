//! Lists, watches and single requests that deliver the model's trimmed objects.

use std::borrow::Cow;
use std::fmt::Debug;
use std::marker::PhantomData;
use std::time::Duration;

use futures::stream::{BoxStream, StreamExt};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::{
    Api, ApiResource, GetParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams,
};
use kube::core::{DynamicResourceScope, GroupVersionKind, Request};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Client, Resource};
use serde::de::{Deserialize, DeserializeOwned, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::{sleep, timeout};

use super::{Error, Result, in_time};
use crate::api::{MANAGER, PAUSED_ANNOTATION, SidecarAwareAutoscaling};
use crate::model::{Hpa, Identity, Object, ObjectKind, Pod, ScaledObject, Workload};

const LIST_PAGE: u32 = 500;
/// The client holds three copies of a page while it parses it, and that sets the peak memory.
const WATCH_PAGE: u32 = 50;
const DRY_AFTER: Duration = Duration::from_millis(2);
const BURST_INTERVAL: Duration = Duration::from_millis(200);

/// One object from the API server. If it cannot be read, it fails alone.
#[derive(Clone, Debug)]
pub struct Watched {
    pub id: Identity,
    pub object: std::result::Result<Object, String>,
}

/// Runs `$body` with `$T` as the type that objects of `$kind` deserialize into.
macro_rules! with_type {
    ($kind:expr, $T:ident => $body:expr) => {
        match $kind {
            ObjectKind::Pod => {
                type $T = Pod;
                $body
            }
            ObjectKind::Workload(_) => {
                type $T = Workload;
                $body
            }
            ObjectKind::Hpa => {
                type $T = Hpa;
                $body
            }
            ObjectKind::ScaledObject => {
                type $T = ScaledObject;
                $body
            }
            ObjectKind::Autoscaling => {
                type $T = SidecarAwareAutoscaling;
                $body
            }
        }
    };
}

/// Every readable object of a kind, in one namespace or in all.
pub async fn list(
    client: &Client,
    kind: ObjectKind,
    namespace: Option<&str>,
) -> Result<Vec<Object>> {
    let all = list_all(client, kind, namespace).await?;
    Ok(all.into_iter().filter_map(|item| item.object.ok()).collect())
}

/// The same, with those that cannot be read.
pub async fn list_all(
    client: &Client,
    kind: ObjectKind,
    namespace: Option<&str>,
) -> Result<Vec<Watched>> {
    let mut objects = Vec::new();
    let mut params = ListParams::default().limit(LIST_PAGE);
    loop {
        let (items, next): (Vec<_>, _) = with_type!(kind, T => {
            let page = in_time(api::<T>(client, kind, namespace).list(&params)).await?;
            (page.items.into_iter().map(|item| item.of_kind(kind)).collect(), page.metadata.continue_)
        });
        objects.extend(items);
        params.continue_token = next.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(objects);
        }
    }
}

/// Checks that objects of a kind can be listed.
pub async fn probe(client: &Client, kind: ObjectKind, namespace: Option<&str>) -> Result<()> {
    let params = ListParams::default();
    in_time(api::<Hpa>(client, kind, namespace).list_metadata(&params.limit(1))).await.map(drop)
}

pub async fn get(
    client: &Client,
    kind: ObjectKind,
    namespace: &str,
    name: &str,
) -> Result<Option<Object>> {
    let request = requests(kind, namespace).get(name, &GetParams::default())?;
    match send(client, kind, request).await {
        Err(error) if error.code() == Some(404) => Ok(None),
        found => found.map(Some),
    }
}

/// The whole object, with the fields that the model leaves out.
pub(super) async fn get_json(client: &Client, kind: ObjectKind, id: &Identity) -> Result<Value> {
    let request = requests(kind, &id.namespace).get(&id.name, &GetParams::default())?;
    in_time(client.request(request)).await
}

pub(super) async fn create(
    client: &Client,
    kind: ObjectKind,
    namespace: &str,
    object: &Value,
) -> Result<Object> {
    let params = PostParams { field_manager: Some(MANAGER.into()), ..Default::default() };
    send(client, kind, requests(kind, namespace).create(&params, serde_json::to_vec(object)?)?)
        .await
}

pub(super) async fn patch(
    client: &Client,
    kind: ObjectKind,
    id: &Identity,
    params: &PatchParams,
    patch: Patch<Value>,
) -> Result<Object> {
    send(client, kind, requests(kind, &id.namespace).patch(&id.name, params, &patch)?).await
}

pub(super) fn as_us() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.into()), ..Default::default() }
}

pub(super) fn requests(kind: ObjectKind, namespace: &str) -> Request {
    Request::new(Lenient::<()>::url_path(&api_resource(kind), Some(namespace)))
}

/// Sends a request whose answer is one object.
pub(super) async fn send(
    client: &Client,
    kind: ObjectKind,
    request: http::Request<Vec<u8>>,
) -> Result<Object> {
    let text = in_time(client.request_text(request)).await?;
    let answer = with_type!(kind, T => serde_json::from_str::<Lenient<T>>(&text)?.of_kind(kind));
    answer.object.map_err(Error::Unreadable)
}

/// Lists, then watches, and starts over when it has to. Errors are yielded and retried.
pub fn watch(
    client: &Client,
    kind: ObjectKind,
    namespace: Option<&str>,
) -> BoxStream<'static, Result<Event<Watched>>> {
    let config = watcher::Config::default().page_size(WATCH_PAGE);
    with_type!(kind, T => {
        let events = watcher(api::<T>(client, kind, namespace), config).default_backoff();
        let events = events.map(move |event| convert(event, kind)).boxed();
        if kind == ObjectKind::Hpa { in_bursts(events) } else { events }
    })
}

/// Every HPA changes at every sync, and waking for each change alone costs more than reading it.
/// So once changes run dry the next may wait a moment. No write is lost by that: each names its version.
fn in_bursts<T: Send + 'static>(
    events: BoxStream<'static, Result<Event<T>>>,
) -> BoxStream<'static, Result<Event<T>>> {
    let next = |(mut events, after_change): (BoxStream<'static, _>, bool)| async move {
        let event = match timeout(DRY_AFTER, events.next()).await {
            Ok(event) => event?,
            Err(_) => {
                if after_change {
                    sleep(BURST_INTERVAL).await;
                }
                events.next().await?
            }
        };
        let is_change = matches!(event, Ok(Event::Apply(_)));
        Some((event, (events, is_change)))
    };
    futures::stream::unfold((events, false), next).boxed()
}

fn convert<T>(
    event: watcher::Result<Event<Lenient<T>>>,
    kind: ObjectKind,
) -> Result<Event<Watched>> {
    match event {
        Ok(Event::Init) => Ok(Event::Init),
        Ok(Event::InitApply(item)) => Ok(Event::InitApply(item.of_kind(kind))),
        Ok(Event::InitDone) => Ok(Event::InitDone),
        Ok(Event::Apply(item)) => Ok(Event::Apply(item.of_kind(kind))),
        Ok(Event::Delete(item)) => Ok(Event::Delete(item.of_kind(kind))),
        Err(error) => Err(watch_error(error)),
    }
}

pub(super) fn watch_error(error: watcher::Error) -> Error {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error.into(),
        WatchError(status) => kube::Error::Api(status).into(),
        other => Error::Unreadable(other.to_string()),
    }
}

/// The plural name that kubectl and RBAC rules know a kind by.
pub fn resource_name(kind: ObjectKind) -> String {
    api_resource(kind).plural
}

/// How an Event refers to an object.
pub fn reference(object: &Object) -> ObjectReference {
    let (resource, id) = (api_resource(object.kind()), object.identity());
    ObjectReference {
        api_version: Some(resource.api_version),
        kind: Some(resource.kind),
        namespace: Some(id.namespace),
        name: Some(id.name),
        uid: object.uid().map(str::to_owned),
        ..Default::default()
    }
}

fn api_resource(kind: ObjectKind) -> ApiResource {
    let (group, version, name) = match kind {
        ObjectKind::Pod => ("", "v1", "Pod"),
        ObjectKind::Hpa => ("autoscaling", "v2", "HorizontalPodAutoscaler"),
        ObjectKind::ScaledObject => ("keda.sh", "v1alpha1", ScaledObject::KIND),
        ObjectKind::Autoscaling => return ApiResource::erase::<SidecarAwareAutoscaling>(&()),
        ObjectKind::Workload(kind) => {
            let (group, version) = kind.api_version().split_once('/').unwrap_or_default();
            (group, version, kind.name())
        }
    };
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, name))
}

fn api<T>(client: &Client, kind: ObjectKind, namespace: Option<&str>) -> Api<Lenient<T>> {
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &api_resource(kind)),
        None => Api::all_with(client.clone(), &api_resource(kind)),
    }
}

/// What kube's lists and watches need of an object, around a model type that has no `ObjectMeta`.
#[derive(Clone, Debug)]
struct Lenient<T> {
    meta: ObjectMeta,
    watched: Watched,
    read_as: PhantomData<fn() -> T>,
}

impl<T> Lenient<T> {
    fn of_kind(self, kind: ObjectKind) -> Watched {
        let object = self.watched.object.map(|object| match (object, kind) {
            (Object::Workload(workload), ObjectKind::Workload(kind)) => {
                workload.read_as(kind).into()
            }
            (object, _) => object,
        });
        Watched { object, ..self.watched }
    }
}

impl<'de, T: DeserializeOwned + Into<Object>> Deserialize<'de> for Lenient<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        #[derive(Default, serde::Deserialize)]
        struct Named {
            metadata: Identity,
        }
        let json = <&RawValue>::deserialize(deserializer)?.get();
        let object = serde_json::from_str::<T>(json).map(|object| trimmed(object.into()));
        let id = match &object {
            Ok(object) => object.identity(),
            Err(_) => serde_json::from_str::<Named>(json).unwrap_or_default().metadata,
        };
        Ok(Self {
            meta: ObjectMeta {
                resource_version: Some(id.resource_version.clone()),
                ..Default::default()
            },
            watched: Watched { id, object: object.map_err(|error| error.to_string()) },
            read_as: PhantomData,
        })
    }
}

/// Our own object is the one kind that arrives with its whole metadata.
fn trimmed(mut object: Object) -> Object {
    if let Object::Autoscaling(autoscaling) = &mut object {
        let metadata = &mut autoscaling.metadata;
        metadata.managed_fields = None;
        metadata.annotations.take_if(|annotations| {
            annotations.retain(|key, _| key == PAUSED_ANNOTATION);
            annotations.is_empty()
        });
    }
    object
}

impl<T> Resource for Lenient<T> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unreadable_object_fails_alone_and_keeps_its_name() {
        let items = r#"[
            {"metadata": {"name": "bad", "resourceVersion": "7"}, "spec": {"maxReplicas": "many"}},
            {"metadata": {"name": "good"}, "spec": {"maxReplicas": 3}}
        ]"#;
        let items: Vec<Lenient<Hpa>> = serde_json::from_str(items).unwrap();
        assert_eq!(items[0].watched.id.name, "bad");
        assert_eq!(items[0].meta.resource_version.as_deref(), Some("7"));
        assert!(items[0].watched.object.is_err() && items[1].watched.object.is_ok());
    }
}
