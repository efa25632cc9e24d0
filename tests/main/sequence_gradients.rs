//! Gradients through norms, rotations, long recurrences and tied embeddings.

use layers_core::prelude::*;

use crate::common::as_f64;
use crate::sequence_support::assert_close;

/// Compares the gradient of every parameter of `model` with central differences taken in `f64`.
fn check_by_differences<M: Module>(mut model: M, loss: impl Fn(&M) -> Result<Tensor>) -> Result<()> {
    let (_, narrow) = model.value_and_grad(&loss)?;
    model.set_dtype(DType::F64)?;
    let (_, wide) = model.value_and_grad(&loss)?;
    for (path, param) in model.named_parameters() {
        let start = param.tensor()?;
        let loss_at = |index: usize, shift: f64| {
            let mut moved = as_f64(&start);
            moved[index] += shift;
            param.set(&Tensor::from_vec(moved, start.shape())?)?;
            loss(&model)?.item::<f64>()
        };
        let slope = |index| Ok((loss_at(index, 1e-6)? - loss_at(index, -1e-6)?) / 2e-6);
        let slopes = (0..start.numel().size()?).map(slope).collect::<Result<Vec<f64>>>()?;
        param.set(&start)?;
        let expected = Tensor::from_vec(slopes, start.shape())?;
        assert_close(&wide[&path], &expected, 1e-7);
        assert_close(&narrow[&path], &expected, 1e-4);
    }
    Ok(())
}

#[test]
fn gradients_between_linear_layers_match_finite_differences() -> Result<()> {
    seed(0);
    for (turn_input, turn_middle) in [(false, false), (true, false), (true, true)] {
        let middles: [Box<dyn Forward>; 4] = [
            Box::new(LayerNorm::new(4)),
            Box::new(RmsNorm::new(4)),
            Box::new(Softmax::new(-1)),
            Box::new(RotaryEmbedding::new(4)),
        ];
        for middle in middles {
            let turned = |x: Tensor, turn: bool| if turn { x.transpose(1, 2) } else { Ok(x) };
            let model =
                (Param::new([2, 4, 4], Init::normal(0.0, 1.0)), Linear::new(4, 4), middle, Linear::new(4, 2));
            check_by_differences(model, |(x, first, middle, last)| {
                let hidden = turned(x.tensor()?, turn_input)?.apply(first)?;
                turned(hidden, turn_middle)?.apply(middle)?.apply(last)?.sin()?.sum(..)
            })?;
        }
    }
    Ok(())
}

#[test]
fn an_lstm_goes_back_through_5000_steps_on_a_spawned_thread() -> Result<()> {
    let run = || {
        seed(0);
        let model = (Lstm::new(2, 3), Param::new([1, 5000, 2], Init::normal(0.0, 1.0)));
        let (_, whole) = model.value_and_grad(|(lstm, x)| x.tensor()?.apply(lstm)?.sum(..))?;
        let (_, halves) = model.value_and_grad(|(lstm, x)| {
            let [first, second] = x.tensor()?.chunk_array(1)?;
            let (first, state) = lstm.call(&(first, None))?;
            first.sum(..)? + lstm.call(&(second, Some(state)))?.0.sum(..)?
        })?;
        assert!(as_f64(&whole["1"]).iter().all(|it| it.is_finite() && *it != 0.0));
        whole.iter().for_each(|(path, gradient)| assert_close(gradient, &halves[path], 1e-3));
        Ok(())
    };
    std::thread::spawn(run).join().unwrap()
}

#[derive(Cell)]
#[cell(chain)]
struct TiedModel {
    embedding: Embedding,
    head: Linear,
}

#[test]
fn a_tied_embedding_is_loaded_as_one_parameter_and_updated_once() -> Result<()> {
    seed(0);
    let (embedding, mut head) = (Embedding::new(5, 3), Linear::new(3, 5).bias(false));
    head.set_weight(embedding.weight().duplicate())?;
    let mut model = TiedModel { embedding, head };
    let tokens = Tensor::from_vec(vec![1_i64, 4, 1], [3])?;
    let loss = |model: &TiedModel| cross_entropy(&tokens.apply(model)?, &tokens.flip(0)?.roll(1, 0)?);
    let (_, apart) = model.value_and_grad(loss)?;
    let summed = (&apart["embedding.weight"] + &apart["head.weight"])?;
    let expected = (model.head.weight().tensor()? - (summed * 0.5)?)?;

    model.head.set_weight(model.embedding.weight().share())?;
    let folder = tempfile::tempdir()?;
    model.save(folder.path().join("tied.safetensors"))?;
    let mut loaded = TiedModel::load(folder.path().join("tied.safetensors"))?;
    assert_eq!(loaded.parameter_count(), 15);
    let (_, gradients) = loaded.value_and_grad(loss)?;
    Sgd::new(0.5).step(&mut loaded, &gradients)?;
    assert_close(&loaded.embedding.weight().tensor()?, &expected, 1e-6);
    assert_close(&loaded.head.weight().tensor()?, &expected, 1e-6);
    Ok(())
}
