//! What enrolment has to do about one target's object. These rules are pure.

use std::sync::Arc;

use kube::api::ObjectMeta;

use super::label::{Enrolment, LabelMode, ModeLabels, enrolment};
use crate::api::{Mode, SidecarAwareAutoscaling, Spec, TargetRef};
use crate::model::{ENROLLED_BY_LABEL, Hpa, Labels, MODE_LABEL, Selector, Workload};
use crate::operator::status_schedule::hash;
use crate::plan::Snapshot;

const LONGEST_NAME: usize = 253;

/// What the operator's flags say about enrolment.
#[derive(Clone, Default)]
pub struct Settings {
    pub default_mode: LabelMode,
    pub selector: Option<Selector>,
    pub dry_run: bool,
}

#[derive(Debug)]
pub enum Step<'a> {
    Nothing,
    Create(Box<SidecarAwareAutoscaling>),
    /// The mode has changed, or a dry run's object becomes the operator's.
    Update {
        object: &'a SidecarAwareAutoscaling,
        mode: Mode,
        labels: Labels,
    },
    /// The user has written an object of their own, which takes the HPA as it is.
    GiveWay(&'a SidecarAwareAutoscaling),
    /// The HPA or its workload is gone, perhaps only to be created anew.
    Orphaned(&'a SidecarAwareAutoscaling),
    End {
        object: &'a SidecarAwareAutoscaling,
        hpa: &'a Arc<Hpa>,
    },
    Warn {
        hpa: &'a Arc<Hpa>,
        note: String,
    },
}

impl Settings {
    /// A dry run's objects are told apart, so that it never undoes what an operator has enrolled.
    fn enroller(&self) -> &'static str {
        if self.dry_run { "dry-run" } else { "operator" }
    }

    fn made(&self, object: &SidecarAwareAutoscaling) -> bool {
        object.enrolled_by() == Some(self.enroller()) && self.selects_object(object)
    }

    pub fn selects_object(&self, object: &SidecarAwareAutoscaling) -> bool {
        self.selects(|key| Some(object.metadata.labels.as_ref()?.get(key)?))
    }

    fn selects<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.selector.as_ref().is_none_or(|selector| selector.matches(&self.selector_labels(label)))
    }

    /// Those of an object's labels that `--selector` reads.
    pub fn selector_labels<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> Labels {
        let keys = self.selector.iter().flat_map(Selector::keys);
        keys.filter_map(|key| Some((key.clone(), label(key)?.to_owned()))).collect()
    }

    /// Whether an HPA is in our scope, and no label says to leave it alone.
    pub fn could_enrol(
        &self,
        hpa: &Hpa,
        workload: Option<&Workload>,
        namespace: Option<Option<&str>>,
    ) -> bool {
        self.selects(|key| hpa.labels.get(key))
            && enrolment(labels_of(hpa, workload, namespace))
                != Enrolment::Labelled(LabelMode::Ignore)
    }
}

fn labels_of<'a>(
    hpa: &'a Hpa,
    workload: Option<&'a Workload>,
    namespace: Option<Option<&'a str>>,
) -> ModeLabels<'a> {
    let workload = workload.and_then(|workload| workload.labels.get(MODE_LABEL));
    ModeLabels { hpa: hpa.labels.get(MODE_LABEL), workload, namespace }
}

/// `namespace` is the value of the namespace's label, if that is known. Under Flagger, `primary` has the pods.
pub fn next_step<'a>(
    snapshot: &'a Snapshot,
    primary: Option<&Snapshot>,
    namespace: Option<Option<&str>>,
    settings: &Settings,
) -> Step<'a> {
    let objects = || snapshot.autoscaling.iter().chain(&snapshot.duplicates).map(Arc::as_ref);
    let ours = objects().find(|object| settings.made(object));
    if objects().any(|object| object.enrolled_by().is_none()) {
        return ours.map_or(Step::Nothing, Step::GiveWay);
    }
    // Several HPAs on one target all stop, so the first is as good as any to report that for.
    let (Some(hpa), Some(workload)) = (snapshot.hpas.first(), &snapshot.workload) else {
        return ours.map_or(Step::Nothing, Step::Orphaned);
    };
    // An object outlasts the sidecars, as injected ones vanish whenever no pod runs.
    if snapshot.autoscaling.is_none() && (hpa.generated || !needs_us(primary.unwrap_or(snapshot))) {
        return Step::Nothing;
    }

    let mode = match enrolment(labels_of(hpa, Some(workload), namespace)) {
        _ if !settings.selects(|key| hpa.labels.get(key)) => None,
        Enrolment::Labelled(label) => label.mode(),
        Enrolment::Unlabelled => settings.default_mode.mode(),
        Enrolment::Misspelt(note) => return Step::Warn { hpa, note },
        Enrolment::Unknown => return Step::Nothing,
    };
    let Some(mode) = mode else {
        return ours.map_or(Step::Nothing, |object| Step::End { object, hpa });
    };
    // An operator beside a dry run would act on any other mode.
    let mode = if settings.dry_run { Mode::Recommend } else { mode };
    let mut labels = settings.selector_labels(|key| hpa.labels.get(key));
    labels.insert(ENROLLED_BY_LABEL.into(), settings.enroller().into());
    match (ours, snapshot.autoscaling.as_deref()) {
        (Some(object), _) if object.spec.mode == mode => Step::Nothing,
        (Some(object), _) => Step::Update { object, mode, labels },
        (None, Some(object)) if object.enrolled_by() == Some("dry-run") && !settings.dry_run => {
            Step::Update { object, mode, labels }
        }
        (None, Some(_)) => Step::Nothing,
        (None, None) => Step::Create(new_object(workload, mode, labels).into()),
    }
}

/// The pods have sidecars, or the HPA names a container and so can die of a rename.
fn needs_us(snapshot: &Snapshot) -> bool {
    let Some(workload) = &snapshot.workload else { return false };
    let mut metrics = snapshot.hpas.iter().flat_map(|hpa| &hpa.metrics);
    let pods = snapshot.pods.iter().filter(|pod| workload.owns(pod));
    let mut shapes = pods.map(|pod| &*pod.shape).chain([&workload.template.shape]);
    shapes.any(|shape| shape.containers.len() > 1)
        || metrics.any(|metric| metric.container().is_some())
}

fn new_object(workload: &Workload, mode: Mode, labels: Labels) -> SidecarAwareAutoscaling {
    let (kind, name) = (workload.kind.name(), workload.id.name.clone());
    let metadata = ObjectMeta {
        namespace: Some(workload.id.namespace.clone()),
        name: Some(object_name(kind, &name)),
        labels: Some(labels),
        ..ObjectMeta::default()
    };
    let api_version = workload.kind.api_version().into();
    let target_ref = TargetRef { api_version, kind: kind.into(), name };
    SidecarAwareAutoscaling {
        metadata,
        spec: Spec { target_ref, mode, ..Spec::default() },
        status: None,
    }
}

/// Such as `shop.deployment`. The plain name stays free for an object that the user may write.
fn object_name(kind: &str, workload: &str) -> String {
    let name = format!("{workload}.{}", kind.to_lowercase());
    if name.len() <= LONGEST_NAME {
        return name;
    }
    let start = workload.get(..LONGEST_NAME - 17).unwrap_or_default().trim_end_matches(['.', '-']);
    format!("{start}.{:016x}", hash(&name))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn snapshot(containers: &[&str], objects: &[(Option<&str>, &str)]) -> Snapshot {
        let containers: Value = containers.iter().map(|name| json!({"name": name})).collect();
        let workload = json!({"metadata": {"name": "shop"},
            "spec": {"template": {"spec": {"containers": containers}}}});
        let mut objects = objects.iter().map(|(by, mode)| {
            let labels = by.map(|by| json!({ENROLLED_BY_LABEL: by}));
            let spec = json!({"targetRef": {"name": "shop"}, "mode": mode});
            from_value(json!({"metadata": {"labels": labels}, "spec": spec})).unwrap()
        });
        Snapshot {
            autoscaling: objects.next(),
            duplicates: objects.collect(),
            hpas: vec![
                from_value(json!({"metadata": {"labels": {"shard": "a", "app": "shop"}}})).unwrap(),
            ],
            workload: from_value(workload).unwrap(),
            ..Snapshot::default()
        }
    }

    fn step(snapshot: &Snapshot, label: Option<&str>, settings: &Settings) -> String {
        match next_step(snapshot, None, Some(label), settings) {
            Step::Create(object) => format!("Create {:?}", object.spec.mode),
            Step::Update { mode, .. } => format!("Update {mode:?}"),
            other => format!("{other:?}").split([' ', '(']).next().unwrap().to_owned(),
        }
    }

    const TWO: &[&str] = &["app", "proxy"];

    #[test]
    fn the_object_follows_the_label_unless_a_user_wrote_one() {
        let (ours, users) = ((Some("operator"), "Apply"), (None, "Recommend"));
        for (objects, label, expected) in [
            (&[][..], Some("Repair"), "Create Repair"),
            (&[], Some("Ignore"), "Nothing"),
            (&[], None, "Nothing"),
            (&[], Some("repair"), "Warn"),
            (&[ours], Some("Apply"), "Nothing"),
            (&[ours], Some("Repair"), "Update Repair"),
            (&[ours], Some("Aply"), "Warn"),
            (&[ours], Some("Ignore"), "End"),
            (&[ours], None, "End"),
            (&[users], Some("Apply"), "Nothing"),
            (&[users], None, "Nothing"),
            (&[users, ours], Some("Apply"), "GiveWay"),
        ] {
            let found = step(&snapshot(TWO, objects), label, &Settings::default());
            assert_eq!(found, expected, "{objects:?} with {label:?}");
        }
    }

    #[test]
    fn the_default_mode_holds_only_where_no_label_does() {
        let settings = Settings { default_mode: LabelMode::Apply, ..Settings::default() };
        let snapshot = snapshot(TWO, &[]);
        assert_eq!(step(&snapshot, None, &settings), "Create Apply");
        assert_eq!(step(&snapshot, Some("Ignore"), &settings), "Nothing");
        assert!(matches!(next_step(&snapshot, None, None, &settings), Step::Nothing));
    }

    #[test]
    fn a_single_container_needs_an_object_only_if_the_hpa_names_it() {
        let apply = |snapshot: &Snapshot| step(snapshot, Some("Apply"), &Settings::default());
        let mut single = snapshot(&["app"], &[]);
        assert_eq!(apply(&single), "Nothing");
        let target = json!({"type": "Utilization", "averageUtilization": 70});
        let source = json!({"name": "cpu", "container": "app", "target": target});
        let metric = json!({"type": "ContainerResource", "containerResource": source});
        single.hpas = vec![from_value(json!({"spec": {"metrics": [metric]}})).unwrap()];
        assert_eq!(apply(&single), "Create Apply");

        let mut enrolled = snapshot(&["app"], &[(Some("operator"), "Apply")]);
        assert_eq!(apply(&enrolled), "Nothing");
        enrolled.hpas.clear();
        assert_eq!(apply(&enrolled), "Orphaned");
    }

    #[test]
    fn a_dry_run_and_an_operator_leave_each_other_alone() {
        let (operator, dry_run) =
            (Settings::default(), Settings { dry_run: true, ..Settings::default() });
        assert_eq!(step(&snapshot(TWO, &[]), Some("Apply"), &dry_run), "Create Recommend");
        let [real, trial] = [("operator", "Apply"), ("dry-run", "Recommend")]
            .map(|(by, mode)| snapshot(TWO, &[(Some(by), mode)]));
        assert_eq!(step(&real, Some("Apply"), &dry_run), "Nothing");
        assert_eq!(step(&real, None, &dry_run), "Nothing");
        assert_eq!(step(&trial, None, &operator), "Nothing");
        assert_eq!(step(&trial, None, &dry_run), "End");
        assert_eq!(step(&trial, Some("Apply"), &operator), "Update Apply");
    }

    #[test]
    fn a_selector_picks_hpas_and_matches_the_objects_made_for_them() {
        let shard = |text: &str| Settings { selector: text.parse().ok(), ..Settings::default() };
        let snapshot = snapshot(TWO, &[]);
        assert_eq!(step(&snapshot, Some("Apply"), &shard("shard=b")), "Nothing");
        let settings = shard("shard in (a,c)");
        let Step::Create(object) = next_step(&snapshot, None, Some(Some("Apply")), &settings)
        else {
            panic!("no object is made")
        };
        assert!(settings.made(&object));
        assert_eq!(
            json!(object.metadata.labels),
            json!({"shard": "a", ENROLLED_BY_LABEL: "operator"})
        );
    }

    #[test]
    fn the_longest_workload_names_give_valid_and_distinct_names() {
        assert_eq!(object_name("StatefulSet", "db"), "db.statefulset");
        let [a, b] = ["a", "b"].map(|end| object_name("Deployment", &("x".repeat(252) + end)));
        assert!(a != b && a.len() <= LONGEST_NAME);
    }
}
