//! A standby is ready only if it could lead. Otherwise a rollout would replace good pods with ones that can't write.

use std::time::Duration;

use tokio::time::sleep;

use crate::{
    backoff::Backoff,
    status::{Blocker, Condition},
};

/// After so many failures in a row, a question counts as one that won't be answered.
const TRIES: u32 = 3;

/// Keeps the replica unready while there is an obstacle. Never ends.
pub async fn keep_proving<E, F>(mut blocker: Blocker, interval: Duration, obstacle: impl Fn() -> F)
where
    F: Future<Output = Result<Option<Condition>, E>>,
{
    let (mut backoff, mut has_answer) = (Backoff::slow(), false);
    loop {
        let answer = obstacle().await.ok();
        has_answer |= answer.is_some();
        let pause = match answer {
            Some(Some(obstacle)) => {
                blocker.fail(obstacle);
                backoff.fail()
            }
            None if has_answer || backoff.failures() + 1 < TRIES => backoff.fail(),
            Some(None) | None => {
                blocker.pass();
                backoff.reset();
                interval
            }
        };
        sleep(pause.min(interval)).await;
    }
}
