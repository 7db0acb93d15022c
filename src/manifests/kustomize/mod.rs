//! Kustomizations: which ones are leaves, and whether they can be built from this disk alone.

mod layers;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::process::Command;

pub use self::layers::Layers;
use super::input::read_file;
use super::omissions::Obstacle;
use super::render::{Failure, output_of};
use super::yaml::{Node, documents};

pub const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

const REMOTE: &str = "Remote parts are never fetched, so pipe in the output of `kustomize build`";
const PLUGIN: &str =
    "Plugins and helmCharts are never run, so pipe in the output of `kustomize build`";
const BROKEN: &str = "A kustomization has an error";

/// The fields that change nothing that the audit reads.
const HARMLESS_FIELDS: [&str; 12] = [
    "apiversion",
    "bases",
    "buildmetadata",
    "configmapgenerator",
    "crds",
    "generatoroptions",
    "images",
    "kind",
    "metadata",
    "resources",
    "secretgenerator",
    "sortoptions",
];

/// The fields that name files, in a kustomization or in the settings of a built-in transformer.
const PATH_FIELDS: [&str; 9] = [
    "configurations",
    "crds",
    "env",
    "envs",
    "files",
    "patchesstrategicmerge",
    "path",
    "paths",
    "targetfilepath",
];

/// What one kustomization refers to.
#[derive(Default)]
struct Kustomization {
    file: PathBuf,
    /// A component, or an object for Flux that merely has the name of such a file.
    is_no_root: bool,
    folders: Vec<PathBuf>,
    resources: Vec<PathBuf>,
    /// Patches, and every other file that it names.
    other_files: Vec<PathBuf>,
    transforms: bool,
    obstacle: Option<Obstacle>,
}

/// A kustomization that no other includes, with all that it includes.
#[derive(Default)]
pub struct Leaf {
    pub folder: PathBuf,
    pub file: PathBuf,
    pub resources: Vec<PathBuf>,
    /// In the order in which they are applied.
    pub patches: Vec<PathBuf>,
    /// If it does not, its resources are all that a build would give.
    pub transforms: bool,
    pub obstacle: Option<Obstacle>,
}

/// The leaves among these folders, and every file that a kustomization names.
pub fn leaves(folders: &BTreeSet<PathBuf>) -> (Vec<Leaf>, HashSet<PathBuf>) {
    let mut known: HashMap<PathBuf, Kustomization> = HashMap::new();
    let mut waiting = Vec::from_iter(folders.iter().cloned());
    while let Some(folder) = waiting.pop() {
        known.entry(folder).or_insert_with_key(|folder| {
            let kustomization = Kustomization::read(folder);
            waiting.extend(kustomization.folders.iter().cloned());
            kustomization
        });
    }
    let included: HashSet<_> = known.values().flat_map(|each| &each.folders).collect();
    let is_root = |folder: &&PathBuf| !known[*folder].is_no_root;
    let (mut leaves, mut reached) = (Vec::new(), HashSet::new());
    // Kustomizations that include each other have no leaf. Building one of them tells the user so.
    let (inner, outer): (Vec<_>, Vec<_>) =
        folders.iter().filter(is_root).partition(|folder| included.contains(folder));
    for folder in outer.into_iter().chain(inner) {
        if !reached.contains(folder) {
            leaves.push(Leaf::gather(folder, &known, &mut reached));
        }
    }
    let files = known.into_values().flat_map(|each| [each.resources, each.other_files]).flatten();
    (leaves, files.collect())
}

impl Kustomization {
    fn read(folder: &Path) -> Self {
        let file = FILE_NAMES.iter().map(|name| folder.join(name)).find(|file| file.exists());
        let mut this = Self { file: file.unwrap_or(folder.join(FILE_NAMES[0])), ..Self::default() };
        match read_file(&this.file) {
            Ok(text) => this.each_document(&text, |this, node| this.add_fields(folder, node)),
            Err(error) => this.stop(BROKEN, format!("{}: {error}", this.file.display())),
        }
        this
    }

    fn each_document(&mut self, text: &str, mut read: impl FnMut(&mut Self, &Node)) {
        for document in documents(text) {
            match document {
                Ok(node) => read(self, &node),
                Err(flaw) => self.stop(BROKEN, format!("line {}: {}", flaw.line, flaw.message)),
            }
        }
    }

    fn add_fields(&mut self, folder: &Path, node: &Node) {
        let text = |field| node.get(field).and_then(Node::text).unwrap_or_default();
        self.is_no_root = text("kind") == "Component" || text("apiVersion").contains("fluxcd.io");
        for (field, value) in fields(node) {
            self.transforms |= !HARMLESS_FIELDS.contains(&field.as_str());
            let entries = value.items().iter().filter_map(Node::text);
            match field.as_str() {
                "resources" | "bases" | "components" => {
                    entries.for_each(|entry| self.add_resource(folder, entry));
                }
                "generators" | "transformers" | "validators" => {
                    entries.for_each(|entry| self.add_plugin(folder, entry));
                }
                "helmcharts" | "helmchartinflationgenerator" if !value.items().is_empty() => {
                    self.stop(PLUGIN, "it lists helmCharts");
                }
                _ => self.add_paths(folder, &field, value),
            }
        }
    }

    fn add_resource(&mut self, folder: &Path, entry: &str) {
        match self.locate(folder, entry) {
            Some(path) if path.is_dir() => self.folders.push(path),
            Some(path) => self.resources.push(path),
            None => self.stop(BROKEN, format!("{entry} does not exist")),
        }
    }

    /// Kustomize's own transformers are configured as plugins are, and can name files in turn.
    fn add_plugin(&mut self, folder: &Path, entry: &str) {
        let path = self.locate(folder, entry);
        let text = match &path {
            Some(path) => read_file(path).ok(),
            None => is_inline(entry).then(|| entry.to_owned()),
        };
        self.other_files.extend(path);
        let Some(text) = text else { return self.stop(PLUGIN, entry) };
        self.each_document(&text, |this, node| {
            if node.get("apiVersion").and_then(Node::text) == Some("builtin") {
                this.add_paths(folder, "", node);
            } else if node.entries().next().is_some() || !node.items().is_empty() {
                this.stop(PLUGIN, node.get("kind").and_then(Node::text).unwrap_or(entry));
            }
        });
    }

    /// Finds the fields that name files, at any depth. Kustomize loads a URL in any of them.
    fn add_paths(&mut self, folder: &Path, field: &str, node: &Node) {
        if PATH_FIELDS.contains(&field)
            && let Some(entry) = node.text()
        {
            // A generator's file may be given as KEY=PATH.
            let paths = [Some(entry), entry.split_once('=').map(|(_key, path)| path)];
            let found = Vec::from_iter(paths.into_iter().filter_map(|p| self.locate(folder, p?)));
            self.other_files.extend(found);
        }
        node.items().iter().for_each(|item| self.add_paths(folder, field, item));
        fields(node).for_each(|(field, value)| self.add_paths(folder, &field, value));
    }

    fn locate(&mut self, folder: &Path, entry: &str) -> Option<PathBuf> {
        if is_remote(entry) {
            self.stop(REMOTE, entry);
            return None;
        }
        // Kustomize takes `..` off the text of a path before it follows links.
        let mut path = folder.to_owned();
        for part in Path::new(entry).components() {
            match part {
                std::path::Component::ParentDir => _ = path.pop(),
                part => path.push(part),
            }
        }
        path.canonicalize().ok()
    }

    fn stop(&mut self, reason: &'static str, detail: impl Into<String>) {
        self.obstacle.get_or_insert_with(|| Obstacle::new(reason, detail));
    }
}

/// Kustomize matches field names as Go does, without regard to case in any script.
fn fields(node: &Node) -> impl Iterator<Item = (String, &Node)> {
    node.entries().map(|(field, value)| (field.to_uppercase().to_lowercase(), value))
}

fn is_inline(entry: &str) -> bool {
    entry.contains('\n') || entry.starts_with('{')
}

/// A URL, or one of the short forms of a Git repository.
fn is_remote(entry: &str) -> bool {
    let Some((start, _)) = entry.split_once('/') else { return false };
    let is_inline = start.contains([' ', '\n', '{']) && !start.contains('=');
    let is_git = start.contains('@') || start.to_lowercase().starts_with("github.com");
    !is_inline && (start.ends_with(':') || start.contains("::") || is_git)
}

impl Leaf {
    fn gather<'a>(
        folder: &'a PathBuf,
        known: &'a HashMap<PathBuf, Kustomization>,
        reached: &mut HashSet<&'a PathBuf>,
    ) -> Self {
        let mut leaf =
            Self { folder: folder.clone(), file: known[folder].file.clone(), ..Self::default() };
        let (mut waiting, mut seen) = (vec![folder], HashSet::new());
        while let Some(folder) = waiting.pop() {
            if !seen.insert(folder) {
                // A cycle, or a base under two prefixes. Only a build can tell.
                leaf.transforms = true;
                continue;
            }
            let part = &known[folder];
            leaf.resources.extend(part.resources.iter().cloned());
            leaf.patches.extend(part.other_files.iter().rev().cloned());
            leaf.transforms |= part.transforms;
            leaf.obstacle = leaf.obstacle.or_else(|| part.obstacle.clone());
            waiting.extend(&part.folders);
        }
        leaf.patches.reverse();
        reached.extend(seen);
        leaf
    }

    pub async fn build(&self, time_limit: Option<Duration>) -> Result<String, Failure> {
        if let Some(obstacle) = &self.obstacle {
            return Err(Failure::Obstacle(obstacle.clone()));
        }
        let command = |(program, verb)| {
            let mut command = Command::new(program);
            // Flux builds without the restriction, so many repositories rely on that.
            command.args([verb, "--load-restrictor=LoadRestrictionsNone"]).arg(&self.folder);
            // A kuberc file could turn plugins on, and older versions take more paths for Git URLs.
            command.env("KUBERC", "off").env("GIT_ALLOW_PROTOCOL", "none");
            command
        };
        output_of([("kustomize", "build"), ("kubectl", "kustomize")].map(command), time_limit).await
    }
}
