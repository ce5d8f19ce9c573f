//! Changes to the specs of feeds and fetches, which the JVM asks for before it plans a job.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::options::Options;
use crate::Result;
use crate::base::settings::Limits;
use crate::base::spec::{self, Expr};
use crate::base::storage::Storage;
use crate::fetch::read_names;
use crate::model::Description;

/// Each target with its spec.
type Pairs = Vec<(String, String)>;

/// The feeds of a function whose only `parameter` is given as several `columns`.
pub fn join_columns(
    model: &Description,
    options: &Options,
    parameter: &str,
    columns: &[String],
    limits: &Limits,
) -> Result<Pairs> {
    let name = |column: &String| Expr::Name(vec![column.clone()]);
    let joined = Expr::Call("concat".to_owned(), columns.iter().map(name).collect());
    let mut feeds = options.pairs("feed")?;
    let is_input = model.inputs().unwrap_or_default().iter().any(|port| port.key == parameter);
    if is_input && feeds.iter().all(|(input, _)| input != parameter) {
        feeds.push((parameter.to_owned(), parameter.to_owned()));
    }
    for (_, text) in &mut feeds {
        if text == parameter {
            *text = joined.to_string();
            continue;
        }
        let is_parameter = |expr: &Expr| matches!(expr, Expr::Name(parts) if *parts == [parameter]);
        rewrite(text, limits, &mut |expr| Ok(is_parameter(expr).then(|| joined.clone())))?;
    }
    Ok(feeds)
}

/// Fetches that need no file of class names.
#[derive(Serialize)]
pub struct HeldLabels {
    /// With lists in place of the files.
    fetch: Pairs,
    /// The names in each of those files, by its path in the spec.
    names: BTreeMap<String, Vec<String>>,
}

impl HeldLabels {
    /// Reads the files whose names are not `known`.
    pub fn new(
        options: &Options,
        known: &BTreeMap<String, Vec<String>>,
        storage: &dyn Storage,
        limits: &Limits,
    ) -> Result<Self> {
        let (mut fetch, mut names) = (options.pairs("fetch")?, BTreeMap::new());
        let mut hold = |expr: &Expr| {
            let Expr::Call(function, arguments) = expr else { return Ok(None) };
            let ("label", [indices, Expr::Literal(Value::String(path))]) =
                (function.as_str(), &arguments[..])
            else {
                return Ok(None);
            };
            let own = known.get(path).cloned();
            let own = own.map_or_else(|| read_names(storage, path, limits), Ok)?;
            let list = Expr::Literal(json!(own));
            names.insert(path.clone(), own);
            Ok(Some(Expr::Call(function.clone(), vec![indices.clone(), list])))
        };
        fetch.iter_mut().try_for_each(|(_, text)| rewrite(text, limits, &mut hold))?;
        Ok(Self { fetch, names })
    }
}

/// What to put in the place of a part of a spec, if anything.
type Change<'a> = &'a mut dyn FnMut(&Expr) -> Result<Option<Expr>>;

/// A spec that does not parse is left for the plan to judge, since it may be a name.
fn rewrite(text: &mut String, limits: &Limits, change: Change) -> Result<()> {
    if let Ok(before) = spec::parse(text, limits) {
        let after = changed(&before, change)?;
        if after != before {
            *text = after.to_string();
        }
    }
    Ok(())
}

fn changed(expr: &Expr, change: Change) -> Result<Expr> {
    Ok(match (change(expr)?, expr) {
        (Some(other), _) => other,
        (None, Expr::Call(function, arguments)) => {
            let arguments = arguments.iter().map(|argument| changed(argument, change));
            Expr::Call(function.clone(), arguments.collect::<Result<_>>()?)
        }
        (None, _) => expr.clone(),
    })
}
