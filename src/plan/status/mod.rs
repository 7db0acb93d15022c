//! Our object's status, built once the write has been tried.

mod conditions;

pub use self::conditions::{
    BACKFILLED, CONTESTED, Draft, FOREIGN_PODS, ROLLED_BACK, SIDECAR_SATURATED, STALLED,
};
use super::{Action, Advice, Memory, Plan, Problem, Snapshot};
use crate::api::{Metric, ScalingOn, SidecarAwareAutoscaling, Status, Time};
use crate::model::Hpa;

/// What became of a pass's [`Action`].
#[derive(Clone, Debug, PartialEq)]
pub enum WriteResult {
    /// The write was made, or there was none to make.
    Done,
    /// The snapshot was out of date, and the next one will not be.
    Outdated,
    Refused(String),
}

/// All that one pass has found and done.
#[derive(Clone, Copy)]
pub struct Pass<'a> {
    pub snapshot: &'a Snapshot,
    pub plan: Result<&'a Plan, &'a Problem>,
    pub write: &'a WriteResult,
    /// With the write taken in, if it was made.
    pub memory: &'a Memory,
    pub metrics_error: Option<&'a str>,
    pub now: Time,
}

/// The status without the stored state and history. `others` are conditions that the caller knows of.
pub fn status(object: &SidecarAwareAutoscaling, pass: &Pass, others: Vec<Draft>) -> Status {
    let blank = Status::default();
    let (old, generation) = (object.status.as_ref().unwrap_or(&blank), object.metadata.generation);
    let advice = pass.advice();
    let conditions = pass.conditions().into_iter().chain(others);
    Status {
        observed_generation: generation,
        hpa_name: match pass.hpa() {
            Some(hpa) => Some(hpa.id.name.clone()),
            None => pass.written().and(object.metadata.name.clone()),
        },
        // What was found before a stall is still the best that is known.
        app_container: advice.map(|advice| &advice.app).or(old.app_container.as_ref()).cloned(),
        verdict: advice.map(|advice| advice.assessment.verdict).or(old.verdict),
        sidecars: advice
            .map_or_else(|| old.sidecars.clone(), |advice| advice.sidecar_statuses(&[])),
        scaling_on: pass.scaling_on(),
        recommended_metrics: advice.map(|a| a.recommended.metrics.clone()).unwrap_or_default(),
        projected_replicas: advice.and_then(|advice| advice.recommended.projected),
        last_change: pass.memory.last_change.clone(),
        changes: pass.memory.changes.clone(),
        conditions: conditions
            .map(|draft| draft.dated(&old.conditions, generation, pass.now))
            .collect(),
        state: None,
        history: None,
    }
}

impl<'a> Pass<'a> {
    pub fn advice(&self) -> Option<&'a Advice> {
        self.plan.ok().map(|plan| &plan.advice)
    }

    /// What only a person can put right.
    pub fn problem(&self) -> Option<&'a Problem> {
        self.plan.map_or_else(Some, |plan| plan.advice.problem.as_ref())
    }

    /// The HPA that this object stands for. A younger object on the same target has none.
    fn hpa(&self) -> Option<&'a Hpa> {
        match (self.plan, self.snapshot.hpas.as_slice()) {
            (Ok(_), _) => Some(self.snapshot.managed_hpa().ok()??),
            (Err(Problem::DuplicateTarget { .. }), _) => None,
            (Err(_), [only]) => Some(only),
            (Err(_), _) => None,
        }
    }

    fn action(&self) -> Option<&'a Action> {
        self.plan.ok().map(|plan| &plan.action)
    }

    fn written(&self) -> Option<&'a [Metric]> {
        let write = self.action()?.write()?;
        (*self.write == WriteResult::Done).then_some(&write.metrics)
    }

    /// The metrics that the HPA has now.
    fn metrics(&self) -> &'a [Metric] {
        self.written().or(self.hpa().map(|hpa| &hpa.metrics[..])).unwrap_or_default()
    }

    fn scaling_on(&self) -> Option<ScalingOn> {
        let mut cpu = self.metrics().iter().filter_map(Metric::cpu).peekable();
        cpu.peek()?;
        let is_on_container = cpu.any(|metric| metric.container.is_some());
        Some(if is_on_container { ScalingOn::ContainerResource } else { ScalingOn::Resource })
    }
}
