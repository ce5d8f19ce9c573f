//! A model as people read it: `print(model)` and `tfscore inspect`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::describe::pin;
use super::description::Description;
use super::find::{Search, find};
use super::hub::TOKEN_VECTORS;
use super::pin::{Format, LoadOptions, ModelRef};
use super::read;
use super::suggestion::{Companions, Suggestion, suggest};
use crate::Result;
use crate::base::names::{listed, quoted, redact};
use crate::base::schema;
use crate::base::storage::Storage;
use crate::base::tensor::{Layout, Port, show_shape};
use crate::codec::proto::{SignatureDef, TensorInfo, dtype_name};
use crate::engine::{EngineChoice, Explanation};
use crate::graph::signature;

/// One line of a table.
struct Line {
    name: String,
    tensor: String,
    /// The name of its type, if no column can hold it.
    port: Result<Port, String>,
}

impl Line {
    fn cells(&self, side: &str) -> [String; 6] {
        let [dtype, shape, spark_type] = match &self.port {
            Ok(port) => {
                let kind = match port.layout {
                    Layout::Dense(_) => "",
                    Layout::Sparse { .. } => " sparse",
                    Layout::Ragged { .. } => " ragged",
                };
                [port.dtype.to_string(), show_shape(&port.shape) + kind, spark_type(port)]
            }
            Err(dtype) => [dtype.clone(), String::new(), "(none)".to_owned()],
        };
        [side.to_owned(), self.name.clone(), dtype, shape, spark_type, self.tensor.clone()]
    }

    fn to_json(&self) -> Value {
        let port = self.port.as_ref();
        json!({
            "name": self.name,
            "dtype": port.map_or_else(String::clone, |port| port.dtype.to_string()),
            "shape": port.ok().and_then(|port| port.shape.as_ref()),
            "sparkType": port.ok().map(spark_type),
            "tensor": self.tensor,
        })
    }
}

/// The column that holds one row: the batch axis goes, and an unknown rank is a flat array.
fn spark_type(port: &Port) -> String {
    let axes = port.shape.as_ref().map_or(1, |sizes| sizes.len().saturating_sub(1));
    let depth = axes + usize::from(port.dtype.is_complex());
    let element = schema::describe(&schema::column_type(port.dtype));
    format!("{}{element}{}", "array<".repeat(depth), ">".repeat(depth))
}

impl Description {
    /// The model and the inputs and outputs of its signature, as a table.
    pub fn table(&self) -> String {
        let ModelRef { format, origin, tags, signature, .. } = &self.model;
        let mut facts = vec![format.to_string()];
        facts.extend(origin.version.map(|version| format!("version {version}")));
        facts.extend((!tags.is_empty()).then(|| format!("tags {}", tags.join(","))));
        facts.extend(signature.as_ref().map(|key| format!("signature {key}")));
        let body = match self.signature() {
            Ok(signature) => self.signature_table(signature),
            Err(no_choice) => no_choice.to_string(),
        };
        format!("{} ({})\n{body}", self.model.shown(), facts.join(", "))
    }

    /// The same as JSON, with the choices that there were.
    pub fn summary(&self) -> Value {
        let [inputs, outputs] = self.sides(self.signature().unwrap_or(&SignatureDef::default()));
        json!({
            "path": self.model.shown(),
            "format": self.model.format.to_string(),
            "version": self.model.origin.version,
            "fingerprint": self.model.origin.fingerprint,
            "versions": self.versions,
            "tags": self.model.tags,
            "signature": self.model.signature,
            "signatures": self.signatures.keys().collect::<Vec<_>>(),
            "inputs": inputs,
            "outputs": outputs,
        })
    }

    fn lines(&self, infos: &BTreeMap<String, TensorInfo>) -> Vec<Line> {
        let line = |(key, info): (&String, &TensorInfo)| Line {
            name: key.clone(),
            tensor: signature::tensors(info).join(", "),
            port: signature::port(&self.graph, key, info).map_err(|_| {
                match info.composite_tensor {
                    Some(_) => "composite".to_owned(),
                    None => dtype_name(info.dtype),
                }
            }),
        };
        infos.iter().map(line).collect()
    }

    fn sides(&self, signature: &SignatureDef) -> [Value; 2] {
        [&signature.inputs, &signature.outputs]
            .map(|infos| self.lines(infos).iter().map(Line::to_json).collect())
    }

    fn signature_table(&self, signature: &SignatureDef) -> String {
        let mut rows =
            vec![["", "name", "dtype", "shape", "Spark type", "tensor"].map(String::from)];
        rows.extend(self.lines(&signature.inputs).iter().map(|line| line.cells("input")));
        rows.extend(self.lines(&signature.outputs).iter().map(|line| line.cells("output")));
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        let widths: [usize; 6] = std::array::from_fn(|column| width(column).unwrap_or(0));
        let text = |row: &[String; 6]| {
            let cells = row.iter().zip(widths).map(|(cell, width)| format!("  {cell:width$}"));
            cells.collect::<String>().trim_end().to_owned()
        };
        rows.iter().map(text).collect::<Vec<_>>().join("\n")
    }

    /// Each signature with its key; a made-up one has none.
    fn every_signature(&self) -> Vec<(Option<&String>, &SignatureDef)> {
        if self.signatures.is_empty() {
            return self.signature().iter().map(|made_up| (None, *made_up)).collect();
        }
        self.signatures.iter().map(|(key, signature)| (Some(key), signature)).collect()
    }

    /// Adds a table for each signature to `text`, and gives the same as JSON.
    fn list_signatures(&self, text: &mut String) -> Vec<Value> {
        let list = |(key, signature): (Option<&String>, &SignatureDef)| {
            let title = key.map_or("No signature; the graph's ends".to_owned(), |key| {
                format!("Signature {key}")
            });
            *text += &format!("\n{title}:\n{}\n", self.signature_table(signature));
            let [inputs, outputs] = self.sides(signature);
            json!({"name": key, "inputs": inputs, "outputs": outputs})
        };
        self.every_signature().into_iter().map(list).collect()
    }

    /// A `predict` command for the chosen signature, or else the first, and notes on it.
    /// `choices` are the flags that choose this model among those at `path`.
    fn command(
        &self,
        storage: &dyn Storage,
        path: &str,
        choices: Vec<String>,
        options: &LoadOptions,
    ) -> (String, Vec<String>) {
        let mut words = vec!["tfscore predict --model".to_owned(), quoted(path)];
        words.extend(choices);
        words.extend(
            options.tokenizer.iter().map(|at| format!("--tokenizer {}", quoted(&redact(at)))),
        );
        let all = self.every_signature();
        let chosen = all.iter().find(|(key, _)| *key == self.model.signature.as_ref());
        let chosen = chosen.or(all.first());
        if let Some((Some(key), _)) = chosen
            .filter(|(key, _)| all.len() > 1 && key.is_some_and(|key| key != signature::DEFAULT))
        {
            words.push(format!("--signature {}", quoted(key)));
        }
        words.push("--input INPUT --output OUTPUT".to_owned());
        let Some((_, signature)) = chosen else { return (words.join(" "), Vec::new()) };
        let [inputs, outputs] = [&signature.inputs, &signature.outputs].map(|infos| {
            self.lines(infos).into_iter().filter_map(|line| line.port.ok()).collect::<Vec<_>>()
        });
        let beside = Companions {
            has_tokenizer: self.model.tokenizer.is_some(),
            has_preprocessor: self.model.preprocessor.is_some(),
            embedding: self.model.embedding(storage, TOKEN_VECTORS),
            labels: self.model.labels(storage).ok().map(|names| names.len()),
        };
        let Suggestion { flags, notes } = suggest(&inputs, &outputs, &beside);
        words.extend(
            flags.iter().map(|(flag, value)| format!("\\\n    --{flag} {}", quoted(value))),
        );
        (words.join(" "), notes)
    }
}

/// Every signature of a served model, in the forms of [`inspect`].
pub fn inspect_served(
    storage: &dyn Storage,
    model: &Description,
    options: &LoadOptions,
) -> (String, Value) {
    let ModelRef { path, format, version, .. } = &model.model;
    let version = version.unwrap_or_default();
    let mut text = format!("Model:    {path}\nFormat:   {format}\nVersion:  {version}\n");
    let signatures = model.list_signatures(&mut text);
    let numbered = options.version.map(|number| format!("--model-version {number}"));
    let labelled =
        options.version_label.as_deref().map(|at| format!("--version-label {}", quoted(at)));
    let choices = numbered.into_iter().chain(labelled).collect();
    let (command, notes) = model.command(storage, path, choices, options);
    let mut json = model.summary();
    json["tagSets"] = json!([{"tags": [], "signatures": signatures}]);
    with_command(text, json, command, &notes)
}

fn with_command(
    text: String,
    mut json: Value,
    command: String,
    notes: &[String],
) -> (String, Value) {
    let notes: String = notes.iter().map(|note| format!("{note}\n")).collect();
    let text = format!("{text}\n{notes}To score it:\n  {command}");
    json["command"] = command.into();
    (text, json)
}

/// Every tag set and signature of the model at `path`, as text and as JSON; `None` if it is none.
///
/// `explain` tells what runs the chosen signature.
pub fn inspect(
    storage: &dyn Storage,
    path: &str,
    options: &LoadOptions,
    explain: impl Fn(&ModelRef) -> Result<Explanation>,
) -> Result<Option<(String, Value)>> {
    let Search::Found { model, versions } = find(storage, path, options)? else { return Ok(None) };
    let pinned = pin(storage, *model).map_err(|error| options.origin.in_users_terms(path, error));
    let (model, graphs) = pinned?;
    let chosen = match read::choose(&model, &graphs, model.wanted_tags(options)) {
        Err(_) if options.tags.is_none() => 0,
        chosen => chosen?,
    };
    let mut text = format!("Model:    {}\nFormat:   {}\n", model.shown(), model.format);
    if let Some(tokenizer) = &model.tokenizer {
        let most = tokenizer
            .settings()
            .ok()
            .and_then(|settings| settings.longest)
            .map(|most| format!(", up to {most} tokens"))
            .unwrap_or_default();
        text += &format!("Text:     {}{most}\n", redact(&tokenizer.path));
    }
    if !model.classes.is_empty() {
        text += &format!("Classes:  {}\n", listed(&model.classes));
    }
    if let Some(version) = model.origin.version.filter(|_| !versions.is_empty()) {
        text +=
            &format!("Version:  {version}, of {}\n", listed(versions.iter().map(u64::to_string)));
    }
    let (mut json, mut tag_sets, mut command) = (Value::Null, Vec::new(), String::new());
    let mut notes = Vec::new();
    let several = graphs.len() > 1;
    for (index, meta) in graphs.into_iter().enumerate() {
        let wanted = options.signature.as_deref().or(model.signature.as_deref());
        let wanted = wanted.filter(|_| index == chosen);
        let signature = signature::choose(&meta, wanted)?;
        let pinned = ModelRef { tags: read::tags(&meta), signature, ..model.clone() };
        let mut description = Description::new(storage, &model.root, pinned, meta)?;
        description.versions.clone_from(&versions);
        let tags = &description.model.tags;
        if !tags.is_empty() {
            text += &format!("\nTags:     {}\n", tags.join(","));
        }
        let signatures = description.list_signatures(&mut text);
        if let (true, Err(no_signature)) = (signatures.is_empty(), description.signature()) {
            text += &format!("\n{no_signature}\n");
        }
        tag_sets.push(json!({"tags": tags, "signatures": signatures}));
        if index == chosen {
            // A checkpoint's folder would stand for its latest, which may be another.
            let is_checkpoint = model.format == Format::Checkpoint;
            let named = if is_checkpoint { path.to_owned() } else { model.shown() };
            let choices = several.then(|| format!("--tags {}", quoted(&tags.join(","))));
            (command, notes) =
                description.command(storage, &redact(&named), Vec::from_iter(choices), options);
            json = description.summary();
            if description.model.engine != EngineChoice::TensorFlow
                && description.signature().is_ok()
            {
                let unknown = |error| format!("They cannot be told on this machine. {error}");
                json["engines"] =
                    explain(&description.model).map_or_else(unknown, |at| at.text).into();
            }
        }
    }
    if let Some(engines) = json["engines"].as_str() {
        text += &format!("\nEngines:\n  {}\n", engines.replace('\n', "\n  "));
    }
    json["tagSets"] = tag_sets.into();
    Ok(Some(with_command(text, json, command, &notes)))
}
