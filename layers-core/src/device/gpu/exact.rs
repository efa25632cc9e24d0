//! Matrix products on CUDA that keep all the digits of `f32`.
//!
//! Burn's product first tries the tensor cores, for which it rounds `f32` to TF32's 11 bits, and has no option
//! against that. This launches the kernel that it falls back on where there are none. Convolutions need no such
//! care: without autotuning, Burn computes them directly.

use burn_backend::cubecl::dtype_to_storage_type;
use burn_cubecl::kernel::matmul::init_matmul_output;
use burn_cubecl::tensor::CubeTensor;
use cubek::matmul::definition::{MatmulElems, MatmulGlobalElems};
use cubek::matmul::launch::launch_ref;
use cubek::matmul::multi_level::Strategy;
use cubek::std::InputBinding;

/// For floats of equal rank.
pub(super) fn matmul(a: CubeTensor, b: CubeTensor) -> CubeTensor {
    let (output, element) = (init_matmul_output(&a, &b, a.dtype), dtype_to_storage_type(a.dtype));
    launch_ref(
        &Strategy::SimpleUnit(Default::default()).into(),
        &output.client,
        InputBinding::new(a.binding(), element),
        InputBinding::new(b.binding(), element),
        output.clone().binding(),
        &mut MatmulElems::from_globals(&MatmulGlobalElems { lhs: element, rhs: element, out: element }),
    )
    // As Burn's own product does. `Device::guard` makes it an error.
    .unwrap_or_else(|error| panic!("{error:?}"));
    output
}
