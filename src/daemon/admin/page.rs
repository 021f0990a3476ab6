//! The status as one self-contained page. All text goes through `escape`.

use strum::VariantArray;

use super::report::Report;
use crate::{
    display,
    status::{Condition, Reason},
    to_consul::gates::GATE,
};

/// The JSON has all of them.
const SHOWN_ROWS: usize = 200;

fn escape(text: &str) -> String {
    display::printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn element(name: &str, text: &str) -> String {
    format!("<{name}>{}</{name}>", escape(text))
}

fn section<const N: usize>(title: &str, heads: [&str; N], rows: impl ExactSizeIterator<Item = [String; N]>) -> String {
    let more = rows.len().saturating_sub(SHOWN_ROWS);
    let more = if more > 0 {
        format!("<p>And {more} more, which /status gives to curl as JSON.</p>\n")
    } else {
        String::new()
    };
    let row = |cells: String| format!("<tr>{cells}</tr>\n");
    let body: String =
        rows.take(SHOWN_ROWS).map(|cells| row(cells.map(|cell| element("td", &cell)).concat())).collect();
    if body.is_empty() {
        return element("h2", title) + "<p>None.</p>\n";
    }
    format!(
        "{}<div class=rows><table>{}{body}</table></div>\n{more}",
        element("h2", title),
        row(heads.map(|head| element("th", head)).concat())
    )
}

/// What keeps something from happening on purpose, and so explains most surprises.
fn notes(status: &Report) -> impl Iterator<Item = String> {
    let is_holding = status.problems.iter().any(|problem| problem.reason == Reason::Held);
    let holds =
        is_holding.then(|| ("Removals are held.", "Problems below says which, and how to end that.".to_owned()));
    let drain = status.drain.iter().map(|drain| ("Draining.", format!("{drain}.")));
    let gates = status.counts.waiting_gates.filter(|count| *count > 0).map(|count| {
        ("Gates are shut.", format!("Pods that wait for Consul: {count}. Their condition {GATE} says why."))
    });
    let failed_over = status.sources.iter().filter(|one| !one.preferred).count();
    let sources = (failed_over > 0).then(|| {
        ("Failover.", format!("Imports that their first source does not serve: {failed_over}. See Sources below."))
    });
    let notes = holds.into_iter().chain(drain).chain(gates).chain(sources);
    notes.map(|(title, text)| format!("<p class=note><b>{title}</b> {}</p>\n", escape(&text)))
}

/// Such as `Problems (3): 2 invalid, 1 taken`.
fn problems_title(problems: &[Condition]) -> String {
    let counts = Reason::VARIANTS.iter().filter_map(|reason| {
        let count = problems.iter().filter(|problem| problem.reason == *reason).count();
        (count > 0).then(|| format!("{count} {reason}"))
    });
    let counts = counts.collect::<Vec<_>>().join(", ");
    format!("Problems ({}){}{counts}", problems.len(), if problems.is_empty() { "" } else { ": " })
}

pub fn render(status: &Report) -> String {
    let role = match (&status.leader.holder, status.leader.leading) {
        (None, true) => "This replica writes, without an election.".to_owned(),
        (Some(holder), true) => format!("This replica leads, as {holder}."),
        (Some(holder), false) => format!("This replica stands by, and {holder} leads."),
        (None, false) => "No leader is known yet.".to_owned(),
    };
    let if_on = |count: Option<usize>, noun| {
        count.map(|count| format!(", {}", display::count(count, noun))).unwrap_or_default()
    };
    let counts = format!(
        "{} watched, {} exported, {}{}{}.",
        display::count(status.counts.services, "Service"),
        display::count(status.counts.instances, "instance"),
        display::count(status.counts.imports, "import"),
        if_on(status.counts.declared_imports, "declared import"),
        if_on(status.counts.endpoints, "imported endpoint"),
    );
    let servers = status.servers.iter().map(|server| {
        let name = server.name.clone().unwrap_or_default();
        [server.address.to_string(), name, server.source.to_string(), server.state.to_string(), server.detail.clone()]
    });
    let problems =
        status.problems.iter().map(|p| [p.subject.to_string(), p.reason.to_string(), p.diagnosis.to_string()]);
    let changes = status.changes.iter().map(|recent| {
        let (time, change) = (recent.at.strftime("%F %T").to_string(), &recent.change);
        [time, change.side.to_string(), change.action.to_string(), change.id.to_string(), change.detail.clone()]
    });
    let heartbeats = status.heartbeats.as_ref().map(|beats| {
        let rows = beats.iter().map(|beat| {
            let state = if beat.alive { "alive" } else { "silent" };
            [beat.node.clone(), beat.tag.to_string(), state.into(), format!("{} s", beat.seconds)]
        });
        section("Heartbeats", ["Node", "Tag", "State", "May be silent for"], rows)
    });
    let sources = status.sources.iter().map(|one| {
        let serving = if one.serving.is_empty() { "nothing".into() } else { one.serving.join(", ") };
        [one.service.clone(), serving, if one.preferred { "yes" } else { "no" }.into()]
    });
    let sources =
        (sources.len() > 0).then(|| section("Sources", ["Service", "Served by", "Its first source"], sources));
    let to_the_leader = status.leader.command.iter().map(|command| {
        let command = element("code", command);
        format!("<p class=note>Changes, sources and the problems of Services are on the leader's page: {command}</p>\n")
    });
    let (class, readiness) = if status.ready { ("good", "Ready.") } else { ("bad", "Not ready.") };
    [
        format!(
            "<!doctype html>\n<html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>\
             <meta http-equiv=refresh content=10><title>catalog-sync</title><style>{}</style>\n\
             <h1>catalog-sync <small>{}</small></h1>\n<p><b class={class}>{readiness}</b> {}</p>\n",
            include_str!("page.css"),
            status.version,
            escape(&role),
        ),
        status.missing.iter().map(|what| element("p", what)).collect(),
        to_the_leader.chain(notes(status)).collect(),
        element("p", &counts),
        section(&problems_title(&status.problems), ["Subject", "Reason", "Message"], problems),
        sources.unwrap_or_default(),
        section("Consul servers", ["Address", "Name", "Source", "State", "Detail"], servers),
        element("p", &format!("gRPC: {}.", status.grpc)),
        heartbeats.unwrap_or_default(),
        section("Latest changes", ["Time (UTC)", "Written to", "Action", "Object", "Detail"], changes),
    ]
    .concat()
}
