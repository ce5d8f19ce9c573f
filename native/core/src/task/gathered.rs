//! The results of windows, gathered into an array for each document.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int32Array, ListArray, StructArray, new_empty_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::concat;
use arrow::datatypes::DataType;

use crate::Result;
use crate::base::batch::bytes_of;
use crate::base::faults::Faults;
use crate::base::schema::element;
use crate::base::settings::Limit;
use crate::model::Window;
use crate::plan::span_fields;
use crate::score::Scored;

/// The results of each document so far.
pub struct Gathered<'a> {
    documents: Vec<Results>,
    null: Vec<bool>,
    truncated: Vec<usize>,
    pub faults: &'a mut Faults,
    limit: Limit,
}

#[derive(Clone, Default)]
struct Results {
    /// The columns of each run of its windows.
    runs: Vec<Vec<ArrayRef>>,
    windows: usize,
    bytes: usize,
}

impl<'a> Gathered<'a> {
    pub fn new(null: &[bool], faults: &'a mut Faults, limit: Limit) -> Self {
        let documents = vec![Results::default(); null.len()];
        Self { documents, null: null.to_vec(), truncated: Vec::new(), faults, limit }
    }

    pub fn is_good(&self, row: usize) -> bool {
        !self.null[row] && !self.faults.has(row)
    }

    pub fn reject(&mut self, row: usize, reason: String) {
        self.faults.add(row, || reason);
        self.documents[row] = Results::default();
    }

    /// Takes what the scorer gave for `windows`, each of which comes with its row.
    pub fn add(&mut self, windows: &[(usize, Window)], scored: Scored) -> Result<()> {
        let (mut columns, mut first) = (scored.columns, 0);
        columns.push(spans(windows));
        self.truncated.extend(scored.truncated.iter().map(|place| windows[*place].0));
        self.truncated.dedup();
        for run in windows.chunk_by(|one, other| one.0 == other.0) {
            let row = run[0].0;
            self.null[row] |= scored.null[first];
            if self.is_good(row) {
                let own = columns.iter().map(|column| column.slice(first, run.len())).collect();
                self.add_run(row, own, run.len())?;
            }
            first += run.len();
        }
        // The last may go on, and then be rejected by itself.
        self.bytes_before(windows[windows.len() - 1].0).map(drop)
    }

    fn add_run(&mut self, row: usize, columns: Vec<ArrayRef>, windows: usize) -> Result<()> {
        let (results, Limit { setting, value }) = (&mut self.documents[row], self.limit);
        results.bytes += columns.iter().map(bytes_of).sum::<Result<usize>>()?;
        results.windows += windows;
        results.runs.push(columns);
        if results.bytes as u64 > value {
            let reason = format!(
                "the outputs of the text's windows take more than {value} bytes; fetch less for \
                 each, as with mean_pool, or split the text into several rows, or raise {setting}"
            );
            self.reject(row, reason);
        }
        Ok(())
    }

    /// The size of the results before `row`. Refuses more than a batch may hold.
    fn bytes_before(&self, row: usize) -> Result<usize> {
        let bytes: usize = self.documents[..row].iter().map(|results| results.bytes).sum();
        let what = || "The size in bytes of the outputs of one batch of documents".to_owned();
        self.limit.check(bytes as u64, what).map(|()| bytes)
    }

    /// A column of arrays for each of the `types` of their items.
    pub fn into_scored(self, types: &[DataType]) -> Result<Scored> {
        let rows = self.null.len();
        let bytes = self.bytes_before(rows)?;
        let offsets = OffsetBuffer::from_lengths(self.documents.iter().map(|of| of.windows));
        let nulls = NullBuffer::from_iter((0..rows).map(|row| self.is_good(row)));
        let column = |(place, item): (usize, &DataType)| -> Result<ArrayRef> {
            let runs = self.documents.iter().flat_map(|results| &results.runs);
            let runs: Vec<&dyn Array> = runs.map(|columns| columns[place].as_ref()).collect();
            let items = if runs.is_empty() { new_empty_array(item) } else { concat(&runs)? };
            let field = element(item.clone());
            Ok(Arc::new(ListArray::try_new(field, offsets.clone(), items, Some(nulls.clone()))?))
        };
        let columns = types.iter().enumerate().map(column).collect::<Result<_>>()?;
        Ok(Scored { columns, null: self.null, truncated: self.truncated, bytes })
    }
}

fn spans(windows: &[(usize, Window)]) -> ArrayRef {
    let ends = |end: fn(&Window) -> usize| -> ArrayRef {
        Arc::new(Int32Array::from_iter_values(windows.iter().map(|(_, at)| end(at) as i32)))
    };
    let columns = vec![ends(|window| window.span.start), ends(|window| window.span.end)];
    Arc::new(StructArray::new(span_fields(), columns, None))
}
