//! What a checkpoint holds, and what it must not.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::marker::PhantomData;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use layers_core::__private::{Derived, Probe, submit};
use layers_core::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::checkpoint_support::*;
use crate::common::{assert_fails, reloaded};

// The cells of the kept files. They must not change.

#[derive(Cell)]
#[cell(chain)]
struct Client {
    fc: Linear,
    #[cell(skip, default)]
    token: String,
    init_args: InitArgs,
}

impl Client {
    #[cell_init]
    fn new(width: usize, key: &str) -> Self {
        Self { fc: Linear::new(width, width), token: key.into(), init_args }
    }
}

#[derive(Cell)]
struct Pow<const N: i32>;

impl<const N: i32> Forward for Pow<N> {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.pow(f64::from(N))
    }
}

#[derive(Cell)]
#[cell(chain, attrs(depth))]
struct KeptBlock {
    #[cell(arg)]
    depth: usize,
    init_args: InitArgs,
}

impl KeptBlock {
    #[cell_init]
    fn new(half: usize) -> Self {
        Self { depth: 2 * half, init_args }
    }
}

#[derive(Debug)]
struct DebugOnly<T>(T);

#[derive(Cell)]
#[cell(chain)]
struct Kept<const N: i32> {
    client: Client,
    pow: Pow<N>,
    rest: Sequential,
    init_args: InitArgs,
}

impl<const N: i32> Kept<N> {
    #[cell_init]
    fn new(client: Client, sizes: DebugOnly<BTreeMap<u8, u8>>) -> Self {
        Self { client, pow: Pow, rest: sequential![KeptBlock::new(2), LayerNorm::new(2)], init_args }
    }
}

const SECRET: &str = "hunter2";

fn kept<const N: i32>(key: &str) -> Kept<N> {
    Kept::new(Client::new(2, key), DebugOnly([(2, 0), (10, 1)].into()))
}

fn save_run(model: &mut impl Module, path: &Path) -> Result<()> {
    TrainingState::new(model).optimizer(&mut Adam::new(0.01)).save(path)
}

fn resume(model: &mut impl Module, path: &Path) -> Result<()> {
    TrainingState::new(model).optimizer(&mut Adam::new(0.01)).restore(path)
}

// Secrets.

/// All that is shown or written of `model`.
fn disclosures<M: Forward>(model: &mut M) -> Result<String> {
    let ((_folder, path), x) = (scratch(), Tensor::symbolic([1, 2]));
    let mut all = [model.cell_init_args(), model.tree(), model.summary(&x)?.to_string()].concat();
    all += &model.call(&Tensor::symbolic([7])).expect_err("the width is 2").to_string();
    let written =
        |result: Result<()>| result.map(|()| std::fs::read(&path).unwrap().escape_ascii().to_string());
    all += &written(model.save(&path))?;
    assert_eq!(M::load(&path)?.fingerprint(), model.fingerprint());
    all += &written(save_run(model, &path))?;
    model.eval();
    Ok(all + &written(model.export_onnx(&x, &path))?)
}

#[derive(Serialize)]
struct Login {
    width: usize,
    password: String,
}

#[derive(Cell)]
#[cell(chain)]
struct Vault {
    fc: Linear,
    #[cell(arg)]
    label: String,
    #[cell(skip, default)]
    secret: Option<String>,
    init_args: InitArgs,
}

impl Vault {
    #[cell_init]
    fn bound(width: usize, label: &str, key: &str) -> Self {
        let header = format!("Bearer {key}");
        let secret = Some(header);
        Self { fc: Linear::new(width, 1), label: label.into(), secret, init_args }
    }

    #[cell_init]
    fn converted(width: usize, key: impl Into<String>) -> Result<Self> {
        Ok(Vault { fc: Linear::new(width, 1), label: String::new(), secret: Some(key.into()), init_args })
    }

    #[cell_init]
    fn numeric(width: usize, pin: u64) -> Self {
        let mut text = "-".repeat(width);
        text.push_str(&pin.to_string());
        Self { fc: Linear::new(width, 1), label: String::new(), secret: Some(text), init_args }
    }

    #[cell_init]
    fn configured(width: usize, login: &Login) -> Self {
        let fc = Linear::new(login.width.max(width), 1).bias(!login.password.is_empty());
        Self { fc, label: String::new(), secret: Some(login.password.clone()), init_args }
    }

    #[cell_init]
    fn assigned(width: usize, pin: u64) -> Self {
        let mut vault = Self::empty(width, init_args);
        vault.secret = Some(pin.to_string());
        vault
    }

    #[cell_init]
    fn chained(width: usize, key: &str) -> Self {
        Self::empty(width, init_args).holding(key)
    }

    #[cell_init]
    fn locked(width: usize, secret: u64) -> Self {
        let fc = Linear::new(width, 1).bias(secret != 0);
        Self { fc, label: String::new(), secret: Some(secret.to_string()), init_args }
    }

    fn empty(width: usize, init_args: InitArgs) -> Self {
        Self { fc: Linear::new(width, 1), label: String::new(), secret: None, init_args }
    }

    fn holding(self, key: &str) -> Self {
        Self { secret: Some(key.into()), ..self }
    }
}

#[derive(Cell)]
#[cell(chain)]
struct Around(Vault, InitArgs);

impl Around {
    #[cell_init]
    fn given(vault: Vault) -> Self {
        Self(vault, init_args)
    }

    #[cell_init]
    fn passing(width: usize, key: &str) -> Self {
        Self(Vault::empty(width, InitArgs::default()).holding(key), init_args)
    }

    #[cell_init]
    fn passing_a_number(width: usize, code: u64) -> Self {
        Self(Vault::numeric(width, code), init_args)
    }
}

#[derive(Cell)]
struct Optional(Option<Client>, InitArgs);

impl Optional {
    #[cell_init]
    fn new(key: &str) -> Result<Self> {
        Ok(Self(Some(Client::new(2, key)), init_args))
    }
}

#[test]
fn the_argument_of_a_skipped_field_is_neither_shown_nor_saved() -> Result<()> {
    #[track_caller]
    fn check<M: Forward>(make: impl Fn(&str, u64) -> M, text: &str) -> Result<()> {
        let mut model = make(SECRET, 918_273_645);
        assert_eq!(model.cell_init_args(), text);
        assert_eq!(model.fingerprint(), make("another", 4711).fingerprint());
        let all = disclosures(&mut model)?;
        assert!(!all.contains(SECRET) && !all.contains("918273645"), "{all}");
        Ok(())
    }
    check(|key, _| Client::new(2, key), "Client(width=2)")?;
    check(|key, _| Vault::bound(2, "a", key), "Vault(width=2, label=\"a\")")?;
    check(|key, _| Vault::converted(2, key).unwrap(), "Vault(width=2)")?;
    check(|_, pin| Vault::numeric(2, pin), "Vault(width=2)")?;
    check(|key, _| Vault::configured(2, &Login { width: 2, password: key.into() }), "Vault(width=2)")?;
    check(|_, pin| Vault::assigned(2, pin), "Vault(width=2)")?;
    check(|key, _| Vault::chained(2, key), "Vault(width=2)")?;
    check(|key, _| Around::given(Vault::chained(2, key)), "Around(vault=Vault(width=2))")?;
    check(|key, _| Around::passing(2, key), "Around(width=2)")?;
    check(|_, pin| Around::passing_a_number(2, pin), "Around(width=2)")?;
    check(|_, pin| Vault::locked(2, pin), "Vault(width=2)")?;
    let mut emptied = Optional::new(SECRET)?;
    emptied.0 = None;
    assert_eq!(emptied.cell_init_args(), "Optional()");
    assert_eq!(format!("{:?}", Client::new(2, SECRET).init_args), "InitArgs(width, key)");
    Ok(())
}

#[test]
fn arguments_beside_a_cache_stay_recorded() {
    #[derive(Cell)]
    struct Cached {
        layers: Sequential,
        #[cell(skip, default)]
        _outputs: Mutex<Vec<Option<Tensor>>>,
        init_args: InitArgs,
    }
    #[cell_init]
    fn cached(depth: usize, activation: &str) -> Cached {
        let mut layers = Sequential::new();
        for _ in 0..depth {
            match activation {
                "relu" => layers.push(Relu),
                _ => layers.push(Tanh),
            }
        }
        Cached { layers, _outputs: vec![None; depth].into(), init_args }
    }
    assert_eq!(cached(2, "relu").cell_init_args(), "Cached(depth=2, activation=\"relu\")");
}

#[test]
fn attrs_are_honoured_beside_a_constructor() -> Result<()> {
    assert_eq!(KeptBlock::new(2).cell_init_args(), "KeptBlock(depth=4)");
    assert_eq!(reloaded(&KeptBlock::new(2))?.cell_init_args(), "KeptBlock(depth=4)");
    Ok(())
}

// Kept files.

/// `kept::<2>(SECRET)`, from before files had `layers.types`.
const FIRST_LAYOUT: &str = "v1-run.safetensors";
const WITH_TYPES: &str = "v1-run-with-types.safetensors";

#[test]
fn a_run_of_either_layout_resumes_and_loads() -> Result<()> {
    for path in [FIRST_LAYOUT, WITH_TYPES].map(fixture) {
        let (mut model, weight) = (kept::<2>(SECRET), as_f64(&read_tensors(&path)?["client.fc.weight"]));
        resume(&mut model, &path)?;
        assert_eq!(values(&model)["client.fc.weight"], weight);
    }
    let loaded = Kept::<2>::load(fixture(WITH_TYPES))?;
    assert_eq!(loaded.fingerprint(), kept::<2>("").fingerprint());
    resume(&mut kept::<2>("a new token"), &fixture(WITH_TYPES))?;
    assert_fails(resume(&mut kept::<3>(SECRET), &fixture(WITH_TYPES)), &["generic parameter"]);
    Ok(())
}

#[test]
fn the_secret_of_an_old_file_goes_no_further() -> Result<()> {
    let old = fixture(FIRST_LAYOUT);
    assert!(std::fs::read(&old)?.escape_ascii().to_string().contains(SECRET));
    let mut loaded = Kept::<2>::load(&old)?;
    assert_eq!(loaded.client.cell_init_args(), "Client(width=2)");
    assert!(!disclosures(&mut loaded)?.contains(SECRET));
    resume(&mut loaded, &old)?;
    let refusal = resume(&mut kept::<2>("another"), &old).unwrap_err().to_string();
    assert!(refusal.contains("another model") && !refusal.contains(SECRET), "{refusal}");
    Ok(())
}

#[test]
#[ignore = "writes a kept file"]
fn write_the_run_with_types() -> Result<()> {
    assert!(!fixture(WITH_TYPES).exists(), "a kept file is never rewritten");
    save_run(&mut kept::<2>(SECRET), &fixture(WITH_TYPES))
}

// Names and generic parameters.

#[derive(Cell)]
#[cell(chain)]
struct Twin(Relu);

#[derive(Cell)]
#[cell(chain, name = "Twin")]
struct ForeignTwin<L>(L);

// What the derive submits for a `Twin` in a second crate.
submit!(Derived::new("Twin", "another_crate::nn", || Probe::<ForeignTwin<Relu>>::NEW.recipes()));

fn edit_types(path: &Path, edit: impl FnOnce(&str) -> Option<String>) {
    edit_header(path, |header| {
        let metadata = header["__metadata__"].as_object_mut().unwrap();
        let types = edit(metadata.remove("layers.types").unwrap().as_str().unwrap());
        metadata.extend(types.map(|types| ("layers.types".into(), types.into())));
    });
}

#[test]
fn the_crate_decides_between_two_cells_of_one_name() -> Result<()> {
    let (_folder, path) = scratch();
    let is_ours = || Sequential::load(&path).map(|it| it.submodule::<Twin>("0").is_ok());
    sequential![Twin(Relu)].save(&path)?;
    assert!(is_ours()?);
    edit_types(&path, |types| Some(types.replace("\"main\"", "\"another_crate\"")));
    assert!(!is_ours()?);

    edit_types(&path, |_| None);
    assert_fails(is_ours(), &["`another_crate` and `main`", "register::<path::to::Type>(\"Twin\")"]);
    register::<Twin>("Twin")?;
    assert!(is_ours()?);
    assert_fails(register::<ForeignTwin<Relu>>("Twin"), &["another type"]);
    Ok(())
}

#[test]
fn a_cell_may_move_to_another_crate() -> Result<()> {
    let (_folder, path) = scratch();
    let model = sequential![TiedPair::new(2)];
    model.save(&path)?;
    edit_types(&path, |types| Some(types.replace("\"main\"", "\"train\"")));
    assert_eq!(values(&load_any(&path)?), values(&model));
    Ok(())
}

#[test]
fn generic_parameters_must_match() -> Result<()> {
    #[derive(Serialize, Deserialize)]
    struct Soft;
    #[derive(Serialize, Deserialize)]
    struct Hard;
    #[derive(Cell)]
    struct Marked<K>(PhantomData<K>);
    #[derive(Cell)]
    struct Holding<K>(#[cell(arg)] K);
    mod moved {
        pub struct Soft;
    }

    let (_folder, path) = scratch();
    (Relu, Pow::<2>).save(&path)?;
    assert_fails(<(Relu, Pow<3>)>::load(&path), &["at `1`", "`N` is `3`", "the file's is `2`"]);
    <(Relu, Pow<2>)>::load(&path)?;
    assert_ne!(Pow::<2>.fingerprint(), Pow::<3>.fingerprint());

    Marked::<Soft>(PhantomData).save(&path)?;
    assert_fails(Marked::<Hard>::load(&path), &["`K` is `Hard`", "`Soft`"]);
    assert_ne!(Marked::<moved::Soft>::load(&path)?.fingerprint(), Marked::<Hard>(PhantomData).fingerprint());
    Holding(Soft).save(&path)?;
    assert_fails(Holding::<Hard>::load(&path), &["`K` is `Hard`"]);
    Ok(())
}

// The same in every process and build.

#[derive(Cell)]
struct Recording(InitArgs);

#[cell_init]
fn recording(value: impl std::fmt::Debug) -> Recording {
    Recording(init_args)
}

#[test]
fn debug_text_has_no_address_and_no_hash_order() {
    struct Colour;
    impl std::fmt::Debug for Colour {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("it's 0xff00ff)")
        }
    }
    let function: fn(f32) -> f32 = f32::abs;
    let pointers = (function, Some(&raw const function), Colour, "0x55d0c0ffee00");
    assert_eq!(
        recording(pointers).cell_init_args(),
        "Recording(value=(<address>, Some(<address>), it's 0xff00ff), \"0x55d0c0ffee00\"))"
    );
    for _ in 0..20 {
        let set = || HashSet::from([('}', 2), (',', 1), ('"', 3)]);
        let map = HashMap::from([("b, \"{", DebugOnly(set())), ("a", DebugOnly(HashSet::new()))]);
        assert_eq!(
            recording(vec![map]).cell_init_args(),
            r#"Recording(value=[{"a": DebugOnly({}), "b, \"{": DebugOnly({('"', 3), (',', 1), ('}', 2)})}])"#
        );
    }
}

#[derive(Cell)]
struct Setting<T>(#[cell(arg)] T);

#[test]
fn hash_maps_in_arguments_give_equal_bytes() -> Result<()> {
    let (_folder, path) = scratch();
    let bytes = || {
        let map: HashMap<u8, HashSet<String>> =
            (0..9).map(|i| (i, (0..i).map(|j| j.to_string()).collect())).collect();
        Setting(vec![Some(map)]).save(&path).map(|()| std::fs::read(&path).unwrap())
    };
    assert!(bytes()? == bytes()?);
    Ok(())
}

/// Under that feature, serde_json passes each number through serde as a map of this one key.
#[test]
fn numbers_of_arbitrary_precision_are_numbers() -> Result<()> {
    const KEY: &str = "$serde_json::private::Number";
    #[derive(Clone, Serialize, Deserialize)]
    #[serde(from = "f64")]
    struct Digits {
        #[serde(rename = "$serde_json::private::Number")]
        digits: String,
    }
    impl From<f64> for Digits {
        fn from(number: f64) -> Self {
            Self { digits: format!("{number:e}") }
        }
    }
    let (_folder, path) = scratch();
    LayerNorm::new(2).eps(0.125).save(&path)?;
    edit_structure(&path, |text| text.replace("0.125", &format!("{{{KEY:?}:\"0.125\"}}")));
    assert_eq!(LayerNorm::load(&path)?.fingerprint(), LayerNorm::new(2).eps(0.125).fingerprint());

    Setting(Digits::from(0.1)).save(&path)?;
    assert_eq!(Setting::<f64>::load(&path)?.0, 0.1);
    assert_eq!(Setting(Digits::from(0.1)).fingerprint(), Setting(0.1).fingerprint());
    Ok(())
}

// Checksums.

#[test]
fn no_changed_byte_of_a_header_goes_unnoticed() -> Result<()> {
    let (_folder, path) = scratch();
    let mut model = (Linear::new(1, 2), Dropout::new(0.5), Pow::<2>);
    for is_run in [true, false] {
        if is_run {
            save_run(&mut model, &path)?
        } else {
            model.save_weights(&path)?
        }
        let bytes = std::fs::read(&path)?;
        for at in 0..8 + split(&bytes).0.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 1;
            std::fs::write(&path, changed)?;
            assert!(read_tensors(&path).is_err(), "{}", bytes[at.saturating_sub(30)..=at].escape_ascii());
        }
    }
    Ok(())
}

#[test]
fn removing_one_checksum_lets_only_the_tensors_change() -> Result<()> {
    let (_folder, path) = scratch();
    let edited = |removed: &str, edit: &dyn Fn(&mut Value)| {
        Linear::new(1, 2).save(&path)?;
        edit_header_alone(&path, |header| {
            header["__metadata__"].as_object_mut().unwrap().remove(removed);
            edit(header);
        });
        Linear::load(&path)
    };
    let change_a_digit = |header: &mut Value| {
        let structure = &mut header["__metadata__"]["layers.structure"];
        *structure = structure.as_str().unwrap().replace("{\"value\":2}", "{\"value\":3}").into();
    };
    assert_fails(edited("layers.crc32", &change_a_digit), &["structure", "checksum"]);
    assert_fails(edited("layers.metadata_crc32", &change_a_digit), &["checksum"]);
    assert_fails(edited("", &|header| header["weight"]["shape"] = json!([1, 2])), &["shapes", "checksum"]);
    edited("", &|header| header["__metadata__"]["author"] = "me".into())?;

    edited("layers.crc32", &|_| {})?;
    let mut bytes = std::fs::read(&path)?;
    bytes.splice(bytes.len() - 4.., 1.5_f32.to_le_bytes());
    std::fs::write(&path, bytes)?;
    assert_eq!(values(&Linear::load(&path)?)["bias"][1], 1.5);
    Ok(())
}

#[test]
fn a_changed_key_is_noticed_in_the_first_layout_too() -> Result<()> {
    let ((_folder, path), bytes) = (scratch(), std::fs::read(fixture(FIRST_LAYOUT))?);
    let (header, data) = split(&bytes);
    for (old, new) in [("\"rest.1.bias\":", "\"rest.2.bias\":"), ("layers.crc32", "layers.crc33")] {
        std::fs::write(&path, join(&header.replace(old, new), data))?;
        assert_fails(read_tensors(&path), &["corrupt", "checksum"]);
    }
    Ok(())
}

// Skipped values.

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
