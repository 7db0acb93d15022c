//! What [`assess`](super::assess) is asked, and what it answers.

use chrono::TimeDelta;

use super::{Guards, History, Message, Purpose, Relief};
use crate::api::{Analysis, Millicores, Pattern, SidecarStatus, Status, Target, Time, Verdict};
use crate::model::PodShape;
use crate::model::formula::Tolerance;

#[derive(Clone, Copy, Debug)]
pub struct Question<'a> {
    /// The live containers, injected ones too.
    pub shape: &'a PodShape,
    /// The containers of the pod template.
    pub template: &'a PodShape,
    /// The main app container, which all others are measured against.
    pub app: &'a str,
    /// The app containers that the user has listed. Without a list, any may turn out to be one.
    pub listed_apps: &'a [String],
    /// The guards that stand, which tell the containers that have been found to be apps.
    pub guards: &'a Guards,
    /// A container without a CPU request in some other pod that the HPA reads, in words.
    pub stray_without_request: Option<&'a str>,
    /// The CPU target as declared.
    pub target: &'a Target,
    /// The target of the app's metric after a migration.
    pub app_target: &'a Target,
    /// Whether the HPA has a pod-wide CPU metric now, whose reading a message may quote.
    pub reads_whole_pod: bool,
    pub tolerance: Tolerance,
    pub analysis: Analysis,
    pub history: &'a History,
    /// A report may go by the present sample alone. The operator waits for more before it acts.
    pub trusts_one_sample: bool,
    pub replicas: u32,
    pub min_replicas: u32,
    pub max_replicas: u32,
    /// The last answer, which stands while the evidence is near a threshold.
    pub previous: Option<&'a Assessment>,
    pub now: Time,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Assessment {
    pub verdict: Verdict,
    pub calls_for: MetricChange,
    /// Every wait before that change is over.
    pub is_due: bool,
    pub message: Message,
    /// The sidecar that the verdict is about, if it is about one.
    pub culprit: Option<String>,
    /// It is `Observing` only for want of samples.
    pub is_counting: bool,
    /// The app's recent CPU per pod, in millicores.
    pub app_mean: Option<f64>,
    /// The app's CPU per pod when the pod metric is at its target, in millicores. It is given
    /// from the first sample on, as the cautious end of its range.
    pub effective_target: Option<f64>,
    /// The app's request is so small that no number of replicas brings it down to its target.
    pub is_target_unreachable: bool,
    /// Every container but the main app.
    pub sidecars: Vec<SidecarAssessment>,
    /// Absent without a recent sample.
    pub load: Option<Load>,
}

/// What a verdict calls for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MetricChange {
    /// Nothing does harm, or a change would do more.
    #[default]
    None,
    /// The pod-wide metric stays, as the app needs the replicas that it gives, and gains guards.
    Guards,
    Migration,
}

/// Where the workload stands now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Load {
    /// The pods that served when the newest sample was read.
    pub pods: u32,
    /// Those that already served one sample earlier. Usage lags, so it shows the effect of these.
    pub settled_pods: u32,
    /// The pods and the app's CPU in the last sample that showed the effect of all pods then serving.
    pub steady: Option<(u32, f64)>,
    /// The app's CPU per pod that a migration aims for.
    pub app_target: f64,
    /// The app's CPU ÷ that target.
    pub app_ratio: f64,
    /// The same for the least that it has used in the window, since its request last changed.
    pub lowest_app_ratio: f64,
    /// The most CPU that the app has used in the window.
    pub app_peak: f64,
    pub at_max_replicas: bool,
}

impl Load {
    pub fn has_never_reached_target(&self) -> bool {
        self.lowest_app_ratio > 1.0
    }
}

/// All CPU is per pod, in millicores.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SidecarAssessment {
    pub name: String,
    pub purpose: Purpose,
    pub runs_app_image: bool,
    pub has_port: bool,
    pub correlation: Option<f64>,
    pub pattern: Pattern,
    /// Whether more replicas relieve it, at the level at which it runs now.
    pub relief: Relief,
    /// The app's target on this container's request, if it would be a further app once relieved.
    pub app_target: Option<Millicores>,
    /// Its CPU in the newest sample, and smoothed over the last few.
    pub latest: Option<f64>,
    pub mean: Option<f64>,
    /// It has been at its ceiling for the last few samples.
    pub saturated: bool,
    /// The newest sample is at its ceiling, and so is less than it wants.
    pub is_throttled: bool,
    /// It follows the app, and the app's present CPU accounts for its own.
    pub is_explained_by_load: bool,
    /// It is a further app that has never been within its request, nor at a ceiling.
    pub is_never_fed: bool,
    /// It would need a guard if it followed the app, and whether it does is not known yet.
    pub may_need_guard: bool,
    /// The share of its CPU that comes and goes with the app's: 1 for a pure proxy, 0 for an agent.
    pub load_share: Option<f64>,
    /// Its CPU is `base + slope × the app's`. The slope is 0 unless it follows load.
    pub base: f64,
    pub slope: f64,
    /// Over the whole window.
    pub usual: f64,
    pub deviation: f64,
    pub peak: f64,
    pub samples: u32,
    pub duration: TimeDelta,
    pub saturated_share: f64,
}

impl SidecarAssessment {
    /// Whether it does work that the pods share. Until relief is measured, its pattern decides.
    pub fn serves_load(&self) -> bool {
        match self.relief {
            Relief::Relieved => self.pattern != Pattern::Idle,
            Relief::Unrelieved => false,
            Relief::Unknown => self.pattern == Pattern::FollowsLoad,
        }
    }

    /// A proxy with traffic of its own does not follow the app either, and one that a guard holds
    /// flat seems not to. So a pattern is evidence only against a container that carries none.
    pub fn is_known_not_to_serve(&self) -> bool {
        let keeps_to_itself =
            self.pattern == Pattern::Independent && self.purpose == Purpose::Helper;
        match self.relief {
            Relief::Relieved => false,
            Relief::Unrelieved => true,
            Relief::Unknown => keeps_to_itself,
        }
    }

    /// Whether anything but measurement suggests that it has work to share.
    pub fn may_take_work(&self) -> bool {
        self.has_port || self.runs_app_image || self.purpose == Purpose::Proxy
    }

    pub(super) fn is_evident_proxy(&self) -> bool {
        self.has_port && Purpose::of_name(&self.name) == Purpose::Proxy
    }

    pub(super) fn unthrottled(&self) -> Option<Millicores> {
        if self.is_throttled { None } else { self.latest.map(|cpu| cpu as Millicores) }
    }
}

impl Assessment {
    /// As much as [`Question::previous`] needs after a restart.
    pub fn from_status(status: &Status) -> Option<Self> {
        let sidecar = |status: &SidecarStatus| SidecarAssessment {
            name: status.name.clone(),
            correlation: status.correlation.as_deref().and_then(|r| r.parse().ok()),
            pattern: status.pattern,
            ..SidecarAssessment::default()
        };
        let sidecars = status.sidecars.iter().map(sidecar).collect();
        Some(Self { verdict: status.verdict?, sidecars, ..Self::default() })
    }

    /// The same measurements with no verdict, for this reason.
    pub fn withheld(self, reason: String) -> Self {
        let Self { app_mean, effective_target, is_target_unreachable, sidecars, load, .. } = self;
        let message = Message::new(reason);
        Self {
            message,
            app_mean,
            effective_target,
            is_target_unreachable,
            sidecars,
            load,
            ..Self::default()
        }
    }

    /// Whether the HPA is to be migrated now.
    pub fn migrates(&self) -> bool {
        self.is_due && self.calls_for == MetricChange::Migration
    }

    pub fn sidecar_statuses(&self) -> Vec<SidecarStatus> {
        let status = |sidecar: &SidecarAssessment| SidecarStatus {
            name: sidecar.name.clone(),
            // Adding zero turns -0.00 into 0.00.
            correlation: (sidecar.correlation)
                .map(|r| format!("{:.2}", (r * 100.0).round() / 100.0 + 0.0)),
            pattern: sidecar.pattern,
            ..SidecarStatus::default()
        };
        self.sidecars.iter().map(status).collect()
    }

    pub fn sidecar(&self, name: &str) -> Option<&SidecarAssessment> {
        self.sidecars.iter().find(|sidecar| sidecar.name == name)
    }
}
