//! A moving view of a file's bytes, decompressed, from which records are sliced without a copy.

use std::io;
use std::ops::Range;

use super::Split;
use super::compression::{
    Codec, Fault, HEAD_BYTES, Inflater, has_hadoop_codec, refuse_hadoop_codec, refuse_unreadable,
};
use crate::base::names::redact;
use crate::base::settings::{Limit, Limits};
use crate::base::storage::{Entry, Storage};
use crate::{Error, Result};

const READ_BYTES: usize = 1 << 20;
/// Small enough that inflated bytes are still in the cache when they are decoded.
const INFLATED_BYTES: usize = 256 << 10;
/// How far past its end a split is expected to read, to finish its last record.
const OVERRUN_BYTES: u64 = 64 << 10;

/// The stored bytes of a file, in order.
pub struct Stored {
    path: String,
    position: u64,
    length: u64,
    /// Reads stop here once, so that they match what was announced.
    announced_end: u64,
}

impl Stored {
    pub fn read(&mut self, storage: &dyn Storage, into: &mut [u8]) -> Result<usize> {
        let end = if self.position < self.announced_end { self.announced_end } else { self.length };
        let count = (end - self.position).min(into.len().min(READ_BYTES) as u64) as usize;
        read_exact(storage, &self.path, self.position, &mut into[..count])?;
        self.position += count as u64;
        Ok(count)
    }
}

/// Fills `into` from a range that the file held when it was listed.
pub fn read_exact(storage: &dyn Storage, path: &str, start: u64, into: &mut [u8]) -> Result<()> {
    let mut done = 0;
    while done < into.len() {
        let read = storage.read_at(path, start + done as u64, &mut into[done..]);
        done += match read.map_err(Error::io(path))? {
            0 => {
                let cause = "the file is shorter than when it was listed; was it being replaced?";
                return Err(Error::io(path)(io::Error::new(io::ErrorKind::UnexpectedEof, cause)));
            }
            count => count,
        };
    }
    Ok(())
}

/// The stored bytes from which a file's format and compression are told.
pub fn read_head(storage: &dyn Storage, path: &str, length: u64) -> Result<Vec<u8>> {
    let mut head = vec![0; length.min(HEAD_BYTES as u64) as usize];
    read_exact(storage, path, 0, &mut head)?;
    Ok(head)
}

/// Starts reading the first `bytes` of each file, so that a sample waits for all of them at once.
pub fn announce_heads(storage: &dyn Storage, files: &[&Entry], bytes: usize) -> Result<()> {
    files.iter().try_for_each(|file| {
        let head = 0..file.length.min(bytes as u64);
        storage.will_read(&file.path, head).map_err(Error::io(&file.path))
    })
}

/// The first `bytes` of a file's content, and its codec. Damage only makes them fewer.
pub fn read_start(
    storage: &dyn Storage,
    file: &Entry,
    bytes: usize,
) -> Result<(Vec<u8>, Option<Codec>)> {
    let mut window = Window::at_start(storage, file, bytes, &Limits::default())?;
    let start = window.fill(storage, bytes)?;
    Ok((start[..start.len().min(bytes)].to_vec(), window.codec()))
}

/// The ranges that a [`Window`] over `split` reads, in order.
pub fn ranges_read(split: &Split) -> impl Iterator<Item = Range<u64>> {
    let head = (split.start > 0).then(|| 0..split.length.min(HEAD_BYTES as u64));
    head.into_iter().chain([body(split)])
}

/// From the byte before the split, which tells whether a line starts with it.
fn body(split: &Split) -> Range<u64> {
    split.start.saturating_sub(1)..split.length.min(split.end.saturating_add(OVERRUN_BYTES))
}

pub struct Window {
    file: Stored,
    inflater: Option<Inflater>,
    decompressed_limit: Limit,
    buffer: Vec<u8>,
    start: usize,
    filled: usize,
    position: u64,
}

impl Window {
    /// Opens at the byte before `split`, or at 0. `None` is a later range of a compressed file,
    /// whose first range reads all of it.
    pub fn open(storage: &dyn Storage, split: &Split, limits: &Limits) -> Result<Option<Self>> {
        let window = Self::plain(&split.path, body(split), split.length, limits);
        if has_hadoop_codec(&split.path) {
            refuse_hadoop_codec(&split.path, &read_head(storage, &split.path, split.length)?)?;
        }
        if split.start == 0 {
            return window.decompressing(storage).map(Some);
        }
        let head = read_head(storage, &split.path, split.length)?;
        refuse_unreadable(&split.path, &head)?;
        Ok(Codec::of(&head).is_none().then_some(window))
    }

    /// Opens a file of which about `bytes` will be read.
    pub fn at_start(
        storage: &dyn Storage,
        file: &Entry,
        bytes: usize,
        limits: &Limits,
    ) -> Result<Self> {
        let range = 0..file.length.min(bytes.max(HEAD_BYTES) as u64);
        Self::plain(&file.path, range, file.length, limits).decompressing(storage)
    }

    fn plain(path: &str, range: Range<u64>, length: u64, limits: &Limits) -> Self {
        let position = range.start;
        Self {
            file: Stored { path: path.to_owned(), position, length, announced_end: range.end },
            inflater: None,
            decompressed_limit: limits.decompressed_bytes,
            buffer: vec![0; (range.end - position + 1).min(READ_BYTES as u64) as usize],
            start: 0,
            filled: 0,
            position,
        }
    }

    fn decompressing(mut self, storage: &dyn Storage) -> Result<Self> {
        self.fill(storage, HEAD_BYTES)?;
        refuse_unreadable(&self.file.path, self.bytes())?;
        if let Some(codec) = Codec::of(self.bytes()) {
            let input = std::mem::replace(&mut self.buffer, vec![0; INFLATED_BYTES]);
            self.inflater = Some(Inflater::new(codec, input, std::mem::take(&mut self.filled)));
        }
        Ok(self)
    }

    /// The bytes in view, from [`Self::position`] on.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..self.filled]
    }

    /// The bytes in view, once there are `count` of them or the file has ended.
    #[inline]
    pub fn fill(&mut self, storage: &dyn Storage, count: usize) -> Result<&[u8]> {
        if self.filled - self.start < count {
            self.refill(storage, count)?;
        }
        Ok(self.bytes())
    }

    /// The buffer grows with the bytes that arrive, never with a length that a file declares.
    #[cold]
    fn refill(&mut self, storage: &dyn Storage, count: usize) -> Result<()> {
        self.buffer.copy_within(self.start..self.filled, 0);
        (self.start, self.filled) = (0, self.filled - self.start);
        while self.filled < count {
            if self.filled == self.buffer.len() {
                self.buffer.resize((2 * self.filled).min(count.saturating_add(READ_BYTES)), 0);
            }
            let into = &mut self.buffer[self.filled..];
            let added = match &mut self.inflater {
                None => self.file.read(storage, into)?,
                Some(inflater) => {
                    let added = inflater.read(storage, &mut self.file, into)?;
                    let total = self.position + (self.filled + added) as u64;
                    let what = || format!("The decompressed size of {}", redact(&self.file.path));
                    self.decompressed_limit.check(total, what)?;
                    added
                }
            };
            if added == 0 {
                break;
            }
            self.filled += added;
        }
        Ok(())
    }

    /// Moves past bytes that are in view.
    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.start += count;
        self.position += count as u64;
    }

    /// Gives up the rest of the file, and counts it: decompressed as far as it can be, then as
    /// stored.
    pub fn abandon(&mut self, storage: &dyn Storage) -> Result<u64> {
        let from = self.position;
        while !self.fill(storage, 1)?.is_empty() {
            self.consume(self.filled - self.start);
        }
        let unused = self.inflater.as_ref().map_or(0, Inflater::unused) as u64;
        Ok(self.position - from + unused + self.file.length - self.file.position)
    }

    /// The offset of the first byte in view, in decompressed bytes.
    #[inline]
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The size of the content, which only a plain file tells in advance.
    #[inline]
    pub fn length(&self) -> Option<u64> {
        self.inflater.is_none().then_some(self.file.length)
    }

    pub fn path(&self) -> &str {
        &self.file.path
    }

    pub fn codec(&self) -> Option<Codec> {
        self.inflater.as_ref().map(|inflater| inflater.codec)
    }

    /// Why decompression stopped before the end of the file, if it did, with words for it.
    pub fn fault(&self) -> Option<(Fault, String)> {
        let inflater = self.inflater.as_ref()?;
        let fault = inflater.fault?;
        let state = if fault == Fault::Cut { "cut short" } else { "corrupt" };
        Some((fault, format!("the {} data is {state}", inflater.codec.name())))
    }

    /// The error for damage at `offset`.
    pub fn damaged(&self, offset: u64, cause: String) -> Error {
        Error::Damaged { file: self.file.path.clone(), offset, cause }
    }
}
