//! The text and JSON forms of protocol buffers. An error is the reason, for the caller to place.

use once_cell::sync::Lazy;
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};

/// As deep as prost lets the binary form nest.
const DEEPEST: usize = 100;
const SPELLED_OUT_ASSET: &str = "[type.googleapis.com/tensorflow.AssetFileDef]";

/// What to do with a field that `proto/` does not declare.
#[derive(Clone, Copy, PartialEq)]
pub enum Unknown {
    /// Fail: the message is declared in full, so the name is a mistake.
    Refuse,
    /// Leave it out, as the binary decoder does.
    Skip,
}

/// Reads the text form of the message called `name`.
pub fn from_text<M: Message + Default>(
    name: &str,
    text: &str,
    unknown: Unknown,
) -> Result<M, String> {
    let message = descriptor(name)?;
    let known = known_fields(&message, text, unknown)?;
    let parsed = DynamicMessage::parse_text_format(message, &known).map_err(|e| e.to_string())?;
    parsed.transcode_to().map_err(|e| e.to_string())
}

/// Reads the JSON form of the message called `name`.
pub fn from_json<M: Message + Default>(name: &str, text: &str) -> Result<M, String> {
    let mut json = serde_json::Deserializer::from_str(text);
    let parsed = DynamicMessage::deserialize(descriptor(name)?, &mut json);
    let parsed = parsed.and_then(|parsed| json.end().map(|()| parsed));
    parsed.map_err(|e| e.to_string())?.transcode_to().map_err(|e| e.to_string())
}

fn descriptor(name: &str) -> Result<MessageDescriptor, String> {
    static POOL: Lazy<Option<DescriptorPool>> = Lazy::new(|| {
        DescriptorPool::decode(&include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"))[..])
            .ok()
    });
    POOL.as_ref()
        .and_then(|pool| pool.get_message_by_name(&format!("tensorflow.{name}")))
        .ok_or_else(|| format!("no message is called {name}"))
}

/// `text` without its unknown fields. The parser can neither skip them nor bound its recursion.
fn known_fields(root: &MessageDescriptor, text: &str, unknown: Unknown) -> Result<String, String> {
    let mut filter = Filter { rest: text, kept: String::with_capacity(text.len()), unknown };
    filter.fields(Some(root), 0)?;
    match filter.next() {
        "" => Ok(filter.kept),
        token => Err(format!("unexpected '{token}'")),
    }
}

struct Filter<'a> {
    rest: &'a str,
    kept: String,
    unknown: Unknown,
}

impl<'a> Filter<'a> {
    /// Copies fields up to a closing bracket; with no `message`, passes over them.
    fn fields(&mut self, message: Option<&MessageDescriptor>, depth: usize) -> Result<(), String> {
        if depth > DEEPEST {
            return Err(format!("messages are nested more than {DEEPEST} deep"));
        }
        while !matches!(self.peek(), "" | "}" | ">") {
            let name = self.field_name();
            let field = message.and_then(|message| message.get_field_by_name(name));
            if field.is_none() && self.unknown == Unknown::Refuse {
                return Err(format!("there is no field '{name}'"));
            }
            let (keep, inner) = (field.is_some(), field.map(|field| field.kind()));
            let inner = inner.as_ref().and_then(|kind| kind.as_message());
            self.put(name, keep);
            self.pass(&[":"], keep);
            if self.pass(&["["], keep) {
                while !self.pass(&["]"], keep) {
                    self.value(inner, keep, depth)?;
                    self.pass(&[","], keep);
                }
            } else {
                self.value(inner, keep, depth)?;
            }
            self.pass(&[",", ";"], false);
        }
        Ok(())
    }

    fn field_name(&mut self) -> &'a str {
        if self.peek() != "[" {
            return self.next();
        }
        let (name, rest) = self.rest.split_at(self.rest.find(']').map_or(1, |end| end + 1));
        self.rest = rest;
        if name == SPELLED_OUT_ASSET { "asset_file_def" } else { name }
    }

    fn value(
        &mut self,
        message: Option<&MessageDescriptor>,
        keep: bool,
        depth: usize,
    ) -> Result<(), String> {
        if self.pass(&["{", "<"], keep) {
            self.fields(message, depth + 1)?;
            let closed = self.pass(&["}", ">"], keep);
            return if closed { Ok(()) } else { Err("a bracket is never closed".to_owned()) };
        }
        loop {
            let token = self.next();
            if token.is_empty() || token.starts_with(is_punctuation) {
                return Err(format!("expected a value, found '{token}'"));
            }
            self.put(token, keep);
            // Strings that follow one another are one value.
            if token != "-" && !self.peek().starts_with(['"', '\'']) {
                return Ok(());
            }
        }
    }

    /// Consumes the next token if it is one of `tokens`.
    fn pass(&mut self, tokens: &[&str], keep: bool) -> bool {
        let found = tokens.contains(&self.peek());
        if found {
            let token = self.next();
            self.put(token, keep);
        }
        found
    }

    fn put(&mut self, token: &str, keep: bool) {
        if keep {
            self.kept.extend([token, " "]);
        }
    }

    fn next(&mut self) -> &'a str {
        let token = self.peek();
        self.rest = &self.rest[token.len()..];
        token
    }

    /// The next token, past white space and comments; empty at the end.
    fn peek(&mut self) -> &'a str {
        self.rest = self.rest.trim_start();
        while self.rest.starts_with('#') {
            self.rest = self.rest.split_once('\n').map_or("", |(_, rest)| rest).trim_start();
        }
        let end = match self.rest.chars().next() {
            Some(quote @ ('"' | '\'')) => {
                let mut escaped = false;
                let closes = |c: char| {
                    let closes = c == quote && !escaped;
                    escaped = c == '\\' && !escaped;
                    closes
                };
                self.rest[1..].find(closes).map(|end| end + 2)
            }
            Some(first) if is_punctuation(first) => Some(1),
            _ => self.rest.find(|c: char| {
                c.is_whitespace() || is_punctuation(c) || matches!(c, '"' | '\'' | '#')
            }),
        };
        &self.rest[..end.unwrap_or(self.rest.len())]
    }
}

fn is_punctuation(c: char) -> bool {
    matches!(c, '{' | '}' | '<' | '>' | '[' | ']' | ':' | ',' | ';')
}
