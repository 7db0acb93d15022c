//! The namespace of a manifest that states none.

use std::collections::HashMap;

use super::environment::distance;
use super::manifest::{Body, Manifest};
use crate::model::Ref;

/// Fills in `given`. Without it, an autoscaler and its workload go into the same namespace if
/// either states one, and all else goes into `default`: other objects are no evidence.
pub fn fill_in(manifests: &mut [Manifest], given: Option<&str>) {
    if given.is_none() && manifests.iter().any(|manifest| !manifest.namespace.is_empty()) {
        // A second round reaches the workload that a Rollout takes its template from.
        for _ in 0..2 {
            for (position, namespace) in moves(manifests) {
                manifests[position].source.takes_targets_namespace =
                    namespace != "default" && manifests[position].target().is_some();
                manifests[position].namespace = namespace;
            }
        }
    }
    for manifest in manifests.iter_mut().filter(|manifest| manifest.namespace.is_empty()) {
        manifest.namespace = given.unwrap_or("default").into();
    }
}

/// For each reference with a namespace at one end only, the other end and that namespace.
fn moves(manifests: &[Manifest]) -> Vec<(usize, String)> {
    if manifests.iter().all(|manifest| !manifest.namespace.is_empty()) {
        return Vec::new();
    }
    let mut workloads: HashMap<&Ref, HashMap<&str, usize>> = HashMap::new();
    for (position, manifest) in manifests.iter().enumerate() {
        if matches!(manifest.body, Body::Workload(..)) {
            workloads.entry(&manifest.object).or_default().insert(&manifest.namespace, position);
        }
    }
    let pair = |(position, manifest): (usize, &Manifest)| {
        let versions = workloads.get(&manifest.refers_to()?)?;
        match manifest.namespace.as_str() {
            namespace if versions.contains_key(namespace) => None,
            "" => {
                let nearness = |&(_, &at): &(_, &usize)| (distance(manifest, &manifests[at]), at);
                Some((position, versions.iter().min_by_key(nearness)?.0.to_string()))
            }
            namespace => Some((*versions.get("")?, namespace.to_owned())),
        }
    };
    manifests.iter().enumerate().filter_map(pair).collect()
}
