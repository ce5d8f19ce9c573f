//! TIFF. The `image` crate leaves out some usual colour models, which are made here from the
//! samples that its own decoder gives.

use std::borrow::Cow;
use std::io::Cursor;

use image::error::{DecodingError, LimitError, LimitErrorKind};
use image::metadata::Orientation;
use image::{ColorType, ImageDecoder, ImageError, ImageFormat, ImageResult};
use memchr::memmem;
use tiff::ColorType::{Gray, Multiband, RGBA, YCbCr};
use tiff::decoder::{DecodingResult, Limits};
use tiff::tags::Tag;
use tiff::{TiffError, TiffFormatError, TiffResult};

use super::{Decoder, read_by_library, unread};
use crate::base::settings::Limit;

// Values of tags, from the TIFF specification.
const GREY: u8 = 1;
const PALETTE: u8 = 3;
const UNSIGNED: u16 = 1;
const IN_PLANES: u16 = 2;
const ASSOCIATED_ALPHA: u16 = 1;
const ALPHA: u16 = 2;
const LOW_BIT_FIRST: u16 = 2;
const JPEG: u16 = 7;

enum Model {
    /// Samples of so many bits, each of which stands for a colour.
    Indexed(u8, Vec<[u8; 3]>),
    GreyAlpha,
    /// RGBA whose colours are stored multiplied by alpha.
    Premultiplied,
    YCbCr,
}

struct Tiff {
    decoder: tiff::decoder::Decoder<Cursor<Vec<u8>>>,
    size: (u32, u32),
    color: ColorType,
    model: Model,
}

/// What the decoder overlooks, or misreads.
struct Layout {
    /// The offset and length of each strip or tile whose bytes have their low bit first.
    reversed: Vec<(usize, usize)>,
    is_premultiplied: bool,
    /// The decoder writes the last row of tiles beyond the end of its plane.
    overruns_planes: bool,
}

pub fn open(bytes: &[u8], limit: Limit) -> ImageResult<Decoder<'_>> {
    let by_library = |bytes| read_by_library(Cursor::new(bytes), ImageFormat::Tiff, limit);
    let layout = match Layout::of(bytes) {
        Ok(layout) => layout,
        // The library tells a broken file from one of an unread kind.
        Err(error) => return by_library(Cow::Borrowed(bytes)).and(Err(failed(error))),
    };
    if layout.overruns_planes {
        return Err(unread(ImageFormat::Tiff, "tiles in separate planes"));
    }
    let bytes = high_bit_first(bytes, layout.reversed);
    let opened = match layout.is_premultiplied {
        true => {
            Err(unread(ImageFormat::Tiff, "associated alpha, except in interleaved 8-bit RGBA"))
        }
        false => by_library(bytes.clone()),
    };
    match opened {
        Err(refusal @ ImageError::Unsupported(_)) => match Tiff::open(&bytes, limit) {
            Ok(Some(tiff)) => Ok(Box::new(tiff)),
            _ => Err(refusal),
        },
        opened => opened,
    }
}

impl Layout {
    fn of(bytes: &[u8]) -> TiffResult<Self> {
        let mut tags = tiff::decoder::Decoder::new(Cursor::new(bytes))?;
        let extras = tags.find_tag_unsigned_vec::<u16>(Tag::ExtraSamples)?.unwrap_or_default();
        let tile_height = tags.find_tag_unsigned::<u32>(Tag::TileLength)?;
        let height = tags.dimensions()?.1;
        let overruns_planes = tile_height.is_some_and(|tile| !height.is_multiple_of(tile))
            && tags.find_tag_unsigned(Tag::PlanarConfiguration)? == Some(IN_PLANES)
            && tags.find_tag_unsigned::<u16>(Tag::SamplesPerPixel)? > Some(1);
        let mut reversed = Vec::new();
        // JPEG has a bit order of its own.
        if matches!(tags.find_tag_unsigned(Tag::FillOrder), Ok(Some(LOW_BIT_FIRST)))
            && tags.find_tag_unsigned(Tag::Compression)? != Some(JPEG)
        {
            let (offsets, lengths) = match tile_height {
                Some(_) => (Tag::TileOffsets, Tag::TileByteCounts),
                None => (Tag::StripOffsets, Tag::StripByteCounts),
            };
            let offsets = tags.get_tag_u64_vec(offsets)?.into_iter();
            let strips = offsets.zip(tags.get_tag_u64_vec(lengths)?);
            reversed.extend(strips.map(|(at, length)| (at as usize, length as usize)));
        }
        let is_premultiplied = extras.first() == Some(&ASSOCIATED_ALPHA);
        Ok(Self { reversed, is_premultiplied, overruns_planes })
    }
}

fn high_bit_first(bytes: &[u8], mut strips: Vec<(usize, usize)>) -> Cow<'_, [u8]> {
    let (mut bytes, mut done) = (Cow::Borrowed(bytes), 0);
    // Strips may share bytes, which must be reversed only once.
    strips.sort_unstable();
    for (at, length) in strips {
        let start = at.clamp(done, bytes.len());
        done = at.saturating_add(length).clamp(start, bytes.len());
        for byte in &mut bytes.to_mut()[start..done] {
            *byte = byte.reverse_bits();
        }
    }
    bytes
}

impl Tiff {
    fn open(bytes: &[u8], limit: Limit) -> TiffResult<Option<Self>> {
        let mut limits = Limits::default();
        limits.decoding_buffer_size = limit.value as usize;
        let mut tags = tiff::decoder::Decoder::new(Cursor::new(bytes))?;
        let mut bytes = bytes.to_vec();
        let mut palette = None;
        if tags.find_tag_unsigned(Tag::PhotometricInterpretation)? == Some(PALETTE) {
            palette = tags.find_tag_unsigned_vec::<u16>(Tag::ColorMap)?;
            let directory = tags.ifd_pointer().map_or(0, |at| at.0 as usize);
            call_it_grey(&mut bytes, directory);
        }
        let formats = tags.find_tag_unsigned_vec::<u16>(Tag::SampleFormat)?.unwrap_or_default();
        if formats.iter().any(|format| *format != UNSIGNED) {
            return Ok(None);
        }
        let has_planes = tags.find_tag_unsigned(Tag::PlanarConfiguration)? == Some(IN_PLANES);
        let extras = tags.find_tag_unsigned_vec::<u16>(Tag::ExtraSamples)?.unwrap_or_default();
        let mut decoder = tiff::decoder::Decoder::new(Cursor::new(bytes))?.with_limits(limits);
        let (color, model) = match (decoder.colortype()?, palette) {
            (Gray(bits @ (1 | 2 | 4 | 8)), Some(map)) if map.len() == 3 << bits => {
                let color = |at| [0, 1, 2].map(|plane| (map[(plane << bits) + at] >> 8) as u8);
                (ColorType::Rgb8, Model::Indexed(bits, (0..1_usize << bits).map(color).collect()))
            }
            (Gray(bits @ (2 | 4)), None) => {
                let top = (1_u8 << bits) - 1;
                let levels = (0..=top).map(|at| [at * (255 / top); 3]);
                (ColorType::L8, Model::Indexed(bits, levels.collect()))
            }
            (Multiband { bit_depth: 8, num_samples: 2 }, None)
                if extras == [ALPHA] && !has_planes =>
            {
                (ColorType::La8, Model::GreyAlpha)
            }
            (RGBA(8), None) if extras == [ASSOCIATED_ALPHA] && !has_planes => {
                (ColorType::Rgba8, Model::Premultiplied)
            }
            (YCbCr(8), None) if !has_planes => (ColorType::Rgb8, Model::YCbCr),
            _ => return Ok(None),
        };
        Ok(Some(Self { size: decoder.dimensions()?, decoder, color, model }))
    }
}

/// The decoder refuses a palette, but gives its indices if they are declared to be grey levels.
fn call_it_grey(bytes: &mut [u8], directory: usize) {
    // The tag, its type, a count of 1 (twice as wide in BigTIFF), and the value's low byte.
    let entry: &[u8] = match bytes[..4] {
        [b'I', _, 42, _] => &[6, 1, 3, 0, 1, 0, 0, 0, PALETTE],
        [b'I', ..] => &[6, 1, 3, 0, 1, 0, 0, 0, 0, 0, 0, 0, PALETTE],
        [.., 42] => &[1, 6, 0, 3, 0, 0, 0, 1, 0, PALETTE],
        _ => &[1, 6, 0, 3, 0, 0, 0, 0, 0, 0, 0, 1, 0, PALETTE],
    };
    if let Some(at) = memmem::find(&bytes[directory..], entry) {
        bytes[directory + at + entry.len() - 1] = GREY;
    }
}

impl ImageDecoder for Tiff {
    fn dimensions(&self) -> (u32, u32) {
        self.size
    }

    fn color_type(&self) -> ColorType {
        self.color
    }

    fn orientation(&mut self) -> ImageResult<Orientation> {
        let code = self.decoder.find_tag_unsigned(Tag::Orientation).map_err(failed)?;
        Ok(code.and_then(Orientation::from_exif).unwrap_or(Orientation::NoTransforms))
    }

    fn read_image(mut self, pixels: &mut [u8]) -> ImageResult<()> {
        let DecodingResult::U8(samples) = self.decoder.read_image().map_err(failed)? else {
            return Err(failed(TiffFormatError::InconsistentSizesEncountered.into()));
        };
        let (width, channels) = (self.size.0 as usize, self.color.channel_count().into());
        match self.model {
            Model::Indexed(bits, colors) => {
                let bits = usize::from(bits);
                let lines = samples.chunks_exact((width * bits).div_ceil(8));
                for (into, line) in pixels.chunks_exact_mut(width * channels).zip(lines) {
                    for (x, pixel) in into.chunks_exact_mut(channels).enumerate() {
                        let index = line[x * bits / 8] << (x * bits % 8) >> (8 - bits);
                        pixel.copy_from_slice(&colors[usize::from(index)][..channels]);
                    }
                }
            }
            Model::GreyAlpha => pixels.copy_from_slice(&samples),
            Model::Premultiplied => {
                pixels.copy_from_slice(&samples);
                for [colors @ .., alpha] in pixels.as_chunks_mut::<4>().0 {
                    for color in colors {
                        let level = (u16::from(*color) * 255).checked_div(u16::from(*alpha));
                        *color = level.unwrap_or(0).min(255) as u8;
                    }
                }
            }
            Model::YCbCr => {
                for (pixel, stored) in
                    pixels.as_chunks_mut().0.iter_mut().zip(samples.as_chunks().0)
                {
                    *pixel = to_rgb(*stored);
                }
            }
        }
        Ok(())
    }

    fn read_image_boxed(self: Box<Self>, pixels: &mut [u8]) -> ImageResult<()> {
        (*self).read_image(pixels)
    }
}

fn to_rgb([luma, blue, red]: [u8; 3]) -> [u8; 3] {
    let (blue, red) = (f32::from(blue) - 128.0, f32::from(red) - 128.0);
    [1.402 * red, -0.344_136 * blue - 0.714_136 * red, 1.772 * blue]
        .map(|change| (f32::from(luma) + change).round() as u8)
}

fn failed(error: TiffError) -> ImageError {
    match error {
        TiffError::LimitsExceeded => {
            ImageError::Limits(LimitError::from_kind(LimitErrorKind::InsufficientMemory))
        }
        TiffError::UnsupportedError(kind) => unread(ImageFormat::Tiff, kind.to_string()),
        other => ImageError::Decoding(DecodingError::new(ImageFormat::Tiff.into(), other)),
    }
}
