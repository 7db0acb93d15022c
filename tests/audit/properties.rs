use fastrand::Rng;
use serde_json::{Value, json};
use sidecar_hpa::audit::{Code, Paste, audit};
use sidecar_hpa::manifests::{ApplyContext, Reader};

use crate::objects::*;

fn workload_and_hpa(rng: &mut Rng) -> [Value; 2] {
    let cpu = ["", "=0", "=10m", "=500m", "=1", "=/2", "=1E"];
    let names = &["app", "envoy", "fluent-bit"][..rng.usize(1..4)];
    let shape =
        Vec::from_iter(names.iter().map(|name| format!("{name}{}", rng.choice(cpu).unwrap())));
    let metric = match rng.choice(["", "", "app", "gone"]).unwrap() {
        "" => pod_cpu(rng.u32(1..200)),
        name => container_cpu(name, rng.u32(1..200)),
    };
    [deployment(&shape.join(" ")), hpa(&[metric])]
}

#[test]
fn pasting_the_metrics_of_a_fix_ends_its_finding() {
    let (mut rng, mut pasted) = (Rng::with_seed(11), 0);
    for _ in 0..300 {
        let [workload, hpa] = workload_and_hpa(&mut rng);
        for finding in Findings::of(&view(&[workload.clone(), hpa.clone()], &[])).0 {
            let Some(Paste::Yaml(yaml)) = &finding.fix.paste else { continue };
            let Some(metrics) =
                serde_saphyr::from_str::<Value>(yaml).unwrap().get("metrics").cloned()
            else {
                continue;
            };
            let mended = [workload.clone(), with(hpa.clone(), "spec.metrics", metrics)];
            let left = Findings::of(&view(&mended, &[])).0;
            let hid_another = finding.code == Code::UnknownContainer;
            assert!(
                left.iter().all(|f| hid_another && f.code == Code::MissingRequest),
                "{finding:#?} {left:#?}"
            );
            pasted += 1;
        }
    }
    assert!(pasted > 50, "{pasted}");
}

fn scramble(value: &mut Value, rng: &mut Rng) {
    let odd = [
        json!(null),
        json!(""),
        json!(-1),
        json!(0),
        json!(u32::MAX),
        json!(1e300),
        json!([]),
        json!({}),
        json!([[1]]),
        json!(true),
        json!("é\u{0}"),
    ];
    match value {
        _ if rng.u8(..40) == 0 => *value = rng.choice(odd).unwrap(),
        Value::Array(items) => items.iter_mut().for_each(|item| scramble(item, rng)),
        Value::Object(fields) => fields.values_mut().for_each(|field| scramble(field, rng)),
        _ => {}
    }
}

#[test]
fn any_values_give_a_sorted_report_or_a_located_error() {
    let mut rng = Rng::with_seed(12);
    for _ in 0..400 {
        let [workload, mut hpa] = workload_and_hpa(&mut rng);
        hpa["apiVersion"] =
            format!("autoscaling/{}", rng.choice(["v1", "v2beta1", "v2", "v2"]).unwrap()).into();
        let trigger = json!({"type": "cpu", "metadata": {"type": "Utilization", "value": "5"}});
        let scaled = json!({"scaleTargetRef": {"name": "web"}, "triggers": [trigger]});
        let scaled = object("keda.sh/v1alpha1", "ScaledObject", "web", scaled);
        let quota =
            object("v1", "ResourceQuota", "q", json!({"hard": {"cpu": 1, "limits.cpu": 1}}));
        let mut objects =
            json!([workload, hpa, quota, rng.choice([scaled, ours(json!({})), json!(1)])]);
        scramble(&mut objects, &mut rng);

        let mut reader = Reader::default();
        reader.read_text("in.json", &format!("{objects:#}"));
        let (view, errors) = reader.finish(&ApplyContext::default());
        let report = audit(std::slice::from_ref(&view), None, &[], now());
        assert_eq!(report.worst(), report.findings.iter().map(|finding| finding.severity).max());
        assert!(report.findings.iter().all(|finding| finding.location.is_some()), "{objects}");
        assert!(errors.iter().all(|error| error.line.is_some()), "{objects}");
        view.cases(now()).for_each(|case| _ = case.explain());
    }
}

/// Damage as an editor, a merge or a template leaves it: to lines and characters, not to values.
fn mutate(text: &str, rng: &mut Rng) -> String {
    let pieces = [
        "- ",
        ": ",
        "[",
        "]",
        "{",
        "}",
        "&a ",
        "*a",
        "<<: *a",
        "---",
        "|",
        "\"",
        "\t",
        "{{ x }}",
        "${X}",
        "List",
        "items: [a, [], ~]",
        "~",
        "-1",
        "1e999",
        "é",
        "\u{feff}",
        "? ",
        "!!binary ",
        "%",
    ];
    let mut lines = Vec::from_iter(text.lines().map(String::from));
    for _ in 0..rng.usize(1..4) {
        let (at, other) = (rng.usize(..lines.len()), rng.usize(..lines.len()));
        let column = lines[at].floor_char_boundary(rng.usize(..=lines[at].len()));
        match rng.u8(..6) {
            0 => lines[at].clear(),
            1 => lines.swap(at, other),
            2 => lines.insert(at, lines[other].clone()),
            3 => lines[at].truncate(column),
            4 => lines[at].insert_str(column, rng.choice(pieces).unwrap()),
            _ => {
                let key = lines[at].split(':').next().unwrap();
                lines[at] = format!("{key}: {}", rng.choice(pieces).unwrap());
            }
        }
    }
    lines.join("\n")
}

#[test]
fn a_mutated_manifest_gives_a_report_or_a_located_error_even_against_its_base() {
    let read = |text: &str| {
        let mut reader = Reader::default();
        reader.read_text("in.yaml", text);
        reader.finish(&ApplyContext::default())
    };
    let (mut rng, mut broken, mut with_findings) = (Rng::with_seed(13), 0, 0);
    for _ in 0..500 {
        let [mut workload, hpa] = workload_and_hpa(&mut rng);
        workload["spec"]["template"]["metadata"]["annotations"] =
            json!({"sidecar.istio.io/proxyCPU": "1", "linkerd.io/inject": "enabled"});
        let items = json!([workload.clone()]);
        let list = json!({"apiVersion": "apps/v1", "kind": "DeploymentList", "items": items});
        let objects =
            [rng.choice([workload, list]).unwrap(), hpa, ours(json!({"mode": "Recommend"}))];
        let text = serde_saphyr::to_string_multiple(&objects).unwrap();
        let mutated = mutate(&text, &mut rng);

        let (base, (view, errors)) = ([read(&text).0], read(&mutated));
        let report = audit(&[view], Some(&base), &[], now());
        assert!(report.findings.iter().all(|finding| finding.location.is_some()), "{mutated}");
        assert!(errors.iter().all(|error| error.line.is_some()), "{mutated}");
        assert!(audit(&base, Some(&base), &[], now()).findings.is_empty(), "{text}");
        broken += usize::from(!errors.is_empty());
        with_findings += usize::from(!report.findings.is_empty());
    }
    assert!(broken > 50 && with_findings > 20, "{broken} {with_findings}");
}
