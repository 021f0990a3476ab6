//! The ACL policy that these flags need.

use std::{collections::BTreeMap, fmt};

use crate::{
    catalog::Shard,
    cli::config::Settings,
    consul::{ANY_NAME, Consul, Right},
    failover::{PREFIX, key_of, prefix_of},
    to_consul,
    to_consul::NamespaceMapping,
};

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

    fn of_exports(exports: &to_consul::Config, consul: &Consul) -> Self {
        match &exports.rules.namespaces {
            NamespaceMapping::Implied => Self::of(consul.namespace()),
            NamespaceMapping::Into(namespace) => Self::of(Some(namespace.as_str())),
            NamespaceMapping::Mirrored { prefix } => {
                let sources = exports.selection.namespaces.listed().unwrap_or_else(|| vec![ANY_NAME.into()]);
                let namespaces = sources.iter().map(|source| Some(format!("{prefix}{source}"))).collect();
                Self { block: Some(format!("namespace_prefix {prefix:?}")), namespaces }
            }
        }
    }

    /// `kind` and `name` are the rule's, and `right` is one that it grants.
    fn rule(&self, purpose: Purpose, kind: &str, name: &str, right: (&'static str, &str, &'static str)) -> Rule {
        let (resource, example, access) = right;
        let rights = self
            .namespaces
            .iter()
            .map(|namespace| Right::new(resource, example, access).in_namespace(namespace.as_deref()));
        Rule {
            purpose,
            block: self.block.clone(),
            text: format!("{kind} {name:?} {{ policy = \"{access}\" }}"),
            rights: rights.collect(),
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)?;
        self.block.iter().try_for_each(|block| write!(f, " in {block}"))
    }
}

pub fn needed(settings: &Settings, consul: &Consul) -> Vec<Rule> {
    let (mut rules, top) = (Vec::new(), Scope::of(None));
    let (importing, mut reads_all) = (Scope::of(consul.namespace()), false);
    if let Some(exports) = &settings.exports {
        let (node, shards, prefix) = (&exports.rules.node, exports.rules.shards, &exports.rules.prefix);
        rules.push(top.rule(Purpose::Other, "node", &node.0, ("node", &node.0, "write")));
        if shards > 1 {
            rules.push(top.rule(
                Purpose::Other,
                "node_prefix",
                &node.shard_prefix(),
                ("node", &node.of(Shard(shards - 1)), "write"),
            ));
        }
        if consul.config.all_namespaces && consul.partition().is_none() {
            let rights = vec![Right::new("operator", "", "write")];
            rules.push(Rule { purpose: Purpose::Other, block: None, text: r#"operator = "write""#.into(), rights });
        }
        let scope = Scope::of_exports(exports, consul);
        if scope.block.is_some() {
            // A node has to be readable from each namespace whose instances on it are to be seen.
            rules.push(scope.rule(Purpose::Other, "node_prefix", "", ("node", &node.0, "read")));
        }
        rules.push(scope.rule(
            Purpose::ExportAnyName,
            "service_prefix",
            prefix,
            ("service", &format!("{prefix}{ANY_NAME}"), "write"),
        ));
        reads_all = prefix.is_empty() && scope.block == importing.block;
    }
    if settings.imports.is_some() {
        let [services, nodes] = for_imports(consul);
        if !reads_all {
            rules.push(services);
        }
        add_wider(&mut rules, nodes);
    }
    if settings.heartbeat.is_some() {
        add_heartbeat(&mut rules, settings, consul);
    }
    rules
}

/// What the token needs in each datacenter that imports come from. A service is hidden with its nodes.
pub fn for_imports(consul: &Consul) -> [Rule; 2] {
    let scope = Scope::of(consul.namespace());
    [
        scope.rule(Purpose::ImportAnyName, "service_prefix", "", ("service", ANY_NAME, "read")),
        scope.rule(Purpose::Other, "node_prefix", "", ("node", ANY_NAME, "read")),
    ]
}

/// In place of a rule with the same text, whose example may be narrower.
fn add_wider(rules: &mut Vec<Rule>, wider: Rule) {
    rules.retain(|rule| (&rule.block, &rule.text) != (&wider.block, &wider.text));
    rules.push(wider);
}

fn add_heartbeat(rules: &mut Vec<Rule>, settings: &Settings, consul: &Consul) {
    let (keys, mut services) =
        (Scope::of(consul.key_namespace()), Scope::of(consul.key_namespace().and(Some(ANY_NAME))));
    services.block = services.block.map(|_| r#"namespace_prefix """#.into());
    if let Some(exports) = &settings.exports {
        let (node, tag) = (&exports.rules.node.0, &exports.rules.tag);
        rules.push(keys.rule(Purpose::Other, "session", node, ("session", node, "write")));
        rules.push(keys.rule(Purpose::Other, "key_prefix", &prefix_of(node), ("key", &key_of(node, tag), "write")));
    }
    rules.push(keys.rule(Purpose::Other, "key_prefix", PREFIX, ("key", &format!("{PREFIX}{ANY_NAME}"), "read")));
    add_wider(rules, services.rule(Purpose::Other, "node_prefix", "", ("node", ANY_NAME, "read")));
    rules.retain(|rule| rule.purpose != Purpose::ImportAnyName);
    add_wider(rules, services.rule(Purpose::Other, "service_prefix", "", ("service", ANY_NAME, "write")));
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
