//! A window of CPU samples, summed into a few buckets for each container.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::purpose::may_talk_to_peers;
use super::series::{MAX_MILLICORES, Series};
use super::{Purpose, Relief};
use crate::api::{Resource, Time};
use crate::model::{Container, PodShape};

/// A sidecar at this share of its ceiling is saturated. Throttling starts before the mean gets there.
pub(super) const SATURATION: f64 = 0.9;

/// The app's own relief from which a change of replicas tells of the other containers.
const CLEAN: f32 = 0.2;
/// CPU that grows by this factor has risen by more than noise.
const RISE: f32 = 1.1;
const NEAR_CEILING: f64 = 0.85;

const MAX_ENCODED_BYTES: usize = 8192;
const BUCKETS_PER_WINDOW: i64 = 7;
/// With one bucket each, this many sidecars with the longest names still fit the encoded size.
const MAX_SIDECARS: usize = 24;
const MAX_NAME_BYTES: usize = 63;
/// A sample this much older than the newest is no repeat: the clock has been set back.
const CLOCK_JUMP: TimeDelta = TimeDelta::minutes(10);
/// A sample averages over up to a minute, so only a later one shows a change of replicas in full.
const SETTLING: TimeDelta = TimeDelta::minutes(1);
/// Over a longer time than this, the load has changed as well as the replicas.
const LONGEST_CHANGE_SECONDS: i64 = 600;

/// Whether a container that uses this much may be held back by its ceiling. Samples scatter below
/// that level and never above it, so this begins before saturation does.
pub fn is_throttled(container: &Container, cpu: f64) -> bool {
    container.cpu_ceiling().is_some_and(|ceiling| cpu >= ceiling as f64 * NEAR_CEILING)
}

/// Mean CPU per serving pod at one moment, in millicores.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sample {
    /// The newest of the pods' timestamps.
    pub at: Time,
    pub pods: u32,
    pub app: f64,
    pub sidecars: Vec<(String, f64)>,
}

/// It holds usage and no ratios, so it stays true when requests or targets change.
///
/// Format v2 is these fields in their order, so a change to them takes a new format. Format v1 is
/// JSON, and lacks those that have a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// The newest sample's time and pod count.
    latest: Option<(Time, u32)>,
    /// Kept by role, so a rename does not touch it.
    app: Series,
    sidecars: Vec<(String, Series)>,
    /// The pod count of the sample before the newest.
    #[serde(default)]
    previous_pods: Option<u32>,
    /// The time and pod count of the last sample that showed the effect of the pods then serving.
    #[serde(default)]
    settled: Option<(i64, u32)>,
}

/// How much a container works, over all of its samples.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Level {
    /// In millicores per pod.
    pub mean: f64,
    pub relief: Relief,
}

#[derive(Debug, thiserror::Error)]
pub enum UnreadableHistory {
    #[error("it is not in format v1 or v2")]
    UnknownFormat,
    #[error("it is garbled: {0}")]
    Garbled(String),
    #[error("it holds values that no samples could give")]
    Implausible,
}

impl History {
    pub fn from_samples(samples: &[Sample], shape: &PodShape, window: TimeDelta) -> Self {
        let mut history = Self::default();
        for sample in samples {
            history.record(sample, shape, window);
        }
        history
    }

    /// Returns false, and changes nothing, for a repeated or unusable sample.
    pub fn record(&mut self, sample: &Sample, shape: &PodShape, window: TimeDelta) -> bool {
        let usable = |cpu: f64| Some(cpu as f32).filter(|cpu| (0.0..=MAX_MILLICORES).contains(cpu));
        let is_repeat = |latest: Time| latest >= sample.at && latest - sample.at < CLOCK_JUMP;
        let Some(app) = usable(sample.app) else { return false };
        if sample.pods == 0 || self.latest().is_some_and(is_repeat) {
            return false;
        }
        let previous = self.latest.replace((sample.at, sample.pods));
        self.previous_pods = previous.map(|(_, pods)| pods);
        let (at, window) = (sample.at.timestamp(), window.num_seconds());
        self.series_mut().for_each(|series| series.keep_between(at - window, at));
        self.sidecars.retain(|(_, series)| !series.is_empty());

        let bucket_length = (window / BUCKETS_PER_WINDOW).max(1);
        let request = self.app.ceiling();
        self.app.record(at, app, app, app_request(sample, shape), bucket_length);
        if request.is_some() && request != self.app.ceiling() {
            self.note_app_resized();
        }
        for (name, cpu) in &sample.sidecars {
            let Some(cpu) = usable(*cpu) else { continue };
            let container = shape.container(name);
            let Some(series) = self.series_for(name, shape) else { continue };
            // Mid-rename a sample may name a container that the shape no longer has.
            let ceiling = container
                .map_or(series.ceiling(), |c| Some((c.cpu_ceiling()? as f64 * SATURATION) as f32));
            series.record(at, app, cpu, ceiling, bucket_length);
        }
        if previous.is_none_or(|(then, pods)| pods == sample.pods || sample.at - then > SETTLING) {
            self.settle(sample, shape);
        }
        true
    }

    /// Takes in a sample that shows the effect of the pods that serve, and learns from a change in them.
    fn settle(&mut self, sample: &Sample, shape: &PodShape) {
        let (at, is_evidence) = (sample.at.timestamp(), !is_held_back(sample, shape));
        let before = self.settled.replace((at, sample.pods)).filter(|&(then, pods)| {
            pods != sample.pods && at.saturating_sub(then) <= LONGEST_CHANGE_SECONDS
        });
        let shrinkage = before.map(|(_, pods)| pods as f32 / sample.pods as f32);
        let of_app = shrinkage.zip(self.app.settle(at, is_evidence));
        if let Some((shrinkage @ 1.0.., (before, after))) = of_app.filter(|_| is_evidence) {
            self.app.relief.add(shrinkage, before, after);
        }
        // If the app's load has not spread over the pods that there are now, it has changed too.
        let clean = of_app
            .filter(|(shrinkage, (before, after))| (after / before).ln() / shrinkage.ln() > CLEAN);
        for (name, series) in &mut self.sidecars {
            let is_evidence = is_evidence && series.streak() == 0;
            let cpu = series.settle(at, is_evidence);
            let Some(((shrinkage, _), (before, after))) = clean.zip(cpu) else { continue };
            // A rise shows even in a sample at a ceiling, which can only understate it.
            let has_risen_with_peers =
                after > before * RISE && shape.container(name).is_some_and(may_talk_to_peers);
            let is_telling = if shrinkage > 1.0 { is_evidence } else { has_risen_with_peers };
            if is_telling {
                series.relief.add(shrinkage, before, after);
            }
        }
    }

    /// A release that changes the app's request often changes its resting level too, so how little
    /// it has used says nothing any more.
    pub fn note_app_resized(&mut self) {
        self.app.forget_troughs();
    }

    /// Makes a sidecar the app. The other sidecars were measured against the former app, and so
    /// start anew.
    pub fn change_app(&mut self, former_app: &str, new_app: &str) {
        let (app, mut sidecars) =
            (std::mem::take(&mut self.app), std::mem::take(&mut self.sidecars));
        if let Some(position) = sidecars.iter().position(|(name, _)| name == new_app) {
            let (new, former) = sidecars.swap_remove(position).1.swapped_with(app);
            self.app = new;
            if is_storable(former_app) {
                self.sidecars.push((former_app.to_owned(), former));
            }
        }
    }

    /// The level of a sidecar, or with `None` of the app.
    pub fn level(&self, sidecar: Option<&str>) -> Option<Level> {
        let series = sidecar.map_or(Some(&self.app), |name| self.sidecar(name))?;
        let mean = series.since(i64::MIN).all().mean();
        (!series.is_empty()).then(|| Level { mean, relief: series.relief.relief() })
    }

    /// The least CPU that a sidecar has used.
    pub fn lowest(&self, sidecar: &str) -> Option<f64> {
        let series = self.sidecar(sidecar).filter(|series| !series.is_empty())?;
        Some(series.since(i64::MIN).trough.into())
    }

    /// Renames sidecars, all at once, so that two names can swap.
    pub fn rename(&mut self, pairs: &[(String, String)]) {
        super::rename_keys(&mut self.sidecars, pairs);
    }

    /// Takes a backfill as the past, and keeps the samples from before and after it.
    pub fn replace_with(&mut self, backfill: History) {
        let live_is_newer = self.latest() > backfill.latest();
        if !live_is_newer {
            (self.previous_pods, self.settled) = (backfill.previous_pods, backfill.settled);
        }
        self.latest = self.latest.max(backfill.latest);
        self.app.backfill(backfill.app, live_is_newer);
        for (name, series) in backfill.sidecars {
            if let Some(live) = self.series_for(&name, &PodShape::default()) {
                live.backfill(series, live_is_newer);
            }
        }
    }

    /// The pods and the app's CPU in the last sample that showed the effect of the pods then serving.
    pub(super) fn steady(&self) -> Option<(u32, f64)> {
        Some((self.settled?.1, self.app.settled?.into()))
    }

    /// The time of the newest sample.
    pub fn latest(&self) -> Option<Time> {
        self.latest.map(|(at, _)| at)
    }

    /// How many samples it rests on.
    pub fn samples(&self) -> u32 {
        self.app.since(i64::MIN).count()
    }

    /// At most 8 KiB. With many sidecars it gives up resolution in time, never samples.
    pub fn encode(&self) -> String {
        let text = |history: &Self| {
            let bytes = postcard::to_vec(history).unwrap_or_default();
            format!("v2:{}", BASE64_STANDARD_NO_PAD.encode(bytes))
        };
        let mut encoded = text(self);
        if encoded.len() > MAX_ENCODED_BYTES {
            let mut coarser = self.clone();
            while encoded.len() > MAX_ENCODED_BYTES && coarser.coarsen() {
                encoded = text(&coarser);
            }
        }
        encoded
    }

    pub fn decode(text: &str) -> Result<Self, UnreadableHistory> {
        fn garbled(error: impl ToString) -> UnreadableHistory {
            UnreadableHistory::Garbled(error.to_string())
        }
        let history: Self = match text.split_once(':') {
            Some(("v1", json)) => serde_json::from_str(json).map_err(garbled)?,
            Some(("v2", base64)) => {
                let bytes = BASE64_STANDARD_NO_PAD.decode(base64).map_err(garbled)?;
                postcard::from_bytes_exact(&bytes).map_err(garbled)?
            }
            _ => return Err(UnreadableHistory::UnknownFormat),
        };
        let plausible = history.app.is_plausible()
            && history.sidecars.len() <= MAX_SIDECARS
            && history.sidecars.iter().all(|(name, s)| is_storable(name) && s.is_plausible());
        plausible.then_some(history).ok_or(UnreadableHistory::Implausible)
    }

    pub(super) fn pods(&self) -> Option<u32> {
        self.latest.map(|(_, pods)| pods)
    }

    pub(super) fn previous_pods(&self) -> Option<u32> {
        self.previous_pods
    }

    pub(super) fn app(&self) -> &Series {
        &self.app
    }

    pub(super) fn sidecar(&self, name: &str) -> Option<&Series> {
        self.sidecars.iter().find(|(known, _)| known == name).map(|(_, series)| series)
    }

    fn series_mut(&mut self) -> impl Iterator<Item = &mut Series> {
        std::iter::once(&mut self.app).chain(self.sidecars.iter_mut().map(|(_, series)| series))
    }

    /// A sidecar that has left keeps its series, in case of a rollback, until room is needed.
    fn series_for(&mut self, name: &str, shape: &PodShape) -> Option<&mut Series> {
        if self.sidecar(name).is_none() && is_storable(name) {
            if self.sidecars.len() >= MAX_SIDECARS {
                if !shape.has(name) {
                    return None;
                }
                let departed = self.sidecars.iter().position(|(known, _)| !shape.has(known))?;
                self.sidecars.remove(departed);
            }
            self.sidecars.reserve_exact(1);
            self.sidecars.push((name.to_owned(), Series::default()));
        }
        self.sidecars.iter_mut().find(|(known, _)| known == name).map(|(_, series)| series)
    }

    fn coarsen(&mut self) -> bool {
        self.series_mut().map(Series::merge_shortest_pair).filter(|&merged| merged).count() > 0
    }
}

fn is_storable(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
}

/// One throttled container on the path of the requests holds all the others flat.
fn is_held_back(sample: &Sample, shape: &PodShape) -> bool {
    shape.containers.iter().any(|container| {
        let sidecar = sample.sidecars.iter().find(|(name, _)| *name == container.name);
        is_throttled(container, sidecar.map_or(sample.app, |(_, cpu)| *cpu))
            && (sidecar.is_none() || Purpose::of(container, false) != Purpose::Helper)
    })
}

/// The app is the one container that the sample does not list as a sidecar.
fn app_request(sample: &Sample, shape: &PodShape) -> Option<f32> {
    let is_sidecar = |name: &str| sample.sidecars.iter().any(|(sidecar, _)| sidecar == name);
    let mut others = shape.containers.iter().filter(|container| !is_sidecar(&container.name));
    let (Some(app), None) = (others.next(), others.next()) else { return None };
    app.nonzero_request(Resource::Cpu).map(|request| request as f32)
}
