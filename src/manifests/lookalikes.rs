//! Telling a mistaken reference from one to a workload that something else installs.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::path::Path;

use super::manifest::{Body, Manifest};

/// Kubernetes refuses a longer name.
const LONGEST_NAME: usize = 253;

/// The workloads of the whole input, of any kind and in any namespace.
#[derive(Default)]
pub struct Lookalikes<'a> {
    names: HashSet<&'a str>,
    folders: HashSet<Option<&'a Path>>,
    /// Needed only once a target is missing.
    spellings: OnceCell<HashSet<String>>,
}

impl<'a> Lookalikes<'a> {
    pub fn among(manifests: impl Iterator<Item = &'a Manifest>) -> Self {
        let mut all = Self::default();
        for workload in manifests.filter(|manifest| matches!(manifest.body, Body::Workload(..))) {
            all.names.insert(&workload.object.name);
            all.folders.insert(folder_of(workload));
        }
        all
    }

    /// Whether the input has workloads, and nothing suggests that this HPA means one of them.
    pub fn are_unrelated_to(&self, hpa: &Manifest, target: &str) -> bool {
        let name = hpa.object.name.as_str();
        let stems = [Some(name), name.strip_suffix("-hpa"), name.strip_prefix("hpa-")];
        let is_related = self.names.contains(target)
            || self.folders.contains(&folder_of(hpa))
            || stems.iter().flatten().any(|stem| self.names.contains(stem))
            || self.has_one_spelt_like(target);
        !self.names.is_empty() && !is_related
    }

    fn has_one_spelt_like(&self, name: &str) -> bool {
        let all = || self.names.iter().flat_map(|name| spellings(name)).collect();
        let known = self.spellings.get_or_init(all);
        spellings(name).iter().any(|spelling| known.contains(spelling))
    }
}

fn folder_of(manifest: &Manifest) -> Option<&Path> {
    Path::new(&*manifest.source.file).parent()
}

/// A name's letters and digits, whole and with each left out in turn. Two names share one of these
/// if they differ by a character that is added, dropped, changed or moved.
fn spellings(name: &str) -> Vec<String> {
    let plain = name.chars().filter(char::is_ascii_alphanumeric).take(LONGEST_NAME);
    let whole = String::from_iter(plain).to_ascii_lowercase();
    let mut all =
        Vec::from_iter((0..whole.len()).map(|at| [&whole[..at], &whole[at + 1..]].concat()));
    all.push(whole);
    all
}
