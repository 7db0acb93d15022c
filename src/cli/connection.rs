//! The flags that choose a cluster and a namespace, as kubectl has them.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use http::header::{HeaderValue, USER_AGENT};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};

const AGENT: &str = concat!("sidecar-hpa/", env!("CARGO_PKG_VERSION"));
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, clap::Args)]
pub struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig context [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

#[derive(Clone, Debug, clap::Args)]
pub struct Scope {
    /// The namespace [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    pub namespace: Option<String>,

    /// Every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    pub all_namespaces: bool,
}

impl Scope {
    /// The namespace to read, or `None` for all.
    pub fn resolve(&self, client: &Client) -> Option<String> {
        let name = self.namespace.as_deref().filter(|name| !name.is_empty());
        let name = name.unwrap_or(client.default_namespace());
        (!self.all_namespaces).then(|| name.to_owned())
    }
}

impl Connection {
    pub async fn client(&self) -> Result<Client> {
        self.connect(true).await
    }

    /// For reads that are better reported as failed than retried for minutes on a 503.
    pub async fn client_without_retries(&self) -> Result<Client> {
        self.connect(false).await
    }

    async fn connect(&self, retry: bool) -> Result<Client> {
        let mut config = self.config().await?;
        config.default_retry = retry;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        config.headers.push((USER_AGENT, HeaderValue::from_static(AGENT)));
        Client::try_from(config).context("cannot set up the connection to the cluster")
    }

    /// The flags that take kubectl to the same cluster.
    pub fn kubectl_flags(&self) -> Vec<String> {
        let path = self.kubeconfig.as_ref().map(|path| path.to_string_lossy().into_owned());
        let flags = [("--kubeconfig", path), ("--context", self.context.clone())];
        flags
            .into_iter()
            .filter_map(|(flag, value)| Some([flag.into(), value?]))
            .flatten()
            .collect()
    }

    async fn config(&self) -> Result<Config> {
        let context = self.context.clone().filter(|name| !name.is_empty());
        let listed = std::env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty());
        let was_asked_for = self.kubeconfig.is_some() || listed.is_some() || context.is_some();
        let kubeconfig = match (&self.kubeconfig, listed) {
            (Some(path), _) => read(path)?,
            (None, Some(paths)) => merged(std::env::split_paths(&paths))?,
            (None, None) => merged(std::env::home_dir().map(|home| home.join(".kube/config")))?,
        };
        // A kubeconfig that was asked for, or that has contexts, never gives way to another cluster.
        if !was_asked_for
            && kubeconfig.contexts.is_empty()
            && let Ok(config) = Config::incluster()
        {
            return Ok(config);
        }
        let has_contexts = !kubeconfig.contexts.is_empty();
        let options = KubeConfigOptions { context, ..Default::default() };
        Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(|error| match error {
            KubeconfigError::CurrentContextNotSet if has_contexts => anyhow!(
                "the kubeconfig has no current context\n\
                 Pass --context NAME, or choose one with `kubectl config use-context NAME`."
            ),
            KubeconfigError::CurrentContextNotSet => anyhow!(
                "no cluster is configured\n\
                 Set KUBECONFIG to a kubeconfig that exists, or pass --kubeconfig FILE."
            ),
            KubeconfigError::LoadContext(name) => anyhow!(
                "the kubeconfig has no context {name:?}; `kubectl config get-contexts` lists them"
            ),
            error => error.into(),
        })
    }
}

/// As in kubectl, files that do not exist are passed over, and the first to set a value wins.
fn merged(paths: impl IntoIterator<Item = PathBuf>) -> Result<Kubeconfig, KubeconfigError> {
    paths.into_iter().try_fold(Kubeconfig::default(), |merged, path| match read(&path) {
        Err(KubeconfigError::ReadConfig(cause, _)) if cause.kind() == ErrorKind::NotFound => {
            Ok(merged)
        }
        next => merged.merge(next?),
    })
}

/// kubectl writes an empty text for a value that is not set.
fn read(path: &Path) -> Result<Kubeconfig, KubeconfigError> {
    let mut kubeconfig = Kubeconfig::read_from(path)?;
    kubeconfig.current_context.take_if(|name| name.is_empty());
    for context in kubeconfig.contexts.iter_mut().filter_map(|named| named.context.as_mut()) {
        context.namespace.take_if(|name| name.is_empty());
    }
    Ok(kubeconfig)
}
