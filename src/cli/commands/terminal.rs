//! Printing for people and for programs. Colour and progress appear on a terminal only.

use std::{
    io,
    io::{IsTerminal, Write},
};

use anstyle::{AnsiColor, Style};
use serde::Serialize;

use crate::{
    cli::config::Output,
    display::{is_unprintable, printable},
    status::{Action, Change, Condition, Side},
};

pub const RED: Style = AnsiColor::Red.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
const CYAN: Style = AnsiColor::Cyan.on_default();
pub const DIM: Style = Style::new().dimmed();

/// `print` takes the colour out again where it is not wanted.
pub fn paint(text: &str, style: Style) -> String {
    format!("{style}{text}{style:#}")
}

/// Replaces the last progress line. An empty one clears it.
pub fn progress(what: &str) {
    if io::stderr().is_terminal() {
        write!(io::stderr(), "\r\x1b[K{what}").ok();
    }
}

/// JSON need not escape all that a terminal acts on.
fn pretty(json: &impl Serialize) -> String {
    let text = serde_json::to_string_pretty(json).unwrap_or_default();
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c != '\n' && is_unprintable(c) {
            escaped.extend([format!("\\u{:04x}", u32::from(c))]);
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// A closed pipe, as with `| head`, is no failure.
pub fn print(output: Output, json: &impl Serialize, lines: impl FnOnce() -> Vec<String>) {
    progress("");
    match output {
        Output::Json => writeln!(io::stdout(), "{}", pretty(json)).ok(),
        Output::Text => writeln!(anstream::stdout(), "{}", lines().join("\n")).ok(),
    };
}

/// The changes under a heading for each side, followed by an empty line.
pub fn diff(changes: &[Change]) -> Vec<String> {
    let mut lines = Vec::new();
    for (side, title) in [(Side::Consul, "In Consul:"), (Side::Kubernetes, "In Kubernetes:")] {
        let entries: Vec<_> = changes.iter().filter(|change| change.side == side).flat_map(change_lines).collect();
        if !entries.is_empty() {
            lines.extend([title.to_owned()].into_iter().chain(entries).chain([String::new()]));
        }
    }
    lines
}

fn change_lines(change: &Change) -> Vec<String> {
    let sign = match change.action {
        Action::Create => paint("+", GREEN),
        Action::Update => paint("~", YELLOW),
        Action::Move => paint(">", CYAN),
        Action::Remove => paint("-", RED),
    };
    let mut lines = vec![format!("  {sign} {}  {}", printable(&change.id), printable(&change.detail))];
    // The fields of a new instance would bury the rest. The JSON has them.
    if change.action != Action::Create {
        let shown = |value: &Option<String>| value.as_ref().map_or("(none)".to_owned(), |value| format!("{value:?}"));
        let fields = change.fields.iter();
        lines.extend(
            fields.map(|field| {
                format!("      {}: {} -> {}", printable(&field.name), shown(&field.from), shown(&field.to))
            }),
        );
    }
    lines
}

/// The problems under a heading, followed by an empty line.
pub fn problem_lines(problems: &[Condition]) -> Vec<String> {
    if problems.is_empty() {
        return Vec::new();
    }
    let line = |problem: &Condition| format!("  {} {}", paint("!", YELLOW), printable(&problem.to_string()));
    ["Problems:".to_owned()].into_iter().chain(problems.iter().map(line)).chain([String::new()]).collect()
}
