//! From text to manifests, with a record of what in it could not be read.

use std::sync::Arc;

use super::assemble::assemble;
use super::environment::Environment;
use super::manifest::Manifest;
use super::object::{ObjectNode, is_read};
use super::omissions::{Obstacle, Omissions, Sign, Trace};
use super::yaml::{Flaw, documents};
use super::{ApplyContext, Error, SkippedKind, SkippedPart};
use crate::audit::ClusterView;
use crate::model::WorkloadKind;
use crate::threads;

const WORTH_A_THREAD_BYTES: usize = 256 << 10;
const UNRENDERED: &str = "Templates other than charts are not rendered, so pipe in their output, or name one with -f to read it as it is";

/// What one text holds.
#[derive(Default)]
pub struct Contents {
    pub manifests: Vec<Manifest>,
    /// How many Kubernetes objects there are, of any kind.
    pub objects: usize,
    pub flaws: Vec<Flaw>,
    /// Whether the flaws matter only if some autoscaler elsewhere depends on the file.
    flaws_may_not_matter: bool,
    pub skipped: Vec<SkippedPart>,
    pub signs: Vec<Sign>,
}

impl Contents {
    pub fn of(file: &Arc<str>, text: &str) -> Self {
        let mut contents = Self::default();
        let take_in = |node| match node {
            Ok(node) => ObjectNode::all_in(&node, None).iter().for_each(|d| contents.add(file, d)),
            Err(flaw) => {
                contents.flaws.push(flaw);
                contents.signs.extend(workload_signs(text));
            }
        };
        if text.len() < WORTH_A_THREAD_BYTES {
            documents(text).for_each(take_in);
        } else {
            threads::read_ahead(|| documents(text), take_in);
        }
        contents
    }

    fn add(&mut self, file: &Arc<str>, document: &ObjectNode) {
        self.objects += 1;
        match document.read(file) {
            Ok(Some(manifest)) => {
                let has_variable =
                    manifest.object.name.contains('$') || manifest.namespace.contains('$');
                self.manifests.push(manifest);
                if !has_variable {
                    return;
                }
            }
            Ok(None) => self.skipped.extend(document.as_skipped(file)),
            Err(flaw) => self.flaws.push(flaw),
        }
        self.signs.extend(document.signs());
    }

    /// For a file that the user has not vouched for. A template or a patch is to be expected in a
    /// folder, and a broken file matters only if it may hold something that the audit reads.
    pub fn of_found(file: &Arc<str>, text: &str) -> Self {
        // A ytt template is valid YAML, with null in place of each expression.
        if text.starts_with("#@") || text.contains("\n#@") {
            return Self::of_template(file, text);
        }
        let mut contents = Self::of(file, text);
        if contents.flaws.iter().any(|flaw| flaw.is_template) {
            contents.flaws.clear();
            contents.skipped.extend(Self::of_template(file, text).skipped);
        } else if !contents.flaws.is_empty() && !may_bear_on_autoscaling(text) {
            contents.flaws.clear();
        }
        contents.flaws_may_not_matter = !contents.flaws.is_empty() && !mentions_an_autoscaler(text);
        for patch in contents.manifests.extract_if(.., |manifest| manifest.is_patch()) {
            if patch.target().is_some() {
                let obstacle = Obstacle::from("No kustomization in the input applies the patch");
                contents.skipped.push(obstacle.skips(SkippedKind::Patch, patch.source.file));
            }
        }
        contents
    }

    pub fn of_template(file: &Arc<str>, text: &str) -> Self {
        let (signs, mut skipped) = (workload_signs(text), Vec::new());
        if !signs.is_empty() || mentions_an_autoscaler(text) {
            skipped.push(Obstacle::from(UNRENDERED).skips(SkippedKind::Template, file.clone()));
        }
        Self { skipped, signs, ..Self::default() }
    }

    /// Hands over what could not be read, and returns the rest.
    pub fn record(self, file: &Arc<str>, omissions: &mut Omissions) -> Vec<Manifest> {
        let error =
            |Flaw { line, message, .. }| Error { file: file.clone(), line: Some(line), message };
        let errors = if self.flaws_may_not_matter {
            &mut omissions.errors_aside
        } else {
            &mut omissions.errors
        };
        errors.extend(self.flaws.into_iter().map(error));
        omissions.skipped.extend(self.skipped);
        omissions
            .traces
            .extend(self.signs.into_iter().map(|sign| Trace { sign, file: file.clone() }));
        self.manifests
    }
}

/// The kinds of a stream's documents, for a text that may not parse.
pub fn top_level_kinds(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter_map(|line| line.strip_prefix("kind:")).map(first_word)
}

fn first_word(text: &str) -> &str {
    let text = text.trim_start_matches([' ', '\t', ':', '"', '\'']);
    text.split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default()
}

/// In the spelling of any template language, such as Terraform's `horizontal_pod_autoscaler`.
fn mentions_an_autoscaler(text: &str) -> bool {
    let folded = text.to_lowercase().replace('_', "");
    ["horizontalpodautoscaler", "scaledobject", "sidecarawareautoscaling"]
        .iter()
        .any(|kind| folded.contains(kind))
}

fn workload_signs(text: &str) -> Vec<Sign> {
    let is_there = |kind: &WorkloadKind| top_level_kinds(text).any(|found| found == kind.name());
    let sign = |kind: WorkloadKind| Sign::Kind { kind: kind.name().into(), text: text.into() };
    WorkloadKind::ALL.into_iter().filter(is_there).map(sign).collect()
}

/// A manifest that breaks off before its kind may be of any.
fn may_bear_on_autoscaling(text: &str) -> bool {
    match top_level_kinds(text).next() {
        Some(_) => top_level_kinds(text).any(|kind| is_read(kind) || kind.ends_with("List")),
        None => text.starts_with("apiVersion") || text.split("kind").map(first_word).any(is_read),
    }
}

/// Reads texts that are applied together, such as the output of a renderer.
#[derive(Default)]
pub struct Reader {
    manifests: Vec<Manifest>,
    omissions: Omissions,
}

impl Reader {
    pub fn read_text(&mut self, file: &str, text: &str) {
        let file = file.into();
        self.manifests.extend(Contents::of(&file, text).record(&file, &mut self.omissions));
    }

    pub fn finish(mut self, context: &ApplyContext) -> (ClusterView, Vec<Error>) {
        let view = assemble(Environment::new(None, self.manifests), context, &mut self.omissions);
        (view, self.omissions.errors)
    }
}
