//! An encoded image: what it declares, and then its pixels. Every error is a fault of its row.

mod bmp;
mod jpeg;
mod orientation;
mod tiff;

use std::io::Cursor;
use std::panic::{AssertUnwindSafe, catch_unwind};

use image::error::{UnsupportedError, UnsupportedErrorKind};
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, ImageResult};

use super::pixels::{Pixels, Values};
use super::{bytes_of, rejected};
use crate::Result;
use crate::base::settings::Limit;
use crate::codec::image_format::Format;

const CONVERT: &str = "convert it to JPEG or PNG first";

type Decoder<'a> = Box<dyn ImageDecoder + 'a>;

/// An image of which only the header has been read.
pub struct File<'a> {
    decoder: Decoder<'a>,
    format: Format,
    orientation: Orientation,
    limit: Limit,
}

impl<'a> File<'a> {
    pub fn open(bytes: &'a [u8], is_upright: bool, limit: Limit) -> Result<Self> {
        let format = match Format::of(bytes) {
            Some(format) => format,
            None if bytes.is_empty() => return Err(rejected("the image is empty")),
            None => {
                let start = bytes[..bytes.len().min(16)].escape_ascii();
                return Err(rejected(format!(
                    "it is no JPEG, PNG, GIF, BMP, WebP or TIFF; it starts \"{start}\""
                )));
            }
        };
        let by_library = |format| read_by_library(Cursor::new(bytes), format, limit);
        let mut decoder = match format {
            Format::Jpeg => guarded(limit, || jpeg::open(bytes)),
            Format::Png => guarded(limit, || by_library(ImageFormat::Png)),
            Format::Gif => guarded(limit, || by_library(ImageFormat::Gif)),
            Format::Bmp => guarded(limit, || bmp::open(bytes, limit)),
            Format::WebP => guarded(limit, || by_library(ImageFormat::WebP)),
            Format::Tiff => guarded(limit, || tiff::open(bytes, limit)),
            Format::Unread(name) => {
                Err(rejected(format!("the image is {name}, which is not supported; {CONVERT}")))
            }
        }?;
        if matches!(decoder.dimensions(), (0, _) | (_, 0)) {
            return Err(rejected("the image is broken: it declares no pixels"));
        }
        let orientation = match is_upright {
            true => guarded(limit, || Ok(orientation::of(&mut *decoder, format, bytes)))?,
            false => Orientation::NoTransforms,
        };
        Ok(Self { decoder, format, orientation, limit })
    }

    /// Its height and width once it is turned, and its own channels.
    pub fn shape(&self) -> [usize; 3] {
        use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
        let (width, height) = match (self.orientation, self.decoder.dimensions()) {
            (Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH, (x, y)) => (y, x),
            (_, stored) => stored,
        };
        // The decoder gives every GIF an alpha channel.
        let own = self.decoder.color_type().channel_count();
        let channels = if self.format == Format::Gif { 3 } else { own.into() };
        [height as usize, width as usize, channels]
    }

    /// Its first frame or page, with that many channels.
    pub fn decode(self, channels: usize) -> Result<Pixels> {
        let ([height, width, _], color) = (self.shape(), self.decoder.color_type());
        let own = usize::from(color.channel_count());
        let value_bytes = usize::from(color.bytes_per_pixel()) / own;
        let size = bytes_of([height, width, own.max(channels)], value_bytes);
        let what = || format!("the size in bytes of this {width}x{height} image");
        self.limit.check(size as u64, what).map_err(rejected)?;
        let mut image = guarded(self.limit, || DynamicImage::from_decoder(self.decoder))?;
        image.apply_orientation(self.orientation);
        let values = match image {
            _ if value_bytes == 1 => Values::U8(image.into_bytes()),
            DynamicImage::ImageLuma16(all) => Values::U16(all.into_raw()),
            DynamicImage::ImageLumaA16(all) => Values::U16(all.into_raw()),
            DynamicImage::ImageRgb16(all) => Values::U16(all.into_raw()),
            DynamicImage::ImageRgba16(all) => Values::U16(all.into_raw()),
            _ => return Err(rejected(format!("the image holds floats, not levels; {CONVERT}"))),
        };
        Ok(Pixels { shape: [height, width, own], values }.with_channels(channels))
    }
}

fn read_by_library<'a>(
    bytes: Cursor<impl AsRef<[u8]> + 'a>,
    format: ImageFormat,
    limit: Limit,
) -> ImageResult<Decoder<'a>> {
    let mut limits = image::Limits::no_limits();
    // The pixels are checked before decoding; this bounds the decoder's own buffers beside them.
    limits.max_alloc = Some(limit.value.saturating_mul(2));
    let mut reader = ImageReader::with_format(bytes, format);
    reader.limits(limits);
    Ok(Box::new(reader.into_decoder()?))
}

/// The error for a sound file of a kind that is not read.
fn unread(format: ImageFormat, kind: impl Into<String>) -> ImageError {
    let kind = UnsupportedErrorKind::GenericFeature(kind.into());
    ImageError::Unsupported(UnsupportedError::from_format_and_kind(format.into(), kind))
}

/// Runs a decoder, which may panic on damaged bytes.
fn guarded<T>(limit: Limit, work: impl FnOnce() -> ImageResult<T>) -> Result<T> {
    let reason = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(done)) => return Ok(done),
        Ok(Err(ImageError::Unsupported(kind))) => {
            format!("this kind of image is not supported ({kind}); {CONVERT}")
        }
        Ok(Err(ImageError::Limits(_))) => {
            format!("the image needs more memory than {} allows", limit.setting)
        }
        Ok(Err(cause)) => format!("the image is broken: {}", cause.to_string().trim_end()),
        Err(_) => "the image is broken: its decoder failed".to_owned(),
    };
    Err(rejected(reason))
}
