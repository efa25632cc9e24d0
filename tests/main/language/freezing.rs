//! What is frozen or trained around an adapter, and when that would leave nothing to learn.

use layers_core::prelude::*;

use super::bases::{base, drawn, load, train};
use crate::common::{assert_fails, values};

#[test]
fn a_weight_is_as_frozen_after_lora_or_a_norm_as_before() -> Result<()> {
    for (is_frozen, merges) in [(false, false), (false, true), (true, true)] {
        let mut model = base()?;
        if is_frozen {
            model.freeze_matching("up")?;
        }
        model.add_lora("up", Lora::new(2))?;
        for mut model in [Sequential::from_bytes(&model.to_bytes()?)?, model] {
            assert!(!train(&mut model)?.contains(&"up.weight".into()));
            if merges { model.merge_lora() } else { model.remove_lora() }?;
            assert_eq!(train(&mut model)?.contains(&"up.weight".into()), !is_frozen);
            model.weight_norm("up")?;
            assert_eq!(train(&mut model)?.contains(&"up.weight_g".into()), !is_frozen);
        }
    }
    Ok(())
}

#[test]
fn adapters_that_would_stay_zero_are_refused() -> Result<()> {
    let mut model = base()?;
    model.add_lora("**", Lora::new(2))?;
    model.freeze_matching("up")?;
    train(&mut model.duplicate())?;
    model.freeze();
    model.unfreeze_matching("head.bias")?;
    assert_fails(train(&mut model), &["`up.lora_B.weight`", "freeze the model before `add_lora`"]);
    model.freeze_matching("**.lora_*")?;
    assert_eq!(train(&mut model)?, ["head.bias"]);
    model.unfreeze_matching("**.lora_*")?;
    assert_eq!(train(&mut model)?.len(), 5);
    model.freeze_matching("**.weight")?;
    assert_eq!(train(&mut model)?, ["head.bias"]);
    Ok(())
}

#[test]
fn a_new_head_is_not_left_random_by_freezing_the_base() -> Result<()> {
    let headless = |is_frozen_first: bool, pattern| -> Result<Sequential> {
        let mut model = drawn(4);
        if is_frozen_first {
            model.freeze();
        }
        load(&mut model, &base()?, LoadOptions::new().ignore("head"))?;
        model.freeze();
        model.add_lora(pattern, Lora::new(2)).map(|()| model)
    };
    for mut model in [headless(false, "up")?, headless(true, "up")?] {
        assert_fails(train(&mut model), &["`head.weight`", "unfreeze_matching(\"head\")"]);
        let mut fixed = model.duplicate();
        fixed.freeze_matching("head")?;
        assert_eq!(train(&mut fixed)?.len(), 2);
        model.unfreeze_matching("head")?;
        assert_eq!(train(&mut model)?.len(), 4);
        model.freeze();
        model.unfreeze_matching("**.lora_*")?;
        assert_eq!(train(&mut model)?.len(), 2);
    }
    assert_eq!(train(&mut headless(false, "**")?)?.len(), 4);
    Ok(())
}

#[test]
fn a_new_head_is_not_left_random_by_quantising_the_base() -> Result<()> {
    let mut model = drawn(1);
    model.quantize("**", Quantization::Q8_0)?;
    load(&mut model, &drawn(2), LoadOptions::new().ignore("head"))?;
    model.freeze();
    model.add_lora("up", Lora::new(4))?;
    assert_fails(train(&mut model), &["`head.weight` was neither loaded nor trained"]);
    Ok(())
}

#[test]
fn a_penalty_on_the_parameters_takes_them_as_they_are_stored() -> Result<()> {
    let mut model = base()?;
    model.freeze_matching("up")?;
    model.add_lora("up", Lora::new(4))?;
    model.weight_norm("head")?;
    let (_, gradients) = model.value_and_grad(|model| {
        let squares = model.named_parameters().into_values().map(|it| it.tensor()?.square()?.sum(..));
        Tensor::stack(&squares.collect::<Result<Vec<_>>>()?, 0)?.sum(..)
    })?;
    let stored = model.state_dict()?;
    assert_eq!(gradients.iter().count(), 5);
    for (path, gradient) in gradients.iter() {
        assert_eq!(values(gradient), values(&(&stored[path] * 2)?), "{path}");
    }
    for param in model.named_parameters().values() {
        param.set(&param.tensor()?.clamp(-0.1, 0.1)?)?;
    }
    for (path, clipped) in model.state_dict()? {
        assert_eq!(values(&clipped), values(&stored[&path].clamp(-0.1, 0.1)?), "{path}");
    }
    model.merge_lora()?;
    model.merge_norms()
}

#[test]
fn the_spectral_norm_of_a_frozen_target_is_not_left_behind() -> Result<()> {
    let (mut online, x) = (Linear::new(6, 6), Tensor::randn([2, 6])?);
    online.spectral_norm("weight")?;
    let follow = |with_buffers: bool| {
        let mut target = online.duplicate();
        target.freeze();
        (0..4).try_for_each(|_| {
            let own = online.state_dict()?;
            target.named_parameters().iter().try_for_each(|(path, it)| it.set(&own[path]))?;
            if with_buffers {
                target.named_buffers().iter().try_for_each(|(path, it)| it.set(&own[path]))?;
            }
            target.call(&x).map(drop)
        })
    };
    assert_fails(follow(false), &["spectral norm", "set its buffers with them"]);
    follow(true)
}
