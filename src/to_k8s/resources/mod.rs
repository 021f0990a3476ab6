//! The Services and slices that imports read and write, and their watches.

mod declaration;
mod former_namespaces;
mod informers;
mod ownership;
mod slice;

pub use declaration::{Declaration, Mistake, Request};
pub use informers::{ImportInformer, Installations, Kind, Stores};
pub use ownership::{Import, PORT_NAME, ServiceOwner, Shape};
pub use slice::{Content, Family, Owner, Port, Slice, Source};
