//! Choosing a cluster as kubectl does, and reading one that is not at its best.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::program::*;

/// An API server on loopback, and the paths that it was asked for.
struct Server {
    url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// `answer` gets a path and how often that was asked for before.
    fn start(answer: impl Fn(&str, usize) -> (u16, Value) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let seen = requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
                let Some(path) = head.first().and_then(|line| line.split([' ', '?']).nth(1)) else {
                    continue;
                };
                let mut seen = seen.lock().unwrap();
                let (code, body) = answer(path, seen.iter().filter(|other| *other == path).count());
                seen.push(path.into());
                let _ = write!(stream, "HTTP/1.1 {code} -\r\nConnection: close\r\n\r\n{body}");
            }
        });
        Self { url, requests }
    }

    fn empty() -> Self {
        Self::start(|_, _| list(json!([])))
    }

    fn was_asked(&self) -> bool {
        !self.requests.lock().unwrap().is_empty()
    }

    fn kubeconfig(&self, name: &str, current: &str) -> String {
        let config = json!({
            "current-context": current,
            "clusters": [{"name": name, "cluster": {"server": self.url}}],
            "contexts": [{"name": name, "context": {"cluster": name, "namespace": ""}}],
        });
        config.to_string()
    }
}

fn list(items: Value) -> (u16, Value) {
    (200, json!({"metadata": {}, "items": items}))
}

fn failure(code: u16) -> (u16, Value) {
    (code, json!({"kind": "Status", "status": "Failure", "code": code, "message": "no"}))
}

fn audit_with(kubeconfig: &str, files: &[(&str, String)]) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    let mut command = command(&["audit", "-o", "json"]);
    finish(command.env("KUBECONFIG", kubeconfig).env("HOME", folder.path()).current_dir(&folder))
}

#[test]
fn missing_files_and_an_empty_current_context_are_passed_over() {
    let (other, wanted) = (Server::empty(), Server::empty());
    let files =
        [("a", other.kubeconfig("other", "")), ("b", wanted.kubeconfig("wanted", "wanted"))];
    let outcome = audit_with("gone:a::b", &files);
    assert_eq!(outcome.code, 0, "{}", outcome.stderr);
    assert!(!other.was_asked());
    let hpas = "/apis/autoscaling/v2/namespaces/default/horizontalpodautoscalers";
    assert!(wanted.requests.lock().unwrap().iter().any(|path| path == hpas));
}

#[test]
fn a_kubeconfig_that_names_no_cluster_does_not_give_way_to_another() {
    let (unchosen, at_home) = (Server::empty(), Server::empty());
    let files =
        [("a", unchosen.kubeconfig("a", "")), (".kube/config", at_home.kubeconfig("b", "b"))];
    for (kubeconfig, cause) in [("a", "no current context"), ("gone", "Set KUBECONFIG")] {
        let outcome = audit_with(kubeconfig, &files);
        assert!(outcome.code == 2 && outcome.stderr.contains(cause), "{}", outcome.stderr);
    }
    assert!(!unchosen.was_asked() && !at_home.was_asked());
    assert_eq!(audit_with("", &files).code, 0);
    assert!(at_home.was_asked());
}

#[test]
fn a_429_is_retried_and_an_unreadable_object_is_named() {
    let server = Server::start(|path, asked_before| {
        let metadata = |name: &str| json!({"name": name, "namespace": "default"});
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
        let version = json!({"groupVersion": "metrics.k8s.io/v1beta1", "version": "v1beta1"});
        match path.trim_end_matches('/').rsplit('/').next().unwrap() {
            "horizontalpodautoscalers" | "pods" if asked_before == 0 => failure(429),
            "horizontalpodautoscalers" => list(json!([
                {"metadata": metadata("web"), "spec": {"scaleTargetRef": target, "maxReplicas": 3}},
                {"metadata": metadata("odd"), "spec": {"maxReplicas": "many"}},
            ])),
            "deployments" => list(json!([{"metadata": metadata("web"), "spec": {"replicas": -1}}])),
            "metrics.k8s.io" => (
                200,
                json!({"name": "metrics.k8s.io", "versions": [version], "preferredVersion": version}),
            ),
            _ => list(json!([])),
        }
    });
    let report = audit_with("a", &[("a", server.kubeconfig("a", "a"))]).json();
    let findings = report["findings"].as_array().unwrap();
    assert!(findings.iter().all(|finding| finding["code"] == "NotChecked"), "{report:#}");
    for object in ["HorizontalPodAutoscaler/odd", "Deployment/web"] {
        let names_it =
            |f: &Value| f["severity"] == "warning" && f["message"].to_string().contains(object);
        assert!(findings.iter().any(names_it), "{report:#}");
    }
    assert_eq!(findings.len(), 3, "{report:#}");
}
