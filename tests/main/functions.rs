//! Convolution, norms and embedding as methods of `Tensor`. The layers call them, so the layers' cases in
//! `pytorch` check their numbers. Here the weights are computed, or wrong.

use layers_core::prelude::*;

use crate::common::{assert_fails, values};
use crate::onnx_support::export_with_runs;
use crate::sequence_support::assert_close;

#[test]
fn convolution_matches_a_naive_sum() -> Result<()> {
    seed(0);
    let (x, weight, bias) = (Tensor::randn([2, 5, 6])?, Tensor::randn([2, 1, 2, 3])?, Tensor::randn([2])?);
    let (input, filters, shifts) = (values(&x), values(&weight), values(&bias));
    let element = |at: usize| {
        let (channel, row, column) = (at / 8, at / 4 % 2, at % 4);
        let term = |k: usize| {
            filters[channel * 6 + k] * input[channel * 30 + (row * 2 + k / 3 * 2) * 6 + column + k % 3]
        };
        shifts[channel] + (0..6).map(term).sum::<f32>()
    };
    let expected = Tensor::from_vec((0..16).map(element).collect(), [2, 2, 4])?;
    let options = ConvOptions::new().stride([2, 1]).dilation((2, 1)).groups(2);
    assert_close(&x.conv2d(&weight, Some(&bias), options)?, &expected, 1e-5);

    let deep = ConvOptions::new().stride([1, 2, 1]).dilation([1, 2, 1]).groups(2);
    assert_close(
        &x.unsqueeze(1)?.conv3d(&weight.unsqueeze(2)?, Some(&bias), deep)?.squeeze(1)?,
        &expected,
        1e-5,
    );

    let (signal, taps) = (Tensor::from_vec(vec![1_f32, 2.0, 4.0], [1, 3])?, Tensor::ones([1, 1, 2])?);
    let wrapped = ConvOptions::new().padding("same").padding_mode("circular");
    assert_eq!(values(&signal.conv1d(&taps, None, wrapped)?), [3.0, 6.0, 5.0]);
    Ok(())
}

/// A convolution whose filters are standardised at each call, then pooled by a layer that is no field.
#[derive(Cell)]
struct Standardised {
    conv: Conv2d,
}

impl Forward for Standardised {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let weight = self.conv.weight().tensor()?;
        let weight = weight.layer_norm(&weight.shape()[1..], None, None, 1e-5)?;
        x.conv2d(&weight, None, self.conv.options())?.apply(&AvgPool2d::new(2))
    }
}

#[test]
fn a_computed_weight_trains_runs_on_symbols_and_exports() -> Result<()> {
    seed(0);
    let mut model = Standardised { conv: Conv2d::new(2, 3, 3).padding("same").bias(false) };
    let (x, any) = (Tensor::randn([1, 2, 4, 4])?, Tensor::symbolic(shape!["n", 2, "h", 4]));
    model.check_gradients(&x)?;
    assert_eq!(model.call(&any)?.shape(), shape!["n", 3, Dim::from("h") / 2, 2]);
    assert_eq!(model.summary(&any)?.parameter_count(), 54);
    model.eval();
    export_with_runs("standardised", &model, &any, &[x, Tensor::randn([2, 2, 7, 4])?], &OnnxOptions::new())
}

#[test]
fn a_norm_takes_a_bias_without_a_weight() -> Result<()> {
    let (x, bias) = (Tensor::from_vec(vec![1_f32, 5.0], [1, 2])?, Tensor::full([2], 10.0)?);
    assert_eq!(values(&x.layer_norm([2], None, Some(&bias), 0.0)?), [9.0, 11.0]);
    assert_close(&x.rms_norm([1, 2], None, 3.0)?, &(&x / 4)?, 1e-6);
    Ok(())
}

#[test]
fn a_wrong_weight_is_an_error() -> Result<()> {
    let (x, ones) = (Tensor::ones([1, 2, 4, 4])?, |sizes: &[usize]| Tensor::ones(sizes));
    for options in [ConvOptions::new(), ConvOptions::new().padding("same")] {
        let conv =
            |weight: &[usize], bias: &[usize]| x.conv2d(&ones(weight)?, Some(&ones(bias)?), options.clone());
        assert_fails(conv(&[], &[1]), &["weight of 4 axes"]);
        assert_fails(conv(&[1, 2, 1, 1, 1], &[1]), &["weight of 4 axes"]);
        assert_fails(conv(&[1, 3, 1, 1], &[1]), &["3 channels"]);
        assert_fails(conv(&[1, 2, 0, 1], &[1]), &["kernel_size"]);
        assert_fails(conv(&[1, 2, 1, 1], &[2]), &["bias of [1]"]);
    }
    for groups in [0, 2, usize::MAX] {
        assert_fails(x.conv2d(&ones(&[1, 1, 1, 1])?, None, ConvOptions::new().groups(groups)), &["groups"]);
    }
    assert_fails(x.layer_norm([4, 4], None, Some(&ones(&[2, 8])?), 0.1), &["bias of [4, 4]", "[2, 8]"]);
    assert_fails(x.rms_norm([4], Some(&ones(&[1])?), 0.1), &["weight of [4]"]);
    assert_fails(x.layer_norm([-1], None, None, 0.1), &["ends in [-1]"]);
    assert_fails(Tensor::arange(2)?.layer_norm([2], None, None, 0.1), &["i64"]);
    assert_fails(Tensor::arange(2)?.embedding(&ones(&[2])?, None), &["[rows, width]"]);
    assert_fails(Tensor::arange(2)?.embedding(&ones(&[2, 1])?, Some(2)), &["padding_idx"]);
    Ok(())
}
