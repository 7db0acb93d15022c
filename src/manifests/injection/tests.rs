use serde_json::{Value, from_value, json};

use super::*;

fn labels(labels: Value) -> LabelsAndAnnotations {
    from_value(json!({"labels": labels})).unwrap()
}

fn annotations(annotations: Value) -> LabelsAndAnnotations {
    from_value(json!({"annotations": annotations})).unwrap()
}

fn request<'a>(
    pod: &'a LabelsAndAnnotations,
    namespace: Option<&'a LabelsAndAnnotations>,
    shape: &'a PodShape,
) -> PodRequest<'a> {
    PodRequest { pod, shape, uses_host_network: false, owner: pod, namespace, collectors: &[] }
}

/// Each container as `name=request`, with `?` for a request that cannot be seen.
fn describe(request: &PodRequest, assumed: &[&str]) -> String {
    let assumed: Vec<_> = assumed.iter().map(|text| text.parse().unwrap()).collect();
    let Injection { shape, unseen, .. } = request.inject(&assumed);
    let describe = |container: &Container| {
        let Container { name, cpu_request, .. } = container;
        match unseen.iter().any(|sidecar| sidecar.name == *name) {
            true => format!("{name}=?"),
            false => format!("{name}={cpu_request:?}"),
        }
    };
    Vec::from_iter(shape.containers.iter().map(describe)).join(" ")
}

fn sidecars(
    pod: &LabelsAndAnnotations,
    namespace: Option<&LabelsAndAnnotations>,
    assumed: &[&str],
) -> String {
    describe(&request(pod, namespace, &PodShape::default()), assumed)
}

#[test]
fn the_pod_opts_out_of_its_namespace_and_of_an_assumption() {
    let (mesh, plain) =
        (labels(json!({"istio-injection": "enabled"})), LabelsAndAnnotations::default());
    let out = annotations(json!({"sidecar.istio.io/inject": "false"}));
    assert_eq!(sidecars(&plain, Some(&mesh), &[]), "istio-proxy=?");
    assert_eq!(sidecars(&out, Some(&mesh), &[]), "");
    assert_eq!(sidecars(&plain, None, &["istio-proxy=100m"]), "istio-proxy=Some(100)");
    assert_eq!(sidecars(&out, None, &["istio-proxy=100m"]), "");
    assert_eq!(sidecars(&plain, None, &["daprd=1", "agent=none"]), "agent=None");
    assert_eq!(sidecars(&plain, Some(&plain), &["envoy=1"]), "envoy=Some(1000)");
}

#[test]
fn istio_opts_in_by_label_only_and_never_on_the_host_network() {
    let (switch, plain) =
        (json!({"sidecar.istio.io/inject": "true"}), LabelsAndAnnotations::default());
    let (labelled, annotated) = (labels(switch.clone()), annotations(switch));
    assert_eq!(sidecars(&labelled, Some(&plain), &[]), "istio-proxy=?");
    assert_eq!(sidecars(&annotated, Some(&plain), &[]), "");
    assert_eq!(sidecars(&annotated, None, &[]), "istio-proxy=?");
    assert_eq!(sidecars(&labelled, Some(&labels(json!({"istio-injection": "disabled"}))), &[]), "");
    let shape = PodShape::default();
    let on_host = PodRequest { uses_host_network: true, ..request(&labelled, None, &shape) };
    assert_eq!(describe(&on_host, &[]), "");
}

#[test]
fn an_istio_memory_annotation_alone_drops_the_cpu_request() {
    let pod = annotations(json!({"sidecar.istio.io/proxyMemory": "1Gi"}));
    assert_eq!(sidecars(&pod, None, &["istio-proxy=100m"]), "istio-proxy=None");
}

#[test]
fn istio_fills_in_what_a_listed_proxy_leaves_open() {
    let plain = LabelsAndAnnotations::default();
    let inject = |resources: Value| {
        let proxy = json!({"name": "istio-proxy", "image": "auto", "resources": resources});
        let shape = from_value(json!({"containers": [proxy]})).unwrap();
        let request = request(&plain, None, &shape);
        (describe(&request, &[]), request.inject(&[]).shape.containers[0].memory_request)
    };
    assert_eq!(inject(json!({})), ("istio-proxy=?".into(), Some(0)));
    assert_eq!(inject(json!({"requests": {"cpu": "5m"}})), ("istio-proxy=Some(5)".into(), Some(0)));
}

#[test]
fn linkerd_takes_its_request_from_the_namespace() {
    let namespace = annotations(
        json!({"linkerd.io/inject": "enabled", "config.linkerd.io/proxy-cpu-request": "0.2"}),
    );
    assert_eq!(
        sidecars(&LabelsAndAnnotations::default(), Some(&namespace), &[]),
        "linkerd-proxy=Some(200)"
    );
}

#[test]
fn each_injector_follows_its_own_annotations() {
    let (dapr, vault) = ("dapr.io/enabled", "vault.hashicorp.com/agent-inject");
    let no_request = "vault.hashicorp.com/agent-requests-cpu";
    for (pod, expected) in [
        (json!({dapr: "true"}), "daprd=None"),
        (json!({dapr: "true", "dapr.io/sidecar-cpu-limit": "1"}), "daprd=Some(1000)"),
        (
            json!({dapr: "true", "dapr.io/sidecar-cpu-request": "1", "dapr.io/sidecar-memory-limit": "1GB"}),
            "daprd=None",
        ),
        (json!({vault: "true", no_request: ""}), "vault-agent=?"),
        (
            json!({vault: "true", no_request: "", "vault.hashicorp.com/agent-limits-cpu": ""}),
            "vault-agent=None",
        ),
        (
            json!({"consul.hashicorp.com/connect-inject": "true", "consul.hashicorp.com/connect-service": "a,b"}),
            "consul-dataplane-a=? consul-dataplane-b=?",
        ),
        (json!({"gke-gcsfuse/volumes": "true"}), "gke-gcsfuse-sidecar=?"),
        (json!({"sidecar.jaegertracing.io/inject": "tracing"}), "jaeger-agent=?"),
        (json!({"openservicemesh.io/sidecar-injection": "enabled"}), "envoy=?"),
        (json!({"appmesh.k8s.aws/sidecarInjectorWebhook": "enabled"}), "envoy=?"),
        (json!({"telepresence.io/inject-traffic-agent": "enabled"}), "traffic-agent=?"),
        (json!({"sidecar.opentelemetry.io/inject": "other/collector"}), "otc-container=?"),
        (json!({"kuma.io/sidecar-injection": "enabled"}), ""),
    ] {
        assert_eq!(sidecars(&annotations(pod.clone()), None, &[]), expected, "{pod}");
    }
    let kuma = labels(json!({"kuma.io/sidecar-injection": "enabled"}));
    assert_eq!(sidecars(&LabelsAndAnnotations::default(), Some(&kuma), &[]), "kuma-sidecar=?");
}
