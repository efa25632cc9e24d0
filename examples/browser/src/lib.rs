//! The page's WebAssembly module, which carries the trained model.
#![cfg(target_family = "wasm")]

use layers_core::prelude::*;
use wasm_bindgen::prelude::*;

const MODEL: &[u8] = include_bytes!("../page/built/digits.safetensors");

/// A classifier of digits.
#[wasm_bindgen]
pub struct Digits(Compiled);

#[wasm_bindgen]
impl Digits {
    /// Loads the model and compiles it.
    #[wasm_bindgen(constructor)]
    pub fn new() -> Result<Self, JsError> {
        Ok(Self(Sequential::from_bytes(MODEL)?.compile(&Tensor::symbolic([1, 1, 8, 8]))?))
    }

    /// The probability of each digit, given 8 rows of 8 pixels from 0 to 1.
    pub fn scores(&self, pixels: Vec<f32>) -> Result<Vec<f32>, JsError> {
        Ok(self.0.call(&Tensor::from_vec(pixels, [1, 1, 8, 8])?)?.softmax(-1)?.to_vec()?)
    }
}
