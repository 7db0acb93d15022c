//! Reading or rendering every part of a repository.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::{FutureExt, StreamExt, stream};
use glob::{MatchOptions, Pattern};

use super::assemble::assemble;
use super::environment::{self, Environment};
use super::helm::{Chart, Templates};
use super::input::{Text, read_file};
use super::kustomize::{self, Layers, Leaf};
use super::layout::{FileRole, Layout, TypedPaths};
use super::manifest::Manifest;
use super::omissions::{Obstacle, Omissions, Sign, Trace};
use super::reader::Contents;
use super::render::Failure;
use super::{ApplyContext, Error, SkippedKind, SkippedPart};
use crate::audit::ClusterView;
use crate::threads;

const STDIN: &str = "<stdin>";

#[derive(Clone, Default)]
pub struct ReadRequest {
    /// Files, folders and `-`.
    pub paths: Vec<PathBuf>,
    /// Matched against whole paths.
    pub exclude: Vec<Pattern>,
    /// Canonical paths of Helm values files.
    pub values: Vec<PathBuf>,
    /// For each chart or kustomization. `None` forbids running Helm and Kustomize.
    pub render_time_limit: Option<Duration>,
    pub context: ApplyContext,
}

impl ReadRequest {
    pub(super) fn excludes(&self, path: &Path) -> bool {
        let context = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        self.exclude.iter().any(|pattern| pattern.matches_path_with(path, context))
    }
}

#[derive(Default)]
pub struct Repository {
    /// One for each environment that has an autoscaler.
    pub views: Vec<ClusterView>,
    pub errors: Vec<Error>,
    pub skipped: Vec<SkippedPart>,
    /// How many Kubernetes objects there were, of any kind.
    pub objects: usize,
    pub charts: usize,
}

/// What a renderer gave.
enum Output<'a> {
    Chart(&'a Chart, Result<String, Obstacle>),
    Leaf(&'a Leaf, Result<String, Failure>),
}

impl Repository {
    /// `on_render` is told how many charts and kustomizations are done, and of how many.
    pub async fn read(request: &ReadRequest, on_render: impl Fn(usize, usize)) -> Self {
        let layout = Layout::of(request);
        let charts = charts(&layout, &request.values);
        let (leaves, kustomized) = kustomize::leaves(&layout.kustomizations);
        let mut collector = Collector::new(&layout.names, &request.context);

        let mut plain = Vec::new();
        if layout.has_stdin {
            plain.push(collector.read_stdin());
        }
        let files = layout.files.iter().filter(|(path, _)| !kustomized.contains(path));
        let files = Vec::from_iter(files.map(|(path, role)| (path, *role, layout.names.of(path))));
        let read = threads::map(&files, |(path, role, file)| contents_of(path, *role, file));
        for ((.., file), contents) in files.iter().zip(read) {
            plain.push(collector.keep_or_fail(file, contents));
        }
        let mut environments = environment::group(plain);

        let (namespace, limit) = (collector.release_namespace(), request.render_time_limit);
        let helm = charts.iter().map(|chart| {
            chart.render(namespace, limit).map(move |text| Output::Chart(chart, text)).boxed_local()
        });
        let kustomize = (leaves.iter())
            .map(|leaf| leaf.build(limit).map(move |text| Output::Leaf(leaf, text)).boxed_local());
        let jobs: Vec<LocalBoxFuture<Output>> = helm.chain(kustomize).collect();
        let total = jobs.len();
        let mut outputs = stream::iter(jobs).buffer_unordered(threads::cores()).enumerate();
        while let Some((done, output)) = outputs.next().await {
            on_render(done + 1, total);
            environments.extend(match output {
                Output::Chart(chart, text) => collector.read_chart(chart, text),
                Output::Leaf(leaf, text) => collector.read_leaf(leaf, text),
            });
        }
        environments.sort_by(|a, b| a.name.cmp(&b.name));

        let Collector { mut omissions, objects, .. } = collector;
        let environments = environment::complete(environments);
        let autoscaler_folders = (environments.iter().flat_map(|each| &each.manifests))
            .filter(|manifest| manifest.target().is_some())
            .filter_map(|manifest| Some(Path::new(&*manifest.source.file).parent()?.to_owned()))
            .collect();
        let views = (environments.into_iter())
            .map(|environment| assemble(environment, &request.context, &mut omissions))
            .collect();
        omissions.errors.extend(layout.errors);
        let (errors, skipped) = omissions.settle(&autoscaler_folders);
        Self { views, errors, skipped, objects, charts: charts.len() }
    }
}

/// A values file inside a chart is for that chart, and any other is for all of them.
fn charts(layout: &Layout, values: &[PathBuf]) -> Vec<Chart> {
    let with_values = |chart: Chart| {
        let applies = |file: &&PathBuf| {
            let home = file.ancestors().find(|folder| layout.charts.contains(*folder));
            home.is_none_or(|home| home == chart.folder)
        };
        Chart { values: values.iter().filter(applies).cloned().collect(), ..chart }
    };
    layout.charts.iter().filter_map(|folder| Chart::at(folder)).map(with_values).collect()
}

fn contents_of(path: &Path, role: FileRole, file: &Arc<str>) -> io::Result<Contents> {
    let text = Text::read(File::open(path)?)?;
    Ok(match role {
        FileRole::Found if !text.start.contains("apiVersion") => Contents::default(),
        FileRole::Found => Contents::of_found(file, &text.whole()?),
        FileRole::Named => Contents::of(file, &text.whole()?),
        FileRole::Template => Contents::of_template(file, &text.whole()?),
    })
}

/// Turns texts into manifests, and keeps count of the rest.
struct Collector<'a> {
    names: &'a TypedPaths,
    context: &'a ApplyContext,
    omissions: Omissions,
    objects: usize,
    /// The files of kustomizations, which many overlays share.
    layers: HashMap<PathBuf, Rc<[Manifest]>>,
}

impl<'a> Collector<'a> {
    fn new(names: &'a TypedPaths, context: &'a ApplyContext) -> Self {
        Self { names, context, omissions: Omissions::default(), objects: 0, layers: HashMap::new() }
    }

    fn release_namespace(&self) -> &'a str {
        self.context.namespace.as_deref().unwrap_or("default")
    }

    fn keep(&mut self, file: &Arc<str>, contents: Contents) -> Vec<Manifest> {
        self.objects += contents.objects;
        contents.record(file, &mut self.omissions)
    }

    fn fail<T: Default>(&mut self, file: &str, error: io::Error) -> T {
        self.omissions.errors.push(Error::in_file(file, error));
        T::default()
    }

    fn keep_or_fail(&mut self, file: &Arc<str>, contents: io::Result<Contents>) -> Vec<Manifest> {
        let contents = contents.unwrap_or_else(|error| self.fail(file, error));
        self.keep(file, contents)
    }

    fn read_stdin(&mut self) -> Vec<Manifest> {
        let text = Text::read(io::stdin()).and_then(Text::whole);
        let text = text.unwrap_or_else(|error| self.fail(STDIN, error));
        let templates = Templates::behind(&text, |source| (source.into(), source.into()));
        let mut manifests = self.keep(&STDIN.into(), Contents::of(&STDIN.into(), &text));
        for manifest in &mut manifests {
            manifest.source.is_rendered = true;
            templates.trace(manifest);
        }
        manifests
    }

    /// The lines of a renderer's output mean nothing to the user, so only files are named.
    fn read_output(&mut self, text: &str, file_of: impl Fn(u32) -> Arc<str>) -> Vec<Manifest> {
        let root = file_of(0);
        let mut contents = Contents::of(&root, text);
        for flaw in contents.flaws.drain(..) {
            let message = format!("as rendered, {}", flaw.message);
            self.omissions.errors.push(Error::in_file(&file_of(flaw.line), message));
        }
        for skipped in &mut contents.skipped {
            skipped.file = file_of(skipped.line.take().unwrap_or_default());
        }
        contents.manifests.iter_mut().for_each(|manifest| manifest.source.is_rendered = true);
        self.keep(&root, contents)
    }

    fn read_chart(&mut self, chart: &Chart, text: Result<String, Obstacle>) -> Option<Environment> {
        let (names, name) = (self.names, self.names.of(&chart.folder));
        let text = match text {
            Ok(text) => text,
            Err(obstacle) => {
                let sign = Sign::Release(chart.release.clone());
                self.omissions.traces.push(Trace { sign, file: name.clone() });
                self.omissions.skipped.push(obstacle.skips(SkippedKind::Chart, name));
                return None;
            }
        };
        let templates = Templates::behind(&text, |source| {
            let path = chart.template(source);
            let name = names.of(&path);
            (path, name)
        });
        let mut manifests =
            self.read_output(&text, |line| templates.file_of(line).unwrap_or(name.clone()));
        for manifest in &mut manifests {
            templates.trace(manifest);
            if manifest.namespace.is_empty() {
                manifest.namespace = self.release_namespace().into();
            }
        }
        let idle = chart.idle_templates(&manifests, names);
        self.omissions
            .skipped
            .extend(idle.map(|idle| idle.skips(SkippedKind::Chart, name.clone())));
        Some(Environment::new(Some(name), manifests))
    }

    fn read_leaf(&mut self, leaf: &Leaf, text: Result<String, Failure>) -> Option<Environment> {
        let (name, file) = (self.names.of(&leaf.folder), self.names.of(&leaf.file));
        let manifests = match text {
            Ok(text) => {
                let mut manifests = self.read_output(&text, |_| file.clone());
                let (resources, patches) =
                    (self.layers(&leaf.resources), self.layers(&leaf.patches));
                let layers = Layers::new(&resources, &patches, file);
                manifests.iter_mut().for_each(|manifest| layers.trace(manifest));
                manifests
            }
            Err(Failure::NoProgram | Failure::NotAllowed) if !leaf.transforms => leaf
                .resources
                .iter()
                .flat_map(|path| {
                    let file = self.names.of(path);
                    self.keep_or_fail(&file, contents_of(path, FileRole::Named, &file))
                })
                .collect(),
            Err(failure) => {
                for manifest in self.layers(&leaf.resources).iter().flat_map(|file| file.iter()) {
                    let sign = Sign::Object(manifest.object.clone());
                    self.omissions.traces.push(Trace { sign, file: name.clone() });
                }
                let obstacle = failure.explained(
                    "Patches and settings are applied by `kustomize build`, but neither kustomize nor kubectl is on PATH",
                );
                self.omissions.skipped.push(obstacle.skips(SkippedKind::Kustomization, name));
                return None;
            }
        };
        Some(Environment::new(Some(name), manifests))
    }

    /// These only tell where things come from. What is wrong in them shows in the build.
    fn layers(&mut self, paths: &[PathBuf]) -> Vec<Rc<[Manifest]>> {
        let read = |path: &PathBuf| {
            let text = read_file(path).unwrap_or_default();
            Contents::of(&self.names.of(path), &text).manifests.into()
        };
        let layer =
            |path: &PathBuf| self.layers.entry(path.clone()).or_insert_with_key(read).clone();
        paths.iter().map(layer).collect()
    }
}
