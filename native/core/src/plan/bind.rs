//! Matching a model's inputs to columns and its outputs to fetches, by name.

mod defaults;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;

use arrow::datatypes::{Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use super::options::Options;
use super::stamps::Stamp;
use crate::base::names::{listed, unknown};
use crate::base::schema::list_of;
use crate::base::settings::{Limits, Runtime};
use crate::base::storage::Storage;
use crate::base::tensor::{DType, Layout, Port};
use crate::feed::{self, Chunks, Feed};
use crate::fetch::{Batching, Fetch, Request};
use crate::graph::mixing::Mixing;
use crate::model::{Description, ModelRef, Reach, Tokenizer};
use crate::{Result, usage};

/// All that a task needs to call a model.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Scoring {
    /// The pinned model.
    pub model: ModelRef,
    /// Its inputs.
    pub feeds: Vec<Feed>,
    /// Its outputs.
    pub fetches: Vec<Fetch>,
    /// The fetched columns that are no output.
    pub stamps: Vec<Stamp>,
    /// The columns of both, as the user ordered them; empty if none was named.
    pub order: Vec<String>,
    /// The rows of every call, where the model fixes them.
    pub fixed_batch: Option<usize>,
    /// The most rows of a call, unless that is to be measured.
    pub batch_size: Option<usize>,
    /// Whether a row must always give the same result. A task fails if it finds otherwise.
    pub deterministic: bool,
    /// What in the graph may make results change from call to call.
    pub effects: Option<String>,
    /// What the graph shows of how rows affect each other.
    pub mixing: Mixing,
    /// For each pooled column, the inputs that show its padding, and whether each is a stored mask.
    pub pooled_from: BTreeMap<String, Vec<(String, bool)>>,
}

impl Scoring {
    /// The fetched columns.
    pub fn fields(&self) -> Vec<Field> {
        let for_each_window = |field: Field| match self.has_chunks() {
            true => Field::new(field.name(), list_of(field.data_type().clone()), true),
            false => field,
        };
        let fields = self.fetches.iter().map(Fetch::field).map(for_each_window);
        let mut fields: Vec<_> = fields.chain(self.stamps.iter().map(Stamp::field)).collect();
        if !self.stamps.is_empty() {
            fields.sort_by_key(|field| self.order.iter().position(|name| name == field.name()));
        }
        fields
    }

    /// Whether a feed needs the model's tokenizer.
    pub fn tokenizes(&self) -> bool {
        self.feeds.iter().any(Feed::tokenizes)
    }

    /// Whether the model scores the windows of each row's text.
    pub fn has_chunks(&self) -> bool {
        self.feeds.iter().any(Feed::has_chunks)
    }

    /// Refuses a tokenizer that the feeds need, and that is missing, broken or changed.
    pub fn check_tokenizer(&self, storage: &dyn Storage) -> Result<()> {
        if !self.tokenizes() {
            return Ok(());
        }
        let tokenizer = Tokenizer::acquire(storage, self.model.tokenizer()?, &Runtime::default())?;
        self.feeds.iter().try_for_each(|feed| feed.check_lengths(&tokenizer))
    }

    /// Whether the graph combines rows, or pads them and cannot be run twice to see what that does.
    pub fn runs_rows_apart(&self) -> bool {
        self.mixing.combined_by.is_some() || self.mixing.pads && !self.deterministic
    }

    /// Whether the first axis of every tensor, constants apart, runs over any number of rows.
    pub fn stacks_rows(&self) -> bool {
        let is_scalar = |feed: &Feed| feed.port.shape.as_ref().is_some_and(Vec::is_empty);
        self.may_repeat_rows()
            && self
                .feeds
                .iter()
                .all(|feed| feed.stacks_rows() || feed.is_constant() && is_scalar(feed))
            && self.fetches.iter().all(|fetch| matches!(fetch.port.layout, Layout::Dense(_)))
    }

    /// Whether a call may hold copies of a row that nothing else asks for.
    pub fn may_repeat_rows(&self) -> bool {
        self.fixed_batch.is_none() && self.fetches.iter().all(|fetch| fetch.batched)
    }
}

/// What a model is bound against.
pub struct Binder<'a> {
    pub model: &'a Description,
    pub schema: &'a SchemaRef,
    /// The whole record, line or file, which a lone string input may take.
    pub raw_column: Option<&'a str>,
    pub limits: &'a Limits,
}

/// The outputs that the option `fetch` uses, if it names any.
pub fn fetched_outputs(
    model: &Description,
    options: &Options,
    limits: &Limits,
) -> Result<Option<Vec<Port>>> {
    let mut pairs = options.pairs("fetch")?;
    Stamp::take(&mut pairs, &model.model_ref().origin);
    if pairs.is_empty() {
        return Ok(None);
    }
    let binder = Binder { model, schema: &Schema::empty().into(), raw_column: None, limits };
    let ports = binder
        .requests(pairs)?
        .into_iter()
        .map(|(_, request)| (request.port.key.clone(), request.port));
    Ok(Some(BTreeMap::from_iter(ports).into_values().collect()))
}

impl Binder<'_> {
    pub fn bind(&self, options: &Options, warnings: &mut Vec<String>) -> Result<Scoring> {
        let mut pairs = options.pairs("fetch")?;
        let order: Vec<_> = pairs.iter().map(|(column, _)| column.clone()).collect();
        let stamps = Stamp::take(&mut pairs, &self.model.model_ref().origin);
        // Stamps alone are bound as every output would be, and then run nothing.
        let runs = !pairs.is_empty() || stamps.is_empty();
        let requests = self.requests(pairs)?;
        let fetched: Vec<&str> = requests.iter().flat_map(|r| r.1.port.layout.tensors()).collect();
        let mut feeds = self.stated_feeds(options.pairs("feed")?, &fetched)?;
        let mut unbound = self.add_default_feeds(&mut feeds, &fetched)?;

        let fed: Vec<_> = feeds.iter().map(|feed| &feed.port).chain(&unbound).collect();
        self.model.check_carried(&fed, &Vec::from_iter(requests.iter().map(|r| &r.1.port)))?;

        let reach = self.reach(&fed_tensors(&feeds), &fetched);
        if !reach.unfed_placeholders.is_empty() {
            unbound.retain(|port| is_among(port, &reach.unfed_placeholders));
            return Err(self.unfed(&unbound, &reach.unfed_placeholders));
        }
        let unused = self.model.reach(&fed_tensors(&feeds), &fetched).unfed_placeholders;
        unbound.retain(|port| !is_among(port, &unused));
        let is_used = |feed: &&Feed| is_among(&feed.port, &reach.used_feeds);
        if feeds.iter().filter(is_used).all(Feed::is_constant) {
            return Err(match unbound.is_empty() {
                true => usage!(
                    "This is no row-wise model: what is fetched ({}) depends on no column. Choose \
                     another signature, or other tensors; `tfscore inspect` lists them.",
                    listed(requests.iter().map(|(_, request)| &request.port.key))
                ),
                false => self.unfed(&unbound, &[]),
            });
        }
        for port in &unbound {
            warnings.push(format!("The input '{}' has no column; it keeps its default.", port.key));
        }
        for feed in feeds.iter().filter(|feed| !is_used(feed)) {
            warnings.push(format!("Nothing that is fetched depends on '{}'.", feed.port.key));
        }
        let model = self.model.model_ref();
        let effects = reach.effect.and_then(|_| self.model.effects(&fed_tensors(&feeds), &fetched));
        let deterministic = !model.allow_random || effects.is_none() && model.served.is_none();

        feed::refuse_only_literals(&feeds)?;
        if Chunks::of(&feeds)?.is_none() && stamps.iter().any(Stamp::is_chunks) {
            return Err(usage!(
                "_chunks says where each window lies, but no feed makes windows. Feed the token \
                 ids with chunks(column, 256, 32), or leave _chunks out."
            ));
        }
        let batching = batching(&feeds)?;
        let one_row = batching == Batching::Whole || requests.iter().any(|r| r.1.is_unbatched());
        let stated = options.get::<NonZeroUsize>("batch_size", "a positive number of rows")?;
        let fixed_batch = if let Batching::Fixed(rows) = batching { Some(rows) } else { None };
        let mixing = self.mixing(&feeds, &fetched);
        let batch_size = fixed_batch.or(one_row.then_some(1)).or(stated.map(usize::from));
        if let Some(node) = mixing.combined_by.as_ref().filter(|_| batch_size != Some(1)) {
            warnings.push(format!(
                "What is fetched depends on the rest of its batch, through {node}, so each row runs \
                 in a call of its own, which is slower. To batch it, keep that op within a row."
            ));
        }
        if mixing.pads && !deterministic && batch_size != Some(1) {
            warnings.push(
                "The model pads its rows, and its results cannot be checked by running it twice, \
                 so each row runs in a call of its own, which is slower."
                    .to_owned(),
            );
        }
        let pooled_from = self.pooled_from(&feeds, &requests);
        let fetch = |(column, request): (String, _)| Fetch::new(&column, request, batching);
        Ok(Scoring {
            model: model.clone(),
            feeds,
            fetches: requests.into_iter().filter(|_| runs).map(fetch).collect::<Result<_>>()?,
            stamps,
            order,
            fixed_batch,
            batch_size,
            deterministic,
            effects,
            mixing,
            pooled_from,
        })
    }

    fn pooled_from(
        &self,
        feeds: &[Feed],
        requests: &[(String, Request)],
    ) -> BTreeMap<String, Vec<(String, bool)>> {
        let padded: Vec<_> = feeds.iter().filter(|at| at.pads() || at.is_stored_mask()).collect();
        let has_rivals =
            padded.iter().map(|feed| feed.columns()).collect::<BTreeSet<_>>().len() > 1;
        let inputs_of = |(column, request): &(String, Request)| {
            let (fed, fetched) = (fed_tensors(feeds), request.port.layout.tensors());
            let inside = || self.model.reach_through_functions(&fed, &fetched);
            let reach =
                has_rivals.then(|| inside().unwrap_or_else(|| self.model.reach(&fed, &fetched)));
            let is_used = |feed: &&&Feed| {
                reach.as_ref().is_none_or(|at| is_among(&feed.port, &at.used_feeds))
            };
            let used = padded.iter().filter(is_used);
            (
                column.clone(),
                used.map(|feed| (feed.port.key.clone(), feed.is_stored_mask())).collect(),
            )
        };
        requests.iter().filter(|(_, request)| request.pools()).map(inputs_of).collect()
    }

    /// A function asks for all its inputs, so where one is missing, this looks inside.
    fn reach(&self, fed: &[&str], fetched: &[&str]) -> Reach {
        let whole = self.model.reach(fed, fetched);
        let inside = || self.model.reach_through_functions(fed, fetched);
        (!whole.unfed_placeholders.is_empty()).then(inside).flatten().unwrap_or(whole)
    }

    fn mixing(&self, feeds: &[Feed], fetched: &[&str]) -> Mixing {
        if self.model.model_ref().served.is_some() {
            // A server shows no graph, and any string may be split and padded there.
            let pads = feeds.iter().any(|feed| feed.port.dtype == DType::String);
            return Mixing { pads, ..Mixing::default() };
        }
        let tensors = feeds.iter().flat_map(|feed| {
            feed.port.layout.tensors().into_iter().map(|name| (name, feed.stacks_rows()))
        });
        self.model.mixing(&tensors.collect::<Vec<_>>(), fetched)
    }

    /// A key of the signature, or else a tensor of the graph.
    fn find(&self, kind: &str, ports: Result<Vec<Port>>, name: &str) -> Result<Port> {
        let known = |wanted: &dyn Fn(&Port) -> bool| {
            ports.as_ref().ok().and_then(|ports| ports.iter().find(|port| wanted(port)).cloned())
        };
        if let Some(port) = known(&|port| port.key == name) {
            return Ok(port);
        }
        match self.model.graph_tensor(name)? {
            // The signature often knows more of a tensor's shape than the graph does.
            Some(tensor) => Ok(known(&|port| port.layout == tensor.layout).unwrap_or(tensor)),
            None => Err(unknown(kind, name, ports?.iter().map(|port| &port.key))),
        }
    }

    fn requests(&self, mut pairs: Vec<(String, String)>) -> Result<Vec<(String, Request)>> {
        if pairs.is_empty() {
            pairs = self
                .model
                .default_outputs()?
                .into_iter()
                .map(|port| (port.key.clone(), port.key))
                .collect();
        }
        let find = |name: &str| {
            Stamp::refuse_as_output(name)?;
            self.find("output", self.model.outputs(), name)
        };
        let parse =
            |(column, spec): (_, String)| Ok((column, Request::parse(&spec, find, self.limits)?));
        pairs.into_iter().map(parse).collect()
    }

    fn feed(&self, mut port: Port, spec: &str, fetched: &[&str]) -> Result<Feed> {
        if let (None, DType::String, Layout::Dense(tensor)) =
            (&port.shape, port.dtype, &port.layout)
            && self.model.needs_scalar(tensor, fetched)
        {
            port.shape = Some(Vec::new());
        }
        let preprocessor = self.model.model_ref().preprocessor.as_deref();
        Feed::new(port, spec, self.schema, preprocessor, self.limits)
    }

    fn stated_feeds(&self, pairs: Vec<(String, String)>, fetched: &[&str]) -> Result<Vec<Feed>> {
        let mut feeds: Vec<Feed> = Vec::new();
        for (target, spec) in pairs {
            let port = self.find("input", self.model.inputs(), &target)?;
            if is_among(&port, &fed_tensors(&feeds)) {
                return Err(usage!("The input '{target}' is fed twice."));
            }
            feeds.push(self.feed(port, &spec, fetched)?);
        }
        Ok(feeds)
    }
}

fn fed_tensors(feeds: &[Feed]) -> Vec<&str> {
    feeds.iter().flat_map(|feed| feed.port.layout.tensors()).collect()
}

fn is_among(port: &Port, tensors: &[impl AsRef<str>]) -> bool {
    port.layout.tensors().iter().any(|name| tensors.iter().any(|other| other.as_ref() == *name))
}

fn batching(feeds: &[Feed]) -> Result<Batching> {
    if feeds.iter().all(|feed| feed.is_constant() || feed.is_unbatched()) {
        return Ok(Batching::Whole);
    }
    let rows = |feed: &Feed| feed.fixed_batch().or(feed.is_unbatched().then_some(1));
    let fixed: Vec<_> =
        feeds.iter().filter_map(|feed| Some((rows(feed)?, &feed.port.key))).collect();
    let Some(&(size, first)) = fixed.first() else { return Ok(Batching::Free) };
    match fixed.iter().find(|(other, _)| *other != size) {
        Some((other, key)) => Err(usage!(
            "The input '{first}' takes {size} rows a call, but '{key}' takes {other}. Feed an input \
             that has no batch axis with unbatched(column) or constant(value)."
        )),
        None if size == 0 => Err(usage!("The input '{first}' declares a batch of no rows.")),
        None => Ok(Batching::Fixed(size)),
    }
}
