//! The condition `catalog-sync/Ready` in the status of a Service that declares an import.

use k8s_openapi::{api::core::v1::ServiceStatus, apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde_json::{Value, json};

use crate::display;

pub const READY: &str = "catalog-sync/Ready";
const MESSAGE_BYTES: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, strum::IntoStaticStr)]
pub enum ReadyReason {
    EndpointsReady,
    ChecksFailing,
    NoInstances,
    /// Instances are left out, as for their address or their port.
    NoUsableInstance,
    InvalidDeclaration,
    WriteRefused,
    SourceUnreadable,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, strum::IntoStaticStr)]
pub enum ReadyStatus {
    True,
    False,
    Unknown,
}

/// What the condition should say.
#[derive(Clone, Debug, PartialEq)]
pub struct Ready {
    reason: ReadyReason,
    /// `None` for the common case, of which there may be thousands.
    message: Option<Box<str>>,
}

/// What a Service has.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredReady {
    /// `None` if we would never write it so.
    pub said: Option<Ready>,
    since: Timestamp,
}

impl Ready {
    pub const TRUE: Self = Self { reason: ReadyReason::EndpointsReady, message: None };

    pub fn new(reason: ReadyReason, message: &str) -> Self {
        Self { reason, message: Some(display::printable(&display::excerpt(message, MESSAGE_BYTES)).into()) }
    }

    pub fn status(&self) -> ReadyStatus {
        match self.reason {
            ReadyReason::EndpointsReady => ReadyStatus::True,
            ReadyReason::SourceUnreadable => ReadyStatus::Unknown,
            _ => ReadyStatus::False,
        }
    }

    pub fn message(&self) -> &str {
        self.message.as_deref().unwrap_or("it has a ready endpoint")
    }

    /// For a strategic merge patch. With `None`, it removes the condition.
    pub fn fields(wanted: Option<&Self>, stored: Option<&StoredReady>) -> Value {
        let Some(wanted) = wanted else { return json!({"type": READY, "$patch": "delete"}) };
        let unchanged = stored.filter(|stored| stored.status() == Some(wanted.status()));
        json!({
            "type": READY,
            "status": <&str>::from(wanted.status()),
            "reason": <&str>::from(wanted.reason),
            "message": wanted.message(),
            "lastTransitionTime": Time(unchanged.map_or_else(Timestamp::now, |stored| stored.since)),
        })
    }
}

impl StoredReady {
    pub fn read(status: Option<&ServiceStatus>) -> Option<Self> {
        let ours = status?.conditions.as_ref()?.iter().find(|condition| condition.type_ == READY)?;
        let message = (ours.message != Ready::TRUE.message()).then(|| ours.message.as_str().into());
        let said = ours.reason.parse().ok().map(|reason| Ready { reason, message });
        let said = said.filter(|said| ours.status.parse() == Ok(said.status()));
        Some(Self { said, since: ours.last_transition_time.0 })
    }

    pub fn status(&self) -> Option<ReadyStatus> {
        self.said.as_ref().map(Ready::status)
    }
}
