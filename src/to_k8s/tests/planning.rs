//! Tables and a property of what is planned for one Service.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use proptest::{collection::vec, prelude::*, sample::select};

use crate::{
    catalog::{Datacenter, HealthStore, Listed, NodeStore},
    consul::{ListedName, ServiceList},
    fixtures::settings,
    invariants::seeded,
    kubernetes::{Store, Update},
    object_key::ObjectKey,
    reconcile::Hold,
    to_k8s::{
        config::Rules,
        deletion::DeletionChecks,
        plan::{Clock, Inputs, Plan, Refusals, Step, Verdict},
        resources::{Import, ServiceOwner, Shape},
        translate::names_for,
    },
};

fn rules(flags: &[&str]) -> Rules {
    settings(flags).imports.unwrap().rules
}

/// Each entry is a name and its tags, with spaces between them.
fn list(entries: &[&str]) -> ServiceList {
    let mut list = ServiceList::new();
    for mut words in entries.iter().map(|entry| entry.split(' ')) {
        let name = words.next().unwrap();
        list.entry(name.to_lowercase().into())
            .or_default()
            .push(ListedName { name: name.into(), tags: words.map(Into::into).collect() });
    }
    list
}

fn ours(target: &str) -> ServiceOwner {
    let shape = Shape::alias(target.into());
    ServiceOwner::Ours(Import { shape, uid: "1".into(), version: "1".into(), terminating: false }.into())
}

fn plan(service: &str, service_owner: Option<&ServiceOwner>, list: &ServiceList, rules: &Rules) -> Plan {
    let (service, mut services) = (&ObjectKey::new("default", service), Store::default());
    let objects = service_owner.map(|service_owner| (service.clone(), service_owner.clone())).into_iter().collect();
    services.apply(&None, Update::Listed { objects, except: [].into() });
    crate::to_k8s::plan::plan(Inputs {
        service,
        services: &services,
        slices: &Store::default(),
        other_slices: &Store::default(),
        installations: &BTreeMap::new(),
        list: &Listed { datacenter: Datacenter::Own, names: list.clone() },
        health: &HealthStore::default(),
        deletion_checks: &DeletionChecks::default(),
        refusals: &Refusals { needs_leading_letter: true, ..Refusals::default() },
        rules,
        exports: None,
        nodes: &NodeStore::default(),
        clock: Clock::Eventually,
        renamed: &HashMap::new(),
        hold: Hold::Off,
        is_withdrawn: false,
    })
}

fn word(plan: &Plan) -> String {
    match (&plan.steps[..], &plan.verdict, &plan.conditions[..]) {
        ([step], ..) => step.action().to_string(),
        ([], Verdict::Ask(question), []) => format!("ask about {}", question.names.join(" ")),
        ([], Verdict::Done, [condition]) => condition.reason.to_string(),
        ([], Verdict::Done, []) => "nothing".into(),
        _ => format!("{plan:?}"),
    }
}

#[test]
fn each_name_gets_the_right_verdict() {
    let (db, servers) = (ours("db.service.consul"), ours("consul.service.consul"));
    let table = [
        ("", "DB", "db", None, "create"),
        ("", "db", "db", Some(&db), "nothing"),
        ("", "db", "db", Some(&ServiceOwner::Foreign), "taken"),
        ("", "other", "db", Some(&ServiceOwner::Foreign), "nothing"),
        ("", "db k8s", "db", None, "nothing"),
        ("", "db k8s", "db", Some(&db), "nothing"),
        ("", "other", "db", Some(&db), "ask about db"),
        ("", "consul", "consul", None, "nothing"),
        ("", "consul", "consul", Some(&servers), "nothing"),
        ("-import-allow=con*", "consul", "consul", None, "nothing"),
        ("-import-allow=Consul", "consul", "consul", None, "create"),
        ("-k8s-service-prefix=c-", "consul", "c-consul", None, "create"),
        ("-consul-domain=dc.corp", "corp", "corp", None, "nothing"),
        ("", "a_b", "a_b", None, "invalid"),
        ("", "a.b", "a.b", None, "invalid"),
        ("", "3scale", "3scale", None, "invalid"),
        ("-k8s-service-prefix=c-", "3scale", "c-3scale", None, "create"),
        ("-k8s-service-prefix=c-", "db", "db", Some(&db), "remove"),
        ("-k8s-service-prefix=c-", "other", "db", Some(&db), "ask about db"),
        ("", "db", "c-db", Some(&db), "ask about c-db"),
        ("-consul-domain=corp.", "db", "db", Some(&db), "update"),
        ("-import-deny=D*", "db", "db", Some(&db), "remove"),
        ("-import-deny=d*", "other", "db", Some(&db), "remove"),
        ("-import-deny=*_*", "a_b", "a_b", None, "nothing"),
        ("-import-allow=web*", "db", "db", None, "nothing"),
        ("-import-tag=public", "db public", "db", None, "create"),
        ("-import-tag=public", "db private", "db", Some(&db), "ask about db"),
        ("-import-tag=public", "db k8s", "db", Some(&db), "nothing"),
    ];
    for (flag, listed, service, service_owner, expected) in table {
        assert_eq!(
            word(&plan(service, service_owner, &list(&[listed]), &rules(&[flag]))),
            expected,
            "{flag} {listed} {service}"
        );
    }
}

#[test]
fn deny_beats_allow() {
    let rules = rules(&["-import-allow=*", "-import-deny=*-sidecar-proxy"]);
    assert_eq!(word(&plan("a-sidecar-proxy", None, &list(&["a-sidecar-proxy"]), &rules)), "nothing");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_second_plan_is_empty_and_nothing_foreign_is_touched(
        listed in vec(select(&["db", "DB", "web k8s", "c-db", "a_b", "mine"][..]), 0..6),
        held in vec((select(&["db", "web", "c-db", "c-web", "old"][..]), select(&["db.service.consul", "elsewhere"][..])), 0..5),
        flag in select(&["", "-k8s-service-prefix=c-", "-import-deny=db"][..]),
    ) {
        let (rules, list) = (rules(&[flag]), list(&listed));
        let mut occupants: BTreeMap<compact_str::CompactString, _> = held.iter().map(|(name, target)| ((*name).into(), ours(target))).collect();
        occupants.insert("mine".into(), ServiceOwner::Foreign);
        let services: BTreeSet<_> = list.keys().map(|name| rules.service_for(name)).chain(occupants.keys().cloned()).collect();
        for service in &services {
            let plan = plan(service, occupants.get(service), &list, &rules);
            match (plan.steps.first(), plan.verdict) {
                (Some(Step::Create(shape) | Step::Reshape(_, shape)), _) => {
                    occupants.insert(service.clone(), ours(shape.external_name.as_ref().unwrap()))
                }
                (Some(_), _) | (_, Verdict::Ask(_)) => occupants.remove(service),
                (None, _) => None,
            };
        }
        prop_assert_eq!(occupants.get("mine"), Some(&ServiceOwner::Foreign));
        for service in &services {
            let plan = plan(service, occupants.get(service), &list, &rules);
prop_assert!(plan.steps.is_empty());
prop_assert_eq!(plan.verdict, Verdict::Done);
        }
    }

    #[test]
    fn a_service_finds_every_name_that_maps_to_it(names in vec("[ab][-._ab]{0,3}", 1..40)) {
        let (rules, list) = (rules(&["-import-endpoints"]), list(&names.iter().map(String::as_str).collect::<Vec<_>>()));
        let service = rules.service_for(&names[0]);
        let found: Vec<_> = names_for(&service, &list, &rules).into_iter().map(|(name, _)| name).collect();
        prop_assert_eq!(found, list.keys().filter(|name| rules.service_for(name) == service).collect::<Vec<_>>());
    }
}
