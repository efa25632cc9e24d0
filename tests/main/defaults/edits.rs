//! A text never makes another model than the one that it describes, after surgery.

use layers_core::prelude::*;

use crate::common::{assert_fails, reloaded};

#[derive(Cell)]
#[cell(chain)]
struct Stage {
    fc: Linear,
    act: Box<dyn Forward>,
    init_args: InitArgs,
}

impl Stage {
    #[cell_init]
    fn new(width: usize) -> Self {
        Self { fc: Linear::lazy(width), act: Box::new(Relu), init_args }
    }

    #[cell_init]
    fn smooth(self) -> Self {
        Self { act: Box::new(Gelu), ..self }
    }

    #[cell_init]
    fn normed(mut self) -> Result<Self> {
        self.build(&Tensor::symbolic([2]))?;
        self.weight_norm("fc")?;
        Ok(self)
    }
}

fn built(mut stage: Stage) -> Result<Stage> {
    stage.build(&Tensor::symbolic([2])).map(|()| stage)
}

#[track_caller]
fn assert_refused<M: Module>(model: &M) -> Result<()> {
    for text in
        [model.cell_init_args(), model.duplicate().cell_init_args(), reloaded(model)?.cell_init_args()]
    {
        assert_fails(M::from_init_args(&text), &["was edited", "`save` the model"]);
    }
    Ok(())
}

#[track_caller]
fn assert_read<M: Module>(model: &M) -> Result<()> {
    for text in [model.cell_init_args(), reloaded(model)?.cell_init_args()] {
        assert_eq!(M::from_init_args(&text)?.cell_init_args(), text);
    }
    Ok(())
}

#[test]
fn the_text_of_an_edited_cell_is_refused() -> Result<()> {
    let edits: [fn(&mut Stage) -> Result<()>; 7] = [
        |it| it.submodule_mut("fc").map(|fc| *fc = Linear::new(2, 7)),
        |it| {
            it.visit_mut(|_, fc: &mut Linear| {
                *fc = fc.share().bias(false);
                Ok(())
            })
        },
        |it| it.set_submodule("fc", Linear::new(2, 7)),
        |it| it.set_submodule("fc", Linear::new(2, 3).bias(false)),
        |it| it.set_submodule("act", Tanh),
        |it| it.spectral_norm("fc").map(drop),
        |it| it.add_lora("fc", Lora::new(1)).map(drop),
    ];
    for edit in edits {
        for mut stage in [built(Stage::new(3))?, reloaded(&built(Stage::new(3))?)?] {
            edit(&mut stage)?;
            assert_eq!(stage.cell_init_args(), "Stage(width=3).<edited>");
            assert_eq!(stage.init_arg::<usize>("width")?, 3);
            assert_eq!(reloaded(&stage)?.fingerprint(), stage.fingerprint());
            assert_refused(&stage)?;
            assert_refused(&sequential![stage.smooth()])?;
        }
    }
    Ok(())
}

#[test]
fn what_a_text_never_gives_is_no_edit() -> Result<()> {
    let mut stage = built(Stage::new(3).smooth())?;
    stage.set_submodule("fc", Linear::new(2, 3))?;
    stage.add_lora("fc", Lora::new(1))?;
    stage.merge_lora()?;
    stage.set_dtype(DType::F64)?;
    stage.freeze();
    stage.eval();
    assert_read(&stage)?;
    let mut net = sequential![Stage::new(3), Relu];
    net.set_submodule("0.act", Relu)?;
    net.set_submodule("1", Tanh)?;
    net.build(&Tensor::symbolic([2]))?;
    assert_read(&net)?;
    net.set_submodule("0.act", Tanh)?;
    assert_refused(&net)?;
    assert_read(&Stage::new(3).normed()?)
}

#[test]
fn the_text_of_an_edited_built_in_layer_is_refused() -> Result<()> {
    let layer = |heads| TransformerEncoderLayer::new(4, heads).dim_feedforward(2);
    let edited = |edit: &dyn Fn(&mut TransformerEncoder) -> Result<()>| {
        let mut encoder = TransformerEncoder::new(layer(1), 2);
        edit(&mut encoder).map(|()| encoder)
    };
    assert_refused(&edited(&|it| it.set_submodule("layers.1", layer(2)))?)?;
    assert_refused(&edited(&|it| it.set_submodule("layers.0.dropout2", Dropout::new(0.4)))?)?;
    assert_refused(&edited(&|it| it.set_submodule("layers.1", it.layers()[0].share()))?)?;
    assert_read(&edited(&|it| it.set_submodule("layers.1", layer(1)))?)?;
    assert_read(&edited(&|it| it.set_submodule("norm", LayerNorm::new(4)))?)?;

    let mut whole = Transformer::new(4, 2).dim_feedforward(2);
    whole.set_submodule("decoder.norm", RmsNorm::new(4))?;
    assert_refused(&whole)?;
    let mut attention = MultiheadAttention::new(4, 2);
    attention.set_submodule("out_proj", Linear::new(4, 9))?;
    assert_refused(&attention)?;
    let mut net = sequential![Linear::new(2, 2)];
    net.set_submodule("0", Linear::new(2, 5))?;
    assert_read(&net)?;
    net.spectral_norm("0")?;
    assert_refused(&net)
}

#[test]
fn describing_a_layer_draws_no_random_numbers() -> Result<()> {
    let layer = TransformerEncoderLayer::new(4, 2);
    let draw = |between: &dyn Fn()| {
        seed(1);
        between();
        Tensor::randn([2])?.to_vec::<f32>()
    };
    assert_eq!(draw(&|| drop(layer.cell_init_args()))?, draw(&|| ())?);
    Ok(())
}

#[test]
fn a_residual_cell_does_not_broadcast() -> Result<()> {
    #[derive(Cell)]
    #[cell(residual)]
    struct Block(Linear);
    for (from, to) in [(2, 1), (1, 8)] {
        for x in [Tensor::ones([3, from])?, Tensor::symbolic(shape!["n", from])] {
            assert_fails(Block(Linear::new(from, to)).call(&x), &["adds tensors of one shape"]);
            assert_eq!(Block(Linear::new(from, from)).call(&x)?.shape(), x.shape());
        }
    }
    Ok(())
}

#[test]
fn a_pattern_for_a_weight_covers_its_norm() -> Result<()> {
    let (x, mut model) = (Tensor::randn([4, 3])?, sequential![a: Linear::new(3, 3), b: Linear::new(3, 1)]);
    model.weight_norm("a")?;
    let weight = |model: &Sequential| model.submodule::<Linear>("a")?.weight().tensor()?.to_vec::<f32>();
    let (before, loss) = (weight(&model)?, |model: &Sequential| model.call(&x)?.sum(..));
    Sgd::new(0.1).group(ParamGroup::new("a.weight").lr(0.0)).step_with(&mut model, loss)?;
    assert_eq!(weight(&model)?, before);
    let mut other = model.duplicate();
    other.reset_parameters();
    let folder = tempfile::tempdir().map_err(Error::other)?;
    other.save_weights(folder.path().join("other.safetensors"))?;
    model
        .load_weights_with(folder.path().join("other.safetensors"), &LoadOptions::new().ignore("a.weight"))?;
    assert_eq!(weight(&model)?, before);
    model.freeze_matching("a.weight")?;
    Sgd::new(0.1).step_with(&mut model, loss)?;
    assert_eq!(weight(&model)?, before);
    model.unfreeze_matching("**.weight")?;
    assert!(model.named_parameters().values().all(|it| !it.is_frozen()));
    Ok(())
}

#[test]
fn a_standardize_has_the_statistics_of_data_or_does_not_run() -> Result<()> {
    let x = Tensor::from_vec(vec![1_f32, 5.0], [2, 1])?;
    let (fitted, mut new) = (Standardize::fit(&InMemory::new([x.clone()]))?, Standardize::new(1));
    assert_fails(new.call(&x), &["no statistics", "`Standardize::fit`"]);
    assert_fails(Standardize::from_bytes(&new.to_bytes()?)?.inverse(&x), &["no statistics"]);
    new.load_state_dict(&fitted.state_dict()?)?;
    for mut scale in [new.duplicate(), Standardize::from_bytes(&new.to_bytes()?)?, new, fitted] {
        scale.reset_parameters();
        assert_eq!(scale.call(&x)?.to_vec::<f32>()?, [-1.0, 1.0]);
    }
    Ok(())
}

#[test]
fn a_weight_under_weight_norm_can_start_from_zeros() -> Result<()> {
    let (x, mut layer) = (Tensor::ones([1, 3])?, Linear::new(3, 2).bias(false));
    layer.weight_norm("weight")?;
    layer.weight().fill(Init::zeros());
    assert_eq!(layer.call(&x)?.to_vec::<f32>()?, [0.0; 2]);
    Sgd::new(0.1).step_with(&mut layer, |layer| layer.call(&x)?.sum(..))?;
    assert!(layer.call(&x)?.lt(0)?.all(..)?.item::<bool>()?);
    Ok(())
}

#[test]
fn a_visit_changes_a_tied_weight_once() -> Result<()> {
    let weight = Param::new([1], Init::ones());
    let mut model = (weight.share(), weight);
    model.visit_mut(|_, it: &mut Param| it.set(&(it.tensor()? * 0.5)?))?;
    model
        .visit_mut(|path, it: &mut Param| if path == "1" { it.set(&(it.tensor()? + 1)?) } else { Ok(()) })?;
    assert_eq!(model.0.tensor()?.item::<f32>()?, 1.5);
    Ok(())
}

#[test]
fn a_chain_does_not_pass_over_a_layer_in_an_arc() -> Result<()> {
    #[derive(Cell)]
    #[cell(chain)]
    struct Sharing(#[cell(skip)] std::sync::Arc<Linear>, Tanh);
    assert_fails(
        Sharing(Linear::new(1, 1).into(), Tanh).call(&Tensor::ones([1])?),
        &["is a layer", "`share`"],
    );
    Ok(())
}

#[test]
fn a_run_does_not_resume_under_an_edited_default() -> Result<()> {
    #[derive(Cell)]
    struct BeforeEdit(Param, #[cell(default = 1.0)] f64);
    #[derive(Cell)]
    #[cell(name = "BeforeEdit")]
    struct AfterEdit(Param, #[cell(default = 2.0)] f64);
    let (folder, weight) = (tempfile::tempdir()?, || Param::new([1], Init::ones()));
    let path = folder.path().join("run");
    TrainingState::new(&mut BeforeEdit(weight(), 1.0)).save(&path)?;
    TrainingState::new(&mut BeforeEdit(weight(), 1.0)).restore(&path)?;
    assert_fails(
        TrainingState::new(&mut AfterEdit(weight(), 2.0)).restore(&path),
        &["`1` had another value"],
    );
    Ok(())
}

#[test]
fn a_list_is_not_taken_for_the_branches_of_a_parallel() -> Result<()> {
    let call = |text: &str| text.parse::<Box<dyn Forward>>()?.call(&Tensor::ones([1])?)?.item::<f32>();
    assert_fails(call("Parallel(None, Sequential([Relu, Identity]))"), &["leave out its brackets"]);
    assert_eq!(call("Parallel(None, Sequential([Relu, Identity], Relu))")?, 2.0);
    Ok(())
}
