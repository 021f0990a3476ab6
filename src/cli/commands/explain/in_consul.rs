//! Looks a name up as Consul's DNS would, and says why each instance is in the answer or not.

use futures::future::try_join_all;

use super::{
    lookup::{Found, Lookup},
    query::ConsulQuery,
};
use crate::{
    catalog::{Backing, Coverage, NAMESPACE_META, POD_NAME_META, Purpose, Reading},
    cli::{commands::context::Context, failure::Failure},
    consul::{FailingChecks, ImportedInstance},
    display,
    failover::read_silent,
    reconcile::Silent,
    status::Side,
    to_k8s::Filter,
};

/// With the filter of the declared import that it is a source of.
pub type Question = (ConsulQuery, Filter);

pub async fn look_up(questions: &[Question], domain: &str, context: &Context) -> Result<Vec<Lookup>, Failure> {
    let cache = context.catalog.new_health_cache(Purpose::Imports, context.settings.interval);
    cache.load(questions.iter().map(|(query, _)| query.service.clone())).await?;
    let silent = read_silent(&context.consul).await?;
    let one = async |question: &Question| {
        let (service, mut lookup) = (&question.0.service, Lookup::new(question.0.dns_name(domain), Side::Consul));
        let (reading, health) = {
            let store = cache.store();
            (store.reading(service), store.known.get(service).cloned())
        };
        match (reading, &health) {
            (Reading::Unpeered(why), Some(_)) => lookup.notes.push(format!("Its health is stale, since {why}")),
            (Reading::Failing(why) | Reading::Unpeered(why), _) => {
                lookup.unknown = Some(format!("can't be read: {why}"));
            }
            (Reading::Pending | Reading::Current, _) => {}
        }
        let Some(health) = health else { return Ok(lookup) };
        if matches!(health.coverage, Coverage::Filtered(_) | Coverage::Unverifiable) {
            let hides = if health.coverage == Coverage::Unverifiable { "may hide" } else { "hide" };
            lookup.notes.push(format!(
                "ACLs {hides} instances from this token, so callers may get more; grant read on the service and on node_prefix \"\""
            ));
        }
        let checks = context.consul.failing_checks(service).await?;
        let is_local = cache.store().service_at(&service.site, &service.name).site.is_local();
        let judge = Judge { question, only_passing: health.only_passing, is_local, checks, silent: &silent, context };
        lookup.instances = health.members.iter().map(|member| judge.found(member)).collect();
        Ok::<_, Failure>(lookup)
    };
    try_join_all(questions.iter().map(one)).await
}

struct Judge<'a> {
    question: &'a Question,
    /// The servers' DNS has that setting.
    only_passing: bool,
    is_local: bool,
    checks: FailingChecks,
    silent: &'a [Silent],
    context: &'a Context,
}

impl Judge<'_> {
    fn found(&self, one: &ImportedInstance) -> Found {
        let (query, filter) = self.question;
        let only_passing = self.only_passing || filter.only_passing;
        let named_port =
            query.port.as_ref().map(|name| one.ports.iter().find(|port| port.name.eq_ignore_ascii_case(name)));
        let lacking_tag = query.tag.as_ref().filter(|tag| !one.tags.iter().any(|own| own.eq_ignore_ascii_case(tag)));
        let mut remarks: Vec<_> = [
            lacking_tag.map(|tag| format!("it lacks the tag `{tag}`")),
            (!filter.includes(one)).then(|| format!("the import asks for {filter}")),
            matches!(named_port, Some(None))
                .then(|| "it has no port of that name, which fails the whole look-up".into()),
            one.is_weightless.then(|| "its weight is 0 in its present state".into()),
            (only_passing && one.has_warning()).then(|| "only passing instances count here".into()),
        ]
        .into_iter()
        .flatten()
        .collect();
        let answers = remarks.is_empty() && one.is_ready(only_passing);
        if self.is_local && self.silent.iter().any(|silent| silent.has(&one.node, &one.tags)) {
            remarks.push("its cluster is silent, so its own health no longer changes".into());
        }
        let port = named_port.flatten().map_or(one.port, |port| port.port);
        let address = display::socket(&one.address, port);
        let checks = self.checks.get(&(one.node.clone(), one.id.clone())).cloned().unwrap_or_default();
        Found { answers, address, id: one.id.to_string(), origin: self.origin(one), remarks, checks }
    }

    fn origin(&self, one: &ImportedInstance) -> String {
        let on_node = format!("on node {}", one.node);
        if Backing::of(one) == Backing::Machine {
            return on_node;
        }
        let is_ours = self.is_local && self.context.catalog.nodes.store().is_our_export(&one.node, &one.tags);
        let cluster = match self.context.settings.exports {
            Some(_) if is_ours => "this cluster",
            Some(_) => "another cluster",
            None => "a cluster",
        };
        match (one.meta.get(NAMESPACE_META), one.meta.get(POD_NAME_META)) {
            (Some(namespace), Some(pod)) => format!("{on_node}, pod {namespace}/{pod} of {cluster}"),
            (Some(namespace), None) => format!("{on_node}, namespace {namespace} of {cluster}"),
            (None, _) => format!("{on_node}, of {cluster}"),
        }
    }
}
