//! `plan NAME`: one service's instances, or the rule that leaves it out.

use std::collections::BTreeSet;

use compact_str::ToCompactString;

use super::{
    export_preview::ExportPreview,
    import_preview::ImportPreview,
    plan_report::{Explanation, Report, Shown},
};
use crate::{
    cli::failure::Failure,
    consul::{Namespace, ServiceName},
    display,
    object_key::ObjectKey,
    to_consul::{claim, name_service},
    to_k8s::{Eligibility, EndpointState, NotNew, Plan, ServiceOwner, name_of, translate},
};

struct Explainer {
    said: Explanation,
    report: Report,
}

pub async fn explain(
    subject: &str,
    exports: Option<&ExportPreview<'_>>,
    imports: Option<&ImportPreview<'_>>,
) -> Result<Report, Failure> {
    let said = Explanation { subject: subject.to_owned(), ..Explanation::default() };
    let mut explainer = Explainer { said, report: Report::default() };
    let subject = subject.to_lowercase();
    if let Some((namespace, name)) = subject.split_once('/') {
        let key = ObjectKey::new(namespace.trim(), name.trim());
        match imports.and_then(|imports| Some((imports, imports.service_owner(&key)?))) {
            Some((imports, ServiceOwner::Ours(import))) => {
                let name = name_of(&key.name, &import, &imports.config.rules).unwrap_or(&key.name);
                explainer.import(name, &key, imports).await?;
            }
            Some((imports, ServiceOwner::Declared(_))) => explainer.declared(&key, exports, imports).await?,
            _ => explainer.service(&key, exports),
        }
    } else {
        if let Some(exports) = exports {
            for name in exports.names().iter().filter(|name| name.name == subject) {
                explainer.export(name, exports);
            }
        }
        match imports.map(|imports| (imports, imports.dry_run().planner.service_for(&subject))) {
            Some((imports, service)) if !explainer.said.synced || imports.service_owner(&service).is_some() => {
                explainer.import(&subject, &service, imports).await?;
            }
            _ if explainer.said.synced => {}
            _ => explainer.say("It is not imported: -to-k8s is false."),
        }
    }
    Ok(Report { explanation: Some(explainer.said), ..explainer.report })
}

impl Explainer {
    fn say(&mut self, sentence: impl Into<String>) {
        self.said.sentences.push(sentence.into());
    }

    fn service(&mut self, key: &ObjectKey, exports: Option<&ExportPreview>) {
        let Some(exports) = exports else { return self.say("It is not exported: -to-consul is false.") };
        let (filter, namespace) = (&exports.config().selection.namespaces, &key.namespace);
        if filter.denies(namespace) {
            return self
                .say(format!("It is not exported: its namespace is denied; remove -deny-k8s-namespace={namespace}."));
        }
        if !filter.admits(namespace) {
            return self.say(format!("It is not exported: its namespace is not allowed; add -allow-k8s-namespace={namespace}, without -k8s-source-namespace."));
        }
        let naming = exports
            .tracker
            .lock()
            .cluster
            .services
            .objects()
            .get(key)
            .map(|service| name_service(key, service, &exports.config().rules));
        let Some(naming) = naming else {
            return self.say("There is no such Service; check the namespace and the name.");
        };
        if let Some(rule) = naming.left_out {
            self.say(format!("It is not exported under its own name: {rule}."));
        }
        self.report.problems.extend(naming.conditions);
        naming.exports.iter().for_each(|export| self.export(&export.name, exports));
        self.say_problems();
    }

    fn export(&mut self, name: &ServiceName, exports: &ExportPreview) {
        let verdict = claim(&exports.nodes.store(), &exports.config().rules, &exports.owner);
        if let Err(foreign) = verdict {
            return self.report.problems.push(*foreign);
        }
        let (changes, plan) = exports.simulate(name);
        let services: Vec<_> = exports.tracker.lock().index.services_of(name).iter().map(ToString::to_string).collect();
        let within = if name.namespace == Namespace::default() {
            String::new()
        } else {
            format!(" in namespace {}", name.namespace.as_str())
        };
        if services.is_empty() {
            self.say(format!("No Service asks for {}{within}.", name.name));
        } else {
            let instances = display::count(plan.wanted.len(), "instance");
            self.say(format!("Consul service {}{within} gets {instances} from {}.", name.name, services.join(", ")));
        }
        self.said.sentences.extend(plan.found.hints.iter().map(|hint| format!("{hint}.")));
        self.said.synced |= !plan.wanted.is_empty();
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
        let shape = plan
            .shape_after(service_owner.as_ref())
            .filter(|shape| shape.source.as_ref().is_none_or(|source| source.name == name));
        match (imports.list.names.get(name).map(|spellings| translate(name, spellings, rules, from)), shape) {
            (Some(Eligibility::Import | Eligibility::KeepOnly(_)), Some(shape)) => {
                self.said.synced = true;
                match &shape.external_name {
                    Some(target) => self.say(format!("It is imported as Service {service} -> {target}.")),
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
                self.say("Consul lists no such service to this token. For a Kubernetes Service, write NAMESPACE/NAME.");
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
