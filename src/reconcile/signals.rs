//! What exports, imports and heartbeats tell each other, since none of them imports another.

use std::sync::{Arc, atomic::AtomicBool};

use compact_str::CompactString;
use tokio::sync::{Notify, watch};

use super::give_way::Silent;
use crate::{
    catalog::NodeStore, consul::ImportedInstance, kubernetes::Changed, object_key::ObjectKey,
    subscription::Subscription,
};

/// How the watchers of heartbeats see this installation.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Standing {
    /// It has a live heartbeat, or needs none. The checks that made its instances give way are to go.
    #[default]
    Serving,
    /// A watcher may take it for silent, and would put those checks back.
    Suspended,
}

/// Between the export controller and the publisher of our heartbeat.
#[derive(Default)]
pub struct HeartbeatSignals {
    pub standing: watch::Sender<Standing>,
    /// Fires when the controller finds an instance that has given way.
    pub was_silenced: Notify,
    /// The controller's writes keep failing, so no health crosses.
    pub is_stalled: AtomicBool,
    /// Whether any name drains, and so has to know who is `silent`.
    pub is_draining: watch::Sender<bool>,
    /// `None` until the heartbeats have been asked for.
    pub silent: watch::Sender<Option<Vec<Silent>>>,
}

/// Whether a Service of this cluster is exported under a Consul name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exported {
    No,
    WithPods,
    WithoutPods,
    /// The Services have not been listed yet.
    Unknown,
}

/// What imports know about exports. Consul lacks a name while its Service has no pods, but its import has to stay.
pub trait ExportedNames: Send + Sync {
    /// For a lower-cased name, in the Consul namespace that imports come from.
    fn look_up(&self, name: &str) -> Exported;

    /// Those of a name's instances, in the servers' own datacenter, that this Service has not exported. `None` until a
    /// leader knows which nodes and tags are this installation's.
    fn not_exported_by<'m>(
        &self,
        service: &ObjectKey,
        name: &str,
        instances: &'m [ImportedInstance],
        nodes: &NodeStore,
    ) -> Option<Vec<&'m ImportedInstance>>;

    /// Whether exports may still carry this tag, which was ours before `-consul-k8s-tag` changed.
    fn may_be_former_tag(&self, tag: &str) -> bool;

    /// Gets each name that is no longer exported, and `All` after a list or a change of the owner or the former tags.
    fn subscribe(&self) -> Arc<Subscription<Changed<CompactString>>>;
}
