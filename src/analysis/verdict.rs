//! What the sidecars do to a pod-wide CPU metric.

use chrono::TimeDelta;

use super::assessment::Load;
use super::next_step::NextStep;
use super::pattern::{Line, PATTERN_SAMPLES, Profile};
use super::series::Bucket;
use super::{Assessment, MetricChange, Purpose, Question, Relief};
use crate::api::{Pattern, Resource, Target, Verdict};

const DILUTION_SAMPLES: u32 = 10;
/// An effective target this many times the target is diluted, whatever else holds.
pub const DILUTED: f64 = 1.25;
/// From this many times, it is diluted if the app must pass its request before the HPA reacts.
const DILUTED_IF_BOUND_TO_STARVE: f64 = 1.1;
/// From this many times, it is diluted if the app has often been over its request.
const MILDLY_DILUTED: f64 = 1.05;
/// In multiples of `minDuration`.
const MILD_DILUTION_WAIT: i32 = 6;
/// As a share of the samples.
const OFTEN_STARVED: f64 = 0.01;
/// A verdict stands until its measure is this far back on the other side of the threshold.
const DILUTION_HYSTERESIS: f64 = 1.04;
const INFLATION_HYSTERESIS: f64 = 1.25;

pub fn assess(question: &Question) -> Assessment {
    let pod = PodModel::new(question);
    let diagnosis = pod.diagnosis();
    let next_step = pod.next_step(&diagnosis);
    let load = || {
        let (pods, cpu) = question.history.pods().zip(pod.app_now)?;
        // An app without a target counts as being at it.
        let target = pod.app_target.unwrap_or(cpu.max(1.0));
        Some(Load {
            pods,
            settled_pods: pods.min(question.history.previous_pods().unwrap_or(pods)),
            steady: question.history.steady(),
            app_target: target,
            app_ratio: cpu / target,
            lowest_app_ratio: f64::from(pod.app_seen.trough) / target,
            app_peak: pod.app_seen.peak.into(),
            at_max_replicas: pods >= question.max_replicas,
        })
    };
    let assess_sidecar = |sidecar: &Profile| sidecar.assessment(pod.app_now, pod.app_target);
    Assessment {
        verdict: diagnosis.verdict(),
        calls_for: next_step.map_or(MetricChange::None, NextStep::change),
        is_due: matches!(next_step, Some(NextStep::Migrate | NextStep::AddGuards)),
        message: super::message::describe(&pod, &diagnosis, next_step),
        culprit: match diagnosis {
            Diagnosis::HidesSidecar(sidecar) | Diagnosis::Inflated(sidecar, _) => {
                Some(sidecar.container.name.clone())
            }
            _ => None,
        },
        is_counting: matches!(diagnosis, Diagnosis::TooFewSamples(_)),
        app_mean: pod.app_now,
        effective_target: pod.effective_target(Proof::Certain),
        is_target_unreachable: pod.is_target_unreachable(),
        sidecars: pod.sidecars.iter().map(assess_sidecar).collect(),
        load: load(),
    }
}

/// A verdict with its cause.
#[derive(Clone, Copy, Debug)]
pub(super) enum Diagnosis<'a> {
    MissingRequest,
    /// The app is at this many millicores when the pod metric is at its target.
    HidesApp(f64),
    /// The sidecar runs short of CPU before the pod metric reacts.
    HidesSidecar(&'a Profile<'a>),
    /// Sidecars that do not follow load, this one most of all, move the pod metric by this share.
    Inflated(&'a Profile<'a>, f64),
    Proportional,
    /// A verdict takes samples over this long.
    TooFewSamples(TimeDelta),
    Undecided,
}

impl Diagnosis<'_> {
    fn verdict(&self) -> Verdict {
        match self {
            Self::MissingRequest => Verdict::MissingRequest,
            Self::HidesApp(_) | Self::HidesSidecar(_) => Verdict::Diluted,
            Self::Inflated(..) => Verdict::Inflated,
            Self::Proportional => Verdict::Proportional,
            Self::TooFewSamples(_) | Self::Undecided => Verdict::Observing,
        }
    }
}

/// How to settle what the samples leave open.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Proof {
    /// The harm counts only if it is certain.
    Certain,
    /// The harm counts if it is possible.
    Possible,
}

/// How sure a verdict has to be.
#[derive(Clone, Copy, PartialEq)]
enum Bar {
    New,
    /// The verdict stands already, and goes only once its measure is clearly back.
    Standing,
}

impl Bar {
    fn margin(self, when_standing: f64) -> f64 {
        if self == Self::Standing { when_standing } else { 1.0 }
    }
}

/// The question with its history summed up. All CPU is per pod, in millicores.
pub(super) struct PodModel<'a> {
    pub question: &'a Question<'a>,
    pub sidecars: Vec<Profile<'a>>,
    pub app_now: Option<f64>,
    pub app_request: Option<f64>,
    /// The pod's CPU at which the declared target is met.
    pub pod_target: Option<f64>,
    pub app_target: Option<f64>,
    pub app_seen: Bucket,
}

impl<'a> PodModel<'a> {
    fn new(question: &'a Question<'a>) -> Self {
        let Question { shape, app, history, .. } = question;
        let positive = |request: Option<u64>| request.filter(|&request| request > 0);
        let app_request = shape.container(app).and_then(|app| app.nonzero_request(Resource::Cpu));
        let value = |target: &Target, request| positive(target.value(request)).map(|v| v as f64);
        let pod_target = value(question.target, positive(shape.total_request(Resource::Cpu)));
        let app_target = value(question.app_target, app_request);
        let scale = pod_target.or(app_target).unwrap_or(0.0);
        let sidecars = shape.containers.iter().filter(|container| container.name != *app);
        Self {
            question,
            sidecars: sidecars.map(|sidecar| Profile::new(sidecar, question, scale)).collect(),
            app_now: history.app().recent(question.fresh_since()),
            app_request: app_request.map(|request| request as f64),
            pod_target,
            app_target,
            app_seen: history.app().since(question.window_start()),
        }
    }

    fn diagnosis(&self) -> Diagnosis<'_> {
        if self.pod_target.is_none() || self.question.stray_without_request.is_some() {
            return Diagnosis::MissingRequest;
        }
        // A pod-level request dilutes the metric with no sidecar at all.
        if self.sidecars.is_empty()
            && self.fair_target().zip(self.pod_target).is_none_or(|(fair, pod)| pod <= fair.ceil())
        {
            return Diagnosis::Proportional;
        }
        let (samples, duration) = self.evidence();
        if samples < self.question.samples_for(DILUTION_SAMPLES) {
            return Diagnosis::TooFewSamples(self.question.min_duration());
        }
        let settled = samples >= PATTERN_SAMPLES && duration >= self.question.min_duration();
        let previous = self.question.previous.map(|previous| previous.verdict);
        let diluted = |proof, bar| self.hides_app(proof, bar);
        let inflated = |proof, bar| if settled { self.inflation(proof, bar) } else { None };
        let throttled = |proof, bar| if settled { self.hides_sidecar(proof, bar) } else { None };

        let standing = match previous {
            Some(Verdict::Diluted) => diluted(Proof::Certain, Bar::New)
                .or_else(|| diluted(Proof::Possible, Bar::Standing))
                .or_else(|| throttled(Proof::Possible, Bar::Standing)),
            Some(Verdict::Inflated) => inflated(Proof::Possible, Bar::Standing),
            _ => None,
        };
        let harm = |proof| {
            diluted(proof, Bar::New)
                .or_else(|| inflated(proof, Bar::New))
                .or_else(|| throttled(proof, Bar::New))
        };
        let starving = || self.starving_sidecar().map(Diagnosis::HidesSidecar);
        standing.or_else(|| harm(Proof::Certain)).or_else(starving).unwrap_or_else(|| {
            let needed = self.time_to_acquit();
            if settled && previous == Some(Verdict::Proportional) {
                Diagnosis::Proportional
            } else if !settled || duration < needed {
                Diagnosis::TooFewSamples(needed)
            } else if harm(Proof::Possible).is_some() {
                Diagnosis::Undecided
            } else {
                Diagnosis::Proportional
            }
        })
    }

    /// The samples and the time that every container has been seen for.
    pub fn evidence(&self) -> (u32, TimeDelta) {
        let seen = self.sidecars.iter().map(|sidecar| &sidecar.seen);
        seen.fold((self.app_seen.count(), self.app_seen.duration()), |(count, duration), seen| {
            (count.min(seen.count()), duration.min(seen.duration()))
        })
    }

    /// Whether mild dilution starves the app depends on the load's peaks, which take longer to see.
    fn time_to_acquit(&self) -> TimeDelta {
        let levels = self.effective_target(Proof::Certain).zip(self.fair_target());
        let mild = levels.is_some_and(|(effective, fair)| effective > fair * MILDLY_DILUTED);
        let times = if mild { MILD_DILUTION_WAIT } else { 1 };
        self.question.within_window(self.question.analysis.min_duration.0 * times)
    }

    /// The app's CPU when the pod uses `pod` in all.
    fn app_at(&self, pod: f64, steepest: bool) -> f64 {
        let lines = self.sidecars.iter().map(|sidecar| sidecar.line(steepest));
        let sum = lines.fold(Line::default(), |sum, line| Line {
            base: sum.base + line.base,
            slope: sum.slope + line.slope,
        });
        ((pod - sum.base) / (1.0 + sum.slope)).max(0.0)
    }

    pub fn effective_target(&self, proof: Proof) -> Option<f64> {
        let pod = self.pod_target?;
        if self.evidence().0 == 0 {
            return None;
        }
        Some(proof.settle(self.app_at(pod, false), self.app_at(pod, true)))
    }

    /// What the declared percentage would mean for the app alone.
    pub fn fair_target(&self) -> Option<f64> {
        Some(self.target_share()? * self.app_request?)
    }

    fn target_share(&self) -> Option<f64> {
        match self.question.target {
            Target::Utilization(percent) => Some(f64::from(*percent) / 100.0),
            Target::AverageValue(_) => None,
        }
    }

    fn hides_app(&self, proof: Proof, bar: Bar) -> Option<Diagnosis<'_>> {
        let margin = bar.margin(DILUTION_HYSTERESIS);
        let effective = self.effective_target(proof)?;
        let dilution = effective * margin / self.fair_target()?;
        let reacts_at = effective * margin * (1.0 + self.question.tolerance.up);
        // The share drifts down between peaks, so a standing verdict needs more room here.
        let often = if bar == Bar::Standing { OFTEN_STARVED / 2.0 } else { OFTEN_STARVED };
        let seen_starved = self.was_over_request(DILUTION_SAMPLES, often);
        let diluted = dilution > DILUTED
            || (dilution > DILUTED_IF_BOUND_TO_STARVE && reacts_at > self.app_request?)
            || (dilution > MILDLY_DILUTED && seen_starved);
        diluted.then_some(Diagnosis::HidesApp(effective))
    }

    /// Whether the app was over its present request in so many samples, and such a share of them.
    pub fn was_over_request(&self, samples: u32, share: f64) -> bool {
        self.app_request.is_some_and(|request| self.question.history.app().has_ceiling(request))
            && self.app_seen.saturated >= self.question.samples_for(samples)
            && self.app_seen.saturated_share() >= share
    }

    /// A container that may carry traffic has sat at its ceiling for a while, and the pod-wide
    /// metric does not react. That needs no model, and so no time for one.
    pub fn starving_sidecar(&self) -> Option<&Profile<'_>> {
        let pod = self.app_now? + self.sidecars.iter().filter_map(|s| s.recent).sum::<f64>();
        let reacts = self.pod_target.is_some_and(|t| pod > t * (1.0 + self.question.tolerance.up));
        let starves = |sidecar: &&Profile| {
            let may_carry_traffic = match sidecar.purpose {
                Purpose::Proxy => true,
                Purpose::Unknown => {
                    sidecar.relief == Relief::Relieved || !sidecar.container.ports.is_empty()
                }
                Purpose::Helper => false,
            };
            let serves_load =
                sidecar.relief == Relief::Relieved || sidecar.pattern == Pattern::FollowsLoad;
            may_carry_traffic && sidecar.saturated && (sidecar.is_often_saturated || serves_load)
        };
        if reacts || self.question.trusts_one_sample {
            None
        } else {
            self.sidecars.iter().find(starves)
        }
    }

    /// A sidecar that is sure to run short before the pod metric reacts.
    pub fn hidden_sidecar(&self) -> Option<Diagnosis<'_>> {
        self.hides_sidecar(Proof::Certain, Bar::New)
    }

    fn hides_sidecar(&self, proof: Proof, bar: Bar) -> Option<Diagnosis<'_>> {
        let margin = bar.margin(DILUTION_HYSTERESIS);
        let reacts_at = self.pod_target? * (1.0 + self.question.tolerance.up);
        let is_hidden = |sidecar: &&Profile| {
            let cpu = |steepest| sidecar.line(steepest).at(self.app_at(reacts_at, steepest));
            let reaches = |proof: Proof| {
                let cpu = proof.settle(cpu(false), cpu(true)) * margin;
                sidecar.capacity().is_some_and(|capacity| cpu > capacity)
            };
            let (often, possible) = (sidecar.is_often_saturated, proof == Proof::Possible);
            let is_often_short = often || sidecar.capacity().is_some_and(|c| sidecar.high() > c);
            match sidecar.pattern {
                Pattern::Independent | Pattern::Unknown if sidecar.relief == Relief::Relieved => {
                    is_often_short
                }
                Pattern::Saturated => often || possible,
                Pattern::FollowsLoad => reaches(if often { Proof::Possible } else { proof }),
                Pattern::Unknown => possible && (often || reaches(proof)),
                Pattern::Independent | Pattern::Idle => false,
            }
        };
        self.sidecars.iter().find(is_hidden).map(Diagnosis::HidesSidecar)
    }

    fn inflation(&self, proof: Proof, bar: Bar) -> Option<Diagnosis<'_>> {
        let margin = bar.margin(INFLATION_HYSTERESIS);
        // What a sidecar adds when busy: over its usual level, or over its part of the target.
        let excess = |sidecar: &Profile| {
            let usual = sidecar.seen.all().mean();
            let part = self.target_share().zip(sidecar.container.cpu_request);
            let part = part.map_or(usual, |(share, request)| share * request as f64);
            // A verdict stands for as long as the window holds the burst behind it.
            let busy = if bar == Bar::Standing { sidecar.seen.peak.into() } else { sidecar.high() };
            (busy - usual.min(part)).max(0.0)
        };
        let suspects = self.sidecars.iter().filter(|sidecar| match sidecar.pattern {
            Pattern::FollowsLoad => sidecar.may_spin(),
            // Its work is real, even if the app has no part in it.
            _ if sidecar.relief == Relief::Relieved => false,
            Pattern::Independent => {
                sidecar.relief == Relief::Unrelieved
                    || sidecar.purpose != Purpose::Unknown
                    || proof == Proof::Possible
            }
            Pattern::Saturated => sidecar.is_often_saturated || proof == Proof::Possible,
            Pattern::Unknown => proof == Proof::Possible,
            Pattern::Idle => false,
        });
        let moved = suspects.clone().map(excess).sum::<f64>() / self.pod_target?;
        let worst = suspects.max_by(|a, b| excess(a).total_cmp(&excess(b)))?;
        // With a tolerance near zero, any sidecar's noise would pass for inflation.
        let threshold = self.question.tolerance.up.max(0.05);
        (moved * margin > threshold).then_some(Diagnosis::Inflated(worst, moved))
    }
}

impl Proof {
    fn settle(self, one: f64, other: f64) -> f64 {
        match self {
            Self::Certain => one.min(other),
            Self::Possible => one.max(other),
        }
    }
}
