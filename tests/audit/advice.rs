//! What a live audit advises: that it is safe to follow, and what it is worth.

use chrono::TimeDelta;
use serde_json::{Value, json};
use sidecar_hpa::analysis::{History, Sample};
use sidecar_hpa::audit::{ClusterView, Paste, Report, audit};
use sidecar_hpa::model::Ref;
use sidecar_hpa::plan::{self, Controls, Memory, Snapshot};

use crate::cluster::*;
use crate::objects::*;

fn condition(kind: &str, status: &str, reason: &str) -> Value {
    json!({"type": kind, "status": status, "reason": reason, "message": "the server said no"})
}

fn at_max(hpa: Value) -> Value {
    let capped = condition("ScalingLimited", "True", "TooManyReplicas");
    with(hpa, "status", json!({"currentReplicas": 20, "conditions": [capped]}))
}

#[test]
fn the_controllers_complaint_is_reported_for_any_kind_unless_its_cause_is_known() {
    let complaining = |condition| with(hpa(&[]), "status.conditions", json!([condition]));
    let refused = complaining(condition("AbleToScale", "False", "FailedUpdateScale"));
    Cluster::running(2, "app=1", "app=1")
        .audit(refused)
        .are(&["error CannotScale"])
        .say("FailedUpdateScale: the server said no");
    let not_found = complaining(condition("AbleToScale", "False", "FailedGetScale"));
    Cluster::default().audit(not_found).are(&["error TargetNotFound"]);

    let on_custom_kind = |reason| {
        let target = json!({"apiVersion": "example.org/v1", "kind": "Widget", "name": "web"});
        let hpa = complaining(condition("ScalingActive", "False", reason));
        Cluster::default().audit(with(hpa, "spec.scaleTargetRef", target))
    };
    on_custom_kind("InvalidSelector").are(&["error CannotScale", "info NotChecked"]);
    on_custom_kind("FailedGetResourceMetric").are(&["error CannotScale", "info NotChecked"]);
    on_custom_kind("ScalingDisabled").are(&["info NotChecked"]);
}

#[test]
fn max_replicas_is_not_raised_for_a_target_that_is_wrong() {
    let memory = |value: &str| {
        let source = json!({"name": "memory", "target": {"averageValue": value}});
        at_max(hpa(&[pod_cpu(70), with(pod_cpu(1), "resource", source)]))
    };
    let cluster = || Cluster::running(20, "app=1", "app=100m").using_memory("256Mi");
    cluster().audit(memory("80")).are(&["error UnreachableTarget"]);
    let too_low = cluster().audit(memory("128Mi")).are(&["warning AtMaxReplicas"]);
    assert_eq!(too_low.0[0].fix.paste, None);

    let tiny_request = Cluster::running(20, "app=1m", "app=500m").audit(at_max(hpa(&[])));
    assert_eq!(tiny_request.are(&["warning AtMaxReplicas"]).0[0].fix.paste, None);
}

#[test]
fn a_forecast_from_a_throttled_sample_is_a_lower_bound() {
    Cluster::running(20, "app=1/1", "app=1")
        .audit(at_max(hpa(&[pod_cpu(80)])))
        .say("asks for at least 25 replicas");
    Cluster::running(4, "app=1/1 vault-agent=1", "app=1 vault-agent=2m")
        .audit(hpa(&[pod_cpu(80)]))
        .say("takes 4 replicas to at least 5");
}

#[test]
fn an_idle_front_is_not_scaled_on_whatever_the_workload_is_called() {
    let cluster = Cluster::running(6, "web=500m php=500m", "web=5m php=650m");
    let findings = cluster.audit(hpa(&[pod_cpu(70)])).0;
    assert!(!findings.is_empty());
    assert!(findings.iter().all(|f| !f.fix.advice.contains("Scale on web")), "{findings:#?}");
}

#[test]
fn a_shipper_flat_at_its_limit_gets_no_guard_and_no_higher_limit_to_paste() {
    let cluster = Cluster::running(4, "app=1 fluent-bit=500m/500m", "app=900m fluent-bit=499m");
    let findings = cluster.audit(hpa(&[pod_cpu(70)])).0;
    assert!(!findings.is_empty());
    for paste in findings.iter().filter_map(|finding| finding.fix.paste.as_ref()) {
        assert!(!paste.text().contains("fluent-bit"), "{paste:?}");
    }
}

#[test]
fn no_percentage_is_quoted_for_an_hpa_that_reads_none() {
    let absolute = with(pod_cpu(1), "resource.target", json!({"averageValue": "1100m"}));
    assert!(!donate_api().explain(hpa(&[absolute])).scales_on_pod);
    assert!(donate_api().explain(hpa(&[pod_cpu(80)])).scales_on_pod);

    let migrated = donate_api().explain(hpa(&[container_cpu("app", 80)]));
    assert!(!migrated.scales_on_pod && !migrated.message.contains("reads"), "{}", migrated.message);
}

#[test]
fn a_change_to_a_deployed_object_is_offered_for_git_first() {
    let helm = json!({"meta.helm.sh/release-name": "shop"});
    let flux =
        json!({"helm.toolkit.fluxcd.io/name": "shop", "helm.toolkit.fluxcd.io/namespace": "apps"});
    let argo =
        json!({"argocd.argoproj.io/tracking-id": "shop:autoscaling/HorizontalPodAutoscaler:a/web"});
    for (annotations, labels, owner) in [
        (&helm, json!({}), "Helm release shop"),
        (&helm, flux, "Flux HelmRelease apps/shop"),
        (&argo, json!({}), "Argo CD application shop"),
    ] {
        let hpa = with(hpa(&[pod_cpu(80)]), "metadata.annotations", annotations.clone());
        let findings = donate_api().audit(with(hpa, "metadata.labels", labels)).say(owner);
        let finding = &findings.0[0];
        std::assert_matches!(finding.fix.paste, Some(Paste::Yaml(_)), "{finding:?}");
        assert!(json!(finding)["command"].as_str().unwrap().starts_with("kubectl patch hpa web"));
        assert_eq!(finding.managed_by.as_ref().unwrap().to_string(), owner);
    }
}

const SHAPE: &str = "app=1 vault-agent=1";

/// Three days in which the load swings around `level` cores, on the replicas that `pods` gives.
fn three_days(level: f64, pods: impl Fn(f64) -> u32) -> Vec<Sample> {
    let sample = |step: i32| {
        let load =
            1000.0 * level * (1.0 + 0.5 * (f64::from(step) / 288.0 * std::f64::consts::TAU).sin());
        let (at, pods) = (now() - TimeDelta::minutes((5 * (864 - step)).into()), pods(load));
        let sidecars = vec![("vault-agent".into(), 3.0 + f64::from(step % 3))];
        Sample { at, pods, app: load / f64::from(pods), sidecars }
    };
    (0..864).map(sample).collect()
}

/// What a pod-wide target of 70% runs beside a sidecar that idles on half of the requests.
fn diluted(load: f64) -> u32 {
    (load / 1400.0).ceil() as u32
}

fn with_past(mut view: ClusterView, samples: Vec<Sample>) -> ClusterView {
    let (web, shape) = (Ref::new("Deployment", "web"), view.cases(now()).next().unwrap().shape);
    let surroundings = view.surroundings_mut("default");
    let history = History::from_samples(&samples, &shape, TimeDelta::days(7));
    surroundings.histories.insert(web.clone(), history);
    surroundings.samples.insert(web, samples);
    view
}

fn starving(hpa: Value) -> ClusterView {
    let cluster = Cluster::running(6, SHAPE, "app=1300m vault-agent=4m");
    with_past(cluster.add(hpa).view(), three_days(8.0, diluted))
}

#[test]
fn an_oversized_sidecar_is_sized_and_the_options_are_priced() {
    let view = starving(hpa(&[pod_cpu(70)]));
    let findings = Findings::of(&view)
        .are(&["warning Diluted app", "info SidecarOversized vault-agent"])
        .say("vault-agent a CPU request of 10m")
        .say("kubectl patch deployment web");
    let explanation = view.cases(now()).next().unwrap().explain();
    assert_eq!(findings.0[0].fix.change, explanation.best_fix);
    assert_eq!(
        json!(explanation)["bestFix"]["sidecars"],
        json!([{"name": "vault-agent", "request": "10m"}])
    );

    let option = |name: &str| &explanation.options.iter().find(|o| o.name == name).unwrap().score;
    let best = &explanation.options.iter().find(|option| option.is_best).unwrap().score;
    assert!(best.starved_minutes * 20 < option("untouched").starved_minutes);
    assert!(best.core_hours * 3 < option("migration alone").core_hours * 2);
}

#[test]
fn a_starving_service_comes_before_a_dead_toy_and_the_totals_add_up() {
    let named = |name: &str| with(hpa(&[pod_cpu(70)]), "metadata.name", name.into());
    let toy =
        Cluster::running(1, "app=1 vault-agent", "app=20m vault-agent=4m").add(named("a-toy"));
    let views = [with_past(toy.view(), three_days(0.02, |_| 1)), starving(named("payments"))];
    let report: Report = audit(&views, None, &[], now());

    let order = Vec::from_iter(report.findings.iter().filter_map(|finding| finding.hpa.as_deref()));
    assert_eq!((order[0], order[order.len() - 1]), ("payments", "a-toy"));
    assert_eq!(report.worst().unwrap().to_string(), "error");

    let json = json!(report);
    let (impact, totals) = (&json["findings"][0]["impact"], &json["totals"]);
    assert!(impact["starvedMinutes"].as_u64() > Some(3000), "{impact}");
    assert_eq!(totals["starvedMinutes"], impact["starvedMinutes"]);
    // The toy reserves one core for three days.
    let toys = totals["coreHours"].as_f64().unwrap() - impact["coreHours"].as_f64().unwrap();
    assert!((71.0..73.0).contains(&toys), "{toys}");
    let agents = &json["sidecars"][0];
    assert_eq!((&agents["workloads"], &agents["requestedCores"]), (&json!(2), &json!(6.0)));
    assert!(agents["requestedCoresAfter"].as_f64() < Some(0.1), "{agents}");
}

#[test]
fn explain_sets_the_time_since_a_migration_beside_the_declared_metrics() {
    let time = now() - TimeDelta::days(2);
    let change = json!({"time": time, "reason": "Migrated", "metrics": "", "replicasBefore": 6, "replicasAfter": 12});
    let ours =
        with(ours(json!({"strategy": "ContainerResource"})), "status.changes", json!([change]));
    let cluster = || Cluster::running(12, SHAPE, "app=700m vault-agent=4m").add(ours.clone());

    let declared = cluster().add(hpa(&[pod_cpu(70)])).view();
    assert!(declared.cases(now()).next().unwrap().explain().migration.is_none());
    let objects = declared.inventory.namespace("default").unwrap();
    let snapshot = Snapshot::of(objects, &Ref::new("Deployment", "web"), declared.rules);
    let controls = Controls { dry_run: false, may_migrate: true };
    let plan = plan::decide(&snapshot, None, Memory::default(), controls, now()).plan.unwrap();
    let write = plan.action.write().unwrap();
    let state = json!({"sidecar-hpa.dev/state": write.state.encode()});
    let migrated =
        with(with(hpa(&[]), "spec.metrics", json!(write.metrics)), "metadata.annotations", state);

    let samples = three_days(8.0, |load| (load / 700.0).ceil() as u32);
    let view = with_past(cluster().add(migrated).view(), samples);
    let migration = view.cases(now()).next().unwrap().explain().migration.unwrap();
    assert_eq!((migration.time, migration.replicas_after), (Some(time), Some(12)));
    assert_eq!(migration.declared_replicas, Some(6));
    let since = migration.since.unwrap();
    assert_eq!(since.actual.starved_minutes, 0);
    assert!((2000..=2880).contains(&since.declared.starved_minutes), "{since:?}");
    assert!(since.actual.core_hours > since.declared.core_hours);
}
