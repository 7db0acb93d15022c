//! What could not be read.

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;

use crate::model::Ref;

#[derive(Default)]
pub struct Omissions {
    pub errors: Vec<Error>,
    /// Errors in a folder's files that hold no autoscaler, until it is known whether one needs them.
    pub errors_aside: Vec<Error>,
    pub skipped: Vec<SkippedPart>,
    pub traces: Vec<Trace>,
    /// The files in which a missing target was found to be.
    pub needed_files: HashSet<Arc<str>>,
}

/// A file or an object that is broken. The others are read all the same.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Error {
    pub file: Arc<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    pub message: String,
}

/// Something that may well be sound, but whose HPAs could not be checked.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct SkippedPart {
    pub kind: SkippedKind,
    /// A sentence without its full stop. There are only a few, so that a report can group by it.
    pub reason: &'static str,
    pub file: Arc<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// What is particular to this one, such as the message of the program that failed on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum SkippedKind {
    Chart,
    Kustomization,
    HelmRelease,
    Application,
    OpenShiftTemplate,
    Template,
    Patch,
    BrokenFile,
}

/// Why a chart or a Kustomize root is skipped.
#[derive(Clone, Debug)]
pub struct Obstacle {
    pub reason: &'static str,
    pub detail: Option<String>,
}

/// A sign that a workload is defined in something that was not read. An HPA that scales such a
/// workload is unchecked, where it would otherwise be reported as having no target.
pub struct Trace {
    pub sign: Sign,
    pub file: Arc<str>,
}

pub enum Sign {
    Object(Ref),
    /// A file with an object of this kind, whose name may be a variable.
    Kind {
        kind: String,
        text: Arc<str>,
    },
    /// Charts name their workloads after the release.
    Release(String),
}

impl Omissions {
    /// A broken file fails the audit if it lies beside an autoscaler or holds the target of one.
    /// Elsewhere it is only skipped: most large repositories have one among their samples.
    pub fn settle(
        mut self,
        autoscaler_folders: &HashSet<PathBuf>,
    ) -> (Vec<Error>, Vec<SkippedPart>) {
        for Error { file, line, message } in self.errors_aside {
            let folder = Path::new(&*file).parent();
            if self.needed_files.contains(&file)
                || folder.is_some_and(|it| autoscaler_folders.contains(it))
            {
                self.errors.push(Error { file, line, message });
            } else {
                let obstacle = Obstacle::new("No HPA seems to depend on it", message);
                self.skipped
                    .push(SkippedPart { line, ..obstacle.skips(SkippedKind::BrokenFile, file) });
            }
        }
        // Overlays of one base each come upon what is in the base.
        self.errors.sort();
        self.errors.dedup();
        self.skipped.sort();
        self.skipped.dedup();
        (self.errors, self.skipped)
    }

    /// The file that probably defines the target of the HPA in `hpa_file`.
    pub fn file_with(&self, target: &Ref, hpa_file: &str) -> Option<&Arc<str>> {
        let fits = |trace: &&Trace| match &trace.sign {
            Sign::Object(object) => object == target,
            Sign::Kind { kind, text } => {
                let is_beside = Path::new(&*trace.file).parent() == Path::new(hpa_file).parent();
                *kind == target.kind && (is_beside || text.contains(&target.name))
            }
            Sign::Release(release) => (target.name.strip_prefix(release.as_str()))
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('-')),
        };
        self.traces.iter().find(fits).map(|trace| &trace.file)
    }
}

impl Obstacle {
    pub fn new(reason: &'static str, detail: impl Into<String>) -> Self {
        Self { reason, detail: Some(detail.into()) }
    }

    pub fn skips(self, kind: SkippedKind, file: Arc<str>) -> SkippedPart {
        SkippedPart { kind, reason: self.reason, file, line: None, detail: self.detail }
    }
}

impl From<&'static str> for Obstacle {
    fn from(reason: &'static str) -> Self {
        Self { reason, detail: None }
    }
}

impl fmt::Display for SkippedKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Chart => "Helm chart",
            Self::Kustomization => "Kustomize root",
            Self::HelmRelease => "HelmRelease",
            Self::Application => "Argo CD Application",
            Self::OpenShiftTemplate => "OpenShift Template",
            Self::Template => "template",
            Self::Patch => "patch file",
            Self::BrokenFile => "broken manifest",
        })
    }
}

impl Error {
    pub(super) fn in_file(file: &str, cause: impl fmt::Display) -> Self {
        Self { file: file.into(), line: None, message: cause.to_string() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        write!(f, "{}{line}: {}", self.file, self.message)
    }
}

impl std::error::Error for Error {}
