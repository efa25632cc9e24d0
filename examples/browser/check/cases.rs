//! Seeded computations, which must give the same numbers in a browser as natively.
#![allow(unreachable_pub, reason = "the models are written for a library")]

use layers_core::prelude::*;

#[path = "../../models/mobilenet.rs"]
mod mobilenet;
#[path = "../../models/resnet.rs"]
pub(crate) mod resnet;

type Case = fn() -> Result<Tensor>;

pub(crate) const CASES: &[(&str, Case)] = &[
    ("ResNet-18", || both_ways(resnet::resnet18(10)?, &Tensor::randn([2, 3, 45, 38])?)),
    ("MobileNetV2", || both_ways(mobilenet_v2()?, &Tensor::randn([1, 3, 40, 33])?)),
    ("convolutions and norms", || both_ways(images(), &Tensor::randn([3, 5, 11, 14])?)),
    ("sequences", || both_ways(sequences(), &Tensor::arange(26)?.reshape([2, 13])?)),
    ("gradients of convolutions and norms", || after_a_step(images(), &Tensor::randn([3, 5, 11, 14])?)),
    ("gradients of sequences", || after_a_step(sequences(), &Tensor::arange(26)?.reshape([2, 13])?)),
    ("f64", || {
        let x = Tensor::randn([19, 19])?.to_dtype(DType::F64)?;
        x.matmul(&x)?.softmax(0)?.cumsum(1)
    }),
    ("quantised weights", || {
        let mut model = sequential![Linear::new(64, 37)];
        model.quantize("**", Quantization::Q4_0)?;
        both_ways(model, &Tensor::randn([5, 64])?)
    }),
    ("a trainer that asks for threads", || {
        layers_core::set_num_threads(4)?;
        let (x, labels) = (Tensor::randn([64, 500])?, Tensor::arange(64)?);
        let batches = from_tensors(&x, &labels)?.shuffle(1).batch(32).collate().workers(2);
        let mut model = sequential![Linear::new(500, 200), Dropout::new(0.2), Tanh, Linear::new(200, 64)];
        Trainer::new(&mut model, Sgd::new(0.1), batches, |model, (x, y)| cross_entropy(&model.call(x)?, y))
            .epochs(3)
            .fit()?;
        layers_core::set_num_threads(1)?;
        both_ways(model, &x)
    }),
];

pub(crate) fn run(index: usize) -> Result<Vec<f32>> {
    seed(7);
    CASES[index].1()?.to_dtype(DType::F32)?.to_vec()
}

/// Its untrained features are so small that the last bias would hide them.
pub(crate) fn mobilenet_v2() -> Result<Sequential> {
    let model = mobilenet::mobilenet_v2(1000)?;
    model.submodule::<Param>("classifier.1.bias")?.set(&Tensor::zeros([1000])?)?;
    Ok(model)
}

fn images() -> Sequential {
    sequential![
        Conv2d::new(5, 18, 3).padding(1),
        BatchNorm2d::new(18),
        Silu,
        MaxPool2d::new(2),
        Conv2d::new(18, 18, 3).groups(18).padding(1),
        GroupNorm::new(3, 18),
        Hardswish,
        ConvTranspose2d::new(18, 7, 3),
        Upsample::scale_factor(2.0).mode("bilinear"),
        AvgPool2d::new(3),
    ]
}

fn sequences() -> Sequential {
    let layer = TransformerEncoderLayer::new(36, 4).dim_feedforward(50).activation(Gelu).is_causal(true);
    sequential![
        Embedding::new(30, 17),
        Lstm::new(17, 21),
        Gru::new(21, 36),
        TransformerEncoder::new(layer, 2),
        LogSoftmax::new(-1),
    ]
}

/// The outputs of the model itself and of its plan, after a trip through bytes.
fn both_ways(mut model: Sequential, x: &Tensor) -> Result<Tensor> {
    model.eval();
    let model = Sequential::from_bytes(&model.to_bytes()?)?;
    Tensor::cat(&[model.call(x)?, model.compile(x)?.call(x)?], 0)
}

fn after_a_step(mut model: Sequential, x: &Tensor) -> Result<Tensor> {
    let (_, gradients) = model.value_and_grad(|model| {
        let y = model.call(x)?;
        mse_loss(&y, &y.zeros_like()?)
    })?;
    Sgd::new(1.0).step(&mut model, &gradients)?;
    both_ways(model, x)
}
