//! An ensemble of decision trees. Several rows go down a tree together, with no branch to mispredict.
//!
//! Its inputs are the features `[rows, features]` and four tables:
//! - the columns of keys: twice a feature's number, and 1 more if it is negated;
//! - for each tree, its first node, its first value, and the first and the number of its targets;
//! - for each node, the greatest key that goes to its first child, then that child and its column.
//!   The second child follows the first, and a leaf is its own;
//! - each node's values.
//!
//! It gives each row's scores, and the number of its class.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::{Call, OTHER_SHAPES, Operand, Outcome, Output};

const ROWS_TOGETHER: usize = 16;
/// So many keys stay in the cache while one tree after another passes over them.
const KEYS_IN_A_PART: usize = 1 << 16;

#[derive(Debug, Deserialize, Serialize)]
pub struct Settings {
    /// What is added to each target's sum.
    pub base: Vec<f32>,
    pub ending: Ending,
    /// So many low bits beside a node's child are its column.
    pub bits: u32,
    /// Whether the file does not say where a NaN goes.
    pub refuses_nan: bool,
}

/// How sums become scores.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Ending {
    Sums,
    Softmax,
    /// One sum is the probability of the second of two classes.
    Share,
    /// One sum is the logit of that.
    Logit,
}

impl Ending {
    pub fn is_binary(self) -> bool {
        matches!(self, Self::Share | Self::Logit)
    }
}

/// An integer in the order of the floats, with a NaN above all. It knows subnormals from 0.
pub fn key(x: f32) -> i32 {
    let size = (x.to_bits() & i32::MAX as u32) as i32;
    match x.is_sign_negative() {
        _ if x.is_nan() => i32::MAX,
        true => -size,
        false => size,
    }
}

/// A double is rounded up, so that it is at most a threshold only if it was before.
fn as_floats<'a>(x: &Operand<'a>) -> Cow<'a, [f32]> {
    let up = |x: &f64| if f64::from(*x as f32) < *x { (*x as f32).next_up() } else { *x as f32 };
    match x.floats {
        [] => x.doubles.iter().map(up).chain(x.longs.iter().map(|x| *x as f32)).collect(),
        floats => floats.into(),
    }
}

pub struct Forest<'a> {
    settings: &'a Settings,
    features: Cow<'a, [f32]>,
    width: usize,
    columns: &'a [i32],
    trees: &'a [[i32; 4]],
    nodes: &'a [[i32; 2]],
    values: &'a [f32],
}

impl<'a> Forest<'a> {
    pub fn new(settings: &'a Settings, inputs: &'a [Operand<'a>]) -> Outcome<Self> {
        let [x, columns, trees, nodes, values] = inputs else { return Err(OTHER_SHAPES.into()) };
        let (&[width] | &[_, width]) = &x.shape[..] else { return Err(OTHER_SHAPES.into()) };
        if let Some(last) = columns.ints.last().map(|at| *at as usize / 2).filter(|at| *at >= width)
        {
            return Err(format!("its trees read {} features, and a row has {width}", last + 1));
        }
        let features = as_floats(x);
        if settings.refuses_nan && features.iter().fold(false, |any, x| any | x.is_nan()) {
            return Err(
                "a feature is NaN, and skl2onnx has not kept the way that the trees send one; \
                fill it in, with an imputer in the pipeline or with Spark"
                    .into(),
            );
        }
        Ok(Self {
            settings,
            features,
            width,
            columns: columns.ints,
            trees: trees.ints.as_chunks().0,
            nodes: nodes.ints.as_chunks().0,
            values: values.floats,
        })
    }

    fn rows(&self) -> usize {
        self.features.len() / self.width
    }

    fn rows_in_a_part(&self) -> usize {
        (KEYS_IN_A_PART >> self.settings.bits).max(1).next_multiple_of(ROWS_TOGETHER)
    }

    fn scores(&self) -> usize {
        if self.settings.ending.is_binary() { 2 } else { self.settings.base.len() }
    }

    /// For each group of rows, each column's keys side by side.
    fn keys(&self, features: &[f32]) -> Vec<[i32; ROWS_TOGETHER]> {
        let groups = features.chunks(self.width * ROWS_TOGETHER);
        let mut keys = vec![[0; ROWS_TOGETHER]; groups.len() * self.columns.len()];
        for (keys, group) in keys.chunks_mut(self.columns.len()).zip(groups) {
            for (place, row) in group.chunks(self.width).enumerate() {
                for (keys, column) in keys.iter_mut().zip(self.columns) {
                    let x = row[*column as usize / 2];
                    keys[place] = key(if column % 2 == 1 { -x } else { x });
                }
            }
        }
        keys
    }

    /// The leaf that each row of a group reaches.
    #[inline(always)]
    fn leaves(&self, nodes: &[[i32; 2]], keys: &[[i32; ROWS_TOGETHER]]) -> [u32; ROWS_TOGETHER] {
        let (bits, mut places) = (self.settings.bits, [0; ROWS_TOGETHER]);
        let column_mask = (1 << bits) - 1;
        loop {
            let mut moved = 0;
            for (row, place) in places.iter_mut().enumerate() {
                let [most, link] = nodes[*place as usize];
                let is_second = keys[(link & column_mask) as usize][row] > most;
                let next = (link as u32 >> bits) + u32::from(is_second);
                moved |= next ^ *place;
                *place = next;
            }
            if moved == 0 {
                return places;
            }
        }
    }

    /// Makes a row's scores of its sums, and gives its class: the first of the highest.
    fn finish(&self, sums: &mut [f32], scores: &mut [f32]) -> usize {
        sums.iter_mut().zip(&self.settings.base).for_each(|(sum, base)| *sum += base);
        let best =
            (1..sums.len()).fold(0, |best, at| if sums[at] > sums[best] { at } else { best });
        match self.settings.ending {
            Ending::Sums => scores.copy_from_slice(sums),
            Ending::Softmax => {
                scores
                    .iter_mut()
                    .zip(&*sums)
                    .for_each(|(into, sum)| *into = (sum - sums[best]).exp());
                let total: f32 = scores.iter().sum();
                scores.iter_mut().for_each(|score| *score /= total);
            }
            Ending::Share => {
                scores.copy_from_slice(&[1.0 - sums[0], sums[0]]);
                return usize::from(sums[0] > 0.5);
            }
            Ending::Logit => {
                scores.copy_from_slice(&[sums[0], -sums[0]].map(|x| (1.0 + x.exp()).recip()));
                return usize::from(sums[0] > 0.0);
            }
        }
        best
    }
}

impl Call for Forest<'_> {
    fn shapes(&self) -> Vec<Vec<usize>> {
        vec![vec![self.rows(), self.scores()], vec![self.rows()]]
    }

    fn parts(&self) -> usize {
        self.rows().div_ceil(self.rows_in_a_part())
    }

    #[inline(always)]
    fn run<const L: usize>(&self, part: usize, outputs: &[Output], sums: &mut Vec<f32>) {
        let (first, targets) = (part * self.rows_in_a_part(), self.settings.base.len());
        let rows = self.rows_in_a_part().min(self.rows() - first);
        let keys = self.keys(&self.features[first * self.width..][..rows * self.width]);
        sums.clear();
        sums.resize(rows * targets, 0.0);
        for tree in self.trees {
            let [node, value, target, width] = tree.map(|number| number as usize);
            let (nodes, values) = (&self.nodes[node..], &self.values[value..]);
            let groups =
                keys.chunks(self.columns.len()).zip(sums.chunks_mut(targets * ROWS_TOGETHER));
            for (keys, sums) in groups {
                for (leaf, sums) in
                    self.leaves(nodes, keys).into_iter().zip(sums.chunks_mut(targets))
                {
                    if width == 1 {
                        sums[target] += values[leaf as usize];
                    } else {
                        let own = &values[leaf as usize * width..][..width];
                        sums[target..].iter_mut().zip(own).for_each(|(sum, value)| *sum += value);
                    }
                }
            }
        }
        let mut scores = vec![0.0; self.scores()];
        for (row, sums) in (first..).zip(sums.chunks_mut(targets)) {
            outputs[1][row].set(self.finish(sums, &mut scores) as f32);
            outputs[0][row * scores.len()..]
                .iter()
                .zip(&scores)
                .for_each(|(into, at)| into.set(*at));
        }
    }
}
