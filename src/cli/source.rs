//! Where `audit`, `explain` and `generate` get their views from.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use super::config::Config;
use super::files::{FileArgs, read_repository};
use super::{Connection, Scope, terminal};
use crate::api::Time;
use crate::audit::{Case, ClusterView, Origin};
use crate::cluster;
use crate::manifests::{self, ReadRequest, Repository, SkippedPart};

#[derive(clap::Args)]
pub struct SourceArgs {
    #[command(flatten)]
    scope: Scope,

    #[command(flatten)]
    connection: Connection,

    #[command(flatten)]
    pub files: FileArgs,
}

/// What was read, from a cluster or from files.
pub struct Input {
    /// A cluster gives one, and a repository one for each environment that has an HPA.
    pub views: Vec<ClusterView>,
    pub errors: Vec<manifests::Error>,
    pub skipped: Vec<SkippedPart>,
    /// Where we looked, for people: `in namespace shop`.
    pub place: String,
}

pub struct ClusterInput {
    pub view: ClusterView,
    pub place: String,
}

impl SourceArgs {
    pub async fn read(&self, config: &Config) -> Result<Input> {
        let Some(request) = self.request(config)? else {
            let ClusterInput { view, place } = read_cluster(&self.connection, &self.scope).await?;
            return Ok(Input { views: vec![view], errors: vec![], skipped: vec![], place });
        };
        let Repository { views, errors, skipped, objects, charts } =
            read_repository(&request).await;
        if errors.is_empty() {
            ensure!(objects > 0 || !skipped.is_empty(), "the input holds no Kubernetes objects");
            ensure!(
                charts > 0 || !self.files.has_values(),
                "--values is for a Helm chart, and the input holds none"
            );
        }
        Ok(Input { views, errors, skipped, place: "in the input".into() })
    }

    /// The input as it was before a change. Whatever cannot be read there excuses no finding.
    pub async fn read_base(&self, config: &Config, base: &Path) -> Result<Vec<ClusterView>> {
        let request = self.request(config)?.context("--base needs -f")?;
        let request = request
            .at_base(base)
            .with_context(|| format!("cannot read the base {}", base.display()))?;
        let Repository { views, errors, .. } = read_repository(&request).await;
        if let Some(error) = errors.first() {
            terminal::print_note(&format!(
                "Part of the base cannot be read, so its findings count as new: {error}"
            ));
        }
        Ok(views)
    }

    fn request(&self, config: &Config) -> Result<Option<ReadRequest>> {
        self.files.request(config, self.scope.namespace.as_ref())
    }
}

impl Input {
    /// Whether "there is no HPA" would be a guess.
    pub fn was_all_skipped(&self) -> bool {
        self.views.is_empty() && !self.skipped.is_empty()
    }

    pub fn cases(&self, now: Time) -> impl Iterator<Item = Case<'_>> {
        self.views.iter().flat_map(move |view| view.cases(now))
    }
}

pub async fn read_cluster(connection: &Connection, scope: &Scope) -> Result<ClusterInput> {
    let client = connection.client_without_retries().await?;
    let namespace = scope.resolve(&client);
    let place =
        namespace.as_ref().map_or("in the cluster".into(), |name| format!("in namespace {name}"));
    let origin = Origin::Cluster { kubectl_flags: connection.kubectl_flags() };

    let _spinner = terminal::progress("Reading the cluster", None);
    let view = cluster::view(&client, namespace.as_deref(), origin).await.map_err(|error| {
        match (error.code(), &namespace) {
            (Some(403), None) => {
                anyhow!("{error}\nWith rights to one namespace, use -n NAME in place of -A.")
            }
            (None, _) => {
                anyhow!("{error}\nCheck that `kubectl get hpa` works with this kubeconfig.")
            }
            _ => anyhow!("{error}"),
        }
    });
    let view = view.with_context(|| format!("cannot list the HPAs {place}"))?;
    Ok(ClusterInput { view, place })
}
