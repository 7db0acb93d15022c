use serde_json::json;

use super::*;
use crate::model::Ref;

const HPA: &str = "\
# Scales the shop.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web}
spec:
    metrics:
        # CPU first
        - type: Resource  # as reviewed
          resource:
              name: 'cpu'
              target: {type: Utilization, averageUtilization: 70}

        - type: Pods
          pods: {metric: {name: hits}}
    maxReplicas: 9
";

const DEPLOYMENT: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  template:
    spec:
      containers:
      - name: app
        resources: &usual
          requests:
            cpu: \"1\" # measured
            memory: 1Gi
      - name: envoy
        resources: *usual
      - name: agent
        resources:
        image: agent
";

fn patch(text: &str, kind: &str, fields: Value) -> Result<String, String> {
    let object = ManifestName { namespace: String::new(), object: Ref::new(kind, "web") };
    patched(text, &[ObjectPatch { object: &object, fields: &fields }])
}

fn cpu_of(container: &str) -> Value {
    let target = json!({"type": "Utilization", "averageUtilization": 70});
    let source = json!({"name": "cpu", "container": container, "target": target});
    json!({"type": "ContainerResource", "containerResource": source})
}

fn migrate(text: &str, containers: &[&str]) -> String {
    let hits = json!({"type": "Pods", "pods": {"metric": {"name": "hits"}}});
    let metrics = Vec::from_iter(containers.iter().map(|name| cpu_of(name)).chain([hits]));
    patch(text, "HorizontalPodAutoscaler", json!({"spec": {"metrics": metrics}})).unwrap()
}

fn resize(text: &str, container: &str, cpu: &str) -> Result<String, String> {
    let container = json!({"name": container, "resources": {"requests": {"cpu": cpu}}});
    patch(text, "Deployment", json!({"spec": {"template": {"spec": {"containers": [container]}}}}))
}

#[test]
fn a_migration_keeps_comments_quotes_and_indentation() {
    let expected = HPA
        .replace("type: Resource", "type: ContainerResource")
        .replace(" resource:", " containerResource:")
        .replace("'cpu'\n", "'cpu'\n              container: app\n");
    assert_eq!(migrate(HPA, &["app"]), expected);
}

#[test]
fn new_lines_end_as_the_others_do() {
    let crlf = |text: &str| text.replace('\n', "\r\n");
    let guarded = migrate(HPA, &["app", "envoy"]);
    assert!(guarded.contains("\n        - type: ContainerResource\n"), "{guarded}");
    assert_eq!(migrate(&crlf(HPA), &["app", "envoy"]), crlf(&guarded));
    let sized = resize(DEPLOYMENT, "agent", "10m").unwrap();
    assert_eq!(resize(&crlf(DEPLOYMENT), "agent", "10m").unwrap(), crlf(&sized));
    assert_eq!(resize(DEPLOYMENT.trim_end(), "agent", "10m").unwrap(), sized.trim_end());
}

#[test]
fn an_empty_field_is_filled_and_an_equal_quantity_is_left() {
    let filled = "resources:\n          requests:\n            cpu: 10m\n        image";
    assert_eq!(
        resize(DEPLOYMENT, "agent", "10m").unwrap(),
        DEPLOYMENT.replace("resources:\n        image", filled)
    );
    assert_eq!(resize(DEPLOYMENT, "app", "1000m").unwrap(), DEPLOYMENT);
}

#[test]
fn an_alias_is_written_out_but_its_anchor_is_never_changed() {
    let copy = "resources:\n          requests:\n            cpu: 50m\n            memory: 1Gi";
    assert_eq!(
        resize(DEPLOYMENT, "envoy", "50m").unwrap(),
        DEPLOYMENT.replace("resources: *usual", copy)
    );
    assert!(resize(DEPLOYMENT, "app", "50m").unwrap_err().contains("anchor"));

    let merged = DEPLOYMENT.replace("resources: *usual", "resources:\n          <<: *usual");
    assert!(resize(&merged, "envoy", "50m").unwrap().contains("<<: *usual\n          requests:\n"));
}

#[test]
fn json_stays_json() {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": values(HPA).unwrap()});
    for text in [list.to_string(), format!("{list:#}\n")] {
        let edited = migrate(&text, &["app", "envoy"]);
        let value: Value = serde_json::from_str(&edited).unwrap();
        assert_eq!(value["items"][0]["spec"]["metrics"][1], cpu_of("envoy"));
        assert_eq!(edited.contains('\n'), text.contains('\n'), "{edited}");
    }
}

#[test]
fn only_the_named_object_of_a_stream_changes() {
    let other = HPA.replace("name: web", "name: other");
    let stream =
        |hpa: &str| format!("%YAML 1.1\n---\n# none\n---\n{other}...\n---\ntext\n---\n{hpa}---\n");
    assert_eq!(migrate(&stream(HPA), &["app"]), stream(&migrate(HPA, &["app"])));
    assert!(resize(HPA, "app", "1").unwrap_err().contains("Deployment/web"));
}

#[test]
fn a_field_that_is_given_twice_is_not_edited_by_half() {
    let twice = DEPLOYMENT.replace("image: agent", "resources: {requests: {cpu: 1}}");
    let edited = resize(&twice, "agent", "10m");
    assert!(edited.is_err(), "{edited:?}");
}

#[test]
fn an_old_hpa_gets_its_metrics_where_its_target_was() {
    let old = "apiVersion: autoscaling/v1\nkind: HorizontalPodAutoscaler\nmetadata: {name: web}\n\
               spec:\n  targetCPUUtilizationPercentage: 70 # tuned\n  maxReplicas: 9\n";
    let spec = json!({"targetCPUUtilizationPercentage": null, "metrics": [cpu_of("app")]});
    let fields = json!({"apiVersion": "autoscaling/v2", "spec": spec});
    let new = patch(old, "HorizontalPodAutoscaler", fields).unwrap();
    assert!(
        new.contains("spec:\n  metrics: # tuned\n") && new.ends_with(" 70\n  maxReplicas: 9\n"),
        "{new}"
    );
}

#[test]
fn whatever_is_done_to_a_file_an_edit_is_refused_or_leaves_the_other_lines() {
    let pieces = [" # note", "\r", " ", "\n", "\n  # note", " &a", " !!map", " {}", " |", "\t"];
    let (mut rng, mut edited) = (fastrand::Rng::with_seed(3), 0);
    for _ in 0..300 {
        let mut lines = Vec::from_iter(DEPLOYMENT.lines().map(String::from));
        for _ in 0..3 {
            let at = rng.usize(..lines.len());
            lines[at] += rng.choice(pieces).unwrap();
        }
        let before = lines.join("\n");
        let agent = "/spec/template/spec/containers/2/name";
        let is_intact = |all: Vec<Value>| all[0].pointer(agent).is_some_and(|name| name == "agent");
        if !values(&before).is_ok_and(is_intact) {
            continue;
        }
        let Ok(after) = resize(&before, "agent", "10m") else { continue };
        let start = before.find("name: agent").unwrap();
        assert_eq!(after[..start], before[..start]);
        assert_eq!(after.matches('#').count(), before.matches('#').count(), "{after}");
        edited += 1;
    }
    assert!(edited > 50, "{edited}");
}
