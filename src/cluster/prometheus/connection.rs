//! Prometheus's HTTP API, and the care that its credentials need.

use std::collections::HashMap;
use std::num::ParseFloatError;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header::AUTHORIZATION};
use reqwest::{Client, Response, Url, redirect};
use serde::Deserialize;

use super::selector::Matchers;
use super::{Error, tls};
use crate::api::MANAGER;

/// Many times what a slice is meant to hold, for a workload that was once far larger.
const LARGEST_REPLY: usize = 64 << 20;
const LONGEST_DETAIL: usize = 300;

// The URL and the headers are plain strings here, because clap repeats a value that it refuses.
#[derive(Clone, clap::Args)]
pub struct PrometheusArgs {
    /// Read past CPU usage from this Prometheus, Thanos or Mimir
    #[arg(id = "prometheus_url", long = "prometheus-url", value_name = "URL")]
    pub url: Option<String>,

    /// A file with a bearer token, read again for each query
    #[arg(long = "prometheus-token-file", value_name = "FILE", requires = "prometheus_url")]
    #[arg(id = "prometheus_token_file")]
    pub token_file: Option<PathBuf>,

    /// Trust these PEM certificates in place of the system's
    #[arg(long = "prometheus-ca-file", value_name = "FILE", requires = "prometheus_url")]
    #[arg(id = "prometheus_ca_file")]
    pub ca_file: Option<PathBuf>,

    /// A header for each request, such as 'X-Scope-OrgID: shop'; may be repeated
    #[arg(long = "prometheus-header", value_name = "HEADER", requires = "prometheus_url")]
    #[arg(id = "prometheus_header")]
    pub headers: Vec<String>,

    /// Label matchers that pick this cluster's series, such as 'cluster="prod"'
    #[arg(long = "prometheus-selector", value_name = "MATCHERS", requires = "prometheus_url")]
    #[arg(id = "prometheus_selector")]
    pub selector: Option<Matchers>,

    /// How long to wait for the answer to a query
    #[arg(long = "prometheus-timeout", value_name = "DURATION", default_value = "30s")]
    #[arg(id = "prometheus_timeout", value_parser = humantime::parse_duration)]
    pub timeout: Duration,
}

#[derive(Clone)]
pub(super) struct HttpApi {
    client: Client,
    endpoint: Url,
    /// The URL without its credentials and query, for messages.
    address: String,
    token_file: Option<PathBuf>,
    timeout: Duration,
    /// What must be blanked if a server repeats it in an error.
    secrets: Vec<String>,
}

/// In seconds since 1970.
#[derive(Clone, Copy, Debug)]
pub(super) struct Range {
    pub start: i64,
    pub end: i64,
    pub step: i64,
}

impl Range {
    pub fn steps(self) -> usize {
        ((self.end - self.start) / self.step + 1) as usize
    }

    /// The number of the step at or before this time.
    pub fn position(self, at: i64) -> Option<usize> {
        (self.start..=self.end).contains(&at).then(|| ((at - self.start) / self.step) as usize)
    }
}

#[derive(Deserialize)]
pub(super) struct TimeSeries {
    metric: HashMap<String, String>,
    #[serde(default)]
    values: Vec<(f64, Number)>,
}

#[derive(Deserialize)]
#[serde(try_from = "&str")]
struct Number(f64);

impl TryFrom<&str> for Number {
    type Error = ParseFloatError;

    fn try_from(text: &str) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}

impl TimeSeries {
    pub fn label(&self, name: &str) -> Option<&str> {
        self.metric.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Seconds since 1970 and a value. Leaves out `NaN` and infinities.
    pub fn points(&self) -> impl Iterator<Item = (i64, f64)> {
        let points = self.values.iter().map(|(seconds, Number(value))| (*seconds as i64, *value));
        points.filter(|(_, value)| value.is_finite())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reply {
    data: Option<Matrix>,
    error: Option<String>,
    warnings: Option<Vec<String>>,
    is_partial: Option<bool>,
}

impl Reply {
    /// Why data is missing from it. Thanos and remote reads say so in a warning, and
    /// VictoriaMetrics in `isPartial`. The query engine's own remarks lose no data.
    fn gap(&self) -> Option<String> {
        let mut warnings = self.warnings.iter().flatten();
        let warning = warnings.find(|warning| !warning.starts_with("PromQL ")).cloned();
        let is_partial = self.is_partial == Some(true);
        warning.or_else(|| is_partial.then(|| "some of its storage did not answer".into()))
    }
}

#[derive(Deserialize)]
struct Matrix {
    result: Option<Vec<TimeSeries>>,
}

impl HttpApi {
    pub fn new(args: &PrometheusArgs) -> Result<Option<Self>> {
        let Some(url) = &args.url else { return Ok(None) };
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut endpoint =
            url.context("--prometheus-url is not a URL such as http://prometheus:9090")?;
        let base = endpoint.path().trim_end_matches('/').trim_end_matches("/api/v1").to_owned();
        let address = endpoint.origin().ascii_serialization() + &base;
        endpoint.set_path(&format!("{base}/api/v1/query_range"));

        let headers =
            args.headers.iter().map(|h| parse_header(h)).collect::<Result<HeaderMap>>()?;
        let values = headers.values().filter_map(|value| value.to_str().ok());
        let mut secrets: Vec<_> = values.flat_map(str::split_whitespace).map(Into::into).collect();
        secrets.extend(endpoint.password().map(Into::into));
        secrets.extend(endpoint.query_pairs().map(|(_, value)| value.into_owned()));
        if let Some(path) = &args.token_file {
            read_token(path)?;
        }

        // A redirect would carry the headers to another host.
        let mut client = Client::builder()
            .user_agent(format!("{MANAGER}/{}", env!("CARGO_PKG_VERSION")))
            .default_headers(headers)
            .redirect(redirect::Policy::none())
            .timeout(args.timeout);
        if let Some(path) = &args.ca_file {
            let context = || format!("cannot use --prometheus-ca-file {}", path.display());
            client = client.tls_backend_preconfigured(tls::trusting(path).with_context(context)?);
        } else if endpoint.scheme() == "http" {
            // Loading the system's certificates fails in an image that has none.
            client = client.tls_certs_only([]);
        }
        let client = client.build().context("cannot set up TLS; try --prometheus-ca-file")?;
        let (token_file, timeout) = (args.token_file.clone(), args.timeout);
        Ok(Some(Self { client, endpoint, address, token_file, timeout, secrets }))
    }

    pub async fn query_range(&self, query: String, range: Range) -> Result<Vec<TimeSeries>, Error> {
        let mut request = self.client.post(self.endpoint.clone()).form(&[
            ("query", query),
            ("start", range.start.to_string()),
            ("end", range.end.to_string()),
            ("step", range.step.to_string()),
            ("timeout", self.timeout.as_secs_f64().ceil().to_string()),
        ]);
        let token = self.token_file.as_deref().map(read_token).transpose()?;
        if let Some((_, header)) = &token {
            request = request.headers(HeaderMap::from_iter([(AUTHORIZATION, header.clone())]));
        }
        let response = request.send().await.map_err(|error| self.failure(error))?;
        let status = response.status();
        let body = read_body(response).await.map_err(|error| self.failure(error))?;

        let (address, token) = (self.address.clone(), token.map(|(text, _)| text));
        let reply = serde_json::from_slice::<Reply>(&body);
        let gap = reply.as_ref().ok().and_then(Reply::gap);
        let detail = match (reply, gap) {
            (Ok(Reply { error: Some(error), .. }), _) => self.redact(error, token),
            (_, Some(gap)) => {
                return Err(Error::Partial { address, cause: self.redact(gap, token) });
            }
            (Ok(Reply { data: Some(data), .. }), _) => return Ok(data.result.unwrap_or_default()),
            _ if body.len() >= LARGEST_REPLY => {
                return Err(Error::TooLarge { address, mebibytes: LARGEST_REPLY >> 20 });
            }
            _ if status.is_success() => return Err(Error::NotPrometheus { address }),
            _ => advice(status).to_owned(),
        };
        Err(Error::Refused { address, status, detail })
    }

    fn failure(&self, error: reqwest::Error) -> Error {
        let address = self.address.clone();
        if error.is_timeout() {
            return Error::TimedOut { address, seconds: self.timeout.as_secs_f64() };
        }
        let cause = anyhow::Error::new(error.without_url()).root_cause().to_string();
        Error::Unreachable { address, cause }
    }

    fn redact(&self, text: String, token: Option<String>) -> String {
        // A value this short is a tenant or a switch, and blanking it would garble the message.
        let secrets = self.secrets.iter().filter(|secret| secret.len() > 3);
        let text = token.iter().chain(secrets).fold(text, |text, s| text.replace(s, "***"));
        text.chars().filter(|c| !c.is_control()).take(LONGEST_DETAIL).collect()
    }
}

fn advice(status: StatusCode) -> &'static str {
    match status.as_u16() {
        401 | 403 => "check --prometheus-token-file and --prometheus-header",
        300..=399 => "redirects are not followed; give the final address as --prometheus-url",
        404 | 405 => "check the path in --prometheus-url",
        _ => "it gave no reason",
    }
}

/// Stops at [`LARGEST_REPLY`], and what is cut off does not parse.
async fn read_body(mut response: Response) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() < LARGEST_REPLY
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

fn parse_header(header: &str) -> Result<(HeaderName, HeaderValue)> {
    let parts = header.split_once(':');
    let parsed = parts.and_then(|(name, value)| name.trim().parse().ok().zip(sensitive(value)));
    parsed.context("a --prometheus-header is not one line of the form 'Name: value'")
}

fn sensitive(value: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(value.trim()).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// The token and its `Authorization` header.
fn read_token(path: &Path) -> Result<(String, HeaderValue), Error> {
    let fault =
        |cause: &str| Error::Token { path: path.display().to_string(), cause: cause.into() };
    let text = std::fs::read_to_string(path).map_err(|error| fault(&error.to_string()))?;
    let token = text.trim_start_matches('\u{feff}').trim();
    let header = if token.is_empty() { None } else { sensitive(&format!("Bearer {token}")) };
    Ok((token.to_owned(), header.ok_or_else(|| fault("it must hold one line, the token"))?))
}
