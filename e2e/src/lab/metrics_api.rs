//! A stand-in for `metrics.k8s.io`, served to the API server as an aggregated API.

use std::{collections::HashMap, sync::Arc};

use axum::{
    Json, Router,
    extract::{Path, Query, State},
    http::{HeaderMap, StatusCode, header::USER_AGENT},
    response::{IntoResponse, Response},
    routing::get,
};
use chrono::{DateTime, SecondsFormat, Utc};
use serde::Deserialize;
use serde_json::{Value, json, value::to_raw_value};
use sidecar_hpa::model::Selector;

use super::{
    Pod, Reader,
    scene::{Scene, Stage},
};

const API_VERSION: &str = "metrics.k8s.io/v1beta1";
const MEMORY: &str = "65536Ki";

pub(super) fn routes() -> Router<Arc<Stage>> {
    let resources = json!({
        "kind": "APIResourceList",
        "apiVersion": "v1",
        "groupVersion": API_VERSION,
        "resources": [{"name": "pods", "singularName": "", "namespaced": true, "kind": "PodMetrics", "verbs": ["list"]}],
    });
    Router::new()
        .route(&format!("/apis/{API_VERSION}"), get(Json(resources)))
        .route(&format!("/apis/{API_VERSION}/pods"), get(list))
        .route(&format!("/apis/{API_VERSION}/namespaces/{{namespace}}/pods"), get(list))
}

/// The objects that make the API server forward to `port`.
pub(super) fn registration(port: u16) -> [Value; 2] {
    let service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": "metrics", "namespace": "kube-system"},
        "spec": {"type": "ExternalName", "externalName": "localhost"},
    });
    let api_service = json!({
        "apiVersion": "apiregistration.k8s.io/v1",
        "kind": "APIService",
        "metadata": {"name": "v1beta1.metrics.k8s.io"},
        "spec": {
            "group": "metrics.k8s.io",
            "version": "v1beta1",
            "service": {"name": "metrics", "namespace": "kube-system", "port": port},
            "insecureSkipTLSVerify": true,
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
        },
    });
    [service, api_service]
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListOptions {
    #[serde(default)]
    label_selector: String,
}

async fn list(
    State(stage): State<Arc<Stage>>,
    Path(path): Path<HashMap<String, String>>,
    Query(options): Query<ListOptions>,
    headers: HeaderMap,
) -> Response {
    let selector = match options.label_selector.parse::<Selector>() {
        Ok(selector) => Some(selector),
        Err(_) if options.label_selector.is_empty() => None,
        Err(error) => return failure(StatusCode::BAD_REQUEST, &error),
    };
    let (reader, now) = (reader(&headers), Utc::now());
    let namespace = path.get("namespace");
    let read = |scene: &mut Scene| {
        *scene.reads.entry(reader).or_default() += 1;
        let selected = scene
            .pods()
            .values()
            .filter(|pod| selector.as_ref().is_none_or(|selector| selector.matches(pod.labels())));
        let samples = selected.filter_map(|pod| to_raw_value(&pod_metrics(scene, pod, now)?).ok());
        (!scene.metrics_down).then(|| Vec::from_iter(samples))
    };
    let samples = match namespace {
        Some(namespace) => stage.scene(namespace, read),
        None => {
            Some(stage.scenes(|scenes| scenes.values_mut().filter_map(read).flatten().collect()))
        }
    };
    let Some(samples) = samples else {
        return failure(
            StatusCode::SERVICE_UNAVAILABLE,
            "the server is currently unable to handle the request",
        );
    };

    #[derive(serde::Serialize)]
    #[serde(rename_all = "camelCase")]
    struct List<T> {
        kind: &'static str,
        api_version: &'static str,
        metadata: Value,
        items: T,
    }
    Json(List {
        kind: "PodMetricsList",
        api_version: API_VERSION,
        metadata: json!({}),
        items: samples,
    })
    .into_response()
}

/// An error as the API server would send it.
pub(super) fn failure(code: StatusCode, message: &str) -> Response {
    let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
    let status = json!({
        "kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code.as_u16(), "reason": reason, "message": message,
    });
    (code, Json(status)).into_response()
}

fn pod_metrics(scene: &Scene, pod: &Pod, now: DateTime<Utc>) -> Option<Value> {
    let containers = scene.sample(pod, now.timestamp())?.into_iter().map(|(name, millicores)| {
        json!({"name": name, "usage": {"cpu": format!("{:.0}n", millicores.max(0.0) * 1e6), "memory": MEMORY}})
    });
    Some(json!({
        "metadata": {"name": pod.name(), "namespace": pod.namespace(), "labels": pod.labels()},
        "timestamp": now.to_rfc3339_opts(SecondsFormat::Secs, true),
        "window": "1s",
        "containers": Vec::from_iter(containers),
    }))
}

fn reader(headers: &HeaderMap) -> Reader {
    let agent = headers.get(USER_AGENT).and_then(|agent| agent.to_str().ok()).unwrap_or_default();
    match agent.split('/').next() {
        Some("kube-controller-manager") => Reader::HpaController,
        Some("sidecar-hpa") => Reader::Operator,
        _ => Reader::Other,
    }
}
