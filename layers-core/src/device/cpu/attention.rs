//! Scaled dot-product attention.

use layers_kernels::attention::{Attention, Heads, Sizes};

use super::{Dense, Format};
use crate::device::{DType, Fused, List, Raw, Reduce};

/// `inputs` are the queries, keys and values, `[batch, heads, time, width]`, of which the last two may have fewer heads. If
/// any are halves, none may need a gradient. `mask` is added to the scores, and gets none. `causal` is the position of the
/// first query among the keys.
pub(crate) fn attention(
    inputs: [&Raw; 3],
    mask: Option<&Raw>,
    causal: Option<usize>,
    (scale, blind_weight): (f64, f32),
) -> Option<Fused> {
    inputs.iter().try_for_each(|it| it.real().filter(|it| it.dtype != DType::F64).map(drop))?;
    let [query, key, value] = inputs;
    let (&[batch, heads, queries, key_width], &[_, shared, keys, value_width]) =
        (query.sizes(), value.sizes())
    else {
        return None;
    };
    let (group, scale) = (heads / shared, scale as f32);
    if !scale.is_normal() || scale < 0.0 {
        return None;
    }
    let sizes = Sizes { batch, heads, group, queries, keys, key_width, value_width };
    let mask = mask.map(|mask| whole_rows(&mask.wide(), keys).expand(&[batch, heads, queries, keys]));
    let mut saved = Saved {
        sizes,
        inputs: [query.wide(), key.clone(), value.clone()],
        mask,
        causal,
        scale,
        blind_weight,
    };
    if !saved.kernel().is_streamed() {
        saved.inputs = saved.inputs.map(|it| it.wide());
    }
    let format = move |time, width| Format::new(&[batch, heads, time, width], [0, 2, 1, 3]);
    let output = format(queries, value_width).raw(saved.kernel().forward()).cast(query.dtype);
    Some(Fused::once(output, move |gradient| {
        let [of_query, of_key, of_value] = saved.kernel().backward(view(&gradient));
        let summed = |floats, width| {
            let each = format(keys, width).raw(floats);
            if group == 1 {
                return Some(each);
            }
            let each = each.reshape(&[batch, shared, group, keys, width]);
            Some(each.reduce(Reduce::Sum, &[2]).reshape(&[batch, shared, keys, width]))
        };
        vec![
            Some(format(queries, key_width).raw(of_query)),
            summed(of_key, key_width),
            summed(of_value, value_width),
        ]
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
    causal: Option<usize>,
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
    Heads { data: x.all_reals(), strides: std::array::from_fn(|axis| x.strides()[axis]) }
}
