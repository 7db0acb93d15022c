//! Everything that stands for an HPA, rewritten as `autoscaling/v2`.

use serde_json::{Value, json};

use crate::api::SidecarAwareAutoscaling;
use crate::model::{Hpa, Identity, Ref};
use crate::plan::generated_metrics;

/// Where `autoscaling/v1` keeps the metrics that it has no field for, in the `v2beta1` form.
const V1_METRICS: &str = "autoscaling.alpha.kubernetes.io/metrics";
pub const V1_ANNOTATIONS: [&str; 2] = [V1_METRICS, "autoscaling.alpha.kubernetes.io/behavior"];
const KEDA_MAX_REPLICAS: u32 = 100;

pub fn hpa_as_v2(version: &str, mut hpa: Value) -> Value {
    let metrics: Vec<Value> = match version {
        "v1" => {
            let others = hpa["metadata"]["annotations"][V1_METRICS].as_str().unwrap_or_default();
            let others: Vec<Value> = serde_json::from_str(others).unwrap_or_default();
            let cpu = hpa["spec"].get("targetCPUUtilizationPercentage").map(|percent| {
                let source = json!({"name": "cpu", "targetAverageUtilization": percent});
                json!({"type": "Resource", "resource": source})
            });
            others.iter().chain(&cpu).map(metric_as_v2).collect()
        }
        "v2beta1" => items(&hpa["spec"]["metrics"]).map(metric_as_v2).collect(),
        _ => return hpa,
    };
    if let Some(spec) = hpa.get_mut("spec").and_then(Value::as_object_mut) {
        spec.insert("metrics".into(), metrics.into());
    }
    // An old status has other fields, and would read as if every metric had failed.
    hpa["status"] = json!({});
    hpa
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn metric_as_v2(metric: &Value) -> Value {
    let mut converted = json!({"type": metric["type"]});
    for field in ["resource", "containerResource", "pods", "object", "external"] {
        let Some(old) = metric.get(field) else { continue };
        let mut source = json!({});
        for (from, to) in
            [("name", "name"), ("container", "container"), ("target", "describedObject")]
        {
            if let Some(value) = old.get(from) {
                source[to] = value.clone();
            }
        }
        if let Some(name) = old.get("metricName") {
            source["metric"] = json!({"name": name});
            if let Some(selector) = old.get("selector").or(old.get("metricSelector")) {
                source["metric"]["selector"] = selector.clone();
            }
        }
        let targets = [
            ("targetAverageUtilization", "Utilization", "averageUtilization"),
            ("targetAverageValue", "AverageValue", "averageValue"),
            ("averageValue", "AverageValue", "averageValue"),
            ("targetValue", "Value", "value"),
        ];
        if let Some((from, kind, to)) =
            targets.into_iter().find(|(from, ..)| old.get(from).is_some())
        {
            source["target"] = json!({"type": kind, to: old[from]});
        }
        converted[field] = source;
    }
    converted
}

/// The HPA that KEDA makes from a ScaledObject.
pub fn keda_hpa(object: &Value) -> Value {
    let (metadata, spec) = (&object["metadata"], &object["spec"]);
    let or = |value: &Value, default: Value| if value.is_null() { default } else { value.clone() };
    let name = metadata["name"].as_str().unwrap_or_default();
    let hpa_name = &spec["advanced"]["horizontalPodAutoscalerConfig"]["name"];
    let target = &spec["scaleTargetRef"];
    json!({
        "metadata": {
            "name": or(hpa_name, format!("keda-hpa-{name}").into()),
            "namespace": or(&metadata["namespace"], "".into()),
            "ownerReferences": [{"kind": "ScaledObject", "name": name, "controller": true}],
        },
        "spec": {
            "scaleTargetRef": {
                "apiVersion": or(&target["apiVersion"], "apps/v1".into()),
                "kind": or(&target["kind"], "Deployment".into()),
                "name": target["name"],
            },
            "minReplicas": spec["minReplicaCount"].as_u64().unwrap_or(1).max(1),
            "maxReplicas": or(&spec["maxReplicaCount"], KEDA_MAX_REPLICAS.into()),
            "metrics": items(&spec["triggers"]).map(trigger_metric).collect::<Value>(),
        },
    })
}

fn trigger_metric(trigger: &Value) -> Value {
    let (kind, settings) = (&trigger["type"], &trigger["metadata"]);
    if kind != "cpu" && kind != "memory" {
        // Each scaler has its own name for its threshold, and nothing here depends on the number.
        let target = json!({"type": "AverageValue", "averageValue": "1"});
        return json!({"type": "External", "external": {"metric": {"name": kind}, "target": target}});
    }
    let value = &settings["value"];
    // `metadata.type` is the older spelling of `metricType`.
    let metric_type = trigger.get("metricType").unwrap_or(&settings["type"]);
    let percent = value.as_u64().or_else(|| value.as_str()?.parse().ok());
    // A missing type is reported as a flaw. The other checks go on with what it most likely means.
    let target = if metric_type == "Utilization" || (metric_type.is_null() && percent.is_some()) {
        json!({"type": "Utilization", "averageUtilization": percent})
    } else {
        json!({"type": "AverageValue", "averageValue": value})
    };
    match settings["containerName"].as_str().filter(|name| !name.is_empty()) {
        Some(container) => json!({
            "type": "ContainerResource",
            "containerResource": {"name": kind, "container": container, "target": target},
        }),
        None => json!({"type": "Resource", "resource": {"name": kind, "target": target}}),
    }
}

/// The HPA that an `hpaTemplate` stands for, before the operator has pointed it at the app.
pub fn generated_hpa(object: &SidecarAwareAutoscaling, id: Identity) -> Option<Hpa> {
    let template = object.spec.hpa_template.as_ref()?;
    Some(Hpa {
        owner: Some(Ref::new("SidecarAwareAutoscaling", &id.name)),
        id,
        generated: true,
        target: (&object.spec.target_ref).into(),
        target_api_version: object.spec.target_ref.api_version.clone(),
        min_replicas: template.min_replicas,
        max_replicas: template.max_replicas,
        metrics: generated_metrics(&object.spec)?,
        ..Hpa::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::describe_metrics;

    fn metrics(hpa: Value) -> String {
        describe_metrics(&serde_json::from_value::<Hpa>(hpa).unwrap().metrics)
    }

    #[test]
    fn v1_has_its_cpu_target_after_the_metrics_of_its_annotation() {
        let memory =
            r#"[{"type":"Resource","resource":{"name":"memory","targetAverageValue":"1Gi"}}]"#;
        let hpa = json!({"metadata": {"annotations": {V1_METRICS: memory}},
            "spec": {"targetCPUUtilizationPercentage": 60}});
        assert_eq!(metrics(hpa_as_v2("v1", hpa)), "pod memory 1Gi, pod cpu 60%");
        assert_eq!(metrics(hpa_as_v2("v1", json!({"spec": {}}))), "pod cpu 80%");
    }

    #[test]
    fn v2beta1_metrics_get_a_target() {
        let old = json!({"type": "Object", "object": {
            "metricName": "hits", "target": {"kind": "Service", "name": "web"}, "targetValue": "2k"}});
        let new = json!({"type": "Object", "object": {
            "metric": {"name": "hits"}, "describedObject": {"kind": "Service", "name": "web"},
            "target": {"type": "Value", "value": "2k"}}});
        assert_eq!(metric_as_v2(&old), new);
    }

    #[test]
    fn keda_triggers_become_metrics() {
        let triggers = json!([
            {"type": "cpu", "metricType": "Utilization", "metadata": {"value": "60"}},
            {"type": "memory", "metadata": {"type": "AverageValue", "value": "1Gi", "containerName": "app"}},
            {"type": "kafka"},
        ]);
        let object = json!({"spec": {"scaleTargetRef": {"name": "web"}, "triggers": triggers}});
        assert_eq!(metrics(keda_hpa(&object)), "pod cpu 60%, app memory 1Gi, External kafka");
    }
}
