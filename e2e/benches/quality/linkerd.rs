//! The patterns found in a recording of four apps and their Linkerd proxies.

use std::path::Path;

use anyhow::{Context, Result};
use e2e::quality::operator::Operator;
use e2e::quality::shapes::{Shape, Sidecar};
use e2e::quality::traces::Table;
use sidecar_hpa::analysis::Sample;
use sidecar_hpa::api::{Pattern, Time};

use crate::report::check;

const LOADED: [&str; 3] = ["face", "smiley", "color"];
const IDLE: &str = "faces_gui";
/// The recording has no requests. The second would dilute any app that had load.
const PROXY_REQUESTS: [u64; 2] = [100, 1000];

pub fn run(path: &Path) -> Result<bool> {
    println!("\n## Real Linkerd proxies\n");
    println!("| Workload | Proxy request | Samples | r | Pattern | Verdict |");
    println!("|---|--:|--:|--:|---|---|");
    let (mut follow, mut idle_migrates) = (true, false);
    for workload in LOADED.into_iter().chain([IDLE]) {
        let names = ["app", "proxy"].map(|container| format!("{workload}_{container}_mcpu"));
        let Table { seconds, columns } = Table::read(path, &names)?;
        let mut rows: Vec<_> = seconds.iter().zip(columns[0].iter().zip(&columns[1])).collect();
        // The recording has the time of each poll, and most polls repeat the last sample.
        rows.dedup_by_key(|(_, usage)| *usage);
        for request in PROXY_REQUESTS {
            let sidecars = vec![Sidecar { request: Some(request), ..Sidecar::default() }];
            let pod = Shape { name: workload.into(), sidecars }.pod();
            let mut operator = Operator::new(&pod)?.applying();
            for &(&seconds, (&app, &proxy)) in &rows {
                let at =
                    Time::from_timestamp_secs(seconds as i64).context("a time out of range")?;
                let sidecars = vec![(pod.containers[1].name.clone(), proxy)];
                let written = operator.pass(&Sample { at, pods: 1, app, sidecars }, 1);
                idle_migrates |= workload == IDLE && written.is_some();
            }
            let decider = &operator.decider;
            let proxy = decider.sidecars().pop().context("the proxy has no status")?;
            follow &= workload == IDLE || proxy.pattern == Pattern::FollowsLoad;
            println!(
                "| {workload} | {request}m | {} | {} | {} | {} |",
                decider.history().samples(),
                proxy.correlation.as_deref().unwrap_or("none"),
                proxy.pattern,
                decider.verdict(),
            );
        }
    }
    println!();
    Ok(check("The loaded proxies follow load", follow)
        & check("The idle workload is never migrated", !idle_migrates))
}
