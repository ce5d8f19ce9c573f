//! Finds the records of a split, and passes over damage.
//!
//! A split owns the valid records that start in it, and any damage that its chain of records runs
//! into, even past its end. The next split starts at its first valid record, so every byte has one
//! owner, as long as that record is where this chain lands; [`Records::check_boundary`] sees to it.

use crate::base::names::redact;
use crate::base::settings::{Limit, Limits};
use crate::base::storage::Storage;
use crate::codec::tfrecord::{
    self, FRAMING_BYTES, HEADER_BYTES, declared_length, find_header, starts_with_header,
};
use crate::source::Split;
use crate::source::rows::{Framing, Item};
use crate::source::window::Window;
use crate::{Error, Result};

/// How many times over the bytes of a split may be checksummed in vain. It keeps time linear.
const MOST_WASTED_PASSES: u64 = 8;

/// What lies at some place of a file. Sizes include the framing.
enum Found {
    Record(usize),
    End,
    Cut,
    BadLength,
    BadPayload(usize),
}

pub struct Records {
    window: Window,
    start: u64,
    end: u64,
    tolerant: bool,
    record_limit: Limit,
    state: State,
    /// The size of the record last found, which is still in view.
    held: usize,
    /// The bytes of all payloads whose checksum failed.
    bad_bytes: u64,
    /// The size of the largest of them.
    largest_bad: u64,
}

#[derive(PartialEq)]
enum State {
    Seeking,
    Reading,
    Done,
}

impl Records {
    /// Examines the place `at` bytes into the window.
    #[inline]
    fn probe(&mut self, storage: &dyn Storage, at: usize) -> Result<Found> {
        let header = &self.window.fill(storage, at + HEADER_BYTES)?[at..];
        let Some(length) = declared_length(header) else {
            return Ok(match header.len() {
                0 => Found::End,
                1..HEADER_BYTES => Found::Cut,
                _ => Found::BadLength,
            });
        };
        let offset = self.window.position() + at as u64;
        let size = length.saturating_add(FRAMING_BYTES as u64);
        if size > self.window.length().unwrap_or(isize::MAX as u64) - offset {
            return Ok(Found::Cut);
        }
        self.record_limit.check(length, || {
            format!("The size of the record at offset {offset} of {}", redact(self.window.path()))
        })?;
        let size = size as usize;
        let Some(record) = self.window.fill(storage, at + size)?.get(at..at + size) else {
            return Ok(Found::Cut);
        };
        if tfrecord::is_intact(record) {
            return Ok(Found::Record(size));
        }
        self.count_bad_payload(offset, length).map(|()| Found::BadPayload(size))
    }

    #[cold]
    fn count_bad_payload(&mut self, offset: u64, length: u64) -> Result<()> {
        self.bad_bytes += length;
        self.largest_bad = self.largest_bad.max(length);
        let passed = offset.saturating_sub(self.start) + self.largest_bad;
        if self.bad_bytes <= MOST_WASTED_PASSES * passed + (1 << 20) {
            return Ok(());
        }
        let cause = "so many record headers here lead to no record that the search for a valid \
                     one was given up";
        Err(self.window.damaged(offset, cause.to_owned()))
    }

    /// Moves to the first valid record before `until`; `false` if there is none.
    fn seek(&mut self, storage: &dyn Storage, until: u64) -> Result<bool> {
        let length = self.window.length().unwrap_or(u64::MAX);
        while self.window.position() < until {
            let room = until - self.window.position();
            let bytes = self.window.fill(storage, HEADER_BYTES)?;
            let (in_view, places) = (bytes.len(), bytes.len().saturating_sub(HEADER_BYTES - 1));
            if places == 0 {
                self.window.consume(in_view);
                break;
            }
            let places = room.min(places as u64) as usize;
            let Some(at) = find_header(bytes, places, length) else {
                self.window.consume(places);
                continue;
            };
            self.window.consume(at);
            if let Found::Record(_) = self.probe(storage, 0)? {
                return Ok(true);
            }
            self.window.consume(1);
        }
        Ok(false)
    }

    /// Fails if a later split would take something inside the next `size` bytes for a record.
    #[cold]
    fn check_boundary(&mut self, storage: &dyn Storage, size: usize) -> Result<()> {
        let (offset, length) = (self.window.position(), self.window.length().unwrap_or(u64::MAX));
        let mut at = self.end.saturating_sub(offset).clamp(1, size as u64) as usize;
        loop {
            let bytes = &self.window.fill(storage, size + HEADER_BYTES)?[at..];
            let Some(skipped) = find_header(bytes, size - at, length) else { return Ok(()) };
            at += skipped;
            if let Found::Record(_) = self.probe(storage, at)? {
                return Err(Error::Failed(format!(
                    "{} cannot be split: the record at offset {offset} itself holds TFRecord \
                     framing. Read it with the option split=false.",
                    redact(self.window.path())
                )));
            }
            at += 1;
        }
    }

    #[cold]
    fn pass_damage(&mut self, storage: &dyn Storage, found: Found) -> Result<Option<Item>> {
        let offset = self.window.position();
        let mut cause = match (&found, self.window.fault()) {
            (_, Some((_, cause))) => cause,
            (Found::End | Found::Record(_), _) => return Ok(None),
            (Found::Cut, _) => "the file ends inside a record".to_owned(),
            (Found::BadLength, _) if offset == 0 => {
                "it does not start with a record; is it a TFRecord file?".to_owned()
            }
            (Found::BadLength, _) => "a record's length fails its checksum".to_owned(),
            (Found::BadPayload(_), _) => "a record fails its checksum".to_owned(),
        };
        if !self.tolerant {
            if self.start > 0 {
                cause += " (if its records themselves hold TFRecord framing, set split=false)";
            }
            return Err(self.window.damaged(offset, cause));
        }
        if self.window.codec().is_some() {
            self.state = State::Done;
            return Ok(Some(Item::Lost { offset, bytes: self.window.abandon(storage)?, cause }));
        }
        match found {
            // Its length is borne out, so nothing inside it is taken for a record.
            Found::BadPayload(size) if self.is_boundary(storage, size)? => {
                self.check_boundary(storage, size)?;
                self.window.consume(size);
            }
            _ => {
                self.window.consume(1);
                self.seek(storage, u64::MAX)?;
            }
        }
        Ok(Some(Item::Lost { offset, bytes: self.window.position() - offset, cause }))
    }

    fn is_boundary(&mut self, storage: &dyn Storage, at: usize) -> Result<bool> {
        let rest = &self.window.fill(storage, at + HEADER_BYTES)?[at..];
        Ok(rest.is_empty() || starts_with_header(rest))
    }
}

impl Framing for Records {
    fn check_head(path: &str, head: &[u8]) -> Result<()> {
        if head.is_empty() || starts_with_header(head) {
            return Ok(());
        }
        crate::source::detect::refuse_other_format(path, head, "tfrecord")
    }

    fn new(window: Window, split: &Split, tolerant: bool, limits: &Limits) -> Self {
        Self {
            start: split.start,
            end: if window.codec().is_some() { u64::MAX } else { split.end },
            window,
            tolerant,
            record_limit: limits.record_bytes,
            state: if split.start == 0 { State::Reading } else { State::Seeking },
            held: 0,
            bad_bytes: 0,
            largest_bad: 0,
        }
    }

    #[inline]
    fn next(&mut self, storage: &dyn Storage) -> Result<Option<Item>> {
        if self.state == State::Seeking {
            // The window opens a byte early.
            self.window.fill(storage, 1)?;
            self.window.consume(1);
            self.state = if self.seek(storage, self.end)? { State::Reading } else { State::Done };
        }
        if self.state == State::Done {
            return Ok(None);
        }
        self.window.consume(std::mem::take(&mut self.held));
        let offset = self.window.position();
        match self.probe(storage, 0)? {
            Found::Record(_) if offset >= self.end => Ok(None),
            Found::Record(size) => {
                if offset + size as u64 > self.end {
                    self.check_boundary(storage, size)?;
                }
                self.held = size;
                Ok(Some(Item::Record { offset }))
            }
            other => self.pass_damage(storage, other),
        }
    }

    #[inline]
    fn record(&self) -> &[u8] {
        tfrecord::payload(&self.window.bytes()[..self.held])
    }
}
