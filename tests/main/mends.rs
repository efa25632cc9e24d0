//! Each test makes a mistake, reads the mend in its message, and applies just that.

use layers_core::prelude::*;

use crate::common::{as_f64, assert_fails, assert_near, reloaded};

#[track_caller]
fn assert_same(found: Result<Tensor>, expected: &Tensor) {
    let found = found.unwrap();
    assert_eq!(found.shape(), expected.shape());
    assert_near("the mended result", &as_f64(&found), &as_f64(expected), 1e-6);
}

fn fit(model: &mut Sequential, set: fn(Fit<'_>) -> Fit<'_>, loss: Loss) -> Result<usize> {
    let batches = from_fn(2, |_| Tensor::ones([2, 2]));
    Ok(set(Trainer::new(model, Sgd::new(0.1), batches, loss).quiet(true)).fit()?.epochs().len())
}

type Fit<'a> = Trainer<'a, Sequential, Tensor>;
type Loss = fn(&Sequential, &Tensor) -> Result<Tensor>;

#[test]
fn a_loss_from_outside_the_closure() -> Result<()> {
    let (model, x) = (Linear::new(2, 1), Tensor::ones([3, 2])?);
    let output = model.call(&x)?;
    let outside = |_: &Linear| output.sum(..);
    for result in [model.value_and_grad(outside), model.value_and_grad_allow_unused(outside)] {
        let error = result.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Gradient);
        assert!(error.message().ends_with("call the model inside the closure"), "{error}");
        assert!(!error.message().contains("allow_unused"), "{error}");
    }
    assert_eq!(as_f64(&model.value_and_grad(|model| model.call(&x)?.sum(..))?.1["weight"]), [3.0; 2]);

    let error = model.value_and_grad(|model| model.call(&x)?.detach().sum(..)).unwrap_err().message();
    assert!(error.contains("no `detach`") && !error.contains("allow_unused"), "{error}");
    Ok(())
}

#[test]
fn unused_parameters() -> Result<()> {
    let (mut model, x) = (sequential![Linear::new(2, 1), Linear::new(2, 1)], Tensor::ones([3, 2])?);
    let first: Loss = |model, x| model.get("0")?.call(x)?.mean(..);
    assert_fails(
        model.value_and_grad(|it| first(it, &x)),
        &["`freeze` them", "`value_and_grad_allow_unused`"],
    );
    assert_eq!(model.value_and_grad_allow_unused(|it| first(it, &x))?.1.len(), 2);
    assert_fails(fit(&mut model, |it| it, first), &["`allow_unused(true)` on a trainer"]);
    assert_eq!(fit(&mut model, |it| it.allow_unused(true), first)?, 1);
    model.freeze_matching("1")?;
    assert_eq!(model.value_and_grad(|it| first(it, &x))?.1.len(), 2);

    // A batch may reach only a frozen part, or have nothing to learn from.
    assert!(model.value_and_grad_allow_unused(|it| it.get("1")?.call(&x)?.sum(..))?.1.is_empty());
    assert!(model.value_and_grad_allow_unused(|_| Tensor::zeros([1]))?.1.is_empty());
    Ok(())
}

#[test]
fn masks_of_attention() -> Result<()> {
    let (attention, x) = (MultiheadAttention::new(4, 2), Tensor::randn([2, 3, 4])?);
    let tokenized = Tensor::from_vec(vec![1_i64, 1, 0, 1, 1, 0], [2, 3])?;
    let data = x.narrow(1, 0, 2)?;
    let expected = attention.call(&data)?;
    let attend =
        |x: &Tensor, mask: &Tensor| attention.call(&Masked::new(x).key_padding_mask(mask))?.narrow(1, 0, 2);

    assert_fails(
        attend(&x, &tokenized),
        &["`attention_mask` is, give `mask.eq(0)?`", "hidden, `mask.ne(0)?`"],
    );
    let mask = tokenized.eq(0)?;
    assert_same(attend(&x, &mask), &expected);
    assert_same(attend(&x, &((&tokenized * -1)? + 1)?.ne(0)?), &expected);

    let time_first = x.transpose(0, 1)?;
    assert_fails(attend(&time_first, &mask), &["batch first", "`transpose(0, 1)`", "`t()`"]);
    assert_same(attend(&time_first.transpose(0, 1)?, &mask), &expected);
    assert_fails(attend(&x, &mask.t()?), &["`t()` to the mask"]);
    let wide = index!(mask[:, None, None])?;
    assert_fails(attend(&x, &wide), &["`reshape([2, 3])`"]);
    assert_same(attend(&x, &wide.reshape([2, 3])?), &expected);
    assert_fails(attention.call(&Masked::new(&x).attn_mask(&mask)), &["goes to `key_padding_mask`"]);
    let square = index!(mask[0])?.expand([3, 3])?;
    assert_fails(attend(&x, &square), &["goes to `attn_mask`"]);
    assert_same(attention.call(&Masked::new(&x).attn_mask(&square))?.narrow(1, 0, 2), &expected);

    let (heads, seen) = (x.unsqueeze(1)?, data.unsqueeze(1)?);
    let expected = heads.scaled_dot_product_attention(&seen, &seen, AttentionOptions::new())?;
    let attend = |mask: &Tensor| {
        heads.scaled_dot_product_attention(&heads, &heads, AttentionOptions::new().attn_mask(mask))
    };
    assert_fails(attend(&tokenized), &["`index!(mask[:, None, None])?`"]);
    let mask = index!(tokenized[:, None, None])?;
    assert_fails(attend(&mask), &["`attention_mask` is, give `mask.ne(0)?`"]);
    assert_same(attend(&mask.ne(0)?), &expected);
    Ok(())
}

#[test]
fn sequences_with_time_first() -> Result<()> {
    let (x, memory) = (Tensor::randn([5, 2, 4])?, Tensor::randn([7, 2, 4])?);
    let (gru, state) = (Gru::new(4, 3), Some(Tensor::zeros([1, 2, 3])?));
    let attention = MultiheadAttention::new(4, 2);
    assert_fails(gru.call(&(x.clone(), state.clone())), &["`transpose(0, 1)`"]);
    assert_fails(attention.call(&(x.clone(), memory.clone(), memory.clone())), &["`transpose(0, 1)`"]);
    let (x, memory) = (x.transpose(0, 1)?, memory.transpose(0, 1)?);
    assert_eq!(gru.call(&(x.clone(), state))?.0.shape(), shape![2, 5, 3]);
    assert_eq!(attention.call(&(x, memory.clone(), memory))?.shape(), shape![2, 5, 4]);
    Ok(())
}

#[test]
fn labels_of_classes() -> Result<()> {
    let (logits, labels) = (Tensor::randn([6, 4])?, Tensor::from_vec(vec![0_i64, 3, 1, 2, 2, 0], [6])?);
    for score in [cross_entropy, nll_loss, accuracy] {
        let expected = score(&logits, &labels)?;
        let floats = labels.to_dtype(DType::F32)?;
        assert_fails(score(&logits, &floats), &["`to_dtype(DType::I64)`"]);
        assert_same(score(&logits, &floats.to_dtype(DType::I64)?), &expected);

        assert_fails(score(&logits, &labels.unsqueeze(1)?), &["`squeeze(1)`"]);
        let column = floats.unsqueeze(1)?;
        assert_fails(
            score(&logits, &column),
            &["`squeeze(1)`, and convert them with `to_dtype(DType::I64)`"],
        );
        assert_same(score(&logits, &column.squeeze(1)?.to_dtype(DType::I64)?), &expected);

        let one_hot = labels.one_hot(4)?;
        assert_fails(score(&logits, &one_hot), &["`argmax(1)`"]);
        assert_same(score(&logits, &one_hot.argmax(1)?), &expected);

        let (steps, tokens) = (logits.reshape([2, 3, 4])?, labels.reshape([2, 3])?);
        assert_fails(
            score(&steps, &tokens),
            &["`flatten(0, -2)` to the logits and `flatten(0, -1)` to the labels"],
        );
        assert_same(score(&steps.flatten(0, -2)?, &tokens.flatten(0, -1)?), &expected);
    }
    assert_fails(cross_entropy(&logits, &(&labels + 1)?), &["label 4", "count the classes from 0"]);
    assert_fails(mse_loss(&logits, &labels), &["use `cross_entropy`"]);
    Ok(())
}

#[test]
fn one_logit_for_each_sample() -> Result<()> {
    let (logits, labels) =
        (Tensor::from_vec(vec![2_f32, -2.0], [2, 1])?, Tensor::from_vec(vec![1_i64, 0], [2])?);
    assert_fails(cross_entropy(&logits.squeeze(1)?, &labels), &["`binary_cross_entropy_with_logits`"]);
    let loss = binary_cross_entropy_with_logits;
    assert_fails(loss(&logits, &labels), &["`target.reshape(input.shape())?`"]);
    let target = labels.reshape(logits.shape())?;
    assert_fails(loss(&logits, &target), &["the target with `to_dtype(DType::F32)`"]);
    let target = target.to_dtype(DType::F32)?;
    assert_fails(binary_cross_entropy(&logits, &target), &["use `binary_cross_entropy_with_logits`"]);
    assert_near("the loss", &as_f64(&loss(&logits, &target)?), &[(-2_f64).exp().ln_1p()], 1e-6);

    assert_fails(accuracy(&logits, &labels), &["`logits.gt(0)?`"]);
    assert_eq!(as_f64(&accuracy(&logits.gt(0)?, &labels)?), [1.0]);
    Ok(())
}

#[test]
fn the_axes_of_images() -> Result<()> {
    let images = Tensor::randn([2, 3, 5, 5])?;
    let last = images.permute([0, 2, 3, 1])?;
    for layer in [
        Conv2d::new(3, 2, 3).into_boxed(),
        BatchNorm2d::new(3).into_boxed(),
        InstanceNorm2d::new(3).into_boxed(),
    ] {
        assert_fails(layer.call(&last), &["`permute([0, 3, 1, 2])`"]);
        assert_same(layer.call(&last.permute([0, 3, 1, 2])?), &layer.call(&images)?);
    }
    let (conv, grey) = (Conv2d::new(1, 2, 3), images.mean(1)?);
    assert_fails(conv.call(&grey), &["`unsqueeze(1)`"]);
    assert_eq!(conv.call(&grey.unsqueeze(1)?)?.shape(), shape![2, 2, 3, 3]);
    assert_fails(conv.call(&images), &["give the layer 3 input channels"]);

    assert_fails(Linear::new(75, 1).call(&images), &["put `Flatten` before it"]);
    assert_fails(Linear::new(80, 1).call(&images), &["put `Flatten` before it", "75 input features"]);
    assert_fails(sequential![Flatten, Linear::new(80, 1)].call(&images), &["75 input features"]);
    assert_eq!(sequential![Flatten, Linear::new(75, 1)].call(&images)?.shape(), shape![2, 1]);
    assert_fails(Linear::new(3, 1).call(&images), &["`transpose(1, -1)`"]);
    assert_eq!(Linear::new(3, 1).call(&images.transpose(1, -1)?)?.shape(), shape![2, 5, 5, 1]);

    assert_fails(images.reshape([-1, 80]), &["each sample has 75 elements", "`flatten(1, -1)`"]);
    assert_eq!(images.flatten(1, -1)?.shape(), shape![2, 75]);
    assert_fails(images.reshape([2, 3, 24]), &["150 elements", "144 elements", "may be -1"]);
    assert_eq!(images.reshape([2, 3, -1])?.shape(), shape![2, 3, 25]);
    Ok(())
}

#[test]
fn the_types_of_inputs() -> Result<()> {
    let fc = Linear::new(2, 1);
    let expected = fc.call(&Tensor::from_vec(vec![1.0_f32, 0.0], [2])?)?;
    let literals = Tensor::from_vec(vec![1.0, 0.0], [2])?;
    assert_fails(fc.call(&literals), &["the input with `to_dtype(DType::F32)`", "`1.0_f32`"]);
    assert_same(fc.call(&literals.to_dtype(DType::F32)?), &expected);
    let pixels = Tensor::from_vec(vec![255_u8, 0], [2])?;
    assert_fails(fc.call(&pixels), &["`to_dtype(DType::F32)`, and divide an image by 255"]);
    assert_same(fc.call(&(pixels.to_dtype(DType::F32)? / 255)?), &expected);

    let table = Embedding::new(2, 3);
    assert_fails(table.call(&literals), &["`to_dtype(DType::I64)`"]);
    let ids = literals.to_dtype(DType::I64)?;
    assert_same(table.call(&ids), &table.weight().tensor()?.flip(0)?);

    assert_fails(literals.masked_fill(&ids, 7), &["`mask.ne(0)?`"]);
    assert_eq!(as_f64(&literals.masked_fill(&ids.ne(0)?, 7)?), [7.0, 0.0]);
    assert_fails(grad(&ids, |x| x.sum(..)), &["`to_dtype`"]);
    assert_eq!(as_f64(&grad(&ids.to_dtype(DType::F32)?, |x| x.sum(..))?), [1.0; 2]);
    assert_fails(Param::from_tensor(&ids), &["use a `Buffer`"]);
    assert_same(Buffer::from_tensor(&ids)?.tensor(), &ids);
    Ok(())
}

#[test]
fn reading_numbers() -> Result<()> {
    let x = Tensor::arange(3)?;
    assert_fails(x.to_vec::<f32>(), &["`to_vec::<i64>()`", "`to_dtype(DType::F32)`"]);
    assert_eq!(x.to_vec::<i64>()?, [0, 1, 2]);
    let x = x.to_dtype(DType::F32)?;
    assert_eq!(x.to_vec::<f32>()?, [0.0, 1.0, 2.0]);
    assert_fails(x.item::<f32>(), &["`mean(..)`", "`to_vec`"]);
    assert_fails(x.mean(..)?.item::<i64>(), &["`item::<f32>()`"]);
    assert_eq!(x.mean(..)?.item::<f32>()?, 1.0);
    assert_fails(grad(&x, |x| x * 2), &["`sum(..)`"]);
    assert_eq!(as_f64(&grad(&x, |x| (x * 2)?.sum(..))?), [2.0; 3]);
    Ok(())
}

#[test]
fn products_of_matrices() -> Result<()> {
    let x = Tensor::ones([1, 2, 3])?;
    assert_fails(x.matmul(&x), &["`transpose(-2, -1)` to the second"]);
    assert_fails(x.t(), &["`transpose(-2, -1)`"]);
    assert_eq!(as_f64(&x.matmul(&x.transpose(-2, -1)?)?), [3.0; 4]);
    Ok(())
}

#[test]
fn the_state_of_a_model() -> Result<()> {
    let (mut norm, x) = (BatchNorm1d::new(2).eps(0.0), Tensor::ones([1, 2])?);
    assert_fails(norm.call(&x), &["call `eval`"]);
    norm.eval();
    assert_same(norm.call(&x), &x);

    let mut lazy = Linear::lazy(3);
    assert_fails(lazy.call(&x), &["call `build`"]);
    lazy.build(&x)?;
    assert_eq!(lazy.call(&x)?.shape(), shape![1, 3]);

    let (mut head, images) = (sequential![Flatten, Linear::lazy(3)], Tensor::symbolic(shape!["n", 2, "w"]));
    assert_fails(head.build(&images), &["pool that axis away"]);
    let mut head = sequential![AdaptiveAvgPool1d::new(1), Flatten, Linear::lazy(3)];
    head.build(&images)?;
    assert_eq!(head.parameter_count(), 9);

    let teacher = lazy.share();
    let student = Lambda::new(move |x| teacher.call(x));
    assert_fails(student.call(&x), &["`freeze` it"]);
    lazy.freeze();
    assert_same(student.call(&x), &lazy.call(&x)?);

    assert_fails(head.push_named("0", Relu), &["use `set`"]);
    head.set("0", Relu)?;
    assert_eq!(head.get("0")?.cell_init_args(), Relu.cell_init_args());
    Ok(())
}

#[test]
fn an_optimizer_and_its_model() -> Result<()> {
    let new = || Param::new([1], Init::ones());
    let gradients = |it: &Param| it.value_and_grad(Param::tensor).map(|it| it.1);
    let (mut first, mut second, mut optimizer) = (new(), new(), Adam::new(0.5));
    let of_first = gradients(&first)?;
    assert_fails(optimizer.step(&mut second, &of_first), &["the model that `value_and_grad` was called on"]);
    optimizer.step(&mut first, &of_first)?;
    let of_second = gradients(&second)?;
    assert_fails(optimizer.step(&mut second, &of_second), &["make a new optimizer"]);
    Adam::new(0.5).step(&mut second, &of_second)?;
    assert_same(second.tensor(), &first.tensor()?);
    assert_near("the step", &as_f64(&first.tensor()?), &[0.5], 1e-6);
    Ok(())
}

#[test]
fn the_options_of_a_trainer() -> Result<()> {
    let mut model = sequential![Linear::new(2, 1)];
    let mean: Loss = |model, x| model.call(x)?.mean(..);
    assert_fails(fit(&mut model, |it| it, |model, x| model.call(x)), &["reduce it with `mean(..)`"]);
    model.freeze();
    assert_fails(fit(&mut model, |it| it, mean), &["`unfreeze`"]);
    model.unfreeze();
    assert_eq!(fit(&mut model, |it| it, mean)?, 1);
    assert_fails(fit(&mut model, |it| it.minimize("val_loss"), mean), &["`validation` batches"]);
    let epochs =
        fit(&mut model, |it| it.minimize("val_loss").validation(from_fn(1, |_| Tensor::ones([2, 2]))), mean);
    assert_eq!(epochs?, 1);
    Ok(())
}

#[test]
fn the_length_and_direction_of_a_schedule() -> Result<()> {
    let fit = |optimizer: Sgd| {
        let (mut model, batches) = (Linear::new(2, 1), from_fn(5, |_| Tensor::ones([2, 2])));
        let trainer = Trainer::new(&mut model, optimizer, batches, |model, x| model.call(x)?.mean(..));
        trainer.epochs(4).quiet(true).fit().map(|history| history.epochs().len())
    };
    assert_fails(fit(Sgd::new(0.1).schedule(CosineAnnealingLr::new(4))), &["make it 20"]);
    assert_eq!(fit(Sgd::new(0.1).schedule(CosineAnnealingLr::new(20)))?, 4);
    assert_fails(fit(Sgd::new(0.1).schedule(ReduceLrOnPlateau::max())), &["`ReduceLrOnPlateau::min()`"]);
    assert_eq!(fit(Sgd::new(0.1).schedule(ReduceLrOnPlateau::min()))?, 4);
    Ok(())
}

#[test]
fn the_mask_of_a_padded_batch() -> Result<()> {
    let mut batches = from_fn(2, |i| Tensor::arange(i + 1)).batch(2).collate_padded(0.0);
    let padded = batches.epoch().next().unwrap()?;
    let (labels, logits) = (padded.values(), Tensor::randn([2, 3, 2])?);
    let mend = "`labels.masked_fill(&padded.mask().logical_not()?, -100)?`";
    assert_fails(cross_entropy(&logits, labels), &[mend]);
    assert_same(
        cross_entropy(&logits, &labels.masked_fill(&padded.mask().logical_not()?, -100)?),
        &cross_entropy(&logits, &Tensor::from_vec(vec![0_i64, -100, 0, 1], [2, 2])?)?,
    );

    let (attention, x) = (MultiheadAttention::new(4, 2), Tensor::randn([2, 2, 4])?);
    let first = |mask: &Tensor| index!(attention.call(&Masked::new(&x).key_padding_mask(mask))?[:1, :1]);
    assert_fails(first(padded.mask()), &["give it `padded.mask().logical_not()?`"]);
    assert_same(first(&padded.mask().logical_not()?), &attention.call(&index!(x[:1, :1])?)?);
    Ok(())
}

#[test]
fn a_gradient_that_would_be_lost() -> Result<()> {
    let (weight, other) = (Param::new([1], Init::constant(3.0)), Param::new([1], Init::zeros()));
    let copy = |finish: fn(&Tensor) -> Tensor| {
        weight.value_and_grad(|it| other.set(&finish(&it.tensor()?)).and_then(|()| it * 2))
    };
    assert_fails(copy(Tensor::clone), &["or `detach` it"]);
    assert_eq!(as_f64(&copy(Tensor::detach)?.1[""]), [2.0]);
    assert_eq!(as_f64(&other.tensor()?), [3.0]);

    let mut half = weight.duplicate();
    half.set_dtype(DType::F16)?;
    let step = |it: &mut Param| {
        let (_, gradients) = it.value_and_grad(|it| it.tensor()?.to_dtype(DType::F32)? * 131_072)?;
        Sgd::new(1.0 / 131_072.0).step(it, &gradients)
    };
    assert_fails(step(&mut half), &["train in bf16 or f32"]);
    half.set_dtype(DType::BF16)?;
    step(&mut half)?;
    assert_eq!(as_f64(&half.tensor()?), [2.0]);
    Ok(())
}

#[test]
fn a_loaded_model_with_no_mode() -> Result<()> {
    let (mut model, x) = (reloaded(&Dropout::new(0.5))?, Tensor::ones([8])?);
    assert_fails(model.call(&x), &["call `eval()` on the model to predict"]);
    model.eval();
    assert_same(model.call(&x), &x);
    Ok(())
}
