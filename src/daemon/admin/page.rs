//! The status as one self-contained page. All text goes through `escape`.

use super::report::Report;
use crate::display;

const SHOWN_PROBLEMS: usize = 200;

fn escape(text: &str) -> String {
    display::printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn element(name: &str, text: &str) -> String {
    format!("<{name}>{}</{name}>", escape(text))
}

fn section<const N: usize>(title: &str, heads: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let row = |cells: String| format!("<tr>{cells}</tr>\n");
    let body: String = rows.map(|cells| row(cells.map(|cell| element("td", &cell)).concat())).collect();
    if body.is_empty() {
        return element("h2", title) + "<p>None.</p>\n";
    }
    format!("{}<table>{}{body}</table>\n", element("h2", title), row(heads.map(|head| element("th", head)).concat()))
}

pub fn render(status: &Report) -> String {
    let role = match (&status.leader.holder, status.leader.leading) {
        (None, true) => "This replica writes, without an election.".to_owned(),
        (Some(holder), true) => format!("This replica leads, as {holder}."),
        (Some(holder), false) => format!("This replica stands by. The last leader it saw is {holder}."),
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
    let problems = status
        .problems
        .iter()
        .take(SHOWN_PROBLEMS)
        .map(|p| [p.subject.to_string(), p.reason.to_string(), p.diagnosis.to_string()]);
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
        status.drain.iter().map(|drain| element("p", &format!("{drain}."))).collect(),
        element("p", &counts),
        status
            .counts
            .waiting_gates
            .map(|count| element("p", &format!("Pods that wait at their gate: {count}.")))
            .unwrap_or_default(),
        section(&format!("Problems ({})", status.problems.len()), ["Subject", "Reason", "Message"], problems),
        section("Consul servers", ["Address", "Name", "Source", "State", "Detail"], servers),
        element("p", &format!("gRPC: {}.", status.grpc)),
        heartbeats.unwrap_or_default(),
        section("Latest changes", ["Time (UTC)", "Written to", "Action", "Object", "Detail"], changes),
    ]
    .concat()
}
