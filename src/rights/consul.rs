//! The rights that each of our calls to Consul takes, and the ACL policy that grants all that these flags need.

use std::{collections::BTreeMap, fmt};

use super::features::{ConsulNamespaces, Exporting, Features, HeartbeatKeys};
use crate::consul::{ANY_NAME, Consul, Error, Right};

/// The rule without which a dead peer goes unnoticed.
pub const PEERING_RULE: &str = r#"peering = "read""#;

pub fn to_write_node(node: &str) -> Right {
    Right::new("node", node, "write")
}

pub fn to_read_node(node: &str) -> Right {
    Right::new("node", node, "read")
}

pub fn to_export(service: &str) -> Right {
    Right::new("service", service, "write")
}

/// To read a `service` or a `node`, in the namespace that imports come from.
pub fn to_import(consul: &Consul, resource: &'static str, name: &str) -> Right {
    Right::new(resource, name, "read").in_namespace(consul.namespace())
}

/// A rule for the one name is not enough: it takes read on all services and nodes, or write on any service. `None` if
/// the servers can't be asked.
pub async fn may_import_from_peers(consul: &Consul) -> Result<Option<bool>, Error> {
    let rights = [to_import(consul, "service", ANY_NAME), to_import(consul, "node", ANY_NAME), to_export(ANY_NAME)];
    Ok(consul.authorize(None, &rights).await?.map(|allowed| matches!(allowed[..], [true, true, _] | [_, _, true])))
}

pub fn to_read_key(key: &str) -> Right {
    Right::new("key", key, "read")
}

pub fn to_write_key(key: &str) -> Right {
    Right::new("key", key, "write")
}

pub fn to_keep_heartbeat(node: &str, key: &str) -> [Right; 2] {
    [Right::new("session", node, "write"), to_write_key(key)]
}

/// `prefix` is that of all heartbeats.
pub fn to_watch_heartbeats(prefix: &str) -> [Right; 2] {
    [to_read_key(&format!("{prefix}{ANY_NAME}")), to_read_node(ANY_NAME)]
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    ExportAnyName,
    ImportAnyName,
    Other,
}

/// One rule, and the questions whose answers show that the token has it.
pub struct Rule {
    pub purpose: Purpose,
    /// The block that it stands in, such as `namespace "shop"`.
    block: Option<String>,
    text: String,
    pub rights: Vec<Right>,
}

/// The Consul namespaces that a rule is for. Without namespaces, there is no block and one `None`.
struct Scope {
    block: Option<String>,
    namespaces: Vec<Option<String>>,
}

impl Scope {
    fn of(namespace: Option<&str>) -> Self {
        Self {
            block: namespace.map(|name| format!("namespace {name:?}")),
            namespaces: vec![namespace.map(str::to_owned)],
        }
    }

    fn of_exports(exports: &Exporting, consul: &Consul) -> Self {
        match &exports.consul_namespaces {
            ConsulNamespaces::OfToken => Self::of(consul.namespace()),
            ConsulNamespaces::One(namespace) => Self::of(Some(namespace)),
            ConsulNamespaces::Mirrored { prefix } => {
                let sources = exports.selection.namespaces.listed().unwrap_or_else(|| vec![ANY_NAME.into()]);
                let namespaces = sources.iter().map(|source| Some(format!("{prefix}{source}"))).collect();
                Self { block: Some(format!("namespace_prefix {prefix:?}")), namespaces }
            }
        }
    }

    /// `kind` and `name` are the rule's, and `right` is one that it grants.
    fn rule(&self, purpose: Purpose, kind: &str, name: &str, right: &Right) -> Rule {
        Rule {
            purpose,
            block: self.block.clone(),
            text: format!("{kind} {name:?} {{ policy = \"{}\" }}", right.access),
            rights: self.namespaces.iter().map(|namespace| right.clone().in_namespace(namespace.as_deref())).collect(),
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)?;
        self.block.iter().try_for_each(|block| write!(f, " in {block}"))
    }
}

pub fn needed(features: &Features, consul: &Consul) -> Vec<Rule> {
    let (mut rules, top) = (Vec::new(), Scope::of(None));
    let (importing, mut reads_all) = (Scope::of(consul.namespace()), false);
    if let Some(exports) = &features.exports {
        let (node, prefix) = (&exports.node, &exports.service_prefix);
        rules.push(top.rule(Purpose::Other, "node", node, &to_write_node(node)));
        if let Some((start, last)) = &exports.shards {
            rules.push(top.rule(Purpose::Other, "node_prefix", start, &to_write_node(last)));
        }
        if consul.config.all_namespaces && consul.partition().is_none() {
            let rights = vec![Right::new("operator", "", "write")];
            rules.push(Rule { purpose: Purpose::Other, block: None, text: r#"operator = "write""#.into(), rights });
        }
        let scope = Scope::of_exports(exports, consul);
        if scope.block.is_some() {
            // A node has to be readable from each namespace whose instances on it are to be seen.
            rules.push(scope.rule(Purpose::Other, "node_prefix", "", &to_read_node(node)));
        }
        rules.push(scope.rule(
            Purpose::ExportAnyName,
            "service_prefix",
            prefix,
            &to_export(&format!("{prefix}{ANY_NAME}")),
        ));
        reads_all = prefix.is_empty() && scope.block == importing.block;
    }
    if features.imports.is_some() {
        let [services, nodes] = for_imports(consul);
        if !reads_all {
            rules.push(services);
        }
        add_wider(&mut rules, nodes);
    }
    if let Some(heartbeat) = &features.heartbeat {
        add_heartbeat(&mut rules, heartbeat, features.exports.as_ref(), consul);
    }
    rules
}

/// What the token needs in each datacenter that imports come from. A service is hidden with its nodes.
pub fn for_imports(consul: &Consul) -> [Rule; 2] {
    let scope = Scope::of(consul.namespace());
    [
        scope.rule(Purpose::ImportAnyName, "service_prefix", "", &to_import(consul, "service", ANY_NAME)),
        scope.rule(Purpose::Other, "node_prefix", "", &to_import(consul, "node", ANY_NAME)),
    ]
}

/// In place of a rule with the same text, whose example may be narrower.
fn add_wider(rules: &mut Vec<Rule>, wider: Rule) {
    rules.retain(|rule| (&rule.block, &rule.text) != (&wider.block, &wider.text));
    rules.push(wider);
}

pub fn for_heartbeat(heartbeat: &HeartbeatKeys, exports: &Exporting, consul: &Consul) -> Vec<Rule> {
    let mut rules = Vec::new();
    add_heartbeat(&mut rules, heartbeat, Some(exports), consul);
    rules
}

fn add_heartbeat(rules: &mut Vec<Rule>, heartbeat: &HeartbeatKeys, exports: Option<&Exporting>, consul: &Consul) {
    let (keys, mut services) =
        (Scope::of(consul.key_namespace()), Scope::of(consul.key_namespace().and(Some(ANY_NAME))));
    services.block = services.block.map(|_| r#"namespace_prefix """#.into());
    if let Some(Exporting { node, .. }) = exports {
        let [session, key] = to_keep_heartbeat(node, &heartbeat.own);
        rules.push(keys.rule(Purpose::Other, "session", node, &session));
        rules.push(keys.rule(Purpose::Other, "key_prefix", &heartbeat.of_node, &key));
    }
    let [all_keys, all_nodes] = to_watch_heartbeats(heartbeat.all);
    rules.push(keys.rule(Purpose::Other, "key_prefix", heartbeat.all, &all_keys));
    add_wider(rules, services.rule(Purpose::Other, "node_prefix", "", &all_nodes));
    rules.retain(|rule| rule.purpose != Purpose::ImportAnyName);
    add_wider(rules, services.rule(Purpose::Other, "service_prefix", "", &to_export(ANY_NAME)));
}

/// In HCL, to paste.
pub fn render(rules: &[Rule], partition: Option<&str>) -> String {
    let within = |block: Option<String>, lines: Vec<String>| match block {
        Some(block) => {
            [vec![block + " {"], lines.iter().map(|line| format!("  {line}")).collect(), vec!["}".into()]].concat()
        }
        None => lines,
    };
    let mut blocks = BTreeMap::<_, Vec<_>>::new();
    for rule in rules {
        blocks.entry(rule.block.clone()).or_default().push(rule.text.clone());
    }
    let lines = blocks.into_iter().flat_map(|(block, lines)| within(block, lines)).collect();
    within(partition.map(|name| format!("partition {name:?}")), lines).join("\n")
}
