//! Folders as they lie in a repository, on a machine without Helm or Kustomize.

use crate::manifests::*;
use crate::program::{Outcome, run_among};

const NONE: [&str; 0] = [];

fn audit_with(files: &[(&str, &str)], flags: &[&str]) -> Outcome {
    run_among(files, &[&["audit", "-f", ".", "-o", "json"], flags].concat())
}

fn audit(files: &[(&str, &str)]) -> Outcome {
    audit_with(files, &[])
}

#[test]
fn each_version_of_a_workload_goes_with_the_hpa_that_is_nearest() {
    let (dead, sound) = (deployment("app=1 envoy"), deployment("app=1"));
    let demo = audit(&[("a/web.yaml", &dead), ("b/web.yaml", &sound), ("b/scaling/hpa.yaml", HPA)]);
    assert_eq!((demo.code, demo.findings()), (0, vec![]));

    let both =
        audit(&[("dev/all.yaml", &scaled("app=1")), ("prod/all.yaml", &scaled("app=1 envoy"))]);
    assert_eq!(both.findings(), ["error MissingRequest default/web prod/all.yaml"]);
    assert_eq!(both.json()["hpas"], 2);

    let other_hpa = HPA.replace("\n  name: web", "\n  name: big");
    let shared =
        audit(&[("base/web.yaml", &dead), ("dev/hpa.yaml", HPA), ("prod/hpa.yaml", &other_hpa)]);
    assert_eq!(
        shared.findings(),
        [
            "error MissingRequest default/big base/web.yaml",
            "error MissingRequest default/web base/web.yaml"
        ]
    );
}

#[test]
fn versions_that_are_equally_near_are_named_and_not_guessed() {
    let (old, new) = (deployment("app=1 envoy"), deployment("app=1"));
    let outcome = audit(&[("hpa.yaml", HPA), ("v1.yaml", &old), ("v2.yaml", &new)]);
    assert_eq!(outcome.findings(), ["info NotChecked default/web hpa.yaml"]);
    outcome.assert_says("v1.yaml and v2.yaml");
}

#[test]
fn files_that_agree_are_one_cluster_however_they_are_sorted() {
    let (web, job) = (deployment("app=1"), deployment("backup").replace("apps/v1", "batch/v1"));
    let job = job.replace("Deployment", "Job");
    let outcome =
        audit(&[("apps/web.yaml", &web), ("hpas/web.yaml", HPA), ("jobs/job.yaml", &job)]);
    assert_eq!(outcome.findings(), ["error ForeignPods default/web hpas/web.yaml"]);
}

#[test]
fn an_environment_takes_what_is_common_but_nothing_of_its_alternative() {
    let web = in_namespace("shop", &scaled("app=1 envoy"));
    let ours = in_namespace("shop", OUR_OBJECT);
    let only_dev =
        audit(&[("dev/ours.yaml", &ours), ("dev/web.yaml", &web), ("prod/web.yaml", &web)]);
    assert_eq!(
        only_dev.findings(),
        [
            "error MissingRequest shop/web prod/web.yaml",
            "info MissingRequest shop/web dev/web.yaml"
        ]
    );
    let range = "apiVersion: v1\nkind: LimitRange\nmetadata: {name: a, namespace: shop}\n\
                 spec: {limits: [{type: Container, defaultRequest: {cpu: 10m}}]}";
    let common =
        audit(&[("common/range.yaml", range), ("dev/web.yaml", &web), ("prod/web.yaml", &web)]);
    assert_eq!(common.findings(), NONE);
}

#[test]
fn a_namespace_comes_only_from_the_other_end_of_a_reference() {
    let addon = in_namespace("kube-system", &deployment("agent=1").replace("web", "addon"));
    let unrelated = audit(&[("a.yaml", &stream(&[&addon, &scaled("app=1 envoy")]))]);
    assert_eq!(unrelated.findings(), ["error MissingRequest default/web a.yaml"]);

    let split = [("a.yaml", &*stream(&[&in_namespace("shop", &deployment("app=1")), HPA]))];
    assert_eq!(audit(&split).findings(), ["info NotChecked shop/web a.yaml"]);
    assert_eq!(audit_with(&split, &["-n", "shop"]).findings(), NONE);
    assert_eq!(
        audit_with(&split, &["-n", "other"]).findings(),
        ["error TargetNotFound other/web a.yaml"]
    );
}

#[test]
fn what_is_skipped_is_named_and_lowers_no_other_finding() {
    let release = "apiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nmetadata: {name: db}";
    let files = [
        ("argo.yaml", "apiVersion: argoproj.io/v1alpha1\nkind: Application\nmetadata: {name: a}"),
        ("chart/Chart.yaml", "{apiVersion: v2, name: queue, version: 1.0.0}"),
        ("chart/templates/web.yaml", "{{- /* a: b\n*/}}\napiVersion: apps/v1\nkind: Deployment\n"),
        ("flux.yaml", release),
        ("hpa/web.yaml", HPA),
        ("jinja/a.yaml.j2", &HPA.replace("web", "{{ name }}")),
        ("library/Chart.yaml", "{apiVersion: v2, name: common, type: library}"),
        ("openshift.yaml", "apiVersion: template.openshift.io/v1\nkind: Template\nobjects: []"),
        ("patch.yaml", &HPA.replace("scaleTargetRef", "unrelated")),
        ("shell/b.yaml", &HPA.replace(": 9", ": ${MAX}")),
        ("shell/service.yaml", "apiVersion: v1\nkind: Service\nmetadata:\n  name: {{ name }}\n"),
    ];
    let outcome = audit(&files);
    assert_eq!(outcome.findings(), ["error TargetNotFound default/web hpa/web.yaml"]);
    assert_eq!((outcome.code, outcome.stderr.as_str()), (1, ""));
    let expected = [
        "Chart chart",
        "HelmRelease flux.yaml",
        "Application argo.yaml",
        "OpenShiftTemplate openshift.yaml",
        "Template jinja/a.yaml.j2",
        "Template shell/b.yaml",
        "Patch patch.yaml",
    ];
    assert_eq!(outcome.skipped(), expected);
    let text = run_among(&files, &["audit", "-f", "."]);
    text.assert_says("Not checked: 1 Helm chart in chart. Rendering needs helm");
    text.assert_says("2 templates in jinja/a.yaml.j2 and shell/b.yaml.");
}

#[test]
fn a_target_in_something_that_was_skipped_is_unchecked_and_not_missing() {
    let release = "apiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nmetadata: {name: web}";
    let template = deployment("app={{cpu}}");
    let renamed = deployment("app=1").replace("name: web", "name: ${APP}");
    for other in [
        ("release.yaml", release),
        ("web.yaml.tmpl", &template),
        ("web.yaml", &template),
        ("web.yaml", &renamed),
    ] {
        let outcome = audit(&[("hpa.yaml", HPA), other]);
        assert_eq!(outcome.findings(), ["info NotChecked default/web hpa.yaml"], "{}", other.0);
        assert_eq!((outcome.code, &outcome.json()["fine"]), (0, &0.into()));
    }
}

#[test]
fn a_missing_target_is_an_error_only_where_the_files_suggest_a_mistake() {
    let with = |file: &str, name: &str, hpa: &str| {
        let workload = deployment("app=1").replace("web", name);
        audit(&[("hpas/a.yaml", hpa), (file, &workload)])
    };
    for unrelated in ["shop", "web-cache"] {
        let outcome = with("apps/a.yaml", unrelated, HPA);
        assert_eq!(outcome.findings(), ["info NotChecked default/web hpas/a.yaml"]);
        assert_eq!((outcome.code, &outcome.json()["fine"]), (0, &0.into()));
    }
    let error = ["error TargetNotFound default/web hpas/a.yaml"];
    for misspelt in ["webs", "we", "wab", "wbe", "w-e-b"] {
        assert_eq!(with("apps/a.yaml", misspelt, HPA).findings(), error, "{misspelt}");
    }
    assert_eq!(with("hpas/renamed.yaml", "shop", HPA).findings(), error);
    for slip in [HPA.replace("Deployment", "StatefulSet"), HPA.replace("web}", "copied}")] {
        assert_eq!(with("apps/a.yaml", "web", &slip).findings(), error, "{slip}");
    }
}

#[test]
fn hpas_in_files_of_their_own_may_be_alternatives() {
    let (web, gpu) = (deployment("app=1"), HPA.replace("\n  name: web", "\n  name: gpu"));
    let files = [("a.yaml", HPA), ("b.yaml", &*gpu), ("web.yaml", &*web)];
    let apart = audit(&files);
    let notes = ["info MultipleHPAs default/gpu b.yaml", "info MultipleHPAs default/web a.yaml"];
    assert_eq!(apart.findings(), notes);
    assert_eq!(apart.code, 0);

    let namesake = web.replace("web", "gpu");
    for proof in
        [("kustomization.yaml", "resources: [a.yaml, b.yaml, web.yaml]"), ("gpu.yaml", &namesake)]
    {
        let errors = notes.map(|note| note.replace("info", "error"));
        assert_eq!(audit(&[&files[..], &[proof]].concat()).findings(), errors, "{}", proof.0);
    }
    let together = audit(&[("a.yaml", &stream(&[HPA, &gpu])), ("web.yaml", &web)]);
    assert_eq!(together.findings()[0], "error MultipleHPAs default/gpu a.yaml");
}

#[test]
fn test_fixtures_are_read_only_on_request() {
    let (sound, dead) = (scaled("app=1"), scaled("app=1 envoy"));
    let files = [("deploy/web.yaml", &*sound), ("pkg/testdata/a/web.yaml", &*dead)];
    assert_eq!(audit(&files).findings(), NONE);
    let named = run_among(&files, &["audit", "-f", "pkg/testdata", "-o", "json"]);
    assert_eq!(named.findings(), ["error MissingRequest default/web pkg/testdata/a/web.yaml"]);
}

#[test]
fn a_broken_file_fails_the_audit_only_where_an_hpa_may_depend_on_it() {
    let (web, broken) = (scaled("app=1"), deployment("app=lots"));
    let other = broken.replace("web", "sample");
    let aside = audit(&[("app/web.yaml", &web), ("samples/a.yaml", &other)]);
    assert_eq!((aside.code, aside.skipped()), (0, vec!["BrokenFile samples/a.yaml".into()]));
    assert_eq!(audit(&[("app/web.yaml", &web), ("app/a.yaml", &other)]).code, 2);
    assert_eq!(audit(&[("hpas/web.yaml", HPA), ("apps/web.yaml", &broken)]).code, 2);
    assert_eq!(
        audit(&[("app/web.yaml", &web), ("b/hpa.yaml", &HPA.replace(": 9", ": x"))]).code,
        2
    );
}

#[test]
fn nothing_checked_is_no_pass_when_something_was_skipped() {
    let template = ("web.tmpl", &*scaled("app=1"));
    let outcome = run_among(&[template], &["audit", "-f", ".", "--fail-on", "never"]);
    assert!(outcome.code == 2 && !outcome.stdout.contains("There is no HPA"));
    outcome.assert_says("web.tmpl");
    assert_eq!(run_among(&[template], &["audit", "-f", "web.tmpl"]).code, 0);

    let beside = [template, ("other/web.yaml", template.1)];
    assert_eq!(audit(&beside).code, 0);
    assert_eq!(audit_with(&beside, &["--fail-on", "info"]).code, 1);
}

#[test]
fn without_kustomize_only_a_list_of_resources_is_read() {
    let web = scaled("app=1 envoy");
    let base = [("base/web.yaml", &*web), ("base/kustomization.yaml", "resources: [web.yaml]")];
    assert_eq!(audit(&base).findings(), ["error MissingRequest default/web base/web.yaml"]);

    let overlay = [
        ("prod/kustomization.yaml", "resources: [../base]\npatches: [{path: web.yaml}]"),
        ("prod/web.yaml", &deployment("envoy=10m")),
    ];
    let patched = audit(&[base, overlay].concat());
    assert_eq!((patched.code, patched.findings()), (2, vec![]));
    assert_eq!(patched.skipped(), ["Kustomization prod"]);
    patched.assert_says("kustomize build");
}

#[test]
fn only_a_kustomization_without_workloads_looks_elsewhere_for_a_target() {
    let (web, other) = (deployment("app=1 envoy"), deployment("app=1").replace("web", "other"));
    let with = |resources: &str| {
        let kustomization = ("addon/kustomization.yaml", "resources: [all.yaml]");
        audit(&[("addon/all.yaml", resources), kustomization, ("app/web.yaml", &web)]).findings()
    };
    assert_eq!(with(HPA), ["error MissingRequest default/web app/web.yaml"]);
    assert_eq!(with(&stream(&[HPA, &other])), ["error TargetNotFound default/web addon/all.yaml"]);
}

#[test]
fn a_kustomization_that_would_fetch_or_run_something_is_not_built() {
    let plugin = "apiVersion: example.com/v1\nkind: Decrypt\nmetadata: {name: a}";
    let builtin = "apiVersion: builtin\nkind: PatchTransformer\npath: https://example.invalid/p";
    for (kustomization, reason) in [
        ("resources: ['https://example.invalid/all.yaml']", "Remote parts"),
        ("Bases: ['GitHub.com/example/none?ref=v1']", "Remote parts"),
        ("components: ['git@example.invalid:a/b']", "Remote parts"),
        ("patches: [{path: 'http://example.invalid/p'}]", "Remote parts"),
        (
            "configMapGenerator: [{name: a, files: ['key=https://example.invalid/f']}]",
            "Remote parts",
        ),
        ("openapi: {path: 'https://example.invalid/schema'}", "Remote parts"),
        ("transformers: [builtin.yaml]", "Remote parts"),
        ("generators: [plugin.yaml]", "Plugins"),
        ("helmCharts: [{name: a}]", "Plugins"),
        ("resources: [gone.yaml]", "gone.yaml does not exist"),
    ] {
        let outcome = audit(&[
            ("base/builtin.yaml", builtin),
            ("base/kustomization.yaml", kustomization),
            ("base/plugin.yaml", plugin),
            ("prod/kustomization.yaml", "resources: [../base]"),
        ]);
        assert_eq!(outcome.skipped(), ["Kustomization prod"], "{kustomization}");
        outcome.assert_says(reason);
    }
}

#[cfg(unix)]
#[test]
fn a_renderer_that_hangs_is_stopped_and_no_render_starts_none() {
    use std::os::unix::fs::PermissionsExt;

    use crate::program::{command, finish, folder_with};

    let helm = "#!/bin/sh\n: > started\nexec /bin/sleep 600\n";
    let folder = folder_with(&[("bin/helm", helm), ("chart/Chart.yaml", "name: a")]);
    std::fs::set_permissions(folder.path().join("bin/helm"), PermissionsExt::from_mode(0o755))
        .unwrap();
    let audit = |flag| {
        let mut audit = command(&["audit", "-f", "chart", flag]);
        finish(audit.current_dir(folder.path()).env("PATH", folder.path().join("bin")))
    };
    audit("--no-render").assert_says("Rendering is turned off");
    assert!(!folder.path().join("started").exists());
    audit("--render-timeout=200ms").assert_says("stopped after 200ms");
}

#[test]
fn flags_can_stand_in_a_file_and_the_command_line_adds_to_them() {
    let (dead, diluted) = (scaled("app=1 envoy"), scaled("app=1 envoy=1"));
    let with_config = |config: &str, flags: &[&str]| {
        let files =
            [(".sidecar-hpa.yaml", config), ("old/a/web.yaml", &dead), ("web.yaml", &diluted)];
        audit_with(&files, flags)
    };
    assert_eq!(with_config("# none\n", &[]).findings().len(), 2);
    assert_eq!(with_config("fail-on: error\nexclude: [old/]", &[]).code, 0);
    assert_eq!(with_config("fail-on: error\nexclude: [old/]", &["--fail-on", "warning"]).code, 1);
    assert_eq!(with_config("ignore: ['Diluted:default/web']", &["--exclude", "a/*.yaml"]).code, 0);
    for (config, cause) in [
        ("failOn: error", "failOn"),
        ("ignore: [Dilute]", "the codes are"),
        ("ignore: ['Diluted:default/gone']", "there is no HPA default/gone"),
        ("values: ['https://example.invalid/values.yaml']", "cannot read the values"),
    ] {
        let outcome = with_config(config, &[]);
        assert_eq!(outcome.code, 2, "{config}");
        outcome.assert_says(cause);
    }
}
