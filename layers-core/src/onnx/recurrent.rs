//! Recurrent layers as ONNX's own, which take any length.

use super::builder::Builder;
use super::proto::Attribute;
use crate::error::Result;
use crate::tensor::Tensor;
use crate::tensor::op::Recurrent;

impl Builder<'_> {
    /// `x` and the result are as [`Recurrent`] has them.
    pub(super) fn recurrent(&mut self, kind: Recurrent, x: &[Tensor]) -> Result<String> {
        let (input, initial, weights) = (&x[0], &x[1], &x[2..]);
        let ([given, time, _], directions, hidden) = (input.dims()?, initial.dim(1)?, weights[1].dim(1)?);
        // ONNX Runtime aborts its process on an empty batch, so that gets one row of zeros.
        let batch = given.max(1);
        let filled = |x: Tensor| x.pad([0.into(), 0.into(), 0.into(), batch - given], 0.0);
        let (count, size) = (directions.size()?, hidden.size()?);
        let each = weights.len() / count;

        let direction = Attribute::text("direction", if count == 2 { "bidirectional" } else { "forward" });
        let mut attributes = vec![Attribute::int("hidden_size", size), direction];
        // Where each of ONNX's gates is among PyTorch's.
        let (op_type, gates, option): (_, &[i64], _) = match kind {
            Recurrent::Tanh => ("RNN", &[0], None),
            Recurrent::Relu => ("RNN", &[0], Some(Attribute::texts("activations", &vec!["Relu"; count]))),
            Recurrent::Gru => ("GRU", &[1, 0, 2], Some(Attribute::flag("linear_before_reset", true))),
            Recurrent::Lstm => ("LSTM", &[0, 3, 1, 2], None),
        };
        attributes.extend(option);
        let gates = Tensor::from_vec(gates.to_vec(), [gates.len()])?.to_device(input.device())?;
        // One of the weights, for all directions. A runtime computes this once, when it loads the model.
        let stacked = |which: usize| {
            let reordered = |weight: &Tensor| {
                weight.unflatten(0, [gates.dim(0)?, hidden])?.index_select(0, &gates)?.flatten(0, 1)
            };
            Tensor::stack(
                &weights[which..].iter().step_by(each).map(reordered).collect::<Result<Vec<_>>>()?,
                0,
            )
        };

        let mut inputs = vec![
            self.compose(|| filled(input.transpose(0, 1)?))?,
            self.compose(|| stacked(0))?,
            self.compose(|| stacked(1))?,
            if each == 4 {
                self.compose(|| Tensor::cat(&[stacked(2)?, stacked(3)?], 1))?
            } else {
                String::new()
            },
            // No lengths of their own for the sequences.
            String::new(),
        ];
        for state in 0..kind.states() {
            inputs.push(self.compose(|| filled(initial.select(0, state)?))?);
        }
        let outputs = match kind {
            Recurrent::Lstm => self.node_with_outputs::<3>(op_type, &inputs, attributes).to_vec(),
            _ => self.node_with_outputs::<2>(op_type, &inputs, attributes).to_vec(),
        };

        let (mut outputs, dtype, device) = (outputs.into_iter(), input.dtype(), input.device());
        let steps = self.stand_in(
            outputs.next().expect("it has two or three"),
            [time, directions, batch, hidden].into(),
            dtype,
            device,
        );
        let states: Vec<_> = outputs
            .map(|state| self.stand_in(state, [directions, batch, hidden].into(), dtype, device))
            .collect();
        self.compose(|| {
            let all = Tensor::cat(&[steps, Tensor::stack(&states, 0)?], 0)?;
            let all = if batch.is(given) { all } else { all.narrow(2, 0, given)? };
            all.permute([2, 0, 1, 3])?.flatten(2, 3)
        })
    }
}
