//! What the paths given with `-f` hold: files, charts and kustomizations.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use walkdir::{DirEntry, WalkDir};

use super::{Error, ReadRequest, helm, kustomize};

/// These hold other projects' code.
const PACKAGE_FOLDERS: [&str; 2] = ["cue.mod", "node_modules"];
/// What these hold is never applied, and is often incomplete or wrong on purpose.
const FIXTURE_FOLDERS: [&str; 4] = ["__fixtures__", "test-data", "test-fixtures", "testdata"];
const MANIFEST_EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
const TEMPLATE_EXTENSIONS: [&str; 16] = [
    "cue",
    "envsubst",
    "erb",
    "gotmpl",
    "hbs",
    "in",
    "j2",
    "jinja",
    "jinja2",
    "jsonnet",
    "libsonnet",
    "mustache",
    "template",
    "tf",
    "tmpl",
    "tpl",
];

/// Its paths are canonical, so that two ways to one file compare equal.
#[derive(Default)]
pub struct Layout {
    pub has_stdin: bool,
    pub files: Vec<(PathBuf, FileRole)>,
    /// The folders of charts.
    pub charts: BTreeSet<PathBuf>,
    /// The folders of kustomizations.
    pub kustomizations: BTreeSet<PathBuf>,
    pub names: TypedPaths,
    pub errors: Vec<Error>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum FileRole {
    /// The user says that it holds manifests.
    Named,
    /// Found in a folder, so it may be anything.
    Found,
    /// Found in a folder, with the extension of a template language.
    Template,
}

/// Turns canonical paths back into those that the user typed.
#[derive(Default)]
pub struct TypedPaths {
    typed: HashMap<PathBuf, PathBuf>,
}

impl TypedPaths {
    pub fn of(&self, path: &Path) -> Arc<str> {
        let retyped = path.ancestors().find_map(|ancestor| {
            let (typed, rest) = (self.typed.get(ancestor)?, path.strip_prefix(ancestor).ok()?);
            Some(typed.components().chain(rest.components()).collect::<PathBuf>())
        });
        let path = retyped.as_deref().unwrap_or(path);
        let short = path.strip_prefix(".").unwrap_or(path);
        if short.as_os_str().is_empty() { ".".into() } else { short.to_string_lossy().into() }
    }

    /// A pipe, as from `<(helm template .)`, has no canonical path and keeps its own.
    fn learn(&mut self, typed: &Path) -> PathBuf {
        let canonical = typed.canonicalize().unwrap_or_else(|_| typed.into());
        self.typed.insert(canonical.clone(), typed.into());
        canonical
    }
}

impl Layout {
    pub fn of(request: &ReadRequest) -> Self {
        let mut layout = Self::default();
        layout.names.learn(Path::new("."));
        for typed in &request.paths {
            if typed == Path::new("-") {
                layout.has_stdin = true;
                continue;
            }
            let path = layout.names.learn(typed);
            if path.is_dir() {
                layout.walk(&path, request);
            } else if !layout.add_root(&path) {
                layout.files.push((path, FileRole::Named));
            }
        }
        let mut seen = HashSet::new();
        layout.files.retain(|(path, _)| seen.insert(path.clone()));
        layout
    }

    fn walk(&mut self, folder: &Path, request: &ReadRequest) {
        let is_wanted = |entry: &DirEntry| {
            let path = entry.path();
            let is_left_out = entry.is_hidden()
                || PACKAGE_FOLDERS
                    .iter()
                    .chain(&FIXTURE_FOLDERS)
                    .any(|name| entry.file_name() == *name)
                || request.excludes(path)
                || (entry.file_type().is_dir() && helm::is_part_of_a_chart(path));
            entry.depth() == 0 || !is_left_out
        };
        for entry in WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(is_wanted) {
            match entry {
                Ok(entry) => self.add_found(entry),
                Err(error) => self.errors.push(Error::in_file(&self.names.of(folder), error)),
            }
        }
    }

    fn add_found(&mut self, entry: DirEntry) {
        let is_file = entry.file_type().is_file() || entry.path().is_file();
        if !is_file || self.add_root(entry.path()) {
            return;
        }
        let extension = entry.path().extension().unwrap_or_default();
        let is_among = |known: &[&str]| known.iter().any(|e| extension.eq_ignore_ascii_case(e));
        if is_among(&MANIFEST_EXTENSIONS) {
            self.files.push((entry.into_path(), FileRole::Found));
        } else if is_among(&TEMPLATE_EXTENSIONS) {
            self.files.push((entry.into_path(), FileRole::Template));
        }
    }

    /// Takes a `Chart.yaml` or a kustomization to stand for its folder.
    fn add_root(&mut self, file: &Path) -> bool {
        let roots = match file.file_name().and_then(OsStr::to_str) {
            Some(helm::CHART_FILE) => &mut self.charts,
            Some(name) if kustomize::FILE_NAMES.contains(&name) => &mut self.kustomizations,
            _ => return false,
        };
        roots.extend(file.parent().map(Path::to_owned));
        true
    }
}
