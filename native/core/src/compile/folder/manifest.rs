//! The file that marks a compiled folder, states its version, and vouches for its other files.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::io::{self, BufReader, Read};

use crc_fast::{CrcAlgorithm, Digest};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::graph::public_name;
use crate::base::storage::{FileReader, LocalFiles, Storage, join, read_all, without_bom};
use crate::{Error, Result, usage};

pub const MANIFEST: &str = "compiled.json";
pub const GRAPHS: &str = "graphs.pb";
pub const WEIGHTS: &str = "weights.safetensors";
pub(super) const SAMPLES: &str = "samples.tfrecord";
/// The files that loading needs, the graph first.
pub const FILES: [&str; 4] = [GRAPHS, MANIFEST, SAMPLES, WEIGHTS];
const VERSION: u64 = 1;

#[derive(Default, Deserialize, Serialize)]
pub struct Manifest {
    pub version: u64,
    /// What was compiled, and by which releases. It is only for people to read.
    pub made_from: Value,
    /// The tensors that can be fed, and those that can be fetched.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub files: BTreeMap<String, Checksum>,
    /// The tokenizer's and the configuration's files. They may be edited, but not left behind.
    pub companions: Vec<String>,
    /// The model, for messages.
    #[serde(skip)]
    pub shown: String,
}

#[derive(Deserialize, PartialEq, Serialize)]
pub struct Checksum {
    pub bytes: u64,
    crc32c: u64,
}

/// Sums what passes through it.
struct Summing<R>(R, Digest);

impl<R: Read> Read for Summing<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(into)?;
        self.1.update(&into[..count]);
        Ok(count)
    }
}

/// What `parse` makes of a file, and the checksum of all of it.
fn summed<T>(
    storage: &dyn Storage,
    path: &str,
    parse: impl FnOnce(&mut dyn Read) -> T,
) -> Result<(T, Checksum)> {
    let file = Summing(FileReader::new(storage, path, 0), Digest::new(CrcAlgorithm::Crc32Iscsi));
    let mut file = BufReader::with_capacity(1 << 20, file);
    let parsed = parse(&mut file);
    io::copy(&mut file, &mut io::sink()).map_err(Error::io(path))?;
    let digest = &file.get_ref().1;
    Ok((parsed, Checksum { bytes: digest.get_amount(), crc32c: digest.finalize() }))
}

impl Manifest {
    /// Completes the local folder `root`, whose other files are written.
    pub(super) fn write(mut self, root: &str) -> Result<()> {
        self.version = VERSION;
        for name in FILES.into_iter().filter(|name| *name != MANIFEST) {
            self.files.insert(name.to_owned(), summed(&LocalFiles, &join(root, name), |_| ())?.1);
        }
        let text = format!("{:#}\n", serde_json::json!(self));
        fs::write(join(root, MANIFEST), text).map_err(Error::io(root))
    }

    pub fn read(storage: &dyn Storage, root: &str, shown: &str) -> Result<Self> {
        let blank = Self { shown: shown.to_owned(), ..Self::default() };
        let path = join(root, MANIFEST);
        if storage.status(&path).map_err(Error::io(&path))?.is_none() {
            return Err(blank.damaged(MANIFEST, "it is missing"));
        }
        let json: Value = serde_json::from_slice(without_bom(&read_all(storage, &path)?))
            .map_err(|error| blank.damaged(MANIFEST, error))?;
        if let Some(version) = json["version"].as_u64().filter(|version| *version != VERSION) {
            return Err(usage!(
                "{shown} is a compiled folder of version {version}, and this tfscore reads version \
                 {VERSION}. Upgrade tfscore, or compile the model again with this one."
            ));
        }
        let read = Self::deserialize(json).map_err(|error| blank.damaged(MANIFEST, error))?;
        Ok(Self { shown: blank.shown, ..read })
    }

    /// Fails if a file is missing, cut or changed. Of the weights, only the length is looked at.
    pub fn check(&self, storage: &dyn Storage, root: &str) -> Result<()> {
        let companions = self.companions.iter().map(String::as_str);
        for name in FILES.into_iter().chain(companions) {
            let path = join(root, name);
            let found = storage.status(&path).map_err(Error::io(&path))?;
            let length = found.ok_or_else(|| self.damaged(name, "it is missing"))?.length;
            if let Some(Checksum { bytes, .. }) =
                self.files.get(name).filter(|at| at.bytes != length)
            {
                return Err(self.damaged(name, format!("it has {length} bytes, and not {bytes}")));
            }
        }
        [GRAPHS, SAMPLES]
            .into_iter()
            .try_for_each(|name| self.read_file(storage, root, name).map(drop))
    }

    /// Whether it was compiled for such a call, whose tensors have the export's names or its own.
    pub fn covers(&self, feeds: &[&str], fetches: &[&str]) -> bool {
        let are_among = |names: &[&str], known: &[String]| {
            names.iter().all(|name| known.contains(&public_name(name)))
        };
        are_among(feeds, &self.inputs) && are_among(fetches, &self.outputs)
    }

    pub fn weight_bytes(&self) -> u64 {
        self.files.values().map(|file| file.bytes).sum()
    }

    pub(super) fn read_file(
        &self,
        storage: &dyn Storage,
        root: &str,
        name: &str,
    ) -> Result<Vec<u8>> {
        self.read_with(storage, root, name, |file, _| {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes).map(|_| bytes)
        })
    }

    /// What `parse` makes of a file and its stated length, if the file is as it was written.
    pub(super) fn read_with<T>(
        &self,
        storage: &dyn Storage,
        root: &str,
        name: &str,
        parse: impl FnOnce(&mut dyn Read, u64) -> io::Result<T>,
    ) -> Result<T> {
        let stated = self.files.get(name);
        let stated = stated.ok_or_else(|| self.damaged(MANIFEST, format!("it lacks {name}")))?;
        let (parsed, found) = summed(storage, &join(root, name), |file| parse(file, stated.bytes))?;
        if found != *stated {
            return Err(self.damaged(name, format!("its checksum is not the one in {MANIFEST}")));
        }
        parsed.map_err(|error| self.damaged(name, error))
    }

    pub(super) fn damaged(&self, name: &str, cause: impl Display) -> Error {
        usage!(
            "The compiled model {} is damaged at {name}: {cause}. Copy the whole folder again, or \
             compile the model again.",
            self.shown
        )
    }
}
