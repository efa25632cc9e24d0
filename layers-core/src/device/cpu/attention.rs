//! Scaled dot-product attention.

use layers_kernels::attention::{Attention, Heads, Sizes};

use super::{Dense, Format};
use crate::device::{Fused, List, Raw};

/// `inputs` are the queries, keys and values, `[batch, heads, time, width]`. `mask` is added to the scores, and gets
/// no gradient.
pub(crate) fn attention(
    inputs: [&Raw; 3],
    mask: Option<&Raw>,
    causal: bool,
    (scale, blind_weight): (f64, f32),
) -> Option<Fused> {
    let [query, key, value] = [inputs[0].tunable()?, inputs[1].tunable()?, inputs[2].tunable()?];
    let (&[batch, heads, queries, key_width], &[_, _, keys, value_width]) = (query.sizes(), value.sizes())
    else {
        return None;
    };
    let (sizes, scale) = (Sizes { batch, heads, queries, keys, key_width, value_width }, scale as f32);
    if !scale.is_normal() || scale < 0.0 {
        return None;
    }
    let mask = mask.map(|mask| whole_rows(mask, keys).expand(&[batch, heads, queries, keys]));
    let saved =
        Saved { sizes, inputs: [query, key, value].map(Raw::clone), mask, causal, scale, blind_weight };
    let format = move |time, width| Format::new(&[batch, heads, time, width], [0, 2, 1, 3]);
    Some(Fused::once(format(queries, value_width).raw(saved.kernel().forward()), move |gradient| {
        let gradients = saved.kernel().backward(view(&gradient));
        let formats = [format(queries, key_width), format(keys, key_width), format(keys, value_width)];
        formats.iter().zip(gradients).map(|(format, gradient)| Some(format.raw(gradient))).collect()
    }))
}

/// A mask with adjacent values for all the keys. Its other axes stay as short as they can be.
fn whole_rows(mask: &Raw, keys: usize) -> Raw {
    let shortest = |(&size, &stride): (&usize, &usize)| if stride == 0 { 1 } else { size };
    let mut sizes: List = mask.sizes.iter().zip(mask.strides()).map(shortest).collect();
    sizes[3] = keys;
    Dense::row_major(mask.restrided(sizes, mask.strides().into(), 0)).0
}

struct Saved {
    sizes: Sizes,
    inputs: [Raw; 3],
    mask: Option<Raw>,
    causal: bool,
    scale: f32,
    blind_weight: f32,
}

impl Saved {
    fn kernel(&self) -> Attention<'_> {
        let ([query, key, value], mask) = (self.inputs.each_ref().map(view), self.mask.as_ref().map(view));
        let Self { sizes, causal, scale, blind_weight, .. } = *self;
        Attention { sizes, query, key, value, mask, causal, scale, blind_weight }
    }
}

fn view(x: &Raw) -> Heads<'_> {
    Heads { data: x.floats(), strides: std::array::from_fn(|axis| x.strides()[axis]) }
}
