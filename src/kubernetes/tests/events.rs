//! Events follow the conditions of Services.

use std::time::Duration;

use tokio::time::sleep;

use crate::{
    fakes::{FakeKubernetes, settle},
    fixtures::text,
    kubernetes::events::publish_events,
    object_key::ObjectKey,
    status::{Condition, Diagnosis, Reason, Reporter, Status, Subject},
};

fn invalid(service: &str, cause: &str) -> Condition {
    Condition::new(
        Subject::Service(ObjectKey::new("shop", service), "1".into()),
        Reason::Invalid,
        Diagnosis::new(cause),
    )
}

fn start() -> (FakeKubernetes, Reporter) {
    let (kubernetes, status) = (FakeKubernetes::default(), Status::new().unwrap());
    tokio::spawn(publish_events(kubernetes.client(), status.clone(), Duration::from_secs(30)));
    (kubernetes, status.conditions.reporter())
}

#[tokio::test(start_paused = true)]
async fn every_service_gets_one_event_for_a_reason_also_under_throttling() {
    let (kubernetes, mut reporter) = start();
    let mut requests = 0;
    kubernetes.judge(move |_| {
        requests += 1;
        (requests % 100 == 0).then_some(429)
    });
    reporter.set((0..1100).flat_map(|number| ["one", "two"].map(|cause| invalid(&format!("web-{number}"), cause))));
    sleep(Duration::from_mins(1)).await;
    let events = kubernetes.list("events");
    assert_eq!(events.len(), 1100);
    assert!(events.iter().all(|event| text(&event["note"]) == "one. two"));
}

#[tokio::test(start_paused = true)]
async fn an_event_is_refreshed_or_made_again_while_its_condition_lasts() {
    let (kubernetes, mut reporter) = start();
    reporter.set([invalid("web", "bad weight")]);
    sleep(Duration::from_mins(11)).await;
    let [event] = kubernetes.list("events").try_into().unwrap();
    assert_eq!(event["series"]["count"], 3);

    kubernetes.delete(&event);
    sleep(Duration::from_mins(5)).await;
    assert_eq!(kubernetes.list("events").len(), 1);

    reporter.clear();
    settle().await;
    let before = kubernetes.requests("");
    sleep(Duration::from_hours(1)).await;
    assert_eq!(kubernetes.requests(""), before);
}
