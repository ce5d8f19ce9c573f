//! BMP. The `image` crate reads every header but that of OS/2 2.

use std::io::Cursor;

use image::{ImageFormat, ImageResult};

use super::{Decoder, read_by_library};
use crate::base::settings::Limit;

pub fn open(bytes: &[u8], limit: Limit) -> ImageResult<Decoder<'_>> {
    // That header is the 40 bytes of Windows', and 24 more that say nothing of the pixels.
    let (Some(&[a, b, c, d, 64]), Some(rest)) = (bytes.get(10..15), bytes.get(78..)) else {
        return read_by_library(Cursor::new(bytes), ImageFormat::Bmp, limit);
    };
    let pixels_at = u32::from_le_bytes([a, b, c, d]).saturating_sub(24).to_le_bytes();
    let of_windows = [&bytes[..10], &pixels_at, &[40], &bytes[15..54], rest].concat();
    read_by_library(Cursor::new(of_windows), ImageFormat::Bmp, limit)
}
