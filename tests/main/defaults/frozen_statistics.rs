//! The running statistics of a norm whose parameters are frozen, unfrozen or set.

use layers_core::prelude::*;

use super::modes::step;
use crate::common::assert_fails;
use crate::train::net;

#[test]
fn a_teacher_that_follows_its_student_does_not_keep_stale_statistics() -> Result<()> {
    let follow = |frozen: &str, with_buffers: bool| {
        let (mut student, x) = (net(0), Tensor::randn([8, 3])?);
        let mut teacher = student.duplicate();
        teacher.freeze_matching(frozen)?;
        (0..4).try_for_each(|_| {
            step(&mut student, &x)?;
            let own = student.state_dict()?;
            teacher.named_parameters().iter().try_for_each(|(path, it)| it.set(&own[path]))?;
            if with_buffers {
                teacher.named_buffers().iter().try_for_each(|(path, it)| it.set(&own[path]))?;
            }
            teacher.call(&x).map(drop)
        })
    };
    assert_fails(follow("**", false), &["set its buffers with them"]);
    follow("**.weight", false)?;
    follow("**", true)
}

#[test]
fn stale_statistics_are_seen_without_a_weight_and_through_a_state_dict() -> Result<()> {
    let follow = |affine: bool, with_buffers: bool| {
        let mut student = sequential![Linear::new(3, 3), BatchNorm1d::new(3).affine(affine)];
        let (mut teacher, x) = (student.duplicate(), Tensor::randn([8, 3])?);
        teacher.freeze();
        (0..5).try_for_each(|_| {
            Sgd::new(0.1).step_with(&mut student, |it| (it.call(&x)? - &x)?.square()?.mean(..))?;
            let mut state = teacher.state_dict()?;
            state.extend(
                student.state_dict()?.into_iter().filter(|it| with_buffers || !it.0.contains("running")),
            );
            teacher.load_state_dict(&state)?;
            teacher.call(&x).map(drop)
        })
    };
    for affine in [false, true] {
        assert_fails(follow(affine, false), &["set its buffers with them"]);
        follow(affine, true)?;
    }
    Ok(())
}

#[test]
fn statistics_are_unfrozen_with_the_parameters_however_that_is_done() -> Result<()> {
    let ways: [fn(&mut Sequential) -> Result<()>; 2] = [
        |net| ["**.weight", "**.bias"].into_iter().try_for_each(|it| net.unfreeze_matching(it)),
        |net| {
            net.visit_mut(|_, param: &mut Param| {
                param.unfreeze();
                Ok(())
            })
        },
    ];
    for (unfreeze, affine) in ways.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        for is_kept in [false, true] {
            let mut net = sequential![Linear::new(3, 3), BatchNorm1d::new(3).affine(affine)];
            net.freeze();
            if is_kept {
                net.freeze_matching("**.running_*")?;
            }
            unfreeze(&mut net)?;
            assert_eq!(net.named_buffers()["1.running_var"].is_frozen(), is_kept);
        }
    }
    let mut net = sequential![Linear::new(3, 3), BatchNorm1d::new(3).affine(false)];
    ["**.running_*", "0"].into_iter().try_for_each(|it| net.freeze_matching(it))?;
    net.unfreeze_matching("0")?;
    assert!(net.named_buffers()["1.running_var"].is_frozen());
    Ok(())
}

#[test]
fn a_critic_that_is_frozen_for_each_step_does_not_change_statistics_unseen() -> Result<()> {
    let alternate = |steps: usize, rest: fn(&mut Sequential)| {
        let (mut critic, x) = (net(0), Tensor::randn([8, 3])?);
        (0..6).try_for_each(|_| {
            critic.unfreeze();
            critic.train();
            (0..steps).try_for_each(|_| step(&mut critic, &x).map(drop))?;
            critic.freeze();
            critic.duplicate().freeze();
            rest(&mut critic);
            critic.call(&x).map(drop)
        })
    };
    assert_fails(alternate(2, |_| {}), &["from step to step", "leave it unfrozen"]);
    alternate(2, Sequential::eval)?;
    alternate(2, |it| it.load_state_dict(&net(1).state_dict().unwrap()).map(|()| it.train()).unwrap())?;
    alternate(16, |_| {})
}

#[test]
fn a_batch_norm_whose_parameters_all_train_uses_the_batch() -> Result<()> {
    let (mut norm, x) = (BatchNorm1d::new(1), Tensor::from_vec(vec![99_f32, 101.0], [2, 1])?);
    norm.freeze();
    norm.unfreeze_matching("bias")?;
    assert!(norm.call(&x)?.mean(..)?.item::<f32>()? > 99.0);
    norm.unfreeze_matching("weight")?;
    assert_eq!(norm.call(&x)?.mean(..)?.item::<f32>()?, 0.0);

    norm.freeze_matching("running_*")?;
    norm.freeze();
    norm.unfreeze_matching("weight")?;
    norm.unfreeze_matching("bias")?;
    assert!(norm.call(&x)?.mean(..)?.item::<f32>()? > 50.0);
    Ok(())
}
