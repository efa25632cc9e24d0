//! `save`, `load` and `load_any`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use layers_core::IndexMap;
use layers_core::prelude::*;
use serde::{Deserialize, Serialize};

use crate::checkpoint_support::*;
use crate::common::assert_fails;

fn reloaded<T: Module>(model: &T) -> Result<T> {
    let loaded = crate::common::reloaded(model)?;
    assert_eq!(loaded.cell_init_args(), model.cell_init_args());
    assert_eq!((loaded.fingerprint(), values(&loaded)), (model.fingerprint(), values(model)));
    Ok(loaded)
}

#[derive(Cell)]
enum SavedChoice {
    Nothing,
    Pair(Linear, f32),
    Named { weight: Param, label: String },
}

#[derive(Serialize, Deserialize)]
enum Setting {
    Off,
    Bounds(f64, f32),
    Table { by_id: HashMap<i32, char>, ordered: IndexMap<String, u128>, bytes: Vec<u8> },
}

/// Every kind of node that a structure has. The version 1 file holds one, so it must not change.
#[derive(Cell)]
pub struct EveryField {
    numbers: (u64, i64, i128, f32, f64, f64),
    text: (String, &'static str, char),
    options: Vec<Option<Option<bool>>>,
    choices: [SavedChoice; 3],
    by_number: BTreeMap<u32, Box<dyn Module>>,
    #[cell(rename = "net")]
    body: Sequential,
    tied: TiedPair,
    mask: Buffer,
    #[cell(arg)]
    settings: Vec<Setting>,
    #[cell(skip, default)]
    _cache: Vec<u8>,
    init_args: InitArgs,
}

impl EveryField {
    #[cell_init]
    pub fn new(label: &str) -> Result<Self> {
        let named = SavedChoice::Named { weight: Param::new([0, 2], Init::ones()), label: label.into() };
        let ordered = [("z".into(), u128::MAX), ("a".into(), 0)].into();
        let mut body =
            sequential![z: conv_model(), flat: Flatten, drop: Dropout::new(0.5), a: Linear::new(3, 2)];
        body["z"].freeze();
        body["z"].eval();
        Ok(Self {
            numbers: (u64::MAX, i64::MIN, i128::MIN, 0.1, -0.0, f64::NEG_INFINITY),
            text: ("\"quoted\"\n\0é".into(), "borrowed", '√'),
            options: vec![None, Some(None), Some(Some(true))],
            choices: [SavedChoice::Nothing, SavedChoice::Pair(Linear::new(1, 1), f32::NAN), named],
            by_number: [(10, Box::new(Relu) as _), (2, Box::new(Linear::new(1, 2)) as _)].into(),
            body,
            tied: TiedPair::new(2),
            mask: Buffer::from_tensor(&Tensor::from_vec(vec![true, false, true], [3])?)?,
            settings: vec![
                Setting::Off,
                Setting::Bounds(f64::INFINITY, 1e-40),
                Setting::Table { by_id: [(-1, 'x')].into(), ordered, bytes: vec![0, 255] },
            ],
            _cache: vec![1],
            init_args,
        })
    }
}

#[test]
fn every_kind_of_field_comes_back() -> Result<()> {
    let model = EveryField::new("a \"label\"")?;
    let loaded = reloaded(&model)?;
    assert_eq!(loaded.options, model.options);
    assert!(loaded.body.keys().eq(["z", "flat", "drop", "a"]));
    assert!(matches!(&loaded.settings[2], Setting::Table { ordered, .. } if ordered.keys().eq(["z", "a"])));
    assert_eq!(loaded.mask.dtype(), DType::Bool);
    Ok(())
}

#[test]
fn the_version_1_file_still_loads() -> Result<()> {
    let loaded = EveryField::load(fixture("v1.safetensors"))
        .expect("a new field of a built-in layer needs `#[cell(default)]`; `write_the_file_of_this_version` wrote this file");
    assert_eq!(loaded.cell_init_args(), "EveryField(label=\"v1\")");
    assert_eq!(loaded.numbers, (u64::MAX, i64::MIN, i128::MIN, 0.1, -0.0, f64::NEG_INFINITY));
    assert!(loaded.body.keys().eq(["z", "flat", "drop", "a"]));
    assert_eq!(loaded.tied.named_parameters().len(), 1);
    assert!(loaded.named_parameters()["net.z.0.weight"].is_frozen());
    // It holds the weights that PyTorch wrote, so PyTorch's output is the right one.
    crate::checkpoint_weights::assert_computes_as_pytorch(loaded.body["z"].share())
}

#[test]
fn modes_frozen_flags_and_random_streams_come_back() -> Result<()> {
    let (model, x) = (EveryField::new("")?, Tensor::randn([64, 2, 3, 3])?);
    model.body.call(&x)?;
    let mut loaded = reloaded(&model)?;
    assert!(!loaded.body["z"].is_training() && loaded.body["drop"].is_training());
    for (path, param) in loaded.named_parameters() {
        assert_eq!(param.is_frozen(), path.starts_with("net.z."), "{path}");
    }
    loaded.body.get_mut("drop")?.train();
    assert_eq!(as_f64(&loaded.body.call(&x)?), as_f64(&model.body.call(&x)?));
    Ok(())
}

#[test]
fn a_tie_survives_and_gets_the_summed_gradient() -> Result<()> {
    let model = TiedPair::new(1);
    model.named_parameters()[0].set(&Tensor::full([1, 1], 3.0)?)?;
    let loaded = reloaded(&model)?;
    let (_, gradients) = loaded.value_and_grad(|it| it.call(&Tensor::ones([1, 1])?)?.sum(..))?;
    assert_eq!((loaded.parameter_count(), as_f64(&gradients["first.weight"])), (1, vec![6.0]));
    Ok(())
}

#[test]
fn containers_and_weights_can_be_the_root() -> Result<()> {
    reloaded(&(Linear::new(1, 2), vec![conv_model()], None::<Relu>))?;
    reloaded(&Param::new([2], Init::uniform(0.0, 1.0)))?;
    reloaded(&Sequential::new())?;
    reloaded(&(Box::new(conv_model()) as Box<dyn Forward>))?;
    reloaded(&sequential![Some(Relu), vec![Linear::new(1, 1)]])?;
    for dtype in [DType::F16, DType::BF16, DType::F64] {
        let mut model = conv_model();
        model.set_dtype(dtype)?;
        assert_eq!(reloaded(&model)?.named_parameters()[0].dtype(), dtype);
    }
    Ok(())
}

#[derive(Cell)]
#[cell(chain)]
struct SavedGeneric<L: Forward> {
    inner: L,
}

#[test]
fn a_generic_layer_in_a_box_needs_registering() -> Result<()> {
    let (_folder, path) = scratch();
    let model = sequential![head: SavedGeneric { inner: Relu }];
    assert_fails(model.save(&path), &["`head`", "register!(SavedGeneric<Relu>);"]);
    assert!(!path.exists());
    register::<SavedGeneric<Relu>>("SavedGeneric<Relu>")?;
    reloaded(&model)?;

    SavedGeneric { inner: Linear::new(1, 1) }.save(&path)?;
    assert_fails(load_any(&path), &["load it by its type"]);
    assert_fails(SavedGeneric::<Relu>::load(&path), &["at `inner`", "layers.Relu", "layers.Linear"]);
    SavedGeneric::<Linear>::load(&path).map(drop)
}

#[test]
fn what_could_not_be_rebuilt_is_refused_at_save() -> Result<()> {
    #[derive(Cell)]
    struct HoldsClosure {
        fc: Linear,
        #[cell(skip)]
        _scale: Arc<dyn Fn(f32) -> f32 + Send + Sync>,
    }
    #[derive(Clone, Serialize, Deserialize)]
    struct OneWay {
        #[serde(skip_deserializing)]
        size: usize,
    }
    #[derive(Cell)]
    struct HoldsOneWay(#[cell(arg)] OneWay);

    let (_folder, path) = scratch();
    let model = vec![HoldsClosure { fc: Linear::new(1, 1), _scale: Arc::new(|x| x) }];
    assert_fails(model.save(&path), &["`0`", "_scale", "save_weights"]);
    assert_fails(HoldsOneWay(OneWay { size: 3 }).save(&path), &["size=3", "size=0"]);
    model.save_weights(&path)?;
    assert_fails(Vec::<HoldsClosure>::load(&path), &["no structure", "load_weights"]);
    Ok(())
}

#[derive(Cell)]
struct Argument<T>(#[cell(arg)] T);

#[test]
fn a_value_comes_back_exactly() -> Result<()> {
    // Each fits an `f32`, whose shortest digits are those of another `f64`.
    let floats = vec![f64::from(0.1_f32), 2_f64.powi(-30), f64::from(f32::MAX)];
    assert_eq!(reloaded(&Dropout::new(floats[0]))?.p(), floats[0]);
    let by_name = BTreeMap::from([("a".to_owned(), floats)]);
    assert_eq!(reloaded(&Argument(by_name.clone()))?.0, by_name);

    let extremes = (u64::MAX, i64::MIN, u128::MAX, i128::MIN, -(1_i128 << 64), 0.1_f32, f64::MIN_POSITIVE);
    assert_eq!(reloaded(&Argument(extremes))?.0, extremes);
    let by_pair = BTreeMap::from([((1_u8, true), Some(Some(2_u8))), ((0, false), None)]);
    assert_eq!(reloaded(&Argument(by_pair.clone()))?.0, by_pair);
    let set: HashSet<u32> = (0..50).collect();
    assert_eq!(reloaded(&Argument(set.clone()))?.0, set);
    assert!(reloaded(&Argument([f32::NAN]))?.0[0].is_nan());
    Ok(())
}

#[test]
fn a_value_that_would_change_is_refused_at_save() {
    #[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
    struct Padded(String);
    impl std::fmt::Display for Padded {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            write!(f, "{:_>4}", self.0)
        }
    }
    impl std::str::FromStr for Padded {
        type Err = ();
        fn from_str(text: &str) -> Result<Self, ()> {
            Ok(Self(text.into()))
        }
    }

    let (_folder, path) = scratch();
    assert_fails(Argument(vec![Some(None::<u8>)]).save(&path), &["[Some(None)] would read back as [None]"]);
    assert_fails(Argument(Some(())).save(&path), &["would read back as None"]);
    assert_fails(Unflatten::new(1, [Dim::from("n") * 2]).save(&path), &["`unflattened_size`", "formula"]);
    assert_fails(BTreeMap::from([(Padded("a".into()), Relu)]).save(&path), &["key `___a`"]);
    assert!(!path.exists());
}

mod older {
    #[derive(layers_core::Cell)]
    pub struct Evolving {
        pub fc: layers_core::nn::Linear,
    }
}

#[derive(Cell)]
struct Evolving {
    fc: Linear,
    #[cell(default)]
    extra: Option<Linear>,
}

#[test]
fn a_type_may_gain_a_field_with_a_default() -> Result<()> {
    let (_folder, path) = scratch();
    older::Evolving { fc: Linear::new(1, 1) }.save(&path)?;
    assert!(Evolving::load(&path)?.extra.is_none());
    assert_fails(Linear::load(&path), &["expected a `layers.Linear`", "`Evolving`"]);

    let newer = Evolving { fc: Linear::new(1, 1), extra: None };
    newer.save(&path)?;
    assert_fails(older::Evolving::load(&path), &["lacks: `extra`", "#[cell(removed(\"extra\"))]"]);
    assert_fails(vec![Box::new(newer) as Box<dyn Module>].save(&path), &["`0`", "shares its name"]);
    Ok(())
}

#[test]
fn whatever_depth_is_saved_also_loads() -> Result<()> {
    let (_folder, path) = scratch();
    let mut model: Box<dyn Forward> = Box::new(Linear::new(1, 1));
    for _ in 0..80 {
        model = Box::new(sequential![model]);
    }
    for _ in 0..20 {
        if let Err(error) = model.save(&path) {
            assert!(path.exists() && error.to_string().contains("more than 256 levels"), "{error}");
            return Ok(());
        }
        assert_eq!(load_any(&path)?.fingerprint(), model.fingerprint());
        model = Box::new(sequential![model]);
    }
    panic!("the limit was never met");
}

#[test]
#[ignore = "writes the file of a new format version"]
fn write_the_file_of_this_version() -> Result<()> {
    let mut model = EveryField::new("v1")?;
    model.body["z"].load_weights(fixture("conv.safetensors"))?;
    assert!(!fixture("v1.safetensors").exists(), "the file of a version is never rewritten");
    model.save(fixture("v1.safetensors"))
}
