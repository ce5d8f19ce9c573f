//! The columns of one row group in step: lists of numbers by our decoder, the rest by the crate's.

use arrow::array::{Array, ArrayRef};
use arrow::compute::concat;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReader};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::errors::Result;

use super::chunks::Chunks;
use super::file::{Group, has_int96};
use super::lists::{self, Pieces};
use super::pages::GroupPages;
use super::runs::malformed;

pub struct Decoder {
    others: ParquetRecordBatchReader,
    /// Each with its place among the columns, in order.
    lists: Vec<(usize, ListColumn)>,
}

impl Decoder {
    /// `roots` are the top-level columns to decode, sorted.
    pub fn new(
        chunks: &Chunks,
        metadata: &ArrowReaderMetadata,
        roots: &[usize],
        group: &Group,
    ) -> Result<Self> {
        let (schema, stored) =
            (metadata.parquet_schema(), metadata.metadata().row_group(group.index));
        let leaves: Vec<usize> = (0..schema.num_columns()).collect();
        let (mut lists, mut others) = (Vec::new(), Vec::new());
        for (place, &root) in roots.iter().enumerate() {
            let leaf = leaves.partition_point(|leaf| schema.get_column_root_idx(*leaf) < root);
            let (field, rows) = (metadata.schema().field(root), stored.num_rows() as usize);
            let open = |column| lists::open(chunks, column, field, rows);
            match stored.columns().get(leaf).map(open).transpose()?.flatten() {
                Some(pieces) => lists.push((place, ListColumn { pieces, rest: None })),
                None => others.push(root),
            }
        }
        let hint = has_int96(schema).then(|| metadata.schema().fields());
        let mask = ProjectionMask::roots(schema, others);
        let levels = parquet_to_arrow_field_levels(schema, mask, hint)?;
        let pages = GroupPages { chunks, file: metadata.metadata(), group: stored };
        let others = ParquetRecordBatchReader::try_new_with_row_groups(
            &levels,
            &pages,
            group.step_rows,
            None,
        )?;
        Ok(Self { others, lists })
    }

    /// The number of the next rows, and their columns.
    pub fn step(&mut self) -> Result<Option<(usize, Vec<ArrayRef>)>> {
        let Some(batch) = self.others.next().transpose()? else { return Ok(None) };
        let (_, mut columns, rows) = batch.into_parts();
        for (place, list) in &mut self.lists {
            columns.insert(*place, list.take(rows)?);
        }
        Ok(Some((rows, columns)))
    }
}

struct ListColumn {
    pieces: Pieces,
    rest: Option<ArrayRef>,
}

impl ListColumn {
    fn take(&mut self, mut rows: usize) -> Result<ArrayRef> {
        let mut parts = Vec::new();
        while rows > 0 {
            let piece = self.rest.take().map(Ok).or_else(|| self.pieces.next());
            let piece = piece.ok_or_else(malformed)??;
            let count = rows.min(piece.len());
            self.rest = (count < piece.len()).then(|| piece.slice(count, piece.len() - count));
            parts.push(piece.slice(0, count));
            rows -= count;
        }
        Ok(concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?)
    }
}
