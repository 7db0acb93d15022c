//! The apps and sidecars that pods are made of.

use sidecar_hpa::model::Container;
use sidecar_hpa::model::formula::Rules;

use super::Generator;
use crate::twins::program::{FRONT_TRAFFIC, JOBS, MAX_CONTAINERS, Program, REQUESTS};

pub const APP_NAMES: [&str; 7] = ["shop", "app", "main", "server", "web", "api", "backend"];

const APP_IMAGE: &str = "registry.example/shop";
const APP_PORT: u16 = 8080;
/// 512 MiB, in thousandths of a byte.
const MEMORY_REQUEST: u64 = (512 << 20) * 1000;

impl Generator {
    pub(super) fn draw_pod(&mut self) {
        let (low, usual, high) =
            (self.rng.u32(6..=9), self.rng.u32(10..=17), self.rng.u32(18..=24));
        self.percent = 5 * self.weighted(&[(12, low), (80, usual), (8, high)]);
        self.size =
            self.weighted(&[(1, 100), (3, 250), (4, 500), (5, 1000), (2, 2000), (1, 4000)]).into();
        let add_apps = self.weighted::<fn(&mut Self)>(&[
            (60, Self::add_app),
            (12, Self::add_web_and_worker),
            (10, Self::add_php_and_nginx),
            (9, Self::add_gateway),
            (6, Self::add_app_with_tiny_request),
            (3, Self::add_app_without_request),
        ]);
        add_apps(self);
        if self.chance(0.45) {
            self.add_mesh();
        }
        let is_alone = self.programs().count() == 1;
        for _ in 0..self.weighted(&[(if is_alone { 1 } else { 10 }, 0), (8, 1), (3, 2), (1, 3)]) {
            self.add_sidecar();
        }
        if self.chance(0.07) {
            self.move_to_pod_level();
        }
    }

    pub(super) fn program(&mut self, name: &str, repository: &str, ports: &[u16]) -> Program {
        self.programs_made += 1;
        let container = Container {
            name: name.into(),
            repository: repository.into(),
            ports: ports.into(),
            memory_request: Some(MEMORY_REQUEST),
            ..Container::default()
        };
        let memory = (MEMORY_REQUEST as f64 * self.between(0.1, 0.5)) as u64;
        Program { id: self.programs_made, container, memory, ..Program::default() }
    }

    /// Room is kept for a mesh proxy.
    pub(super) fn has_room(&self) -> bool {
        self.template.programs.len() + 2 < MAX_CONTAINERS
    }

    /// Makes it an app that requests `size`, and is at its target with one unit of `stream`.
    fn sized_app(&mut self, mut app: Program, size: f64, stream: usize) -> Program {
        let target = size * f64::from(self.percent) / 100.0;
        let (light, heavy) = (self.between(0.005, 0.06), self.between(0.15, 0.6));
        app.is_app = true;
        app.resting = target * self.weighted(&[(85, light), (15, heavy)]);
        app.cost[stream] = target - app.resting;
        app.starting = size * self.between(0.1, 1.5);
        app.container.cpu_request = Some(size as u64);
        // A user who has tried their HPA has left it room to see a reading above its target.
        let lowest = size.max(target * 1.17);
        let roomy = lowest * self.between(1.3, 4.0);
        let limit = self.weighted(&[(45, None), (20, Some(lowest)), (35, Some(roomy))]);
        app.container.cpu_limit = limit.map(|limit| limit as u64);
        if lowest <= 1000.0 && self.chance(0.2) {
            app.hidden_threads = Some(1);
        }
        app
    }

    fn add_main_app(&mut self, name: &str, repository: &str, port: u16) {
        let app = self.program(name, repository, &[port]);
        let app = self.sized_app(app, self.size, REQUESTS);
        self.template.programs.push(app);
    }

    fn add_app(&mut self) {
        let name = self.pick(&APP_NAMES);
        self.add_main_app(name, APP_IMAGE, APP_PORT);
    }

    fn add_web_and_worker(&mut self) {
        self.add_app();
        let size = self.size * self.pick(&[0.5, 1.0, 1.0, 2.0]);
        let worker = self.program("worker", APP_IMAGE, &[]);
        let worker = self.sized_app(worker, size, JOBS);
        self.template.programs.push(worker);
    }

    fn add_php_and_nginx(&mut self) {
        self.workload = self.pick(&["shop", "nginx"]);
        self.add_main_app("php-fpm", APP_IMAGE, 9000);
        let size = self.size * self.pick(&[0.1, 0.25, 0.5, 1.0]);
        let nginx = self.program("nginx", "nginx", &[80]);
        let mut nginx = self.sized_app(nginx, size, REQUESTS);
        let share = self.between(0.02, 0.8).min(0.3 * self.size / size);
        nginx.scale_cost(share);
        nginx.resting *= share;
        self.template.programs.push(nginx);
        if self.chance(0.2) {
            self.drop_app_resources();
        }
    }

    /// The app has a name that is usually a sidecar's.
    fn add_gateway(&mut self) {
        let name = self.pick(&["envoy", "fluentd", "otel-collector", "oauth2-proxy"]);
        self.workload = self.weighted(&[(7, name), (3, "gateway")]);
        self.add_main_app(name, name, APP_PORT);
        let name = self.pick(&["configmap-reload", "watcher", "config-reloader"]);
        let mut helper = self.program(name, name, &[]);
        helper.container.cpu_request = Some(self.pick(&[10, 10, 50, 100]));
        helper.resting = self.between(0.5, 4.0);
        self.template.programs.push(helper);
    }

    fn add_app_with_tiny_request(&mut self) {
        self.size = self.between(60.0, 250.0);
        self.add_app();
        let resting = self.between(11.0, 30.0);
        let app = self.app();
        (app.container.cpu_request, app.resting) = (Some(10), resting);
    }

    fn add_app_without_request(&mut self) {
        self.add_app();
        self.drop_app_resources();
    }

    /// Only its worker processes bound the app then.
    fn drop_app_resources(&mut self) {
        let threads = (self.size * 1.5 / 1000.0).ceil() as u32;
        let app = self.app();
        (app.container.cpu_request, app.container.cpu_limit) = (None, None);
        app.hidden_threads = Some(threads);
    }

    /// Pod-level resources came with Kubernetes 1.34.
    pub(super) fn move_to_pod_level(&mut self) -> Option<String> {
        if self.rules == Rules::V1_32 || self.template.pod_request.is_some() {
            return None;
        }
        let unstated = if self.app().container.cpu_request.is_none() { self.size } else { 0.0 };
        let requests = self.programs().filter_map(|program| program.container.cpu_request);
        self.template.pod_request = Some(requests.sum::<u64>() + unstated as u64);
        if self.chance(0.7) {
            for Program { container, .. } in &mut self.template.programs {
                (container.cpu_request, container.cpu_limit) = (None, None);
            }
        }
        Some("pod-level resources".into())
    }

    /// A proxy's CPU for one unit of requests.
    fn proxy_cost(&mut self, lowest_share: f64, highest_share: f64) -> f64 {
        self.app().total_cost() * self.between(lowest_share, highest_share)
    }

    pub(super) fn add_mesh(&mut self) {
        let name = self.weighted(&[
            (5, "istio-proxy"),
            (3, "linkerd-proxy"),
            (1, "consul-dataplane"),
            (1, "mesh-proxy"),
        ]);
        let mut proxy = self.program(name, name, &[15090]);
        proxy.resting = self.between(1.0, 20.0);
        proxy.cost[REQUESTS] = self.proxy_cost(0.03, 0.9);
        let (native, has_defaults) = (self.chance(0.3), self.chance(0.6));
        let container = &mut proxy.container;
        container.native = native;
        match name {
            "linkerd-proxy" => container.threads = Some(1),
            "consul-dataplane" => container.threads = Some(2),
            "istio-proxy" => (container.cpu_request, container.cpu_limit) = (Some(100), Some(2000)),
            _ => {}
        }
        if !has_defaults || name == "mesh-proxy" {
            self.draw_resources(&mut proxy);
        }
        self.injected.push(proxy);
    }

    pub(super) fn add_sidecar(&mut self) -> Option<String> {
        type Behave = fn(&mut Generator, &mut Program);
        let (names, behave) = self.weighted::<(&[&'static str], Behave)>(&[
            (22, (&["envoy", "cloud-sql-proxy", "oauth2-proxy", "pgbouncer", "tls"], Self::proxy)),
            (12, (&["varnish", "haproxy", "cache"], Self::front)),
            (24, (&["fluent-bit", "filebeat", "vector", "logs"], Self::bursting_shipper)),
            (5, (&["fluentd", "promtail", "shipper"], Self::spinning_shipper)),
            (27, (&["vault-agent", "jaeger-agent", "metrics-exporter", "agent"], Self::idle_agent)),
            (10, (&["consul-agent", "gossip"], Self::gossip_agent)),
        ]);
        let name = self.free_name(names)?;
        if !self.has_room() {
            return None;
        }
        let mut sidecar = self.program(name, name, &[]);
        behave(self, &mut sidecar);
        sidecar.container.native = self.chance(0.15);
        self.template.programs.push(sidecar);
        Some(format!("add {name}"))
    }

    fn proxy(&mut self, proxy: &mut Program) {
        proxy.container.ports = vec![8400 + u16::from(proxy.id)];
        proxy.resting = self.between(1.0, 20.0);
        proxy.cost[REQUESTS] = self.proxy_cost(0.03, 0.9);
        self.draw_resources(proxy);
    }

    fn front(&mut self, front: &mut Program) {
        front.container.ports = vec![8400 + u16::from(front.id)];
        front.resting = self.between(1.0, 20.0);
        front.cost[REQUESTS] = self.proxy_cost(0.03, 0.2);
        front.cost[FRONT_TRAFFIC] = self.proxy_cost(0.15, 1.0);
        self.draw_resources(front);
    }

    pub(super) fn bursting_shipper(&mut self, shipper: &mut Program) {
        shipper.resting = self.between(3.0, 40.0);
        shipper.burst = self.between(100.0, 900.0).min(self.size * 1.5);
        self.draw_resources(shipper);
    }

    fn spinning_shipper(&mut self, shipper: &mut Program) {
        let limit = self.pick(&[100, 200, 500]);
        shipper.container.cpu_request = Some(limit / self.pick(&[1, 2, 5]));
        shipper.container.cpu_limit = Some(limit);
        shipper.resting = limit as f64 * 1.2;
    }

    pub(super) fn idle_agent(&mut self, agent: &mut Program) {
        agent.resting = self.between(1.0, 30.0);
        self.draw_resources(agent);
    }

    fn gossip_agent(&mut self, agent: &mut Program) {
        agent.container.ports = vec![7900 + u16::from(agent.id)];
        agent.resting = self.between(5.0, 60.0);
        agent.per_peer = self.between(1.0, 15.0).min(self.size / 40.0);
        self.draw_resources(agent);
    }

    /// A sidecar's resources are usually copied from somewhere, with no regard to what it uses. But
    /// its limit lets it serve the load with at most two and a half times the app's replicas.
    fn draw_resources(&mut self, sidecar: &mut Program) {
        let request = self.weighted(&[(1, 10), (3, 50), (6, 100), (4, 250), (3, 500), (1, 1000)]);
        let request = f64::from(request).min(self.size * 2.0);
        let lowest = sidecar.resting * 2.0 + sidecar.total_cost() / 2.0;
        let limit = (request * self.pick(&[1.0, 2.0, 2.0, 4.0, 10.0])).max(lowest);
        let (request, limit) = (Some(request as u64), Some(limit.ceil() as u64));
        (sidecar.container.cpu_request, sidecar.container.cpu_limit) =
            self.weighted(&[(65, (request, limit)), (27, (request, None)), (8, (None, None))]);
    }
}
