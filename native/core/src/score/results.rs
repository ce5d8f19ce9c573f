//! What the calls of a batch gave.

use arrow::array::{Array, ArrayRef, UInt32Array, new_null_array};
use arrow::compute::{concat, take};

use super::output::Output;
use crate::Result;
use crate::base::faults::Faults;
use crate::base::settings::Limits;
use crate::fetch::Fetch;

/// Refuses a batch whose outputs take too many `bytes`.
pub fn check_bytes(bytes: usize, limits: &Limits) -> Result<()> {
    let what = || "The size in bytes of the outputs of one batch".to_owned();
    limits.tensor_bytes.check(bytes as u64, what)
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
