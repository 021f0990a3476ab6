//! Seeded delays, so that replies and events overtake each other as they do on a network.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::sleep;

/// The default delays nothing.
#[derive(Default)]
pub struct Latency(Option<Rng>);

impl Latency {
    pub fn seeded(seed: u64) -> Self {
        Self(Some(Rng::with_seed(seed)))
    }

    /// Mostly a few milliseconds, and now and then over a second.
    pub(super) fn next(&mut self) -> impl Future<Output = ()> + use<> {
        let millis = self.0.as_mut().map(|rng| match rng.u8(..100) {
            0 => rng.u64(..1200),
            1..10 => rng.u64(..100),
            _ => rng.u64(..4),
        });
        async move {
            if let Some(millis) = millis {
                sleep(Duration::from_millis(millis)).await;
            }
        }
    }
}
