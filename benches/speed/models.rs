//! The workloads, written as a user would write them. `pytorch.py` has the same ones.

use layers_core::prelude::*;

use crate::timing::Step;
use crate::worker::Workload;

pub fn build(&Workload { family, train, batch, sizes }: &Workload, device: Device) -> Result<Option<Step>> {
    seed(0);
    let (mut net, input) = match (family, sizes) {
        ("mlp", widths) => (mlp(widths, Relu), vec![batch, widths[0]]),
        ("cnn", &[side, a, b, c]) => (cnn(side, [a, b, c]), vec![batch, a, side, side]),
        ("resnet18", &[side]) => (resnet18(), vec![batch, 3, side, side]),
        ("separable", &[side, ref channels @ ..]) => {
            (separable(channels), vec![batch, channels[0], side, side])
        }
        ("temporal", &[length, inputs, width, kernel]) => {
            (temporal(inputs, width, kernel), vec![batch, inputs, length])
        }
        ("penalty", widths) => (mlp(widths, Tanh), vec![batch, widths[0]]),
        ("convpenalty", &[side, a, b, c]) => (critic(side, [a, b, c]), vec![batch, a, side, side]),
        ("encoder" | "dropout" | "recomputed-encoder", &[length, width, heads, hidden, depth]) => {
            (encoder([width, heads, hidden, depth], family), vec![batch, length, width])
        }
        ("lstm", &[length, width]) => (sequential![Lstm::new(width, width)], vec![batch, length, width]),
        _ => return Ok(None),
    };
    net.set_device(device)?;
    let x = Tensor::randn(&input[..])?.to_device(device)?;
    // A GPU works through a queue, so a step is over when a later result has come back.
    let marker = Tensor::scalar(0_f32).to_device(device)?;
    let wait = move || {
        if device != Device::Cpu {
            marker.exp().and_then(|it| it.item::<f32>()).expect("a result");
        }
    };
    if !train {
        net.eval();
        return Ok(Some(Box::new(move || {
            drop(net.call(&x).expect("a forward pass"));
            wait();
        })));
    }
    let regression = ["encoder", "recomputed-encoder", "dropout", "lstm"].contains(&family);
    let labels = Tensor::from_vec((0..batch as i64).map(|row| row % 10).collect::<Vec<_>>(), [batch])?;
    let target = if regression { Tensor::randn(&input[..])? } else { labels }.to_device(device)?;
    let (is_penalised, mut optimizer) = (family.ends_with("penalty"), AdamW::new(1e-3));
    let loss = move |net: &Sequential| match (is_penalised, regression) {
        (true, _) => penalised(net, &x),
        (_, true) => mse_loss(&net.call(&x)?, &target),
        _ => cross_entropy(&net.call(&x)?, &target),
    };
    Ok(Some(Box::new(move || {
        let (_, gradients) = net.value_and_grad(&loss).expect("gradients");
        optimizer.step(&mut net, &gradients).expect("a step");
        wait();
    })))
}

/// A critic's mean score, plus how far the length of its gradient is from 1.
fn penalised(critic: &Sequential, x: &Tensor) -> Result<Tensor> {
    let slopes = grad(x, |x| critic.call(x)?.sum(..))?;
    critic.call(x)?.mean(..)? + (slopes.flatten(1, -1)?.norm([1])? - 1)?.square()?.mean(..)?
}

fn critic(side: usize, [a, b, c]: [usize; 3]) -> Sequential {
    let conv = |inputs, outputs| Conv2d::new(inputs, outputs, 3).padding(1);
    let (leaky, head) = (|| LeakyRelu.negative_slope(0.2), Linear::new(c * (side / 4).pow(2), 1));
    sequential![conv(a, b), leaky(), MaxPool2d::new(2), conv(b, c).stride(2), leaky(), Flatten, head]
}

fn mlp(widths: &[usize], activation: impl Forward) -> Sequential {
    let mut net = sequential![Linear::new(widths[0], widths[1])];
    for pair in widths[1..].windows(2) {
        net.push(activation.duplicate());
        net.push(Linear::new(pair[0], pair[1]));
    }
    net
}

fn conv_norm(inputs: usize, outputs: usize, kernel: usize, stride: usize, groups: usize) -> Sequential {
    let conv = Conv2d::new(inputs, outputs, kernel).stride(stride).padding(kernel / 2).groups(groups);
    sequential![conv.bias(false), BatchNorm2d::new(outputs)]
}

fn cnn(side: usize, [a, b, c]: [usize; 3]) -> Sequential {
    let block = |inputs, outputs| sequential![conv_norm(inputs, outputs, 3, 1, 1), Relu, MaxPool2d::new(2)];
    sequential![block(a, b), block(b, c), Flatten, mlp(&[c * (side / 4).pow(2), 128, 10], Relu)]
}

#[derive(Cell)]
struct BasicBlock {
    body: Sequential,
    downsample: Option<Sequential>,
}

impl Forward for BasicBlock {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        (x.apply(&self.body)? + x.apply(&self.downsample)?)?.relu()
    }
}

fn classifier(channels: usize, classes: usize) -> Sequential {
    sequential![AdaptiveAvgPool2d::new(1), Flatten, Linear::new(channels, classes)]
}

fn resnet18() -> Sequential {
    let mut net = sequential![conv_norm(3, 64, 7, 2, 1), Relu, MaxPool2d::new(3).stride(2).padding(1)];
    for pair in [64, 64, 64, 128, 128, 256, 256, 512, 512].windows(2) {
        let (inputs, outputs, stride) = (pair[0], pair[1], pair[1] / pair[0]);
        net.push(BasicBlock {
            body: sequential![
                conv_norm(inputs, outputs, 3, stride, 1),
                Relu,
                conv_norm(outputs, outputs, 3, 1, 1)
            ],
            downsample: (stride > 1).then(|| conv_norm(inputs, outputs, 1, stride, 1)),
        });
    }
    net.push(classifier(512, 1000));
    net
}

/// Depthwise and pointwise convolutions in turn, as in MobileNet. Each block after the first halves the image.
fn separable(channels: &[usize]) -> Sequential {
    let mut net = Sequential::new();
    for (index, pair) in channels.windows(2).enumerate() {
        let depthwise = conv_norm(pair[0], pair[0], 3, 1 + index.min(1), pair[0]);
        net.push(sequential![depthwise, Relu, conv_norm(pair[0], pair[1], 1, 1, 1), Relu]);
    }
    net.push(classifier(channels[channels.len() - 1], 10));
    net
}

/// Dilated convolutions over a sequence.
fn temporal(inputs: usize, width: usize, kernel: usize) -> Sequential {
    let conv = |inputs, dilation: usize| {
        Conv1d::new(inputs, width, kernel).dilation(dilation).padding(kernel / 2 * dilation)
    };
    let head = sequential![AdaptiveAvgPool1d::new(1), Flatten, Linear::new(width, 10)];
    sequential![conv(inputs, 1), Gelu, conv(width, 2), Gelu, conv(width, 4), Gelu, head]
}

fn encoder([width, heads, hidden, depth]: [usize; 4], family: &str) -> Sequential {
    let mut net = Sequential::new();
    for _ in 0..depth {
        let layer = TransformerEncoderLayer::new(width, heads).dim_feedforward(hidden).activation(Gelu);
        let layer = layer.dropout(if family == "dropout" { 0.1 } else { 0.0 });
        if family == "recomputed-encoder" {
            net.push(Recompute::new(layer))
        } else {
            net.push(layer)
        };
    }
    net
}
