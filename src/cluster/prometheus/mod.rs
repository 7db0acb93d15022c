//! A workload's past CPU from Prometheus, so that a verdict need not wait for samples.

mod connection;
mod query;
mod rates;
mod scrapes;
mod selector;
mod tls;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use chrono::TimeDelta;

pub use connection::PrometheusArgs;

use self::connection::{HttpApi, Range, TimeSeries};
use self::query::Queries;
use self::rates::{Rates, steps_to_warm_up};
use self::scrapes::Scrapes;
use self::selector::Matchers;
use crate::analysis::Sample;
use crate::api::Time;
use crate::model::Workload;

/// Five minutes apart over a week, and far below Prometheus's limit of 11,000.
const POINTS: i64 = 2016;
const SHORTEST_STEP_SECONDS: i64 = 15;
/// The window is read in slices of about this many points, so that no reply is large,
const POINTS_PER_SLICE: usize = 50_000;
/// and of so many steps. Prometheus visits each series at each step, also where the pod is gone.
const STEPS_PER_SLICE: [usize; 2] = [12, 505];
/// How long, and how closely, to look at the scrapes at each end of the window, in seconds.
const SCRAPES_SPAN: i64 = 600;
const SCRAPES_STEP: i64 = 30;
/// A noisy counter is averaged over at least so many seconds, and so many scrapes.
const MEAN_SPAN: i64 = 300;
const MEAN_SCRAPES: i64 = 5;
/// The labels by which the common set-ups tell clusters apart.
const CLUSTER_LABELS: [&str; 6] = [
    "cluster",
    "cluster_name",
    "cluster_id",
    "k8s_cluster",
    "k8s_cluster_name",
    "kubernetes_cluster",
];

/// No variant holds a token, a header's value or a URL's password.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the token file {path}: {cause}")]
    Token { path: String, cause: String },
    #[error("cannot reach Prometheus at {address}: {cause}")]
    Unreachable { address: String, cause: String },
    #[error("Prometheus at {address} did not answer within {seconds}s")]
    TimedOut { address: String, seconds: f64 },
    #[error("Prometheus at {address} answered {status}: {detail}")]
    Refused { address: String, status: http::StatusCode, detail: String },
    #[error("Prometheus at {address} gave only part of the data, so none of it is used: {cause}")]
    Partial { address: String, cause: String },
    #[error("Prometheus at {address} answered one query with over {mebibytes} MiB")]
    TooLarge { address: String, mebibytes: usize },
    #[error("{address} does not answer like Prometheus; check --prometheus-url")]
    NotPrometheus { address: String },
    #[error("Prometheus has no container_cpu_usage_seconds_total for {workload}; {hint}")]
    Empty { workload: String, hint: &'static str },
    #[error(
        "Prometheus has this workload in several clusters ({}); pick one with \
         --prometheus-selector '{label}=\"...\"'",
        .values.join(", ")
    )]
    SeveralClusters { label: &'static str, values: Vec<String> },
    #[error("{0} has been the name of both the app and a sidecar, so its past is ambiguous")]
    AmbiguousName(String),
}

impl Error {
    /// The reason of the `Backfilled` condition.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Empty { .. } => "NoData",
            Self::Partial { .. } => "PartialData",
            _ => "PrometheusFailed",
        }
    }

    /// Whether another workload's read may still succeed.
    pub fn concerns_one_workload(&self) -> bool {
        use Error::{AmbiguousName, Empty, Partial, TooLarge};
        matches!(self, Empty { .. } | AmbiguousName(_) | Partial { .. } | TooLarge { .. })
    }
}

#[derive(Clone)]
pub struct Prometheus {
    connection: HttpApi,
    selector: Matchers,
}

impl Prometheus {
    /// `None` without a URL. It checks the arguments and their files, but sends nothing.
    pub fn new(args: &PrometheusArgs) -> anyhow::Result<Option<Self>> {
        let selector = args.selector.clone().unwrap_or_default();
        Ok(HttpApi::new(args)?.map(|connection| Self { connection, selector }))
    }

    /// The window's samples, oldest first and never none. `app_names` are the app container's
    /// current name, then its former ones.
    pub async fn samples(
        &self,
        workload: &Workload,
        app_names: &[String],
        window: TimeDelta,
        now: Time,
    ) -> Result<Vec<Sample>, Error> {
        // Mid-rename, the template may have a former name in place of the current one.
        let mut in_template = app_names.iter().filter(|name| workload.template.shape.has(name));
        if let Some((_, reused)) = in_template.next().zip(in_template.next()) {
            return Err(Error::AmbiguousName(reused.clone()));
        }
        let (queries, window) = (Queries::new(workload, &self.selector), range(window, now));
        let (at_start, at_end, pods_by_owner) = futures::try_join!(
            self.scrapes_until((window.start + SCRAPES_SPAN).min(window.end), &queries),
            self.scrapes_until(window.end, &queries),
            self.pods_by_owner(window, &queries),
        )?;
        let mut reader = SliceReader {
            connection: &self.connection,
            queries: &queries,
            app_names,
            scrapes: at_start
                .into_iter()
                .chain(at_end)
                .reduce(Scrapes::cautious)
                .unwrap_or_default(),
            pods_by_owner,
            clusters: BTreeMap::new(),
        };
        let mut samples = Vec::new();
        for slice in slices(window, reader.scrapes.series) {
            samples.extend(reader.samples(slice).await?);
        }
        if !samples.is_empty() {
            return Ok(samples);
        }
        Err(Error::Empty {
            workload: format!("{}/{}", workload.id.namespace, workload.id.name),
            hint: if queries.needs_owners() {
                "its name is cut short in pod names, so kube-state-metrics is needed as well"
            } else {
                "check that it scrapes cAdvisor, and any --prometheus-selector"
            },
        })
    }

    async fn scrapes_until(&self, end: i64, queries: &Queries) -> Result<Option<Scrapes>, Error> {
        let range = Range { start: (end - SCRAPES_SPAN).max(0), end, step: SCRAPES_STEP };
        Ok(Scrapes::of(&self.connection.query_range(queries.timestamps(), range).await?))
    }

    async fn pods_by_owner(
        &self,
        window: Range,
        queries: &Queries,
    ) -> Result<HashSet<String>, Error> {
        let query = queries.pods_by_owner(window.end - window.start + window.step + SCRAPES_SPAN);
        let pods =
            self.connection.query_range(query, Range { start: window.end, ..window }).await?;
        Ok(pods.iter().filter_map(|series| series.label("pod")).map(String::from).collect())
    }
}

/// Reads one workload's window, a slice at a time.
struct SliceReader<'a> {
    connection: &'a HttpApi,
    queries: &'a Queries,
    app_names: &'a [String],
    scrapes: Scrapes,
    /// The answer to [`Queries::pods_by_owner`].
    pods_by_owner: HashSet<String>,
    /// The values seen so far of each of [`CLUSTER_LABELS`].
    clusters: BTreeMap<&'static str, BTreeSet<String>>,
}

impl SliceReader<'_> {
    async fn samples(&mut self, slice: Range) -> Result<Vec<Sample>, Error> {
        let Scrapes { interval, lacks_timestamps, .. } = self.scrapes;
        let mean_span = MEAN_SPAN.max(MEAN_SCRAPES * interval);
        let before = steps_to_warm_up(mean_span, slice.step) * slice.step;
        let range = Range { start: slice.start - before, ..slice };

        let series = self.own(self.queries.latest_rates(self.scrapes.lookback()), range).await?;
        let latest = Rates::new(&series, self.app_names, range, interval);
        if !(lacks_timestamps && latest.is_noisy()) {
            return Ok(latest.samples(&latest, slice));
        }
        // Each reading is up to 20 s older than its timestamp, in each container by another amount.
        // Between two readings that noise drowns a proxy's likeness to its app.
        let series = self.own(self.queries.mean_rates(mean_span), range).await?;
        Ok(latest.samples(&Rates::new(&series, self.app_names, range, mean_span), slice))
    }

    /// The series of the workload's own pods. Without kube-state-metrics no pod is known to be
    /// another's, and names alone decide.
    async fn own(&mut self, query: String, range: Range) -> Result<Vec<TimeSeries>, Error> {
        let mut series = self.connection.query_range(query, range).await?;
        let is_own = |pod: &str| self.pods_by_owner.contains(pod) == self.queries.needs_owners();
        series.retain(|series| is_own(series.label("pod").unwrap_or_default()));
        for label in CLUSTER_LABELS {
            let values = self.clusters.entry(label).or_default();
            values.extend(series.iter().filter_map(|series| series.label(label)).map(String::from));
            if values.len() > 1 {
                let values = values.iter().take(5).cloned().collect();
                return Err(Error::SeveralClusters { label, values });
            }
        }
        Ok(series)
    }
}

fn range(window: TimeDelta, now: Time) -> Range {
    let end = now.timestamp();
    let length = window.num_seconds().min(end).max(0);
    let step = ((length + POINTS - 1) / POINTS).max(SHORTEST_STEP_SECONDS);
    Range { start: end - length / step * step, end, step }
}

/// The window's steps in equal parts, oldest first, for a workload with so many series at a time.
fn slices(window: Range, series: usize) -> impl Iterator<Item = Range> {
    let [fewest, most] = STEPS_PER_SLICE;
    let parts = window.steps().div_ceil((POINTS_PER_SLICE / series.max(1)).clamp(fewest, most));
    let time =
        move |part: usize| window.start + (window.steps() * part / parts) as i64 * window.step;
    (0..parts).map(move |part| Range {
        start: time(part),
        end: time(part + 1) - window.step,
        ..window
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_window_stays_under_the_point_limit_and_ends_now() {
        let now = Time::from_timestamp_secs(1_800_000_000).unwrap();
        for seconds in [0, 1, 3600, 7 * 86_400, 365 * 86_400, 36_500 * 86_400] {
            let Range { start, end, step } = range(TimeDelta::seconds(seconds), now);
            assert!((0..=end).contains(&start) && (end - start) / step <= POINTS, "{seconds}");
            assert_eq!((end, (end - start) % step), (now.timestamp(), 0), "{seconds}");
        }
        assert_eq!(range(TimeDelta::days(7), now).step, 300);
    }

    #[test]
    fn slices_hold_each_step_once_and_few_points_however_many_pods_there_are() {
        let now = Time::from_timestamp_secs(1_800_000_000).unwrap();
        let times = |range: Range| (range.start..=range.end).step_by(range.step as usize);
        for (seconds, series) in [(0, 0), (3600, 6), (7 * 86_400, 6), (7 * 86_400, 4000)] {
            let window = range(TimeDelta::seconds(seconds), now);
            assert!(slices(window, series).flat_map(times).eq(times(window)), "{seconds}");
            assert!(slices(window, series).all(|slice| slice.steps() * series <= POINTS_PER_SLICE));
        }
    }
}
