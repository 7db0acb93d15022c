//! The pods that the HPA reads, grouped by the containers they have.

use std::sync::Arc;

use chrono::TimeDelta;

use super::{Id, Identities};
use crate::api::{Metric, Millicores, Resource, Time};
use crate::model::formula::Rules;
use crate::model::{Container, Phase, Pod, PodShape, Progress, Workload};
use crate::words::resource_name;

/// A rollout whose pods have not changed for this long is stuck.
pub const STALLED_AFTER: TimeDelta = TimeDelta::minutes(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RolloutPhase {
    /// The workload's controller is replacing pods.
    Moving,
    /// It is complete or paused, or has passed its deadline.
    Still,
    /// Whatever its controller says, no pod has come or gone for ten minutes.
    Stalled,
}

/// Pods of one shape.
#[derive(Clone)]
pub struct PodGroup {
    pub shape: Arc<PodShape>,
    /// The identity of each container. Empty for another workload's pods.
    ids: Vec<Id>,
    /// Some pod is running or about to, and is not on its way out.
    active: bool,
    /// Some pod has samples, if only while it terminates.
    running: bool,
    /// Some pod has samples that count.
    counted: bool,
}

impl PodGroup {
    pub fn position(&self, id: &str) -> Option<usize> {
        self.ids.iter().position(|known| known == id)
    }

    pub fn container(&self, id: &str) -> Option<&Container> {
        self.shape.containers.get(self.position(id)?)
    }

    fn is_foreign(&self) -> bool {
        self.ids.is_empty()
    }
}

#[derive(Clone)]
pub struct PodGroups {
    groups: Vec<PodGroup>,
    /// The containers that a new pod gets: the template's, with what admission adds to them.
    pub live: PodGroup,
    pub phase: RolloutPhase,
    /// Without a pod of the workload's own, injected containers cannot be seen.
    pub has_own_pods: bool,
}

/// A name that a container goes by in some pods, and its largest request there.
pub struct Alias<'a> {
    pub name: &'a str,
    pub request: Option<u64>,
    /// Its lowest CPU ceiling there.
    pub ceiling: Option<Millicores>,
    /// Its request differs among them.
    pub is_uneven: bool,
}

impl PodGroups {
    pub fn of(workload: &Workload, pods: &[Arc<Pod>], identities: &Identities, now: Time) -> Self {
        let mut groups: Vec<PodGroup> = Vec::new();
        let mut newest: Option<(_, usize)> = None;
        let mut changed_at = identities.changed_at;
        for pod in pods {
            let own = workload.owns(pod);
            let found = groups.iter().position(|c| c.shape == pod.shape && c.is_foreign() != own);
            let position = found.unwrap_or_else(|| {
                let ids = if own { identities.identify(&pod.shape) } else { Vec::new() };
                let shape = pod.shape.clone();
                groups.push(PodGroup { shape, ids, active: false, running: false, counted: false });
                groups.len() - 1
            });
            let (group, running) = (&mut groups[position], pod.phase == Phase::Running);
            group.active |= pod.is_active();
            group.running |= running;
            group.counted |= running && pod.is_active();
            if own {
                changed_at =
                    [pod.created, pod.deleted].into_iter().flatten().fold(changed_at, Time::max);
                let wanted = &workload.template.shape.containers;
                let up_to_date = wanted.iter().all(|container| pod.shape.has(&container.name));
                newest = newest.max(Some(((pod.is_active(), up_to_date, pod.created), position)));
            }
        }
        let newest = newest.map(|(_, position)| &groups[position]);
        let phase = match workload.progress() {
            _ if now.signed_duration_since(changed_at) >= STALLED_AFTER => RolloutPhase::Stalled,
            Progress::Rolling => RolloutPhase::Moving,
            Progress::Held | Progress::Complete => RolloutPhase::Still,
        };
        let is_rolling_out = workload.progress() != Progress::Complete;
        Self {
            live: live_group(&workload.template.shape, newest, &groups, identities, is_rolling_out),
            phase,
            has_own_pods: newest.is_some(),
            groups,
        }
    }

    /// The groups once every pod of the workload's own is up to date.
    pub fn at_rest(&self, with_foreign: bool) -> Self {
        let foreign = self.groups.iter().filter(|group| with_foreign && group.is_foreign());
        Self {
            groups: foreign.cloned().collect(),
            live: self.live.clone(),
            phase: RolloutPhase::Still,
            ..*self
        }
    }

    /// The groups to reckon with. The template counts as running pods while they are on their
    /// way, so that the HPA is ready before the first one starts, and when none runs.
    fn all(&self) -> impl Iterator<Item = &PodGroup> {
        let none_runs = !self.groups.iter().any(|group| !group.is_foreign() && group.counted);
        self.groups
            .iter()
            .chain((self.phase == RolloutPhase::Moving || none_runs).then_some(&self.live))
    }

    /// The names to scale a container by, the newest last. Once the rollout stands still a name
    /// needs a running pod, because a metric without samples blocks scale-down.
    pub fn aliases(&self, id: &str, resource: Resource) -> Vec<Alias<'_>> {
        let is_moving = self.phase == RolloutPhase::Moving;
        let carriers = self.all().filter(|c| if is_moving { c.active } else { c.counted });
        let mut aliases: Vec<Alias> = Vec::new();
        for container in carriers.filter_map(|group| group.container(id)) {
            let (request, ceiling) = (container.nonzero_request(resource), container.cpu_ceiling());
            match aliases.iter_mut().find(|alias| alias.name == container.name) {
                Some(alias) => {
                    alias.is_uneven |= alias.request != request;
                    alias.request = alias.request.max(request);
                    alias.ceiling = alias.ceiling.into_iter().chain(ceiling).min();
                }
                None => aliases.push(Alias {
                    name: &container.name,
                    request,
                    ceiling,
                    is_uneven: false,
                }),
            }
        }
        let newest = self.live.container(id).map(|container| container.name.as_str());
        aliases.sort_by_key(|alias| (Some(alias.name) == newest, alias.name));
        aliases
    }

    /// `Utilization` reads the request of every selected pod, in any phase, so that another
    /// workload's pod with a larger one outweighs ours. Before 1.35 it passes over a pod without the
    /// container, whereas `AverageValue` counts that pod as idle on the way up.
    pub fn suit_utilization(&self, name: &str, resource: Resource, rules: Rules) -> bool {
        let ours = self.live.shape.container(name).and_then(|c| c.nonzero_request(resource));
        self.all().all(|group| match group.shape.container(name) {
            Some(container) => (container.nonzero_request(resource)).is_some_and(|request| {
                !group.is_foreign() || ours.is_none_or(|own| request <= own)
            }),
            None => group.is_foreign() && rules != Rules::V1_35,
        })
    }

    pub fn some_running_lack(&self, name: &str, counts_foreign: bool) -> bool {
        let counts = |group: &&PodGroup| group.running && (counts_foreign || !group.is_foreign());
        self.all().filter(counts).any(|group| !group.shape.has(name))
    }

    /// The CPU requests that a container has in running pods.
    pub fn cpu_requests(&self, id: &str) -> impl Iterator<Item = Millicores> {
        let running = self.groups.iter().filter(|group| group.counted);
        running.filter_map(move |group| group.container(id)?.nonzero_request(Resource::Cpu))
    }

    pub fn has_foreign_pods(&self) -> bool {
        self.groups.iter().any(PodGroup::is_foreign)
    }

    /// Whether some of the workload's pods use this container's name for another, as in a swap.
    pub fn is_ambiguous(&self, name: &str, id: &str) -> bool {
        self.all().filter(|group| group.active && !group.is_foreign()).any(|group| {
            let position = group.shape.containers.iter().position(|c| c.name == name);
            position.is_some_and(|at| group.ids[at] != id)
        })
    }

    /// Why these pods' specs keep the HPA controller from computing a metric, if they do.
    pub fn flaw(&self, metric: &Metric) -> Option<String> {
        let metric = metric.resource()?;
        let (resource, needs_request) = (metric.resource, metric.target.is_utilization());
        let lacking = match &metric.container {
            Some(name) if !self.live.shape.has(name) && self.has_own_pods => {
                return Some(format!("the pods have no container {name}"));
            }
            _ if !needs_request => None,
            Some(name) => self.live.shape.container(name).filter(|c| c.request(resource).is_none()),
            None => self.all().find_map(|group| group.shape.without_request(resource).next()),
        };
        Some(format!("{} has no {} request", lacking?.name, resource_name(resource)))
    }

    /// The identities of an own pod's containers.
    pub fn identities(&self, pod: &Pod) -> Option<&[Id]> {
        let group = self.groups.iter().find(|c| !c.is_foreign() && c.shape == pod.shape)?;
        Some(&group.ids)
    }
}

/// Only pods show injected containers and the requests that a LimitRange or a VPA sets.
///
/// Each container has the lowest ceiling that it has in any serving pod: that pod runs out first.
/// But a sidecar's new limit counts from the end of its rollout, or the old pods would seem starved.
fn live_group(
    template: &PodShape,
    newest: Option<&PodGroup>,
    groups: &[PodGroup],
    identities: &Identities,
    is_rolling_out: bool,
) -> PodGroup {
    let mut shape = template.clone();
    let mut ids: Vec<Id> =
        shape.containers.iter().map(|c| identities.id(&c.name).to_owned()).collect();
    if let Some(pod) = newest {
        for (container, id) in shape.containers.iter_mut().zip(&ids) {
            let Some(admitted) = pod.container(id) else { continue };
            if admitted.name == container.name {
                container.clone_from(admitted);
            } else {
                container.cpu_request = container.cpu_request.or(admitted.cpu_request);
                container.cpu_limit = container.cpu_limit.or(admitted.cpu_limit);
                container.memory_request = container.memory_request.or(admitted.memory_request);
            }
        }
        for (container, id) in pod.shape.containers.iter().zip(&pod.ids) {
            if !ids.contains(id) && !shape.has(&container.name) {
                shape.containers.push(container.clone());
                ids.push(id.clone());
            }
        }
    }
    for (container, id) in shape.containers.iter_mut().zip(&ids) {
        let running = groups.iter().filter(|c| c.counted).filter_map(|c| c.container(id));
        let limited = running.chain([&*container]).filter(|c| c.cpu_ceiling().is_some());
        let new_limit = template.container(&container.name).and_then(Container::cpu_ceiling);
        let is_coming =
            |c: &Container| is_rolling_out && *id != identities.app && c.cpu_ceiling() == new_limit;
        if let Some(lowest) = limited.min_by_key(|c| (is_coming(c), c.cpu_ceiling())) {
            (container.cpu_limit, container.threads) = (lowest.cpu_limit, lowest.threads);
        }
    }
    PodGroup { shape: Arc::new(shape), ids, active: true, running: true, counted: true }
}
