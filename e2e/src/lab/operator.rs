//! The real `sidecar-hpa run`, as a child process.

use std::{
    collections::BTreeMap,
    env,
    ops::{Deref, DerefMut},
    path::PathBuf,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{Api, api::PostParams};
use serde_json::{Value, json};
use tokio::process::Command;

use super::{control_plane::write_kubeconfig, *};
use crate::generated::{RELEASE, RELEASE_NAMESPACE};

/// `SIDECAR_HPA_BIN`, or else the binary that Cargo built with the running test, example or benchmark.
pub fn sidecar_hpa_binary() -> Result<PathBuf> {
    if let Some(path) = env::var_os("SIDECAR_HPA_BIN") {
        let path = std::path::absolute(path)?;
        ensure!(path.is_file(), "SIDECAR_HPA_BIN is {}, which is not a file", path.display());
        return Ok(path);
    }
    // Cargo does not promise how deep in a profile's folder it keeps a test.
    (env::current_exe()?.ancestors())
        .map(|folder| folder.join("sidecar-hpa"))
        .find(|path| path.is_file())
        .context("sidecar-hpa is not built: run `cargo build` first, or set SIDECAR_HPA_BIN")
}

impl Namespace {
    /// A kubeconfig for a service account, with this namespace as its default.
    pub async fn kubeconfig_for(&self, account_namespace: &str, account: &str) -> Result<PathBuf> {
        let ControlPlane { workdir, url, .. } = &self.lab.control_plane;
        let name = format!("namespaces/{}/kubeconfig-{account}-{}", self.name, fastrand::u32(..));
        write_kubeconfig(
            workdir,
            &name,
            url,
            &self.token(account_namespace, account).await?,
            &self.name,
        )
    }

    pub(super) async fn token(&self, account_namespace: &str, account: &str) -> Result<String> {
        let accounts = Api::<ServiceAccount>::namespaced(
            self.lab.control_plane.client.clone(),
            account_namespace,
        );
        let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {"expirationSeconds": 86_400}});
        let reply: Value =
            accounts.create_subresource("token", account, &PostParams::default(), &request).await?;
        Ok(reply["status"]["token"].as_str().context("the reply holds no token")?.into())
    }

    /// Copies the shipped lease role here, so that operators in different namespaces elect separate leaders.
    pub(super) async fn allow_leader_election(&self) -> Result<()> {
        for object in shipped_objects()?
            .into_iter()
            .filter(|object| name_of(object) == format!("{RELEASE}-lease"))
        {
            self.apply(&object.with(json!({"metadata": {"namespace": self.name}}))).await?;
        }
        Ok(())
    }
}

#[must_use]
pub struct OperatorBuilder<'a> {
    namespace: &'a Namespace,
    arguments: Vec<String>,
    cluster_wide: bool,
    kubeconfig: Option<PathBuf>,
}

impl<'a> OperatorBuilder<'a> {
    pub(super) fn new(namespace: &'a Namespace) -> Self {
        Self { namespace, arguments: Vec::new(), cluster_wide: false, kubeconfig: None }
    }

    /// More arguments for `run`. Without a `--sample-interval` among them it is 1 s.
    pub fn args(mut self, arguments: &[&str]) -> Self {
        self.arguments.extend(arguments.iter().map(|&argument| argument.into()));
        self
    }

    /// Leaves out `--namespace`. Not for a shared lab.
    pub fn cluster_wide(mut self) -> Self {
        self.cluster_wide = true;
        self
    }

    /// Runs it with these credentials instead of the shipped service account's (in an empty lab, an administrator's).
    pub fn kubeconfig(mut self, path: PathBuf) -> Self {
        self.kubeconfig = Some(path);
        self
    }

    pub fn through(self, proxy: &Proxy) -> Self {
        self.kubeconfig(proxy.kubeconfig.clone())
    }

    /// Starts it and waits for `/readyz`.
    pub async fn start(self) -> Result<Operator> {
        let mut operator = self.spawn().await?;
        operator.wait_until_ready().await?;
        Ok(operator)
    }

    /// Starts it and waits for nothing.
    pub async fn spawn(self) -> Result<Operator> {
        let Self { namespace, arguments, cluster_wide, kubeconfig } = self;
        let has_flag = |flag: &str| arguments.iter().any(|argument| argument.starts_with(flag));
        let port = free_port()?;
        let address = format!("127.0.0.1:{port}");
        let mut command = namespace.sidecar_hpa(&["run", "--listen", &address])?;
        if !has_flag("--sample-interval") {
            command.arg("--sample-interval=1s");
        }
        if !cluster_wide {
            command.args(["--namespace", &namespace.name]);
        }
        let kubeconfig = match kubeconfig {
            Some(path) => path,
            None => match namespace
                .lab
                .objects(RELEASE_NAMESPACE)
                .find(Kind("v1", "ServiceAccount"), RELEASE)
                .await?
            {
                Some(_) => namespace.kubeconfig_for(RELEASE_NAMESPACE, RELEASE).await?,
                None => namespace.kubeconfig.clone(),
            },
        };
        if has_flag("--leader-elect") && !has_flag("--lease-namespace") {
            namespace.allow_leader_election().await?;
        }
        command.args(&arguments).env("KUBECONFIG", kubeconfig).env("NO_COLOR", "1");

        let name = format!("namespaces/{}/operator-{port}", namespace.name);
        let process = namespace.lab.control_plane.workdir.spawn(&name, &mut command)?;
        let http = http_client().no_proxy().build()?;
        Ok(Operator { address, name, command, process, http, lab: namespace.lab.clone() })
    }
}

/// Dropping it kills the operator. It derefs to its [`Process`], for the log and for signals.
#[must_use = "dropping it kills the operator"]
pub struct Operator {
    /// Where it serves `/healthz`, `/readyz` and `/metrics`.
    pub address: String,
    name: String,
    command: Command,
    process: Process,
    http: reqwest::Client,
    lab: Arc<Lab>,
}

impl Operator {
    pub async fn wait_until_ready(&mut self) -> Result<()> {
        self.process
            .wait_until_ready(async || get(&self.http, &self.address, "/readyz").await.map(drop))
            .await
    }

    /// Starts it again with the same arguments, after `kill -9` if it still runs, and waits for `/readyz`.
    pub async fn restart(&mut self) -> Result<()> {
        self.process.kill().await?;
        self.process = self.lab.control_plane.workdir.spawn(&self.name, &mut self.command)?;
        self.wait_until_ready().await
    }

    pub async fn wait_until_leading(&self, leads: bool) -> Result<()> {
        wait_for(&format!("leading to be {leads}"), async || {
            ensure!(self.metric("sidecar_hpa_leader").await? == f64::from(leads));
            Ok(())
        })
        .await
    }

    /// The body of a successful response.
    pub async fn get(&self, path: &str) -> Result<String> {
        get(&self.http, &self.address, path).await
    }

    /// Every series of `/metrics`, by its name and labels as they are written there.
    pub async fn metrics(&self) -> Result<BTreeMap<String, f64>> {
        let text = self.get("/metrics").await?;
        let samples = text
            .lines()
            .filter(|line| !line.starts_with('#'))
            .filter_map(|line| line.rsplit_once(' '));
        samples.map(|(series, value)| Ok((series.into(), value.parse()?))).collect()
    }

    /// The sum of the series that start with `prefix`; 0 if there is none.
    pub async fn metric(&self, prefix: &str) -> Result<f64> {
        let series =
            self.metrics().await?.into_iter().filter(|(series, _)| series.starts_with(prefix));
        Ok(series.fold(0.0, |sum, (_, value)| sum + value))
    }
}

async fn get(http: &reqwest::Client, address: &str, path: &str) -> Result<String> {
    Ok(http.get(format!("http://{address}{path}")).send().await?.error_for_status()?.text().await?)
}

impl Deref for Operator {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Operator {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
