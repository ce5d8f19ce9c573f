//! What must be known of a footer before the `parquet` crate reads it. The crate recurses as deep
//! as a schema nests, takes encrypted columns for corrupt ones, and misreads a vendor's own fields.

use std::ops::Range;

use prost::encoding::decode_varint;

// Fields of `FileMetaData`, and of a `SchemaElement`.
const SCHEMA: u64 = 2;
const ROW_GROUPS: u64 = 4;
const ENCRYPTION: u64 = 8;
const CHILDREN: u64 = 5;
/// How deeply Thrift's own structures may nest; Parquet's need fewer than ten levels.
const MOST_THRIFT_DEPTH: usize = 32;

#[derive(Default)]
pub struct Outline {
    /// The most groups around a leaf, the root left out.
    pub depth: u64,
    pub is_encrypted: bool,
    /// Where a vendor's fields lie, in order, counted from the footer's end.
    foreign: Vec<Range<usize>>,
}

impl Outline {
    /// `None` if the footer is not in Thrift's compact protocol.
    pub fn of(footer: &[u8]) -> Option<Self> {
        let mut outline = Self::default();
        Thrift(footer).fields(|thrift, id, kind| {
            outline.is_encrypted |= id == ENCRYPTION;
            match id {
                SCHEMA => outline.depth = outline.depth.max(thrift.schema_depth()?),
                // Down through `RowGroup.columns` and `ColumnChunk.meta_data`.
                ROW_GROUPS => thrift.each(1, |group| {
                    group.each(3, |column| column.foreign_fields(&mut outline.foreign))
                })?,
                _ => thrift.skip(kind, 0)?,
            }
            Some(())
        })?;
        Some(outline)
    }

    /// The footer without a vendor's fields.
    pub fn standard(&self, footer: &[u8]) -> Vec<u8> {
        let (mut kept, mut from) = (Vec::with_capacity(footer.len()), 0);
        for range in &self.foreign {
            kept.extend(&footer[from..footer.len() - range.end]);
            from = footer.len() - range.start;
        }
        kept.extend(&footer[from..]);
        kept
    }
}

struct Thrift<'a>(&'a [u8]);

impl Thrift<'_> {
    /// A schema is a flat list in depth-first order, in which a group counts its children.
    fn schema_depth(&mut self) -> Option<u64> {
        let (mut awaited, mut deepest) = (Vec::<u64>::new(), 0);
        for _ in 0..self.list()?.0 {
            let mut children = 0;
            self.fields(|thrift, id, kind| match id {
                CHILDREN => thrift.varint().map(|zigzag| children = zigzag >> 1),
                _ => thrift.skip(kind, 0),
            })?;
            while awaited.pop_if(|left| *left == 0).is_some() {}
            deepest = deepest.max(awaited.len().saturating_sub(1));
            if let Some(left) = awaited.last_mut() {
                *left -= 1;
            }
            awaited.push(children);
        }
        Some(deepest as u64)
    }

    /// Dremio, for one, numbered fields of its own before Parquet gave those numbers to optional
    /// hints. Thrift's readers tell them by their types; the hints after one go with it.
    fn foreign_fields(&mut self, found: &mut Vec<Range<usize>>) -> Option<()> {
        let (mut left, mut first) = (self.0.len(), None);
        self.fields(|thrift, id, kind| {
            if id >= 14 && !matches!((id, kind), (14, 6) | (15, 5) | (16 | 17, 12)) {
                first = first.or(Some(left));
            }
            thrift.skip(kind, 0).map(|()| left = thrift.0.len())
        })?;
        found.extend(first.map(|first| left..first));
        Some(())
    }

    /// Visits one field of each struct of a list.
    fn each(&mut self, wanted: u64, mut visit: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        (0..self.list()?.0).try_for_each(|_| {
            self.fields(
                |thrift, id, kind| if id == wanted { visit(thrift) } else { thrift.skip(kind, 0) },
            )
        })
    }

    /// Visits each field of a struct with its id and type; `visit` takes the value.
    fn fields(&mut self, mut visit: impl FnMut(&mut Self, u64, u8) -> Option<()>) -> Option<()> {
        let mut id = 0u64;
        loop {
            let header = *self.0.split_off_first()?;
            id = match (header >> 4, header & 15) {
                (_, 0) => return Some(()),
                (0, _) => self.varint()? >> 1,
                (step, _) => id + u64::from(step),
            };
            // The crate keeps an id in 16 bits.
            i16::try_from(id).ok()?;
            visit(self, id, header & 15)?;
        }
    }

    fn skip(&mut self, kind: u8, depth: usize) -> Option<()> {
        let bytes = match kind {
            _ if depth > MOST_THRIFT_DEPTH => return None,
            1 | 2 => 0,
            3 => 1,
            4..=6 => return self.varint().map(drop),
            7 => 8,
            8 => usize::try_from(self.varint()?).ok()?,
            9 | 10 => {
                let (count, item) = self.list()?;
                // In a list, a boolean takes a byte.
                return (0..count).try_for_each(|_| self.skip(item.max(3), depth + 1));
            }
            12 => return self.fields(|thrift, _, kind| thrift.skip(kind, depth + 1)),
            _ => return None,
        };
        self.0.split_off(..bytes).map(drop)
    }

    /// The number of a list's items, and their type.
    fn list(&mut self) -> Option<(u64, u8)> {
        let header = *self.0.split_off_first()?;
        let count = if header >> 4 == 15 { self.varint()? } else { u64::from(header >> 4) };
        Some((count, header & 15))
    }

    fn varint(&mut self) -> Option<u64> {
        decode_varint(&mut self.0).ok()
    }
}
