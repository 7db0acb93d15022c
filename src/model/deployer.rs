//! The tools that put objects into a cluster, as their labels and annotations tell.

use std::fmt;

use serde::Serialize;

use super::Labels;

/// What keeps an object's manifest, and will undo a change that is made in the cluster alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Deployer {
    pub kind: DeployerKind,
    /// A Flux object's is `NAMESPACE/NAME`.
    pub name: Box<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum DeployerKind {
    HelmRelease,
    FluxHelmRelease,
    FluxKustomization,
    ArgoApplication,
}

impl Deployer {
    /// The last two are the annotations `meta.helm.sh/release-name` and
    /// `argocd.argoproj.io/tracking-id`. Flux and Argo CD go before the Helm that they run.
    pub fn of(labels: &Labels, helm_release: Option<&str>, argo_id: Option<&str>) -> Option<Self> {
        let named = |kind, name: &str| Self { kind, name: name.into() };
        let flux = |kind, [name, namespace]: [&str; 2]| {
            Some(named(kind, &format!("{}/{}", labels.get(namespace)?, labels.get(name)?)))
        };
        let argo = argo_id.and_then(|id| id.split(':').next());
        let argo = argo.or(labels.get("argocd.argoproj.io/instance").map(String::as_str));
        let helm = ["helm.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/namespace"];
        let kustomize =
            ["kustomize.toolkit.fluxcd.io/name", "kustomize.toolkit.fluxcd.io/namespace"];
        flux(DeployerKind::FluxHelmRelease, helm)
            .or_else(|| flux(DeployerKind::FluxKustomization, kustomize))
            .or_else(|| Some(named(DeployerKind::ArgoApplication, argo?)))
            .or_else(|| Some(named(DeployerKind::HelmRelease, helm_release?)))
    }
}

impl fmt::Display for Deployer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            DeployerKind::HelmRelease => "Helm release",
            DeployerKind::FluxHelmRelease => "Flux HelmRelease",
            DeployerKind::FluxKustomization => "Flux Kustomization",
            DeployerKind::ArgoApplication => "Argo CD application",
        };
        write!(f, "{kind} {}", self.name)
    }
}
