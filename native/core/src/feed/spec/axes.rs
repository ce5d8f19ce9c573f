//! Refuses the feeds that would mix up the axes of an image or of joined arrays.

use arrow::datatypes::SchemaRef;

use super::kind::Kind;
use crate::base::shape::is_channels_first;
use crate::base::tensor::{Shape, show_shape};
use crate::feed::image::order::{CURE, is_colour_last};
use crate::feed::term::{Joining, Step, Term};
use crate::{Result, usage};

/// Refuses a term that would take another axis of its image for the channels.
pub fn check_channels(term: &Term) -> Result<()> {
    let is_wrong = match term {
        Term::Image(source, _) => has_channels_first(source) == Some(true),
        Term::Apply(step, inner) => match (step, has_channels_first(inner)) {
            (Step::Reshape(sizes), Some(false)) => {
                is_channels_first(sizes) && sizes[sizes.len() - 3] != Some(1)
            }
            (Step::Reshape(sizes), Some(true)) => is_colour_last(sizes),
            (Step::Normalize { mean, .. }, Some(true)) => mean.len() > 1,
            (Step::ChannelsFirst, Some(true)) => true,
            _ => false,
        },
        _ => false,
    };
    if is_wrong { Err(usage!("It would mix up the image's axes. {CURE}")) } else { Ok(()) }
}

/// `None` if the term is not known to be an image.
fn has_channels_first(term: &Term) -> Option<bool> {
    match term {
        Term::Image(..) => Some(false),
        Term::Apply(Step::ChannelsFirst, _) => Some(true),
        Term::Apply(_, inner) => has_channels_first(inner),
        _ => None,
    }
}

/// Refuses to spread arrays over the axes of an input where their order would be a guess.
pub fn settle_joined(term: &mut Term, declared: &Shape, schema: &SchemaRef) -> Result<()> {
    let axes: Vec<_> = declared.iter().flatten().copied().filter(|size| *size != Some(1)).collect();
    let [first, .., last] = axes[..] else { return Ok(()) };
    let (parts, joining) = match term {
        Term::Apply(Step::Reshape(_) | Step::ChannelsFirst, _) => return Ok(()),
        Term::Apply(_, inner) => return settle_joined(inner, declared, schema),
        Term::Joined(parts, joining) if parts.len() > 1 => (parts, joining),
        _ => return Ok(()),
    };
    let (count, shown) = (parts.len(), show_shape(declared));
    let sizes: Vec<_> = declared.iter().flatten().map(size_in_spec).collect();
    let is_array = |part: &&Term| Kind::of(part, schema, &None).is_ok_and(|kind| kind.rank() > 0);
    match (*joining, parts.iter().filter(is_array).count()) {
        (Joining::Flat, arrays @ 1..)
            if arrays < count || first != Some(count) || first == last =>
        {
            Err(usage!(
                "concat puts its arrays one after the other, which would mix up the axes of \
                 {shown}. For one series a column, as [steps, columns], write stack in place of \
                 concat. If the values are already in the input's order, say so with \
                 reshape(concat(...), {}).",
                sizes.join(", ").replacen("SIZE", "-1", 1)
            ))
        }
        (Joining::Flat, 1..) => {
            *joining = Joining::Items;
            Ok(())
        }
        (Joining::Stack, 1..) if last.is_some_and(|last| last != count) => Err(usage!(
            "stack gives [steps, {count}], but the input takes {shown} a row. Give it one array \
             for each item of the last axis, or give concat one for each of the first."
        )),
        _ => Ok(()),
    }
}

fn size_in_spec(size: &Option<usize>) -> String {
    size.map_or("SIZE".to_owned(), |size| size.to_string())
}
