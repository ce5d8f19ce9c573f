//! Columns of lists of numbers, decoded by runs of levels.
//!
//! The `parquet` crate takes several steps for each element, which costs more than a small model.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, PrimitiveArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Field, FieldRef, Float32Type, Float64Type, Int32Type, Int64Type,
};
use num_traits::FromBytes;
use parquet::basic::{Encoding, Type as Physical};
use parquet::column::page::{Page, PageReader};
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;

use super::chunks::Chunks;
use super::runs::{each_value, look_up, malformed, zeros};

/// A page is decoded whole, so a column that packs more into a byte is left to the crate.
const MOST_VALUES_A_BYTE: i64 = 8;

/// Arrays of whole rows, about a page each.
pub type Pieces = Box<dyn Iterator<Item = Result<ArrayRef>> + Send>;

/// The decoder of a top-level column, if it is one of ours.
pub fn open(
    chunks: &Chunks,
    column: &ColumnChunkMetaData,
    field: &Field,
    rows: usize,
) -> Result<Option<Pieces>> {
    use Encoding::{PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY};
    let DataType::List(item) = field.data_type() else { return Ok(None) };
    let is_known = |found| matches!(found, PLAIN | PLAIN_DICTIONARY | RLE | RLE_DICTIONARY);
    let (descriptor, levels) = (column.column_descr(), column.num_values());
    let empty_level = u32::from(field.is_nullable());
    let value_level = empty_level + 1 + u32::from(item.is_nullable());
    if !column.encodings().all(is_known)
        || (descriptor.max_rep_level(), descriptor.max_def_level()) != (1, value_level as i16)
        || !(0..=i32::MAX.into()).contains(&levels)
        || levels / MOST_VALUES_A_BYTE > column.uncompressed_size()
    {
        return Ok(None);
    }
    let pages = super::pages::open(chunks, column, rows)?;
    let column_of = |item: &FieldRef| Column {
        pages,
        item: item.clone(),
        empty_level,
        value_level,
        levels_left: levels as usize,
    };
    Ok(Some(match (column.column_type(), item.data_type()) {
        (Physical::FLOAT, DataType::Float32) => Lists::<Float32Type, 4>::boxed(column_of(item)),
        (Physical::DOUBLE, DataType::Float64) => Lists::<Float64Type, 8>::boxed(column_of(item)),
        (Physical::INT32, DataType::Int32) => Lists::<Int32Type, 4>::boxed(column_of(item)),
        (Physical::INT64, DataType::Int64) => Lists::<Int64Type, 8>::boxed(column_of(item)),
        _ => return Ok(None),
    }))
}

struct Column {
    pages: Box<dyn PageReader>,
    item: FieldRef,
    /// The definition level of an empty list. Below it is a null row, and above it an element.
    empty_level: u32,
    /// That of an element which is not null.
    value_level: u32,
    levels_left: usize,
}

/// The three streams of a data page, and how many levels they hold.
struct Streams<'a> {
    repetitions: &'a [u8],
    definitions: &'a [u8],
    values: &'a [u8],
    encoding: Encoding,
    levels: usize,
}

impl<'a> Streams<'a> {
    fn of(page: &'a Page) -> Option<Self> {
        let mut rest = &page.buffer()[..];
        let mut take = |stated: Option<u32>| {
            let prefix = || Some(u32::from_le_bytes(*rest.split_off(..4)?.first_chunk()?));
            let length = stated.or_else(prefix)?;
            rest.split_off(..length as usize)
        };
        let (repetitions, definitions) = match page {
            Page::DataPage {
                rep_level_encoding: Encoding::RLE,
                def_level_encoding: Encoding::RLE,
                ..
            } => (take(None)?, take(None)?),
            Page::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, .. } => {
                (take(Some(*rep_levels_byte_len))?, take(Some(*def_levels_byte_len))?)
            }
            _ => return None,
        };
        let (encoding, levels) = (page.encoding(), page.num_values() as usize);
        Some(Self { repetitions, definitions, values: rest, encoding, levels })
    }
}

/// Rows that were decoded. The last may go on in the next page.
struct Lists<T: ArrowPrimitiveType, const WIDTH: usize> {
    column: Column,
    dictionary: Vec<T::Native>,
    starts: Vec<i32>,
    values: Vec<T::Native>,
    null_rows: Vec<usize>,
    null_values: Vec<usize>,
}

impl<T, const WIDTH: usize> Lists<T, WIDTH>
where
    T: ArrowPrimitiveType<Native: FromBytes<Bytes = [u8; WIDTH]>>,
{
    fn boxed(column: Column) -> Pieces {
        let (dictionary, starts, values, null_rows, null_values) = Default::default();
        let mut lists = Self { column, dictionary, starts, values, null_rows, null_values };
        Box::new(std::iter::from_fn(move || lists.next_piece().transpose()))
    }

    fn next_piece(&mut self) -> Result<Option<ArrayRef>> {
        while self.starts.len() < 2 {
            match self.column.pages.get_next_page()? {
                None if self.starts.is_empty() => return Ok(None),
                None => {
                    self.starts.push(self.values.len() as i32);
                    let piece = self.take_all_but_the_last();
                    self.starts.clear();
                    return piece.map(Some);
                }
                Some(Page::DictionaryPage { buf, num_values, .. }) => {
                    self.dictionary = Self::plain(&buf, num_values as usize)?.collect();
                }
                Some(page) => self.add(&Streams::of(&page).ok_or_else(malformed)?)?,
            }
        }
        self.take_all_but_the_last().map(Some)
    }

    fn add(&mut self, page: &Streams) -> Result<()> {
        let Column { empty_level, value_level, levels_left, .. } = self.column;
        self.column.levels_left = levels_left.checked_sub(page.levels).ok_or_else(malformed)?;
        let starts = zeros(page.repetitions, page.levels)?;
        if self.starts.is_empty() && page.levels > 0 && starts.first() != Some(&0) {
            return Err(malformed());
        }
        let (width, mut present) = (value_level.ilog2() as usize + 1, 0);
        each_value(page.definitions, width, page.levels, |level, count| {
            present += if level == value_level { count } else { 0 };
            if level > value_level { Err(malformed()) } else { Ok(()) }
        })?;
        let first = self.values.len();
        self.add_values(page, present)?;
        if present == page.levels {
            self.starts.extend(starts.iter().map(|start| (first + start) as i32));
            return Ok(());
        }
        let mut values = self.values.split_off(first).into_iter();
        let (mut starts, mut position) = (starts.into_iter().peekable(), 0);
        each_value(page.definitions, width, page.levels, |level, count| {
            for at in position..position + count {
                if starts.next_if_eq(&at).is_some() {
                    self.null_rows.extend((level < empty_level).then_some(self.starts.len()));
                    self.starts.push(self.values.len() as i32);
                }
                if level == value_level {
                    self.values.extend(values.next());
                } else if level > empty_level {
                    self.null_values.push(self.values.len());
                    self.values.push(T::Native::default());
                }
            }
            position += count;
            Ok(())
        })
    }

    fn add_values(&mut self, page: &Streams, count: usize) -> Result<()> {
        match (page.encoding, page.values) {
            _ if count == 0 => {}
            (Encoding::PLAIN, bytes) => self.values.extend(Self::plain(bytes, count)?),
            (Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY, [width, indices @ ..]) => {
                look_up(indices, usize::from(*width), count, &self.dictionary, &mut self.values)?;
            }
            _ => return Err(malformed()),
        }
        Ok(())
    }

    fn plain(bytes: &[u8], count: usize) -> Result<impl Iterator<Item = T::Native>> {
        let values = bytes.as_chunks::<WIDTH>().0.get(..count).ok_or_else(malformed)?;
        Ok(values.iter().map(T::Native::from_le_bytes))
    }

    fn take_all_but_the_last(&mut self) -> Result<ArrayRef> {
        let rows = self.starts.len() - 1;
        let end = self.starts[rows] as usize;
        let last = self.values.split_off(end);
        let offsets = std::mem::replace(&mut self.starts, vec![0]);
        let values = std::mem::replace(&mut self.values, last);
        let values =
            PrimitiveArray::<T>::new(values.into(), take_nulls(&mut self.null_values, end));
        let (item, offsets) = (self.column.item.clone(), OffsetBuffer::new(offsets.into()));
        let nulls = take_nulls(&mut self.null_rows, rows);
        Ok(Arc::new(ListArray::try_new(item, offsets, Arc::new(values), nulls)?))
    }
}

/// The validity of the first `count` places. The later `nulls` stay, counted from there.
fn take_nulls(nulls: &mut Vec<usize>, count: usize) -> Option<NullBuffer> {
    let later = nulls.split_off(nulls.partition_point(|place| *place < count));
    let taken = std::mem::replace(nulls, later.into_iter().map(|place| place - count).collect());
    let mut taken = taken.into_iter().peekable();
    taken.peek()?;
    Some((0..count).map(|place| taken.next_if_eq(&place).is_none()).collect())
}
