//! Access to users' files. In a job the JVM provides it, so that every Hadoop file system works.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path};

use serde::{Deserialize, Serialize};

use super::names::redact;
use crate::{Error, Result, usage};

/// A file or a folder.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Entry {
    /// The qualified path, as Hadoop prints it: `file:/data/a b`, not percent-encoded.
    pub path: String,
    /// The size in bytes.
    pub length: u64,
    /// Whether it is a folder.
    pub is_directory: bool,
}

impl Entry {
    /// The last part of the path.
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// A file system. Call it only from the thread that entered the library.
pub trait Storage: Send + Sync {
    /// What is at `path`, or `None` if nothing is.
    fn status(&self, path: &str) -> io::Result<Option<Entry>>;

    /// The children of a folder, hidden ones included, in no order.
    fn list(&self, path: &str) -> io::Result<Vec<Entry>>;

    /// Reads some bytes at `position`; 0 means the end of the file. Ask for about a megabyte.
    fn read_at(&self, path: &str, position: u64, into: &mut [u8]) -> io::Result<usize>;

    /// Announces a range that will be read after those announced before, so it can be read ahead.
    fn will_read(&self, _path: &str, _range: Range<u64>) -> io::Result<()> {
        Ok(())
    }
}

/// A file of a [`Storage`] as a stream, from a position to its end.
pub struct FileReader<S> {
    storage: S,
    path: String,
    position: u64,
}

impl<S> FileReader<S> {
    /// Starts at `position`; `storage` is a reference or an `Arc`.
    pub fn new(storage: S, path: &str, position: u64) -> Self {
        Self { storage, path: path.to_owned(), position }
    }
}

impl<S: std::ops::Deref<Target: Storage>> Read for FileReader<S> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.storage.read_at(&self.path, self.position, into)?;
        self.position += count as u64;
        Ok(count)
    }
}

/// The whole of a file.
pub fn read_all(storage: &dyn Storage, path: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut reader = BufReader::with_capacity(1 << 20, FileReader::new(storage, path, 0));
    io::copy(&mut reader, &mut bytes).map_err(Error::io(path))?;
    Ok(bytes)
}

/// The content of a JSON file.
pub fn read_json(storage: &dyn Storage, path: &str) -> Result<serde_json::Value> {
    serde_json::from_slice(without_bom(&read_all(storage, path)?))
        .map_err(|error| usage!("{} is not JSON: {error}.", redact(path)))
}

/// Whether a name that a file gives can only be of something below that file's folder.
pub fn is_inside(name: &str) -> bool {
    let mut parts =
        Path::new(name).components().filter(|part| *part != Component::CurDir).peekable();
    parts.peek().is_some() && parts.all(|part| matches!(part, Component::Normal(_)))
}

/// The path of `name` in `folder`.
pub fn join(folder: &str, name: &str) -> String {
    format!("{}/{name}", folder.trim_end_matches('/'))
}

/// The name of `file` below `root`.
pub fn relative<'a>(root: &str, file: &'a str) -> &'a str {
    file.strip_prefix(root).unwrap_or(file).trim_start_matches('/')
}

/// Streams a file into `sink`, a megabyte at a time.
pub fn copy_file(storage: &dyn Storage, path: &str, sink: &mut dyn Write) -> Result<()> {
    let mut file = BufReader::with_capacity(1 << 20, FileReader::new(storage, path, 0));
    loop {
        let piece = file.fill_buf().map_err(Error::io(path))?;
        let length = piece.len();
        if length == 0 {
            return Ok(());
        }
        sink.write_all(piece).map_err(Error::io(&format!("the local copy of {path}")))?;
        file.consume(length);
    }
}

/// The folder that holds `path`.
pub fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or(".", |(parent, _)| match parent {
        _ if parent.is_empty() || parent.ends_with(':') => &path[..=parent.len()],
        _ => parent,
    })
}

/// A text file's content, less the mark that some editors put before UTF-8.
pub fn without_bom(file: &[u8]) -> &[u8] {
    file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file)
}

/// This machine's own files: staged models, and tests.
pub struct LocalFiles;

impl LocalFiles {
    /// Whether a path is a `file:` path or a bare one.
    pub fn has(path: &str) -> bool {
        path.starts_with("file:")
            || !path.split('/').next().is_some_and(|first| first.ends_with(':'))
    }

    /// The local path of a `file:` path or a bare one.
    pub fn path_of(path: &str) -> &Path {
        Path::new(path.strip_prefix("file:").unwrap_or(path))
    }
}

impl Storage for LocalFiles {
    fn status(&self, path: &str) -> io::Result<Option<Entry>> {
        match fs::metadata(Self::path_of(path)) {
            Ok(found) => {
                let path = path.to_owned();
                Ok(Some(Entry { path, length: found.len(), is_directory: found.is_dir() }))
            }
            Err(e)
                if matches!(e.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
            {
                Ok(None)
            }
            Err(e) => Err(e),
        }
    }

    fn list(&self, path: &str) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for child in fs::read_dir(Self::path_of(path))? {
            let name = child?.file_name();
            entries.extend(self.status(&format!("{path}/{}", name.to_string_lossy()))?);
        }
        Ok(entries)
    }

    fn read_at(&self, path: &str, position: u64, into: &mut [u8]) -> io::Result<usize> {
        File::open(Self::path_of(path))?.read_at(into, position)
    }
}
