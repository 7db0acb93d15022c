//! The reference case: six pods whose app is at 95% of its request, under an HPA that does not scale.

use anyhow::Result;
use serde_json::Value;

use super::{Namespace, Usage, container, deployment, hpa, pod_cpu};

pub const NAME: &str = "donate-api";

/// Millicores of work for the app: 950 in each of six pods.
pub const LOAD: f64 = 6.0 * 950.0;

/// With no request for `fluent-bit` (0) the HPA is dead; with 100 it reads 73%.
pub fn containers(fluent_bit_request: u32) -> [Value; 3] {
    [
        container("app", 1000, 2000),
        container("auth-proxy", 300, 500),
        container("fluent-bit", fluent_bit_request, 0),
    ]
}

/// Creates the Deployment and, once its pods are ready, the HPA: 3 to 20 replicas at 80%.
pub async fn deploy(namespace: &Namespace, fluent_bit_request: u32) -> Result<()> {
    deploy_workload(namespace, fluent_bit_request).await?;
    namespace.create(&hpa(NAME, 3, 20, &[pod_cpu(80)])).await.map(drop)
}

/// Creates the Deployment under [`LOAD`].
pub async fn deploy_workload(namespace: &Namespace, fluent_bit_request: u32) -> Result<()> {
    namespace.set_load(NAME, LOAD);
    namespace.set_usage(NAME, "app", Usage::linear(0.0, 1.0));
    namespace.set_usage(NAME, "auth-proxy", Usage::linear(0.0, 60.0 / 950.0));
    namespace.set_usage(NAME, "fluent-bit", Usage::constant(25.0));
    namespace.deploy(&deployment(NAME, 6, &containers(fluent_bit_request))).await
}
