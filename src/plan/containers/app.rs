//! Telling the app from its sidecars. Names, images and requests propose, and measured use decides.

use super::Identities;
use crate::analysis::{History, Level, Purpose, Relief};
use crate::model::{Container, PodShape, Workload};
use crate::plan::Memory;
use crate::plan::snapshot::Subject;

/// One container is busier than another if it uses this many times as much.
const BUSIER: f64 = 1.5;
/// Below this, what a container uses is its resting level and not work.
pub const RESTING_MILLICORES: f64 = 10.0;

/// How much each container works: over the history, or else in the present sample.
pub(super) struct Levels<'a> {
    subject: &'a Subject<'a>,
    history: &'a History,
    /// The names that the history was recorded under.
    recorded: Option<&'a Identities>,
}

impl<'a> Levels<'a> {
    pub fn new(subject: &'a Subject<'a>, memory: &'a Memory) -> Self {
        let recorded = memory.state.as_ref().map(|state| &state.identities);
        Self { subject, history: &memory.history, recorded }
    }

    fn of(&self, identities: &Identities, name: &str) -> Option<Level> {
        let id = identities.id(name);
        let recorded = match self.recorded {
            Some(recorded) if recorded.app == id => self.history.level(None),
            Some(recorded) => self.history.level(Some(recorded.name(id))),
            None => self.history.level(Some(name)).or_else(|| self.history.level(None)),
        };
        let present = || self.subject.mean_cpu(name);
        recorded.or_else(|| Some(Level { mean: present()?, relief: Relief::Unknown }))
    }
}

pub(super) fn could_be_app(container: &Container) -> bool {
    Purpose::of(container, false) == Purpose::Unknown
}

/// The containers that could be the app. In a gateway, where all look like sidecars, that is all.
pub(super) fn candidates(workload: &Workload) -> Vec<&Container> {
    let regular = workload.template.shape.containers.iter().filter(|c| !c.native);
    let is_plausible = |c: &&Container| {
        could_be_app(c)
            || c.name == workload.id.name
            || workload.template.app_names.contains(&c.name)
    };
    let plausible: Vec<_> = regular.clone().filter(is_plausible).collect();
    if plausible.is_empty() { regular.collect() } else { plausible }
}

/// The one candidate that stands out by its name or its request, if any does.
pub(super) fn propose<'a>(
    candidates: &[&'a Container],
    workload: &Workload,
) -> Option<&'a Container> {
    let named = |name: &str| candidates.iter().find(|container| container.name == name);
    // Without a request a container could be of any size, so nothing dwarfs it.
    let dwarfs = |big: &Container, small: &Container| {
        big.cpu_request
            .zip(small.cpu_request)
            .is_some_and(|(big, small)| big > 0 && big / 2 >= small)
    };
    let dominant = || {
        let dwarfs_the_rest =
            |big: &&&Container| candidates.iter().all(|c| c.name == big.name || dwarfs(big, c));
        candidates.iter().find(dwarfs_the_rest)
    };
    let template = &workload.template;
    let names = template.default_container.iter().chain([&workload.id.name]);
    let names = names.chain(&template.app_names).map(String::as_str).chain(["app", "main"]);
    names.into_iter().find_map(named).or_else(dominant).copied()
}

/// The proposed candidate, else the one that is clearly the busiest. Of several with one image,
/// any will do, as the others become further apps.
pub(super) fn pick<'a>(
    candidates: &[&'a Container],
    workload: &Workload,
    identities: &Identities,
    levels: &Levels,
) -> Option<&'a Container> {
    let mean = |c: &Container| Some(levels.of(identities, &c.name)?.mean);
    let is_busiest = |busy: &&&Container| {
        let outdoes = |other| mean(busy).zip(mean(other)).is_some_and(|(a, b)| is_busier(a, b));
        candidates.iter().all(|other| other.name == busy.name || outdoes(other))
    };
    let first = candidates.first()?;
    let share_an_image = || {
        !first.repository.is_empty() && candidates.iter().all(|c| c.repository == first.repository)
    };
    propose(candidates, workload)
        .or_else(|| candidates.iter().find(is_busiest).copied())
        .or_else(|| share_an_image().then_some(*first))
}

fn is_busier(cpu: f64, other: f64) -> bool {
    cpu >= RESTING_MILLICORES && cpu > other * BUSIER
}

/// The container that does most of the work that replicas relieve, if that is not the app.
///
/// A burst makes any container the busiest for a while, so use alone does not decide. Either
/// replicas have been seen to relieve it, or its name and request are those of an app. A well-known
/// sidecar needs both, unless the app has shown no such work.
pub(super) fn busier_than_app<'a>(
    identities: &Identities,
    shape: &'a PodShape,
    levels: &Levels,
) -> Option<&'a Container> {
    let app = shape.container(identities.app_name())?;
    let app_level = levels.of(identities, &app.name)?;
    let rival = |container: &'a Container| {
        if container.native || !identities.knows(identities.id(&container.name)) {
            return None;
        }
        let level = levels.of(identities, &container.name)?;
        let is_sized_like_an_app = container.cpu_request.is_none_or(|r| Some(r) >= app.cpu_request);
        let is_relieved = level.relief == Relief::Relieved;
        let is_credible = match Purpose::of(container, false) {
            Purpose::Unknown => is_relieved || is_sized_like_an_app,
            _ => is_relieved && app_level.relief != Relief::Relieved && is_sized_like_an_app,
        };
        let works = level.relief != Relief::Unrelieved && is_busier(level.mean, app_level.mean);
        (is_credible && works).then_some((container, level.mean))
    };
    let rivals = shape.containers.iter().filter_map(rival);
    rivals.max_by(|(_, a), (_, b)| a.total_cmp(b)).map(|(container, _)| container)
}
