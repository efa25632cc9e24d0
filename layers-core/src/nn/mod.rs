//! The built-in layers, with PyTorch's options, defaults, parameter names and initial distributions.
//!
//! Required arguments are positional, and options are chained setters. A constructor never fails: a bad
//! option is an error at the first call. Each required argument has a getter of its name, and each
//! option one with `get_` before it. Any weight or inner layer is reached by its path, with
//! [`submodule`](crate::Module::submodule). `lazy` leaves a layer's input size to [`build`](crate::Forward::build), and the
//! getter gives 0 until then.
//!
//! A setter keeps every weight whose shape and distribution it does not change, with its values and ties. A weight that it
//! adds or changes has the layer's dtype and device, and is frozen if the layer is.
//!
//! A size is a `usize`, an axis (`dim`, as in PyTorch) an `isize`, and a label an `i64`. A kernel size, stride, dilation or padding is
//! at most 2²⁴, and `num_layers` at most 4096. Unlike PyTorch's, `InstanceNorm` always checks the number of channels, a momentum must be
//! from 0 to 1, and padding layers do not cut.

mod activation;
mod attention;
mod batch_norm;
mod bilinear;
pub(crate) mod branches;
mod conv;
mod conv_operation;
mod depth;
mod dropout;
mod embedding;
mod embedding_bag;
pub(crate) mod entries;
mod fold;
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
mod unpool;
mod upsample;

pub use activation::{
    Elu, Gelu, Glu, Hardsigmoid, Hardswish, Hardtanh, Identity, LeakyRelu, LogSigmoid, LogSoftmax, Mish,
    PRelu, Relu, Relu6, Selu, Sigmoid, Silu, Softmax, Softplus, Softsign, Tanh,
};
pub use attention::{AttentionOptions, KvCache, Masked, MultiheadAttention, RotaryEmbedding, RotaryScaling};
pub use batch_norm::{BatchNorm1d, BatchNorm2d, BatchNorm3d, InstanceNorm1d, InstanceNorm2d, InstanceNorm3d};
pub use bilinear::Bilinear;
pub use branches::{Parallel, Residual};
pub use conv::{
    Conv, Conv1d, Conv2d, Conv3d, ConvTranspose, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d,
};
pub use conv_operation::{ConvOptions, ConvPadding, Padding};
pub use dropout::{
    AlphaDropout, Dropout, Dropout1d, Dropout2d, Dropout3d, FeatureAlphaDropout, StochasticDepth,
};
pub use embedding::Embedding;
pub use embedding_bag::EmbeddingBag;
pub use fold::{Fold, Unfold};
pub use group_norm::GroupNorm;
pub use lambda::Lambda;
pub use layer_norm::{LayerNorm, NormalizedShape, RmsNorm};
pub use linear::Linear;
pub use pad::{
    CircularPad1d, CircularPad2d, CircularPad3d, ConstantPad1d, ConstantPad2d, ConstantPad3d,
    ReflectionPad1d, ReflectionPad2d, ReflectionPad3d, ReplicationPad1d, ReplicationPad2d, ReplicationPad3d,
    ZeroPad1d, ZeroPad2d, ZeroPad3d,
};
pub use per_axis::PerAxis;
pub use pool::{
    AdaptiveAvgPool1d, AdaptiveAvgPool2d, AdaptiveAvgPool3d, AdaptiveMaxPool1d, AdaptiveMaxPool2d,
    AdaptiveMaxPool3d, AvgPool, AvgPool1d, AvgPool2d, AvgPool3d, MaxPool, MaxPool1d, MaxPool2d, MaxPool3d,
};
pub use recurrent::{Gru, GruCell, Lstm, LstmCell, Rnn, RnnCell};
pub use reshape::{Flatten, Permute, PixelShuffle, PixelUnshuffle, Unflatten};
pub use sequential::{LayerKey, Sequential, SequentialOf};
pub use transformer::{
    Transformer, TransformerDecoder, TransformerDecoderLayer, TransformerEncoder, TransformerEncoderLayer,
};
pub use unpool::{MaxUnpool, MaxUnpool1d, MaxUnpool2d, MaxUnpool3d};
pub use upsample::Upsample;

pub use crate::module::Recompute;
