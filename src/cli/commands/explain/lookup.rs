//! What callers get when they ask for one name, and how that is printed.

use serde::Serialize;

use crate::{
    cli::commands::terminal::{GREEN, RED, YELLOW, paint},
    consul::FailingCheck,
    display::{self, printable},
    status::Side,
};

/// The JSON has all of them.
const SHOWN_INSTANCES: usize = 30;
const OUTPUT_BYTES: usize = 300;

#[derive(Serialize)]
pub struct Lookup {
    /// Such as `web.service.consul` or `Service shop/web`.
    pub name: String,
    pub side: Side,
    /// Why nothing could be counted, as the rest of a sentence about the name.
    pub unknown: Option<String>,
    pub notes: Vec<String>,
    pub instances: Vec<Found>,
}

/// An instance in Consul, or an endpoint in a slice.
#[derive(Serialize)]
pub struct Found {
    pub answers: bool,
    pub address: String,
    /// Of the instance, or the slice's name.
    pub id: String,
    /// Where it is, and whose.
    pub origin: String,
    /// What else than a check keeps callers from it, or makes it doubtful.
    pub remarks: Vec<String>,
    pub checks: Vec<FailingCheck>,
}

impl Lookup {
    pub fn new(name: String, side: Side) -> Self {
        Self { name, side, unknown: None, notes: Vec::new(), instances: Vec::new() }
    }

    pub fn answering(&self) -> usize {
        self.instances.iter().filter(|one| one.answers).count()
    }

    pub fn verdict(&self) -> String {
        match &self.unknown {
            Some(why) => format!("{} {why}", self.name),
            None => format!("{} of {} instances answer for {}", self.answering(), self.instances.len(), self.name),
        }
    }

    /// Without the verdict. Those that need explaining come first.
    pub fn lines(&self) -> Vec<String> {
        let mut sorted: Vec<_> = self.instances.iter().collect();
        sorted.sort_by_key(|one| (one.answers, one.checks.is_empty() && one.remarks.is_empty()));
        let notes = self.notes.iter().map(|note| format!("  {} {}.", paint("!", YELLOW), printable(note)));
        let more = sorted.len().checked_sub(SHOWN_INSTANCES + 1);
        let more = more.map(|more| format!("  and {} more, which -output json has", more + 1));
        notes.chain(sorted.into_iter().take(SHOWN_INSTANCES).flat_map(Found::lines)).chain(more).collect()
    }
}

impl Found {
    fn lines(&self) -> Vec<String> {
        let mark = if self.answers { paint("yes", GREEN) } else { paint("no ", RED) };
        let [address, id, origin] = [&self.address, &self.id, &self.origin].map(|text| printable(text));
        let check = |FailingCheck { name, status, output, on_node, .. }: &FailingCheck| {
            let whose = if *on_node { "its node's check" } else { "the check" };
            let output =
                if output.is_empty() { String::new() } else { format!(": {}", display::excerpt(output, OUTPUT_BYTES)) };
            format!("{whose} `{}` is {}{output}", display::excerpt(name, 100), display::excerpt(status, 40))
        };
        let details = self.checks.iter().map(check).chain(self.remarks.iter().cloned());
        let details = details.map(|detail| format!("       {}", printable(&detail)));
        [format!("  {mark}  {address:21}  {id}  {origin}")].into_iter().chain(details).collect()
    }
}
