//! `tf.Example` and `tf.SequenceExample` straight to Arrow.
//!
//! An Example as writers lay it out is decoded in one pass, which skips unwanted features by their
//! lengths. Any other record, and any that fails, takes two: one notes where the wanted features
//! lie, and the other decodes each of those into its column.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod keys;
mod survey;
#[cfg(test)]
mod tests;
mod varints;
mod wire;

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::datatypes::Fields;

use self::keys::Keys;
pub use self::survey::observe;
use self::wire::{Kind, Malformed, Number, Run};
use super::column::{Column, Columns, Misfit, OpenRow, Values};
use super::rows::{Decoder, Yield};
use super::spec::{RecordType, SourceSpec};
use super::tfrecord::first_missing;
use crate::{Result, usage};

/// The field of both messages that holds features: all of an Example's, or the context.
const FEATURES: u64 = 1;
/// The field of a SequenceExample that holds its feature lists.
const FEATURE_LISTS: u64 = 2;

/// Where a column's map entries lie in the record; empty if it has none. The last entry wins.
#[derive(Clone, Default)]
struct Place {
    feature: Range<usize>,
    feature_list: Range<usize>,
}

pub struct ExampleDecoder {
    keys: Keys,
    places: Vec<Place>,
    columns: Columns,
    /// [`FEATURE_LISTS`] if those are read.
    last_field: u64,
    record_type: Option<RecordType>,
    /// Whether a feature that has no column fails the job.
    needs_all: bool,
    /// Room for messages that a writer left in pieces.
    joined_value: Vec<u8>,
    joined_list: Vec<u8>,
}

impl ExampleDecoder {
    pub fn new(fields: &Fields, spec: &SourceSpec) -> Result<Self> {
        let SourceSpec { record_type, needs_all, .. } = *spec;
        let last_field =
            if record_type == Some(RecordType::Example) { FEATURES } else { FEATURE_LISTS };
        let keys = Keys::new(fields.iter().map(|field| field.name().as_bytes()));
        let columns = Columns::new(fields)?;
        for (index, (field, column)) in fields.iter().zip(columns.iter()).enumerate() {
            let name = field.name();
            if keys.find(name.as_bytes()) != Some(index) {
                return Err(usage!("The schema has two columns named '{name}'."));
            }
            if column.depth() > 2 {
                return Err(usage!(
                    "Column '{name}' nests arrays {} deep, but a feature is a flat list, and a \
                     feature list a list of those. Read it as a flat array.",
                    column.depth()
                ));
            }
            if column.depth() == 2 && last_field == FEATURES {
                return Err(usage!(
                    "Column '{name}' is an array of arrays, which an Example cannot hold. Set \
                     recordType=SequenceExample, or read it as a flat array."
                ));
            }
        }
        let places = vec![Place::default(); fields.len()];
        let (joined_value, joined_list) = (Vec::new(), Vec::new());
        Ok(Self {
            keys,
            places,
            columns,
            last_field,
            record_type,
            needs_all,
            joined_value,
            joined_list,
        })
    }

    /// Gives `None`, having added nothing, unless the record is one map of usual entries that fit.
    fn append_usual(&mut self, record: &[u8]) -> Option<()> {
        let mut entries = wire::lone_map(record)?;
        let Self { keys, columns, joined_list, needs_all, .. } = self;
        columns.try_append(|row| {
            while !entries.is_empty() {
                let (key, feature) = wire::take_usual_entry(&mut entries)?;
                match keys.find(key) {
                    Some(column) => set_feature(row, column, feature, joined_list)?,
                    None if *needs_all => return None,
                    None => {}
                }
            }
            Some(())
        })
    }

    /// Notes where each column's feature lies, and says whether the record holds others too.
    fn locate(&mut self, record: &[u8]) -> Result<bool, Malformed> {
        self.places.fill(Place::default());
        let mut has_others = false;
        wire::messages(record, self.last_field, |number, map| {
            wire::messages(map, 1, |_, entry| {
                if let Some(index) = self.keys.find(wire::key(entry)?) {
                    let start = entry.as_ptr().addr() - record.as_ptr().addr();
                    let Place { feature, feature_list } = &mut self.places[index];
                    let place = if number == FEATURES { feature } else { feature_list };
                    *place = start..start + entry.len();
                } else {
                    has_others = true;
                }
                Ok::<_, Malformed>(())
            })
        })?;
        Ok(has_others)
    }

    #[cold]
    fn missing_feature(&self, record: &[u8]) -> Option<String> {
        // A sample that found columns has shown that the records are Examples.
        let shown = (!self.places.is_empty()).then_some(RecordType::SequenceExample);
        let observed = observe(record, self.record_type.or(shown))?;
        first_missing("feature", observed, |name| self.keys.find(name.as_bytes()).is_some())
    }
}

impl Decoder for ExampleDecoder {
    fn append(&mut self, record: &[u8]) -> (Yield, Result<(), String>) {
        if !self.places.is_empty() && self.append_usual(record).is_some() {
            return (Yield::LastRow, Ok(()));
        }
        // With no feature to read, a record need not be an Example.
        let located = if self.places.is_empty() { Ok(true) } else { self.locate(record) };
        let Ok(has_others) = located else {
            self.columns.append_nulls();
            let reason = "The record is not a tf.Example; if the file holds another message, \
                          set the option recordType";
            return (Yield::LastRow, Err(reason.to_owned()));
        };
        if self.needs_all
            && has_others
            && let Some(feature) = self.missing_feature(record)
        {
            return (Yield::MissingColumn, Err(feature));
        }
        let added = self.columns.append("Feature", |index, column| {
            let Place { feature, feature_list } = self.places[index].clone();
            if !feature_list.is_empty() && (feature.is_empty() || column.depth() == 2) {
                let steps = wire::value(&record[feature_list], &mut self.joined_value)?;
                append_feature_list(column, steps, &mut self.joined_list)
            } else if feature.is_empty() {
                column.push_null();
                Ok(())
            } else {
                let feature = wire::value(&record[feature], &mut self.joined_value)?;
                append_feature(column, feature, &mut self.joined_list)
            }
        });
        (Yield::LastRow, added)
    }

    fn append_nulls(&mut self) {
        self.columns.append_nulls();
    }

    fn bytes(&self) -> usize {
        self.columns.bytes()
    }

    fn finish(&mut self) -> Result<Vec<ArrayRef>> {
        self.columns.finish()
    }
}

#[inline(always)]
fn set_feature(
    row: &mut OpenRow,
    column: usize,
    feature: &[u8],
    joined: &mut Vec<u8>,
) -> Option<()> {
    let as_number = match wire::lone_number(feature) {
        Some(Number::Int(int)) => row.set_long(column, int),
        Some(Number::Float(float)) => row.set_float(column, float),
        None => None,
    };
    as_number.or_else(|| row.set_with(column, |column| append_feature(column, feature, joined)))
}

fn append_feature(column: &mut Column, feature: &[u8], joined: &mut Vec<u8>) -> Result<(), Misfit> {
    match (wire::lone_run(feature), column.depth(), &mut column.values) {
        (Some((Kind::Bytes, bytes)), 0, values) => return values.push_bytes(bytes),
        (Some((Kind::Ints, packed)), 1, Values::Longs(longs)) => varints::decode(packed, longs)?,
        (Some((Kind::Floats, packed)), 1, Values::Floats(floats)) if packed.len() % 4 == 0 => {
            floats.extend(packed.as_chunks().0.iter().map(|float| f32::from_le_bytes(*float)));
        }
        _ => return append_any_feature(column, feature, joined),
    }
    column.close(0);
    Ok(())
}

#[inline(never)]
fn append_any_feature(
    column: &mut Column,
    feature: &[u8],
    joined: &mut Vec<u8>,
) -> Result<(), Misfit> {
    let Some((kind, list)) = wire::feature(feature, joined)? else {
        column.push_null();
        return Ok(());
    };
    let count = append_values(&mut column.values, kind, list)?;
    match (column.depth(), count) {
        (0, 1) => {}
        (0, 0) => column.push_null(),
        (0, _) => return Err(Misfit::Depth { found: format!("{count} values"), depth: 1 }),
        (1, _) => column.close(0),
        _ => return Err(Misfit::Depth { found: "a flat list".to_owned(), depth: 1 }),
    }
    Ok(())
}

/// A flat array takes a feature list only if each step is one value, so that no boundary is lost.
fn append_feature_list(
    column: &mut Column,
    steps: &[u8],
    joined: &mut Vec<u8>,
) -> Result<(), Misfit> {
    if column.depth() == 0 {
        return Err(Misfit::Depth { found: "a list of steps".to_owned(), depth: 2 });
    }
    wire::messages(steps, 1, |_, step| {
        let count = match wire::feature(step, joined)? {
            Some((kind, list)) => append_values(&mut column.values, kind, list)?,
            None => 0,
        };
        if column.depth() == 2 {
            column.close(1);
        } else if count != 1 {
            return Err(Misfit::Depth { found: format!("a step of {count} values"), depth: 2 });
        }
        Ok(())
    })?;
    column.close(0);
    Ok(())
}

/// Appends the values of a list message, and counts them.
#[inline(always)]
fn append_values(values: &mut Values, kind: Kind, list: &[u8]) -> Result<usize, Misfit> {
    let before = values.len();
    wire::runs(kind, list, |run| {
        match (run, &mut *values) {
            (Run::PackedInts(packed), Values::Longs(longs)) => varints::decode(packed, longs)?,
            (Run::Floats([float]), Values::Floats(into)) => into.push(f32::from_le_bytes(*float)),
            (Run::Floats(floats), Values::Floats(into)) => {
                into.extend(floats.iter().map(|float| f32::from_le_bytes(*float)));
            }
            (Run::Bytes(bytes), values) => values.push_bytes(bytes)?,
            (run, values) => convert(run, values)?,
        }
        Ok::<_, Misfit>(())
    })?;
    Ok(values.len() - before)
}

/// Appends values that are not stored in the column's own type, or not packed.
fn convert(run: Run, values: &mut Values) -> Result<(), Misfit> {
    match run {
        Run::Bytes(bytes) => values.push_bytes(bytes),
        Run::Int(int) => values.push_integer(int.into()),
        Run::Floats(floats) => {
            floats.iter().try_for_each(|float| values.push_float(f32::from_le_bytes(*float).into()))
        }
        Run::PackedInts(mut packed) => {
            if let Values::Narrow(ints, range) = values {
                let before = ints.len();
                varints::decode(packed, ints)?;
                if ints[before..].iter().all(|int| range.contains(int)) {
                    return Ok(());
                }
                // One does not fit; the loop below names it.
                ints.truncate(before);
            }
            while !packed.is_empty() {
                values.push_integer((wire::varint(&mut packed)? as i64).into())?;
            }
            Ok(())
        }
    }
}
