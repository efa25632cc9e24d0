//! The built-in layers, with PyTorch's options, defaults, parameter names and initial distributions.
//!
//! Required arguments are positional, and options are chained setters. A constructor never fails: a bad
//! option is an error at the first call. Each required argument has a getter of its name, and each
//! option one with `get_` before it. Any weight or inner layer is reached by its path, with
//! [`submodule`](crate::Module::submodule). `lazy` leaves a layer's input size to [`build`](crate::Forward::build), and the
//! getter gives 0 until then.

mod activation;
mod attention;
mod batch_norm;
mod branches;
mod conv;
mod conv_operation;
mod depth;
mod dropout;
mod embedding;
pub(crate) mod entries;
mod group_norm;
mod lambda;
mod layer_norm;
mod linear;
pub(crate) mod options;
mod pad;
mod per_axis;
mod pool;
mod recurrent;
mod reshape;
mod sequential;
mod transformer;
mod upsample;

pub use activation::{
    Elu, Gelu, Glu, Hardsigmoid, Hardswish, Hardtanh, Identity, LeakyRelu, LogSigmoid, LogSoftmax, Mish,
    PRelu, Relu, Relu6, Selu, Sigmoid, Silu, Softmax, Softplus, Softsign, Tanh,
};
pub use attention::{AttentionOptions, KvCache, Masked, MultiheadAttention, RotaryEmbedding, RotaryScaling};
pub use batch_norm::{BatchNorm1d, BatchNorm2d, BatchNorm3d, InstanceNorm1d, InstanceNorm2d, InstanceNorm3d};
pub use branches::{Parallel, Residual};
pub use conv::{
    Conv, Conv1d, Conv2d, Conv3d, ConvTranspose, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d,
};
pub use conv_operation::{ConvOptions, ConvPadding, Padding};
pub use dropout::{Dropout, Dropout2d};
pub use embedding::Embedding;
pub use group_norm::GroupNorm;
pub use lambda::Lambda;
pub use layer_norm::{LayerNorm, NormalizedShape, RmsNorm};
pub use linear::Linear;
pub use pad::{
    CircularPad1d, CircularPad2d, ConstantPad1d, ConstantPad2d, ReflectionPad1d, ReflectionPad2d,
    ReplicationPad1d, ReplicationPad2d, ZeroPad1d, ZeroPad2d,
};
pub use per_axis::PerAxis;
pub use pool::{
    AdaptiveAvgPool1d, AdaptiveAvgPool2d, AdaptiveMaxPool1d, AdaptiveMaxPool2d, AvgPool, AvgPool1d,
    AvgPool2d, MaxPool, MaxPool1d, MaxPool2d,
};
pub use recurrent::{Gru, Lstm, Rnn};
pub use reshape::{Flatten, Permute, PixelShuffle, PixelUnshuffle, Unflatten};
pub use sequential::{LayerKey, Sequential, SequentialOf};
pub use transformer::{
    TransformerDecoder, TransformerDecoderLayer, TransformerEncoder, TransformerEncoderLayer,
};
pub use upsample::Upsample;

pub use crate::module::Recompute;
