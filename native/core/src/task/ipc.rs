//! Record batches as single Arrow IPC messages. Both sides know the schema already.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::reader::read_record_batch;
use arrow::ipc::root_as_message;
use arrow::ipc::writer::StreamWriter;

use crate::{Error, Result};

/// The continuation marker, and the length of the metadata.
const PREFIX_BYTES: usize = 8;

/// Reads a message. The batch has its own copy of the bytes, as the JVM reuses its buffer.
pub fn decode(message: &[u8], schema: &SchemaRef) -> Result<RecordBatch> {
    let malformed = || ArrowError::IpcError("the JVM sent a malformed batch".to_owned());
    let (prefix, rest) = message.split_first_chunk::<PREFIX_BYTES>().ok_or_else(malformed)?;
    let length = u32::from_le_bytes([prefix[4], prefix[5], prefix[6], prefix[7]]);
    let (metadata, body) = rest.split_at_checked(length as usize).ok_or_else(malformed)?;
    let metadata = root_as_message(metadata).map_err(|_| malformed())?;
    let header = metadata.header_as_record_batch().ok_or_else(malformed)?;
    let body = Buffer::from(body);
    let read = |columns: Option<&[usize]>| {
        read_record_batch(
            &body,
            header,
            schema.clone(),
            &HashMap::new(),
            columns,
            &metadata.version(),
        )
    };
    read(None).map_err(|error| {
        let guilty = (0..schema.fields().len()).find(|at| read(Some(&[*at])).is_err());
        let name = guilty.map_or("?", |at| schema.field(at).name());
        Error::Failed(format!(
            "The column '{name}' cannot be read: {error}. If its strings hold bytes that are not \
             UTF-8, cast them to binary."
        ))
    })
}

/// Writes messages into one reused buffer.
pub struct Encoder(StreamWriter<Vec<u8>>);

impl Encoder {
    pub fn new(schema: &Schema) -> Result<Self> {
        Ok(Self(StreamWriter::try_new(Vec::new(), schema)?))
    }

    pub fn encode(&mut self, batch: &RecordBatch) -> Result<&[u8]> {
        self.0.get_mut().clear();
        self.0.write(batch)?;
        Ok(self.0.get_ref())
    }
}
