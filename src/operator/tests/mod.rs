//! The exact requests that the operator sends, against an API server in memory.

mod api_server;

use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use serde_json::{Value, json};

use self::api_server::{Answer, ApiServer, Request};
use super::{Options, run};
use crate::api::STATE_ANNOTATION;

const HPA: &str = "horizontalpodautoscalers/shop";
const STATUS: &str = "sidecarawareautoscalings/shop/status";

/// A workload of one pod, an HPA whose metrics `managers` own, and an object that migrates it.
fn workload(name: &str, managers: &[(&str, &str)]) -> Vec<Value> {
    let object = |api_version: &str, kind: &str, spec: Value| {
        let metadata = json!({"namespace": "default", "name": name, "uid": format!("{kind}-{name}"),
            "resourceVersion": "1", "generation": 1, "labels": {"app": name}});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
    };
    let container = |name| json!({"name": name, "resources": {"requests": {"cpu": "1"}}});
    let containers = json!({"containers": [container("app"), container("istio-proxy")]});
    let target = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name});

    let mut pod = object("v1", "Pod", containers.clone());
    pod["metadata"]["ownerReferences"] =
        json!([{"kind": "StatefulSet", "name": name, "controller": true}]);
    pod["status"] =
        json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    let spec =
        json!({"selector": {"matchLabels": {"app": name}}, "template": {"spec": containers}});
    let stateful_set = object("apps/v1", "StatefulSet", spec);

    let metric = json!({"type": "Resource", "resource": {"name": "cpu", "target": utilization()}});
    let spec =
        json!({"scaleTargetRef": target, "minReplicas": 1, "maxReplicas": 9, "metrics": [metric]});
    let mut hpa = object("autoscaling/v2", "HorizontalPodAutoscaler", spec);
    let fields = json!({"f:spec": {"f:maxReplicas": {}, "f:metrics": {}, "f:scaleTargetRef": {}}});
    let entry = |(name, operation): &(&str, &str)| json!({"manager": name, "operation": operation, "fieldsV1": fields});
    hpa["metadata"]["managedFields"] = managers.iter().map(entry).collect();

    let spec = json!({"targetRef": target, "strategy": "ContainerResource"});
    vec![
        pod,
        stateful_set,
        hpa,
        object("sidecar-hpa.dev/v1alpha1", "SidecarAwareAutoscaling", spec),
    ]
}

fn utilization() -> Value {
    json!({"type": "Utilization", "averageUtilization": 75})
}

fn app_metrics() -> Value {
    let source = json!({"name": "cpu", "container": "app", "target": utilization()});
    json!([{"type": "ContainerResource", "containerResource": source}])
}

/// Answers a list of pod metrics with a sample of the pod `shop`.
fn sample(request: &Request) -> Option<Answer> {
    let usage = |name, cpu| json!({"name": name, "usage": {"cpu": cpu}});
    let item = json!({"metadata": {"name": "shop"}, "timestamp": chrono::Utc::now(),
        "containers": [usage("app", "700m"), usage("istio-proxy", "5m")]});
    (request.path == "podmetrics").then(|| Answer::Json(json!({"items": [item]})))
}

/// Runs the operator until `count` requests have matched, and returns all that it has sent.
async fn run_until(
    server: &Arc<ApiServer>,
    count: usize,
    matches: impl Fn(&Request) -> bool,
) -> Vec<Request> {
    let options = Options {
        sample_interval: Duration::from_millis(100),
        listen: ([127, 0, 0, 1], 0).into(),
        lease: None,
        namespaces: Vec::new(),
        selector: None,
        default_mode: Default::default(),
        dry_run: false,
        keda: false,
        migrations_per_minute: 100,
        prometheus: None,
    };
    tokio::select! {
        result = run(server.client(), server.client(), options, std::future::pending()) => {
            panic!("the operator ended with {result:?}")
        }
        requests = server.requests_until(count, matches) => requests,
    }
}

/// The requests about the HPA, up to the status that tells of its migration.
async fn migration(managers: &[(&str, &str)]) -> Vec<Request> {
    let server = ApiServer::new(workload("shop", managers), sample);
    let tells = |request: &Request| status(request)["scalingOn"] == "ContainerResource";
    let mut requests = run_until(&server, 1, tells).await;
    requests.retain(|request| request.path == HPA);
    requests
}

fn status(request: &Request) -> &Value {
    &request.body[1]["value"]
}

fn has_condition(request: &Request, type_: &str, reason: &str) -> bool {
    let mut conditions = status(request)["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == type_ && condition["reason"] == reason)
}

fn assert_patches_and_gives_up(requests: &[Request], our_entry: usize) {
    let [write, give_up] = requests else { panic!("{requests:#?}") };
    assert_eq!(write.content_type, "application/merge-patch+json");
    assert_eq!(write.query, "fieldManager=sidecar-hpa");
    let annotations = &write.body["metadata"]["annotations"];
    assert!(annotations[STATE_ANNOTATION].is_string());
    let metadata = json!({"resourceVersion": "1", "annotations": annotations});
    assert_eq!(write.body, json!({"metadata": metadata, "spec": {"metrics": app_metrics()}}));

    let entry = format!("/metadata/managedFields/{our_entry}");
    let test = json!({"op": "test", "path": format!("{entry}/manager"), "value": "sidecar-hpa"});
    assert_eq!(give_up.body, json!([test, {"op": "remove", "path": entry}]));
}

#[tokio::test]
async fn metrics_that_no_apply_owns_are_patched_and_given_up() {
    assert_patches_and_gives_up(&migration(&[]).await, 0);
    assert_patches_and_gives_up(&migration(&[("kubectl-create", "Update")]).await, 1);
}

#[tokio::test]
async fn metrics_that_two_applies_own_are_patched_and_given_up() {
    let requests = migration(&[("helm", "Apply"), ("kubectl", "Apply")]).await;
    assert_eq!(requests[0].method, Method::GET);
    assert_patches_and_gives_up(&requests[1..], 2);
}

#[tokio::test]
async fn metrics_that_one_apply_owns_are_applied_in_its_name() {
    let requests = migration(&[("helm", "Apply")]).await;
    let [read, apply] = &requests[..] else { panic!("{requests:#?}") };
    assert_eq!(read.method, Method::GET);
    assert_eq!(apply.content_type, "application/apply-patch+yaml");
    assert_eq!(apply.query, "force=true&fieldManager=helm");
    let annotations = &apply.body["metadata"]["annotations"];
    assert!(annotations[STATE_ANNOTATION].is_string());
    let expected = json!({
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": "shop", "uid": "HorizontalPodAutoscaler-shop", "resourceVersion": "1",
            "annotations": annotations},
        "spec": {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "shop"},
            "maxReplicas": 9, "metrics": app_metrics()},
    });
    assert_eq!(apply.body, expected);
}

#[tokio::test]
async fn a_refused_write_is_in_the_status() {
    let server = ApiServer::new(workload("shop", &[]), |request| match request.path.as_str() {
        HPA => Some(Answer::Failure(StatusCode::FORBIDDEN)),
        _ => sample(request),
    });
    let requests = run_until(&server, 1, |request| request.path == STATUS).await;
    let report = requests.iter().find(|request| request.path == STATUS).unwrap();
    assert!(has_condition(report, "Ready", "HPAWriteFailed"), "{report:#?}");
    assert_eq!(status(report)["scalingOn"], "Resource");
}

#[tokio::test]
async fn status_is_written_while_the_metrics_api_hangs_and_the_hpa_keeps_changing() {
    let server = ApiServer::new(workload("shop", &[]), |request| match request.path.as_str() {
        HPA if request.method == Method::PATCH => Some(Answer::Failure(StatusCode::CONFLICT)),
        "podmetrics" => Some(Answer::Never),
        _ => None,
    });
    let requests = run_until(&server, 1, |request| request.path == STATUS).await;
    let report = requests.iter().find(|request| request.path == STATUS).unwrap();
    assert_eq!(status(report)["scalingOn"], "Resource");
}

/// Each worker starts a status write, and at once makes a second pass whose request hangs. There
/// are more workers than permits for status writes.
#[tokio::test]
async fn status_writes_go_on_while_their_workers_wait_for_the_hpa() {
    let objects = (0..8).flat_map(|number| workload(&format!("shop-{number}"), &[]));
    let given_up = std::sync::Mutex::new(std::collections::HashSet::new());
    let server = ApiServer::new(objects.collect(), move |request| {
        if !request.path.starts_with("horizontalpodautoscalers/") || !request.body.is_array() {
            return sample(request);
        }
        let is_first = given_up.lock().unwrap().insert(request.path.clone());
        Some(if is_first { Answer::Failure(StatusCode::BAD_GATEWAY) } else { Answer::Never })
    });
    let saves_state = |request: &Request| status(request)["state"].is_string();
    let requests = run_until(&server, 8, saves_state).await;
    let hanging = requests.iter().filter(|r| r.body[1]["op"] == "remove").count() - 8;
    assert!((1..=8).contains(&hanging), "{hanging} requests hang, and none may time out");
}

#[tokio::test]
async fn an_empty_namespace_list_leads_to_a_list_by_selector() {
    let server = ApiServer::new(workload("shop", &[]), |request| {
        if request.query == "labelSelector=app%3Dshop" { sample(request) } else { None }
    });
    let tells = |request: &Request| {
        has_condition(request, "SampledBySelector", "EmptyNamespaceList")
            && status(request)["projectedReplicas"].is_number()
    };
    run_until(&server, 1, tells).await;
}

#[tokio::test]
async fn no_sample_even_by_selector_is_an_outage() {
    let server = ApiServer::new(workload("shop", &[]), |_| None);
    let tells = |request: &Request| has_condition(request, "Ready", "MetricsUnavailable");
    let requests = run_until(&server, 1, tells).await;
    assert!(requests.iter().all(|request| status(request)["history"].is_null()));
}

#[tokio::test]
async fn a_namespaces_label_leads_to_one_object() {
    let mut objects = workload("shop", &[]);
    let metadata = json!({"name": "default", "labels": {"sidecar-hpa.dev/mode": "Repair"}});
    objects[3] = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
    let creates = |request: &Request| request.method == Method::POST;
    let requests = run_until(&ApiServer::new(objects, sample), 1, creates).await;
    let create = requests.iter().find(|request| request.method != Method::GET).unwrap();

    assert_eq!(create.path, "sidecarawareautoscalings");
    let labels = json!({"sidecar-hpa.dev/enrolled-by": "operator"});
    let metadata = json!({"namespace": "default", "name": "shop.statefulset", "labels": labels});
    assert_eq!(create.body["metadata"], metadata);
    let target = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "shop"});
    assert_eq!(
        (&create.body["spec"]["targetRef"], &create.body["spec"]["mode"]),
        (&target, &json!("Repair"))
    );
}
