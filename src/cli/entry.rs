//! From the command line to an exit status.

use std::{env, fmt, io, io::Write, process::ExitCode};

use super::{
    commands,
    commands::{Context, Goal},
    config,
    config::{Cli, Flags, Output, Refusal, Settings},
    failure::Failure,
};
use crate::{
    consul::Consul,
    daemon,
    daemon::Signals,
    display,
    reconcile::RemovalLimit,
    servers::Servers,
    status::{Diagnosis, Status, finish_logging, start_logging},
};

/// Runs the program with this process's arguments and environment.
#[must_use]
pub fn run() -> ExitCode {
    let arguments: Vec<_> = env::args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned()).collect();
    let outcome =
        match config::parse(&arguments, |name| env::var_os(name).map(|value| value.to_string_lossy().into_owned())) {
            Ok(cli) => dispatch(cli),
            Err(Refusal::Wrong(why)) => Err(Failure::Usage(Diagnosis::new(why))),
            Err(Refusal::Show(help)) => {
                help.print().ok();
                Ok(if help.use_stderr() { ExitCode::from(2) } else { ExitCode::SUCCESS })
            }
        };
    let last_words =
        outcome.as_ref().err().map(|failure| format!("catalog-sync: {}\n", display::printable(&failure.to_string())));
    finish_logging(&last_words.unwrap_or_default());
    outcome.unwrap_or_else(|failure| failure.exit_code())
}

fn dispatch(cli: Cli) -> Result<ExitCode, Failure> {
    match cli {
        Cli::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut config::command(), "catalog-sync", &mut script);
            io::stdout().write_all(&script).ok();
            Ok(ExitCode::SUCCESS)
        }
        Cli::SyncCatalog { flags, purge_k8s_services_from_node: false, .. } => {
            connected(flags, true, async |settings, consul, status, signals| {
                daemon::run(settings.into_daemon(), consul, &status, signals).await?;
                Ok(ExitCode::SUCCESS)
            })
        }
        Cli::SyncCatalog { flags, filter, timeout, .. } => {
            let run = config::Run { output: Output::Text, timeout, flags };
            once(run, async |context| commands::purge_node(context, filter.as_deref()).await)
        }
        Cli::Watchdog { flags } => connected(flags, true, async |settings, consul, status, signals| {
            daemon::watchdog(&settings.admin, settings.interval, &consul, &status, signals).await?;
            Ok(ExitCode::SUCCESS)
        }),
        Cli::Plan { subject, detailed_exitcode, run } => {
            once(run, async |context| commands::plan(context, subject.as_deref(), detailed_exitcode).await)
        }
        Cli::Doctor { run } => once(run, commands::doctor),
        Cli::Drain { run } => once(run, async |context| commands::drain(context, Goal::Drained).await),
        Cli::Undrain { run } => once(run, async |context| commands::drain(context, Goal::Undrained).await),
        Cli::Purge { held: true, filter, stop_deployment, .. } if filter.is_some() || stop_deployment.is_some() => Err(
            Failure::Usage(Diagnosis::new("-held goes with neither -filter nor -stop-deployment").with_fix("drop one")),
        ),
        Cli::Purge { yes, held, filter, stop_deployment, mut run } => {
            if held && run.flags.general.removal_limit != RemovalLimit::ALL {
                run.flags.general.removal_limit = commands::STRICTEST;
            }
            let options = commands::Purge { yes, held, filter, stop_deployment };
            once(run, async |context| commands::purge(context, options).await)
        }
    }
}

fn once(
    run: config::Run,
    command: impl AsyncFnOnce(&Context) -> Result<ExitCode, Failure>,
) -> Result<ExitCode, Failure> {
    connected(run.flags, false, async |settings, consul, status, signals| {
        let context = Context::new(settings, consul, status, run.output, run.timeout);
        tokio::select! {
            outcome = command(&context) => outcome,
            () = signals.next() => Err(Failure::permanent("interrupted")),
        }
    })
}

/// Gives `body` a connection to Consul, and logs out after it however it ends.
fn connected(
    flags: Flags,
    is_daemon: bool,
    body: impl AsyncFnOnce(Settings, Consul, Status, &mut Signals) -> Result<ExitCode, Failure>,
) -> Result<ExitCode, Failure> {
    let settings = Settings::new(flags).map_err(|why| Failure::Usage(Diagnosis::new(why)))?;
    let unexpected = |error: &dyn fmt::Display| Failure::permanent(format!("can't start: {error}"));
    // A command's result says what there is to say, so it logs only when asked for details.
    if is_daemon || settings.log.level > tracing::Level::INFO {
        start_logging(settings.log).map_err(|error| unexpected(&error))?;
    }
    // One thread does all but write the log and decode large replies: the work is waiting, and each thread costs memory.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(2).build();
    let runtime = runtime.map_err(|error| unexpected(&error))?;
    let outcome = runtime.block_on(async {
        let mut signals = Signals::new().map_err(|error| unexpected(&error))?;
        let status = Status::new().map_err(|error| unexpected(&error))?;
        let servers = Servers::start(&settings.servers, &status).map_err(Failure::Usage)?;
        let consul = Consul::new(servers.clone(), settings.consul.clone());
        let outcome = Box::pin(body(settings, consul, status, &mut signals)).await;
        servers.close().await;
        outcome
    });
    // A question on the terminal may still wait for its answer.
    runtime.shutdown_background();
    outcome
}
