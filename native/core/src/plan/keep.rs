//! The input columns that are written before the fetched ones.

use arrow::datatypes::Schema;

use super::options::Options;
use crate::base::schema::check_supported;
use crate::feed::find_field;
use crate::{Result, usage};

const EVERY: &str = "*";

/// Whether `keep` asks for every column.
pub fn has_star(own: &[String], options: &Options) -> Result<bool> {
    Ok(asked(options)?.iter().any(|name| name == EVERY && !own.contains(name)))
}

fn asked(options: &Options) -> Result<Vec<String>> {
    Ok(options.get("keep", "a list of columns")?.unwrap_or_default())
}

/// The names in `keep`, as `schema` spells them. A star is those of `own` that it does not name.
pub fn columns(schema: &Schema, own: &[String], options: &Options) -> Result<Vec<String>> {
    let mut names = asked(options)?;
    let find = |name: &str| find_field(schema.fields(), name, "column to keep:");
    if let Some(star) = names.iter().position(|name| name == EVERY && !own.contains(name)) {
        let named: Vec<_> = names.iter().filter_map(|name| Some(find(name).ok()?.name())).collect();
        let others: Vec<_> = own.iter().filter(|name| !named.contains(name)).cloned().collect();
        names.splice(star..=star, others);
    }
    let mut keep: Vec<String> = Vec::new();
    for name in names {
        let field = find(&name)?;
        check_supported(field)?;
        if keep.contains(field.name()) {
            return Err(usage!("keep names '{name}' twice."));
        }
        keep.push(field.name().clone());
    }
    Ok(keep)
}
