//! Reading the past from a real Prometheus.

use std::future::pending;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use axum::http::{HeaderMap, StatusCode};
use axum::{Json, Router, routing::post, serve::Listener};
use chrono::{TimeDelta, Timelike, Utc};
use e2e::lab::*;
use e2e::prometheus::{REVISION_HASH, Readings, Recording, Server, args, pod_name, workload};
use rcgen::{BasicConstraints, CertificateParams, CertifiedKey, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use sidecar_hpa::analysis::Sample;
use sidecar_hpa::api::Time;
use sidecar_hpa::cluster::prometheus::{Error, Prometheus};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::harness::{Test, test};

pub const TOKEN: &str = "test-token-do-not-print";
const WINDOW: TimeDelta = TimeDelta::hours(1);

pub fn tests() -> Vec<Test> {
    vec![
        test!(only_the_workloads_own_pods_count),
        test!(pods_and_their_cpu_belong_to_one_instant),
        test!(a_proxy_still_follows_its_app_without_cadvisors_timestamps),
        test!(a_partial_answer_is_never_used),
        test!(a_self_signed_certificate_is_trusted_for_its_own_host_and_time),
        test!(a_days_history_puts_sizes_in_the_status),
        test!(clusters_are_picked_and_never_merged),
        test!(credentials_are_sent_and_never_repeated),
        test!(each_failure_names_its_cause),
    ]
}

/// On a whole minute, so that scrapes and query steps fall on the same instants in every run.
fn this_minute() -> Time {
    Utc::now().with_second(0).and_then(|now| now.with_nanosecond(0)).expect("a valid time")
}

/// A scrape every 30 s, between so many minutes ago.
fn scrapes(now: Time, from: i64, to: i64) -> impl Iterator<Item = Time> {
    (to * 2..=from * 2).rev().map(move |half_minutes| now - TimeDelta::seconds(30 * half_minutes))
}

fn client(flags: &[&str]) -> Result<Prometheus> {
    Prometheus::new(&args(flags)?)?.context("no URL")
}

async fn read(prometheus: &Prometheus, name: &str, now: Time) -> Result<Vec<Sample>, Error> {
    prometheus.samples(&workload("Deployment", "shop", name), &["app".into()], WINDOW, now).await
}

/// The different samples in order, as `pods × app + sidecars`.
fn summary(samples: &[Sample]) -> Vec<String> {
    let describe = |Sample { pods, app, sidecars, .. }: &Sample| {
        let sidecars = sidecars.iter().map(|(name, cpu)| format!(" + {name} {cpu:.0}"));
        format!("{pods} × {app:.0}{}", sidecars.collect::<String>())
    };
    let mut lines: Vec<_> = samples.iter().map(describe).collect();
    lines.dedup();
    lines
}

async fn only_the_workloads_own_pods_count(_: &Namespace) -> Result<()> {
    let (now, mut recording) = (this_minute(), Recording::new("shop"));
    let (ours, theirs) = ([("app", 500.0), ("proxy", 100.0)], [("app", 9000.0), ("proxy", 9000.0)]);
    let [long, longer] = ["a", "b"].map(|end| "x".repeat(58) + end);
    let (half_cut, unowned) = ("y".repeat(50), "z".repeat(60));
    for at in scrapes(now, 70, 0) {
        for job in [r#"job="kubelet","#, r#"job="cadvisor","#] {
            recording.scrape(at, &pod_name("web", 1), job, &ours);
        }
        recording.scrape(at, &pod_name("web-admin", 1), "", &theirs);
        recording.scrape(at, "web-0", "", &[("app", 40.0)]);
        // Only its owner tells this pod from the Deployment's.
        recording.scrape(at, "web-28467895-bcdfg", "", &theirs);
        recording.owner(at, "web-28467895-bcdfg", "Job", "web-28467895");
        for (number, name, usage) in [(1, &long, ours), (2, &longer, theirs)] {
            let pod = pod_name(name, number);
            recording.scrape(at, &pod, "", &usage);
            recording.owner(at, &pod, "ReplicaSet", &format!("{name}-{REVISION_HASH}"));
        }
        recording.scrape(at, &pod_name(&half_cut, 1), "", &ours);
        recording.scrape(at, &pod_name(&unowned, 1), "", &ours);
        recording.scrape(at, &pod_name("web.v1", 1), "", &ours);
        recording.scrape(at, &pod_name("webxv1", 1), "", &theirs);
        if at.minute().is_multiple_of(5) && at.second() == 0 {
            recording.scrape(at, &pod_name("rarely-scraped", 1), "", &ours);
        }
    }
    // A pod that is gone, from before a rename.
    for at in scrapes(now, 70, 30) {
        recording.scrape(at, &pod_name("web", 2), "", &[("old", 700.0), ("proxy", 200.0)]);
    }
    // A pod that is still starting.
    for at in scrapes(now, 1, 0) {
        recording.scrape(at, &pod_name("web", 3), "", &theirs);
    }
    let server = Server::start(&recording).await?;
    let prometheus = client(&["--prometheus-url", &server.url])?;

    let (web, names) = (workload("Deployment", "shop", "web"), ["app".into(), "old".into()]);
    let samples = prometheus.samples(&web, &names, WINDOW, now).await?;
    assert_eq!((samples[0].at, samples[samples.len() - 1].at), (now - WINDOW, now));
    let (both, one) = ("2 × 600 + proxy 150", "1 × 500 + proxy 100");
    assert_eq!(summary(&samples), [both, one, "2 × 500 + proxy 100"]);

    for name in [&long, &half_cut, "web.v1"] {
        assert_eq!(summary(&read(&prometheus, name, now).await?), [one], "{name}");
    }
    assert_eq!(summary(&read(&prometheus, "rarely-scraped", now).await?), [one]);
    let refusal = read(&prometheus, &unowned, now).await.unwrap_err().to_string();
    assert!(refusal.contains("kube-state-metrics is needed"), "{refusal}");

    let set = workload("StatefulSet", "shop", "web");
    assert_eq!(summary(&prometheus.samples(&set, &names, WINDOW, now).await?), ["1 × 40"]);
    let elsewhere = workload("Deployment", "other", "web");
    let empty = prometheus.samples(&elsewhere, &names, WINDOW, now).await;
    std::assert_matches!(empty, Err(Error::Empty { .. }));

    // At the step of the other windows, this one would pass Prometheus's limit on points.
    let month = prometheus.samples(&web, &names[..1], TimeDelta::days(45), now).await?;
    assert!(
        month.len() >= 2 && month.iter().all(|sample| sample.app.round() == 500.0),
        "{month:?}"
    );
    Ok(())
}

async fn pods_and_their_cpu_belong_to_one_instant(_: &Namespace) -> Result<()> {
    let now = this_minute();
    // Replicas jump to 6 and fall to 3 by ones, each time at another point of a five-minute step.
    let pods_at = |at: Time| 3 + ((now - at).num_seconds() / 1230 % 4) as u32;
    for readings in [Readings::Timestamped, Readings::Untimestamped] {
        let mut recording = Recording::with_readings("shop", readings);
        for at in scrapes(now, 12 * 60, 0) {
            let (pods, cycle) = (pods_at(at), (now - at).num_seconds() as u32 / (4 * 1230));
            let app = 6000.0 / f64::from(pods);
            for pod in 0..pods {
                let name = pod_name("web", if pod < 3 { pod } else { 10 * cycle + pod });
                // One pod's scrapes fail for a while, which is no scale-down.
                if pod > 0 || !(99..=102).contains(&(now - at).num_minutes()) {
                    recording.scrape(at, &name, "", &[("app", app), ("agent", 100.0)]);
                }
            }
        }
        let server = Server::start(&recording).await?;
        let (prometheus, web) =
            (client(&["--prometheus-url", &server.url])?, workload("Deployment", "shop", "web"));
        let samples = prometheus.samples(&web, &["app".into()], TimeDelta::days(7), now).await?;

        assert!(samples.len() > 90, "{readings:?}: {}", samples.len());
        for Sample { at, pods, .. } in &samples {
            // No reading can tell within a scrape or two of a change.
            let lately = [0, 60].map(|seconds| pods_at(*at - TimeDelta::seconds(seconds)));
            assert!(lately.contains(pods), "{readings:?}: {pods} pods at {at}, not {lately:?}");
        }
        let is_off = |s: &&Sample| (s.app * f64::from(s.pods) / 6000.0 - 1.0).abs() > 0.06;
        let off = Vec::from_iter(samples.iter().filter(is_off));
        assert!(off.len() * 15 < samples.len(), "{readings:?}: {off:?}");
    }
    Ok(())
}

async fn a_proxy_still_follows_its_app_without_cadvisors_timestamps(_: &Namespace) -> Result<()> {
    let now = this_minute();
    let mut recording = Recording::with_readings("shop", Readings::Untimestamped);
    for (number, at) in scrapes(now, 24 * 60, 0).enumerate() {
        let app = 700.0 * (1.0 + 0.05 * (number as f64 / 100.0).sin());
        for pod in 0..4 {
            recording.scrape(at, &pod_name("web", pod), "", &[("app", app), ("proxy", 0.3 * app)]);
        }
    }
    let server = Server::start(&recording).await?;
    let (prometheus, web) =
        (client(&["--prometheus-url", &server.url])?, workload("Deployment", "shop", "web"));
    let samples = prometheus.samples(&web, &["app".into()], TimeDelta::days(7), now).await?;

    // Between two readings, the noise alone would be 10% and leave a slope near zero.
    let sum = |term: fn(f64, f64) -> f64| -> f64 {
        samples.iter().map(|s| term(s.app / 700.0 - 1.0, s.sidecars[0].1 / 210.0 - 1.0)).sum()
    };
    let (slope, noise) = (sum(|a, p| a * p) / sum(|a, _| a * a), sum(|a, p| (a - p).powi(2)));
    let noise = (noise / samples.len() as f64).sqrt();
    assert!(samples.len() > 280 && slope > 0.8 && noise < 0.025, "{slope}, {noise}");
    Ok(())
}

async fn a_partial_answer_is_never_used(_: &Namespace) -> Result<()> {
    let (now, mut recording) = (this_minute(), Recording::new("shop"));
    scrapes(now, 10, 0)
        .for_each(|at| recording.scrape(at, &pod_name("web", 1), "", &[("app", 70.0)]));
    let server = Server::start(&recording).await?;

    // It passes on Prometheus's answers, and adds fields to those that hold the CPU.
    let added = Arc::new(Mutex::new(json!({})));
    let (fields, upstream) = (added.clone(), server.url.clone());
    let gateway = move |body: String| async move {
        let is_cpu = body.contains("irate");
        let reply: Value = serde_json::from_str(&forward(&upstream, body).await).unwrap();
        Json(if is_cpu { reply.with(fields.lock().unwrap().clone()) } else { reply })
    };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let prometheus = client(&["--prometheus-url", &format!("http://{}", listener.local_addr()?)])?;
    let mut servers = JoinSet::new();
    let routes = Router::new().route("/api/v1/query_range", post(gateway));
    servers.spawn(axum::serve(listener, routes).into_future());

    let remark = "PromQL info: metric might not be a counter";
    for (fields, cause) in [
        (json!({"warnings": [remark, "receive series from store-1: EOF"]}), "store-1: EOF"),
        (json!({"isPartial": true}), "some of its storage did not answer"),
    ] {
        *added.lock().unwrap() = fields;
        let error = read(&prometheus, "web", now).await.unwrap_err();
        assert!(error.reason() == "PartialData" && error.to_string().contains(cause), "{error}");
    }
    *added.lock().unwrap() = json!({"warnings": [remark], "isPartial": false});
    assert_eq!(summary(&read(&prometheus, "web", now).await?), ["1 × 70"]);
    Ok(())
}

/// Prometheus's answer to a range query.
async fn forward(url: &str, form: String) -> String {
    let request =
        http_client().no_proxy().build().unwrap().post(format!("{url}/api/v1/query_range"));
    let request = request.header("content-type", "application/x-www-form-urlencoded");
    request.body(form).send().await.unwrap().text().await.unwrap()
}

async fn a_self_signed_certificate_is_trusted_for_its_own_host_and_time(
    ns: &Namespace,
) -> Result<()> {
    let identity = |is_ca: bool, names: &[&str], common_name: &str, expires: i32| {
        let mut params =
            CertificateParams::new(Vec::from_iter(names.iter().map(|n| n.to_string())))?;
        params.is_ca =
            if is_ca { IsCa::Ca(BasicConstraints::Unconstrained) } else { IsCa::ExplicitNoCa };
        params.distinguished_name.push(DnType::CommonName, common_name);
        params.not_after = rcgen::date_time_ymd(expires, 1, 1);
        let signing_key = KeyPair::generate()?;
        anyhow::Ok(CertifiedKey { cert: params.self_signed(&signing_key)?, signing_key })
    };
    let mut servers = JoinSet::new();
    let mut is_accepted = async |served: &CertifiedKey<KeyPair>,
                                 trusted: &CertifiedKey<KeyPair>| {
        let listener = TlsListener::bind(served).await?;
        let url = format!("https://{}", listener.local_addr()?);
        servers.spawn(axum::serve(listener, Router::new()).into_future());
        let ca_file = ns.write_file("ca.pem", trusted.cert.pem())?.display().to_string();
        let prometheus = client(&["--prometheus-url", &url, "--prometheus-ca-file", &ca_file])?;
        match read(&prometheus, "web", this_minute()).await {
            Err(Error::Refused { status: StatusCode::NOT_FOUND, .. }) => Ok(true),
            Err(Error::Unreachable { cause, .. }) if cause.contains("certificate") => Ok(false),
            other => anyhow::bail!("{other:?}"),
        }
    };
    drop(http_client());
    let (host, later) = ("127.0.0.1", 3000);
    for is_ca in [true, false] {
        for (names, common_name, expires, accepted) in [
            (&[host][..], "prometheus", later, true),
            (&[], host, later, true),
            (&[], "127.0.0.11", later, false),
            (&["prometheus.example"], host, later, false),
            (&[host], host, 2020, false),
        ] {
            let own = identity(is_ca, names, common_name, expires)?;
            assert_eq!(is_accepted(&own, &own).await?, accepted, "{is_ca} {names:?} {common_name}");
        }
        let [served, trusted] = [(); 2].map(|()| identity(is_ca, &[host], host, later));
        assert!(!is_accepted(&served?, &trusted?).await?, "another key under the same names");
    }
    Ok(())
}

async fn a_days_history_puts_sizes_in_the_status(ns: &Namespace) -> Result<()> {
    let (now, mut recording) = (this_minute(), Recording::new(&ns.name));
    for (number, at) in scrapes(now, 24 * 60, 0).enumerate() {
        let app = 600.0 + 300.0 * (number as f64 / 200.0).sin();
        let usage = [("app", app), ("proxy", (0.4 * app).min(300.0)), ("agent", 3.0)];
        recording.scrape(at, &pod_name("web", 1), "", &usage);
    }
    let server = Server::start(&recording).await?;
    let containers =
        [container("app", 1000, 0), container("proxy", 200, 300), container("agent", 900, 0)];
    ns.set_load("web", 1200.0);
    for (name, base, slope) in [("app", 0.0, 1.0), ("proxy", 0.0, 0.4), ("agent", 3.0, 0.0)] {
        ns.set_usage("web", name, Usage::linear(base, slope));
    }
    ns.deploy(&deployment("web", 2, &containers)).await?;
    ns.apply(&hpa("web", 2, 10, &[pod_cpu(75)])).await?;
    let _operator = ns.operator().args(&["--prometheus-url", &server.url]).start().await?;
    ns.apply(&saa("web")).await?;

    let sizes = |object: &Value| {
        let size = |s: &Value| json!([s["name"], s["recommendedRequest"], s["recommendedLimit"]]);
        Value::from_iter(items(&object["status"]["sidecars"]).iter().map(size))
    };
    let expected = json!([["proxy", "300m", "500m"], ["agent", "10m", null]]);
    ns.wait_until(SAA, "web", "it has sizes", |object| sizes(object) == expected).await.map(drop)
}

async fn clusters_are_picked_and_never_merged(_: &Namespace) -> Result<()> {
    let (now, mut recording) = (this_minute(), Recording::new("shop"));
    for at in scrapes(now, 20, 0) {
        recording.scrape(at, &pod_name("web", 1), r#"cluster="east","#, &[("app", 100.0)]);
        recording.scrape(at, &pod_name("web", 2), r#"cluster="west","#, &[("app", 900.0)]);
    }
    let server = Server::start(&recording).await?;
    let selecting = async |selector| {
        let flags = ["--prometheus-url", &server.url, "--prometheus-selector", selector];
        anyhow::Ok(summary(&read(&client(&flags)?, "web", now).await?))
    };
    assert_eq!(selecting(r#"cluster="west""#).await?, ["1 × 900"]);
    for (selector, cause) in [
        ("", "several clusters (east, west)"),
        (r#"cluster="north""#, "no container_cpu_usage_seconds_total for shop/web"),
        (r#"cluster=~"(""#, "answered 400 Bad Request: "),
    ] {
        let refusal = selecting(selector).await.unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
    Ok(())
}

/// Prometheus cannot check a token itself, so a TLS gateway stands before it, as in real set-ups.
async fn credentials_are_sent_and_never_repeated(ns: &Namespace) -> Result<()> {
    let (now, mut recording) = (this_minute(), Recording::new("shop"));
    scrapes(now, 10, 0)
        .for_each(|at| recording.scrape(at, &pod_name("web", 1), "", &[("app", 70.0)]));
    let server = Server::start(&recording).await?;

    let accepted = Arc::new(Mutex::new(format!("Bearer {TOKEN}")));
    let (expected, upstream) = (accepted.clone(), server.url.clone());
    let gateway = move |headers: HeaderMap, body: String| async move {
        let header = |name| headers.get(name).and_then(|v| v.to_str().ok()).unwrap_or_default();
        let (token, tenant) = (header("authorization"), header("x-scope-orgid"));
        if token != *expected.lock().unwrap() || tenant != "tenant-shop" {
            let refusal =
                json!({"status": "error", "error": format!("denied {token} of {tenant}")});
            return Err((StatusCode::UNAUTHORIZED, Json(refusal)));
        }
        Ok(forward(&upstream, body).await)
    };
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
    let listener = TlsListener::bind(&identity).await?;
    let url = format!("https://{}/metrics/", listener.local_addr()?);
    let routes = Router::new().route("/metrics/api/v1/query_range", post(gateway));
    let mut servers = JoinSet::new();
    servers.spawn(axum::serve(listener, routes).into_future());

    let token_file = ns.write_file("token", format!("{TOKEN}\r\n"))?.display().to_string();
    let trusting = |certificate: String| {
        let ca_file = ns.write_file("ca.pem", certificate)?.display().to_string();
        let files = ["--prometheus-token-file", &token_file, "--prometheus-ca-file", &ca_file];
        let rest = ["--prometheus-url", &url, "--prometheus-header", "X-Scope-OrgID: tenant-shop"];
        client(&[files, rest].concat())
    };
    let prometheus = trusting(identity.cert.pem())?;
    assert_eq!(summary(&read(&prometheus, "web", now).await?), ["1 × 70"]);

    *accepted.lock().unwrap() = "Bearer rotated".into();
    let refusal = read(&prometheus, "web", now).await.unwrap_err().to_string();
    assert!(refusal.ends_with("401 Unauthorized: denied Bearer *** of ***"), "{refusal}");
    ns.write_file("token", "rotated")?;
    assert_eq!(summary(&read(&prometheus, "web", now).await?), ["1 × 70"]);

    let stranger = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
    let refusal = read(&trusting(stranger.cert.pem())?, "web", now).await.unwrap_err().to_string();
    assert!(refusal.contains("certificate"), "{refusal}");
    Ok(())
}

/// A server that is no Prometheus: `/slow` never answers, `/page` is HTML, `/moved` redirects.
pub async fn start_impostor(servers: &mut JoinSet<std::io::Result<()>>) -> Result<String> {
    let redirect = axum::response::Redirect::temporary("/page/api/v1/query_range");
    let routes = Router::new()
        .route("/slow/api/v1/query_range", post(pending::<()>))
        .route("/page/api/v1/query_range", post("<html>Sign in</html>"))
        .route("/moved/api/v1/query_range", post(redirect));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?.to_string();
    servers.spawn(axum::serve(listener, routes).into_future());
    Ok(address)
}

async fn each_failure_names_its_cause(ns: &Namespace) -> Result<()> {
    let mut servers = JoinSet::new();
    let (impostor, closed) = (start_impostor(&mut servers).await?, free_port()?);
    // Installs the TLS provider, as `main` does.
    drop(http_client());
    for (address, timeout, cause) in [
        (format!("127.0.0.1:{closed}"), "1m", "Connection refused"),
        (format!("{impostor}/slow"), "200ms", "did not answer within 0.2s"),
        (format!("{impostor}/page"), "1m", "does not answer like Prometheus"),
        (format!("{impostor}/moved"), "1m", "redirects are not followed"),
        (format!("{impostor}/graph"), "1m", "404 Not Found: check the path"),
    ] {
        let url = format!("http://reader:{TOKEN}@{address}?key={TOKEN}");
        let prometheus = client(&["--prometheus-url", &url, "--prometheus-timeout", timeout])?;
        let error = read(&prometheus, "web", this_minute()).await.unwrap_err();
        let text = format!("{error} {error:?}");
        assert!(text.contains(cause) && text.contains(&address) && !text.contains(TOKEN), "{text}");
    }

    let url = format!("http://{impostor}");
    let empty = ns.write_file("empty", "\n")?.display().to_string();
    let with_url = |flag, value| vec!["--prometheus-url", &url, flag, value];
    let (no_scheme, no_colon) = (format!("reader:{TOKEN}@{impostor}"), format!("Bearer {TOKEN}"));
    let two_lines = format!("Key: {TOKEN}\r\nHost: other");
    for (flags, cause) in [
        (vec!["--prometheus-url", &no_scheme], "not a URL such as"),
        (vec!["--prometheus-token-file", &empty], "--prometheus-url"),
        (with_url("--prometheus-header", no_colon.as_str()), "'Name: value'"),
        (with_url("--prometheus-header", &two_lines), "'Name: value'"),
        (with_url("--prometheus-token-file", &empty), "must hold one line"),
        (with_url("--prometheus-token-file", "absent"), "No such file"),
        (with_url("--prometheus-ca-file", &empty), "no PEM certificate"),
        (with_url("--prometheus-selector", "cluster=a"), "expected a matcher"),
    ] {
        let text = format!("{:#}", client(&flags).err().context(cause)?);
        assert!(text.contains(cause) && !text.contains(TOKEN), "{text}");
    }

    let mut swapped = workload("Deployment", "shop", "web");
    let shape = serde_json::from_value(json!({"containers": [{"name": "a"}, {"name": "b"}]}))?;
    Arc::make_mut(&mut swapped.template).shape = shape;
    let (prometheus, names) = (client(&["--prometheus-url", &url])?, ["a".into(), "b".into()]);
    let refusal = prometheus.samples(&swapped, &names, WINDOW, this_minute()).await;
    std::assert_matches!(&refusal, Err(Error::AmbiguousName(name)) if name == "b");
    Ok(())
}
