//! A file of class names.

use super::{lines, printed};
use crate::base::names::redact;
use crate::base::settings::Limits;
use crate::base::storage::{Storage, read_all, without_bom};
use crate::{Error, Result, usage};

/// The names in the file at `path`, in the order of their classes.
pub fn read_names(storage: &dyn Storage, path: &str, limits: &Limits) -> Result<Vec<String>> {
    let shown = redact(path);
    let file = storage.status(path).map_err(Error::io(path))?;
    let file = file.filter(|file| !file.is_directory);
    let file = file.ok_or_else(|| usage!("There is no file of names at {shown}."))?;
    limits.record_bytes.check(file.length, || format!("The size of {shown}"))?;
    names_in(&read_all(storage, &file.path)?).map_err(|fault| {
        usage!(
            "The file of names {shown} {fault}. Save it in UTF-8 with a name a line, or as a JSON \
             list of strings, which can hold any name."
        )
    })
}

/// The error ends a sentence about the file.
fn names_in(file: &[u8]) -> Result<Vec<String>, String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).ok()
    };
    let text = match file {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => String::from_utf8(without_bom(file).to_vec()).ok(),
    };
    let text = text.filter(|text| !text.contains('\0')).ok_or("is not UTF-8")?;
    let text = text.trim_end().replace("\r\n", "\n").replace('\r', "\n");
    printed::names(&text).unwrap_or_else(|| lines::names(&text))
}

/// Names in the order of their numbers, which must be those of all the classes.
pub(super) fn by_number(mut numbered: Vec<(usize, String)>) -> Result<Vec<String>, String> {
    numbered.sort();
    match numbered.iter().enumerate().find(|(place, (number, _))| place != number) {
        None => Ok(numbered.into_iter().map(|(_, name)| name).collect()),
        Some((place, (number, _))) if *number < place => Err(format!("names class {number} twice")),
        Some((place, _)) => Err(format!("numbers its names, and has none for class {place}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_gives_the_same_names_however_it_was_saved() {
        let utf16: Vec<u8> =
            "\u{feff}sea lion\r\ncafé\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts = [
            "sea lion\ncafé",
            "\u{feff}sea lion\r\ncafé\r\n\r\n",
            "sea lion \rcafé\r",
            "[\"sea lion\",\n \"caf\\u00e9\"]\n",
            "[\n  \"sea lion\",\n  \"caf\\u00e9\",\n]",
            "CLASSES = (u'sea lion',\n u'caf\\xe9')",
            "{'café': 1, 'sea lion': 0}",
            r#"{"id2label": {"1": "café", "0": "sea lion"}, "layers": 2}"#,
            "'sea lion',\n'café'",
            "sea lion;;\ncafé;;",
            "\"0\",\"sea lion\"\n\"1\",\"café\"",
            "1\tcafé\n0\tsea lion",
            "0: 'sea lion',\n1: 'café',",
            "sea lion,0\ncafé,1",
            "- sea lion\n- café",
        ];
        for file in texts.map(str::as_bytes).into_iter().chain([&utf16[..]]) {
            assert_eq!(names_in(file).unwrap(), ["sea lion", "café"]);
        }
    }

    #[test]
    fn punctuation_that_is_no_syntax_stays() {
        for text in [
            "[PAD]\n[UNK]",
            "(none)\ntench, Tinca tinca\ncrane (bird)",
            "\"\n,\n''\n's\n[\n{\n'",
            "[\n\"\n]",
            "0 stars\n1 star",
            "0:00\n1:00",
            "stars: 0\nstars: 1",
            "1,000\n10,000",
            "12\" vinyl\n\"Weird Al\" songs",
        ] {
            assert_eq!(names_in(text.as_bytes()).unwrap(), Vec::from_iter(text.lines()));
        }
    }

    #[test]
    fn a_file_that_can_be_read_in_two_ways_is_refused() {
        for (file, fault) in [
            (&b"a\n\nb\n"[..], "blank at line 2"),
            (b"caf\xe9\n", "not UTF-8"),
            (br#"{"0": ["n01440764", "tench"]}"#, "not a list"),
            (b"{'a',\n'b'}", "at line 1"),
            (b"['a', 'b', ...,\n'z']", "at line 1"),
            (b"['a',\n'b'", "at line 2"),
            (b"[a,\nb]", "at line 1"),
            (b"item {\n id: 1\n}", "at line 1"),
            (b"# classes\n['a',\n'b']", "line 2"),
            (b"{1: 'a', 2: 'b'}", "none for class 0"),
            (b"0,a\n0,b", "class 0 twice"),
            (b"id,name\n0,a\n1,b", "header"),
            (b"\"a\",\"b\"\n\"c\",\"d\"", "several columns at line 1"),
            (b"0,a\nn/a,b\n2,c", "without a number, at line 2"),
            (b"'a'\n'it's'", "quotes inside quotes at line 2"),
            (b"0,n01,a\n1,n02,b", "several columns at line 1"),
            (b"n01,tench\nn02,goldfish", "several columns at line 1"),
            (b"n01\ta\nn02\tb", "several columns at line 1"),
            (b"\"a\nb\"\nc", "quote at line 1"),
        ] {
            let found = names_in(file).unwrap_err();
            assert!(found.contains(fault), "{found}");
        }
    }
}
