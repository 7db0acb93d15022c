//! `fix`, judged by what the real HPA controller does with its output.

use anyhow::{Context, Result, ensure};
use chrono::{TimeDelta, Utc};
use e2e::lab::*;
use e2e::prometheus::{Recording, Server, pod_name};
use e2e::tools;
use serde_json::{Value, json};
use sidecar_hpa::api::Quantity;

use crate::harness::{Test, test};

const APP_REQUEST: u32 = 500;
const PROXY_REQUEST: u32 = 1000;
/// The proxy's CPU for each millicore of the app's.
const PROXY_SHARE: f64 = 0.1;
const TARGET: u32 = 70;
/// Millicores of work for the app, which need 8 pods at its target.
const LOAD: f64 = 2800.0;
const ISTIO: &str = "istio-proxy";

pub fn tests() -> Vec<Test> {
    vec![
        test!(a_fixed_workload_scales_right_on_fewer_cores_than_a_migrated_one),
        test!(an_injected_istio_proxy_keeps_its_memory_settings),
    ]
}

/// Two days in which the diluted HPA ran the app at nearly twice its request.
async fn prometheus_with_the_past_of(
    ns: &Namespace,
    workload: &str,
    proxy: &str,
) -> Result<Server> {
    let (now, mut recording) = (Utc::now(), Recording::new(&ns.name));
    let pod_target = f64::from((APP_REQUEST + PROXY_REQUEST) * TARGET) / 100.0;
    for minutes_ago in (0..48 * 60).step_by(2).rev() {
        let load = LOAD * (1.0 + 0.5 * (f64::from(minutes_ago) / 229.0).sin());
        let pods = (load * (1.0 + PROXY_SHARE) / pod_target).ceil();
        let at = now - TimeDelta::minutes(minutes_ago.into());
        for number in 0..pods as u32 {
            let usage = [("app", load / pods), (proxy, PROXY_SHARE * load / pods)];
            recording.scrape(at, &pod_name(workload, number), "", &usage);
        }
    }
    Server::start(&recording).await
}

/// Writes `NAME.yaml`, and starts the load.
fn write_manifests(ns: &Namespace, mut workload: Value, proxy: &str) -> Result<String> {
    workload["spec"].as_object_mut().context("no spec")?.remove("replicas");
    let name = name_of(&workload).to_owned();
    ns.set_load(&name, LOAD);
    ns.set_usage(&name, "app", Usage::linear(0.0, 1.0));
    ns.set_usage(&name, proxy, Usage::linear(0.0, PROXY_SHARE));
    let text =
        serde_saphyr::to_string_multiple(&[workload, hpa(&name, 1, 30, &[pod_cpu(TARGET)])])?;
    ns.write_file(&format!("{name}.yaml"), format!("# The shop\n{text}"))?;
    Ok(format!("{name}.yaml"))
}

async fn fix(ns: &Namespace, arguments: &[&str]) -> Result<String> {
    ns.sidecar_hpa(&[&["fix", "-n", &ns.name], arguments].concat())?.run().await
}

fn template_in(ns: &Namespace, file: &str) -> Result<Value> {
    let objects = parse_yaml(&std::fs::read_to_string(ns.folder().join(file))?)?;
    Ok(objects[0]["spec"]["template"].clone())
}

fn millicores(quantity: &Value) -> Result<u64> {
    Ok(Quantity::parse_millis(quantity.as_str().context("no quantity")?)?)
}

/// Waits until the app is near its target, and gives the millicores that the pods then reserve.
async fn reserved_once_scaled(ns: &Namespace, workload: &str) -> Result<u64> {
    let replicas = wait_for("the app to be near its target", async || {
        let replicas = ns.replicas(workload).await?;
        ensure!((7..=9).contains(&replicas), "{workload} has {replicas} replicas");
        ns.wait_for_replicas(workload, replicas).await.map(|()| replicas)
    })
    .await?;
    ns.replicas_hold(workload, replicas).await?;
    let pods = ns.list_labelled(POD, &format!("app={workload}")).await?;
    let requests = items(&pods[0]["spec"]["containers"]).iter();
    let per_pod = requests.map(|container| millicores(&container["resources"]["requests"]["cpu"]));
    Ok(replicas * per_pod.sum::<Result<u64>>()?)
}

async fn a_fixed_workload_scales_right_on_fewer_cores_than_a_migrated_one(
    ns: &Namespace,
) -> Result<()> {
    let containers = [container("app", APP_REQUEST, 0), container("envoy", PROXY_REQUEST, 0)];
    let manifests = |name| write_manifests(ns, deployment(name, 1, &containers), "envoy");
    let (untouched, migrated, fixed) =
        (manifests("untouched")?, manifests("migrated")?, manifests("fixed")?);
    let prometheus = prometheus_with_the_past_of(ns, "fixed", "envoy").await?;
    let history = ["--prometheus-url", &prometheus.url];

    fix(ns, &["-f", &migrated, "--write"]).await?;
    fix(ns, &[&["-f", &fixed, "--write"], &history[..]].concat()).await?;
    ns.kubectl(&["apply", "-f", &untouched, "-f", &migrated, "-f", &fixed]).await?;

    let (after_migration, after_fix) =
        tokio::try_join!(reserved_once_scaled(ns, "migrated"), reserved_once_scaled(ns, "fixed"))?;
    ensure!(2 * after_fix < after_migration, "{after_fix}m against {after_migration}m");
    ns.wait_for_replicas("untouched", 3).await
}

async fn an_injected_istio_proxy_keeps_its_memory_settings(ns: &Namespace) -> Result<()> {
    let app = [container("app", APP_REQUEST, 0)];
    let prometheus = prometheus_with_the_past_of(ns, "web", ISTIO).await?;
    let history = ["--prometheus-url", &prometheus.url];
    let key = |name: &str| format!("sidecar.istio.io/proxy{name}");
    // As Istio makes it: the annotations alone, with none of the mesh's defaults.
    let proxy_from = |annotations: &Value| {
        let amounts =
            |cpu, memory| json!({"cpu": annotations[key(cpu)], "memory": annotations[key(memory)]});
        let resources = json!({"requests": amounts("CPU", "Memory"), "limits": amounts("CPULimit", "MemoryLimit")});
        json!({"name": ISTIO, "image": ISTIO, "resources": resources})
    };
    let settings = json!({key("CPU"): "1", key("CPULimit"): "2", key("Memory"): "96Mi", key("MemoryLimit"): "1Gi"});
    let with_cpu = |annotations: &Value| {
        ensure!(millicores(&annotations[key("CPU")])? < 100, "{annotations}");
        let others = json!({key("CPU"): annotations[key("CPU")]});
        Ok(settings.clone().with(others))
    };

    // The mesh's defaults size the proxy, and files do not show them, so no annotation may be set.
    let file = write_manifests(ns, deployment("web", 1, &app), ISTIO)?;
    let assumed = ["-f", &file, "--write", "--assume-sidecar", "istio-proxy=1"];
    fix(ns, &[&assumed, &history[..]].concat()).await?;
    let template = template_in(ns, &file)?;
    let overlay = &template["spec"]["containers"][1];
    ensure!(
        template["metadata"]["annotations"].is_null() && overlay["image"] == "auto",
        "{template}"
    );
    ensure!(millicores(&overlay["resources"]["requests"]["cpu"])? < 100, "{template}");

    // A cluster shows them, so its patch repeats them.
    write_manifests(ns, deployment("web", 1, &app), ISTIO)?;
    ns.inject("web", &[proxy_from(&settings)]).await?;
    ns.kubectl(&["apply", "-f", &file]).await?;
    ns.wait_for_replicas("web", 3).await?;
    let patches = fix(ns, &[&["-o", "kustomize"], &history[..]].concat()).await?;
    ns.write_file("kustomization.yaml", format!("resources: [{file}]\n{patches}"))?;
    let built = parse_yaml(&ns.tool(tools::KUSTOMIZE).await?.args(["build", "."]).run().await?)?;
    let patched = &built[0]["spec"]["template"]["metadata"]["annotations"];
    let mut expected = with_cpu(patched)?;
    expected[key("CPULimit")] = Quantity::from_millis(2000).to_string().into();
    assert_eq!(patched, &expected);

    // Annotations size it, and the others stay as they are written.
    let annotated = json!({"spec": {"template": {"metadata": {"annotations": settings}}}});
    write_manifests(ns, deployment("web", 1, &app).with(annotated), ISTIO)?;
    fix(ns, &[&["-f", &file, "--write"], &history[..]].concat()).await?;
    let annotations = &template_in(ns, &file)?["metadata"]["annotations"];
    assert_eq!(annotations, &with_cpu(annotations)?);
    ns.inject("web", &[proxy_from(annotations)]).await?;
    ns.kubectl(&["apply", "-f", &file]).await?;
    let has_rolled_out = |web: &Value| {
        web["status"]["observedGeneration"] == web["metadata"]["generation"]
            && web["status"]["updatedReplicas"] == web["status"]["replicas"]
    };
    ns.wait_until(DEPLOYMENT, "web", "rolled out", has_rolled_out).await?;
    reserved_once_scaled(ns, "web").await.map(drop)
}
