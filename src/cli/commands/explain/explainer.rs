//! Follows a name through the sync's own plans: what it is made from, or the rule that leaves it out.

use std::collections::BTreeSet;

use compact_str::{CompactString, ToCompactString};

use super::{
    in_cluster, in_consul,
    nearest::nearest,
    query::{ConsulQuery, Query},
};
use crate::{
    catalog::{NAMESPACE_META, is_drained_check_id},
    cli::{
        commands::{
            context::Context,
            export_preview::ExportPreview,
            import_preview::ImportPreview,
            plan_report::{Explanation, Report, Shown},
        },
        failure::Failure,
    },
    consul::{Namespace, READINESS_CHECK, ServiceName, ServiceRef, Site},
    display,
    object_key::ObjectKey,
    status::{Condition, Reason, Subject},
    to_consul::{claim, name_service},
    to_k8s::{Eligibility, EndpointState, Filter, NotNew, Plan, ServiceOwner, name_of, translate},
};

struct Explainer<'a> {
    context: &'a Context,
    exports: Option<&'a ExportPreview<'a>>,
    imports: Option<&'a ImportPreview<'a>>,
    said: Explanation,
    report: Report,
    /// What to look up. The first one gives the verdict, and a Service comes before them.
    in_consul: Vec<in_consul::Question>,
    in_cluster: Option<ObjectKey>,
    /// Either side has something of that name.
    is_known: bool,
}

pub async fn explain(
    typed: &str,
    context: &Context,
    exports: Option<&ExportPreview<'_>>,
    imports: Option<&ImportPreview<'_>>,
) -> Result<Report, Failure> {
    let domain = &context.settings.consul_domain;
    let query = Query::parse(typed, domain).map_err(Failure::Usage)?;
    let said = Explanation { subject: Query::shown(typed).to_owned(), ..Explanation::default() };
    let (report, in_consul, in_cluster, is_known) = Default::default();
    let mut explainer = Explainer { context, exports, imports, said, report, in_consul, in_cluster, is_known };
    if imports.is_none() {
        context.catalog.list.load().await?;
    }
    let name = explainer.follow(query).await?;

    let Explainer { mut said, report, in_consul, in_cluster, is_known, .. } = explainer;
    if let Some(service) = in_cluster {
        said.lookups.push(in_cluster::look_up(&service, context.kubernetes().await?).await);
    }
    said.lookups.extend(in_consul::look_up(&in_consul, domain, context).await?);
    if !is_known && said.lookups.iter().all(|lookup| lookup.instances.is_empty()) {
        let listed = context.catalog.list.get().map(|list| list.names.keys().map(ToString::to_string).collect());
        let exported = exports.iter().flat_map(|on| on.names()).map(|name| name.name.to_string());
        let services = services(exports, imports).into_iter().map(|key| key.to_string());
        said.nearest = nearest(&name, services.chain(exported).chain::<Vec<_>>(listed.unwrap_or_default()));
    }
    mind_other_checks(&mut said);
    if !report.changes.is_empty() {
        said.sentences
            .push("The changes below are yet to be written. If they stay so, check that the sync runs.".into());
    }
    said.verdict = said.lookups.first().map_or("Nothing answers for it in Consul".into(), super::Lookup::verdict);
    Ok(Report { explanation: Some(said), ..report })
}

/// Those in the namespaces that either direction has to do with.
fn services(exports: Option<&ExportPreview>, imports: Option<&ImportPreview>) -> BTreeSet<ObjectKey> {
    let mut all = BTreeSet::new();
    if let Some(exports) = exports {
        let (tracked, filter) = (exports.tracker.lock(), &exports.config().selection.namespaces);
        all.extend(tracked.cluster.services.objects().keys().filter(|key| filter.admits(&key.namespace)).cloned());
    }
    if let Some(imports) = imports {
        let (stores, rules) = (imports.informer.stores.lock(), &imports.config.rules);
        let is_served =
            |key: &&ObjectKey| key.namespace == rules.namespace || rules.into_namespaces.admits(&key.namespace);
        all.extend(stores.services.objects().keys().filter(is_served).cloned());
    }
    all
}

/// A plan knows only the checks that it writes.
fn mind_other_checks(Explanation { instances, lookups, .. }: &mut Explanation) {
    let is_anothers = |id: &str, name: &str| name != READINESS_CHECK && !is_drained_check_id(id);
    let hidden = lookups
        .iter()
        .flat_map(|lookup| &lookup.instances)
        .filter(|one| !one.answers && one.checks.iter().any(|check| is_anothers(&check.id, &check.name)));
    let hidden: BTreeSet<_> = hidden.map(|one| (one.id.as_str(), one.address.as_str())).collect();
    for planned in instances.iter_mut().filter(|one| hidden.contains(&(&*one.id, &*one.socket))) {
        planned.health = "critical".into();
    }
}

impl Explainer<'_> {
    fn say(&mut self, sentence: impl Into<String>) {
        self.said.sentences.push(sentence.into());
    }

    fn ask_consul(&mut self, query: impl Into<ConsulQuery>, filter: &Filter) {
        let query = query.into();
        if self.in_consul.iter().all(|(asked, _)| asked.service != query.service) {
            self.in_consul.push((query, filter.clone()));
        }
    }

    /// Returns the name, for a search of similar ones.
    async fn follow(&mut self, query: Query) -> Result<String, Failure> {
        let name = match query {
            Query::Service(key) => return self.any_service(&key).await.map(|()| key.to_string()),
            Query::InCluster(key) => return self.in_cluster(key).await,
            Query::InConsul(query) => {
                let ServiceRef { site, name } = query.service.clone();
                self.ask_consul(query, Filter::NONE);
                self.consul_name(&name, &site).await?;
                // The verdict is on what was asked for.
                self.in_cluster = None;
                return Ok(name.into());
            }
            Query::Name(name) => name,
        };
        let is_listed = self.context.catalog.list.get().is_some_and(|list| list.names.contains_key(&name));
        if !is_listed && self.exports.is_none_or(|on| on.names().iter().all(|one| one.name != name)) {
            let services = services(self.exports, self.imports);
            let short_form = name.split_once('.').map(|(name, namespace)| ObjectKey::new(namespace, name));
            if let Some(key) = short_form.filter(|key| services.contains(key)) {
                return self.in_cluster(key).await;
            }
            if let [key] = services.iter().filter(|key| key.name == name).collect::<Vec<_>>()[..] {
                self.say(format!("The only Service of this name is {key}."));
                return self.any_service(key).await.map(|()| name.into());
            }
        }
        self.consul_name(&name, &Site::Own).await?;
        if self.in_consul.is_empty() {
            self.ask_consul(ServiceRef { site: Site::Own, name: name.clone() }, Filter::NONE);
        }
        Ok(name.into())
    }

    async fn in_cluster(&mut self, key: ObjectKey) -> Result<String, Failure> {
        self.any_service(&key).await?;
        let owner = self.imports.and_then(|imports| imports.service_owner(&key));
        if owner.as_ref().and_then(ServiceOwner::import).is_none() {
            self.in_cluster = Some(key.clone());
        }
        Ok(key.to_string())
    }

    async fn consul_name(&mut self, name: &CompactString, site: &Site) -> Result<(), Failure> {
        let is_own = match site {
            Site::Datacenter(named) => *named == self.context.consul.own_datacenter().await?,
            _ => site.is_local(),
        };
        if let Some(exports) = self.exports.filter(|_| is_own) {
            for name in exports.names().iter().filter(|one| one.name == name) {
                self.export(name, None, exports);
            }
        }
        let Some(imports) = self.imports else {
            if !self.said.synced {
                self.say("It is not imported: -to-k8s is false.");
            }
            return Ok(());
        };
        let service = imports.dry_run().planner.service_for(name);
        let is_imported_from =
            is_own || site.datacenter().is_some() && site.datacenter() == imports.list.datacenter.remote();
        if is_imported_from
            && (!self.said.synced || imports.service_owner(&service).is_some_and(|one| one.import().is_some()))
        {
            self.import(name, &service, imports).await?;
        }
        let stores = imports.informer.stores.lock();
        let declares = |owner: &ServiceOwner| matches!(owner, ServiceOwner::Declared(one) if one.request.as_ref().is_ok_and(|request| request.name == name));
        // Those elsewhere are another installation's, or nobody's.
        let allowed = &imports.config.rules.into_namespaces;
        let served = stores.services.objects().iter().filter(|(key, _)| allowed.admits(&key.namespace));
        let declaring: Vec<_> = served.filter(|(_, one)| declares(one)).map(|(key, _)| key).collect();
        if !declaring.is_empty() {
            self.say(format!(
                "It has a declared import in {}, which plan explains too.",
                display::some_of(&declaring, 5)
            ));
        }
        Ok(())
    }

    async fn any_service(&mut self, key: &ObjectKey) -> Result<(), Failure> {
        self.is_known = services(self.exports, self.imports).contains(key);
        let Some(imports) = self.imports else {
            self.service(key, self.exports);
            return Ok(());
        };
        let rules = &imports.config.rules;
        let would_be = imports
            .list
            .names
            .keys()
            .find(|name| key.namespace == rules.namespace && rules.service_for(name) == key.name);
        match (imports.service_owner(key), would_be) {
            (Some(ServiceOwner::Ours(import)), _) => {
                self.import(name_of(&key.name, &import, rules).unwrap_or(&key.name), key, imports).await?;
            }
            (Some(ServiceOwner::Declared(_)), _) => self.declared(key, self.exports, imports).await?,
            (None, Some(name)) => {
                self.import(name, key, imports).await?;
                self.in_cluster = Some(key.clone());
            }
            (Some(ServiceOwner::Undeclared(_)), _) => {
                let plan = self.plan_import(key, imports).await?;
                self.report.add_import(key, plan);
                self.service(key, self.exports);
            }
            _ => self.service(key, self.exports),
        }
        Ok(())
    }

    fn service(&mut self, key: &ObjectKey, exports: Option<&ExportPreview>) {
        let Some(exports) = exports else { return self.say("It is not exported: -to-consul is false.") };
        let (filter, namespace) = (&exports.config().selection.namespaces, &key.namespace);
        let (naming, mut names) = {
            let tracked = exports.tracker.lock();
            let service = tracked.cluster.services.objects().get(key).filter(|_| filter.admits(namespace));
            // A hold keeps these.
            let earlier: BTreeSet<_> = tracked.index.fed_by(key).cloned().collect();
            (service.map(|service| name_service(key, service, &exports.config().rules)), earlier)
        };
        match naming {
            _ if filter.denies(namespace) => {
                self.say(format!("It is not exported: its namespace is denied; remove -deny-k8s-namespace={namespace}."));
            }
            _ if !filter.admits(namespace) => self.say(format!(
                "It is not exported: its namespace is not allowed; add -allow-k8s-namespace={namespace}, without -k8s-source-namespace."
            )),
            None => self.say("There is no such Service; check the namespace and the name."),
            Some(naming) => {
                if let Some(rule) = naming.left_out {
                    self.say(format!("It is not exported under its own name: {rule}."));
                }
                self.report.problems.extend(naming.conditions);
                for export in &naming.exports {
                    names.remove(&export.name);
                    self.export(&export.name, Some(key), exports);
                }
            }
        }
        // Of a Service that is out of sight, only the name's likeness tells.
        if self.in_consul.is_empty() && names.is_empty() && !self.is_known {
            let nodes = exports.nodes.store();
            let ours = nodes.ours().map(|(_, one)| one).filter(|one| one.meta.get(NAMESPACE_META) == Some(namespace));
            let is_alike =
                |name: &ServiceName| name.name == key.name || name.name == format!("{}-{namespace}", key.name);
            names.extend(ours.map(|one| one.service_name()).filter(is_alike));
        }
        for name in &names {
            self.export(name, Some(key), exports);
        }
        self.say_problems();
    }

    /// `asked` is the Service that is being explained, if it is one.
    fn export(&mut self, name: &ServiceName, asked: Option<&ObjectKey>, exports: &ExportPreview) {
        self.is_known = true;
        self.ask_consul(self.context.catalog.service_ref(name), Filter::NONE);
        let verdict = claim(&exports.nodes.store(), &exports.config().rules, &exports.owner);
        if let Err(foreign) = verdict {
            return self.report.problems.push(*foreign);
        }
        let (changes, plan) = exports.simulate(name);
        let is_shut_out = |key: &ObjectKey| {
            let is_its = |problem: &Condition| matches!(&problem.subject, Subject::Service(one, _) if one == key);
            plan.found.conditions.iter().any(|problem| problem.reason == Reason::Taken && is_its(problem))
                && plan.wanted.iter().all(|one| one.instance.meta.get(NAMESPACE_META) != Some(&key.namespace))
        };
        let mut services = exports.tracker.lock().index.services_of(name).to_vec();
        services.retain(|key| !is_shut_out(key));
        let within = if name.namespace == Namespace::default() {
            String::new()
        } else {
            format!(" in namespace {}", name.namespace.as_str())
        };
        if services.is_empty() {
            self.say(format!("No Service asks for {}{within}.", name.name));
        } else {
            let instances = display::count(plan.wanted.len(), "instance");
            self.say(format!(
                "Consul service {}{within} gets {instances} from {}.",
                name.name,
                display::some_of(&services, 10)
            ));
        }
        self.said.sentences.extend(plan.found.hints.iter().map(|hint| format!("{hint}.")));
        self.said.synced |= !plan.wanted.is_empty() && !asked.is_some_and(is_shut_out);
        self.said.instances.extend(plan.wanted.iter().map(|placed| {
            let instance = &placed.instance;
            let (id, name, address) = (instance.id.clone(), instance.name.clone(), instance.address.clone());
            Shown { id, name, address, port: instance.port, health: placed.health().into(), socket: instance.socket() }
        }));
        self.report.changes.extend(changes.into_iter().filter(|change| !change.name.is_empty()));
        self.report.problems.extend(plan.found.conditions);
    }

    async fn plan_import(&mut self, service: &ObjectKey, imports: &ImportPreview<'_>) -> Result<Plan, Failure> {
        Ok(imports.plan(BTreeSet::from([service.clone()])).await?.remove(service).unwrap_or_default())
    }

    fn show_endpoints(&mut self, service: &ObjectKey, plan: &Plan, imports: &ImportPreview) {
        let endpoints = plan.endpoints_after(service, &imports.informer.stores.lock().slices);
        self.said.instances.extend(endpoints.into_iter().map(|(endpoint, (slice, state))| {
            Shown {
                id: slice,
                name: service.name.clone(),
                address: endpoint.ip.to_compact_string(),
                port: endpoint.port.unwrap_or_default().into(),
                health: match state {
                    EndpointState::Ready => "passing",
                    EndpointState::Waiting => "waiting",
                    EndpointState::Unready => "critical",
                }
                .into(),
                socket: endpoint.to_string(),
            }
        }));
    }

    async fn declared(
        &mut self,
        service: &ObjectKey,
        exports: Option<&ExportPreview<'_>>,
        imports: &ImportPreview<'_>,
    ) -> Result<(), Failure> {
        let plan = self.plan_import(service, imports).await?;
        self.show_endpoints(service, &plan, imports);
        self.said.synced = !self.said.instances.is_empty();
        let sources: Vec<_> = plan.followed().map(ToString::to_string).collect();
        self.in_cluster = Some(service.clone());
        let filter = match imports.service_owner(service) {
            Some(ServiceOwner::Declared(one)) => one.request.map(|request| request.filter).unwrap_or_default(),
            _ => Filter::default(),
        };
        plan.followed().for_each(|source| self.ask_consul(source.clone(), &filter));
        self.report.add_import(service, plan);
        if !sources.is_empty() {
            self.say(format!("It declares an import of the Consul service {}.", sources.join(", or else ")));
        }
        let is_in_view = exports.is_some_and(|on| on.config().selection.namespaces.admits(&service.namespace));
        let has_own_pods = imports.service_owner(service).is_some_and(|owner| owner.has_own_pods());
        if is_in_view && (has_own_pods || sources.is_empty()) {
            self.service(service, exports);
        } else {
            self.say_problems();
        }
        Ok(())
    }

    async fn import(&mut self, name: &str, service: &ObjectKey, imports: &ImportPreview<'_>) -> Result<(), Failure> {
        let (rules, from, service_owner) =
            (&imports.config.rules, &imports.list.datacenter, imports.service_owner(service));
        let plan = self.plan_import(service, imports).await?;
        self.is_known |= imports.list.names.contains_key(name);
        let site = Site::of_datacenter(from.remote());
        self.ask_consul(plan.source().cloned().unwrap_or(ServiceRef { site, name: name.into() }), Filter::NONE);
        if service_owner.as_ref().and_then(ServiceOwner::import).is_some_and(|one| one.shape.external_name.is_none()) {
            self.in_cluster = Some(service.clone());
        }
        let shape = plan
            .shape_after(service_owner.as_ref())
            .filter(|shape| shape.source.as_ref().is_none_or(|source| source.name == name));
        match (imports.list.names.get(name).map(|spellings| translate(name, spellings, rules, from)), shape) {
            (Some(Eligibility::Import | Eligibility::KeepOnly(_)), Some(shape)) => {
                self.said.synced = true;
                match &shape.external_name {
                    Some(target) => self.say(format!(
                        "It is imported as Service {service} -> {target}, which the cluster's DNS has to resolve."
                    )),
                    None => self.say(format!("It is imported as the headless Service {service}.")),
                }
                self.show_endpoints(service, &plan, imports);
            }
            (Some(Eligibility::KeepOnly(NotNew::NamedLikeTheDomain)), _) => self.say(format!(
                "It is not imported: a Service that is named like Consul's domain can catch the look-ups of every \
                 other import. To have it all the same, set -import-allow={name}."
            )),
            (Some(Eligibility::KeepOnly(NotNew::Exported)), _) => self.say(format!(
                "It is not imported: it has the tag {}, which marks exports; see -consul-k8s-tag.",
                rules.own_tag
            )),
            (Some(Eligibility::Filtered(rule)), _) => self.say(format!("It is not imported: {rule}.")),
            (None, _) => {
                self.say("Consul lists no such service to this token.");
            }
            (Some(Eligibility::Import | Eligibility::Invalid(_)), _) => {}
        }
        self.report.add_import(service, plan);
        self.say_problems();
        Ok(())
    }

    /// Where nothing is synced, the problems are the explanation.
    fn say_problems(&mut self) {
        if !self.said.synced {
            self.said.sentences.extend(self.report.problems.iter().map(|problem| format!("{problem}.")));
            self.said.told.clone_from(&self.report.problems);
        }
    }
}
