//! Builds a WebAssembly module and the JavaScript that loads it.

use std::error::Error;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;
use wasm_bindgen_cli_support::Bindgen;

const WITH_SIMD: &str = r#"target.wasm32-unknown-unknown.rustflags = ["-Ctarget-feature=+simd128"]"#;

/// `part` is the option with which Cargo chooses a target of this package.
pub(crate) fn build(part: &str, folder: &Path) -> Result<(), Box<dyn Error>> {
    let cargo = Command::new("cargo")
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .args(["build", part, "--profile=web", "--target=wasm32-unknown-unknown", "--config", WITH_SIMD])
        .arg("--message-format=json-render-diagnostics")
        .stderr(Stdio::inherit())
        .output()
        .map_err(|error| format!("cannot run `cargo`: {error}"))?;
    let messages = serde_json::Deserializer::from_slice(&cargo.stdout).into_iter::<Value>().flatten();
    let last_built = messages.filter_map(|message| message["filenames"][0].as_str().map(String::from)).last();
    let module = last_built.filter(|_| cargo.status.success()).ok_or("Cargo could not build the module")?;

    let mut bindgen = Bindgen::new();
    bindgen.input_path(module).web(true)?.omit_default_module_path(false).remove_name_section(true);
    Ok(bindgen.generate(folder)?)
}
