//! Draws a scenario from a seed. It models production, and knows nothing of how the operator decides.

mod containers;
mod hpa;
mod load;
mod outside;
mod releases;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::rc::Rc;

use fastrand::Rng;
use sidecar_hpa::model::formula::Rules;

use super::program::{Program, ProgramId, Revision};
use super::scenario::{
    Action, END, Event, Load, MINUTE, START, Scenario, Tick, Timing, UserMetric,
};

const MAX_EVENTS: usize = 8;

/// A step that is taken when its time comes, on the workload as it is then.
type Step = Box<dyn FnOnce(&mut Generator)>;

/// The workload as its user has defined it by `now`, and the scenario up to then.
struct Generator {
    rng: Rng,
    rules: Rules,
    now: Tick,
    workload: &'static str,
    /// The CPU target that the pod was sized for, in percent.
    percent: u32,
    /// The millicores that the main app was sized for.
    size: f64,
    template: Revision,
    injected: Vec<Program>,
    manifest: Vec<UserMetric>,
    load: Vec<Load>,
    /// The factor by which steps have moved each stream so far.
    levels: [f64; 3],
    events: Vec<Event>,
    steps: BTreeMap<Tick, Vec<Step>>,
    programs_made: ProgramId,
    revisions_made: u32,
}

pub fn scenario(seed: u64) -> Scenario {
    let mut generator = Generator::new(seed);
    generator.draw_pod();
    generator.draw_manifest();
    let replicas = generator.between(2.0, 14.0);
    let hpa = generator.draw_bounds(replicas);
    generator.draw_load(replicas);
    let (revision, injected) = (Rc::new(generator.template.clone()), generator.injected.clone());
    let manifest = generator.manifest.clone();
    let timing = generator.draw_events();
    Scenario {
        seed,
        rules: generator.rules,
        workload: generator.workload,
        revision,
        injected,
        replicas: (replicas.ceil() as u32).max(hpa.min_replicas),
        hpa,
        manifest,
        timing,
        noise: generator.between(0.02, 0.12),
        load: generator.load,
        events: generator.events,
    }
}

/// A standard normal value, near enough.
pub fn normal(rng: &mut Rng) -> f64 {
    ((0..3).map(|_| rng.f64()).sum::<f64>() - 1.5) * 2.0
}

impl Generator {
    fn new(seed: u64) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            rules: [Rules::V1_32, Rules::V1_34, Rules::V1_35][(seed % 3) as usize],
            now: START,
            workload: "shop",
            percent: 0,
            size: 0.0,
            template: Revision::default(),
            injected: Vec::new(),
            manifest: Vec::new(),
            load: Vec::new(),
            levels: [1.0; 3],
            events: Vec::new(),
            steps: BTreeMap::new(),
            programs_made: 0,
            revisions_made: 0,
        }
    }

    /// Trouble comes in clusters, so two events in five closely follow the one before.
    fn draw_events(&mut self) -> Timing {
        let mut at = START;
        for index in 0..self.rng.usize(1..=MAX_EVENTS) {
            at = if index > 0 && self.chance(0.4) {
                at + self.rng.usize(0..=12 * MINUTE)
            } else {
                START + self.minutes(0..=330)
            };
            if self.chance(0.4) {
                self.schedule(at, Self::release);
            } else {
                self.schedule(at, Self::outside_event);
            }
        }
        while let Some((at, steps)) = self.steps.pop_first() {
            self.now = at;
            steps.into_iter().for_each(|step| step(self));
        }
        let first_event = self.events.first().map_or(START, |event| event.at);
        let (in_an_event, any_time) = (first_event + MINUTE, START + self.minutes(0..=180));
        Timing {
            pod_start: self.rng.usize(2..=8),
            scrape_interval: self.weighted(&[(5, 1), (2, 2), (3, 4)]),
            write_lag: self.weighted(&[(6, 0), (3, 1), (1, 3)]),
            operator_installed: self.weighted(&[(8, START), (1, in_an_event), (1, any_time)]),
        }
    }

    fn schedule(&mut self, at: Tick, step: impl FnOnce(&mut Self) + 'static) {
        if at < END {
            self.steps.entry(at).or_default().push(Box::new(step));
        }
    }

    fn emit(&mut self, text: impl Into<String>, action: Action) -> &mut Event {
        let event = Event { at: self.now, text: text.into(), action, needs_new_verdict: false };
        self.events.push_mut(event)
    }

    fn programs(&self) -> impl Iterator<Item = &Program> + Clone {
        self.template.programs.iter().chain(&self.injected)
    }

    fn app(&mut self) -> &mut Program {
        &mut self.template.programs[0]
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.rng.f64() < probability
    }

    /// Evenly spread on a logarithmic scale.
    fn between(&mut self, low: f64, high: f64) -> f64 {
        low * (high / low).powf(self.rng.f64())
    }

    fn minutes(&mut self, range: RangeInclusive<usize>) -> Tick {
        self.rng.usize(range.start() * MINUTE..=range.end() * MINUTE)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn weighted<T: Copy>(&mut self, choices: &[(u32, T)]) -> T {
        let mut draw = self.rng.u32(..choices.iter().map(|(weight, _)| weight).sum::<u32>());
        for &(weight, choice) in choices {
            match draw.checked_sub(weight) {
                Some(rest) => draw = rest,
                None => return choice,
            }
        }
        unreachable!("the draw is below the sum of the weights")
    }

    /// The position of one of the template's programs that fit.
    fn pick_position(&mut self, fits: impl Fn(&Program) -> bool) -> Option<usize> {
        let programs = self.template.programs.iter().enumerate();
        let positions: Vec<_> = programs.filter(|(_, p)| fits(p)).map(|(at, _)| at).collect();
        self.rng.choice(positions)
    }

    /// One of these names that no container has.
    fn free_name(&mut self, names: &[&'static str]) -> Option<&'static str> {
        let is_free = |name: &&str| self.programs().all(|program| program.container.name != *name);
        let free: Vec<_> = names.iter().copied().filter(is_free).collect();
        self.rng.choice(free)
    }
}
