//! Telling the app from its sidecars. Names, images and requests propose, and measured use decides.

use super::Identities;
use crate::analysis::{History, Level, NEGLIGIBLE_MILLICORES, Purpose, Relief, is_web_server};
use crate::model::{Container, PodShape, Workload};
use crate::plan::Memory;
use crate::plan::snapshot::Subject;

/// One container is busier than another if it uses this many times as much.
pub const BUSIER: f64 = 1.5;
/// Beside a container that uses this many times as much, another hardly works at all.
pub const DWARFS: f64 = 4.0;
/// Below this, what a container uses is its resting level and not work.
pub const RESTING_MILLICORES: f64 = 10.0;
/// What a pod's main container is often called, after the names that its workload gives.
const USUAL_NAMES: [&str; 6] = ["app", "main", "server", "web", "api", "backend"];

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

/// The containers that could be the app. A gateway's app looks like a sidecar, but comes first and
/// has an app's name or is the largest by far, or else is among those that serve a port.
pub(super) fn candidates(workload: &Workload) -> Vec<&Container> {
    let regular = workload.template.shape.containers.iter().filter(|c| !c.native);
    let leads = |first: &Container| {
        let is_smaller = |c: &Container| {
            c.cpu_request.zip(first.cpu_request).is_some_and(|(c, first)| c <= first / 2)
        };
        let mut others = regular.clone().skip(1).filter(|c| could_be_app(c));
        regular.clone().next() == Some(first)
            && !first.ports.is_empty()
            && others.clone().next().is_some()
            && (USUAL_NAMES.contains(&first.name.as_str()) || others.all(is_smaller))
    };
    let is_plausible = |c: &&Container| {
        could_be_app(c)
            || leads(c)
            || c.name == workload.id.name
            || workload.template.app_names.contains(&c.name)
    };
    let plausible: Vec<_> = regular.clone().filter(is_plausible).collect();
    let serving: Vec<_> = regular.clone().filter(|c| !c.ports.is_empty()).collect();
    [plausible, serving]
        .into_iter()
        .find(|found| !found.is_empty())
        .unwrap_or_else(|| regular.collect())
}

/// How strongly a container's name suggests that it is the app, where less is stronger.
/// `is_called` tells whether it has, or had, a name.
fn rank_by_name(
    container: &Container,
    workload: &Workload,
    is_called: impl Fn(&str) -> bool,
) -> Option<usize> {
    let template = &workload.template;
    if template.default_container.as_deref().is_some_and(&is_called) {
        return Some(0);
    }
    // A workload is often named after the web server in front of it.
    let own = [&workload.id.name].into_iter().chain(&template.app_names).map(String::as_str);
    let own = own.take(if is_web_server(container) { 0 } else { usize::MAX });
    own.chain(USUAL_NAMES).position(is_called).map(|rank| rank + 1)
}

/// The candidate that stands out: by its name, by its use, or by its request. Of several with one
/// image any will do, as the others become further apps.
pub(super) fn pick<'a>(
    candidates: &[&'a Container],
    workload: &Workload,
    identities: &Identities,
    levels: &Levels,
) -> Option<&'a Container> {
    let outdoing_all = |outdoes: &dyn Fn(&Container, &Container) -> Option<bool>| {
        let outdoes = |one: &Container, other: &Container| outdoes(one, other) == Some(true);
        candidates
            .iter()
            .find(|one| candidates.iter().all(|c| c.name == one.name || outdoes(one, c)))
    };
    let mean = |container: &Container| Some(levels.of(identities, &container.name)?.mean);
    let first = candidates.first()?;
    let share_an_image =
        !first.repository.is_empty() && candidates.iter().all(|c| c.repository == first.repository);
    let ranked = candidates
        .iter()
        .filter_map(|c| Some((rank_by_name(c, workload, |name| name == c.name)?, c)));
    (ranked.min_by_key(|(rank, _)| *rank).map(|(_, container)| container))
        .or_else(|| outdoing_all(&|one, other| Some(is_busier(mean(one)?, mean(other)?))))
        // Without a request a container could be of any size, so nothing outdoes it.
        .or_else(|| {
            outdoing_all(&|one, other| Some(one.cpu_request? / 2 >= other.cpu_request?.max(1)))
        })
        .or(share_an_image.then_some(first))
        .copied()
}

fn is_busier(cpu: f64, other: f64) -> bool {
    cpu >= NEGLIGIBLE_MILLICORES && cpu > other * BUSIER
}

fn has_app_name(container: &Container, identities: &Identities, workload: &Workload) -> bool {
    let id = identities.id(&container.name);
    rank_by_name(container, workload, |name| identities.id(name) == id).is_some()
}

/// A pod usually lists its app first. This is that container, if it serves a port and another
/// was chosen by nothing but its size.
pub(super) fn passed_over<'a>(
    identities: &Identities,
    workload: &'a Workload,
) -> Option<&'a Container> {
    let template = &workload.template.shape;
    let (first, app) = (template.containers.first()?, template.container(identities.app_name())?);
    let could_be_it = !is_web_server(first) && !first.ports.is_empty();
    let is_guess = first.repository != app.repository && !has_app_name(app, identities, workload);
    (could_be_it && is_guess).then_some(first)
}

fn leads(app: &Container, shape: &PodShape) -> bool {
    !app.ports.is_empty() && shape.containers.first() == Some(app)
}

/// Whether the app keeps its place beside any other container with a port: a cache or a proxy in
/// front of it can be the busier one for good.
pub(super) fn is_established(
    identities: &Identities,
    shape: &PodShape,
    workload: &Workload,
    levels: &Levels,
) -> bool {
    shape.container(identities.app_name()).is_some_and(|app| {
        let works =
            || levels.of(identities, &app.name).is_some_and(|l| l.mean >= RESTING_MILLICORES);
        leads(app, shape)
            && could_be_app(app)
            && !is_web_server(app)
            && (has_app_name(app, identities, workload) || works())
    })
}

/// The container that does most of the work that replicas relieve, if that is not the app.
///
/// A burst makes any container the busiest for a while, and a hot proxy can be so for good. So use
/// decides only together with other signs: relief, a name, or a request of an app's size.
pub(super) fn busier_than_app<'a>(
    identities: &Identities,
    is_established: bool,
    shape: &'a PodShape,
    workload: &Workload,
    levels: &Levels,
) -> Option<&'a Container> {
    let app = shape.container(identities.app_name())?;
    let app_level = levels.of(identities, &app.name)?;
    let is_named = |container| has_app_name(container, identities, workload);
    let rival = |container: &'a Container| {
        if container.native || !identities.knows(identities.id(&container.name)) {
            return None;
        }
        let level = levels.of(identities, &container.name)?;
        if level.relief == Relief::Unrelieved || !is_busier(level.mean, app_level.mean) {
            return None;
        }
        let is_sized = container.cpu_request.is_none_or(|request| Some(request) >= app.cpu_request);
        let (is_relieved, app_works) =
            (level.relief == Relief::Relieved, app_level.relief == Relief::Relieved);
        let serves = is_relieved || !container.ports.is_empty();
        let dwarfs = level.mean > app_level.mean * DWARFS;
        let is_bystander = app_level.mean < RESTING_MILLICORES && app.ports.is_empty();
        let is_credible = match Purpose::of(container, false) {
            // Both get a metric, so it matters only that the main one is not idle.
            _ if container.repository == app.repository => {
                let is_worker = is_established && container.ports.is_empty();
                serves && dwarfs && !app_works && !is_worker
            }
            Purpose::Unknown if is_named(container) && !is_named(app) => !app_works,
            _ if is_established && !container.ports.is_empty() => false,
            Purpose::Unknown if is_named(app) => {
                // An app that serves a port may only be having a quiet spell.
                let is_proven = is_relieved || (serves && app.ports.is_empty());
                is_sized && is_proven && dwarfs && !app_works
            }
            Purpose::Unknown => {
                let fits =
                    container.cpu_request.is_some_and(|request| level.mean <= request as f64);
                (is_sized || fits)
                    && (serves && !app_works || is_web_server(app) && (serves || dwarfs))
            }
            _ if is_named(app) => {
                is_sized
                    && is_relieved
                    && dwarfs
                    && !app_works
                    && app_level.mean < RESTING_MILLICORES
            }
            // A gateway's app has a sidecar's name too, and keeps its place beside a hot proxy.
            _ if app_works && leads(app, shape) => false,
            _ => is_sized && (is_relieved || serves && is_bystander),
        };
        is_credible.then_some((container, level.mean))
    };
    let rivals = shape.containers.iter().filter_map(rival);
    rivals.max_by(|(_, a), (_, b)| a.total_cmp(b)).map(|(container, _)| container)
}
