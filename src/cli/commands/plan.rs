//! `plan`: what a sync would write, without writing it.

use std::process::ExitCode;

use tokio::time::timeout;

use super::{
    context::Context, explain::explain, export_preview::ExportPreview, import_preview::ImportPreview,
    plan_report::Report, terminal, terminal::progress,
};
use crate::{
    backoff::Retry,
    cli::failure::Failure,
    status::{Action, Diagnosis, Subject},
    to_consul,
    to_consul::{
        Records, claim, find_old_agents, finished_moves, leave, node_conditions, remark_shards, surplus_shards,
    },
    to_k8s,
};

const DIFFERS: u8 = 3;

pub async fn plan(context: &Context, subject: Option<&str>, detailed_exit_code: bool) -> Result<ExitCode, Failure> {
    let late = |_| {
        let missing = context.status.readiness.missing().join("; ");
        Failure::Runtime(Diagnosis::new(format!("no result within -timeout; missing: {missing}")), Retry::MayHelp)
    };
    let outcome = timeout(context.timeout, make_report(context, subject)).await.map_err(late).flatten();
    progress("");
    let mut report = outcome.map_err(|failure| context.with_causes(failure))?;
    report.summarise();
    terminal::print(context.output, &report, || report.lines());
    Ok(ExitCode::from(if detailed_exit_code && !report.changes.is_empty() { DIFFERS } else { 0 }))
}

async fn make_report(context: &Context, subject: Option<&str>) -> Result<Report, Failure> {
    // An unusable kubeconfig is reported before Consul is waited for.
    context.kubernetes().await?;
    progress("Connecting to Consul");
    context.check_flags().await?;
    let (mut exports, mut imports) = (None, None);
    if let Some(config) = &context.settings.exports {
        exports = Some(ExportPreview::read(context, config).await?);
    }
    if let Some(config) = &context.settings.imports {
        imports = Some(ImportPreview::read(context, config, exports.as_ref()).await?);
    }
    progress("Comparing");
    let drain = exports.as_ref().and_then(ExportPreview::drain);
    if let Some(subject) = subject {
        return Ok(Report { drain, ..explain(subject, context, exports.as_ref(), imports.as_ref()).await? });
    }
    let mut report = Report { drain, problems: context.status.conditions.list(), ..Report::default() };
    report.problems.retain(|problem| problem.subject != Subject::ConsulGrpc);
    if let Some(exports) = &exports {
        let config = exports.config();
        report.problems.extend(to_consul::lint(config, &exports.tracker.lock().cluster));
        report.problems.extend(exports.stranded.clone());
        report.problems.extend(find_old_agents(&context.catalog, &config.rules).await.ok().flatten());
        plan_exports(exports, imports.as_mut(), &mut report).await?;
    }
    if let Some(imports) = &imports {
        report.problems.extend(to_k8s::lint(&imports.config.rules, context.catalog.list.get().as_deref()));
        report.problems.extend(context.catalog.node_rights.missing_rule(imports.list.datacenter.remote()).await?);
        for (service, plan) in imports.plan(imports.dry_run().planner.services(&imports.list)).await? {
            report.add_import(&service, plan);
        }
    }
    Ok(report)
}

async fn plan_exports(
    exports: &ExportPreview<'_>,
    mut imports: Option<&mut ImportPreview<'_>>,
    report: &mut Report,
) -> Result<(), Failure> {
    let rules = &exports.config().rules;
    report.problems.extend(exports.owner.condition.clone());
    let verdict = claim(&exports.nodes.store(), rules, &exports.owner);
    match verdict {
        Ok(step) => report.changes.extend(step.map(|step| exports.simulate_node(step))),
        Err(foreign) => {
            report.problems.push(*foreign);
            return Ok(());
        }
    }
    report.problems.extend(exports.naming_conditions());
    let mut records = Records::default();
    for name in exports.names() {
        let (changes, plan) = exports.simulate(&name);
        records.observe(&name, &plan.found);
        if let Some(imports) = imports
            .as_deref_mut()
            .filter(|_| plan.wanted.is_empty() && changes.iter().any(|change| change.action == Action::Remove))
        {
            imports.foresee(&name.name, &changes).await?;
        }
        report.changes.extend(changes);
        report.problems.extend(plan.found.conditions);
    }
    let can_tell_vacancy = exports.nodes.can_tell_vacancy().await?;
    let (tracked, nodes) = (exports.tracker.lock(), exports.nodes.store());
    let record = records.step(tracked.inputs(&nodes));
    let surplus = if can_tell_vacancy { surplus_shards(&nodes, rules) } else { Vec::new() };
    let left =
        finished_moves(&nodes).into_iter().filter_map(|(shard, tag)| leave(shard, &tag, can_tell_vacancy, &nodes));
    let tidying = record.into_iter().chain(remark_shards(&nodes, rules)).chain(surplus).chain(left);
    report.changes.extend(tidying.map(|step| step.change));
    report.problems.extend(node_conditions(&nodes, rules));
    Ok(())
}
