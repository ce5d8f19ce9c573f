//! The bound on a process's calls in flight: halved when the server is busy, then raised slowly.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, SemaphorePermit};

use super::settings::MOST_CONCURRENCY;
use crate::base::sync::lock;

/// A call takes its share of these, so that exactly as many fit as the bound says.
const SHARES: u32 = MOST_CONCURRENCY * MOST_CONCURRENCY;

pub(super) struct Gate {
    most: f64,
    shares: Semaphore,
    /// Held by the first that waits, so that its share follows the bound of that moment.
    line: tokio::sync::Mutex<()>,
    /// The bound, and when it was last lowered.
    bound: Mutex<(f64, Option<Instant>)>,
    answered: Mutex<Instant>,
}

impl Gate {
    pub fn new(most: u32) -> Self {
        let (most, shares) = (f64::from(most), Semaphore::new(SHARES as usize));
        let (bound, answered) = (Mutex::new((most, None)), Mutex::new(Instant::now()));
        Self { most, shares, line: Default::default(), bound, answered }
    }

    /// Waits for a turn, in order of arrival.
    pub async fn enter(&self) -> Option<SemaphorePermit<'_>> {
        let _first = self.line.lock().await;
        self.enter_again(false).await
    }

    /// The same ahead of the line; with `is_alone`, once no other call is in flight.
    pub async fn enter_again(&self, is_alone: bool) -> Option<SemaphorePermit<'_>> {
        let calls = if is_alone { 1 } else { self.bound() };
        // It fails only once closed, which it never is.
        self.shares.acquire_many(SHARES / calls).await.ok()
    }

    fn bound(&self) -> u32 {
        lock(&self.bound).0 as u32
    }

    /// For how long no call has been answered.
    pub fn silence(&self) -> Duration {
        lock(&self.answered).elapsed()
    }

    /// After a call that was answered. A full round of them adds one.
    pub fn raise(&self) {
        *lock(&self.answered) = Instant::now();
        let bound = &mut lock(&self.bound).0;
        *bound = (*bound + 1.0 / *bound).min(self.most);
    }

    /// After a call that was `sent` and not served. Those that fail together count once.
    pub fn lower(&self, sent: Instant) {
        let (bound, lowered) = &mut *lock(&self.bound);
        if lowered.is_none_or(|lowered| lowered < sent) {
            (*bound, *lowered) = ((*bound / 2.0).max(1.0), Some(Instant::now()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_burst_of_failures_halves_the_bound_and_answers_restore_it() {
        let (gate, sent) = (Gate::new(16), Instant::now());
        (0..16).for_each(|_| gate.lower(sent));
        assert_eq!(gate.bound(), 8);
        (0..9).for_each(|_| gate.raise());
        assert_eq!(gate.bound(), 9);
        (0..1000).for_each(|_| gate.raise());
        assert_eq!(gate.bound(), 16);
    }

    #[test]
    fn shares_admit_exactly_the_bound() {
        assert!((1..=MOST_CONCURRENCY).all(|calls| SHARES / (SHARES / calls) == calls));
    }
}
