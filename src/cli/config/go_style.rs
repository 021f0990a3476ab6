//! Rewrites a command line in Go's style into the one that clap reads, and clap's errors into one line.

use clap::{
    Arg, ArgAction, Command,
    error::{ContextKind, ErrorKind},
};

use crate::{display, input};

/// Their values may hold a secret, so no error repeats them.
const SENSITIVE: [&str; 3] = ["addresses", "http-auth", "token"];
/// The flags of consul-k8s before 1.0, and their successors.
const RENAMED: [(&str, &str); 5] = [
    ("http-addr", "addresses"),
    ("consul-api-timeout", "api-timeout"),
    ("ca-file", "ca-cert-file"),
    ("client-cert", "client-cert-file"),
    ("client-key", "client-key-file"),
];

/// `arguments` follow the subcommand. Every flag comes out as `--name` or `--name=value`, with its value trimmed.
pub fn normalise(command: &Command, arguments: &[String]) -> Result<Vec<String>, String> {
    let (mut rewritten, mut rest) = (Vec::<String>::new(), arguments.iter().map(|argument| input::trim(argument)));
    let (mut positionals, mut previous) = (command.get_positionals().count(), None::<&Arg>);
    while let Some(argument) = rest.next() {
        let Some(flag) =
            argument.strip_prefix("--").or_else(|| argument.strip_prefix('-')).filter(|flag| !flag.is_empty())
        else {
            if !argument.is_empty() && argument != "--" {
                positionals = positionals.checked_sub(1).ok_or_else(|| stray(argument, previous))?;
                rewritten.push(argument.to_owned());
            }
            continue;
        };
        let (name, inline) = flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
        if name.eq_ignore_ascii_case("ca-path") {
            return Err(
                "there is no flag -ca-path any more; join its certificates into one file for -ca-cert-file".into()
            );
        }
        let name = RENAMED.iter().find(|(old, _)| old.eq_ignore_ascii_case(name)).map_or(name, |(_, new)| new);
        previous =
            command.get_arguments().find(|arg| arg.get_long().is_some_and(|long| long.eq_ignore_ascii_case(name)));
        let Some((arg, long)) = previous.and_then(|arg| Some((arg, arg.get_long()?))) else {
            // clap knows these two, and suggests a flag for any other.
            rewritten.push(if name == "h" { "--help".to_owned() } else { format!("--{name}") });
            continue;
        };
        let value = match inline {
            Some(value) => input::trim(value),
            None if is_switch(arg) => "true",
            None => rest.next().ok_or_else(|| format!("-{long} needs a value; write -{long}=VALUE"))?,
        };
        let prefix = format!("--{long}=");
        if !value.is_empty() || is_switch(arg) || !arg.get_default_values().is_empty() {
            rewritten.push(prefix + value);
        } else if !matches!(arg.get_action(), ArgAction::Append) {
            // An empty value unsets a flag that has no default.
            rewritten.retain(|earlier| !earlier.starts_with(&prefix));
        }
    }
    Ok(rewritten)
}

fn is_switch(arg: &Arg) -> bool {
    arg.is_require_equals_set()
}

fn stray(argument: &str, previous: Option<&Arg>) -> String {
    match previous.and_then(|arg| Some((arg.get_long()?, is_switch(arg)))) {
        Some((long, true)) if input::boolean(argument).is_some() => {
            format!("-{long} takes its value after =; write -{long}={argument}")
        }
        Some((long, _)) => format!("there is a stray argument after -{long}; quote a value that has spaces"),
        None => {
            format!("`{}` is no flag; flags start with a dash", display::printable(&display::excerpt(argument, 40)))
        }
    }
}

/// `from_variable` names the variable that supplied a flag's value, if one did.
pub fn one_line(error: &clap::Error, from_variable: impl Fn(&str) -> Option<&'static str>) -> String {
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let name = |flag: String| flag.trim_start_matches('-').split([' ', '=', '[']).next().unwrap_or_default().to_owned();
    let flag = name(context(ContextKind::InvalidArg));
    let line = match error.kind() {
        ErrorKind::UnknownArgument => match name(context(ContextKind::SuggestedArg)) {
            similar if similar.is_empty() => format!("there is no flag -{flag}; see -help"),
            similar => format!("there is no flag -{flag}; did you mean -{similar}?"),
        },
        ErrorKind::InvalidSubcommand => {
            format!(
                "there is no command `{}`; use sync-catalog, plan, doctor, purge, watchdog or completions",
                context(ContextKind::InvalidSubcommand)
            )
        }
        ErrorKind::ValueValidation | ErrorKind::InvalidValue => {
            let fix = std::error::Error::source(error)
                .map_or_else(|| format!("write one of {}", context(ContextKind::ValidValue)), ToString::to_string);
            let named =
                from_variable(&flag).map_or_else(|| format!("-{flag}"), |variable| format!("{variable} (-{flag})"));
            if SENSITIVE.contains(&flag.as_str()) {
                format!("{named}: {fix}")
            } else {
                format!("{named} can't be `{}`: {fix}", display::excerpt(&context(ContextKind::InvalidValue), 80))
            }
        }
        _ => display::excerpt(
            error.to_string().trim_start_matches("error: ").split("\n\n").next().unwrap_or_default(),
            300,
        ),
    };
    display::printable(&line).into_owned()
}
