//! The committed files that are made from other files. `make generate` writes them and a test compares them.

use anyhow::Result;
use tokio::process::Command;

use crate::{
    lab::{DEFAULT_VERSION, Run, sidecar_hpa_binary},
    repository_path, tools,
};

pub const CHART: &str = "config/chart";
pub const CRD_FILES: [&str; 2] =
    ["crds/sidecarawareautoscalings.yaml", "config/chart/files/crd.yaml"];
pub const INSTALL_FILE: &str = "config/install.yaml";
pub const POLICY_FILE: &str = "config/policy.yaml";
/// The name of the release in [`INSTALL_FILE`], and of its service account and Deployment.
pub const RELEASE: &str = "sidecar-hpa";
pub const RELEASE_NAMESPACE: &str = "sidecar-hpa-system";

pub async fn crd() -> Result<String> {
    Command::new(sidecar_hpa_binary()?).arg("crd").run().await
}

/// The chart with its default values, after a namespace to hold it.
pub async fn install_manifest() -> Result<String> {
    let chart = render_chart(&[]).await?;
    Ok(format!(
        "\
# Generated from {CHART} by `make generate`. Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: {RELEASE_NAMESPACE}
  labels:
    pod-security.kubernetes.io/enforce: restricted
{chart}"
    ))
}

/// The admission policy. It has a file of its own, because a server without its API would refuse it.
pub async fn policy_manifest() -> Result<String> {
    let api = "--api-versions=admissionregistration.k8s.io/v1/MutatingAdmissionPolicy";
    let policy = render_chart(&[api, "--show-only=templates/policy.yaml"]).await?;
    Ok(format!("# Generated from {CHART} by `make generate`. Do not edit.\n{policy}"))
}

async fn render_chart(arguments: &[&str]) -> Result<String> {
    let mut helm = tools::HELM_4.command().await?;
    helm.args(["template", RELEASE, "--namespace", RELEASE_NAMESPACE]);
    helm.args(["--kube-version", DEFAULT_VERSION]).args(arguments);
    helm.arg(repository_path(CHART)).run().await
}
