//! Saving or copying a cell never silently resets a skipped field.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use layers_core::prelude::*;

use super::kept_files::save_run;
use crate::checkpoint_support::*;
use crate::common::{assert_fails, reloaded};

#[test]
fn a_skipped_value_is_lost_only_where_its_field_says_so() -> Result<()> {
    #[derive(Default)]
    struct Opaque;
    #[derive(Default, Debug)]
    struct Statistics(#[expect(dead_code, reason = "it is only printed")] AtomicUsize);
    #[derive(Cell, Default)]
    struct Scaled {
        #[cell(skip)]
        _untouched: Statistics,
        #[cell(skip)]
        scale: f64,
        #[cell(skip)]
        cache: OnceLock<Tensor>,
        #[cell(skip)]
        seen: Mutex<HashSet<u8>>,
        #[cell(skip)]
        calls: Arc<AtomicUsize>,
        #[cell(skip)]
        _unused: (Sequential, Option<Linear>),
        #[cell(skip)]
        _marker: Opaque,
        #[cell(skip, default = 1.0)]
        stated: f64,
    }
    assert_eq!(reloaded(&Scaled { stated: 0.125, ..Scaled::default() })?.stated, 1.0);
    for (field, model) in [
        ("`scale`", Scaled { scale: 0.125, ..Scaled::default() }),
        ("`cache`", Scaled { cache: Tensor::ones([1])?.into(), ..Scaled::default() }),
        ("`seen`", Scaled { seen: HashSet::from([1]).into(), ..Scaled::default() }),
        ("`calls`", Scaled { calls: Arc::new(1.into()), ..Scaled::default() }),
    ] {
        assert_fails(reloaded(&vec![model]), &["`0`", field, "#[cell(skip, default)]"]);
    }
    Ok(())
}

#[test]
fn copies_keep_skipped_values() {
    #[derive(Cell)]
    struct Keeping(#[cell(skip)] Mutex<f64>, #[cell(skip)] AtomicUsize, #[cell(skip, default)] Vec<Linear>);
    let cell = Keeping(0.125.into(), 3.into(), vec![Linear::new(1, 1)]);
    for copy in [cell.share(), cell.duplicate()] {
        assert_eq!((*copy.0.lock().unwrap(), copy.1.load(Ordering::SeqCst)), (0.125, 3));
        assert_eq!(values(&copy.2), values(&cell.2));
    }
}

#[test]
#[should_panic = "would reset its skipped field `gain`"]
fn a_copy_does_not_reset_what_it_cannot_clone() {
    #[derive(Default, PartialEq)]
    struct Gain(f64);
    #[derive(Cell)]
    struct Amplifier {
        #[cell(skip)]
        gain: Gain,
    }
    assert_eq!(Amplifier { gain: Gain(0.0) }.share().gain.0, 0.0);
    let _ = Amplifier { gain: Gain(2.0) }.share();
}

#[test]
fn skipped_weights_are_left_out_only_if_frozen_or_tied() -> Result<()> {
    #[derive(Cell)]
    struct Tuned {
        head: Linear,
        #[cell(skip)]
        body: Vec<Linear>,
        #[cell(skip, default)]
        shared: Option<Arc<Linear>>,
    }
    let (_folder, path) = scratch();
    let mut model = Tuned { head: Linear::new(1, 1), body: vec![Linear::new(1, 1)], shared: None };
    let attempts = [model.save(&path), model.save_weights(&path), model.state_dict().map(drop)];
    for result in attempts.into_iter().chain([save_run(&mut model, &path)]) {
        assert_fails(result, &["`body`", "`freeze()`"]);
    }
    assert!(!path.exists());

    model.body.freeze();
    model.shared = Some(model.head.share().into());
    model.save_weights(&path)?;
    assert_fails(model.save(&path), &["`body`", "loading would reset it"]);
    model.shared = Some(Linear::new(1, 1).into());
    assert_fails(model.state_dict(), &["`shared`", "`freeze()`"]);
    Ok(())
}
