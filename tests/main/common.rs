//! Helpers for the tests of cells.

use layers_core::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// The same cases in every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

/// Where the tests of numbers run: the environment variable `DEVICE`, or the CPU.
pub fn device() -> Device {
    std::env::var("DEVICE").map_or(Device::Cpu, |name| name.parse().unwrap())
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T>, parts: &[&str]) {
    let message = result.err().expect("it should have failed").to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "expected {parts:?} in: {message}");
}

pub fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.to_vec().expect("a real f32 tensor")
}

/// The elements of a real tensor of any type.
pub fn as_f64(tensor: &Tensor) -> Vec<f64> {
    tensor.to_dtype(DType::F64).and_then(|it| it.to_vec()).expect("a real tensor")
}

/// The model that a checkpoint of `model` rebuilds.
pub fn reloaded<M: Module>(model: &M) -> Result<M> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("model.safetensors");
    model.save(&path)?;
    M::load(&path)
}

#[track_caller]
pub fn assert_near(name: &str, found: &[f64], expected: &[f64], tolerance: f64) {
    let is_near = found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance);
    assert!(is_near && found.len() == expected.len(), "{name}: {found:?} is not {expected:?}");
}
