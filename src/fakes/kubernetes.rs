//! An in-memory API server: paged lists, watches, and writes with their preconditions.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures::{StreamExt, stream, stream::BoxStream};
use http::{Method, Request, Response};
use http_body_util::StreamBody;
use hyper::body::Frame;
use kube::{Client, client::Body};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::latency::Latency;
use crate::fixtures::{merged, text};

/// The plural, the namespace and the name. In a request, an empty part stands for all.
type Key = [String; 3];
type Answer = Result<BoxStream<'static, String>, u16>;
/// Sees a request as "METHOD PATH?QUERY", and may fail it with a status.
type Judge = Box<dyn FnMut(&str) -> Option<u16> + Send>;

/// A write that came over the wire and was applied.
pub struct Written {
    pub at: Instant,
    pub before: Option<Value>,
    pub after: Option<Value>,
}

/// What a list or a watch asks for.
#[derive(Clone)]
struct Pattern {
    key: Key,
    except_namespace: Option<String>,
    /// From the kinds of label selector that we send: `KEY=VALUE`, `KEY!=VALUE`, and `KEY`, which has a blank value here.
    label: Option<(String, String)>,
}

impl Pattern {
    fn selects(&self, key: &Key, labels: &Value) -> bool {
        let has_label = self.label.as_ref().is_none_or(|(label, value)| match label.strip_suffix('!') {
            Some(label) => labels[label] != **value,
            None if value.is_empty() => labels[label].is_string(),
            None => labels[label] == **value,
        });
        has_label
            && self.except_namespace.as_ref() != Some(&key[1])
            && self.key.iter().zip(key).all(|(wanted, part)| wanted.is_empty() || wanted == part)
    }
}

/// A change of one object.
struct Event {
    key: Key,
    /// `None` if the object is new.
    old_labels: Option<Value>,
    object: Value,
    is_deletion: bool,
}

impl Event {
    /// An object that gains or loses the selected label comes or goes for that watch.
    fn as_seen_by(&self, pattern: &Pattern) -> Option<String> {
        let was_selected = self.old_labels.as_ref().is_some_and(|labels| pattern.selects(&self.key, labels));
        let is_selected = !self.is_deletion && pattern.selects(&self.key, &self.object["metadata"]["labels"]);
        let kind = match (was_selected, is_selected) {
            (false, false) => return None,
            (false, true) => "ADDED",
            (true, true) => "MODIFIED",
            (true, false) => "DELETED",
        };
        Some(format!(r#"{{"type":"{kind}","object":{}}}"#, self.object))
    }
}

/// A backup of etcd.
#[derive(Default)]
pub struct Backup(BTreeMap<Key, Value>, usize);

#[derive(Default)]
pub struct State {
    objects: BTreeMap<Key, Value>,
    /// An event's version is its place here, plus one.
    events: Vec<Event>,
    /// Of Services, slices and pods.
    pub writes: Vec<Written>,
    pub latency: Latency,
    /// An admission policy refuses every object whose JSON holds one of these.
    pub refused: Vec<String>,
    judge: Option<Judge>,
    /// Part of every UID.
    cluster: String,
    /// Each as "METHOD PATH?QUERY".
    pub requests: Vec<String>,
    /// The plurals of Gateway API that have a CRD.
    pub gateway_kinds: Vec<&'static str>,
    /// For access reviews alone.
    pub denied_verbs: Vec<&'static str>,
}

#[derive(Clone, Default)]
pub struct FakeKubernetes {
    state: Arc<Mutex<State>>,
    changed: watch::Sender<()>,
    hang_up: watch::Sender<()>,
}

fn key_of(manifest: &Value) -> Key {
    let kind = text(&manifest["kind"]).to_lowercase();
    let plural = if kind.ends_with('s') { kind + "es" } else { kind + "s" };
    [plural, text(&manifest["metadata"]["namespace"]).into(), text(&manifest["metadata"]["name"]).into()]
}

fn whole(body: &Value) -> BoxStream<'static, String> {
    stream::iter([body.to_string()]).boxed()
}

fn without_nulls(value: Value) -> Value {
    let Value::Object(fields) = value else { return value };
    fields.into_iter().filter(|(_, field)| !field.is_null()).map(|(name, field)| (name, without_nulls(field))).collect()
}

/// A strategic merge patch of a status, which merges conditions by their type.
fn with_conditions(mut held: Value, patch: &Value) -> Result<Value, u16> {
    if patch["metadata"].get("uid").is_some_and(|uid| *uid != held["metadata"]["uid"]) {
        return Err(409);
    }
    let mut conditions = held["status"]["conditions"].as_array().cloned().unwrap_or_default();
    for new in patch["status"]["conditions"].as_array().unwrap() {
        conditions.retain(|old| old["type"] != new["type"]);
        conditions.extend((new["$patch"] != "delete").then(|| new.clone()));
    }
    held["status"]["conditions"] = conditions.into();
    Ok(held)
}

impl FakeKubernetes {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn client(&self) -> Client {
        let server = self.clone();
        Client::new(tower::service_fn(move |request| server.clone().serve(request)), "default")
    }

    /// Makes `kube-system` anew, with this UID.
    pub fn become_cluster(&self, id: &str) {
        let namespace = json!({"kind": "Namespace", "metadata": {"name": "kube-system", "uid": id}});
        let state = &mut *self.state();
        state.objects.insert(key_of(&namespace), namespace);
        state.cluster = id.into();
    }

    /// Creates or replaces.
    pub fn put(&self, manifest: &Value) {
        self.set(key_of(manifest), Some(manifest.clone()));
    }

    pub fn delete(&self, manifest: &Value) {
        self.set(key_of(manifest), None);
    }

    pub fn list(&self, plural: &str) -> Vec<Value> {
        self.state().objects.iter().filter(|(key, _)| key[0] == plural).map(|(_, object)| object.clone()).collect()
    }

    /// How many requests so far start so.
    pub fn requests(&self, start: &str) -> usize {
        self.state().requests.iter().filter(|request| request.starts_with(start)).count()
    }

    /// Replaces the faults. The open watches end, and so come before the judge too.
    pub fn judge(&self, judge: impl FnMut(&str) -> Option<u16> + Send + 'static) {
        self.state().judge = Some(Box::new(judge));
        self.hang_up.send_replace(());
    }

    /// Fails every request that holds `word`.
    pub fn fail(&self, word: &'static str, status: u16) {
        self.judge(move |request| request.contains(word).then_some(status));
    }

    pub fn backup(&self) -> Backup {
        let state = self.state();
        Backup(state.objects.clone(), state.events.len())
    }

    /// The open watches stay, and wait for a version that is now in the future.
    pub fn restore(&self, Backup(objects, version): Backup) {
        let mut state = self.state();
        state.objects = objects;
        state.events.truncate(version);
    }

    pub fn recover(&self) {
        self.state().judge = None;
    }

    fn set(&self, key: Key, object: Option<Value>) -> Value {
        let state = &mut *self.state();
        let (old, version) = (state.objects.remove(&key), (state.events.len() + 1).to_string());
        let uid =
            old.as_ref().map_or(json!(format!("uid-{}{version}", state.cluster)), |old| old["metadata"]["uid"].clone());
        let old_labels = old.as_ref().map(|old| old["metadata"]["labels"].clone());
        let is_deletion = object.is_none();
        let Some(object) = object.or(old) else { return Value::Null };
        let object = merged(object, json!({"metadata": {"namespace": key[1], "uid": uid, "resourceVersion": version}}));
        if !is_deletion {
            state.objects.insert(key.clone(), object.clone());
        }
        state.events.push(Event { key, old_labels, object: object.clone(), is_deletion });
        self.changed.send_replace(());
        object
    }

    fn delay(&self) -> impl Future<Output = ()> + use<> {
        self.state().latency.next()
    }

    async fn serve(
        self,
        request: Request<Body>,
    ) -> Result<Response<StreamBody<BoxStream<'static, Result<Frame<Bytes>, Infallible>>>>, Infallible> {
        let (head, body) = request.into_parts();
        let body = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap_or(Value::Null);
        let line = format!("{} {}", head.method, head.uri);
        self.delay().await;
        let fault = self.state().judge.as_mut().and_then(|judge| judge(&line));
        self.state().requests.push(line);
        let (status, lines) = match fault.map_or_else(|| self.route(&head, body), Err) {
            Ok(lines) => (200, lines),
            Err(code) => {
                let reason = if code == 404 { "NotFound" } else { "Injected" };
                let status = json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason, "details": {"retryAfterSeconds": u8::from(code == 429)}});
                (code, whole(&status))
            }
        };
        self.delay().await;
        let frames = lines.map(|line| Ok(Frame::data(format!("{line}\n").into()))).boxed();
        Ok(Response::builder().status(status).body(StreamBody::new(frames)).unwrap())
    }

    fn route(&self, head: &http::request::Parts, body: Value) -> Answer {
        let query: HashMap<_, _> = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).collect();
        let number = |name| query.get(name).map(|number| number.parse::<usize>().unwrap());
        if let Some(rest) = head.uri.path().strip_prefix("/apis/gateway.networking.k8s.io") {
            let served = self.state().gateway_kinds.clone();
            let resource =
                |name| json!({"name": name, "singularName": "", "namespaced": true, "kind": "", "verbs": []});
            match rest {
                "" if !served.is_empty() => {
                    return Ok(whole(&json!({"name": "", "versions": [{"groupVersion": "", "version": "v1"}]})));
                }
                "/v1" => {
                    let resources: Vec<_> = served.iter().map(resource).collect();
                    return Ok(whole(&json!({"groupVersion": "", "resources": resources})));
                }
                _ if !served.iter().any(|plural| rest.ends_with(plural)) => return Err(404),
                _ => {}
            }
        }
        let parts: Vec<_> = head.uri.path().split('/').skip_while(|part| *part != "v1").skip(1).collect();
        let mut key: Key = match parts[..] {
            ["namespaces", namespace, plural, name] | ["namespaces", namespace, plural, name, "status"] => {
                [plural, namespace, name]
            }
            ["namespaces", namespace, plural] => [plural, namespace, text(&body["metadata"]["name"])],
            [plural, name] => [plural, "", name],
            ["selfsubjectaccessreviews"] => {
                let is_denied =
                    self.state().denied_verbs.iter().any(|verb| body["spec"]["resourceAttributes"]["verb"] == *verb);
                return Ok(whole(&merged(body, json!({"status": {"allowed": !is_denied}}))));
            }
            [plural] => [plural, "", ""],
            _ => return Ok(whole(&json!("ok"))),
        }
        .map(String::from);
        if head.method == Method::GET && key[2].is_empty() {
            let field = |start| query.get("fieldSelector").and_then(|field| field.strip_prefix(start));
            key[2] = field("metadata.name=").unwrap_or_default().into();
            let label = query.get("labelSelector").map(|label| label.split_once('=').unwrap_or((label, "")));
            let pattern = Pattern {
                key,
                except_namespace: field("metadata.namespace!=").map(Into::into),
                label: label.map(|(label, value)| (label.into(), value.into())),
            };
            if query.contains_key("watch") {
                return Ok(self.watch(pattern, number("resourceVersion").unwrap(), number("timeoutSeconds").unwrap()));
            }
            let page = self.page(&pattern, number("continue").unwrap_or(0), number("limit").unwrap_or(usize::MAX));
            return Ok(whole(&page));
        }
        let held = self.state().objects.get(&key).cloned();
        let expected = body["metadata"].get("resourceVersion").or(body["preconditions"].get("resourceVersion"));
        let after = match (head.method.as_str(), held.clone()) {
            ("POST", None) => Some(body),
            (_, None) => return Err(404),
            ("POST", Some(_)) => return Err(409),
            (_, Some(held)) if expected.is_some_and(|version| *version != held["metadata"]["resourceVersion"]) => {
                return Err(409);
            }
            ("PUT", _) => Some(body),
            ("PATCH", Some(held)) if parts.last() == Some(&"status") => Some(with_conditions(held, &body)?),
            ("PATCH", Some(held)) => Some(without_nulls(merged(held, body))),
            ("DELETE", Some(held)) if held["metadata"]["finalizers"].is_array() => {
                Some(merged(held, json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})))
            }
            ("DELETE", _) => None,
            (_, Some(held)) => return Ok(whole(&held)),
        };
        if let Some(object) = &after {
            if self.state().refused.iter().any(|word| object.to_string().contains(word)) {
                return Err(422);
            }
            if query.contains_key("dryRun") {
                return Ok(whole(object));
            }
        }
        if ["services", "endpointslices", "pods"].contains(&key[0].as_str()) {
            self.state().writes.push(Written { at: Instant::now(), before: held, after: after.clone() });
        }
        Ok(whole(&self.set(key, after)))
    }

    fn page(&self, pattern: &Pattern, from: usize, limit: usize) -> Value {
        let state = self.state();
        let mut rest = state
            .objects
            .iter()
            .filter(|(key, item)| pattern.selects(key, &item["metadata"]["labels"]))
            .map(|(_, item)| item)
            .skip(from);
        let items: Vec<_> = rest.by_ref().take(limit).collect();
        let next = rest.next().map(|_| (from + items.len()).to_string());
        json!({"metadata": {"resourceVersion": state.events.len().to_string(), "continue": next}, "items": items})
    }

    fn watch(&self, pattern: Pattern, version: usize, seconds: usize) -> BoxStream<'static, String> {
        let events = stream::unfold((self.clone(), pattern, version), async |(server, pattern, mut seen)| {
            loop {
                server.changed.subscribe().wait_for(|()| server.state().events.len() > seen).await.ok();
                let line = server.state().events[seen].as_seen_by(&pattern);
                seen += 1;
                if let Some(line) = line {
                    server.delay().await;
                    return Some((line, (server, pattern, seen)));
                }
            }
        });
        let mut hang_up = self.hang_up.subscribe();
        let end = async move {
            tokio::select! {
                _ = hang_up.changed() => {}
                () = sleep(Duration::from_secs(seconds as u64)) => {}
            }
        };
        events.take_until(end).boxed()
    }
}
