//! Matrix products on CUDA that keep all the digits of `f32`.
//!
//! Burn's product first tries the tensor cores, for which it rounds `f32` to TF32's 11 bits, and has no option
//! against that. This launches the kernel that it falls back on where there are none. Convolutions need no such
//! care: without autotuning, Burn computes them and their gradients directly.

use burn_backend::cubecl::dtype_to_storage_type;
use burn_cubecl::kernel::matmul::init_matmul_output;
use burn_dispatch::{BackendTensor, DispatchTensor, DispatchTensorKind};
use cubek::matmul::definition::{MatmulElems, MatmulGlobalElems};
use cubek::matmul::launch::launch_ref;
use cubek::matmul::multi_level::Strategy;
use cubek::std::InputBinding;

use super::Raw;

impl Raw {
    /// Outside the graph, for floats of equal rank on a GPU.
    pub(super) fn matmul_without_tensor_cores(&self, other: &Self) -> Self {
        let [a, b] = [self, other].map(|it| match it.detach().tensor.kind {
            DispatchTensorKind::Cube(tensor) => tensor.float(),
            _ => unreachable!("both are detached, and on a GPU"),
        });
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
        let kind = DispatchTensorKind::Cube(BackendTensor::Float(output));
        DispatchTensor { kind, ..self.detach().tensor }.into()
    }
}
