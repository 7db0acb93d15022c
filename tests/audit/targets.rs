//! References, API versions, targets out of reach, and selectors that catch too much.

use serde_json::{Value, json};

use crate::objects::*;

fn audit(objects: &[Value]) -> Findings {
    Findings::of(&view(objects, &[]))
}

fn named(object: Value, name: &str) -> Value {
    with(object, "metadata.name", name.into())
}

fn average(resource: &str, value: Value) -> Value {
    with(pod_cpu(1), "resource", json!({"name": resource, "target": {"averageValue": value}}))
}

#[test]
fn a_reference_needs_the_right_group_but_not_the_right_version() {
    let through = |api_version: &str| {
        let hpa = with(hpa(&[]), "spec.scaleTargetRef.apiVersion", api_version.into());
        audit(&[deployment("app=1"), hpa])
    };
    for wrong in ["", "v1", "extensions/v1beta1", "app/v1", "argoproj.io/v1alpha1"] {
        through(wrong).are(&["error TargetNotFound"]).say("apiVersion: apps/v1");
    }
    through("apps/v1beta1").are(&[]);

    let aimed_at = |api_version: &str, kind: &str| {
        let target = json!({"apiVersion": api_version, "kind": kind, "name": "agent"});
        audit(&[with(hpa(&[]), "spec.scaleTargetRef", target)])
    };
    aimed_at("apps/v1", "DaemonSet").are(&["error TargetNotFound"]);
    aimed_at("v1", "ReplicationController").are(&["info NotChecked"]);
}

#[test]
fn a_deployment_config_is_checked_like_a_deployment() {
    let spec = json!({"selector": {"app": "web"}, "template": template("web=1 oauth-proxy")});
    let config = object("apps.openshift.io/v1", "DeploymentConfig", "web", spec);
    let target = json!({"apiVersion": config["apiVersion"], "kind": config["kind"], "name": "web"});
    audit(&[config, with(hpa(&[]), "spec.scaleTargetRef", target)])
        .are(&["error MissingRequest oauth-proxy"]);
}

#[test]
fn a_removed_api_version_is_a_warning() {
    let old = |object, version: &str| with(object, "apiVersion", version.into());
    audit(&[deployment("app=1"), old(hpa(&[]), "autoscaling/v2beta2")])
        .are(&["warning RemovedAPI"])
        .say("removed in 1.26");
    audit(&[deployment("app=1"), old(hpa(&[]), "autoscaling/v2beta1")])
        .are(&["warning RemovedAPI"])
        .say("averageUtilization: 80");
    audit(&[old(deployment("app=1"), "extensions/v1beta1"), hpa(&[])])
        .are(&["warning RemovedAPI"])
        .say("Deployment/web");
}

#[test]
fn a_target_that_the_limits_do_not_allow_never_scales_up() {
    let capped = |shape, metrics: &[Value]| audit(&[deployment(shape), hpa(metrics)]);
    capped("app=2/4", &[pod_cpu(700)]).are(&["error UnreachableTarget"]).say("at 200%");
    capped("app=2", &[pod_cpu(700)]).are(&[]);
    // The reading has to pass the target by the tolerance.
    capped("app=1/1", &[pod_cpu(95)]).are(&["error UnreachableTarget"]);
    capped("app=1/1", &[pod_cpu(90)]).are(&[]);
    capped("app=1/1 envoy=10m", &[pod_cpu(95)]).are(&[]);
    capped("app=1/1 envoy=10m", &[container_cpu("app", 95)]).are(&["error UnreachableTarget app"]);
    let dead = capped("app=1/1 envoy", &[pod_cpu(95)]).are(&["error MissingRequest envoy"]);
    assert_eq!(dead.0[0].fix.paste, None, "scaling on app at 95% would never scale up");
    capped("app=1/1", &[pod_cpu(70), average("cpu", "2".into())])
        .are(&["warning UnreachableTarget"])
        .say("this metric never adds a replica");
}

#[test]
fn a_percentage_written_as_an_amount_is_found() {
    let with_target = |metric| audit(&[deployment("app=500m"), hpa(&[pod_cpu(70), metric])]);
    with_target(average("memory", 80.into()))
        .are(&["error UnreachableTarget"])
        .say("means 80 bytes");
    with_target(average("memory", "500m".into())).are(&["error UnreachableTarget"]).say("512Mi");
    with_target(average("memory", "80Mi".into())).are(&[]);
    let cores = audit(&[deployment("app=500m"), hpa(&[average("cpu", 80.into())])])
        .are(&["error UnreachableTarget"])
        .say("averageUtilization: 80");
    assert_eq!(cores.0[0].fix.change, None, "a guess is not for `fix` to write");
}

#[test]
fn any_pod_level_request_keeps_the_metric_alive() {
    let pod_level = json!({"requests": {"memory": "1Gi"}});
    let web = |shape| with(deployment(shape), "spec.template.spec.resources", pod_level.clone());
    audit(&[web("app=500m log"), hpa(&[])]).are(&[]);
    audit(&[web("app"), hpa(&[])]).are(&["error MissingRequest app"]);
}

#[test]
fn a_copied_hpa_is_pointed_at_the_workload_that_has_none() {
    let labels = json!({"app": "admin"});
    let mut admin = named(deployment("app=1"), "admin");
    admin = with(admin, "spec.selector.matchLabels", labels.clone());
    admin = with(admin, "spec.template.metadata.labels", labels);
    let findings = audit(&[deployment("app=1"), admin, hpa(&[]), named(hpa(&[]), "admin-hpa")])
        .are(&["error MultipleHPAs"; 2])
        .say("HPA web also scales Deployment/web")
        .say("Point HPA admin-hpa at Deployment/admin, which has no HPA: scaleTargetRef:");
    assert_eq!(findings.0[1].fix.paste, None, "the other HPA is right as it is");

    audit(&[deployment("app=1"), hpa(&[]), named(hpa(&[]), "second")])
        .are(&["error MultipleHPAs"; 2])
        .say("delete the others");
}

#[test]
fn many_workloads_on_one_selector_are_each_checked_on_their_own_pods() {
    let objects = (0..40).flat_map(|number| {
        let name = format!("web-{number}");
        let hpa = with(named(hpa(&[]), &name), "spec.scaleTargetRef.name", name.clone().into());
        [named(deployment("app=1"), &name), hpa]
    });
    let view = view(&Vec::from_iter(objects), &[]);
    Findings::of(&view).are(&["error MultipleHPAs"; 40]).say("HPA web-1 and 38 more HPAs");
    assert!(view.cases(now()).all(|case| case.snapshot.pods.len() == 1));
}

#[test]
fn a_helm_test_pod_is_a_note_and_puts_no_bridge_into_a_fix() {
    let mut test = object("v1", "Pod", "web-test", json!({"containers": containers("wget")}));
    test["metadata"]["labels"] = json!({"app": "web"});
    test["metadata"]["annotations"] = json!({"helm.sh/hook": "test"});
    audit(&[deployment("app=1"), hpa(&[]), test.clone()])
        .are(&["info ForeignPods"])
        .say("once helm test has run");

    let findings = audit(&[deployment("app=1 envoy"), hpa(&[pod_cpu(70)]), test])
        .are(&["error MissingRequest envoy", "info ForeignPods"]);
    assert_eq!(json!(findings.0[0].fix.change), json!({"metrics": [container_cpu("app", 70)]}));
}

#[test]
fn a_workloads_name_does_not_make_its_front_the_app() {
    let workload = named(deployment("nginx=200m php=200m"), "nginx");
    let hpa = with(hpa(&[pod_cpu(70)]), "spec.scaleTargetRef.name", "nginx".into());
    let findings = audit(&[workload, hpa]).0;
    assert!(!findings.is_empty());
    assert!(findings.iter().all(|f| !f.fix.advice.contains("Scale on nginx")), "{findings:#?}");
}

#[test]
fn dropping_a_pod_wide_metric_does_not_leave_a_backstop_alone() {
    let metrics = [pod_cpu(55), container_cpu("app", 90)];
    let findings = audit(&[deployment("app=1/1 vault-agent=100m"), hpa(&metrics)])
        .are(&["warning MixedMetrics app"]);
    assert_eq!(json!(findings.0[0].fix.change), json!({"metrics": [container_cpu("app", 55)]}));
}

#[test]
fn a_fix_keeps_the_metric_of_a_sidecar_that_may_be_injected() {
    let (app, proxy) = (container_cpu("app", 70), container_cpu("istio-proxy", 60));
    for (shape, broken) in [("app=1 fluent-bit", pod_cpu(70)), ("app=1", container_cpu("old", 70))]
    {
        let findings = audit(&[deployment(shape), hpa(&[broken, proxy.clone()])]);
        assert_eq!(json!(findings.0[0].fix.change), json!({"metrics": [app, proxy]}), "{shape}");
    }
}

#[test]
fn a_charts_labels_tell_the_app() {
    let labels = json!({"app": "web", "app.kubernetes.io/name": "cache"});
    let web = with(deployment("cache=100m jmx=100m"), "spec.template.metadata.labels", labels);
    audit(&[web, hpa(&[pod_cpu(70)])]).are(&["warning Diluted cache"]).say("Scale on cache");
}

#[test]
fn a_label_selector_goes_by_the_hpa_and_its_workload() {
    let web = with(deployment("app"), "metadata.labels", json!({"team": "shop", "tier": "back"}));
    let hpa = with(hpa(&[]), "metadata.labels", json!({"tier": "front"}));
    let mut view = view(&[web, hpa], &[]);
    for (selector, hpas) in [("team=shop,tier=front", 1), ("tier=back", 0), ("!team", 0)] {
        view.label_selector = selector.parse().ok();
        assert_eq!(view.cases(now()).count(), hpas, "{selector}");
    }
}
