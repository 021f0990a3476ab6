//! Takes off the checks that made our instances give way while this cluster was silent.

use super::plan::{Inputs, Plan, Step, registration};
use crate::{
    catalog::{Presence, is_silence_check},
    consul::ServiceName,
};

/// A name's checks go only once it is up to date, so that no dead pod is served in between.
pub fn plan_comeback(name: &ServiceName, plan: &mut Plan, presence: &Presence, inputs: Inputs) {
    let Inputs { cluster, nodes, rules, .. } = inputs;
    let ours = nodes.named(name).filter(|(_, instance)| instance.has_tag(&rules.tag));
    let steps: Vec<_> = ours
        .filter_map(|(shard, instance)| {
            let check = nodes.checks(shard, &instance.key()).iter().find(|check| is_silence_check(check))?;
            let stored = registration(nodes, shard, instance, None);
            Step::update(stored.clone(), stored, vec![check.clone()])
        })
        .collect();
    if steps.is_empty() {
        return;
    }
    presence.was_silenced.notify_one();
    if !plan.steps.is_empty() {
        plan.unfinished = true;
    } else if *presence.is_alive.borrow() && cluster.is_settled() && !plan.awaits_node(cluster) {
        plan.steps = steps;
    }
}
