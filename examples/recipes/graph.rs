//! A graph convolutional network that finds four communities from a few labelled nodes, with features that are mostly noise.
//!
//! `cargo run --release --example graph` writes `graph.png`: the edges, with the nodes in a random order and then sorted by
//! their predicted community.

use layers_core::data::write_image;
use layers_core::prelude::*;

const NODES: usize = 2000;
const LABELLED: usize = 200;

/// Edges in both directions and from each node to itself, with weights that keep sums of neighbours at one scale.
#[derive(Tensors)]
pub(crate) struct Graph {
    from: Tensor,
    to: Tensor,
    weights: Tensor,
}

impl Graph {
    pub(crate) fn new(a: &Tensor, b: &Tensor, nodes: usize) -> Result<Self> {
        let all = Tensor::arange(nodes)?;
        let (from, to) = (Tensor::cat(&[a, b, &all], 0)?, Tensor::cat(&[b, a, &all], 0)?);
        let degrees = to.bincount(None, nodes)?;
        let weights =
            (degrees.index_select(0, &from)? * degrees.index_select(0, &to))?.rsqrt()?.unsqueeze(1)?;
        Ok(Self { from, to, weights })
    }

    /// For each node, the weighted sum of its neighbours' rows.
    fn spread(&self, x: &Tensor) -> Result<Tensor> {
        x.zeros_like()?.index_add(
            0,
            &self.to,
            &(x.index_select(0, &self.from)? * self.weights.to_dtype(x.dtype()))?,
        )
    }
}

#[derive(Cell)]
pub(crate) struct Gcn {
    pub(crate) first: Linear,
    pub(crate) second: Linear,
}

impl Gcn {
    pub(crate) fn logits(&self, graph: &Graph, x: &Tensor) -> Result<Tensor> {
        graph.spread(&graph.spread(&x.apply(&self.first)?)?.relu()?.apply(&self.second)?)
    }
}

fn main() -> Result<()> {
    seed(0);
    // Four edges in five stay within a community.
    let (community, a) = (Tensor::randint(0, 4, [NODES])?, Tensor::arange(NODES)?.repeat([6])?);
    let odds = ((community.unsqueeze(1)?.eq(&community)? * 11.0)? + 1)?;
    let b = odds.multinomial(6, false)?.t()?.flatten(0, 1)?;
    let graph = Graph::new(&a, &b, NODES)?;
    let features = (Tensor::randn([NODES, 16])? + community.one_hot(16))?;

    let mut model = Gcn { first: Linear::new(16, 64), second: Linear::new(64, 4) };
    let (known, mut optimizer) =
        (community.masked_fill(&Tensor::arange(NODES)?.ge(LABELLED)?, -100)?, AdamW::new(1e-2));
    for _ in 0..100 {
        optimizer.step_with(&mut model, |model| cross_entropy(&model.logits(&graph, &features)?, &known))?;
    }
    let logits = model.logits(&graph, &features)?;

    let picture = |places: &Tensor| {
        let pixel = |nodes: &Tensor| places.index_select(0, nodes)?.floor_divide(NODES / 125);
        let counts = ((pixel(&graph.from)? * 125)? + pixel(&graph.to))?.bincount(None, 125 * 125)?;
        (1.0 - (counts / 8)?.clamp_max(1)?)?.reshape([125, 125])?.pad([0, 4], 1.0)
    };
    let sorted = logits.argmax(1)?.argsort(0, false)?.argsort(0, false)?;
    write_image(&Tensor::cat(&[picture(&Tensor::arange(NODES)?)?, picture(&sorted)?], 1)?, "graph.png")?;

    let score = accuracy(&logits, &community.masked_fill(&known.ge(0)?, -100)?)?.item::<f64>()?;
    println!("accuracy on the unlabelled nodes: {score:.3}");
    if score >= 0.9 { Ok(()) } else { Err(Error::other("that is below 0.9")) }
}
