//! JPEG, by the `image` crate's own decoder in its strict mode. The crate itself runs it in the
//! lenient one, which paints what is missing of a cut or corrupt file grey.

use image::error::{DecodingError, UnsupportedError, UnsupportedErrorKind};
use image::{ColorType, ImageDecoder, ImageError, ImageFormat, ImageResult};
use zune_jpeg::JpegDecoder;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::Decoder;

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

    fn exif_metadata(&mut self) -> ImageResult<Option<Vec<u8>>> {
        Ok(self.0.exif().cloned())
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

fn failed(error: DecodeErrors) -> ImageError {
    let format = ImageFormat::Jpeg.into();
    match error {
        DecodeErrors::Unsupported(scheme) => {
            let kind = UnsupportedErrorKind::GenericFeature(format!("{scheme:?}"));
            ImageError::Unsupported(UnsupportedError::from_format_and_kind(format, kind))
        }
        other => ImageError::Decoding(DecodingError::new(format, other)),
    }
}
