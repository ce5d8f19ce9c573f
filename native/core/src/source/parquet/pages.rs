//! The pages of a row group's columns, in every codec. The `parquet` crate lacks LZO.

use std::sync::Arc;

use bytes::Buf;
use parquet::arrow::arrow_reader::RowGroups;
use parquet::basic::Compression;
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use super::chunks::Chunks;

/// Where a column's dictionary starts. Some writers say 0 where there is none.
pub fn dictionary_offset(column: &ColumnChunkMetaData) -> Option<i64> {
    column.dictionary_page_offset().filter(|offset| *offset > 0)
}

/// The decompressed pages of one column.
pub fn open(
    chunks: &Chunks,
    column: &ColumnChunkMetaData,
    rows: usize,
) -> Result<Box<dyn PageReader>> {
    let is_lzo = column.compression() == Compression::LZO;
    let mended = column.clone().into_builder();
    let mended = mended.set_dictionary_page_offset(dictionary_offset(column));
    let mended = if is_lzo { mended.set_compression(Compression::UNCOMPRESSED) } else { mended };
    let pages = SerializedPageReader::new(Arc::new(chunks.clone()), &mended.build()?, rows, None)?;
    let most_bytes = column.uncompressed_size().clamp(0, i32::MAX.into()) as usize;
    Ok(if is_lzo { Box::new(LzoPages { pages, most_bytes }) } else { Box::new(pages) })
}

/// One row group, for the crate's decoders.
pub struct GroupPages<'a> {
    pub chunks: &'a Chunks,
    pub file: &'a ParquetMetaData,
    pub group: &'a RowGroupMetaData,
}

impl RowGroups for GroupPages<'_> {
    fn num_rows(&self) -> usize {
        self.group.num_rows() as usize
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>> {
        Ok(Box::new(OneChunk(Some(open(self.chunks, self.group.column(leaf), self.num_rows())?))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.group))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.file
    }
}

struct OneChunk(Option<Box<dyn PageReader>>);

impl Iterator for OneChunk {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}

struct LzoPages {
    pages: SerializedPageReader<Chunks>,
    /// The size of the whole column, which no page passes.
    most_bytes: usize,
}

impl LzoPages {
    /// Hadoop's framing, as Parquet's Java library writes it: each block is its plain size, then
    /// pieces that each start with their own stored size.
    fn add_blocks(&self, mut packed: &[u8], plain: &mut Vec<u8>) -> Option<()> {
        while !packed.is_empty() {
            let mut filled = plain.len();
            let size = filled + packed.try_get_u32().ok()? as usize;
            plain.resize(Some(size).filter(|size| *size <= self.most_bytes)?, 0);
            while filled < size {
                let length = packed.try_get_u32().ok()? as usize;
                let piece = packed.split_off(..length)?;
                filled += lzokay::decompress::decompress(piece, &mut plain[filled..]).ok()?;
            }
        }
        Some(())
    }
}

impl PageReader for LzoPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let Some(mut page) = self.pages.get_next_page()? else { return Ok(None) };
        let (bytes, levels) = match &mut page {
            Page::DataPageV2 { is_compressed: false, .. } => return Ok(Some(page)),
            Page::DataPageV2 { buf, rep_levels_byte_len, def_levels_byte_len, .. } => {
                (buf, *rep_levels_byte_len as usize + *def_levels_byte_len as usize)
            }
            Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. } => (buf, 0),
        };
        let plain = bytes.split_at_checked(levels).and_then(|(levels, packed)| {
            let mut plain = levels.to_vec();
            self.add_blocks(packed, &mut plain).map(|()| plain)
        });
        // Parquet never fixed LZO's framing, so this may be a sound page in another.
        *bytes =
            plain.ok_or_else(|| ParquetError::NYI("LZO not in Hadoop's blocks".into()))?.into();
        Ok(Some(page))
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.pages.skip_next_page()
    }
}

impl Iterator for LzoPages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
