//! Scaled dot-product attention.

use super::affordable;
use super::floats::{Floats, Format};
use crate::engine::Raw;
use layers_kernels::attention::{Attention, Heads, Sizes};

/// `inputs` are the queries, keys and values, `[batch, heads, time, width]`. `mask` is added to the scores.
pub(in crate::engine) fn attention(
    inputs: [&Raw; 3],
    mask: Option<&Raw>,
    causal: bool,
    scale: f64,
) -> Option<Raw> {
    let [query, key, value] = [Floats::of(inputs[0])?, Floats::of(inputs[1])?, Floats::of(inputs[2])?];
    let (&[batch, heads, queries, key_width], &[_, _, keys, value_width]) = (query.sizes(), value.sizes())
    else {
        return None;
    };
    let (sizes, scale) = (Sizes { batch, heads, queries, keys, key_width, value_width }, scale as f32);
    let alike = key.sizes() == [batch, heads, keys, key_width] && value.sizes()[..2] == [batch, heads];
    if !alike || !scale.is_normal() || scale < 0.0 || mask.is_some_and(Raw::is_tracked) {
        return None;
    }
    affordable(query.numel().saturating_mul(2 * keys))?;
    let mask = match mask {
        Some(mask) => Some(whole_rows(&Floats::of(mask)?, keys).broadcast(&[batch, heads, queries, keys])),
        None => None,
    };
    let saved = Saved { sizes, inputs: [query, key, value], mask, causal, scale };
    let format = move |time, width| Format::new(&[batch, heads, time, width], [0, 2, 1, 3]);
    let y = format(queries, value_width).raw(saved.kernel().forward());
    Some(Raw::with_backward(&inputs, y, move |gradient, _| {
        let gradients = saved.kernel().backward(view(&Floats::gradient(gradient)));
        let formats = [format(queries, key_width), format(keys, key_width), format(keys, value_width)];
        formats.iter().zip(gradients).map(|(format, gradient)| Some(format.raw(gradient))).collect()
    }))
}

/// A mask with adjacent values for all the keys. Its other axes stay as short as they can be.
fn whole_rows(mask: &Floats, keys: usize) -> Floats {
    let strides = mask.strides();
    let mut sizes: Vec<_> = mask
        .sizes()
        .iter()
        .zip(&strides)
        .map(|(&size, &stride)| if stride == 0 { 1 } else { size })
        .collect();
    sizes.pop();
    sizes.push(keys);
    mask.view(&sizes, &strides, 0).row_major().floats().clone()
}

struct Saved {
    sizes: Sizes,
    inputs: [Floats; 3],
    mask: Option<Floats>,
    causal: bool,
    scale: f32,
}

impl Saved {
    fn kernel(&self) -> Attention<'_> {
        let ([query, key, value], mask) = (self.inputs.each_ref().map(view), self.mask.as_ref().map(view));
        Attention { sizes: self.sizes, query, key, value, mask, causal: self.causal, scale: self.scale }
    }
}

fn view(floats: &Floats) -> Heads<'_> {
    let strides = floats.strides();
    Heads { data: floats.storage(), strides: std::array::from_fn(|axis| strides[axis]) }
}
