//! What the HPAs cost and starve, one by one and in sum.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};

use super::Case;
use crate::api::Resource;
use crate::sizing::RemedyKind;

const HOURS_IN_A_MONTH: f64 = 730.0;

/// The recorded load, replayed as things are and after the best fix.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Impact {
    pub starved_minutes: u64,
    pub starved_minutes_after: u64,
    /// Reserved: the replicas times the pod's CPU requests.
    #[serde(serialize_with = "rounded")]
    pub core_hours: f64,
    #[serde(serialize_with = "rounded")]
    pub core_hours_after: f64,
    /// The same as an average over the time that was replayed.
    #[serde(serialize_with = "rounded")]
    pub cores: f64,
    #[serde(serialize_with = "rounded")]
    pub cores_after: f64,
    /// That time. In a sum it is the longest.
    #[serde(serialize_with = "rounded")]
    pub hours: f64,
}

#[derive(Debug, Default, Serialize)]
pub struct Fleet {
    /// The HPAs that have a history, the most starved first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ranking: Vec<RankedHpa>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub totals: Option<FleetTotals>,
    /// One for each name, the one that reserves the most first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sidecars: Vec<SidecarTotal>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RankedHpa {
    pub namespace: String,
    pub hpa: String,
    pub best_fix: RemedyKind,
    pub impact: Impact,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FleetTotals {
    #[serde(flatten)]
    pub impact: Impact,
    #[serde(flatten)]
    pub cost: Option<MonthlyCost>,
}

/// In the currency of the price.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MonthlyCost {
    #[serde(serialize_with = "rounded")]
    pub monthly_cost: f64,
    #[serde(serialize_with = "rounded")]
    pub monthly_cost_after: f64,
}

/// All sidecars of one name, in cores at the present replica counts.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SidecarTotal {
    pub name: String,
    pub workloads: usize,
    #[serde(serialize_with = "rounded")]
    pub used_cores: f64,
    #[serde(serialize_with = "rounded")]
    pub requested_cores: f64,
    #[serde(serialize_with = "rounded")]
    pub requested_cores_after: f64,
    /// Of the workloads that have it, whatever the cause.
    pub starved_minutes: u64,
}

fn rounded<S: Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64((value * 100.0).round() / 100.0)
}

impl Impact {
    /// `None` without samples to replay.
    pub(super) fn of(case: &Case) -> Option<Self> {
        if case.samples().is_empty() {
            return None;
        }
        let remedies = case.remedies()?;
        let (untouched, best) = (remedies.untouched()?, remedies.best_priced()?);
        let (before, after) = (untouched.score, best.score);
        // A replay leaves outages out, so its length follows from the replicas that it ran.
        let replicas = untouched.replicas.iter().map(|&(_, replicas)| f64::from(replicas));
        let hours = before.replica_hours * untouched.replicas.len() as f64 / replicas.sum::<f64>();
        (hours > 0.0).then(|| Self {
            starved_minutes: before.starved_minutes.round() as u64,
            starved_minutes_after: after.starved_minutes.round() as u64,
            core_hours: before.core_hours,
            core_hours_after: after.core_hours,
            cores: before.core_hours / hours,
            cores_after: after.core_hours / hours,
            hours,
        })
    }

    /// `core_price` is for one core and one hour.
    pub fn cost(&self, core_price: f64) -> MonthlyCost {
        let monthly = |cores: f64| cores * HOURS_IN_A_MONTH * core_price;
        MonthlyCost {
            monthly_cost: monthly(self.cores),
            monthly_cost_after: monthly(self.cores_after),
        }
    }

    pub fn cores_saved(&self) -> f64 {
        self.cores - self.cores_after
    }

    fn plus(self, other: Self) -> Self {
        Self {
            starved_minutes: self.starved_minutes + other.starved_minutes,
            starved_minutes_after: self.starved_minutes_after + other.starved_minutes_after,
            core_hours: self.core_hours + other.core_hours,
            core_hours_after: self.core_hours_after + other.core_hours_after,
            cores: self.cores + other.cores,
            cores_after: self.cores_after + other.cores_after,
            hours: self.hours.max(other.hours),
        }
    }
}

impl Fleet {
    pub(super) fn of(cases: &[Case]) -> Self {
        let ranked = |case: &Case| {
            Some(RankedHpa {
                impact: Impact::of(case)?,
                namespace: case.hpa.id.namespace.clone(),
                hpa: case.hpa.id.name.clone(),
                best_fix: case.remedies()?.best.kind,
            })
        };
        let mut ranking = Vec::from_iter(cases.iter().filter_map(ranked));
        ranking.sort_by(|RankedHpa { impact: a, .. }, RankedHpa { impact: b, .. }| {
            b.starved_minutes
                .cmp(&a.starved_minutes)
                .then(b.cores_saved().total_cmp(&a.cores_saved()))
        });
        let impact = ranking.iter().map(|hpa| hpa.impact).reduce(Impact::plus);
        let totals = impact.map(|impact| FleetTotals { impact, cost: None });
        Self { ranking, totals, sidecars: sidecar_totals(cases) }
    }

    pub fn set_core_price(&mut self, core_price: f64) {
        if let Some(totals) = &mut self.totals {
            totals.cost = Some(totals.impact.cost(core_price));
        }
    }
}

fn sidecar_totals(cases: &[Case]) -> Vec<SidecarTotal> {
    let mut totals = BTreeMap::<&str, SidecarTotal>::new();
    for case in cases {
        let Some((advice, remedies)) = case.advice.as_ref().ok().zip(case.remedies()) else {
            continue;
        };
        let cores = |millicores: f64| millicores * f64::from(case.replicas()) / 1000.0;
        let starved_minutes = Impact::of(case).map_or(0, |impact| impact.starved_minutes);
        let sidecars = advice.assessment.sidecars.iter();
        for sidecar in sidecars.filter(|s| s.samples > 0 && !advice.further_apps.contains(&s.name))
        {
            let container = case.shape.container(&sidecar.name);
            let request = container.and_then(|container| container.request(Resource::Cpu));
            let resized = remedies.best.sizes.of(&sidecar.name).and_then(|resize| resize.request);
            let total = totals.entry(&sidecar.name).or_default();
            total.name.clone_from(&sidecar.name);
            total.workloads += 1;
            total.used_cores += cores(sidecar.usual);
            total.requested_cores += cores(request.unwrap_or(0) as f64);
            total.requested_cores_after += cores(resized.or(request).unwrap_or(0) as f64);
            total.starved_minutes += starved_minutes;
        }
    }
    let mut totals = Vec::from_iter(totals.into_values());
    totals.sort_by(|a, b| b.requested_cores.total_cmp(&a.requested_cores));
    totals
}
