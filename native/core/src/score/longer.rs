//! Makes a string that a model will cut into more items than the one it is made from.
//!
//! What a model takes for an item is not known, so there are several forms, and it may refuse some.

use std::collections::BTreeMap;

use prost::Message;

/// The most separators that are tried beside a space.
const MOST_SEPARATORS: usize = 4;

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
    #[prost(bytes, optional, tag = "1")]
    strings: Option<Vec<u8>>,
    #[prost(message, optional, tag = "2")]
    floats: Option<Floats>,
    #[prost(message, optional, tag = "3")]
    integers: Option<Integers>,
}

#[derive(Clone, Message, PartialEq)]
struct Floats(#[prost(float, repeated, tag = "1")] Vec<f32>);

#[derive(Clone, Message, PartialEq)]
struct Integers(#[prost(int64, repeated, tag = "1")] Vec<i64>);

/// The forms of `text` that hold so many `copies` of its items, the likeliest first.
pub fn forms(text: &[u8], copies: usize) -> Box<dyn Iterator<Item = Vec<u8>> + '_> {
    match Record::decode(text) {
        Ok(record) if !record.context.by_key.is_empty() || record.sequences.is_some() => {
            Box::new(of_record(record, copies))
        }
        _ => Box::new(of_text(text, copies)),
    }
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
        feature.strings.iter_mut().for_each(|all| *all = all.repeat(copies));
        feature.floats.iter_mut().for_each(|all| all.0 = all.0.repeat(copies));
        feature.integers.iter_mut().for_each(|all| all.0 = all.0.repeat(copies));
        let mut longer = record.clone();
        longer.context.by_key.insert(key, feature);
        longer
    });
    with_more_steps.into_iter().chain(with_repeated).map(|record| record.encode_to_vec())
}
