//! Kubernetes Events.
//!
//! kube's `Recorder` folds Events of one reason into the first, which would hide every step of a
//! rename but one. So each is created by itself.

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use kube::api::{Api, ObjectMeta, PostParams};

use super::{Result, in_time};
use crate::api::MANAGER;

/// The API server refuses a longer note.
const MAX_NOTE_BYTES: usize = 1024;

#[derive(Clone, Debug)]
pub struct Notice {
    pub warning: bool,
    pub reason: String,
    pub note: String,
}

impl Notice {
    pub fn warning(reason: impl Into<String>, note: String) -> Self {
        Self { warning: true, reason: reason.into(), note }
    }
}

pub async fn publish(client: &Client, regarding: ObjectReference, notice: &Notice) -> Result<()> {
    let events =
        Api::namespaced(client.clone(), regarding.namespace.as_deref().unwrap_or_default());
    let event = Event {
        metadata: ObjectMeta { generate_name: Some(format!("{MANAGER}-")), ..Default::default() },
        event_time: Some(MicroTime(Timestamp::now())),
        type_: Some(if notice.warning { "Warning" } else { "Normal" }.into()),
        action: Some("Reconcile".into()),
        reason: Some(notice.reason.clone()),
        note: Some(notice.note[..notice.note.floor_char_boundary(MAX_NOTE_BYTES)].into()),
        regarding: Some(regarding),
        reporting_controller: Some(MANAGER.into()),
        reporting_instance: Some(MANAGER.into()),
        ..Default::default()
    };
    in_time(events.create(&PostParams::default(), &event)).await.map(drop)
}
