//! etcd, the API server and the controller manager.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, ensure};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use rcgen::{CertifiedKey, KeyPair};
use serde_json::json;
use tokio::{process::Command, sync::Mutex};

use super::{Process, Workdir, free_port, tls};
use crate::tools;

pub struct ControlPlane {
    pub version: String,
    pub url: String,
    /// An administrator's.
    pub kubeconfig: PathBuf,
    /// An administrator's.
    pub client: Client,
    /// Serves every TLS port of the lab, and signs service account tokens.
    pub(super) identity: CertifiedKey<KeyPair>,
    pub(super) admin_token: String,
    api_server: Mutex<(Command, Process)>,
    _etcd: Process,
    pub workdir: Workdir,
}

impl ControlPlane {
    pub(super) async fn start(version: &str) -> Result<Self> {
        let workdir = Workdir::new()?;
        let identity =
            rcgen::generate_simple_self_signed(["localhost".into(), "127.0.0.1".into()])?;
        let admin_token = random_token()?;
        workdir.write("tls.crt", identity.cert.pem())?;
        workdir.write("tls.key", identity.signing_key.serialize_pem())?;
        workdir.write("tokens.csv", format!("{admin_token},admin,admin,system:masters\n"))?;

        let (etcd, etcd_url) = start_etcd(&workdir).await?;
        let port = free_port()?;
        let url = format!("https://127.0.0.1:{port}");
        let kubeconfig = write_kubeconfig(&workdir, "kubeconfig", &url, &admin_token, "default")?;
        let client = connect(&kubeconfig).await?;

        let mut command = tools::kube_apiserver(version).command().await?;
        command.current_dir(workdir.path()).args([
            &format!("--etcd-servers={etcd_url}"),
            &format!("--secure-port={port}"),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/16",
            "--tls-cert-file=tls.crt",
            "--tls-private-key-file=tls.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=tls.crt",
            "--service-account-signing-key-file=tls.key",
            "--disable-admission-plugins=ServiceAccount",
            // Some distributions turn this on, and the shipped role must be enough there too.
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
        ]);
        // Served by default from 1.36. Nothing changes until a test installs a policy.
        if ["1.34.", "1.35."].iter().any(|beta| version.starts_with(beta)) {
            command.args([
                "--feature-gates=MutatingAdmissionPolicy=true",
                "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
            ]);
        }
        let process = start_api_server(&workdir, &mut command, &client).await?;
        let running = client.apiserver_version().await?.git_version;
        ensure!(
            running.starts_with(&format!("v{version}")),
            "asked for Kubernetes {version} but found {running}"
        );

        let (version, api_server) = (version.into(), Mutex::new((command, process)));
        Ok(Self {
            version,
            url,
            kubeconfig,
            client,
            identity,
            admin_token,
            api_server,
            _etcd: etcd,
            workdir,
        })
    }

    /// Kills the API server and starts it again on the same port and data.
    pub async fn restart_api_server(&self) -> Result<()> {
        let (command, process) = &mut *self.api_server.lock().await;
        process.kill().await?;
        *process = start_api_server(&self.workdir, command, &self.client).await?;
        Ok(())
    }

    pub async fn start_controllers(&self, controllers: &Controllers) -> Result<Process> {
        let mut command = tools::kube_controller_manager(&self.version).command().await?;
        command.arg("--kubeconfig").arg(&self.kubeconfig).args([
            &format!("--controllers={}", controllers.names),
            &format!("--horizontal-pod-autoscaler-sync-period={:?}", controllers.hpa_sync_period),
            &format!(
                "--horizontal-pod-autoscaler-downscale-stabilization={:?}",
                controllers.downscale_stabilization
            ),
            "--horizontal-pod-autoscaler-cpu-initialization-period=0s",
            "--concurrent-horizontal-pod-autoscaler-syncs=20",
            "--kube-api-qps=1000",
            "--kube-api-burst=2000",
            "--leader-elect=false",
            "--secure-port=0",
        ]);
        self.workdir.spawn("kube-controller-manager", &mut command)
    }
}

/// What the controller manager runs.
#[derive(Clone, Debug)]
pub struct Controllers {
    /// As for `--controllers`.
    pub names: &'static str,
    pub hpa_sync_period: Duration,
    pub downscale_stabilization: Duration,
}

impl Default for Controllers {
    fn default() -> Self {
        Self {
            names: "deployment,replicaset,statefulset,job,horizontalpodautoscaling,garbagecollector,namespace,\
                    clusterrole-aggregation",
            hpa_sync_period: Duration::from_secs(1),
            downscale_stabilization: Duration::from_secs(2),
        }
    }
}

async fn start_etcd(workdir: &Workdir) -> Result<(Process, String)> {
    let url = format!("http://127.0.0.1:{}", free_port()?);
    let mut command = tools::ETCD.command().await?;
    // etcd 3.4 refuses to start on Arm without this.
    command.env("ETCD_UNSUPPORTED_ARCH", "arm64").current_dir(workdir.path()).args([
        &format!("--listen-client-urls={url}"),
        &format!("--advertise-client-urls={url}"),
        "--listen-peer-urls=http://127.0.0.1:0",
        "--data-dir=etcd",
        "--unsafe-no-fsync",
        "--quota-backend-bytes=8000000000",
    ]);
    Ok((workdir.spawn("etcd", &mut command)?, url))
}

async fn start_api_server(
    workdir: &Workdir,
    command: &mut Command,
    client: &Client,
) -> Result<Process> {
    let mut process = workdir.spawn("kube-apiserver", command)?;
    let probe = async || {
        client.request_text(http::Request::get("/readyz").body(Vec::new())?).await?;
        Ok(())
    };
    process.wait_until_ready(probe).await?;
    Ok(process)
}

/// Other users of the machine can reach loopback, so the administrator's token must not be guessable.
fn random_token() -> Result<String> {
    let mut bytes = [0; 16];
    let random = tls::crypto_provider().secure_random;
    random.fill(&mut bytes).map_err(rustls::Error::from)?;
    Ok(format!("{:x}", u128::from_le_bytes(bytes)))
}

pub(super) fn write_kubeconfig(
    workdir: &Workdir,
    name: &str,
    url: &str,
    token: &str,
    namespace: &str,
) -> Result<PathBuf> {
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "lab",
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab", "namespace": namespace}}],
        "clusters": [{"name": "lab", "cluster": {"server": url, "certificate-authority": workdir.path().join("tls.crt")}}],
        "users": [{"name": "lab", "user": {"token": (!token.is_empty()).then_some(token)}}],
    });
    workdir.write(name, serde_saphyr::to_string(&kubeconfig)?)
}

pub(super) async fn connect(kubeconfig: &Path) -> Result<Client> {
    let mut config = Config::from_custom_kubeconfig(
        Kubeconfig::read_from(kubeconfig)?,
        &KubeConfigOptions::default(),
    )
    .await?;
    config.proxy_url = None;
    config.default_retry = false;
    Ok(config.try_into()?)
}
