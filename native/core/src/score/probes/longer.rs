//! Makes up a neighbour for a row: a string that a model will cut into more items than the row's.
//!
//! What a model takes for an item is not known, so there are several forms, and it may refuse some.

use std::collections::BTreeMap;

use arrow::array::BinaryArray;
use prost::Message;

use crate::base::tensor::{Elements, Tensor};

/// The most separators that are tried beside a space.
const MOST_SEPARATORS: usize = 4;
/// A word to a tokenizer of letters, and to one of digits.
const WORD: &[u8] = b" a1";

/// A `tf.Example` or a `tf.SequenceExample`.
#[derive(Clone, Message)]
struct Record {
    #[prost(message, required, tag = "1")]
    context: Features,
    #[prost(message, optional, tag = "2")]
    sequences: Option<Sequences>,
}

#[derive(Clone, Message)]
struct Features {
    #[prost(btree_map = "string, message", tag = "1")]
    by_key: BTreeMap<String, Feature>,
}

/// Each is a list of messages, so twice its bytes are twice its steps.
#[derive(Clone, Message)]
struct Sequences {
    #[prost(btree_map = "string, bytes", tag = "1")]
    by_key: BTreeMap<String, Vec<u8>>,
}

#[derive(Clone, Message, PartialEq)]
struct Feature {
    #[prost(message, optional, tag = "1")]
    strings: Option<Strings>,
    #[prost(message, optional, tag = "2")]
    floats: Option<Floats>,
    #[prost(message, optional, tag = "3")]
    integers: Option<Integers>,
}

#[derive(Clone, Message, PartialEq)]
struct Strings(#[prost(bytes, repeated, tag = "1")] Vec<Vec<u8>>);

#[derive(Clone, Message, PartialEq)]
struct Floats(#[prost(float, repeated, tag = "1")] Vec<f32>);

#[derive(Clone, Message, PartialEq)]
struct Integers(#[prost(int64, repeated, tag = "1")] Vec<i64>);

impl Record {
    fn of(text: &[u8]) -> Option<Self> {
        let record = Self::decode(text).ok();
        record.filter(|record| !record.context.by_key.is_empty() || record.sequences.is_some())
    }
}

/// An input of so many `rows`, once for each of the `forms` of its last row's longest string.
pub fn with_last_row<'a, Forms: IntoIterator<Item = Vec<u8>>>(
    input: &'a Tensor,
    rows: usize,
    forms: impl FnOnce(&'a [u8]) -> Forms,
) -> impl Iterator<Item = Tensor> {
    let strings: Vec<&[u8]> = match &input.elements {
        Elements::Strings(all) if input.shape.first() == Some(&rows) => {
            all.iter().flatten().collect()
        }
        _ => Vec::new(),
    };
    let last_row = strings.len() - strings.len() / rows..strings.len();
    let longest = last_row.max_by_key(|at| strings[*at].len());
    let forms = longest.map(|at| forms(strings[at]).into_iter().map(move |form| (at, form)));
    forms.into_iter().flatten().map(move |(place, form)| {
        let all = (0..strings.len()).map(|at| if at == place { &form[..] } else { strings[at] });
        Tensor { elements: Elements::Strings(BinaryArray::from_iter_values(all)), ..input.clone() }
    })
}

/// The forms of `text` that hold so many `copies` of its items, the likeliest first.
pub fn repeated(text: &[u8], copies: usize) -> Box<dyn Iterator<Item = Vec<u8>> + '_> {
    match Record::of(text) {
        Some(record) => Box::new(of_record(record, copies)),
        None => Box::new(of_text(text, copies)),
    }
}

/// `text` with so many new `items`, for one that may have none to repeat. A record gets them in
/// each of its texts and empty lists.
pub fn extended(text: &[u8], items: usize) -> Vec<u8> {
    let words = WORD.repeat(items);
    let Some(mut record) = Record::of(text) else { return [text, &words].concat() };
    for Feature { strings, floats, integers } in record.context.by_key.values_mut() {
        match (strings, floats, integers) {
            (Some(Strings(all)), ..) if all.is_empty() => all.resize(items, WORD.to_vec()),
            (Some(Strings(all)), ..) => all.iter_mut().for_each(|text| text.extend(&words)),
            (_, Some(Floats(all)), _) if all.is_empty() => all.resize(items, 1.0),
            (.., Some(Integers(all))) if all.is_empty() => all.resize(items, 1),
            _ => {}
        }
    }
    record.encode_to_vec()
}

/// Copies of the text, joined by a word, by each of its own separators, and by nothing.
fn of_text(text: &[u8], copies: usize) -> impl Iterator<Item = Vec<u8>> + '_ {
    let is_separator = |byte: &u8| byte.is_ascii() && !byte.is_ascii_alphanumeric();
    let mut own: Vec<u8> =
        (0..=u8::MAX).filter(|at| is_separator(at) && text.contains(at)).collect();
    own.sort_by_cached_key(|at| std::cmp::Reverse(memchr::memchr_iter(*at, text).count()));
    let own = own.into_iter().take(MOST_SEPARATORS).map(|byte| vec![byte]);
    let joints = [b" a ".to_vec()].into_iter().chain(own).chain([Vec::new()]);
    joints.map(move |joint| vec![text; copies].join(&joint[..]))
}

/// One feature at a time is repeated, since a model refuses any other size of a fixed one.
fn of_record(record: Record, copies: usize) -> impl Iterator<Item = Vec<u8>> {
    let mut longer = record.clone();
    let sequences = longer.sequences.iter_mut().flat_map(|all| all.by_key.values_mut());
    sequences.for_each(|steps| *steps = steps.repeat(copies));
    let mut features: Vec<_> = record.context.by_key.clone().into_iter().collect();
    features.sort_by_key(|(_, feature)| std::cmp::Reverse(feature.encoded_len()));
    let with_more_steps = longer.sequences.is_some().then_some(longer);
    let with_repeated = features.into_iter().map(move |(key, mut feature)| {
        feature.strings.iter_mut().for_each(|all| all.0 = vec![&all.0[..]; copies].concat());
        feature.floats.iter_mut().for_each(|all| all.0 = all.0.repeat(copies));
        feature.integers.iter_mut().for_each(|all| all.0 = all.0.repeat(copies));
        let mut longer = record.clone();
        longer.context.by_key.insert(key, feature);
        longer
    });
    with_more_steps.into_iter().chain(with_repeated).map(|record| record.encode_to_vec())
}
