//! The fields of the built-in layers are part of the file format. A kept file holds one of each layer.

use std::path::Path;

use layers_core::prelude::*;

type Make = fn() -> Catalogue;

const KEPT: [(&str, Make); 2] = [
    ("tests/fixtures/checkpoint/v1-catalogue.safetensors", catalogue),
    ("tests/fixtures/checkpoint/catalogue-additions.safetensors", additions),
];

type Catalogue = Vec<Box<dyn Module>>;

macro_rules! boxed {
    ($($layer:expr),* $(,)?) => { vec![$(Box::new($layer)),*] };
}

/// The layers in the second kept file. Later ones go in a file of their own.
pub fn additions() -> Catalogue {
    boxed! {
        MaxPool3d::new(2), AvgPool3d::new(2), AdaptiveAvgPool3d::new(1), AdaptiveMaxPool3d::new(1),
        MaxUnpool1d::new(2), MaxUnpool2d::new(2), MaxUnpool3d::new(2), Fold::new(3, 2), Unfold::new(2),
        ZeroPad3d::new(1), ConstantPad3d::new(1, 0.5), ReflectionPad3d::new(1), ReplicationPad3d::new(1), CircularPad3d::new(1),
        Dropout1d::new(0.1), Dropout3d::new(0.1), AlphaDropout::new(0.1), FeatureAlphaDropout::new(0.1),
        StochasticDepth::new(0.1, "row"), EmbeddingBag::new(2, 1).padding_idx(0), Bilinear::new(1, 1, 1),
        RnnCell::new(1, 1), GruCell::new(1, 1), LstmCell::new(1, 1), Lstm::new(1, 2).proj_size(1),
        Transformer::new(2, 1).dim_feedforward(1).num_encoder_layers(1).num_decoder_layers(1),
        CtcLoss::new(), CosineEmbeddingLoss::new(), TripletMarginLoss::new(), MarginRankingLoss::new(), HingeEmbeddingLoss::new(),
        SoftMarginLoss::new(), MultiMarginLoss::new(), MultiLabelMarginLoss::new(), MultiLabelSoftMarginLoss::new(),
    }
}

/// The layers in the first.
pub fn catalogue() -> Catalogue {
    boxed! {
        Linear::new(1, 2), Embedding::new(2, 2).padding_idx(0), sequential![Identity],
        Conv1d::new(1, 1, 1), Conv2d::new(1, 1, 1).padding("same"), Conv3d::new(1, 1, 1).padding(1),
        ConvTranspose1d::new(1, 1, 1), ConvTranspose2d::new(1, 1, 1), ConvTranspose3d::new(1, 1, 1),
        MaxPool1d::new(2), MaxPool2d::new(2), AvgPool1d::new(2), AvgPool2d::new(2),
        AdaptiveAvgPool1d::new(1), AdaptiveAvgPool2d::new(1), AdaptiveMaxPool1d::new(1), AdaptiveMaxPool2d::new(1),
        Upsample::scale_factor(2.0), Upsample::size([2, 3]).mode("bilinear"),
        ZeroPad1d::new(1), ZeroPad2d::new(1), ConstantPad1d::new(1, 0.5), ConstantPad2d::new(1, 0.5),
        ReflectionPad1d::new(1), ReflectionPad2d::new(1), ReplicationPad1d::new(1), ReplicationPad2d::new(1),
        CircularPad1d::new(1), CircularPad2d::new(1),
        Flatten, Unflatten::new(1, [2, 2]), Permute::new([1, 0]), PixelShuffle::new(2), PixelUnshuffle::new(2),
        BatchNorm1d::new(1), BatchNorm2d::new(1), BatchNorm3d::new(1),
        InstanceNorm1d::new(1), InstanceNorm2d::new(1), InstanceNorm3d::new(1),
        GroupNorm::new(1, 2), LayerNorm::new(2), RmsNorm::new(2), Dropout::new(0.1), Dropout2d::new(0.1),
        Relu, Relu6, Silu, Mish, Selu, Sigmoid, LogSigmoid, Tanh, Softsign, Hardsigmoid, Hardswish,
        Gelu, LeakyRelu, Elu, Softplus, Hardtanh, PRelu::new(1), Softmax::new(1), LogSoftmax::new(1), Glu::new(1),
        MultiheadAttention::new(2, 1), RotaryEmbedding::new(2), Rnn::new(1, 1), Gru::new(1, 1), Lstm::new(1, 1),
        TransformerEncoder::new(TransformerEncoderLayer::new(2, 1).dim_feedforward(2), 1),
        TransformerDecoder::new(TransformerDecoderLayer::new(2, 1).dim_feedforward(2), 1),
        CrossEntropyLoss::new(), NllLoss::new(), BceWithLogitsLoss::new(), BceLoss::new(), MseLoss::new(),
        L1Loss::new(), HuberLoss::new(), SmoothL1Loss::new(), KlDivLoss::new(),
    }
}

#[test]
fn every_kept_layer_still_loads() -> Result<()> {
    for (path, layers) in KEPT {
        let (loaded, expected) = (Catalogue::load(path)?, layers());
        assert_eq!(loaded.len(), expected.len());
        for (loaded, expected) in loaded.iter().zip(&expected) {
            assert_eq!(loaded.cell_init_args(), expected.cell_init_args());
            assert_eq!(loaded.fingerprint(), expected.fingerprint(), "{loaded:?}");
        }
    }
    Ok(())
}

/// A training checkpoint is refused by a model of another fingerprint, so this number may never change.
#[test]
fn the_fingerprints_of_version_1_stay() {
    assert_eq!(catalogue().fingerprint(), 2_231_005_953_270_186_616);
}

#[test]
#[ignore = "writes the kept files that are missing"]
fn write_the_catalogue() -> Result<()> {
    KEPT.iter()
        .filter(|(path, _)| !Path::new(path).exists())
        .try_for_each(|(path, layers)| layers().save(path))
}
