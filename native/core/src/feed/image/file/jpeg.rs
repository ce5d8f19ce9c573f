//! JPEG, by the `image` crate's own decoder in its strict mode. The crate itself runs it in the
//! lenient one, which paints what is missing of a cut or corrupt file grey.

use image::error::DecodingError;
use image::{ColorType, ImageDecoder, ImageError, ImageFormat, ImageResult};
use zune_jpeg::JpegDecoder;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::{Decoder, unread};

struct Jpeg<'a>(JpegDecoder<ZCursor<&'a [u8]>>);

pub fn open(bytes: &[u8]) -> ImageResult<Decoder<'_>> {
    let any_size = DecoderOptions::default().set_max_width(usize::MAX).set_max_height(usize::MAX);
    // Stray bytes between the headers harm no pixel, and cameras write them.
    let mut decoder =
        JpegDecoder::new_with_options(ZCursor::new(bytes), any_size.set_strict_mode(false));
    decoder.decode_headers().map_err(failed)?;
    let is_grey = decoder.input_colorspace() == Some(ColorSpace::Luma);
    let colors = if is_grey { ColorSpace::Luma } else { ColorSpace::RGB };
    decoder.set_options(any_size.set_strict_mode(true).jpeg_set_out_colorspace(colors));
    Ok(Box::new(Jpeg(decoder)))
}

impl ImageDecoder for Jpeg<'_> {
    fn dimensions(&self) -> (u32, u32) {
        self.0.dimensions().map_or((0, 0), |(width, height)| (width as u32, height as u32))
    }

    fn color_type(&self) -> ColorType {
        match self.0.output_colorspace() {
            Some(ColorSpace::Luma) => ColorType::L8,
            _ => ColorType::Rgb8,
        }
    }

    fn xmp_metadata(&mut self) -> ImageResult<Option<Vec<u8>>> {
        Ok(self.0.xmp().cloned())
    }

    fn read_image(mut self, pixels: &mut [u8]) -> ImageResult<()> {
        self.0.decode_into(pixels).map_err(failed)
    }

    fn read_image_boxed(self: Box<Self>, pixels: &mut [u8]) -> ImageResult<()> {
        (*self).read_image(pixels)
    }
}

/// All Exif segments joined, as Pillow joins them. The decoder keeps only the last.
pub fn exif(mut rest: &[u8]) -> Vec<u8> {
    const APP1: u8 = 0xE1;
    const START_OF_SCAN: u8 = 0xDA;
    let mut exif = Vec::new();
    loop {
        rest = match *rest {
            [] | [0xFF, START_OF_SCAN, ..] => return exif,
            // The markers that have a length.
            [0xFF, marker @ (0xC0..=0xCF | 0xDB..=0xFE), high, low, ref after @ ..] => {
                let length = u16::from_be_bytes([high, low]).saturating_sub(2);
                let (body, next) = after.split_at_checked(length.into()).unwrap_or_default();
                if marker == APP1 {
                    exif.extend(body.strip_prefix(b"Exif\0\0").unwrap_or_default());
                }
                next
            }
            [_, ref next @ ..] => next,
        };
    }
}

fn failed(error: DecodeErrors) -> ImageError {
    match error {
        DecodeErrors::Unsupported(scheme) => unread(ImageFormat::Jpeg, format!("{scheme:?}")),
        // The standard allows it, but the decoder takes it for damage.
        DecodeErrors::Format(text) if text.contains("not a power of two(3)") => {
            unread(ImageFormat::Jpeg, "a horizontal sampling factor of 3")
        }
        other => ImageError::Decoding(DecodingError::new(ImageFormat::Jpeg.into(), other)),
    }
}
