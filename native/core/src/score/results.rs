//! What the calls of a batch gave.

use arrow::array::{Array, ArrayRef, UInt32Array, new_null_array};
use arrow::compute::{concat, take};

use super::tokens::Trim;
use crate::Result;
use crate::base::faults::Faults;
use crate::base::tensor::Tensor;
use crate::fetch::Fetch;

/// The tensors of one call for one fetch, and the column made of them.
pub struct Output {
    pub tensors: Vec<Tensor>,
    pub column: ArrayRef,
    /// The padding of the call, where it shows in the tensor; the column is without it.
    pub trim: Option<Trim>,
}

impl Output {
    /// One row, in parts that can be compared.
    pub fn row(&self, fetch: &Fetch, place: usize) -> Vec<Tensor> {
        match &self.trim {
            Some(trim) => vec![trim.row(&self.tensors[0], place)],
            None => fetch.row(&self.tensors, place),
        }
    }
}

pub struct Results {
    /// The rows that were scored, in the order of the calls.
    rows: Vec<usize>,
    /// For each fetch, an array a call.
    pieces: Vec<Vec<ArrayRef>>,
    /// The size of the outputs.
    pub bytes: usize,
    /// How many of the rows shared their call with others.
    pub shared_rows: usize,
}

impl Results {
    pub fn new(fetches: usize) -> Self {
        Self { rows: Vec::new(), pieces: vec![Vec::new(); fetches], bytes: 0, shared_rows: 0 }
    }

    pub fn rows(&self) -> usize {
        self.rows.len()
    }

    /// Takes the outputs of a call of `rows`, less those of the copies that filled it.
    pub fn add(
        &mut self,
        rows: &[usize],
        outputs: Vec<Output>,
        fetches: &[Fetch],
        faults: &mut Faults,
    ) {
        for ((fetch, pieces), output) in fetches.iter().zip(&mut self.pieces).zip(outputs) {
            let column = output.column.slice(0, rows.len());
            if let Some((places, reason)) = fetch.undecodable(&column) {
                places.into_iter().for_each(|place| faults.add(rows[place], || reason.clone()));
            }
            pieces.push(column);
        }
        self.rows.extend(rows);
        self.shared_rows += if rows.len() > 1 { rows.len() } else { 0 };
    }

    /// A column for each fetch, with a value or a null for each of the batch's `rows`.
    pub fn in_order(
        self,
        fetches: &[Fetch],
        rows: usize,
        faults: &Faults,
    ) -> Result<Vec<ArrayRef>> {
        let is_whole = self.rows.len() == rows && faults.is_empty() && self.rows.is_sorted();
        let places = (!is_whole).then(|| {
            let mut places = vec![None; rows];
            for (place, row) in self.rows.iter().enumerate().filter(|(_, row)| !faults.has(**row)) {
                places[*row] = Some(place as u32);
            }
            UInt32Array::from(places)
        });
        let column = |(fetch, pieces): (&Fetch, &Vec<ArrayRef>)| {
            if pieces.is_empty() {
                return Ok(new_null_array(fetch.field().data_type(), rows));
            }
            let all = concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?;
            Ok(match &places {
                Some(places) => take(&all, places, None)?,
                None => all,
            })
        };
        fetches.iter().zip(&self.pieces).map(column).collect()
    }
}
