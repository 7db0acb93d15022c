//! Whether a migration has helped: what has happened since, beside what the declared metrics give.

use serde::Serialize;

use super::Case;
use crate::analysis::replay::{RecordedLoad, Score};
use crate::api::{Time, describe_metrics, same_metrics};
use crate::model::formula;
use crate::plan::Reason;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MigrationEffect {
    /// `None` once later changes have pushed it out of `status.changes`.
    pub time: Option<Time>,
    pub replicas_before: Option<u32>,
    pub replicas_after: Option<u32>,
    pub declared_metrics: String,
    /// What those ask for at the present load. `None` if they are dead, or there is no usage.
    pub declared_replicas: Option<u32>,
    /// From Prometheus's samples since then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Comparison>,
}

#[derive(Debug, Serialize)]
pub struct Comparison {
    /// At the replicas that really ran.
    pub actual: RoundedScore,
    /// The same load, replayed under the declared metrics.
    pub declared: RoundedScore,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RoundedScore {
    pub starved_minutes: u64,
    pub replica_hours: u64,
    pub core_hours: u64,
}

impl From<Score> for RoundedScore {
    fn from(score: Score) -> Self {
        Self {
            starved_minutes: score.starved_minutes.round() as u64,
            replica_hours: score.replica_hours.round() as u64,
            core_hours: score.core_hours.round() as u64,
        }
    }
}

impl MigrationEffect {
    /// `None` unless the HPA has metrics of the operator's in place of the declared ones.
    pub(super) fn of(case: &Case) -> Option<Self> {
        let (hpa, advice) = (case.hpa, case.advice.as_ref().ok()?);
        let declared = &advice.declared;
        let has_replaced_pod_metric =
            declared.iter().any(|m| m.is_pod_cpu() && !hpa.metrics.contains(m));
        if !has_replaced_pod_metric || same_metrics(declared, &hpa.metrics) {
            return None;
        }
        let status = case.snapshot.autoscaling.as_ref().and_then(|ours| ours.status.as_ref());
        let changes = status.map_or(&[][..], |status| &status.changes);
        let change = changes.iter().rfind(|change| change.reason == Reason::Migrated.name());
        // The metrics have stood at least since the oldest change that is still listed.
        let start = change.or(changes.first()).map(|change| change.time);

        let compare = |start: Time| {
            let samples = case.samples();
            let samples = &samples[samples.partition_point(|sample| sample.at < start)..];
            let load = RecordedLoad::new(&advice.measured_pod(samples));
            (samples.len() > 1).then(|| Comparison {
                actual: load.as_it_ran(&case.shape).into(),
                declared: load.replay(&case.shape, declared, hpa).score.into(),
            })
        };
        let project = |usage| {
            formula::project(
                declared,
                hpa,
                &case.snapshot.pods,
                usage,
                case.replicas(),
                case.view.rules,
            )
        };
        Some(Self {
            time: change.map(|change| change.time),
            replicas_before: change.map(|change| change.replicas_before),
            replicas_after: change.and_then(|change| change.replicas_after),
            declared_metrics: describe_metrics(declared),
            declared_replicas: case.surroundings.usage.as_ref().and_then(project),
            since: start.and_then(compare),
        })
    }
}
