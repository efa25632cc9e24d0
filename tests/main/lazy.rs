//! Sizes that `build` infers.

use std::sync::mpsc;

use layers_core::prelude::*;

use crate::checkpoint_support::values;
use crate::common::assert_fails;

fn file(model: &impl Module) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    model.save(folder.path().join("model"))?;
    Ok(std::fs::read(folder.path().join("model"))?)
}

/// Requires that `lazy`, built for `input`, cannot be told from `sized`, and leaves the same random numbers.
#[track_caller]
fn assert_same<L: Forward>(lazy: impl Fn() -> L, sized: impl Fn() -> L, input: Shape) {
    let made = |make: &dyn Fn() -> L| {
        seed(3);
        let mut model = make();
        model.build(&Tensor::symbolic(input.clone())).unwrap();
        let next = Tensor::rand([1]).unwrap().item::<f32>().unwrap();
        (model.cell_init_args(), model.tree(), model.fingerprint(), file(&model).unwrap(), next)
    };
    assert_ne!(lazy().cell_init_args(), sized().cell_init_args());
    let (built, given) = (made(&lazy), made(&sized));
    assert_eq!(built.0, given.0);
    assert!(built == given, "{}", given.0);

    let mut read = L::from_init_args(&lazy().cell_init_args()).unwrap();
    read.build(&Tensor::symbolic(input)).unwrap();
    assert_eq!(read.fingerprint(), given.2, "{}", given.0);
}

macro_rules! same {
    ($($layer:ident($($lazy:expr),*; $($sized:expr),*) $(.$setter:ident($value:expr))* on [$($size:expr),*];)*) => {$(
        assert_same(
            || $layer::lazy($($lazy),*)$(.$setter($value))*,
            || $layer::new($($sized),*)$(.$setter($value))*,
            shape![$($size),*],
        );
    )*};
}

#[test]
fn a_built_layer_is_one_that_was_given_its_size() {
    same! {
        Linear(3; 4, 3) on ["n", 2, 4];
        Linear(3; 4, 3).bias(false).bias(true) on [4];
        Conv1d(4, 3; 6, 4, 3).groups(2).bias(false) on [6, "t"];
        Conv2d(4, (3, 1); 6, 4, (3, 1)).stride(2).groups(2) on ["n", 6, "h", "w"];
        Conv3d(1, 1; 2, 1, 1) on ["n", 2, 3, 4, 5];
        ConvTranspose1d(4, 2; 6, 4, 2).groups(2) on ["n", 6, 5];
        ConvTranspose2d(4, 2; 3, 4, 2) on [3, 5, 5];
        ConvTranspose3d(1, 1; 2, 1, 1) on ["n", 2, 3, 4, 5];
        BatchNorm1d(; 3) on ["n", 3];
        BatchNorm2d(; 3).affine(false) on ["n", 3, 4, 5];
        BatchNorm3d(; 3).affine(false).track_running_stats(false) on ["n", 3, 4, 5, 6];
        InstanceNorm1d(; 3).affine(true) on [3, 7];
        InstanceNorm2d(; 3).track_running_stats(true) on ["n", 3, 4, 5];
        InstanceNorm3d(; 3) on [3, 4, 5, 6];
        GroupNorm(2; 2, 6) on ["n", 6, 3];
        LayerNorm(; 5).bias(false) on ["n", 2, 5];
        RmsNorm(; 5) on ["n", 5];
        PRelu(; 3).init(0.5) on ["n", 3, 2];
        Rnn(3; 2, 3).nonlinearity("relu") on ["n", "t", 2];
        Gru(3; 2, 3).bias(false).num_layers(2) on ["t", 2];
        Lstm(3; 2, 3).num_layers(2).bidirectional(true).dropout(0.5) on ["n", "t", 2];
        MultiheadAttention(2; 4, 2).add_bias_kv(true).bias(false).bias(true) on ["n", "t", 4];
        TransformerEncoderLayer(2; 4, 2).dim_feedforward(3).activation(Gelu) on ["n", "t", 4];
    }
    let stack = |layer: TransformerEncoderLayer, norm| {
        TransformerEncoder::new(layer.dim_feedforward(3), 2).norm(norm)
    };
    assert_same(
        || stack(TransformerEncoderLayer::lazy(2), LayerNorm::lazy()),
        || stack(TransformerEncoderLayer::new(4, 2), LayerNorm::new(4)),
        shape!["n", "t", 4],
    );
}

#[test]
fn attention_infers_its_width_beside_keys_of_another() -> Result<()> {
    let inputs = |key| [4, key, key].map(|width| Tensor::symbolic(shape!["n", 2, width])).into();
    let mut attention = MultiheadAttention::lazy(2).kdim(3).vdim(3);
    attention.build(&inputs(3) as &(Tensor, Tensor, Tensor))?;
    assert_eq!(attention.fingerprint(), MultiheadAttention::new(4, 2).kdim(3).vdim(3).fingerprint());
    assert_fails(MultiheadAttention::lazy(2).kdim(4).build(&inputs(4)), &["kdim", "leave them out"]);

    let mut decoder = TransformerDecoderLayer::lazy(2);
    decoder.build(&(Tensor::zeros([1, 3, 4])?, Tensor::zeros([1, 5, 4])?))?;
    assert_eq!(decoder.fingerprint(), TransformerDecoderLayer::new(4, 2).fingerprint());
    Ok(())
}

#[derive(Cell)]
#[cell(chain)]
struct Repeated {
    blocks: Vec<Box<dyn Forward>>,
    init_args: InitArgs,
}

impl Repeated {
    #[cell_init]
    fn new(block: Box<dyn Forward>, copies: usize) -> Self {
        Self { blocks: (0..copies).map(|_| block.duplicate()).collect(), init_args }
    }
}

#[derive(Cell)]
struct Gain {
    features: LazySize,
    gain: Param,
    init_args: InitArgs,
}

impl Gain {
    #[cell_init]
    fn new(features: impl Into<LazySize>) -> Self {
        let features = features.into();
        Self { gain: Param::lazy([&features], |shape| (shape, Init::normal(0.0, 1.0))), features, init_args }
    }
}

impl Forward for Gain {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.features.infer(x, -1)?;
        x * self.gain.tensor()?
    }
}

#[test]
fn recorded_arguments_show_the_sizes_that_were_found() -> Result<()> {
    let nested = |inner: Linear| Repeated::new(Box::new(Repeated::new(Box::new(inner), 2)), 2).duplicate();
    assert_same(|| nested(Linear::lazy(4)), || nested(Linear::new(4, 4)), shape!["n", 4]);
    assert_same(|| Gain::new(LazySize::unknown()), || Gain::new(3), shape!["n", 3]);

    assert_fails(Gain::new(1).call(&Tensor::ones([3])?), &["a size of 1 on axis -1", "[3]"]);

    // Copies that come to differ leave the size open, and the text still makes this model.
    let mut uneven = Repeated::new(Box::new(Linear::lazy(4)), 2);
    uneven.build(&Tensor::zeros([3])?)?;
    let text = uneven.cell_init_args();
    assert_eq!(text, "Repeated(block=Linear(in_features=_, out_features=4, bias=true), copies=2)");
    let mut read = Repeated::from_init_args(&text)?;
    read.build(&Tensor::zeros([3])?)?;
    assert_eq!(read.fingerprint(), uneven.fingerprint());
    Ok(())
}

#[test]
fn building_allocates_no_weight() -> Result<()> {
    let mut net = sequential![Linear::lazy(1 << 20), Linear::lazy(1 << 20)];
    let used = allocation_counter::measure(|| net.build(&Tensor::symbolic(shape!["n", 1 << 20])).unwrap());
    assert_eq!(net.parameter_count(), 2 * ((1 << 40) + (1 << 20)));
    assert!(used.bytes_max < 100_000, "{used:?}");
    Ok(())
}

#[test]
fn what_was_done_before_the_build_holds_after_it() -> Result<()> {
    let mut net = sequential![a: Linear::lazy(2), b: Linear::lazy(2)];
    let slice = net.slice(..1);
    net.set_dtype(DType::F64)?;
    net.freeze_matching("a")?;
    net.submodule::<Param>("b.weight")?.fill(Init::ones());
    net.build(&Tensor::zeros([3])?.to_dtype(DType::F64)?)?;
    assert_eq!(values(&net)["b.weight"], [1.0; 4]);
    let weight = slice.submodule::<Param>("a.weight")?;
    assert!(weight.is_frozen() && weight.dtype() == DType::F64 && weight.shape() == shape![2, 3]);
    Ok(())
}

#[test]
fn an_unbuilt_model_is_refused() -> Result<()> {
    let (mut net, x) = (sequential![Relu, Linear::lazy(2)], Tensor::zeros([3])?);
    let (folder, parts) = (tempfile::tempdir()?, &["1: Linear(in_features=_", "`build`"]);
    let path = folder.path().join("model");
    assert_fails(net.call(&x), parts);
    assert_fails(net.summary(&x), parts);
    assert_fails(net.save(&path), parts);
    assert_fails(net.save_weights(&path), parts);
    assert_fails(net.load_state_dict(&sequential![Relu, Linear::new(3, 2)].state_dict()?), parts);
    net.eval();
    assert_fails(net.export_onnx(&x, &path), &["`build`"]);
    assert_fails(net.submodule::<Param>("1.weight")?.tensor(), &["`build`"]);
    assert_fails(Linear::lazy(2).set_weight(Param::new([2, 0], Init::ones())), &["`build`"]);
    assert!(!path.exists());
    Ok(())
}

#[test]
fn a_build_that_fails_changes_nothing() -> Result<()> {
    let mut net = sequential![Conv1d::lazy(2, 1), Flatten, Linear::lazy(2)];
    let before = net.fingerprint();
    assert_fails(net.build(&Tensor::symbolic(shape!["n", 3, "t"])), &["2: Linear", "stays unknown", "2 * t"]);
    assert_eq!(net.fingerprint(), before);
    net.build(&Tensor::symbolic(shape!["n", 4, 5]))?;
    assert_eq!(net.parameter_count(), 10 + 22);
    assert_fails(net.build(&Tensor::symbolic(shape!["n", 3, 5])), &["0: Conv1d", "4"]);

    assert_fails(Conv2d::lazy(1, 1).build(&Tensor::zeros([3])?), &["axis -3", "[3]"]);
    let tied = Linear::lazy(2);
    assert_fails(
        sequential![tied.share(), tied.share()].build(&Tensor::zeros([3])?),
        &["1: ", "as 3 and as 2"],
    );
    let mut net = sequential![tied.share(), tied];
    net.build(&Tensor::zeros([2])?)?;
    assert_eq!(net.parameter_count(), 6);

    #[derive(Cell)]
    struct Spare(Linear, Linear);
    impl Forward for Spare {
        fn forward(&self, x: &Tensor) -> Result<Tensor> {
            x.apply(&self.0)
        }
    }
    let mut spare = Spare(Linear::lazy(2), Linear::lazy(2));
    assert_fails(spare.build(&Tensor::zeros([3])?), &["1: Linear", "does not reach"]);
    spare.1.build(&Tensor::zeros([5])?)?;
    spare.build(&Tensor::zeros([3])?)
}

fn batch(index: usize) -> Result<(Tensor, Tensor)> {
    Ok((((Tensor::arange(6)? * index)?.to_dtype(DType::F32)?.sin()?).reshape([2, 3])?, Tensor::ones([2, 1])?))
}

#[test]
fn a_trainer_builds_from_its_first_batch_and_resumes() -> Result<()> {
    let lazy = || {
        sequential![
            Linear::lazy(4),
            BatchNorm1d::lazy(),
            LayerNorm::lazy().elementwise_affine(false),
            Dropout::new(0.2),
            Linear::lazy(1)
        ]
    };
    let fit = |make: &dyn Fn() -> Sequential, folder: &std::path::Path, epochs| -> Result<_> {
        seed(1);
        let (mut model, mut calls) = (make(), 0);
        let loss = |model: &Sequential, (x, y): &(Tensor, Tensor)| {
            calls += 1;
            mse_loss(&model.call(x)?, y)
        };
        let trainer = Trainer::new(&mut model, AdamW::new(0.1), from_fn(4, batch), loss);
        trainer.epochs(epochs).folder(folder).resume(true).quiet(true).fit()?;
        Ok((values(&model), calls))
    };
    let folder = tempfile::tempdir()?;
    let built = || {
        let mut model = lazy();
        model.build(&Tensor::zeros([2, 3]).unwrap()).unwrap();
        model
    };
    let (unbroken, _) = fit(&built, &folder.path().join("built"), 2)?;
    assert_eq!(fit(&lazy, &folder.path().join("lazy"), 1)?.1, 4);
    assert_fails(fit(&|| sequential![Linear::lazy(1)], &folder.path().join("lazy"), 2), &["another model"]);
    assert_eq!(fit(&lazy, &folder.path().join("lazy"), 2)?, (unbroken, 4));
    Ok(())
}

#[test]
fn a_trainer_that_builds_loses_nothing_of_a_stream() -> Result<()> {
    let (sender, receiver) = mpsc::channel();
    (0..5).try_for_each(|index| sender.send(batch(index))).unwrap();
    drop(sender);
    let receiver = std::sync::Arc::new(std::sync::Mutex::new(receiver));
    let stream = from_generator(move |_| {
        let receiver = receiver.clone();
        Ok(std::iter::from_fn(move || receiver.lock().unwrap().recv().ok()))
    });
    let (mut model, mut calls) = (Linear::lazy(1), 0);
    let loss = |model: &Linear, (x, y): &(Tensor, Tensor)| {
        calls += 1;
        mse_loss(&model.call(x)?, y)
    };
    Trainer::new(&mut model, Sgd::new(0.1), stream, loss).quiet(true).fit()?;
    assert_eq!((calls, model.in_features()), (5, 3));
    Ok(())
}

#[test]
fn layers_of_several_inputs_are_built_as_if_sized() -> Result<()> {
    let (a, b) = (Tensor::symbolic(shape!["n", "t", 4]), Tensor::symbolic(shape!["n", "t", 2]));
    let small = |it: Transformer| it.dim_feedforward(3).num_encoder_layers(2).num_decoder_layers(7);
    seed(0);
    let mut lazy = (Bilinear::lazy(3), LstmCell::lazy(3), small(Transformer::lazy(2)));
    lazy.0.build(&(a.clone(), b))?;
    lazy.1.build(&(a.select(1, 0)?, None))?;
    lazy.2.build(&(a.clone(), a))?;
    seed(0);
    let sized = (Bilinear::new(4, 2, 3), LstmCell::new(4, 3), small(Transformer::new(4, 2)));
    assert_eq!(
        (lazy.fingerprint(), crate::optim::weights(&lazy)),
        (sized.fingerprint(), crate::optim::weights(&sized))
    );

    // As in PyTorch, the layers start unlike each other.
    let first = |layer: usize| {
        sized.2.submodule::<Param>(&format!("decoder.layers.{layer}.linear1.weight"))?.tensor()
    };
    assert!((1..7).all(|layer| first(layer).and_then(|it| it.ne(first(0))?.all(..)?.item()).unwrap()));
    Ok(())
}
