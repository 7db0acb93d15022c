//! Writing a field in the name of the manager that owns it.
//!
//! A server-side apply, as by Helm 4, fails on a field that another manager has changed. Giving the
//! field up in a second request comes too late when that same apply's change to a Deployment is
//! what makes us write. So we send the owner's last apply again, with our value in the one field.

use serde_json::{Map, Value, json};

use crate::api::MANAGER;

/// `autoscaling/v1` keeps what it has no field for in these annotations, which `v2` does not show.
const V1_ANNOTATION: &str = "f:autoscaling.alpha.kubernetes.io/";

/// What one manager last applied, with today's values.
#[derive(Debug, PartialEq)]
pub struct Applied {
    pub manager: String,
    pub object: Value,
}

impl Applied {
    /// The apply that owns a field of `spec`, which has one of `names` depending on the API version.
    ///
    /// `None` unless there is exactly one. With several, each of the others would conflict with the
    /// one that we chose. With none, the next apply of whoever we chose would delete the field.
    pub fn sole_owner(object: &Value, names: &[&str]) -> Option<Self> {
        let owns_it = |entry: &&Value| {
            let owned = &entry["fieldsV1"]["f:spec"];
            entry["operation"] == "Apply"
                && entry["manager"] != MANAGER
                && names.iter().any(|name| owned.get(format!("f:{name}")).is_some())
        };
        let mut owners = object["metadata"]["managedFields"].as_array()?.iter().filter(owns_it);
        let (Some(owner), None) = (owners.next(), owners.next()) else { return None };

        let annotations = owner["fieldsV1"]["f:metadata"]["f:annotations"].as_object();
        if annotations.is_some_and(|owned| owned.keys().any(|key| key.starts_with(V1_ANNOTATION))) {
            return None;
        }
        let mut applied = extract(&owner["fieldsV1"], object);
        applied["apiVersion"] = object["apiVersion"].clone();
        applied["kind"] = object["kind"].clone();
        Some(Self { manager: owner["manager"].as_str()?.to_owned(), object: applied })
    }

    /// Sets an annotation, or leaves it out.
    pub fn annotate(&mut self, key: &str, value: Option<&str>) {
        let metadata = &mut self.object["metadata"];
        if let Some(value) = value {
            metadata["annotations"][key] = json!(value);
        } else if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
            annotations.remove(key);
        }
    }
}

/// The part of `value` that a set in the `FieldsV1` format names.
fn extract(fields: &Value, value: &Value) -> Value {
    let Some(fields) = fields.as_object().filter(|fields| !fields.is_empty()) else {
        return value.clone();
    };
    match value {
        Value::Array(items) => items.iter().filter_map(|item| extract_item(fields, item)).collect(),
        _ => {
            let member = |(key, fields): (&String, &Value)| {
                let name = key.strip_prefix("f:")?;
                // A manifest with `annotations: {}` owns the map, and none of its keys.
                let owns_no_key = ["annotations", "labels"].contains(&name) && *fields == json!({});
                let value = if owns_no_key { json!({}) } else { extract(fields, value.get(name)?) };
                Some((name.to_owned(), value))
            };
            Value::Object(fields.iter().filter_map(member).collect())
        }
    }
}

/// A list's item is named by its value, as a finalizer is, or by its keys, as an owner reference is.
fn extract_item(fields: &Map<String, Value>, item: &Value) -> Option<Value> {
    fields.iter().find_map(|(name, fields)| {
        let (by, text) = name.split_once(':')?;
        let is_named = match (by, serde_json::from_str(text).ok()?) {
            ("k", Value::Object(keys)) => keys.iter().all(|(key, value)| item[key] == *value),
            ("v", value) => *item == value,
            _ => false,
        };
        is_named.then(|| extract(fields, item))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(manager: &str, operation: &str, fields: Value) -> Value {
        json!({"manager": manager, "operation": operation, "fieldsV1": fields})
    }

    fn applied_by(entries: &[Value]) -> Option<Applied> {
        let hpa = json!({
            "apiVersion": "autoscaling/v2",
            "kind": "HorizontalPodAutoscaler",
            "metadata": {
                "managedFields": entries,
                "labels": {"chart": "shop", "team": "web"},
                "annotations": {"note": "by hand"},
                "finalizers": ["a.example/keep", "b.example/keep"],
                "ownerReferences": [{"uid": "1", "name": "one"}, {"uid": "2", "name": "two"}],
            },
            "spec": {"minReplicas": 1, "maxReplicas": 9, "metrics": [1, 2]},
        });
        Applied::sole_owner(&hpa, &["metrics", "targetCPUUtilizationPercentage"])
    }

    #[test]
    fn an_apply_is_rebuilt_with_its_own_fields_and_no_others() {
        let fields = json!({
            "f:metadata": {
                "f:labels": {".": {}, "f:chart": {}},
                "f:annotations": {},
                "f:finalizers": {r#"v:"b.example/keep""#: {}},
                "f:ownerReferences": {r#"k:{"uid":"2"}"#: {}},
            },
            "f:spec": {"f:behavior": {}, "f:maxReplicas": {}, "f:metrics": {}},
        });
        let object = json!({
            "apiVersion": "autoscaling/v2",
            "kind": "HorizontalPodAutoscaler",
            "metadata": {
                "labels": {"chart": "shop"},
                "annotations": {},
                "finalizers": ["b.example/keep"],
                "ownerReferences": [{"uid": "2", "name": "two"}],
            },
            "spec": {"maxReplicas": 9, "metrics": [1, 2]},
        });
        let expected = Applied { manager: "helm".into(), object };
        assert_eq!(applied_by(&[entry("helm", "Apply", fields)]), Some(expected));
    }

    #[test]
    fn only_a_sole_apply_of_the_field_is_sent_again() {
        let metrics = json!({"f:spec": {"f:metrics": {}}});
        let helm = entry("helm", "Apply", metrics.clone());
        let flux = entry("flux", "Apply", metrics.clone());
        let create = entry("kubectl-create", "Update", metrics);
        let bare = entry("bare", "Apply", json!({"f:spec": {"f:maxReplicas": {}}}));
        let mut v1 =
            entry("v1", "Apply", json!({"f:spec": {"f:targetCPUUtilizationPercentage": {}}}));
        let manager = |entries: &[&Value]| {
            let entries: Vec<_> = entries.iter().map(|&entry| entry.clone()).collect();
            applied_by(&entries).map(|applied| applied.manager)
        };

        assert_eq!(manager(&[&create, &bare, &helm]).as_deref(), Some("helm"));
        assert_eq!(manager(&[&v1]).as_deref(), Some("v1"));
        assert_eq!(manager(&[&create, &bare]), None);
        assert_eq!(manager(&[&helm, &flux]), None);
        v1["fieldsV1"]["f:metadata"] =
            json!({"f:annotations": {"f:autoscaling.alpha.kubernetes.io/behavior": {}}});
        assert_eq!(manager(&[&v1]), None, "an apply at v2 would delete its behavior");
    }
}
