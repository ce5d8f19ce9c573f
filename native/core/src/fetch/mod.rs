//! The tensors that a call returns to Arrow columns.

mod composite;
mod functions;
mod labels;
mod pooling;
mod recipe;
mod steps;
mod values;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{DataType, Field};
use serde::{Deserialize, Serialize};

pub use self::labels::read_names;
pub use self::pooling::Padding;
use self::recipe::{Ending, Recipe, Step, check_last_axis};
pub use self::values::{plain_shape, values_of};
use crate::base::schema::list_of;
use crate::base::settings::Limits;
use crate::base::shape;
use crate::base::spec::{self, Expr};
use crate::base::storage::Storage;
use crate::base::tensor::{DType, Layout, Port, Tensor, show_shape};
use crate::model::ModelRef;
use crate::{Error, Result, usage};

/// How the feeds put rows into a call.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Batching {
    /// Any number of rows.
    Free,
    /// Exactly so many; the last real row is repeated to fill a call.
    Fixed(usize),
    /// One row, and no input has a batch axis.
    Whole,
}

/// A spec whose output is known, but not yet how the model will be called.
pub struct Request {
    /// The output.
    pub port: Port,
    spec: String,
    /// The functions around the output, innermost first, with their further arguments.
    calls: Vec<(String, Vec<Expr>)>,
}

impl Request {
    /// `find` gives the output of a name.
    pub fn parse(spec: &str, find: impl Fn(&str) -> Result<Port>, limits: &Limits) -> Result<Self> {
        let mut calls = Vec::new();
        let port = match find(spec) {
            Ok(port) => port,
            Err(unknown) if !spec.contains(['(', '`']) => return Err(unknown),
            Err(_) => {
                let mut expr = spec::parse(spec, limits)?;
                while let Expr::Call(function, mut arguments) = expr {
                    expr = arguments.remove(0);
                    calls.insert(0, (function, arguments));
                }
                let Expr::Name(parts) = expr else {
                    return Err(usage!(
                        "Cannot fetch {spec}: expected the name of an output. Put backticks around one that is a number."
                    ));
                };
                find(&parts.join("."))?
            }
        };
        Ok(Self { port, spec: spec.to_owned(), calls })
    }

    /// Whether it must know how the feeds padded the rows.
    pub fn pools(&self) -> bool {
        self.calls.iter().any(|(function, _)| function == "mean_pool" || function == "at")
    }

    /// Whether it asks for the whole output of a call.
    pub fn is_unbatched(&self) -> bool {
        self.calls.iter().any(|(function, _)| function == "unbatched")
    }
}

/// A column of the result, and how it is made.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Fetch {
    /// The column's name.
    pub column: String,
    /// The output.
    pub port: Port,
    /// Whether the output's first axis is the rows of the call.
    pub batched: bool,
    spec: String,
    recipe: Recipe,
}

impl Fetch {
    /// Refuses a request that the output's declared type or shape rules out.
    pub fn new(column: &str, request: Request, batching: Batching) -> Result<Self> {
        let planned = plan(&request, batching);
        let Request { port, spec, .. } = request;
        let (recipe, batched) = planned.map_err(|error| explain(&spec, &port, error))?;
        Ok(Self { column: column.to_owned(), port, batched, spec, recipe })
    }

    /// The column's name and type.
    pub fn field(&self) -> Field {
        let mut data_type = self.recipe.data_type();
        if let Layout::Sparse { .. } = self.port.layout {
            data_type =
                DataType::Struct(functions::pair_fields(list_of(DataType::Int64), data_type));
        }
        Field::new(&self.column, data_type, true)
    }

    /// If it starts by pooling the tokens of each row, the one that it takes, or none for their mean.
    pub fn pooled_tokens(&self) -> Option<Option<i64>> {
        let is_sequence = self.port.shape.as_ref().is_none_or(|sizes| sizes.len() == 3);
        match self.recipe.steps.first().filter(|_| self.batched && is_sequence)? {
            _ if !matches!(self.port.layout, Layout::Dense(_)) => None,
            Step::MeanPool => Some(None),
            Step::At(index, true) => Some(Some(*index)),
            _ => None,
        }
    }

    /// The column for a call of `rows`, from the tensors of [`Layout::tensors`].
    pub fn column(&self, tensors: &[Tensor], rows: usize) -> Result<ArrayRef> {
        self.column_of_padded(tensors, rows, None)
    }

    /// The same, where `mean_pool` and `at` are to leave out what the feeds added to the rows.
    pub fn column_of_padded(
        &self,
        tensors: &[Tensor],
        rows: usize,
        padding: Option<&Padding>,
    ) -> Result<ArrayRef> {
        self.build(tensors, rows, padding).map_err(|error| explain(&self.spec, &self.port, error))
    }

    /// Reads the names of its `label` into the plan, so that no task needs their file.
    pub fn read_labels(
        &mut self,
        storage: &dyn Storage,
        model: &ModelRef,
        limits: &Limits,
    ) -> Result<()> {
        let Recipe { labels: Some(labels), classes, .. } = &mut self.recipe else { return Ok(()) };
        let read = labels.read(storage, model, limits).and_then(|()| labels.check_count(*classes));
        read.map_err(|error| explain(&self.spec, &self.port, error))
    }

    /// Those names.
    pub fn labels(&self) -> &[String] {
        self.recipe.labels.as_ref().map_or(&[], |labels| &labels.names)
    }

    /// One row of the tensors that [`Self::column`] accepted, in parts that can be compared.
    pub fn row(&self, tensors: &[Tensor], row: usize) -> Vec<Tensor> {
        match &self.port.layout {
            Layout::Dense(_) => vec![tensors[0].row(row)],
            Layout::Ragged { .. } => composite::ragged_row(&tensors[0], &tensors[1..], row),
            Layout::Sparse { .. } => composite::sparse_row(&tensors[0], &tensors[1], row),
        }
    }

    /// The rows of [`Self::column`] that hold bytes which are not text, and the reason to give.
    pub fn undecodable(&self, column: &dyn Array) -> Option<(Vec<usize>, String)> {
        if self.recipe.dtype != DType::String || !values::holds_null(column) {
            return None;
        }
        let rows = (0..column.len()).filter(|row| values::holds_null(&column.slice(*row, 1)));
        let key = &self.port.key;
        Some((rows.collect(), format!("the output '{key}' is not UTF-8; fetch binary({key})")))
    }

    fn build(
        &self,
        tensors: &[Tensor],
        rows: usize,
        padding: Option<&Padding>,
    ) -> Result<ArrayRef> {
        let column = match &self.port.layout {
            Layout::Dense(_) => self.dense(tensors[0].clone(), rows, padding)?,
            Layout::Ragged { .. } => {
                let lists =
                    composite::ragged(&tensors[0], self.leaves(&tensors[0])?, &tensors[1..])?;
                self.check_first_axis(&[lists.len()], rows)?;
                lists
            }
            Layout::Sparse { .. } => {
                self.check_first_axis(&[composite::sparse_rows(&tensors[2])?], rows)?;
                composite::sparse(&tensors[0], self.leaves(&tensors[1])?, rows)?
            }
        };
        Ok(column)
    }

    fn dense(
        &self,
        mut tensor: Tensor,
        rows: usize,
        mut padding: Option<&Padding>,
    ) -> Result<ArrayRef> {
        let declared = self.port.shape.as_ref();
        let is_stated = matches!(self.recipe.steps.first(), Some(Step::Reshape(_)));
        if !is_stated && declared.is_some_and(|declared| declared.len() != tensor.shape.len()) {
            return Err(usage!(
                "It came back as {}, against the rank that it declares. Fetch reshape({}, -1) for \
                 an array of each row's values.",
                shape::show(&tensor.shape),
                self.port.key
            ));
        }
        if self.batched {
            self.check_first_axis(&tensor.shape, rows)?;
        } else {
            tensor.shape.insert(0, 1);
        }
        let labels = self.recipe.labels.as_ref();
        let check_labels = |tensor: &Tensor| {
            labels.map_or(Ok(()), |labels| labels.check_count(tensor.shape.last().copied()))
        };
        for step in &self.recipe.steps {
            if matches!(step, Step::Argmax) {
                check_labels(&tensor)?;
            }
            tensor = steps::apply(step, tensor, &mut padding, labels)?;
        }
        match self.recipe.ending {
            Ending::Values => {
                if self.recipe.row_shape.is_none() {
                    tensor.shape = vec![tensor.shape[0], tensor.shape[1..].iter().product()];
                }
                values::nest(self.leaves(&tensor)?, &plain_shape(&tensor))
            }
            Ending::TopK(k) => {
                check_last_axis("top_k", tensor.shape[1..].last().copied(), k)?;
                check_labels(&tensor)?;
                functions::top_k(&tensor, k, labels)
            }
            Ending::Vector => functions::vectors(&tensor),
            Ending::TensorProto => Ok(functions::tensor_protos(&tensor)),
        }
    }

    fn leaves(&self, tensor: &Tensor) -> Result<ArrayRef> {
        let values = values_of(tensor)?;
        Ok(if self.recipe.binary { values } else { values::as_text(values) })
    }

    fn check_first_axis(&self, shape: &[usize], rows: usize) -> Result<()> {
        if shape.first() == Some(&rows) {
            return Ok(());
        }
        let found = format!("A call of {rows} rows gave it the shape {}", shape::show(shape));
        Err(no_batch_axis(&found, &self.port))
    }
}

fn explain(spec: &str, port: &Port, error: Error) -> Error {
    let Error::Usage(reason) = error else { return error };
    let shape = show_shape(&port.shape);
    usage!("Cannot fetch {spec} from the output '{}' ({} {shape}). {reason}", port.key, port.dtype)
}

fn no_batch_axis(evidence: &str, port: &Port) -> Error {
    usage!(
        "{evidence}, so its first axis is not the batch. Fetch unbatched({}) to run one row a \
         call and get the whole output.",
        port.key
    )
}

/// The recipe, and whether the output has a batch axis.
fn plan(request: &Request, batching: Batching) -> Result<(Recipe, bool)> {
    let port = &request.port;
    let first = port.shape.as_ref().map(|sizes| sizes.first().copied());
    let can_be_batch = match (first, batching) {
        (None | Some(Some(None)), _) => true,
        (Some(Some(Some(size))), Batching::Fixed(rows)) => size == rows,
        _ => false,
    };
    let batched = match batching {
        Batching::Whole => false,
        Batching::Fixed(1) => can_be_batch && !request.is_unbatched(),
        Batching::Fixed(rows) if request.is_unbatched() => {
            return Err(usage!("It cannot run one row a call: the inputs take exactly {rows}."));
        }
        _ if request.is_unbatched() => false,
        _ if can_be_batch => true,
        _ => return Err(no_batch_axis("Its size does not follow the rows", port)),
    };
    let mut row_shape = port.shape.as_ref().map(|sizes| sizes[batched.into()..].to_vec());
    if !matches!(port.layout, Layout::Dense(_)) {
        if !batched || request.calls.iter().any(|(function, _)| function != "binary") {
            return Err(usage!("A sparse or ragged output needs a batch axis, and no function."));
        }
        let sizes = row_shape.get_or_insert(vec![None; port.layout.tensors().len() - 1]);
        if matches!(port.layout, Layout::Sparse { .. }) && sizes.len() != 1 {
            return Err(usage!("A sparse output must have rank 2; fetch its graph tensors."));
        }
    }
    let mut recipe = Recipe::new(port.dtype, row_shape);
    for (function, arguments) in &request.calls {
        recipe.apply(function, arguments)?;
    }
    Ok((recipe, batched))
}
