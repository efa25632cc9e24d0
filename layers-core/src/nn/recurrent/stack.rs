//! What the three recurrent layers have in common: their weights, their checks, and running their layers.

use indexmap::IndexMap;

use crate::error::{ensure, err};
use crate::nn::Dropout;
use crate::nn::depth::{MAX_LAYERS, check_num_layers};
use crate::nn::options::kept_or_new;
use crate::tensor::op::Recurrent;
use crate::tensor::{advice, same_float, unify_all};
use crate::{DType, Dim, Init, LazySize, Param, Result, Shape, Tensor};

pub(super) struct Stack<'a> {
    pub(super) name: &'static str,
    pub(super) kind: Recurrent,
    pub(super) input_size: &'a LazySize,
    pub(super) hidden_size: usize,
    /// 0 for no projection.
    pub(super) proj_size: usize,
    pub(super) num_layers: usize,
    pub(super) bias: bool,
    pub(super) directions: usize,
    pub(super) weights: &'a IndexMap<String, Param>,
    pub(super) dropout: &'a Dropout,
}

/// An output, and the tensors of the final state.
type Outcome = (Tensor, Vec<Tensor>);

impl Stack<'_> {
    /// The sizes of `h` and of `c`.
    fn widths(&self) -> [Dim; 2] {
        [if self.proj_size > 0 { self.proj_size } else { self.hidden_size }.into(), self.hidden_size.into()]
    }

    /// The name of each weight of one layer, and its shape from the input's size.
    fn layout(&self, layer: usize) -> Vec<(String, impl Fn(usize) -> Shape + use<>)> {
        let [output, hidden] = self.widths();
        let (gates, joined) = (hidden * self.kind.gates(), output * self.directions);
        let shape = move |part, input_size: usize| match part {
            "weight_ih" => Shape::from([gates, if layer == 0 { input_size.into() } else { joined }]),
            "weight_hh" => [gates, output].into(),
            "weight_hr" => [output, hidden].into(),
            _ => [gates].into(),
        };
        let parts = &["weight_ih", "weight_hh", "bias_ih", "bias_hh"][..if self.bias { 4 } else { 2 }];
        let parts = parts.iter().copied().chain((self.proj_size > 0).then_some("weight_hr"));
        let direction = |suffix| {
            parts.clone().map(move |part| (format!("{part}_l{layer}{suffix}"), move |size| shape(part, size)))
        };
        ["", "_reverse"].into_iter().take(self.directions).flat_map(direction).collect()
    }

    /// The weights that the options ask for, with those of `old` that still fit.
    pub(super) fn weights_from(&self, mut old: IndexMap<String, Param>) -> IndexMap<String, Param> {
        let count = if self.num_layers <= MAX_LAYERS { self.num_layers } else { 0 };
        let (mut weights, init) = (IndexMap::new(), Init::for_fan_in(self.hidden_size));
        for (name, shape) in (0..count).flat_map(|layer| self.layout(layer)) {
            let weight = kept_or_new(old.swap_remove(&name), true, [self.input_size], move |[size]| {
                (shape(size), init)
            });
            weights.extend(weight.map(|weight| (name, weight)));
        }
        weights
    }

    pub(super) fn run(
        &self,
        x: &Tensor,
        lengths: Option<&Tensor>,
        initial: Option<Vec<&Tensor>>,
    ) -> Result<Outcome> {
        let initial = self.initial_state(x, initial)?;
        let lengths = lengths.map(|it| self.checked_lengths(x, it)).transpose()?;
        if x.ndims() == 3 {
            return self.run_batch(x, lengths.as_ref(), &initial);
        }
        x.expect_one_sample("a recurrent layer", "time steps")?;
        let (output, state) =
            self.run_batch(&x.unsqueeze(0)?, lengths.as_ref(), &each(&initial, &|it| it.unsqueeze(1))?)?;
        Ok((output.squeeze(0)?, each(&state, &|it| it.squeeze(1))?))
    }

    /// Checks the options and the inputs.
    fn initial_state(&self, x: &Tensor, given: Option<Vec<&Tensor>>) -> Result<Vec<Tensor>> {
        let (name, shape, input_size) = (self.name, x.shape(), self.input_size.found_in(x, -1)?);
        check_num_layers(name, self.num_layers)?;
        ensure!(input_size > 0 && self.hidden_size > 0, Value, name => "needs an input_size and a hidden_size above 0");
        ensure!(self.proj_size < self.hidden_size, Value, name => "needs a proj_size below its hidden_size, but got {}", self.proj_size);
        let misfit = || err!(Shape, name => "expects [batch, time, {input_size}], but its input is {shape}");
        let [batch @ .., _, features] = &shape[..] else { return Err(misfit()) };
        unify_all(&[*features, batch.len().max(1).into()], &[input_size.into(), 1.into()], misfit)?;

        let state = |(at, width): (usize, Dim)| {
            let expected = Shape::from([(self.num_layers * self.directions).into(), width])
                .spliced(1..1, batch.iter().copied());
            let Some(state) = given.as_ref().map(|it| it[at]) else { return x.new_full(expected, 0.0) };
            unify_all(&state.shape(), &expected, || {
                let is_time_first = shape.ndims() == 3 && state.shape().is(&expected.with(1, shape[1]));
                let width = if width.is(self.hidden_size) { "hidden_size" } else { "proj_size" };
                err!(Shape, name => "expects a state of [num_layers * directions, batch, {width}] = {expected}, but it is {}", state.shape())
                    .advising(is_time_first.then(|| advice::BATCH_FIRST.into()))
            })?;
            Ok(state.clone())
        };
        self.widths().into_iter().take(self.kind.states()).enumerate().map(state).collect()
    }

    /// `lengths` as `[batch, 1, 1]`, on the input's device.
    fn checked_lengths(&self, x: &Tensor, lengths: &Tensor) -> Result<Tensor> {
        let (name, shape, advice) =
            (self.name, x.shape(), "of a padded batch, they are `padded.mask().sum(1)?`");
        ensure!(lengths.dtype() == DType::I64, DType, name => "expects i64 lengths, but got {}; {advice}", lengths.dtype());
        let misfit = || err!(Shape, name => "expects a length for each sequence of {shape}, but they are {}; {advice}", lengths.shape());
        unify_all(&lengths.shape(), &shape[..shape.ndims() - 2], misfit)?;
        lengths.expect_range(name, "length", x.dim(-2)? + 1)?;
        lengths.to_device(x.device())?.reshape([lengths.numel(), 1.into(), 1.into()])
    }

    fn run_batch(&self, x: &Tensor, lengths: Option<&Tensor>, initial: &[Tensor]) -> Result<Outcome> {
        let (mut output, mut finals) = (x.clone(), Vec::new());
        for layer in 0..self.num_layers {
            let weight = |(key, _): (String, _)| {
                self.weights
                    .get(&key)
                    .ok_or_else(|| err!(Value, self.name => "lacks the weight {key}"))?
                    .tensor()
            };
            let weights = self.layout(layer).into_iter().map(weight).collect::<Result<Vec<_>>>()?;
            let (input, first) =
                (if layer == 0 { output } else { output.apply(self.dropout)? }, layer * self.directions);
            if lengths.is_none() && self.proj_size == 0 {
                let state = Tensor::stack(&each(initial, &|it| it.narrow(0, first, self.directions))?, 0)?;
                let last;
                (output, last) = input.recurrent(self.name, self.kind, &state, &weights)?;
                finals.push(last.unbind(0)?);
                continue;
            }
            let mut outputs = Vec::new();
            for (direction, weights) in weights.chunks(weights.len() / self.directions).enumerate() {
                let state = each(initial, &|it| it.narrow(0, first + direction, 1))?;
                let (part, last) = self.sweep(&input, lengths, state, weights.to_vec(), direction == 1)?;
                outputs.push(part);
                finals.push(last);
            }
            output = Tensor::cat(&outputs, 2)?;
        }
        let joined = |at: usize| Tensor::cat(&Vec::from_iter(finals.iter().map(|it| &it[at])), 0);
        Ok((output, (0..initial.len()).map(joined).collect::<Result<_>>()?))
    }

    /// One direction with lengths or a projection, each of which becomes further features of a plain layer. So they have
    /// its kernel, need no known length, and export. A state's tensors are `[1, batch, width]`.
    fn sweep(
        &self,
        x: &Tensor,
        lengths: Option<&Tensor>,
        mut state: Vec<Tensor>,
        mut weights: Vec<Tensor>,
        reverse: bool,
    ) -> Result<Outcome> {
        same_float(self.name, &Vec::from_iter([x].into_iter().chain(&state).chain(&weights)))?;
        let (time, first) = (x.dim(1)?, state[0].transpose(0, 1)?);
        let steps = x.new_arange(time)?.unsqueeze(1)?;
        let is_padding = lengths.map(|it| steps.ge(it)).transpose()?;
        // Each sequence from its own end if need be, with zeros at the padding.
        let arranged = |x: Tensor| match (lengths.zip(is_padding.as_ref()), reverse) {
            (None, false) => Ok(x),
            (None, true) => x.flip(1),
            (Some((_, is_padding)), false) => x.masked_fill(is_padding, 0),
            (Some((lengths, is_padding)), true) => {
                let sources = is_padding.where_cond(&steps, (lengths - 1)? - &steps)?;
                x.gathered(1, &sources.expand(x.shape())?)?.masked_fill(is_padding, 0)
            }
        };
        let (mut features, mut columns) = (vec![arranged(x.clone())?], vec![weights[0].clone()]);

        // The layer runs on `h` as it is before the projection. The first `h` has no such form, so it is an input.
        let projection = weights.pop_if(|_| self.proj_size > 0);
        if let Some(projection) = &projection {
            features
                .push(first.pad([0.into(), 0.into(), 0.into(), (time - 1).max(0)], 0.0)?.narrow(1, 0, time)?);
            columns.push(weights[1].clone());
            (weights[1], state[0]) = (weights[1].matmul(projection)?, state[1].zeros_like()?);
        }
        // At the padding, the gates are driven so far that `c` stays exactly as it is, and that `relu` gives 0.
        if let Some(is_padding) = &is_padding {
            let gates =
                Tensor::from_vec(vec![-1e4_f32, 1e4, 0.0, 0.0], [4, 1])?.narrow(0, 0, self.kind.gates())?;
            features.push(is_padding.to_dtype(x.dtype())?);
            columns.push(gates.like(x)?.repeat_interleave(self.hidden_size, 0)?);
        }
        weights[0] = Tensor::cat(&columns, 1)?;
        let (output, last) = Tensor::cat(&features, 2)?.recurrent(
            self.name,
            self.kind,
            &Tensor::stack(&state, 0)?,
            &weights,
        )?;

        let output = projection.iter().try_fold(output, |output, weight| output.linear(weight, None))?;
        let mut last = last.unbind(0)?;
        last[0] = match lengths {
            Some(lengths) => {
                Tensor::cat(&[&first, &output], 1)?.gathered(1, &lengths.expand(first.shape())?)?
            }
            None => output.narrow(1, -1, 1)?,
        }
        .transpose(0, 1)?;
        Ok((arranged(output)?, last))
    }
}

fn each(tensors: &[Tensor], change: &dyn Fn(&Tensor) -> Result<Tensor>) -> Result<Vec<Tensor>> {
    tensors.iter().map(change).collect()
}
