//! `drain` and `undrain`: set the mark on our node, and wait until the leader has acted on it.
//!
//! The command writes no instance itself. Only a running leader could bring one back when nothing better passes.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::ExitCode,
    slice,
    time::Duration,
};

use compact_str::CompactString;
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::{context::Context, terminal, terminal::progress};
use crate::{
    backoff::Retry,
    catalog::{DrainScope, Purpose, Shard, is_drained_check},
    cli::failure::Failure,
    consul::{Check, Outcome, RejectionKind, SEE_POLICY, ServiceName},
    display,
    failover::read_silent,
    kubernetes::annotation_keys::{DRAIN, GIVE_WAY},
    reconcile::{Better, Decision},
    status::Diagnosis,
    to_consul::{Claim, Config, Rules, begin_drain, drain_mark, end_drain, respect_claim},
};

/// Looking takes at most one part in this many of the time, so that Consul has the rest for the drain.
const LOOK_SHARE: u32 = 2;
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Drained,
    Undrained,
}

/// What a command that has worked prints.
#[derive(Default, Serialize)]
struct Report {
    draining: bool,
    since: Option<String>,
    instances: usize,
    /// Those that give way.
    drained: usize,
    /// After `drain`: the names that still have a passing instance here.
    serving: Vec<Serving>,
    /// After `undrain`: the names that go on draining by their Service's annotation.
    annotated: BTreeSet<String>,
}

#[derive(Serialize)]
struct Serving {
    name: String,
    instances: usize,
    reason: String,
    /// One that no better instance has.
    tag: Option<CompactString>,
}

/// What is left to wait for.
struct Unfinished {
    names: BTreeSet<ServiceName>,
    instances: usize,
}

pub async fn drain(context: &Context, goal: Goal) -> Result<ExitCode, Failure> {
    let Some(config) = &context.settings.exports else {
        return Err(Failure::Usage(
            Diagnosis::new("only exports drain, and -to-consul is false").with_fix("drop that"),
        ));
    };
    let mut is_marked = false;
    let report = context.persist(async || {
        if !is_marked {
            Box::pin(mark(context, config, goal)).await?;
            is_marked = true;
        }
        Box::pin(wait(context, &config.rules, goal)).await
    });
    let report = report.await?;
    terminal::print(context.output, &report, || report.lines());
    Ok(ExitCode::SUCCESS)
}

async fn mark(context: &Context, config: &Config, goal: Goal) -> Result<(), Failure> {
    progress("Connecting to Consul");
    context.check_flags().await?;
    let (rules, nodes, owner) = (&config.rules, &context.catalog.nodes, context.owner(config).await?);
    nodes.load().await?;
    context.other_claims(rules, &owner).await?;
    loop {
        let step = {
            let nodes = nodes.store();
            respect_claim(nodes.record(Shard::BASE), rules, &owner)
                .map_err(|foreign| refused(foreign.into_diagnosis()))?;
            let is_known =
                Claim::on(nodes.record(Shard::BASE), &rules.tag).is_some() || drain_mark(&nodes, rules).is_some();
            if !is_known && nodes.ours().next().is_none() {
                let cause =
                    format!("the node {} has no instance and no claim with the tag {}", rules.node.0, rules.tag);
                return Err(refused(
                    Diagnosis::new(cause).with_fix("run this with the sync's flags, as with-pod-flags does"),
                ));
            }
            match goal {
                Goal::Drained => begin_drain(&nodes, rules, &format!("{:.0}", Timestamp::now())),
                Goal::Undrained => end_drain(&nodes, rules),
            }
        };
        let Some(step) = step else { return Ok(()) };
        match nodes.transact(slice::from_ref(&step.op)).await? {
            Outcome::Applied(indexes) if indexes.iter().all(Option::is_some) => {}
            Outcome::Rejected(rejections) if rejections[0].kind() != RejectionKind::Stale => {
                let why = Diagnosis::new(display::excerpt(&rejections[0].why, 400)).about("Consul refuses the mark");
                return Err(refused(why.with_fix(SEE_POLICY)));
            }
            _ => {
                return Err(Failure::Runtime(Diagnosis::new("another writer keeps changing the node"), Retry::MayHelp));
            }
        }
    }
}

fn refused(why: Diagnosis) -> Failure {
    Failure::Runtime(why, Retry::Useless)
}

/// Fails after a while without progress, so that a time-out has a cause to tell.
async fn wait(context: &Context, rules: &Rules, goal: Goal) -> Result<Report, Failure> {
    let mut last_count = None;
    loop {
        let started = Instant::now();
        context.catalog.nodes.load().await?;
        let (mut report, mut left) = compare(context, rules, goal)?;
        let is_stuck = last_count.replace((left.instances, report.drained)) == Some((left.instances, report.drained));
        // The other instances are read only once the leader has come to rest.
        let is_whole = goal == Goal::Undrained || report.drained == report.instances;
        if left.instances == 0 && !is_whole && is_stuck {
            left = explain(context, &mut report).await?;
        }
        if left.instances == 0 && (is_whole || is_stuck) {
            return Ok(report);
        }
        if is_stuck {
            return Err(Failure::Runtime(left.diagnosis(goal), Retry::MayHelp));
        }
        progress(&format!("{} of {} give way", report.drained, display::count(report.instances, "instance")));
        sleep(SHORTEST_PAUSE.max(started.elapsed() * LOOK_SHARE)).await;
    }
}

/// Finds the instances whose meta is yet to follow the mark.
fn compare(context: &Context, rules: &Rules, goal: Goal) -> Result<(Report, Unfinished), Failure> {
    let nodes = context.catalog.nodes.store();
    let since = drain_mark(&nodes, rules).map(str::to_owned);
    if since.is_some() != (goal == Goal::Drained) {
        return Err(refused(
            Diagnosis::new("somebody has changed the node's mark back meanwhile").with_fix("run this again"),
        ));
    }
    let mut report = Report { draining: since.is_some(), since, ..Report::default() };
    let mut left = Unfinished { names: BTreeSet::new(), instances: 0 };
    for (shard, instance) in nodes.ours() {
        let is_drained = nodes.checks(shard, &instance.key()).iter().any(is_drained_check);
        report.instances += 1;
        report.drained += usize::from(is_drained);
        match (goal, DrainScope::of(&instance.meta)) {
            (Goal::Drained, Some(_)) => {}
            (Goal::Undrained, None) if !is_drained => {}
            (Goal::Undrained, Some(DrainScope::Service)) => {
                report.annotated.insert(instance.service_name().to_string());
            }
            _ => left.add(instance.service_name()),
        }
    }
    Ok((report, left))
}

/// Says why each passing instance serves. Returns those that ought not to.
async fn explain(context: &Context, report: &mut Report) -> Result<Unfinished, Failure> {
    let (catalog, mut passing) = (&context.catalog, BTreeMap::<_, Vec<_>>::new());
    {
        let nodes = catalog.nodes.store();
        for (_, one) in
            nodes.ours().filter(|(shard, one)| nodes.checks(*shard, &one.key()).iter().all(Check::is_passing))
        {
            passing.entry(one.service_name()).or_default().push(one.clone());
        }
    }
    let (health, silent) =
        (catalog.new_health_cache(Purpose::Drains, context.settings.interval), read_silent(&context.consul).await?);
    health.load(passing.keys().map(|name| catalog.service_ref(name))).await?;
    let (health, mut left) = (health.store(), Unfinished { names: BTreeSet::new(), instances: 0 });
    for (name, instances) in &passing {
        let rivals = health.known.get(&catalog.service_ref(name));
        let better = Better::among(rivals.iter().flat_map(|all| &all.members), &silent);
        let mut counts = BTreeMap::<_, usize>::new();
        for instance in instances {
            *counts
                .entry(better.decide(instance, instance.tags.first().map_or("", CompactString::as_str)))
                .or_default() += 1;
        }
        for (decision, instances) in counts {
            let (reason, tag) = match decision {
                Decision::GivesWay => {
                    (0..instances).for_each(|_| left.add(name.clone()));
                    continue;
                }
                _ if rivals.is_none_or(|all| all.coverage.is_partial()) => {
                    ("the token may not read all of its other instances".into(), None)
                }
                Decision::IsLast => ("no other instance passes, apart from silent and draining ones".into(), None),
                Decision::IsLastWithTag(tag) => {
                    (format!("no better instance has the tag `{tag}`; see the annotation {GIVE_WAY}"), Some(tag.into()))
                }
            };
            report.serving.push(Serving { name: name.to_string(), instances, reason, tag });
        }
    }
    Ok(left)
}

impl Unfinished {
    fn add(&mut self, name: ServiceName) {
        self.names.insert(name);
        self.instances += 1;
    }

    fn diagnosis(&self, goal: Goal) -> Diagnosis {
        let names: Vec<_> = self.names.iter().map(ToString::to_string).collect();
        let (mark, change) = match goal {
            Goal::Drained => ("is set, and stays", "give way"),
            Goal::Undrained => ("is gone", "serve again"),
        };
        let (instances, names) = (display::count(self.instances, "instance"), display::excerpt(&names.join(", "), 200));
        Diagnosis::new(format!("the mark {mark}, but the sync has yet to make {instances} {change}: {names}"))
            .with_fix("check that a replica leads, and see its problems")
    }
}

impl Report {
    fn lines(&self) -> Vec<String> {
        let instances = display::count(self.instances, "instance");
        let mut lines = vec![match &self.since {
            Some(since) => {
                format!("Draining since {}: {} of {instances} give way.", display::printable(since), self.drained)
            }
            None => format!("Not draining: {} of {instances} give way.", self.drained),
        }];
        if !self.serving.is_empty() {
            lines.push("\nStill serving here:".into());
        }
        for Serving { name, instances, reason, .. } in &self.serving {
            lines.push(
                display::printable(&format!("  {name} ({}): {reason}", display::count(*instances, "instance"))).into(),
            );
        }
        if !self.annotated.is_empty() {
            lines.push(format!("\nStill draining, by the annotation {DRAIN}:"));
        }
        lines.extend(self.annotated.iter().map(|name| format!("  {}", display::printable(name))));
        lines
    }
}
