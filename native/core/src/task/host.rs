//! Meters on what passes between a task and the process around it.

use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use crate::base::storage::{Entry, Storage};
use crate::score::{Channel, Host};

const WRITE_BYTES: usize = 1 << 20;

/// A sum that the parts of a task share.
#[derive(Default)]
pub struct Meter(AtomicU64);

impl Meter {
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }

    fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        self.add(start.elapsed().as_nanos() as u64);
        result
    }
}

/// A host whose reads and writes are measured.
pub struct Metered {
    pub host: Arc<dyn Host>,
    pub bytes_read: Meter,
    pub read_nanos: Meter,
    pub write_nanos: Meter,
}

impl Metered {
    pub fn new(host: Arc<dyn Host>) -> Arc<Self> {
        let (bytes_read, read_nanos, write_nanos) = Default::default();
        Arc::new(Self { host, bytes_read, read_nanos, write_nanos })
    }

    /// A buffered stream to a file of the task.
    pub fn writer(self: &Arc<Self>, channel: Channel) -> BufWriter<Outlet> {
        BufWriter::with_capacity(WRITE_BYTES, Outlet { metered: self.clone(), channel })
    }
}

impl Storage for Metered {
    fn status(&self, path: &str) -> io::Result<Option<Entry>> {
        self.host.status(path)
    }

    fn list(&self, path: &str) -> io::Result<Vec<Entry>> {
        self.host.list(path)
    }

    fn read_at(&self, path: &str, position: u64, into: &mut [u8]) -> io::Result<usize> {
        let count = self.read_nanos.time(|| self.host.read_at(path, position, into))?;
        self.bytes_read.add(count as u64);
        Ok(count)
    }

    fn will_read(&self, path: &str, range: Range<u64>) -> io::Result<()> {
        self.host.will_read(path, range)
    }
}

pub struct Outlet {
    metered: Arc<Metered>,
    channel: Channel,
}

impl Write for Outlet {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(WRITE_BYTES)];
        self.metered.write_nanos.time(|| self.metered.host.write(self.channel, bytes))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
