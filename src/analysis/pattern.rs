//! How one sidecar's CPU relates to the app's.

use std::ops::RangeInclusive;

use chrono::TimeDelta;

use super::history::{SATURATION, is_throttled};
use super::purpose::may_talk_to_peers;
use super::series::Bucket;
use super::{Purpose, Question, Relief, SidecarAssessment, TargetOf, guards, is_web_server};
use crate::api::{Millicores, Pattern, Resource};
use crate::model::Container;

pub(super) const PATTERN_SAMPLES: u32 = 20;
/// The load share that parts followers from independent sidecars.
const FOLLOWS_LOAD: f64 = 0.3;
/// The app's CPU per pod must vary by this share of its mean. Less is mostly measuring noise.
const VARIED_LOAD: f64 = 0.04;
/// Usage is rounded up to a millicore.
const RESOLUTION: f64 = 1.0;
/// Under this many millicores, that rounding alone would hold a container at its target.
const FINEST_TARGET: f64 = 5.0 * RESOLUTION;
/// A sidecar that stays under this share of the target cannot move the HPA.
const IDLE: f64 = 0.02;
/// Load explains saturation if it predicts this share of the limit. Bursts of requests do the rest.
const NEAR_LIMIT: f64 = 0.6;
/// A sidecar that swings between these multiples of the app's swing, and not with it, may show
/// nothing but the noise of the measurement, which is alike in both.
const NOISE_LIKE_SWING: RangeInclusive<f64> = 0.5..=3.0;
/// Scale-downs say nothing about a container that now uses this many times what it did then.
const ANOTHER_KIND_OF_WORK: f64 = 2.5;
/// How many times the app's utilization a further app may have: usually, and at present.
const BUSIER_FOR_ITS_SIZE: [f64; 2] = [1.2, 1.6];
/// With the HPA's tolerance, a target of this much keeps a container under its request.
pub const WITHIN_REQUEST_PERCENT: u32 = 90;
/// Saturated samples in a row that make a sidecar saturated now.
const SATURATED_STREAK: u32 = 3;
/// Samples closer together than this tell much the same story, and count as one.
const INDEPENDENT_SPACING: TimeDelta = TimeDelta::minutes(5);
/// After this long without a sample, nothing is known about the present.
const FRESH: TimeDelta = TimeDelta::minutes(10);

impl Question<'_> {
    pub(super) fn window_start(&self) -> i64 {
        self.now.timestamp() - self.analysis.window.0.num_seconds()
    }

    pub(super) fn min_duration(&self) -> TimeDelta {
        self.within_window(self.analysis.min_duration.0)
    }

    /// A history never quite spans its window, so a wait for all of it would not end.
    pub(super) fn within_window(&self, wait: TimeDelta) -> TimeDelta {
        wait.min(self.analysis.window.0 * 9 / 10)
    }

    /// How many samples it takes to believe what `usual` samples would show.
    pub(super) fn samples_for(&self, usual: u32) -> u32 {
        if self.trusts_one_sample { 1 } else { usual }
    }

    /// The app's target on this container's request, if replicas that relieve it make it an app.
    ///
    /// That takes the app's image, or else no ceiling to be guarded by. One that serves a port may
    /// be a proxy with a token request, which as an app would multiply the replicas. So it must also
    /// be little busier than the app, for its size. A web server that is, stays an app from then on.
    fn app_target_of(&self, container: &Container, seen: &Bucket) -> Option<Millicores> {
        let (usual, usual_app) = (seen.all().mean(), seen.all().app_mean());
        let (app, request) =
            (self.shape.container(self.app)?, container.nonzero_request(Resource::Cpu));
        let was_app = self.guards.0.get(&container.name).is_some_and(|guard| guard.is_app);
        let is_app = if !self.listed_apps.is_empty() {
            self.listed_apps.contains(&container.name)
        } else if !self.app_target.is_utilization() {
            false
        } else if self.runs_app_image(container) {
            !container.native && Purpose::of_name(&container.name) == Purpose::Unknown
        } else if [container, app].iter().any(|c| self.purpose_of(c) != Purpose::Unknown) {
            // A target that the user set on a sidecar is no measure for other containers either.
            false
        } else {
            let series = self.history.sidecar(&container.name)?;
            let (sizes, since) = (request? as f64 / app.cpu_request? as f64, self.fresh_since());
            let now = series.recent(since).zip(self.history.app().recent(since));
            let slack = if was_app { 1.25 } else { 1.0 };
            let fits = usual <= usual_app * sizes * slack * BUSIER_FOR_ITS_SIZE[0]
                && now.is_none_or(|(cpu, app)| cpu <= app * sizes * slack * BUSIER_FOR_ITS_SIZE[1]);
            if is_web_server(container) || is_web_server(app) {
                was_app
                    || (usual <= request? as f64 && is_web_server(container))
                    || fits
                    || (is_web_server(app) && sizes >= 1.0)
            } else {
                container.cpu_ceiling().is_none() && (container.ports.is_empty() || fits)
            }
        };
        // It may be a proxy that was never sized for the app's target, so it is only kept within its request.
        let may_be_proxy = self.listed_apps.is_empty()
            && !container.ports.is_empty()
            && !self.runs_app_image(container)
            && !is_web_server(container)
            && !is_web_server(app);
        let least = if may_be_proxy {
            request?.saturating_mul(WITHIN_REQUEST_PERCENT.into()) / 100
        } else {
            0
        };
        let is_token = |target| TargetOf::FurtherApp.is_out_of_reach(target, seen.trough.into());
        self.app_target
            .value(request)
            .map(|target| target.max(least))
            .filter(|&target| target as f64 >= FINEST_TARGET)
            .filter(|&target| is_app && (was_app || !is_token(target as f64)))
    }

    fn runs_app_image(&self, container: &Container) -> bool {
        let app = self.shape.container(self.app);
        !container.repository.is_empty()
            && app.is_some_and(|app| app.repository == container.repository)
    }

    fn purpose_of(&self, container: &Container) -> Purpose {
        let is_injected = !self.template.has(&container.name);
        // A gateway's image is usually a sidecar's, which says nothing about its other containers.
        if container.name != self.app
            && self.runs_app_image(container)
            && !container.native
            && !is_injected
        {
            return Purpose::of_name(&container.name);
        }
        Purpose::of(container, is_injected)
    }

    pub(super) fn fresh_since(&self) -> i64 {
        self.now.timestamp() - FRESH.num_seconds()
    }
}

/// What is known of one sidecar.
#[derive(Clone, Debug)]
pub(super) struct Profile<'a> {
    pub container: &'a Container,
    pub seen: Bucket,
    pub pattern: Pattern,
    pub purpose: Purpose,
    runs_app_image: bool,
    /// As the scale-downs found it, whatever its level now.
    pub relief: Relief,
    relief_level: f64,
    works_for_peers: bool,
    pub app_target: Option<Millicores>,
    latest: Option<f64>,
    pub recent: Option<f64>,
    pub saturated: bool,
    /// One brief spell at its ceiling is no reason to migrate.
    pub is_often_saturated: bool,
    /// The load share, and how far off it may be.
    share: Option<(f64, f64)>,
}

impl<'a> Profile<'a> {
    /// `scale` is the CPU per pod at which the HPA acts, which tells what is too small to matter.
    pub fn new(container: &'a Container, question: &Question, scale: f64) -> Self {
        let series = question.history.sidecar(&container.name);
        let mut seen = series.map(|s| s.since(question.window_start())).unwrap_or_default();
        let ceiling = container.cpu_ceiling().map(|ceiling| ceiling as f64 * SATURATION);
        let limited = series.filter(|series| ceiling.is_some_and(|c| series.has_ceiling(c)));
        if limited.is_none() {
            seen.saturated = 0;
        }
        let recent = series.and_then(|series| series.recent(question.fresh_since()));
        let previous = question.previous.and_then(|previous| previous.sidecar(&container.name));
        // Once saturated, a single sample just under the ceiling does not end it.
        let lingers = previous.is_some_and(|previous| previous.saturated)
            && recent.zip(ceiling).is_some_and(|(recent, ceiling)| recent >= ceiling);
        let streak = limited.map_or(0, |series| series.streak().into());
        let is_lasting = streak >= question.samples_for(SATURATED_STREAK);

        let purpose = question.purpose_of(container);
        let fit = series.map(|series| series.relief).unwrap_or_default();
        let mut profile = Self {
            container,
            seen,
            pattern: Pattern::Unknown,
            purpose,
            runs_app_image: question.runs_app_image(container),
            relief: fit.relief(),
            relief_level: fit.level(),
            works_for_peers: fit.grows_with_replicas()
                && may_talk_to_peers(container)
                && !question.runs_app_image(container),
            app_target: question.app_target_of(container, &seen),
            latest: series.and_then(|series| series.latest(question.fresh_since())),
            recent,
            saturated: recent.is_some() && limited.is_some() && (is_lasting || lingers),
            is_often_saturated: seen.saturated >= question.samples_for(PATTERN_SAMPLES / 2),
            share: load_share(&seen),
        };
        let previous = previous.map_or(Pattern::Unknown, |previous| previous.pattern);
        profile.pattern = profile.classify(previous, question.min_duration(), scale);
        profile
    }

    fn classify(&self, previous: Pattern, min_duration: TimeDelta, scale: f64) -> Pattern {
        let seen = &self.seen;
        // Here and below, a pattern that holds has a lower bar than a new one.
        let mostly = if previous == Pattern::Saturated { 0.4 } else { 0.5 };
        let mostly_saturated =
            seen.saturated >= SATURATED_STREAK && seen.saturated_share() >= mostly;
        let undecided =
            if self.saturated || mostly_saturated { Pattern::Saturated } else { Pattern::Unknown };
        if seen.count() < PATTERN_SAMPLES || seen.duration() < min_duration {
            return undecided;
        }

        let idle_level = (IDLE * scale).min(self.ceiling().map_or(f64::MAX, |limit| limit / 4.0));
        let slack = if previous == Pattern::Idle { 1.5 } else { 1.0 };
        if self.high() < idle_level * slack && !self.saturated {
            return Pattern::Idle;
        }
        let (lowest, highest) = self.share_range().into_inner();
        if lowest > FOLLOWS_LOAD {
            return Pattern::FollowsLoad;
        }
        // A throttled proxy is flat too, but it gets to its limit when the app is busiest.
        let bar = if previous == Pattern::Independent { 3.0 } else { 1.0 };
        let busier = f64::from(seen.app_when_saturated) / seen.free.app_mean() - 1.0;
        let throttled_by_load = seen.saturated_share() > 0.05 * bar && busier > VARIED_LOAD * bar;
        let may_be_throttled = mostly_saturated || throttled_by_load;
        if !may_be_throttled && (highest < FOLLOWS_LOAD || self.moves_on_its_own()) {
            return Pattern::Independent;
        }
        match previous {
            Pattern::FollowsLoad if highest >= FOLLOWS_LOAD => previous,
            Pattern::Independent if !may_be_throttled => previous,
            _ => undecided,
        }
    }

    /// It swings several times as widely as the app, and not with it.
    fn moves_on_its_own(&self) -> bool {
        let all = self.seen.all();
        let app_swing = all.app_deviation() / all.app_mean();
        all.app_mean() >= RESOLUTION
            && all.deviation() / all.mean() > 0.25 + 3.0 * app_swing
            && all.correlation().is_none_or(|r| r < 0.5)
    }

    /// Noise in the app's samples makes any sidecar seem unrelated to it.
    fn may_be_noise(&self) -> bool {
        let free = self.seen.free;
        let swings = (free.deviation() / free.mean()) / (free.app_deviation() / free.app_mean());
        self.relief != Relief::Unrelieved && NOISE_LIKE_SWING.contains(&swings)
    }

    pub fn ceiling(&self) -> Option<f64> {
        self.container.cpu_ceiling().map(|ceiling| ceiling as f64)
    }

    /// The CPU from which it is short: an app's request, or just under a sidecar's ceiling.
    pub fn capacity(&self) -> Option<f64> {
        match self.app_target.and(self.container.nonzero_request(Resource::Cpu)) {
            Some(request) => Some(request as f64),
            None => self.ceiling().map(|ceiling| ceiling * SATURATION),
        }
    }

    /// Its busy level: the peak, unless that was a rare spike.
    pub fn high(&self) -> f64 {
        if self.is_often_saturated {
            return self.seen.peak.into();
        }
        let all = self.seen.all();
        (all.mean() + 3.0 * all.deviation()).min(self.seen.peak.into())
    }

    fn low(&self) -> f64 {
        let all = self.seen.all();
        (all.mean() - all.deviation()).max(self.seen.trough.into())
    }

    /// The load shares that the samples allow. Without evidence, that is all of them.
    pub fn share_range(&self) -> RangeInclusive<f64> {
        let (share, error) = self.share.unwrap_or((0.5, 0.5));
        let highest = if share < FOLLOWS_LOAD && self.may_be_noise() { 1.0 } else { share + error };
        (share - error).clamp(0.0, 1.0)..=highest.clamp(0.0, 1.0)
    }

    /// Its CPU as `base + slope × app`, at one end of the range of load shares.
    pub fn line(&self, steepest: bool) -> Line {
        let (lowest, highest) = self.share_range().into_inner();
        let seen = match self.pattern {
            Pattern::FollowsLoad => self.seen.free,
            // The app is hidden most while such a sidecar is quiet.
            pattern if pattern == Pattern::Independent || self.moves_on_its_own() => {
                return Line { base: self.low(), slope: 0.0 };
            }
            _ => self.seen.all(),
        };
        let share = if steepest { highest } else { lowest };
        let slope = share * seen.mean() / seen.app_mean().max(RESOLUTION);
        Line { base: (1.0 - share) * seen.mean(), slope }
    }

    /// Whether its known response to this much app CPU takes it anywhere near its limit.
    fn load_could_saturate(&self, app: f64) -> bool {
        self.pattern == Pattern::FollowsLoad
            && self.ceiling().is_some_and(|limit| self.line(true).at(app) > NEAR_LIMIT * limit)
    }

    /// It has often been at its limit, and load is not known to be the cause.
    pub fn may_spin(&self) -> bool {
        self.is_often_saturated && !self.load_could_saturate(self.seen.app_when_saturated.into())
    }

    /// `app_now` and `app_target` are the main app's.
    pub fn assessment(&self, app_now: Option<f64>, app_target: Option<f64>) -> SidecarAssessment {
        let (flattest, steepest, all) = (self.line(false), self.line(true), self.seen.all());
        let follows = self.pattern == Pattern::FollowsLoad;
        let expected = |app: f64| steepest.at(app) / NEAR_LIMIT;
        // A worker at rest is not relieved either, so that does not count once it has work.
        let is_busier =
            self.latest.is_some_and(|cpu| cpu > self.relief_level * ANOTHER_KIND_OF_WORK);
        let has_woken = self.purpose != Purpose::Helper
            && !self.works_for_peers
            && (is_busier || self.saturated);
        let relief = match self.relief {
            Relief::Unrelieved if has_woken => Relief::Unknown,
            relief => relief,
        };
        let guard = self.app_target.or(self.container.cpu_ceiling().map(guards::guard_target));
        let would_pass_guard = |(app, guard): (f64, u64)| steepest.at(app) > guard as f64;
        let is_never_fed = self.app_target.is_some()
            && self.capacity().is_some_and(|request| f64::from(self.seen.trough) > request)
            && !is_throttled(self.container, self.seen.peak.into());
        SidecarAssessment {
            name: self.container.name.clone(),
            purpose: self.purpose,
            runs_app_image: self.runs_app_image,
            has_port: !self.container.ports.is_empty(),
            correlation: if self.seen.count() > 2 { all.correlation() } else { None },
            pattern: self.pattern,
            relief,
            app_target: self.app_target,
            latest: self.latest,
            mean: self.recent,
            saturated: self.saturated,
            is_throttled: self.latest.is_some_and(|cpu| is_throttled(self.container, cpu)),
            is_never_fed,
            is_explained_by_load: follows
                && !is_never_fed
                && (self.purpose != Purpose::Helper || relief == Relief::Relieved)
                && self.latest.zip(app_now).is_some_and(|(cpu, app)| cpu < expected(app)),
            may_need_guard: relief == Relief::Unknown
                && matches!(self.pattern, Pattern::Unknown | Pattern::Saturated)
                && app_target.zip(guard).is_some_and(would_pass_guard),
            load_share: self.share.map(|(share, _)| share),
            base: if follows { flattest.base.midpoint(steepest.base) } else { all.mean() },
            slope: if follows { flattest.slope.midpoint(steepest.slope) } else { 0.0 },
            usual: all.mean(),
            deviation: all.deviation(),
            peak: self.seen.peak.into(),
            samples: self.seen.count(),
            duration: self.seen.duration(),
            saturated_share: self.seen.saturated_share(),
        }
    }
}

/// CPU per pod as a function of the app's.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Line {
    pub base: f64,
    pub slope: f64,
}

impl Line {
    pub fn at(self, app: f64) -> f64 {
        self.base + self.slope * app
    }
}

/// The regression slope × mean app CPU ÷ mean sidecar CPU, with two standard errors.
fn load_share(seen: &Bucket) -> Option<(f64, f64)> {
    let free = seen.free;
    let app_swing = free.app_deviation() / free.app_mean();
    if free.count < PATTERN_SAMPLES || free.app_mean() < RESOLUTION || app_swing < VARIED_LOAD {
        return None;
    }
    let spaced = seen.duration().as_seconds_f64() / INDEPENDENT_SPACING.as_seconds_f64();
    let independent = spaced.clamp(PATTERN_SAMPLES.into(), free.count.into());
    let Some(r) = free.correlation() else { return Some((0.0, 0.0)) };
    let relative_swing = free.deviation() / free.mean() / app_swing;
    let error = 2.0 * relative_swing * ((1.0 - r * r) / (independent - 2.0)).sqrt();
    relative_swing.is_finite().then_some((r * relative_swing, error))
}
