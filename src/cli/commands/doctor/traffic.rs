//! Checks what keeps traffic from this cluster's pods: its silence, a drain, and readiness gates.

use std::sync::Arc;

use super::{consul::failed, finding::Finding};
use crate::{
    catalog::is_silence_check,
    cli::commands::context::Context,
    consul::Instance,
    display,
    failover::read_silent,
    kubernetes::{Reflector, client::Access},
    to_consul::{
        DrainState,
        gates::{GATE, GATE_LABEL, GatedPod, PodInformer},
    },
};

const EXAMPLES: usize = 5;

pub async fn heartbeat(context: &Context) -> Finding {
    let Some(exports) = &context.settings.exports else { return Finding::skip("exports are off") };
    let (nodes, rules) = (&context.catalog.nodes, &exports.rules);
    let silent = match tokio::try_join!(read_silent(&context.consul), nodes.load()) {
        Ok((silent, ())) => silent,
        Err(error) => return failed(&error),
    };
    let nodes = nodes.store();
    let gives_way = |(shard, one): &(_, &Arc<Instance>)| nodes.checks(*shard, &one.key()).iter().any(is_silence_check);
    let giving_way = nodes.ours().filter(gives_way).count();
    if giving_way > 0 || silent.iter().any(|one| one.is(&rules.node.0, &rules.tag)) {
        return Finding::fail(
            format!(
                "this installation is silent: its heartbeat has stopped, and {} given way to others",
                if giving_way == 1 { "1 instance has".into() } else { format!("{giving_way} instances have") }
            ),
            "check that the sync runs; the leader's /status says why it renews no heartbeat",
        );
    }
    if context.settings.heartbeat.is_off() {
        return Finding::skip("-heartbeat is off");
    }
    Finding::ok("this installation is not silent")
}

pub async fn drain(context: &Context) -> Finding {
    let Some(exports) = &context.settings.exports else { return Finding::skip("exports are off") };
    if let Err(error) = context.catalog.nodes.load().await {
        return failed(&error);
    }
    match DrainState::of(&context.catalog.nodes.store(), &exports.rules) {
        None => Finding::ok("nothing drains"),
        Some(state) if state.since.is_none() => Finding::ok(state.to_string()),
        Some(state) => Finding::fail(state.to_string(), "end that with `catalog-sync undrain`").into_warning(),
    }
}

/// Unlike the daemon, this reads the pods without our label too.
pub async fn gates(context: &Context) -> Finding {
    let Some(exports) = &context.settings.exports else { return Finding::skip("exports are off") };
    let Ok(client) = context.kubernetes().await else { return Finding::blocked("kubernetes") };
    let is_on = exports.selection.readiness_gates;
    if !is_on && !matches!(Access::new(Access::READ, "pods", None).lacking(&client).await, Ok(None)) {
        return Finding::skip("readiness gates are off");
    }
    let reflector = Reflector::new(client, &context.status, exports.interval);
    let informer = PodInformer::of_all(reflector, &exports.selection.namespaces);
    if let Err((why, _)) = Box::pin(informer.load()).await {
        return Finding::diagnosed(&why, "grant list and watch on pods");
    }
    let pods = informer.pods.lock();
    let some = |is_meant: &dyn Fn(&GatedPod) -> bool| {
        let keys: Vec<_> =
            pods.objects().iter().filter(|(_, pod)| is_meant(pod)).map(|(key, _)| key.to_string()).collect();
        let examples = display::some_of(&keys, EXAMPLES);
        (!keys.is_empty()).then(|| format!("{} ({examples})", display::count(keys.len(), "pod")))
    };
    if !is_on {
        return match some(&|pod| matches!(pod, GatedPod::Shut(_) | GatedPod::Unlabelled)) {
            None => Finding::skip("readiness gates are off"),
            Some(pods) => Finding::fail(
                format!("readiness gates are off, and the gate {GATE} is shut on {pods}"),
                "unless another installation opens it, set -readiness-gates (Helm: syncCatalog.readinessGates)",
            )
            .into_warning(),
        };
    }
    if let Some(pods) = some(&|pod| *pod == GatedPod::Unlabelled) {
        let detail = format!("the gate {GATE} would never open on {pods}, for lack of the label");
        return Finding::fail(detail, format!("add {GATE_LABEL}: \"true\" to the labels of the pod template"));
    }
    match some(&|pod| pod.shut().is_some_and(|pod| pod.are_containers_ready)) {
        Some(pods) => {
            Finding::fail(format!("the gate is all that keeps {pods} unready"), format!("see their condition {GATE}"))
                .into_warning()
        }
        None => Finding::ok("each gate has its label, and none keeps a pod waiting"),
    }
}
