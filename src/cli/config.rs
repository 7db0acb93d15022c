//! The file that holds a repository's flags, so that CI and every developer audit alike.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result};
use clap::ValueEnum;
use glob::{Pattern, PatternError};
use serde::{Deserialize, Deserializer, de};

use crate::audit::Ignore;
use crate::manifests::{AssumedSidecar, read_file};

const DEFAULT_FILE: &str = ".sidecar-hpa.yaml";

/// Each field is the flag of that name.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    pub namespace: Option<String>,
    #[serde(deserialize_with = "parse_each")]
    pub assume_sidecar: Vec<AssumedSidecar>,
    #[serde(deserialize_with = "parse_each")]
    pub exclude: Vec<Exclude>,
    pub values: Vec<PathBuf>,
    pub no_render: bool,
    #[serde(deserialize_with = "parse_one")]
    pub render_timeout: Option<humantime::Duration>,
    pub fail_on: Option<Threshold>,
    #[serde(deserialize_with = "parse_each")]
    pub ignore: Vec<Ignore>,
}

/// The lowest severity that fails an audit.
#[derive(Clone, Copy, Default, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Threshold {
    Error,
    #[default]
    Warning,
    Info,
    Never,
}

/// A glob for the end of a path.
#[derive(Clone)]
pub struct Exclude(Pattern);

impl Exclude {
    /// This one file or folder.
    pub fn exactly(path: &Path) -> Option<Self> {
        Pattern::new(&Pattern::escape(path.canonicalize().ok()?.to_str()?)).ok().map(Self)
    }
}

impl FromStr for Exclude {
    type Err = PatternError;

    fn from_str(text: &str) -> Result<Self, PatternError> {
        let leaves_the_folder = text.starts_with('/') || text.starts_with("..");
        if leaves_the_folder && let Some(exact) = Self::exactly(Path::new(text)) {
            return Ok(exact);
        }
        Pattern::new(&format!("**/{}", text.trim_start_matches("./").trim_matches('/'))).map(Self)
    }
}

impl From<Exclude> for Pattern {
    fn from(exclude: Exclude) -> Self {
        exclude.0
    }
}

impl Config {
    /// The file that is named, or else the one in the working folder if there is one.
    pub fn load(named: Option<&Path>) -> Result<Self> {
        let default = Path::new(DEFAULT_FILE);
        let Some(path) = named.or(default.exists().then_some(default)) else {
            return Ok(Self::default());
        };
        let read = || {
            let options = serde_saphyr::options! { with_snippet: false };
            let config: Option<Self> =
                serde_saphyr::from_str_with_options(&read_file(path)?, options)?;
            anyhow::Ok(config.unwrap_or_default())
        };
        let mut config = read().with_context(|| format!("cannot read {}", path.display()))?;
        for file in &mut config.values {
            *file = path.with_file_name("").join(&file);
        }
        Ok(config)
    }
}

fn parse<T: FromStr<Err: Display>, E: de::Error>(text: &str) -> Result<T, E> {
    text.parse().map_err(|error| E::custom(format!("{text}: {error}")))
}

fn parse_one<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    parse(&String::deserialize(deserializer)?).map(Some)
}

fn parse_each<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    Vec::<String>::deserialize(deserializer)?.iter().map(|text| parse(text)).collect()
}
