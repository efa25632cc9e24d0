//! The layers and the optimizers.

use layers_core::prelude::*;

use crate::entry::{Entry, layers};

pub fn entries() -> Vec<Entry> {
    [activations(), images(), sequences(), dropouts(), optimizers(), training()]
        .into_iter()
        .flatten()
        .collect()
}

fn activations() -> Vec<Entry> {
    layers! { Layer, s:
        "Identity" "r c" Identity => "nn.Identity()";
        "Relu" "r c" Relu => "nn.ReLU()";
        "Relu6" "r c" Relu6 => "nn.ReLU6()";
        "Silu" "r c" Silu => "nn.SiLU()";
        "Sigmoid" "r c" Sigmoid => "nn.Sigmoid()";
        "LogSigmoid" "r c" LogSigmoid => "nn.LogSigmoid()";
        "Tanh" "r c" Tanh => "nn.Tanh()";
        "Mish" "r c" Mish => "nn.Mish()";
        "Softsign" "r c" Softsign => "nn.Softsign()";
        "Hardsigmoid" "r c" Hardsigmoid => "nn.Hardsigmoid()";
        "Hardswish" "r c" Hardswish => "nn.Hardswish()";
        "Selu" "r c" Selu => "nn.SELU()";
        "Elu" "r c" Elu => "nn.ELU()";
        "Gelu" "r c" Gelu => "nn.GELU()";
        "Hardtanh" "r c" Hardtanh => "nn.Hardtanh()";
        "LeakyRelu" "r c" LeakyRelu => "nn.LeakyReLU()";
        "Softplus" "r c" Softplus => "nn.Softplus()";
        "Softmax" "b t d" Softmax::new(-1) => "nn.Softmax(-1)";
        "LogSoftmax" "b t d" LogSoftmax::new(-1) => "nn.LogSoftmax(-1)";
        "Glu" "b t d" Glu::new(-1) => "nn.GLU(-1)";
        "PRelu" "n k h h" PRelu::new(s.k) => "nn.PReLU(s.k)";
    }
}

fn images() -> Vec<Entry> {
    layers! { Layer, s:
        "Conv1d" "n k l" Conv1d::new(s.k, s.k, 3).padding(1) => "nn.Conv1d(s.k, s.k, 3, padding=1)";
        "Conv2d" "n k h h" Conv2d::new(s.k, s.k, 3).padding(1) => "nn.Conv2d(s.k, s.k, 3, padding=1)";
        "Conv3d" "n k v v v" Conv3d::new(s.k, s.k, 3).padding(1) => "nn.Conv3d(s.k, s.k, 3, padding=1)";
        "Conv2d/pointwise" "n k h h" Conv2d::new(s.k, 2 * s.k, 1) => "nn.Conv2d(s.k, 2 * s.k, 1)";
        "Conv2d/stem" "n 3 h h" Conv2d::new(3, s.k, 7).stride(2).padding(3) => "nn.Conv2d(3, s.k, 7, 2, 3)";
        "Conv2d/depthwise" "n k h h" Conv2d::new(s.k, s.k, 3).groups(s.k) => "nn.Conv2d(s.k, s.k, 3, groups=s.k)";
        "Conv2d/grouped" "n k h h" Conv2d::new(s.k, s.k, 3).groups(4) => "nn.Conv2d(s.k, s.k, 3, groups=4)";
        "ConvTranspose1d" "n k l" ConvTranspose1d::new(s.k, s.k, 3).stride(2) => "nn.ConvTranspose1d(s.k, s.k, 3, 2)";
        "ConvTranspose2d" "n k h h" ConvTranspose2d::new(s.k, s.k, 3).stride(2)
            => "nn.ConvTranspose2d(s.k, s.k, 3, 2)";
        "ConvTranspose3d" "n k v v v" ConvTranspose3d::new(s.k, s.k, 2).stride(2)
            => "nn.ConvTranspose3d(s.k, s.k, 2, 2)";
        "BatchNorm1d" "n k l" BatchNorm1d::new(s.k) => "nn.BatchNorm1d(s.k)";
        "BatchNorm2d" "n k h h" BatchNorm2d::new(s.k) => "nn.BatchNorm2d(s.k)";
        "BatchNorm3d" "n k v v v" BatchNorm3d::new(s.k) => "nn.BatchNorm3d(s.k)";
        "InstanceNorm1d" "n k l" InstanceNorm1d::new(s.k) => "nn.InstanceNorm1d(s.k)";
        "InstanceNorm2d" "n k h h" InstanceNorm2d::new(s.k) => "nn.InstanceNorm2d(s.k)";
        "InstanceNorm3d" "n k v v v" InstanceNorm3d::new(s.k) => "nn.InstanceNorm3d(s.k)";
        "BatchNorm1d/rows" "r c" BatchNorm1d::new(s.c) => "nn.BatchNorm1d(s.c)";
        "GroupNorm" "n k h h" GroupNorm::new(4, s.k) => "nn.GroupNorm(4, s.k)";
        "MaxPool1d" "n k l" MaxPool1d::new(2) => "nn.MaxPool1d(2)";
        "MaxPool2d" "n k h h" MaxPool2d::new(2) => "nn.MaxPool2d(2)";
        "MaxPool2d/overlapping" "n k h h" MaxPool2d::new(3).stride(2).padding(1) => "nn.MaxPool2d(3, 2, 1)";
        "AvgPool1d" "n k l" AvgPool1d::new(2) => "nn.AvgPool1d(2)";
        "AvgPool2d" "n k h h" AvgPool2d::new(2) => "nn.AvgPool2d(2)";
        "AvgPool2d/overlapping" "n k h h" AvgPool2d::new(3).stride(2).padding(1) => "nn.AvgPool2d(3, 2, 1)";
        "AdaptiveAvgPool1d" "n k l" AdaptiveAvgPool1d::new(5) => "nn.AdaptiveAvgPool1d(5)";
        "AdaptiveAvgPool2d" "n k h h" AdaptiveAvgPool2d::new(5) => "nn.AdaptiveAvgPool2d(5)";
        "AdaptiveMaxPool1d" "n k l" AdaptiveMaxPool1d::new(5) => "nn.AdaptiveMaxPool1d(5)";
        "AdaptiveMaxPool2d" "n k h h" AdaptiveMaxPool2d::new(5) => "nn.AdaptiveMaxPool2d(5)";
        "AdaptiveAvgPool2d/global" "n k h h" AdaptiveAvgPool2d::new(1) => "nn.AdaptiveAvgPool2d(1)";
        "ZeroPad1d" "n k l" ZeroPad1d::new(2) => "nn.ZeroPad1d(2)";
        "ZeroPad2d" "n k h h" ZeroPad2d::new(2) => "nn.ZeroPad2d(2)";
        "ConstantPad1d" "n k l" ConstantPad1d::new(2, 0.5) => "nn.ConstantPad1d(2, 0.5)";
        "ConstantPad2d" "n k h h" ConstantPad2d::new(2, 0.5) => "nn.ConstantPad2d(2, 0.5)";
        "ReflectionPad1d" "n k l" ReflectionPad1d::new(2) => "nn.ReflectionPad1d(2)";
        "ReflectionPad2d" "n k h h" ReflectionPad2d::new(2) => "nn.ReflectionPad2d(2)";
        "ReplicationPad1d" "n k l" ReplicationPad1d::new(2) => "nn.ReplicationPad1d(2)";
        "ReplicationPad2d" "n k h h" ReplicationPad2d::new(2) => "nn.ReplicationPad2d(2)";
        "CircularPad1d" "n k l" CircularPad1d::new(2) => "nn.CircularPad1d(2)";
        "CircularPad2d" "n k h h" CircularPad2d::new(2) => "nn.CircularPad2d(2)";
        "Upsample" "n k h h" Upsample::scale_factor(2.0) => "nn.Upsample(scale_factor=2)";
        "Upsample/bilinear" "n k h h" Upsample::scale_factor(2.0).mode("bilinear")
            => "nn.Upsample(scale_factor=2, mode='bilinear')";
        "PixelShuffle" "n k h h" PixelShuffle::new(2) => "nn.PixelShuffle(2)";
        "PixelUnshuffle" "n k h h" PixelUnshuffle::new(2) => "nn.PixelUnshuffle(2)";
        "Flatten" "n k h h" Flatten => "nn.Flatten()";
        "Unflatten" "n k h h" Unflatten::new(1, [2, s.k / 2]) => "nn.Unflatten(1, (2, -1))";
        "Permute" "n k h h" Permute::new([0, 2, 3, 1]) => "Permute([0, 2, 3, 1])";
    }
}

fn sequences() -> Vec<Entry> {
    layers! { Layer, s:
        "Linear" "b t d" Linear::new(s.d, 2 * s.d) => "nn.Linear(s.d, 2 * s.d)";
        "Linear/row" "1 c" Linear::new(s.c, s.c) => "nn.Linear(s.c, s.c)";
        "Embedding" "b t <e" Embedding::new(s.e, 64) => "nn.Embedding(s.e, 64)";
        "LayerNorm" "b t d" LayerNorm::new(s.d) => "nn.LayerNorm(s.d)";
        "RmsNorm" "b t d" RmsNorm::new(s.d) => "nn.RMSNorm(s.d)";
        "Rnn" "b t d" Rnn::new(s.d, s.d) => "nn.RNN(s.d, s.d, batch_first=True)";
        "Gru" "b t d" Gru::new(s.d, s.d) => "nn.GRU(s.d, s.d, batch_first=True)";
        "Lstm" "b t d" Lstm::new(s.d, s.d) => "nn.LSTM(s.d, s.d, batch_first=True)";
        "RotaryEmbedding" "b 4 t 64" RotaryEmbedding::new(64) => "Rotary(64, s.t)";
        "MultiheadAttention" "b t d" MultiheadAttention::new(s.d, 4)
            => "nn.MultiheadAttention(s.d, 4, batch_first=True)";
        "TransformerEncoderLayer" "b t d" encoder(s.d) => "encoder(s.d)";
        "TransformerDecoderLayer" "b t d" OnItself::new(decoder(s.d)) => "decoder(s.d)";
        "TransformerEncoder" "b t d" TransformerEncoder::new(encoder(s.d), 2)
            => "nn.TransformerEncoder(encoder(s.d), 2)";
        "TransformerDecoder" "b t d" OnItself::new(TransformerDecoder::new(decoder(s.d), 2))
            => "nn.TransformerDecoder(decoder(s.d), 2)";
    }
}

fn dropouts() -> Vec<Entry> {
    layers! { TrainingLayer, s:
        "Dropout" "r c" Dropout::new(0.1) => "nn.Dropout(0.1)";
        "Dropout2d" "n k h h" Dropout2d::new(0.1) => "nn.Dropout2d(0.1)";
    }
}

fn optimizers() -> Vec<Entry> {
    layers! { Update, s:
        "Sgd" "c" Linear::new(s.c, s.r), Sgd::new(1e-3).momentum(0.9)
            => "nn.Linear(s.c, s.r), partial(optim.SGD, momentum=0.9, fused=True)";
        "Adam" "c" Linear::new(s.c, s.r), Adam::new(1e-3) => "nn.Linear(s.c, s.r), partial(optim.Adam, fused=True)";
        "AdamW" "c" Linear::new(s.c, s.r), AdamW::new(1e-3)
            => "nn.Linear(s.c, s.r), partial(optim.AdamW, fused=True)";
        "RmsProp" "c" Linear::new(s.c, s.r), RmsProp::new(1e-3)
            => "nn.Linear(s.c, s.r), partial(optim.RMSprop, foreach=True)";
    }
}

fn training() -> Vec<Entry> {
    layers! { Training, s:
        "Embedding/Sgd" "1024 <e" Embedding::new(s.e, 64), Sgd::new(1e-3)
            => "nn.Embedding(s.e, 64), partial(optim.SGD, fused=True)";
        "Embedding/AdamW" "1024 <e" Embedding::new(s.e, 64), AdamW::new(1e-3)
            => "nn.Embedding(s.e, 64), partial(optim.AdamW, fused=True)";
    }
}

fn encoder(width: usize) -> TransformerEncoderLayer {
    TransformerEncoderLayer::new(width, 4).dim_feedforward(2 * width).dropout(0.0)
}

fn decoder(width: usize) -> TransformerDecoderLayer {
    TransformerDecoderLayer::new(width, 4).dim_feedforward(2 * width).dropout(0.0)
}

/// A decoder whose memory is its input.
#[derive(Cell)]
struct OnItself {
    decoder: Box<dyn Forward<(Tensor, Tensor)>>,
}

impl OnItself {
    fn new(decoder: impl Forward<(Tensor, Tensor)>) -> Self {
        Self { decoder: Box::new(decoder) }
    }
}

impl Forward for OnItself {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.decoder.call(&(x.clone(), x.clone()))
    }
}
