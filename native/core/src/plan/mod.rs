//! A job, checked on the driver and then sent to every task.

mod bind;
mod folders;
mod keep;
pub mod options;
mod parameters;
pub mod rewrite;
mod stamps;
mod wanted;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::bind::Binder;
pub use self::bind::{Scoring, fetched_outputs};
use self::options::{OnError, Options, SINK, Tolerance};
pub use self::parameters::Parameters;
pub use self::stamps::{Stamp, span_fields};
use crate::base::batch::{FILE_COLUMN, OFFSET_COLUMN, RECORD_COLUMN};
use crate::base::digest::digest;
use crate::base::schema::{self, check_supported, list_of};
use crate::base::settings::Limits;
use crate::base::storage::Storage;
use crate::feed::Feed;
use crate::fetch::Fetch;
use crate::model::Description;
use crate::sink::{self, SinkSpec};
use crate::source::SourceSpec;
use crate::{Result, usage};

/// Where the results of a job go.
#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
pub enum End {
    /// Back to the JVM, beside the rows' own columns.
    Beside,
    /// Back to the caller, by themselves.
    Value,
    /// Into part files.
    Files,
}

/// What a plan is made from.
pub struct Job<'a> {
    /// The model; the data source has none.
    pub model: Option<&'a Description>,
    /// The columns of the rows.
    pub schema: SchemaRef,
    /// How files are read, unless the JVM pushes the rows.
    pub source: Option<SourceSpec>,
    /// Where the results go.
    pub end: End,
    /// The user's options.
    pub options: &'a Options,
}

/// The whole line of a job: source, scoring and sink.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Plan {
    /// How files are read, unless the JVM pushes the rows.
    pub source: Option<SourceSpec>,
    /// Where each column that is read stands in the job's schema.
    pub inputs: Vec<usize>,
    /// Those columns, as Spark's JSON.
    columns: Value,
    /// Those of them that partition folders give.
    pub folders: Vec<String>,
    /// Whether a star keeps or feeds every column, so that one which the schema lacks would be lost.
    pub takes_all: bool,
    /// How the model is called, if there is one.
    pub scoring: Option<Scoring>,
    /// Fetched columns that the query does not use.
    pub hidden: Vec<String>,
    /// How files are written, unless the results go back to the JVM.
    pub sink: Option<SinkSpec>,
    /// What becomes of bad rows.
    pub tolerance: Tolerance,
    /// The column that says why a row is bad.
    pub error_column: String,
    /// What the user should know.
    pub warnings: Vec<String>,
}

impl Plan {
    /// Refuses every mistake that the names and the types show.
    pub fn new(job: Job, storage: &dyn Storage, limits: &Limits) -> Result<Self> {
        let Job { model, schema, source, end, options } = job;
        let own = schema.fields().iter().filter(|field| !schema::is_provided(field));
        let own: Vec<_> = own.map(|field| field.name().clone()).collect();
        let schema =
            if source.is_some() && model.is_some() { with_origins(&schema) } else { schema };
        let raw_column = source.as_ref().and_then(SourceSpec::raw_column);
        let mut warnings = Vec::new();
        let bind = |model| {
            let binder = Binder { model, schema: &schema, raw_column, limits };
            folders::bind(&binder, options, &mut warnings)
        };
        let mut scoring = model.map(bind).transpose()?;
        if let Some(Scoring { model, fetches, .. }) = &mut scoring {
            fetches.iter_mut().try_for_each(|fetch| fetch.read_labels(storage, model, limits))?;
        }
        scoring.iter().try_for_each(|scoring| scoring.check_tokenizer(storage))?;
        let mut feeds = scoring.iter().flat_map(|scoring| &scoring.feeds);
        let takes_all = feeds.any(Feed::has_star) || keep::has_star(&own, options)?;
        let mut plan = Self {
            source,
            inputs: Vec::new(),
            columns: Value::Null,
            folders: Vec::new(),
            takes_all,
            scoring,
            hidden: Vec::new(),
            sink: None,
            tolerance: options.tolerance()?,
            error_column: options.error_column()?,
            warnings,
        };
        let all = || schema.fields().iter().map(|field| field.name().clone()).collect::<Vec<_>>();
        match end {
            End::Files => plan.sink = Some(plan.plan_sink(&schema, &own, options)?),
            End::Beside => plan.refuse_clashes(&all())?,
            End::Value => plan.refuse_clashes(&[])?,
        }
        if let Some(source) = &mut plan.source {
            source.take_all(takes_all);
        }
        let unchanged = match &plan.sink {
            Some(sink) => sink.keep().to_vec(),
            None if model.is_none() => all(),
            None => Vec::new(),
        };
        plan.choose_columns(&schema, &unchanged)?;
        Ok(plan)
    }

    /// The columns that are read.
    pub fn columns(&self) -> Result<SchemaRef> {
        schema::from_spark(&self.columns)
    }

    /// Those of them that the rows themselves hold.
    pub fn stored_columns(&self) -> Result<SchemaRef> {
        let all = self.columns()?;
        let stored = all.fields().iter().filter(|field| !self.folders.contains(field.name()));
        Ok(Arc::new(Schema::new(stored.cloned().collect::<Fields>())))
    }

    /// The columns that scoring adds. A file has `_error` only if it keeps its bad rows.
    pub fn outputs(&self, to_file: bool) -> Fields {
        let fields = self.scoring.iter().flat_map(Scoring::fields);
        let shown = fields.filter(|field| !self.hidden.contains(field.name()));
        let reasons = || Field::new(&self.error_column, DataType::Utf8, true);
        shown.chain(self.has_reasons(to_file).then(reasons)).collect()
    }

    /// Whether the last column of the outputs says why a row is bad.
    pub fn has_reasons(&self, to_file: bool) -> bool {
        match self.tolerance.on_error {
            OnError::Fail => false,
            OnError::Keep => true,
            OnError::Skip => !to_file,
        }
    }

    /// Leaves out the fetched columns that are not `used`. Where bad rows are tolerated they are
    /// still computed, since they decide which rows are bad.
    pub fn prune(&mut self, used: &[String]) {
        let Some(scoring) = &mut self.scoring else { return };
        scoring.stamps.retain(|stamp| used.contains(&stamp.column));
        if !self.tolerance.is_tolerant() {
            scoring.fetches.retain(|fetch| used.contains(&fetch.column));
        }
        let columns = scoring.fetches.iter().map(|fetch| fetch.column.clone());
        self.hidden = columns.filter(|column| !used.contains(column)).collect();
    }

    /// Each input with its spec, for the log.
    pub fn bindings(&self) -> Vec<String> {
        let feeds = self.scoring.iter().flat_map(|scoring| &scoring.feeds);
        feeds.map(|feed| format!("{} = {}", feed.port.key, feed.spec)).collect()
    }

    /// Digests of the files that the results depend on, besides the model's own and the input;
    /// and the model's version, if the rows hold it.
    pub fn digests(&self) -> BTreeMap<&'static str, String> {
        let Some(Scoring { model, feeds, fetches, stamps, .. }) = &self.scoring else {
            return BTreeMap::new();
        };
        let labels: Vec<_> = fetches.iter().flat_map(Fetch::labels).collect();
        let tokenizes = feeds.iter().any(|feed| feed.tokenizes());
        let tokenizer = model.tokenizer.as_ref().filter(|_| tokenizes);
        let contents = [
            ("labels", (!labels.is_empty()).then(|| json!(labels))),
            ("preprocessor", feeds.iter().find_map(Feed::preprocessor).map(Value::from)),
            ("tokenizer", tokenizer.map(|found| found.content(feeds.iter().any(Feed::pads)))),
        ];
        let of = |(name, content): (_, Option<Value>)| {
            Some((name, digest(content?.to_string().as_bytes())))
        };
        let version = stamps.iter().find_map(Stamp::version).map(|at| ("version", at.to_string()));
        contents.into_iter().filter_map(of).chain(version).collect()
    }

    fn plan_sink(&self, schema: &Schema, own: &[String], options: &Options) -> Result<SinkSpec> {
        let keep = keep::columns(schema, own, options)?;
        self.refuse_clashes(&keep)?;
        let feeds = self.scoring.iter().flat_map(|scoring| &scoring.feeds);
        let inputs: Vec<_> = feeds
            .filter_map(|feed| Some((feed.port.key.clone(), feed.columns().first()?.0.to_owned())))
            .collect();
        let (fetched, has_reasons) = (&self.outputs(true), self.has_reasons(true));
        let columns =
            sink::Columns { source: schema, keep: &keep, fetched, has_reasons, inputs: &inputs };
        let footer = self.scoring.iter().flat_map(|scoring| scoring.model.origin.footer());
        Ok(sink::plan(&options.group(SINK)?, &columns)?.with_footer(footer.collect()))
    }

    /// Spark does not tell names apart by case, so neither does this.
    fn refuse_clashes(&self, existing: &[String]) -> Result<()> {
        let mut taken: Vec<String> = existing.iter().map(|name| name.to_lowercase()).collect();
        let reasons = &self.error_column;
        if self.tolerance.on_error == OnError::Keep {
            if taken.contains(&reasons.to_lowercase()) {
                return Err(usage!(
                    "on_error=keep adds a column {reasons}; rename the one there, or set \
                     error_column to another name."
                ));
            }
            taken.push(reasons.to_lowercase());
        }
        let fetches = self.scoring.iter().flat_map(|scoring| &scoring.fetches);
        let stamps = self.scoring.iter().flat_map(|scoring| &scoring.stamps);
        let fetches = fetches.map(|fetch| (&fetch.column, fetch.port.key.as_str()));
        for (column, key) in fetches.chain(stamps.map(|stamp| (&stamp.column, stamp.spec()))) {
            if column.is_empty() || column == reasons {
                return Err(usage!("A fetched column cannot be named '{column}'."));
            }
            if taken.contains(&column.to_lowercase()) {
                return Err(usage!(
                    "There is already a column '{column}'. Fetch the output under another name, \
                     with a fetch such as {column}_predicted={key}."
                ));
            }
            taken.push(column.to_lowercase());
        }
        Ok(())
    }

    fn choose_columns(&mut self, schema: &Schema, unchanged: &[String]) -> Result<()> {
        let feeds = self.scoring.iter().flat_map(|scoring| &scoring.feeds);
        let fed: Vec<(&str, bool)> = feeds.flat_map(|feed| feed.columns()).collect();
        let reads_records = self.source.as_ref().is_some_and(SourceSpec::is_sampled);
        let mut fields = Vec::new();
        for (index, field) in schema.fields().iter().enumerate() {
            let uses: Vec<bool> =
                fed.iter().filter(|fed| fed.0 == field.name()).map(|fed| fed.1).collect();
            let data_type = match field.name().as_str() {
                _ if unchanged.contains(field.name()) => field.data_type().clone(),
                _ if uses.is_empty() => continue,
                FILE_COLUMN | OFFSET_COLUMN | RECORD_COLUMN => field.data_type().clone(),
                _ if schema::is_from_folders(field) => field.data_type().clone(),
                _ if reads_records => loosened(field.data_type(), !uses.contains(&false)),
                _ if self.source.is_none() => loosened(field.data_type(), false),
                _ => field.data_type().clone(),
            };
            check_supported(field)?;
            self.inputs.push(index);
            self.folders.extend(schema::is_from_folders(field).then(|| field.name().clone()));
            fields.push(Field::new(field.name(), data_type, true));
        }
        self.columns = schema::to_spark(&fields.into());
        Ok(())
    }
}

/// The type to read a column in that only the model sees: it takes any bytes, and maybe lists of
/// any length, whatever a sample of the records suggested.
fn loosened(data_type: &DataType, as_list: bool) -> DataType {
    match data_type {
        DataType::List(item) => list_of(loosened(item.data_type(), false)),
        DataType::Struct(_) => data_type.clone(),
        scalar if as_list => list_of(loosened(scalar, false)),
        DataType::Utf8 => DataType::Binary,
        scalar => scalar.clone(),
    }
}

fn with_origins(schema: &Schema) -> SchemaRef {
    let origins = [
        Field::new(FILE_COLUMN, DataType::Utf8, true),
        Field::new(OFFSET_COLUMN, DataType::Int64, true),
        Field::new(RECORD_COLUMN, DataType::Binary, true),
    ];
    let missing = origins.into_iter().filter(|origin| schema.index_of(origin.name()).is_err());
    let fields = schema.fields().iter().cloned().chain(missing.map(Arc::new));
    Arc::new(Schema::new(fields.collect::<Fields>()))
}
