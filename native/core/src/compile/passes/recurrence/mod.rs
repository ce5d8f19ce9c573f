//! Replaces a loop that steps an LSTM or a GRU over a sequence by one node, `_LSTM` or `_GRU`.
//!
//! Its inputs are the sequence `[time, batch, features]`, three weights, each state's first value,
//! the mask `[time, batch, 1]` if it is `masked`, the number of results, and the loop's bounds. Its
//! outputs are the sequence of results, or only the last if `last_only`, and each state's last value.
//! A step that the mask skips gives zeros, or the result before it if `repeats_output`.

mod cell;
mod term;

use self::cell::Cell;
use self::term::Term;
use crate::base::tensor::Tensor;
use crate::codec::proto::attr_value::Value as Attribute;
use crate::compile::net::{Id, Net, Node, Patch, Readers};

const SELECTS: &[&str] = &["Select", "SelectV2"];

pub fn layer(net: &Net, readers: &Readers, node: &Node) -> Option<Patch> {
    let (mut fused, constants) = Loop::read(net, node)?.as_layer(readers)?;
    let mut patch = Patch::default();
    let [weights, bounds] =
        constants.map(|all| all.into_iter().map(|at| patch.constant(net, at)).collect::<Vec<_>>());
    fused.inputs.splice(1..1, weights);
    fused.inputs.extend(bounds);
    Some(patch.with(fused))
}

/// What is known of a value that enters a loop.
fn known(net: &Net, value: Id) -> Option<Term> {
    net.constant(value).map(Term::constant).or_else(|| {
        let node = net.producer(value)?;
        match node.op.as_str() {
            "ZerosLike" => Some(Term::Filled(0.0)),
            "OnesLike" => Some(Term::Filled(1.0)),
            "Fill" => net.scalar(node.inputs[1]).map(Term::Filled),
            _ => None,
        }
    })
}

struct Loop<'a> {
    net: &'a Net,
    node: &'a Node,
    condition: Term,
    /// Each variable after a turn.
    results: Vec<Term>,
}

impl<'a> Loop<'a> {
    fn read(net: &'a Net, node: &'a Node) -> Option<Self> {
        let output = node.outputs.first().filter(|_| node.is(&["While", "StatelessWhile"]))?;
        let position = net.values[*output].producer?;
        let library = net.library.as_ref().filter(|_| !net.checks.contains(&position))?;
        let call = |name: &str, arguments: &[Term]| match node.attribute(name)? {
            Attribute::Func(function) => term::call(library, &function.name, arguments),
            _ => None,
        };
        let carried: Vec<Term> = (0..node.inputs.len()).map(Term::Carried).collect();
        // A variable that no turn changes is what it was before the loop.
        let outline = call("body", &carried).filter(|results| results.len() == carried.len())?;
        let start = |((carried, result), input): ((Term, &Term), &Id)| {
            (carried == *result).then(|| known(net, *input)).flatten().unwrap_or(carried)
        };
        let arguments: Vec<Term> =
            carried.into_iter().zip(&outline).zip(&node.inputs).map(start).collect();
        let condition = call("cond", &arguments)?.pop()?;
        Some(Self { net, node, condition, results: call("body", &arguments)? })
    }

    /// Whether a term is the number of turns so far.
    fn is_time(&self, term: &Term) -> bool {
        let Term::Carried(at) = *term else { return false };
        let is_next = |(own, step): (&Term, &Term)| own == term && *step == Term::Integers(vec![1]);
        self.net.integers(self.node.inputs[at]) == Some(vec![0])
            && self.results[at].either_way(&["Add", "AddV2"]).any(is_next)
    }

    /// The value before the loop of a variable that no turn changes.
    fn fixed(&self, term: &Term) -> Option<Id> {
        let Term::Carried(at) = *term else { return None };
        (self.results[at] == *term).then(|| self.node.inputs[at])
    }

    /// The tensor of rank 3 whose item for this turn a term is.
    fn sequence(&self, item: &Term) -> Option<Id> {
        let [list, index, ..] = item.inputs(&["TensorListGetItem"])? else { return None };
        let whole = self.net.made_by(self.fixed(list)?, &["TensorListFromTensor"])?.inputs[0];
        (self.is_time(index) && self.net.rank(whole) == Some(3)).then_some(whole)
    }

    /// The mask, and the terms for a step that it keeps and for one that it leaves out.
    fn masked<'t>(&self, term: &'t Term) -> Option<(Id, &'t Term, &'t Term)> {
        let [condition, kept, left_out] = term.inputs(SELECTS)? else { return None };
        let item = condition.inputs(&["Tile"]).map_or(condition, |inputs| &inputs[0]);
        let mask = self.sequence(item).filter(|mask| self.net.channels(*mask) == Some(1))?;
        Some((mask, kept, left_out))
    }

    /// The loop runs while its time is below each of some values and some constants.
    fn bounds(&self) -> Option<(Vec<Id>, Vec<Tensor>)> {
        let both = self.condition.inputs(&["LogicalAnd"]);
        let (mut values, mut constants) = (Vec::new(), Vec::new());
        for comparison in both.unwrap_or(std::slice::from_ref(&self.condition)) {
            match comparison.inputs(&["Less"]).filter(|pair| self.is_time(&pair[0]))? {
                [_, Term::Integers(bound)] => {
                    constants.push(Tensor::of(Vec::new(), vec![*bound.first()?]))
                }
                [_, bound] => values.push(self.fixed(bound)?),
                _ => return None,
            }
        }
        Some((values, constants))
    }

    /// The fused node, without its weights and its constant bounds, and those.
    fn as_layer(&self, readers: &Readers) -> Option<(Node, [Vec<Tensor>; 2])> {
        let Self { net, node, results, .. } = self;
        // A state that a mask skips stays as it was.
        let unmask = |(at, result): (usize, &Term)| match self.masked(result) {
            Some((mask, kept, left_out)) if *left_out == Term::Carried(at) => {
                (Some(mask), kept.clone())
            }
            _ => (None, result.clone()),
        };
        let (masks, steps): (Vec<_>, Vec<_>) = results.iter().enumerate().map(unmask).unzip();
        let cell = (0..steps.len()).find_map(|position| Cell::of(&steps, position))?;
        let (mask, output) = (masks[cell.states[0]], &steps[cell.states[0]]);
        let (list, index, written) = results.iter().enumerate().find_map(|(at, result)| {
            let [list, index, item] = result.inputs(&["TensorListSetItem"])? else { return None };
            (*list == Term::Carried(at)).then_some((at, index, item))
        })?;
        let last_only = *index == Term::Integers(vec![0]);
        let repeats_output = match self.masked(written) {
            None if mask.is_none() && written == output => false,
            Some((own, kept, left_out)) if Some(own) == mask && kept == output => match left_out {
                Term::Carried(at) if results[*at] == *written => {
                    known(net, node.inputs[*at]).filter(|first| first.is_all(0.0)).map(|_| true)?
                }
                zeros => zeros.is_all(0.0).then_some(false)?,
            },
            _ => return None,
        };
        let is_covered =
            |at: usize| at == list || cell.states.contains(&at) || !readers.any(node.outputs[at]);
        let stack = readers.only(node.outputs[list]).map(|at| &net.nodes[at]);
        let reserve = net.made_by(node.inputs[list], &["TensorListReserve"])?;
        let is_whole = (last_only || self.is_time(index))
            && cell
                .states
                .iter()
                .all(|at| masks[*at] == mask && net.rank(node.inputs[*at]) == Some(2))
            && (0..results.len()).all(is_covered)
            && stack
                .map_or(!readers.any(node.outputs[list]), |stack| stack.is(&["TensorListStack"]));
        let (bounds, constant_bounds) = self.bounds().filter(|_| is_whole)?;

        let mut inputs = vec![self.sequence(&cell.input)?];
        inputs.extend(cell.states.iter().map(|at| node.inputs[*at]).chain(mask));
        inputs.push(reserve.inputs[1]);
        inputs.extend(bounds);
        let mut fused = node.fused(cell.op, &inputs);
        fused.outputs = vec![stack.map_or(node.outputs[list], |stack| stack.outputs[0])];
        fused.outputs.extend(cell.states.iter().map(|at| node.outputs[*at]));
        fused.set("units", Attribute::I(cell.units() as i64));
        fused.set("activations", Attribute::S(cell.activations.join(" ").into()));
        let flags = [
            ("masked", mask.is_some()),
            ("last_only", last_only),
            ("repeats_output", repeats_output),
            ("resets_after", cell.resets_after),
        ];
        flags.into_iter().for_each(|(name, value)| fused.set(name, Attribute::B(value)));
        Some((fused, [cell.weights().into(), constant_bounds]))
    }
}
