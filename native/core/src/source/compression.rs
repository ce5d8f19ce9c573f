//! Gzip and zlib: telling them from a file's first bytes, and undoing them.

use flate2::{Decompress, FlushDecompress, Status};

use super::window::Stored;
use crate::base::names::redact;
use crate::base::storage::Storage;
use crate::codec::tfrecord::starts_with_header;
use crate::{Error, Result, usage};

/// How much of a file decides its compression. Every reader of the file judges the same bytes.
pub const HEAD_BYTES: usize = 4096;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b\x08";
const UNREADABLE: [(&str, &[u8]); 5] = [
    ("zstd", b"\x28\xb5\x2f\xfd"),
    ("xz", b"\xfd7zXZ\0"),
    ("lz4", b"\x04\x22\x4d\x18"),
    ("snappy", b"\xff\x06\0\0sNaPpY"),
    ("zip", b"PK\x03\x04"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Codec {
    Gzip,
    Zlib,
}

impl Codec {
    /// The codec of a file that starts with `head`, or `None` for a plain one.
    pub fn of(head: &[u8]) -> Option<Self> {
        let head = &head[..head.len().min(HEAD_BYTES)];
        // A record's length can spell either magic number, so a valid header comes first.
        if starts_with_header(head) {
            None
        } else if head.starts_with(GZIP_MAGIC) {
            Some(Self::Gzip)
        } else {
            is_zlib(head).then_some(Self::Zlib)
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zlib => "zlib",
        }
    }

    fn decompressor(self) -> Decompress {
        match self {
            Self::Gzip => Decompress::new_gzip(15),
            Self::Zlib => Decompress::new(true),
        }
    }
}

/// Two bytes of text such as `x^` make a zlib header, so the rest has to inflate as well.
fn is_zlib(head: &[u8]) -> bool {
    let [method, flags, ..] = *head else { return false };
    if method & 0x8f != 0x08 || !u16::from_be_bytes([method, flags]).is_multiple_of(31) {
        return false;
    }
    let mut inflated = Vec::with_capacity(16 * HEAD_BYTES);
    let status = Decompress::new(true).decompress_vec(head, &mut inflated, FlushDecompress::None);
    starts_with_header(&inflated)
        || status.is_ok_and(|status| status == Status::StreamEnd || head.len() == HEAD_BYTES)
}

/// Refuses a file in a compression that we do not read, which would otherwise pass for damage.
pub fn refuse_unreadable(path: &str, head: &[u8]) -> Result<()> {
    let is_bzip2 = head.starts_with(b"BZh") && head.get(4..10) == Some(b"1AY&SY");
    let by_magic = UNREADABLE.iter().find(|(_, magic)| head.starts_with(magic));
    match by_magic.map(|(name, _)| *name).or(is_bzip2.then_some("bzip2")) {
        Some(name) if !starts_with_header(head) => Err(unreadable(path, name)),
        _ => Ok(()),
    }
}

/// Hadoop's block formats have no magic number, so only a file's name shows them.
pub fn has_hadoop_codec(path: &str) -> bool {
    path.ends_with(".snappy") || path.ends_with(".lz4")
}

/// Refuses a file of such a name, unless its content shows that the name is wrong.
pub fn refuse_hadoop_codec(path: &str, head: &[u8]) -> Result<()> {
    if starts_with_header(head) || Codec::of(head).is_some() {
        return Ok(());
    }
    Err(unreadable(path, path.rsplit('.').next().unwrap_or_default()))
}

fn unreadable(path: &str, codec: &str) -> Error {
    usage!(
        "{} is compressed with {codec}; tfscore reads plain, gzip and zlib files. Decompress it \
         first, or read it with Spark and use write.",
        redact(path)
    )
}

/// Why a compressed file ended early.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// What came out is right, and the rest is missing.
    Cut,
    /// What came out may be wrong.
    Corrupt,
}

/// Decompresses one stream after another, and yields every byte that precedes a fault.
pub struct Inflater {
    pub codec: Codec,
    pub fault: Option<Fault>,
    /// `None` between two streams.
    stream: Option<Decompress>,
    input: Vec<u8>,
    used: usize,
    filled: usize,
}

impl Inflater {
    /// `input` is a buffer whose first `filled` bytes are the start of the file.
    pub fn new(codec: Codec, input: Vec<u8>, filled: usize) -> Self {
        Self { codec, fault: None, stream: None, input, used: 0, filled }
    }

    /// Bytes that were read from the file and not decompressed.
    pub fn unused(&self) -> usize {
        self.filled - self.used
    }

    /// Fills some of `into`; 0 means the end, or a fault.
    pub fn read(
        &mut self,
        storage: &dyn Storage,
        file: &mut Stored,
        into: &mut [u8],
    ) -> Result<usize> {
        while self.fault.is_none() {
            if self.used == self.filled {
                (self.used, self.filled) = (0, file.read(storage, &mut self.input)?);
            }
            let input = &self.input[self.used..self.filled];
            if input.is_empty() && self.stream.is_none() {
                break;
            }
            let stream = self.stream.get_or_insert_with(|| self.codec.decompressor());
            let (taken, given) = (stream.total_in(), stream.total_out());
            let status = stream.decompress(input, into, FlushDecompress::None);
            let (taken, given) = (stream.total_in() - taken, stream.total_out() - given);
            self.used += taken as usize;
            match status {
                Err(_) => self.fault = Some(Fault::Corrupt),
                Ok(Status::StreamEnd) => self.stream = None,
                Ok(_) if taken == 0 && given == 0 => self.fault = Some(Fault::Cut),
                Ok(_) => {}
            }
            if given > 0 {
                return Ok(given as usize);
            }
        }
        Ok(0)
    }
}
