//! The commands, and reading one from the arguments and the environment.

use std::time::Duration;

use clap::{Arg, ArgAction, Args, CommandFactory, FromArgMatches, Parser, ValueEnum, error::ErrorKind};

use super::{
    flags::{Flags, VARIABLES},
    go_style, values,
};
use crate::input;

/// Keeps Kubernetes Services and the Consul catalog in step, both ways.
///
/// Flags take one dash or two, and their value after = or a space. A switch is -flag or -flag=false.
#[derive(Parser)]
#[command(name = "catalog-sync", version, propagate_version = true, args_override_self = true)]
pub enum Cli {
    /// Sync until stopped
    SyncCatalog {
        #[command(flatten)]
        flags: Flags,
        /// Remove the node's exports and exit, as in consul-k8s
        #[arg(long, help_heading = "Purge")]
        purge_k8s_services_from_node: bool,
        /// Purge only instances that match this Consul filter
        #[arg(long, value_name = "EXPRESSION", help_heading = "Purge")]
        filter: Option<String>,
        /// How long the purge keeps trying
        #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = values::duration, help_heading = "Purge")]
        timeout: Duration,
    },
    /// Show what a sync would change, or what callers of one name get and why
    #[command(
        after_help = "Exit status: 0, or 1 on failure, 2 for a wrong flag, 3 with -detailed-exitcode if anything differs."
    )]
    Plan {
        /// What callers get for this name, such as shop/web, web, web.service.consul or web.shop.svc
        subject: Option<String>,
        /// Exit with 3 if anything differs
        #[arg(long)]
        detailed_exitcode: bool,
        #[command(flatten)]
        run: Run,
    },
    /// Check every connection and right that a sync needs
    #[command(after_help = "Exit status: 0, or 1 if a check fails, 2 for a wrong flag.")]
    Doctor {
        #[command(flatten)]
        run: Run,
    },
    /// Remove what this installation owns, on the sides that -to-consul and -to-k8s leave on
    #[command(after_help = "Exit status: 0, or 1 on failure or if the answer is no, 2 for a wrong flag.")]
    Purge {
        /// Don't ask
        #[arg(long)]
        yes: bool,
        /// Remove only what -removal-limit holds under these flags, while the sync runs
        #[arg(long)]
        held: bool,
        /// Remove only instances that match this Consul filter, and no imports
        #[arg(long, value_name = "EXPRESSION")]
        filter: Option<String>,
        /// First scale this Deployment, in the Lease's namespace, to zero
        #[arg(long, value_name = "NAME", value_parser = values::dns_name)]
        stop_deployment: Option<String>,
        #[command(flatten)]
        run: Run,
    },
    /// Make this installation's instances give way wherever a better one passes, and wait until they have
    #[command(after_help = "Exit status: 0, also if some still serve, or 1 on failure, 2 for a wrong flag.")]
    Drain {
        #[command(flatten)]
        run: Run,
    },
    /// End a drain, and wait until the instances serve again
    #[command(after_help = "Exit status: 0, or 1 on failure, 2 for a wrong flag.")]
    Undrain {
        #[command(flatten)]
        run: Run,
    },
    /// Make clusters whose heartbeat stops give way, until stopped. It needs no Kubernetes
    Watchdog {
        #[command(flatten)]
        flags: Flags,
    },
    /// Print a completion script for a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Output {
    Text,
    Json,
}

/// What the commands that run once have in common.
#[derive(Args)]
pub struct Run {
    /// How to print the result
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub output: Output,
    /// How long to keep trying
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = values::duration)]
    pub timeout: Duration,
    #[command(flatten)]
    pub flags: Flags,
}

pub enum Refusal {
    /// Help or the version was asked for, or nothing at all.
    Show(clap::Error),
    Wrong(String),
}

/// Makes switches behave as in Go, and names each flag's variables in its help.
fn in_go_style(arg: Arg) -> Arg {
    let variables = VARIABLES.iter().find(|(flag, _)| arg.get_long() == Some(flag));
    let help = variables.zip(arg.get_help()).map(|((_, names), help)| format!("{help} [env: {}]", names.join(", ")));
    let arg = if let Some(help) = help { arg.help(help) } else { arg };
    if !matches!(arg.get_action(), ArgAction::SetTrue) {
        return arg;
    }
    let arg =
        if arg.get_default_values().is_empty() { arg.default_value("false").hide_default_value(true) } else { arg };
    let arg = arg.action(ArgAction::Set).num_args(0..=1).require_equals(true).default_missing_value("true");
    arg.value_name("BOOL").value_parser(values::boolean)
}

pub fn command() -> clap::Command {
    Cli::command().mut_subcommands(|command| command.mut_args(in_go_style))
}

/// `arguments` come without the program's name.
pub fn parse(arguments: &[String], variable: impl Fn(&str) -> Option<String>) -> Result<Cli, Refusal> {
    let command = command();
    let mut line = vec![command.get_name().to_owned()];
    let mut from_variables = Vec::new();
    if let Some((first, rest)) = arguments.split_first() {
        let first = input::trim(first).to_ascii_lowercase();
        if let Some(subcommand) = command.find_subcommand(&first) {
            let given = go_style::normalise(subcommand, rest).map_err(Refusal::Wrong)?;
            if subcommand.get_arguments().any(|arg| arg.get_long() == Some("addresses")) {
                from_variables = variables_for(&given, variable);
            }
            line.push(first);
            line.extend(from_variables.iter().map(|(flag, _, value)| format!("--{flag}={value}")).chain(given));
        } else {
            match first.trim_start_matches('-') {
                "version" | "v" => line.push("--version".into()),
                "help" | "h" => line.extend(["help".to_owned()].into_iter().chain(rest.iter().take(1).cloned())),
                _ if first.starts_with('-') => {
                    return Err(Refusal::Wrong("a command comes first, as in: catalog-sync sync-catalog -help".into()));
                }
                _ => line.push(first),
            }
        }
    }
    let parsed = command.try_get_matches_from(line).and_then(|matches| Cli::from_arg_matches(&matches));
    parsed.map_err(|error| match error.kind() {
        ErrorKind::DisplayHelp | ErrorKind::DisplayVersion | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            Refusal::Show(error)
        }
        _ => Refusal::Wrong(go_style::one_line(&error, |flag| {
            from_variables.iter().find(|found| found.0 == flag).map(|found| found.1)
        })),
    })
}

/// The flag, the variable and its value, for each flag that is not given and has a variable set.
fn variables_for(
    given: &[String],
    variable: impl Fn(&str) -> Option<String>,
) -> Vec<(&'static str, &'static str, String)> {
    let is_given = |flag: &str| given.iter().any(|argument| argument.starts_with(&format!("--{flag}=")));
    let value =
        |name: &str| variable(name).map(|value| input::trim(&value).to_owned()).filter(|value| !value.is_empty());
    // A stray CONSUL_HTTP_TOKEN in a shell must not beat a token file that was asked for.
    let token_file_is_named = is_given("token-file") || value("CONSUL_ACL_TOKEN_FILE").is_some();
    let usable = |name: &&&str| **name != "CONSUL_HTTP_TOKEN" || !token_file_is_named;
    let unset = VARIABLES.iter().filter(|(flag, _)| !is_given(flag));
    unset
        .filter_map(|(flag, names)| names.iter().filter(usable).find_map(|name| Some((*flag, *name, value(name)?))))
        .collect()
}
