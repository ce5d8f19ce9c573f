use std::collections::BTreeMap;

use super::csv_options;
use crate::source::testing::*;

fn examine(
    files: &[(&str, &[u8])],
    given: &[(&str, &str)],
) -> Result<BTreeMap<String, String>, String> {
    let storage = Memory::named(files);
    csv_options(&storage, &storage.entries(), &options(given)).map_err(|error| error.to_string())
}

fn chosen(content: impl AsRef<[u8]>, key: &str) -> String {
    examine(&[("a.csv", content.as_ref())], &[]).unwrap()[key].clone()
}

fn refusal(content: impl AsRef<[u8]>) -> String {
    examine(&[("a.csv", content.as_ref())], &[]).unwrap_err()
}

#[test]
fn the_separator_is_the_one_that_divides_the_header_and_the_rows_alike() {
    assert_eq!(chosen("id,x\n1,2.5\n\n2,3\n", "sep"), ",");
    assert_eq!(chosen("\u{feff}id;note\r\n1;a, b, c\r\n2;d, e, f\r\n", "sep"), ";");
    assert_eq!(chosen("id\tx\n1\t2", "sep"), "\t");
    assert_eq!(chosen("id,tags\n1,a|b|c\n2,d|e|f\n", "sep"), ",");
    assert_eq!(chosen("text\n\"a, b\"\nc; d\ne\n", "sep"), ",");
    assert_eq!(chosen(",x\n0,1.5\n", "header"), "true");
}

#[test]
fn given_options_stand_whatever_their_case() {
    let given = [("Delimiter", "::"), ("HEADER", "false"), ("nullValue", "NA")];
    let found = examine(&[("a.csv", b"1::2\n")], &given).unwrap();
    assert_eq!(["sep", "header", "nullvalue"].map(|key| &found[key]), ["::", "false", "NA"]);
}

#[test]
fn both_ways_of_escaping_a_quote_are_recognised() {
    assert_eq!(chosen("a,b\n\"say \"\"hi\"\"\",\"C:\\\"\n", "escape"), "\"");
    assert_eq!(chosen("a,b\n\"say \\\"hi\\\" now\",2\n", "escape"), "\\");
}

#[test]
fn a_file_is_split_unless_a_cell_holds_a_line_end() {
    let (one_line, two_lines, rows) = ("1,\"x\"\n", "1,\"x\ny\"\n", "1,2\n".repeat(99_000));
    assert_eq!(chosen(format!("a,b\n{two_lines}"), "multiline"), "true");
    assert_eq!(chosen(format!("a,b\n{rows}{one_line}"), "multiline"), "false");
    assert_eq!(chosen(format!("a,b\n{rows}{two_lines}"), "multiline"), "true");
}

#[test]
fn utf16_is_recognised_and_another_encoding_is_asked_for() {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>();
    assert_eq!(chosen(utf16("\u{feff}a\tb\n1\t2\n"), "encoding"), "UTF-16");
    assert_eq!(chosen(utf16("\u{feff}a\tb\n1\t2\n"), "sep"), "\t");
    assert_eq!(chosen(utf16("a,b\n1,2\n"), "encoding"), "UTF-16LE");
    assert!(refusal(b"a\ncaf\xe9\n").starts_with("Line 2 of a.csv is not UTF-8"));
    assert!(examine(&[("a.csv", b"a\ncaf\xe9\n")], &[("charset", "ISO-8859-1")]).is_ok());
}

#[test]
fn anything_above_the_header_is_refused_with_the_option_that_skips_it() {
    for above in ["Sales report", "Sales report;;", ";;", "sep=;", "# made, today"] {
        let message = refusal(format!("{above}\nid;x;y\n1;2;3\n4;5;6\n"));
        assert!(message.contains("comment=#") && message.ends_with(above), "{message}");
    }
    let commented = examine(&[("a.csv", b"# title\nid;x\n1;2\n")], &[("comment", "#")]);
    assert_eq!(commented.unwrap()["sep"], ";");
}

#[test]
fn decimal_commas_are_refused_until_a_locale_is_given() {
    for content in ["id;x\n1;1,5\n2;\n3;-2\n", "id,x\n1,\"1.234,5\"\n"] {
        assert!(refusal(content).starts_with("Column 'x' of a.csv has numbers with commas"));
        assert!(examine(&[("a.csv", content.as_bytes())], &[("locale", "de-DE")]).is_ok());
    }
    assert!(refusal("x\n1,5\n2,5\n").contains("decimal commas"));
}

#[test]
fn empty_rows_are_refused_until_they_are_asked_for() {
    assert!(refusal("a,b\n1,2\n,\n").starts_with("Line 3 of a.csv is an empty row"));
    assert!(refusal(format!("a,b\n{},\n", "1,2\n".repeat(99_000))).starts_with("The last line"));
    let kept = examine(&[("a.csv", b"a,b\n1,2\n,\n")], &[("keepEmptyRows", "true")]).unwrap();
    assert!(!kept.contains_key("keepemptyrows"));
}

#[test]
fn a_first_row_of_numbers_is_not_taken_for_a_header() {
    assert!(refusal("1,2.5\n3,4\n").contains("header=false"));
}

#[test]
fn files_that_disagree_or_hide_their_compression_are_refused() {
    let differing = examine(&[("a.csv", b"x,y\n1,2\n"), ("b.csv", b"y,x\n2,1\n")], &[]);
    assert!(differing.unwrap_err().contains("a.csv has x, y, but b.csv has y, x"));
    assert!(refusal(gzip(b"a\n1\n")).contains("end in .gz"));
    assert_eq!(examine(&[("a.csv.gz", &gzip(b"a;b\n1;2\n"))], &[]).unwrap()["sep"], ";");
}

#[test]
fn a_word_for_null_does_not_hide_decimal_commas() {
    let found = examine(&[("a.csv", b"x;y\n1,5;1\nNA;2\n2,25;3\n")], &[("nullValue", "NA")]);
    assert!(found.unwrap_err().contains("numbers with commas"));
}
