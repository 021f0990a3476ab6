//! Reads the annotation that gives ports names of their own in Consul.

use compact_str::{CompactString, format_compact};

use super::annotations::MAX_NAME_BYTES;
use crate::{
    display, input,
    kubernetes::{ServicePort, annotation_keys::PORT_NAMES},
    status::Diagnosis,
};

const MAX_ENTRIES: usize = 64;

/// A Consul name, and the place of its port among the Service's.
pub type PortName = (CompactString, usize);

fn wrong(entry: &str, what: &str, fix: &str) -> Diagnosis {
    let entry = display::excerpt(entry, 60);
    Diagnosis::new(format!("the annotation {PORT_NAMES} has `{entry}`, {what}")).with_fix(fix)
}

fn checked(name: CompactString, place: usize, entry: &str) -> Result<PortName, Diagnosis> {
    let is_usable =
        (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(|c| matches!(c, '=' | '*') || input::is_blank(c));
    is_usable.then_some((name, place)).ok_or_else(|| {
        wrong(entry, "which gives no usable name", "give one name of 1 to 255 characters, with commas between entries")
    })
}

fn explicit(entry: &str, ports: &[ServicePort]) -> Result<PortName, Diagnosis> {
    let (port, name) =
        entry.split_once('=').ok_or_else(|| wrong(entry, "which lacks a name", "write PORT=NAME, or *"))?;
    let port = input::trim(port);
    let is_meant =
        |one: &ServicePort| !port.is_empty() && one.name.eq_ignore_ascii_case(port) || port.parse() == Ok(one.port);
    let place = ports.iter().position(is_meant);
    let place =
        place.ok_or_else(|| wrong(entry, "and the Service has no such port", "give a port's name or number"))?;
    checked(input::trim(name).into(), place, entry)
}

/// One result for each name that `list` asks for. `*` makes them from `own_name`, for the named ports that have none.
pub fn port_names(list: &str, ports: &[ServicePort], own_name: &str) -> Vec<Result<PortName, Diagnosis>> {
    let entries: Vec<_> =
        list.split([',', '\n']).map(input::trim).filter(|entry| !entry.is_empty()).take(MAX_ENTRIES + 1).collect();
    if !(1..=MAX_ENTRIES).contains(&entries.len()) {
        return vec![Err(wrong(list, "which is not 1 to 64 entries", "write PORT=NAME or *, or remove it"))];
    }
    let mut names: Vec<_> = entries.iter().filter(|entry| **entry != "*").map(|entry| explicit(entry, ports)).collect();
    // A wrong entry may be meant for any port, and must not make `*` export that one under a second name.
    if entries.contains(&"*") && names.iter().all(Result::is_ok) {
        let is_left = |(place, port): &(usize, &ServicePort)| {
            !port.name.is_empty() && !names.iter().flatten().any(|(_, named)| named == place)
        };
        let left: Vec<_> = ports.iter().enumerate().filter(is_left).collect();
        names.extend(
            left.into_iter().map(|(place, port)| checked(format_compact!("{own_name}-{}", port.name), place, "*")),
        );
    }
    names
}
