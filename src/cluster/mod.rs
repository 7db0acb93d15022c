//! Everything that talks to the API server or to Prometheus.

mod events;
mod metrics_api;
mod namespaces;
mod objects;
mod ownership;
pub mod prometheus;
mod users_objects;
mod version;
mod view;
mod writes;

use std::time::Duration;

use kube::api::ListParams;
use kube::core::Request;

pub use self::events::{Notice, publish};
pub use self::metrics_api::MetricsApi;
pub use self::namespaces::{NamespaceChange, follow_namespaces};
pub use self::objects::{Watched, get, list, list_all, probe, reference, resource_name, watch};
pub use self::users_objects::{AnnotationUpdate, give_up_fields};
pub use self::version::controller_rules;
pub use self::view::view;
pub use self::writes::{
    Destination, create_autoscaling, delete_autoscaling, set_mode, write_metrics, write_status,
};

/// The client retries a 429 or 503 for minutes and has no read timeout of its own.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", describe(.0))]
    Api(kube::Error),
    #[error("the API server did not answer within {REQUEST_TIMEOUT:?}")]
    Timeout,
    #[error("the API server's answer cannot be read: {0}")]
    Unreadable(String),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// The HTTP status, if the server answered.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Api(kube::Error::Api(status)) => Some(status.code),
            _ => None,
        }
    }

    /// The object was changed, deleted or created since we last saw it.
    pub fn is_stale(&self) -> bool {
        matches!(self.code(), Some(404 | 409))
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        Self::Api(error)
    }
}

impl From<kube::core::request::Error> for Error {
    fn from(error: kube::core::request::Error) -> Self {
        Self::Api(kube::Error::BuildRequest(error))
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}

/// The server's own words, or the root cause, without the layers that the client wraps them in.
fn describe(error: &kube::Error) -> String {
    if let kube::Error::Api(status) = error {
        return format!("{} (HTTP {})", status.message.trim(), status.code);
    }
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |e| e.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

/// A request for all of a resource, in one namespace or in every one.
fn list_request(
    group_path: &str,
    plural: &str,
    namespace: Option<&str>,
) -> Result<http::Request<Vec<u8>>> {
    Ok(collection(group_path, plural, namespace).list(&ListParams::default())?)
}

fn collection(group_path: &str, plural: &str, namespace: Option<&str>) -> Request {
    let scope = namespace.map(|name| format!("/namespaces/{name}")).unwrap_or_default();
    Request::new(format!("{group_path}{scope}/{plural}"))
}

pub async fn in_time<T, E: Into<Error>>(
    request: impl Future<Output = std::result::Result<T, E>>,
) -> Result<T> {
    // Boxed, so that a task that is at rest does not carry room for a request.
    let answer = tokio::time::timeout(REQUEST_TIMEOUT, Box::pin(request)).await;
    answer.map_err(|_| Error::Timeout)?.map_err(Into::into)
}
