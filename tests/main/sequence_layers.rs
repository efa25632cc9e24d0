//! Sequence layers as cells: initial weights, saving, dropout, and what they say to bad options and inputs.

use layers_core::prelude::*;

use crate::common::as_f64;

fn error_of<T>(result: Result<T>) -> String {
    result.err().expect("an error").to_string()
}

#[test]
fn weights_start_as_in_pytorch() -> Result<()> {
    seed(0);
    let model = (MultiheadAttention::new(32, 4), MultiheadAttention::new(32, 4).kdim(64), Gru::new(32, 25));
    let weights = model.state_dict()?;
    for (path, bound) in [
        ("0.in_proj_weight", (6_f64 / 128.0).sqrt()),
        ("0.in_proj_bias", 0.0),
        ("0.out_proj.weight", 32_f64.sqrt().recip()),
        ("0.out_proj.bias", 0.0),
        ("1.k_proj_weight", 0.25),
        ("2.weight_ih_l0", 0.2),
    ] {
        let largest = weights[path].abs()?.max(..)?.item::<f64>()?;
        assert!((0.98 * bound..=1.000_001 * bound).contains(&largest), "{path} reaches {largest}");
    }
    let table = as_f64(&Embedding::new(3, 1000).padding_idx(-2).weight().tensor()?);
    let squares: Vec<f64> = table.chunks(1000).map(|row| row.iter().map(|it| it * it).sum()).collect();
    assert!(squares[1] == 0.0 && [squares[0], squares[2]].iter().all(|it| (850.0..1150.0).contains(it)));
    Ok(())
}

#[test]
fn a_saved_model_goes_on_with_the_same_dropout() -> Result<()> {
    seed(0);
    let layer = TransformerEncoderLayer::new(8, 2).dim_feedforward(4).activation(Gelu).is_causal(true);
    let model = sequential![
        Embedding::new(5, 4).padding_idx(0),
        Lstm::new(4, 4).num_layers(2).bidirectional(true).dropout(0.5),
        Rnn::new(8, 8).nonlinearity("relu"),
        RotaryEmbedding::new(4).interleaved(true),
        TransformerEncoder::new(layer, 2).norm(RmsNorm::new(8)),
    ];
    let (tokens, folder) = (Tensor::arange(5)?.unsqueeze(0)?, tempfile::tempdir()?);
    let first = as_f64(&tokens.apply(&model)?);
    model.save(folder.path().join("model.safetensors"))?;
    let mut loaded = load_any(folder.path().join("model.safetensors"))?;
    loaded.train();
    let second = as_f64(&tokens.apply(&model)?);
    assert_ne!(first, second);
    assert_eq!(as_f64(&tokens.apply(&loaded)?), second);
    Ok(())
}

#[test]
fn dropout_acts_on_the_attention_weights() -> Result<()> {
    seed(0);
    let (x, dropout) = (Tensor::zeros([4, 4])?, Dropout::new(0.5));
    let weights =
        x.scaled_dot_product_attention(&x, &Tensor::eye(4)?, AttentionOptions::new().dropout(&dropout))?;
    let mut distinct = as_f64(&weights);
    distinct.sort_by(f64::total_cmp);
    distinct.dedup();
    assert_eq!(distinct, [0.0, 0.5]);
    Ok(())
}

#[test]
fn absurd_options_are_errors() -> Result<()> {
    let encoder = || TransformerEncoderLayer::new(4, 2).dim_feedforward(4);
    let mut layers: Vec<Box<dyn Forward>> = Vec::new();
    for size in [0, 1 << 40, 1 << 62, usize::MAX] {
        layers.extend::<[Box<dyn Forward>; 15]>([
            Box::new(LayerNorm::new(size)),
            Box::new(LayerNorm::new([size, size]).elementwise_affine(false)),
            Box::new(RmsNorm::new([size, 4])),
            Box::new(MultiheadAttention::new(size, 1).add_bias_kv(true)),
            Box::new(MultiheadAttention::new(4, size)),
            Box::new(MultiheadAttention::new(4, 2).kdim(size)),
            Box::new(RotaryEmbedding::new(size)),
            Box::new(TransformerEncoderLayer::new(size, size)),
            Box::new(TransformerEncoder::new(encoder(), size)),
            Box::new(Rnn::new(size, 4)),
            Box::new(Gru::new(4, size)),
            Box::new(Lstm::new(4, size).bidirectional(true).num_layers(2)),
            Box::new(Lstm::new(4, 4).num_layers(size)),
            Box::new(LayerNorm::new(Vec::new())),
            Box::new(Rnn::new(4, 4).nonlinearity("gelu")),
        ]);
    }
    for number in [-1.0, f64::NAN, f64::NEG_INFINITY] {
        layers.extend::<[Box<dyn Forward>; 6]>([
            Box::new(LayerNorm::new(4).eps(number)),
            Box::new(RmsNorm::new(4).eps(number)),
            Box::new(MultiheadAttention::new(4, 2).dropout(number)),
            Box::new(RotaryEmbedding::new(4).base(number)),
            Box::new(encoder().layer_norm_eps(number)),
            Box::new(Gru::new(4, 4).num_layers(2).dropout(number)),
        ]);
    }
    let x = Tensor::ones([2, 3, 4])?;
    for layer in layers {
        assert!(x.apply(&layer).is_err(), "{layer:?}");
    }
    for (rows, padding) in [(0, 0), (3, 3), (3, -4), (3, isize::MIN), (usize::MAX, -1), (1 << 50, 0)] {
        assert!(Tensor::arange(1)?.apply(&Embedding::new(rows, 4).padding_idx(padding)).is_err());
    }
    for start in [Dim::from(-1), Dim::from(1_usize << 50), Dim::from(usize::MAX)] {
        assert!(RotaryEmbedding::new(4).call(&(x.clone(), start)).is_err());
    }
    Ok(())
}

#[test]
fn inputs_of_any_shape_and_type_give_a_result_or_an_error_with_or_without_data() -> Result<()> {
    let layers: [Box<dyn Forward>; 6] = [
        Box::new(LayerNorm::new([1, 4])),
        Box::new(Embedding::new(2, 3).padding_idx(0)),
        Box::new(MultiheadAttention::new(4, 2).is_causal(true).add_zero_attn(true)),
        Box::new(TransformerEncoderLayer::new(4, 2).dim_feedforward(0).is_causal(true)),
        Box::new(RotaryEmbedding::new(2)),
        Box::new(Lstm::new(4, 2).bidirectional(true)),
    ];
    let shapes: [&[usize]; 10] =
        [&[], &[4], &[0], &[0, 4], &[1, 4], &[0, 1, 4], &[2, 0, 4], &[2, 1, 4], &[2, 3, 0], &[1, 2, 1, 4]];
    for (layer, shape) in layers.iter().flat_map(|layer| shapes.map(|shape| (layer, shape))) {
        for dtype in [DType::F32, DType::F64, DType::I64, DType::Bool] {
            let shape_from = |x: Tensor| x.to_dtype(dtype)?.apply(layer).map(|y| y.shape());
            let (real, symbolic) = (shape_from(Tensor::ones(shape)?), shape_from(Tensor::symbolic(shape)));
            assert_eq!(real.ok(), symbolic.ok(), "{layer:?} on {shape:?} {dtype}");
        }
    }
    Ok(())
}

#[test]
fn errors_say_what_was_expected() -> Result<()> {
    let (x, attention) = (Tensor::ones([2, 3, 4])?, MultiheadAttention::new(4, 2));
    let stack = TransformerEncoder::new(TransformerEncoderLayer::new(4, 2), 2);
    let (_, cache) = attention.call(&(Masked::new(&x), KvCache::new()))?;
    for (message, expected) in [
        (
            error_of(x.apply(&MultiheadAttention::new(6, 2))),
            "expects a query of [2, 3, 6], but it is [2, 3, 4]",
        ),
        (
            error_of(stack.call(&Masked::new(&x).key_padding_mask(&Tensor::ones([3, 2])?))),
            "layers.0.self_attn: MultiheadAttention(embed_dim=4, num_heads=2, kdim=4, vdim=4, is_causal=false, dropout=0.1) \
             expects a key_padding_mask of [batch, keys] = [2, 3], but it is [3, 2]",
        ),
        (
            error_of(attention.call(&Masked::new(&x).attn_mask(&Tensor::eye(3)?.to_dtype(DType::I64)?))),
            "expects a mask of bool or floats, but got i64",
        ),
        (
            error_of(attention.call(&(Masked::new(&x.narrow(0, 0, 1)?), cache.clone()))),
            "the cache does not fit",
        ),
        (error_of(stack.call(&(Masked::new(&x), vec![cache]))), "one for each layer, but got 1"),
        (
            error_of(Gru::new(4, 5).call(&(x.clone(), Some(Tensor::ones([2, 5])?)))),
            "= [1, 2, 5], but it is [2, 5]",
        ),
        (error_of(Tensor::arange(4)?.apply(&Embedding::new(3, 2))), "index 3 at position 3"),
    ] {
        assert!(message.contains(expected), "{message}");
    }
    Ok(())
}

#[test]
fn setting_dropout_keeps_evaluation_mode() -> Result<()> {
    fn evaluating<M: Module>(mut layer: M) -> M {
        layer.eval();
        layer
    }
    let model = sequential![
        evaluating(MultiheadAttention::new(4, 2)).dropout(0.5),
        evaluating(TransformerEncoderLayer::new(4, 2)).dropout(0.5),
        evaluating(Lstm::new(4, 4).num_layers(2)).dropout(0.5),
    ];
    assert!(!model.is_training());
    let x = Tensor::randn([2, 3, 4])?;
    assert_eq!(as_f64(&model.call(&x)?), as_f64(&model.call(&x)?));
    Ok(())
}
