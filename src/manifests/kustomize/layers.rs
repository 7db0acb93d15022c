//! Which file each object of a build comes from.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use crate::audit::Location;
use crate::manifests::manifest::Manifest;
use crate::model::Ref;

/// The manifests that a build was made from.
pub struct Layers<'a> {
    resources: HashMap<&'a str, Vec<&'a Manifest>>,
    patches: HashMap<&'a Ref, Vec<&'a Manifest>>,
    /// For what no file accounts for, such as the work of an inline patch.
    kustomization: Location,
}

impl<'a> Layers<'a> {
    pub fn new(
        resources: &'a [Rc<[Manifest]>],
        patches: &'a [Rc<[Manifest]>],
        kustomization: Arc<str>,
    ) -> Self {
        let kustomization = Location { file: kustomization, line: 1 };
        let mut layers = Self { resources: HashMap::new(), patches: HashMap::new(), kustomization };
        for resource in resources.iter().flat_map(|file| file.iter()) {
            layers.resources.entry(&resource.object.kind).or_default().push(resource);
        }
        for same_kind in layers.resources.values_mut() {
            same_kind.sort_by_key(|resource| &resource.object.name);
        }
        for patch in patches.iter().flat_map(|file| file.iter()) {
            layers.patches.entry(&patch.object).or_default().push(patch);
        }
        layers
    }

    /// Moves a manifest's locations from the build's output to the files that set each part.
    pub fn trace(&self, built: &mut Manifest) {
        let original = self.original_of(built);
        let patches = original.and_then(|original| self.patches.get(&original.object));
        let layers = Vec::from_iter(original.iter().chain(patches.into_iter().flatten()));
        let sources = || layers.iter().map(|layer| &layer.source);
        let elsewhere = || self.kustomization.clone();

        let is_unchanged = layers.len() == 1 && layers[0].body.scales_like(&built.body);
        let source = &mut built.source;
        source.is_rendered = !is_unchanged;
        if let Some(original) = original {
            source.name = original.source.name.clone();
        }
        Location { file: source.file, line: source.line } =
            sources().next().map_or_else(elsewhere, |first| first.location());
        for (name, location) in &mut source.containers {
            let mut listed = sources().flat_map(|layer| &layer.containers);
            *location = listed.find(|(n, _)| n == name).map_or_else(elsewhere, |(_, l)| l.clone());
        }
        let replicas = sources().rev().find_map(|layer| layer.replicas());
        source.replicas = source.replicas.take().map(|_| replicas.unwrap_or_else(elsewhere));
        let metrics = sources().rev().find(|layer| !layer.metrics.is_empty());
        source.metrics = metrics.map(|layer| layer.metrics.clone()).unwrap_or_default();
        let first_line = source.location();
        source.metric_flaws.iter_mut().for_each(|flaw| flaw.location = first_line.clone());
    }

    /// A build may have added a prefix and a suffix to the name, and changed the namespace.
    fn original_of(&self, built: &Manifest) -> Option<&'a Manifest> {
        let name = &built.object.name;
        let same_kind = self.resources.get(built.object.kind.as_str())?;
        let start = same_kind.partition_point(|resource| resource.object.name < *name);
        let end = same_kind.partition_point(|resource| resource.object.name <= *name);
        let candidates = if start < end { &same_kind[start..end] } else { same_kind };
        let fit = |resource: &&Manifest| {
            let is_alike = resource.body.scales_like(&built.body);
            (resource.object.name.len(), resource.namespace == built.namespace, is_alike)
        };
        candidates.iter().copied().filter(|r| name.contains(&r.object.name)).max_by_key(fit)
    }
}
