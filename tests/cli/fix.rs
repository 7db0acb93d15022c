//! `fix` on files, without measurements: it then changes metrics only.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::manifests::*;
use crate::program::{Outcome, SHOP, command, finish, folder_with, run_among};

fn fix(folder: &Path, flags: &[&str]) -> Outcome {
    finish(command(&[&["fix", "-f", "."], flags].concat()).current_dir(folder))
}

/// The outcome of `fix --write`, and the files afterwards.
fn written<const N: usize>(files: [(&str, &[u8]); N]) -> (Outcome, [Vec<u8>; N]) {
    let folder = folder_with(&files);
    let outcome = fix(folder.path(), &["--write"]);
    (outcome, files.map(|(name, _)| fs::read(folder.path().join(name)).unwrap()))
}

fn migrated(text: &str) -> String {
    text.replace("type: Resource", "type: ContainerResource").replace(
        "resource:\n      name: cpu\n",
        "containerResource:\n      name: cpu\n      container: app\n",
    )
}

#[test]
fn it_prints_a_diff_and_writes_only_when_told_to() {
    let before = scaled("app=1 envoy");
    let folder = folder_with(&[("web.yaml", &before)]);
    let text = || fs::read_to_string(folder.path().join("web.yaml")).unwrap();
    let diff = fix(folder.path(), &[]);
    assert!(diff.stdout.starts_with("--- a/web.yaml\n+++ b/web.yaml\n@@ "), "{}", diff.stdout);
    assert!(diff.stdout.contains("\n       name: cpu\n+      container: app\n"), "{}", diff.stdout);
    assert_eq!((diff.code, text()), (0, before.clone()));

    assert_eq!((fix(folder.path(), &["--write"]).code, text()), (0, migrated(&before)));
    fix(folder.path(), &["--write"]).assert_says("No HPA in the input needs");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn what_it_writes_passes_the_audit() {
    let (outcome, [after]) = written([("shop.yaml", SHOP.as_bytes())]);
    let audit = run_among(&[("shop.yaml", &after)], &["audit", "-f", "."]);
    assert_eq!((outcome.code, audit.stdout.as_str()), (0, "Checked 3 HPAs: no findings.\n"));
    assert!(!String::from_utf8(after).unwrap().contains("autoscaling/v1"));
}

#[test]
fn a_file_keeps_its_encoding_and_line_ends() {
    let before = format!("# café\n{}", scaled("app=1 envoy"));
    fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
    }
    let forms: [fn(&str) -> Vec<u8>; 6] = [
        |text| text.replace('\n', "\r\n").into(),
        |text| text.replace("web}\n", "web}\r\n").into(),
        |text| text.trim_end().into(),
        |text| format!("\u{feff}{text}").into(),
        |text| utf16(&text.replace('\n', "\r\n"), u16::to_le_bytes),
        |text| utf16(text, u16::to_be_bytes),
    ];
    for (number, save) in forms.iter().enumerate() {
        let (outcome, [after]) = written([("web.yaml", &save(&before))]);
        assert_eq!(after, save(&migrated(&before)), "form {number}: {}", outcome.stderr);
    }
}

#[test]
fn a_file_that_cannot_be_edited_safely_is_left_and_stops_no_other() {
    let dead = scaled("app=1 envoy");
    let other = dead.replace("web", "other");
    let shared = dead.replace("  metrics:", "  metrics: &metrics") + "x-copy: *metrics\n";
    let old = stream(&[&deployment("app=1 envoy"), HPA.split("  metrics").next().unwrap()])
        .replace("autoscaling/v2", "autoscaling/v1")
        .replace("Autoscaler\nmetadata:", "Autoscaler\nmetadata:\n  annotations: {autoscaling.alpha.kubernetes.io/behavior: '{}'}");
    for (before, cause) in [
        ([b"# caf\xe9\n", dead.as_bytes()].concat(), "not valid UTF-8"),
        (shared.into(), "anchor"),
        (old.into(), "keeps fields in autoscaling.alpha"),
    ] {
        let (outcome, after) = written([("a.yaml", &before), ("b.yaml", other.as_bytes())]);
        assert_eq!((outcome.code, after), (1, [before, migrated(&other).into()]), "{cause}");
        outcome.assert_says(cause);
        outcome.assert_says("container: app");
    }
}

#[test]
fn a_base_is_edited_only_if_all_that_use_it_need_the_same() {
    let (dead, sound) = (deployment("app=1 envoy"), deployment("app=1"));
    let with_dev = |dev: &str| {
        let overlay = b"resources: [../base, web.yaml]";
        let (outcome, [hpa, ..]) = written([
            ("base/hpa.yaml", HPA.as_bytes()),
            ("base/kustomization.yaml", b"resources: [hpa.yaml]"),
            ("dev/kustomization.yaml", overlay),
            ("dev/web.yaml", dev.as_bytes()),
            ("prod/kustomization.yaml", overlay),
            ("prod/web.yaml", dead.as_bytes()),
        ]);
        (outcome.code, String::from_utf8(hpa).unwrap())
    };
    assert_eq!(with_dev(&dead), (0, migrated(HPA)));
    assert_eq!(with_dev(&sound), (1, HPA.into()));
}

#[test]
fn a_metric_on_a_sidecar_that_may_be_injected_is_kept() {
    let on_proxy = hpa_on("istio-proxy");
    let before = scaled("app=1 fluent-bit") + on_proxy.split_once("metrics:\n").unwrap().1;
    let (_, [after]) = written([("web.yaml", before.as_bytes())]);
    assert_eq!(String::from_utf8(after).unwrap(), migrated(&before));
}

const SCALED_OBJECT: &str = "apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: web}
spec:
  scaleTargetRef: {name: web}
  triggers:
  - type: cpu # The queue alone reacts late.
    name: busy
    metricType: Utilization
    metadata:
      value: '70'
  - {type: rabbitmq, metadata: {value: '5'}}
";

#[test]
fn a_scaled_objects_cpu_trigger_gets_the_container_and_all_else_stays() {
    let before = stream(&[&deployment("app=1 envoy"), SCALED_OBJECT]);
    let (outcome, [after]) = written([("web.yaml", before.as_bytes())]);
    let after = String::from_utf8(after).unwrap();
    assert_eq!(outcome.code, 0);
    assert_ne!(after, before);
    assert_eq!(after.replace("      containerName: app\n", ""), before);
    assert_eq!(run_among(&[("web.yaml", &after)], &["audit", "-f", "."]).code, 0);

    let output = run_among(&[("web.yaml", &before)], &["fix", "-f", ".", "-o", "kustomize"]).stdout;
    let entry = serde_saphyr::from_str::<Value>(&output).unwrap()["patches"][0].take();
    let operations: Value = serde_saphyr::from_str(entry["patch"].as_str().unwrap()).unwrap();
    assert_eq!([&entry["target"]["kind"], &entry["target"]["name"]], ["ScaledObject", "web"]);
    assert_eq!(operations[0]["path"], "/spec/triggers");
    assert_eq!(operations[0]["value"][0]["metadata"]["containerName"], "app");
    assert_eq!(operations[0]["value"][1]["type"], "rabbitmq");
}

#[test]
fn a_trigger_that_keda_cannot_read_is_left_with_the_change_to_make() {
    let before = stream(&[&deployment("app=1 envoy"), &SCALED_OBJECT.replace("'70'", "70")]);
    let (outcome, [after]) = written([("web.yaml", before.as_bytes())]);
    assert_eq!((outcome.code, after), (1, before.into()));
    outcome.assert_says("containerName: app");
}

#[test]
fn a_note_or_an_ignored_finding_changes_nothing() {
    let (slight, diluted) = (scaled("app=1 envoy=250m"), scaled("app=1 envoy=1"));
    assert_eq!(run_among(&[("web.yaml", &slight)], &["fix", "-f", "."]).stdout, "");
    let ignored = [(".sidecar-hpa.yaml", "ignore: [Diluted]"), ("web.yaml", &diluted)];
    assert_eq!(run_among(&ignored, &["fix", "-f", "."]).stdout, "");
    assert_ne!(run_among(&ignored[1..], &["fix", "-f", "."]).stdout, "");
}

#[cfg(unix)]
#[test]
fn a_link_stays_a_link_and_the_mode_stays() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let before = scaled("app=1 envoy");
    let folder = folder_with(&[(".real/web.yaml", &before)]);
    let (real, link) = (folder.path().join(".real/web.yaml"), folder.path().join("web.yaml"));
    symlink(&real, &link).unwrap();
    fs::set_permissions(&real, PermissionsExt::from_mode(0o444)).unwrap();
    fix(folder.path(), &["--write"]).assert_says("read-only");

    fs::set_permissions(&real, PermissionsExt::from_mode(0o640)).unwrap();
    assert_eq!(fix(folder.path(), &["--write"]).code, 0);
    assert!(link.is_symlink() && real.metadata().unwrap().permissions().mode() & 0o777 == 0o640);
    assert_eq!(fs::read_to_string(real).unwrap(), migrated(&before));
}

#[test]
fn kustomize_patches_name_their_targets_and_hold_the_metrics() {
    let output = run_among(&[("shop.yaml", SHOP)], &["fix", "-f", ".", "-o", "kustomize"]).stdout;
    let patches = serde_saphyr::from_str::<Value>(&output).unwrap()["patches"].take();
    assert_eq!(
        [&patches[0]["target"]["name"], &patches[1]["target"]["name"]],
        ["checkout", "donate-api"]
    );
    let operations: Value = serde_saphyr::from_str(patches[1]["patch"].as_str().unwrap()).unwrap();
    assert_eq!(operations[0]["value"][0]["containerResource"]["container"], "app");
}
