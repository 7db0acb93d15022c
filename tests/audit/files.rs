use serde_json::{Value, json};

use crate::objects::*;

fn audit(objects: &[Value]) -> Findings {
    Findings::of(&view(objects, &[]))
}

fn on_pod_cpu(workload: Value) -> Findings {
    audit(&[workload, hpa(&[pod_cpu(70)])])
}

#[test]
fn the_worst_case_goes_by_the_sidecars_share_of_the_requests() {
    on_pod_cpu(deployment("app=1 envoy=249m")).are(&[]);
    on_pod_cpu(deployment("app=1 envoy=250m")).are(&["info Diluted app"]);
    on_pod_cpu(deployment("app=1/1200m envoy=1"))
        .are(&["warning Diluted app"])
        .say("app at 140% of its request, which its 1200m limit does not allow");
}

#[test]
fn a_request_may_come_from_a_limit_a_limit_range_or_the_pod() {
    on_pod_cpu(deployment("app=1 envoy"))
        .are(&["error MissingRequest envoy"])
        .say("container: app");
    on_pod_cpu(deployment("app=1 envoy=/100m")).are(&[]);
    let pod_level = json!({"requests": {"cpu": 1}});
    on_pod_cpu(with(deployment("app envoy"), "spec.template.spec.resources", pod_level)).are(&[]);
    for field in ["defaultRequest", "default", "max", "min"] {
        let limits = json!({"limits": [{"type": "Container", field: {"cpu": "100m"}}]});
        let range = object("v1", "LimitRange", "defaults", limits);
        audit(&[deployment("app=1 envoy"), hpa(&[pod_cpu(70)]), range]).are(&[]);
    }
}

#[test]
fn migrating_is_no_fix_for_an_app_without_a_request() {
    on_pod_cpu(deployment("app envoy=1")).are(&["error MissingRequest app"]).say("would not help");
    on_pod_cpu(deployment("app=0")).are(&["error MissingRequest app"]);
    let absolute = with(pod_cpu(1), "resource.target", json!({"averageValue": "500m"}));
    audit(&[deployment("app envoy"), hpa(&[absolute])]).are(&[]);
}

#[test]
fn only_an_init_container_that_keeps_running_is_a_sidecar() {
    let init = json!([{"name": "migrate"}, {"name": "proxy", "restartPolicy": "Always"}]);
    on_pod_cpu(with(deployment("app=1"), "spec.template.spec.initContainers", init))
        .are(&["error MissingRequest proxy"]);
}

#[test]
fn a_gateways_proxy_is_its_app() {
    on_pod_cpu(deployment("istio-proxy=100m")).are(&[]);
    on_pod_cpu(deployment("envoy=100m shutdown-manager=10m")).are(&[]);
}

#[test]
fn an_ambiguous_app_is_not_guessed() {
    on_pod_cpu(deployment("nginx=1 php=1")).are(&["info NotChecked"]).say("nginx and php");
}

#[test]
fn an_injected_sidecar_counts_as_far_as_it_is_known() {
    let injected = |annotations| {
        let web = with(deployment("app=100m"), "spec.template.metadata.annotations", annotations);
        [web, hpa(&[pod_cpu(70)])]
    };
    let unseen = injected(json!({"linkerd.io/inject": "enabled"}));
    audit(&unseen).are(&["info NotChecked linkerd-proxy"]);
    Findings::of(&view(&unseen, &["linkerd-proxy=none"]))
        .are(&["error MissingRequest linkerd-proxy"]);
    let told = json!({"sidecar.istio.io/inject": true, "sidecar.istio.io/proxyCPU": "100m"});
    audit(&injected(told)).are(&["warning Diluted app"]);
}

#[test]
fn a_metric_must_name_a_container_that_is_there_or_may_be_injected() {
    audit(&[deployment("api=1 envoy=1"), hpa(&[container_cpu("app", 70)])])
        .are(&["error UnknownContainer app"])
        .say("container: api");
    audit(&[
        deployment("app=1"),
        hpa(&[container_cpu("app", 70), container_cpu("istio-proxy", 70)]),
    ])
    .are(&["info NotChecked istio-proxy"]);
}

#[test]
fn a_wrong_kind_points_at_the_right_one() {
    on_pod_cpu(with(deployment("app=1"), "kind", "StatefulSet".into()))
        .are(&["error TargetNotFound"])
        .say("Point it at StatefulSet/web");
    let aimed_at = |api_version: &str, kind: &str| {
        let target = json!({"apiVersion": api_version, "kind": kind, "name": "web"});
        audit(&[deployment("app=1"), with(hpa(&[]), "spec.scaleTargetRef", target)])
    };
    aimed_at("apps/v1", "deployment")
        .are(&["error TargetNotFound"])
        .say("Point it at Deployment/web");
    aimed_at("apps.kruise.io/v1beta1", "StatefulSet").are(&["info NotChecked"]);
    aimed_at("apps.kruise.io/v1alpha1", "CloneSet").are(&["info NotChecked"]);
}

#[test]
fn a_rollout_is_judged_by_the_template_that_it_refers_to() {
    let spec = json!({"workloadRef": {"kind": "Deployment", "name": "web"}});
    let rollout = object("argoproj.io/v1alpha1", "Rollout", "web", spec);
    let target = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "name": "web"});
    let hpa = with(hpa(&[]), "spec.scaleTargetRef", target);
    let source = with(deployment("app=1 envoy"), "spec.replicas", 0.into());
    audit(&[rollout.clone(), hpa.clone(), source]).are(&["error MissingRequest envoy"]);
    audit(&[rollout, hpa]).are(&["error TargetNotFound"]).say("Deployment/web is not in the input");
}

#[test]
fn a_job_with_the_same_labels_is_found_before_it_runs() {
    let job = object("batch/v1", "Job", "migrate", json!({"template": template("migrate")}));
    audit(&[deployment("app=1"), hpa(&[]), job]).are(&["error ForeignPods"]).say("Job/migrate");
}

#[test]
fn kedas_fix_is_at_the_trigger_and_a_second_hpa_stops_both() {
    let trigger = json!({"type": "cpu", "metricType": "Utilization", "metadata": {"value": "70"}});
    let spec = json!({"scaleTargetRef": {"name": "web"}, "triggers": [trigger]});
    let scaled = object("keda.sh/v1alpha1", "ScaledObject", "web", spec);
    audit(&[deployment("app=1 envoy"), scaled.clone()])
        .are(&["error MissingRequest envoy"])
        .say("containerName: app");
    audit(&[deployment("app=1"), scaled, hpa(&[])]).are(&["error MultipleHPAs"; 2]);
}

#[test]
fn what_the_operator_will_mend_does_not_fail_a_build() {
    let dead = |ours| audit(&[deployment("app=1 envoy"), hpa(&[]), ours]);
    dead(ours(json!({}))).are(&["info MissingRequest envoy"]).say("SidecarAwareAutoscaling/web");
    dead(ours(json!({"mode": "Recommend"}))).are(&["error MissingRequest envoy"]);
    let generated = ours(json!({"hpaTemplate": {"maxReplicas": 5}}));
    audit(&[deployment("app=1 envoy"), generated.clone()]).are(&[]);
    audit(&[deployment("app=1 envoy=1"), generated.clone()]).are(&[]);
    let absolute = with(pod_cpu(1), "resource.target", json!({"averageValue": "400m"}));
    let own_metric = with(generated.clone(), "spec.hpaTemplate.metrics", json!([absolute]));
    audit(&[deployment("app=1 envoy"), with(own_metric, "spec.strategy", "Resource".into())])
        .are(&[]);
    audit(&[deployment("app"), generated]).are(&["error MissingRequest app"]);
}

#[test]
fn malformed_metrics_are_named() {
    let old_form = json!({"name": "cpu", "targetAverageUtilization": 70});
    for (metric, flaw) in [
        (with(pod_cpu(70), "resource", old_form), "needs a target"),
        (with(pod_cpu(70), "resource.name", "gpu".into()), "only cpu and memory"),
        (with(pod_cpu(70), "type", "ContainerResource".into()), "no containerResource field"),
        (json!({"type": "Pods", "pods": {}}), "no pods.metric.name"),
        (pod_cpu(0), "above zero"),
    ] {
        audit(&[deployment("app=1"), hpa(&[metric])]).are(&["error InvalidMetric"]).say(flaw);
    }
}

#[test]
fn poor_mixes_of_metrics_are_pointed_out() {
    let with_metrics = |metrics| audit(&[deployment("app=1 envoy=1"), hpa(metrics)]);
    let mixed = [container_cpu("app", 70), pod_cpu(80)];
    with_metrics(&mixed).are(&["warning MixedMetrics app"]);
    let memory = [with(
        pod_cpu(1),
        "resource",
        json!({"name": "memory", "target": {"averageValue": "1Gi"}}),
    )];
    with_metrics(&memory).are(&["info MemoryScaling"]);
}

#[test]
fn a_vpa_conflicts_only_over_the_request_that_the_hpa_reads() {
    let vpa = |path, value| {
        let spec = with(json!({"targetRef": {"kind": "Deployment", "name": "web"}}), path, value);
        let vpa = object("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", "web", spec);
        audit(&[deployment("app=1 envoy=1"), hpa(&[container_cpu("app", 70)]), vpa])
    };
    let policies = "resourcePolicy.containerPolicies";
    vpa("updatePolicy", json!({})).are(&["warning VPAConflict app"]);
    vpa("updatePolicy.updateMode", "Off".into()).are(&[]);
    vpa(policies, json!([{"containerName": "*", "controlledResources": ["memory"]}])).are(&[]);
    vpa(policies, json!([{"containerName": "*"}, {"containerName": "app", "mode": "Off"}]))
        .are(&[]);
}

#[test]
fn replicas_are_pinned_only_in_a_manifest_that_gets_applied() {
    let pinned = with(deployment("app=1"), "spec.replicas", 3.into());
    on_pod_cpu(pinned.clone()).are(&["warning PinnedReplicas"]);
    on_pod_cpu(with(pinned, "metadata.uid", "1234".into())).are(&[]);
}

#[test]
fn a_quota_below_max_replicas_is_noted() {
    let quota =
        object("v1", "ResourceQuota", "team", json!({"hard": {"requests.cpu": 5, "pods": 50}}));
    audit(&[deployment("app=500m"), hpa(&[]), quota])
        .are(&["info BlockedScaleUp"])
        .say("room for 10 replicas");
}

#[test]
fn a_target_in_the_wrong_place_for_its_version_is_not_dropped_in_silence() {
    let stray = with(hpa(&[]), "spec.targetCPUUtilizationPercentage", 50.into());
    audit(&[deployment("app=1"), stray]).are(&["error InvalidMetric"]).say("has no field target");
    let old = with(hpa(&[pod_cpu(50)]), "apiVersion", "autoscaling/v1".into());
    audit(&[deployment("app=1"), old]).are(&["error InvalidMetric"]).say("has no field metrics");

    let trigger = json!({"type": "cpu", "metadata": {"value": "70"}});
    let spec = json!({"scaleTargetRef": {"name": "web"}, "triggers": [trigger]});
    audit(&[deployment("app=1"), object("keda.sh/v1alpha1", "ScaledObject", "web", spec)])
        .are(&["error InvalidMetric"])
        .say("no metricType");
}

#[test]
fn a_metric_on_a_sidecar_that_will_not_be_injected_is_dead() {
    let on_proxy = hpa(&[container_cpu("app", 70), container_cpu("istio-proxy", 70)]);
    audit(&[deployment("app=1"), on_proxy, object("v1", "Namespace", "default", json!({}))])
        .are(&["error UnknownContainer istio-proxy"]);
}

#[test]
fn an_opentelemetry_sidecar_has_the_resources_of_its_collector() {
    let switch = json!({"sidecar.opentelemetry.io/inject": "true"});
    let web = with(deployment("app=1"), "spec.template.metadata.annotations", switch);
    let with_collector = |spec| {
        let collector = object("opentelemetry.io/v1beta1", "OpenTelemetryCollector", "otel", spec);
        audit(&[web.clone(), hpa(&[]), collector])
    };
    with_collector(json!({"mode": "sidecar"})).are(&["error MissingRequest otc-container"]);
    with_collector(json!({"mode": "sidecar", "resources": {"limits": {"cpu": "50m"}}})).are(&[]);
    with_collector(json!({"mode": "deployment"})).are(&["info NotChecked otc-container"]);
}

#[test]
fn a_deployment_config_is_checked_and_a_hooks_pod_is_only_a_note() {
    let spec = json!({"selector": {"app": "web"}, "template": template("app=1 oauth-proxy")});
    let config = object("apps.openshift.io/v1", "DeploymentConfig", "web", spec);
    let target =
        json!({"apiVersion": "apps.openshift.io/v1", "kind": "DeploymentConfig", "name": "web"});
    audit(&[config, with(hpa(&[]), "spec.scaleTargetRef", target)])
        .are(&["error MissingRequest oauth-proxy"]);

    for hook in
        [json!({"helm.sh/hook": "pre-upgrade"}), json!({"argocd.argoproj.io/hook": "PreSync"})]
    {
        let job = object("batch/v1", "Job", "migrate", json!({"template": template("migrate")}));
        audit(&[deployment("app=1"), hpa(&[]), with(job, "metadata.annotations", hook)])
            .are(&["info ForeignPods"]);
    }
}
