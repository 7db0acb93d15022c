//! Where `audit`, `explain` and `generate` get their survey from.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};

use super::{Connection, Scope, terminal};
use crate::audit::{Origin, Survey};
use crate::cluster;
use crate::manifests::{self, AssumedSidecar};

#[derive(clap::Args)]
pub struct Source {
    /// Read manifests and not a cluster: a file, a folder, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "PATH", num_args = 1..)]
    #[arg(conflicts_with_all = ["kubeconfig", "context"])]
    files: Vec<PathBuf>,

    /// With -f: a sidecar that will be injected, and its CPU request or `none`
    #[arg(long, value_name = "NAME=REQUEST", requires = "files")]
    assume_sidecar: Vec<AssumedSidecar>,

    #[command(flatten)]
    scope: Scope,

    #[command(flatten)]
    connection: Connection,
}

pub struct Reading {
    pub survey: Survey,
    /// The parts of the input that could not be read.
    pub errors: Vec<manifests::Error>,
    /// Where we looked, for people: `in namespace shop`.
    pub place: String,
}

impl Source {
    pub async fn read(&self) -> Result<Reading> {
        if self.files.is_empty() {
            return read_cluster(&self.connection, &self.scope).await;
        }
        let (mut reader, spinner) =
            (manifests::Reader::default(), terminal::progress("Reading manifests", None));
        reader.read_paths(&self.files);
        let objects = reader.objects();
        let options = manifests::Options {
            namespace: self.scope.namespace.clone(),
            assumed: self.assume_sidecar.clone(),
        };
        let (survey, errors) = reader.finish(&options);
        drop(spinner);
        if objects == 0 && errors.is_empty() {
            bail!("the input holds no Kubernetes objects");
        }
        Ok(Reading { survey, errors, place: "in the input".into() })
    }
}

impl Reading {
    /// Prints the errors, and tells whether there were any.
    pub fn report_errors(self) -> bool {
        self.errors.into_iter().map(|error| terminal::print_error(&error.into())).count() > 0
    }
}

pub async fn read_cluster(connection: &Connection, scope: &Scope) -> Result<Reading> {
    let client = connection.client_without_retries().await?;
    let namespace = scope.resolve(&client);
    let place =
        namespace.as_ref().map_or("in the cluster".into(), |name| format!("in namespace {name}"));
    let origin = Origin::Cluster { kubectl_flags: connection.kubectl_flags() };

    let _spinner = terminal::progress("Reading the cluster", None);
    let survey =
        cluster::survey(&client, namespace.as_deref(), origin).await.map_err(|error| {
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
    let survey = survey.with_context(|| format!("cannot list the HPAs {place}"))?;
    Ok(Reading { survey, errors: Vec::new(), place })
}
