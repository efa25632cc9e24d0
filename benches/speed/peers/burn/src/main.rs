//! The reference families of `models.rs` on Burn's CPU backend.

#[expect(dead_code, reason = "a peer takes no means")]
#[path = "../../../timing.rs"]
mod timing;
#[path = "../../../worker.rs"]
mod worker;

use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::loss::{CrossEntropyLoss, MseLoss, Reduction};
use burn::nn::pool::MaxPool2dConfig;
use burn::nn::transformer::{TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput};
use burn::nn::{BatchNorm, BatchNormConfig, Linear, LinearConfig, PaddingConfig2d};
use burn::optim::{AdamWConfig, GradientsParams};
use burn::prelude::*;
use burn::tensor::Distribution;
use burn::tensor::activation::relu;
use timing::Step;
use worker::Workload;

fn main() {
    worker::serve(build);
}

fn build(Workload { family, train, batch, sizes }: Workload) -> Option<Step> {
    let device = &if train { Device::flex().autodiff() } else { Device::flex() };
    let mut net = Net { units: Vec::new(), shortcuts: Vec::new(), head: Vec::new(), encoder: None };
    let (forward, input, widths): (fn(&Net, Tensor<4>) -> Tensor<2>, _, _) = match (family, sizes) {
        ("mlp", widths) => (Net::plain, [batch, widths[0], 1, 1], widths.to_vec()),
        ("cnn", &[side, a, b, c]) => {
            net.units = vec![Unit::new([a, b], 3, 1, device), Unit::new([b, c], 3, 1, device)];
            (Net::plain, [batch, a, side, side], vec![c * (side / 4).pow(2), 128, 10])
        }
        ("resnet18", &[side]) => {
            net.units.push(Unit::new([3, 64], 7, 2, device));
            for &[a, b] in [64, 64, 64, 128, 128, 256, 256, 512, 512].array_windows() {
                net.units.extend([Unit::new([a, b], 3, b / a, device), Unit::new([b, b], 3, 1, device)]);
                net.shortcuts.push((a != b).then(|| Unit::new([a, b], 1, 2, device)));
            }
            (Net::residual, [batch, 3, side, side], vec![512, 1000])
        }
        ("encoder", &[length, width, heads, hidden, depth]) => {
            let config = TransformerEncoderConfig::new(width, hidden, heads, depth);
            net.encoder = Some(config.with_dropout(0.0).init(device));
            (Net::encode, [batch, length, width, 1], Vec::new())
        }
        _ => return None,
    };
    net.head = widths.array_windows().map(|&[a, b]| LinearConfig::new(a, b).init(device)).collect();
    let noise = || Tensor::<4>::random(input, Distribution::Normal(0.0, 1.0), device);
    let x = noise();
    if !train {
        return Some(Box::new(move || drop(forward(&net, x.clone()).into_data())));
    }
    let target = net.encoder.is_some().then(|| rows(noise()));
    let labels = Tensor::<1, Int>::arange(0..batch as i64, device).remainder_scalar(10);
    let entropy = CrossEntropyLoss::new(None, device);
    let (mut current, mut optimizer) = (Some(net), AdamWConfig::new().init());
    Some(Box::new(move || {
        let net = current.take().expect("each step puts it back");
        let y = forward(&net, x.clone());
        let loss = match &target {
            Some(target) => MseLoss::new().forward(y, target.clone(), Reduction::Mean),
            None => entropy.forward(y, labels.clone()),
        };
        let gradients = GradientsParams::from_grads(loss.backward(), &net);
        current = Some(optimizer.step(1e-3, net, gradients));
    }))
}

/// A convolution and its batch norm.
#[derive(Module, Debug)]
struct Unit {
    conv: Conv2d,
    norm: BatchNorm,
}

impl Unit {
    fn new(channels: [usize; 2], kernel: usize, stride: usize, device: &Device) -> Self {
        let conv = Conv2dConfig::new(channels, [kernel; 2])
            .with_stride([stride; 2])
            .with_padding(margin(kernel / 2));
        Self {
            conv: conv.with_bias(false).init(device),
            norm: BatchNormConfig::new(channels[1]).init(device),
        }
    }

    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        self.norm.forward(self.conv.forward(x))
    }
}

fn margin(size: usize) -> PaddingConfig2d {
    PaddingConfig2d::Explicit(size, size, size, size)
}

fn rows(x: Tensor<4>) -> Tensor<2> {
    let [batch, a, b, c] = x.dims();
    x.reshape([batch, a * b * c])
}

/// The parts of any of the models, so that one training step serves them all.
#[derive(Module, Debug)]
struct Net {
    units: Vec<Unit>,
    shortcuts: Vec<Option<Unit>>,
    head: Vec<Linear>,
    encoder: Option<TransformerEncoder>,
}

impl Net {
    fn plain(&self, mut x: Tensor<4>) -> Tensor<2> {
        let halve = MaxPool2dConfig::new([2; 2]).with_strides([2; 2]).init();
        for unit in &self.units {
            x = halve.forward(relu(unit.forward(x)));
        }
        self.head[1..].iter().fold(self.head[0].forward(rows(x)), |x, layer| layer.forward(relu(x)))
    }

    fn residual(&self, x: Tensor<4>) -> Tensor<2> {
        let halve = MaxPool2dConfig::new([3; 2]).with_strides([2; 2]).with_padding(margin(1)).init();
        let mut x = halve.forward(relu(self.units[0].forward(x)));
        for (pair, shortcut) in self.units[1..].chunks(2).zip(&self.shortcuts) {
            let body = pair[1].forward(relu(pair[0].forward(x.clone())));
            x = relu(body + shortcut.iter().fold(x, |x, unit| unit.forward(x)));
        }
        self.head[0].forward(rows(x.mean_dim(3).mean_dim(2)))
    }

    fn encode(&self, x: Tensor<4>) -> Tensor<2> {
        let [batch, length, width, _] = x.dims();
        let input = TransformerEncoderInput::new(x.reshape([batch, length, width]));
        self.encoder.as_ref().expect("it is an encoder").forward(input).reshape([batch, length * width])
    }
}
