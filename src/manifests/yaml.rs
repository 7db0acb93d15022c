//! YAML and JSON as a tree that knows its line numbers.

use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::budget::{BudgetBreach, EnforcingPolicy};
use serde_saphyr::{
    DuplicateKeyPolicy, NonFiniteFloatPolicy, Spanned, UserMessageFormatter, alias_limits, budget,
    options, render_options,
};

use super::input::MAX_FILE_BYTES;

const MAX_DEPTH: usize = 128;
const MAX_ALIASED_NODES: usize = 1_000_000;
/// How Go, Jinja, ERB and shell templates begin an action or a variable.
const TEMPLATE_MARKS: [&str; 5] = ["{{", "{%", "<%", "${", "%{"];

#[derive(Debug)]
pub struct Node {
    pub line: u32,
    content: Content,
}

#[derive(Debug)]
enum Content {
    Scalar(Value),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

/// What is wrong with a document, and where.
#[derive(Debug)]
pub struct Flaw {
    pub line: u32,
    pub message: String,
    /// It may be sound once its variables are filled in.
    pub is_template: bool,
}

impl Flaw {
    pub fn unrendered(line: u32) -> Self {
        let message = "this is an unrendered template; audit what it renders to, as in \
                       `helm template CHART | sidecar-hpa audit -f -`";
        Self { line, message: message.into(), is_template: true }
    }

    pub fn new(line: u32, message: String) -> Self {
        Self { line, message, is_template: false }
    }
}

/// The documents of a stream, up to and including the first that does not parse: what follows a
/// syntax error may be the inside of a string.
pub fn documents(text: &str) -> impl Iterator<Item = Result<Node, Flaw>> {
    let options = options! {
        // Charts often repeat a label, and Helm takes the last.
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        emit_comments: false,
        with_snippet: false,
        alias_limits: alias_limits! { max_total_replayed_events: MAX_ALIASED_NODES },
        budget_scope: EnforcingPolicy::AllContent,
        // The file's size bounds everything that aliases do not multiply.
        budget: budget! {
            max_depth: MAX_DEPTH,
            max_total_scalar_bytes: MAX_FILE_BYTES,
            max_nodes: MAX_FILE_BYTES / 8,
            max_events: usize::MAX,
            max_documents: usize::MAX,
            max_aliases: usize::MAX,
            max_anchors: usize::MAX,
            max_merge_keys: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
    };
    let mut failed = false;
    serde_saphyr::iter_from_str_with_options(text, options)
        .take_while(move |document| !std::mem::replace(&mut failed, document.is_err()))
        .map(|document| document.map_err(|error| explain(&error, text)))
}

fn explain(error: &serde_saphyr::Error, text: &str) -> Flaw {
    let line = error.location().map_or(1, |location| location.line() as u32);
    if let Some(line) = template_action(text, line) {
        return Flaw::unrendered(line);
    }
    let said = error.render_with_options(render_options! { formatter: &UserMessageFormatter });
    let said = said.split(" at line ").next().unwrap_or_default();
    let too_deep = format!("nested deeper than the limit of {MAX_DEPTH}");
    let message = match error.original_error().budget_breach() {
        Some(BudgetBreach::Depth { .. }) => too_deep,
        // The scanner looks ahead, so its own higher limit can come first.
        None if said.contains("recursion limit") => too_deep,
        Some(_) => "aliases or values expand past the limit on size".into(),
        None => format!("cannot be read as YAML or JSON: {said}"),
    };
    Flaw::new(line, message)
}

/// The line of a template's action that would explain an error: one in that line, one that stands
/// alone just before it, or one in the first column, where it cannot be part of a string.
fn template_action(text: &str, error_line: u32) -> Option<u32> {
    let is_action = |&(number, line): &(u32, &str)| {
        TEMPLATE_MARKS.iter().any(|mark| {
            line.starts_with(mark)
                || (number + 1 == error_line && line.trim_start().starts_with(mark))
                || (number == error_line && line.contains(mark))
        })
    };
    (1..).zip(text.lines()).find(is_action).map(|(number, _)| number)
}

impl Node {
    pub fn get(&self, key: &str) -> Option<&Self> {
        match &self.content {
            Content::Map(entries) => entries.iter().rfind(|(k, _)| k == key).map(|(_, node)| node),
            Content::List(items) => items.get(key.parse::<usize>().ok()?),
            Content::Scalar(_) => None,
        }
    }

    pub fn at(&self, path: &[&str]) -> Option<&Self> {
        path.iter().try_fold(self, |node, key| node.get(key))
    }

    pub fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Scalar(value) => value.as_str(),
            _ => None,
        }
    }

    pub fn items(&self) -> &[Self] {
        match &self.content {
            Content::List(items) => items,
            _ => &[],
        }
    }

    pub fn is_set(&self) -> bool {
        !matches!(self.content, Content::Scalar(Value::Null))
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &Self)> {
        let entries = match &self.content {
            Content::Map(entries) => entries.as_slice(),
            _ => &[],
        };
        entries.iter().map(|(key, node)| (key.as_str(), node))
    }

    /// Whether it stands for a value that a deploy script puts in, as `${MAX}`, `<cpu>` or `PORT` do.
    pub fn is_placeholder(&self) -> bool {
        self.text().is_some_and(|text| {
            let is_a_name =
                text.starts_with(char::is_uppercase) && !text.contains(char::is_lowercase);
            is_a_name
                || text.contains(['$', '{', '<', '@'])
                || text.starts_with(['_', '%', '[', '('])
        })
    }

    /// The JSON that the API server would keep: no nulls, and labels that are all strings.
    pub fn to_json(&self) -> Value {
        match &self.content {
            Content::Scalar(value) => value.clone(),
            Content::List(items) => {
                items.iter().filter(|n| n.is_set()).map(Self::to_json).collect()
            }
            Content::Map(entries) => (entries.iter().filter(|(_, node)| node.is_set()))
                .map(|(key, node)| match key.as_str() {
                    "labels" | "matchLabels" | "annotations" => (key, as_strings(node.to_json())),
                    _ => (key, node.to_json()),
                })
                .collect(),
        }
    }
}

fn as_strings(mut map: Value) -> Value {
    for value in map.as_object_mut().into_iter().flat_map(|map| map.values_mut()) {
        if value.is_number() || value.is_boolean() {
            *value = value.to_string().into();
        }
    }
    map
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { value, referenced, .. } = Spanned::deserialize(deserializer)?;
        Ok(Self { line: referenced.line() as u32, content: value })
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyContent)
    }
}

struct AnyContent;

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Content, E> {
            Ok(Content::Scalar(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for AnyContent {
    type Value = Content;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a scalar, a list or a map")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64);
    visit_scalars!(visit_str: &str, visit_string: String);

    /// kubectl sends `10.0` as `10`, so it passes for a whole number.
    fn visit_f64<E>(self, value: f64) -> Result<Content, E> {
        let whole = value as i64;
        Ok(Content::Scalar(if whole as f64 == value { whole.into() } else { value.into() }))
    }

    fn visit_unit<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Content, A::Error> {
        let items = std::iter::from_fn(|| list.next_element().transpose());
        items.collect::<Result<_, _>>().map(Content::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Content, A::Error> {
        let entries = std::iter::from_fn(|| map.next_entry().transpose());
        entries.collect::<Result<_, _>>().map(Content::Map)
    }
}
