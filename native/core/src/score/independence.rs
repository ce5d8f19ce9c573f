//! Holds each result to what the model gives for its row alone.

use std::time::Instant;

use arrow::array::BinaryArray;

use super::calls::Calls;
use super::longer;
use super::results::Output;
use crate::base::rounding;
use crate::base::tensor::{Elements, Tensor};
use crate::fetch::Fetch;
use crate::score::evidence::{Apart, Extent, FIRST_ROWS_TIME, Lone};
use crate::{Error, Result, usage};

/// The most inputs whose shortest and longest rows are run alone again.
const MOST_UNEVEN_INPUTS: usize = 3;
/// So many times the usual rounding may still be rounding, in a deep or ill-conditioned graph.
const DOUBTFUL: f64 = 30.0;
/// Padding changes the order of a masked model's sums, and so its rounding.
const PADDED_ROUNDING: f64 = 10.0;
/// The most made-up neighbours that a row is given.
const MOST_LONGER: usize = 64;
/// The most rows that are put beside them at once.
const MOST_BESIDE_LONGER: usize = 32;
/// A neighbour of so many times the length, if it stays within so many bytes, drowns a row in
/// padding, and so changes even a label.
const DROWNING: (usize, usize) = (16, 16 << 10);
/// The rows that give an output's usual size.
const SAMPLED_ROWS: usize = 15;

/// Why rows must run apart, and up to which length.
type Finding = Option<(String, usize)>;

impl Calls<'_> {
    /// The row's own result. A model that cannot take one row is given it twice.
    pub fn call_alone(&mut self, row: usize) -> Result<Vec<Output>> {
        let lone = self.learned().evidence.lone;
        let error = match self.call(&[row; 2][..if lone == Lone::Doubled { 2 } else { 1 }]) {
            Ok(outputs) if lone == Lone::Untried => return self.learn_lone(Lone::Single, outputs),
            Err(error @ Error::Unavailable(_)) => return Err(error),
            Err(error) if lone == Lone::Untried && self.scoring.may_repeat_rows() => error,
            result => return result,
        };
        // Three copies too, since an output with no batch axis may have two values by chance.
        match self.call(&[row; 2]).and_then(|outputs| self.call(&[row; 3]).and(Ok(outputs))) {
            Ok(outputs) => self.learn_lone(Lone::Doubled, outputs),
            Err(Error::Cancelled) => Err(Error::Cancelled),
            // The row is bad in any call, whatever else was wrong with a call of one.
            Err(rejected @ Error::Rejected(_)) => Err(rejected),
            Err(_) => Err(error),
        }
    }

    /// Refuses an output that gives the copies of one row different results: no row owns them.
    fn learn_lone(&mut self, lone: Lone, outputs: Vec<Output>) -> Result<Vec<Output>> {
        for (fetch, output) in self.compared(&outputs).filter(|_| self.scoring.deterministic) {
            let copies = output.column.len();
            let differs = |copy: &usize| difference(fetch, (output, *copy), (output, 0)) > DOUBTFUL;
            if 2 * (1..copies).filter(differs).count() >= copies {
                let key = &fetch.port.key;
                return Err(usage!(
                    "The output '{key}' differs between {copies} copies of one row, so its first \
                     axis is not the batch. Leave it out of fetch, or export the model with a free \
                     batch size and fetch unbatched({key})."
                ));
            }
        }
        self.learned().evidence.lone = lone;
        Ok(outputs)
    }

    fn compared<'o>(&self, outputs: &'o [Output]) -> impl Iterator<Item = (&Fetch, &'o Output)> {
        self.scoring.fetches.iter().zip(outputs).filter(|(fetch, _)| fetch.batched)
    }

    /// If it is time, runs some of a call's rows alone, and notes whether that changes a result.
    pub fn check(&mut self, rows: &[usize], together: &[Output]) -> Result<()> {
        let (shortest, longest) = self.lengths.range(rows);
        let other = rows.iter().rposition(|row| self.fed.differ(rows[0], *row));
        let is_float = |output: &Output| output.tensors.iter().any(|at| at.dtype.is_float());
        let (is_varied, is_coarse) = (other.is_some(), !together.iter().any(is_float));
        let extent = Extent { rows: rows.len(), shortest, longest, is_varied, is_coarse };
        let is_first_of_task = !std::mem::replace(&mut self.seen.shared_call, true);
        if !self.scoring.deterministic {
            return Ok(());
        }
        let learned = self.learned();
        let (evidence, pads) = (&learned.evidence, self.scoring.mixing.pads);
        let spare = evidence.spare_rows(&extent);
        if spare < 2 {
            return Ok(());
        }
        let is_first = evidence.checked.is_none_or(|checked| !checked.is_varied);
        let is_due = evidence.needs_check(&extent, is_first_of_task);
        let owed = evidence.rows_owed(&extent).min(spare);
        let known = pads.then(|| evidence.uneven_inputs.clone());
        drop(learned);
        // A row's length is that of all its inputs, in which one short list does not show.
        let new = known.map(|known| self.fed.extremes(rows, &known)).unwrap_or_default();
        if !is_due && new.is_empty() {
            return Ok(());
        }
        let start = Instant::now();
        let extremes = self.fed.extremes(rows, &[]).into_iter().take(MOST_UNEVEN_INPUTS);
        let mut places = Vec::new();
        for place in new.iter().copied().chain(extremes).flat_map(|(_, ends)| ends) {
            places.extend(Some(place).filter(|place| !places.contains(place)));
        }
        if places.is_empty() {
            places = vec![0, other.unwrap_or(rows.len() - 1)];
        }
        places.truncate(spare);
        let spread = (0..rows.len()).step_by(rows.len().div_ceil(owed.max(1)));
        let more =
            spread.filter(|place| !places.contains(place)).take(owed.saturating_sub(places.len()));
        // Before the calls, so that other tasks do not spend the same rows meanwhile.
        self.learned().evidence.rows_spent += owed.max(places.len()).min(rows.len());
        let (mut finding, mut passed) = (None, 0);
        for place in
            places.iter().copied().chain(more.take_while(|_| start.elapsed() < FIRST_ROWS_TIME))
        {
            finding = self.probe(rows, together, place)?;
            if finding.is_some() {
                break;
            }
            passed += 1;
        }
        if finding.is_none() && pads && (is_first || is_coarse) {
            finding = self.probe_with_longer(rows, together, rows[places[1]], is_coarse)?;
        }
        if finding.is_some() {
            self.check_served_repeats(rows[places[passed.min(places.len() - 1)]])?;
        }
        self.checking += start.elapsed();
        let evidence = &mut self.learned().evidence;
        match finding {
            None => {
                evidence.add_check(&extent, passed, start.elapsed());
                evidence.uneven_inputs.extend(new.iter().map(|(input, _)| input));
            }
            Some((cause, up_to_length)) if evidence.apart_up_to() < Some(up_to_length) => {
                let warning = warning(&cause, up_to_length, evidence.rows_released);
                evidence.apart = Some(Apart { up_to_length, warning });
            }
            Some(_) => {}
        }
        Ok(())
    }

    fn probe(&mut self, rows: &[usize], together: &[Output], place: usize) -> Result<Finding> {
        let (row, length) = (rows[place], self.lengths.of(rows[place]));
        let alone = match self.call_alone(row) {
            Err(Error::Rejected(_)) => {
                return Ok(Some((
                    "The model rejects a row alone that it takes among others".to_owned(),
                    length,
                )));
            }
            other => other?,
        };
        let Some((key, most)) = self.largest_difference(together, place, &alone) else {
            return Ok(None);
        };
        // Copies of the row go through the same kernels as its neighbours did. If they give the
        // very same bits, only the size of the call mattered, and by no more than rounding.
        if most <= DOUBTFUL && !self.pads() {
            self.learned().evidence.rows_spent += rows.len();
            let copies = self.call(&vec![row; rows.len()])?;
            let mut pairs = self.compared(together).zip(&copies);
            if pairs.all(|((fetch, a), b)| a.row(fetch, place) == b.row(fetch, place)) {
                return Ok(None);
            }
        }
        // An empty row is a case of its own, and says nothing of the others.
        Ok(Some((depends(&key), if length == 0 { 0 } else { usize::MAX })))
    }

    /// Bytes are not tokens, so real rows may all have been padded by nothing. This gives the first
    /// `rows` a neighbour that is surely longer: `other`, with one of its inputs in a longer form.
    fn probe_with_longer(
        &mut self,
        rows: &[usize],
        together: &[Output],
        other: usize,
        is_coarse: bool,
    ) -> Result<Finding> {
        let rows = &rows[..rows.len().min(if is_coarse { MOST_BESIDE_LONGER } else { 2 })];
        let (inputs, start) = (self.fed.tensors(&[rows, &[other]].concat()), Instant::now());
        let (times, most_bytes) = DROWNING;
        let drowns = is_coarse && self.lengths.of(other) * times <= most_bytes;
        let forms_of = |input| {
            let far = drowns.then(|| longer_forms(input, rows.len() + 1, times));
            far.into_iter().flatten().chain(longer_forms(input, rows.len() + 1, 2))
        };
        let mut forms: Vec<_> = inputs.iter().map(forms_of).collect();
        for turn in 0..MOST_LONGER * inputs.len() {
            let (round, position) = (turn / inputs.len(), turn % inputs.len());
            let Some(longer) = forms[position].next() else { continue };
            let mut inputs = inputs.clone();
            inputs[position] = longer;
            self.learned().evidence.rows_spent += rows.len() + 1;
            let padded = match self.call_with(&inputs, rows.len() + 1) {
                Err(Error::Cancelled) => return Err(Error::Cancelled),
                Err(_) => continue,
                Ok(padded) => padded,
            };
            // The longest first, since an empty row says nothing of the others.
            for (place, row) in rows.iter().enumerate().rev() {
                if let Some((key, _)) = self.between((&padded, place), (together, place)) {
                    let up_to_length = if self.lengths.of(*row) == 0 { 0 } else { usize::MAX };
                    return Ok(Some((depends(&key), up_to_length)));
                }
            }
            if round > 0 && start.elapsed() > FIRST_ROWS_TIME {
                break;
            }
        }
        Ok(None)
    }

    /// The output that differs most between a row of a call and that row alone, if beyond rounding.
    pub fn largest_difference(
        &self,
        together: &[Output],
        place: usize,
        alone: &[Output],
    ) -> Option<(String, f64)> {
        self.between((together, place), (alone, 0))
    }

    /// The same between a row of one call and a row of another.
    fn between(
        &self,
        (found, place): (&[Output], usize),
        (expected, own_place): (&[Output], usize),
    ) -> Option<(String, f64)> {
        let all = self.compared(found).zip(self.compared(expected));
        let all = all.map(|((fetch, found), (_, expected))| {
            (fetch, difference(fetch, (found, place), (expected, own_place)))
        });
        let allowed = if self.pads() { PADDED_ROUNDING } else { 1.0 };
        let (fetch, most) = all.max_by(|a, b| a.1.total_cmp(&b.1)).filter(|at| at.1 > allowed)?;
        Some((fetch.port.key.clone(), most))
    }
}

/// How far a row of `together` is from a row of `other`, as a multiple of rounding.
fn difference(
    fetch: &Fetch,
    (together, place): (&Output, usize),
    (other, own_place): (&Output, usize),
) -> f64 {
    let magnitude = |parts: &[Tensor]| parts.iter().map(rounding::magnitude).fold(0.0, f64::max);
    let (expected, found) = (other.row(fetch, own_place), together.row(fetch, place));
    if expected.len() != found.len() {
        return f64::INFINITY;
    }
    // A row near zero rounds as the usual row does, and one huge row must not hide the others.
    let rows = together.column.len();
    let sampled = (0..rows).step_by(rows.div_ceil(SAMPLED_ROWS));
    let mut sizes: Vec<_> = sampled.map(|row| magnitude(&together.row(fetch, row))).collect();
    sizes.sort_by(f64::total_cmp);
    let scale = magnitude(&expected).max(sizes[sizes.len() / 2]);
    expected.iter().zip(&found).map(|(a, b)| rounding::difference(a, b, scale)).fold(0.0, f64::max)
}

/// An input of so many `rows`, with the longest string of the last in each of its longer forms.
fn longer_forms(input: &Tensor, rows: usize, copies: usize) -> impl Iterator<Item = Tensor> {
    let strings: Vec<&[u8]> = match &input.elements {
        Elements::Strings(all) if input.shape.first() == Some(&rows) => {
            all.iter().flatten().collect()
        }
        _ => Vec::new(),
    };
    let last_row = strings.len() - strings.len() / rows..strings.len();
    let longest = last_row.max_by_key(|at| strings[*at].len());
    let forms = longest.map(|at| longer::forms(strings[at], copies).map(move |form| (at, form)));
    forms.into_iter().flatten().map(move |(place, form)| {
        let all = (0..strings.len()).map(|at| if at == place { &form[..] } else { strings[at] });
        Tensor { elements: Elements::Strings(BinaryArray::from_iter_values(all)), ..input.clone() }
    })
}

fn depends(key: &str) -> String {
    format!("The output '{key}' depends on the rest of its batch")
}

fn warning(cause: &str, up_to_length: usize, rows_released: u64) -> String {
    let rows = if up_to_length == usize::MAX { "each row" } else { "each such row" };
    let mut text = format!(
        "{cause}, so {rows} runs in a call of its own, which is slower. If the model pads its \
         rows, give it a fixed length or a mask."
    );
    if rows_released > 0 {
        text += &format!(
            " This showed only after {rows_released} rows had shared calls on this executor; to be \
             sure of those, score again with batch_size=1."
        );
    }
    text
}
