//! Extra calls that show how a model treats its rows, so that each gets the result that it has alone.

mod alone;
mod compare;
mod longer;
mod mixing;
mod padding;
mod rank;
mod repeats;

pub use self::alone::{call_alone, pad_if_rejected};
pub use self::mixing::check_mixing;
pub use self::padding::choose_padding;
pub use self::rank::check_batch_axis;
pub use self::repeats::{call, check_served_repeats};
