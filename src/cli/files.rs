//! `-f`, and the flags that say how a repository is read.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use super::config::{Config, Exclude};
use super::terminal;
use crate::manifests::{ApplyContext, AssumedSidecar, ReadRequest, Repository};

const RENDER_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(next_help_heading = "Manifests")]
pub struct FileArgs {
    /// Read manifests and not a cluster: a file, a folder, a chart, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "PATH", num_args = 1..)]
    #[arg(conflicts_with_all = ["kubeconfig", "context"])]
    pub files: Vec<PathBuf>,

    /// A sidecar that will be injected, and its CPU request or `none`
    #[arg(long, value_name = "NAME=REQUEST", requires = "files")]
    assume_sidecar: Vec<AssumedSidecar>,

    /// Helm values: for the chart that the file lies in, or else for every chart
    #[arg(long, value_name = "FILE", requires = "files")]
    values: Vec<PathBuf>,

    /// Leave out the files and folders whose path ends like this
    #[arg(long, value_name = "GLOB", requires = "files")]
    exclude: Vec<Exclude>,

    /// Do not run helm, kustomize or kubectl
    #[arg(long, requires = "files")]
    no_render: bool,

    /// The time limit for each chart and Kustomize root [default: 60s]
    #[arg(long, value_name = "DURATION", requires = "files")]
    render_timeout: Option<humantime::Duration>,

    /// A file with defaults for the flags [default: .sidecar-hpa.yaml, if it exists]
    #[arg(long, value_name = "FILE", requires = "files")]
    config: Option<PathBuf>,
}

impl FileArgs {
    /// A config file is for manifests, so it does not apply to a cluster.
    pub fn config(&self) -> Result<Config> {
        if self.files.is_empty() {
            Ok(Config::default())
        } else {
            Config::load(self.config.as_deref())
        }
    }

    /// Whether the input is all that the config file was written for.
    pub fn reads_all_of_config(&self) -> bool {
        self.config.is_some() || self.files.iter().any(|path| path == Path::new("."))
    }

    /// `None` without `-f`. A flag replaces a single value of the config file, and adds to a list.
    pub fn request(
        &self,
        config: &Config,
        namespace: Option<&String>,
    ) -> Result<Option<ReadRequest>> {
        if self.files.is_empty() {
            return Ok(None);
        }
        // Helm would take a URL here, and fetch it.
        let on_disk = |file: &PathBuf| {
            file.canonicalize()
                .with_context(|| format!("cannot read the values {}", file.display()))
        };
        let timeout =
            self.render_timeout.or(config.render_timeout).map_or(RENDER_TIMEOUT, Into::into);
        Ok(Some(ReadRequest {
            paths: self.files.clone(),
            exclude: config.exclude.iter().chain(&self.exclude).cloned().map(Into::into).collect(),
            values: config.values.iter().chain(&self.values).map(on_disk).collect::<Result<_>>()?,
            render_time_limit: (!self.no_render && !config.no_render).then_some(timeout),
            context: ApplyContext {
                namespace: namespace.or(config.namespace.as_ref()).cloned(),
                assumed: [&config.assume_sidecar[..], &self.assume_sidecar].concat(),
            },
        }))
    }

    pub fn has_values(&self) -> bool {
        !self.values.is_empty()
    }
}

/// Reads a repository, with progress on a terminal.
pub async fn read_repository(request: &ReadRequest) -> Repository {
    let spinner = terminal::progress("Reading manifests", None);
    let on_render = |done, total| {
        spinner.set_message(format!("Rendering charts and Kustomize roots: {done} of {total}"));
    };
    Repository::read(request, on_render).await
}
