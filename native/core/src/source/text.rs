//! Lines of text, ended by LF, CRLF or CR as Spark reads them. A split owns the lines that start
//! in it.

use arrow::datatypes::{DataType, Field, Fields};
use memchr::memchr2;

use super::compression::{Fault, HEAD_BYTES};
use super::layout::Layout;
use super::rows::{Decoder, Framing, Item};
use super::whole::WholeRecord;
use super::window::{Window, announce_heads, read_start};
use super::{SourceSpec, Split, spread};
use crate::base::names::redact;
use crate::base::settings::{Limit, Limits};
use crate::base::storage::{Entry, Storage};
use crate::{Result, usage};

pub const COLUMN: &str = "value";
pub const UTF8_BOM: &[u8] = b"\xef\xbb\xbf";
const FILES_CHECKED: usize = 8;

pub fn fields(
    storage: &dyn Storage,
    files: &[Entry],
    spec: &SourceSpec,
    given: Option<Fields>,
) -> Result<Fields> {
    let checked = spread(files, FILES_CHECKED);
    announce_heads(storage, &checked, HEAD_BYTES)?;
    for file in checked {
        refuse_utf16(&file.path, &read_start(storage, file, HEAD_BYTES)?.0)?;
    }
    let fields = given.unwrap_or_else(|| vec![Field::new(COLUMN, DataType::Utf8, true)].into());
    decoder(&Layout::stored_among(&fields, spec))?;
    Ok(fields)
}

pub fn decoder(fields: &Fields) -> Result<Box<dyn Decoder>> {
    Ok(Box::new(WholeRecord::lone("A text file", fields)?))
}

/// Whether text that starts with `head` is UTF-16, and if so whether it is big-endian.
pub fn utf16_is_big_endian(head: &[u8]) -> Option<bool> {
    match head {
        [0xff, 0xfe, ..] | [1..=0xff, 0, 1..=0xff, 0, ..] => Some(false),
        [0xfe, 0xff, ..] | [0, 1..=0xff, 0, 1..=0xff, ..] => Some(true),
        _ => None,
    }
}

fn refuse_utf16(path: &str, head: &[u8]) -> Result<()> {
    match utf16_is_big_endian(head) {
        None => Ok(()),
        Some(_) => Err(usage!(
            "{} is UTF-16, and text input must be UTF-8. Convert it, as with \
             `iconv -f UTF-16 -t UTF-8`.",
            redact(path)
        )),
    }
}

pub struct Lines {
    window: Window,
    /// Lines that start here or later are another split's.
    end: u64,
    tolerant: bool,
    line_limit: Limit,
    /// Whether the window is still in a line of the split before.
    is_mid_line: bool,
    /// Where the last line found lies in the window, and its size with its ending.
    line: std::ops::Range<usize>,
    held: usize,
}

impl Lines {
    /// The size of the line ending at `at`.
    fn ending(&mut self, storage: &dyn Storage, at: usize) -> Result<usize> {
        let is_crlf = self.window.bytes()[at] == b'\r'
            && self.window.fill(storage, at + 2)?[at..].starts_with(b"\r\n");
        Ok(1 + usize::from(is_crlf))
    }

    fn skip_line(&mut self, storage: &dyn Storage) -> Result<()> {
        while self.window.position() < self.end {
            let bytes = self.window.fill(storage, 1)?;
            let (found, in_view) = (memchr2(b'\n', b'\r', bytes), bytes.len());
            let Some(at) = found else {
                self.window.consume(in_view);
                continue;
            };
            let ending = self.ending(storage, at)?;
            self.window.consume(at + ending);
            break;
        }
        Ok(())
    }

    /// The length of the line in view and of its ending, which is 0 at the end of the file.
    fn measure(&mut self, storage: &dyn Storage) -> Result<(usize, usize)> {
        let mut length = 0;
        loop {
            let unseen = &self.window.fill(storage, length + 1)?[length..];
            let (found, is_last) = (memchr2(b'\n', b'\r', unseen), unseen.is_empty());
            length += found.unwrap_or(unseen.len());
            self.line_limit.check(length as u64, || {
                let (offset, path) = (self.window.position(), redact(self.window.path()));
                format!("The size of the line at offset {offset} of {path}")
            })?;
            if found.is_some() {
                return Ok((length, self.ending(storage, length)?));
            } else if is_last {
                return Ok((length, 0));
            }
        }
    }
}

impl Framing for Lines {
    fn new(window: Window, split: &Split, tolerant: bool, limits: &Limits) -> Self {
        let end = if window.codec().is_some() { u64::MAX } else { split.end };
        let (line_limit, is_mid_line) = (limits.record_bytes, split.start > 0);
        Self { window, end, tolerant, line_limit, is_mid_line, line: 0..0, held: 0 }
    }

    fn next(&mut self, storage: &dyn Storage) -> Result<Option<Item>> {
        if std::mem::take(&mut self.is_mid_line) {
            self.skip_line(storage)?;
        }
        self.window.consume(std::mem::take(&mut self.held));
        let offset = self.window.position();
        if offset >= self.end {
            return Ok(None);
        }
        let mut start = 0;
        if offset == 0 {
            self.window.fill(storage, 4)?;
            refuse_utf16(self.window.path(), self.window.bytes())?;
            start = if self.window.bytes().starts_with(UTF8_BOM) { UTF8_BOM.len() } else { 0 };
        }
        let (length, ending) = self.measure(storage)?;
        if ending == 0 {
            match self.window.fault() {
                Some((Fault::Cut, cause)) if self.tolerant => {
                    self.end = 0;
                    let bytes = self.window.abandon(storage)?;
                    return Ok(Some(Item::Lost { offset, bytes, cause }));
                }
                Some((Fault::Cut, cause)) => return Err(self.window.damaged(offset, cause)),
                // Lines have no checksums of their own, so this damage cannot be passed over.
                Some((Fault::Corrupt, cause)) => {
                    let cause = format!("{cause}, so the lines before may be wrong too");
                    return Err(self.window.damaged(offset, cause));
                }
                None if length == start => return Ok(None),
                None => {}
            }
        }
        (self.line, self.held) = (start..length, length + ending);
        Ok(Some(Item::Record { offset }))
    }

    fn record(&self) -> &[u8] {
        &self.window.bytes()[self.line.clone()]
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::testing::*;

    fn lines(content: &[u8], split_bytes: u64) -> Vec<String> {
        let read = Job::new("text", [content]).split_every(split_bytes).read().unwrap();
        read.column("value").iter().map(|line| line.as_str().unwrap().to_owned()).collect()
    }

    #[test]
    fn every_line_ending_gives_the_same_lines_at_every_split_size() {
        let expected = ["é one", "", "two", "", "", "three"];
        let forms = ["\n", "\r\n", "\r"].into_iter().flat_map(|ending| {
            let text = expected.join(ending);
            [format!("{text}{ending}"), format!("\u{feff}{text}"), text]
        });
        for text in forms {
            for split_bytes in 1..=text.len() as u64 {
                assert_eq!(lines(text.as_bytes(), split_bytes), expected, "{text:?}");
            }
            assert_eq!(lines(&gzip(text.as_bytes()), 7), expected);
            assert_eq!(lines(&zlib(text.as_bytes()), 7), expected);
        }
    }

    #[test]
    fn a_file_with_no_text_has_no_rows_and_a_lone_newline_has_one() {
        assert!(lines(b"", 1).is_empty() && lines(b"\xef\xbb\xbf", 1).is_empty());
        assert_eq!(lines(b"\n", 1), [""]);
    }

    #[test]
    fn text_that_starts_like_zlib_is_text() {
        assert_eq!(lines(b"x^2 + y\nHK\n", 100), ["x^2 + y", "HK"]);
    }

    #[test]
    fn a_line_longer_than_a_read_is_whole_unless_it_passes_the_limit() {
        let long = "a".repeat(2_500_000);
        let content = format!("{long}\r\nb");
        assert_eq!(lines(content.as_bytes(), 1 << 20), [&long, "b"]);
        let mut job = Job::new("text", [content]);
        job.limits.record_bytes.value = 1000;
        assert!(job.failure().contains("spark.tfscore.limit.recordBytes"));
    }

    #[test]
    fn a_line_that_is_not_utf8_fails_alone() {
        let read = Job::new("text", [b"a\ncaf\xe9\nb"]).read().unwrap();
        assert_eq!(read.column("value"), [json!("a"), json!(null), json!("b")]);
        assert_eq!((read.offsets, read.errors[0].0), (vec![0, 2, 7], 1));
        assert!(read.errors[0].1.contains("not UTF-8") && read.errors[0].1.ends_with("binary"));
    }

    #[test]
    fn other_encodings_and_compressions_are_named() {
        assert!(Job::new("text", [b"\xff\xfea\0\n\0"]).failure().contains("UTF-16"));
        let packed = zstd::encode_all(&b"a\n"[..], 1).unwrap();
        assert!(Job::new("text", [packed]).failure().contains("compressed with zstd"));
    }

    #[test]
    fn a_cut_gzip_file_never_gives_half_a_line_and_a_corrupt_one_always_fails() {
        let whole = gzip(b"first line\nsecond line\n");
        for cut in 3..whole.len() {
            assert!(Job::new("text", [&whole[..cut]]).failure().contains("cut short"));
            let read = Job::new("text", [&whole[..cut]]).tolerant().read().unwrap();
            let lines = read.column("value");
            let (lost, good) = lines.split_last().unwrap();
            assert!(
                lost.is_null() && [json!("first line"), json!("second line")].starts_with(good)
            );
        }
        let mut flipped = whole.clone();
        flipped[whole.len() - 6] ^= 1;
        assert!(Job::new("text", [flipped]).tolerant().failure().contains("corrupt"));
    }
}
