//! Precision, cost and limits of the storage and the tape.

use layers_core::prelude::*;

use crate::common::{as_f64, assert_fails, assert_near};
use crate::derivatives::Force;

const HALVES: [DType; 2] = [DType::F16, DType::BF16];

fn of(values: &[f64], shape: impl Into<Shape>, dtype: DType) -> Result<Tensor> {
    Tensor::from_vec(values.to_vec(), shape)?.to_dtype(dtype)
}

fn ones(shape: impl Into<Shape>, dtype: DType) -> Result<Tensor> {
    Tensor::ones(shape)?.to_dtype(dtype)
}

fn converted<M: Module>(mut model: M, dtype: DType) -> Result<M> {
    model.set_dtype(dtype).map(|()| model)
}

#[test]
fn half_precision_sums_do_not_stall() -> Result<()> {
    for dtype in HALVES {
        let (image, row) = (ones([1, 1, 64, 64], dtype)?, ones([4096], dtype)?);
        let (first, zero) = (Tensor::zeros([4096])?.to_dtype(DType::I64)?, of(&[0.0], [1], dtype)?);
        let means =
            [image.apply(&AvgPool2d::new(64))?, image.apply(&AdaptiveAvgPool2d::new(1))?, row.mean(..)?];
        assert_eq!(means.each_ref().map(as_f64), [[1.0]; 3], "{dtype}");
        let sums = [
            row.sum(..)?,
            row.cumsum(0)?.select(0, -1)?,
            row.matmul(&row)?,
            image.conv2d(&image, None, ConvOptions::new())?,
            zero.scatter_add(0, &first, &row)?,
            grad(&zero, |x| x.index_select(0, &first)?.sum(..))?,
            grad(&zero, |x| x.gather(0, &first)?.sum(..))?,
            grad(&zero, |x| (x + &row)?.sum(..))?,
            grad(&zero, |x| x.reshape([1; 4])?.interpolate([64, 64], "nearest", false)?.sum(..))?,
        ];
        assert_eq!(sums.each_ref().map(as_f64), [[4096.0]; 9], "{dtype}");
    }
    Ok(())
}

#[test]
fn a_half_precision_weight_gets_the_gradient_of_all_its_uses() -> Result<()> {
    for dtype in HALVES {
        let conv = converted(Conv2d::new(1, 1, 1), dtype)?;
        let (_, found) = conv.value_and_grad(|conv| conv.call(&ones([1, 1, 64, 64], dtype)?)?.sum(..))?;
        assert_eq!([&found["weight"], &found["bias"]].map(as_f64), [[4096.0]; 2], "{dtype}");
        let weight = converted(Param::new([1], Init::zeros()), dtype)?;
        let (_, found) =
            weight.value_and_grad(|w| (1..4096).try_fold(w.tensor()?, |sum, _| sum + w.tensor()?))?;
        assert_eq!(as_f64(&found[""]), [4096.0], "{dtype}");
    }
    Ok(())
}

#[test]
fn steps_inside_a_half_precision_operation_do_not_overflow() -> Result<()> {
    let half = |values: &[f64]| of(values, [values.len(), 1], DType::F16);
    let slope = grad(&half(&[300.0])?, |x| half(&[600.0])? / x)?;
    assert_near("quotient", &as_f64(&slope), &[-2.0 / 300.0], 1e-5);

    let wide = half(&[-300.0, 300.0])?;
    let mut norm = converted(BatchNorm1d::new(1).eps(1e-9), DType::F16)?;
    assert_eq!(as_f64(&norm.duplicate().call(&wide)?), [-1.0, 1.0]);
    assert_eq!(as_f64(&wide.t()?.layer_norm([2], None, None, 1e-5)?), [-1.0, 1.0]);
    assert_eq!(as_f64(&wide.t()?.rms_norm([2], None, 1e-5)?), [-1.0, 1.0]);
    assert_eq!(as_f64(&wide.std(.., 0)?), [300.0]);
    norm.eval();
    norm.running_var().unwrap().fill(Init::zeros());
    assert_near("evaluation", &as_f64(&norm.call(&half(&[0.0, 0.001])?)?), &[0.0, 31.64], 0.02);

    seed(0);
    let (x, dropout) = ((ones([1, 1, 4, 64], DType::F16)? * 100)?, Dropout::new(0.5));
    let attended =
        as_f64(&x.scaled_dot_product_attention(&x, &x, AttentionOptions::new().dropout(&dropout))?);
    // Each of four equal keys gives 50, or is dropped.
    assert!(
        attended.iter().all(|it| it % 50.0 == 0.0) && attended.iter().any(|&it| it > 0.0),
        "{attended:?}"
    );
    Ok(())
}

#[test]
fn an_f32_norm_takes_and_gives_half_precision() -> Result<()> {
    let norms = sequential![
        BatchNorm1d::new(1),
        InstanceNorm1d::new(1).affine(true),
        GroupNorm::new(1, 1),
        LayerNorm::new(2),
        RmsNorm::new(2)
    ];
    for (norm, dtype) in norms.iter().flat_map(|norm| HALVES.map(|dtype| (norm, dtype))) {
        let output = norm.call(&of(&[-300.0, 300.0], [1, 1, 2], dtype)?)?;
        assert_eq!((output.dtype(), as_f64(&output)), (dtype, vec![-1.0, 1.0]), "{norm:?}");
    }
    Ok(())
}

#[test]
fn running_sums_and_small_values_keep_their_digits() -> Result<()> {
    let tenths = Tensor::full([1_000_000], 0.1)?.contiguous()?;
    for total in
        [tenths.cumsum(0)?.select(0, -1)?, tenths.reshape([-1, 2])?.cumsum(0)?.select(0, -1)?.sum(..)?]
    {
        assert_near("sum", &as_f64(&total), &[1e5], 0.1);
    }
    let tiny = Tensor::scalar(-1e-8_f32);
    for kept in [tiny.elu(1.0)?, tiny.log1p()?, tiny.tanh()?] {
        assert_near("tiny", &as_f64(&kept), &[-1e-8], 1e-14);
    }
    Ok(())
}

#[test]
fn integers_are_exact_and_wrap() -> Result<()> {
    let integers = |values: [i64; 2]| Tensor::from_vec(values.to_vec(), [2]);
    assert_eq!(integers([-1, 300])?.to_dtype(DType::U8)?.to_vec::<u8>()?, [255, 44]);
    assert_eq!(integers([4097, -3])?.pow(2)?.to_vec::<i64>()?, [16_785_409, 9]);
    assert_eq!(integers([3, -2])?.pow(integers([39, 3])?)?.to_vec::<i64>()?, [3_i64.pow(39), -8]);
    let (odd, large) = ((1 << 53) + 1, integers([1 << 53, 1])?);
    assert_eq!((large.sum(..)?.item::<i64>()?, (&large + 1)?.max(..)?.item::<i64>()?), (odd, odd));
    Ok(())
}

#[test]
fn an_infinity_spreads_no_further_than_its_windows() -> Result<()> {
    let mut pixels = vec![1_f32; 32 * 16 * 16];
    pixels[5 * 16 + 5] = f32::NEG_INFINITY;
    let (x, weight) = (Tensor::from_vec(pixels, [1, 32, 16, 16])?, Tensor::ones([32, 32, 3, 3])?);
    let output = as_f64(&x.conv2d(&weight, None, ConvOptions::new())?.relu()?);
    let count = |value: f64| output.iter().filter(|&&it| (it - value).abs() < 1e-3).count();
    assert_eq!((count(0.0), count(288.0)), (32 * 9, 32 * (14 * 14 - 9)));
    Ok(())
}

#[test]
fn a_long_recording_needs_no_deep_stack() -> Result<()> {
    let run = || {
        let layer = Linear::new(1, 1).bias(false);
        layer.weight().fill(Init::ones());
        let chain = |layer: &Linear| (0..11_000).try_fold(Tensor::ones([1])?, |h, _| h.apply(layer)?.tanh());
        let (last, found) = layer.value_and_grad(|layer| layer.call(&chain(layer)?.detach()))?;
        assert_eq!(as_f64(&found["weight"]), as_f64(&last));
        let (_, found) = layer.value_and_grad(chain)?;
        let step = |(h, slope): (f64, f64), _| (h.tanh(), (1.0 - h.tanh().powi(2)) * (h + slope));
        let (_, expected) = (0..11_000).fold((1.0, 0.0), step);
        assert_near("slope", &as_f64(&found["weight"]), &[expected], 1e-3 * expected);
        Ok(())
    };
    std::thread::spawn(run).join().unwrap()
}

/// The tensors are too small for the pool of buffers, which would hide them from the count.
#[track_caller]
fn assert_linear(run: impl Fn(&Tensor) -> Result<Tensor>) {
    let [short, long] = [250, 1000].map(|length| {
        let x = Tensor::ones([length, 4]).unwrap();
        allocation_counter::measure(|| drop(run(&x).unwrap())).bytes_total
    });
    assert!(long < 5 * short, "{short} bytes, and {long} for four times the length");
}

#[test]
fn the_cost_of_many_parts_is_linear() -> Result<()> {
    let restacked = |x: &Tensor| grad(x, |x| Tensor::stack(&x.unbind(0)?, 0)?.square()?.sum(..));
    assert_linear(restacked);
    assert_linear(|x| grad(x, |x| restacked(x)?.sum(..)));
    assert_linear(|x| grad(x, |x| Tensor::cat(&x.split(2, 0)?, 0)?.sum(..)));
    let model = (Lstm::new(4, 1), Linear::new(1, 1));
    for finish in [Tensor::detach, Tensor::clone] {
        assert_linear(|x| {
            let loss =
                |(lstm, head): &(Lstm, Linear)| head.call(&finish(&lstm.call(&x.unsqueeze(0)?)?))?.sum(..);
            Ok(model.value_and_grad_allow_unused(loss)?.0)
        });
    }
    Ok(())
}

#[test]
fn a_symbolic_gradient_stops_at_detach() -> Result<()> {
    let cut = Lambda::new(|x| Ok(x.detach()));
    let (model, x) = (sequential![Linear::new(2, 2), cut], Tensor::symbolic(shape!["n", 2]));
    let products = |energy| Force { energy }.summary(&x).map(|it| it.multiply_adds());
    assert_eq!(products(model.slice(..1))?, Dim::from("n") * 8);
    assert_eq!(products(model)?, Dim::from("n") * 4);
    Ok(())
}

#[test]
fn every_dtype_gives_on_a_view_what_it_gives_on_a_copy() -> Result<()> {
    type Function = fn(&Tensor) -> Result<Tensor>;
    let operations: &[Function] = &[
        |x| x + x,
        |x| x * x.flip(1)?,
        |x| x.gt(1)?.where_cond(x, x.flip(0)?),
        |x| x.maximum(1),
        |x| x.sqrt(),
        |x| x.sum(0),
        |x| x.sum(..),
        |x| x.max(1),
        |x| x.argmax(1),
        |x| x.cumsum(1),
        |x| x.tril(0),
        |x| x.flatten(0, 1),
        |x| x.repeat([2, 2]),
        |x| x.pad([1, 1], 1.0),
        |x| Tensor::cat(&[x, x], 1),
        |x| x.index_select(1, &Tensor::arange(2)?.flip(0)?),
        |x| x.gather(1, &x.gt(1)?.to_dtype(DType::I64)?),
        |x| x.scatter_add(1, &x.gt(1)?.to_dtype(DType::I64)?, x),
        |x| Ok(x.sort(1, true)?.0),
        |x| x.matmul(&x.t()?),
        |x| x.softmax(1),
    ];
    let outcome = |result: Result<Tensor>| {
        result.map(|it| (it.shape(), it.dtype(), as_f64(&it))).map_err(|it| it.kind())
    };
    for dtype in [DType::F32, DType::F64, DType::F16, DType::BF16, DType::I64, DType::U8, DType::Bool] {
        let x = of(&[3.0, 0.0, 1.0, 2.0, 5.0, 4.0, 0.0, 7.0, 6.0, 1.0, 2.0, 0.0], [3, 4], dtype)?;
        let views: [(Tensor, &[f64]); 5] = [
            (x.t()?.narrow(0, 1, 2)?, &[0.0, 4.0, 1.0, 1.0, 0.0, 2.0]),
            (x.slice_by(1, 1.., 2)?, &[0.0, 2.0, 4.0, 7.0, 1.0, 0.0]),
            (x.narrow(0, 1, 1)?.expand([2, 4])?, &[5.0, 4.0, 0.0, 7.0, 5.0, 4.0, 0.0, 7.0]),
            (x.narrow(1, 3, 1)?.expand([3, 2])?, &[2.0, 2.0, 7.0, 7.0, 0.0, 0.0]),
            (x.t()?.narrow(0, 4, 0)?, &[]),
        ];
        for (view, values) in views {
            let copy = of(values, view.shape(), dtype)?;
            for (index, operation) in operations.iter().enumerate() {
                let found = outcome(operation(&view));
                assert_eq!(found, outcome(operation(&copy)), "operation {index} of {dtype} {values:?}");
                let is_refused_dtype = !dtype.is_float() && found == Err(ErrorKind::DType);
                assert!(found.is_ok() || is_refused_dtype, "operation {index} of {dtype}: {found:?}");
            }
        }
    }
    Ok(())
}

#[cfg(target_os = "linux")]
#[test]
fn a_lack_of_memory_is_an_error() -> Result<()> {
    let script = "ulimit -c 0; ulimit -v 1000000; exec \"$0\" --ignored --exact engine::run_out_of_memory";
    let mut child = std::process::Command::new("sh");
    // Each arena of the allocator reserves address space.
    let ended =
        child.args(["-c", script]).arg(std::env::current_exe()?).env("MALLOC_ARENA_MAX", "1").output()?;
    assert!(
        ended.status.success() && String::from_utf8_lossy(&ended.stdout).contains("1 passed"),
        "{ended:?}"
    );
    Ok(())
}

#[test]
#[ignore = "the test above runs it, under a limit"]
fn run_out_of_memory() -> Result<()> {
    const COUNT: usize = 2 << 20;
    layers_core::set_num_threads(2)?;
    let x = Tensor::ones([COUNT])?;
    type Kept = Result<Box<dyn std::any::Any>>;
    let makers: &[&dyn Fn() -> Kept] = &[
        &|| Ok(Box::new(Tensor::ones([COUNT])?)),
        &|| Ok(Box::new(Tensor::rand([COUNT])?)),
        &|| Ok(Box::new(Tensor::randn([COUNT])?)),
        &|| Ok(Box::new(Tensor::arange(COUNT)?)),
        &|| Ok(Box::new((&x + &x)?)),
        &|| Ok(Box::new(x.relu()?)),
        &|| Ok(Box::new(x.argsort(0, false)?)),
        &|| Ok(Box::new(Tensor::cat(&[&x, &x], 0)?)),
        &|| Ok(Box::new(x.to_vec::<f32>()?)),
        &|| Ok(Box::new(x.to_dtype(DType::F64)?)),
        &|| Ok(Box::new(Param::new([COUNT], Init::ones()).tensor()?)),
        &|| Ok(Box::new(converted(Param::new([COUNT], Init::uniform(0.0, 1.0)), DType::F64)?.tensor()?)),
        &|| Ok(Box::new(grad(&x, |x| x.square()?.sum(..))?)),
    ];
    // Untouched, so that little is left of the limit and nothing has to be written to get there.
    let reserve = || Some(Vec::<u8>::new()).and_then(|mut it| it.try_reserve_exact(COUNT).ok().map(|()| it));
    let mut ballast: Vec<Vec<u8>> = std::iter::from_fn(reserve).take(1000).collect();
    assert!(ballast.len() < 1000, "there is no limit");
    ballast.truncate(ballast.len() - 30);
    for make in makers {
        assert_fails((0..40).map(|_| make()).collect::<Result<Vec<_>>>(), &["memory"]);
    }
    Ok(())
}
