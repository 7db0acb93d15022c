//! `donate-api` is dead, is mended, scales, and is renamed under load.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use e2e::lab::{donate_api::*, *};
use serde_json::{Value, json};

use crate::heading;

/// The app's CPU request and limit, in millicores.
const REQUEST: f64 = 1000.0;
const LIMIT: f64 = 2000.0;
const TIME_TO_READ: Duration = Duration::from_secs(3);

pub async fn tell(ns: &Namespace) -> Result<()> {
    deploy(ns, 0).await?;
    ns.set_usage(NAME, "app", Usage::linear(0.0, 1.0).capped_at(LIMIT));
    ns.patch(HPA, NAME, json!({"spec": {"maxReplicas": 30}})).await?;
    let mut screen = Screen { ns, start: Instant::now(), load: LOAD };

    heading("1. Someone adds a log shipper without a CPU request. The HPA dies.");
    let hpa = ns
        .wait_until(HPA, NAME, "dead", |hpa| condition(hpa, "ScalingActive")["status"] == "False")
        .await?;
    screen.kubectl(&["get", "hpa"]).await?;
    quote(&condition(&hpa, "ScalingActive")["message"]);
    screen.follow_until(|view| view.replicas == 6).await?;

    heading("2. One label enrols the namespace. The operator mends the HPA.");
    screen.kubectl(&["label", "namespace", &ns.name, "sidecar-hpa.dev/mode=Repair"]).await?;
    screen.follow_until(|view| view.replicas > 6 && view.is_on_target()).await?;
    screen.kubectl(&["get", "saa"]).await?;
    quote(&condition(&ns.get(SAA, &enrolled(NAME)).await?, "Ready")["message"]);

    heading("3. A campaign brings 3.5 times the load, then passes.");
    for factor in [3.5, 1.0] {
        screen.set_load(factor);
        screen.follow_until(View::is_on_target).await?;
    }

    heading("4. A release renames the container app (░) to api (█). Midway, the load returns.");
    let set_pace = async |surge: u32| {
        let strategy = json!({"rollingUpdate": {"maxSurge": surge, "maxUnavailable": 0}});
        ns.patch(DEPLOYMENT, NAME, json!({"spec": {"minReadySeconds": 2, "strategy": strategy}}))
            .await
    };
    set_pace(1).await?;
    ns.rename_container(NAME, "app", "api").await?;
    screen.until(|view| view.renamed * 3 >= view.replicas).await?;
    screen.set_load(3.5);
    screen.until(View::is_on_target).await?;
    set_pace(4).await?;
    screen
        .follow_until(|view| {
            // The proxy has a limit, so it gets a guard once it has been seen to follow the load.
            let follows_api = ["api", "api+auth-proxy"].contains(&view.metrics.as_str());
            view.renamed == view.ready && follows_api && view.is_on_target()
        })
        .await?;

    heading("The HPA scaled through the rename and now follows api.");
    screen.kubectl(&["get", "hpa"]).await
}

fn quote(message: &Value) {
    let options = textwrap::Options::new(80)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .initial_indent("  > ")
        .subsequent_indent("  > ");
    println!("{}", textwrap::fill(message.as_str().unwrap_or_default(), options));
}

struct Screen<'a> {
    ns: &'a Namespace,
    start: Instant,
    load: f64,
}

#[derive(Debug, PartialEq)]
struct View {
    replicas: usize,
    ready: usize,
    renamed: usize,
    /// What the load asks of each app container, as a percentage of its request.
    demand: f64,
    /// What the HPA scales on.
    metrics: String,
}

impl View {
    fn is_on_target(&self) -> bool {
        // The HPA's 80% and its tolerance; rounding the replicas up can go a little lower.
        self.ready >= self.replicas && (68.0..=88.0).contains(&self.demand)
    }
}

impl Screen<'_> {
    fn set_load(&mut self, factor: f64) {
        self.load = LOAD * factor;
        self.ns.set_load(NAME, self.load);
    }

    async fn kubectl(&self, arguments: &[&str]) -> Result<()> {
        println!("  $ kubectl {}", arguments.join(" "));
        print!("{}", textwrap::indent(&self.ns.kubectl(arguments).await?, "  "));
        Ok(())
    }

    async fn follow_until(&self, is_done: impl Fn(&View) -> bool) -> Result<()> {
        self.until(is_done).await?;
        tokio::time::sleep(TIME_TO_READ).await;
        Ok(())
    }

    /// Prints a line when the view has changed, at most once a second.
    async fn until(&self, is_done: impl Fn(&View) -> bool) -> Result<()> {
        let mut shown: Option<(u64, View)> = None;
        wait_for("the demo's next step", async || {
            let (second, view) = (self.start.elapsed().as_secs(), self.look().await?);
            let (is_done, description) = (is_done(&view), format!("{view:?}"));
            if shown.as_ref().is_none_or(|(then, last)| *last != view && (is_done || *then < second)) {
                let View { ready, renamed, demand, metrics, .. } = &view;
                let pods = "█".repeat(*renamed) + &"░".repeat(ready - renamed);
                println!("  {second:>3}s {pods:<30} {ready:>2} pods  app {demand:>3.0}%  HPA on {metrics}");
                shown = Some((second, view));
            }
            ensure!(is_done, "last seen: {description}");
            Ok(())
        })
        .await
    }

    async fn look(&self) -> Result<View> {
        let hpa = self.ns.get(HPA, NAME).await?;
        let names = items(&hpa["spec"]["metrics"])
            .iter()
            .map(|metric| metric["containerResource"]["container"].as_str());
        let replicas = self.ns.replicas(NAME).await? as usize;
        let ready = Vec::from_iter(self.ns.pods(NAME).into_iter().filter(|pod| pod.takes_load()));
        Ok(View {
            replicas,
            ready: ready.len(),
            renamed: ready.iter().filter(|pod| pod.has_container("api")).count(),
            demand: 100.0 * self.load / ready.len() as f64 / REQUEST,
            metrics: Vec::from_iter(names.map(|name| name.unwrap_or("pod"))).join("+"),
        })
    }
}
