//! The tensors of a folder's safetensors files, whole or sharded.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};

use half::{bf16, f16};
use safetensors::Dtype;

use crate::base::names::redact;
use crate::base::storage::{FileReader, Storage, is_inside, join, read_json};
use crate::base::tensor::Tensor;
use crate::compile::folder::safetensors_header;
use crate::{Error, Result, usage};

pub const SAFETENSORS: &str = "model.safetensors";
pub const SHARD_INDEX: &str = "model.safetensors.index.json";
/// So many stored rows are turned at a time, which keeps the writes within whole cache lines.
const ROWS_AT_A_TIME: usize = 64;

/// Where a tensor lies, and how it is to be read.
#[derive(Clone)]
pub struct Stored {
    pub file: String,
    start: u64,
    dtype: Dtype,
    /// As it is read.
    pub shape: Vec<usize>,
    is_transposed: bool,
}

/// The tensors of one model or module, by name.
pub struct Checkpoint {
    folder: String,
    tensors: BTreeMap<String, Stored>,
    pub files: Vec<String>,
}

impl Checkpoint {
    /// Reads only the files' headers.
    pub fn open(storage: &dyn Storage, folder: &str) -> Result<Self> {
        let has = |name: &str| {
            storage
                .status(&join(folder, name))
                .map(|found| found.is_some())
                .map_err(Error::io(folder))
        };
        let mut all =
            Self { folder: folder.to_owned(), tensors: BTreeMap::new(), files: Vec::new() };
        if has(SAFETENSORS)? {
            all.add(storage, &join(folder, SAFETENSORS))?;
        } else if has(SHARD_INDEX)? {
            let path = join(folder, SHARD_INDEX);
            let index = read_json(storage, &path)?;
            let names = index["weight_map"].as_object().into_iter().flat_map(|map| map.values());
            for name in BTreeSet::from_iter(names.map(|name| name.as_str().unwrap_or_default())) {
                if !is_inside(name) {
                    return Err(damaged(
                        &path,
                        format!("its shard '{name}' is outside the folder"),
                    ));
                }
                all.add(storage, &join(folder, name))?;
            }
            all.files.push(path);
        } else {
            return Err(usage!(
                "{} has no {SAFETENSORS}. Weights in a pickle, such as pytorch_model.bin, are never \
                 read, since it can run code. Load the model in Python, and save it again with \
                 save_pretrained, which writes safetensors.",
                redact(folder)
            ));
        }
        Ok(all)
    }

    fn add(&mut self, storage: &dyn Storage, path: &str) -> Result<()> {
        let file = storage.status(path).map_err(Error::io(path))?;
        let length = file.ok_or_else(|| damaged(path, "it is missing"))?.length;
        let (header, start) = safetensors_header(&mut FileReader::new(storage, path, 0), length)
            .map_err(|error| damaged(path, error))?;
        for (name, info) in header.tensors() {
            // Early checkpoints have TensorFlow's names for a norm's two vectors.
            let name = name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias");
            let (file, start) = (path.to_owned(), start + info.data_offsets.0 as u64);
            let (dtype, shape) = (info.dtype, info.shape.clone());
            self.tensors.insert(name, Stored { file, start, dtype, shape, is_transposed: false });
        }
        self.files.push(path.to_owned());
        Ok(())
    }

    pub fn has(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    /// The tensor `name`, which must have such a shape.
    pub fn get(&self, name: &str, shape: &[Option<usize>]) -> Result<Stored> {
        let stored =
            self.tensors.get(name).ok_or_else(|| self.misfit(format!("{name} is missing")))?;
        let fits = |(size, wanted): (&usize, &Option<usize>)| {
            *size > 0 && wanted.is_none_or(|wanted| wanted == *size)
        };
        if stored.shape.len() != shape.len() || !stored.shape.iter().zip(shape).all(fits) {
            return Err(self.misfit(format!("{name} has the shape {:?}", stored.shape)));
        }
        match stored.dtype {
            Dtype::F32 | Dtype::F16 | Dtype::BF16 | Dtype::F64 => Ok(stored.clone()),
            other => Err(self.misfit(format!("{name} has the type {other}, and not a float's"))),
        }
    }

    pub fn misfit(&self, reason: String) -> Error {
        usage!(
            "The weights in {} do not fit its config.json: {reason}. Download the model again, or \
             save it again with save_pretrained.",
            redact(&self.folder)
        )
    }
}

fn damaged(path: &str, cause: impl std::fmt::Display) -> Error {
    usage!(
        "{} is damaged, or is not safetensors: {cause}. Download or copy it again; a git clone \
         needs `git lfs install --local && git lfs pull`.",
        redact(path)
    )
}

impl Stored {
    /// A matrix with its two axes swapped.
    pub fn transposed(self) -> Self {
        Self { shape: vec![self.shape[1], self.shape[0]], is_transposed: true, ..self }
    }

    /// Its values as float32.
    pub fn read(&self, storage: &dyn Storage) -> io::Result<Tensor> {
        let count = self.shape.iter().product();
        let columns = self.shape[if self.is_transposed { 0 } else { self.shape.len() - 1 }];
        let (rows, mut values) = (count / columns, vec![0.0; count]);
        let mut file = FileReader::new(storage, &self.file, self.start);
        let step =
            if self.is_transposed { ROWS_AT_A_TIME } else { (1_usize << 18).div_ceil(columns) };
        for first in (0..rows).step_by(step) {
            let own = step.min(rows - first);
            let mut bytes = vec![0; own * columns * self.dtype.bitsize() / 8];
            file.read_exact(&mut bytes)?;
            let floats = self.floats(&bytes);
            if !self.is_transposed {
                values[first * columns..][..floats.len()].copy_from_slice(&floats);
                continue;
            }
            for (column, into) in values.chunks_mut(rows).enumerate() {
                let from = floats[column..].iter().step_by(columns);
                into[first..][..own].iter_mut().zip(from).for_each(|(into, from)| *into = *from);
            }
        }
        Ok(Tensor::of(self.shape.clone(), values))
    }

    fn floats(&self, bytes: &[u8]) -> Vec<f32> {
        fn each<const N: usize>(bytes: &[u8], float: impl Fn([u8; N]) -> f32) -> Vec<f32> {
            bytes.as_chunks().0.iter().copied().map(float).collect()
        }
        match self.dtype {
            Dtype::F16 => each(bytes, |one| f16::from_le_bytes(one).to_f32()),
            Dtype::BF16 => each(bytes, |one| bf16::from_le_bytes(one).to_f32()),
            Dtype::F64 => each(bytes, |one| f64::from_le_bytes(one) as f32),
            _ => each(bytes, f32::from_le_bytes),
        }
    }
}
