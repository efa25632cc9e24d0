//! Models and training on the GPU that `DEVICE` names, against the CPU.

use layers_core::__private::device_reads;
use layers_core::prelude::*;

use crate::common::{as_f64, assert_fails, assert_near, device};
use crate::pytorch::compare::close;

fn gpu() -> Device {
    let first = if cfg!(feature = "wgpu") { Device::Wgpu(0) } else { Device::Cuda(0) };
    if device() == Device::Cpu { first } else { device() }
}

fn assert_same_weights(ours: &impl Module, expected: &impl Module, device: Device) -> Result<()> {
    let expected = expected.state_dict()?;
    for (path, weight) in ours.state_dict()? {
        assert_eq!(weight.device(), device, "{path}");
        close(&weight, &expected[&path], weight.dtype()).map_err(|error| error.context(path))?;
    }
    Ok(())
}

/// With a tie, buffers and random numbers.
fn model() -> Sequential {
    seed(0);
    let tied = Linear::new(4, 4).bias(false);
    sequential![tied.share(), BatchNorm1d::new(4), Relu, Dropout::new(0.25), tied]
}

fn batches() -> impl Dataset<Item = (Tensor, Tensor)> {
    let sample = |i: i64| Ok(((Tensor::arange(4)? * (i + 1))?.sin()?, i % 4));
    InMemory::new(0..24_i64).map(sample).batch(8).collate()
}

fn score(model: &Sequential, (x, labels): &(Tensor, Tensor)) -> Result<Scores> {
    let logits = model.call(x)?;
    Ok(Scores::new(cross_entropy(&logits, labels)?).metric("accuracy", accuracy(&logits, labels)?))
}

fn step(model: &mut Sequential, optimizer: &mut impl Optimizer, device: Device) -> Result<()> {
    let (x, labels) = batches().next()?.expect("there are three").to_device(device)?;
    let (_, mut gradients) = model.value_and_grad(|model| cross_entropy(&model.call(&x)?, &labels))?;
    gradients.clip_norm(0.5)?;
    optimizer.step(model, &gradients)
}

#[test]
fn ties_and_optimizer_state_follow_a_model() -> Result<()> {
    let (mut moving, mut staying) = (model(), model());
    let mut optimizers = [AdamW::new(0.01), AdamW::new(0.01)];
    for device in [Device::Cpu, gpu(), gpu(), Device::Cpu] {
        moving.set_device(device)?;
        step(&mut moving, &mut optimizers[0], device)?;
        step(&mut staying, &mut optimizers[1], Device::Cpu)?;
        assert_same_weights(&moving, &staying, device)?;
    }
    Ok(())
}

#[test]
fn products_keep_all_the_digits_of_f32() -> Result<()> {
    // TF32 would make it 2048.
    let (x, ones) = (Tensor::full([16, 16], 2049.0)?, Tensor::ones([16, 16])?).to_device(gpu())?;
    let images = |it: &Tensor| it.reshape([16, 16, 1, 1]);
    for y in [x.matmul(&ones)?, images(&x)?.conv2d(&images(&ones)?, None, ConvOptions::new())?] {
        assert_eq!(y.to_vec::<f32>()?, [2049.0 * 16.0; 256]);
    }
    Ok(())
}

#[test]
fn a_handwritten_step_never_waits() -> Result<()> {
    let mut model = model();
    model.set_device(gpu())?;
    let before = device_reads();
    step(&mut model, &mut AdamW::new(0.01), gpu())?;
    assert_eq!(device_reads(), before);
    Ok(())
}

#[test]
fn the_trainer_moves_batches_and_waits_once_a_step() -> Result<()> {
    let fit = |device| -> Result<_> {
        let (mut model, mut reads) = (model(), Vec::new());
        model.set_device(device)?;
        let history = Trainer::new(&mut model, Sgd::new(0.1).momentum(0.9), batches(), score)
            .validation(batches())
            .epochs(1)
            .on_step(|_| {
                reads.push(device_reads());
                Ok(())
            })
            .fit()?;
        Ok((model, history.epochs()[0].clone(), reads))
    };
    let ((ours, scores, reads), (expected, expected_scores, _)) = (fit(gpu())?, fit(Device::Cpu)?);
    assert_same_weights(&ours, &expected, gpu())?;
    for name in ["loss", "accuracy", "val_loss", "val_accuracy"] {
        assert!((scores[name] - expected_scores[name]).abs() < 1e-5, "{name}");
    }
    assert_eq!(reads, [reads[0], reads[0] + 1, reads[0] + 2]);
    Ok(())
}

#[test]
fn a_checkpoint_loads_on_any_device() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (weights, state) = (folder.path().join("weights"), folder.path().join("state"));
    for (from, to) in [(gpu(), Device::Cpu), (Device::Cpu, gpu())] {
        let (mut saved, mut optimizer) = (model(), AdamW::new(0.01));
        saved.set_device(from)?;
        step(&mut saved, &mut optimizer, from)?;
        saved.save(&weights)?;
        TrainingState::new(&mut saved).optimizer(&mut optimizer).save(&state)?;
        assert_same_weights(&Sequential::load(&weights)?, &saved, Device::Cpu)?;

        let (mut loaded, mut resumed) = (model(), AdamW::new(0.01));
        loaded.set_device(to)?;
        loaded.load_weights(&weights)?;
        assert_same_weights(&loaded, &saved, to)?;
        TrainingState::new(&mut loaded).optimizer(&mut resumed).restore(&state)?;
        step(&mut saved, &mut optimizer, from)?;
        step(&mut loaded, &mut resumed, to)?;
        assert_same_weights(&loaded, &saved, to)?;
    }
    Ok(())
}

#[test]
fn gradients_cross_between_devices() -> Result<()> {
    let (mut split, whole) = (model(), model());
    split.submodule_mut::<BatchNorm1d>("1")?.set_device(gpu())?;
    let x = Tensor::randn([8, 4])?;
    let gradients = |model: &Sequential, device| {
        model.value_and_grad(|model| {
            let normed = model[1].call(&model[0].call(&x)?.to_device(device)?)?;
            normed.relu()?.to_device(Device::Cpu)?.sum(..)
        })
    };
    let (mut ours, mut expected) = (gradients(&split, gpu())?.1, gradients(&whole, Device::Cpu)?.1);
    close(&ours.clip_norm(0.1)?, &expected.clip_norm(0.1)?, DType::F32)?;
    assert_eq!([ours["0.weight"].device(), ours["1.weight"].device()], [Device::Cpu, gpu()]);
    expected.iter().try_for_each(|(path, gradient)| close(&ours[path], gradient, DType::F32))
}

#[test]
fn only_numbers_mix_with_a_gpus_tensors() -> Result<()> {
    let (here, there) = (Tensor::ones([1, 4])?, Tensor::ones([1, 4])?.to_device(gpu())?);
    let name = gpu().to_string();
    assert_fails(&here + &there, &["add", &name, "cpu", "to_device"]);
    assert_fails(Tensor::cat(&[there.clone(), here.clone()], 0), &[&name, "cpu"]);
    assert_fails(Linear::new(4, 2).call(&there), &[&name, "cpu", "set_device"]);
    let sum = (here.sum(..)? - &there)?;
    assert_eq!((sum.device(), sum.to_vec::<f32>()?), (gpu(), vec![3.0; 4]));
    assert_eq!(sum.to_string().replace(&format!(", {name}"), ""), sum.to_device(Device::Cpu)?.to_string());
    assert_fails(Tensor::ones([1; 9])?.to_device(gpu()), &["8 axes"]);
    Ok(())
}

#[test]
fn an_index_out_of_range_is_an_error_wherever_it_was_made() -> Result<()> {
    let logits = Tensor::ones([2, 3])?.to_device(gpu())?;
    let sent = (Tensor::from_vec(vec![0_i64, 2], [2])?.to_device(gpu())? + 1)?;
    for (labels, waits) in [(sent, false), (logits.sum(1)?.to_dtype(DType::I64)?, true)] {
        let before = device_reads();
        assert_fails(cross_entropy(&logits, &labels), &["3", "range"]);
        assert_fails(logits.index_select(1, &labels), &["3", "range"]);
        assert_eq!(device_reads() > before, waits);
    }
    Ok(())
}

#[test]
fn kernels_shorter_than_their_stride_match_the_cpu() -> Result<()> {
    for (layer, sizes) in [
        (sequential![Conv2d::new(2, 3, 1).stride(2)], &[2, 2, 5, 6][..]),
        (sequential![ConvTranspose2d::new(2, 3, 2).stride(3)], &[2, 2, 3, 2]),
        (sequential![Conv3d::new(2, 3, 1).stride(2)], &[2, 2, 3, 4, 5]),
        (sequential![ConvTranspose3d::new(2, 3, 1).stride(2)], &[2, 2, 3, 2, 2]),
    ] {
        let mut subject = (Param::from_tensor(&Tensor::randn(sizes)?)?, layer);
        let mut gradients = |device| {
            subject.set_device(device)?;
            subject.value_and_grad(|(x, layer)| layer.call(&x.tensor()?)?.square()?.sum(..))
        };
        let (ours, expected) = (gradients(gpu())?.1, gradients(Device::Cpu)?.1);
        expected.iter().try_for_each(|(path, gradient)| close(&ours[path], gradient, DType::F32))?;
    }
    Ok(())
}

#[test]
fn a_model_is_inspected_and_exported_wherever_it_is() -> Result<()> {
    let (mut there, mut here, x) = (model(), model(), Tensor::symbolic(shape!["n", 4]));
    there.set_device(gpu())?;
    assert_eq!(there.fingerprint(), here.fingerprint());
    assert_eq!(there.summary(&x)?.to_string(), here.summary(&x)?.to_string());
    there.check_gradients(&Tensor::randn([5, 4])?.to_device(gpu())?)?;

    let folder = tempfile::tempdir()?;
    let path = folder.path().join("model.onnx");
    let exported = |model: &mut Sequential| -> Result<_> {
        model.eval();
        model.export_onnx(&x, &path)?;
        Ok(std::fs::read(&path)?)
    };
    assert_eq!(exported(&mut there)?, exported(&mut here)?);
    Ok(())
}

#[test]
fn a_tensor_that_no_buffer_can_hold_is_an_error() -> Result<()> {
    let (mut model, name) =
        (sequential![Linear::new(2, 2), Linear::new(1 << 20, 1 << 20)], gpu().to_string());
    assert_fails(model.set_device(gpu()), &["`1.weight`", "too large", &name]);
    assert!(model.named_parameters().values().all(|weight| weight.device() == Device::Cpu));
    let row = Tensor::ones([1 << 20])?.to_device(gpu())?;
    assert_fails(row.unsqueeze(1)? * &row, &["too large"]);
    assert_eq!(row.sum(..)?.item::<f32>()?, 1_048_576.0);
    Ok(())
}

#[test]
fn edges_of_the_ranges_match_the_cpu() -> Result<()> {
    let x = Tensor::from_vec(vec![f32::NAN, -3.0, -1.0, 0.0, 1.0, 2.5, 256.0, 300.0], [8])?;
    let ones = Tensor::ones([1, 512, 3, 3])?;
    let work = |device| -> Result<_> {
        let (x, ones) = (x.to_device(device)?, ones.to_device(device)?.to_dtype(DType::F16)?);
        let bytes = x.slice(0, 1..)?.to_dtype(DType::U8)?;
        Ok([x.pow(3)?, x.pow(-1)?, x.abs()?.pow(1.5)?, bytes, ones.conv2d(&ones, None, ConvOptions::new())?])
    };
    let (ours, expected) = (work(gpu())?, work(Device::Cpu)?);
    ours.iter().zip(&expected).try_for_each(|(ours, expected)| close(ours, expected, expected.dtype()))
}

#[test]
fn a_window_is_summed_whole_or_refused() -> Result<()> {
    let x = Tensor::ones([1, 1, 70_000])?.to_device(gpu())?;
    match x.conv1d(&x, None, ConvOptions::new()) {
        Ok(sum) => assert_eq!(sum.item::<f32>()?, 70_000.0),
        refused => assert_fails(refused, &["software renderer", "70000"]),
    }
    Ok(())
}

#[test]
fn a_custom_operation_may_work_on_the_cpu() -> Result<()> {
    struct Product;

    impl Operation for Product {
        const NAME: &str = "product";

        fn shape(&self, inputs: &[Shape]) -> Result<Shape> {
            Ok(inputs[0].clone())
        }

        fn forward(&self, inputs: &[Tensor]) -> Result<Tensor> {
            (&inputs[0] * &inputs[1])?.to_device(Device::Cpu)
        }

        fn backward(&self, inputs: &[Tensor], _: &Tensor, gradient: &Tensor) -> Result<Vec<Option<Tensor>>> {
            Ok(vec![Some((gradient * &inputs[1])?), Some((gradient * &inputs[0])?.sum(..)?)])
        }
    }

    let mut pair = (Param::new([2], Init::constant(3.0)), Param::from_tensor(&Tensor::scalar(5_f32))?);
    pair.0.set_device(gpu())?;
    let (_, gradients) = pair
        .value_and_grad(|(x, factor)| Tensor::custom(Product, &[&x.tensor()?, &factor.tensor()?])?.sum(..))?;
    assert_eq!((gradients["0"].to_vec::<f32>()?, gradients["1"].item::<f32>()?), (vec![5.0; 2], 6.0));
    Ok(())
}

#[test]
fn many_bytes_wrap_as_on_the_cpu() -> Result<()> {
    let bytes = Tensor::from_vec((0..=255_u8).cycle().take(1 << 15).collect(), [1 << 15])?;
    let work = |x: &Tensor| (-((x * x)? - 7)?)?.abs()?.to_dtype(DType::F32);
    close(&work(&bytes.to_device(gpu())?)?, &work(&bytes)?, DType::F32)
}

#[cfg(feature = "wgpu")]
#[test]
fn what_wgpu_lacks_is_an_error() -> Result<()> {
    let (device, mut model) = (Device::Wgpu(0), model());
    assert_fails(Tensor::ones([1])?.to_device(Device::Wgpu(99)), &["wgpu:99", "out of range"]);
    assert_fails(Tensor::scalar(1_f64).to_device(device), &["wgpu:0", "f64"]);
    assert_fails(Tensor::ones([1])?.to_device(device)?.to_dtype(DType::BF16), &["wgpu:0", "bf16"]);

    model.submodule_mut::<BatchNorm1d>("1")?.set_dtype(DType::F64)?;
    assert_fails(model.set_device(device), &["`1.weight`", "f64"]);
    assert!(model.state_dict()?.values().all(|weight| weight.device() == Device::Cpu));
    model.set_dtype(DType::F32)?;
    model.set_device(device)?;
    assert_fails(model.set_dtype(DType::F64), &["wgpu:0", "f64"]);
    Ok(())
}

#[test]
fn labels_and_masks_in_floats_are_checked_and_a_mask_of_bools_does_not_wait() -> Result<()> {
    let on_gpu = |values: [f32; 2]| Tensor::from_vec(values.to_vec(), [1, 2])?.to_device(gpu());
    for loss in [binary_cross_entropy_with_logits, multilabel_soft_margin_loss] {
        assert_fails(loss(&on_gpu([1.0, -1.0])?, &on_gpu([255.0, 0.0])?), &["from 0 to 1"]);
    }
    let (mut layer, x) =
        (TransformerEncoderLayer::new(4, 2).is_causal(true), Tensor::ones([1, 2, 4])?.to_device(gpu())?);
    layer.set_device(gpu())?;
    let call = |mask: &Tensor| layer.call(&Masked::new(&x).key_padding_mask(mask));
    assert_fails(call(&on_gpu([0.0, 1.0])?), &["zeros and ones"]);
    let (mask, before) = (on_gpu([0.0, 1.0])?.gt(0)?, device_reads());
    call(&mask)?;
    assert_eq!(device_reads(), before);
    Ok(())
}

#[test]
fn gelu_in_half_precision_and_flips_match_the_cpu() -> Result<()> {
    let x = Tensor::from_vec(vec![33000_f32, -3.0, -4.0, 0.5], [2, 2])?.to_dtype(DType::F16)?;
    let (ours, expected) = (x.to_device(gpu())?.t()?.flip([0, 1])?.gelu()?, x.t()?.flip([0, 1])?.gelu()?);
    assert_near("gelu", &as_f64(&(ours.to_device(Device::Cpu)? / expected)?), &[1.0; 4], 1e-2);
    for dtype in [DType::Bool, DType::U8, DType::I64] {
        let flipped = |x: &Tensor| x.gt(0)?.to_dtype(dtype)?.flip(0)?.to_dtype(DType::I64)?.to_vec::<i64>();
        assert_eq!(flipped(&x.to_device(gpu())?)?, flipped(&x)?);
    }
    Ok(())
}

/// `close` is relative to the largest element, which would hide a small one that has lost its digits.
#[test]
fn every_element_of_a_function_keeps_its_digits() -> Result<()> {
    let sizes = (-120..=120).map(|step| 1.37_f64.powi(step) as f32);
    let quarter_turns = (1..40).map(|quarters| quarters as f32 * std::f32::consts::FRAC_PI_2);
    let near_one = (1..20).flat_map(|bits| [1.0 + 0.5_f32.powi(bits), 1.0 - 0.5_f32.powi(bits)]);
    let values: Vec<f32> = sizes.chain(quarter_turns).chain(near_one).flat_map(|it| [it, -it]).collect();
    let x = Tensor::from_vec(values.clone(), [values.len()])?;
    type Function = fn(&Tensor) -> Result<Tensor>;
    let functions: [(&str, Function); 13] = [
        ("sin", Tensor::sin),
        ("cos", Tensor::cos),
        ("tan", Tensor::tan),
        ("atan", Tensor::atan),
        ("tanh", Tensor::tanh),
        ("erf", Tensor::erf),
        ("log", Tensor::log),
        ("log1p", Tensor::log1p),
        ("expm1", |x| x.clamp_max(4.0)?.expm1()),
        ("sigmoid", |x| x.clamp_min(-4.0)?.sigmoid()),
        ("a decay", |x| x.clamp(1.0 - 0.5_f64.powi(13), 1.0)?.pow(10_000)),
        ("a cube", |x| x.clamp(0.5, 1e6)?.pow(3)),
        ("a share of the largest", |x| (x.sign()? * 2_f64.powi(126))? / f64::from(f32::MAX)),
    ];
    for (name, function) in functions {
        let expected = as_f64(&function(&x.to_dtype(DType::F64)?)?);
        for (dtype, tolerance) in [(DType::F32, 2e-6), (DType::F64, 1e-13)] {
            let Ok(there) = x.to_dtype(dtype)?.to_device(gpu()) else {
                assert_eq!(dtype, DType::F64);
                continue;
            };
            let ours = as_f64(&function(&there)?.to_device(Device::Cpu)?);
            for ((ours, &expected), x) in ours.into_iter().zip(&expected).zip(&values) {
                let is_near = (ours - expected).abs() <= tolerance * expected.abs();
                let is_same = ours == expected || (ours.is_nan() && expected.is_nan());
                assert!(is_near || is_same, "{name} of {x:e} in {dtype} is {ours:e}, not {expected:e}");
            }
        }
    }
    Ok(())
}

#[test]
fn special_powers_are_those_of_c() -> Result<()> {
    let sizes = [0.0, 0.5, 1.0, 2.0, 3.0, f32::INFINITY, f32::NAN];
    let values = sizes.map(|it| [it, -it]).concat();
    let x = Tensor::from_vec(values.clone(), [values.len()])?.to_device(gpu())?;
    let pairs = values.iter().flat_map(|&base| values.iter().map(move |&exponent| (base, exponent)));
    for (ours, (base, exponent)) in x.unsqueeze(1)?.pow(&x)?.to_vec::<f32>()?.into_iter().zip(pairs) {
        let expected = base.powf(exponent);
        let is_same = ours == expected || (ours.is_nan() && expected.is_nan());
        assert!(is_same || (ours / expected - 1.0).abs() < 1e-6, "{base} to the {exponent} is {ours}");
    }
    Ok(())
}

#[test]
fn floats_become_integers_as_on_the_cpu() -> Result<()> {
    let sizes = [0.0, 2.75, 255.5, 60_000.0, 9e18, 9.4e18, f32::INFINITY, f32::NAN];
    let x = Tensor::from_vec(sizes.map(|it| [it, -it]).concat(), [16])?;
    for (from, to) in [DType::F32, DType::F16].into_iter().flat_map(|it| [(it, DType::I64), (it, DType::U8)])
    {
        let x = x.to_dtype(from)?;
        close(&x.to_device(gpu())?.to_dtype(to)?, &x.to_dtype(to)?, to)?;
    }
    Ok(())
}

#[test]
fn functions_of_halves_are_rounded_once() -> Result<()> {
    let x = ((Tensor::arange(160)? - 80)? / 9)?.to_dtype(DType::F16)?;
    for function in [Tensor::exp, Tensor::sigmoid, Tensor::tanh, |x: &Tensor| x.pow(3)] {
        let ours = function(&x.to_device(gpu())?)?.to_device(Device::Cpu)?.to_dtype(DType::F32)?;
        let expected = function(&x.to_dtype(DType::F32)?)?;
        let excess = ((ours - &expected)?.abs()? - (expected.abs()? / 2000)?)?;
        assert!(as_f64(&excess).into_iter().all(|it| it <= 0.0), "{excess}");
    }
    Ok(())
}

#[test]
fn a_long_product_of_halves_is_rounded_once() -> Result<()> {
    let terms = [vec![100_f32; 2048], vec![-100.0; 2047], vec![1.0]].concat();
    let x = Tensor::from_vec(terms, [1, 4096])?.to_dtype(DType::F16)?.to_device(gpu())?;
    assert_eq!(x.matmul(&x.ones_like()?.t()?)?.to_dtype(DType::F32)?.item::<f32>()?, 101.0);
    Ok(())
}
