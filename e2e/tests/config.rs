//! Checks of `crds/` and `config/` that need no cluster.

use std::fs;

use anyhow::{Context, Result};
use e2e::{
    generated::{self, CHART},
    lab::{DEFAULT_VERSION, Run, items, parse_yaml},
    repository_path, tools,
};
use serde_json::{Value, json};

async fn render(values: Value) -> Result<Vec<Value>> {
    render_for(&[], values).await
}

/// For a server that has these APIs beyond Helm's defaults.
async fn render_for(apis: &[String], values: Value) -> Result<Vec<Value>> {
    let mut helm = tools::HELM_4.command().await?;
    helm.args([
        "template",
        "x",
        "--namespace=007",
        "--values=-",
        "--kube-version",
        DEFAULT_VERSION,
    ]);
    helm.args(apis.iter().map(|api| format!("--api-versions={api}")));
    parse_yaml(&helm.arg(repository_path(CHART)).run_with_input(&values.to_string()).await?)
}

fn source(name: &str) -> Result<Vec<Value>> {
    parse_yaml(&fs::read_to_string(repository_path(CHART).join("files").join(name))?)
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> Result<&'a Value> {
    objects
        .iter()
        .find(|object| object["kind"] == kind)
        .with_context(|| format!("no {kind} was rendered"))
}

fn pod_spec(objects: &[Value]) -> Result<&Value> {
    Ok(&of_kind(objects, "Deployment")?["spec"]["template"]["spec"])
}

#[tokio::test]
async fn generated_files_are_current() -> Result<()> {
    let mut files = vec![
        (generated::INSTALL_FILE, generated::install_manifest().await?),
        (generated::POLICY_FILE, generated::policy_manifest().await?),
    ];
    for file in generated::CRD_FILES {
        files.push((file, generated::crd().await?));
    }
    for (file, content) in files {
        assert!(
            fs::read_to_string(repository_path(file))? == content,
            "{file} is stale: run `make generate`"
        );
    }
    Ok(())
}

#[tokio::test]
async fn the_chart_names_the_version_of_the_binary() -> Result<()> {
    let version = tokio::process::Command::new(e2e::lab::sidecar_hpa_binary()?)
        .arg("--version")
        .run()
        .await?;
    let objects = render(json!({})).await?;
    assert_eq!(pod_spec(&objects)?["containers"][0]["image"], version.trim().replace(' ', ":"));
    Ok(())
}

#[tokio::test]
async fn the_kustomization_holds_the_whole_manifest() -> Result<()> {
    let built = parse_yaml(
        &tools::KUSTOMIZE
            .command()
            .await?
            .arg("build")
            .arg(repository_path("config"))
            .run()
            .await?,
    )?;
    let shipped = e2e::lab::shipped_objects()?;
    assert_eq!(built.len(), shipped.len());
    assert!(shipped.iter().all(|object| built.contains(object)));
    Ok(())
}

#[tokio::test]
async fn both_helms_lint_the_chart() -> Result<()> {
    for helm in [tools::HELM_3, tools::HELM_4] {
        let mut lint = helm.command().await?;
        lint.args(["lint", "--strict", "--kube-version", DEFAULT_VERSION])
            .arg(repository_path(CHART))
            .run()
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_alerts_fire_when_they_should() -> Result<()> {
    let mut promtool = tools::PROMTOOL.command().await?;
    let report = promtool
        .args(["test", "rules"])
        .arg(repository_path("config/alerts.test.yaml"))
        .run()
        .await?;
    assert!(report.contains("SUCCESS"), "{report}");
    Ok(())
}

#[tokio::test]
async fn values_reach_the_operator_as_they_were_written() -> Result<()> {
    let objects = render(json!({
        "namespaces": ["no", "123"],
        "selector": "team in (a, b),!legacy",
        "migrationsPerMinute": 1_000_000,
        "defaultMode": "Repair",
        "keda": {"enabled": true},
        "logLevel": "debug",
        "extraArgs": ["--prometheus-timeout", "60", "--context=$(a): b"],
        "prometheus": {
            "url": "https://prometheus.example.com/a#b",
            "selector": r#"cluster=~"eu-.*$", zone='{{ x }}: #1'"#,
            "headers": {"X-Scope-OrgID": "$(HOME)"},
            "tokenSecret": {"name": "true"},
            "caConfigMap": {"name": "1e3", "key": "root.pem"},
        },
    }))
    .await?;

    let pod = pod_spec(&objects)?;
    for argument in [
        "--namespace=no",
        "--namespace=123",
        "--selector=team in (a, b),!legacy",
        "--migrations-per-minute=1000000",
        "--prometheus-url=https://prometheus.example.com/a#b",
        // The kubelet turns each $$ back into $.
        r#"--prometheus-selector=cluster=~"eu-.*$$", zone='{{ x }}: #1'"#,
        "--prometheus-header=X-Scope-OrgID: $$(HOME)",
        "--prometheus-token-file=/prometheus/token",
        "--prometheus-ca-file=/prometheus/ca.crt",
        "--default-mode=Repair",
        "--keda",
        "60",
        "--context=$$(a): b",
    ] {
        assert!(
            items(&pod["containers"][0]["args"]).contains(&argument.into()),
            "no {argument} in {pod}"
        );
    }
    assert_eq!(
        pod["containers"][0]["env"],
        json!([{"name": "RUST_LOG", "value": "error,kube_client=off,sidecar_hpa=debug"}])
    );
    let sources = json!([
        {"secret": {"name": "true", "items": [{"key": "token", "path": "token"}]}},
        {"configMap": {"name": "1e3", "items": [{"key": "root.pem", "path": "ca.crt"}]}},
    ]);
    assert_eq!(pod["volumes"][0]["projected"]["sources"], sources);
    let roles = objects.iter().filter(|object| object["kind"] == "Role");
    assert_eq!(
        Vec::from_iter(roles.map(|role| &role["metadata"]["namespace"])),
        ["007", "no", "123"]
    );
    Ok(())
}

#[tokio::test]
async fn bad_values_are_refused_by_name() {
    for (values, cause) in [
        (json!({"readonly": true}), "readonly"),
        (json!({"namespaces": [""]}), "namespaces"),
        (json!({"sampleInterval": 30}), "sampleInterval"),
        (json!({"defaultMode": "repair"}), "defaultMode"),
        (json!({"monitoring": {"alerts": {"severities": {"DeadHpa": "page"}}}}), "DeadHpa"),
        (json!({"monitoring": {"alerts": {"labels": {"on-call": "a"}}}}), "on-call"),
        (json!({"prometheus": {"url": "prometheus:9090"}}), "url"),
        (json!({"prometheus": {"tokenSecret": {"name": "token"}}}), "need prometheus.url"),
    ] {
        let error = render(values).await.expect_err(cause).to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn monitoring_objects_hold_the_tested_rules_and_dashboard() -> Result<()> {
    let monitoring = json!({"serviceMonitor": true, "prometheusRule": true, "dashboard": true, "labels": {"release": "1"}});
    let objects = render(json!({"monitoring": monitoring})).await?;

    // The chart's rules are the tested ones, with every selector narrowed to the release's own series.
    let rules = of_kind(&objects, "PrometheusRule")?["spec"].to_string();
    let own_lease = r#"{lease=\"007/x-sidecar-hpa\""#;
    assert_eq!(rules.matches(own_lease).count(), rules.matches("sidecar_hpa_").count());
    let unscoped = rules.replace(&format!("{own_lease}, "), "{").replace(own_lease, "{");
    assert_eq!(serde_json::from_str::<Value>(&unscoped)?, source("alerts.yaml")?[0]);
    let dashboard = of_kind(&objects, "ConfigMap")?["data"]["sidecar-hpa.json"]
        .as_str()
        .context("no dashboard")?;
    assert_eq!(parse_yaml(dashboard)?, source("dashboard.json")?);
    let monitor = of_kind(&objects, "ServiceMonitor")?;
    assert_eq!(monitor["metadata"]["labels"]["release"], "1");
    assert_eq!(
        monitor["spec"]["selector"]["matchLabels"],
        of_kind(&objects, "Service")?["metadata"]["labels"]
    );
    Ok(())
}

#[tokio::test]
async fn every_alert_takes_its_values_and_has_a_section_in_the_runbook() -> Result<()> {
    let runbook = fs::read_to_string(repository_path("docs/runbook.md"))?;
    let file = source("alerts.yaml")?;
    let names =
        items(&file[0]["groups"][0]["rules"]).iter().flat_map(|rule| rule["alert"].as_str());
    let alerts = json!({
        "labels": {"team": "007"},
        "severities": Value::from_iter(names.map(|name| (name, name.to_lowercase()))),
        "runbookUrl": "https://wiki.example.com/hpa",
    });
    let objects = render(json!({"monitoring": {"prometheusRule": true, "alerts": alerts}})).await?;

    let spec = &of_kind(&objects, "PrometheusRule")?["spec"];
    for rule in items(&spec["groups"][0]["rules"]) {
        let name = rule["alert"].as_str().context("a rule has no name")?;
        let anchor = name.to_lowercase();
        assert_eq!(rule["labels"], json!({"severity": anchor, "team": "007"}));
        assert_eq!(
            rule["annotations"]["runbook_url"],
            format!("https://wiki.example.com/hpa#{anchor}")
        );
        assert!(runbook.contains(&format!("\n## {name}\n")), "the runbook lacks {name}");
    }
    let mut promtool = tools::PROMTOOL.command().await?;
    let mut rules = tempfile::NamedTempFile::new()?;
    serde_json::to_writer(&mut rules, spec)?;
    promtool.args(["check", "rules"]).arg(rules.path()).run().await.map(drop)
}

#[tokio::test]
async fn the_policy_is_rendered_in_the_newest_version_that_is_served() -> Result<()> {
    let both = &["v1", "v1beta1"][..];
    for (served, values, expected) in [
        (both, json!({}), Some("v1")),
        (&["v1beta1"], json!({}), Some("v1beta1")),
        (&["v1alpha1"], json!({}), None),
        (both, json!({"admissionPolicy": {"enabled": false}}), None),
        (both, json!({"readOnly": true}), None),
        (both, json!({"namespaces": ["shop"]}), Some("v1")),
        (both, json!({"namespaces": ["shop"], "crd": {"install": false}}), None),
    ] {
        let api =
            |version| format!("admissionregistration.k8s.io/{version}/MutatingAdmissionPolicy");
        let objects = render_for(&Vec::from_iter(served.iter().map(api)), values.clone()).await?;
        let policy = of_kind(&objects, "MutatingAdmissionPolicy").ok();
        let version = policy.and_then(|policy| policy["apiVersion"].as_str()?.rsplit('/').next());
        assert_eq!(version, expected, "{served:?} {values}");
    }
    Ok(())
}

#[tokio::test]
async fn scaled_objects_are_read_only_for_keda_and_written_only_if_allowed() -> Result<()> {
    for (values, expected) in [
        (json!({}), Value::Null),
        (json!({"keda": {"enabled": true}}), json!(["get", "list", "watch", "patch"])),
        (json!({"keda": {"enabled": true}, "readOnly": true}), json!(["get", "list", "watch"])),
    ] {
        let objects = render(values).await?;
        let mut rules = objects.iter().flat_map(|object| items(&object["rules"]));
        let rule = rules.find(|rule| rule["apiGroups"][0] == "keda.sh");
        assert_eq!(rule.map_or(&Value::Null, |rule| &rule["verbs"]), &expected);
    }
    Ok(())
}
