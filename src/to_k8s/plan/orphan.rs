//! The plan for an import that the list doesn't ask for. Only its own datacenter can say that its name is gone.

use compact_str::CompactString;

use super::{
    endpoints::plan_endpoints,
    import::plan_alias,
    model::{Dependency, Inputs, Plan, Verdict},
    step::Step,
};
use crate::{
    catalog::Coverage,
    consul::ServiceRef,
    reconcile::{Cause, Evidence, Exported, Fate, Hold},
    status::{Reason, Subject},
    to_k8s::{
        deletion::DeletionAnswer,
        resources::{Import, Shape},
        translate::{Eligibility, datacenter_of, made_from, name_of, target, translate},
    },
};

const RENAMED: &str = "its service now gets another name, as from another -k8s-service-prefix";

pub fn plan_orphan(import: &Import, inputs: Inputs, plan: &mut Plan) {
    let Inputs { service: key, list, rules, deletion_checks, .. } = inputs;
    let service = key.name.as_str();
    let (name, datacenter) = (name_of(service, import, rules), datacenter_of(import, rules, &list.datacenter));
    let names = || name.into_iter().chain(made_from(service, import).filter(|from| Some(*from) != name));
    plan.dependencies.extend(names().map(|name| Dependency::ConsulService(name.into())));

    let is_from_this_list = datacenter == list.datacenter.remote();
    // The list lacks the tags of hidden instances too, so a name without the tags of `-import-tag` is as unseen.
    let is_unseen =
        |name: &&str| rules.name_filter(name).is_none() && !(is_from_this_list && rules.is_kept_by(name, &list.names));
    let unseen: Vec<_> = names().filter(is_unseen).map(CompactString::from).collect();
    if !unseen.is_empty() || inputs.hold == Hold::On {
        follow_recorded(import, inputs, plan);
    }
    if unseen.is_empty() {
        return remove(import, cause(names(), inputs), inputs, plan);
    }
    // Consul lacks the name of a Service without pods. Its import could never come back, since exports are not imported.
    let own_name = name.filter(|name| rules.service_for(name) == service && is_unseen(name));
    match own_name.map(|name| (name, inputs.exported(name, datacenter))) {
        None | Some((_, Exported::No)) => {}
        Some((_, Exported::Unknown)) => return plan.may_go(),
        // `-import-endpoints` has been switched off, so nothing would keep its endpoints current.
        Some((name, _)) if plan.source().is_none() && import.shape.source.is_some() => {
            return plan_alias(import, Shape::alias(target(name, rules, &list.datacenter)), inputs, plan);
        }
        Some(_) => return,
    }
    if waits_for_endpoints(is_from_this_list, inputs, plan) {
        return;
    }

    let Some(answers) = deletion_checks.of(service, import, datacenter, &list.datacenter) else {
        plan.may_go();
        plan.verdict = Verdict::Ask(deletion_checks.question(service, import, datacenter, unseen).into());
        return;
    };
    match (Evidence::of_all(answers.iter().map(DeletionAnswer::evidence)), answers.into_iter().max()) {
        (Evidence::Gone, _) => remove(import, cause(names(), inputs), inputs, plan),
        (Evidence::Present, _) if is_from_this_list => {
            plan.fate = Fate::Unknown;
            plan.verdict = Verdict::Wait;
        }
        (_, answer) => {
            let (reason, diagnosis) = answer.unwrap_or(DeletionAnswer::Unverifiable).explain(datacenter);
            // One cause, one report.
            plan.conditions.retain(|condition| condition.reason != reason || reason == Reason::Degraded);
            plan.report(&Subject::Import(key.clone()), reason, diagnosis);
            plan.fate = Fate::Unknown;
        }
    }
}

fn remove(import: &Import, cause: Cause, inputs: Inputs, plan: &mut Plan) {
    plan.fate = Fate::Goes(cause);
    if inputs.hold == Hold::Off {
        plan.conditions.retain(|condition| condition.subject != Subject::Import(inputs.service.clone()));
        plan.steps.push(Step::Remove(import.clone()));
        plan.remove_slices(inputs.stored_slices());
    }
}

/// `names` are the Consul names that the import may stand for.
fn cause<'a>(mut names: impl Iterator<Item = &'a str>, inputs: Inputs) -> Cause {
    let Inputs { list, rules, .. } = inputs;
    match names.find_map(|name| Some(translate(name, list.names.get(name)?, rules, &list.datacenter))) {
        Some(Eligibility::Filtered(rule)) => Cause::Excluded(rule),
        Some(_) => Cause::Excluded(RENAMED.into()),
        None => Cause::Missing,
    }
}

/// For as long as an import with endpoints stays, they follow the instances of the service that it records.
pub fn follow_recorded(import: &Import, inputs: Inputs, plan: &mut Plan) {
    let Some(recorded) = &import.shape.source else { return };
    if let Some(name) = name_of(&inputs.service.name, import, inputs.rules)
        && (inputs.rules.endpoints || inputs.hold == Hold::On)
    {
        plan_endpoints(&ServiceRef { name: name.into(), ..recorded.clone() }, Some(import), inputs, plan);
    }
}

/// Whether the removal has to wait for the steps that `follow_recorded` has planned, or for a reply that agrees.
fn waits_for_endpoints(is_from_this_list: bool, inputs: Inputs, plan: &mut Plan) -> bool {
    let Some(source) = plan.source().cloned() else { return false };
    let is_untagged = is_from_this_list && inputs.list.names.contains_key(&source.name);
    if !plan.steps.is_empty() || plan.verdict == Verdict::Unsynced {
        if is_untagged {
            plan.may_go();
        }
        return true;
    }
    let Some(health) = inputs.health.known.get(&source) else { return false };
    if is_from_this_list && !is_untagged && !health.members.is_empty() {
        plan.may_go();
        plan.verdict = Verdict::Wait;
        return true;
    }
    let is_in_doubt =
        health.coverage.is_partial() || health.members.is_empty() && health.coverage == Coverage::Restored;
    if is_in_doubt && !matches!(plan.fate, Fate::Goes(_)) {
        plan.fate = Fate::Unknown;
    }
    is_in_doubt
}
