//! Turns the conditions of Services, and notices, into Events, so that `kubectl describe` says why.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use compact_str::CompactString;
use http::StatusCode;
use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::debug;

use super::client;
use crate::{
    backoff::{Backoff, Retry},
    display,
    fingerprint::fingerprint,
    object_key::ObjectKey,
    status::{Conditions, Notice, NoticeKind, Notices, Reason, Status, Subject},
};

/// Kubernetes refuses a note of more than 1 kB.
const NOTE_BYTES: usize = 1000;

/// Kubernetes drops an Event an hour after it was last written, so it is refreshed after this many full comparisons.
const COMPARISONS_PER_REFRESH: u32 = 10;
const LONGEST_REFRESH: Duration = Duration::from_mins(10);

/// A namespace that takes no Event must not hold up the others for long.
const RETRIES_PER_NOTICE: u32 = 4;

/// What one Event says: all of a Service's conditions that have one reason.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Warning {
    service: ObjectKey,
    uid: CompactString,
    /// `Export` or `Import`.
    action: &'static str,
    reason: Reason,
    message: String,
}

/// Never ends.
pub async fn publish_events(client: Client, status: Status, interval: Duration) {
    tokio::join!(
        publish_notices(&client, &status.notices),
        publish_conditions(client.clone(), status.conditions, interval)
    );
}

/// Writes one Event for each. Its name stays the same between tries, so a lost answer makes no second one.
async fn publish_notices(client: &Client, notices: &Notices) {
    loop {
        let Notice { kind, object, uid, message } = notices.next().await;
        let (severity, action) = match kind {
            NoticeKind::ImportFailedOver | NoticeKind::ImportNotReady => ("Warning", "Import"),
            NoticeKind::ImportFailedBack => ("Normal", "Import"),
            NoticeKind::GateTimedOut => ("Warning", "Export"),
        };
        let event = Event {
            type_: Some(severity.into()),
            action: Some(action.into()),
            reason: Some(<&str>::from(kind).into()),
            ..event_on(kind.object(), &object, &uid, &message, fastrand::u64(..1 << 48))
        };
        let (api, mut backoff) = (Api::<Event>::namespaced(client.clone(), &object.namespace), Backoff::slow());
        while let Err(error) = client::within(client::CALL_LIMIT, api.create(&PostParams::default(), &event)).await {
            let status = client::status(&error);
            let is_final = status == Some(StatusCode::CONFLICT) || status.map(Retry::after) == Some(Retry::Useless);
            if is_final || backoff.failures() >= RETRIES_PER_NOTICE {
                debug!("no further Event on {} {object}: {}", kind.object(), client::diagnose(&error));
                break;
            }
            sleep(client::pause_after(&error, &mut backoff)).await;
        }
    }
}

/// Keeps an Event on each Service for as long as it has a condition.
async fn publish_conditions(client: Client, conditions: Conditions, interval: Duration) {
    let refresh = (interval * COMPARISONS_PER_REFRESH).min(LONGEST_REFRESH);
    let (mut changes, mut backoff) = (conditions.changes(), Backoff::slow());
    // When each is due again, and how often it has been written.
    let mut written = HashMap::<Warning, (Instant, i32)>::new();
    loop {
        changes.mark_unchanged();
        let current = warnings(&conditions);
        written = current.iter().filter_map(|warning| written.remove_entry(warning)).collect();
        for warning in current {
            let (due, count) = written.entry(warning.clone()).or_insert((Instant::now(), 0));
            if *due > Instant::now() {
                continue;
            }
            match client::within(client::CALL_LIMIT, publish(&client, &warning, *count + 1)).await {
                Err(error) if client::status(&error).map_or(Retry::MayHelp, Retry::after) == Retry::MayHelp => {
                    sleep(client::pause_after(&error, &mut backoff)).await;
                    continue;
                }
                // Events are an extra, and the status has the condition all the same.
                Err(error) => debug!("no Event on Service {}: {}", warning.service, client::diagnose(&error)),
                Ok(()) => backoff.reset(),
            }
            (*due, *count) = (Instant::now() + refresh, *count + 1);
        }
        let next = written.values().map(|(due, _)| *due).min().unwrap_or_else(|| Instant::now() + LONGEST_REFRESH);
        timeout_at(next, changes.changed()).await.ok();
    }
}

fn warnings(conditions: &Conditions) -> Vec<Warning> {
    let mut messages = BTreeMap::<_, Vec<_>>::new();
    for condition in conditions.list() {
        let (action, service, uid) = match condition.subject {
            Subject::Service(service, uid) => ("Export", service, uid),
            Subject::Declared(service, uid) => ("Import", service, uid),
            _ => continue,
        };
        messages.entry((service, uid, action, condition.reason)).or_default().push(condition.diagnosis.to_string());
    }
    let warning = |((service, uid, action, reason), messages): (_, Vec<_>)| Warning {
        service,
        uid,
        action,
        reason,
        message: messages.join(". "),
    };
    messages.into_iter().map(warning).collect()
}

async fn publish(client: &Client, warning: &Warning, count: i32) -> kube::Result<()> {
    let (api, event) = (Api::<Event>::namespaced(client.clone(), &warning.service.namespace), event(warning));
    match api.create(&PostParams::default(), &event).await {
        Err(error) if client::status(&error) == Some(StatusCode::CONFLICT) && count > 1 => {
            let series = json!({"series": {"count": count, "lastObservedTime": event.event_time}});
            api.patch(&event.name_any(), &PatchParams::default(), &Patch::Merge(series)).await.map(drop)
        }
        // An earlier leader wrote it.
        Err(error) if client::status(&error) == Some(StatusCode::CONFLICT) => Ok(()),
        outcome => outcome.map(drop),
    }
}

fn event(Warning { service, uid, action, reason, message }: &Warning) -> Event {
    let (initial, rest) = <&str>::from(*reason).split_at(1);
    Event {
        type_: Some("Warning".into()),
        action: Some((*action).into()),
        reason: Some(format!("{action}{}{rest}", initial.to_uppercase())),
        // The name follows from the content, so that a restart or a new leader doesn't say it again.
        ..event_on("Service", service, uid, message, fingerprint(&[uid, message]))
    }
}

fn event_on(kind: &str, object: &ObjectKey, uid: &str, message: &str, suffix: u64) -> Event {
    Event {
        metadata: ObjectMeta { name: Some(format!("{:.240}.{suffix:012x}", object.name)), ..ObjectMeta::default() },
        event_time: Some(MicroTime(Timestamp::now())),
        note: Some(display::excerpt(message, NOTE_BYTES)),
        reporting_controller: Some("catalog-sync".into()),
        reporting_instance: Some("catalog-sync".into()),
        regarding: Some(ObjectReference {
            api_version: Some("v1".into()),
            kind: Some(kind.into()),
            namespace: Some(object.namespace.to_string()),
            name: Some(object.name.to_string()),
            uid: Some(uid.to_string()),
            ..ObjectReference::default()
        }),
        ..Event::default()
    }
}
