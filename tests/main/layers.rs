//! What PyTorch's fixtures cannot show: errors, randomness, tying, printing and known pitfalls.

use layers_core::prelude::*;

fn floats(values: &[f32]) -> Tensor {
    Tensor::from_vec(values.to_vec(), [values.len()]).unwrap()
}

fn labels(values: &[i64]) -> Tensor {
    Tensor::from_vec(values.to_vec(), [values.len()]).unwrap()
}

#[track_caller]
fn fails<T>(result: Result<T>, kind: ErrorKind, parts: &[&str]) {
    let Err(error) = result else { panic!("expected an error about {parts:?}") };
    assert!(parts.iter().all(|part| error.to_string().contains(part)), "{error}");
    assert_eq!(error.kind(), kind, "{error}");
}

/// The value of `function`, and its gradient.
fn at(x: &Tensor, function: impl Fn(&Tensor) -> Result<Tensor>) -> Result<(f32, Vec<f32>)> {
    let (value, gradients) = Param::from_tensor(x)?.value_and_grad(|x| function(&x.tensor()?))?;
    Ok((value.item()?, gradients[""].to_vec()?))
}

#[test]
fn gradients_match_finite_differences() -> Result<()> {
    seed(0);
    let softmax = sequential![Linear::new(5, 4), Softmax::new(-1), Linear::new(4, 3)];
    softmax.check_gradients(&Tensor::randn([3, 5])?)?;
    sequential![Permute::new([1, 0]), softmax].check_gradients(&Tensor::randn([5, 3])?)?;
    sequential![Permute::new([1, 0]), Softmax::new(-1)].check_gradients(&Tensor::randn([5, 3])?)?;
    Conv2d::new(2, 3, 3).stride(2).padding(1).check_gradients(&Tensor::randn([2, 2, 8, 7])?)?;
    Conv1d::new(2, 3, 3).check_gradients(&Tensor::randn([2, 2, 7])?)?;
    let upsampled_and_direct = Lambda::new(|x: &Tensor| {
        x.interpolate([6, 8], "nearest", false)?.sin()?.apply(&AvgPool2d::new(2))? * x
    });
    upsampled_and_direct.check_gradients(&Tensor::randn([2, 2, 3, 4])?)
}

#[test]
fn padded_max_pool_sends_gradients_to_the_largest() -> Result<()> {
    let x = Tensor::arange(16)?.to_dtype(DType::F32)?.reshape([1, 1, 4, 4])?;
    let (_, gradient) = at(&x, |x| x.apply(&MaxPool2d::new(3).stride(2).padding(1))?.sum(..))?;
    assert_eq!(gradient, (0..16).map(|i| f32::from([5, 7, 13, 15].contains(&i))).collect::<Vec<_>>());
    Ok(())
}

#[test]
fn extreme_logits_give_a_finite_loss() -> Result<()> {
    let loss = |x: &Tensor| binary_cross_entropy_with_logits(x, &floats(&[0.0, 1.0]));
    assert_eq!(at(&floats(&[100.0, -100.0]), loss)?, (100.0, vec![0.5, -0.5]));
    Ok(())
}

#[test]
fn a_detached_branch_is_named() -> Result<()> {
    let (model, x) = (sequential![body: Linear::new(2, 2), head: Linear::new(2, 1)], Tensor::ones([3, 2])?);
    let result = model.value_and_grad(|model| model["head"].call(&model["body"].call(&x)?.detach())?.sum(..));
    fails(result, ErrorKind::Gradient, &["`body.weight`, `body.bias`,"]);
    Ok(())
}

#[test]
fn flatten_keeps_any_batch() -> Result<()> {
    assert_eq!(Flatten.call(&Tensor::symbolic(shape!["batch", 1, 8, 16]))?.shape(), shape!["batch", 128]);
    for batch in [0, 1, 10] {
        assert_eq!(Flatten.call(&Tensor::zeros([batch, 1, 8, 16])?)?.sizes()?, [batch, 128]);
    }
    Ok(())
}

#[test]
fn a_wrong_shape_is_named() -> Result<()> {
    let (image, rows) = (Tensor::zeros([2, 3, 4, 4])?, Tensor::zeros([2, 3])?);
    let shape = |result: Result<Tensor>, parts: &[&str]| fails(result, ErrorKind::Shape, parts);
    shape(Conv2d::new(1, 8, 3).call(&image), &["Conv2d(", "1 channels", "[2, 3, 4, 4]"]);
    shape(Conv2d::new(3, 8, 5).call(&image), &["window of 5", "axis 2"]);
    shape(Conv1d::new(3, 8, 1).call(&image), &["[batch, channels, length]"]);
    shape(GroupNorm::new(2, 4).call(&image), &["4 channels", "[2, 3, 4, 4]"]);
    shape(BatchNorm1d::new(3).call(&rows.narrow(0, 0, 1)?), &["more than one value", "eval"]);
    shape(PixelShuffle::new(2).call(&image), &["2 * 2 channels"]);
    shape(ReflectionPad2d::new(4).call(&image), &["shorter than the axis"]);
    shape(mse_loss(&rows, &floats(&[0.0; 3])), &["[2, 3]", "[3]"]);
    shape(cross_entropy(&rows, &labels(&[0; 3])), &["[2, 3]", "[3]"]);
    shape(
        rows.masked_fill(&image.select(-1, 0)?.narrow(2, 0, 1)?.transpose(1, 2)?.gt(0)?, 0),
        &["broadcast"],
    );
    shape(rows.topk(4, 1).map(|it| it.0), &["4 elements", "[2, 3]"]);
    Ok(())
}

#[test]
fn an_index_out_of_range_is_named_even_if_the_output_is_empty() -> Result<()> {
    let (rows, empty) = (Tensor::zeros([2, 3])?, Tensor::zeros([3, 0])?);
    let value = |result: Result<Tensor>, part: &str| fails(result, ErrorKind::Value, &[part, "0..3"]);
    value(cross_entropy(&rows, &labels(&[0, 3])), "label 3 at position 1");
    value(cross_entropy(&rows, &labels(&[-100, -1])), "label -1 at position 1");
    value(nll_loss(&rows, &labels(&[7, 0])), "label 7");
    value(CrossEntropyLoss::new().ignore_index(0).call(&(rows.clone(), labels(&[0, -100]))), "label -100");
    value(empty.index_select(0, &labels(&[3])), "index 3");
    value(rows.gather(1, &labels(&[i64::MIN]).unsqueeze(0)?), "index -9223372036854775808");
    value(rows.scatter(1, &labels(&[3]).unsqueeze(0)?, 1.0), "index 3");
    value(labels(&[3]).one_hot(3), "index 3");
    Ok(())
}

#[test]
fn a_bad_option_is_named() -> Result<()> {
    let x = Tensor::zeros([2, 4, 4, 4])?;
    let value = |layer: &dyn Forward, parts: &[&str]| fails(layer.call(&x), ErrorKind::Value, parts);
    value(&Conv2d::new(4, 4, 3).stride(0), &["stride from 1"]);
    value(&Conv2d::new(4, 4, 3).groups(3), &["groups is 3"]);
    value(&Conv2d::new(4, 4, 3).padding("sane"), &["\"sane\" for padding", "\"same\", \"valid\""]);
    value(&Conv2d::new(4, 4, 3).padding("same").stride(2), &["stride of 1"]);
    value(&Conv2d::new(4, 4, 3).padding_mode("wrap"), &["\"wrap\" for padding_mode", "\"circular\""]);
    value(&ConvTranspose2d::new(4, 4, 3).output_padding(1), &["output_padding"]);
    value(&MaxPool2d::new(2).padding(2), &["half its kernel_size"]);
    value(&Upsample::scale_factor(f64::NAN), &["scale_factor above 0"]);
    value(&Upsample::scale_factor(2.0).align_corners(true), &["align_corners in the mode \"nearest\""]);
    value(&Gelu.approximate("fast"), &["\"none\", \"tanh\""]);
    value(&Dropout::new(1.5), &["from 0 to 1"]);
    value(&GroupNorm::new(3, 4), &["num_groups is 3"]);
    let pair = (x.clone(), x.clone());
    fails(
        MseLoss::new().reduction("avg").call(&pair),
        ErrorKind::Value,
        &["\"avg\" for reduction", "\"mean\""],
    );
    fails(binary_cross_entropy(&(&x + 2)?, &x), ErrorKind::Value, &["from 0 to 1", "with_logits"]);
    fails(
        labels(&[1]).masked_fill(&Tensor::scalar(true), f64::NEG_INFINITY),
        ErrorKind::Value,
        &["-inf as i64"],
    );
    Ok(())
}

#[test]
fn a_weight_can_be_tied_if_it_fits() -> Result<()> {
    let (first, mut second) = (Linear::new(3, 3).bias(false), Linear::new(3, 3).bias(false));
    fails(second.set_weight(Param::new([3, 4], Init::zeros())), ErrorKind::Shape, &["[3, 3]", "[3, 4]"]);
    fails(second.set_bias(Param::new([3], Init::zeros())), ErrorKind::Value, &["without a `bias`"]);
    second.set_weight(first.weight().share())?;
    assert_eq!((first, second).parameter_count(), 9);
    Ok(())
}

#[test]
fn dropout_zeroes_elements_or_whole_channels() -> Result<()> {
    seed(0);
    let x = Tensor::ones([50, 40, 2, 3])?;
    for (y, is_per_channel) in [(Dropout::new(0.75).call(&x)?, false), (Dropout2d::new(0.75).call(&x)?, true)]
    {
        assert!(y.to_vec::<f32>()?.iter().all(|&it| it == 0.0 || it == 4.0));
        assert!((y.mean(..)?.item::<f32>()? - 1.0).abs() < 0.15);
        assert_eq!(y.max([2, 3])?.eq(y.min([2, 3])?)?.all(..)?.item::<bool>()?, is_per_channel);
    }
    Ok(())
}

/// Checks the deviation to 3%, and that the values stay within `bound`.
#[track_caller]
fn spreads(weight: &Param, std: f64, bound: f64) {
    let values = weight.tensor().unwrap();
    let [ours, largest] =
        [values.std(.., 0), values.abs().unwrap().max(..)].map(|it| it.unwrap().item::<f64>().unwrap());
    assert!(
        (ours / std - 1.0).abs() < 0.03 && largest <= bound * 1.000_001,
        "deviation {ours}, largest {largest}"
    );
}

#[test]
fn initial_weights_have_pytorchs_spread() {
    seed(0);
    let uniform = |weight: &Param, bound: f64| spreads(weight, bound / 3_f64.sqrt(), bound);
    uniform(Linear::new(100, 90).weight(), 0.1);
    uniform(Conv2d::new(8, 200, 5).groups(2).weight(), 0.1);
    uniform(Conv1d::new(4, 9000, 1).bias_param().unwrap(), 0.5);
    uniform(ConvTranspose2d::new(200, 8, 5).groups(2).weight(), 0.1);

    // The fans are 100 in and 400 out.
    let filled = |init| Param::new([100, 25, 2, 2], init);
    uniform(&filled(Init::xavier_uniform(2.0)), 2.0 * (6.0_f64 / 500.0).sqrt());
    uniform(&filled(Init::kaiming_uniform(5_f64.sqrt(), "fan_in")), 0.1);
    spreads(&filled(Init::xavier_normal(1.0)), (2.0_f64 / 500.0).sqrt(), 1.0);
    spreads(&filled(Init::kaiming_normal(0.0, "fan_out")), (2.0_f64 / 400.0).sqrt(), 1.0);
    // The deviations are those of SciPy's `truncnorm`.
    spreads(&filled(Init::trunc_normal(0.0, 0.5, -1.0, 1.0)), 0.5 * 0.8796, 1.0);
    spreads(&filled(Init::trunc_normal(0.0, 1.0, -0.5, 1.0)), 0.4157, 1.0);
    spreads(&filled(Init::trunc_normal(0.0, 1.0, -30.0, -10.0)), 0.0972, 30.0);
    assert_eq!(Init::calculate_gain("conv2d").unwrap(), 1.0);
    assert_eq!(Init::calculate_gain("tanh").unwrap(), 5.0 / 3.0);

    fails(filled(Init::kaiming_normal(0.0, "out")).tensor(), ErrorKind::Value, &["fan_out"]);
    fails(filled(Init::trunc_normal(0.0, 1.0, 1.0, f64::NAN)).tensor(), ErrorKind::Value, &["NaN"]);
    fails(Param::new([3], Init::xavier_normal(1.0)).tensor(), ErrorKind::Shape, &["2 axes"]);
}

#[test]
fn orthogonal_weights_are_orthogonal() -> Result<()> {
    for (shape, is_wide) in [([4, 3, 2], true), ([9, 2, 2], false)] {
        let matrix = Param::new(shape, Init::orthogonal(2.0)).tensor()?.flatten(1, -1)?;
        let rows = if is_wide { matrix } else { matrix.t()? };
        let error = (rows.matmul(&rows.t()?)? - (Tensor::eye(4)? * 4)?)?;
        assert!(error.abs()?.max(..)?.item::<f32>()? < 1e-5);
    }
    Ok(())
}

#[test]
fn tensors_print_in_aligned_rows() -> Result<()> {
    let matrix = floats(&[1.0, -20.5, f32::NAN, 0.0]).reshape([2, 2])?;
    assert_eq!(format!("{matrix:.1}"), "[[  1.0, -20.5],\n [  NaN,   0.0]]\nTensor([2, 2], f32)");
    assert_eq!(floats(&[2e-7]).to_string(), "[2.0000e-7]\nTensor([1], f32)");
    assert_eq!(Tensor::scalar(true).to_string(), "true\nTensor([], bool)");
    assert_eq!(
        Tensor::arange(2)?.reshape([2, 1, 1])?.to_string(),
        "[[[0]],\n\n [[1]]]\nTensor([2, 1, 1], i64)"
    );
    assert_eq!(
        Tensor::arange(2000)?.to_string(),
        "[   0,    1,    2, ..., 1997, 1998, 1999]\nTensor([2000], i64)"
    );
    assert_eq!(Tensor::zeros([500, 500])?.to_string().lines().count(), 8);
    assert_eq!(Tensor::zeros([0, 3])?.to_string(), "Tensor([0, 3], f32)");
    assert_eq!(Tensor::symbolic(shape!["n"]).to_string(), "Tensor([n], f32, symbolic)");
    Ok(())
}

#[test]
fn memory_is_flat_after_warm_up() -> Result<()> {
    let (model, x) = (sequential![Linear::new(4, 4), BatchNorm1d::new(4), Relu], Tensor::randn([3, 4])?);
    let repeat = |calls| (0..calls).for_each(|_| drop(model.call(&x).unwrap()));
    repeat(200);
    let kept = allocation_counter::measure(|| repeat(10_000)).bytes_current;
    assert!(kept < 10_000, "10,000 calls kept {kept} bytes");
    Ok(())
}
