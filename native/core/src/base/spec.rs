//! The syntax of feeds and fetches: a name, or functions around a name.

use std::fmt;

use serde_json::{Value, json};

use crate::base::settings::Limits;
use crate::{Error, Result, usage};

const QUOTING: &str = "(put backticks around a name with spaces or odd characters)";
/// The functions whose second argument is a value. There alone a bare `NaN` is no column's name.
const FILLING: [&str; 2] = ["coalesce", "pad"];

/// The key of an object that stands for a float which JSON lacks.
pub const NON_FINITE: &str = "tfscore.float";

/// A parsed spec, not yet checked against a model or a schema.
#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    /// A name, split at the dots that are outside backticks.
    Name(Vec<String>),
    /// A function and its arguments.
    Call(String, Vec<Expr>),
    /// A number, a boolean, a quoted string or a list.
    Literal(Value),
    /// The `*` of `example(*)`.
    Star,
    /// The text inside `constant(...)`, which has a syntax of its own.
    Constant(String),
}

/// Parses a feed's or a fetch's spec.
pub fn parse(text: &str, limits: &Limits) -> Result<Expr> {
    let constant = text.trim().strip_prefix("constant").map(str::trim_start);
    if let Some(value) = constant.and_then(|rest| rest.strip_prefix('(')?.strip_suffix(')')) {
        return Ok(Expr::Constant(value.trim().to_owned()));
    }
    let mut parser = Parser { text, rest: text, limits };
    let expr = parser.expr(1)?;
    if parser.peek().is_some() {
        return Err(parser.expected(&format!("the end {QUOTING}")));
    }
    Ok(expr)
}

/// Refuses a call with too few or too many arguments; `form` shows a right one.
pub fn wrong_arguments(form: &str) -> Error {
    usage!("Wrong arguments; expected {form}.")
}

impl Expr {
    /// The value of a whole number that is at least 1.
    pub fn as_count(&self) -> Option<usize> {
        let Self::Literal(value) = self else { return None };
        value.as_u64().filter(|count| (1..=i32::MAX as u64).contains(count)).map(|n| n as usize)
    }
}

/// The text that parses as it.
impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(parts) => {
                f.write_str(&parts.iter().map(|part| quoted(part)).collect::<Vec<_>>().join("."))
            }
            Self::Call(function, arguments) => {
                let arguments: Vec<_> = arguments.iter().map(Self::to_string).collect();
                write!(f, "{function}({})", arguments.join(", "))
            }
            Self::Literal(Value::String(text)) => write!(f, "'{}'", text.replace('\'', "''")),
            Self::Literal(value) => write!(f, "{value}"),
            Self::Star => f.write_str("*"),
            Self::Constant(text) => write!(f, "constant({text})"),
        }
    }
}

/// A name as a spec must spell it.
pub fn quoted(name: &str) -> String {
    let is_plain = name.chars().all(|c| c.is_alphanumeric() || "_/".contains(c))
        && name.starts_with(|c: char| !c.is_ascii_digit())
        && !["true", "false"].contains(&name);
    if is_plain { name.to_owned() } else { format!("`{}`", name.replace('`', "``")) }
}

/// Reads the sizes of a `reshape`, where one may be -1.
pub fn sizes(arguments: &[Expr]) -> Result<Vec<Option<usize>>> {
    let size = |argument: &Expr| match argument {
        Expr::Literal(value) if *value == -1 => Some(None),
        other => other.as_count().map(Some),
    };
    let sizes: Option<Vec<_>> = arguments.iter().map(size).collect();
    sizes.filter(|sizes| sizes.iter().filter(|size| size.is_none()).count() <= 1).ok_or_else(|| {
        wrong_arguments("reshape(x, 28, 28): positive sizes, of which one may be -1")
    })
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    limits: &'a Limits,
}

impl Parser<'_> {
    fn expr(&mut self, depth: u64) -> Result<Expr> {
        self.limits.nesting.check(depth, || "The nesting of a spec".to_owned())?;
        match self.peek() {
            Some('"' | '[' | '{') => self.json().map(Expr::Literal),
            Some('\'') => Ok(Expr::Literal(self.quoted('\'')?.into())),
            Some('*') if self.eat('*') => Ok(Expr::Star),
            Some('`') => self.name().map(Expr::Name),
            _ => {
                let word = &self.rest[..self.rest.find(ends_word).unwrap_or(self.rest.len())];
                if let Ok(value @ (Value::Number(_) | Value::Bool(_))) = word.parse() {
                    self.rest = &self.rest[word.len()..];
                    return Ok(Expr::Literal(value));
                }
                let name = self.name()?;
                if self.eat('(') { self.call(name.join("."), depth) } else { Ok(Expr::Name(name)) }
            }
        }
    }

    fn call(&mut self, function: String, depth: u64) -> Result<Expr> {
        let mut arguments = vec![self.expr(depth + 1)?];
        while !self.eat(')') {
            if !self.eat(',') {
                let hint = if self.rest.is_empty() { "" } else { QUOTING };
                return Err(self.expected(format!("',' or ')' {hint}").trim_end()));
            }
            let is_value = arguments.len() == 1 && FILLING.contains(&function.as_str());
            arguments.push(if is_value { self.value(depth + 1)? } else { self.expr(depth + 1)? });
        }
        Ok(Expr::Call(function, arguments))
    }

    /// An expression in which NaN and the infinities are numbers, also inside a list.
    fn value(&mut self, depth: u64) -> Result<Expr> {
        self.limits.nesting.check(depth, || "The nesting of a spec".to_owned())?;
        if self.eat('[') {
            let mut items = Vec::new();
            while !self.eat(']') {
                if !items.is_empty() && !self.eat(',') {
                    return Err(self.expected("',' or ']'"));
                }
                match self.value(depth + 1)? {
                    Expr::Literal(item) => items.push(item),
                    _ => return Err(self.expected("a list of values")),
                }
            }
            return Ok(Expr::Literal(items.into()));
        }
        let end = self.rest.find(|c| c == ']' || ends_word(c)).unwrap_or(self.rest.len());
        let value = match self.rest[..end].to_lowercase().as_str() {
            "nan" => json!({NON_FINITE: "NaN"}),
            "inf" | "infinity" => json!({NON_FINITE: "Infinity"}),
            "-inf" | "-infinity" => json!({NON_FINITE: "-Infinity"}),
            _ => match self.rest[..end].parse() {
                Ok(value) => value,
                Err(_) => return self.expr(depth),
            },
        };
        self.rest = &self.rest[end..];
        Ok(Expr::Literal(value))
    }

    fn name(&mut self) -> Result<Vec<String>> {
        let mut parts = Vec::new();
        loop {
            if self.rest.starts_with('`') {
                parts.push(self.quoted('`')?);
            } else {
                let end = self.rest.find(|c| c == '.' || ends_word(c)).unwrap_or(self.rest.len());
                if end == 0 {
                    return Err(self.expected("a name"));
                }
                parts.push(self.rest[..end].to_owned());
                self.rest = &self.rest[end..];
            }
            match self.rest.strip_prefix('.') {
                Some(rest) => self.rest = rest,
                None => return Ok(parts),
            }
        }
    }

    /// As in SQL, a doubled quote stands for itself.
    fn quoted(&mut self, quote: char) -> Result<String> {
        let mut content = String::new();
        loop {
            let Some((part, rest)) = self.rest[1..].split_once(quote) else {
                return Err(self.expected(&format!("a closing {quote}")));
            };
            content.push_str(part);
            self.rest = rest;
            if !rest.starts_with(quote) {
                return Ok(content);
            }
            content.push(quote);
        }
    }

    fn json(&mut self) -> Result<Value> {
        let mut values = serde_json::Deserializer::from_str(self.rest).into_iter::<Value>();
        let Some(Ok(value)) = values.next() else { return Err(self.expected("a JSON value")) };
        self.rest = &self.rest[values.byte_offset()..];
        Ok(value)
    }

    fn peek(&mut self) -> Option<char> {
        self.rest = self.rest.trim_start();
        self.rest.chars().next()
    }

    fn eat(&mut self, wanted: char) -> bool {
        let found = self.peek() == Some(wanted);
        if found {
            self.rest = &self.rest[wanted.len_utf8()..];
        }
        found
    }

    fn expected(&self, what: &str) -> Error {
        let column = self.text[..self.text.len() - self.rest.len()].chars().count() + 1;
        usage!("Cannot read '{}': expected {what} at character {column}.", self.text)
    }
}

fn ends_word(c: char) -> bool {
    c.is_whitespace() || "(),`".contains(c)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spec_that_is_shown_parses_as_before() {
        for text in [
            "f(g(a.`b. c`, `12`, `true`, x/y:0), -1.5e-7, [1, 2], 'it''s', *)",
            "coalesce(NaN, [NaN, 1])",
            "constant(1)",
        ] {
            assert_eq!(parsed(&parsed(text).unwrap().to_string()).unwrap(), parsed(text).unwrap());
        }
    }

    fn parsed(text: &str) -> Result<Expr> {
        parse(text, &Limits::default())
    }

    fn name(parts: &[&str]) -> Expr {
        Expr::Name(parts.iter().map(|part| part.to_string()).collect())
    }

    #[test]
    fn functions_nest_around_names_and_literals() {
        let inner = Expr::Call("f".into(), vec![name(&["a/b:0"]), Expr::Literal(json!(-1.5))]);
        let rest = [json!([1, 2]), json!("it's"), json!("x,)")].map(Expr::Literal);
        let expected = Expr::Call("g".into(), [vec![inner], rest.to_vec()].concat());
        assert_eq!(parsed(r#" g( f(a/b:0,-1.5), [1, 2], 'it''s', "x,)" ) "#).unwrap(), expected);
    }

    #[test]
    fn backticks_keep_dots_and_spaces_in_a_name() {
        assert_eq!(parsed("a.`b. c`.d").unwrap(), name(&["a", "b. c", "d"]));
        assert_eq!(parsed("`12`").unwrap(), name(&["12"]));
    }

    #[test]
    fn a_constant_keeps_its_text() {
        let text = "dtype: DT_STRING string_val: ')'";
        assert_eq!(parsed(&format!("constant({text})")).unwrap(), Expr::Constant(text.into()));
    }

    #[test]
    fn a_mistake_is_named_with_its_position() {
        let message = parsed("argmax(logits").unwrap_err().to_string();
        assert_eq!(message, "Cannot read 'argmax(logits': expected ',' or ')' at character 14.");
    }

    #[test]
    fn a_name_with_a_space_is_told_to_take_backticks() {
        for text in ["Customer Comment", "tokenize(Customer Comment)"] {
            assert!(parsed(text).unwrap_err().to_string().contains("put backticks"));
        }
    }

    #[test]
    fn deep_nesting_names_the_limit() {
        let message = parsed(&"f(".repeat(100_000)).unwrap_err().to_string();
        assert!(message.contains("spark.tfscore.limit.nesting"), "{message}");
    }

    #[test]
    fn any_quoted_name_round_trips_and_its_unquoted_form_never_panics() {
        let alphabet: Vec<char> = "ab1.-*,()[]{}`'\" é\\".chars().collect();
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..20_000 {
            let text: String =
                (0..random.usize(1..12)).map(|_| *random.choice(&alphabet).unwrap()).collect();
            assert_eq!(parsed(&format!("`{}`", text.replace('`', "``"))).unwrap(), name(&[&text]));
            assert!(matches!(parsed(&text), Ok(_) | Err(Error::Usage(_))));
        }
    }
}
