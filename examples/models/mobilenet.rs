//! MobileNetV2, under the parameter names of torchvision.

use layers_core::prelude::*;

/// Each has an expansion, a width, a number of blocks, and the stride of the first.
const STAGES: [[usize; 4]; 7] = [
    [1, 16, 1, 1],
    [6, 24, 2, 2],
    [6, 32, 3, 2],
    [6, 64, 4, 2],
    [6, 96, 3, 1],
    [6, 160, 3, 2],
    [6, 320, 1, 1],
];

fn conv(width: usize, kernel: usize, stride: usize, groups: usize) -> Sequential {
    let conv = Conv2d::lazy(width, kernel).stride(stride).padding(kernel / 2).groups(groups);
    sequential![conv.bias(false), BatchNorm2d::lazy(), Relu6]
}

#[derive(Cell)]
struct Bottleneck {
    conv: Sequential,
    is_residual: bool,
}

fn block(from: usize, to: usize, expansion: usize, stride: usize) -> Bottleneck {
    let hidden = from * expansion;
    let mut layers: Sequential = (expansion > 1).then(|| conv(hidden, 1, 1, 1)).into_iter().collect();
    layers.push(conv(hidden, 3, stride, hidden));
    layers.push(Conv2d::lazy(to, 1).bias(false));
    layers.push(BatchNorm2d::lazy());
    Bottleneck { conv: layers, is_residual: stride == 1 && from == to }
}

impl Forward for Bottleneck {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        if self.is_residual { x + x.apply(&self.conv)? } else { x.apply(&self.conv) }
    }
}

/// From images `[batch, 3, height, width]` to logits `[batch, classes]`.
pub fn mobilenet_v2(classes: usize) -> Result<Sequential> {
    let (mut features, mut from) = (sequential![conv(32, 3, 2, 1)], 32);
    for [expansion, to, count, stride] in STAGES {
        features.push(block(from, to, expansion, stride));
        features.extend((1..count).map(|_| block(to, to, expansion, 1)));
        from = to;
    }
    features.push(conv(1280, 1, 1, 1));
    let mut net = sequential![
        features: features, avgpool: AdaptiveAvgPool2d::new(1), flatten: Flatten,
        classifier: sequential![Dropout::new(0.2), Linear::lazy(classes)],
    ];
    net.build(&Tensor::symbolic(shape!["n", 3, "h", "w"]))?;
    Ok(net)
}
