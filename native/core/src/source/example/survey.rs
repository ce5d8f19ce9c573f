//! What one Example says about the schema.

use arrow::datatypes::DataType;

use super::wire::{self, Kind, Malformed, Run, Value};
use super::{FEATURE_LISTS, FEATURES};
use crate::source::spec::RecordType;
use crate::source::tfrecord::Observation;

/// The features of a record, or `None` if it is no Example.
///
/// Other messages often parse as Examples full of unknown fields, so unless the user named the
/// record type, an unknown field means another message.
pub fn observe(
    record: &[u8],
    record_type: Option<RecordType>,
) -> Option<Vec<(String, Observation)>> {
    let last_field =
        if record_type == Some(RecordType::Example) { FEATURES } else { FEATURE_LISTS };
    let walk = Walk { is_strict: record_type.is_none() };
    let mut found = Vec::new();
    let walked = walk.messages(record, last_field, |number, map| {
        walk.messages(map, 1, |_, entry| {
            walk.messages(entry, 2, |_, _| Ok(()))?;
            let key = str::from_utf8(wire::key(entry)?).map_err(|_| Malformed)?;
            let mut joined = Vec::new();
            let value = wire::value(entry, &mut joined)?;
            let seen = if number == FEATURES { walk.feature(value) } else { walk.steps(value) };
            found.push((key.to_owned(), seen?));
            Ok(())
        })
    });
    walked.ok().map(|()| found)
}

struct Walk {
    is_strict: bool,
}

impl Walk {
    fn messages<'a>(
        &self,
        bytes: &'a [u8],
        last: u64,
        visit: impl FnMut(u64, &'a [u8]) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        let mut rest = bytes;
        while self.is_strict && !rest.is_empty() {
            if !matches!(wire::field(&mut rest)?, (number, Value::Delimited(_)) if number <= last) {
                return Err(Malformed);
            }
        }
        wire::messages(bytes, last, visit)
    }

    fn feature(&self, feature: &[u8]) -> Result<Observation, Malformed> {
        self.messages(feature, 3, |_, _| Ok(()))?;
        let mut joined = Vec::new();
        let Some((kind, list)) = wire::feature(feature, &mut joined)? else {
            return Ok(Observation::default());
        };
        let (mut count, mut is_text) = (0, true);
        wire::runs(kind, list, |run| {
            count += match run {
                Run::Bytes(bytes) => {
                    is_text = is_text && str::from_utf8(bytes).is_ok();
                    1
                }
                Run::Floats(floats) => floats.len(),
                Run::PackedInts(packed) => packed.iter().filter(|byte| **byte < 0x80).count(),
                Run::Int(_) => 1,
            };
            Ok::<_, Malformed>(())
        })?;
        let value_type = match kind {
            Kind::Bytes if is_text => DataType::Utf8,
            Kind::Bytes => DataType::Binary,
            Kind::Floats => DataType::Float32,
            Kind::Ints => DataType::Int64,
        };
        Ok(Observation::new(value_type, usize::from(count != 1), count))
    }

    fn steps(&self, steps: &[u8]) -> Result<Observation, Malformed> {
        let (mut all, mut count) = (Observation::default(), 0);
        self.messages(steps, 1, |_, step| {
            all.merge(self.feature(step)?);
            count += 1;
            Ok(())
        })?;
        Ok(Observation { depth: 2, lengths: Some((count, count)), records: 1, ..all })
    }
}
