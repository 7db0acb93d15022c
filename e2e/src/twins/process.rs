//! The operator as a process: when it samples, decides, writes, saves its status and restarts.

use sidecar_hpa::model::Usage;

use super::autoscaler::Autoscaler;
use super::cluster::Cluster;
use super::objects::{self, Cache};
use super::operator::Decider;
use super::scenario::{Action, MINUTE, MetricsGap, Scenario, Tick, time};

/// The default of `--sample-interval`.
const SAMPLE_INTERVAL: Tick = MINUTE / 2;
/// How often status is saved while only its numbers change.
const STATUS_REFRESH: Tick = 11 * MINUTE;
/// The operator keeps its last sample through one failed request.
const FAILURES_TO_REPORT: u32 = 2;

pub struct OperatorProcess {
    pub decider: Decider,
    /// The reason for each write so far.
    pub writes: Vec<String>,
    cache: Cache,
    starts_at: Tick,
    usage: Option<Usage>,
    /// The scrape that `usage` is from.
    usage_from: Option<Tick>,
    failures: u32,
    is_list_empty: bool,
    /// When the decided write arrives, and the version of the HPA that it is meant for.
    in_flight: Option<(Tick, u32)>,
    needs_pass: bool,
    /// The decider as of the last status write, and when that was.
    saved: (Decider, Tick),
    /// After this, nothing reads the saved status.
    last_stop: Tick,
}

impl OperatorProcess {
    pub fn new(scenario: &Scenario) -> Self {
        let mut events = scenario.events.iter();
        let last_stop = events.rfind(|event| matches!(event.action, Action::StopOperator { .. }));
        Self {
            decider: Decider::default(),
            writes: Vec::new(),
            cache: Cache::new(scenario),
            starts_at: scenario.timing.operator_installed,
            usage: None,
            usage_from: None,
            failures: 0,
            is_list_empty: false,
            in_flight: None,
            needs_pass: false,
            saved: (Decider::default(), 0),
            last_stop: last_stop.map_or(0, |event| event.at),
        }
    }

    pub fn apply(&mut self, action: &Action) {
        if let Action::StopOperator { gracefully, until } = *action {
            self.decider = if gracefully { &self.decider } else { &self.saved.0 }.restarted();
            self.saved = (self.decider.clone(), until);
            self.starts_at = self.starts_at.max(until);
            (self.usage, self.usage_from, self.in_flight) = (None, None, None);
        }
    }

    pub fn step(&mut self, cluster: &Cluster, autoscaler: &mut Autoscaler) {
        let Some(age) = cluster.now.checked_sub(self.starts_at) else { return };
        if age == 0 {
            // The first pass does not wait for the first sample.
            self.needs_pass = true;
            self.reconcile(cluster, autoscaler);
        }
        // In mid-rename it samples every ten seconds, which is at least once a tick.
        if age.is_multiple_of(SAMPLE_INTERVAL) || self.decider.is_mid_rename() {
            self.sample(cluster);
        }
        self.reconcile(cluster, autoscaler);
    }

    fn sample(&mut self, cluster: &Cluster) {
        let gap = cluster.metrics_gap();
        self.failures = if gap == Some(MetricsGap::ApiDown) { self.failures + 1 } else { 0 };
        let is_list_empty = gap == Some(MetricsGap::EmptyList);
        let was_list_empty = std::mem::replace(&mut self.is_list_empty, is_list_empty);
        self.needs_pass = true;
        match gap {
            Some(MetricsGap::ApiDown) if self.failures < FAILURES_TO_REPORT => {}
            Some(MetricsGap::ApiDown) => (self.usage, self.usage_from) = (None, None),
            // One sample is lost to an empty list. From then on the operator asks by selector.
            Some(MetricsGap::EmptyList) if !was_list_empty => {
                (self.usage, self.usage_from) = (None, None);
            }
            _ if self.usage_from == Some(cluster.scraped_at) => {}
            _ => {
                self.usage = Some(objects::usage(cluster));
                self.usage_from = Some(cluster.scraped_at);
            }
        }
    }

    /// The operator's own write wakes it again, before the HPA controller has read that write.
    fn reconcile(&mut self, cluster: &Cluster, autoscaler: &mut Autoscaler) {
        self.finish_write(cluster.now, autoscaler);
        for _ in 0..2 {
            self.needs_pass |= self.cache.refresh(cluster, autoscaler);
            if self.in_flight.is_some() || !std::mem::take(&mut self.needs_pass) {
                return;
            }
            self.cache.refresh_readings(&autoscaler.last_sync);
            let now = cluster.now;
            let writes = self.decider.decide(&self.cache.snapshot, self.usage.as_ref(), time(now));
            if !writes {
                return self.save_status(now);
            }
            self.in_flight = Some((now + cluster.scenario.timing.write_lag, autoscaler.version));
            self.finish_write(now, autoscaler);
        }
    }

    /// A write is refused if someone else has written the HPA since the decision.
    fn finish_write(&mut self, now: Tick, autoscaler: &mut Autoscaler) {
        let Some((_, version)) = self.in_flight.take_if(|(due, _)| *due <= now) else { return };
        self.needs_pass = true;
        if version == autoscaler.version
            && let Some(write) = self.decider.commit()
        {
            autoscaler.write(write.metrics, write.annotations);
            self.writes.push(write.reason);
            self.save_status(now);
        }
    }

    fn save_status(&mut self, now: Tick) {
        let (saved, at) = &self.saved;
        if now < self.last_stop
            && (now >= at + STATUS_REFRESH || self.decider.has_news_since(saved))
        {
            self.saved = (self.decider.clone(), now);
        }
    }
}
