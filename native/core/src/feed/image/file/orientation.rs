//! Which way up an image is, from the places where Pillow's `exif_transpose` looks.

use image::ImageDecoder;
use image::metadata::Orientation;
use memchr::memmem;

use crate::codec::image_format::Format;

/// Metadata that cannot be read turns nothing, as in a viewer.
pub fn of(decoder: &mut dyn ImageDecoder, format: Format, bytes: &[u8]) -> Orientation {
    let stated = match format {
        Format::Tiff => decoder.orientation().ok(),
        _ => decoder.exif_metadata().ok().flatten().and_then(|exif| in_exif(&exif)),
    };
    // The decoder has not yet seen a chunk that follows the pixels.
    let late = || memmem::find_iter(bytes, b"eXIf").find_map(|at| in_exif(&bytes[at + 4..]));
    stated
        .or_else(|| (format == Format::Png).then(late)?)
        .or_else(|| in_xmp(&decoder.xmp_metadata().ok()??))
        .unwrap_or(Orientation::NoTransforms)
}

/// Some writers keep JPEG's prefix in other formats.
fn in_exif(exif: &[u8]) -> Option<Orientation> {
    Orientation::from_exif_chunk(exif.strip_prefix(b"Exif\0\0").unwrap_or(exif))
}

fn in_xmp(xmp: &[u8]) -> Option<Orientation> {
    const NAME: &[u8] = b"tiff:Orientation";
    match xmp[memmem::find(xmp, NAME)? + NAME.len()..] {
        [b'=', b'"', digit, ..] | [b'>', digit, ..] => {
            Orientation::from_exif(digit.wrapping_sub(b'0'))
        }
        _ => None,
    }
}
