//! The contents of test files: framing, compression, and Examples as prost writes them.

use std::collections::BTreeMap;
use std::io::Write;

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use prost::Message;

use crate::codec::tfrecord;

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

pub fn zlib(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

pub fn header(length: u64) -> Vec<u8> {
    tfrecord::header(length).to_vec()
}

pub fn frame(records: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<u8> {
    records.into_iter().flat_map(|record| tfrecord::frame(record.as_ref())).collect()
}

/// A length-delimited protobuf field.
pub fn field(number: u32, bytes: &[u8]) -> Vec<u8> {
    let mut encoded = Vec::new();
    prost::encoding::bytes::encode(number, &bytes.to_vec(), &mut encoded);
    encoded
}

#[derive(Clone, Message, PartialEq)]
pub struct BytesList {
    #[prost(bytes = "vec", repeated, tag = "1")]
    pub value: Vec<Vec<u8>>,
}

#[derive(Clone, Message, PartialEq)]
pub struct FloatList {
    #[prost(float, repeated, tag = "1")]
    pub value: Vec<f32>,
}

#[derive(Clone, Message, PartialEq)]
pub struct Int64List {
    #[prost(int64, repeated, tag = "1")]
    pub value: Vec<i64>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub enum Kind {
    #[prost(message, tag = "1")]
    Bytes(BytesList),
    #[prost(message, tag = "2")]
    Floats(FloatList),
    #[prost(message, tag = "3")]
    Ints(Int64List),
}

#[derive(Clone, Message, PartialEq)]
pub struct Feature {
    #[prost(oneof = "Kind", tags = "1, 2, 3")]
    pub kind: Option<Kind>,
}

#[derive(Clone, Message, PartialEq)]
pub struct Features {
    #[prost(btree_map = "string, message", tag = "1")]
    pub feature: BTreeMap<String, Feature>,
}

#[derive(Clone, Message, PartialEq)]
pub struct Example {
    #[prost(message, optional, tag = "1")]
    pub features: Option<Features>,
}

pub fn ints(values: &[i64]) -> Feature {
    Feature { kind: Some(Kind::Ints(Int64List { value: values.to_vec() })) }
}

pub fn floats(values: &[f32]) -> Feature {
    Feature { kind: Some(Kind::Floats(FloatList { value: values.to_vec() })) }
}

pub fn bytes(values: &[&[u8]]) -> Feature {
    let value = values.iter().map(|value| value.to_vec()).collect();
    Feature { kind: Some(Kind::Bytes(BytesList { value })) }
}

pub fn example(features: &[(&str, Feature)]) -> Vec<u8> {
    let feature = features.iter().map(|(key, value)| (key.to_string(), value.clone())).collect();
    Example { features: Some(Features { feature }) }.encode_to_vec()
}

pub fn sequence_example(context: &[(&str, Feature)], lists: &[(&str, Vec<Feature>)]) -> Vec<u8> {
    let entry = |(key, steps): &(&str, Vec<Feature>)| {
        let steps: Vec<u8> =
            steps.iter().flat_map(|step| field(1, &step.encode_to_vec())).collect();
        field(1, &[field(1, key.as_bytes()), field(2, &steps)].concat())
    };
    [example(context), field(2, &lists.iter().flat_map(entry).collect::<Vec<u8>>())].concat()
}
