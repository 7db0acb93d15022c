//! Where a sidecar's size is set: in its container, or in the annotations of its injector.

use serde_json::{Value, json};

use super::Case;
use crate::api::Quantity;
use crate::model::Container;
use crate::sizing::SidecarSize;

const ISTIO_PROXY: &str = "istio-proxy";
/// The lowest CPU limit that an injector has by default, which is Vault's.
const LOWEST_DEFAULT_LIMIT: u64 = 500;

impl Case<'_> {
    /// A strategic merge patch for the pod template that gives sidecars these sizes and leaves
    /// their other resources as they are. The error is a sentence that says why there is none.
    pub fn resized_template(&self, sizes: &[SidecarSize]) -> Result<Value, String> {
        let mut template = json!({});
        for size in sizes {
            let name = &size.name;
            let container =
                self.shape.container(name).ok_or(format!("The pods have no {name}."))?;
            // A request that is not written follows the limit, so a new limit must pin it.
            let request = size.request.clone().or(container.cpu_request.map(Quantity::from_millis));
            let cpu = [request, size.limit.clone()].map(|cpu| cpu.map(|cpu| cpu.to_string()));

            let listed =
                self.workload().and_then(|workload| workload.template.shape.container(name));
            let has_unseen_defaults = self.is_from_files() && container.memory_request == Some(0);
            if has_unseen_defaults {
                self.check_unseen_defaults(container, size)?;
            }
            match (listed, resource_annotations(name)) {
                (Some(listed), _) => {
                    add_container(&mut template, listed.native, json!({"name": name}), cpu)
                }
                // Any annotation would discard the mesh's memory settings, which the files do not
                // show. Istio merges a container over them.
                (None, _) if name == ISTIO_PROXY && has_unseen_defaults => {
                    add_container(
                        &mut template,
                        false,
                        json!({"name": name, "image": "auto"}),
                        cpu,
                    );
                }
                (None, Some(keys)) => {
                    let [request, limit] = cpu;
                    let mut values = [request, limit, None, None];
                    if name == ISTIO_PROXY && !self.is_from_files() {
                        values = keep_the_others(values, container);
                    }
                    for (key, value) in keys.into_iter().zip(values) {
                        if let Some(value) = value {
                            template["metadata"]["annotations"][key] = value.into();
                        }
                    }
                }
                (None, None) => {
                    return Err(format!(
                        "{name} is injected, so its size is set in its injector's own settings."
                    ));
                }
            }
        }
        Ok(template)
    }

    fn check_unseen_defaults(
        &self,
        container: &Container,
        size: &SidecarSize,
    ) -> Result<(), String> {
        let (name, request) = (&size.name, size.request.as_ref().map(Quantity::millis));
        if self.is_unseen(name) {
            return Err(format!(
                "The files do not show what {name} requests; pass --assume-sidecar {name}=REQUEST."
            ));
        }
        let has_no_known_limit = container.cpu_limit.is_none() && size.limit.is_none();
        if has_no_known_limit && request > container.cpu_request.max(Some(LOWEST_DEFAULT_LIMIT)) {
            return Err(format!(
                "The new request of {name} may be above its injector's CPU limit, which the files do not show."
            ));
        }
        Ok(())
    }
}

fn add_container(
    template: &mut Value,
    is_native: bool,
    mut container: Value,
    cpu: [Option<String>; 2],
) {
    for (field, cpu) in ["requests", "limits"].into_iter().zip(cpu) {
        if let Some(cpu) = cpu {
            container["resources"][field]["cpu"] = cpu.into();
        }
    }
    match &mut template["spec"][if is_native { "initContainers" } else { "containers" }] {
        Value::Array(containers) => containers.push(container),
        unset => *unset = json!([container]),
    }
}

/// One Istio annotation discards all four defaults, so the running proxy's values are repeated.
fn keep_the_others(values: [Option<String>; 4], proxy: &Container) -> [Option<String>; 4] {
    let memory = |millis: u64| match millis.div_ceil(1000) {
        bytes if bytes.is_multiple_of(1 << 30) => format!("{}Gi", bytes >> 30),
        bytes if bytes.is_multiple_of(1 << 20) => format!("{}Mi", bytes >> 20),
        bytes => bytes.to_string(),
    };
    let [request, limit, ..] = values;
    let limit = limit.or(proxy.cpu_limit.map(|cpu| Quantity::from_millis(cpu).to_string()));
    [request, limit, proxy.memory_request.map(memory), proxy.memory_limit.map(memory)]
}

/// The pod annotations for an injected sidecar's CPU request, CPU limit, memory request and memory
/// limit.
pub fn resource_annotations(container: &str) -> Option<[&'static str; 4]> {
    Some(match container {
        "istio-proxy" => [
            "sidecar.istio.io/proxyCPU",
            "sidecar.istio.io/proxyCPULimit",
            "sidecar.istio.io/proxyMemory",
            "sidecar.istio.io/proxyMemoryLimit",
        ],
        "linkerd-proxy" => [
            "config.linkerd.io/proxy-cpu-request",
            "config.linkerd.io/proxy-cpu-limit",
            "config.linkerd.io/proxy-memory-request",
            "config.linkerd.io/proxy-memory-limit",
        ],
        "consul-dataplane" => [
            "consul.hashicorp.com/sidecar-proxy-cpu-request",
            "consul.hashicorp.com/sidecar-proxy-cpu-limit",
            "consul.hashicorp.com/sidecar-proxy-memory-request",
            "consul.hashicorp.com/sidecar-proxy-memory-limit",
        ],
        "daprd" => [
            "dapr.io/sidecar-cpu-request",
            "dapr.io/sidecar-cpu-limit",
            "dapr.io/sidecar-memory-request",
            "dapr.io/sidecar-memory-limit",
        ],
        "vault-agent" => [
            "vault.hashicorp.com/agent-requests-cpu",
            "vault.hashicorp.com/agent-limits-cpu",
            "vault.hashicorp.com/agent-requests-mem",
            "vault.hashicorp.com/agent-limits-mem",
        ],
        "gke-gcsfuse-sidecar" => [
            "gke-gcsfuse/cpu-request",
            "gke-gcsfuse/cpu-limit",
            "gke-gcsfuse/memory-request",
            "gke-gcsfuse/memory-limit",
        ],
        _ => return None,
    })
}
