//! The column that an input takes when it has no feed.

use arrow::datatypes::Field;

use super::{Binder, fed_tensors, is_among};
use crate::base::batch::{FILE_COLUMN, OFFSET_COLUMN, RECORD_COLUMN};
use crate::base::names::listed;
use crate::base::schema::{is_from_folders, is_provided};
use crate::base::tensor::{DType, Layout, Port, show_shape};
use crate::feed::{self, Feed, fields_named};
use crate::graph::uses::{decodes, parses_messages};
use crate::{Error, Result, usage};

impl Binder<'_> {
    /// Feeds the inputs that the fetches need and that have no feed; returns those that it cannot.
    pub(super) fn add_default_feeds(
        &self,
        feeds: &mut Vec<Feed>,
        fetched: &[&str],
    ) -> Result<Vec<Port>> {
        let stated = fed_tensors(feeds);
        let mut open = match self.model.inputs() {
            Ok(ports) => ports,
            Err(_) if self.model.reach(&stated, fetched).unfed_placeholders.is_empty() => {
                Vec::new()
            }
            Err(no_signature) => return Err(no_signature),
        };
        open.retain(|port| !is_among(port, &stated));
        let all = open.iter().flat_map(|port| port.layout.tensors()).chain(stated);
        let used = self.model.reach(&all.collect::<Vec<_>>(), fetched).used_feeds;
        open.retain(|port| is_among(port, &used));
        let is_lone = open.len() == 1 && feeds.iter().all(Feed::is_constant);
        let mut unbound = Vec::new();
        for port in open {
            if let Some(companion) = feeds.iter().find_map(|feed| feed.companion(&port)) {
                feeds.extend((!is_among(&port, &fed_tensors(feeds))).then_some(companion));
                continue;
            }
            let lone_spec = || is_lone.then(|| self.lone_spec(&port, fetched)).flatten();
            match self.named_spec(&port).or_else(lone_spec) {
                // Two keys may stand for one tensor.
                _ if is_among(&port, &fed_tensors(feeds)) => {}
                Some(spec) => feeds.push(self.feed(port, &spec, fetched)?),
                None => unbound.push(port),
            }
        }
        Ok(unbound)
    }

    fn named_spec(&self, port: &Port) -> Option<String> {
        let has = |name: &str| !fields_named(self.schema.fields(), name).is_empty();
        let (indices, values) = (format!("{}_indices", port.key), format!("{}_values", port.key));
        // Of two inputs whose names differ only in case, neither takes the other's column.
        let is_anothers = |field: &&Field| {
            let is_named = |input: &Port| input.key != port.key && input.key == *field.name();
            self.model.inputs().is_ok_and(|inputs| inputs.iter().any(is_named))
        };
        if !fields_named(self.schema.fields(), &port.key).iter().all(is_anothers) {
            return Some(port.key.clone());
        }
        if has(&indices) && has(&values) && !matches!(port.layout, Layout::Ragged { .. }) {
            return Some(format!("sparse(`{indices}`, `{values}`)"));
        }
        None
    }

    /// What the only input takes if no column has its name.
    fn lone_spec(&self, port: &Port, fetched: &[&str]) -> Option<String> {
        let (folders, stored): (Vec<_>, Vec<_>) =
            self.columns().partition(|field| is_from_folders(field));
        if let Some(raw) = self.raw_column.filter(|_| port.dtype == DType::String) {
            if raw != RECORD_COLUMN || self.parses_records(port, fetched, !stored.is_empty()) {
                return Some(raw.to_owned());
            }
            // A server may parse the record all the same, so that could be meant too.
            if self.model.model_ref().served.is_some() {
                return None;
            }
        }
        let [column] = stored[..] else { return None };
        let name = column.name().to_lowercase();
        let inputs = self.model.inputs().unwrap_or_default();
        // A folder in the input's own path is a column only for those who name it.
        let could_be_meant = |folder: &&Field| {
            !is_provided(folder) && self.feed(port.clone(), folder.name(), fetched).is_ok()
        };
        let is_doubtful = inputs.iter().any(|input| input.key.to_lowercase() == name)
            || folders.iter().any(could_be_meant);
        (!is_doubtful).then(|| column.name().clone())
    }

    /// If the records have features, a decoder of images or the like is meant for one of those.
    fn parses_records(&self, port: &Port, fetched: &[&str], has_features: bool) -> bool {
        if self.model.model_ref().served.is_some() {
            return self.model.declares_examples(port);
        }
        let parses = if has_features { parses_messages } else { decodes };
        matches!(&port.layout, Layout::Dense(tensor) if self.model.leads_to(tensor, fetched, parses))
    }

    fn columns(&self) -> impl Iterator<Item = &Field> {
        let is_origin = |name: &str| [FILE_COLUMN, OFFSET_COLUMN, RECORD_COLUMN].contains(&name);
        self.schema
            .fields()
            .iter()
            .map(AsRef::as_ref)
            .filter(move |at: &&Field| !is_origin(at.name()))
    }

    pub(super) fn unfed(&self, ports: &[Port], placeholders: &[String]) -> Error {
        let show =
            |port: &Port| format!("'{}' ({} {})", port.key, port.dtype, show_shape(&port.shape));
        let (missing, first) = match (ports.first(), placeholders.first()) {
            (Some(port), _) => (listed(ports.iter().map(show)), port.key.as_str()),
            (None, first) => (listed(placeholders), first.map_or("input", String::as_str)),
        };
        let takes_bytes = matches!(ports, [port] if port.dtype == DType::String);
        let whole = match takes_bytes && self.raw_column == Some(RECORD_COLUMN) {
            true => format!(", or {first}={RECORD_COLUMN} if the model takes serialized records"),
            false => String::new(),
        };
        // Token ids first, since their mask and their types then need no feed.
        let mut ports: Vec<_> = ports.iter().collect();
        ports.sort_by_key(|port| !port.key.ends_with("input_ids"));
        let has_preprocessor = self.model.model_ref().preprocessor.is_some();
        let guess = |port: &Port| {
            Some(format!("{}={}", port.key, feed::guess(port, self.schema, has_preprocessor)?))
        };
        let feed = ports.into_iter().find_map(guess).unwrap_or(format!("{first}=<column>"));
        usage!(
            "Nothing feeds the input {missing}: it has no feed, and no column has its name. Add a \
             feed such as {feed}{whole}. The columns are: {}.",
            listed(self.columns().map(Field::name))
        )
    }
}
