//! Fixes that can be pasted: a `kubectl patch` for a cluster, YAML for a manifest.

use serde::ser::{Serialize, Serializer};
use serde_json::{Value, json};
use serde_saphyr::FlowMap;

use super::{Case, Fix, Origin, Paste};
use crate::api::Metric;
use crate::model::Container;
use crate::plan::{self, Recommendation};
use crate::words::{count, list};

/// Leaves room to indent a command within 80 columns.
const COMMAND_WIDTH: usize = 74;

impl Case<'_> {
    /// Points the HPA at the app. `None` if the app is not known or has no request.
    pub(super) fn migration(&self) -> Option<Fix> {
        let advice = self.advice.as_ref().ok()?;
        let on_apps = advice.on_apps.as_ref()?;
        let is_new = |metric: &&Metric| !self.hpa.metrics.contains(metric);
        let added = on_apps.metrics.iter().filter(is_new).filter_map(Metric::container);
        let step = match list(added.filter(|name| *name != advice.app)).as_str() {
            "" => format!("Scale on {}", advice.app),
            guarded => format!("Scale on {} and keep {guarded} under the CPU limit", advice.app),
        };
        Some(self.adopt_metrics(&step, &advice.app, on_apps))
    }

    /// Gives the HPA the recommended metrics.
    pub(super) fn adopt_metrics(&self, step: &str, app: &str, to: &Recommendation) -> Fix {
        if let Some(ours) = self.caretaker() {
            return format!("SidecarAwareAutoscaling/{ours} sees to this while the operator runs.")
                .into();
        }
        if let Some(at_the_source) = plan::owner_advice(self.hpa, app) {
            return format!("{at_the_source}.").into();
        }
        let outcome = match to.projected {
            Some(replicas) if replicas == self.replicas() => {
                format!(", which keeps {} now", count(replicas, "replica"))
            }
            Some(replicas) => {
                format!(", which takes {} to {replicas} now", count(self.replicas(), "replica"))
            }
            None => String::new(),
        };
        self.set_metrics(&format!("{step}{outcome}"), &to.metrics)
    }

    pub(super) fn set_metrics(&self, step: &str, metrics: &[Metric]) -> Fix {
        let step = match self.hpa_source().is_some_and(|source| source.is_old_hpa()) {
            true => format!("{step}, with apiVersion autoscaling/v2"),
            false => step.to_owned(),
        };
        self.patch_hpa(&step, json!({"metrics": metrics}))
    }

    pub(super) fn patch_hpa(&self, step: &str, spec: Value) -> Fix {
        match &self.hpa.owner {
            Some(owner) => format!("{step}, in {owner}, which owns this HPA.").into(),
            None => self.patch(step, "hpa", &self.hpa.id.name, spec),
        }
    }

    /// Sets `resources` on containers, where a strategic merge patch can reach them all.
    pub(super) fn patch_resources(&self, step: &str, changes: &[(&Container, Value)]) -> Fix {
        let holder = self.template_holder();
        let listed = |name: &str| self.workload().is_some_and(|w| w.template.shape.has(name));
        if let Some((injected, _)) = changes.iter().find(|(container, _)| !listed(&container.name))
        {
            let name = &injected.name;
            return format!(
                "{step}. {name} is injected, so its injector's settings or annotations decide."
            )
            .into();
        }
        if holder.kind == "Rollout" && !self.is_from_files() {
            return format!("{step}, in the template of {holder}.").into();
        }
        let mut pod = serde_json::Map::new();
        for (list, native) in [("containers", false), ("initContainers", true)] {
            let entries: Vec<_> = (changes
                .iter()
                .filter(|(container, _)| container.native == native))
            .map(|(container, resources)| json!({"name": container.name, "resources": resources}))
            .collect();
            pod.extend((!entries.is_empty()).then(|| (list.to_owned(), entries.into())));
        }
        match self.is_from_files() {
            true => snippet(step, &pod.into()),
            false => self.patch(
                step,
                &holder.kind.to_lowercase(),
                &holder.name,
                json!({"template": {"spec": pod}}),
            ),
        }
    }

    pub(super) fn patch(&self, step: &str, resource: &str, name: &str, spec: Value) -> Fix {
        let Origin::Cluster { kubectl_flags } = &self.survey.origin else {
            return snippet(step, &spec);
        };
        // Custom resources, which go by their full names here, take no strategic merge patch.
        let strategy = resource.contains('.').then_some("--type=merge");
        let words = ["kubectl", "patch", resource, name, "-n", &self.hpa.id.namespace];
        let words =
            words.into_iter().chain(kubectl_flags.iter().map(String::as_str)).chain(strategy);
        Fix { advice: format!("{step}:"), paste: patch_command(words, &spec).map(Paste::Command) }
    }
}

fn snippet(step: &str, fields: &Value) -> Fix {
    let yaml = serde_saphyr::to_string(&InReadingOrder(fields)).ok();
    Fix { advice: format!("{step}:"), paste: yaml.map(|yaml| Paste::Yaml(yaml.trim_end().into())) }
}

/// The patch is flow-style YAML, which may be broken after any comma and indented at will.
fn patch_command<'a>(words: impl Iterator<Item = &'a str>, spec: &Value) -> Option<String> {
    let flow = serde_saphyr::to_string(&FlowMap(InReadingOrder(spec))).ok()?;
    let patch = format!("'spec: {}'", flow.trim_end().replace('\'', r"'\''"));

    let mut lines = vec![String::new()];
    let mut append = |piece: &str, continuation: &str| match lines.last_mut() {
        Some(line) if line.is_empty() => *line += piece,
        Some(line) if line.len() + piece.len() + 2 < COMMAND_WIDTH => *line += &format!(" {piece}"),
        line => {
            line.into_iter().for_each(|line| *line += continuation);
            lines.push(format!("  {piece}"));
        }
    };
    for word in words {
        append(&shlex::try_quote(word).ok()?, " \\");
    }
    // In a quoted string a line break reads as one space, so a run of spaces must not be broken.
    let breaks = if patch.contains("  ") { "\n" } else { ", " };
    let mut pieces = patch.split_inclusive(breaks).map(str::trim_end);
    append(&format!("-p {}", pieces.next()?), " \\");
    pieces.for_each(|piece| append(piece, ""));
    Some(lines.join("\n"))
}

/// Serializes with the keys that say what a thing is first, as the Kubernetes docs do.
struct InReadingOrder<'a>(&'a Value);

impl Serialize for InReadingOrder<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(Self)),
            Value::Object(fields) => {
                let mut fields: Vec<_> = fields.iter().collect();
                fields.sort_by_key(|(key, _)| !["type", "name"].contains(&key.as_str()));
                serializer.collect_map(fields.into_iter().map(|(key, value)| (key, Self(value))))
            }
            scalar => scalar.serialize(serializer),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_survives_the_shell_and_yaml() {
        let mut rng = fastrand::Rng::with_seed(5);
        let pieces = [
            "a", "on", "1", "'", "\"", ", ", " ", "$(x)", "`", "\\", "\n", "#", ": ", "{", "]", "é",
        ];
        for _ in 0..2000 {
            let mut text = || {
                (0..rng.usize(1..9)).map(|_| pieces[rng.usize(..pieces.len())]).collect::<String>()
            };
            let (name, spec) =
                (text(), json!({"metrics": [text(), {"name": text(), "b": text()}, text()]}));
            let command = patch_command(["kubectl", &name].into_iter(), &spec).unwrap();
            // `shlex` takes a continued line for an empty word, which a shell does not.
            let mut words = shlex::split(&command).unwrap();
            words.retain(|word| !word.is_empty());
            assert_eq!(words[..3], ["kubectl", &name, "-p"], "{command}");
            assert_eq!(
                serde_saphyr::from_str::<Value>(&words[3]).unwrap()["spec"],
                spec,
                "{command}"
            );
        }
    }
}
