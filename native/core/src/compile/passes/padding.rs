//! Leaves out the tokens that cannot reach a fetch: padding that attention masks or a pool weighs by 0.
//!
//! Each sequence gets a value `[rows, tokens]`, which is 0 where no reader needs it. Those follow from
//! each call's own masks, from the fetches backwards. A dense layer, a norm or an attention that
//! `skips` takes that as its last input, and gives zeros there. What lies between keeps those finite.

use std::collections::{BTreeSet, HashMap};

use super::early_sizes::{Tracer, measure_early, regroups_heads};
use super::one_token::{is_by_token, token_of};
use super::products::leading_axes;
use crate::base::tensor::DType;
use crate::codec::proto::attr_value::Value as Attribute;
use crate::compile::net::{Id, Net, Node, Part, Value};

/// Why a reader needs some tokens.
#[derive(Clone, Copy, Eq, Hash, Ord, PartialEq, PartialOrd)]
enum Reason {
    /// The attention at this position reads them as keys.
    Keys(usize),
    /// This value `[rows, tokens, 1]` is not 0 there.
    Weights(Id),
    /// It is the first or the last of a sequence that is as long as this one.
    Token(i64, Id),
}

/// The tokens for which any reason holds; `None` for all.
type Need = Option<BTreeSet<Reason>>;

/// Changes only the nodes that `may_change`.
pub fn skip(net: &mut Net, may_change: &dyn Fn(usize) -> bool) {
    let mut tracer = Tracer { may_change, guesses: BTreeSet::new() };
    if net.live().into_iter().any(|at| may_change(at) && !masks(&net.nodes[at]).is_empty()) {
        measure_early(net, &mut tracer);
    }
    let needs = needs(net, &mut tracer);
    tracer.check_guesses(net);
    let mut flags = Flags { needs: &needs, made: HashMap::new() };
    for position in net.live() {
        let node = &net.nodes[position];
        if node.is(&["_Linear", "_LayerNorm", "_Attention"])
            && let Some(Some(reasons)) = needs.get(&position)
        {
            let needed = flags.any_of(net, reasons);
            net.nodes[position].inputs.push(needed);
            net.nodes[position].set("skips", Attribute::B(true));
        }
    }
}

fn masks(node: &Node) -> &[Id] {
    if node.op == "_Attention" { &node.operands()[3..] } else { &[] }
}

/// What is needed of the result of each node that works token by token.
fn needs(net: &Net, tracer: &mut Tracer) -> HashMap<usize, Need> {
    let (live, may_change) = (net.live(), tracer.may_change);
    let mut late = BTreeSet::<Id>::new();
    for node in live.iter().map(|at| &net.nodes[*at]) {
        if node.op == "_Attention" || node.inputs.iter().any(|input| late.contains(input)) {
            late.extend(&node.outputs);
        }
    }
    let sources = |reason: &Reason| match *reason {
        Reason::Keys(position) => masks(&net.nodes[position]).to_vec(),
        Reason::Weights(value) | Reason::Token(_, value) => vec![value],
    };
    let is_early = |reason: &Reason| !sources(reason).iter().any(|id| late.contains(id));
    let mut reasons = HashMap::new();
    for position in live.iter().copied().filter(|at| may_change(*at)) {
        let own = own_reasons(net, position, tracer).into_iter();
        let early = own.filter(|(_, reason)| is_early(reason));
        reasons.extend(early.map(|(input, reason)| ((position, input), reason)));
    }
    let of_fetch = |(index, fetch): (usize, &Id)| {
        let reason = match net
            .parts
            .get(index)
            .copied()
            .flatten()
            .filter(|_| net.rank(*fetch) == Some(3))?
        {
            Part::First => token(net, (*fetch, 0), tracer)?,
            Part::Flagged(flags) => Reason::Weights(flags),
        };
        Some(reason).filter(is_early)
    };
    let fetched: Vec<Option<Reason>> = net.fetches.iter().enumerate().map(of_fetch).collect();
    // What the flags are made of is computed before them, and so whole.
    let roots = reasons
        .values()
        .chain(fetched.iter().flatten())
        .flat_map(sources)
        .filter_map(|value| net.position(value));
    let whole = BTreeSet::from_iter(net.needed(roots, |value| net.position(value)));

    let mut of_values = HashMap::new();
    for (fetch, reason) in net.fetches.iter().zip(fetched) {
        add(&mut of_values, *fetch, reason.map(|reason| BTreeSet::from([reason])));
    }
    let mut of_nodes = HashMap::new();
    for position in live.into_iter().rev() {
        let node = &net.nodes[position];
        let passes_on =
            may_change(position) && !whole.contains(&position) && keeps_tokens(net, node);
        let own = passes_on.then(|| of_values.get(&node.outputs[0]).cloned().flatten()).flatten();
        for (index, input) in node.inputs.iter().enumerate() {
            let need = match reasons.get(&(position, index)) {
                _ if only_measures(node, index) => continue,
                Some(reason) => Some(BTreeSet::from([*reason])),
                None if index > 0 && node.op == "_Attention" => None,
                None => own.clone().filter(|_| is_sequence(net, *input)),
            };
            add(&mut of_values, *input, need);
        }
        of_nodes.insert(position, own);
    }
    of_nodes
}

fn add(needs: &mut HashMap<Id, Need>, value: Id, need: Need) {
    let all = needs.entry(value).or_insert(Some(BTreeSet::new()));
    *all = all.take().zip(need).map(|(all, more)| &all | &more);
}

fn token(net: &Net, (sequence, index): (Id, i64), tracer: &mut Tracer) -> Option<Reason> {
    let (like, axis) = tracer.origin(net, (sequence, 1));
    (axis == 1).then_some(Reason::Token(index, like))
}

/// The inputs of which a node reads only some tokens, whatever is needed of its result.
fn own_reasons(net: &Net, position: usize, tracer: &mut Tracer) -> Vec<(usize, Reason)> {
    let node = &net.nodes[position];
    let weighed = |x: usize, by: usize| {
        let weights =
            weights_of(net, node.inputs[by]).filter(|_| net.rank(node.inputs[x]) == Some(3));
        weights.map(|weights| (x, Reason::Weights(weights)))
    };
    if let Some(index) = token_of(net, node).or(node.int("index").filter(|_| node.op == "_Token")) {
        return Vec::from_iter(
            token(net, (node.inputs[0], index), tracer).map(|reason| (0, reason)),
        );
    }
    match node.op.as_str() {
        "_Attention" if masks(node).iter().any(|mask| net.constant(*mask).is_none()) => {
            vec![(1, Reason::Keys(position)), (2, Reason::Keys(position))]
        }
        "Mul" => Vec::from_iter(weighed(0, 1).or_else(|| weighed(1, 0))),
        "SelectV2" => Vec::from_iter(weighed(1, 0)),
        _ => Vec::new(),
    }
}

/// The value `[rows, tokens, 1]` that is 0 where `factor` is.
fn weights_of(net: &Net, factor: Id) -> Option<Id> {
    match net.shape(factor)? {
        [_, _, Some(1)] => net.constant(factor).is_none().then_some(factor),
        [_, _, _] => weights_of(net, net.made_by(factor, &["BroadcastTo", "Cast"])?.inputs[0]),
        _ => None,
    }
}

fn only_measures(node: &Node, input: usize) -> bool {
    node.is(&["Shape", "_Sizes", "_SameSize"]) || (node.op == "_Token" && input > 0)
}

fn is_sequence(net: &Net, value: Id) -> bool {
    matches!(net.shape(value), Some([_, tokens, _] | [_, tokens, _, _]) if *tokens != Some(1))
}

/// Whether each token of its result follows from that token of its first input, or of all that are sequences.
fn keeps_tokens(net: &Net, node: &Node) -> bool {
    match node.op.as_str() {
        "_Attention" => node.ints("order").is_sorted(),
        "_Linear" => leading_axes(net, node) == Some(2),
        "Reshape" => regroups_heads(net, node),
        // A token that is left out would be divided by 0.
        "RealDiv" if net.constant(node.inputs[1]).is_none() => false,
        _ => is_by_token(net, node),
    }
}

/// Adds the nodes that compute which tokens are needed.
struct Flags<'a> {
    needs: &'a HashMap<usize, Need>,
    made: HashMap<BTreeSet<Reason>, Id>,
}

impl Flags<'_> {
    fn any_of(&mut self, net: &mut Net, reasons: &BTreeSet<Reason>) -> Id {
        if let Some(made) = self.made.get(reasons) {
            return *made;
        }
        let mut rest = reasons.clone();
        let node = match rest.pop_first() {
            Some(only) if rest.is_empty() => self.node_for(net, only),
            first => {
                let inputs =
                    vec![self.any_of(net, &first.into_iter().collect()), self.any_of(net, &rest)];
                Node { op: "_EitherNeeded".into(), inputs, ..Node::default() }
            }
        };
        let (flags, position) = (net.values.len(), net.nodes.len());
        let (dtype, shape) = (Some(DType::Float32), Some(vec![None; 2]));
        net.values.push(Value { dtype, shape, producer: Some(position), ..Value::default() });
        net.nodes.push(Node { name: format!("tfscore_{position}"), outputs: vec![flags], ..node });
        self.made.insert(reasons.clone(), flags);
        flags
    }

    fn node_for(&mut self, net: &mut Net, reason: Reason) -> Node {
        let new = |op: &str, inputs: &[Id]| Node {
            op: op.into(),
            inputs: inputs.to_vec(),
            ..Node::default()
        };
        match reason {
            Reason::Weights(weights) => new("_WeighedNeeded", &[weights]),
            Reason::Token(index, like) => {
                let mut node = new("_TokenNeeded", &[like]);
                node.set("index", Attribute::I(index));
                node
            }
            Reason::Keys(position) => {
                let attention = &net.nodes[position];
                let mut node =
                    Node { attr: attention.attr.clone(), ..new("_KeysNeeded", masks(attention)) };
                let queries = self.needs[&position].as_ref();
                node.inputs.extend(queries.map(|reasons| self.any_of(net, reasons)));
                node.set("skips", Attribute::B(queries.is_some()));
                node
            }
        }
    }
}
