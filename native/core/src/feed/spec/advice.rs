//! The feed that would work, for an error to show.

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use crate::base::batch::{FILE_COLUMN, OFFSET_COLUMN, RECORD_COLUMN};
use crate::base::shape::is_channels_first;
use crate::base::spec::quoted;
use crate::base::tensor::{DType, Layout, Port};
use crate::feed::form::row_shape;
use crate::feed::image::{self, is_spark_image, order};
use crate::feed::term::{Step, Term};

/// More columns than this are not spelt out.
const MOST_NAMES: usize = 40;

/// What would make numbers of the first column of `term` that needs decoding and gets none.
pub fn for_undecoded(
    port: &Port,
    term: &Term,
    schema: &SchemaRef,
    has_preprocessor: bool,
) -> Option<String> {
    match term {
        _ if port.dtype == DType::String => None,
        Term::Column(path) => {
            let data_type = path.data_type(schema).ok()?;
            let mut leaf = &data_type;
            while let DataType::List(item) = leaf {
                leaf = item.data_type();
            }
            let is_stored =
                matches!(leaf, DataType::Utf8 | DataType::Binary) || is_spark_image(leaf);
            is_stored.then(|| for_strings(port, &path.quoted(), &data_type, has_preprocessor))
        }
        Term::Image(_, image) if image.decoding.is_some() => None,
        Term::Base64(inner) => {
            let Term::Column(path) = &**inner else { return None };
            let bytes = format!("decode_base64({})", path.quoted());
            Some(for_strings(port, &bytes, &DataType::Binary, has_preprocessor))
        }
        Term::Tokens(..) | Term::Raw(..) | Term::Apply(Step::Fill(_) | Step::TensorProto, _) => {
            None
        }
        _ => term
            .parts()
            .into_iter()
            .find_map(|part| for_undecoded(port, part, schema, has_preprocessor)),
    }
}

/// What would make the input's numbers of the column `name`, which holds text, bytes or images.
fn for_strings(port: &Port, name: &str, data_type: &DataType, has_preprocessor: bool) -> String {
    let image_feed = |name: &str| image_feed(port, name, data_type, has_preprocessor);
    let raw = format!("For little-endian bytes, feed decode_raw({name}, '{}').", port.dtype);
    let spelt = "If it spells numbers, change the column's type in Spark, or give the \
                 file a schema: in CSV or JSON, one value such as n/a makes a column text.";
    if *data_type == DataType::Utf8
        && let Some(of_files) = image_feed("content")
        && let Some(of_base64) = image_feed(&format!("decode_base64({name})"))
    {
        return format!(
            "If it holds the paths of images, give those files as the input, or read them with \
             Spark's binaryFile, and feed {of_files}. For images in base64, feed {of_base64}. \
             {spelt}"
        );
    }
    if let Some(spec) = image_feed(name) {
        let raw = if is_spark_image(data_type) { "" } else { &raw };
        if spec.starts_with("preprocess") {
            return format!("For images, feed {spec}. {raw}");
        }
        let place =
            if spec.starts_with("channels_first") { "inside channels_first" } else { "around it" };
        return format!(
            "For images, feed {spec}. Its pixels run from 0 to 255; normalize(..., mean, std) \
             {place} scales them. {raw}"
        );
    }
    match data_type {
        DataType::Binary if takes_tokens(port) => format!("{raw} For text, feed tokenize({name})."),
        DataType::Binary => raw,
        DataType::Utf8 if takes_tokens(port) => format!("For text, feed tokenize({name}). {spelt}"),
        _ => spelt.to_owned(),
    }
}

/// A spec that might feed `port`, from the look of the columns.
pub fn guess(port: &Port, schema: &Schema, has_preprocessor: bool) -> Option<String> {
    let first = |wanted: &dyn Fn(&Field) -> Option<String>| own_columns(schema).find_map(wanted);
    let tokens = |field: &Field| {
        let is_text = *field.data_type() == DataType::Utf8 && takes_tokens(port);
        is_text.then(|| format!("tokenize({})", quoted(field.name())))
    };
    let image = |field: &Field| {
        image_feed(port, &quoted(field.name()), field.data_type(), has_preprocessor)
            .filter(|_| *field.data_type() != DataType::Utf8)
    };
    first(&image).or_else(|| first(&tokens)).or_else(|| joined(port, schema))
}

/// `concat` of the columns of numbers, if the input takes several and there are enough.
pub fn joined(port: &Port, schema: &Schema) -> Option<String> {
    let [Some(count @ 2..)] = row_shape(port, true)?[..] else { return None };
    let is_number =
        |field: &&Field| field.data_type().is_numeric() || *field.data_type() == DataType::Boolean;
    let numbers = own_columns(schema).filter(is_number);
    let names: Vec<_> = numbers.map(|field| quoted(field.name())).collect();
    match names.len() {
        _ if port.dtype == DType::String => None,
        found if found == count && count <= MOST_NAMES => {
            Some(format!("concat({})", names.join(", ")))
        }
        found if found >= count => Some(format!("concat(<{count} columns, in the model's order>)")),
        _ => None,
    }
}

fn own_columns(schema: &Schema) -> impl Iterator<Item = &Field> {
    let fields = schema.fields().iter().map(AsRef::as_ref);
    fields.filter(|field: &&Field| {
        ![FILE_COLUMN, OFFSET_COLUMN, RECORD_COLUMN].contains(&field.name().as_str())
    })
}

fn takes_tokens(port: &Port) -> bool {
    let is_flat = row_shape(port, true).is_none_or(|sizes| sizes.len() == 1);
    is_flat && (matches!(port.dtype, DType::Int32 | DType::Int64) || port.key.ends_with("ids"))
}

fn image_feed(
    port: &Port,
    name: &str,
    data_type: &DataType,
    has_preprocessor: bool,
) -> Option<String> {
    let shape = row_shape(port, true);
    let is_first = shape.as_deref().is_some_and(is_channels_first);
    let shape = if is_first { order::channels_last(&shape) } else { shape };
    let [height, width, channels] = image::declared(&shape);
    let has_three = shape.map_or(port.key == "pixel_values", |sizes| sizes.len() == 3);
    let has_axes = has_three || channels.is_some();
    let is_bytes = matches!(data_type, DataType::Binary | DataType::Utf8);
    let fits = matches!(port.layout, Layout::Dense(_)) && port.dtype != DType::String;
    let spec = match height.and(width) {
        _ if !(fits && (is_spark_image(data_type) || is_bytes && has_axes)) => return None,
        _ if has_preprocessor && has_three && port.dtype.is_float() => {
            return Some(format!("preprocess({name})"));
        }
        None => format!("decode_image({name})"),
        Some(_) if port.dtype.is_float() => format!("resize(decode_image({name}))"),
        Some(_) => format!("cast(resize(decode_image({name})))"),
    };
    Some(if is_first { format!("channels_first({spec})") } else { spec })
}
