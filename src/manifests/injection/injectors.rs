//! When each injector adds its sidecar, and with which resources, as its source code has it.

use super::{Amount, LabelsAndAnnotations, PodRequest};
use crate::api::Quantity;
use crate::audit::resize::resource_annotations;

/// CPU request, CPU limit, memory request and memory limit.
type Resources = [Amount; 4];

const CONFIGURED: Resources = [Amount::Configured; 4];
const NONE: Resources = [Amount::Known(None); 4];

pub struct Injector {
    pub product: &'static str,
    pub container: &'static str,
    /// `None` if that is up to something that is not in the input.
    pub injects: fn(&PodRequest) -> Option<bool>,
    pub resources: fn(&PodRequest) -> Resources,
}

const ISTIO: &str = "istio-proxy";
const LINKERD: &str = "linkerd-proxy";
const CONSUL: &str = "consul-dataplane";
const DAPR: &str = "daprd";
const VAULT: &str = "vault-agent";
const GCS_FUSE: &str = "gke-gcsfuse-sidecar";

pub const INJECTORS: [Injector; 12] = [
    Injector {
        product: "Istio",
        container: ISTIO,
        injects: istio_injects,
        // One annotation discards all of the mesh's defaults.
        resources: |request| match annotated(ISTIO, request.pod, CONFIGURED) {
            CONFIGURED => CONFIGURED,
            _ => annotated(ISTIO, request.pod, NONE),
        },
    },
    Injector {
        product: "Linkerd",
        container: LINKERD,
        injects: |request| {
            let switch =
                |marks: &LabelsAndAnnotations| marks.annotation("linkerd.io/inject").map(is_on);
            let by_namespace = request.namespace.map(|marks| switch(marks) == Some(true));
            let is_expected = has_annotation_under(request.pod, "config.linkerd.io/");
            (request.uses_host_network.then_some(false))
                .or(switch(request.pod))
                .or(by_namespace)
                .or(is_expected.then_some(true))
        },
        resources: |request| {
            let inherited = request.namespace.map(|marks| annotated(LINKERD, marks, CONFIGURED));
            annotated(LINKERD, request.pod, inherited.unwrap_or(CONFIGURED))
        },
    },
    Injector {
        product: "Consul",
        container: CONSUL,
        // It can be set to inject by default.
        injects: |request| request.pod.annotation("consul.hashicorp.com/connect-inject").map(is_on),
        resources: |request| annotated(CONSUL, request.pod, CONFIGURED),
    },
    Injector {
        product: "Dapr",
        container: DAPR,
        injects: |request| Some(request.pod.annotation("dapr.io/enabled").is_some_and(is_on)),
        // It has no defaults and no setting for them, and one bad value discards all four.
        resources: |request| {
            let keys = resource_annotations(DAPR).into_iter().flatten();
            let mut values = keys.filter_map(|key| request.pod.annotation(key));
            match values.all(|value| value.is_empty() || Quantity::parse_millis(value).is_ok()) {
                true => annotated(DAPR, request.pod, NONE),
                false => NONE,
            }
        },
    },
    Injector {
        product: "Vault",
        container: VAULT,
        injects: |request| {
            let is_set = |key| request.pod.annotation(key).is_some_and(is_on);
            let is_init_only = is_set("vault.hashicorp.com/agent-pre-populate-only");
            Some(is_set("vault.hashicorp.com/agent-inject") && !is_init_only)
        },
        resources: |request| annotated(VAULT, request.pod, CONFIGURED),
    },
    Injector {
        product: "Kuma",
        container: "kuma-sidecar",
        injects: |request| {
            let switch =
                |marks: &LabelsAndAnnotations| marks.label("kuma.io/sidecar-injection").map(is_on);
            switch(request.pod).or(request.namespace.map(|marks| switch(marks) == Some(true)))
        },
        resources: |_| CONFIGURED,
    },
    Injector {
        product: "OpenTelemetry",
        container: "otc-container",
        injects: |request| match wanted_collector(request) {
            Some(value) => Some(!value.eq_ignore_ascii_case("false")),
            None => request.namespace.map(|_| false),
        },
        resources: |request| {
            let wanted = wanted_collector(request).unwrap_or_default();
            let collector = match request.collectors {
                [only] if wanted.eq_ignore_ascii_case("true") => Some(only),
                all => all.iter().find(|(name, _)| name == wanted),
            };
            collector.map_or(CONFIGURED, |(_, c)| {
                [c.cpu_request, c.cpu_limit, c.memory_request, c.memory_limit].map(Amount::Known)
            })
        },
    },
    Injector {
        product: "GKE",
        container: GCS_FUSE,
        injects: |request| Some(request.pod.annotation("gke-gcsfuse/volumes").is_some_and(is_on)),
        resources: |request| annotated(GCS_FUSE, request.pod, CONFIGURED),
    },
    // The rest never rule their sidecar out, as other webhooks add containers of the same name.
    Injector {
        product: "Jaeger",
        container: "jaeger-agent",
        // Its switch is on the Deployment, and not on the pod.
        injects: |request| {
            let switch = |marks: &LabelsAndAnnotations| {
                let value = marks.annotation("sidecar.jaegertracing.io/inject");
                value.is_some_and(|value| !value.eq_ignore_ascii_case("false"))
            };
            (switch(request.owner) || request.namespace.is_some_and(switch)).then_some(true)
        },
        resources: |_| CONFIGURED,
    },
    Injector {
        product: "Open Service Mesh",
        container: "envoy",
        injects: |request| {
            let switch = |marks: &LabelsAndAnnotations| {
                marks.annotation("openservicemesh.io/sidecar-injection").map(is_on)
            };
            let is_on = switch(request.pod).or(request.namespace.and_then(switch))?;
            (is_on && !request.uses_host_network).then_some(true)
        },
        resources: |_| CONFIGURED,
    },
    Injector {
        product: "App Mesh",
        container: "envoy",
        injects: |request| {
            let key = "appmesh.k8s.aws/sidecarInjectorWebhook";
            let by_namespace = request.namespace.and_then(|marks| marks.label(key));
            is_on(request.pod.annotation(key).or(by_namespace)?).then_some(true)
        },
        resources: |request| {
            let keys = ["cpuRequest", "cpuLimit", "memoryRequest", "memoryLimit"];
            keys.map(|key| request.pod.annotation(&format!("appmesh.k8s.aws/{key}")))
                .map(|value| value.and_then(amount).unwrap_or(Amount::Configured))
        },
    },
    Injector {
        product: "Telepresence",
        container: "traffic-agent",
        injects: |request| {
            let keys = [
                "telepresence.io/inject-traffic-agent",
                "telepresence.getambassador.io/inject-traffic-agent",
            ];
            is_on(keys.iter().find_map(|key| request.pod.annotation(key))?).then_some(true)
        },
        resources: |_| CONFIGURED,
    },
];

impl Injector {
    /// Consul gives a pod with several services a proxy for each.
    pub fn container_names(&self, request: &PodRequest) -> Vec<String> {
        match request.pod.annotation("consul.hashicorp.com/connect-service") {
            Some(services) if self.container == CONSUL && services.contains(',') => {
                services.split(',').map(|service| format!("{CONSUL}-{service}")).collect()
            }
            _ => vec![self.container.into()],
        }
    }

    /// Istio merges a container of the template over its own. The others leave such a pod alone.
    pub fn fills_in_a_listed_container(&self) -> bool {
        self.container == ISTIO
    }

    /// Linkerd runs a worker thread for each core of its request or limit, and Consul two.
    pub fn threads(&self, request: &PodRequest, cpu: [Option<u64>; 2]) -> Option<u32> {
        let threads = match self.container {
            LINKERD => cpu.into_iter().flatten().max().unwrap_or(0).div_ceil(1000).max(1),
            CONSUL => {
                (request.pod.annotation("consul.hashicorp.com/consul-envoy-proxy-concurrency"))
                    .map_or(Some(2), |value| value.parse().ok())?
            }
            _ => return None,
        };
        u32::try_from(threads).ok().filter(|&threads| threads > 0)
    }
}

/// The webhook is chosen by labels. The pod's annotation is read only once it has been called, so
/// that can opt out but not in.
fn istio_injects(request: &PodRequest) -> Option<bool> {
    let key = "sidecar.istio.io/inject";
    let (label, annotation) = (request.pod.label(key), request.pod.annotation(key));
    let listed = request.shape.container(ISTIO);
    if listed.is_some_and(|container| container.repository == "auto") {
        return Some(true);
    }
    let was_injected = request.pod.annotation("sidecar.istio.io/status").is_some();
    if request.uses_host_network || was_injected || label.or(annotation) == Some("false") {
        return Some(false);
    }
    let has_revision = |marks: &LabelsAndAnnotations| marks.label("istio.io/rev").is_some();
    let by_pod = label == Some("true") || has_revision(request.pod);
    match request.namespace {
        Some(namespace) => Some(match namespace.label("istio-injection") {
            Some(value) => value == "enabled",
            None => has_revision(namespace) || by_pod,
        }),
        // A chart does not hold its Namespace, but a pod that configures the proxy expects one.
        None => {
            let is_expected = annotation == Some("true")
                || has_annotation_under(request.pod, "sidecar.istio.io/proxy");
            (by_pod || is_expected).then_some(true)
        }
    }
}

/// `true`, `false` or a collector's name. The namespace may name the one that a pod's `true` gets.
fn wanted_collector<'a>(request: &PodRequest<'a>) -> Option<&'a str> {
    let value = |marks: &'a LabelsAndAnnotations| {
        marks.annotation("sidecar.opentelemetry.io/inject").filter(|value| !value.is_empty())
    };
    match (value(request.pod), request.namespace.and_then(value)) {
        (Some(pod), Some(namespace))
            if pod.eq_ignore_ascii_case("true") && !namespace.eq_ignore_ascii_case("false") =>
        {
            Some(namespace)
        }
        (pod, namespace) => pod.or(namespace),
    }
}

/// `defaults`, with what the annotations for this sidecar set over them.
fn annotated(container: &str, marks: &LabelsAndAnnotations, defaults: Resources) -> Resources {
    let mut resources = defaults;
    for (resource, key) in
        resources.iter_mut().zip(resource_annotations(container).into_iter().flatten())
    {
        *resource = match marks.annotation(key) {
            Some("") if container == VAULT => Amount::Known(None),
            value => value.and_then(amount).unwrap_or(*resource),
        };
    }
    resources
}

fn amount(value: &str) -> Option<Amount> {
    Some(Amount::Known(Some(Quantity::parse_millis(value).ok()?)))
}

fn is_on(value: &str) -> bool {
    let on = ["true", "t", "enabled", "ingress", "yes", "y", "on", "1"];
    on.iter().any(|on| value.eq_ignore_ascii_case(on))
}

fn has_annotation_under(marks: &LabelsAndAnnotations, prefix: &str) -> bool {
    marks.annotations.keys().any(|key| key.starts_with(prefix))
}
