//! Sends steps to the API server, at a pace that it can take.

mod apply;
mod expectations;
mod throttle;

pub use apply::{Outcomes, Writer, refuses_leading_digit};
pub use expectations::Expectations;
pub use throttle::Throttle;
