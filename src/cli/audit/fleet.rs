//! The fleet's figures as tables of text, for the terminal and the page alike.

use crate::audit::{Fleet, Impact, MonthlyCost};
use crate::sizing::RemedyKind;
use crate::words::count;

pub struct Table {
    pub title: String,
    pub header: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
    /// Sums, which follow the rows however many of those are shown.
    pub total: Option<Vec<String>>,
}

pub fn ranking(fleet: &Fleet) -> Option<Table> {
    let totals = fleet.totals.as_ref()?;
    let row = |name: String, impact: &Impact, fix: String| {
        vec![name, starved_minutes(impact), reserved_cores(impact), fix]
    };
    let rows = fleet.ranking.iter().map(|ranked| {
        let fix = match ranked.best_fix {
            RemedyKind::Untouched => "none".into(),
            kind => kind.to_string(),
        };
        row(format!("{}/{}", ranked.namespace, ranked.hpa), &ranked.impact, fix)
    });
    let name = format!("total of {}", count(fleet.ranking.len(), "HPA"));
    let span = match totals.impact.hours {
        hours @ 47.0.. => count((hours / 24.0).round(), "day"),
        hours => count(hours.ceil(), "hour"),
    };
    Some(Table {
        title: format!("The load of {span}, replayed as things are → after the best fix"),
        header: vec!["HPA", "starved minutes", "reserved cores", "best fix"],
        rows: rows.collect(),
        total: Some(row(name, &totals.impact, String::new())),
    })
}

/// A single workload's sidecars are in its findings already.
pub fn sidecars(fleet: &Fleet) -> Option<Table> {
    if fleet.totals.is_none() && fleet.sidecars.iter().all(|total| total.workloads < 2) {
        return None;
    }
    let rows = fleet.sidecars.iter().map(|total| {
        let (now, after) = (total.requested_cores, total.requested_cores_after);
        let requested = match now == after {
            true => format!("{now:.2}"),
            false => format!("{now:.2} → {after:.2}"),
        };
        let used = format!("{:.2}", total.used_cores);
        vec![total.name.clone(), total.workloads.to_string(), used, requested]
    });
    let header = vec!["sidecar", "workloads", "used", "requested"];
    let title = "Sidecars by name, in cores at today's replicas".into();
    (!fleet.sidecars.is_empty()).then(|| Table { title, header, rows: rows.collect(), total: None })
}

pub fn starved_minutes(impact: &Impact) -> String {
    format!("{} → {}", grouped(impact.starved_minutes), grouped(impact.starved_minutes_after))
}

pub fn reserved_cores(impact: &Impact) -> String {
    format!("{:.1} → {:.1}", impact.cores, impact.cores_after)
}

pub fn monthly_cost(cost: &MonthlyCost) -> String {
    let whole = |amount: f64| grouped(amount.round() as u64);
    format!("{} → {}", whole(cost.monthly_cost), whole(cost.monthly_cost_after))
}

/// `12,345`
fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}
