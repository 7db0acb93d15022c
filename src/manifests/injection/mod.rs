//! The sidecars that a pod's labels and annotations ask a webhook for.

mod injectors;

use std::str::FromStr;

use serde::Deserialize;

use self::injectors::{INJECTORS, Injector};
use crate::api::{Millicores, Quantity};
use crate::audit::UnseenSidecar;
use crate::model::{Container, Labels, PodShape};

/// The labels and annotations of a pod or a namespace.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct LabelsAndAnnotations {
    pub labels: Labels,
    pub annotations: Labels,
}

impl LabelsAndAnnotations {
    fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }
}

/// `--assume-sidecar NAME=REQUEST`.
#[derive(Clone, Debug, PartialEq)]
pub struct AssumedSidecar {
    name: String,
    request: Option<Millicores>,
}

impl FromStr for AssumedSidecar {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, request) = (text.split_once('=').filter(|(name, _)| !name.is_empty()))
            .ok_or("expected NAME=REQUEST, such as istio-proxy=100m or linkerd-proxy=none")?;
        let request = (request != "none").then(|| Quantity::parse_millis(request)).transpose();
        Ok(Self { name: name.into(), request: request.map_err(|error| error.to_string())? })
    }
}

/// What the webhooks see when a pod is created.
pub struct PodRequest<'a> {
    pub pod: &'a LabelsAndAnnotations,
    pub shape: &'a PodShape,
    pub uses_host_network: bool,
    pub owner: &'a LabelsAndAnnotations,
    /// `None` if the Namespace is not in the input.
    pub namespace: Option<&'a LabelsAndAnnotations>,
    pub collectors: &'a [(String, Container)],
}

/// What the webhooks make of a pod.
pub struct Injection {
    pub shape: PodShape,
    pub unseen: Vec<UnseenSidecar>,
    pub not_injected: Vec<&'static str>,
}

/// A request or a limit of an injected container.
#[derive(Clone, Copy, PartialEq)]
enum Amount {
    /// `None` is known to be absent.
    Known(Option<u64>),
    /// It is up to the injector's own settings, which the files do not show.
    Configured,
}

impl Amount {
    fn known(self) -> Option<u64> {
        match self {
            Self::Known(amount) => amount,
            Self::Configured => None,
        }
    }

    /// As a request. The API server fills a missing one in from the limit.
    fn or_limit(self, limit: Self) -> Self {
        if self == Self::Known(None) { limit } else { self }
    }

    /// One that cannot be seen stands at zero, so that it neither kills nor dilutes a metric.
    fn or_zero(self) -> Option<u64> {
        if self == Self::Configured { Some(0) } else { self.known() }
    }
}

impl PodRequest<'_> {
    /// What the marks tell, and what the user assumes where they tell nothing.
    pub fn inject(&self, assumed: &[AssumedSidecar]) -> Injection {
        let mut injection =
            Injection { shape: self.shape.clone(), unseen: Vec::new(), not_injected: Vec::new() };
        for injector in &INJECTORS {
            let assumed = assumed.iter().rfind(|sidecar| sidecar.name == injector.container);
            match (injector.injects)(self) {
                Some(false) => injection.not_injected.push(injector.container),
                None if assumed.is_none() => {}
                _ => self.add(injector, assumed, &mut injection),
            }
        }
        let is_known = |name: &str| INJECTORS.iter().any(|injector| injector.container == name);
        for AssumedSidecar { name, request } in assumed.iter().rev() {
            if !is_known(name) && !injection.shape.has(name) {
                injection.shape.containers.push(Container {
                    name: name.clone(),
                    cpu_request: *request,
                    memory_request: Some(0),
                    ..Container::default()
                });
            }
        }
        injection
    }

    fn add(&self, injector: &Injector, assumed: Option<&AssumedSidecar>, into: &mut Injection) {
        let [mut cpu, cpu_limit, memory, memory_limit] = (injector.resources)(self);
        if let (Amount::Configured, Some(assumed)) = (cpu.or_limit(cpu_limit), assumed) {
            cpu = Amount::Known(assumed.request.or(cpu_limit.known()));
        } else {
            cpu = cpu.or_limit(cpu_limit);
        }
        let memory_request = memory.or_limit(memory_limit).or_zero();

        for name in injector.container_names(self) {
            let containers = &mut into.shape.containers;
            let position = match containers.iter().position(|listed| listed.name == name) {
                Some(position) if injector.fills_in_a_listed_container() => position,
                Some(_) => continue,
                None => {
                    let threads = injector.threads(self, [cpu.known(), cpu_limit.known()]);
                    containers.push(Container { name, threads, ..Container::default() });
                    containers.len() - 1
                }
            };
            let container = &mut containers[position];
            if container.cpu_request.is_none() && cpu == Amount::Configured {
                let name = container.name.clone();
                into.unseen.push(UnseenSidecar { name, injector: injector.product });
            }
            container.cpu_request = container.cpu_request.or(cpu.or_zero());
            container.cpu_limit = container.cpu_limit.or(cpu_limit.known());
            container.memory_request = container.memory_request.or(memory_request);
            container.memory_limit = container.memory_limit.or(memory_limit.known());
        }
    }
}

#[cfg(test)]
mod tests;
