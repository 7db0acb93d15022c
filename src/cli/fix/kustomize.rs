//! Repairs as the `patches` of a kustomization, which a Flux post-renderer takes too.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::repair::Repair;
use crate::audit::{Case, Origin, Patch, yaml};
use crate::model::{ScaledObject, WorkloadKind};

/// A document for each environment and namespace. A repair that no patch can make gets the reason
/// in place of its patches.
pub fn patches(repairs: &mut [Repair]) -> String {
    let mut documents: BTreeMap<_, String> = BTreeMap::new();
    for repair in repairs {
        let Ok(patches) = &repair.patches else { continue };
        let case = repair.case;
        match patches.iter().map(|patch| entry(case, patch)).collect::<Result<String, _>>() {
            Ok(entries) => {
                let place = (&case.view.environment, &case.hpa.id.namespace);
                *documents.entry(place).or_default() += &entries;
            }
            Err(reason) => repair.patches = Err(reason),
        }
    }
    let document = |((environment, namespace), entries): ((&Option<_>, &String), _)| {
        let environment = environment
            .as_ref()
            .map(|path| format!(", as rendered from {path}"))
            .unwrap_or_default();
        let place = format!("namespace {namespace}{environment}");
        format!("# For {}\npatches:\n{entries}", place.replace(char::is_control, " "))
    };
    Vec::from_iter(documents.into_iter().map(document)).join("---\n")
}

fn entry(case: &Case, patch: &Patch) -> Result<String, String> {
    let Patch { object, fields, source } = patch;
    // A kustomization applies its patches before its own prefix and namespace.
    let written = source.map(|source| &source.name);
    let name = written.map_or(&object.name, |written| &written.object.name);
    let body = match WorkloadKind::named(&object.kind) {
        None => autoscaler_operations(fields),
        // Kustomize knows no merge keys for other kinds, and would replace the list of containers.
        Some(kind) if !kind.is_built_in() && fields["spec"]["template"].get("spec").is_some() => {
            return Err(format!("Kustomize cannot merge a container into a {}.", object.kind));
        }
        Some(kind) => json!({
            "apiVersion": kind.api_version(),
            "kind": object.kind,
            "metadata": {"name": name},
            "spec": fields["spec"],
        }),
    };
    // The target is a regular expression. Manifests often leave the namespace to whoever applies
    // them, so it is named only where it must be.
    let mut target =
        json!({"kind": object.kind, "name": regex_syntax::escape(name).replace("\\-", "-")});
    let namesakes = case.view.inventory.namespaces().filter(|(_, objects)| {
        objects.hpa(&object.name).is_some()
            || objects.workload(object).is_some()
            || (object.kind == ScaledObject::KIND
                && objects.hpas().any(|hpa| hpa.owner.as_ref() == Some(object)))
    });
    if case.view.origin == Origin::Files && namesakes.count() > 1 {
        let stated = written.map(|written| &written.namespace).filter(|it| !it.is_empty());
        target["namespace"] = stated.unwrap_or(&case.hpa.id.namespace).as_str().into();
    }
    let indented = |value: &Value| {
        let yaml = yaml(value).unwrap_or_default();
        String::from_iter(yaml.lines().map(|line| format!("    {line}\n")))
    };
    Ok(format!("- target:\n{}  patch: |\n{}", indented(&target), indented(&body)))
}

/// As a JSON patch, since a strategic merge patch cannot change `apiVersion`.
fn autoscaler_operations(fields: &Value) -> Value {
    let mut operations = Vec::new();
    if let Some(version) = fields.get("apiVersion") {
        // Removing a field that is not there fails, so it is set first.
        let old_target = "/spec/targetCPUUtilizationPercentage";
        operations.extend([
            json!({"op": "replace", "path": "/apiVersion", "value": version}),
            json!({"op": "add", "path": old_target, "value": 0}),
            json!({"op": "remove", "path": old_target}),
        ]);
    }
    for list in ["metrics", "triggers"] {
        let add = |value| json!({"op": "add", "path": format!("/spec/{list}"), "value": value});
        operations.extend(fields["spec"].get(list).map(add));
    }
    operations.into()
}
