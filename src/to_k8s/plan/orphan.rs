//! The plan for an import that the list doesn't ask for. Only its own datacenter can say that its name is gone.

use super::{
    endpoints::plan_endpoints,
    loss::NOT_LISTED,
    model::{Dependency, Inputs, Plan, Verdict},
    step::Step,
};
use crate::{
    catalog::Coverage,
    consul::ServiceRef,
    reconcile::{Evidence, Grounds, Loss, Ruling, guard},
    status::{Reason, Subject},
    to_k8s::{
        deletion::DeletionAnswer,
        resources::Import,
        translate::{Eligibility, datacenter_of, name_of, translate},
    },
};

pub fn plan_orphan(import: &Import, inputs: Inputs, plan: &mut Plan) {
    let Inputs { service: key, list, rules, deletion_checks, .. } = inputs;
    let (service, shape) = (key.name.as_str(), &import.shape);
    let (name, datacenter) = (name_of(service, import, rules), datacenter_of(import, rules, &list.datacenter));
    // A plain target tells which name it was made from, also under an earlier prefix.
    let target = shape.external_name.as_deref().filter(|_| shape.source.is_none());
    let made_from = target
        .and_then(|target| target.split('.').next())
        .filter(|from| service.ends_with(from) && Some(*from) != name);
    let names = || name.into_iter().chain(made_from);
    plan.dependencies.extend(names().map(|name| Dependency::ConsulService(name.into())));

    let is_from_this_list = datacenter == list.datacenter.remote();
    // The list lacks the tags of hidden instances too, so a name without the tags of `-import-tag` is as unseen.
    let is_unseen =
        |name: &&str| rules.name_filter(name).is_none() && !(is_from_this_list && rules.is_kept_by(name, &list.names));
    let unseen: Vec<_> = names().filter(is_unseen).map(Into::into).collect();
    if let Some(name) = name.filter(|_| rules.endpoints && shape.source.is_some() && !unseen.is_empty()) {
        let source = ServiceRef { datacenter: datacenter.map(Into::into), name: name.into() };
        if follows_on(&source, is_from_this_list, import, inputs, plan) {
            return;
        }
    }

    let known = deletion_checks.of(service, import, datacenter, &list.datacenter);
    let grounds = match &known {
        _ if unseen.is_empty() => Grounds::Excluded,
        Some(known) => Grounds::Orphaned(known.iter().map(DeletionAnswer::evidence).collect()),
        None => Grounds::Orphaned(vec![Evidence::Unconfirmed]),
    };
    match (guard(import.clone(), grounds), known.into_iter().flatten().max()) {
        (Ruling::Remove(removal), _) => {
            if plan.lose(Loss::Certain, &cause(names(), inputs), inputs) {
                return;
            }
            plan.conditions.retain(|condition| condition.subject != Subject::Import(key.clone()));
            plan.steps.push(Step::Remove(removal));
            plan.remove_slices(inputs.stored_slices(), || Grounds::Orphaned(vec![Evidence::Gone]));
        }
        (Ruling::Keep(_), None) => {
            plan.lose(Loss::Possible, NOT_LISTED, inputs);
            plan.verdict = Verdict::Ask(deletion_checks.question(service, import, datacenter, unseen).into());
        }
        (Ruling::Keep(Evidence::Present), _) if is_from_this_list => plan.verdict = Verdict::Wait,
        (Ruling::Keep(_), Some(absence)) => {
            let (reason, diagnosis) = absence.explain(datacenter);
            // One cause, one report.
            plan.conditions.retain(|condition| condition.reason != reason || reason == Reason::Degraded);
            plan.report(&Subject::Import(key.clone()), reason, diagnosis);
        }
    }
}

/// `names` are the Consul names that the import may stand for.
fn cause<'a>(mut names: impl Iterator<Item = &'a str>, inputs: Inputs) -> String {
    let Inputs { list, rules, .. } = inputs;
    match names.find_map(|name| Some(translate(name, list.names.get(name)?, rules, &list.datacenter))) {
        Some(Eligibility::Filtered(rule)) => rule,
        Some(_) => "its service now gets another name, as from another -k8s-service-prefix".into(),
        None => NOT_LISTED.into(),
    }
}

/// For as long as it stays, its endpoints follow its instances. Returns whether its removal has to wait for that.
fn follows_on(source: &ServiceRef, is_from_this_list: bool, import: &Import, inputs: Inputs, plan: &mut Plan) -> bool {
    let is_untagged = is_from_this_list && inputs.list.names.contains_key(&source.name);
    plan_endpoints(source, Some(import), inputs, plan);
    if !plan.steps.is_empty() || plan.verdict == Verdict::Unsynced {
        if is_untagged {
            plan.lose(Loss::Possible, NOT_LISTED, inputs);
        }
        return true;
    }
    let Some(health) = inputs.health.known.get(source) else { return false };
    if is_from_this_list && !is_untagged && !health.members.is_empty() {
        plan.lose(Loss::Possible, NOT_LISTED, inputs);
        plan.verdict = Verdict::Wait;
        return true;
    }
    health.coverage.is_partial() || health.members.is_empty() && health.coverage == Coverage::Restored
}
