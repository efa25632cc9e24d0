//! Tells the crate whether it has a GPU feature.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(gpu)");
    if var("CARGO_FEATURE_WGPU").is_ok() || var("CARGO_FEATURE_CUDA").is_ok() {
        println!("cargo::rustc-cfg=gpu");
    }
}
