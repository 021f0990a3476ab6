//! The objects that exports are made from, and their watches.

mod dependency;
mod nodes;
mod selection;
mod selector;
mod stores;
mod view;
mod watches;

pub use dependency::Dependency;
pub use selection::{NamespaceFilter, Selection};
pub use selector::parse_selector;
pub use stores::{Cluster, NodeLookup};
pub use view::View;
pub use watches::ClusterInformer;
