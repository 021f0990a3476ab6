//! Whether and when to try again after a failure.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use http::StatusCode;

/// Whether a failed call is worth repeating before somebody has changed something.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retry {
    MayHelp,
    Useless,
}

impl Retry {
    /// A 4xx is a verdict on the request, unless it blames the moment or an outdated copy.
    pub fn after(status: StatusCode) -> Self {
        let passing = [StatusCode::REQUEST_TIMEOUT, StatusCode::CONFLICT, StatusCode::TOO_MANY_REQUESTS];
        if status.is_client_error() && !passing.contains(&status) { Self::Useless } else { Self::MayHelp }
    }
}

/// Growing delays with jitter, which can double them.
pub struct Backoff {
    shape: ExponentialBuilder,
    delays: ExponentialBackoff,
    failures: u32,
}

impl Backoff {
    pub fn between(first: Duration, longest: Duration) -> Self {
        let shape = ExponentialBuilder::new()
            .with_min_delay(first)
            .with_max_delay(longest / 2)
            .with_jitter()
            .without_max_times();
        Self { shape, delays: shape.build(), failures: 0 }
    }

    /// For a server that is away, and wanted as soon as it is back.
    pub fn fast() -> Self {
        Self::between(Duration::from_millis(50), Duration::from_secs(5))
    }

    /// For something that a person has to fix.
    pub fn slow() -> Self {
        Self::between(Duration::from_millis(500), Duration::from_secs(30))
    }

    pub fn fail(&mut self) -> Duration {
        self.failures = self.failures.saturating_add(1);
        self.delays.next().unwrap_or(Duration::from_secs(30))
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// One failure is routine. A second in a row is worth telling.
    pub fn is_persistent(&self) -> bool {
        self.failures > 1
    }

    pub fn reset(&mut self) {
        self.delays = self.shape.build();
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn delays_grow_to_their_limit_and_start_over() {
        let mut backoff = Backoff::fast();
        let delays: Vec<_> = (0..20).map(|_| backoff.fail()).collect();
        assert!(delays[19] > Duration::from_secs(2));
        assert!(delays.iter().all(|delay| delay.as_millis() <= 5000));
        backoff.reset();
        assert!(backoff.fail().as_millis() <= 100);
    }
}
