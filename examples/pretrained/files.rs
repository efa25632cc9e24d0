//! Reads a model's text files.

use std::io::Read;
use std::path::Path;

use layers_core::prelude::*;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub const CONFIG: &str = "config.json";

/// In UTF-8, or what its byte-order mark says.
pub fn read_text(path: &Path) -> Result<String> {
    let (mut text, mut decoder) = (String::new(), encoding_rs_io::DecodeReaderBytesBuilder::new());
    let read = std::fs::File::open(path)
        .and_then(|file| decoder.strip_bom(true).utf8_passthru(true).build(file).read_to_string(&mut text));
    read.map(|_| text).map_err(|error| Error::from(error).context(path.display()))
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&read_text(path)?).map_err(|error| Error::other(error).context(path.display()))
}

/// The configuration of `model`. Each entry of the object `required` must be absent or have that value, since a similar
/// architecture could load the same weights and compute something else.
pub fn config<T: DeserializeOwned>(model: &str, required: &Value) -> Result<T> {
    let path = Hub::new(model).file(CONFIG)?;
    let config: Value = read_json(&path)?;
    for (key, expected) in required.as_object().into_iter().flatten() {
        if let Some(found) = config.get(key).filter(|found| *found != expected) {
            return Err(Error::other(format!(
                "{model} has the {key} {found}, but this example implements only {expected}"
            )));
        }
    }
    serde_json::from_value(config).map_err(|error| Error::other(error).context(path.display()))
}
