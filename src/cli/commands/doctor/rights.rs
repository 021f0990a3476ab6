//! Asks Consul whether the token has each rule that these flags need, in each datacenter and peer that is read.

use std::collections::BTreeSet;

use futures::future::join_all;

use super::{consul::failed, finding::Finding};
use crate::{
    catalog::{local_token, peering_fault},
    cli::commands::{context::Context, export_preview::ExportPreview},
    consul::{ANY_NAME, Marking, Peering, Right, Site},
    failover::HeartbeatSetting,
    rights,
    rights::{Features, PEERING_RULE, Purpose, Rule},
    servers::Error,
    status::Diagnosis,
    to_consul::name_rights,
};

pub async fn rights(context: &Context) -> Finding {
    match context.consul.negotiate().await {
        Ok(None) => examine(context).await.unwrap_or_else(|error| failed(&error)),
        Ok(Some(why)) => Finding::diagnosed(&why, ""),
        Err(error) => failed(&error),
    }
}

/// `None` if the servers can't be asked.
async fn grants_all(context: &Context, datacenter: Option<&str>, rights: &[Right]) -> Result<Option<bool>, Error> {
    Ok(context.consul.authorize(datacenter, rights).await?.map(|allowed| !allowed.contains(&false)))
}

/// Those of the rules that the token lacks there. `None` if the servers can't be asked.
async fn lacking_in<'a>(
    context: &Context,
    datacenter: Option<&str>,
    rules: &'a [Rule],
) -> Result<Option<Vec<&'a Rule>>, Error> {
    let mut lacking = Vec::new();
    for rule in rules {
        match grants_all(context, datacenter, &rule.rights).await? {
            None => return Ok(None),
            Some(true) => {}
            Some(false) => lacking.push(rule),
        }
    }
    Ok(Some(lacking))
}

fn listed(rules: &[&Rule]) -> String {
    rules.iter().map(ToString::to_string).collect::<Vec<_>>().join(" and ")
}

async fn examine(context: &Context) -> Result<Finding, Error> {
    let rules = rights::needed(&context.settings.features(), &context.consul);
    let Some(lacking) = lacking_in(context, None, &rules).await? else {
        return Ok(Finding::skip("these servers can't be asked what a token may do"));
    };
    if lacking.is_empty() {
        return Ok(Finding::ok("all that is needed"));
    }
    let detail = format!("the token lacks {}", listed(&lacking));
    let policy = rights::render(&rules, context.consul.partition());
    let essential = rights::needed(&Features { heartbeat: None, ..context.settings.features() }, &context.consul);
    let lacking = match context.settings.heartbeat {
        HeartbeatSetting::Auto => lacking_in(context, None, &essential).await?.unwrap_or_default(),
        HeartbeatSetting::Off | HeartbeatSetting::On(_) => lacking,
    };
    if lacking.is_empty() {
        let detail = format!("{detail}, which only the heartbeat needs");
        return Ok(Finding::fail(detail, format!("set the heartbeat to off, or give it this policy:\n{policy}"))
            .into_warning());
    }
    if has_enough_for_now(context, None, &lacking).await? {
        let detail = format!("{detail}, but its rules for single names cover the current services");
        return Ok(Finding::fail(detail, format!("add a rule for each new name, or give it this policy:\n{policy}"))
            .into_warning());
    }
    Ok(Finding::fail(detail, format!("give it this policy:\n{policy}")))
}

/// A policy may hold in some datacenters only, and a local token holds in none but its own.
pub async fn other_datacenters(context: &Context) -> Finding {
    let sites = match imported_sites(context).await {
        Ok(sites) if sites.is_empty() => return Finding::skip("no other datacenter is read"),
        Ok(sites) => sites,
        Err(error) => return failed(&error),
    };
    let examine = async |site: &Site| {
        let (outcome, name, fix) = match site {
            Site::Own | Site::Namespace(_) => return None,
            Site::Datacenter(name) => (
                examine_datacenter(context, name).await,
                name.to_string(),
                "check its name, and that the servers have joined it",
            ),
            Site::Peer(name) => (examine_peer(context, name).await, site.to_string(), "check that peering is enabled"),
        };
        let unreadable = |error: Error| error.diagnosis().about(format_args!("{name} can't be read"));
        Some(outcome.unwrap_or_else(|error| Finding::diagnosed(&unreadable(error), fix)))
    };
    Finding::joined(&join_all(sites.iter().map(examine)).await.into_iter().flatten().collect::<Vec<_>>())
}

/// That of `-datacenter`, and those of declared imports. Another check reports it if Kubernetes can't be read.
async fn imported_sites(context: &Context) -> Result<BTreeSet<Site>, Error> {
    let Some(imports) = &context.settings.imports else { return Ok(BTreeSet::new()) };
    let mut sites = BTreeSet::from([Site::of_datacenter(context.catalog.list.datacenter().await?.remote())]);
    if imports.rules.allows_declarations()
        && let Ok(informer) = context.imports(&imports.rules).await
    {
        let stores = informer.stores.lock();
        let requests = stores.declarations(&imports.rules).filter_map(|declaration| declaration.request.as_ref().ok());
        sites.extend(requests.flat_map(|request| request.sites.clone()));
    }
    let own = Site::Datacenter(context.consul.own_datacenter().await?.into());
    sites.retain(|site| *site != Site::Own && *site != own);
    Ok(sites)
}

async fn examine_peer(context: &Context, peer: &str) -> Result<Finding, Error> {
    let peering = context.consul.peering(peer).await?;
    if let Some(why) = peering_fault(&peering) {
        return Ok(Finding::diagnosed(&why.about(format_args!("peer {peer}")), ""));
    }
    let policy = rights::render(&rights::for_imports(&context.consul), context.consul.partition());
    let fix =
        format!("add this to the token's policy, with no deny for a service or a node:\n{policy}\n{PEERING_RULE}");
    Ok(match (rights::may_import_from_peers(&context.consul).await?, peering) {
        (Some(false), _) => Finding::fail(format!("the token may not read the instances of peer {peer}"), fix),
        (_, Peering::Denied) => Finding::fail(
            format!("the token may not read the state of peer {peer}, so its death would go unnoticed"),
            format!("add this to the token's policy:\n{PEERING_RULE}"),
        ),
        (None, _) => {
            Finding::skip(format!("peer {peer} is active, but the servers can't be asked what a token may do"))
        }
        (Some(true), _) => Finding::ok(format!("peer {peer} is active, and can be read")),
    })
}

async fn examine_datacenter(context: &Context, datacenter: &str) -> Result<Finding, Error> {
    // With ACLs off, the question about rights would never leave our own datacenter.
    context.catalog.list.read_name(Some(datacenter), ANY_NAME).await?;
    let rules = rights::for_imports(&context.consul);
    let Some(lacking) = lacking_in(context, Some(datacenter), &rules).await? else {
        return Ok(Finding::skip(format!("{datacenter} can't be asked what a token may do")));
    };
    if lacking.is_empty() {
        return Ok(Finding::ok(format!("{datacenter} can be read")));
    }
    let why = if context.consul.filter_header(Some(datacenter)).await?.marking == Marking::LocalToken {
        local_token(datacenter, &listed(&lacking))
    } else {
        Diagnosis::new(format!("in {datacenter}, the token lacks {}", listed(&lacking)))
            .with_fix("grant that in a policy that holds in this datacenter too")
    };
    let finding = Finding::diagnosed(&why, "");
    Ok(if has_enough_for_now(context, Some(datacenter), &lacking).await? { finding.into_warning() } else { finding })
}

/// A token may have a rule for each name instead of one for all.
async fn has_enough_for_now(context: &Context, datacenter: Option<&str>, lacking: &[&Rule]) -> Result<bool, Error> {
    let lacks = |purpose| lacking.iter().any(|rule| rule.purpose == purpose);
    if lacks(Purpose::Other) {
        return Ok(false);
    }
    if lacks(Purpose::ExportAnyName) {
        let exported = exported_names(context).await;
        return Ok(!exported.is_empty() && grants_all(context, None, &exported).await? == Some(true));
    }
    // Imports follow whatever the token may read.
    Ok(!context.catalog.list.read_afresh(datacenter).await?.value.is_empty())
}

/// The right to write each. There are none if Kubernetes can't be read, which another check reports.
async fn exported_names(context: &Context) -> Vec<Right> {
    let Some(config) = &context.settings.exports else { return Vec::new() };
    let Ok(preview) = ExportPreview::read(context, config).await else { return Vec::new() };
    name_rights(&preview.tracker.lock().cluster, &preview.config().rules, &context.catalog).collect()
}
