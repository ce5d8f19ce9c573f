//! Which way up an image is, from the places where Pillow's `exif_transpose` looks.

use std::io::Read;

use flate2::read::ZlibDecoder;
use image::ImageDecoder;
use image::metadata::Orientation;
use memchr::memmem;

use super::jpeg;
use crate::codec::image_format::Format;

/// The most that Pillow inflates of a PNG's text.
const TEXT_BYTES: u64 = 1 << 20;

/// Metadata that cannot be read turns nothing, as in a viewer.
pub fn of(decoder: &mut dyn ImageDecoder, format: Format, bytes: &[u8]) -> Orientation {
    let exif = match format {
        Format::Tiff => return decoder.orientation().unwrap_or(Orientation::NoTransforms),
        Format::Jpeg => Some(jpeg::exif(bytes)),
        Format::Png => exif_of_png(bytes),
        _ => decoder.exif_metadata().ok().flatten(),
    };
    // An EXIF tag overrules XMP even if its code means nothing.
    exif.and_then(|exif| in_exif(&exif))
        .or_else(|| in_xmp(&decoder.xmp_metadata().ok()??))
        .and_then(|code| Orientation::from_exif(code.try_into().ok()?))
        .unwrap_or(Orientation::NoTransforms)
}

/// The decoder has not yet seen a chunk that follows the pixels.
fn exif_of_png(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut rest = bytes.get(8..)?;
    let chunks = std::iter::from_fn(|| {
        let (length, after) = rest.split_first_chunk()?;
        let (kind, after) = after.split_first_chunk::<4>()?;
        let (body, after) = after.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        rest = after.get(4..)?;
        (kind != b"IEND").then_some((kind, body))
    });
    let mut profile = None;
    for (kind, body) in chunks {
        if kind == b"eXIf" {
            return Some(body.to_vec());
        }
        profile = body.strip_prefix(b"Raw profile type exif\0").map(|at| (kind, at)).or(profile);
    }
    profile.and_then(|(kind, body)| raw_profile(kind, body))
}

/// ImageMagick's EXIF in a text chunk: three lines of heading, and then hexadecimal digits.
fn raw_profile(kind: &[u8; 4], body: &[u8]) -> Option<Vec<u8>> {
    let (is_deflated, stored) = match (kind, body) {
        (b"tEXt", _) => (false, body),
        (b"zTXt", [_, rest @ ..]) => (true, rest),
        // A language and a translated key come first.
        (b"iTXt", [flag, _, rest @ ..]) => (*flag != 0, rest.splitn(3, |at| *at == 0).nth(2)?),
        _ => return None,
    };
    let mut inflated = Vec::new();
    if is_deflated {
        ZlibDecoder::new(stored).take(TEXT_BYTES).read_to_end(&mut inflated).ok()?;
    }
    let text = if is_deflated { &inflated } else { stored };
    let lines = text.splitn(4, |at| *at == b'\n').nth(3)?;
    let digits: Vec<u8> =
        lines.iter().filter_map(|at| Some(char::from(*at).to_digit(16)? as u8)).collect();
    Some(digits.as_chunks().0.iter().map(|[high, low]| (high << 4) | low).collect())
}

/// The `image` crate reads the tag only as a SHORT, and takes a code of 0 for no tag.
fn in_exif(mut exif: &[u8]) -> Option<usize> {
    const ORIENTATION: usize = 274;
    const SHORT: usize = 3;
    const LONG: usize = 4;
    // Some writers keep JPEG's prefix in other formats, or repeat it.
    while let Some(rest) = exif.strip_prefix(b"Exif\0\0") {
        exif = rest;
    }
    let number = |at: usize, width: usize| {
        let bytes = exif.get(at..)?.get(..width)?.iter();
        let push = |number: usize, byte: &u8| (number << 8) | usize::from(*byte);
        match exif.get(..2)? {
            b"II" => Some(bytes.rfold(0, push)),
            b"MM" => Some(bytes.fold(0, push)),
            _ => None,
        }
    };
    let directory = number(4, 4)?;
    let mut entries = (0..number(directory, 2)?).map(|index| directory + 2 + 12 * index);
    let entry = entries.rfind(|at| number(*at, 2) == Some(ORIENTATION))?;
    match (number(entry + 2, 2)?, number(entry + 4, 4)?) {
        (SHORT, 1) => number(entry + 8, 2),
        (LONG, 1) => number(entry + 8, 4),
        _ => Some(0),
    }
}

fn in_xmp(xmp: &[u8]) -> Option<usize> {
    const NAME: &[u8] = b"tiff:Orientation";
    match xmp[memmem::find(xmp, NAME)? + NAME.len()..] {
        [b'=', b'"', digit, ..] | [b'>', digit, ..] => Some(digit.wrapping_sub(b'0').into()),
        _ => None,
    }
}
