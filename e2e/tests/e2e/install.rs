//! Installing, upgrading and uninstalling, and what the shipped roles allow.
//!
//! No container runs in the lab, so the binary is started with the installed pod's arguments and service account.

use anyhow::{Context, Result, ensure};
use e2e::{
    generated::{CHART, INSTALL_FILE, RELEASE, RELEASE_NAMESPACE},
    lab::*,
    repository_path,
    tools::{HELM_3, HELM_4, Tool},
};
use serde_json::{Value, json};

use crate::harness::{Test, test};

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("helm_3_installs_upgrades_and_uninstalls", async |ns| {
            helm_life_cycle(ns, HELM_3).await
        })
        .in_empty_lab(),
        Test::new("helm_4_installs_upgrades_and_uninstalls", async |ns| {
            helm_life_cycle(ns, HELM_4).await
        })
        .in_empty_lab(),
        test!(the_manifest_installs_and_uninstalls).in_empty_lab(),
        test!(a_namespaced_release_needs_no_cluster_role),
        test!(a_read_only_release_reports_but_cannot_write),
        test!(the_service_account_has_no_other_rights),
        test!(the_samples_are_valid),
        test!(helm_waits_until_the_operator_has_seen_an_object),
    ]
}

async fn helm_upgrade(ns: &Namespace, helm: Tool<'_>, verb: &str, values: Value) -> Result<()> {
    let mut command = ns.tool(helm).await?;
    command.args([verb, RELEASE]).arg(repository_path(CHART)).args([
        "--wait",
        "--timeout=90s",
        "--values=-",
    ]);
    command
        .run_with_input(&values.with(json!({"sampleInterval": "1s"})).to_string())
        .await
        .map(drop)
}

async fn start_as_installed(ns: &Namespace, release_namespace: &str) -> Result<Operator> {
    let deployment = ns.lab.objects(release_namespace).get(DEPLOYMENT, RELEASE).await?;
    let pod = &deployment["spec"]["template"]["spec"];
    let arguments = items(&pod["containers"][0]["args"]).iter().filter_map(Value::as_str);
    let arguments = Vec::from_iter(
        arguments.filter(|argument| *argument != "run" && !argument.starts_with("--listen=")),
    );
    let account = pod["serviceAccountName"].as_str().context("the pod names no service account")?;
    let kubeconfig = ns.kubeconfig_for(release_namespace, account).await?;
    let operator = ns.operator().cluster_wide().kubeconfig(kubeconfig).args(&arguments);
    operator.args(&["--lease-namespace", release_namespace]).start().await
}

async fn mends_a_dead_hpa(ns: &Namespace) -> Result<()> {
    donate_api::deploy(ns, 0).await?;
    enrol_namespace(ns).await?;
    ns.wait_for_replicas(donate_api::NAME, 8).await
}

async fn enrol_namespace(ns: &Namespace) -> Result<()> {
    ns.kubectl(&["label", "namespace", &ns.name, "sidecar-hpa.dev/mode=Repair"]).await.map(drop)
}

async fn generate_an_hpa(ns: &Namespace) -> Result<()> {
    ns.deploy(&deployment("web", 1, &[container("app", 100, 0)])).await?;
    ns.create(&saa("web").with(json!({"spec": {"hpaTemplate": {"maxReplicas": 3}}}))).await?;
    ns.wait_until(HPA, "web", "generated", |_| true).await.map(drop)
}

async fn only_the_crd_and_its_objects_remain(ns: &Namespace) -> Result<()> {
    let kinds = "deployments,services,serviceaccounts,poddisruptionbudgets,roles,rolebindings,clusterroles,clusterrolebindings,\
                 mutatingadmissionpolicies,mutatingadmissionpolicybindings";
    assert_eq!(
        ns.kubectl(&["get", kinds, "-A", "-l", "app.kubernetes.io/name=sidecar-hpa", "-o", "name"])
            .await?,
        ""
    );
    let crd = ns.get(CRD, "sidecarawareautoscalings.sidecar-hpa.dev").await?;
    assert!(crd["metadata"]["deletionTimestamp"].is_null());
    ns.get(HPA, "web").await.map(drop)
}

async fn helm_life_cycle(ns: &Namespace, helm: Tool<'_>) -> Result<()> {
    helm_upgrade(ns, helm, "install", json!({})).await?;
    let mut operator = start_as_installed(ns, &ns.name).await?;
    generate_an_hpa(ns).await?;
    operator.terminate().await?;

    let may_editors_write = async || {
        let question =
            ["auth", "can-i", "create", "sidecarawareautoscalings.sidecar-hpa.dev", "--as=editor"];
        anyhow::Ok(
            ns.kubectl_command().await?.args(question).outcome("").await?.stdout.trim() == "yes",
        )
    };
    ns.kubectl(&["create", "rolebinding", "editor", "--clusterrole=edit", "--user=editor"]).await?;
    assert!(!may_editors_write().await?);
    helm_upgrade(
        ns,
        helm,
        "upgrade",
        json!({"replicas": 3, "rbac": {"aggregateToDefaultRoles": true}}),
    )
    .await?;
    ns.wait_for_replicas(RELEASE, 3).await?;
    wait_for("the edit role to grow", async || {
        may_editors_write().await?.then_some(()).context("refused")
    })
    .await?;

    ns.tool(helm).await?.args(["uninstall", RELEASE]).run().await?;
    only_the_crd_and_its_objects_remain(ns).await?;
    // The CRD that was kept must not stand in the way.
    helm_upgrade(ns, helm, "install", json!({})).await
}

async fn the_manifest_installs_and_uninstalls(ns: &Namespace) -> Result<()> {
    let manifest = repository_path(INSTALL_FILE).display().to_string();
    // Pod security admission warns of a Deployment whose pods it would refuse.
    ns.kubectl(&["apply", "--warnings-as-errors", "-f", &manifest]).await?;
    ns.kubectl(&[
        "rollout",
        "status",
        "-n",
        RELEASE_NAMESPACE,
        "deployment",
        RELEASE,
        "--timeout=90s",
    ])
    .await?;
    let _operator = start_as_installed(ns, RELEASE_NAMESPACE).await?;
    mends_a_dead_hpa(ns).await?;
    generate_an_hpa(ns).await?;

    ns.kubectl(&["delete", "-f", &manifest, "-l", "app.kubernetes.io/name=sidecar-hpa"]).await?;
    only_the_crd_and_its_objects_remain(ns).await
}

fn namespaced(ns: &Namespace) -> Value {
    json!({"namespaces": [ns.name], "crd": {"install": false}})
}

async fn a_namespaced_release_needs_no_cluster_role(ns: &Namespace) -> Result<()> {
    helm_upgrade(ns, HELM_4, "install", namespaced(ns)).await?;
    let manifest =
        parse_yaml(&ns.tool(HELM_4).await?.args(["get", "manifest", RELEASE]).run().await?)?;
    assert!(manifest.iter().all(|object| object["metadata"]["namespace"] == ns.name));

    let operator = start_as_installed(ns, &ns.name).await?;
    mends_a_dead_hpa(ns).await?;
    assert!(!operator.log().contains("forbidden"));
    Ok(())
}

async fn a_read_only_release_reports_but_cannot_write(ns: &Namespace) -> Result<()> {
    helm_upgrade(ns, HELM_4, "install", namespaced(ns).with(json!({"readOnly": true}))).await?;
    let operator = start_as_installed(ns, &ns.name).await?;
    donate_api::deploy(ns, 0).await?;
    enrol_namespace(ns).await?;

    ns.wait_until(SAA, "donate-api.deployment", "a verdict", |saa| {
        saa["status"]["verdict"] == "MissingRequest"
    })
    .await?;
    ns.replicas_hold(donate_api::NAME, 6).await?;
    assert!(!operator.log().contains("forbidden"));
    let rights = rights(ns, &ns.name).await?;
    assert!(rights.contains(&"horizontalpodautoscalers: get list watch".into()), "{rights:?}");
    Ok(())
}

/// What the API server says that the service account may do in the test's namespace, beyond what anyone may.
async fn rights(ns: &Namespace, account_namespace: &str) -> Result<Vec<String>> {
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectRulesReview", "spec": {"namespace": ns.name}});
    let mut kubectl = ns.kubectl_command().await?;
    kubectl.env("KUBECONFIG", ns.kubeconfig_for(account_namespace, RELEASE).await?);
    kubectl.args(["create", "--validate=false", "--filename=-", "--output=json"]);
    let review: Value = serde_json::from_str(&kubectl.run_with_input(&review.to_string()).await?)?;
    ensure!(review["status"]["incomplete"] == false, "{review}");

    let words =
        |list: &Value| Vec::from_iter(items(list).iter().filter_map(Value::as_str)).join(" ");
    let rules = items(&review["status"]["resourceRules"]).iter();
    let rights =
        rules.map(|rule| format!("{}: {}", words(&rule["resources"]), words(&rule["verbs"])));
    Ok(rights.filter(|right| !right.starts_with("selfsubject")).collect())
}

async fn the_service_account_has_no_other_rights(ns: &Namespace) -> Result<()> {
    let expected = [
        "sidecarawareautoscalings: get list watch create patch delete",
        "sidecarawareautoscalings/status: patch",
        "horizontalpodautoscalers: get list watch create patch delete",
        "namespaces: get list watch",
        "pods: list watch",
        "deployments replicasets statefulsets: list watch",
        "rollouts: list watch",
        "deploymentconfigs: list watch",
        "pods: list",
        "events: create",
    ];
    assert_eq!(rights(ns, RELEASE_NAMESPACE).await?, expected);
    Ok(())
}

async fn the_samples_are_valid(ns: &Namespace) -> Result<()> {
    let samples = repository_path("config/samples");
    ns.kubectl_command()
        .await?
        .args(["apply", "--validate=strict", "-f"])
        .arg(&samples)
        .run()
        .await?;
    assert_eq!(ns.list(SAA).await?.len(), samples.read_dir()?.count());
    Ok(())
}

/// Helm 4 waits as kstatus says, which takes an object with no status for a finished one.
async fn helm_waits_until_the_operator_has_seen_an_object(ns: &Namespace) -> Result<()> {
    donate_api::deploy(ns, 100).await?;
    ns.write_file("chart/Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}")?;
    ns.write_file("chart/templates/saa.yaml", saa(donate_api::NAME).to_string())?;
    let install = async |timeout| {
        let mut helm = ns.tool(HELM_4).await?;
        helm.args(["upgrade", "--install", "app", "chart", "--wait", timeout]).run().await
    };

    let error = install("--timeout=3s").await.expect_err("no operator runs").to_string();
    assert!(error.contains("SidecarAwareAutoscaling") && error.contains("InProgress"), "{error}");
    let _operator = ns.start_operator().await?;
    install("--timeout=90s").await.map(drop)
}
