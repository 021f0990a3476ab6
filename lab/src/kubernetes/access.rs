//! `ServiceAccount`s, their tokens and their rights.

use serde_json::{Value, json};

use super::Kubernetes;
use crate::{eventually, text};

/// One RBAC rule. `resources` and `verbs` are separated by spaces.
#[derive(Clone, Copy)]
pub struct Rule {
    pub group: &'static str,
    pub resources: &'static str,
    pub verbs: &'static str,
}

impl Rule {
    pub const fn new(group: &'static str, resources: &'static str, verbs: &'static str) -> Self {
        Self { group, resources, verbs }
    }

    fn manifest(&self) -> Value {
        let words = |list: &'static str| list.split(' ').collect::<Vec<_>>();
        json!({"apiGroups": [self.group], "resources": words(self.resources), "verbs": words(self.verbs)})
    }
}

impl Kubernetes {
    /// Creates a `ServiceAccount` without rights, and returns a token of it.
    pub fn create_account(&self, namespace: &str, name: &str) -> String {
        self.create(&json!({"kind": "ServiceAccount", "metadata": {"name": name, "namespace": namespace}}));
        self.account_token(namespace, name)
    }

    /// A new token of an existing `ServiceAccount`.
    pub fn account_token(&self, namespace: &str, name: &str) -> String {
        let path = format!("{}/{name}/token", Self::path("ServiceAccount", namespace));
        text(&self.api.post(&path, &json!({"spec": {}}))["status"]["token"]).to_owned()
    }

    /// Gives an account rights in the namespace `scope`, or everywhere for `None`, and waits
    /// until they are in force.
    pub fn grant(&self, namespace: &str, account: &str, scope: Option<&str>, rules: &[Rule]) {
        let kind = if scope.is_some() { "Role" } else { "ClusterRole" };
        let name = format!("{account}-{:08x}", fastrand::u32(..));
        let metadata = json!({"name": name, "namespace": scope});
        let manifests: Vec<_> = rules.iter().map(Rule::manifest).collect();
        self.create(&json!({"kind": kind, "metadata": metadata, "rules": manifests}));
        self.create(&json!({
            "kind": format!("{kind}Binding"),
            "metadata": metadata,
            "roleRef": {"kind": kind, "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
        }));
        let rule = &manifests[0];
        let review = json!({"spec": {
            "user": format!("system:serviceaccount:{namespace}:{account}"),
            "resourceAttributes": {
                "namespace": scope,
                "group": rule["apiGroups"][0],
                "resource": rule["resources"][0],
                "verb": rule["verbs"][0],
            },
        }});
        eventually("the rights are in force", || {
            let answer = self.api.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review);
            answer["status"]["allowed"] == true
        });
    }
}
