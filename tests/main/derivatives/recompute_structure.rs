//! `Recompute` in paths, files, copies and surgery.

use layers_core::prelude::*;

use crate::common::{reloaded, values};

fn block() -> Sequential {
    sequential![fc: Linear::new(2, 2), act: CountsRuns]
}

thread_local!(static RUNS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) });

#[derive(Cell)]
struct CountsRuns;

impl Forward for CountsRuns {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        RUNS.set(RUNS.get() + 1);
        x.tanh()
    }
}

#[test]
fn it_adds_nothing_to_paths_or_the_fingerprint() -> Result<()> {
    let (plain, frugal) = (sequential![block(), Relu], sequential![Recompute::new(block()), Relu]);
    assert!(plain.state_dict()?.keys().eq(frugal.state_dict()?.keys()));
    assert!(plain.named_modules().keys().eq(frugal.named_modules().keys()));
    assert_eq!(plain.fingerprint(), frugal.fingerprint());
    assert_eq!(Recompute::new(block()).fingerprint(), block().fingerprint());
    let x = Tensor::symbolic(shape!["n", 2]);
    assert_eq!(plain.summary(&x)?.multiply_adds(), frugal.summary(&x)?.multiply_adds());
    Ok(())
}

#[derive(Cell)]
#[cell(chain)]
struct Typed {
    body: Recompute<Sequential>,
    head: Recompute<Linear>,
}

#[test]
fn it_saves_and_loads_with_no_registering() -> Result<()> {
    let (folder, x) = (tempfile::tempdir()?, Tensor::ones([2])?);
    let assert_alike = |loaded: &dyn Forward, saved: &dyn Forward| {
        assert_eq!(values(&loaded.call(&x).unwrap()), values(&saved.call(&x).unwrap()));
        RUNS.set(0);
        grad(&x, |x| loaded.call(x)?.sum(..)).unwrap();
        assert_eq!(RUNS.get(), 2, "{}", saved.cell_init_args());
    };
    let typed = Typed { body: Recompute::new(block()), head: Recompute::new(Linear::new(2, 1)) };
    assert_alike(&reloaded(&typed)?, &typed);
    assert_alike(&reloaded(&typed.body)?, &typed.body);
    let boxed = sequential![Recompute::new(block()), Recompute::new(Linear::new(2, 1))];
    assert_alike(&reloaded(&boxed)?, &boxed);

    let path = folder.path().join("model.safetensors");
    boxed.save(&path)?;
    assert_alike(&load_any(&path)?, &boxed);
    typed.body.save(&path)?;
    assert_eq!(values(&load_any(&path)?.call(&x)?), values(&typed.body.call(&x)?));
    Ok(())
}

#[test]
fn surgery_and_copies_reach_through_it() -> Result<()> {
    let mut model = sequential![body: Recompute::new(block())];
    let (shared, copy, x) = (model.share(), model.duplicate(), Tensor::ones([2])?);
    let before = values(&model.call(&x)?);
    let (_, gradients) = model.value_and_grad(|model| model.call(&x)?.sum(..))?;
    Sgd::new(0.5).step(&mut model, &gradients)?;
    assert_ne!(values(&model.call(&x)?), before);
    assert_eq!((values(&shared.call(&x)?), values(&copy.call(&x)?)), (values(&model.call(&x)?), before));

    model.set_submodule("body.act", Identity)?;
    *model.submodule_mut::<Linear>("body.fc")? = Linear::new(2, 5);
    assert_eq!(values(&model.call(&x)?), values(&model.submodule::<Linear>("body.fc")?.call(&x)?));
    assert_eq!((model.submodules::<Linear>().len(), shared.call(&x)?.sizes()?), (1, vec![2]));
    Ok(())
}
