//! Parquet's hybrid of run lengths and bit packing, which holds levels and dictionary indices.

use parquet::errors::{ParquetError, Result};

pub enum Run<'a> {
    Repeated(u32),
    /// Values of the stream's width, lowest bit first.
    Packed(&'a [u8]),
}

pub fn malformed() -> ParquetError {
    ParquetError::General("a page of lists is malformed".to_owned())
}

/// Visits the runs of `total` values of `width` bits, each with its count.
#[inline]
pub fn each_run(
    mut bytes: &[u8],
    width: usize,
    mut total: usize,
    mut visit: impl FnMut(Run, usize) -> Result<()>,
) -> Result<()> {
    if width > 32 {
        return Err(malformed());
    }
    while total > 0 {
        let header = prost::encoding::decode_varint(&mut bytes).map_err(|_| malformed())?;
        let length = usize::try_from(header >> 1).map_err(|_| malformed())?;
        let is_packed = header & 1 == 1;
        let count = if is_packed { length.saturating_mul(8) } else { length }.min(total);
        let size = if is_packed { count * width } else { width }.div_ceil(8);
        let body = bytes.split_off(..size).ok_or_else(malformed)?;
        let run = if is_packed { Run::Packed(body) } else { Run::Repeated(word(body) as u32) };
        visit(run, count)?;
        total -= count;
    }
    Ok(())
}

/// Visits each value, with how many times in a row it stands there.
#[inline]
pub fn each_value(
    bytes: &[u8],
    width: usize,
    total: usize,
    mut visit: impl FnMut(u32, usize) -> Result<()>,
) -> Result<()> {
    each_run(bytes, width, total, |run, count| match run {
        Run::Repeated(value) => visit(value, count),
        Run::Packed(body) => unpacked(body, width, count).try_for_each(|value| visit(value, 1)),
    })
}

/// Adds the entry of `dictionary` for each of `total` indices.
pub fn look_up<T: Copy + Default>(
    bytes: &[u8],
    width: usize,
    total: usize,
    dictionary: &[T],
    values: &mut Vec<T>,
) -> Result<()> {
    values.reserve(total);
    each_run(bytes, width, total, |run, count| {
        // A loop that cannot end early checks no capacity.
        let mut is_sound = true;
        let mut entry = |index: u32| {
            dictionary.get(index as usize).copied().unwrap_or_else(|| {
                is_sound = false;
                T::default()
            })
        };
        match run {
            Run::Repeated(index) => values.extend(std::iter::repeat_n(entry(index), count)),
            // As pixels are.
            Run::Packed(body) if width == 8 => {
                values.extend(body.iter().map(|at| entry((*at).into())))
            }
            Run::Packed(body) => values.extend(unpacked(body, width, count).map(entry)),
        }
        if is_sound { Ok(()) } else { Err(malformed()) }
    })
}

#[inline]
fn unpacked(body: &[u8], width: usize, count: usize) -> impl Iterator<Item = u32> {
    (0..count).map(move |index| {
        let bit = index * width;
        (word(&body[bit / 8..]) >> (bit % 8) & ((1 << width) - 1)) as u32
    })
}

/// The positions of the zeros among `total` values of one bit.
pub fn zeros(bytes: &[u8], total: usize) -> Result<Vec<usize>> {
    let (mut found, mut start) = (Vec::new(), 0);
    each_run(bytes, 1, total, |run, count| {
        match run {
            Run::Repeated(0) => found.extend(start..start + count),
            Run::Repeated(_) => {}
            Run::Packed(body) => {
                for (index, byte) in body.iter().enumerate() {
                    let mut unset = !byte;
                    while unset != 0 {
                        found.push(start + index * 8 + unset.trailing_zeros() as usize);
                        unset &= unset - 1;
                    }
                }
            }
        }
        start += count;
        Ok(())
    })?;
    // The last byte may be padded.
    found.truncate(found.partition_point(|position| *position < total));
    Ok(found)
}

/// The first eight bytes, or all if there are fewer.
#[inline]
fn word(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(eight) => u64::from_le_bytes(*eight),
        None => bytes.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)),
    }
}
