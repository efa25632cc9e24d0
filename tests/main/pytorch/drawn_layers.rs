//! Layers with options that were drawn at random, built from their texts.

use layers_core::prelude::*;

use super::case::{Case, any_layer, texts};

fn max_pool<const N: usize>(layer: &MaxPool<N>, x: &[Tensor]) -> Result<(Tensor, (Tensor, Tensor))> {
    Ok((layer.call(&x[0])?, layer.with_indices(&x[0])?))
}

fn unpool<const N: usize>(layer: &MaxUnpool<N>, x: &[Tensor]) -> Result<Tensor> {
    layer.call(&(x[0].clone(), x[1].clone(), x[2].shape()))
}

fn pair(state: &[Tensor]) -> Option<(Tensor, Tensor)> {
    state.first().cloned().zip(state.get(1).cloned())
}

pub fn cases() -> Vec<Case> {
    vec![
        texts("MaxPool1d", max_pool::<1>),
        texts("MaxPool2d", max_pool::<2>),
        texts("MaxPool3d", max_pool::<3>),
        texts("MaxUnpool1d", unpool::<1>),
        texts("MaxUnpool2d", unpool::<2>),
        texts("MaxUnpool3d", unpool::<3>),
        texts("Rnn", |it: &Rnn, x| it.call(&(x[0].clone(), x[1].clone(), x.get(2).cloned()))),
        texts("Gru", |it: &Gru, x| it.call(&(x[0].clone(), x[1].clone(), x.get(2).cloned()))),
        texts("Lstm", |it: &Lstm, x| match x.get(1).filter(|it| it.dtype() == DType::I64) {
            Some(lengths) => it.call(&(x[0].clone(), lengths.clone(), pair(&x[2..]))),
            None => it.call(&(x[0].clone(), pair(&x[1..]))),
        }),
        texts("RnnCell", |it: &RnnCell, x| it.call(&(x[0].clone(), x.get(1).cloned()))),
        texts("GruCell", |it: &GruCell, x| it.call(&(x[0].clone(), x.get(1).cloned()))),
        texts("LstmCell", |it: &LstmCell, x| it.call(&(x[0].clone(), pair(&x[1..])))),
        texts("EmbeddingBag", |it: &EmbeddingBag, x| match x {
            [indices, offsets, weights] => {
                it.call(&(indices.clone(), Some(offsets.clone()), weights.clone()))
            }
            [indices, offsets] => it.call(&(indices.clone(), offsets.clone())),
            _ => it.call(&x[0]),
        }),
        texts("Bilinear", |it: &Bilinear, x| it.call(&(x[0].clone(), x[1].clone()))),
        texts("Transformer", |it: &Transformer, x| match x.get(2) {
            Some(padding) => it.call(&(Masked::new(&x[0]).key_padding_mask(padding), Masked::new(&x[1]))),
            None => it.call(&(x[0].clone(), x[1].clone())),
        }),
        any_layer(),
    ]
}

#[test]
fn match_pytorch() {
    super::compare::check("drawn_layers", &cases());
}
