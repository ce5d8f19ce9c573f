//! A file of rows laid end to end, perhaps compressed as a whole.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};

use super::codec::Codec;
use super::{Output, write_failed};
use crate::{Result, usage};

/// Large enough to amortise a write, and small enough to stay in the cache.
const CHUNK_BYTES: usize = 128 << 10;

pub struct Stream {
    pending: Vec<u8>,
    out: Compressor,
}

enum Compressor {
    None(Output),
    Gzip(GzEncoder<Output>),
    Zlib(ZlibEncoder<Output>),
    Zstd(zstd::Encoder<'static, Output>),
}

impl Stream {
    pub fn new(out: Output, codec: Option<Codec>) -> Result<Self> {
        let out = match codec {
            None => Compressor::None(out),
            Some(Codec::Gzip) => Compressor::Gzip(GzEncoder::new(out, Compression::default())),
            Some(Codec::Deflate) => Compressor::Zlib(ZlibEncoder::new(out, Compression::default())),
            Some(Codec::Zstd) => {
                Compressor::Zstd(zstd::Encoder::new(out, 0).map_err(write_failed)?)
            }
            Some(other) => return Err(usage!("{} cannot compress a whole file.", other.name())),
        };
        Ok(Self { pending: Vec::new(), out })
    }

    /// The buffer to append the next row to.
    #[inline]
    pub fn next_row(&mut self) -> Result<&mut Vec<u8>> {
        if self.pending.len() >= CHUNK_BYTES {
            self.drain().map_err(write_failed)?;
        }
        Ok(&mut self.pending)
    }

    pub fn finish(mut self) -> Result<()> {
        self.drain().map_err(write_failed)?;
        let out = match self.out {
            Compressor::None(out) => Ok(out),
            Compressor::Gzip(encoder) => encoder.finish(),
            Compressor::Zlib(encoder) => encoder.finish(),
            Compressor::Zstd(encoder) => encoder.finish(),
        };
        out.and_then(|mut out| out.flush()).map_err(write_failed)
    }

    fn drain(&mut self) -> io::Result<()> {
        let out: &mut dyn Write = match &mut self.out {
            Compressor::None(out) => out,
            Compressor::Gzip(encoder) => encoder,
            Compressor::Zlib(encoder) => encoder,
            Compressor::Zstd(encoder) => encoder,
        };
        out.write_all(&self.pending)?;
        self.pending.clear();
        Ok(())
    }
}
