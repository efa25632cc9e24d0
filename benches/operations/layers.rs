//! The layers and the optimizers.

use std::sync::Arc;

use layers_core::prelude::*;

use crate::entry::{Entry, layers};
use crate::graph::{Gcn, Graph};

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
        "MaxPool3d" "n k v v v" MaxPool3d::new(2) => "nn.MaxPool3d(2)";
        "AvgPool3d" "n k v v v" AvgPool3d::new(2) => "Fed(nn.AvgPool3d(2), lambda it, x: it(wide(x)).to(x.dtype))";
        "AdaptiveAvgPool3d" "n k v v v" AdaptiveAvgPool3d::new(3) => "nn.AdaptiveAvgPool3d(3)";
        "AdaptiveMaxPool3d" "n k v v v" AdaptiveMaxPool3d::new(3) => "nn.AdaptiveMaxPool3d(3)";
        "MaxUnpool1d MaxUnpool2d MaxUnpool3d" "n k h h" Fed::new(MaxUnpool2d::new(2), |it, x| it.call(&MaxPool2d::new(2).with_indices(x)?))
            => "Fed(nn.MaxUnpool2d(2), lambda it, x: it(*F.max_pool2d(x, 2, return_indices=True)))";
        "Unfold" "n k h h" Unfold::new(3).padding(1) => "nn.Unfold(3, padding=1)";
        "Fold" "n 36 l" Fold::new(s.h, 3).padding(1) => "nn.Fold(s.h, 3, padding=1)";
        "ZeroPad3d ConstantPad3d" "n k v v v" ZeroPad3d::new(1) => "nn.ZeroPad3d(1)";
        "ReflectionPad3d ReplicationPad3d CircularPad3d" "n k v v v" ReflectionPad3d::new(1) => "nn.ReflectionPad3d(1)";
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
        "TransformerDecoderLayer" "b t d" Fed::new(decoder(s.d), on_itself) => "decoder(s.d)";
        "TransformerEncoder" "b t d" TransformerEncoder::new(encoder(s.d), 2)
            => "nn.TransformerEncoder(encoder(s.d), 2)";
        "Transformer" "b t d" Fed::new(Transformer::new(s.d, 4).num_encoder_layers(1).num_decoder_layers(1).dim_feedforward(s.d).dropout(0.0), on_itself)
            => "Fed(nn.Transformer(s.d, 4, 1, 1, s.d, 0.0, batch_first=True), lambda it, x: it(x, x))";
        "Bilinear" "t 32" Fed::new(Bilinear::new(32, 32, s.d), on_itself) => "Fed(nn.Bilinear(32, 32, s.d), lambda it, x: it(x, x))";
        "EmbeddingBag" "r 16 <e" EmbeddingBag::new(s.e, 64) => "nn.EmbeddingBag(s.e, 64)";
        "RnnCell" "t d" Fed::new(RnnCell::new(s.d, s.d), |it, x| it.call(&(x.clone(), None))) => "nn.RNNCell(s.d, s.d)";
        "GruCell" "t d" Fed::new(GruCell::new(s.d, s.d), |it, x| it.call(&(x.clone(), None))) => "nn.GRUCell(s.d, s.d)";
        "LstmCell" "t d" Fed::new(LstmCell::new(s.d, s.d), |it, x| Ok(it.call(&(x.clone(), None))?.0))
            => "Fed(nn.LSTMCell(s.d, s.d), lambda it, x: it(x)[0])";
        "Lstm/projected" "b t d" Lstm::new(s.d, s.d).proj_size(s.d / 2) => "nn.LSTM(s.d, s.d, proj_size=s.d // 2, batch_first=True)";
        "Lstm/lengths" "b t d" Fed::new(Lstm::new(s.d, s.d).bidirectional(true), |it, x| {
            Ok(it.call(&(x.clone(), ((-Tensor::arange(x.dim(0)?)?)? + x.dim(1)?)?, None))?.0)
        }) => "Fed(nn.LSTM(s.d, s.d, bidirectional=True, batch_first=True), packed)";
        "TransformerDecoder" "b t d" Fed::new(TransformerDecoder::new(decoder(s.d), 2), on_itself)
            => "nn.TransformerDecoder(decoder(s.d), 2)";
    }
}

fn dropouts() -> Vec<Entry> {
    layers! { TrainingLayer, s:
        "Dropout" "r c" Dropout::new(0.1) => "nn.Dropout(0.1)";
        "Dropout2d Dropout1d Dropout3d" "n k h h" Dropout2d::new(0.1) => "nn.Dropout2d(0.1)";
        "AlphaDropout FeatureAlphaDropout" "r c" AlphaDropout::new(0.1) => "nn.AlphaDropout(0.1)";
        "StochasticDepth" "n k h h" StochasticDepth::new(0.1, "row") => "StochasticDepth(0.1, 'row')";
    }
}

fn optimizers() -> Vec<Entry> {
    layers! { Update, s:
        "Sgd" "c" Linear::new(s.c, s.r), Sgd::new(1e-3).momentum(0.9)
            => "nn.Linear(s.c, s.r), partial(optim.SGD, momentum=0.9, fused=True)";
        "Adam" "c" Linear::new(s.c, s.r), Adam::new(1e-3) => "nn.Linear(s.c, s.r), partial(optim.Adam, fused=True)";
        "AdamW" "c" Linear::new(s.c, s.r), AdamW::new(1e-3)
            => "nn.Linear(s.c, s.r), partial(optim.AdamW, fused=True)";
        "Muon" "p" Linear::new(s.p, s.p).bias(false), Muon::new(1e-3) => "nn.Linear(s.p, s.p, False), optim.Muon";
        "RmsProp" "c" Linear::new(s.c, s.r), RmsProp::new(1e-3)
            => "nn.Linear(s.c, s.r), partial(optim.RMSprop, foreach=True)";
    }
}

fn training() -> Vec<Entry> {
    layers! { Training, s:
        "Embedding/Sgd" "1024 <e" Embedding::new(s.e, 64), Sgd::new(1e-3)
            => "nn.Embedding(s.e, 64), partial(optim.SGD, fused=True)";
        "index_add/graph-network" "r 64" graph_network(s.r), AdamW::new(1e-3) => "Gcn(s.r), partial(optim.AdamW, fused=True)";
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

type Feed = Arc<dyn Fn(&dyn Module, &Tensor) -> Result<Tensor> + Send + Sync>;

/// A layer of other inputs than one tensor, which are made from that.
#[derive(Cell)]
struct Fed {
    layer: Box<dyn Module>,
    #[cell(skip)]
    feed: Option<Feed>,
}

impl Fed {
    fn new<L: Module>(
        layer: L,
        feed: impl Fn(&L, &Tensor) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Self {
        let feed: Feed = Arc::new(move |layer, x| feed(layer.downcast_ref().expect("the type is kept"), x));
        Self { layer: Box::new(layer), feed: Some(feed) }
    }
}

impl Forward for Fed {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.feed.as_ref().expect("it is never loaded from a file")(&*self.layer, x)
    }
}

fn on_itself<L: Forward<(Tensor, Tensor)>>(layer: &L, x: &Tensor) -> Result<Tensor> {
    layer.call(&(x.clone(), x.clone()))
}

/// The recipe's network, on a graph in which each node has about 16 neighbours.
fn graph_network(nodes: usize) -> Fed {
    let edges = Tensor::arange(8 * nodes).expect("it fits");
    let graph = (|| {
        Graph::new(&edges.remainder(nodes)?, &edges.square()?.floor_divide(7)?.remainder(nodes)?, nodes)
    })()
    .expect("it fits");
    Fed::new(Gcn { first: Linear::new(64, 64), second: Linear::new(64, 16) }, move |it, x| {
        it.logits(&graph, x)
    })
}
