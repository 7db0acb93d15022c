//! A cluster to run things against. Start a [`Lab`], then work in one of its [`Namespace`]s.

mod build;
mod control_plane;
pub mod donate_api;
mod injector;
mod keda;
mod kubelet;
mod metrics_api;
mod namespace;
mod objects;
mod operator;
mod pod;
mod process;
mod proxy;
mod scene;
mod tls;
mod wait;

use std::{fs, sync::Arc};

use anyhow::{Result, ensure};
use axum::serve::Listener;
use kube::CustomResourceExt;
use serde_json::{Value, json};
use sidecar_hpa::api::SidecarAwareAutoscaling;
use tokio::task::JoinSet;

pub use build::*;
pub use control_plane::{ControlPlane, Controllers};
pub use keda::{Keda, SCALED_OBJECT};
pub use kubelet::NODE_NAME;
pub use namespace::Namespace;
pub use objects::*;
pub use operator::{Operator, OperatorBuilder, sidecar_hpa_binary};
pub use pod::{Pod, PodState, WORKLOAD_LABEL};
pub use process::{Outcome, Process, Run, Workdir, free_port};
pub use proxy::{Fault, Proxy, Request};
pub use rustix::process::Signal;
pub use scene::{Moment, Reader, Sample, Usage};
pub use tls::{TlsListener, http_client};
pub use wait::{wait_for, wait_up_to};

use crate::{generated::INSTALL_FILE, repository_path};
use scene::Stage;

/// The newest Kubernetes that every source of binaries has.
pub const DEFAULT_VERSION: &str = "1.34.3";

#[derive(Clone, Debug)]
pub struct LabOptions {
    pub version: String,
    /// `None` starts no controller manager.
    pub controllers: Option<Controllers>,
    /// Whether the CRD and the operator's roles are there from the start.
    pub install: bool,
}

impl Default for LabOptions {
    fn default() -> Self {
        Self {
            version: DEFAULT_VERSION.into(),
            controllers: Some(Controllers::default()),
            install: true,
        }
    }
}

/// A control plane with its stand-ins. Everything is gone once it is dropped or our process ends.
pub struct Lab {
    stage: Arc<Stage>,
    stand_in_port: u16,
    _stand_ins: JoinSet<()>,
    _controllers: Option<Process>,
    pub control_plane: ControlPlane,
}

impl Lab {
    pub async fn start(options: LabOptions) -> Result<Arc<Self>> {
        let control_plane = ControlPlane::start(&options.version).await?;
        let (stage, to_sync) = Stage::new();
        let listener = TlsListener::bind(&control_plane.identity).await?;
        let stand_in_port = listener.local_addr()?.port();
        let routes = metrics_api::routes().merge(injector::routes()).with_state(stage.clone());

        let mut stand_ins = JoinSet::new();
        stand_ins.spawn(kubelet::run(control_plane.client.clone(), stage.clone(), to_sync));
        stand_ins.spawn(async {
            axum::serve(listener, routes).await.expect("axum retries every error")
        });

        let mut lab =
            Self { stage, stand_in_port, _stand_ins: stand_ins, _controllers: None, control_plane };
        lab.objects("default")
            .apply(&injector::registration(stand_in_port, lab.control_plane.identity.cert.pem()))
            .await?;
        lab.set_metrics_api_down(false).await?;
        if options.install {
            lab.install().await?;
        }
        // Last, because the garbage collector looks for new kinds only every 30 s.
        if let Some(controllers) = &options.controllers {
            lab._controllers = Some(lab.control_plane.start_controllers(controllers).await?);
        }
        Ok(Arc::new(lab))
    }

    pub async fn namespace(self: &Arc<Self>, name: &str) -> Result<Namespace> {
        self.objects(name)
            .create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}))
            .await?;
        Namespace::new(self.clone(), name)
    }

    /// An administrator's view of a namespace.
    pub fn objects(&self, namespace: &str) -> Objects {
        Objects::new(self.control_plane.client.clone(), namespace)
    }

    /// Installs the CRD, and the service account and roles that the operator ships with.
    pub async fn install(&self) -> Result<()> {
        let objects = self.objects("default");
        // Not the copy in the manifest, so that a change of the types needs no `make generate` to be tried.
        objects.install_crd(&serde_json::to_value(SidecarAwareAutoscaling::crd())?).await?;
        for object in shipped_objects()? {
            if !["CustomResourceDefinition", "Deployment"]
                .iter()
                .any(|kind| object["kind"] == *kind)
            {
                objects.apply(&object).await?;
            }
        }
        Ok(())
    }

    /// Points the `APIService` at a closed port or back, and waits until the API server has noticed.
    pub async fn set_metrics_api_down(&self, down: bool) -> Result<()> {
        let objects = self.objects("kube-system");
        let [service, api_service] =
            metrics_api::registration(if down { free_port()? } else { self.stand_in_port });
        objects.apply(&service).await?;
        objects.apply(&api_service).await?;
        wait_for("the metrics APIService to change", async || {
            let current = objects
                .get(Kind("apiregistration.k8s.io/v1", "APIService"), name_of(&api_service))
                .await?;
            let available = condition(&current, "Available");
            ensure!(
                available["status"] == if down { "False" } else { "True" },
                "last seen: {available}"
            );
            Ok(())
        })
        .await
    }

    /// How often `reader` has listed a namespace's metrics, over all namespaces.
    pub fn metrics_reads(&self, reader: Reader) -> u64 {
        self.stage
            .scenes(|scenes| scenes.values().filter_map(|scene| scene.reads.get(&reader)).sum())
    }
}

/// The objects of `config/install.yaml`.
pub fn shipped_objects() -> Result<Vec<Value>> {
    parse_yaml(&fs::read_to_string(repository_path(INSTALL_FILE))?)
}
