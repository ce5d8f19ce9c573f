//! Runs the steps of a recipe on the output of a call.

use super::functions;
use super::labels::Labels;
use super::pooling::{self, Padding};
use super::recipe::{Step, check_last_axis, no_axis};
use crate::base::shape;
use crate::base::tensor::{Tensor, show_shape};
use crate::{Result, usage};

/// A step that removes the padded axis takes `padding`.
pub fn apply(
    step: &Step,
    mut tensor: Tensor,
    padding: &mut Option<&Padding>,
    labels: Option<&Labels>,
) -> Result<Tensor> {
    let row = &tensor.shape[1..];
    let misfit = |cure: &str| usage!("A row has the shape {}; {cure}.", shape::show(row));
    let row = match step {
        Step::Reshape(sizes) => shape::fill(row.iter().product(), sizes).ok_or_else(|| {
            misfit(&format!("it does not fill {}", show_shape(&Some(sizes.clone()))))
        })?,
        Step::Squeeze(stays) => {
            if row.iter().zip(stays).any(|(size, stays)| !stays && *size != 1) {
                return Err(misfit("an axis that is declared 1 is not"));
            }
            row.iter().zip(stays).filter(|(_, stays)| **stays).map(|(size, _)| *size).collect()
        }
        Step::ExpectFlat if row.len() == 1 => return Ok(tensor),
        Step::ExpectFlat => return Err(misfit("state it with reshape(output, ...)")),
        Step::Argmax => {
            check_last_axis("argmax", row.last().copied(), 2)?;
            return functions::argmax(&tensor);
        }
        Step::Softmax => {
            check_last_axis("softmax", row.last().copied(), 2)?;
            return functions::softmax(&tensor);
        }
        Step::Sigmoid => return functions::sigmoid(&tensor),
        Step::At(..) if row.is_empty() => return Err(no_axis("at")),
        Step::At(index, may_be_padded) => {
            return pooling::at(&tensor, *index, padding.take().filter(|_| *may_be_padded));
        }
        Step::MeanPool if row.is_empty() => return Err(no_axis("mean_pool")),
        Step::MeanPool => return pooling::mean_pool(&tensor, padding.take()),
        Step::L2Normalize => {
            check_last_axis("l2_normalize", row.last().copied(), 2)?;
            return pooling::l2_normalize(&tensor);
        }
        Step::Label => return labels.map_or(Ok(tensor.clone()), |labels| labels.of(&tensor)),
    };
    tensor.shape.splice(1.., row);
    Ok(tensor)
}
