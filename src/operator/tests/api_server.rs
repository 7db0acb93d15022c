//! Just enough of an API server to run the whole operator in memory, and record what it sends.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::request::Parts;
use http::{Method, StatusCode};
use kube::Client;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::operator::supervisor::lock;

const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    /// The path from the resource on, such as `horizontalpodautoscalers/shop`.
    pub path: String,
    pub query: String,
    pub content_type: String,
    pub body: Value,
}

pub enum Answer {
    Json(Value),
    Failure(StatusCode),
    Never,
}

type Override = Box<dyn Fn(&Request) -> Option<Answer> + Send + Sync>;

/// Its watches never report a change, so the operator learns only from the answers to its writes.
pub struct ApiServer {
    objects: Mutex<Vec<Value>>,
    overrides: Override,
    requests: watch::Sender<Vec<Request>>,
}

impl ApiServer {
    pub fn new(
        objects: Vec<Value>,
        overrides: impl Fn(&Request) -> Option<Answer> + Send + Sync + 'static,
    ) -> Arc<Self> {
        let (objects, overrides) = (Mutex::new(objects), Box::new(overrides));
        Arc::new(Self { objects, overrides, requests: watch::Sender::default() })
    }

    pub fn client(self: &Arc<Self>) -> Client {
        Client::new(Router::new().fallback(handle).with_state(self.clone()), "default")
    }

    /// Waits until `count` requests match, and returns every request so far.
    pub async fn requests_until(
        &self,
        count: usize,
        matches: impl Fn(&Request) -> bool,
    ) -> Vec<Request> {
        let mut requests = self.requests.subscribe();
        let enough = requests.wait_for(|sent| sent.iter().filter(|r| matches(r)).count() >= count);
        let came = tokio::time::timeout(PATIENCE, enough).await.is_ok();
        let sent = self.requests.borrow().clone();
        assert!(came, "it never came, only these: {sent:#?}");
        sent
    }

    fn answer(&self, request: &Request) -> Answer {
        let mut segments = request.path.split('/');
        let (plural, name) = (segments.next().unwrap_or_default(), segments.next());
        let mut objects = lock(&self.objects);
        let mut of_kind = objects.iter_mut().filter(|object| {
            format!("{}s", object["kind"].as_str().unwrap_or_default()).eq_ignore_ascii_case(plural)
        });
        let Some(name) = name else {
            return match request.method {
                Method::GET if request.query.contains("watch=true") => Answer::Never,
                Method::GET => Answer::Json(
                    json!({"metadata": {"resourceVersion": "1"}, "items": Vec::from_iter(of_kind)}),
                ),
                _ => Answer::Json(request.body.clone()),
            };
        };
        let Some(object) = of_kind.find(|object| object["metadata"]["name"] == name) else {
            return Answer::Failure(StatusCode::NOT_FOUND);
        };
        if request.method == Method::PATCH {
            patch(object, request);
            object["metadata"]["resourceVersion"] = json!(self.requests.borrow().len().to_string());
        }
        Answer::Json(object.clone())
    }
}

fn patch(object: &mut Value, request: &Request) {
    if request.path.ends_with("/status") {
        object["status"] = request.body[1]["value"].clone();
        return;
    }
    let managers = object["metadata"]["managedFields"].as_array_mut().expect("it has managers");
    managers.retain(|entry| entry["manager"] != "sidecar-hpa");
    if request.content_type == "application/merge-patch+json" {
        managers.push(json!({"manager": "sidecar-hpa", "operation": "Update"}));
    }
    for [part, field] in [["metadata", "annotations"], ["spec", "metrics"]] {
        if let Some(value) = request.body[part].get(field) {
            object[part][field] = value.clone();
        }
    }
}

async fn handle(State(server): State<Arc<ApiServer>>, parts: Parts, body: Bytes) -> Response {
    let path = parts.uri.path();
    let resource = match path.split_once("/namespaces/default/") {
        Some(_) if path.starts_with("/apis/metrics.k8s.io/") => "podmetrics",
        Some((_, resource)) => resource,
        None => path.rsplit('/').next().unwrap_or_default(),
    };
    let content_type = parts.headers.get("content-type").and_then(|value| value.to_str().ok());
    let request = Request {
        method: parts.method.clone(),
        path: resource.into(),
        query: parts.uri.query().unwrap_or_default().trim_start_matches('&').into(),
        content_type: content_type.unwrap_or_default().into(),
        body: serde_json::from_slice(&body).unwrap_or_default(),
    };
    server.requests.send_modify(|requests| requests.push(request.clone()));
    let answer = (server.overrides)(&request).unwrap_or_else(|| match resource {
        "version" => Answer::Json(json!({"major": "1", "minor": "32+"})),
        "metrics.k8s.io" => Answer::Json(json!({"versions": [{"version": "v1beta1"}]})),
        _ => server.answer(&request),
    });
    match answer {
        Answer::Json(value) => Body::from(value.to_string()).into_response(),
        Answer::Failure(code) => {
            let status =
                json!({"status": "Failure", "code": code.as_u16(), "message": "not today"});
            (code, status.to_string()).into_response()
        }
        Answer::Never => std::future::pending().await,
    }
}
