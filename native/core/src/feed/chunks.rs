//! `chunks`: a batch of documents as batches that have a row for each window.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryArray, ListArray, RecordBatch, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::take;
use arrow::datatypes::DataType;

use super::binding::Feed;
use super::compute::context::{Context, Texts, Tools};
use super::compute::text::as_text;
use super::term::{Term, Text};
use crate::base::batch::bytes_of;
use crate::base::faults::Faults;
use crate::base::schema::element;
use crate::base::tensor::DType;
use crate::model::{Window, Windowing};
use crate::{Error, Result, usage};

/// The text that a job divides into windows.
pub struct Chunks {
    text: Text,
    /// What a bad row's reason starts with.
    context: String,
    /// The columns of the other feeds, which every window of a document repeats.
    repeated: Vec<String>,
}

impl Chunks {
    /// That of `feeds`, if one has `chunks`. Refuses feeds that do not agree on the windows.
    pub fn of(feeds: &[Feed]) -> Result<Option<Self>> {
        let Some((feed, text)) = feeds.iter().find_map(|at| Some((at, at.chunked().next()?)))
        else {
            return Ok(None);
        };
        let is_alike = |other: &Text| {
            (&other.first, other.stated, other.overlap) == (&text.first, text.stated, text.overlap)
        };
        let mut repeated = Vec::new();
        for other in feeds {
            if !other.chunked().all(is_alike) {
                return Err(usage!(
                    "A job has one list of windows a row, but it feeds {} and {}. Make them the \
                     same, or score each in a job of its own.",
                    feed.spec,
                    other.spec
                ));
            }
            let is_companion =
                feeds.iter().any(|ids| ids.has_chunks() && ids.companion(&other.port).is_some());
            if is_companion && !other.has_chunks() && !other.is_constant() {
                return Err(usage!(
                    "The input '{}' must match the windows of {}, which {} does not. Leave its \
                     feed out.",
                    other.port.key,
                    feed.spec,
                    other.spec
                ));
            }
            other.term().into_iter().for_each(|term| add_repeated(term, &mut repeated));
        }
        Ok(Some(Self { text: text.clone(), context: feed.context(), repeated }))
    }

    /// The most tokens of a window.
    pub fn length(&self) -> usize {
        self.text.stated.unwrap_or(1)
    }

    /// The documents of `batch`, adding the rows that hold no text to `faults`.
    pub fn documents<'a>(
        &'a self,
        batch: &RecordBatch,
        tools: &Tools<'a>,
        faults: &mut Faults,
    ) -> Result<Documents<'a>> {
        let (tokenized, mut found) = (Texts::default(), Faults::default());
        let context = Context::new(batch, tools, &tokenized, DType::String);
        let (texts, null) = context.strings(self.text.after_prefix().1, &mut found)?;
        faults.absorb(found, &self.context);
        let places = self.repeated.iter().map(|name| batch.schema_ref().index_of(name));
        Ok(Documents {
            windowing: self.text.windowing(tools.tokenizer()?).map_err(Error::Failed)?,
            context: &self.context,
            repeated: batch.project(&places.collect::<Result<Vec<_>, _>>()?)?,
            texts,
            null,
        })
    }
}

fn add_repeated(term: &Term, columns: &mut Vec<String>) {
    match term {
        Term::Tokens(text, _) if text.overlap.is_some() => {}
        _ if term.parts().is_empty() => term.each_column(false, &mut |path, _| {
            if !columns.iter().any(|name| name == path.column()) {
                columns.push(path.column().to_owned());
            }
        }),
        _ => term.parts().into_iter().for_each(|part| add_repeated(part, columns)),
    }
}

/// The texts of a batch, before they are tokenized.
pub struct Documents<'a> {
    windowing: Windowing<'a>,
    context: &'a str,
    texts: BinaryArray,
    repeated: RecordBatch,
    /// Whether each is null.
    pub null: Vec<bool>,
}

impl Documents<'_> {
    /// The windows of a row, each tokenized when it is asked for. An error is why the row is bad.
    pub fn windows(&self, row: usize) -> impl Iterator<Item = Result<Window, String>> {
        let (windows, fault) = match as_text(self.texts.value(row)) {
            Ok(text) => (Some(self.windowing.of(text)), None),
            Err(reason) => (None, Some(Err(reason))),
        };
        let all = windows.into_iter().flatten().chain(fault);
        all.map(|window| window.map_err(|reason| format!("{}: {reason}", self.context)))
    }

    /// The size of what each window of a row repeats.
    pub fn repeated_bytes(&self, row: usize) -> Result<usize> {
        self.repeated.columns().iter().map(|column| bytes_of(&column.slice(row, 1))).sum()
    }

    /// What the feeds read for `windows`, each of which comes with its row. The ids are last.
    pub fn batch(&self, windows: &[(usize, Window)]) -> Result<RecordBatch> {
        let rows = UInt32Array::from_iter_values(windows.iter().map(|(row, _)| *row as u32));
        let each = || windows.iter().map(|(_, window)| &window.ids);
        let ids = ListArray::try_new(
            element(DataType::UInt32),
            OffsetBuffer::from_lengths(each().map(Vec::len)),
            Arc::new(UInt32Array::from(each().flatten().copied().collect::<Vec<_>>())),
            None,
        )?;
        let mut columns = Vec::new();
        for (field, column) in
            self.repeated.schema_ref().fields().iter().zip(self.repeated.columns())
        {
            columns.push((field.name().as_str(), take(column, &rows, None)?));
        }
        columns.push(("window", Arc::new(ids) as ArrayRef));
        Ok(RecordBatch::try_from_iter(columns)?)
    }
}
