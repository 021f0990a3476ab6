//! What the in-memory Consul hides from a token, and when it says so, by the rules of Consul 1.22.

use serde_json::{Value, json};

use crate::fixtures::text;

const ANONYMOUS_ACCESSOR: &str = "00000000-0000-0000-0000-000000000002";

/// One policy, for every token and for the anonymous one.
#[derive(Clone, Default)]
pub struct FakeAcl {
    /// The services, nodes and keys with these names have a `deny`.
    pub hidden: Vec<String>,
    /// Resources, such as `service`, that may only be read.
    pub may_not_write: Vec<&'static str>,
    /// Names that may only be read.
    pub read_only: Vec<&'static str>,
    /// In place of a rule for all nodes, there is one for each of these.
    pub only_nodes: Option<Vec<&'static str>>,
    /// Another datacenter takes such a token for the anonymous one.
    pub tokens_are_local: bool,
    /// As in a secondary datacenter that has lost its primary, with `down_policy = "deny"`.
    pub resolves_no_token: bool,
}

/// One request's view of the catalog.
pub struct Reader {
    acl: FakeAcl,
    is_anonymous: bool,
    has_missed_something: bool,
}

fn is_anonymous(token: &str) -> bool {
    ["", "anonymous"].contains(&token)
}

impl FakeAcl {
    pub(super) fn reader(&self, token: Option<&str>, is_remote: bool) -> Reader {
        let is_anonymous = token.is_none_or(is_anonymous) || is_remote && self.tokens_are_local;
        Reader { acl: self.clone(), is_anonymous, has_missed_something: false }
    }

    pub(super) fn identity(&self, token: &str) -> Option<Value> {
        let accessor = if is_anonymous(token) { ANONYMOUS_ACCESSOR } else { "accessor" };
        (!self.resolves_no_token).then(|| json!({"AccessorID": accessor, "Local": self.tokens_are_local}))
    }
}

impl Reader {
    /// For one question of `/v1/internal/acl/authorize`.
    pub(super) fn allows(&self, right: &Value) -> bool {
        let resource = text(&right["Resource"]);
        let is_read_only = right["Access"] == "write"
            && (self.acl.may_not_write.contains(&resource) || self.acl.read_only.contains(&text(&right["Segment"])));
        self.may_read(resource, text(&right["Segment"])) && !is_read_only
    }

    fn may_read(&self, resource: &str, name: &str) -> bool {
        let has_rule = resource != "node" || self.acl.only_nodes.as_ref().is_none_or(|nodes| nodes.contains(&name));
        has_rule && !self.acl.resolves_no_token && self.acl.hidden.iter().all(|hidden| hidden != name)
    }

    pub(super) fn sees_one(&mut self, resource: &str, name: &str) -> bool {
        let may_read = self.may_read(resource, name);
        self.has_missed_something |= !may_read;
        may_read
    }

    /// For an instance.
    pub(super) fn sees(&mut self, node: &str, service: &str) -> bool {
        self.sees_one("node", node) && self.sees_one("service", service)
    }

    pub(super) fn miss_something(&mut self) {
        self.has_missed_something = true;
    }

    pub(super) fn is_told_of_filtering(&self) -> bool {
        self.has_missed_something && !self.is_anonymous && !self.acl.resolves_no_token
    }
}
