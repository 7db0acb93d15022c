//! `audit -f` on charts and kustomizations, with the real programs on PATH.

use std::path::PathBuf;

use anyhow::{Context, Result};
use e2e::lab::*;
use e2e::tools::{self, Tool};
use serde_json::{Value, json};
use tokio::process::Command;

struct Repository {
    workdir: Workdir,
    /// The only folder on PATH.
    programs: PathBuf,
}

impl Repository {
    async fn with(tool: Tool<'_>) -> Result<Self> {
        let programs = tool.path().await?.parent().context("a program is in a folder")?.into();
        Ok(Self { workdir: Workdir::new()?, programs })
    }

    fn write(&self, name: &str, content: &str) -> Result<()> {
        self.workdir.write(name, content).map(drop)
    }

    fn write_objects(&self, name: &str, objects: &[Value]) -> Result<()> {
        self.write(name, &serde_saphyr::to_string_multiple(objects)?)
    }

    fn command(&self, program: PathBuf, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.args(arguments.split(' ')).current_dir(self.workdir.path());
        command.env("PATH", &self.programs);
        command
    }

    fn program(&self, name: &str, arguments: &str) -> Command {
        self.command(self.programs.join(name), arguments)
    }

    fn sidecar_hpa(&self, arguments: &str) -> Result<Command> {
        Ok(self.command(sidecar_hpa_binary()?, arguments))
    }

    /// The exit status and the JSON report.
    async fn audit(&self, arguments: &str, input: &str) -> Result<(i32, Value)> {
        let outcome =
            self.sidecar_hpa(&format!("audit -o json {arguments}"))?.outcome(input).await?;
        let report = serde_json::from_str(&outcome.stdout).context(outcome.stderr)?;
        Ok((outcome.code.context("it was killed")?, report))
    }

    /// The text of the line that a finding points at.
    fn line_of(&self, finding: &Value) -> Result<String> {
        let file = self.workdir.path().join(finding["file"].as_str().context("no file")?);
        let number = finding["line"].as_u64().context("no line")? as usize;
        let text = std::fs::read_to_string(file)?;
        Ok(text.lines().nth(number - 1).context("no such line")?.trim().into())
    }
}

/// Each as `severity Code namespace/hpa file`.
fn findings(report: &Value) -> Vec<String> {
    let brief = |finding: &Value| {
        let [severity, code, namespace, hpa, file] =
            ["severity", "code", "namespace", "hpa", "file"]
                .map(|field| finding[field].as_str().unwrap_or_default());
        format!("{severity} {code} {namespace}/{hpa} {file}")
    };
    items(&report["findings"]).iter().map(brief).collect()
}

const SCALED: &str = "autoscaling: {enabled: true}\nresources: {requests: {cpu: 500m}}\n";

#[tokio::test]
async fn a_stock_chart_is_judged_by_its_values() -> Result<()> {
    for helm in [tools::HELM_3, tools::HELM_4] {
        let repository = Repository::with(helm).await?;
        repository.program("helm", "create shop").run().await?;
        // Rendering fails if Helm tries to load this.
        repository.write("shop/values.schema.json", r#"{"$ref": "file:///no/such/schema"}"#)?;

        let (code, report) = repository.audit("-f .", "").await?;
        assert_eq!((code, &report["skipped"][0]["file"]), (2, &json!("shop")), "{report}");
        assert_eq!(report["skipped"][0]["detail"], "nothing from templates/hpa.yaml");

        repository.write("a,b.yaml", SCALED)?;
        let (code, report) = repository.audit("-f shop --values a,b.yaml", "").await?;
        let test_pod = "info ForeignPods default/shop shop/templates/tests/test-connection.yaml";
        assert_eq!((code, findings(&report)), (0, vec![test_pod.into()]), "{report}");

        repository.write("bare.yaml", "autoscaling: {enabled: true}")?;
        let (code, report) = repository.audit("-f . --values bare.yaml -n prod", "").await?;
        let dead = "error MissingRequest prod/shop shop/templates/deployment.yaml";
        assert_eq!((code, findings(&report)[0].as_str()), (1, dead));
        assert_eq!(repository.line_of(&report["findings"][0])?, "containers:");

        repository.write("prod.yaml", SCALED)?;
        let render = "template shop shop --skip-schema-validation --values prod.yaml";
        let output = repository.program("helm", render).run().await?;
        let (code, report) =
            repository.audit("-f - --assume-sidecar istio-proxy=100m", &output).await?;
        assert_eq!((code, findings(&report)), (0, vec![test_pod.into()]), "{report}");
    }
    Ok(())
}

#[tokio::test]
async fn each_chart_has_its_own_values_and_the_base_has_its_earlier_ones() -> Result<()> {
    let repository = Repository::with(tools::HELM_4).await?;
    for folder in ["new", "old"] {
        repository.write(&format!("{folder}/README"), "")?;
        repository.program("helm", &format!("create {folder}/shop")).run().await?;
    }
    repository.program("helm", "create new/other").run().await?;
    let needy = "{apiVersion: v2, name: needy, version: 1.0.0, dependencies: \
                 [{name: db, version: 1.0.0, repository: 'https://example.invalid'}]}";
    repository.write("new/needy/Chart.yaml", needy)?;
    repository.write("old/shop/prod.yaml", SCALED)?;
    repository.write("new/shop/prod.yaml", "autoscaling: {enabled: true}")?;

    let (code, report) =
        repository.audit("-f new --values new/shop/prod.yaml --base old", "").await?;
    let dead = "error MissingRequest default/shop new/shop/templates/deployment.yaml";
    assert_eq!((code, findings(&report)), (1, vec![dead.into()]), "{report}");
    let skipped = Vec::from_iter(items(&report["skipped"]).iter().map(|skipped| &skipped["file"]));
    assert_eq!(skipped, ["new/needy", "new/other"]);
    assert!(report["skipped"][0]["reason"].to_string().contains("helm dependency build"));
    Ok(())
}

#[tokio::test]
async fn each_overlay_is_an_environment_and_its_findings_point_at_the_source() -> Result<()> {
    for tool in [tools::KUSTOMIZE, tools::kubectl(DEFAULT_VERSION)] {
        let repository = Repository::with(tool).await?;
        let workload = |containers: &[Value]| {
            let mut workload = deployment("web", 1, containers);
            workload["spec"]["replicas"].take();
            workload
        };
        let base = [workload(&[container("app", 500, 0)]), hpa("web", 1, 9, &[pod_cpu(70)])];
        repository.write_objects("base/web.yaml", &base)?;
        repository.write("base/kustomization.yaml", "resources: [web.yaml]")?;
        repository.write_objects("logs/add.yaml", &[workload(&[container("fluent-bit", 0, 0)])])?;
        repository
            .write("logs/kustomization.yaml", "kind: Component\npatches: [{path: add.yaml}]")?;
        let with_logs = "resources: [../base]\ncomponents: [../logs]\nnamePrefix: shop-";
        repository.write("dev/kustomization.yaml", "resources: [../base]")?;
        repository.write("eu/kustomization.yaml", with_logs)?;
        repository.write("us/kustomization.yaml", with_logs)?;
        let inline = "resources: [../base]\nnamespace: test\nreplicas: [{name: web, count: 2}]";
        repository.write("test/kustomization.yaml", inline)?;
        repository.write("bad/kustomization.yaml", "resources: [../base, ../dev]")?;
        repository.write("top/kustomization.yaml", "resources: [../dev]")?;

        let (code, report) = repository.audit("-f .", "").await?;
        let expected = [
            "error MissingRequest default/shop-web logs/add.yaml",
            "warning PinnedReplicas test/web test/kustomization.yaml",
        ];
        assert_eq!((code, findings(&report)), (1, expected.map(String::from).into()), "{report}");
        assert_eq!(report["findings"][0]["environments"], json!(["eu", "us"]));
        assert!(repository.line_of(&report["findings"][0])?.contains("fluent-bit"));
        assert_eq!((&report["hpas"], &report["skipped"][0]["file"]), (&json!(4), &json!("bad")));
    }
    Ok(())
}

#[tokio::test]
async fn the_patches_of_fix_mend_what_kustomize_builds() -> Result<()> {
    let repository = Repository::with(tools::KUSTOMIZE).await?;
    let containers = [container("app", 500, 0), container("envoy", 0, 0)];
    let mut old = hpa("old", 1, 9, &[]).with(json!({"apiVersion": "autoscaling/v1"}));
    old["spec"].as_object_mut().context("no spec")?.remove("metrics");
    old["spec"]["targetCPUUtilizationPercentage"] = 60.into();
    let (new, workload) =
        (hpa("new.eu", 1, 9, &[pod_cpu(70)]), |name| deployment(name, 1, &containers));
    repository.write_objects("all.yaml", &[workload("old"), old, workload("new.eu"), new])?;
    let kustomization = "resources: [all.yaml]\nnamePrefix: shop-\nnamespace: shop\n";
    repository.write("kustomization.yaml", kustomization)?;
    let audit = async || repository.audit("-f . --fail-on error", "").await;
    assert_eq!(audit().await?.0, 1);

    let patches = repository.sidecar_hpa("fix -f . -o kustomize")?.run().await?;
    repository.write("kustomization.yaml", &format!("{kustomization}{patches}"))?;
    let (code, report) = audit().await?;
    assert_eq!((code, &report["hpas"]), (0, &json!(2)), "{patches}{report}");

    // Nothing but a name and a namespace sets the build apart from its files, so they are edited.
    repository.write("kustomization.yaml", kustomization)?;
    repository.sidecar_hpa("fix -f . --write")?.run().await?;
    assert_eq!(audit().await?.0, 0);
    Ok(())
}
