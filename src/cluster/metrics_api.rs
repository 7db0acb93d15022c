//! Pod usage from `metrics.k8s.io`, which has neither watches nor pages.

use futures::io::copy_buf;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroup;
use kube::Client;
use kube::api::ListParams;
use kube::core::Request;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;

use super::{Error, Result, collection, in_time};
use crate::model::Usage;

const GROUP_PATH: &str = "/apis/metrics.k8s.io";

pub struct MetricsApi {
    client: Client,
    /// Found by discovery, and forgotten after a 404 in case an upgrade has changed it.
    version: Mutex<Option<String>>,
}

impl MetricsApi {
    pub fn new(client: Client) -> Self {
        Self { client, version: Mutex::default() }
    }

    /// The latest samples of one namespace as a [`Usage`], or of one or all
    /// as a [`UsageByNamespace`](crate::model::UsageByNamespace).
    pub async fn usage<T: DeserializeOwned>(&self, namespace: Option<&str>) -> Result<T> {
        self.list(namespace, ListParams::default()).await
    }

    /// The latest samples of the pods that match a label selector. prometheus-adapter answers this
    /// also where a whole namespace is too much for it, and it sends an empty list instead.
    pub async fn usage_of(&self, namespace: &str, selector: &str) -> Result<Usage> {
        self.list(Some(namespace), ListParams::default().labels(selector)).await
    }

    async fn list<T: DeserializeOwned>(
        &self,
        namespace: Option<&str>,
        params: ListParams,
    ) -> Result<T> {
        let body = in_time(async {
            let known = self.version.lock().await.clone();
            let version = match known {
                Some(version) => version,
                None => self.discover().await?,
            };
            let body = self.fetch(&version, namespace, &params).await;
            let has_moved = body.as_ref().is_err_and(|error| error.code() == Some(404));
            *self.version.lock().await = if has_moved { None } else { Some(version) };
            body
        });
        Ok(serde_json::from_slice(&body.await?)?)
    }

    async fn discover(&self) -> Result<String> {
        let request = Request::new(GROUP_PATH).list(&ListParams::default())?;
        let group: APIGroup = self.client.request(request).await?;
        let version = group.preferred_version.or(group.versions.into_iter().next());
        version.map(|v| v.version).ok_or_else(|| Error::Unreadable("it has no version".into()))
    }

    async fn fetch(
        &self,
        version: &str,
        namespace: Option<&str>,
        params: &ListParams,
    ) -> Result<Vec<u8>> {
        let request =
            collection(&format!("{GROUP_PATH}/{version}"), "pods", namespace).list(params)?;
        let stream = self.client.request_stream(request).await?;
        // Streamed into one buffer: `request` would hold three copies of a large namespace.
        let mut body = Vec::new();
        copy_buf(stream, &mut body).await.map_err(kube::Error::ReadEvents)?;
        Ok(body)
    }
}
