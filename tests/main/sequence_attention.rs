//! Attention and Transformer layers: masks, caches and symbolic input.

use layers_core::prelude::*;

use crate::common::as_f64;
use crate::sequence_support::assert_close;

fn encoder() -> TransformerEncoder {
    seed(1);
    let layer = TransformerEncoderLayer::new(8, 2).dim_feedforward(12).dropout(0.0).is_causal(true);
    TransformerEncoder::new(layer, 2).norm(LayerNorm::new(8))
}

#[test]
fn a_wholly_masked_row_gives_zeros_and_finite_gradients() -> Result<()> {
    seed(0);
    let hidden = Tensor::from_vec(vec![true, true, true, true, false, false], [2, 3])?;
    for (is_causal, p) in [(false, 0.0), (true, 0.0), (false, 0.5), (true, 0.5)] {
        let attention = MultiheadAttention::new(4, 2).is_causal(is_causal).dropout(p);
        let model = (attention, Param::new([2, 3, 4], Init::normal(0.0, 1.0)));
        let attend = |(attention, x): &(MultiheadAttention, Param)| {
            attention.call(&Masked::new(&x.tensor()?).key_padding_mask(&hidden))
        };
        assert_eq!(as_f64(&attend(&model)?.select(0, 0)?), [0.0; 12]);
        let (loss, grads) = model.value_and_grad(|model| attend(model)?.pow(2)?.sum(..))?;
        assert!(as_f64(&loss)[0] > 0.0);
        for (path, grad) in grads.iter() {
            assert!(as_f64(grad).iter().all(|it| it.is_finite()), "{path}");
        }
    }
    Ok(())
}

#[test]
fn a_cache_gives_what_one_causal_call_does() -> Result<()> {
    let (model, x) = (encoder(), Tensor::randn([2, 7, 8])?);
    let padding = Tensor::arange(7)?.lt(Tensor::from_vec(vec![0_i64, 2], [2, 1])?)?;
    for padding in [None, Some(padding)] {
        let (mut caches, mut parts) = (Vec::<KvCache>::new(), Vec::new());
        for (start, length) in [(0, 3), (3, 1), (4, 0), (4, 3)] {
            let so_far = padding.as_ref().map(|it| it.narrow(1, 0, start + length)).transpose()?;
            let step = Masked::new(&x.narrow(1, start, length)?).key_padding_mask(so_far.as_ref());
            let (part, longer) = model.call(&(step, caches))?;
            parts.push(part);
            caches = longer;
        }
        assert_eq!(caches[1].position(), 7);
        let whole = model.call(&Masked::new(&x).key_padding_mask(padding.as_ref()))?;
        assert_close(&Tensor::cat(&parts, 1)?, &whole, 1e-5);
    }
    Ok(())
}

#[test]
fn a_cache_may_be_symbolic() -> Result<()> {
    let past = Tensor::symbolic(shape!["n", 2, "past", 4]);
    let x = Masked::new(&Tensor::symbolic(shape!["n", "t", 8]));
    let (y, caches) = encoder().call(&(x, vec![KvCache::from_tensors(&past, &past); 2]))?;
    assert_eq!(y.shape(), shape!["n", "t", 8]);
    assert_eq!(caches[0].position(), Dim::from("past") + "t");
    Ok(())
}

#[test]
fn plain_calls_infer_their_type_and_fit_in_a_sequential() -> Result<()> {
    let x = Tensor::symbolic(shape!["n", "t", 8]);
    assert_eq!(x.apply(&MultiheadAttention::new(8, 2))?.mean(1)?.shape(), shape!["n", 8]);
    let model = sequential![LayerNorm::new(8), MultiheadAttention::new(8, 4), encoder(), RmsNorm::new(8)];
    assert_eq!(x.apply(&model)?.shape(), x.shape());
    Ok(())
}
