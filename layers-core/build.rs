//! Tells the crate whether it is optimised, which `cfg(debug_assertions)` does not, and whether it has a GPU feature.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(unoptimized, gpu)");
    if var("OPT_LEVEL").as_deref() == Ok("0") {
        println!("cargo::rustc-cfg=unoptimized");
    }
    if var("CARGO_FEATURE_WGPU").is_ok() || var("CARGO_FEATURE_CUDA").is_ok() {
        println!("cargo::rustc-cfg=gpu");
    }
}
