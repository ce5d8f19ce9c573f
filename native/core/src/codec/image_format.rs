//! The format of an image, by its first bytes.

/// The images that we can tell, whether or not we decode them.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Format {
    Jpeg,
    Png,
    Gif,
    Bmp,
    WebP,
    Tiff,
    /// One that has no decoder here, with its usual name.
    Unread(&'static str),
}

impl Format {
    /// The format of the file that starts with `head`, if it is an image.
    pub fn of(head: &[u8]) -> Option<Self> {
        let has = |at: usize, magic: &[u8]| head.get(at..at + magic.len()) == Some(magic);
        Some(match head {
            [0xff, 0xd8, 0xff, ..] => Self::Jpeg,
            _ if has(0, b"\x89PNG") => Self::Png,
            _ if has(0, b"GIF87a") || has(0, b"GIF89a") => Self::Gif,
            // Text may start with BM too, so the size of the header is checked.
            [b'B', b'M', _, _, _, _, _, _, _, _, _, _, _, _, 12..=124, 0, 0, 0, ..] => Self::Bmp,
            _ if has(0, b"RIFF") && has(8, b"WEBP") => Self::WebP,
            [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..] => Self::Tiff,
            [0, 0, 0, size, b'f', b't', b'y', b'p', ..] => {
                Self::Unread(by_brand(head.get(8..head.len().min(usize::from(*size)))?)?)
            }
            _ if has(0, b"\xff\x0a") || has(0, b"\0\0\0\x0cJXL ") => Self::Unread("JPEG XL"),
            _ if has(0, b"\xff\x4f\xff\x51") || has(0, b"\0\0\0\x0cjP  ") => {
                Self::Unread("JPEG 2000")
            }
            _ => return None,
        })
    }
}

/// HEIC and AVIF share their container with videos, and may both list the brand `mif1`.
fn by_brand(brands: &[u8]) -> Option<&'static str> {
    let lists = |names: &[&[u8]]| brands.chunks(4).any(|brand| names.contains(&brand));
    if lists(&[b"avif", b"avis"]) {
        return Some("AVIF");
    }
    lists(&[b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"])
        .then_some("HEIC")
}
