//! The commands that let a `ServiceAccount` log in.

use crate::servers::{LoginConfig, ServiceAccount};

/// Consul's limit for a policy's name.
const LONGEST_NAME: usize = 128;
const REVIEWER: &str = "consul-auth-method";

fn create(login: &LoginConfig, kind: &str, flags: &[&str]) -> String {
    let tenancy = [("-partition", &login.partition), ("-namespace", &login.namespace)];
    let tenancy = tenancy.iter().filter_map(|(flag, value)| Some([*flag, value.as_deref()?])).flatten();
    shell_words::join(["consul", "acl", kind, "create"].into_iter().chain(tenancy).chain(flags.iter().copied()))
}

/// They make the auth method, and the account by which Consul has the API server review each login.
pub fn method_commands(login: &LoginConfig, ServiceAccount { namespace, .. }: &ServiceAccount) -> Vec<String> {
    let (name, role) = (REVIEWER, format!("{REVIEWER}-{namespace}"));
    let kubectl = format!("kubectl -n {}", shell_words::quote(namespace));
    let from_secret = |key| {
        format!(r#""$({kubectl} get secret {name} -o go-template='{{{{index .data "{key}" | base64decode}}}}')""#)
    };
    let method = create(login, "auth-method", &["-type", "kubernetes", "-name", &login.auth_method]);
    vec![
        format!(
            "kubectl apply -f - <<'EOF'
apiVersion: v1
kind: List
items:
- {{apiVersion: v1, kind: ServiceAccount, metadata: {{name: {name}, namespace: {namespace:?}}}}}
- apiVersion: v1
  kind: Secret
  type: kubernetes.io/service-account-token
  metadata: {{name: {name}, namespace: {namespace:?}, annotations: {{kubernetes.io/service-account.name: {name}}}}}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata: {{name: {role}}}
  rules:
  - {{apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}}
  - {{apiGroups: [\"\"], resources: [serviceaccounts], verbs: [get]}}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  metadata: {{name: {role}}}
  roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {role}}}
  subjects: [{{kind: ServiceAccount, name: {name}, namespace: {namespace:?}}}]
EOF"
        ),
        format!("{kubectl} wait secret/{name} --for=jsonpath='{{.data.token}}'"),
        format!(
            "# The Consul servers have to reach the API server at this host.\n{method} \\
  -kubernetes-host \"$(kubectl config view --minify -o jsonpath='{{.clusters[0].cluster.server}}')\" \\
  -kubernetes-ca-cert {} \\
  -kubernetes-service-account-jwt {} >/dev/null",
            from_secret("ca.crt"),
            from_secret("token")
        ),
    ]
}

/// They make a policy with these rules, a role with that policy, and a binding rule for the account alone.
pub fn commands(login: &LoginConfig, account: &ServiceAccount, rules: &str) -> Vec<String> {
    let ServiceAccount { namespace, name } = account;
    // Clusters that share a Consul have the same account, but each has its own auth method and node.
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    let role: String =
        format!("{namespace}-{name}-{}", login.auth_method).chars().map(plain).take(LONGEST_NAME).collect();
    let selector = format!("serviceaccount.namespace=={namespace:?} and serviceaccount.name=={name:?}");
    let create = |kind: &str, flags: &[&str]| create(login, kind, flags);
    let method = login.auth_method.as_str();
    vec![
        create("policy", &["-name", &role, "-rules", rules]),
        create("role", &["-name", &role, "-policy-name", &role]),
        create("binding-rule", &["-method", method, "-bind-type", "role", "-bind-name", &role, "-selector", &selector]),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{fixtures, servers::CredentialsConfig};

    #[test]
    fn the_users_text_stays_text_and_tenancy_is_passed_on() {
        let flags = ["-auth-method-name=it's $(odd)", "-consul-login-partition=blue"];
        let CredentialsConfig::Login(login) = fixtures::settings(&flags).servers.credentials else { panic!() };
        let account = ServiceAccount { namespace: "shop".into(), name: "sync.v2".into() };
        let commands = commands(&login, &account, "node \"a\" {}\nnode \"b\" {}");
        let words: Vec<_> = commands.iter().map(|command| shell_words::split(command).unwrap()).collect();
        let role = "shop-sync_v2-it_s___odd_";
        assert_eq!(words[0][4..], ["-partition", "blue", "-name", role, "-rules", "node \"a\" {}\nnode \"b\" {}"]);
        assert_eq!(words[2][6..8], ["-method", "it's $(odd)"]);
    }
}
