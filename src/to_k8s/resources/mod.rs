//! The Services and slices that imports read and write, and their watches.

mod declaration;
mod filter;
mod former_namespaces;
mod informers;
mod other_slice;
mod ownership;
mod ready;
mod slice;

pub use declaration::{Declaration, DeclaredPort, Mistake, Request, Undeclared};
pub use filter::Filter;
#[cfg(any(test, fuzzing))]
pub use filter::{parse_meta, parse_tags};
pub use informers::{ImportInformer, Installations, Kind, Stores};
pub use other_slice::{Manager, OtherSlice};
pub use ownership::{Import, PORT_NAME, ServiceOwner, Shape};
pub use ready::{READY, Ready, ReadyReason, ReadyStatus, StoredReady};
pub use slice::{Content, EndpointState, Family, Owner, Port, Slice, Source};
