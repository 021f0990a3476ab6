//! Sends steps to the API server, at a pace that it can take.

mod apply;
mod expectations;
mod ready;
mod throttle;

pub use apply::{Outcomes, Writer, refuses_leading_digit};
pub use expectations::Expectations;
pub use ready::{ReadyWriter, remove_ready};
pub use throttle::Throttle;
