//! Runs that were saved earlier still open and resume. The cells that they hold must not change.

use std::collections::BTreeMap;
use std::path::Path;

use layers_core::prelude::*;

use crate::checkpoint_support::*;
use crate::common::{assert_fails, reloaded};

#[derive(Cell)]
#[cell(chain)]
pub struct Client {
    fc: Linear,
    #[cell(skip, default)]
    token: String,
    pub init_args: InitArgs,
}

impl Client {
    #[cell_init]
    pub fn new(width: usize, key: &str) -> Self {
        Self { fc: Linear::new(width, width), token: key.into(), init_args }
    }
}

#[derive(Cell)]
pub struct Pow<const N: i32>;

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
pub struct DebugOnly<T>(pub T);

#[derive(Cell)]
#[cell(chain)]
pub struct Kept<const N: i32> {
    pub client: Client,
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

pub const SECRET: &str = "hunter2";

pub fn kept<const N: i32>(key: &str) -> Kept<N> {
    Kept::new(Client::new(2, key), DebugOnly([(2, 0), (10, 1)].into()))
}

pub fn save_run(model: &mut impl Module, path: &Path) -> Result<()> {
    TrainingState::new(model).optimizer(&mut Adam::new(0.01)).save(path)
}

pub fn resume(model: &mut impl Module, path: &Path) -> Result<()> {
    TrainingState::new(model).optimizer(&mut Adam::new(0.01)).restore(path)
}

/// `kept::<2>(SECRET)`, from before files had `layers.types`.
pub const FIRST_LAYOUT: &str = "v1-run.safetensors";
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
    assert_fails(resume(&mut kept::<3>(SECRET), &fixture(WITH_TYPES)), &["`Kept<3>(`"]);
    Ok(())
}

#[test]
#[ignore = "writes a kept file"]
fn write_the_run_with_types() -> Result<()> {
    assert!(!fixture(WITH_TYPES).exists(), "a kept file is never rewritten");
    save_run(&mut kept::<2>(SECRET), &fixture(WITH_TYPES))
}

#[test]
fn attrs_are_honoured_beside_a_constructor() -> Result<()> {
    assert_eq!(KeptBlock::new(2).cell_init_args(), "KeptBlock(depth=4)");
    assert_eq!(reloaded(&KeptBlock::new(2))?.cell_init_args(), "KeptBlock(depth=4)");
    Ok(())
}
