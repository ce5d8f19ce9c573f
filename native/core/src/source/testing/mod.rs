//! What the tests of every format share, starting with files in memory.

mod encode;
mod job;

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

pub use self::encode::*;
pub use self::job::*;
use crate::base::storage::{Entry, Storage};

pub struct Memory {
    files: BTreeMap<String, Vec<u8>>,
    pub bytes_read: AtomicUsize,
}

impl Memory {
    pub fn new(contents: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        let contents = contents.into_iter().map(|content| content.as_ref().to_vec());
        let files = (0..).map(|index| format!("part-{index:03}")).zip(contents).collect();
        Self { files, bytes_read: AtomicUsize::new(0) }
    }

    pub fn named(files: &[(&str, &[u8])]) -> Self {
        let files = files.iter().map(|(name, content)| (name.to_string(), content.to_vec()));
        Self { files: files.collect(), bytes_read: AtomicUsize::new(0) }
    }

    pub fn entries(&self) -> Vec<Entry> {
        self.files.keys().flat_map(|path| self.status(path).unwrap()).collect()
    }
}

impl Storage for Memory {
    fn status(&self, path: &str) -> io::Result<Option<Entry>> {
        let entry = |length| Entry { path: path.to_owned(), length, is_directory: false };
        Ok(self.files.get(path).map(|content| entry(content.len() as u64)))
    }

    fn list(&self, _: &str) -> io::Result<Vec<Entry>> {
        Ok(self.entries())
    }

    /// Reads come up short, as a real file system's may.
    fn read_at(&self, path: &str, position: u64, into: &mut [u8]) -> io::Result<usize> {
        let rest = self.files[path].get(position as usize..).unwrap_or_default();
        let count = rest.len().min(into.len()).min(3001);
        into[..count].copy_from_slice(&rest[..count]);
        self.bytes_read.fetch_add(count, Ordering::Relaxed);
        Ok(count)
    }
}

pub fn options(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}
