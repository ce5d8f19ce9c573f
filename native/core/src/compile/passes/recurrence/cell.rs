//! Recognises the equations of an LSTM's or a GRU's cell.

use super::term::{Linear, Matrix, Term};
use crate::base::tensor::Tensor;

const ADDS: &[&str] = &["Add", "AddV2"];
const MUL: &[&str] = &["Mul"];
const ACTIVATIONS: [&str; 3] = ["Sigmoid", "Tanh", "Relu"];

/// A cell, with its gates in ONNX's order.
pub struct Cell {
    pub op: &'static str,
    /// The term that it reads at each step.
    pub input: Term,
    /// The positions of its states among the loop's variables: the output, and an LSTM's memory.
    pub states: Vec<usize>,
    pub activations: Vec<&'static str>,
    /// Whether a GRU applies its reset gate after the product.
    pub resets_after: bool,
    gates: Vec<Gate>,
}

/// `input * kernel + state * recurrent + bias`, with the bias in two parts.
struct Gate {
    kernel: Matrix,
    recurrent: Matrix,
    biases: [Vec<f32>; 2],
}

impl Cell {
    /// The cell whose output is the loop variable at `position`, if the turn's `results` are one.
    pub fn of(results: &[Term], position: usize) -> Option<Self> {
        let cell = lstm(results, position).or_else(|| gru(&results[position], position))?;
        let (inputs, units) = (cell.gates[0].kernel.height(), cell.units());
        let fits = |gate: &Gate| {
            (gate.kernel.height(), gate.recurrent.height()) == (inputs, units)
                && [gate.kernel.width, gate.recurrent.width] == [units; 2]
        };
        cell.gates.iter().all(fits).then_some(cell)
    }

    pub fn units(&self) -> usize {
        self.gates[0].kernel.width
    }

    /// The kernels, the recurrent kernels and the biases, as ONNX lays them out.
    pub fn weights(&self) -> [Tensor; 3] {
        let stacked = |pick: fn(&Gate) -> &Matrix| {
            let transposed = self.gates.iter().map(pick).flat_map(|matrix| {
                (0..matrix.width).flat_map(|at| matrix.values.iter().skip(at).step_by(matrix.width))
            });
            let shape = vec![1, self.gates.len() * self.units(), pick(&self.gates[0]).height()];
            Tensor::of(shape, transposed.copied().collect::<Vec<f32>>())
        };
        let biases = (0..2).flat_map(|part| self.gates.iter().flat_map(move |at| &at.biases[part]));
        let biases: Vec<f32> = biases.copied().collect();
        [
            stacked(|gate| &gate.kernel),
            stacked(|gate| &gate.recurrent),
            Tensor::of(vec![1, biases.len()], biases),
        ]
    }
}

fn activated(term: &Term) -> Option<(&'static str, &Term)> {
    ACTIVATIONS.into_iter().find_map(|op| Some((op, term.inputs(&[op])?.first()?)))
}

fn linear(term: &Term) -> Option<&Linear> {
    if let Term::Linear(linear) = term { Some(linear) } else { None }
}

/// The other term that `sum` reads beside `state`, and the gate that they make.
fn sum_over<'a>(sum: &'a Term, state: &Term) -> Option<(&'a Term, Gate)> {
    let Linear { products, bias } = linear(sum)?;
    let [first, second] = &products[..] else { return None };
    let ((input, kernel), (_, recurrent)) =
        [(first, second), (second, first)].into_iter().find(|(_, other)| other.0 == *state)?;
    let biases = [bias.clone(), vec![0.0; bias.len()]];
    Some((input, Gate { kernel: kernel.clone(), recurrent: recurrent.clone(), biases }))
}

/// Gates that all read one input and `state`: that input, their activations, and themselves.
fn gates<'a>(terms: &[&'a Term], state: &Term) -> Option<(&'a Term, Vec<&'static str>, Vec<Gate>)> {
    let gate = |term: &&'a Term| {
        let (activation, sum) = activated(term)?;
        sum_over(sum, state).map(|(input, gate)| (input, (activation, gate)))
    };
    let (inputs, (activations, gates)): (Vec<_>, _) =
        terms.iter().map(gate).collect::<Option<_>>()?;
    inputs.iter().all(|input| *input == inputs[0]).then_some((inputs[0], activations, gates))
}

/// `memory = forget * memory + enter * candidate`, and `output = show * tanh(memory)`.
fn lstm(results: &[Term], position: usize) -> Option<Cell> {
    results[position].either_way(MUL).find_map(|(show, squashed)| {
        let (squash, memory) = activated(squashed)?;
        memory.either_way(ADDS).find_map(|(kept, added)| {
            let (forget, carried) = kept.either_way(MUL).find_map(|pair| match pair {
                (forget, Term::Carried(at)) if results[*at] == *memory => Some((forget, *at)),
                _ => None,
            })?;
            added.either_way(MUL).find_map(|(enter, candidate)| {
                let terms = [enter, show, forget, candidate];
                let (input, activations, gates) = gates(&terms, &Term::Carried(position))?;
                (activations[..2] == activations[1..3]).then(|| Cell {
                    op: "_LSTM",
                    input: input.clone(),
                    states: vec![position, carried],
                    activations: vec![activations[0], activations[3], squash],
                    resets_after: false,
                    gates,
                })
            })
        })
    })
}

/// `output = update * output + (1 - update) * candidate`.
fn gru(result: &Term, position: usize) -> Option<Cell> {
    let state = &Term::Carried(position);
    let (update, candidate) = result.either_way(ADDS).find_map(|(kept, added)| {
        let (update, _) = kept.either_way(MUL).find(|(_, other)| *other == state)?;
        let is_rest = |term: &Term| {
            matches!(term.inputs(&["Sub"]), Some([one, of]) if one.is_all(1.0) && of == update)
        };
        Some((update, added.either_way(MUL).find(|(rest, _)| is_rest(rest))?.1))
    })?;
    let (activation, sum) = activated(candidate)?;
    let after = reset_after(sum, state);
    let resets_after = after.is_some();
    let (reset, (read, last)) = after.or_else(|| {
        linear(sum)?.products.iter().find_map(|(gated, _)| {
            let (reset, _) = gated.either_way(MUL).find(|(_, other)| *other == state)?;
            Some((reset, sum_over(sum, gated)?))
        })
    })?;
    let (input, activations, mut gates) = gates(&[update, reset], state)?;
    gates.push(last);
    (input == read && activations[0] == activations[1]).then(|| Cell {
        op: "_GRU",
        input: input.clone(),
        states: vec![position],
        activations: vec![activations[0], activation],
        resets_after,
        gates,
    })
}

/// `input * kernel + bias + reset * (state * recurrent + bias)`: the reset, the input and the gate.
fn reset_after<'a>(sum: &'a Term, state: &Term) -> Option<(&'a Term, (&'a Term, Gate))> {
    sum.either_way(ADDS).find_map(|(of_input, gated)| {
        let of_input = linear(of_input)?;
        let (reset, of_state) = gated.either_way(MUL).find_map(|(a, b)| Some((a, linear(b)?)))?;
        let ([(input, kernel)], [(read, recurrent)]) =
            (&of_input.products[..], &of_state.products[..])
        else {
            return None;
        };
        let biases = [of_input.bias.clone(), of_state.bias.clone()];
        let gate = Gate { kernel: kernel.clone(), recurrent: recurrent.clone(), biases };
        (read == state).then_some((reset, (input, gate)))
    })
}
