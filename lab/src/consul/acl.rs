use serde_json::{Value, json};

use super::Consul;
use crate::manifest::Manifest;
use crate::pki::new_secret;
use crate::{Kubernetes, Rule, items, text};

/// The rights that consul-k8s's chart grants.
pub const SYNC_POLICY: &str = r#"
node "k8s-sync" { policy = "write" }
node_prefix "" { policy = "read" }
service_prefix "" { policy = "write" }
"#;

pub struct Token {
    pub accessor: String,
    pub secret: String,
}

impl Token {
    pub fn anonymous() -> Self {
        Self { accessor: "00000000-0000-0000-0000-000000000002".into(), secret: "anonymous".into() }
    }
}

impl Consul {
    /// A new token with a policy of its own.
    pub fn token(&self, rules: &str) -> Token {
        self.create_token(&json!({"Policies": [self.policy(rules)]}))
    }

    /// One that counts in this datacenter alone, as a login's does.
    pub fn local_token(&self, rules: &str) -> Token {
        self.create_token(&json!({"Policies": [self.policy(rules)], "Local": true}))
    }

    fn create_token(&self, definition: &Value) -> Token {
        let token = self.api.put("/v1/acl/token", definition);
        Token { accessor: text(&token["AccessorID"]).into(), secret: text(&token["SecretID"]).into() }
    }

    /// Replaces the rights of a token.
    pub fn set_rules(&self, token: &Token, rules: &str) {
        let path = format!("/v1/acl/token/{}", token.accessor);
        self.api.put(&path, &json!({"Policies": [self.policy(rules)]}));
    }

    /// Consul's DNS answers with the anonymous token, which gets the manual's policy.
    pub fn let_dns_read(&self) {
        let page = include_str!("../../../docs/acls.md");
        let (_, section) = page.split_once("## The DNS token").expect("the section");
        self.set_rules(&Token::anonymous(), section.split("```").nth(1).expect("its policy").trim_start_matches("hcl"));
    }

    pub fn revoke(&self, accessor: &str) {
        self.api.delete(&format!("/v1/acl/token/{accessor}"));
    }

    /// Without any binding rule. Its reviewer lives in `namespace`, and `fields` are merged over its definition.
    pub fn add_auth_method(&self, method: &str, kubernetes: &Kubernetes, namespace: &str, fields: &Value) {
        let reviewer = format!("reviewer-{:08x}", fastrand::u32(..));
        let reviewer_token = kubernetes.create_account(namespace, &reviewer);
        let rules =
            [Rule::new("authentication.k8s.io", "tokenreviews", "create"), Rule::new("", "serviceaccounts", "get")];
        kubernetes.grant(namespace, &reviewer, None, &rules);
        let definition = json!({"Name": method, "Type": "kubernetes", "Config": {
            "Host": kubernetes.api.base(),
            "CACert": kubernetes.authority.pem(),
            "ServiceAccountJWT": reviewer_token,
        }});
        self.api.put("/v1/acl/auth-method", &definition.with(fields));
    }

    /// Adds an auth method through which the `ServiceAccount`s of `namespace` log in, with [`SYNC_POLICY`].
    pub fn allow_login(&self, method: &str, kubernetes: &Kubernetes, namespace: &str, fields: &Value) {
        self.add_auth_method(method, kubernetes, namespace, fields);
        self.api.put("/v1/acl/role", &json!({"Name": method, "Policies": [self.policy(SYNC_POLICY)]}));
        let binding = json!({
            "AuthMethod": method,
            "BindType": "role",
            "BindName": method,
            "Selector": format!("serviceaccount.namespace == {namespace:?}"),
        });
        self.api.put("/v1/acl/binding-rule", &binding);
    }

    /// The tokens that logins through `method` have made and not given back.
    pub fn login_tokens(&self, method: &str) -> Vec<Token> {
        let listed = self.api.get(&format!("/v1/acl/tokens?authmethod={method}"));
        let read = |entry: &Value| {
            let accessor = text(&entry["AccessorID"]).to_owned();
            let token = self.api.try_get(&format!("/v1/acl/token/{accessor}"))?;
            Some(Token { accessor, secret: text(&token["SecretID"]).into() })
        };
        items(&listed).iter().filter_map(read).collect()
    }

    /// A link to a new policy.
    fn policy(&self, rules: &str) -> Value {
        let policy = self.api.put("/v1/acl/policy", &json!({"Name": new_secret(), "Rules": rules}));
        json!({"ID": policy["ID"]})
    }
}
