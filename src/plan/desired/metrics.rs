//! The metrics that meet the demands, for the pods that are there.
//!
//! | Selected pods                       | Metric for a container                  |
//! |-------------------------------------|-----------------------------------------|
//! | All have it, with a request         | As declared, usually `Utilization`      |
//! | Some lack it or its request         | `AverageValue`, which reads no requests |
//! | Some running pods lack it           | Also the bridge                         |
//!
//! A rename is these rows in turn: `[app]`, `[app, api, bridge]`, `[api]`.

use std::sync::Arc;

use super::bridge::{self, Bridge};
use super::demands::{Demand, Entry, entries};
use super::foreign::{is_busy_elsewhere, is_need_hidden, is_surplus_hidden};
use super::need::{self, ContainerLoad, Needs};
use super::{Scaling, bursts};
use crate::analysis::Assessment;
use crate::api::{Metric, Quantity, Resource, ResourceMetric, Target};
use crate::model::Pod;
use crate::model::formula::Rules;
use crate::plan::Known;
use crate::plan::containers::{Alias, PodGroups, RolloutPhase, STALLED_AFTER};
use crate::plan::declared::{Role, WrittenMetric};

/// A memory metric under this share of its target holds no replicas. Once it is left out, it comes
/// back at the second.
const SLACK_MEMORY: [f64; 2] = [0.8, 0.9];
/// A request this many times smaller than another makes its pods another kind.
const FAR_SMALLER: u64 = 4;

/// What a demand comes to among these pods.
pub(super) struct Served<'a> {
    pub demand: Demand<'a>,
    /// The smallest of its targets, as usage per pod.
    pub threshold: Option<u64>,
    pub names: Names,
    /// Its CPU against its target, while there is a bridge to tune.
    pub load: Option<ContainerLoad>,
}

/// How the metrics that name a container fare.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Names {
    /// Every running pod has the container under one name.
    Work,
    /// Some lack it. The names stay, but do not see all of the load.
    FallShort,
    /// They would only block scale-down, or mean two containers at once.
    LeftOut,
    /// A container that crashes is missing from some samples.
    LeftOutForCrashLoop,
}

pub(super) fn for_present_pods(
    known: &Known,
    scaling: &Scaling,
    assessment: &Assessment,
) -> (Vec<WrittenMetric>, Option<Bridge>) {
    let groups = &known.containers.groups;
    let needs = Needs::new(known, scaling);
    let (mut written, mut served) = compose(known, scaling, groups, |demand, names| {
        fare_now(known, assessment, demand, names, &needs)
    });
    let mut bridge = None;
    if served.iter().any(Served::needs_bridge) {
        for served in served.iter_mut().filter(|served| served.demand.resource == Resource::Cpu) {
            served.load = need::load(known, &served.demand, served.threshold);
        }
        bridge = bridge::bridge(known, &served, &needs, assessment);
    }
    written.extend(bridge.iter().map(|b| WrittenMetric { metric: b.metric(), role: Role::Bridge }));
    (with_a_cpu_metric(known, written), bridge)
}

/// The metrics once the workload's own pods are up to date. `None` if other pods, which the HPA
/// reads too, would then still call for a bridge.
pub(super) fn at_rest(known: &Known, scaling: &Scaling) -> Option<Vec<Metric>> {
    let (metrics, needs_bridge) = resting(known, scaling, &known.containers.groups.at_rest(true));
    (!needs_bridge).then_some(metrics)
}

/// The same, as if there were no other pods.
pub(super) fn for_own_pods(known: &Known, scaling: &Scaling) -> Vec<Metric> {
    resting(known, scaling, &known.containers.groups.at_rest(false)).0
}

fn resting(known: &Known, scaling: &Scaling, groups: &PodGroups) -> (Vec<Metric>, bool) {
    let (written, served) = compose(known, scaling, groups, |demand, names| {
        if is_lacking(known, groups, demand, names) { Names::FallShort } else { Names::Work }
    });
    let metrics = with_a_cpu_metric(known, written).into_iter().map(|entry| entry.metric);
    (metrics.collect(), served.iter().any(Served::needs_bridge))
}

fn compose<'a>(
    known: &'a Known,
    scaling: &'a Scaling,
    groups: &PodGroups,
    fare: impl Fn(&Demand, &[Alias]) -> Names,
) -> (Vec<WrittenMetric>, Vec<Served<'a>>) {
    let (mut written, mut served) = (Vec::<WrittenMetric>::new(), Vec::new());
    let mut add = |addition: WrittenMetric| {
        if written.iter().all(|entry| entry.metric != addition.metric) {
            written.push(addition);
        }
    };
    for entry in entries(known, scaling, groups) {
        let demand = match entry {
            Entry::Whole(metric) => {
                add(metric);
                continue;
            }
            Entry::Container(demand) => demand,
        };
        let aliases = groups.aliases(demand.id, demand.resource);
        let mut request = aliases.iter().filter_map(|alias| alias.request).min();
        if demand.resource == Resource::Cpu {
            request = request.or(known.containers.identities.last_request(demand.id));
        }
        let names = fare(&demand, &aliases);
        if matches!(names, Names::Work | Names::FallShort) {
            for alias in &aliases {
                let metric = metric_for(known, groups, &demand, alias, request);
                add(WrittenMetric { metric, role: demand.role });
            }
        }
        served.push(Served { threshold: demand.target.value(request), demand, names, load: None });
    }
    (written, served)
}

/// `request` stands in where the container has none under this name.
fn metric_for(
    known: &Known,
    groups: &PodGroups,
    demand: &Demand,
    alias: &Alias,
    request: Option<u64>,
) -> Metric {
    let (resource, rules) = (demand.resource, known.subject.snapshot.rules);
    let is_computable =
        !demand.target.is_utilization() || groups.suit_utilization(alias.name, resource, rules);
    let target = match demand.target.value(alias.request.or(request)) {
        Some(value) if !is_computable => {
            Target::AverageValue(Quantity::from_millis(match resource {
                Resource::Cpu => value,
                Resource::Memory => value.div_ceil(1000).saturating_mul(1000),
            }))
        }
        _ => demand.target_under(known, alias.name, alias.ceiling),
    };
    Metric::Resource(ResourceMetric { resource, container: Some(alias.name.into()), target })
}

impl Served<'_> {
    pub fn needs_bridge(&self) -> bool {
        self.demand.resource == Resource::Cpu
            && self.names != Names::Work
            && self.threshold.is_some()
    }
}

/// Whether some running pods lack one of the names, in a way that the HPA controller minds. From
/// 1.33 it passes over another workload's pod.
fn is_lacking(known: &Known, groups: &PodGroups, demand: &Demand, names: &[Alias]) -> bool {
    let identities = &known.containers.identities;
    let rules = known.subject.snapshot.rules;
    let minds_foreign = rules == Rules::V1_32;
    let is_app_gone =
        names.is_empty() && demand.id == identities.app && identities.knows(demand.id);
    // One amount cannot fit pods with different requests.
    let is_uneven = |alias: &Alias| {
        alias.is_uneven
            && demand.target.is_utilization()
            && !groups.suit_utilization(alias.name, demand.resource, rules)
    };
    is_app_gone
        || names.iter().any(is_uneven)
        || names.iter().any(|alias| groups.some_running_lack(alias.name, minds_foreign))
}

fn fare_now(
    known: &Known,
    assessment: &Assessment,
    demand: &Demand,
    names: &[Alias],
    needs: &Needs,
) -> Names {
    let (subject, groups) = (known.subject, &known.containers.groups);
    let misleads = |alias: &Alias| {
        groups.is_ambiguous(alias.name, demand.id) || is_busy_elsewhere(known, demand, alias)
    };
    if names.iter().any(misleads) {
        return Names::LeftOut;
    }
    let standing = known.declared.bridge.as_ref();
    let was_left_out =
        standing.is_some_and(|bridge| bridge.replaces.iter().any(|id| id == demand.id));
    let has_failed = demand.resource == Resource::Cpu && have_all_failed(known, names);
    // The controller may be a version behind the API server, so its own word counts too.
    let minds_foreign = || {
        subject.snapshot.rules != Rules::V1_35
            && names.iter().any(|alias| groups.some_running_lack(alias.name, true))
    };
    let read_by = subject.previous().and_then(|previous| previous.read_by);
    let is_unread = standing.is_some() && read_by.is_some_and(|at| at > subject.now);
    let is_mixed = is_lacking(known, groups, demand, names)
        || ((has_failed || was_left_out || is_unread) && minds_foreign());
    if !is_mixed && is_need_hidden(known, demand, names) {
        return Names::FallShort;
    }
    if !is_mixed && is_surplus_hidden(known, demand, needs, was_left_out) {
        return Names::LeftOut;
    }
    if !is_mixed {
        let is_crashing = demand.resource == Resource::Cpu
            && (has_failed || was_left_out)
            && is_crash_looping(known, names);
        return if is_crashing { Names::LeftOutForCrashLoop } else { Names::Work };
    }

    // Memory has no bridge, so its names go only while they would ask for no replicas.
    if demand.resource == Resource::Memory {
        let is_spare = known.declared.cpu_target.is_some() && is_memory_slack(known, demand);
        return if is_spare { Names::LeftOut } else { Names::FallShort };
    }

    if differ_in_size(names) {
        return Names::LeftOut;
    }

    // Up to 1.32 the names are invalid. Later, pods that lack one count as being at its target on
    // the way down. Either way they hold the replicas, which only a brief rollout can afford.
    let began = standing.and_then(|bridge| bridge.since);
    let has_dragged_on = began.is_some_and(|since| subject.now - since >= STALLED_AFTER);
    let are_invalid = subject.snapshot.rules == Rules::V1_32 || (has_failed && bridge_works(known));
    let hold_replicas = match groups.phase {
        RolloutPhase::Moving => has_dragged_on,
        RolloutPhase::Still => has_dragged_on || are_invalid,
        RolloutPhase::Stalled => true,
    };
    if (hold_replicas || was_left_out) && !bursts::need_names(known, assessment, needs) {
        Names::LeftOut
    } else {
        Names::FallShort
    }
}

/// Each name asks for replicas as if all pods were of its size, and the smaller one would win.
fn differ_in_size(names: &[Alias]) -> bool {
    let requests = || names.iter().filter_map(|alias| alias.request);
    requests().min().zip(requests().max()).is_some_and(|(least, most)| least <= most / FAR_SMALLER)
}

/// Whether the HPA controller has failed on each of these names since we last wrote.
fn have_all_failed(known: &Known, names: &[Alias]) -> bool {
    let subject = known.subject;
    let Some(hpa) = subject.hpa else { return false };
    let read_by = subject.previous().and_then(|previous| previous.read_by);
    let has_failed = |alias: &Alias| {
        (hpa.metrics.iter().filter_map(Metric::cpu))
            .any(|metric| metric.container.as_deref() == Some(alias.name) && hpa.failed_on(metric))
    };
    !names.is_empty() && read_by.is_none_or(|at| at <= subject.now) && names.iter().all(has_failed)
}

/// If the bridge fails too, the metrics API is down and the names are not to blame.
fn bridge_works(known: &Known) -> bool {
    let gauge = known.declared.bridge.as_ref().and_then(|bridge| bridge.container.as_ref());
    known.subject.hpa.is_some_and(|hpa| {
        let mut cpu = hpa.metrics.iter().filter_map(Metric::cpu);
        cpu.any(|metric| metric.container.as_ref() == gauge && hpa.reading(metric).is_some())
    })
}

/// Up to 1.32, one sample that lacks a container makes its metric invalid.
fn is_crash_looping(known: &Known, names: &[Alias]) -> bool {
    let (subject, pods) = (known.subject, &known.subject.snapshot.pods);
    let lacks = |pod: &Pod, name: &str| {
        let sample = subject.usage.and_then(|usage| usage.of(&pod.id.name));
        pod.shape.has(name) && sample.is_some_and(|sample| sample.container(name).is_none())
    };
    // Between two crashes the container runs, and its samples look whole.
    let crashed_lately = |pod: &Arc<Pod>| {
        pod.is_active() && pod.restarted.is_some_and(|at| subject.now - at < STALLED_AFTER)
    };
    let was_crashing = known.declared.bridge.as_ref().is_some_and(|bridge| bridge.crash_loop);
    pods.iter().any(|pod| names.iter().any(|alias| lacks(pod, alias.name)))
        || was_crashing && (subject.usage.is_none() || pods.iter().any(crashed_lately))
}

fn is_memory_slack(known: &Known, demand: &Demand) -> bool {
    let is_there = known.declared.metrics.written.iter().any(|entry| entry.role == demand.role);
    let bar = SLACK_MEMORY[usize::from(!is_there)];
    need::load(known, demand, None).map_or(!is_there, |load| load.ratio() < bar)
}

/// Where no CPU metric can be made to work, the declared ones stay. They block scale-down, as they
/// would without us, whereas other metrics alone might scale to the minimum.
fn with_a_cpu_metric(known: &Known, mut written: Vec<WrittenMetric>) -> Vec<WrittenMetric> {
    if written.iter().all(|entry| entry.metric.cpu().is_none()) {
        let is_empty = written.is_empty();
        let declared = known.declared.metrics.declarations().enumerate();
        let kept = declared.filter(|(_, metric)| is_empty || metric.cpu().is_some());
        written.extend(
            kept.map(|(at, metric)| WrittenMetric {
                metric: metric.clone(),
                role: Role::Serves(at),
            }),
        );
    }
    written
}
