//! A proxy at its ceiling holds the app back, so a metric on the app alone sees nothing wrong.

use anyhow::Result;
use e2e::lab::*;
use serde_json::json;

use super::case::{Setup, busy, migrate_at_once, with_image};
use crate::harness::{Test, test};

pub fn tests() -> Vec<Test> {
    vec![
        test!(a_guard_that_holds_its_proxy_flat_stays),
        test!(one_upgraded_proxy_does_not_lift_the_guard_of_the_old_ones),
        test!(a_proxy_with_one_thread_and_no_limit_is_guarded),
    ]
}

/// A container's CPU in a pod that can serve no more than `most` of its load.
fn throttled(share: f64, most: f64) -> Usage {
    Usage::linear(0.0, share).capped_at(share * most)
}

async fn a_guard_that_holds_its_proxy_flat_stays(ns: &Namespace) -> Result<()> {
    let (app, proxy) = (container("app", 1000, 0), container("proxy", 300, 500));
    let containers = vec![(app.clone(), busy()), (proxy.clone(), Usage::linear(0.0, 0.2))];
    let case = Setup { containers, has_twin: false, ..Setup::default() }.deploy(ns).await?;
    case.vary_load(1300.0);
    let _operator = case.start_operator_with(migrate_at_once()).await?;
    case.let_operator_measure().await?;

    // The release moves most of the work into the proxy.
    case.release(&[app, proxy]).await?;
    case.set_usage("app", &throttled(0.3, 500.0));
    case.set_usage("proxy", &throttled(1.0, 500.0));
    case.set_load(1500.0);
    case.wait_for_samples(15).await?;
    case.set_load(4500.0);
    case.settles_at(10..).await
}

async fn one_upgraded_proxy_does_not_lift_the_guard_of_the_old_ones(ns: &Namespace) -> Result<()> {
    let setup = Setup {
        containers: vec![(container("app", 1000, 0), Usage::linear(0.0, 0.5))],
        injected: Some((container("istio-proxy", 100, 300), throttled(1.0, 300.0))),
        load: 700.0,
        replicas: 3,
        metrics: vec![container_cpu("app", 75)],
        has_twin: false,
        ..Setup::default()
    };
    let case = setup.deploy(ns).await?;
    let guarded = json!({"sidecars": [{"name": "istio-proxy", "guard": "Always"}]});
    let _operator = case.start_operator_with(guarded).await?;

    case.set_usage("upgraded", &busy());
    case.inject(&[with_image(container("istio-proxy", 100, 3000), "upgraded")]).await?;
    ns.delete(POD, ns.pods(case.name())[0].name()).await?;
    case.wait_for_samples(3).await?;
    // It takes ten pods to bring the old proxies under their limit.
    case.set_load(2800.0);
    case.settles_at(10..).await
}

async fn a_proxy_with_one_thread_and_no_limit_is_guarded(ns: &Namespace) -> Result<()> {
    const PROXY_SHARE: f64 = 0.6;
    let most = 1000.0 / PROXY_SHARE;
    let one_thread = json!({"env": [{"name": "LINKERD2_PROXY_CORES", "value": "1"}]});
    let setup = Setup {
        containers: vec![(container("app", 4000, 0), throttled(1.0, most))],
        injected: Some((
            container("linkerd-proxy", 0, 0).with(one_thread),
            throttled(PROXY_SHARE, most),
        )),
        has_twin: false,
        ..Setup::default()
    };
    let case = setup.deploy(ns).await?;
    case.vary_load(2200.0);
    let _operator = case.start_operator().await?;
    case.let_operator_measure().await?;
    case.set_load(6.0 * most);
    case.settles_at(7..).await
}
