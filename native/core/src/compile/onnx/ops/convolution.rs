//! Convolutions: dense, grouped and depthwise.

use super::activation::activate;
use super::window::{Window, with_channels_first};
use super::{Translate, Types, own_convolution, signed};
use crate::compile::net::{Activation, Epilogue, Id, Node};
use crate::compile::onnx::builder::{
    ATTRIBUTES, Builder, Covered, NOT_CONSTANT, UNKNOWN_SIZE, Wire,
};

pub(super) fn find(op: &str) -> Option<(Types, Translate)> {
    Some(match op {
        "Conv2D" | "Conv3D" | "DepthwiseConv2dNative" => (Types::Float, convolution),
        _ => return None,
    })
}

/// Weights as TensorFlow holds them: `[taps, inputs, outputs]`.
pub(super) struct Filter<'a> {
    pub values: &'a [f32],
    pub kernel: Vec<usize>,
    /// The input channels of one group.
    pub inputs: usize,
    /// The output channels of all groups.
    pub outputs: usize,
    pub groups: usize,
}

fn convolution(b: &mut Builder, node: &Node) -> Covered {
    let (x, filter) = (node.inputs[0], Filter::of(b, node, node.inputs[1])?);
    let channels = if node.is_channels_last() { b.net.channels(x) } else { b.shape(x)[1] };
    let channels = channels.ok_or(UNKNOWN_SIZE)?;
    let filter = match node.op.as_str() {
        "DepthwiseConv2dNative" => {
            Filter { inputs: 1, outputs: channels * filter.outputs, groups: channels, ..filter }
        }
        _ => Filter { groups: channels / filter.inputs, ..filter },
    };
    let window = Window::of(b, node, x, signed(&filter.kernel))?;
    let fits_blocks = b.can_block(x) && b.can_block(node.outputs[0]) && node.is_channels_last();
    if fits_blocks && in_blocks(b, node, &filter, &window).is_some() {
        return Ok(());
    }
    let Epilogue { scale, shift, has_residual, activation } = &node.epilogue;
    let mut inputs = vec![Wire::NONE, filter.channels_first(b, scale.as_deref())];
    inputs.extend(shift.as_ref().map(|shift| b.floats(shift)));
    let mut result = with_channels_first(b, node, x, |b, x| {
        inputs[0] = x;
        let convolution = window.node(b, "Conv", &inputs).ints("dilations", &window.dilations);
        convolution.int("group", filter.groups as i64).out()
    });
    if *has_residual {
        let residual = b.plain(node.inputs[2]);
        result = b.op("Add", &[result, residual]);
    }
    let result = activate(b, result, *activation);
    b.give(node, result)
}

/// The convolution in the blocked layout, by the kernel that suits it.
pub(super) fn in_blocks(
    b: &mut Builder,
    node: &Node,
    filter: &Filter,
    window: &Window,
) -> Option<()> {
    let in_floats = |b: &mut Builder| {
        own_convolution::in_floats(b, node, filter, window)
            .or_else(|| blocked(b, node, filter, window, &node.epilogue))
    };
    let Some((rounded, switch)) = own_convolution::rounded(b, node, filter, window) else {
        return in_floats(b);
    };
    let mut result = rounded;
    if let Some(switch) = switch {
        in_floats(b)?;
        let exact = b.blocked(node.outputs[0]);
        result = b.op("Where", &[switch, rounded, exact]);
    }
    b.set_blocked(node.outputs[0], result);
    Some(())
}

/// Pads a blocked image with zeros and applies `epilogue`, in one pass over it.
pub(super) fn pointwise(
    b: &mut Builder,
    node: &Node,
    pads: [i64; 4],
    epilogue: &Epilogue,
) -> Covered {
    let channels = b.net.channels(node.inputs[0]).ok_or(UNKNOWN_SIZE)?;
    let values = &vec![1.0; channels];
    let filter =
        Filter { values, kernel: vec![1, 1], inputs: 1, outputs: channels, groups: channels };
    blocked(b, node, &filter, &Window::point(pads), epilogue).ok_or(ATTRIBUTES)
}

/// The convolution in the blocked layout, unless its groups cannot be fitted to blocks.
fn blocked(
    b: &mut Builder,
    node: &Node,
    filter: &Filter,
    window: &Window,
    epilogue: &Epilogue,
) -> Option<()> {
    let (image, block, outputs) = (node.inputs[0], b.target.block(), b.padded(filter.outputs));
    let scale = epilogue.scale.as_deref();
    let (x, weights, groups) = if filter.inputs == 1 && filter.groups == filter.outputs {
        (b.blocked(image), filter.blocked(b, scale, 1, 1), outputs)
    } else if filter.groups > 1 {
        // Small groups are joined until they fill blocks, with zeros between them.
        let per_group = filter.outputs / filter.groups;
        let fills = |count: usize| {
            [filter.inputs, per_group].iter().all(|n| (n * count).is_multiple_of(block))
        };
        let joined =
            (1..=block).find(|count| filter.groups.is_multiple_of(*count) && fills(*count))?;
        (b.blocked(image), filter.blocked(b, scale, block, joined), filter.groups / joined)
    } else if filter.inputs >= block || (b.is_blocked(image) && filter.inputs > block / 2) {
        (b.blocked(image), filter.blocked(b, scale, block, 1), 1)
    } else {
        // A few channels, as a photo has, are read from planes.
        let x = b.image(image);
        (b.channels_first(x, 4), filter.blocked(b, scale, 1, 1), 1)
    };
    let bias = epilogue.shift.as_ref().map(|shift| b.padded_floats(shift));
    let mut inputs = vec![x, weights, bias.unwrap_or(Wire::NONE)];
    inputs.extend(epilogue.has_residual.then(|| b.blocked(node.inputs[2])));
    let convolution = window.node(b, "com.microsoft.nchwc.Conv", &inputs);
    let mut convolution =
        convolution.ints("dilations", &window.dilations).int("group", groups as i64);
    let fused = epilogue.activation.and_then(as_the_library_names_it);
    if let Some((name, parameters)) = &fused {
        convolution = convolution.text("activation", name);
        if !parameters.is_empty() {
            convolution = convolution.floats("activation_params", parameters);
        }
    }
    let result = convolution.out();
    let result = activate(b, result, epilogue.activation.filter(|_| fused.is_none()));
    b.set_blocked(node.outputs[0], result);
    Some(())
}

/// With its parameters, if ONNX Runtime's convolution can apply it.
fn as_the_library_names_it(activation: Activation) -> Option<(&'static str, Vec<f32>)> {
    Some(match activation {
        Activation::Relu => ("Relu", vec![]),
        Activation::Tanh => ("Tanh", vec![]),
        Activation::Relu6 => ("Clip", vec![0.0, 6.0]),
        Activation::LeakyRelu(alpha) => ("LeakyRelu", vec![alpha]),
        Activation::HardSigmoid => ("HardSigmoid", vec![1.0 / 6.0, 0.5]),
        _ => return None,
    })
}

impl<'a> Filter<'a> {
    pub fn of(b: &Builder<'a>, node: &Node, weights: Id) -> Covered<Self> {
        let tensor = b.net.constant(weights).ok_or(NOT_CONSTANT)?;
        let rank = if node.op.starts_with("Conv3D") { 3 } else { 2 };
        let (Some(values), Some((kernel, &[inputs, outputs]))) =
            (tensor.floats(), tensor.shape.split_at_checked(rank))
        else {
            return Err(ATTRIBUTES);
        };
        Ok(Self { values, kernel: kernel.to_vec(), inputs, outputs, groups: 1 })
    }

    /// One weight times the `scale` of its output, and 0 for the channels that fill a block.
    pub fn weight(&self, scale: Option<&[f32]>, tap: usize, input: usize, output: usize) -> f32 {
        if input >= self.inputs || output >= self.outputs {
            return 0.0;
        }
        self.values[(tap * self.inputs + input) * self.outputs + output]
            * scale.map_or(1.0, |scale| scale[output])
    }

    /// Each run of weights for all outputs, with its tap and its input.
    fn rows(&self) -> impl Iterator<Item = (usize, usize, &[f32])> {
        let rows = self.values.chunks(self.outputs).enumerate();
        rows.map(|(row, values)| (row / self.inputs, row % self.inputs, values))
    }

    /// As `[outputs, inputs, taps]`.
    pub fn channels_first(&self, b: &mut Builder, scale: Option<&[f32]>) -> Wire {
        let taps: usize = self.kernel.iter().product();
        let weights = b.weights([&[self.outputs, self.inputs], &self.kernel[..]].concat(), |all| {
            for (tap, input, row) in self.rows() {
                for (output, value) in row.iter().enumerate() {
                    all[(output * self.inputs + input) * taps + tap] =
                        value * scale.map_or(1.0, |scale| scale[output]);
                }
            }
        });
        b.constant(weights)
    }

    /// As `[outputs / block, inputs / input_block, taps, input_block, block]`, with each `joined`
    /// groups as one.
    fn blocked(
        &self,
        b: &mut Builder,
        scale: Option<&[f32]>,
        input_block: usize,
        joined: usize,
    ) -> Wire {
        let (block, taps) = (b.target.block(), self.kernel.iter().product::<usize>());
        let inputs = (self.inputs * joined).next_multiple_of(input_block);
        let per_group = self.outputs / self.groups;
        let place = |input: usize, tap: usize| {
            ((input / input_block * taps + tap) * input_block + input % input_block) * block
        };
        let weights =
            b.weights([&[b.padded(self.outputs), inputs], &self.kernel[..]].concat(), |all| {
                for (index, part) in all.chunks_mut(inputs * taps * block).enumerate() {
                    let outputs = index * block..self.outputs.min((index + 1) * block);
                    let scale =
                        scale.map_or(vec![1.0; block], |scale| scale[outputs.clone()].to_vec());
                    for (tap, input, row) in self.rows() {
                        let start = place(input, tap);
                        for (lane, value) in row[outputs.clone()].iter().enumerate() {
                            let start = match joined {
                                1 => start,
                                _ => place(
                                    (outputs.start + lane) / per_group % joined * self.inputs
                                        + input,
                                    tap,
                                ),
                            };
                            part[start + lane] = value * scale[lane];
                        }
                    }
                }
            });
        b.constant(weights)
    }
}
