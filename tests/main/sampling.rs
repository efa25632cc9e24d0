//! Random tensors and the dropouts, against their distributions; and what the newer operations refuse.

use layers_core::prelude::*;

use crate::common::{as_f64, assert_fails, assert_near};
use crate::onnx_support::check_plan;

const DRAWS: usize = 40_000;

fn shares(draws: &Tensor, count: usize) -> Result<Vec<f64>> {
    Ok(as_f64(&(draws.flatten(0, -1)?.bincount(None, count)? / draws.numel())?))
}

fn floats(values: &[f32]) -> Tensor {
    Tensor::from_vec(values.to_vec(), [values.len()]).unwrap()
}

#[test]
fn integers_and_orders_are_uniform() -> Result<()> {
    seed(0);
    assert_near("randint", &shares(&(Tensor::randint(-1, 3, [DRAWS])? + 1)?, 0)?, &[0.25; 4], 0.01);
    let wide = Tensor::randint(0, 1_i64 << 50, [DRAWS])?;
    assert_near("low bits", &shares(&wide.remainder(4)?, 0)?, &[0.25; 4], 0.01);
    assert_near("high bits", &shares(&wide.floor_divide(1_i64 << 48)?, 0)?, &[0.25; 4], 0.01);
    let orders = Tensor::stack(&(0..3000).map(|_| Tensor::randperm(3)).collect::<Result<Vec<_>>>()?, 0)?;
    let (_, counts) = orders.matmul(&Tensor::from_vec(vec![9_i64, 3, 1], [3])?)?.unique_with_counts()?;
    assert_near("randperm", &as_f64(&(counts / 3000)?), &[1.0 / 6.0; 6], 0.025);
    Ok(())
}

#[test]
fn weights_and_probabilities_are_followed() -> Result<()> {
    let (stream, weights) = (RandomStream::seeded(1), floats(&[0.0, 1.0, 3.0, 0.0, 4.0, 0.0]));
    let expected = [0.0, 0.125, 0.375, 0.0, 0.5, 0.0];
    assert_near(
        "with replacement",
        &shares(&stream.multinomial(&weights, DRAWS, true)?, 6)?,
        &expected,
        0.01,
    );
    let pairs = stream.multinomial(&weights.expand([DRAWS, 6])?, 2, false)?;
    assert!(pairs.select(1, 0)?.ne(pairs.select(1, 1))?.all(..)?.item::<bool>()?);
    let second = |k: usize| {
        (0..6)
            .filter(|&first| first != k)
            .map(|first| expected[first] * expected[k] / (1.0 - expected[first]))
            .sum()
    };
    assert_near("first", &shares(&pairs.select(1, 0)?, 6)?, &expected, 0.01);
    assert_near("second", &shares(&pairs.select(1, 1)?, 6)?, &[0, 1, 2, 3, 4, 5].map(second), 0.01);
    let coins = stream.bernoulli(&floats(&[0.0, 0.25, 1.0]).to_dtype(DType::BF16)?.expand([DRAWS, 3])?)?;
    assert_eq!(coins.dtype(), DType::BF16);
    assert_near("bernoulli", &as_f64(&coins.to_dtype(DType::F32)?.mean(0)?), &[0.0, 0.25, 1.0], 0.01);
    Ok(())
}

#[test]
fn a_stream_repeats_and_leaves_the_threads_alone() -> Result<()> {
    let x = Tensor::ones([DRAWS])?.to_dtype(DType::BF16)?;
    let draw = |it: RandomStream| {
        Result::<_>::Ok([it.rand_like(&x)?, it.randn_like(&x)?, it.randint_like(&x, 0, 9)?, it.randperm(9)?])
    };
    seed(0);
    let (first, after) = (draw(RandomStream::seeded(7))?, Tensor::rand([2])?);
    seed(0);
    assert_eq!(as_f64(&Tensor::rand([2])?), as_f64(&after));
    assert_eq!(draw(RandomStream::seeded(7))?.map(|it| as_f64(&it)), first.each_ref().map(as_f64));
    assert!(first[..3].iter().all(|it| it.dtype() == DType::BF16) && first[0].max(..)?.item::<f64>()? < 1.0);
    let unknown = Tensor::symbolic(shape!["n", "k"]);
    assert_eq!(
        unknown.rand_like()?.bernoulli()?.multinomial(2, true)?.randint_like(0, "n")?.shape(),
        shape!["n", 2]
    );
    Ok(())
}

#[test]
fn the_dropouts_drop_what_they_say_and_keep_their_moments() -> Result<()> {
    seed(0);
    let layers: [(Box<dyn Forward>, &[usize], isize); 5] = [
        (Box::new(Dropout1d::new(0.25)), &[100, 50, 3], 2),
        (Box::new(Dropout1d::new(0.25)), &[5000, 3], 1),
        (Box::new(Dropout3d::new(0.25)), &[100, 50, 2, 1, 2], 2),
        (Box::new(StochasticDepth::new(0.25, "row")), &[5000, 2, 2], 1),
        (Box::new(FeatureAlphaDropout::new(0.25)), &[100, 50, 3], 2),
    ];
    for (mut layer, sizes, axes) in layers {
        let y = layer.call(&Tensor::ones(sizes)?)?.flatten(axes, -1)?;
        assert_eq!(as_f64(&y.min(-1)?), as_f64(&y.max(-1)?), "{layer:?}");
        assert_near("dropped", &shares(&y.gt(0)?.to_dtype(DType::I64)?, 2)?, &[0.25, 0.75], 0.02);
        layer.eval();
        assert_eq!(layer.call(&Tensor::ones(sizes)?)?.eq(1)?.all(..)?.to_vec::<bool>()?, [true]);
    }
    let y = AlphaDropout::new(0.3).call(&Tensor::randn([DRAWS])?)?;
    assert_near("moments", &[y.mean(..)?.item()?, y.var(.., 1)?.item()?], &[0.0, 1.0], 0.03);
    let whole = StochasticDepth::new(0.5, "batch");
    let ends = (0..40).map(|_| whole.call(&Tensor::ones([4, 2])?)?.sum(..)).collect::<Result<Vec<_>>>()?;
    assert_eq!(as_f64(&Tensor::stack(&ends, 0)?.unique()?), [0.0, 16.0]);
    Ok(())
}

#[test]
fn bad_input_is_refused() -> Result<()> {
    let (x, whole) = (floats(&[1.0, 0.0, -2.0]), Tensor::arange(3)?);
    assert_fails(Tensor::randint(3, 3, [1]), &["low below its high"]);
    assert_fails(Tensor::randint(i64::MIN, i64::MAX, [1]), &["2^63"]);
    assert_fails(x.to_dtype(DType::F16)?.randint_like(0, 5000), &["as f16"]);
    assert_fails(x.bernoulli(), &["`sigmoid`"]);
    assert_fails(x.multinomial(1, true), &["`softmax(-1)`"]);
    assert_fails(x.abs()?.multinomial(3, false), &["at least 3 weights above 0"]);
    assert_fails(whole.floor_divide(&whole), &["integers by 0"]);
    assert_fails(whole.remainder(0), &["integers by 0"]);
    assert_fails((&whole - 1)?.bincount(None, 0), &["number -1"]);
    assert_fails((&whole * (1_i64 << 61))?.bincount(None, 0), &["too large for this machine's memory"]);
    assert_fails(x.masked_select(&x), &["bool mask"]);
    assert_fails(x.masked_scatter(&x.ne(0)?, &floats(&[1.0])), &["2 places", "1 elements"]);
    assert_fails(x.index_add(0, &whole, &floats(&[1.0])), &["source of [3]"]);
    assert_fails(x.scatter_reduce(0, &whole, &x, "max", true), &["\"amax\""]);
    assert_fails(x.unfold(0, 4, 1), &["window of 4"]);
    assert_fails(hinge_embedding_loss(&x, &whole.gt(0)?), &["1 and -1"]);
    assert_fails(EmbeddingBag::new(3, 2).call(&(whole.clone(), (&whole + 1)?)), &["start at 0"]);
    let steps = Tensor::ones([3, 2, 1])?;
    assert_fails(Gru::new(1, 1).call(&(steps.clone(), (&whole + 1)?, None)), &["length 3", "0..3"]);
    assert_fails(Gru::new(1, 1).call(&(steps.clone(), steps.gt(0)?, None)), &["mask().sum(1)"]);
    assert_fails(Lstm::new(1, 2).proj_size(2).call(&steps), &["proj_size below"]);
    assert_fails(LstmCell::new(1, 2).call(&(steps, None)), &["one step", "unbind(1)"]);
    let (log_p, lengths) = (Tensor::zeros([5, 3, 4])?, whole.ones_like()?);
    assert_fails(ctc_loss(&log_p, &lengths, &lengths, &lengths), &["batch", "first"]);
    assert_fails(ctc_loss(&log_p.transpose(0, 1)?, &whole, &lengths, &lengths), &["the blank, 0"]);
    Ok(())
}

#[test]
fn a_plan_follows_and_checks_sizes_that_the_data_gives() -> Result<()> {
    let mut model = sequential![Lambda::new(|x| x.masked_select(&x.gt(0)?)?.topk(2, 0)?.0 * 2)];
    model.eval();
    let plan = check_plan(
        &model,
        &Tensor::symbolic(shape!["n"]),
        &[floats(&[1.0, -1.0, 3.0, 2.0]), floats(&[1.0, -1.0, 3.0, -2.0])],
    )?;
    assert_fails(plan.call(&floats(&[1.0, -1.0, -3.0, -2.0])), &["`masked_select` found 1", ">= 2"]);
    Ok(())
}

#[test]
fn weights_of_any_scale_are_drawn_alike() -> Result<()> {
    let drawn = |weights: [f64; 3]| {
        RandomStream::seeded(0)
            .multinomial(&Tensor::from_vec(weights.into(), [3])?, 20, true)?
            .to_vec::<i64>()
    };
    assert_eq!(drawn([1e308; 3])?, drawn([1.0; 3])?);
    assert_eq!(drawn([0.0, 5e-324, 0.0])?, [1; 20]);
    Ok(())
}

#[cfg(target_pointer_width = "64")]
#[test]
fn a_very_wide_range_of_integers_is_even() -> Result<()> {
    seed(0);
    let half = 3_000_000_000_000_000_000_i64;
    let share =
        Tensor::randint(0, 2 * half, [40_000])?.lt(half)?.to_dtype(DType::F32)?.mean(..)?.item::<f32>()?;
    assert!((share - 0.5).abs() < 0.01, "{share}");
    Ok(())
}

#[test]
fn uniform_numbers_in_f64_are_finer_than_those_of_f32() -> Result<()> {
    seed(0);
    let mut drawn = Tensor::zeros([100_000])?.to_dtype(DType::F64)?.rand_like()?.to_vec::<f64>()?;
    drawn.sort_by(f64::total_cmp);
    assert!(drawn.windows(2).all(|it| it[0] < it[1]) && drawn[0] >= 0.0 && drawn[99_999] < 1.0);
    Ok(())
}
