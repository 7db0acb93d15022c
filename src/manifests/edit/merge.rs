//! Strategic merge patches, as far as an HPA and a pod template need them.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use serde_json::Value;

use super::ObjectPatch;
use crate::api::{Metric, Quantity};
use crate::audit::ManifestName;
use crate::model::Ref;

/// Patches every copy of each object. Returns the name of one that is not there.
pub fn apply_all<'a>(
    documents: &mut [Value],
    patches: &[ObjectPatch<'a>],
) -> Option<&'a ManifestName> {
    let by_name: HashMap<_, _> = patches.iter().map(|patch| (patch.object, patch.fields)).collect();
    let mut found = HashSet::new();
    let mut waiting = Vec::from_iter(documents);
    while let Some(value) = waiting.pop() {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let name = ManifestName {
            namespace: text(&value["metadata"]["namespace"]),
            object: Ref::new(text(&value["kind"]), text(&value["metadata"]["name"])),
        };
        if let Some(fields) = by_name.get(&name) {
            merge(value, fields);
            found.insert(name);
        } else if value.is_array() {
            waiting.extend(value.as_array_mut().into_iter().flatten());
        } else if name.object.kind.ends_with("List") {
            waiting.extend(value.get_mut("items"));
        }
    }
    patches.iter().map(|patch| patch.object).find(|name| !found.contains(name))
}

/// Null removes a field, containers are matched by name, and any other list is replaced.
fn merge(value: &mut Value, patch: &Value) {
    let (Some(fields), Some(changes)) = (value.as_object_mut(), patch.as_object()) else {
        let quantity = |value: &Value| Quantity::deserialize(value).ok().map(|it| it.millis());
        // `1` stays as the user wrote it, and does not become `1000m`.
        if quantity(patch).is_none() || quantity(patch) != quantity(value) {
            *value = patch.clone();
        }
        return;
    };
    for (key, change) in changes {
        match (fields.get_mut(key), change) {
            (_, Value::Null) => _ = fields.remove(key),
            (Some(Value::Array(containers)), Value::Array(changes))
                if key == "containers" || key == "initContainers" =>
            {
                for change in changes {
                    match containers.iter_mut().find(|listed| listed["name"] == change["name"]) {
                        Some(container) => merge(container, change),
                        None => containers.push(change.clone()),
                    }
                }
            }
            // A metric that stays is not spelt anew.
            (Some(Value::Array(metrics)), Value::Array(changes)) if key == "metrics" => {
                let read = |metric: &Value| Metric::deserialize(metric).ok();
                let as_written =
                    |new| metrics.iter().find(|old| read(old) == read(new)).unwrap_or(new);
                *metrics = changes.iter().map(as_written).cloned().collect();
            }
            (Some(field), _) => merge(field, change),
            (None, _) => _ = fields.insert(key.clone(), change.clone()),
        }
    }
}
