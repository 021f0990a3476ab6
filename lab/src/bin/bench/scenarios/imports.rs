//! Many Consul services, imported into an empty namespace.

use lab::Kubernetes;

use crate::by_hand::{self, ByHand};
use crate::contender::{Contender, Turn};
use crate::options::Options;
use crate::report::Report;
use crate::workload::concurrently;

const MACHINES: usize = 100;

pub fn run(options: &Options, cluster: &Kubernetes, report: &mut Report) {
    let names: Vec<_> = (0..options.imports).map(|index| format!("vm-{index}")).collect();
    for contender in Contender::all(options, &options.shards[..1]) {
        let mut turn = Turn::new(options, cluster, &contender);
        let machines = ByHand::new(&turn.consul, MACHINES);
        machines.create_nodes();
        for name in &names {
            machines.register_machine(name);
        }
        drop(machines);

        let start = turn.start("-to-consul=false");
        if turn.by_hand.is_some() {
            concurrently(&names, |name| {
                cluster.create(&by_hand::import(&turn.imports.namespace, name));
            });
        }
        let last = names
            .iter()
            .try_fold(start, |last, name| Some(last.max(turn.imports.arrival(name, start + options.patience)?)));
        let mut column = report.column(contender.name());
        let subject = format!("{} imports", names.len());
        column.seconds(&format!("{subject}, s"), last.map(|last| last - start));
        if let Some(daemon) = &turn.daemon {
            column.mebibytes(&format!("{subject}: peak memory, MiB"), daemon.peak_resident_kib());
        }
    }
}
