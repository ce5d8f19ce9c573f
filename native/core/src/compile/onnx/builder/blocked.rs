//! The layout of ONNX Runtime's fast convolutions, which it calls NCHWc.
//!
//! An image is held as `[batch, channels / block, height, width, block]`, under the shape
//! `[batch, channels, height, width]`. The channels are padded to whole blocks with finite numbers.
//! A sequence `[batch, width, channels]` is an image one row high.
//!
//! ONNX Runtime can choose this layout by itself, but leaves it at every op that it does not know,
//! such as a swish or a pad, and holds further copies of the weights as it does so.

use super::{Builder, Forms, Wire};
use crate::compile::net::Id;

impl Builder<'_> {
    /// Whether a value was computed in the blocked layout.
    pub fn is_blocked(&self, value: Id) -> bool {
        self.forms.get(&value).is_some_and(|forms| forms.is_blocked)
    }

    /// Whether a value could be held in it.
    pub fn can_block(&self, value: Id) -> bool {
        self.target.block() > 1
            && self.net.is_float(value)
            && matches!(self.shape(value), [_, _, Some(_)] | [_, _, _, Some(_)])
    }

    pub fn set_blocked(&mut self, value: Id, wire: Wire) {
        self.forms.insert(value, Forms { plain: None, blocked: Some(wire), is_blocked: true });
    }

    /// The blocked form of a value that [`Builder::can_block`].
    pub fn blocked(&mut self, value: Id) -> Wire {
        if let Some(blocked) = self.forms.get(&value).and_then(|forms| forms.blocked) {
            return blocked;
        }
        let mut image = self.image(value);
        let channels = self.net.channels(value).unwrap_or(0);
        if self.shape(value)[1..].contains(&None) {
            image = self.nonempty(image);
        }
        // The kernel takes channels in fours.
        if !channels.is_multiple_of(4) {
            image = self.op_with("Pad", image, &[0, 0, 0, 0, 0, 0, 0, 4 - channels as i64 % 4]);
        }
        let reorder = self.node("com.microsoft.nchwc.ReorderInput", &[image]);
        let blocked = reorder.int("channels_last", 1).out();
        self.forms.entry(value).or_default().blocked = Some(blocked);
        blocked
    }

    /// The plain form of a value, with a sequence as an image.
    pub fn image(&mut self, value: Id) -> Wire {
        let plain = self.plain(value);
        if self.rank(value) == 3 { self.op_with("Unsqueeze", plain, &[1]) } else { plain }
    }

    /// Undoes [`Builder::image`] for a wire that holds `value`.
    pub fn unimage(&mut self, value: Id, image: Wire) -> Wire {
        match self.rank(value) {
            2 => self.op_with("Squeeze", image, &[1, 2]),
            3 => self.op_with("Squeeze", image, &[1]),
            _ => image,
        }
    }

    /// The plain form of `value`, which `blocked` holds.
    pub fn unblock(&mut self, value: Id, blocked: Wire) -> Wire {
        let channels = self.net.channels(value).unwrap_or(0) as i64;
        let reorder = self.node("com.microsoft.nchwc.ReorderOutput", &[blocked]);
        let image = reorder.int("channels", channels).int("channels_last", 1).out();
        self.unimage(value, image)
    }

    /// A constant for each channel, with zeros up to a whole block.
    pub fn padded_floats(&mut self, values: &[f32]) -> Wire {
        let mut values = values.to_vec();
        values.resize(self.padded(values.len()), 0.0);
        self.floats(&values)
    }

    /// A count of channels, rounded up to whole blocks.
    pub fn padded(&self, channels: usize) -> usize {
        channels.next_multiple_of(self.target.block())
    }
}
