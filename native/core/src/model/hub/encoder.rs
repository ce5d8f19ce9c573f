//! BERT and its relatives, with their heads. They differ in names, and in how they mark positions.

use super::config::{Activation, Config, Family, Head};
use super::weights::Checkpoint;
use super::writer::{Wire, Writer};
use super::{MASK, TOKEN_VECTORS};
use crate::Result;
use crate::base::tensor::{DType, Tensor};

/// What is added to the scores of a key that is masked.
const HIDDEN: f32 = -1e9;
/// MPNet has one bias for all tokens that are this far away, or further.
const FAR: i32 = 128;
const BUCKETS: usize = 32;

/// What a family calls its weights.
struct Names {
    /// The start of the encoder's names, in a model that has a head.
    prefix: &'static str,
    layers: &'static str,
    /// Those of the queries, the keys, the values, their result and its norm.
    attention: [&'static str; 5],
    /// Those of the two dense layers and their norm.
    feed_forward: [&'static str; 3],
}

#[rustfmt::skip]
const BERT: Names = Names {
    prefix: "bert.",
    layers: "encoder.layer",
    attention: ["self.query", "self.key", "self.value", "output.dense", "output.LayerNorm"],
    feed_forward: ["intermediate.dense", "output.dense", "output.LayerNorm"],
};
const ROBERTA: Names = Names { prefix: "roberta.", ..BERT };
const MPNET: Names = Names {
    prefix: "mpnet.",
    attention: ["attn.q", "attn.k", "attn.v", "attn.o", "LayerNorm"],
    ..BERT
};
const DISTILBERT: Names = Names {
    prefix: "distilbert.",
    layers: "transformer.layer",
    attention: ["q_lin", "k_lin", "v_lin", "out_lin", "sa_layer_norm"],
    feed_forward: ["ffn.lin1", "ffn.lin2", "output_layer_norm"],
};

struct Encoder<'a> {
    net: &'a Writer,
    config: &'a Config,
    weights: &'a Checkpoint,
    names: Names,
}

/// Writes the model with its inputs and outputs. Gives its token vectors and its mask.
pub fn write(
    net: &Writer,
    config: &Config,
    weights: &Checkpoint,
    gives_pooler: bool,
) -> Result<(Wire, Wire)> {
    let mut names = match config.family {
        Family::Bert => BERT,
        Family::DistilBert => DISTILBERT,
        Family::MpNet => MPNET,
        Family::Roberta => ROBERTA,
    };
    if weights.has("embeddings.word_embeddings.weight") {
        names.prefix = "";
    }
    let encoder = Encoder { net, config, weights, names };
    let [ids, mask] = ["input_ids", MASK].map(|key| net.input(key, DType::Int64, &[None; 2], None));
    let is_masked = net.compare("Equal", net.cast(mask, DType::Float32), net.float(0.0));
    let mut terms = vec![net.expand(net.expand(net.mul(is_masked, net.float(HIDDEN)), 1), 1)];
    if config.family == Family::MpNet {
        terms.push(encoder.bias_by_distance(ids)?);
    }
    let mut tokens = encoder.embed(ids)?;
    let split = net.regrouping(ids, &[config.heads, config.size / config.heads]);
    let join = net.regrouping(ids, &[config.size]);
    for layer in 0..config.layers {
        tokens = encoder.layer(tokens, layer, &terms, [&split, &join])?;
    }
    encoder.head(tokens, gives_pooler)?;
    Ok((tokens, mask))
}

impl Encoder<'_> {
    fn own(&self, name: &str) -> String {
        format!("{}{name}", self.names.prefix)
    }

    fn table(&self, kind: &str) -> Result<Wire> {
        let name = self.own(&format!("embeddings.{kind}_embeddings.weight"));
        Ok(self.net.weight(self.weights.get(&name, &[None, Some(self.config.size)])?))
    }

    fn norm(&self, x: Wire, name: &str) -> Result<Wire> {
        self.net.norm(x, self.weights, name, self.config.epsilon)
    }

    fn embed(&self, ids: Wire) -> Result<Wire> {
        let (net, family) = (self.net, self.config.family);
        let mut sum = net.gather(self.table("word")?, ids, 0);
        if matches!(family, Family::Bert | Family::Roberta) {
            let table = self.table("token_type")?;
            let types = match net.shape(table)[0] {
                Some(1) => net.int(0),
                _ => {
                    let zeros = Some(net.each("ZerosLike", &[ids]));
                    net.input("token_type_ids", DType::Int64, &[None; 2], zeros)
                }
            };
            sum = net.add(sum, net.gather(table, types, 0));
        }
        let positions = match family {
            Family::Bert | Family::DistilBert => net.expand(net.places(ids), 0),
            // These count the tokens that are not padding, from the one after the padding's id.
            Family::MpNet | Family::Roberta => {
                let pad = net.constant(Tensor::of(vec![], vec![self.config.pad_id as i64]));
                let is_token = net.compare("NotEqual", ids, pad);
                net.add(net.mul(net.running_sum(is_token, false), is_token), pad)
            }
        };
        let sum = net.add(sum, net.gather(self.table("position")?, positions, 0));
        self.norm(sum, &self.own("embeddings.LayerNorm"))
    }

    /// MPNet's term for each head, query and key.
    fn bias_by_distance(&self, ids: Wire) -> Result<Wire> {
        let (net, name) = (self.net, self.own("encoder.relative_attention_bias.weight"));
        let table = self.weights.get(&name, &[Some(BUCKETS), Some(self.config.heads)])?;
        let places = net.places(ids);
        let ahead = net.each("Sub", &[net.expand(places, 0), net.expand(places, 1)]);
        let ahead =
            net.each("Minimum", &[net.each("Maximum", &[ahead, net.int(-FAR)]), net.int(FAR)]);
        let all = Vec::from_iter((-FAR..=FAR).map(bucket));
        let all = net.constant(Tensor::of(vec![all.len()], all));
        let buckets = net.gather(all, net.add(ahead, net.int(FAR)), 0);
        Ok(net.expand(net.gather(net.weight(table.transposed()), buckets, 1), 0))
    }

    /// `terms` are added to its scores. It is given how to split a token into heads, and to join those.
    fn layer(
        &self,
        x: Wire,
        number: usize,
        terms: &[Wire],
        [split, join]: [&dyn Fn(Wire) -> Wire; 2],
    ) -> Result<Wire> {
        let (net, &Config { heads, size, .. }) = (self.net, self.config);
        let layer = self.own(&format!("{}.{number}", self.names.layers));
        let [query, key, value, result, mut norm] =
            self.names.attention.map(|name| format!("{layer}.attention.{name}"));
        if self.config.family == Family::DistilBert {
            norm = norm.replace(".attention.", ".");
        }
        let dense = |x: Wire, name: &str| net.dense(x, self.weights, name, Some(size));
        let by_head = |name: &str| -> Result<Wire> {
            Ok(net.transpose(split(dense(x, name)?), [0, 2, 1, 3]))
        };
        let scores = net.product(by_head(&query)?, by_head(&key)?, true);
        let scores = net.mul(scores, net.float(((size / heads) as f32).sqrt().recip()));
        let scores = terms.iter().fold(scores, |sum, term| net.add(sum, *term));
        let mixed = net.product(net.each("Softmax", &[scores]), by_head(&value)?, false);
        let mixed = join(net.transpose(mixed, [0, 2, 1, 3]));
        let x = self.norm(net.add(dense(mixed, &result)?, x), &norm)?;

        let [up, down, norm] = self.names.feed_forward.map(|name| format!("{layer}.{name}"));
        let wide = net.activate(net.dense(x, self.weights, &up, None)?, self.config.activation);
        self.norm(net.add(dense(wide, &down)?, x), &norm)
    }

    fn head(&self, tokens: Wire, gives_pooler: bool) -> Result<()> {
        let (net, weights, pooler) = (self.net, self.weights, self.own("pooler.dense"));
        let dense = |x: Wire, name: &str| net.dense(x, weights, name, None);
        let of_first = |name: &str, activation: Activation| -> Result<Wire> {
            Ok(net.activate(dense(net.gather(tokens, net.int(0), 1), name)?, activation))
        };
        let heads = ["classifier", "classifier.out_proj", "qa_outputs"];
        let has = |name: &str| weights.has(&format!("{name}.weight"));
        match self.config.head {
            Head::Unstated if heads.into_iter().any(has) => {
                return Err(
                    weights.misfit("they have a head, and it names no architectures".into())
                );
            }
            Head::Unstated | Head::None => {
                net.output(TOKEN_VECTORS, tokens);
                if gives_pooler && has(&pooler) {
                    net.output("pooler_output", of_first(&pooler, Activation::Tanh)?);
                }
            }
            Head::Sequences => {
                let (first, activation, last) = match self.config.family {
                    Family::Bert => (pooler.as_str(), Activation::Tanh, "classifier"),
                    Family::DistilBert => ("pre_classifier", Activation::Relu, "classifier"),
                    _ => ("classifier.dense", Activation::Tanh, "classifier.out_proj"),
                };
                net.output("logits", dense(of_first(first, activation)?, last)?);
            }
            Head::Tokens => net.output("logits", dense(tokens, "classifier")?),
            Head::Answers => {
                let both = net.dense(tokens, weights, "qa_outputs", Some(2))?;
                net.output("start_logits", net.gather(both, net.int(0), 2));
                net.output("end_logits", net.gather(both, net.int(1), 2));
            }
        }
        Ok(())
    }
}

/// Each side has a bucket for each distance under 8, and then two for each doubling.
fn bucket(ahead: i32) -> i32 {
    let distance = ahead.abs();
    let own = if distance < 8 { distance } else { 2 + (distance * distance).ilog2() as i32 };
    own.min(15) + if ahead > 0 { 16 } else { 0 }
}
