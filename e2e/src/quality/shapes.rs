//! The pods under test: an app with a request of one core, and sidecars whose true behaviour is known.

use fastrand::Rng;
use sidecar_hpa::model::{Container, PodShape};

use super::traces::{PEAK, WEEK};
use super::world::MAX_REPLICAS;

pub const APP: &str = "app";
pub const APP_REQUEST: f64 = 1000.0;

#[derive(Clone, Debug)]
pub struct Shape {
    pub name: String,
    pub sidecars: Vec<Sidecar>,
}

/// It wants `base + slope × the app's CPU + own × the side traffic ÷ pods + peers × pods + burst ×
/// the burst trace`, in millicores.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sidecar {
    pub request: Option<u64>,
    pub limit: Option<u64>,
    pub base: f64,
    pub slope: f64,
    pub own: f64,
    pub peers: f64,
    pub burst: f64,
    /// Where in the burst trace its week begins.
    pub burst_offset: usize,
}

impl Sidecar {
    /// Whether more replicas relieve it.
    pub fn serves_load(&self) -> bool {
        self.slope > 0.0 || self.own > 0.0
    }

    /// Whether the app's CPU and the burst trace tell all that it does.
    pub fn is_independent_of_replicas(&self) -> bool {
        self.own == 0.0 && self.peers == 0.0
    }
}

impl Shape {
    pub fn pod(&self) -> PodShape {
        let app = Container {
            name: APP.into(),
            cpu_request: Some(APP_REQUEST as u64),
            ..Container::default()
        };
        let sidecars = self.sidecars.iter().enumerate().map(|(index, sidecar)| Container {
            name: format!("sidecar-{index}"),
            cpu_request: sidecar.request,
            cpu_limit: sidecar.limit,
            ..Container::default()
        });
        std::iter::once(app).chain(sidecars).collect()
    }
}

pub fn table() -> Vec<Shape> {
    let sidecar = |request, limit, base, slope| Sidecar {
        request: Some(request),
        limit: Some(limit),
        base,
        slope,
        ..Sidecar::default()
    };
    let logs = Sidecar { burst: 480.0, ..sidecar(100, 500, 20.0, 0.0) };
    let shapes = [
        ("proxy sized right", vec![sidecar(300, 1000, 2.0, 0.29)]),
        ("proxy, oversized request", vec![sidecar(400, 1000, 2.0, 0.07)]),
        ("proxy, no request", vec![Sidecar { base: 2.0, slope: 0.27, ..Sidecar::default() }]),
        ("hot proxy, small request", vec![sidecar(100, 2000, 2.0, 0.9)]),
        ("idle agent", vec![sidecar(250, 500, 3.0, 0.0)]),
        ("bursty logs", vec![logs]),
        (
            "tight proxy + idle agent",
            vec![sidecar(200, 250, 2.0, 0.4), sidecar(500, 500, 3.0, 0.0)],
        ),
        ("proxy + bursty logs", vec![sidecar(300, 500, 2.0, 0.065), logs]),
        ("front with its own traffic", vec![Sidecar { own: 0.4, ..sidecar(300, 600, 2.0, 0.05) }]),
        ("gossip agent", vec![Sidecar { peers: 12.0, ..sidecar(250, 300, 20.0, 0.0) }]),
    ];
    shapes.map(|(name, sidecars)| Shape { name: name.into(), sidecars }).into()
}

pub fn random(count: usize, seed: u64) -> Vec<Shape> {
    let mut rng = Rng::with_seed(seed);
    let shape = |index| {
        let sidecars = (0..rng.usize(1..=3)).map(|_| random_sidecar(&mut rng)).collect();
        Shape { name: format!("random {index}"), sidecars }
    };
    (0..count).map(shape).collect()
}

/// Of twelve, four are proxies, three idle agents and two bursty. One is a front with its own
/// traffic, one works more the more replicas there are, and one spins at its limit.
fn random_sidecar(rng: &mut Rng) -> Sidecar {
    let (kind, resources, burst_offset) = (rng.u8(..12), rng.u8(..10), rng.usize(..WEEK));
    let mut between = |low: f64, high: f64| low * (high / low).powf(rng.f64());
    let request = between(50.0, 1000.0);
    let mut limit = request * between(1.0, 5.0);
    let mut sidecar = Sidecar { burst_offset, ..Sidecar::default() };
    let Sidecar { base, slope, own, peers, burst, .. } = &mut sidecar;
    match kind {
        0..4 => (*base, *slope) = (between(1.0, 30.0), between(0.03, 0.9)),
        4..7 => *base = between(1.0, 50.0),
        7..9 => (*base, *burst) = (between(5.0, 40.0), between(100.0, 900.0)),
        9 => (*base, *slope, *own) = (between(1.0, 30.0), between(0.02, 0.2), between(0.1, 0.8)),
        10 => (*base, *peers) = (between(5.0, 50.0), between(2.0, 20.0)),
        _ => {
            limit = limit.min(500.0);
            *base = limit * 1.2;
        }
    }
    if kind < 11 {
        // A proxy's limit lets it serve the peak at maxReplicas, or no rule could feed it.
        limit = limit.max((*base + (*slope + *own) * PEAK / f64::from(MAX_REPLICAS)) * 1.4);
    }
    Sidecar {
        request: (resources > 0).then_some(request.min(limit) as u64),
        limit: (resources > 2).then_some(limit as u64),
        ..sidecar
    }
}
