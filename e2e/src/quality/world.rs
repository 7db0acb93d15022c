//! One pod shape under one load, for a week that is observed and the next, which is scored.

use std::sync::LazyLock;

use sidecar_hpa::analysis::Sample;
use sidecar_hpa::analysis::replay::{SYNC_PERIOD, Score, Simulation, WantedCpu};
use sidecar_hpa::api::{Metric, Target, Time};
use sidecar_hpa::model::{Hpa, PodShape};

use super::shapes::{APP, Shape};
use super::traces::{Traffic, WEEK};

pub const TARGET: Target = Target::Utilization(75);
pub const MIN_REPLICAS: u32 = 2;
pub const MAX_REPLICAS: u32 = 60;
const FIRST_REPLICAS: u32 = 10;
const APP_NOISE: f64 = 0.02;
const SIDECAR_NOISE: f64 = 0.05;
/// The operator samples every 30 s.
const SYNCS_PER_SAMPLE: usize = 2;

/// Standard normal values for four containers over two weeks. Every rule meets the same ones.
static NOISE: LazyLock<Vec<[f64; 4]>> = LazyLock::new(|| {
    let mut rng = fastrand::Rng::with_seed(0);
    let mut normal = || (0..12).map(|_| rng.f64()).sum::<f64>() - 6.0;
    (0..2 * WEEK).map(|_| std::array::from_fn(|_| normal())).collect()
});

pub fn untouched() -> Vec<Metric> {
    vec![Metric::pod_cpu(TARGET)]
}

#[derive(Clone, Copy)]
pub enum Week {
    Observed,
    Scored,
}

pub struct World<'a> {
    pub shape: &'a Shape,
    pub pod: PodShape,
    pub traffic: &'a Traffic,
}

impl<'a> World<'a> {
    pub fn new(shape: &'a Shape, traffic: &'a Traffic) -> Self {
        Self { shape, pod: shape.pod(), traffic }
    }

    /// Each shape under each load.
    pub fn all(shapes: &'a [Shape], loads: &'a [Traffic]) -> Vec<Self> {
        let under_each_load = |shape| loads.iter().map(move |traffic| Self::new(shape, traffic));
        shapes.iter().flat_map(under_each_load).collect()
    }

    /// `on_sample` gets each sample with the replica count, and may change the metrics.
    pub fn run(
        &self,
        week: Week,
        mut metrics: Vec<Metric>,
        mut on_sample: impl FnMut(&Sample, u32, &mut Vec<Metric>),
    ) -> Score {
        let first_step = week as usize * WEEK;
        let start = Time::UNIX_EPOCH + SYNC_PERIOD * first_step as i32;
        let hpa = Hpa { min_replicas: MIN_REPLICAS, max_replicas: MAX_REPLICAS, ..Hpa::default() };
        let mut simulation = Simulation::new(&self.pod, APP, &hpa, FIRST_REPLICAS, start);
        let sidecars = self.pod.containers[1..].iter().map(|c| (c.name.clone(), 0.0)).collect();
        let mut sample = Sample { sidecars, ..Sample::default() };
        let mut demands = Vec::new();
        for (step, noise) in NOISE.iter().enumerate().skip(first_step).take(WEEK) {
            let pods = f64::from(simulation.ready());
            let (app, side) = (self.traffic.app.at(step) / pods, self.traffic.side.at(step) / pods);
            demands.clear();
            demands.push(WantedCpu { cpu: app * (1.0 + APP_NOISE * noise[0]), for_load: app });
            demands.extend(self.shape.sidecars.iter().zip(&noise[1..]).map(|(sidecar, noise)| {
                let burst = self.traffic.bursts.at(step + sidecar.burst_offset) / 100.0;
                let steady = sidecar.base + sidecar.slope * app + sidecar.own * side;
                let background = sidecar.burst * burst + sidecar.peers * pods;
                WantedCpu {
                    cpu: (steady + background) * (1.0 + SIDECAR_NOISE * noise),
                    for_load: if sidecar.serves_load() { steady } else { 0.0 },
                }
            }));
            if step % SYNCS_PER_SAMPLE == 0 {
                (sample.at, sample.pods) = (simulation.now, simulation.ready());
                let sidecars = sample.sidecars.iter_mut().map(|(_, cpu)| cpu);
                let slots = std::iter::once(&mut sample.app).chain(sidecars);
                slots.zip(simulation.usage(&demands)).for_each(|(slot, cpu)| *slot = cpu);
                on_sample(&sample, simulation.replicas(), &mut metrics);
            }
            simulation.step(&demands, &metrics);
        }
        simulation.score
    }
}
