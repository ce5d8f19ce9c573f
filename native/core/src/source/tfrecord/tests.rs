use serde_json::{Value, json};

use crate::Error;
use crate::source::testing::*;

const THREE: [&[u8]; 3] = [b"the first record", b"", b"and the third, which is the longest"];
/// Where each of [`THREE`] starts, and where the file ends.
const STARTS: [usize; 4] = [0, 32, 48, 99];

fn raw(content: impl AsRef<[u8]>) -> Job {
    Job::new("tfrecord", [content]).option("recordType", "ByteArray")
}

fn as_json(records: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<Value> {
    records.into_iter().map(|record| json!(record.as_ref())).collect()
}

fn good_rows(read: &Read) -> Vec<Value> {
    read.column("byteArray").into_iter().filter(|row| !row.is_null()).collect()
}

fn random_records(random: &mut fastrand::Rng) -> Vec<Vec<u8>> {
    let record = |random: &mut fastrand::Rng| {
        let (length, most) = (random.usize(..600) >> random.u32(..8), random.choice([0, 1, 255]));
        (0..length).map(|_| random.u8(..=most.unwrap())).collect()
    };
    (0..random.usize(..20)).map(|_| record(random)).collect()
}

fn damaged_at(failure: Option<Error>) -> usize {
    match failure {
        Some(Error::Damaged { file, offset, .. }) if file == "part-000" => offset as usize,
        other => panic!("expected damage, found {other:?}"),
    }
}

#[test]
fn random_records_come_exactly_once_at_any_split_size() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..200 {
        let records = random_records(&mut random);
        let split_bytes = 1 + (random.u64(..900) >> random.u32(..6));
        let read = raw(frame(&records)).split_every(split_bytes).read().unwrap();
        assert_eq!(read.column("byteArray"), as_json(&records));
        let starts = (0..records.len()).map(|count| frame(&records[..count]).len() as u64);
        assert_eq!(read.offsets, starts.collect::<Vec<_>>());
    }
}

#[test]
fn every_byte_of_a_damaged_file_is_read_or_lost_once_at_any_split_size() {
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..200 {
        let (mut file, mut intact) = (Vec::new(), Vec::new());
        for record in random_records(&mut random) {
            let mut framed = frame([&record]);
            let at = random.usize(..framed.len());
            match random.u8(..8) {
                0 => framed[at] ^= 1 << random.u8(..8),
                1 => framed.truncate(at.min(framed.len() - 4)),
                _ => intact.push(record),
            }
            file.extend(framed);
        }
        let whole = raw(&file).tolerant().read().unwrap();
        let split = raw(&file).tolerant().split_every(random.u64(5..400)).read().unwrap();
        assert_eq!((&split.rows, &split.errors), (&whole.rows, &whole.errors));
        assert_eq!(good_rows(&split), as_json(&intact));
        assert_eq!(split.lost_bytes as usize, file.len() - frame(&intact).len());
    }
}

#[test]
fn a_plain_file_cut_at_every_byte_gives_the_records_before_the_cut() {
    let file = frame(THREE);
    for (cut, split_bytes) in (0..file.len()).flat_map(|cut| [(cut, 7), (cut, 1000)]) {
        let whole = STARTS.iter().rposition(|start| *start <= cut).unwrap();
        let job = raw(&file[..cut]).split_every(split_bytes);
        let (read, failure) = job.read_until_failure();
        assert_eq!(read.column("byteArray"), as_json(&THREE[..whole]));
        assert_eq!(if failure.is_none() { cut } else { damaged_at(failure) }, STARTS[whole]);
        let read = job.tolerant().read().unwrap();
        assert_eq!(good_rows(&read), as_json(&THREE[..whole]));
        assert_eq!(read.lost_bytes as usize, cut - STARTS[whole]);
        assert_eq!(read.errors.len(), usize::from(cut > STARTS[whole]));
    }
}

#[test]
fn a_plain_file_with_any_byte_flipped_loses_that_record_alone() {
    for (at, split_bytes) in (0..STARTS[3]).flat_map(|at| [(at, 7), (at, 1000)]) {
        let mut file = frame(THREE);
        file[at] ^= 0xff;
        let bad = STARTS.iter().rposition(|start| *start <= at).unwrap();
        let job = raw(&file).split_every(split_bytes);
        let (read, failure) = job.read_until_failure();
        assert_eq!(read.column("byteArray"), as_json(&THREE[..bad]));
        assert_eq!(damaged_at(failure), STARTS[bad]);
        let read = job.tolerant().read().unwrap();
        let mut expected = as_json(THREE);
        expected[bad] = Value::Null;
        assert_eq!((read.column("byteArray"), read.offsets), (expected, vec![0, 32, 48]));
        assert_eq!(read.lost_bytes as usize, STARTS[bad + 1] - STARTS[bad]);
    }
}

#[test]
fn a_compressed_file_cut_or_flipped_anywhere_gives_right_rows_then_an_error() {
    for (whole, unchecked) in [(gzip(&frame(THREE)), 4..10), (zlib(&frame(THREE)), 0..0)] {
        let cuts = (1..whole.len()).map(|cut| whole[..cut].to_vec());
        let flips = (0..whole.len()).filter(|at| !unchecked.contains(at)).map(|at| {
            let mut file = whole.clone();
            file[at] ^= 0xff;
            file
        });
        for file in cuts.chain(flips) {
            let (strict, failure) = raw(&file).read_until_failure();
            let good = strict.column("byteArray");
            assert!(as_json(THREE).starts_with(&good));
            assert_eq!(damaged_at(failure), STARTS[good.len()]);
            let tolerant = raw(&file).tolerant().read().unwrap();
            assert_eq!((good_rows(&tolerant), tolerant.errors.len()), (good.clone(), 1));
            assert!(tolerant.lost_bytes > 0 || tolerant.errors[0].1.contains("data is"));
        }
    }
}

#[test]
fn a_gzip_file_that_lacks_only_its_trailer_gives_every_record_first() {
    let file = gzip(&frame(THREE));
    let (read, failure) = raw(&file[..file.len() - 8]).read_until_failure();
    assert_eq!((read.column("byteArray"), damaged_at(failure)), (as_json(THREE), STARTS[3]));
}

#[test]
fn compression_is_told_from_content_and_never_split() {
    let file = frame(THREE);
    let members = [gzip(&file[..40]), gzip(b""), gzip(&file[40..])].concat();
    for content in [gzip(&file), zlib(&file), members] {
        assert_eq!(raw(content).split_every(9).read().unwrap().column("byteArray"), as_json(THREE));
    }
    for empty in [vec![], gzip(b""), zlib(b"")] {
        assert!(raw(empty).read().unwrap().rows.is_empty());
    }
}

#[test]
fn a_first_record_whose_length_spells_a_magic_number_is_plain() {
    for length in [0x08_8b1f, 0x9c78, 0x0178] {
        let job = Job::new("tfrecord", [frame([vec![0; length]])]).given("_offset:long");
        assert_eq!(job.read().unwrap().column("_offset"), [0]);
    }
}

#[test]
fn large_compressed_files_and_records_cross_many_reads() {
    let mut random = fastrand::Rng::with_seed(5);
    let mut text = |length| (0..length).map(|_| random.alphanumeric()).collect::<String>();
    let records = [700_000, 3, 1_300_000, 50].map(&mut text);
    for content in [frame(&records), gzip(&frame(&records))] {
        let read = raw(content).given("text:string").split_every(600_000).read().unwrap();
        assert!(read.column("text") == records);
    }
}

#[test]
fn records_that_hold_framing_are_never_misread_by_splits() {
    let records = [b"before".to_vec(), frame(THREE), b"after".to_vec()];
    let mut refused = 0;
    for (split_bytes, tolerant) in (1..170).flat_map(|size| [(size, false), (size, true)]) {
        let job = raw(frame(&records)).split_every(split_bytes);
        let job = if tolerant { job.tolerant() } else { job };
        match job.read() {
            Ok(read) => assert_eq!(read.column("byteArray"), as_json(&records)),
            Err(error) => {
                assert!(error.to_string().contains("offset 22 itself holds TFRecord framing"));
                refused += 1;
            }
        }
        let unsplit = job.option("split", "false").read().unwrap();
        assert_eq!(unsplit.column("byteArray"), as_json(&records));
    }
    assert!(refused > 100);
}

#[test]
fn framing_inside_a_corrupt_record_is_not_taken_for_records() {
    let mut file = frame([[b"x", &frame(THREE)[..]].concat(), b"after".to_vec()]);
    file[12] ^= 1;
    assert_eq!(good_rows(&raw(file).tolerant().read().unwrap()), as_json([b"after"]));
}

#[test]
fn a_file_of_false_headers_is_given_up_rather_than_searched_for_ever() {
    let file = header(600_001).repeat(100_000);
    assert!(raw(file).tolerant().failure().contains("was given up"));
}

#[test]
fn sizes_past_a_limit_name_the_setting_and_a_false_length_allocates_nothing() {
    let mut job = raw(frame(THREE)).tolerant();
    job.limits.record_bytes.value = 20;
    assert!(job.failure().contains("offset 48 of part-000 is 35, past the limit of 20"));
    let mut job = raw(gzip(&frame(THREE))).tolerant();
    job.limits.decompressed_bytes.value = 50;
    assert!(job.failure().contains("spark.tfscore.limit.decompressedBytes"));
    assert!(raw(header(u64::MAX)).failure().contains("ends inside a record"));
    assert!(raw(gzip(&header(1 << 50))).failure().contains("spark.tfscore.limit.recordBytes"));
}

#[test]
fn batches_span_files_and_are_bounded_in_rows_and_bytes() {
    let files = [frame([[1; 100]; 3]), vec![], gzip(&frame([[2; 100]; 4])), frame([[3; 900]])];
    let mut job = Job::new("tfrecord", files).given("_record:binary _file:string _offset:long");
    job.max_rows = 5;
    let read = job.read().unwrap();
    assert_eq!(read.batch_sizes, [5, 3]);
    assert_eq!(read.rows[4], json!({"_record": vec![2; 100], "_file": "part-002", "_offset": 116}));
    job.max_bytes = 300;
    assert_eq!(job.read().unwrap().batch_sizes, [3, 3, 1, 1]);
}

#[test]
fn the_schema_is_the_sorted_union_of_several_files() {
    let kindless = Feature::default();
    let first = [
        ("z", ints(&[1])),
        ("mixed", ints(&[1])),
        ("blob", bytes(&[b"a"])),
        ("late", kindless.clone()),
    ];
    let second = [("mixed", floats(&[0.5])), ("blob", bytes(&[b"\xff"])), ("late", ints(&[4]))];
    let third =
        [("ids", ints(&[])), ("name", bytes(&[b"n"])), ("never", kindless), ("z", ints(&[1, 2]))];
    let job = Job::new("tfrecord", [&first[..], &second, &third].map(|f| frame([example(f)])));
    assert_eq!(
        job.columns(),
        "blob:binary,ids:array<bigint>,late:bigint,mixed:float,name:string,never:void,\
         z:array<bigint>"
    );
    assert!(job.describe().unwrap().inferred && job.read().unwrap().errors.is_empty());
}

#[test]
fn a_sample_reads_a_bounded_number_of_files_and_looks_past_empty_ones() {
    let file = frame([example(&[("x", ints(&[1]))])]);
    let job = Job::new("tfrecord", vec![&file; 900]);
    assert_eq!(job.columns(), "x:bigint");
    assert_eq!(job.storage.bytes_read.load(std::sync::atomic::Ordering::Relaxed), 32 * file.len());
    let mut files = vec![gzip(b""); 900];
    files[7] = file;
    assert_eq!(Job::new("tfrecord", files).columns(), "x:bigint");
}

#[test]
fn damage_fails_a_sample_only_when_nothing_can_be_read() {
    let good = frame([example(&[("x", ints(&[1]))])]);
    assert_eq!(Job::new("tfrecord", [b"junk, then".to_vec(), good]).columns(), "x:bigint");
    assert!(Job::new("tfrecord", [b"id,x\n1,2\n3,4\n"]).failure().contains("is it a TFRecord"));
}

#[test]
fn records_of_another_message_have_no_columns_unless_examples_were_asked_for() {
    let job = Job::new("tfrecord", [frame([b"\xff\xd8 a JPEG"])]);
    assert_eq!((job.columns(), job.read().unwrap().errors), (String::new(), vec![]));
    assert!(job.option("recordType", "Example").failure().contains("Set recordType"));
}

#[test]
fn a_stored_feature_hides_the_provided_column_of_its_name() {
    let job = Job::new("tfrecord", [frame([example(&[("_offset", ints(&[77]))])])]);
    assert_eq!(job.read().unwrap().column("_offset"), [77]);
}
