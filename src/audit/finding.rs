//! What an audit reports.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::Impact;
use crate::model::Deployer;
use crate::sizing::BestFix;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    /// Both are `None` for a finding about the audit as a whole.
    pub namespace: Option<String>,
    pub hpa: Option<String>,
    pub container: Option<String>,
    pub message: String,
    /// The sum behind the message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arithmetic: Option<String>,
    #[serde(flatten)]
    pub fix: Fix,
    #[serde(flatten)]
    pub location: Option<Location>,
    /// The charts and Kustomize roots that it was found in.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub environments: Vec<Arc<str>>,
    /// What deploys the HPA, or else its workload.
    #[serde(rename = "managedBy", skip_serializing_if = "Option::is_none")]
    pub managed_by: Option<Deployer>,
    /// The HPA's as a whole, so the same in each of its findings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub impact: Option<Impact>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fix {
    pub advice: String,
    pub paste: Option<Paste>,
    /// A command for the cluster, where `paste` is for the source that the object is deployed from.
    pub stopgap: Option<String>,
    /// The same change for a program to make, where it is one of metrics and sizes.
    pub change: Option<BestFix>,
}

impl Fix {
    pub const STOPGAP: &str = "To apply it at once, until the next deployment undoes it:";

    pub fn command(&self) -> Option<&str> {
        match &self.paste {
            Some(Paste::Command(command)) => Some(command),
            _ => self.stopgap.as_deref(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Paste {
    /// For a POSIX shell.
    Command(String),
    /// For a manifest.
    Yaml(String),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Location {
    pub file: Arc<str>,
    pub line: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Info,
    /// The HPA works, but gives the wrong replica count or is kept from the right one.
    Warning,
    /// The HPA cannot scale, in one direction or in both.
    Error,
}

macro_rules! codes {
    ($($code:ident: $summary:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
        pub enum Code {
            $(#[doc = $summary] $code,)*
        }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$code,)*];

            pub fn summary(self) -> &'static str {
                match self {
                    $(Self::$code => $summary,)*
                }
            }
        }
    };
}

codes! {
    TargetNotFound: "The HPA's target does not exist",
    MultipleHPAs: "Two HPAs read the same pods, so both stop",
    MissingRequest: "A container lacks the request that a metric divides by",
    UnknownContainer: "A metric names a container that the pods do not have",
    InvalidMetric: "A metric is malformed, or the HPA controller fails on it",
    MetricsUnavailable: "The resource metrics API gives no samples",
    CannotScale: "The HPA controller reports that it cannot scale the target",
    UnreachableTarget: "No number of replicas brings a metric to its target",
    UnsafeRename: "A change renames a container that an HPA names",
    ForeignPods: "The target's selector catches another workload's pods",
    Diluted: "Sidecars hide the load from a pod-wide CPU metric",
    Inflated: "A sidecar adds replicas that the app does not need",
    SidecarSaturated: "A sidecar is at its CPU limit",
    SidecarOversized: "A sidecar requests much more CPU than it needs",
    SidecarUndersized: "A sidecar's CPU request or limit is too small for its work",
    MixedMetrics: "A pod-wide CPU metric stands beside a container's",
    VPAConflict: "A VerticalPodAutoscaler changes the request that a metric divides by",
    AtMaxReplicas: "The HPA wants more than maxReplicas",
    BlockedScaleUp: "New pods cannot be created or started",
    PinnedReplicas: "A manifest sets spec.replicas on a workload that an HPA scales",
    RemovedAPI: "A manifest has an API version that Kubernetes no longer serves",
    MemoryScaling: "A memory metric is unlikely to follow load",
    NotChecked: "Something could not be seen, so some checks were left out",
}

impl Finding {
    pub(super) fn new(code: Code, severity: Severity, message: impl Into<String>) -> Self {
        Self {
            code,
            severity,
            namespace: None,
            hpa: None,
            container: None,
            message: message.into(),
            arithmetic: None,
            fix: Fix::default(),
            location: None,
            environments: Vec::new(),
            managed_by: None,
            impact: None,
        }
    }

    pub(super) fn about(self, container: &str) -> Self {
        Self { container: Some(container.into()), ..self }
    }

    pub(super) fn because(self, arithmetic: Option<String>) -> Self {
        Self { arithmetic, ..self }
    }

    pub(super) fn fix(self, fix: impl Into<Fix>) -> Self {
        Self { fix: fix.into(), ..self }
    }

    pub(super) fn at(self, location: Option<Location>) -> Self {
        Self { location, ..self }
    }
}

impl<T: Into<String>> From<T> for Fix {
    fn from(advice: T) -> Self {
        Self { advice: advice.into(), ..Self::default() }
    }
}

impl Paste {
    pub fn text(&self) -> &str {
        let (Self::Command(text) | Self::Yaml(text)) = self;
        text
    }
}

impl fmt::Display for Fix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.advice)?;
        self.paste.iter().try_for_each(|paste| write!(f, "\n{}", paste.text()))?;
        self.stopgap.iter().try_for_each(|command| write!(f, "\n{}\n{command}", Self::STOPGAP))
    }
}

/// `fix` is for people, and `command` is its runnable part alone.
impl Serialize for Fix {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_map(None)?;
        fields.serialize_entry("fix", &self.to_string())?;
        if let Some(command) = self.command() {
            fields.serialize_entry("command", command)?;
        }
        fields.end()
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// `CODE` or `CODE:NAMESPACE/HPA`.
#[derive(Clone, Debug, PartialEq)]
pub struct Ignore {
    code: Code,
    only: Option<(String, String)>,
}

impl Ignore {
    /// The namespace and name of the one HPA that it is for.
    pub fn hpa(&self) -> Option<&(String, String)> {
        self.only.as_ref()
    }

    pub fn covers(&self, finding: &Finding) -> bool {
        self.code == finding.code
            && self.only.as_ref().is_none_or(|(namespace, hpa)| {
                finding.namespace.as_ref() == Some(namespace) && finding.hpa.as_ref() == Some(hpa)
            })
    }
}

impl FromStr for Ignore {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, only) = text.split_once(':').map_or((text, None), |(n, hpa)| (n, Some(hpa)));
        let code = Code::ALL.iter().find(|code| code.to_string().eq_ignore_ascii_case(name));
        let code = *code.ok_or_else(|| {
            let codes: Vec<_> = Code::ALL.iter().map(Code::to_string).collect();
            format!("the codes are {}", codes.join(", "))
        })?;
        let only = only.map(|hpa| hpa.split_once('/').ok_or("expected CODE:NAMESPACE/HPA"));
        Ok(Self { code, only: only.transpose()?.map(|(ns, name)| (ns.into(), name.into())) })
    }
}
