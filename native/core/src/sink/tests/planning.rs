//! Options, names, compression and failures: what all formats share.

use std::io::{self, Read, Write};

use arrow::array::{Date32Array, Int64Array, RecordBatch, StructArray};

use super::support::*;
use crate::Error;
use crate::sink::{FORMATS, SinkOptions};

fn ids() -> RecordBatch {
    batch([("id", array(Int64Array::from(vec![1, 2])))])
}

fn compressed(name: &str, codec: &str) -> SinkOptions {
    SinkOptions { compression: Some(codec.to_owned()), ..format(name, &[]) }
}

fn named(template: &str, options: SinkOptions) -> SinkOptions {
    SinkOptions { part_name: Some(template.to_owned()), ..options }
}

#[test]
fn parts_are_named_for_their_format_and_codec() {
    let results = "prediction.results-{index}-of-{count}";
    for (options, expected) in [
        (SinkOptions::default(), "part-00003.json"),
        (format("text", &[]), "part-00003"),
        (compressed("text", "gzip"), "part-00003.gz"),
        (compressed("CSV", "none"), "part-00003.csv"),
        (compressed("avro", "deflate"), "part-00003.avro"),
        (compressed("parquet", "snappy"), "part-00003.snappy.parquet"),
        (
            compressed("tfrecord", "org.apache.hadoop.io.compress.GzipCodec"),
            "part-00003.tfrecord.gz",
        ),
        (compressed("tfrecord", "DefaultCodec"), "part-00003.tfrecord.deflate"),
        (named(results, format("json", &[])), "prediction.results-00003-of-00004"),
        (named("x-{index}", compressed("json", "gzip")), "x-00003.gz"),
        (named("x-{index}.gz", compressed("json", "gzip")), "x-00003.gz"),
    ] {
        assert_eq!(plan(&options, &ids()).unwrap().part_name(3, 4), expected);
    }
}

#[test]
fn a_template_that_would_lose_parts_is_refused() {
    for (template, reason) in [
        ("scores", "has no {index}"),
        ("{index}-{shard}", "other than"),
        ("../{index}", "slash"),
        ("_part-{index}", "hidden"),
        (".{index}", "hidden"),
        ("{index}.gz", "compressed"),
    ] {
        let message = refusal(&named(template, SinkOptions::default()), &ids());
        assert!(message.contains(reason), "{message}");
    }
}

#[test]
fn wrong_options_are_refused_with_the_choices() {
    for (options, expected) in [
        (format("parqet", &[]), "Did you mean 'parquet'?"),
        (format("csv", &[("heder", "true")]), "Did you mean 'header'?"),
        (format("csv", &[("header", "yes")]), "expected true or false"),
        (format("csv", &[("sep", ".")]), "sep is '.'"),
        (format("csv", &[("sep", ";"), ("SEP", ",")]), "given twice"),
        (format("parquet", &[("rowGroupBytes", "0")]), "positive"),
        (format("tfrecord", &[("recordType", "Exmple")]), "Did you mean 'Example'?"),
        (format("tfrecord", &[("modelName", "m")]), "needs recordType=PredictionLog"),
        (compressed("tfrecord", "snappy"), "The choices are: none, gzip, deflate."),
        (compressed("json", "org.apache.hadoop.io.compress.BZip2Codec"), "no compression"),
        (SinkOptions { layout: Some("gdmix".into()), ..format("csv", &[]) }, "written as avro"),
        (SinkOptions { layout_options: pairs(&[("uid", "id")]), ..format("avro", &[]) }, "without"),
    ] {
        let message = refusal(&options, &ids());
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_column_that_a_format_cannot_hold_is_refused_by_name() {
    let day = batch([("day", array(Date32Array::from(vec![1])))]);
    let empty = batch([("nothing", array(StructArray::new_empty_fields(1, None)))]);
    let tensor_name = batch([("dense/Softmax:0", array(Int64Array::from(vec![1])))]);
    let twice = batch([("id", ids().column(0).clone()), ("id", ids().column(0).clone())]);
    for (name, rows, expected) in [
        ("tfrecord", day, "Column 'day' has the type date"),
        ("parquet", empty, "Column 'nothing' has the type struct<>"),
        ("avro", tensor_name, "'dense/Softmax:0' cannot be a name in Avro"),
        ("json", twice, "'id' would be written twice"),
    ] {
        let message = refusal(&format(name, &[]), &rows);
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn compressed_streams_hold_the_plain_bytes() {
    let rows = batch([("id", array(Int64Array::from_iter_values(0..30_000)))]);
    let expected: String = (0..30_000).map(|id| format!("{id}\n")).collect();
    let [gzip, zlib, zstd] =
        ["gzip", "zlib", "zstd"].map(|c| written(&compressed("text", c), &rows));
    let readers: [Box<dyn Read>; 3] = [
        Box::new(flate2::read::GzDecoder::new(&gzip[..])),
        Box::new(flate2::read::ZlibDecoder::new(&zlib[..])),
        Box::new(zstd::Decoder::new(&zstd[..]).unwrap()),
    ];
    for reader in readers {
        assert_eq!(io::read_to_string(reader).unwrap(), expected);
    }
}

/// Takes every write, as a buffer does, and fails once it is flushed.
struct FullDisk;

impl Write for FullDisk {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Err(io::ErrorKind::StorageFull.into())
    }
}

#[test]
fn a_full_disk_is_an_io_error_in_every_format_and_codec() {
    for format in FORMATS {
        for codec in format.codecs.iter().map(|codec| codec.name()).chain(["none"]) {
            let spec = plan(&compressed(format.name, codec), &ids()).unwrap();
            let mut sink = open(&spec, &ids(), FullDisk);
            let result = sink.write(&ids()).and_then(|()| sink.finish());
            assert!(matches!(result, Err(Error::Io { .. })), "{} {codec}: {result:?}", format.name);
        }
    }
}
