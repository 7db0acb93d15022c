//! Helm charts: rendering one, and tracing what it renders back to its templates.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::process::Command;
use walkdir::WalkDir;

use super::input::read_file;
use super::layout::TypedPaths;
use super::manifest::Manifest;
use super::omissions::Obstacle;
use super::reader::top_level_kinds;
use super::render::output_of;
use super::yaml::documents;
use crate::audit::{Location, Source};
use crate::words::list;

pub const CHART_FILE: &str = "Chart.yaml";
/// Helm's own default can be older than any cluster, and charts then choose removed APIs.
const KUBERNETES_VERSION: &str = "1.34.0";
/// Without a cluster, Helm knows the API groups but not their kinds.
const SERVED_KINDS: &str = "autoscaling/v2/HorizontalPodAutoscaler,apps/v1/Deployment";
const LONGEST_RELEASE_NAME: usize = 53;

/// Whether Helm reads this folder as part of the chart above it.
pub fn is_part_of_a_chart(folder: &Path) -> bool {
    ["templates", "charts", "crds"].iter().any(|name| folder.ends_with(name))
        && folder.with_file_name(CHART_FILE).is_file()
}

pub struct Chart {
    pub folder: PathBuf,
    pub release: String,
    pub values: Vec<PathBuf>,
}

impl Chart {
    /// `None` for a library, which renders nothing by itself.
    pub fn at(folder: &Path) -> Option<Self> {
        let text = read_file(&folder.join(CHART_FILE)).unwrap_or_default();
        let facts = documents(&text).next().and_then(Result::ok);
        let fact = |key| facts.as_ref()?.get(key)?.text();
        if fact("type") == Some("library") {
            return None;
        }
        // Most releases are named after their chart, and so are most charts' objects.
        let release = fact("name").filter(|name| is_release_name(name)).unwrap_or("release-name");
        Some(Self { folder: folder.into(), release: release.into(), values: Vec::new() })
    }

    pub async fn render(
        &self,
        namespace: &str,
        time_limit: Option<Duration>,
    ) -> Result<String, Obstacle> {
        let mut helm = Command::new("helm");
        helm.env("HELM_NO_PLUGINS", "1").args(["template", &self.release]).arg(&self.folder);
        // A schema can refer to a URL, which Helm would fetch.
        helm.arg("--skip-schema-validation").arg(format!("--namespace={namespace}"));
        helm.args(["--kube-version", KUBERNETES_VERSION, "--api-versions", SERVED_KINDS]);
        helm.args(self.values.iter().map(|path| values_flag(path)));
        output_of([helm], time_limit).await.map_err(|failure| {
            let obstacle = failure.explained("Rendering needs helm, which is not on PATH");
            match &obstacle.detail {
                Some(said) if said.contains("missing in charts/ directory") => {
                    "Dependencies are never fetched, so run `helm dependency build` first".into()
                }
                Some(said) if said.contains("unknown flag: --skip-schema-validation") => {
                    "Rendering needs Helm 3.16 or later".into()
                }
                _ => obstacle,
            }
        })
    }

    /// The chart's HPA templates that gave nothing. One for KEDA is often only an alternative to
    /// an HPA, so it counts only where there is no autoscaler at all.
    pub fn idle_templates(&self, rendered: &[Manifest], names: &TypedPaths) -> Option<Obstacle> {
        let autoscalers = Vec::from_iter(rendered.iter().filter(|m| m.target().is_some()));
        let is_idle = |path: &PathBuf| {
            let text = read_file(path).unwrap_or_default();
            let has = |wanted| top_level_kinds(&text).any(|kind| kind == wanted);
            // A partial is rendered by the templates that include it.
            let is_partial = path.extension().is_some_and(|extension| extension == "tpl");
            if autoscalers.is_empty() {
                return has("HorizontalPodAutoscaler") || has("ScaledObject");
            }
            let name = names.of(path);
            has("HorizontalPodAutoscaler")
                && !is_partial
                && autoscalers.iter().all(|autoscaler| autoscaler.source.file != name)
        };
        let is_template = |path: &PathBuf| path.ancestors().any(|up| up.ends_with("templates"));
        let idle: Vec<_> = (["templates", "charts"].iter())
            .flat_map(|folder| WalkDir::new(self.folder.join(folder)).sort_by_file_name())
            .filter_map(|entry| Some(entry.ok()?.into_path()))
            .filter(is_template)
            .filter(is_idle)
            .collect();
        let short = idle.iter().flat_map(|path| path.strip_prefix(&self.folder)).map(Path::display);
        let reason = "The values turn an HPA off, so pass yours with --values";
        (!idle.is_empty()).then(|| Obstacle::new(reason, format!("nothing from {}", list(short))))
    }

    /// The file that a `# Source:` comment means. That of a packed dependency is not on disk.
    pub fn template(&self, source: &str) -> PathBuf {
        let file = self.folder.join(source.split_once('/').map_or(source, |(_chart, rest)| rest));
        if file.is_file() { file } else { self.folder.join(CHART_FILE) }
    }
}

fn is_release_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= LONGEST_RELEASE_NAME
        && name.starts_with(is_plain)
        && name.ends_with(is_plain)
        && name.chars().all(|c| is_plain(c) || c == '-')
}

/// Helm reads this flag as a line of CSV.
fn values_flag(path: &Path) -> OsString {
    format!("--values=\"{}\"", path.to_string_lossy().replace('"', "\"\"")).into()
}

/// The templates behind Helm's output, as its `# Source:` comments name them.
pub struct Templates {
    /// The line of each comment, and what it names.
    comments: Vec<(u32, TemplateFile)>,
}

#[derive(Clone)]
struct TemplateFile {
    name: Arc<str>,
    text: Arc<str>,
}

impl Templates {
    /// `find` gives the path that a comment means, and the name to show for it.
    pub fn behind(output: &str, find: impl Fn(&str) -> (PathBuf, Arc<str>)) -> Self {
        let mut known = HashMap::new();
        let comments = (1..).zip(output.lines()).filter_map(|(number, line)| {
            let source = line.strip_prefix("# Source: ")?.trim();
            let template = known.entry(source).or_insert_with(|| {
                let (path, name) = find(source);
                TemplateFile { name, text: read_file(&path).unwrap_or_default().into() }
            });
            Some((number, template.clone()))
        });
        Self { comments: comments.collect() }
    }

    pub fn file_of(&self, output_line: u32) -> Option<Arc<str>> {
        self.at(output_line).map(|template| template.name.clone())
    }

    /// Moves a manifest's locations from the output to the template. A line there is found by its
    /// text; where a variable stands in for that text, the object's own line has to do.
    pub fn trace(&self, manifest: &mut Manifest) {
        let Some(TemplateFile { name, text }) = self.at(manifest.source.line) else { return };
        let find = |from: u32, key: &str, value: Option<&str>| {
            let mut lines = (1..).zip(text.lines()).skip(from as usize);
            let (number, _) = lines.find(|(_, line)| {
                let entry = line.trim_start_matches([' ', '-']).split_once(':');
                entry.is_some_and(|(found, rest)| {
                    let stated = rest.trim().trim_matches(['"', '\'']);
                    found == key && value.is_none_or(|value| stated == value)
                })
            })?;
            Some(number)
        };
        let line = find(0, "kind", Some(&manifest.object.kind)).unwrap_or(1);
        let at = |found: Option<u32>| Location { file: name.clone(), line: found.unwrap_or(line) };
        let containers = find(line, "containers", None);
        let metrics = at(find(line, "metrics", None).or_else(|| find(line, "triggers", None)));

        let source: &mut Source = &mut manifest.source;
        (source.file, source.line) = (name.clone(), line);
        for (container, location) in &mut source.containers {
            *location =
                at(find(containers.unwrap_or(line), "name", Some(container)).or(containers));
        }
        source.replicas = source.replicas.take().map(|_| at(find(line, "replicas", None)));
        source.metrics.fill(metrics.clone());
        source.metric_flaws.iter_mut().for_each(|flaw| flaw.location = metrics.clone());
    }

    fn at(&self, output_line: u32) -> Option<&TemplateFile> {
        let before = self.comments.partition_point(|&(line, _)| line <= output_line);
        self.comments[..before].last().map(|(_, template)| template)
    }
}
