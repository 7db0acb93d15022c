//! The dashboard's queries and the chart's alerts, in a real Prometheus that scrapes the real operator.

use std::fs;

use anyhow::{Context, Result, ensure};
use e2e::generated::{CHART, RELEASE};
use e2e::{lab::*, repository_path, tools};
use serde_json::{Value, json};

use crate::harness::{Test, test};

pub fn tests() -> Vec<Test> {
    vec![test!(every_panel_has_data), test!(a_metrics_outage_is_one_alert)]
}

struct Monitored {
    url: String,
    _processes: (Operator, Process, Workdir),
}

impl Monitored {
    /// The Prometheus gives its target a namespace and does not honor labels, which is the harder case.
    async fn start(ns: &Namespace) -> Result<Self> {
        let address = format!("127.0.0.1:{}", free_port()?);
        let url = format!("http://{address}");
        let operator =
            ns.operator().args(&["--leader-elect", "--prometheus-url", &url]).start().await?;

        let mut helm = ns.tool(tools::HELM_4).await?;
        helm.args(["template", RELEASE, "--kube-version", DEFAULT_VERSION]);
        helm.arg("--set=monitoring.prometheusRule=true").arg(repository_path(CHART));
        let objects = parse_yaml(&helm.run().await?)?;
        let rules = objects.iter().find(|object| object["kind"] == "PrometheusRule");

        let workdir = Workdir::new()?;
        workdir.write("rules.yml", rules.context("no rules were rendered")?["spec"].to_string())?;
        let target = json!({"targets": [operator.address], "labels": {"namespace": "monitoring"}});
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["rules.yml"],
            "scrape_configs": [{"job_name": "sidecar-hpa", "static_configs": [target]}],
        });
        workdir.write("prometheus.yml", config.to_string())?;
        let mut command = tools::PROMETHEUS.command().await?;
        command.current_dir(workdir.path()).args(["--web.listen-address", &address]);
        let prometheus = workdir.spawn("prometheus", &mut command)?;
        Ok(Self { url, _processes: (operator, prometheus, workdir) })
    }

    /// The labels of each series that the query returns.
    async fn query(&self, query: &str) -> Result<Vec<Value>> {
        let http = http_client().no_proxy().build()?;
        let request = http.post(format!("{}/api/v1/query", self.url)).form(&[("query", query)]);
        let reply: Value = request.send().await?.json().await?;
        ensure!(reply["status"] == "success", "last seen: {reply}");
        Ok(items(&reply["data"]["result"]).iter().map(|series| series["metric"].clone()).collect())
    }

    /// Waits until exactly these alerts are pending.
    async fn wait_for_alerts(&self, expected: &[Value]) -> Result<()> {
        wait_for(&format!("the alerts {expected:?}"), async || {
            let mut alerts = self.query("ALERTS").await?;
            for labels in alerts.iter_mut().filter_map(Value::as_object_mut) {
                labels
                    .retain(|name, _| ["alertname", "namespace", "cause"].contains(&name.as_str()));
            }
            ensure!(
                alerts.len() == expected.len() && expected.iter().all(|it| alerts.contains(it)),
                "last seen: {alerts:?}"
            );
            Ok(())
        })
        .await
    }
}

async fn every_panel_has_data(ns: &Namespace) -> Result<()> {
    let monitored = Monitored::start(ns).await?;

    // One HPA to write, whose app starves at its most replicas, and one problem to list.
    donate_api::deploy(ns, 0).await?;
    ns.patch(HPA, donate_api::NAME, json!({"spec": {"maxReplicas": 6}})).await?;
    ns.set_load(donate_api::NAME, 1.5 * donate_api::LOAD);
    ns.create(&saa(donate_api::NAME)).await?;
    ns.create(&saa("no-such-deployment")).await?;

    let dashboard: Value =
        serde_json::from_slice(&fs::read(repository_path("config/chart/files/dashboard.json"))?)?;
    let targets = Vec::from_iter(
        items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"])),
    );
    assert!(!targets.is_empty());
    for target in targets {
        let query = target["expr"].as_str().context("a target has no query")?;
        let query = query.replace("$job", ".*").replace("$__rate_interval", "1m");
        let labels = wait_for(&query, async || {
            monitored.query(&query).await?.pop().context("last seen: no series")
        })
        .await?;
        // A legend such as {{verdict}} must name a label that the series has.
        let label =
            target["legendFormat"].as_str().and_then(|legend| legend.split(['{', '}']).nth(2));
        assert!(label.is_none_or(|label| labels[label].is_string()), "no {label:?} in {labels}");
        assert!(labels["namespace"].is_null() || labels["namespace"] == ns.name, "{labels}");
    }
    Ok(())
}

async fn a_metrics_outage_is_one_alert(ns: &Namespace) -> Result<()> {
    let monitored = Monitored::start(ns).await?;
    for name in ["a", "b", "c"] {
        ns.deploy(&deployment(name, 1, &[container("app", 100, 0)])).await?;
        ns.create(&hpa(name, 1, 2, &[pod_cpu(80)])).await?;
        ns.create(&saa(name)).await?;
    }
    ns.create(&saa("absent")).await?;
    ns.create(&saa("absent-too").with(json!({"spec": {"mode": "Recommend"}}))).await?;
    let stalled = [
        json!({"alertname": "SidecarHPAStalled", "namespace": ns.name, "cause": "TargetNotFound"}),
    ];
    monitored.wait_for_alerts(&stalled).await?;

    ns.set_metrics_down(true);
    wait_for("three dead HPAs", async || {
        ensure!(monitored.query(r#"sidecar_hpa_problem{problem="DeadHPA"}"#).await?.len() == 3);
        Ok(())
    })
    .await?;
    let outage =
        json!({"alertname": "SidecarHPAMetricsUnavailable", "cause": "MetricsUnavailable"});
    monitored.wait_for_alerts(&[stalled[0].clone(), outage]).await?;

    ns.set_metrics_down(false);
    monitored.wait_for_alerts(&stalled).await
}
