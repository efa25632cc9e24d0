//! `+ - * /` with a tensor on either side.

use super::elementwise::binary;
use super::{Operand, Tensor};
use crate::device::Binary;
use crate::error::Result;

/// The four operators for each type of operand that stands for a tensor.
macro_rules! operators {
    ($($tensor:ty),*) => {$(
        operators!(@one $tensor, Add add);
        operators!(@one $tensor, Sub sub);
        operators!(@one $tensor, Mul mul);
        operators!(@one $tensor, Div div);
    )*};
    (@one $tensor:ty, $trait:ident $method:ident) => {
        /// Broadcasts, and promotes dtypes as PyTorch does.
        impl<T: $crate::Operand> std::ops::$trait<T> for $tensor {
            operators!(@items $trait $method, T);
        }

        // For one type of number only, or the type of `(1.0 - x)?` could not be inferred.
        impl std::ops::$trait<$tensor> for f64 {
            operators!(@items $trait $method, $tensor);
        }

        #[diagnostic::do_not_recommend]
        impl std::ops::$trait<$tensor> for Result<Tensor> {
            operators!(@items $trait $method, $tensor);
        }
    };
    (@items $trait:ident $method:ident, $other:ty) => {
        type Output = Result<Tensor>;
        #[located]
        fn $method(self, other: $other) -> Result<Tensor> {
            $crate::tensor::operators::apply(stringify!($method), $crate::device::Binary::$trait, self, other)
        }
    };
}

pub(crate) use operators;

operators!(Tensor, &Tensor);

pub(crate) fn apply(
    name: &'static str,
    op: Binary,
    left: impl Operand,
    right: impl Operand,
) -> Result<Tensor> {
    binary(name, op, &left.value()?, &right.value()?)
}
