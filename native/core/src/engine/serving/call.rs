//! A call on the thread that moves bytes, as the task that waits for it sees it.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use once_cell::sync::OnceCell;
use tokio::runtime::{Builder, Handle};
use tokio::task::AbortHandle;
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};

use crate::engine::CallContext;
use crate::{Error, Result};

/// How often a waiting task asks whether it was killed.
const POLL: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Reply {
    pub body: Bytes,
    /// The size of the request or of the reply, whichever is larger.
    pub bytes: usize,
    /// How long the attempt that got it took.
    pub time: Duration,
}

/// Dropping it cancels the call, on the server too.
pub(super) struct Call {
    outcome: Receiver<Result<Reply>>,
    running: Option<AbortHandle>,
}

impl Call {
    pub fn start(work: impl Future<Output = Result<Reply>> + Send + 'static) -> Self {
        let (sender, outcome) = mpsc::channel();
        let running = match network() {
            Ok(network) => {
                Some(network.spawn(async move { sender.send(work.await).ok() }).abort_handle())
            }
            Err(error) => sender.send(Err(error)).ok().and(None),
        };
        Self { outcome, running }
    }

    pub fn wait(self, context: &CallContext) -> Result<Reply> {
        loop {
            context.check_cancelled()?;
            match self.outcome.recv_timeout(POLL) {
                Ok(outcome) => return outcome,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::Failed("internal error in tfscore: a call was lost".into()));
                }
            }
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.running.iter().for_each(AbortHandle::abort);
    }
}

/// Starts the thread at the first call. It lasts as long as the process.
fn network() -> Result<&'static Handle> {
    static NETWORK: OnceCell<Handle> = OnceCell::new();
    let start = || {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        let thread = std::thread::Builder::new().name("tfscore-serving".to_owned());
        thread.spawn(move || runtime.block_on(std::future::pending::<()>())).map(|_| handle)
    };
    NETWORK.get_or_try_init(start).map_err(Error::io("the thread for calls to a server"))
}

/// Passes on messages that are encoded already, so that a retry encodes nothing.
#[derive(Clone, Copy)]
pub(super) struct Encoded;

impl Codec for Encoded {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, into: &mut EncodeBuf<'_>) -> Result<(), Status> {
        into.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, from: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(from.copy_to_bytes(from.remaining())))
    }
}
