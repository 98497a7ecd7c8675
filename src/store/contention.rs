//! Paces a caller who keeps losing to other writers.

use std::time::Duration;

use tokio::time::Instant;

const RETRY_DEADLINE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE_MS: u64 = 64;

#[derive(Default)]
pub(crate) struct Contention {
    first_loss: Option<Instant>,
    pause_ms: u64,
}

impl Contention {
    /// Waits until the next try is due, or returns false if it is time to give up.
    pub(crate) async fn try_again(&mut self) -> bool {
        // One loss usually means only that what we knew was old, so the first retry is at once.
        let Some(first_loss) = self.first_loss else {
            self.first_loss = Some(Instant::now());
            return true;
        };
        if first_loss.elapsed() >= RETRY_DEADLINE {
            return false;
        }
        self.pause_ms = (2 * self.pause_ms).clamp(2, LONGEST_PAUSE_MS);
        tokio::time::sleep(Duration::from_millis(rand::random_range(1..=self.pause_ms))).await;
        true
    }
}
