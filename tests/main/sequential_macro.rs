//! Loops, branches and spreads in `sequential!`, and the layers that join others.

use layers_core::prelude::*;

use crate::common::{assert_fails, reloaded, values};

fn entries(net: &Sequential) -> String {
    let entry =
        |(key, layer): (&str, &dyn Forward)| format!("{key}={}", layer.cell_init_args().replace("()", ""));
    net.keys().zip(net.iter().map(|it| &**it)).map(entry).collect::<Vec<_>>().join(" ")
}

#[test]
fn numbers_count_the_layers_that_are_there() {
    let net = |kind: Option<u8>| {
        sequential![
            for _ in 0..2 { Relu, if kind.is_some() { Tanh } },
            if let Some(0) = kind { Silu } else if kind.is_some() { Mish, Mish } else {},
            if kind.is_some() { Some(Selu) } else { None },
            ..[Relu6],
            ..sequential![a: ::layers_core::nn::Identity],
        ]
    };
    assert_eq!(entries(&net(None)), "0=Relu 1=Relu 2=None 3=Relu6 4=Identity");
    assert_eq!(entries(&net(Some(0))), "0=Relu 1=Tanh 2=Relu 3=Tanh 4=Silu 5=Selu 6=Relu6 7=Identity");
    assert_eq!(net(Some(1)).len(), 9);
    assert_eq!(
        sequential![if net(None).is_empty() { Elu.alpha(3.0) } else { Elu }.alpha(2.0)][0].cell_init_args(),
        "Elu(alpha=2.0)"
    );
}

#[test]
fn keys_stay_whichever_branch_is_taken() {
    let net = |big: bool| {
        sequential![
            if big { act: Silu, more: Tanh } else { act: Relu },
            for i in 0..2 { let next = i + 1; "block{next}": Relu },
            gate: if big { Mish } else { Selu },
            extra: if big { Tanh },
            stack: for _ in 0..2 { Relu },
            ..sequential![kept: Identity],
            ..[("pair", Tanh)],
            "{}": ..[Relu6],
        ]
    };
    let rest = "stack=Sequential(0=Relu, 1=Relu) kept=Identity pair=Tanh {}=Sequential(0=Relu6)";
    assert_eq!(
        entries(&net(false)),
        format!("act=Relu block1=Relu block2=Relu gate=Selu extra=Sequential {rest}")
    );
    assert_eq!(
        entries(&net(true)),
        format!("act=Silu more=Tanh block1=Relu block2=Relu gate=Mish extra=Tanh {rest}")
    );
}

#[test]
fn a_key_that_is_made_twice_loses_no_layer_in_silence() -> Result<()> {
    let net = sequential![for i in [1, 1] { "a{i}": Relu }];
    assert_eq!(net.len(), 2);
    assert_fails(net.call(&Tensor::ones([1])?), &["given twice", "a1"]);
    assert_fails(Parallel::sum(net).call(&Tensor::ones([1])?), &["given twice"]);
    Ok(())
}

#[test]
fn a_stepped_slice_is_removed() -> Result<()> {
    let mut net = sequential![for _ in 0..6 {
        Relu
    }];
    assert!(net.remove_range_by(1.., -2)?.keys().eq(["5", "3", "1"]));
    assert_fails(net.remove_range_by(.., 0), &["step"]);
    assert!(net.keys().eq(["0", "2", "4"]));
    Ok(())
}

#[test]
fn branches_are_joined_and_saved() -> Result<()> {
    let x = Tensor::from_vec(vec![-1_f32, 2.0], [1, 2])?;
    let branches = || sequential![a: Relu, b: Residual::new(Identity)];
    assert_eq!(values(&reloaded(&Parallel::concat(1, branches()))?.call(&x)?), [0.0, 2.0, -2.0, 4.0]);
    assert_eq!(values(&reloaded(&sequential![Parallel::sum(branches())])?.call(&x)?), [-2.0, 6.0]);

    let narrow = || Linear::new(2, 1);
    assert_fails(Residual::new(narrow()).call(&x), &["[1, 2] and [1, 1]"]);
    assert_fails(Parallel::sum(sequential![Identity, narrow()]).call(&x), &["[1, 2] and [1, 1]"]);
    assert_fails(Parallel::sum(Sequential::new()).call(&x), &["one branch"]);
    let net = sequential![both: Parallel::sum(sequential![wide: Linear::new(3, 1)])];
    assert!(net.named_parameters().keys().eq(["both.wide.weight", "both.wide.bias"]));
    assert_fails(net.call(&x), &["both.wide: Linear"]);
    Ok(())
}

type WithMask = (Tensor, Tensor);

#[derive(Cell)]
struct Hide(Linear);

#[forward]
impl Hide {
    fn forward(&self, x: &Tensor, mask: &Tensor) -> Result<WithMask> {
        Ok((x.apply(&self.0)?.masked_fill(mask, 0)?, mask.clone()))
    }
}

#[test]
fn layers_chain_over_any_tensors() -> Result<()> {
    let input = (Tensor::ones([2, 3])?, Tensor::from_vec(vec![true, false], [2, 1])?);
    let mut net = sequential_of![WithMask; for _ in 0..2 { Hide(Linear::lazy(1)) }];
    net.build(&input)?;
    let by_hand = net[1].call(&net[0].call(&input)?)?.0;
    assert_eq!((values(&reloaded(&net)?.call(&input)?.0), values(&by_hand)[0]), (values(&by_hand), 0.0));
    assert_eq!(
        SequentialOf::<WithMask>::from_init_args(&net.cell_init_args())?.fingerprint(),
        net.fingerprint()
    );
    Ok(())
}
