//! The reference families of `models.rs` on candle.

#[expect(dead_code, reason = "a peer takes no means")]
#[path = "../../../timing.rs"]
mod timing;
#[path = "../../../worker.rs"]
mod worker;

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::{self as nn, Optimizer, VarBuilder, VarMap, ops};
use timing::Step;
use worker::Workload;

type Layer = Box<dyn Fn(&Tensor) -> Result<Tensor>>;

fn main() {
    worker::serve(|workload| build(&workload).expect("the workload is valid"));
}

fn build(workload: &Workload) -> Result<Option<Step>> {
    let (variables, cpu) = (VarMap::new(), &Device::Cpu);
    let model = |source| Builder { source, made: 0, train: workload.train }.model(workload);
    let Some((net, input)) = model(VarBuilder::from_varmap(&variables, DType::F32, cpu))? else {
        return Ok(None);
    };
    let x = Tensor::randn(0_f32, 1.0, input, cpu)?;
    if !workload.train {
        // Variables would record a graph, so the model is made again from constants.
        let named = variables.data().lock().expect("nothing panicked");
        let constants = named.iter().map(|(name, variable)| (name.clone(), variable.as_detached_tensor()));
        let (net, _) =
            model(VarBuilder::from_tensors(constants.collect(), DType::F32, cpu))?.expect("as before");
        return Ok(Some(Box::new(move || drop(net(&x).expect("a forward pass")))));
    }
    let regression = workload.family == "encoder";
    let labels = Tensor::from_iter((0..workload.batch as u32).map(|row| row % 10), cpu)?;
    let target = if regression { x.randn_like(0.0, 1.0)? } else { labels };
    let loss = if regression { nn::loss::mse } else { nn::loss::cross_entropy };
    let mut optimizer = nn::AdamW::new_lr(variables.all_vars(), 1e-3)?;
    Ok(Some(Box::new(move || {
        net(&x).and_then(|y| optimizer.backward_step(&loss(&y, &target)?)).expect("a step");
    })))
}

fn chain(layers: Vec<Layer>) -> Layer {
    Box::new(move |x| layers.iter().try_fold(x.clone(), |x, layer| layer(&x)))
}

fn layer(function: impl Fn(&Tensor) -> Result<Tensor> + 'static) -> Layer {
    Box::new(function)
}

/// Makes layers, and names their weights by number.
struct Builder {
    source: VarBuilder<'static>,
    made: usize,
    train: bool,
}

impl Builder {
    fn model(
        mut self,
        &Workload { family, batch, sizes, .. }: &Workload,
    ) -> Result<Option<(Layer, Vec<usize>)>> {
        let mut layers = Vec::new();
        let input = match (family, sizes) {
            ("mlp", widths) => {
                layers.push(self.mlp(widths)?);
                vec![batch, widths[0]]
            }
            ("cnn", &[side, a, b, c]) => {
                for channels in [[a, b], [b, c]] {
                    layers.extend([self.conv_norm(channels, 3, 1)?, layer(|x| x.relu()?.max_pool2d(2))]);
                }
                layers.extend([layer(|x| x.flatten_from(1)), self.mlp(&[c * (side / 4).pow(2), 128, 10])?]);
                vec![batch, a, side, side]
            }
            // candle has no gradient for overlapping pooling windows.
            ("resnet18", &[side]) if !self.train => {
                let pool = |x: &Tensor| {
                    x.relu()?.pad_with_zeros(2, 1, 1)?.pad_with_zeros(3, 1, 1)?.max_pool2d_with_stride(3, 2)
                };
                layers.extend([self.conv_norm([3, 64], 7, 2)?, layer(pool)]);
                for &channels in [64, 64, 64, 128, 128, 256, 256, 512, 512].array_windows() {
                    layers.push(self.basic_block(channels)?);
                }
                layers.extend([layer(|x| x.mean((2, 3))), self.mlp(&[512, 1000])?]);
                vec![batch, 3, side, side]
            }
            ("encoder", &[length, width, heads, hidden, depth]) => {
                for _ in 0..depth {
                    let attention = self.attention(width, heads)?;
                    let feed = vec![
                        self.mlp(&[width, hidden])?,
                        layer(Tensor::gelu_erf),
                        self.mlp(&[hidden, width])?,
                    ];
                    layers.extend([self.add_norm(attention, width)?, self.add_norm(chain(feed), width)?]);
                }
                vec![batch, length, width]
            }
            _ => return Ok(None),
        };
        Ok(Some((chain(layers), input)))
    }

    fn next(&mut self) -> VarBuilder<'static> {
        self.made += 1;
        self.source.pp(self.made)
    }

    fn mlp(&mut self, widths: &[usize]) -> Result<Layer> {
        let mut layers = Vec::new();
        for &[a, b] in widths.array_windows() {
            let linear = nn::linear(a, b, self.next())?;
            layers.extend([layer(move |x| x.apply(&linear)), layer(Tensor::relu)]);
        }
        layers.pop();
        Ok(chain(layers))
    }

    fn conv_norm(&mut self, [a, b]: [usize; 2], kernel: usize, stride: usize) -> Result<Layer> {
        let config = nn::Conv2dConfig { padding: kernel / 2, stride, ..Default::default() };
        let conv = nn::conv2d_no_bias(a, b, kernel, config, self.next())?;
        let (norm, train) = (nn::batch_norm(b, 1e-5, self.next())?, self.train);
        Ok(layer(move |x| x.apply(&conv)?.apply_t(&norm, train)))
    }

    fn basic_block(&mut self, [a, b]: [usize; 2]) -> Result<Layer> {
        let body = chain(vec![
            self.conv_norm([a, b], 3, b / a)?,
            layer(Tensor::relu),
            self.conv_norm([b, b], 3, 1)?,
        ]);
        let shortcut = if a == b { chain(Vec::new()) } else { self.conv_norm([a, b], 1, 2)? };
        Ok(layer(move |x| (body(x)? + shortcut(x)?)?.relu()))
    }

    /// The fused softmax has no gradient, so training composes it.
    fn attention(&mut self, width: usize, heads: usize) -> Result<Layer> {
        let projections = (0..4).map(|_| self.mlp(&[width, width])).collect::<Result<Vec<_>>>()?;
        let train = self.train;
        Ok(layer(move |x| {
            let (batch, length, _) = x.dims3()?;
            let split = |at: usize| {
                projections[at](x)?.reshape((batch, length, heads, ()))?.transpose(1, 2)?.contiguous()
            };
            let scores = (split(0)?.matmul(&split(1)?.t()?)? * ((width / heads) as f64).powf(-0.5))?;
            let weights = if train { ops::softmax(&scores, 3)? } else { ops::softmax_last_dim(&scores)? };
            projections[3](&weights.matmul(&split(2)?)?.transpose(1, 2)?.reshape(x.shape())?)
        }))
    }

    /// `norm(x + inner(x))`. The fused layer norm has no gradient either.
    fn add_norm(&mut self, inner: Layer, width: usize) -> Result<Layer> {
        let source = self.next();
        let weight = source.get_with_hints(width, "weight", nn::init::ONE)?;
        let bias = source.get_with_hints(width, "bias", nn::init::ZERO)?;
        let norm = if self.train { ops::layer_norm_slow } else { ops::layer_norm };
        Ok(layer(move |x| norm(&(x + inner(x)?)?, &weight, &bias, 1e-5)))
    }
}
