//! An explanation's history as lists of points, for the terminal's charts and the page's.

use crate::analysis::Sample;
use crate::api::{Period, SidecarStatus, Time};
use crate::audit::{ContainerCpu, Explanation};

pub type Point = (f64, f64);

pub struct ChartSeries<'a> {
    pub name: &'a str,
    pub points: Vec<Point>,
}

impl ChartSeries<'_> {
    /// The smallest and the largest value.
    pub fn range(&self) -> (f64, f64) {
        let values = self.points.iter().map(|&(_, y)| y);
        (values.clone().reduce(f64::min).unwrap_or(0.0), values.fold(0.0, f64::max))
    }
}

fn seconds(time: Time) -> f64 {
    time.timestamp() as f64
}

fn cpu(explanation: &Explanation, sample: &Sample, container: &str) -> Option<f64> {
    if explanation.app_container.as_deref() == Some(container) {
        return Some(sample.app);
    }
    sample.sidecars.iter().find(|(name, _)| name == container).map(|&(_, cpu)| cpu)
}

/// Each container's CPU per pod over time.
pub fn cpu_over_time(
    explanation: &Explanation,
) -> impl Iterator<Item = (&ContainerCpu, ChartSeries<'_>)> {
    let series = explanation.containers.iter().map(|container| {
        let point = |s: &Sample| Some((seconds(s.at), cpu(explanation, s, &container.name)?));
        let points = explanation.samples.iter().filter_map(point).collect();
        (container, ChartSeries { name: &container.name, points })
    });
    series.filter(|(_, series)| !series.points.is_empty())
}

/// Each sidecar's CPU against the app's.
pub fn against_app(
    explanation: &Explanation,
) -> impl Iterator<Item = (&SidecarStatus, ChartSeries<'_>)> {
    let series = explanation.sidecars.iter().map(|sidecar| {
        let point = |s: &Sample| Some((s.app, cpu(explanation, s, &sidecar.name)?));
        let points = explanation.samples.iter().filter_map(point).collect();
        (sidecar, ChartSeries { name: &sidecar.name, points })
    });
    series.filter(|(_, series)| !series.points.is_empty())
}

pub fn replayed_replicas(explanation: &Explanation) -> Vec<ChartSeries<'_>> {
    let point = |&(at, replicas): &(Time, u32)| (seconds(at), replicas.into());
    let replays = explanation.replays.iter();
    replays
        .map(|run| ChartSeries {
            name: &run.name,
            points: run.replicas.iter().map(point).collect(),
        })
        .collect()
}

/// The time that the samples cover, to the nearest hour where it is long.
pub fn span(explanation: &Explanation) -> Option<Period> {
    let minutes = (explanation.samples.last()?.at - explanation.samples.first()?.at).num_minutes();
    let rounded = if minutes > 180 { (minutes + 30) / 60 * 60 } else { minutes };
    Some(Period(chrono::TimeDelta::minutes(rounded)))
}

/// A round number for an axis to end on, whose half is round too.
pub fn axis_end(largest: f64) -> f64 {
    let power = 10f64.powf(largest.max(2.0).log10().floor());
    let ends = [1.0, 1.2, 1.6, 2.0, 3.0, 4.0, 6.0, 8.0].map(|factor| factor * power);
    let is_even = |end: &f64| (end / 2.0).fract() == 0.0;
    ends.into_iter().filter(is_even).find(|&end| end >= largest).unwrap_or(10.0 * power)
}

pub fn pattern_in_words(sidecar: &SidecarStatus) -> String {
    use crate::api::Pattern::{FollowsLoad, Idle, Independent, Saturated, Unknown};
    let pattern = match sidecar.pattern {
        FollowsLoad => "follows the load",
        Independent => "keeps its own schedule",
        Idle => "uses next to no CPU",
        Saturated => "is at its limit",
        Unknown => "shows no pattern yet",
    };
    let correlation = sidecar.correlation.as_ref().map(|r| format!(" (r = {r})"));
    format!("{} {pattern}{}", sidecar.name, correlation.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_axis_ends_on_a_round_number() {
        for (largest, end) in [(0.0, 2.0), (2.5, 4.0), (9.0, 10.0), (11.0, 12.0), (1040.0, 1200.0)]
        {
            assert_eq!(axis_end(largest), end);
        }
    }
}
