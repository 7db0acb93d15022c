//! Verdicts and guards, from the operator's own samples to the real controller's replicas.

use std::cell::Cell;

use anyhow::{Result, ensure};
use chrono::{TimeDelta, Utc};
use e2e::lab::*;
use e2e::prometheus::{Recording, Server, pod_name};
use serde_json::{Value, json};
use sidecar_hpa::analysis::History;
use tokio::task::JoinSet;

use crate::harness::{Test, test};
use crate::prometheus::{TOKEN, start_impostor};
use crate::support::{metrics_hold, wait_for_metrics, wait_for_reason};

const WEB: &str = "web";
const MAX_REPLICAS: u32 = 40;

pub fn tests() -> Vec<Test> {
    vec![
        test!(a_request_copied_from_the_app_dilutes),
        test!(a_throttled_proxy_keeps_a_guard),
        test!(a_spinning_shipper_does_not_end_at_max_replicas),
        test!(a_proportional_proxys_hpa_is_never_written),
        test!(a_bursty_shippers_hpa_returns_to_three_replicas_at_night),
        test!(spec_sidecars_overrules_the_measurement),
        test!(a_large_scale_down_waits),
        test!(history_survives_a_restart_and_a_rename),
        test!(prometheus_gives_a_verdict_without_the_wait),
        test!(a_failing_prometheus_is_reported_and_delays_nothing),
    ]
}

/// An app with a request of one core and one sidecar, under an HPA on the whole pod at 75%.
struct Web {
    replicas: u32,
    min_replicas: u32,
    load: f64,
    sidecar: Value,
    usage: Usage,
}

impl Web {
    async fn deploy(self, ns: &Namespace) -> Result<()> {
        ns.set_load(WEB, self.load);
        ns.set_usage(WEB, "app", Usage::linear(0.0, 1.0));
        ns.set_usage(WEB, self.sidecar["name"].as_str().unwrap_or_default(), self.usage);
        ns.deploy(&deployment(WEB, self.replicas, &[container("app", 1000, 0), self.sidecar]))
            .await?;
        ns.create(&hpa(WEB, self.min_replicas, MAX_REPLICAS, &[pod_cpu(75)])).await?;
        Ok(())
    }

    fn with_fitting_proxy() -> Self {
        let (sidecar, usage) = (container("proxy", 300, 1000), Usage::linear(2.0, 0.29));
        Self { replicas: 3, min_replicas: 3, load: 2100.0, sidecar, usage }
    }

    /// The HPA reads 65%, with the app at 130%.
    fn with_idle_agent() -> Self {
        let (sidecar, usage) = (container("agent", 1000, 0), Usage::constant(3.0));
        Self { replicas: 4, min_replicas: 4, load: 5200.0, sidecar, usage }
    }
}

fn measuring_for(min_duration: &str) -> Value {
    saa(WEB).with(json!({"spec": {"analysis": {"minDuration": min_duration}}}))
}

fn vary_load(ns: &Namespace) {
    ns.set_load_over_time(WEB, |second| 2100.0 + 600.0 * (second as f64 / 3.0).sin());
}

async fn wait_for_verdict(ns: &Namespace, verdict: &str, pattern: &str) -> Result<Value> {
    ns.wait_until(SAA, WEB, &format!("{verdict} and {pattern}"), |object| {
        let status = &object["status"];
        status["verdict"] == verdict && status["sidecars"][0]["pattern"] == pattern
    })
    .await
}

async fn wait_until_it_says(ns: &Namespace, words: &str) -> Result<Value> {
    let says = |object: &Value| condition(object, "Ready")["message"].to_string().contains(words);
    ns.wait_until(SAA, WEB, words, says).await
}

async fn a_request_copied_from_the_app_dilutes(ns: &Namespace) -> Result<()> {
    Web::with_idle_agent().deploy(ns).await?;
    ns.patch(HPA, WEB, json!({"spec": {"metrics": [pod_cpu(70)]}})).await?;
    ns.replicas_hold(WEB, 4).await?;
    let _operator = ns.start_operator().await?;
    ns.apply(&measuring_for("2s").with(json!({"spec": {"mode": "Recommend"}}))).await?;
    let advised = wait_until_it_says(ns, "reaches 70% only with app at 140%").await?;
    assert_eq!(advised["status"]["verdict"], "Diluted");
    assert_eq!(advised["status"]["projectedReplicas"], 8);

    ns.patch(SAA, WEB, json!({"spec": {"mode": "Apply"}})).await?;
    wait_for_metrics(ns, WEB, "app cpu 70%").await?;
    ns.wait_for_replicas(WEB, 8).await
}

async fn a_throttled_proxy_keeps_a_guard(ns: &Namespace) -> Result<()> {
    let (sidecar, usage) = (container("proxy", 300, 300), Usage::linear(0.0, 1.0).capped_at(300.0));
    Web { replicas: 4, min_replicas: 4, load: 1600.0, sidecar, usage }.deploy(ns).await?;
    let _operator = ns.start_operator().await?;
    ns.apply(&measuring_for("2s")).await?;
    let is_saturated = |object: &Value| condition(object, "SidecarSaturated")["status"] == "True";
    let reported = ns.wait_until(SAA, WEB, "saturated", is_saturated).await?;
    assert!(condition(&reported, "SidecarSaturated")["message"].to_string().contains("proxy"));

    wait_for_metrics(ns, WEB, "app cpu 75%, proxy cpu 240m").await?;
    ns.wait_for_replicas(WEB, 7).await?;
    ns.wait_until(SAA, WEB, "relieved", |object| !is_saturated(object)).await?;
    metrics_hold(ns, WEB, "app cpu 75%, proxy cpu 240m").await?;
    ns.replicas_hold(WEB, 7).await
}

async fn a_spinning_shipper_does_not_end_at_max_replicas(ns: &Namespace) -> Result<()> {
    let (sidecar, usage) = (container("logs", 100, 500), Usage::constant(500.0));
    Web { replicas: 3, min_replicas: 2, load: 1400.0, sidecar, usage }.deploy(ns).await?;
    let _operator = ns.start_operator().await?;
    ns.apply(&measuring_for("2s")).await?;
    wait_for_metrics(ns, WEB, "app cpu 75%, logs cpu 400m").await?;

    let most = Cell::new(0);
    wait_for("the trial to end", async || {
        most.set(most.get().max(ns.replicas(WEB).await?));
        ensure!(
            most.get() > 2 && ns.replicas(WEB).await? == 2,
            "last seen: {} at most",
            most.get()
        );
        Ok(())
    })
    .await?;
    assert!(most.get() < MAX_REPLICAS.into(), "{most:?}");
    metrics_hold(ns, WEB, "app cpu 75%").await?;
    let object = ns.get(SAA, WEB).await?;
    let report = condition(&object, "SidecarSaturated");
    assert!(
        report["status"] == "True" && report["message"].to_string().contains("guard"),
        "{report}"
    );
    Ok(())
}

async fn a_proportional_proxys_hpa_is_never_written(ns: &Namespace) -> Result<()> {
    Web::with_fitting_proxy().deploy(ns).await?;
    vary_load(ns);
    let proxy = Proxy::start(ns).await?;
    let _operator = ns.operator().through(&proxy).start().await?;
    ns.apply(&measuring_for("2s")).await?;
    let object = wait_for_verdict(ns, "Proportional", "FollowsLoad").await?;
    assert_eq!(object["status"]["sidecars"][0]["correlation"], "1.00");
    metrics_hold(ns, WEB, "pod cpu 75%").await?;
    assert!(proxy.requests(Request::writes_hpa).is_empty());
    Ok(())
}

async fn a_bursty_shippers_hpa_returns_to_three_replicas_at_night(ns: &Namespace) -> Result<()> {
    const PERIOD: i64 = 12;
    let usage = Usage::from_fn(|now| if now.second % PERIOD < PERIOD / 2 { 480.0 } else { 20.0 });
    let sidecar = container("logs", 100, 1000);
    Web { replicas: 3, min_replicas: 3, load: 1500.0, sidecar, usage }.deploy(ns).await?;
    let _operator = ns.start_operator().await?;
    ns.apply(&measuring_for("2s")).await?;
    wait_for("a burst to add replicas", async || {
        ensure!(ns.replicas(WEB).await? > 3);
        Ok(())
    })
    .await?;

    wait_for_verdict(ns, "Inflated", "Independent").await?;
    wait_for_metrics(ns, WEB, "app cpu 75%").await?;
    // The last pass on the old metric may still be in the scale-down window.
    ns.wait_for_reads(Reader::HpaController, 3).await?;
    ns.wait_for_replicas(WEB, 3).await?;
    ns.holds_for(Reader::HpaController, PERIOD as u64, async || {
        ensure!(ns.replicas(WEB).await? == 3, "a burst added replicas");
        Ok(())
    })
    .await
}

async fn spec_sidecars_overrules_the_measurement(ns: &Namespace) -> Result<()> {
    Web::with_fitting_proxy().deploy(ns).await?;
    vary_load(ns);
    let _operator = ns.start_operator().await?;
    let set_guard = async |guard| {
        let spec = json!({"strategy": "ContainerResource", "sidecars": [{"name": "proxy", "guard": guard}]});
        ns.apply(&measuring_for("2s").with(json!({"spec": spec}))).await
    };
    set_guard("Always").await?;
    wait_for_metrics(ns, WEB, "app cpu 75%, proxy cpu 800m").await?;
    set_guard("Never").await?;
    wait_for_metrics(ns, WEB, "app cpu 75%").await?;
    wait_for_verdict(ns, "Proportional", "FollowsLoad").await?;
    metrics_hold(ns, WEB, "app cpu 75%").await?;
    set_guard("Measured").await?;
    wait_for_metrics(ns, WEB, "app cpu 75%, proxy cpu 800m").await?;
    Ok(())
}

async fn a_large_scale_down_waits(ns: &Namespace) -> Result<()> {
    // If its work is shared among the pods, three of them would exhaust the proxy's one thread.
    let (sidecar, usage) = (container("linkerd-proxy", 0, 0), Usage::constant(400.0));
    Web { replicas: 8, min_replicas: 2, load: 2000.0, sidecar, usage }.deploy(ns).await?;
    let _operator = ns.start_operator().await?;
    ns.apply(&saa(WEB)).await?;
    wait_until_it_says(ns, "would take 8 replicas to 3").await?;
    metrics_hold(ns, WEB, "pod cpu 75%").await?;
    assert_eq!(ns.replicas(WEB).await?, 8);
    ns.apply(&measuring_for("2s")).await?;
    ns.wait_for_replicas(WEB, 3).await
}

async fn history_survives_a_restart_and_a_rename(ns: &Namespace) -> Result<()> {
    Web::with_fitting_proxy().deploy(ns).await?;
    vary_load(ns);
    let mut operator = ns.start_operator().await?;
    ns.apply(&measuring_for("2s")).await?;
    wait_for_verdict(ns, "Proportional", "FollowsLoad").await?;
    let stored_samples = async |operator: &mut Operator| {
        operator.terminate().await?;
        let object = ns.get(SAA, WEB).await?;
        anyhow::Ok(
            History::decode(object["status"]["history"].as_str().unwrap_or_default())?.samples(),
        )
    };
    let before = stored_samples(&mut operator).await?;

    // Under a flat load the pattern cannot be learned again.
    ns.set_load(WEB, 1500.0);
    ns.rename_container(WEB, "app", "api").await?;
    ns.rename_container(WEB, "proxy", "envoy").await?;
    let mut operator = ns.start_operator().await?;
    let is_renamed = |object: &Value| {
        object["status"]["appContainer"] == "api"
            && object["status"]["sidecars"][0]["name"] == "envoy"
    };
    let renamed = ns.wait_until(SAA, WEB, "the new names", is_renamed).await?;
    assert_eq!(renamed["status"]["sidecars"][0]["pattern"], "FollowsLoad");
    ns.wait_for_reads(Reader::Operator, 3).await?;
    assert!(before >= 20 && stored_samples(&mut operator).await? > before);
    Ok(())
}

async fn prometheus_gives_a_verdict_without_the_wait(ns: &Namespace) -> Result<()> {
    let (now, mut recording) = (Utc::now(), Recording::new(&ns.name));
    for minute in (0..7 * 24 * 60).rev() {
        let app = 500.0 + 200.0 * (minute as f64 / 200.0).sin();
        let logs = if minute % 300 < 40 { 480.0 } else { 20.0 };
        let pod = pod_name(WEB, minute as u32 / (24 * 60));
        recording.scrape(
            now - TimeDelta::minutes(minute),
            &pod,
            "",
            &[("app", app), ("logs", logs)],
        );
    }
    let server = Server::start(&recording).await?;
    let (sidecar, usage) = (container("logs", 100, 1000), Usage::constant(20.0));
    Web { replicas: 3, min_replicas: 3, load: 1500.0, sidecar, usage }.deploy(ns).await?;
    let _operator = ns.operator().args(&["--prometheus-url", &server.url]).start().await?;
    ns.apply(&saa(WEB)).await?;

    let report = wait_for_reason(ns, WEB, "Backfilled", "Loaded").await?;
    let samples = report.split(' ').find_map(|word| word.parse::<u32>().ok());
    assert!(samples > Some(2000), "{report}");
    wait_for_verdict(ns, "Inflated", "Independent").await?;
    wait_for_metrics(ns, WEB, "app cpu 75%").await?;
    Ok(())
}

async fn a_failing_prometheus_is_reported_and_delays_nothing(ns: &Namespace) -> Result<()> {
    let mut servers = JoinSet::new();
    let slow = format!("{}/slow", start_impostor(&mut servers).await?);
    let empty = Server::start(&Recording::new(&ns.name)).await?;
    let token_file = ns.write_file("token", TOKEN)?.display().to_string();
    let start = async |address: &str, timeout| {
        let url = format!("http://reader:{TOKEN}@{}", address.trim_start_matches("http://"));
        let flags = ["--prometheus-url", &url, "--prometheus-timeout", timeout];
        ns.operator().args(&flags).args(&["--prometheus-token-file", &token_file]).start().await
    };
    Web::with_idle_agent().deploy(ns).await?;
    ns.apply(&measuring_for("2s")).await?;

    let mut operator = start(&slow, "1h").await?;
    wait_for_metrics(ns, WEB, "app cpu 75%").await?;
    operator.terminate().await?;
    for (address, timeout, reason, cause) in [
        (&slow, "200ms", "PrometheusFailed", "did not answer"),
        (&empty.url, "1m", "NoData", "has no container_cpu_usage_seconds_total"),
        (&format!("127.0.0.1:{}", free_port()?), "1m", "PrometheusFailed", "cannot reach"),
    ] {
        let mut operator = start(address, timeout).await?;
        let report = wait_for_reason(ns, WEB, "Backfilled", reason).await?;
        operator.terminate().await?;
        let (log, object) = (operator.log(), ns.get(SAA, WEB).await?);
        assert!(report.contains(cause) && log.contains(cause), "{report}\n{log}");
        assert_eq!(condition(&object, "Ready")["status"], "True");
        assert!(!log.contains(TOKEN) && !object.to_string().contains(TOKEN), "{log}\n{object}");
    }
    Ok(())
}
