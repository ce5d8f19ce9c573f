//! Class names as a list or a dict, in JSON or as Python and NumPy print one.

use serde_json::Value;

use super::file::by_number;

const OPENING: [char; 3] = ['[', '(', '{'];
const CLOSING: [char; 3] = [']', ')', '}'];

/// `None` unless `text` looks like a list or a dict. A line such as `[PAD]` does not.
pub fn names(text: &str) -> Option<Result<Vec<String>, String>> {
    if let Ok(json @ (Value::Array(_) | Value::Object(_))) = serde_json::from_str(text) {
        return Some(names_of(json.get("id2label").unwrap_or(&json)));
    }
    let is_variable = |name: &str| name.trim().chars().all(|c| c.is_alphanumeric() || c == '_');
    let value = text.split_once('=').filter(|(name, _)| is_variable(name)).map_or(text, |at| at.1);
    let mut reader = Reader { rest: value };
    if let Some(value) = reader.collection().filter(|_| reader.rest.is_empty()) {
        return Some(names_of(&value));
    }
    let line = 1 + text[..text.len() - reader.rest.len()].matches('\n').count();
    // The names of an alphabet are one character each, and some of them are brackets.
    let is_alphabet = text.lines().all(|line| line.trim().chars().count() <= 1);
    let first = text.lines().next()?;
    let is_open = first.matches(OPENING).count() > first.matches(CLOSING).count();
    let is_printed = opens_with_text(value.trim_start()) || is_open && text.ends_with(CLOSING);
    (is_printed && !is_alphabet)
        .then(|| Err(format!("looks like a list or a dict, but cannot be read at line {line}")))
}

/// Whether `text` starts as `['a'`, `{0: 'a'` or `array(['a'` do.
pub fn opens_with_text(text: &str) -> bool {
    let called = text.trim_start_matches(|c: char| c.is_alphanumeric() || "_.".contains(c));
    let inner = called.trim_start_matches(OPENING);
    let first = inner.trim_start_matches(|c: char| c.is_ascii_digit() || ": ub".contains(c));
    inner.len() < called.len() && first.len() > 2 && first.starts_with(['\'', '"'])
}

fn names_of(value: &Value) -> Result<Vec<String>, String> {
    let fault = || "is not a list of strings, nor a dict between numbers and strings".to_owned();
    let name = |value: &Value| value.as_str().map(str::to_owned);
    let numbered = |(key, value): (&String, &Value)| match value.as_u64() {
        Some(number) => Some((number as usize, key.clone())),
        None => Some((key.parse().ok()?, name(value)?)),
    };
    match value {
        Value::Array(all) => all.iter().map(name).collect::<Option<_>>().ok_or_else(fault),
        Value::Object(all) => {
            by_number(all.iter().map(numbered).collect::<Option<_>>().ok_or_else(fault)?)
        }
        _ => Err(fault()),
    }
}

/// Each method leaves `rest` at the fault if it gives `None`.
struct Reader<'a> {
    rest: &'a str,
}

impl Reader<'_> {
    fn collection(&mut self) -> Option<Value> {
        let kind = OPENING.iter().position(|opening| self.eat(*opening))?;
        let (is_dict, closing) = (OPENING[kind] == '{', CLOSING[kind]);
        let (mut items, mut entries) = (Vec::new(), serde_json::Map::new());
        while !self.eat(closing) {
            let item = self.scalar()?;
            if is_dict {
                let key = item.as_str().map_or_else(|| item.to_string(), str::to_owned);
                (self.eat(':') && !entries.contains_key(&key)).then_some(())?;
                entries.insert(key, self.scalar()?);
            } else {
                items.push(item);
            }
            // NumPy prints no commas.
            self.eat(',');
        }
        Some(if is_dict { entries.into() } else { items.into() })
    }

    fn scalar(&mut self) -> Option<Value> {
        self.rest = self.rest.trim_start();
        let after_digits = self.rest.trim_start_matches(|c: char| c.is_ascii_digit());
        if let Ok(number) = self.rest[..self.rest.len() - after_digits.len()].parse::<u64>() {
            self.rest = after_digits;
            return Some(number.into());
        }
        let mut chars = self.rest.strip_prefix('u').unwrap_or(self.rest).chars();
        let (quote, mut text) = (chars.next().filter(|c| "'\"".contains(*c))?, String::new());
        loop {
            text.push(match chars.next().filter(|c| *c != '\n')? {
                c if c == quote => break,
                '\\' => escaped(&mut chars)?,
                c => c,
            });
        }
        // A doubled quote would otherwise be read as two names.
        self.rest = Some(chars.as_str()).filter(|rest| !rest.starts_with(quote))?;
        Some(text.into())
    }

    fn eat(&mut self, wanted: char) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(wanted).map(|rest| self.rest = rest).is_some()
    }
}

/// What follows a backslash in Python.
fn escaped(chars: &mut std::str::Chars) -> Option<char> {
    let digits = match chars.next()? {
        'n' => return Some('\n'),
        't' => return Some('\t'),
        same @ ('\\' | '\'' | '"' | '/') => return Some(same),
        'x' => 2,
        'u' => 4,
        'U' => 8,
        _ => return None,
    };
    char::from_u32(u32::from_str_radix(&chars.take(digits).collect::<String>(), 16).ok()?)
}
