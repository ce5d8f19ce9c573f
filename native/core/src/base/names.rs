//! How names and paths appear in messages.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::{Error, usage};

const MOST_CHOICES_SHOWN: usize = 40;

/// The error for a name that is not among `choices`, with the nearest one if any is near.
pub fn unknown<S: AsRef<str>>(
    kind: &str,
    name: &str,
    choices: impl IntoIterator<Item = S>,
) -> Error {
    let choices: Vec<String> = choices.into_iter().map(|c| c.as_ref().to_owned()).collect();
    let hint = nearest(name, &choices).map(|c| format!(" Did you mean '{c}'?")).unwrap_or_default();
    usage!("Unknown {kind} '{name}'.{hint} The choices are: {}.", listed(&choices))
}

/// Names separated by commas, cut short when there are many.
pub fn listed<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    let names: Vec<String> = names.into_iter().map(|n| n.as_ref().to_owned()).collect();
    match names.len() {
        0 => "(none)".to_owned(),
        count if count <= MOST_CHOICES_SHOWN => names.join(", "),
        count => {
            let shown = names[..MOST_CHOICES_SHOWN].join(", ");
            format!("{shown} and {} more", count - MOST_CHOICES_SHOWN)
        }
    }
}

/// Names with their counts, as in `3 Add, 1 Mul`, the most frequent first.
pub fn counted(counts: BTreeMap<String, usize>) -> String {
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| Reverse(*count));
    listed(counts.iter().map(|(name, count)| format!("{count} {name}")))
}

fn nearest<'a>(name: &str, choices: &'a [String]) -> Option<&'a String> {
    let name = name.to_lowercase();
    let near_enough = (name.len() / 3).max(1);
    choices
        .iter()
        .map(|choice| (strsim::damerau_levenshtein(&name, &choice.to_lowercase()), choice))
        .filter(|(distance, _)| *distance <= near_enough)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, choice)| choice)
}

/// Hides the password and the query values of every URI in `text`.
///
/// A user part without a password stays: in `abfs://container@account` it is the container.
pub fn redact(text: &str) -> Cow<'_, str> {
    if !text.contains("://") {
        return Cow::Borrowed(text);
    }
    text.split_inclusive([' ', '\n', '\'', '"']).map(redact_word).collect::<String>().into()
}

fn redact_word(word: &str) -> String {
    let Some((scheme, rest)) = word.split_once("://") else { return word.to_owned() };
    let uri = rest.trim_end_matches([' ', '\n', '\'', '"']);
    let (location, query) = match uri.split_once('?') {
        Some((location, query)) if query.contains('=') => (location, "?***"),
        _ => (uri, ""),
    };
    let location = after_password(location).map_or(location.into(), |host| format!("***@{host}"));
    format!("{scheme}://{location}{query}{}", &rest[uri.len()..])
}

/// Whether a URI has the form `scheme://user:password@host`.
pub fn has_password(uri: &str) -> bool {
    let is_scheme = |text: &str| text.chars().all(|c| c.is_alphanumeric() || "+-._".contains(c));
    uri.split_once("://")
        .is_some_and(|(scheme, location)| is_scheme(scheme) && after_password(location).is_some())
}

/// What follows `user:password@`, if that is how `location` starts.
fn after_password(location: &str) -> Option<&str> {
    // A secret key may hold a slash, so the password ends at the `@`, not at the first slash.
    let (credentials, host) = location.split_once('@')?;
    let (user, password) = credentials.split_once(':')?;
    let is_port = |(port, _): (&str, &str)| port.len() > 1 && port.parse::<u16>().is_ok();
    (!user.contains(['/', '[']) && !password.split_once('/').is_some_and(is_port)).then_some(host)
}

/// `word` as a shell reads it back.
pub fn quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-./:=,@+".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_near_name_is_suggested_and_a_far_one_is_not() {
        let message = |name| unknown("column", name, ["image", "label"]).to_string();
        assert_eq!(
            message("lable"),
            "Unknown column 'lable'. Did you mean 'label'? The choices are: image, label."
        );
        assert!(!message("weight").contains("Did you mean"));
    }

    #[test]
    fn credentials_in_uris_are_hidden() {
        assert_eq!(redact("no 's3a://KEY:se/cret@b/x' here"), "no 's3a://***@b/x' here");
        assert_eq!(redact("wasbs://c@a.net/x?sig=abc&b=1 x"), "wasbs://c@a.net/x?*** x");
    }

    #[test]
    fn plain_uris_are_unchanged() {
        let hosts = ["hdfs://nn:8020/a@b/part-?", "hdfs://[::1]:8020/a@b"];
        for uri in hosts.into_iter().chain(["abfs://container@account/x", "file:///a:b@c"]) {
            assert!(!has_password(uri));
            assert_eq!(redact(uri), uri);
        }
    }
}
