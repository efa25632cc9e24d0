//! Element-wise functions and reductions, over dtypes, extreme values and odd shapes.

use layers_core::prelude::*;

use super::case::{Case, family, function};

/// Calls the method that the first argument names.
macro_rules! named {
    ($arguments:ident, $x:expr, $rest:tt: $($method:ident)*) => {
        match $arguments.text(0) {
            $(stringify!($method) => $x.$method $rest,)*
            other => panic!("`{other}` has no model"),
        }
    };
}

pub fn cases() -> Vec<Case> {
    vec![
        family("unary", |x, it| {
            named!(it, x[0], (): abs acos acosh asin asinh atan atanh ceil cos cosh erf exp expm1 floor log log10 log1p log2
                reciprocal round rsqrt sigmoid sin sinh sqrt tan tanh trunc)
        }),
        family("binary", |x, it| match it.text(0) {
            "add" => &x[0] + &x[1],
            "mul" => &x[0] * &x[1],
            "div" => &x[0] / &x[1],
            _ => named!(it, x[0], (&x[1]): atan2 floor_divide fmod maximum remainder trunc_divide),
        }),
        function("divided_by_numbers", |x| {
            Ok([x[0].remainder(3)?, x[0].remainder(-1.5)?, x[0].fmod(2)?, x[0].floor_divide(-2)?])
        }),
        function("nan_to_num", |x| x[0].nan_to_num(2.5)),
        function("lerp", |x| x[0].lerp(&x[1], &x[2])),
        family("reduce", |x, it| named!(it, x[0], (it.axes(1)): any max prod sum)),
        family("scan", |x, it| named!(it, x[0], (it.get(1)): cumprod cumsum)),
        family("vector_norm", |x, it| match it.axes(1) {
            axes if axes.len() == 2 => x[0].vector_norm_keepdim(it.get(0), axes),
            axes => x[0].vector_norm(it.get(0), axes),
        }),
        family("cdist", |x, it| x[0].cdist(&x[1], it.get(0))),
        family("cosine_similarity", |x, it| x[0].cosine_similarity(&x[1], it.get(0))),
        function("linspace", |x| Tensor::linspace(-1.0, 2.5, x[0].dim(0)?)?.to_device(x[0].device())),
    ]
}

#[test]
fn match_pytorch() {
    super::compare::check("maths", &cases());
}
