//! One container's samples, summed into buckets of time.

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::moments::Moments;
use super::relief::ReliefFit;
use crate::api::Time;

/// A million cores in one container: anything above is a fault of the source.
pub(super) const MAX_MILLICORES: f32 = 1e9;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Series {
    /// The level from which a sample counts as saturated.
    ceiling: Option<f32>,
    /// A mean in which each sample weighs as much as all before it.
    recent: f32,
    /// How many of the newest samples in a row were saturated.
    streak: u16,
    buckets: Vec<Bucket>,
    /// The newest sample.
    #[serde(default)]
    latest: Option<f32>,
    /// The last sample that showed the effect of the pods then serving, unless they were throttled.
    #[serde(default)]
    pub settled: Option<f32>,
    #[serde(default)]
    pub relief: ReliefFit,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredBucket", into = "StoredBucket")]
pub(super) struct Bucket {
    /// The first and last sample, in seconds since 1970.
    first: i64,
    last: i64,
    pub trough: f32,
    pub peak: f32,
    /// Samples under the ceiling. Only they show how the container responds to load.
    pub free: Moments,
    pub saturated: u32,
    /// The app's mean CPU during the saturated samples.
    pub app_when_saturated: f32,
}

type StoredBucket = (i64, i64, f32, f32, Moments, u32, f32);

impl Series {
    pub fn record(
        &mut self,
        at: i64,
        app: f32,
        cpu: f32,
        ceiling: Option<f32>,
        bucket_length: i64,
    ) {
        if ceiling.is_some() && self.ceiling.is_some() && ceiling != self.ceiling {
            // Being held at the old ceiling says nothing about the new one.
            self.buckets.retain(|bucket| bucket.free.count > 0);
            self.buckets.iter_mut().for_each(|bucket| bucket.saturated = 0);
            self.streak = 0;
        }
        self.ceiling = ceiling.or(self.ceiling);
        let saturated = ceiling.is_some_and(|ceiling| cpu >= ceiling);
        self.streak = if saturated { self.streak.saturating_add(1) } else { 0 };
        self.recent = if self.buckets.is_empty() { cpu } else { self.recent.midpoint(cpu) };
        self.latest = Some(cpu);

        let sample = Bucket {
            first: at,
            last: at,
            trough: cpu,
            peak: cpu,
            free: if saturated { Moments::default() } else { Moments::repeated(1, app, cpu) },
            saturated: saturated.into(),
            app_when_saturated: if saturated { app } else { 0.0 },
        };
        match self.buckets.last_mut() {
            Some(open) if at - open.first < bucket_length => *open = open.merge(sample),
            _ => {
                self.buckets.reserve_exact(1);
                self.buckets.push(sample);
            }
        }
    }

    /// The next sample will be the lowest that there has been.
    pub fn forget_troughs(&mut self) {
        self.buckets.iter_mut().for_each(|bucket| bucket.trough = MAX_MILLICORES);
    }

    /// Notes a sample that shows the effect of the pods that serve. Returns the CPU in the last such
    /// sample, if that was evidence, and in this one.
    pub fn settle(&mut self, at: i64, is_evidence: bool) -> Option<(f32, f32)> {
        let cpu = self.latest.filter(|_| self.buckets.last().is_some_and(|open| open.last == at));
        std::mem::replace(&mut self.settled, cpu.filter(|_| is_evidence)).zip(cpu)
    }

    /// This sidecar's series as the app's, and what it holds of the former app as a sidecar's.
    pub fn swapped_with(self, app: Series) -> (Series, Series) {
        let unlimited = |series: &Series, buckets| Series {
            ceiling: None,
            streak: 0,
            buckets,
            ..series.clone()
        };
        let with = |bucket: &Bucket, free| Bucket { free, saturated: 0, ..*bucket };
        let own = self.buckets.iter().map(|bucket| with(bucket, bucket.all().as_the_app()));
        let whole = app.since(i64::MIN);
        let former = self.buckets.iter().map(|bucket| Bucket {
            trough: whole.trough,
            peak: whole.peak,
            ..with(bucket, bucket.all().transposed())
        });
        (unlimited(&self, own.collect()), unlimited(&app, former.collect()))
    }

    /// Buckets cannot be split. Where both cover a time, the backfill has it, unless live sampling
    /// saw more of that time.
    pub fn backfill(&mut self, backfill: Series, live_is_newer: bool) {
        let (live, filled) = (self.since(i64::MIN), backfill.since(i64::MIN));
        if live.count() > 0 && live.duration() > filled.duration() {
            let earlier = backfill.buckets.iter().filter(|bucket| bucket.last < live.first);
            self.buckets.splice(..0, earlier.copied());
            return;
        }
        self.buckets.retain(|bucket| bucket.last < filled.first || bucket.last > filled.last);
        self.buckets.extend(&backfill.buckets);
        self.buckets.sort_by_key(|bucket| bucket.last);
        if live.count() == 0 || !live_is_newer {
            (self.ceiling, self.recent, self.streak) =
                (backfill.ceiling, backfill.recent, backfill.streak);
            (self.latest, self.settled) = (backfill.latest, backfill.settled);
        }
        self.relief = backfill.relief;
    }

    pub fn merge_shortest_pair(&mut self) -> bool {
        let length = |&second: &usize| self.buckets[second].last - self.buckets[second - 1].first;
        let Some(second) = (1..self.buckets.len()).min_by_key(length) else { return false };
        let removed = self.buckets.remove(second);
        self.buckets[second - 1] = self.buckets[second - 1].merge(removed);
        true
    }

    pub fn is_plausible(&self) -> bool {
        let is_cpu = |cpu: f32| (0.0..=MAX_MILLICORES).contains(&cpu);
        let is_time = |seconds: i64| Time::from_timestamp_secs(seconds).is_some();
        [self.latest, self.settled].into_iter().flatten().chain([self.recent]).all(is_cpu)
            && self.relief.is_plausible()
            && self.ceiling.is_none_or(f32::is_finite)
            && self.buckets.iter().all(|bucket| {
                is_time(bucket.first)
                    && is_time(bucket.last)
                    && bucket.first <= bucket.last
                    && is_cpu(bucket.trough)
                    && is_cpu(bucket.peak)
                    && is_cpu(bucket.app_when_saturated)
                    && bucket.free.is_plausible(MAX_MILLICORES)
            })
    }

    /// The sum of the buckets that reach to `start` or later.
    pub fn since(&self, start: i64) -> Bucket {
        let buckets = self.buckets.iter().filter(|bucket| bucket.last >= start);
        let sum = buckets.copied().reduce(Bucket::merge).unwrap_or_default();
        Bucket { trough: sum.trough.min(self.latest.unwrap_or(self.recent)), ..sum }
    }

    /// The recent level, if there has been a sample since `start`.
    pub fn recent(&self, start: i64) -> Option<f64> {
        self.buckets.last().filter(|bucket| bucket.last >= start).map(|_| self.recent.into())
    }

    /// The newest sample, if it was taken since `start`.
    pub fn latest(&self, start: i64) -> Option<f64> {
        self.recent(start).map(|recent| self.latest.map_or(recent, f64::from))
    }

    pub fn keep_between(&mut self, start: i64, end: i64) {
        self.buckets.retain(|bucket| bucket.last >= start && bucket.first <= end);
    }

    pub fn is_empty(&self) -> bool {
        self.buckets.is_empty()
    }

    pub fn ceiling(&self) -> Option<f32> {
        self.ceiling
    }

    pub fn streak(&self) -> u16 {
        self.streak
    }

    /// Whether its saturated samples were counted against this ceiling.
    pub fn has_ceiling(&self, ceiling: f64) -> bool {
        self.ceiling == Some(ceiling as f32)
    }
}

impl Bucket {
    fn merge(self, other: Self) -> Self {
        let saturated = self.saturated_moments().merge(other.saturated_moments());
        Self {
            first: self.first.min(other.first),
            last: self.last.max(other.last),
            trough: self.trough.min(other.trough),
            peak: self.peak.max(other.peak),
            free: self.free.merge(other.free),
            saturated: saturated.count,
            app_when_saturated: saturated.app_mean() as f32,
        }
    }

    fn saturated_moments(&self) -> Moments {
        Moments::repeated(self.saturated, self.app_when_saturated, self.peak)
    }

    /// Every sample, with the saturated ones taken to be at the peak.
    pub fn all(&self) -> Moments {
        self.free.merge(self.saturated_moments())
    }

    pub fn count(&self) -> u32 {
        self.free.count.saturating_add(self.saturated)
    }

    pub fn saturated_share(&self) -> f64 {
        f64::from(self.saturated) / f64::from(self.count().max(1))
    }

    pub fn duration(&self) -> TimeDelta {
        TimeDelta::seconds(self.last - self.first)
    }
}

impl From<StoredBucket> for Bucket {
    fn from(
        (first, last, trough, peak, free, saturated, app_when_saturated): StoredBucket,
    ) -> Self {
        Self { first, last, trough, peak, free, saturated, app_when_saturated }
    }
}

impl From<Bucket> for StoredBucket {
    fn from(b: Bucket) -> Self {
        (b.first, b.last, b.trough, b.peak, b.free, b.saturated, b.app_when_saturated)
    }
}
