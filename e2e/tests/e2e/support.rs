//! Assertions on what the operator reports and writes.

use anyhow::{Result, ensure};
use e2e::lab::*;
pub use e2e::shop::{are_as_expected, metrics_of, wait_for_metrics};
use serde_json::Value;

pub const STATE: &str = "sidecar-hpa.dev/state";

/// Waits for a condition with this reason, and returns its message.
pub async fn wait_for_reason(
    ns: &Namespace,
    name: &str,
    type_: &str,
    reason: &str,
) -> Result<String> {
    let has_reason = |object: &Value| condition(object, type_)["reason"] == reason;
    let object = ns.wait_until(SAA, name, &format!("{type_} is {reason}"), has_reason).await?;
    Ok(condition(&object, type_)["message"].as_str().unwrap_or_default().to_owned())
}

/// Waits for `Stalled`, whose message must hold each of `words`.
pub async fn wait_for_stall(
    ns: &Namespace,
    name: &str,
    reason: &str,
    words: &[&str],
) -> Result<()> {
    let message = wait_for_reason(ns, name, "Stalled", reason).await?;
    ensure!(words.iter().all(|word| message.contains(word)), "{words:?} not all in: {message}");
    ensure!(condition(&ns.get(SAA, name).await?, "Ready")["status"] == "False");
    Ok(())
}

pub async fn wait_until_ready(ns: &Namespace, name: &str) -> Result<Value> {
    ns.wait_until(SAA, name, "ready", |object| {
        condition(object, "Ready")["status"] == "True"
            && condition(object, "Stalled").is_null()
            && object["status"]["observedGeneration"] == object["metadata"]["generation"]
    })
    .await
}

/// Checks that an HPA keeps these metrics while the operator takes three more samples.
pub async fn metrics_hold(ns: &Namespace, hpa: &str, expected: &str) -> Result<()> {
    ns.holds_for(Reader::Operator, 3, async || {
        let metrics = metrics_of(&ns.get(HPA, hpa).await?);
        ensure!(are_as_expected(&metrics, expected), "{hpa} went from {expected} to {metrics}");
        Ok(())
    })
    .await
}

/// Waits until the operator has given up every field of an HPA, as it does after each write.
pub async fn wait_until_disowned(ns: &Namespace, hpa: &str, metrics: &str) -> Result<Value> {
    ns.wait_until(HPA, hpa, &format!("{metrics}, and no field is ours"), |hpa| {
        let managers = items(&hpa["metadata"]["managedFields"]);
        are_as_expected(&metrics_of(hpa), metrics)
            && managers.iter().all(|entry| entry["manager"] != "sidecar-hpa")
    })
    .await
}

/// Waits for an Event about an object of this kind, and returns its message.
pub async fn wait_for_event(ns: &Namespace, kind: Kind<'_>, reason: &str) -> Result<String> {
    wait_for(&format!("a {reason} Event on the {}", kind.1), async || {
        let events = ns.list(EVENT).await?;
        let fits =
            |event: &&Value| event["reason"] == reason && event["involvedObject"]["kind"] == kind.1;
        let message = events.iter().find(fits).and_then(|event| event["message"].as_str());
        Ok(message.ok_or(anyhow::anyhow!("none yet"))?.to_owned())
    })
    .await
}

/// Runs a `kubectl` command, such as `apply`, on one object.
pub async fn kubectl_with(ns: &Namespace, command: &[&str], object: &Value) -> Result<String> {
    ns.write_file("object.json", object.to_string())?;
    let run = async || ns.kubectl(&[command, &["-f", "object.json"]].concat()).await;
    // `replace` reads the object's version first, and loses to any status write in between.
    if command.contains(&"replace") {
        wait_for("a replace to go through", run).await
    } else {
        run().await
    }
}

/// Writes the folder `chart`, with the shop's HPA on a pod-wide target of `.Values.percent`.
pub fn write_hpa_chart(ns: &Namespace) -> Result<()> {
    ns.write_file("chart/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}")?;
    let manifest = e2e::shop::hpa_manifest(&[pod_cpu(1234)]).to_string();
    let template = manifest.replace("1234", " {{ .Values.percent }} ");
    ns.write_file("chart/templates/hpa.yaml", format!("# The HPA\n{template}")).map(drop)
}
