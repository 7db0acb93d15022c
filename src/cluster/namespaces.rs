//! The label by which a namespace enrols its HPAs.

use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use k8s_openapi::api::core::v1::Namespace;
use kube::core::PartialObjectMeta;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, ResourceExt};

use super::objects::watch_error;
use super::{Result, in_time};
use crate::model::MODE_LABEL;

type Namespaces = Api<PartialObjectMeta<Namespace>>;

/// A namespace's name and what became of it.
pub enum NamespaceChange {
    Labelled(String, Option<String>),
    Deleted(String),
}

/// Watches every namespace, or reads one at each `interval`: a Role can grant `get` on its own
/// namespace, but no watch. Errors are yielded and retried.
pub fn follow_namespaces(
    client: &Client,
    only: Option<String>,
    interval: Duration,
) -> BoxStream<'static, Result<NamespaceChange>> {
    let namespaces = Namespaces::all(client.clone());
    let Some(name) = only else {
        let events = watcher(namespaces, watcher::Config::default()).default_backoff();
        let change = async |event| match event {
            Ok(Event::Apply(namespace) | Event::InitApply(namespace)) => {
                Some(Ok(label_of(&namespace)))
            }
            Ok(Event::Delete(namespace)) => {
                Some(Ok(NamespaceChange::Deleted(namespace.name_any())))
            }
            Ok(Event::Init | Event::InitDone) => None,
            Err(error) => Some(Err(watch_error(error))),
        };
        return events.filter_map(change).boxed();
    };
    let read = move |wait| {
        let (namespaces, name) = (namespaces.clone(), name.clone());
        async move {
            tokio::time::sleep(wait).await;
            let change = in_time(namespaces.get(&name)).await.map(|namespace| label_of(&namespace));
            Some((change, interval))
        }
    };
    stream::unfold(Duration::ZERO, read).boxed()
}

fn label_of(namespace: &PartialObjectMeta<Namespace>) -> NamespaceChange {
    NamespaceChange::Labelled(namespace.name_any(), namespace.labels().get(MODE_LABEL).cloned())
}
