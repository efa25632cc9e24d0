//! The library's side of the checks that run in a browser.
#![cfg(target_family = "wasm")]

mod cases;

use layers_core::prelude::*;
use wasm_bindgen::prelude::*;

/// The numbers of one of the cases.
#[wasm_bindgen]
pub fn run(index: usize) -> Result<Vec<f32>, JsError> {
    Ok(cases::run(index)?)
}

/// Each of these must be an error, and no trap.
#[wasm_bindgen]
pub fn refusals() -> Vec<String> {
    let errors = [
        Linear::new(1, 1).save("model.safetensors").err(),
        load_any("model.safetensors").err(),
        Sequential::from_bytes(b"no model").err(),
        Tensor::zeros([65_536, 65_536]).err(),
        Tensor::zeros(shape![1_i64 << 32]).err(),
        Tensor::randn([30_000, 30_000]).err(),
        Tensor::zeros([1, 30_000]).and_then(|row| row.reshape([30_000, 1])?.matmul(&row)).err(),
    ];
    errors.map(|error| error.map_or_else(String::new, |error| error.to_string())).into()
}

/// The plan of any saved `Sequential`, for inputs of fixed sizes.
#[wasm_bindgen]
pub struct Plan(Compiled, Shape);

#[wasm_bindgen]
impl Plan {
    /// Compiles the model in `bytes`.
    #[wasm_bindgen(constructor)]
    pub fn new(bytes: &[u8], sizes: Vec<usize>) -> Result<Self, JsError> {
        let input = Tensor::symbolic(sizes);
        Ok(Self(Sequential::from_bytes(bytes)?.compile(&input)?, input.shape()))
    }

    /// From the input's values to the output's.
    pub fn call(&self, input: Vec<f32>) -> Result<Vec<f32>, JsError> {
        Ok(self.0.call(&Tensor::from_vec(input, &self.1)?)?.to_vec()?)
    }
}
