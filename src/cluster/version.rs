//! Which rules the cluster's HPA controller follows.

use kube::Client;

use super::{Error, Result, in_time};
use crate::model::formula::Rules;

/// Goes by the API server's version, as the controller manager does not tell its own.
pub async fn controller_rules(client: &Client) -> Result<Rules> {
    let version = in_time(client.apiserver_version()).await?;
    // Managed clusters report a minor version such as `32+`.
    match version.minor.trim_end_matches('+').parse() {
        Ok(minor) => Ok(Rules::of_minor(minor)),
        Err(_) => Err(Error::Unreadable(format!("its minor version is {:?}", version.minor))),
    }
}
