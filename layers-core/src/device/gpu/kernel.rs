//! Running one of our own [`functions`] on each element.

use burn_backend::cubecl::dtype_to_storage_type;
use burn_cubecl::cubecl::std::tensor::layout::linear::{LinearView, LinearViewMut};
use burn_cubecl::cubecl::{self, calculate_cube_count_elemwise, prelude::*};
use burn_cubecl::ops::numeric::empty_device_dtype;

use super::functions;
use super::memory::shape;
use crate::device::{DType, Raw};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Function {
    Expm1,
    Log1p,
    Erf,
    Gelu,
    Sigmoid,
    Log,
    Tanh,
    Atan,
    Sin,
    Cos,
    Divide,
    Power,
}

impl Function {
    /// Of one tensor of floats, or of two that have the same sizes.
    pub(super) fn of(self, operands: &[&Raw]) -> Raw {
        let wide: Vec<Raw> = operands.iter().map(|it| it.wide()).collect();
        let (like, first, last) = (&wide[0], wide[0].burn(), wide[wide.len() - 1].burn());
        let (client, stored) = (first.client.clone(), first.dtype);
        let output = empty_device_dtype(client.clone(), first.device.clone(), shape(like.sizes()), stored);
        let threads = CubeDim::new(&client, like.numel());
        each::launch(
            &client,
            calculate_cube_count_elemwise(&client, like.numel(), threads),
            threads,
            first
                .required_address_type()
                .max(last.required_address_type())
                .max(output.required_address_type()),
            first.into_linear_view(),
            last.into_linear_view(),
            output.clone().into_linear_view(),
            self,
            like.dtype == DType::F64,
            dtype_to_storage_type(stored),
        );
        like.made(output, like.dtype, like.sizes()).cast(operands[0].dtype)
    }
}

#[cube(launch, address_type = "dynamic")]
fn each<F: Float>(
    first: LinearView<'_, F>,
    last: LinearView<'_, F>,
    mut output: LinearViewMut<'_, F>,
    #[comptime] function: Function,
    #[comptime] is_double: bool,
    #[define(F)] _dtype: ElemType,
) {
    if output.is_in_bounds(ABSOLUTE_POS) {
        let x = first.read(ABSOLUTE_POS);
        let (single, other) = (f32::cast_from(x), f32::cast_from(last.read(ABSOLUTE_POS)));
        let y = match comptime![function] {
            Function::Expm1 => functions::expm1::<F>(x, is_double),
            Function::Log1p => functions::log1p::<F>(x, is_double),
            Function::Erf => functions::erf::<F>(x, is_double),
            Function::Gelu => functions::gelu::<F>(x, is_double),
            Function::Sigmoid => functions::sigmoid::<F>(x, is_double),
            Function::Log => F::cast_from(functions::log(single)),
            Function::Tanh => F::cast_from(functions::tanh(single)),
            Function::Atan => F::cast_from(functions::atan(single)),
            Function::Sin => F::cast_from(functions::sin(single)),
            Function::Cos => F::cast_from(functions::cos(single)),
            Function::Divide => F::cast_from(functions::divide(single, other)),
            Function::Power => F::cast_from(functions::power(single, other)),
        };
        output.write(ABSOLUTE_POS, y);
    }
}
