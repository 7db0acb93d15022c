//! From a change to the fix that a finding offers: what to paste, and where.

use serde_json::{Value, json};

use super::paste::{patch_command, yaml};
use super::{Case, Fix, Origin, Paste};
use crate::api::Metric;
use crate::model::{Container, Deployer, Ref, WorkloadKind};
use crate::sizing::BestFix;

/// A change to the `spec` of one object in the HPA's namespace.
pub(super) struct SpecPatch {
    pub object: Ref,
    /// The name that kubectl knows its kind by. `None` if no patch can make the change.
    pub resource: Option<String>,
    pub spec: Value,
    pub deployer: Option<Deployer>,
}

impl Case<'_> {
    pub(super) fn set_metrics(&self, step: &str, metrics: &[Metric]) -> Fix {
        let fix = self.patch_hpa(&self.in_todays_version(step), json!({"metrics": metrics}));
        Fix { change: self.hpa.owner.is_none().then(|| BestFix::of_metrics(metrics)), ..fix }
    }

    /// Older versions of the HPA write their metrics differently.
    pub(super) fn in_todays_version(&self, step: &str) -> String {
        match self.hpa_source().is_some_and(|source| source.is_old_hpa()) {
            true => format!("{step}, with apiVersion autoscaling/v2"),
            false => step.to_owned(),
        }
    }

    pub(super) fn patch_hpa(&self, step: &str, spec: Value) -> Fix {
        match &self.hpa.owner {
            Some(owner) => format!("{step}, in {owner}, which owns this HPA.").into(),
            None => self.offer(step, &[self.hpa_edit(spec)]),
        }
    }

    pub(super) fn hpa_edit(&self, spec: Value) -> SpecPatch {
        let object = Ref::new("HorizontalPodAutoscaler", &self.hpa.id.name);
        SpecPatch {
            object,
            resource: Some("hpa".into()),
            spec,
            deployer: self.hpa.deployer.clone(),
        }
    }

    /// `template` is a strategic merge patch, which a custom resource does not take.
    pub(super) fn template_edit(&self, template: Value) -> SpecPatch {
        let object = self.template_holder().clone();
        let is_built_in = WorkloadKind::named(&object.kind).is_some_and(WorkloadKind::is_built_in);
        SpecPatch {
            resource: is_built_in.then(|| object.kind.to_lowercase()),
            spec: json!({"template": template}),
            deployer: self.objects.workload(&object).and_then(|holder| holder.deployer.clone()),
            object,
        }
    }

    /// Sets `resources` on containers, if they are all in the pod template.
    pub(super) fn patch_resources(&self, step: &str, changes: &[(&Container, Value)]) -> Fix {
        let listed = |name: &str| self.workload().is_some_and(|w| w.template.shape.has(name));
        if let Some((injected, _)) = changes.iter().find(|(container, _)| !listed(&container.name))
        {
            let name = &injected.name;
            return format!(
                "{step}. {name} is injected, so its injector's settings or annotations decide."
            )
            .into();
        }
        let mut pod = serde_json::Map::new();
        for (list, native) in [("containers", false), ("initContainers", true)] {
            let in_list = changes.iter().filter(|(container, _)| container.native == native);
            let entries: Vec<_> = in_list
                .map(|(c, resources)| json!({"name": c.name, "resources": resources}))
                .collect();
            pod.extend((!entries.is_empty()).then(|| (list.to_owned(), entries.into())));
        }
        self.offer(step, &[self.template_edit(json!({"spec": pod}))])
    }

    /// Where a tool deploys an object, its next run undoes a patch, so the change for Git is first.
    pub(super) fn offer(&self, step: &str, edits: &[SpecPatch]) -> Fix {
        let (manifest, command) = (as_yaml(edits).map(Paste::Yaml), self.as_commands(edits));
        let deployer = edits.iter().find_map(|edit| edit.deployer.as_ref());
        let (advice, paste, stopgap) = match (deployer, command) {
            (Some(deployer), command) if !self.is_from_files() => (
                format!("{step}. Make the change in Git, in the source of {deployer}:"),
                manifest,
                command,
            ),
            (_, Some(command)) => (format!("{step}:"), Some(Paste::Command(command)), None),
            (_, None) => (format!("{step}:"), manifest, None),
        };
        Fix { advice, paste, stopgap, change: None }
    }

    fn as_commands(&self, edits: &[SpecPatch]) -> Option<String> {
        let Origin::Cluster { kubectl_flags } = &self.view.origin else { return None };
        let command = |edit: &SpecPatch| {
            let resource = edit.resource.as_deref()?;
            // Custom resources, which go by their full names here, take no strategic merge patch.
            let strategy = resource.contains('.').then_some("--type=merge");
            let words =
                ["kubectl", "patch", resource, &edit.object.name, "-n", &self.hpa.id.namespace];
            let flags = kubectl_flags.iter().map(String::as_str).chain(strategy);
            patch_command(words.into_iter().chain(flags), &edit.spec)
        };
        // A later change may be safe only once the earlier one is made.
        Some(edits.iter().map(command).collect::<Option<Vec<_>>>()?.join(" &&\n"))
    }
}

/// The fields under each object's `spec`.
fn as_yaml(edits: &[SpecPatch]) -> Option<String> {
    if let [only] = edits {
        return yaml(&only.spec);
    }
    let part = |edit: &SpecPatch| Some(format!("# {}\n{}", edit.object, yaml(&edit.spec)?));
    Some(edits.iter().map(part).collect::<Option<Vec<_>>>()?.join("\n"))
}
