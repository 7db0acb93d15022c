//! Which label decides an HPA's mode. These rules are pure.

use crate::api::Mode;
use crate::model::MODE_LABEL;

/// A value of the label or of `--default-mode`. The more cautious ones come first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
#[value(rename_all = "PascalCase")]
pub enum LabelMode {
    #[default]
    Ignore,
    Recommend,
    Repair,
    Apply,
}

/// The label's value in each place.
#[derive(Clone, Copy, Default)]
pub struct ModeLabels<'a> {
    pub hpa: Option<&'a str>,
    pub workload: Option<&'a str>,
    /// `None` while the namespace's labels cannot be read.
    pub namespace: Option<Option<&'a str>>,
}

#[derive(Debug, PartialEq)]
pub enum Enrolment {
    Labelled(LabelMode),
    /// No label says anything, so `--default-mode` holds.
    Unlabelled,
    /// The label that would decide has no valid value. The text says so.
    Misspelt(String),
    /// The namespace would decide, and we cannot see it.
    Unknown,
}

impl LabelMode {
    pub fn mode(self) -> Option<Mode> {
        match self {
            Self::Ignore => None,
            Self::Recommend => Some(Mode::Recommend),
            Self::Repair => Some(Mode::Repair),
            Self::Apply => Some(Mode::Apply),
        }
    }
}

/// The nearest label decides, even a misspelt one: `ignore` must not give way to a namespace's `Apply`.
pub fn enrolment(labels: ModeLabels) -> Enrolment {
    let (place, value) = match labels {
        ModeLabels { hpa: Some(value), .. } => ("this HPA", value),
        ModeLabels { workload: Some(value), .. } => ("its workload", value),
        ModeLabels { namespace: Some(Some(value)), .. } => ("its namespace", value),
        ModeLabels { namespace: Some(None), .. } => return Enrolment::Unlabelled,
        ModeLabels { namespace: None, .. } => return Enrolment::Unknown,
    };
    match clap::ValueEnum::from_str(value, false) {
        Ok(mode) => Enrolment::Labelled(mode),
        Err(_) => Enrolment::Misspelt(format!(
            "The label {MODE_LABEL} on {place} is {value:?}, and must be Apply, Repair, Recommend \
             or Ignore. Until it is corrected, this HPA's enrolment stays as it is"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::Enrolment::*;
    use super::LabelMode::*;
    use super::*;

    fn of(hpa: &str, workload: &str, namespace: &str) -> Enrolment {
        let [hpa, workload, namespace] =
            [hpa, workload, namespace].map(|value| Some(value).filter(|value| *value != "-"));
        enrolment(ModeLabels { hpa, workload, namespace: Some(namespace) })
    }

    #[test]
    fn the_hpa_beats_the_workload_which_beats_the_namespace() {
        assert_eq!(of("Recommend", "Ignore", "Apply"), Labelled(Recommend));
        assert_eq!(of("Ignore", "Apply", "Apply"), Labelled(Ignore));
        assert_eq!(of("-", "Apply", "Ignore"), Labelled(Apply));
        assert_eq!(of("-", "-", "Repair"), Labelled(Repair));
        assert_eq!(of("-", "-", "-"), Unlabelled);
    }

    #[test]
    fn a_misspelt_value_decides_nothing_and_hides_the_labels_beyond_it() {
        for value in ["ignore", "Aply", ""] {
            let Misspelt(note) = of("-", value, "Apply") else { panic!("{value} was taken") };
            assert!(note.contains(&format!("on its workload is {value:?}")), "{note}");
        }
        assert_eq!(of("Repair", "Aply", "Aply"), Labelled(Repair));
    }

    #[test]
    fn a_namespace_that_cannot_be_read_matters_only_where_it_would_decide() {
        assert_eq!(enrolment(ModeLabels::default()), Unknown);
        let labels = ModeLabels { workload: Some("Apply"), ..ModeLabels::default() };
        assert_eq!(enrolment(labels), Labelled(Apply));
    }
}
