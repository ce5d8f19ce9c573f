//! TFRecord files, and which message their records hold.

mod framing;
mod sample;
#[cfg(test)]
mod tests;

use arrow::datatypes::{DataType, Field, Fields};

pub use self::framing::Records;
pub use self::sample::{Observation, Sample, first_missing};
use super::example::ExampleDecoder;
use super::layout::Layout;
use super::rows::Decoder;
use super::serving::RequestDecoder;
use super::spec::{RecordType, SourceSpec};
use super::whole::WholeRecord;
use crate::base::settings::Limits;
use crate::base::storage::{Entry, Storage};
use crate::{Result, usage};

/// The column of `recordType=ByteArray`, named as spark-tfrecord names it.
pub const BYTES_COLUMN: &str = "byteArray";

/// The `given` columns once checked, or else those of a sample.
pub fn fields(
    storage: &dyn Storage,
    files: &[Entry],
    spec: &SourceSpec,
    given: Option<Fields>,
    limits: &Limits,
) -> Result<Fields> {
    if let Some(given) = given {
        decoder(spec, &Layout::stored_among(&given, spec), limits)?;
        return Ok(given);
    }
    if !spec.is_sampled() {
        return Ok(vec![Field::new(BYTES_COLUMN, DataType::Binary, true)].into());
    }
    let sample = Sample::take(storage, files, spec, limits)?;
    match spec.record_type {
        Some(expected) if sample.records > 0 && sample.decoded == 0 => Err(usage!(
            "None of the {} records sampled is a valid {expected:?}. Set recordType to what the \
             files hold; `tfscore inspect` tells, and ByteArray reads any record as bytes.",
            sample.records
        )),
        _ => Ok(sample.fields()),
    }
}

pub fn decoder(spec: &SourceSpec, fields: &Fields, limits: &Limits) -> Result<Box<dyn Decoder>> {
    Ok(match spec.record_type {
        None | Some(RecordType::Example | RecordType::SequenceExample) => {
            Box::new(ExampleDecoder::new(fields, spec)?)
        }
        Some(RecordType::ByteArray) => Box::new(WholeRecord::lone("recordType=ByteArray", fields)?),
        Some(RecordType::PredictRequest | RecordType::PredictionLog) => {
            Box::new(RequestDecoder::new(fields, spec, limits)?)
        }
    })
}
