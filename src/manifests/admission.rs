//! The pod that a cluster would make from a template. The HPA reads pods, not templates.

use std::sync::Arc;

use serde::Deserialize;

use super::injection::{AssumedSidecar, Injection, LabelsAndAnnotations, PodRequest};
use crate::api::Quantity;
use crate::audit::UnseenSidecar;
use crate::model::{Container, Identity, Phase, Pod, PodShape, Ref};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct PodTemplate {
    metadata: LabelsAndAnnotations,
    spec: PodShape,
    #[serde(skip)]
    pub uses_host_network: bool,
    /// The labels and annotations of the object that holds the template.
    #[serde(skip)]
    pub owner: LabelsAndAnnotations,
}

impl PodTemplate {
    pub fn is_sized_like(&self, other: &Self) -> bool {
        let size = |c: &Container| (c.name.clone(), c.cpu_request, c.cpu_limit, c.memory_request);
        self.spec.containers.iter().map(size).eq(other.spec.containers.iter().map(size))
            && self.metadata.annotations == other.metadata.annotations
    }
}

/// The `spec` of a LimitRange.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct LimitRange {
    limits: Vec<Limits>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Limits {
    r#type: String,
    default_request: Amounts,
    default: Amounts,
    max: Amounts,
    min: Amounts,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
struct Amounts {
    cpu: Option<Quantity>,
    memory: Option<Quantity>,
}

/// What a namespace does to the pods that are created in it.
#[derive(Default)]
pub struct Admission {
    /// `None` if the Namespace is not in the input.
    pub marks: Option<LabelsAndAnnotations>,
    /// The OpenTelemetry collectors in sidecar mode, by name.
    pub collectors: Vec<(String, Container)>,
    cpu_request: Option<u64>,
    cpu_limit: Option<u64>,
    memory_request: Option<u64>,
}

impl Admission {
    pub fn add(&mut self, range: &LimitRange) {
        let millis = |amount: &Option<Quantity>| amount.as_ref().map(Quantity::millis);
        for limits in range.limits.iter().filter(|limits| limits.r#type == "Container") {
            // The API server fills each of these in from the next.
            let requests = [&limits.default_request, &limits.default, &limits.max, &limits.min];
            let first = |from: &[&Amounts]| from.iter().find_map(|amounts| millis(&amounts.cpu));
            let memory = requests.iter().find_map(|amounts| millis(&amounts.memory));
            self.cpu_request = self.cpu_request.or(first(&requests));
            self.cpu_limit = self.cpu_limit.or(first(&[&limits.default, &limits.max]));
            self.memory_request = self.memory_request.or(memory);
        }
    }

    /// One running pod of `maker`.
    pub fn admit(
        &self,
        namespace: &str,
        maker: &Ref,
        template: &PodTemplate,
        assumed: &[AssumedSidecar],
    ) -> Admitted {
        let request = PodRequest {
            pod: &template.metadata,
            shape: &template.spec,
            uses_host_network: template.uses_host_network,
            owner: &template.owner,
            namespace: self.marks.as_ref(),
            collectors: &self.collectors,
        };
        let Injection { mut shape, unseen, not_injected } = request.inject(assumed);
        for container in &mut shape.containers {
            container.cpu_request = container.cpu_request.or(self.cpu_request);
            container.cpu_limit = container.cpu_limit.or(self.cpu_limit);
            container.memory_request = container.memory_request.or(self.memory_request);
        }
        let pod = Pod {
            id: Identity {
                namespace: namespace.into(),
                name: maker.to_string(),
                ..Identity::default()
            },
            labels: Arc::new(template.metadata.labels.clone()),
            shape: Arc::new(shape),
            owner: Some(maker.clone().into()),
            phase: Phase::Running,
            ready: true,
            ..Pod::default()
        };
        Admitted { pod, unseen, not_injected }
    }
}

pub struct Admitted {
    pub pod: Pod,
    pub unseen: Vec<UnseenSidecar>,
    pub not_injected: Vec<&'static str>,
}
