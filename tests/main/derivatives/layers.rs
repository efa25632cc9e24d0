//! The second derivative of every layer, by its inputs and by its weights.

use layers_core::prelude::*;

use super::case::{cell, check, function, layer};

const ROWS: &[usize] = &[2, 4, 6];
const IMAGES: &[usize] = &[2, 4, 6, 5];
const VOLUMES: &[usize] = &[2, 2, 3, 4, 3];

#[test]
fn of_activations() {
    check(&[
        layer(Identity, ROWS),
        layer(Relu, ROWS),
        layer(Relu6, ROWS),
        layer(LeakyRelu, ROWS),
        layer(PRelu::new(4), ROWS),
        layer(Elu, ROWS),
        layer(Selu, ROWS),
        layer(Gelu, ROWS),
        layer(Gelu.approximate("tanh"), ROWS),
        layer(Silu, ROWS),
        layer(Mish, ROWS),
        layer(Sigmoid, ROWS),
        layer(LogSigmoid, ROWS),
        layer(Tanh, ROWS),
        layer(Softsign, ROWS),
        layer(Softplus.beta(2.0).threshold(1.0), ROWS),
        layer(Hardsigmoid, ROWS),
        layer(Hardswish, ROWS),
        layer(Hardtanh, ROWS),
        layer(Softmax::new(1), ROWS),
        layer(LogSoftmax::new(-1), ROWS),
        layer(Glu::new(1), ROWS),
        layer(Dropout::new(0.3), ROWS),
        layer(Dropout2d::new(0.3), IMAGES),
    ]);
}

#[test]
fn of_convolutions() {
    check(&[
        layer(Linear::new(6, 3), ROWS),
        layer(Conv1d::new(4, 6, 3).stride(2).padding(3).dilation(2).groups(2), ROWS),
        layer(Conv1d::new(4, 3, 4).padding("same").padding_mode("circular"), ROWS),
        layer(Conv2d::new(4, 3, 3), IMAGES),
        layer(Conv2d::new(4, 3, 1).stride(3).bias(false), IMAGES),
        layer(Conv2d::new(4, 3, [2, 3]).stride([3, 1]).padding([0, 2]).dilation([1, 2]), IMAGES),
        layer(Conv2d::new(4, 2, 2).stride(2).padding(3), IMAGES),
        layer(Conv2d::new(4, 6, 3).padding(1).groups(2).padding_mode("reflect"), IMAGES),
        layer(Conv2d::new(4, 4, 3).stride(2).padding(1).groups(4), IMAGES),
        layer(Conv2d::new(4, 8, 2).groups(4), IMAGES),
        // Wide enough for Winograd's method.
        layer(Conv2d::new(32, 32, 3).padding(1), &[1, 32, 8, 8]),
        layer(
            Conv3d::new(2, 2, 2).stride([1, 2, 3]).padding([1, 0, 1]).dilation([2, 1, 1]).groups(2),
            VOLUMES,
        ),
        layer(
            ConvTranspose1d::new(4, 6, 3).stride(3).padding(2).output_padding(2).groups(2).dilation(2),
            ROWS,
        ),
        layer(ConvTranspose1d::new(4, 3, 2).padding(1).output_padding(2).dilation(3), ROWS),
        layer(ConvTranspose2d::new(4, 3, 3).stride(2).padding(1).output_padding(1), IMAGES),
        layer(ConvTranspose2d::new(4, 4, [1, 2]).stride([2, 3]).groups(4), IMAGES),
        layer(ConvTranspose3d::new(2, 3, 2).stride(2).padding([0, 1, 0]), VOLUMES),
        layer(
            sequential![
                Conv2d::new(4, 3, 3),
                BatchNorm2d::new(3),
                Relu,
                MaxPool2d::new(2),
                Flatten,
                Linear::new(6, 2)
            ],
            IMAGES,
        ),
    ]);
}

#[test]
fn of_norms() {
    check(&[
        layer(BatchNorm1d::new(4), &[5, 4]),
        layer(BatchNorm1d::new(4), ROWS).eval(),
        layer(BatchNorm2d::new(4), IMAGES),
        layer(BatchNorm2d::new(4), IMAGES).eval(),
        layer(BatchNorm2d::new(4).affine(false).track_running_stats(false), IMAGES).eval(),
        layer(BatchNorm3d::new(2), VOLUMES),
        layer(BatchNorm3d::new(2), VOLUMES).eval(),
        layer(InstanceNorm1d::new(4), ROWS),
        layer(InstanceNorm2d::new(4).affine(true).track_running_stats(true), IMAGES),
        layer(InstanceNorm2d::new(4).affine(true).track_running_stats(true), IMAGES).eval(),
        layer(InstanceNorm3d::new(2), VOLUMES).eval(),
        layer(GroupNorm::new(2, 4), IMAGES),
        layer(LayerNorm::new(6), ROWS),
        layer(LayerNorm::new([4, 6]).bias(false), ROWS),
        layer(RmsNorm::new(6).eps(1e-5), ROWS),
    ]);
}

#[test]
fn of_pooling_and_resizing() {
    check(&[
        layer(MaxPool1d::new(3).stride(2).padding(1).dilation(2).ceil_mode(true), ROWS),
        layer(MaxPool2d::new(2), IMAGES),
        layer(MaxPool2d::new(3).stride(2).padding(1), IMAGES),
        layer(AvgPool1d::new(3).stride(2).padding(1).ceil_mode(true).count_include_pad(false), ROWS),
        layer(AvgPool2d::new(2), IMAGES),
        layer(AvgPool2d::new(3).stride(2).padding(1).ceil_mode(true).divisor_override(5), IMAGES),
        layer(AdaptiveAvgPool1d::new(4), ROWS),
        layer(AdaptiveAvgPool2d::new([4, 3]), IMAGES),
        layer(AdaptiveAvgPool2d::new(1), IMAGES),
        layer(AdaptiveMaxPool1d::new(4), ROWS),
        layer(AdaptiveMaxPool2d::new([4, 3]), IMAGES),
        layer(AdaptiveMaxPool2d::new(1), IMAGES),
        layer(Upsample::scale_factor(2.0), IMAGES),
        layer(Upsample::size([7, 3]).mode("nearest-exact"), IMAGES),
        layer(Upsample::scale_factor(1.7).mode("bilinear"), IMAGES),
        layer(Upsample::size([7, 4]).mode("bicubic").align_corners(true), IMAGES),
        layer(Upsample::size([4, 2, 5]).mode("trilinear"), VOLUMES),
        layer(PixelShuffle::new(2), IMAGES),
        layer(PixelUnshuffle::new(2), ROWS),
        layer(sequential![Permute::new([0, 2, 1]), Flatten, Unflatten::new(1, [2, -1])], ROWS),
        layer(sequential![ZeroPad1d::new(2), ConstantPad1d::new([0, 2], 3.5)], ROWS),
        layer(sequential![ZeroPad2d::new([1, 0, 2, 1]), ConstantPad2d::new(1, 0.5)], IMAGES),
        layer(
            sequential![ReflectionPad1d::new([4, 1]), ReplicationPad1d::new(2), CircularPad1d::new(3)],
            ROWS,
        ),
        layer(sequential![ReflectionPad2d::new(1), ReplicationPad2d::new(1), CircularPad2d::new(1)], IMAGES),
    ]);
}

fn attend(x: &[Tensor], options: AttentionOptions<'_>) -> Result<Tensor> {
    x[0].scaled_dot_product_attention(&x[1], &x[2], options)
}

/// The second of two sequences of four ends in padding.
fn padded(x: &Tensor) -> Result<Masked> {
    Ok(Masked::new(x).key_padding_mask(&Tensor::arange(8)?.reshape([2, 4])?.ge(6)?))
}

#[test]
fn of_attention() {
    const HEADS: &[usize] = &[2, 2, 3, 4];
    let attention = || MultiheadAttention::new(6, 2);
    let encoder = || TransformerEncoderLayer::new(6, 2).dim_feedforward(5);
    let decoder = || TransformerDecoderLayer::new(6, 2).dim_feedforward(5).is_causal(true);
    check(&[
        function(&[HEADS; 3], |x| attend(x, AttentionOptions::new())),
        function(&[HEADS; 3], |x| attend(x, AttentionOptions::new().is_causal(true).scale(0.3))),
        function(&[HEADS, HEADS, HEADS, &[3, 3]], |x| attend(x, AttentionOptions::new().attn_mask(&x[3]))),
        // The first query sees no key.
        function(&[HEADS; 3], |x| {
            attend(x, AttentionOptions::new().attn_mask(&Tensor::arange(9)?.reshape([3, 3])?.ge(4)?))
        }),
        function(&[&[2, 4, 3, 4], HEADS, HEADS], |x| attend(x, AttentionOptions::new().enable_gqa(true))),
        layer(RotaryEmbedding::new(6), ROWS),
        layer(RotaryEmbedding::new(6).interleaved(true), ROWS),
        layer(attention(), ROWS),
        layer(attention().dropout(0.3), ROWS),
        layer(attention().is_causal(true).add_bias_kv(true).add_zero_attn(true), ROWS),
        cell(attention(), &[ROWS], |it, x| it.call(&padded(&x[0])?)),
        cell(attention().kdim(3).vdim(5), &[ROWS, &[2, 4, 3], &[2, 4, 5]], |it, x| {
            it.call(&(x[0].clone(), padded(&x[1])?, x[2].clone()))
        }),
        cell(attention().is_causal(true), &[ROWS, &[2, 1, 6]], |it, x| {
            let (_, cache) = it.call(&(Masked::new(&x[0]), KvCache::default()))?;
            Ok(it.call(&(Masked::new(&x[1]), cache))?.0)
        }),
        cell(encoder(), &[ROWS], |it, x| it.call(&padded(&x[0])?)),
        layer(TransformerEncoder::new(encoder().norm_first(true).activation(Gelu), 2), ROWS).eval(),
        cell(decoder(), &[ROWS, &[2, 3, 6]], |it, x| it.call(&(x[0].clone(), x[1].clone()))),
        cell(TransformerDecoder::new(decoder(), 2), &[ROWS; 2], |it, x| {
            it.call(&(x[0].clone(), x[1].clone()))
        })
        .eval(),
    ]);
}

#[test]
fn of_recurrent_layers_and_embeddings() {
    const STATE: &[usize] = &[1, 2, 3];
    check(&[
        layer(Rnn::new(6, 3).num_layers(2).bidirectional(true), ROWS),
        layer(Rnn::new(6, 3).nonlinearity("relu"), ROWS),
        layer(Gru::new(6, 3).num_layers(2).bidirectional(true).dropout(0.3), ROWS),
        layer(Lstm::new(6, 3).num_layers(2).bidirectional(true).bias(false), ROWS),
        cell(Gru::new(6, 3), &[ROWS, STATE], |it, x| Ok(it.call(&(x[0].clone(), Some(x[1].clone())))?.1)),
        cell(Lstm::new(6, 3), &[ROWS, STATE, STATE], |it, x| {
            let (_, (hidden, memory)) = it.call(&(x[0].clone(), Some((x[1].clone(), x[2].clone()))))?;
            hidden + memory
        }),
        cell(Embedding::new(5, 3).padding_idx(2), &[&[4, 3]], |it, x| {
            it.call(&Tensor::from_vec(vec![4_i64, 0, 4, 1], [4])?)? * &x[0]
        }),
    ]);
}
