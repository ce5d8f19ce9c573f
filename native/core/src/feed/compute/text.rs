//! `tokenize` and `chunks`, and the masks and token types that go with them.

use std::borrow::Cow;
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{AsArray, BinaryArray, Int64Array};
use arrow::datatypes::UInt32Type;

use super::context::{Context, Tokenized, Tools};
use crate::base::faults::Faults;
use crate::feed::rows::dense::{Dense, Shapes};
use crate::feed::term::{Term, Text, TokenPart};
use crate::model::{Length, Tokenizer, Tokens, Windowing};
use crate::{Error, Result};

/// Tokenizing a text whole takes about so many times its size.
const MEMORY_A_BYTE: u64 = 100;

impl TokenPart {
    /// The value of padding.
    pub fn filler(self, tools: &Tools) -> Result<i64> {
        let tokenizer = tools.tokenizer()?;
        Ok(match self {
            Self::Ids => tokenizer.pad_id().into(),
            Self::Mask => (!tokenizer.settings().gives_mask).into(),
            Self::Types => tokenizer.settings().pad_type.into(),
        })
    }

    /// This part of each row's tokens.
    pub fn rows(self, tokenized: &Tokenized, tools: &Tools) -> Result<Dense> {
        let (mut values, mut spans) = (Vec::new(), vec![0]);
        for tokens in &tokenized.rows {
            let (ids, types) = tokens.as_ref().map_or_else(Default::default, |tokens| {
                (tokens.ids.as_slice(), tokens.type_ids.as_slice())
            });
            match self {
                Self::Ids => values.extend(ids.iter().copied().map(i64::from)),
                Self::Mask => values.resize(values.len() + ids.len(), 1),
                Self::Types => values.extend(types.iter().copied().map(i64::from)),
            }
            spans.push(values.len());
        }
        let shapes = Shapes::flat(spans.windows(2).map(|span| span[1] - span[0]).collect());
        let rows =
            Dense::new(Arc::new(Int64Array::from(values)), spans, shapes, tokenized.null.clone());
        Ok(Dense { pads_start: tools.tokenizer()?.settings().pads_start, ..rows })
    }
}

impl Text {
    /// A text is cut only where the feed or the model's folder asks for it.
    pub fn length(&self, tokenizer: &Tokenizer) -> Length {
        let settings = tokenizer.settings();
        match (self.stated, self.declared.into_iter().chain(settings.longest).min()) {
            (Some(stated), _) => Length::Cut(stated),
            (None, None) => Length::Any,
            (None, Some(most)) if self.is_truncated || settings.cuts => Length::Cut(most),
            (None, Some(most)) => Length::Refused(most),
        }
    }

    /// How `chunks` divides it. The error says why it cannot.
    pub fn windowing<'a>(&self, tokenizer: &'a Tokenizer) -> Result<Windowing<'a>, String> {
        let prefix = self.after_prefix().0.or_else(|| tokenizer.settings().prompt.clone());
        let [length, overlap] = [self.stated, self.overlap].map(Option::unwrap_or_default);
        tokenizer.windowing(prefix.unwrap_or_default(), length, overlap)
    }

    /// The tokens of each row, from the texts that `strings` computes.
    pub fn tokenized(
        &self,
        strings: impl Fn(&Term, &mut Faults) -> Result<(BinaryArray, Vec<bool>)>,
        context: &Context,
        faults: &mut Faults,
    ) -> Result<Rc<Tokenized>> {
        if let Some((_, known)) = context.texts.0.borrow().iter().find(|(text, _)| text == self) {
            return Ok(Rc::clone(known));
        }
        let tokenized = Rc::new(match self.overlap {
            Some(_) => windows(context)?,
            None => self.encode_all(strings, context, faults)?,
        });
        context.texts.0.borrow_mut().push((self.clone(), Rc::clone(&tokenized)));
        Ok(tokenized)
    }

    fn encode_all(
        &self,
        strings: impl Fn(&Term, &mut Faults) -> Result<(BinaryArray, Vec<bool>)>,
        context: &Context,
        faults: &mut Faults,
    ) -> Result<Tokenized> {
        let (first, mut null) = strings(&self.first, faults)?;
        let second = self.second.as_ref().map(|term| strings(term, faults)).transpose()?;
        if let Some((_, also)) = &second {
            null.iter_mut().zip(also).for_each(|(null, also)| *null |= also);
        }
        let (second, mut rows) = (second.map(|(texts, _)| texts), Vec::new());
        for (row, is_null) in null.iter().enumerate() {
            let is_good = !is_null && !faults.has(row);
            let encode = || self.encode(&first, second.as_ref(), row, context.tools);
            rows.push(match is_good.then(encode).transpose() {
                Err(Error::Rejected(reason)) => {
                    faults.add(row, || reason);
                    None
                }
                other => other?,
            });
        }
        Ok(Tokenized { rows, null })
    }

    fn encode(
        &self,
        first: &BinaryArray,
        second: Option<&BinaryArray>,
        row: usize,
        tools: &Tools,
    ) -> Result<Tokens> {
        let mut first = Cow::Borrowed(as_text(first.value(row)).map_err(Error::Rejected)?);
        let second =
            second.map(|texts| as_text(texts.value(row)).map_err(Error::Rejected)).transpose()?;
        let tokenizer = tools.tokenizer()?;
        if let Some(prompt) = tokenizer.settings().prompt.as_ref().filter(|_| !self.has_prefix()) {
            first = format!("{prompt}{first}").into();
        }
        let length = self.length(tokenizer);
        if matches!(length, Length::Any) {
            let bytes = (first.len() + second.map_or(0, str::len)) as u64;
            let what = || format!("the memory to tokenize all of these {bytes} bytes");
            tools.limits.tensor_bytes.check(bytes * MEMORY_A_BYTE, what).map_err(|error| {
                Error::Rejected(format!("{error}, or state a length, as in {}", self.cut_to(512)))
            })?;
        }
        let tokens = tokenizer.encode(&first, second, length).map_err(Error::Rejected)?;
        tokens.ok_or_else(|| {
            let most = if let Length::Refused(most) = length { most } else { 0 };
            Error::Rejected(format!(
                "the text has more than the {most} tokens that the model takes; to score it by so \
                 many, feed {}",
                self.cut_to(most)
            ))
        })
    }

    /// Whether the feed puts a text of its own first, which then stands for the folder's prompt.
    fn has_prefix(&self) -> bool {
        matches!(&self.first, Term::Joined(parts, _) if matches!(parts[0], Term::Literal(_)))
    }

    /// The same feed with a stated length.
    fn cut_to(&self, length: usize) -> String {
        format!("tokenize({}, {length})", self.written)
    }
}

/// The tokens of a batch whose rows are windows, with their ids in its last column.
fn windows(context: &Context) -> Result<Tokenized> {
    let ids = context.batch.columns().last().and_then(|column| column.as_list_opt::<i32>());
    let ids = ids.ok_or_else(|| Error::Failed("The batch holds no windows.".to_owned()))?;
    let (all, tokenizer) =
        (ids.values().as_primitive::<UInt32Type>().values(), context.tools.tokenizer()?);
    let tokens =
        |ends: &[i32]| tokenizer.complete(&all[ends[0] as usize..ends[1] as usize]).map(Some);
    let rows = ids.value_offsets().windows(2).map(tokens).collect::<Result<_, _>>();
    Ok(Tokenized {
        rows: rows.map_err(Error::Failed)?,
        null: vec![false; context.batch.num_rows()],
    })
}

/// The error is the reason why the row is bad.
pub fn as_text(bytes: &[u8]) -> Result<&str, String> {
    std::str::from_utf8(bytes)
        .map_err(|error| format!("the text is not UTF-8 from byte {} on", error.valid_up_to()))
}
