//! What an encoded image declares of itself, read without decoding it.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Jpeg,
    Png,
    Gif,
    Bmp,
    WebP,
}

#[derive(Debug, PartialEq)]
pub struct Header {
    pub format: Format,
    /// Its height, its width, and the most channels that it decodes to unasked.
    pub shape: [usize; 3],
    /// What the decoder holds besides the image: it unpacks every frame of a GIF.
    pub other_bytes: usize,
}

impl Header {
    /// The error is the reason why the row is bad.
    pub fn read(bytes: &[u8]) -> Result<Self, String> {
        let (format, header) = match bytes {
            [] => return Err("the image is empty".to_owned()),
            [0xff, 0xd8, 0xff, ..] => (Format::Jpeg, jpeg(bytes)),
            [0x89, b'P', b'N', b'G', ..] => (Format::Png, png(bytes)),
            [b'G', b'I', b'F', b'8', ..] => (Format::Gif, gif(bytes)),
            [b'B', b'M', ..] => (Format::Bmp, bmp(bytes)),
            _ if bytes.starts_with(b"RIFF") && bytes.get(8..12) == Some(b"WEBP") => {
                (Format::WebP, webp(bytes))
            }
            _ => {
                let start = bytes[..bytes.len().min(16)].escape_ascii();
                return Err(format!("it is no JPEG, PNG, GIF, BMP or WebP; it starts \"{start}\""));
            }
        };
        match header.filter(|(shape, _)| !shape.contains(&0)) {
            Some((shape, other_bytes)) => Ok(Self { format, shape, other_bytes }),
            None => Err("the image is broken: its header is cut or corrupt".to_owned()),
        }
    }

    /// Whether TensorFlow decodes this format to so many channels.
    pub fn offers(&self, channels: usize) -> bool {
        match self.format {
            // It makes no grey of CMYK.
            Format::Jpeg => channels == 3 || channels == 1 && self.shape[2] < 4,
            Format::Png => true,
            Format::Bmp => channels != 1,
            Format::Gif | Format::WebP => false,
        }
    }
}

type Found = Option<([usize; 3], usize)>;

fn big_endian(bytes: &[u8], at: usize, width: usize) -> Option<usize> {
    Some(bytes.get(at..at + width)?.iter().fold(0, |sum, byte| sum << 8 | usize::from(*byte)))
}

fn little_endian(bytes: &[u8], at: usize, width: usize) -> Option<usize> {
    let digits = bytes.get(at..at + width)?.iter().rev();
    Some(digits.fold(0, |sum, byte| sum << 8 | usize::from(*byte)))
}

/// As libjpeg does, it passes over stray bytes between the segments.
fn jpeg(bytes: &[u8]) -> Found {
    let mut at = 2;
    loop {
        at += memchr::memchr(0xff, bytes.get(at..)?)? + 1;
        match *bytes.get(at)? {
            0x00 | 0x01 | 0xd0..=0xd7 | 0xff => {}
            0xd8..=0xda => return None,
            0xc0..=0xc3 | 0xc5..=0xc7 | 0xc9..=0xcb | 0xcd..=0xcf => {
                let (height, width) =
                    (big_endian(bytes, at + 4, 2)?, big_endian(bytes, at + 6, 2)?);
                return Some(([height, width, big_endian(bytes, at + 8, 1)?.min(4)], 0));
            }
            _ => at += 1 + big_endian(bytes, at + 1, 2)?.max(2),
        }
    }
}

fn png(bytes: &[u8]) -> Found {
    bytes.get(12..16).filter(|chunk| chunk == b"IHDR")?;
    let channels = match bytes.get(25)? {
        0 => 1,
        2 => 3,
        _ => 4,
    };
    Some(([big_endian(bytes, 20, 4)?, big_endian(bytes, 16, 4)?, channels], 0))
}

/// The image is as large as its largest frame, whatever the screen's size.
fn gif(bytes: &[u8]) -> Found {
    let palette = |flags: u8| if flags & 0x80 == 0 { 0 } else { 6 << (flags & 7) };
    let (mut height, mut width, mut frames) = (0, 0, 0_usize);
    let mut at = 13 + palette(*bytes.get(10)?);
    loop {
        match bytes.get(at)? {
            b';' => return Some(([height, width, 3], frames)),
            b'!' => at += 2,
            b',' => {
                let size = [little_endian(bytes, at + 7, 2)?, little_endian(bytes, at + 5, 2)?];
                (height, width) = (height.max(size[0]), width.max(size[1]));
                frames = frames.saturating_add(size[0] * size[1]);
                at += 11 + palette(*bytes.get(at + 9)?);
            }
            _ => return None,
        }
        while *bytes.get(at)? > 0 {
            at += 1 + usize::from(bytes[at]);
        }
        at += 1;
    }
}

fn bmp(bytes: &[u8]) -> Found {
    // A negative height stands for rows from the top down.
    let size = |at| Some((little_endian(bytes, at, 4)? as i32).unsigned_abs() as usize);
    Some(([size(22)?, size(18)?, (little_endian(bytes, 28, 2)? / 8).clamp(1, 4)], 0))
}

fn webp(bytes: &[u8]) -> Found {
    let number = |at, width| little_endian(bytes, at, width);
    let shape = match bytes.get(12..16)? {
        b"VP8 " => [number(28, 2)? & 0x3fff, number(26, 2)? & 0x3fff, 3],
        b"VP8L" => [(number(21, 4)? >> 14 & 0x3fff) + 1, (number(21, 4)? & 0x3fff) + 1, 4],
        b"VP8X" => [number(27, 3)? + 1, number(24, 3)? + 1, 4],
        _ => return None,
    };
    Some((shape, 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_size_in_a_thumbnail_is_not_the_photos() {
        let frame = |size: u8| [0xff, 0xc0, 0, 8, 8, 0, size, 1, size, 3];
        let photo = [&[0xff, 0xd8, 0xff, 0xe1, 0, 12][..], &frame(2), &[7, 0xff], &frame(9)];
        assert_eq!(Header::read(&photo.concat()).unwrap().shape, [9, 265, 3]);
    }

    #[test]
    fn any_bytes_give_a_header_or_a_reason() {
        let starts: [&[u8]; 7] = [
            b"\xff\xd8\xff",
            b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",
            b"GIF89a\0\0\0\0\0\0\0,",
            b"BM",
            b"RIFF\0\0\0\0WEBPVP8 ",
            b"RIFF\0\0\0\0WEBPVP8L",
            b"RIFF\0\0\0\0WEBPVP8X",
        ];
        let mut random = fastrand::Rng::with_seed(3);
        for start in starts.iter().cycle().take(20_000) {
            let rest =
                (0..random.usize(..40)).map(|_| random.choice([0, 1, 59, 192, 255]).unwrap());
            let bytes: Vec<u8> = start.iter().copied().chain(rest).collect();
            match Header::read(&bytes) {
                Ok(header) => assert!(!header.shape.contains(&0)),
                Err(reason) => assert!(reason.contains("cut or corrupt")),
            }
        }
    }
}
