//! KEDA for one namespace: the real operator if `LAB_TOOLS` has `keda-operator`, or else a stand-in.

use std::{env, fs, path::Path, path::PathBuf};

use anyhow::Result;
use futures::{StreamExt, stream};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::*;
use crate::generated::{RELEASE, RELEASE_NAMESPACE};

pub const SCALED_OBJECT: Kind = Kind("keda.sh/v1alpha1", "ScaledObject");

/// KEDA stops when this is dropped.
pub enum Keda {
    Real(Box<Process>),
    StandIn(JoinSet<()>),
}

impl Keda {
    /// Also gives the operator's service account the rights that `keda.enabled` adds.
    pub async fn start(ns: &Namespace) -> Result<Self> {
        let rule = json!({"apiGroups": ["keda.sh"], "resources": ["scaledobjects"], "verbs": ["get", "list", "watch", "patch"]});
        let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "keda"}});
        ns.apply(&role.clone().with(json!({"rules": [rule]}))).await?;
        ns.apply(&role.with(json!({
            "kind": "RoleBinding",
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "keda"},
            "subjects": [{"kind": "ServiceAccount", "name": RELEASE, "namespace": RELEASE_NAMESPACE}],
        })))
        .await?;

        match env::var_os("LAB_TOOLS").map(PathBuf::from) {
            Some(folder) if folder.join("keda-operator").is_file() => start_real(ns, &folder).await,
            _ => {
                ns.install_crd(&crd()).await?;
                let mut task = JoinSet::new();
                task.spawn(play(Objects::clone(ns)));
                Ok(Self::StandIn(task))
            }
        }
    }
}

/// `folder` also holds KEDA's CRDs, in `keda-crds`.
async fn start_real(ns: &Namespace, folder: &Path) -> Result<Keda> {
    for file in fs::read_dir(folder.join("keda-crds"))? {
        for crd in parse_yaml(&fs::read_to_string(file?.path())?)? {
            ns.install_crd(&crd).await?;
        }
    }
    let ControlPlane { identity, workdir, .. } = &ns.lab.control_plane;
    ns.write_file("keda/tls.key", identity.signing_key.serialize_pem())?;
    ns.write_file("keda/tls.crt", identity.cert.pem())?;
    ns.write_file("keda/ca.crt", identity.cert.pem())?;
    let mut command = ns.command(std::path::absolute(folder.join("keda-operator"))?);
    // By default it listens on every interface.
    command.args([
        "--metrics-bind-address=0",
        "--health-probe-bind-address=0",
        "--metrics-service-bind-address=127.0.0.1:0",
        "--cert-dir=keda",
    ]);
    command.env("WATCH_NAMESPACE", &ns.name).env("KEDA_CLUSTER_OBJECT_NAMESPACE", &ns.name);
    Ok(Keda::Real(workdir.spawn(&format!("namespaces/{}/keda", ns.name), &mut command)?.into()))
}

fn crd() -> Value {
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let triggers = json!({"type": "array", "items": anything});
    let spec = anything.with(json!({"properties": {"triggers": triggers}}));
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
    json!({
        "apiVersion": CRD.0,
        "kind": CRD.1,
        "metadata": {"name": "scaledobjects.keda.sh"},
        "spec": {
            "group": "keda.sh",
            "scope": "Namespaced",
            "names": {"kind": SCALED_OBJECT.1, "plural": "scaledobjects"},
            "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}],
        },
    })
}

/// Keeps each ScaledObject's HPA as KEDA would, and so undoes any patch to it.
async fn play(objects: Objects) {
    let watch =
        |kind| watcher(objects.api(kind), watcher::Config::default()).default_backoff().boxed();
    let mut changes = stream::select(watch(SCALED_OBJECT), watch(HPA));
    while changes.next().await.is_some() {
        // A request that fails is made again at the HPA's next change.
        for object in objects.list(SCALED_OBJECT).await.unwrap_or_default() {
            let hpa = hpa_of(&object);
            if object["metadata"]["annotations"]["autoscaling.keda.sh/paused"] == "true" {
                let _ = objects.delete(HPA, name_of(&hpa)).await;
            } else {
                let _ = objects.apply(&hpa).await;
            }
        }
    }
}

fn hpa_of(object: &Value) -> Value {
    let (metadata, spec) = (&object["metadata"], &object["spec"]);
    let mut metrics = Vec::from_iter(items(&spec["triggers"]).iter().enumerate().map(metric_of));
    metrics.sort_by_key(|metric| metric["type"].to_string());
    let target = spec["scaleTargetRef"]["name"].as_str().unwrap_or_default();
    hpa(target, 1, 100, &metrics).with(json!({
        "metadata": {
            "name": format!("keda-hpa-{}", name_of(object)),
            "labels": metadata["labels"],
            "annotations": metadata["annotations"],
            "ownerReferences": [controlled_by(object)],
        },
        "spec": {"minReplicas": spec["minReplicaCount"], "maxReplicas": spec["maxReplicaCount"]},
    }))
}

fn metric_of((position, trigger): (usize, &Value)) -> Value {
    let (name, value) = (&trigger["type"], &trigger["metadata"]["value"]);
    if name != "cpu" && name != "memory" {
        let metric = json!({"name": format!("s{position}-{}", name.as_str().unwrap_or_default())});
        let target = json!({"type": "AverageValue", "averageValue": "1"});
        return json!({"type": "External", "external": {"metric": metric, "target": target}});
    }
    let target = if trigger["metricType"] == "Utilization" {
        let percent = value.as_str().and_then(|text| text.parse::<u32>().ok());
        json!({"type": "Utilization", "averageUtilization": percent})
    } else {
        json!({"type": "AverageValue", "averageValue": value})
    };
    match &trigger["metadata"]["containerName"] {
        Value::Null => json!({"type": "Resource", "resource": {"name": name, "target": target}}),
        container => {
            let source = json!({"name": name, "container": container, "target": target});
            json!({"type": "ContainerResource", "containerResource": source})
        }
    }
}
