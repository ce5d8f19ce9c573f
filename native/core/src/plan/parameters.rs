//! What a model takes when it is called as a function.

use serde::Serialize;

use super::options::{OnError, Options};
use crate::base::settings::Limits;
use crate::base::spec::{self, Expr};
use crate::base::tensor::Layout;
use crate::model::Description;
use crate::{Result, usage};

/// The names that a function's arguments may have.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Parameters {
    /// Those that bind to the inputs which have no feed.
    inputs: Vec<String>,
    /// The columns that the feeds name.
    columns: Vec<String>,
    /// Whether a feed takes every column, whatever its name.
    is_open: bool,
}

impl Parameters {
    /// Also refuses what no call of the function could do.
    pub fn new(model: &Description, options: &Options, limits: &Limits) -> Result<Self> {
        if options.tolerance()?.on_error == OnError::Skip {
            return Err(usage!(
                "A function gives a value for each row, so it cannot skip one. Use on_error=keep \
                 and filter on the struct's {}, or use predict.",
                options.error_column()?
            ));
        }
        let feeds = options.pairs("feed")?;
        let mut found = Self::default();
        for (_, text) in &feeds {
            // What does not parse may still be the name of an argument, as it may be a column's.
            let whole = |_| Expr::Name(vec![text.clone()]);
            found.add_columns(&spec::parse(text, limits).unwrap_or_else(whole));
        }
        for port in model.inputs().unwrap_or_default() {
            if feeds.iter().all(|(input, _)| *input != port.key) {
                found.inputs.push(port.key.clone());
                if matches!(port.layout, Layout::Sparse { .. }) {
                    found
                        .inputs
                        .extend(["indices", "values"].map(|part| format!("{}_{part}", port.key)));
                }
            }
        }
        Ok(found)
    }

    fn add_columns(&mut self, expr: &Expr) {
        match expr {
            Expr::Name(parts) if !self.columns.contains(&parts[0]) => {
                self.columns.push(parts[0].clone());
            }
            Expr::Call(_, arguments) => arguments.iter().for_each(|each| self.add_columns(each)),
            Expr::Star => self.is_open = true,
            _ => {}
        }
    }
}
