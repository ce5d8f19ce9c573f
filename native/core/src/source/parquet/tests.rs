use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::*;
use arrow::datatypes::{Float32Type, Int32Type, Int64Type};
use parquet::arrow::ArrowWriter;
use parquet::data_type::{Int96, Int96Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use serde_json::{Value, json};

use crate::source::testing::*;

fn file(columns: Vec<(&str, ArrayRef)>, group_rows: usize) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(group_rows));
    let properties = Some(properties.set_dictionary_enabled(false).build());
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), properties).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

fn longs(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

#[test]
fn every_row_comes_once_with_its_number_at_any_split_size() {
    let lists = (0..100).map(|row| Some(vec![Some(row); row as usize % 3]));
    let lists = Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists));
    let content = file(vec![("id", longs(0..100)), ("list", lists)], 7);
    let expected: Vec<Value> =
        (0..100).map(|id| json!({"id": id, "list": vec![id; id % 3]})).collect();
    for split_bytes in [90, 333, 1 << 20] {
        let mut job = Job::new("parquet", [&content]).split_every(split_bytes);
        job.max_rows = 10;
        let read = job.read().unwrap();
        assert_eq!((&read.rows, read.offsets), (&expected, (0..100).collect()));
        assert_eq!(job.given("").read().unwrap().rows.len(), 100);
    }
}

#[test]
fn types_that_spark_lacks_become_the_nearest_that_it_has() {
    let pair = || [Some([Some(1.0), Some(2.0)])];
    let mut map = MapBuilder::new(None, StringBuilder::new(), UInt8Builder::new());
    map.keys().append_value("k");
    map.values().append_value(200);
    map.append(true).unwrap();
    let inner: ArrayRef = Arc::new(UInt32Array::from(vec![u32::MAX]));
    let columns: Vec<(&str, ArrayRef)> = vec![
        ("u64", Arc::new(UInt64Array::from(vec![u64::MAX]))),
        ("half", Arc::new(Float16Array::from(vec![half::f16::from_f32(0.5)]))),
        (
            "fixed",
            Arc::new(FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(pair(), 2)),
        ),
        ("large", Arc::new(LargeListArray::from_iter_primitive::<Float32Type, _, _>(pair()))),
        ("dict", Arc::new(DictionaryArray::<Int32Type>::from_iter(["a"]))),
        ("uuid", Arc::new(FixedSizeBinaryArray::try_from_iter([[1, 2]].into_iter()).unwrap())),
        ("nanos", Arc::new(TimestampNanosecondArray::from(vec![-1500]))),
        ("millis", Arc::new(TimestampMillisecondArray::from(vec![2]).with_timezone("Asia/Tokyo"))),
        ("struct", Arc::new(StructArray::try_from(vec![("n", inner)]).unwrap())),
        ("map", Arc::new(map.finish())),
    ];
    let job = Job::new("parquet", [file(columns, 9)]);
    assert_eq!(
        job.columns(),
        "u64:decimal(20,0),half:float,fixed:array<float>,large:array<float>,dict:string,\
         uuid:binary,nanos:timestamp_ntz,millis:timestamp,struct:struct<n:bigint>,\
         map:map<string,smallint>"
    );
    let expected = json!({
        "u64": "18446744073709551615", "half": 0.5, "fixed": [1.0, 2.0], "large": [1.0, 2.0],
        "dict": "a", "uuid": [1, 2], "nanos": -2, "millis": 2000, "struct": {"n": u32::MAX},
        "map": "{k: 200}",
    });
    assert_eq!(job.read().unwrap().rows, [expected]);
}

#[test]
fn sparks_int96_timestamps_reach_the_year_9999() {
    let schema = Arc::new(parse_message_type("message m { required int96 at; }").unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let julian_day_of_9999_12_31 = Int96::from(vec![0, 0, 5_373_484]);
    column.typed::<Int96Type>().write_batch(&[julian_day_of_9999_12_31], None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    let job = Job::new("parquet", [writer.into_inner().unwrap()]);
    assert_eq!(job.columns(), "at:timestamp");
    assert_eq!(job.read().unwrap().column("at"), [253_402_214_400_000_000i64]);
}

#[test]
fn files_whose_schemas_differ_are_matched_by_name_and_widened() {
    let first = file(vec![("a", Arc::new(Int32Array::from(vec![1]))), ("b", longs([2]))], 9);
    let second = file(vec![("c", longs([5])), ("B", longs([4])), ("a", longs([1 << 40]))], 9);
    let read = Job::new("parquet", [first, vec![], second]).read().unwrap();
    let expected = json!([{"a": 1, "b": 2, "c": null}, {"a": 1i64 << 40, "b": 4, "c": 5}]);
    assert_eq!((json!(read.rows), read.batch_sizes), (expected, vec![2]));
}

#[test]
fn a_column_whose_types_clash_fails_only_if_it_is_read() {
    let first = file(vec![("a", longs([1])), ("b", longs([2]))], 9);
    let second = file(vec![("a", Arc::new(StringArray::from(vec!["1"]))), ("b", longs([3]))], 9);
    let job = || Job::new("parquet", [&first, &second]).tolerant();
    assert!(job().failure().starts_with("Column 'a' is string in part-001, but is read as bigint"));
    assert_eq!(job().given("b:long").read().unwrap().column("b"), [2, 3]);
    assert!(job().given("b:integer").failure().contains("is read as int."));
    assert!(job().given("bb:long").failure().contains("Did you mean 'b'?"));
}

#[test]
fn an_unread_column_is_not_fetched_and_batches_are_bounded_in_bytes() {
    let blobs = Arc::new(BinaryArray::from_iter_values(vec![[b'x'; 10_000]; 600]));
    let content = file(vec![("id", longs(0..600)), ("blob", blobs)], 200);
    let job = Job::new("parquet", [&content]).given("id:long");
    assert_eq!(job.read().unwrap().column("id"), (0..600).collect::<Vec<i64>>());
    assert!(job.storage.bytes_read.load(Ordering::Relaxed) < content.len() / 4);
    let blobs = Arc::new(StringArray::from_iter_values(vec!["x".repeat(10_000); 600]));
    let mut job = Job::new("parquet", [file(vec![("text", blobs)], 200)]);
    job.max_bytes = 45_000;
    assert_eq!(job.read().unwrap().batch_sizes, [4; 150]);
}

#[test]
fn a_file_cut_or_flipped_anywhere_gives_rows_or_an_error_and_no_panic() {
    let texts = Arc::new(StringArray::from(vec![Some("a"), None, Some("ccc")]));
    let whole = file(vec![("id", longs(0..3)), ("text", texts)], 2);
    for at in 1..whole.len() {
        assert!(Job::new("parquet", [&whole[..at]]).failure().contains("part-000 is damaged"));
        let mut flipped = whole.clone();
        flipped[at] ^= 0xff;
        match Job::new("parquet", [flipped]).read() {
            Ok(read) => assert!(read.rows.len() <= 3),
            Err(error) => assert!(error.to_string().contains("part-000"), "{error}"),
        }
    }
}

#[test]
fn a_tolerant_read_loses_one_row_group_or_one_file_once() {
    let whole = file(vec![("id", longs(0..4))], 2);
    let mut bad_page = whole.clone();
    bad_page[4..12].fill(0xff);
    let job = Job::new("parquet", [&bad_page[..], &whole[..100]]).tolerant().split_every(30);
    let read = job.read().unwrap();
    assert_eq!(json!(read.column("id")), json!([null, 2, 3, null]));
    assert!(read.errors[0].1.contains("2 rows to go") && read.errors[1].1.contains("100 bytes"));
}

#[test]
fn lists_of_numbers_come_back_as_written_in_any_pages() {
    use parquet::file::properties::WriterVersion::{PARQUET_1_0, PARQUET_2_0};
    let mut random = fastrand::Rng::with_seed(3);
    for case in 0..200 {
        let (longest, distinct) = (random.usize(1..150), 1 << random.u32(0..20));
        let [null_rows, null_values] = [0; 2].map(|_| random.choice([0.0, 0.0, 0.1, 1.0]).unwrap());
        let rows: Vec<Option<Vec<Option<i64>>>> = (0..random.usize(1..200))
            .map(|_| {
                let length = random.usize(case % 2..=longest);
                let value = |_| (random.f64() >= null_values).then(|| random.i64(0..distinct));
                let list = (0..length).map(value).collect();
                (random.f64() >= null_rows).then_some(list)
            })
            .collect();
        let lists = ListArray::from_iter_primitive::<Int64Type, _, _>(rows.clone());
        let ids = longs(0..rows.len() as i64);
        let batch = RecordBatch::try_from_iter([("x", Arc::new(lists) as _), ("id", ids)]).unwrap();
        let properties = WriterProperties::builder()
            .set_writer_version(if random.bool() { PARQUET_1_0 } else { PARQUET_2_0 })
            .set_encoding(parquet::basic::Encoding::PLAIN)
            .set_dictionary_enabled(random.bool())
            .set_dictionary_page_size_limit(random.usize(1..4000))
            .set_write_batch_size(random.usize(1..300))
            .set_data_page_size_limit(random.usize(1..3000))
            .set_max_row_group_row_count(Some(random.usize(20..300)));
        let writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build()));
        let mut writer = writer.unwrap();
        writer.write(&batch).unwrap();
        let found = Job::new("parquet", [writer.into_inner().unwrap()]).read().unwrap().rows;
        let expected = rows.iter().enumerate().map(|(id, x)| json!({"x": x, "id": id}));
        assert_eq!(found, expected.collect::<Vec<_>>(), "case {case}");
    }
}

#[test]
fn a_vendors_own_field_in_a_footer_is_passed_over() {
    let whole = file(vec![("id", longs(0..3))], 9);
    let (rest, trailer) = whole.split_at(whole.len() - 8);
    // In Thrift, the last hint of the column: `encoding_stats`, one plain data page.
    let hint = b"\x19\x1c\x15\x00\x15\x00\x15\x02\x00";
    let end = rest.windows(hint.len()).rposition(|found| found == hint).unwrap() + hint.len();
    // A list of structs as field 15, which is now the length of a Bloom filter.
    let foreign = b"\x29\x1c\x15\x02\x00";
    let size = u32::from_le_bytes(trailer[..4].try_into().unwrap()) + foreign.len() as u32;
    let content = [&rest[..end], foreign, &rest[end..], &size.to_le_bytes(), b"PAR1"].concat();
    assert_eq!(Job::new("parquet", [content]).read().unwrap().column("id"), [0, 1, 2]);
}
