//! `audit`, `explain` and `generate` against a real cluster and real tools.

use anyhow::{Context, Result, ensure};
use chrono::{TimeDelta, Utc};
use e2e::lab::*;
use e2e::prometheus::{Recording, Server, pod_name};
use e2e::tools;
use serde_json::{Value, json};

use crate::harness::{Test, test};

pub fn tests() -> Vec<Test> {
    vec![
        test!(tells_dead_diluted_and_healthy_apart_and_its_fixes_work).in_empty_lab(),
        test!(every_other_pasted_fix_ends_its_finding),
        test!(does_what_it_can_with_few_rights),
        test!(reports_a_metrics_outage_once).in_own_lab(),
        test!(reads_what_helm_kustomize_and_kubectl_print),
        test!(generates_objects_as_a_kubectl_plugin),
        test!(explains_a_day_from_prometheus),
        test!(ranks_and_prices_a_fleet),
        test!(agrees_with_the_controller_on_targets_that_it_cannot_scale),
    ]
}

async fn findings(ns: &Namespace, arguments: &[&str], input: &str) -> Result<Vec<Value>> {
    let outcome = ns.sidecar_hpa(&["audit", "-o", "json"])?.args(arguments).outcome(input).await?;
    ensure!(outcome.stderr.is_empty(), "{}", outcome.stderr);
    Ok(items(&serde_json::from_str::<Value>(&outcome.stdout)?["findings"]).to_vec())
}

/// Each finding as `Code hpa`.
fn brief(findings: &[Value]) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap_or("-").to_owned();
    findings.iter().map(|f| format!("{} {}", text(&f["code"]), text(&f["hpa"]))).collect()
}

async fn wait_for_findings(
    ns: &Namespace,
    arguments: &[&str],
    expected: &[&str],
) -> Result<Vec<Value>> {
    wait_for("the findings", async || {
        let findings = findings(ns, arguments, "").await?;
        ensure!(brief(&findings) == expected, "{:#}", json!(findings));
        Ok(findings)
    })
    .await
}

/// Runs a line in a shell that has the lab's kubectl, and this namespace's folder, on its path.
async fn shell(ns: &Namespace, script: &str) -> Result<String> {
    let kubectl = tools::kubectl(&ns.lab.control_plane.version).path().await?;
    let folders = [kubectl.with_file_name(""), ns.folder()];
    let mut shell = tokio::process::Command::new("/bin/sh");
    shell.env_clear().env("PATH", std::env::join_paths(folders)?).env("HOME", ns.folder());
    shell.env("KUBECONFIG", &ns.kubeconfig).args(["-ec", script]).run().await
}

/// Pastes the commands of the text report, with their indentation.
async fn paste_fixes(ns: &Namespace) -> Result<()> {
    let report = ns.sidecar_hpa(&["audit"])?.outcome("").await?.stdout;
    let lines = Vec::from_iter(report.lines());
    for block in lines.split(|line| !line.starts_with("    ")) {
        if block.first().is_some_and(|line| line.starts_with("    kubectl ")) {
            shell(ns, &block.join("\n")).await?;
        }
    }
    Ok(())
}

/// Four pods whose app is at `utilization` of its 500m, beside a proxy that uses a tenth as much.
async fn deploy_with_proxy(
    ns: &Namespace,
    name: &str,
    proxy_request: u32,
    utilization: f64,
) -> Result<()> {
    ns.set_load(name, 4.0 * 500.0 * utilization);
    ns.set_usage(name, "app", Usage::linear(0.0, 1.0));
    ns.set_usage(name, "envoy", Usage::linear(0.0, 0.1));
    ns.deploy(&deployment(
        name,
        4,
        &[container("app", 500, 0), container("envoy", proxy_request, 0)],
    ))
    .await?;
    ns.create(&hpa(name, 2, 10, &[pod_cpu(70)])).await.map(drop)
}

async fn tells_dead_diluted_and_healthy_apart_and_its_fixes_work(ns: &Namespace) -> Result<()> {
    donate_api::deploy(ns, 100).await?;
    deploy_with_proxy(ns, "checkout", 0, 1.0).await?;
    deploy_with_proxy(ns, "search", 50, 0.7).await?;
    wait_for_findings(ns, &["-A"], &["MissingRequest checkout", "Diluted donate-api"]).await?;
    assert_eq!(ns.sidecar_hpa(&["audit"])?.outcome("").await?.code, Some(1));

    let read = |hpa: &Value| {
        hpa["status"]["currentMetrics"][0]["resource"]["current"]["averageUtilization"] == 73
    };
    ns.wait_until(HPA, donate_api::NAME, "reading 73%", read).await?;
    let text = ns.sidecar_hpa(&["explain", "deploy/donate-api"])?.run().await?;
    assert!(
        text.contains("95%  ← what the app feels") && text.contains("73%  ← what the HPA reads"),
        "{text}"
    );
    assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");
    let json = ns.sidecar_hpa(&["explain", donate_api::NAME, "-o", "json"])?.run().await?;
    let json: Value = serde_json::from_str(&json)?;
    assert_eq!((&json["verdict"], &json["projectedReplicas"]), (&json!("Diluted"), &json!(8)));
    assert_eq!(json["recommendedMetrics"], json!([container_cpu("app", 80)]));

    paste_fixes(ns).await?;
    ns.wait_for_replicas(donate_api::NAME, 8).await?;
    ns.wait_for_replicas("checkout", 6).await?;
    wait_for_findings(ns, &[], &[]).await?;
    let summary = ns.sidecar_hpa(&["audit"])?.run().await?;
    assert_eq!(summary, "Checked 3 HPAs: no findings.\n");
    Ok(())
}

async fn every_other_pasted_fix_ends_its_finding(ns: &Namespace) -> Result<()> {
    let native = container("proxy", 100, 200).with(json!({"restartPolicy": "Always"}));
    let on_app = || vec![container_cpu("app", 70)];
    let app = |request| container("app", request, 0);
    for (workload, metrics) in [
        (deployment("bare", 2, &[app(0)]), vec![pod_cpu(70)]),
        (deployment("capped", 2, &[app(200)]), on_app()),
        (
            deployment("mixed", 2, &[app(500), container("envoy", 50, 0)]),
            vec![pod_cpu(70), container_cpu("app", 70)],
        ),
        (deployment("renamed", 2, &[container("on", 500, 0)]), on_app()),
        (stateful_set("stateful", 2, &[app(500)]), on_app()),
        (deployment("throttled", 2, &[app(500), native]), on_app()),
    ] {
        let name = name_of(&workload);
        ns.set_load(name, 600.0);
        ["app", "on"].iter().for_each(|app| ns.set_usage(name, app, Usage::linear(0.0, 1.0)));
        ns.set_usage(name, "envoy", Usage::constant(20.0));
        ns.set_usage(name, "proxy", Usage::constant(199.0));
        ns.deploy(&workload).await?;
        ns.create(&hpa(name, 2, if name == "capped" { 3 } else { 9 }, &metrics)).await?;
    }
    let expected = [
        "MissingRequest bare",
        "UnknownContainer renamed",
        "TargetNotFound stateful",
        "AtMaxReplicas capped",
        "MixedMetrics mixed",
        "SidecarSaturated throttled",
    ];
    wait_for_findings(ns, &[], &expected).await?;
    paste_fixes(ns).await?;
    wait_for_findings(ns, &[], &[]).await?;
    for name in ["bare", "renamed", "stateful"] {
        let is_active = |hpa: &Value| condition(hpa, "ScalingActive")["status"] == "True";
        ns.wait_until(HPA, name, "scaling", is_active).await?;
    }
    Ok(())
}

async fn does_what_it_can_with_few_rights(ns: &Namespace) -> Result<()> {
    donate_api::deploy(ns, 0).await?;
    let rights = "kubectl create serviceaccount reader
        kubectl create role reader --verb list --resource hpa,deployments
        kubectl create rolebinding reader --role reader --serviceaccount NS:reader";
    shell(ns, &rights.replace("NS", &ns.name)).await?;
    let kubeconfig = ns.kubeconfig_for(&ns.name, "reader").await?;
    let as_reader = ["--kubeconfig", kubeconfig.to_str().context("the path is UTF-8")?];

    let findings = wait_for("the rights", async || findings(ns, &as_reader, "").await).await?;
    assert_eq!(brief(&findings), ["MissingRequest donate-api", "NotChecked -"]);
    assert!(findings[0]["command"].to_string().contains("--kubeconfig"));
    let gaps = findings[1]["message"].to_string();
    assert!(
        ["pods,", "resourcequotas", "pods.metrics.k8s.io"].iter().all(|gap| gaps.contains(gap)),
        "{gaps}"
    );

    let everywhere = ns.sidecar_hpa(&["audit", "-A"])?.args(as_reader).outcome("").await?;
    assert!(
        everywhere.code == Some(2) && everywhere.stderr.contains("use -n NAME"),
        "{everywhere:?}"
    );
    Ok(())
}

async fn reports_a_metrics_outage_once(ns: &Namespace) -> Result<()> {
    deploy_with_proxy(ns, "checkout", 500, 1.2).await?;
    deploy_with_proxy(ns, "search", 50, 0.7).await?;
    ns.lab.set_metrics_api_down(true).await?;
    ns.wait_until(HPA, "search", "failing", |hpa| {
        condition(hpa, "ScalingActive")["status"] == "False"
    })
    .await?;
    wait_for_findings(ns, &[], &["MetricsUnavailable -", "Diluted checkout"]).await?;
    let text = ns.sidecar_hpa(&["explain", "search"])?.run().await?;
    assert!(text.contains("no usage to judge by"), "{text}");
    Ok(())
}

async fn reads_what_helm_kustomize_and_kubectl_print(ns: &Namespace) -> Result<()> {
    let audited = async |input: &str| anyhow::Ok(brief(&findings(ns, &["-f", "-"], input).await?));

    // The chart that every Helm user starts from has no requests, and its test pod has the
    // Deployment's labels.
    ns.tool(tools::HELM_4).await?.args(["create", "web"]).run().await?;
    let render = ["template", "web", "./web", "--set", "autoscaling.enabled=true"];
    let rendered = ns.tool(tools::HELM_4).await?.args(render).run().await?;
    assert_eq!(audited(&rendered).await?, ["MissingRequest web", "ForeignPods web"]);
    let unrendered = ns.sidecar_hpa(&["audit", "-f", "web"])?.outcome("").await?;
    assert_eq!(unrendered.code, Some(2));
    assert!(unrendered.stdout.contains("Rendering needs helm"), "{unrendered:?}");

    ns.write_file("base/web.yaml", &rendered)?;
    ns.write_file(
        "base/kustomization.yaml",
        "namePrefix: eu-\nnamespace: shop\nresources: [web.yaml]",
    )?;
    let built = ns.tool(tools::KUSTOMIZE).await?.args(["build", "base"]).run().await?;
    assert_eq!(audited(&built).await?, ["MissingRequest eu-web", "ForeignPods eu-web"]);

    ns.inject("api", &[container("mesh-proxy", 0, 0)]).await?;
    ns.deploy(&deployment("api", 2, &[container("app", 500, 0)])).await?;
    ns.create(&hpa("api", 2, 4, &[pod_cpu(70)])).await?;
    for (kinds, form) in [("all", "yaml"), ("hpa.v1.autoscaling,deploy,pods", "json")] {
        let dump = ns.kubectl(&["get", kinds, "-o", form, "--show-managed-fields"]).await?;
        assert_eq!(audited(&dump).await?, ["MissingRequest api"]);
    }
    Ok(())
}

async fn generates_objects_as_a_kubectl_plugin(ns: &Namespace) -> Result<()> {
    deploy_with_proxy(ns, "checkout", 50, 0.7).await?;
    ns.deploy(&deployment("plain", 1, &[container("app", 100, 0)])).await?;
    ns.create(&hpa("plain", 1, 2, &[pod_cpu(70)])).await?;
    std::os::unix::fs::symlink(sidecar_hpa_binary()?, ns.folder().join("kubectl-sidecar_hpa"))?;

    shell(ns, "kubectl sidecar-hpa generate | kubectl apply -f -").await?;
    let objects = ns.list(SAA).await?;
    assert_eq!(Vec::from_iter(objects.iter().map(name_of)), ["checkout"]);
    assert_eq!(objects[0]["spec"]["mode"], "Recommend");
    assert_eq!(shell(ns, "kubectl sidecar-hpa generate").await?, "");
    Ok(())
}

/// A day of `donate-api` under its diluted HPA, with a log shipper that bursts now and then.
fn a_day_of_donate_api(namespace: &str) -> Recording {
    let (mut recording, mut rng, now) =
        (Recording::new(namespace), fastrand::Rng::with_seed(3), Utc::now());
    for minute in 0..=1440 {
        let load = 4500.0 + 1500.0 * (f64::from(minute) / 1440.0 * std::f64::consts::TAU).sin();
        let shipper = if minute % 480 < 25 { 70.0 } else { 22.0 } + 6.0 * rng.f64();
        let app = load / 6.0 * (1.0 + 0.1 * rng.f64());
        let usage = [
            ("app", app),
            ("auth-proxy", app * (0.06 + 0.006 * rng.f64())),
            ("fluent-bit", shipper),
        ];
        for pod in 0..6 {
            let at = now - TimeDelta::minutes((1440 - minute).into());
            recording.scrape(at, &pod_name(donate_api::NAME, pod), "", &usage);
        }
    }
    recording
}

async fn explains_a_day_from_prometheus(ns: &Namespace) -> Result<()> {
    donate_api::deploy(ns, 100).await?;
    let prometheus = Server::start(&a_day_of_donate_api(&ns.name)).await?;
    let history = ["--prometheus-url", &prometheus.url];
    let explain = async |more: &[&str]| {
        ns.sidecar_hpa(&["explain", donate_api::NAME])?.args(history).args(more).run().await
    };

    let json: Value = serde_json::from_str(&explain(&["-o", "json"]).await?)?;
    assert_eq!(
        (&json["verdict"], &json["sidecars"][0]["pattern"]),
        (&json!("Diluted"), &json!("FollowsLoad"))
    );
    let starved = |replay: usize| json["replays"][replay]["starvedMinutes"].as_u64();
    assert!(starved(1).is_some() && starved(1) < starved(0), "{json:#}");

    let text = explain(&["--html", "page.html"]).await?;
    assert!(
        text.contains("auth-proxy follows the load") && text.contains("replica-hours"),
        "{text}"
    );
    assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");
    let page = std::fs::read_to_string(ns.folder().join("page.html"))?;
    assert_eq!(page.matches("<svg").count(), 6, "the replay, three containers and two sidecars");
    assert!(!["<script", "src=", "href=", "NaN"].iter().any(|mark| page.contains(mark)));

    let (diluted, oversized) = ("Diluted donate-api", "SidecarOversized donate-api");
    assert_eq!(brief(&findings(ns, &history, "").await?), [diluted, oversized, oversized]);
    let url = prometheus.url.clone();
    drop(prometheus);
    wait_for_findings(ns, &["--prometheus-url", &url], &[diluted, "NotChecked -"]).await.map(drop)
}

async fn ranks_and_prices_a_fleet(ns: &Namespace) -> Result<()> {
    let (mut recording, mut rng, now) =
        (Recording::new(&ns.name), fastrand::Rng::with_seed(4), Utc::now());
    // Each has its pods, the mean CPU of its app in each, and its sidecar's request.
    for (name, pods, app, sidecar, request) in [
        ("payments", 8, 1100.0, "istio-proxy", 1000),
        ("checkout", 4, 800.0, "istio-proxy", 500),
        ("search", 4, 450.0, "vault-agent", 250),
        ("demo", 1, 20.0, "fluent-bit", 0),
    ] {
        let as_proxy = if sidecar == "istio-proxy" { 0.08 } else { 0.0 };
        ns.set_load(name, f64::from(pods) * app);
        ns.set_usage(name, "app", Usage::linear(0.0, 1.0));
        ns.set_usage(name, sidecar, Usage::linear(4.0, as_proxy));
        let containers = [container("app", 1000, 0), container(sidecar, request, 0)];
        let labels =
            json!({"metadata": {"labels": {"team": if name == "demo" { "lab" } else { "shop" }}}});
        ns.deploy(&deployment(name, pods, &containers).with(labels)).await?;
        ns.create(&hpa(name, pods, 30, &[pod_cpu(70)])).await?;
        for minute in (0..=2 * 1440).step_by(2) {
            let day = (f64::from(minute) / 1440.0 * std::f64::consts::TAU).sin();
            let cpu = app * (1.0 + 0.4 * day) * (0.97 + 0.06 * rng.f64());
            let usage = [("app", cpu), (sidecar, 3.0 + as_proxy * cpu + 2.0 * rng.f64())];
            let at = now - TimeDelta::minutes((2 * 1440 - minute).into());
            (0..pods).for_each(|pod| recording.scrape(at, &pod_name(name, pod), "", &usage));
        }
    }
    let prometheus = Server::start(&recording).await?;
    let audit = async |more: &[&str]| {
        let mut audit = ns.sidecar_hpa(&["audit", "--prometheus-url", &prometheus.url])?;
        anyhow::Ok(audit.args(["--core-price", "0.04"]).args(more).outcome("").await?.stdout)
    };

    let json: Value = serde_json::from_str(&audit(&["-o", "json"]).await?)?;
    let mut order =
        Vec::from_iter(items(&json["findings"]).iter().filter_map(|f| f["hpa"].as_str()));
    order.dedup();
    assert_eq!(order, ["payments", "checkout", "demo", "search"], "{json:#}");
    let total = |field: &str| json["totals"][field].as_f64().unwrap_or(f64::NAN);
    assert!(total("starvedMinutesAfter") * 20.0 < total("starvedMinutes"), "{json:#}");
    assert!((total("monthlyCost") - total("cores") * 730.0 * 0.04).abs() < 1.0, "{json:#}");
    let largest = &json["sidecars"][0];
    assert_eq!((&largest["name"], &largest["workloads"]), (&json!("istio-proxy"), &json!(2)));

    let csv = audit(&["-o", "csv", "-l", "team=lab"]).await?;
    assert!(csv.contains(",demo,error,MissingRequest,") && !csv.contains("payments"), "{csv}");
    let text = audit(&["--html", "fleet.html"]).await?;
    assert!(text.contains("total of 4 HPAs"), "{text}");
    let page = std::fs::read_to_string(ns.folder().join("fleet.html"))?;
    assert!(page.contains("cost a month") && page.matches("<details>").count() == 4);
    assert!(!["<script", "src=", "href=", "NaN"].iter().any(|mark| page.contains(mark)));
    Ok(())
}

async fn agrees_with_the_controller_on_targets_that_it_cannot_scale(ns: &Namespace) -> Result<()> {
    for (name, api_version) in [("legacy", "extensions/v1beta1"), ("widget", "example.org/v1")] {
        ns.set_load(name, 1400.0);
        ns.set_usage(name, "app", Usage::linear(0.0, 1.0));
        ns.deploy(&deployment(name, 2, &[container("app", 500, 0)])).await?;
        let target = json!({"spec": {"scaleTargetRef": {"apiVersion": api_version}}});
        ns.create(&hpa(name, 2, 9, &[pod_cpu(70)]).with(target)).await?;
        let has_failed = |hpa: &Value| condition(hpa, "AbleToScale")["reason"] == "FailedGetScale";
        ns.wait_until(HPA, name, "failing", has_failed).await?;
    }
    let expected = ["TargetNotFound legacy", "CannotScale widget", "NotChecked widget"];
    wait_for_findings(ns, &[], &expected).await?;
    paste_fixes(ns).await?;
    ns.wait_for_replicas("legacy", 4).await
}
