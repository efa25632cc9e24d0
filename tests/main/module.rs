//! What `Module` and `Forward` give every cell.

use layers_core::prelude::*;

use crate::common::{assert_fails, reloaded, values};

#[derive(Cell)]
#[cell(chain)]
struct Tied {
    first: Linear,
    second: Linear,
}

fn tied() -> Tied {
    let first = Linear::new(1, 1).bias(false);
    Tied { second: first.share(), first }
}

fn weight(model: &impl Module, path: &str) -> Vec<f32> {
    values(&model.state_dict().unwrap()[path])
}

#[test]
fn a_tied_parameter_counts_once_and_gets_the_summed_gradient() -> Result<()> {
    let net = tied();
    net.named_parameters()["first.weight"].set(&Tensor::full([1, 1], 3.0)?)?;
    assert!(net.named_parameters().keys().eq(["first.weight"]) && net.parameter_count() == 1);
    assert!(net.state_dict()?.keys().eq(["first.weight", "second.weight"]));
    let (loss, grads) = net.value_and_grad(|net| net.call(&Tensor::ones([1])?))?;
    assert_eq!((loss.item::<f32>()?, values(&grads["first.weight"]), grads.len()), (9.0, vec![6.0], 1));
    Ok(())
}

#[test]
fn a_duplicate_made_before_first_use_is_equal_independent_and_still_tied() -> Result<()> {
    let net = tied();
    let copy = net.duplicate();
    let before = weight(&net, "first.weight");
    assert_eq!(weight(&copy, "first.weight"), before);
    copy.named_parameters()["first.weight"].set(&Tensor::full([1, 1], 5.0)?)?;
    assert_eq!((weight(&copy, "second.weight"), weight(&net, "second.weight")), (vec![5.0], before));
    Ok(())
}

#[test]
fn duplicates_drop_different_elements() -> Result<()> {
    let (dropout, x) = (Dropout::new(0.5), Tensor::ones([64])?);
    assert_ne!(values(&dropout.duplicate().call(&x)?), values(&dropout.duplicate().call(&x)?));
    Ok(())
}

fn seeded_output() -> Result<String> {
    seed(11);
    let net = sequential![Linear::new(3, 16), Dropout::new(0.5)];
    Ok(format!("{:?} {}", values(&net.call(&Tensor::randn([2, 3])?)?), net.fingerprint()))
}

#[test]
fn one_seed_gives_the_same_weights_and_masks_in_two_processes() -> Result<()> {
    const CHILD: &str = "LAYERS_TEST_PRINT_SEEDED_OUTPUT";
    if std::env::var_os(CHILD).is_some() {
        println!("{}", seeded_output()?);
        return Ok(());
    }
    let this_test = ["one_seed_gives_the_same_weights_and_masks_in_two_processes", "--nocapture"];
    let child =
        std::process::Command::new(std::env::current_exe()?).args(this_test).env(CHILD, "1").output()?;
    assert!(String::from_utf8_lossy(&child.stdout).contains(&seeded_output()?));
    Ok(())
}

#[test]
fn a_symbolic_call_changes_no_buffer_and_no_stream() -> Result<()> {
    let run = |look_first: bool| {
        seed(3);
        let noisy = Lambda::new(|x| x + Tensor::randn([4])?);
        let net = sequential![Linear::new(4, 4), BatchNorm1d::new(4), Dropout::new(0.5), noisy];
        if look_first {
            net.call(&Tensor::symbolic([8, 4]))?;
        }
        Ok::<_, Error>((values(&net.call(&Tensor::randn([8, 4])?)?), weight(&net, "1.running_var")))
    };
    assert_eq!(run(true)?, run(false)?);
    Ok(())
}

#[test]
fn a_frozen_layer_keeps_its_weights_and_statistics_in_training() -> Result<()> {
    let mut net =
        sequential![body: sequential![Linear::new(2, 2), BatchNorm1d::new(2)], head: Linear::new(2, 1)];
    net.freeze_matching("body")?;
    net.train();
    let before = net.state_dict()?;
    let x = Tensor::randn([8, 2])?;
    let (_, grads) = net.value_and_grad(|net| net.call(&x)?.sum(..))?;
    AdamW::new(0.1).step(&mut net, &grads)?;
    for (path, after) in net.state_dict()? {
        let unchanged = after.ne(&before[&path])?.sum(..)?.item::<i64>()? == 0;
        assert_eq!(unchanged, path.starts_with("body"), "{path}");
    }
    assert!(reloaded(&net)?.named_parameters()["body.0.weight"].is_frozen());

    net.unfreeze_matching("**.bias")?;
    let (_, grads) = net.value_and_grad(|net| net.call(&x)?.sum(..))?;
    assert!(grads.iter().map(|it| it.0).eq(["body.0.bias", "body.1.bias", "head.weight", "head.bias"]));
    assert_fails(net.freeze_matching("haed"), &["`haed` matches no weight", "did you mean `head`"]);
    assert_fails(net.freeze_matching("bias"), &["`**.bias`"]);
    Ok(())
}

#[test]
fn a_detached_branch_is_an_error_that_names_its_parameters() -> Result<()> {
    let net =
        sequential![lost: Linear::new(2, 2), cut: Lambda::new(|x| Ok(x.detach())), kept: Linear::new(2, 1)];
    let loss = |net: &Sequential| net.call(&Tensor::ones([2])?);
    assert_fails(net.value_and_grad(loss), &["`lost.weight`, `lost.bias`"]);
    assert!(net.value_and_grad_allow_unused(loss)?.1.iter().map(|it| it.0).eq(["kept.weight", "kept.bias"]));
    assert_fails(net.value_and_grad(|_| Tensor::ones([2])), &["one float", "[2]"]);
    assert_fails(net.value_and_grad(|net| net.call(&Tensor::symbolic([2]))), &["symbolic"]);
    Ok(())
}

#[test]
fn a_tensor_kept_from_an_earlier_step_is_a_constant() -> Result<()> {
    let w = Param::new([1], Init::constant(2.0));
    let mut state = Tensor::ones([1])?;
    for expected in [1.0, 2.0, 4.0] {
        let (_, grads) = w.value_and_grad(|w| {
            state = (&state * w.tensor()?)?;
            Ok(state.clone())
        })?;
        assert_eq!(grads[""].item::<f32>()?, expected);
    }
    Ok(())
}

#[test]
fn a_gradient_is_whole_or_an_error() -> Result<()> {
    let [w, x] = [3.0, 2.0].map(|value| Param::new([1], Init::constant(value)));
    let (_, nested) =
        w.value_and_grad(|w| Ok(x.value_and_grad(|x| x.tensor()?.pow(2)? * w.tensor()?)?.1[""].clone()))?;
    assert_eq!(nested[""].item::<f32>()?, 4.0);

    let threaded = w.value_and_grad(|w| {
        w.tensor()? + std::thread::scope(|scope| scope.spawn(|| w.tensor()).join().unwrap())?
    });
    assert_fails(threaded, &["another thread", "detach"]);
    assert_fails(
        w.value_and_grad(|w| w.set(&(w.tensor()? * 2)?).and_then(|()| w.tensor())),
        &["cannot be set"],
    );

    let (_, unrelated) =
        w.value_and_grad(|w| w.tensor()? * &x.value_and_grad(|x| x.tensor()?.pow(2))?.1[""])?;
    assert_eq!(unrelated[""].item::<f32>()?, 4.0);
    Ok(())
}

#[test]
fn a_kept_symbolic_tensor_is_an_error_in_a_real_call() -> Result<()> {
    let cache = std::sync::OnceLock::new();
    let net = sequential![masked: Lambda::new(move |x| x * cache.get_or_init(|| Tensor::ones([2]).unwrap()))];
    net.call(&Tensor::symbolic([2]))?;
    assert_fails(net.call(&Tensor::ones([2])?), &["masked", "output is symbolic"]);
    Ok(())
}

#[test]
fn colliding_paths_hide_no_parameter() {
    #[derive(Cell)]
    struct Flat(#[cell(flatten)] Linear, #[cell(flatten)] Linear);
    let flat = Flat(Linear::new(1, 1), Linear::new(1, 1));
    assert_eq!(flat.named_parameters().len(), 4);
    assert_fails(flat.state_dict(), &["two weights", "`weight`"]);
}

#[test]
fn a_model_prints_as_a_tree() {
    #[derive(Cell)]
    struct Stack {
        scale: f32,
        blocks: Vec<Sequential>,
        gain: Param,
        head: Option<Linear>,
    }
    let net = Stack {
        scale: 0.5,
        blocks: vec![sequential![fc: Linear::new(1, 2), act: Relu]],
        gain: Param::new([2], Init::ones()),
        head: None,
    };
    let expected = "Stack(
  scale=0.5
  (blocks): List(
    (0): Sequential(
      (fc): Linear(in_features=1, out_features=2, bias=true)
      (act): Relu()
    )
  )
)";
    assert_eq!(net.tree(), expected);
    assert!(net.named_modules().keys().eq(["", "blocks.0", "blocks.0.fc", "blocks.0.act"]));
    assert_eq!(net.submodule::<Vec<Sequential>>("blocks").unwrap().len(), 1);
    assert_fails(net.submodule::<Linear>("blocks.0.act"), &["`blocks.0.act` is Relu()", "Linear"]);
    assert_fails(net.submodule::<Linear>("block.0.fc"), &["did you mean `blocks.0.fc`"]);
}

#[test]
fn the_fingerprint_sees_structure_and_edits_but_not_values() -> Result<()> {
    let make = || sequential![Linear::new(2, 2), Linear::new(2, 2), Dropout::new(0.1)];
    let mut same = make();
    same.eval();
    same.freeze();
    assert_eq!(same.fingerprint(), make().fingerprint());

    let edits: [fn(&mut Sequential); 5] = [
        |net| net[2] = Box::new(Dropout::new(0.2)),
        |net| net[1] = net[0].share(),
        |net| net[1] = Box::new(Linear::new(2, 2).bias(false)),
        |net| net.push(Relu),
        |net| net.set_dtype(DType::F64).unwrap(),
    ];
    for edit in edits {
        let mut net = make();
        edit(&mut net);
        assert_ne!(net.fingerprint(), same.fingerprint(), "{net:?}");
        assert_eq!(reloaded(&net)?.fingerprint(), net.fingerprint());
    }
    Ok(())
}

#[test]
fn a_field_that_holds_its_default_is_no_part_of_the_fingerprint() -> Result<()> {
    #[derive(Cell)]
    #[cell(name = "Growing")]
    struct Old {
        fc: Linear,
    }
    #[derive(Cell)]
    #[cell(name = "Growing")]
    struct New {
        #[cell(default = 0.5)]
        scale: f32,
        fc: Linear,
        #[cell(arg, default)]
        sizes: Vec<u8>,
        #[cell(default)]
        gate: Option<Option<Linear>>,
    }
    #[derive(Cell)]
    struct Drawing(#[cell(default = Dropout::new(0.5))] Dropout);

    let mut old = Old { fc: Linear::new(2, 2) };
    let new = || New { scale: 0.5, fc: Linear::new(2, 2), sizes: Vec::new(), gate: None };
    assert_eq!(new().fingerprint(), old.fingerprint());
    for other in
        [New { scale: 1.0, ..new() }, New { sizes: vec![1], ..new() }, New { gate: Some(None), ..new() }]
    {
        assert_ne!(other.fingerprint(), old.fingerprint());
    }

    let (folder, mut resumed) = (tempfile::tempdir()?, new());
    TrainingState::new(&mut old).save(folder.path().join("run"))?;
    TrainingState::new(&mut resumed).restore(folder.path().join("run"))?;
    assert_eq!(values(&resumed.fc.weight().tensor()?), values(&old.fc.weight().tensor()?));

    let drawing = Drawing(Dropout::new(0.5));
    seed(1);
    let expected = values(&Tensor::rand([2])?);
    seed(1);
    drawing.fingerprint();
    assert_eq!(values(&Tensor::rand([2])?), expected);
    Ok(())
}

/// Takes only a tensor of two axes.
#[derive(Cell)]
struct Picky;

impl Forward for Picky {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let [_, _] = x.dims()?;
        x.unsqueeze(0)
    }
}

#[derive(Cell)]
struct ByHand {
    blocks: Vec<Tied>,
    once: Picky,
    twice: Picky,
}

impl Forward for ByHand {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.apply(&self.blocks[1].second)?.apply(&self.once)?.apply(&self.twice)
    }
}

#[test]
fn an_error_has_the_full_path_and_the_shapes() -> Result<()> {
    let net = sequential![outer: Some(ByHand { blocks: vec![tied(), tied()], once: Picky, twice: Picky })];
    for make in [|shape: Shape| Tensor::zeros(shape).unwrap(), |shape: Shape| Tensor::symbolic(shape)] {
        let error = net.call(&make(shape![5, 7])).unwrap_err();
        assert_eq!((error.kind(), error.path()), (ErrorKind::Shape, Some("outer.blocks.1.second")));
        assert_eq!(
            error.message(),
            "outer.blocks.1.second: Linear(in_features=1, out_features=1, bias=false) expects 1 features on the last axis, but its input is [5, 7]\n  \
             help: give the layer 7 input features, or leave them to `Linear::lazy` and call `build`"
        );
        assert_fails(net.call(&make(shape![1])), &["outer.once: Picky() failed on [1]"]);
        assert_fails(net.call(&make(shape![5, 1])), &["outer.twice: Picky() failed on [1, 5, 1]"]);
    }
    assert_fails(sequential![a: Picky, b: Picky].call(&Tensor::zeros([1, 1])?), &["b: Picky()"]);
    Ok(())
}

#[test]
fn surgery_replaces_visits_and_resets() -> Result<()> {
    let mut net = sequential![pair: tied(), act: Relu];
    net.set_submodule("pair.second", Linear::new(1, 3))?;
    net.set_submodule("act", Tanh)?;
    assert_fails(net.set_submodule("pair.first", Tanh), &["`pair.first` is Linear(", "Tanh"]);
    assert_fails(net.set_submodule("pair.frist", Tanh), &["did you mean `pair.first`"]);
    assert!(
        net.submodules::<Linear>().keys().eq(["pair.first", "pair.second"])
            && net.submodules::<Tanh>().len() == 1
    );

    let before = (weight(&net, "pair.first.weight"), weight(&net, "pair.second.weight"));
    net.visit_mut(|_, linear: &mut Linear| {
        if linear.out_features() == 3 {
            linear.reset_parameters();
        }
        Ok(())
    })?;
    assert_eq!(weight(&net, "pair.first.weight"), before.0);
    assert_ne!(weight(&net, "pair.second.weight"), before.1);

    net.visit_mut(|_, layer: &mut Box<dyn Forward>| {
        *layer = Box::new(sequential![wrapped: layer.share()]);
        Ok(())
    })?;
    assert!(net.named_modules().contains_key("pair.wrapped.first"));
    Ok(())
}

#[test]
fn a_model_casts_to_another_dtype() -> Result<()> {
    let mut net = sequential![Linear::new(3, 2), BatchNorm1d::new(2)];
    let x = Tensor::randn([4, 3])?;
    let expected = net.duplicate().call(&x)?;
    net.set_dtype(DType::F64)?;
    let y = net.call(&x.to_dtype(DType::F64)?)?;
    assert!(y.dtype() == DType::F64 && (y - expected)?.abs()?.max(..)?.item::<f64>()? < 1e-4);
    assert_eq!(net.named_buffers()["1.num_batches_tracked"].dtype(), DType::I64);
    assert_fails(net.call(&x), &["0: Linear(", "f32", "f64"]);
    assert_fails(net.set_dtype(DType::U8), &["u8"]);
    Ok(())
}

#[test]
fn a_weight_too_large_to_fill_is_an_error() {
    let huge = Linear::new(2, 1 << 50);
    assert_fails(huge.call(&Tensor::zeros([2]).unwrap()), &["too large"]);
    assert_fails(Linear::new(usize::MAX, 2).call(&Tensor::symbolic(shape!["n", "d"])), &["overflow"]);
}
