//! For `#[serde(with = "layers_core::as_text")]`: a cell in a config file, as its `cell_init_args`.
//!
//! Reading runs the constructors, so the weights are new. A `Box<dyn Forward>` that is only read needs no attribute.
//!
//! ```
//! # use layers_core::prelude::*;
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Config {
//!     #[serde(with = "layers_core::as_text")]
//!     model: Box<dyn Forward>,
//! }
//!
//! let config: Config = serde_json::from_str(r#"{"model": "Sequential(Linear(4, 2), Relu)"}"#)?;
//! assert_eq!(config.model.parameter_count(), 10);
//! # Ok::<(), serde_json::Error>(())
//! ```

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serializer, de, ser};

use super::build::{sizes_of, with_sizes};
use super::fingerprint::without_draws;
use super::reading::from_text;
use super::text_value::SOURCE;
use super::{Forward, Module};
use crate::error::{Error, Result};
use crate::tensor::Tensors;

/// Writes the cell's text. One that would not read back, or would give another model, is an error.
#[located]
pub fn serialize<M: Module, S: Serializer>(cell: &M, serializer: S) -> Result<S::Ok, S::Error> {
    let text = cell.cell_init_args();
    let read =
        without_draws(|| from_text::<M>(&text)).map_err(|error| ser::Error::custom(error.message()))?;
    let is_same = || read.fingerprint() == cell.fingerprint();
    // The constructor may leave sizes to `build`.
    if is_same() || with_sizes(&read, &sizes_of(cell), || Ok(())).is_ok() && is_same() {
        return serializer.serialize_str(&text);
    }
    Err(ser::Error::custom(
        "the model's text would make another model, as it does not show an edit, a dtype, or a function without \
         `#[cell_init]`; record that, or `save` the model",
    ))
}

/// Reads a string, and makes the cell that it describes.
#[located]
pub fn deserialize<'de, M: Module, D: Deserializer<'de>>(deserializer: D) -> Result<M, D::Error> {
    from_text(&deserializer.deserialize_newtype_struct(SOURCE, Source)?)
        .map_err(|error| de::Error::custom(error.message()))
}

/// A string. Inside another cell's text, it is the text of a value, without quotes.
struct Source;

impl<'de> de::Visitor<'de> for Source {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a model's text")
    }

    fn visit_str<E>(self, text: &str) -> Result<String, E> {
        Ok(text.to_owned())
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, deserializer: D) -> Result<String, D::Error> {
        deserializer.deserialize_str(self)
    }
}

// There is no `Serialize`, since a trained model would lose its weights without a word.
macro_rules! boxes {
    ($([$($generics:tt)*] $object:ty;)*) => {$(
        impl<$($generics)*> FromStr for Box<$object> {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                from_text(text)
            }
        }

        impl<'de, $($generics)*> Deserialize<'de> for Box<$object> {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserialize(deserializer)
            }
        }
    )*};
}

boxes! {
    [] dyn Module;
    [In: Tensors, Out: Tensors] dyn Forward<In, Out>;
}
