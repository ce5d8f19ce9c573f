//! How large the tensors of a stage are for each row, which bounds the rows that a GPU runs at once.

use std::collections::HashMap;

use crate::base::tensor::Port;
use crate::compile::net::{Id, Net, Node};

/// For each number of open axes that a tensor has besides its first, the most elements on its others.
#[derive(Clone, Default)]
pub struct Widths(HashMap<i32, f64>);

impl Widths {
    /// `nodes` are in the order that they run.
    pub fn of(net: &Net, nodes: &[&Node]) -> Self {
        // How many times fewer pixels than the input an image of open size has, after its strides.
        let (mut widths, mut shrunk) = (Self::default(), HashMap::<Id, f64>::new());
        for node in nodes {
            let open = node.inputs.iter().filter(|input| measure(net, **input).0 > 0);
            let before =
                open.map(|input| shrunk.get(input).copied().unwrap_or(1.0)).reduce(f64::min);
            let enlarges =
                ["Resize", "Backprop", "DepthToSpace"].iter().any(|op| node.op.contains(op));
            let strides = node.ints("strides").iter().product::<i64>() as f64;
            let factor = before.filter(|_| !enlarges).map_or(1.0, |before| before * strides);
            for output in &node.outputs {
                let (open, elements) = measure(net, *output);
                widths.add(open, if open > 0 { elements / factor } else { elements });
                shrunk.insert(*output, factor);
            }
            if node.op == "_Attention" {
                let sizes = |input: usize| net.shape(node.inputs[input]).unwrap_or_default();
                let (open, scores) = count(&[sizes(0)[1], sizes(1)[1], sizes(0)[2]]);
                widths.add(open, scores);
            }
        }
        widths
    }

    /// A generous guess, for a graph whose inner shapes are not known.
    pub fn guessed(inputs: &[Port], attends: bool) -> Self {
        let mut widths = Self::default();
        for sizes in inputs.iter().filter_map(|input| input.shape.as_ref()?.get(1..)) {
            let (open, elements) = count(sizes);
            widths.add(open.min(2), 32.0 * elements);
            // A large encoder's feed-forward layer, and its heads' scores.
            if attends && open == 1 {
                widths.add(1, 4096.0);
                widths.add(2, 16.0);
            }
        }
        widths
    }

    /// About the elements that a row has in the largest tensor, if no input's axis is above `longest`.
    pub fn largest(&self, longest: usize) -> usize {
        let elements = self.0.iter().map(|(open, known)| known * (longest as f64).powi(*open));
        elements.fold(1.0, f64::max) as usize
    }

    fn add(&mut self, open: i32, elements: f64) {
        let most = self.0.entry(open).or_default();
        *most = most.max(elements);
    }
}

fn measure(net: &Net, value: Id) -> (i32, f64) {
    count(net.shape(value).and_then(|sizes| sizes.get(1..)).unwrap_or_default())
}

/// How many of `sizes` are open, and the product of the others.
fn count(sizes: &[Option<usize>]) -> (i32, f64) {
    let open = sizes.iter().filter(|size| size.is_none()).count();
    (open as i32, sizes.iter().flatten().map(|size| *size as f64).product())
}
