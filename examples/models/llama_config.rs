//! Reads the `config.json` of a Llama-style model, and refuses any setting that [`Llama`](super::llama::Llama) would pass over.

use layers_core::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

use super::llama::Config;

#[derive(Deserialize)]
struct Published {
    model_type: String,
    vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    rms_norm_eps: f64,
    max_position_embeddings: usize,
    #[serde(default)]
    tie_word_embeddings: bool,
    rope_theta: Option<f64>,
    rope_scaling: Option<Rope>,
    /// Newer files have this in place of the last two.
    rope_parameters: Option<Rope>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Rope {
    rope_type: Option<String>,
    #[serde(rename = "type")]
    older_type: Option<String>,
    rope_theta: Option<f64>,
    factor: Option<f64>,
    low_freq_factor: Option<f64>,
    high_freq_factor: Option<f64>,
    beta_slow: Option<f64>,
    beta_fast: Option<f64>,
    original_max_position_embeddings: Option<usize>,
}

/// The sizes, and the most positions that the model was trained for.
pub fn parse(config: &Value) -> Result<(Config, usize)> {
    let implemented = json!({
        "hidden_act": "silu", "attention_bias": false, "mlp_bias": false, "attention_dropout": 0.0, "partial_rotary_factor": 1.0,
        "rope_interleaved": false, "use_sliding_window": false, "quantization_config": null, "auto_map": null,
    });
    for (key, only) in implemented.as_object().into_iter().flatten() {
        let differs = |found: &&Value| {
            !found.is_null() && *found != only && found.as_f64().is_none_or(|it| Some(it) != only.as_f64())
        };
        if let Some(found) = config.get(key).filter(differs) {
            return Err(Error::other(format!(
                "its {key} is {found}, but this example implements only {only}"
            )));
        }
    }
    let given = Published::deserialize(config).map_err(Error::other)?;
    let window = match (&given.model_type[..], config.get("sliding_window")) {
        ("llama" | "qwen2", _) => None,
        ("mistral", None) => Some(4096),
        ("mistral", Some(window)) => Option::deserialize(window).map_err(Error::other)?,
        (other, _) => {
            return Err(Error::other(format!("its model_type is {other}, not llama, mistral or qwen2")));
        }
    };
    let (heads, rope) =
        (given.num_attention_heads, given.rope_scaling.or(given.rope_parameters).unwrap_or_default());
    let head_width = given.head_dim.or(given.hidden_size.checked_div(heads)).unwrap_or(0);
    let rotary =
        RotaryEmbedding::new(head_width).base(rope.rope_theta.or(given.rope_theta).unwrap_or(10_000.0));
    if given.num_hidden_layers > 1024 {
        return Err(Error::other("it has more than 1,024 layers"));
    }
    let config = Config {
        vocab_size: given.vocab_size,
        width: given.hidden_size,
        hidden_width: given.intermediate_size,
        layers: given.num_hidden_layers,
        heads,
        key_heads: given.num_key_value_heads.unwrap_or(heads),
        head_width,
        eps: given.rms_norm_eps,
        rotary: rotary.scaling(rope.scaling(given.max_position_embeddings)?),
        window,
        bias: given.model_type == "qwen2",
        is_tied: given.tie_word_embeddings,
    };
    Ok((config, given.max_position_embeddings))
}

impl Rope {
    fn scaling(&self, context: usize) -> Result<Option<RotaryScaling>> {
        let needed = |name: &str, value: Option<f64>| {
            value.ok_or_else(|| Error::other(format!("its rope_scaling lacks {name}")))
        };
        let original_max_position_embeddings = self.original_max_position_embeddings.unwrap_or(context);
        Ok(Some(match self.rope_type.as_deref().or(self.older_type.as_deref()) {
            None | Some("default") => return Ok(None),
            Some("linear") => RotaryScaling::Linear { factor: needed("factor", self.factor)? },
            Some("llama3") => RotaryScaling::Llama3 {
                factor: needed("factor", self.factor)?,
                low_freq_factor: needed("low_freq_factor", self.low_freq_factor)?,
                high_freq_factor: needed("high_freq_factor", self.high_freq_factor)?,
                original_max_position_embeddings,
            },
            Some("yarn") => RotaryScaling::Yarn {
                factor: needed("factor", self.factor)?,
                beta_slow: self.beta_slow.unwrap_or(1.0),
                beta_fast: self.beta_fast.unwrap_or(32.0),
                original_max_position_embeddings,
            },
            Some(other) => {
                return Err(Error::other(format!("its rope_type is {other}, not linear, llama3 or yarn")));
            }
        }))
    }
}
