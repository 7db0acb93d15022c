//! Gives a view the past of its workloads, from Prometheus.

use futures::{StreamExt, stream};

use super::terminal;
use crate::analysis::{History, Sample};
use crate::api::Time;
use crate::audit::{Case, ClusterView, Gap};
use crate::cluster::prometheus::{self, Prometheus};

/// Below the 20 queries that Prometheus runs at once by default, so that its other users get a turn.
const CONCURRENT_WORKLOADS: usize = 6;

/// A workload's window of samples. `None` if they would tell nothing.
pub async fn past_of(
    case: &Case<'_>,
    prometheus: &Prometheus,
    now: Time,
) -> Option<Result<(Vec<Sample>, History), prometheus::Error>> {
    let (workload, advice) = case.snapshot.workload.as_ref().zip(case.advice.as_ref().ok())?;
    let samples = prometheus.samples(workload, &advice.app_names, case.window(), now).await;
    Some(samples.map(|samples| {
        let history = History::from_samples(&samples, &case.shape, case.window());
        (samples, history)
    }))
}

/// Gives each workload that has sidecars its samples and their history.
pub async fn backfill(view: &mut ClusterView, prometheus: &Prometheus, now: Time) {
    let (mut pasts, mut last_failure) = (Vec::new(), None);
    let cases: Vec<_> = view.cases(now).filter(|case| case.shape.containers.len() > 1).collect();
    let bar = terminal::progress("Asking Prometheus", Some(cases.len()));
    let mut answers = stream::iter(&cases)
        .map(async |case| (case.hpa, past_of(case, prometheus, now).await))
        .buffered(CONCURRENT_WORKLOADS);
    while let Some((hpa, past)) = answers.next().await {
        bar.inc(1);
        match past {
            Some(Ok(past)) => pasts.push((hpa.id.namespace.clone(), hpa.target.clone(), past)),
            Some(Err(error)) => {
                last_failure = Some(error.to_string());
                if !error.concerns_one_workload() {
                    break;
                }
            }
            None => {}
        }
    }
    drop(answers);
    let workloads = cases.len() - pasts.len();
    view.gaps.extend(last_failure.map(|cause| Gap::Prometheus { workloads, cause }));
    for (namespace, target, (samples, history)) in pasts {
        let surroundings = view.surroundings_mut(&namespace);
        surroundings.histories.insert(target.clone(), history);
        surroundings.samples.insert(target, samples);
    }
}
