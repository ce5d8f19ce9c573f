//! Calls of tokenized text: rows of like length share one, padded to the longest of them.
//!
//! Padding is used only once a trial has shown that the model's mask hides it. Otherwise only rows
//! of the very same length share a call.

use arrow::array::{Array, ArrayRef};
use arrow::buffer::MutableBuffer;
use arrow::compute::concat;

use super::calls::Calls;
use super::results::Output;
use crate::base::tensor::{Elements, Layout, Tensor};
use crate::compile::Precision;
use crate::fetch::Fetch;
use crate::score::evidence::Padded;
use crate::{Error, Result};

/// The tuner counts rows. For text, so many tokens count as one, so that calls take equally long.
pub const TOKENS_A_ROW: usize = 32;
/// Another call costs about as much as so many tokens.
const FREE_PADDING: usize = 8;
/// Beyond that, a call has one token of padding for so many real ones.
const TOKENS_A_PAD: usize = 32;
/// The most padding of the trial.
const TRIAL_PADDING: usize = 32;

/// How many of the first rows, given as ascending lengths, share a call of about `budget` tokens.
pub fn fitting(lengths: impl Iterator<Item = usize>, budget: usize) -> usize {
    let (mut count, mut real) = (0, 0);
    for length in lengths {
        let padded = (count + 1) * length;
        let is_wasteful = padded - real - length > FREE_PADDING + real / TOKENS_A_PAD;
        // A row that is all padding has no token for a mask to leave.
        if count > 0 && (padded > budget || is_wasteful || real == 0 && length > 0) {
            break;
        }
        (count, real) = (count + 1, real + length);
    }
    count
}

/// What to leave out of the rows of one output.
#[derive(Clone)]
pub struct Trim {
    /// The axes of a row that run over its tokens.
    pub axes: Vec<usize>,
    /// The tokens of each row.
    pub lengths: Vec<usize>,
}

impl Trim {
    /// One row of `tensor`, as it would be without padding.
    pub fn row(&self, tensor: &Tensor, place: usize) -> Tensor {
        let cut = |row: Tensor, axis: &usize| shorten(&row, *axis, self.lengths[place]);
        self.axes.iter().fold(tensor.row(place), cut)
    }

    /// The column that calls of one row each would have given.
    pub fn column(&self, fetch: &Fetch, tensor: &Tensor) -> Result<ArrayRef> {
        let of_row = |place| {
            let mut row = self.row(tensor, place);
            row.shape.insert(0, 1);
            fetch.column(&[row], 1)
        };
        let rows = (0..self.lengths.len()).map(of_row).collect::<Result<Vec<_>>>()?;
        Ok(concat(&rows.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?)
    }
}

/// The first `length` items along an axis.
fn shorten(tensor: &Tensor, axis: usize, length: usize) -> Tensor {
    let Some(&size) = tensor.shape.get(axis).filter(|size| **size > length) else {
        return tensor.clone();
    };
    let item: usize = tensor.shape[axis + 1..].iter().product();
    let starts = (0..tensor.shape[..axis].iter().product()).map(|outer: usize| outer * size * item);
    let (kept, width) = (length * item, tensor.dtype.width().unwrap_or(0));
    let elements = match &tensor.elements {
        Elements::Plain(all) if axis == 0 => {
            Elements::Plain(all.slice_with_length(0, kept * width))
        }
        Elements::Plain(all) => {
            let mut copy = MutableBuffer::new(starts.len() * kept * width);
            starts.for_each(|start| copy.extend_from_slice(&all[start * width..][..kept * width]));
            Elements::Plain(copy.into())
        }
        Elements::Strings(all) => {
            let places = starts.flat_map(|start| start..start + kept);
            Elements::Strings(places.map(|at| Some(all.value(at))).collect())
        }
    };
    let mut shape = tensor.shape.clone();
    shape[axis] = length;
    Tensor { dtype: tensor.dtype, shape, elements }
}

impl Calls<'_> {
    /// Decides whether calls of `rows` are padded, by a trial if none has been made.
    pub fn choose_padding(&mut self, rows: &[usize]) -> Result<()> {
        let scoring = self.scoring;
        // In 8 bits, the least change of rounding moves a result by a whole step.
        let may_pad = scoring.deterministic && scoring.model.precision != Precision::Int8;
        if !may_pad || scoring.batch_size == Some(1) || !self.fed.can_pad() {
            return Ok(());
        }
        let known = self.learned().evidence.padded.clone();
        let padded = if known.is_some() { known } else { self.try_padding(rows)? };
        if let Some(Padded::Hidden(axes)) = &padded {
            self.token_axes = Some(axes.clone());
        }
        if padded.is_some() {
            self.learned().evidence.padded = padded;
        }
        Ok(())
    }

    /// The padding in the output of the fetch `index`, for a call of `rows`.
    pub fn trim(&self, index: usize, output: &Tensor, rows: &[usize]) -> Result<Option<Trim>> {
        let axes = self.token_axes.as_ref().map(|all| &all[index]);
        let Some(axes) = axes.filter(|axes| !axes.is_empty()) else { return Ok(None) };
        let lengths: Vec<_> = rows.iter().map(|row| self.fed.tokens[*row]).collect();
        let width = lengths.iter().max();
        if lengths.iter().min() == width {
            return Ok(None);
        }
        let follows = |axis: &usize| output.shape.get(axis + 1) == width;
        if output.shape.first() != Some(&rows.len()) || !axes.iter().all(follows) {
            // As after any rejection, the rows then run in smaller calls.
            return Err(Error::Rejected("an output is not as long as the tokens".to_owned()));
        }
        Ok(Some(Trim { axes: axes.clone(), lengths }))
    }

    /// Runs a short row with and without padding. Shows nothing if no row would be padded, or if
    /// the model rejects that one.
    fn try_padding(&mut self, rows: &[usize]) -> Result<Option<Padded>> {
        let mut rows = rows.to_vec();
        rows.sort_by_key(|row| self.fed.tokens[*row]);
        let longest = rows.last().map_or(0, |row| self.fed.tokens[*row]);
        rows.retain(|row| (1..longest).contains(&self.fed.tokens[*row]));
        let Some(&row) = rows.get(rows.len() / 4) else { return Ok(None) };
        let (length, copies) = (self.fed.tokens[row], self.scoring.fixed_batch.unwrap_or(2));
        let width = longest.min(length + TRIAL_PADDING);
        let alone = match self.call_alone(row) {
            Err(Error::Rejected(_)) => return Ok(None),
            other => other?,
        };
        let inputs = self.fed.padded_tensors(&vec![row; copies], width);
        let mut padded = match self.call_with(&inputs, copies) {
            Err(Error::Rejected(_) | Error::Usage(_)) => return Ok(Some(Padded::Felt)),
            other => other?,
        };
        let mut axes = Vec::new();
        for ((fetch, alone), padded) in self.scoring.fetches.iter().zip(&alone).zip(&mut padded) {
            let own = token_axes(fetch, [alone, padded], [length, width]);
            let lengths = vec![length; copies];
            padded.trim = (!own.is_empty()).then(|| Trim { axes: own.clone(), lengths });
            axes.push(own);
        }
        // This row's results are compared as those of any padded call.
        self.token_axes = Some(axes.clone());
        let difference = self.largest_difference(&padded, 0, &alone);
        self.token_axes = None;
        if let Some((key, _)) = &difference {
            log::warn!(
                "The output '{key}' changes with padding in spite of the mask, so only texts of \
                 equal length share a call, which may be slower."
            );
        }
        Ok(Some(if difference.is_some() { Padded::Felt } else { Padded::Hidden(axes) }))
    }
}

/// The axes of a row that had each of two `lengths` in its turn. One size could be chance.
fn token_axes(fetch: &Fetch, outputs: [&Output; 2], lengths: [usize; 2]) -> Vec<usize> {
    if !matches!(fetch.port.layout, Layout::Dense(_)) {
        return Vec::new();
    }
    let [short, long] = outputs.map(|output| output.tensors[0].shape.iter().skip(1));
    let axes = short.zip(long).enumerate();
    axes.filter(|(_, (short, long))| [**short, **long] == lengths).map(|(axis, _)| axis).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_ends_at_its_budget_or_before_much_padding() {
        let fit = |lengths: &[usize], budget| fitting(lengths.iter().copied(), budget);
        assert_eq!(fit(&[10; 50], 128), 12);
        assert_eq!(fit(&[10, 11, 12, 40], 1024), 3);
        assert_eq!(fit(&[500, 500], 64), 1);
        assert_eq!(fit(&[0, 0, 1], 64), 2);
    }

    #[test]
    fn a_row_loses_its_padding_on_every_token_axis() {
        let tensor = Tensor::of(vec![2, 3, 3], (0..18).collect::<Vec<i32>>());
        let trim = Trim { axes: vec![0, 1], lengths: vec![3, 2] };
        assert_eq!(trim.row(&tensor, 0), tensor.row(0));
        assert_eq!(trim.row(&tensor, 1), Tensor::of(vec![2, 2], vec![9, 10, 12, 13]));
    }
}
