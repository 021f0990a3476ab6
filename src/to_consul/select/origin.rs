//! Traces the names that Consul holds and no Service asks for back to the Services that they were exported from.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use ahash::AHashSet;
use compact_str::{CompactString, format_compact};

use super::naming::{Export, NAMESPACE_LEFT_OUT, default_name, name_service, unfiltered};
use crate::{
    catalog::{POD_NAME_META, Shard, instance_id},
    consul::{Instance, ServiceName},
    kubernetes::{Cluster, Owner, Service},
    object_key::ObjectKey,
    reconcile::Cause,
    to_consul::{
        config::Rules,
        node::Claim,
        plan::{Inputs, readiness},
    },
};

const RENAMED: &str = "its Service now gets another name, as from another -consul-service-prefix";

/// Why a name is no longer asked for, and what it follows while its removal is held.
#[derive(Clone)]
pub struct Origin {
    pub cause: Cause,
    /// As its instances have it.
    pub spelling: CompactString,
    /// Those that its instances came from.
    pub namespaces: BTreeSet<CompactString>,
    pub feeds: Vec<Feed>,
    /// The IDs of the instances that somebody else has removed during the hold.
    pub withdrawn: BTreeSet<CompactString>,
}

/// One export of a Service that would have the name under other flags.
#[derive(Clone)]
pub struct Feed {
    pub service: ObjectKey,
    /// The export's name with no prefix and no suffix, which tells it from the Service's others.
    plain: CompactString,
    /// The export's name under the present flags.
    pub successor: ServiceName,
    /// False if the Service may only resemble the true one. Its pods then update instances, and add none.
    pub takes_arrivals: bool,
}

impl Origin {
    pub(super) fn untraced(cause: Cause) -> Self {
        Self {
            cause,
            spelling: CompactString::default(),
            namespaces: BTreeSet::new(),
            feeds: Vec::new(),
            withdrawn: BTreeSet::new(),
        }
    }
}

impl Feed {
    /// `None` once the Service's own annotations have ended the export.
    pub fn export(&self, service: &Service, rules: &Rules) -> Option<Export> {
        let naming = unfiltered(self.service.name.clone(), &self.service, service, rules);
        let unknown =
            || Export { spelling: self.plain.clone(), name: self.successor.clone(), source: None, port: None };
        naming
            .exports
            .into_iter()
            .find(|export| export.spelling == self.plain)
            .or_else(|| naming.name_unknown.then(unknown))
    }
}

/// The Services of one namespace, by the names that they could have under other flags.
#[derive(Default)]
struct Suspects {
    /// Each feed comes with whether a prefix may stand before that name.
    by_name: HashMap<CompactString, Vec<(Feed, bool)>>,
    /// Those that a flag leaves out, and whose name can't be told either.
    nameless: Vec<Feed>,
}

fn suspects_in(namespace: &str, Inputs { cluster, index, rules, .. }: Inputs) -> Suspects {
    let mut suspects = Suspects::default();
    for (key, service) in cluster.services.in_namespace(namespace) {
        let feed = |plain, successor| Feed { service: key.clone(), plain, successor, takes_arrivals: true };
        let defaults = [key.name.clone(), format_compact!("{}-{namespace}", key.name), default_name(key, rules)];
        let [plain, suffixed, present] = defaults.map(|default| unfiltered(default, key, service, rules));
        if plain.name_unknown && index.names_of(key).is_empty() && index.nameless().all(|known| known != key) {
            let successor = ServiceName::new(&rules.namespaces.of(namespace), &default_name(key, rules));
            suspects.nameless.push(feed(key.name.clone(), successor));
        }
        for ((plain, suffixed), present) in plain.exports.into_iter().zip(suffixed.exports).zip(present.exports) {
            let feed = feed(plain.spelling, present.name);
            // A name from an annotation is the same under any flags.
            let takes_prefix = plain.name != suffixed.name;
            if takes_prefix {
                suspects.by_name.entry(suffixed.name.name).or_default().push((feed.clone(), true));
            }
            suspects.by_name.entry(plain.name.name).or_default().push((feed, takes_prefix));
        }
    }
    suspects
}

/// Whether any of the instances stands for one of the Service's pods or addresses.
fn shares_an_address(service: &ObjectKey, instances: &[&Instance], cluster: &Cluster) -> bool {
    let Some(first) = instances.first() else { return false };
    let ids: HashSet<_> = instances.iter().map(|instance| &instance.id).collect();
    addresses_of(service, cluster).any(|address| ids.contains(&instance_id(&first.name, address)))
}

fn addresses_of<'a>(service: &ObjectKey, cluster: &'a Cluster) -> impl Iterator<Item = &'a CompactString> {
    let own = cluster.services.objects().get(service).into_iter().flat_map(Service::addresses);
    own.chain(cluster.pods_of(service).map(|pod| &pod.address))
}

/// Each Service that has this very name but for a filter, and the one that most likely had it under another prefix.
fn feeds_among(suspects: &Suspects, name: &ServiceName, instances: &[&Instance], inputs: Inputs) -> Vec<Feed> {
    let present = inputs.index.services_of(name);
    let endings = name.name.char_indices();
    let endings = endings.filter_map(|(start, _)| Some((start, suspects.by_name.get(&name.name[start..])?)));
    let fitting = endings.flat_map(|(start, found)| {
        found.iter().filter(move |(_, takes_prefix)| start == 0 || *takes_prefix).map(|(feed, _)| feed)
    });
    let fitting = fitting.filter(|feed| !present.contains(&feed.service));
    let (exact, renamed): (Vec<_>, Vec<_>) = fitting.partition(|feed| feed.successor.name == name.name);
    let has_instances = |feed: &Feed| shares_an_address(&feed.service, instances, inputs.cluster);
    let nameless = suspects.nameless.iter().filter(|feed| feed.successor == *name || has_instances(feed));
    let mut feeds: Vec<_> = exact.into_iter().chain(nameless).cloned().collect();
    if feeds.is_empty() {
        feeds.extend(likeliest(renamed, instances, inputs));
    }
    // A name that has Services, was seen to lose them or is traced already takes only one that surely has instances in it.
    let known = inputs.index.origin(name).map_or(&[][..], |origin| &origin.feeds);
    let is_first = |feed: &Feed| known.iter().all(|known| known.service.namespace != feed.service.namespace);
    feeds.retain(|feed| inputs.index.is_unexplained(name) && is_first(feed) || has_instances(feed));
    feeds.dedup_by(|a, b| a.service == b.service);
    feeds
}

fn likeliest(renamed: Vec<&Feed>, instances: &[&Instance], inputs: Inputs) -> Option<Feed> {
    let likeness = |feed: &Feed| {
        let is_displaced = inputs.ours(&feed.successor).next().is_none();
        (shares_an_address(&feed.service, instances, inputs.cluster), is_displaced)
    };
    // Of equals the last wins, which is the longest ending.
    let best = renamed.into_iter().rev().map(|feed| (feed, likeness(feed))).max_by_key(|(_, likeness)| *likeness);
    match best {
        None | Some((_, (false, false))) => None,
        Some((feed, (shares, is_displaced))) => {
            let is_exported = inputs.index.services_of(&feed.successor).contains(&feed.service);
            Some(Feed { takes_arrivals: is_displaced && (shares || is_exported), ..feed.clone() })
        }
    }
}

/// Whether all of our instances are under earlier claims.
fn is_moving_in(Inputs { nodes, rules, .. }: Inputs) -> bool {
    let own = nodes.sizes().map(|(shard, _)| shard).filter(|shard| !shard.is_former());
    nodes.formers().next().is_some()
        && !own.flat_map(|shard| nodes.instances_on(shard)).any(|one| one.has_tag(&rules.tag))
}

/// Whether the claim shows that the instances are from this very cluster.
///
/// An ID from `-owner-id=NAME` goes wherever the flags go, to an empty etcd too. So it also takes a pod that is here.
fn is_same_cluster(owner: &Owner, inputs: Inputs) -> bool {
    let claim = Claim::on(inputs.nodes.record(Shard::BASE), &inputs.rules.tag);
    let has_its_pod = |name: &ServiceName| {
        let pods = inputs.index.services_of(name).iter().flat_map(|service| inputs.cluster.pods_of(service));
        let pods: HashSet<_> = pods.filter_map(|pod| Some((pod.address.as_str(), pod.target()?.1))).collect();
        inputs.ours(name).any(|(_, instance)| {
            instance.meta.get(POD_NAME_META).is_some_and(|pod| pods.contains(&(instance.address.as_str(), pod)))
        })
    };
    let is_claimed = claim.map_or_else(|| is_moving_in(inputs), |claim| claim.is_of(owner));
    is_claimed && (!owner.cluster_ids.is_empty() || inputs.index.names().any(has_its_pod))
}

/// Those of the name's feeds that may still have an instance in it.
pub fn still_followed(name: &ServiceName, inputs: Inputs) -> Vec<ObjectKey> {
    let instances: Vec<_> = inputs.ours(name).map(|(_, instance)| &**instance).collect();
    let is_alone = !instances.is_empty() && inputs.index.services_of(name).is_empty();
    let services = inputs.index.origin(name).into_iter().flat_map(|origin| &origin.feeds).map(|feed| &feed.service);
    services.filter(|service| is_alone || shares_an_address(service, &instances, inputs.cluster)).cloned().collect()
}

/// A quick look, since it is taken at every name after each list.
pub fn needs_tracing(name: &ServiceName, inputs: Inputs) -> bool {
    let services = inputs.index.services_of(name);
    let addresses: AHashSet<_> = services.iter().flat_map(|service| addresses_of(service, inputs.cluster)).collect();
    inputs.ours(name).any(|(_, instance)| !addresses.contains(&instance.address))
}

/// A name is left out of the result until the namespaces of its instances have been listed, and if its Services,
/// or those that were seen to go, are all that it came from.
pub fn trace(names: Vec<ServiceName>, owner: &Owner, inputs: Inputs) -> Vec<(ServiceName, Origin)> {
    let Inputs { cluster, nodes, rules, .. } = inputs;
    let is_same_cluster = !names.is_empty() && is_same_cluster(owner, inputs);
    let is_watched = |namespace: &CompactString| {
        rules.source_namespaces.admits(namespace) || cluster.also_watched.contains(namespace)
    };
    let mut suspects = HashMap::new();
    let origin = |name: ServiceName| {
        let mut by_namespace = BTreeMap::<CompactString, Vec<&Instance>>::new();
        for (shard, instance) in inputs.ours(&name) {
            let namespace = readiness::likely_namespace(nodes, shard, instance);
            by_namespace.entry(namespace.unwrap_or_default().into()).or_default().push(instance);
        }
        let mut feeds = Vec::new();
        for (namespace, instances) in &by_namespace {
            if cluster.is_listing(namespace) || !cluster.services.state(namespace).has_listed() {
                return None;
            }
            let suspects = suspects.entry(namespace.clone()).or_insert_with(|| suspects_in(namespace, inputs));
            feeds.extend(feeds_among(suspects, &name, instances, inputs));
        }
        // The last known Services can show that a flag has taken a name, but not that its Service is gone.
        let is_current = by_namespace.keys().all(|namespace| cluster.services.state(namespace).is_synced());
        let is_unwatched = |namespace: &CompactString| !namespace.is_empty() && !is_watched(namespace);
        let is_unexplained = inputs.index.is_unexplained(&name)
            || !inputs.index.services_of(&name).is_empty() && by_namespace.keys().any(is_unwatched);
        if feeds.is_empty() && !(is_current && is_unexplained) {
            return None;
        }
        let service = feeds.first().and_then(|feed| cluster.services.objects().get_key_value(&feed.service));
        let cause = match service {
            Some((key, service)) => {
                Cause::Excluded(name_service(key, service, rules).left_out.unwrap_or(RENAMED.into()))
            }
            None if by_namespace.contains_key("") => Cause::Missing,
            None if !by_namespace.keys().all(is_watched) => Cause::Excluded(NAMESPACE_LEFT_OUT.into()),
            None if is_same_cluster => Cause::Gone,
            None => Cause::Missing,
        };
        let spelling = by_namespace.values().flatten().next()?.name.clone();
        let namespaces = by_namespace.into_keys().filter(|namespace| !namespace.is_empty()).collect();
        Some((name, Origin { spelling, namespaces, feeds, ..Origin::untraced(cause) }))
    };
    names.into_iter().filter_map(origin).collect()
}
