//! Runs the checks in order, and prints them.

use std::process::ExitCode;

use serde::Serialize;
use tokio::time::{Instant, timeout_at};

use super::{
    connection, consul,
    finding::{Finding, Grade},
    kubernetes,
    outcome::Outcome,
    rights, traffic,
};
use crate::{
    cli::{
        commands::{
            context::Context,
            terminal,
            terminal::{DIM, GREEN, RED, YELLOW, paint, progress},
        },
        failure::Failure,
    },
    display::printable,
};

const BEFORE_ACL_COMMANDS: &str = "These allow the login. Run them in the auth method's datacenter, with a token that \
may write ACLs.\nFor a method of the type jwt, write the selector with that method's own claim mappings.";

#[derive(Serialize)]
struct Check {
    name: &'static str,
    #[serde(flatten)]
    finding: Finding,
}

#[derive(Serialize)]
struct Report {
    checks: Vec<Check>,
    coredns: Option<String>,
    acl_commands: Vec<String>,
    #[serde(skip)]
    deadline: Instant,
}

impl Report {
    /// Runs a check unless one that it needs has failed or been skipped for that reason.
    async fn check(&mut self, name: &'static str, needs: &[&str], examine: impl Future<Output = Finding>) {
        let failed =
            |check: &Check| (check.finding.status == Grade::Fail).then_some(check.name).or(check.finding.blocked_by);
        let finding =
            if let Some(failed) = self.checks.iter().filter(|check| needs.contains(&check.name)).find_map(failed) {
                Finding::blocked(failed)
            } else {
                progress(&format!("Checking {name}"));
                timeout_at(self.deadline, examine)
                    .await
                    .unwrap_or_else(|_| Finding::fail("no answer in time", "raise -timeout"))
            };
        self.checks.push(Check { name, finding });
    }

    fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for Check { name, finding } in &self.checks {
            let colour = match finding.status {
                Grade::Ok => GREEN,
                Grade::Warn => YELLOW,
                Grade::Fail => RED,
                Grade::Skip => DIM,
            };
            lines.push(format!(
                "{}  {name:17}  {}",
                paint(&format!("{:4}", finding.status), colour),
                printable(&finding.detail)
            ));
            let fix = finding.fix.iter().flat_map(|fix| fix.lines()).enumerate();
            lines.extend(fix.map(|(number, line)| {
                format!("{:25}{}{}", "", if number == 0 { "fix: " } else { "  " }, printable(line))
            }));
        }
        if let Some(block) = &self.coredns {
            lines
                .push(format!("\nImports resolve once CoreDNS has this block, with the servers' DNS port:\n\n{block}"));
        }
        if !self.acl_commands.is_empty() {
            lines.push(format!("\n{BEFORE_ACL_COMMANDS}\n"));
            let commands = self.acl_commands.iter().flat_map(|command| command.lines());
            lines.extend(commands.map(|line| printable(line).into_owned()));
        }
        lines
    }
}

pub async fn doctor(context: &Context) -> Result<ExitCode, Failure> {
    let (deadline, mut acl_commands) = (Instant::now() + context.timeout, Vec::new());
    let mut report = Report { checks: Vec::new(), coredns: None, acl_commands: Vec::new(), deadline };
    report.check("discovery", &[], connection::discovery(context)).await;
    report.check("tcp", &["discovery"], connection::tcp(context)).await;
    report.check("tls", &["tcp"], async { connection::tls(context) }).await;
    report.check("leader", &["tls"], async { connection::leader(context) }).await;
    report.check("grpc", &["leader"], connection::grpc(context)).await;
    report.check("token", &["leader"], consul::token(context, &mut acl_commands)).await;
    report.acl_commands = acl_commands;
    report.check("consul-rights", &["token"], Box::pin(rights::rights(context))).await;
    report.check("datacenters", &["consul-rights"], Box::pin(rights::other_datacenters(context))).await;
    report.check("kubernetes", &[], kubernetes::api_server(context)).await;
    report.check("kubernetes-rights", &["kubernetes"], kubernetes::rights(context)).await;
    report.check("owner", &["token"], Box::pin(consul::owner(context))).await;
    report.check("node", &["token"], consul::node(context)).await;
    report.check("agents", &["token"], Box::pin(consul::agents(context))).await;
    let (outcome, both_sides) = (Outcome::new(context), ["consul-rights", "kubernetes-rights", "owner"]);
    report.check("filters", &both_sides, outcome.filters()).await;
    report.check("removals", &both_sides, Box::pin(outcome.removals())).await;
    report.check("stranded", &["token"], Box::pin(outcome.stranded())).await;
    report.check("heartbeat", &["token"], Box::pin(traffic::heartbeat(context))).await;
    report.check("drain", &["token"], Box::pin(traffic::drain(context))).await;
    report.check("gates", &["kubernetes-rights"], Box::pin(traffic::gates(context))).await;
    let aliases = context.settings.imports.as_ref().filter(|imports| !imports.rules.endpoints);
    report.coredns = aliases.map(|imports| connection::coredns_block(context, &imports.rules.domain));
    terminal::print(context.output, &report, || report.lines());
    Ok(ExitCode::from(u8::from(report.checks.iter().any(|check| check.finding.status == Grade::Fail))))
}
