//! Making sure that a row which the server has rejected is itself the cause.
//!
//! A server that batches calls rejects them all for one bad row, which may be another executor's.
//! So the row takes turns with a control: a request that the server has answered before. The row is
//! blamed once the control has passed so many more times than it has failed.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::call::Reply;
use super::server::pause;
use super::settings::RETRIES;
use crate::base::sync::lock;
use crate::{Error, Result};

/// However often calls fail by chance, each round makes a wrong verdict about four times rarer.
const ROUNDS: u32 = 4;
/// The same, once the server has both rejected and answered one request.
const ROUNDS_IF_FICKLE: u32 = 10;
const LONGEST_JITTER: Duration = Duration::from_secs(1);

/// What the calls of one signature have shown.
#[derive(Default)]
pub(super) struct Blame {
    /// The smallest request that was answered.
    control: Mutex<Option<Bytes>>,
    is_fickle: AtomicBool,
}

impl Blame {
    pub fn note_answered(&self, request: &Bytes) {
        let mut control = lock(&self.control);
        if control.as_ref().is_none_or(|known| request.len() < known.len()) {
            *control = Some(request.clone());
        }
    }

    /// The reply to a `suspect` that was rejected once, or its rejection if that is deserved.
    pub async fn confirm<Sending: Future<Output = Result<Reply>>>(
        &self,
        subject: &str,
        suspect: Bytes,
        most_retries: u32,
        send: impl Fn(Bytes) -> Sending,
    ) -> Result<Reply> {
        let (mut lead, mut setbacks_in_a_row) = (0_u32, 0);
        loop {
            let sent = Instant::now();
            let rejection = match send(suspect.clone()).await {
                Err(rejection @ Error::Rejected(_)) => rejection,
                other => return other.inspect(|_| self.is_fickle.store(true, Ordering::Relaxed)),
            };
            let round_trip = sent.elapsed().min(LONGEST_JITTER);
            // Executors that were rejected together would otherwise come back together.
            let jitter = || tokio::time::sleep(round_trip.mul_f64(2.0 * fastrand::f64()));
            jitter().await;
            let control = lock(&self.control).clone();
            let outcome = match control {
                Some(control) => send(control).await.map(drop),
                None => Ok(()),
            };
            match outcome {
                Ok(()) => (lead, setbacks_in_a_row) = (lead + 1, 0),
                Err(Error::Rejected(cause)) if setbacks_in_a_row >= most_retries => {
                    return Err(Error::Unavailable(format!(
                        "The server now rejects a call of {subject} that it had answered ({cause}), \
                         so no row is to blame. Check the server and its proxy; to wait longer for \
                         them, raise {RETRIES}."
                    )));
                }
                Err(Error::Rejected(_)) => {
                    self.is_fickle.store(true, Ordering::Relaxed);
                    tokio::time::sleep(pause(setbacks_in_a_row)).await;
                    (lead, setbacks_in_a_row) = (lead.saturating_sub(1), setbacks_in_a_row + 1);
                }
                Err(other) => return Err(other),
            }
            let is_fickle = self.is_fickle.load(Ordering::Relaxed);
            if lead >= if is_fickle { ROUNDS_IF_FICKLE } else { ROUNDS } {
                return Err(rejection);
            }
            jitter().await;
        }
    }
}
