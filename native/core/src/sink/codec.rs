//! The names of compression codecs.

use serde::{Deserialize, Serialize};

use crate::base::names::listed;
use crate::{Result, usage};

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Codec {
    Gzip,
    /// zlib's framing for a whole file, as Hadoop's `DefaultCodec` writes; raw inside Avro.
    Deflate,
    Zstd,
    Snappy,
    Lz4,
}

impl Codec {
    /// The codecs that can wrap a whole file.
    pub const STREAMS: &[Self] = &[Self::Gzip, Self::Deflate, Self::Zstd];

    /// Reads a short name or the name of a Hadoop codec class, if `format` has that codec.
    pub fn choose(given: Option<&str>, format: &str, choices: &[Self]) -> Result<Option<Self>> {
        let Some(given) = given else { return Ok(None) };
        let name = given.trim().to_lowercase();
        let class = name.strip_prefix("org.apache.hadoop.io.compress.").unwrap_or(&name);
        let codec = match class.strip_suffix("codec").unwrap_or(class) {
            "" | "none" | "uncompressed" => return Ok(None),
            "gzip" | "gz" => Some(Self::Gzip),
            "deflate" | "zlib" | "default" => Some(Self::Deflate),
            "zstd" | "zstandard" => Some(Self::Zstd),
            "snappy" => Some(Self::Snappy),
            "lz4" | "lz4_raw" => Some(Self::Lz4),
            _ => None,
        };
        codec.filter(|codec| choices.contains(codec)).map(Some).ok_or_else(|| {
            let choices = listed(choices.iter().map(|codec| codec.name()));
            usage!(
                "{format} files have no compression '{given}'. The choices are: none, {choices}."
            )
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Deflate => "deflate",
            Self::Zstd => "zstd",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
        }
    }

    /// The end of a name by which Hadoop knows a file's codec.
    pub fn suffix(codec: Option<Self>) -> &'static str {
        match codec {
            None => "",
            Some(Self::Gzip) => ".gz",
            Some(Self::Deflate) => ".deflate",
            Some(Self::Zstd) => ".zst",
            Some(Self::Snappy) => ".snappy",
            Some(Self::Lz4) => ".lz4",
        }
    }
}
