//! ResNet-18, under the parameter names of torchvision and timm.

use layers_core::prelude::*;

fn conv(width: usize, kernel: usize, stride: usize) -> Conv2d {
    let conv = Conv2d::lazy(width, kernel).bias(false);
    conv.stride(stride).padding(kernel / 2)
}

#[derive(Cell)]
struct Block {
    #[cell(flatten)]
    body: Sequential,
    downsample: Option<Sequential>,
}

fn block(width: usize, stride: usize) -> Block {
    let body = sequential![
        conv1: conv(width, 3, stride), bn1: BatchNorm2d::lazy(), relu: Relu,
        conv2: conv(width, 3, 1), bn2: BatchNorm2d::lazy(),
    ];
    let downsample = (stride > 1).then(|| sequential![conv(width, 1, stride), BatchNorm2d::lazy()]);
    Block { body, downsample }
}

impl Forward for Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        (x.apply(&self.body)? + x.apply(&self.downsample)?)?.relu()
    }
}

/// From images `[batch, 3, height, width]` to logits `[batch, classes]`.
pub fn resnet18(classes: usize) -> Result<Sequential> {
    let mut net = sequential![
        conv1: conv(64, 7, 2), bn1: BatchNorm2d::lazy(), relu: Relu,
        maxpool: MaxPool2d::new(3).stride(2).padding(1),
        layer1: [block(64, 1), block(64, 1)],
        for i in 2..=4 { "layer{i}": [block(32 << i, 2), block(32 << i, 1)] },
        avgpool: AdaptiveAvgPool2d::new(1), flatten: Flatten, fc: Linear::lazy(classes),
    ];
    net.build(&Tensor::symbolic(shape!["n", 3, "h", "w"]))?;
    Ok(net)
}
