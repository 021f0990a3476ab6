//! The flags that decide what is imported, and how.

use std::time::Duration;

use compact_str::{CompactString, format_compact};
use wildmatch::WildMatch;

use super::translate::Ranges;
use crate::{consul::ServiceList, kubernetes::NamespaceFilter, rights::Importing};

/// What Consul allows in a name and Kubernetes does not. With endpoints, each becomes a dash.
pub const MAPPED: [char; 2] = ['.', '_'];

#[derive(Clone)]
pub struct Config {
    pub rules: Rules,
    /// How often everything is compared again.
    pub interval: Duration,
}

#[derive(Clone, Debug)]
pub struct Rules {
    pub namespace: String,
    /// Our Lease's `NAMESPACE/NAME`, by which imports record whose they are.
    pub installation: CompactString,
    pub is_elected: bool,
    pub prefix: String,
    pub domain: String,
    /// The tag of our exports.
    pub own_tag: CompactString,
    /// Any one is enough. None asks for nothing.
    pub tags: Vec<CompactString>,
    pub allow: Vec<WildMatch>,
    pub deny: Vec<WildMatch>,
    /// Imports are headless Services with slices.
    pub endpoints: bool,
    /// Where imports may be declared.
    pub into_namespaces: NamespaceFilter,
    /// Where they were, and slices may be left.
    pub former_namespaces: Vec<CompactString>,
    /// Exports see these, and report a declaration there that is not allowed.
    pub export_namespaces: NamespaceFilter,
    pub ranges: Ranges,
}

impl Rules {
    pub fn service_for(&self, name: &str) -> CompactString {
        if self.endpoints && name.contains(MAPPED) {
            return format_compact!("{}{}", self.prefix, name.replace(MAPPED, "-"));
        }
        format_compact!("{}{name}", self.prefix)
    }

    /// What records no installation is from consul-k8s or an earlier release, and so is ours.
    pub fn is_another(&self, installation: Option<&CompactString>) -> bool {
        installation.is_some_and(|recorded| *recorded != self.installation)
    }

    /// `is_unmarked` is whether the object exists without a record. Only an election makes that alone worth a write,
    /// so that taking over from consul-k8s stays quiet.
    pub fn record(&self, is_unmarked: bool) -> Option<CompactString> {
        (self.is_elected || !is_unmarked).then(|| self.installation.clone())
    }

    /// The search path turns `db.service.consul` into `db.service.consul.NAMESPACE.svc.cluster.local`, which some
    /// versions of `CoreDNS` answer with the Service of this name.
    pub fn shadowing_service(&self) -> &str {
        self.domain.rsplit('.').next().unwrap_or_default()
    }

    /// Whether `-import-allow` spells out this very name.
    pub fn asks_for(&self, name: &str) -> bool {
        self.allow.iter().any(|pattern| pattern.pattern_chars().iter().copied().eq(name.chars()))
    }

    pub fn allows_declarations(&self) -> bool {
        !self.into_namespaces.allow.is_empty()
    }

    /// Also where they were allowed until lately.
    pub fn may_have_declarations_in(&self, namespace: &str) -> bool {
        self.into_namespaces.admits(namespace) || self.former_namespaces.iter().any(|former| former == namespace)
    }

    /// In either form.
    pub fn imports_endpoints(&self) -> bool {
        self.endpoints || self.allows_declarations()
    }

    pub fn features(&self) -> Importing {
        let Self { namespace, endpoints, into_namespaces, .. } = self;
        Importing {
            write_namespace: namespace.clone(),
            endpoints: *endpoints,
            into_namespaces: into_namespaces.clone(),
        }
    }

    pub fn writes_slices_in(&self, namespace: &str) -> bool {
        self.endpoints && namespace == self.namespace || self.into_namespaces.admits(namespace)
    }

    /// Whether an import stays whose instances have these tags between them.
    pub fn keeps_tagged<'a>(&self, mut tags: impl Iterator<Item = &'a CompactString>) -> bool {
        self.tags.is_empty() || tags.any(|tag| *tag == self.own_tag || self.tags.contains(tag))
    }

    /// Whether the list has this lower-cased name, with such tags.
    pub fn is_kept_by(&self, name: &str, list: &ServiceList) -> bool {
        list.get(name).is_some_and(|spellings| self.keeps_tagged(spellings.iter().flat_map(|one| &one.tags)))
    }

    /// The filter that leaves a lower-cased name out, whatever Consul holds.
    pub fn name_filter(&self, name: &str) -> Option<String> {
        if let Some(pattern) = self.deny.iter().find(|pattern| pattern.matches(name)) {
            return Some(format!("it matches -import-deny={pattern}; remove that pattern"));
        }
        let allowed = self.allow.is_empty() || self.allow.iter().any(|pattern| pattern.matches(name));
        (!allowed).then(|| "it matches no -import-allow; add a pattern for it".into())
    }
}
