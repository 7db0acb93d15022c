//! Labels and the selectors that match them.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelectorRequirement;
use kube::core::{Expression, ParseExpressionError, SelectorExt};
use serde::Deserialize;
use serde_json::Value;

pub type Labels = BTreeMap<String, String>;

/// Labels that are seldom read, in a fraction of the memory that a map takes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PackedLabels(Box<str>);

impl PackedLabels {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.lines().filter_map(|label| label.split_once('='))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(name, _)| *name == key).map(|(_, value)| value)
    }
}

impl From<&Labels> for PackedLabels {
    fn from(labels: &Labels) -> Self {
        Self(labels.iter().flat_map(|(key, value)| [key, "=", value, "\n"]).collect())
    }
}

/// The expressions of a `kube::core::Selector`, which does not lend them out for an index.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "SelectorField")]
pub struct Selector(Vec<Expression>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SelectorField {
    match_labels: Option<Labels>,
    match_expressions: Option<Vec<LabelSelectorRequirement>>,
    /// A DeploymentConfig's selector is a plain map of labels.
    #[serde(flatten)]
    plain: BTreeMap<String, Value>,
}

impl Selector {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// An empty selector matches nothing, as the HPA controller refuses to work with one.
    pub fn matches(&self, labels: &Labels) -> bool {
        !self.is_empty() && self.0.iter().all(|expression| expression.matches(labels))
    }

    /// Every key that it mentions.
    pub fn keys(&self) -> impl Iterator<Item = &String> {
        use Expression::{DoesNotExist, Equal, Exists, In, NotEqual, NotIn};
        self.0.iter().map(|expression| match expression {
            In(key, _) | NotIn(key, _) | Equal(key, _) | NotEqual(key, _) => key,
            Exists(key) | DoesNotExist(key) => key,
        })
    }

    /// Keys, each with the values of which a matching object has one: what an index can look up.
    pub fn requirements(&self) -> impl Iterator<Item = (&String, Vec<&String>)> {
        self.0.iter().filter_map(|expression| match expression {
            Expression::Equal(key, value) => Some((key, vec![value])),
            Expression::In(key, values) => Some((key, values.iter().collect())),
            _ => None,
        })
    }
}

impl From<Labels> for Selector {
    fn from(labels: Labels) -> Self {
        Self(labels.into_iter().map(|(key, value)| Expression::Equal(key, value)).collect())
    }
}

impl TryFrom<SelectorField> for Selector {
    type Error = ParseExpressionError;

    fn try_from(field: SelectorField) -> Result<Self, Self::Error> {
        let mut labels = field.match_labels.unwrap_or_default();
        let plain = field.plain.into_iter();
        labels.extend(plain.filter_map(|(key, value)| Some((key, value.as_str()?.to_owned()))));
        let mut selector = Self::from(labels);
        for requirement in field.match_expressions.into_iter().flatten() {
            selector.0.push(requirement.try_into()?);
        }
        Ok(selector)
    }
}

/// As the API server takes it in `labelSelector`.
impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        kube::core::Selector::from_iter(self.0.iter().cloned()).fmt(f)
    }
}

/// As `kubectl -l` takes it.
impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut in_set = false;
        let terms = text.split(|c| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        });
        let parse = |term: &str| {
            expression(term.trim()).ok_or_else(|| {
                format!("{term:?} is not a requirement such as team=shop or `tier in (web,api)`")
            })
        };
        terms.map(parse).collect::<Result<_, _>>().map(Self)
    }
}

fn expression(term: &str) -> Option<Expression> {
    let value = |text: &str| {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
        text.trim().chars().all(is_allowed).then(|| text.trim().to_owned())
    };
    let key = |text: &str| value(text).filter(|key| !key.is_empty());
    if let Some((head, set)) = term.strip_suffix(')').and_then(|term| term.split_once('(')) {
        let (name, operator) = head.trim().split_once(' ')?;
        let values = set.split(',').map(value).collect::<Option<_>>()?;
        match operator.trim() {
            "in" => Some(Expression::In(key(name)?, values)),
            "notin" => Some(Expression::NotIn(key(name)?, values)),
            _ => None,
        }
    } else if let Some((name, other)) = term.split_once("!=") {
        Some(Expression::NotEqual(key(name)?, value(other)?))
    } else if let Some((name, wanted)) = term.split_once("==").or(term.split_once('=')) {
        Some(Expression::Equal(key(name)?, value(wanted)?))
    } else if let Some(name) = term.strip_prefix('!') {
        Some(Expression::DoesNotExist(key(name)?))
    } else {
        Some(Expression::Exists(key(term)?))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn expressions_follow_kubernetes() {
        let labels: Labels = from_value(json!({"app": "shop"})).unwrap();
        for (key, operator, expected) in [
            ("app", "In", true),
            ("app", "NotIn", false),
            ("tier", "In", false),
            ("tier", "NotIn", true),
            ("app", "Exists", true),
            ("tier", "DoesNotExist", true),
        ] {
            let expression = json!({"key": key, "operator": operator, "values": ["shop"]});
            let selector: Selector = from_value(json!({"matchExpressions": [expression]})).unwrap();
            assert_eq!(selector.matches(&labels), expected, "{key} {operator}");
        }
        assert!(!Selector::default().matches(&labels));
    }

    #[test]
    fn a_selector_is_read_as_kubectl_reads_it() {
        let selector: Selector = "a=1, b==2,c != 3,d in (4, 5),e notin (6),f,!g".parse().unwrap();
        assert_eq!(selector.to_string(), "a=1,b=2,c!=3,d in (4,5),e notin (6),f,!g");
        for text in ["", "a=1,", "=1", "a b", "a in (1", "a of (1)", "a=1=2"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
