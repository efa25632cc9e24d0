//! Putting an operation's result in the recordings that its inputs are part of.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::{Cause, Gap, Parents, Pull, Rule, Step, Tape, Track};
use crate::device::{Backward, Fused};
use crate::tensor::Tensor;

/// For each open recording that any input is part of, the inputs' nodes in it.
#[derive(Default)]
pub(in crate::tensor) struct Links(SmallVec<[Link; 1]>);

struct Link {
    tape: Arc<Tape>,
    parents: Result<Parents, Gap>,
}

impl Links {
    pub(in crate::tensor) fn of(inputs: &[&Tensor]) -> Self {
        let mut links = SmallVec::<[Link; 1]>::new();
        for (position, input) in inputs.iter().enumerate() {
            for (tape, node) in input.0.tracks.iter().filter_map(Track::open_place) {
                let known = links.iter().position(|link| Arc::ptr_eq(&link.tape, &tape));
                let index = known.unwrap_or_else(|| {
                    links.push(Link { tape, parents: Ok(smallvec![None; inputs.len()]) });
                    links.len() - 1
                });
                match (&mut links[index].parents, node) {
                    (Ok(parents), Ok(node)) => parents[position] = Some(node),
                    (parents, Err(gap)) => *parents = Err(gap),
                    (Err(_), Ok(_)) => {}
                }
            }
        }
        Self(links)
    }

    fn recorded(&self) -> impl Iterator<Item = (&Arc<Tape>, &Parents)> {
        self.0.iter().filter_map(|link| Some((&link.tape, link.parents.as_ref().ok()?)))
    }

    pub(in crate::tensor) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the operation's gradient may have to be differentiated, or found more than once.
    pub(in crate::tensor) fn is_deep(&self) -> bool {
        self.recorded().enumerate().any(|(index, (tape, _))| index > 0 || tape.is_deep)
    }

    pub(in crate::tensor) fn needs_gradient(&self, input: usize) -> bool {
        self.recorded().any(|(_, parents)| parents.get(input).is_some_and(Option::is_some))
    }

    /// Records `output`. `rules` sees it as recorded, and gives a rule for each input.
    pub(in crate::tensor) fn by_rules(&self, output: Tensor, rules: &dyn Fn(&Tensor) -> Vec<Rule>) -> Tensor {
        let mut outputs = [output];
        self.record(&mut outputs, &mut |outputs, parents| {
            let needed =
                parents.iter().zip(rules(&outputs[0])).filter_map(|(parent, rule)| Some(((*parent)?, rule)));
            Step::Rules(needed.collect())
        });
        let [output] = outputs;
        output
    }

    /// Records `outputs`, whose inputs' gradients are all found at once. `pull` is called for each recording.
    pub(in crate::tensor) fn jointly(&self, outputs: &mut [Tensor], pull: &mut dyn FnMut(&[Tensor]) -> Pull) {
        self.record(outputs, &mut |outputs, parents| Step::Joint {
            parents: parents.clone(),
            outputs: outputs.len(),
            pull: pull(outputs),
        });
    }

    /// Records a kernel's result. Unless that is linear, this must not be [deep](Self::is_deep).
    pub(in crate::tensor) fn fused(&self, Fused { output, backward }: Fused) -> Tensor {
        let mut outputs = [Tensor::from_raw(output)];
        let mut backward = match backward {
            Backward::Linear(maps) => {
                return self.by_rules(outputs[0].clone(), &|_| vec![Rule::linear(maps.clone())]);
            }
            Backward::Once(backward) => Some(backward),
        };
        self.jointly(&mut outputs, &mut |_| {
            let mut backward = backward.take();
            Box::new(move |mut gradients| {
                let (gradient, backward) =
                    gradients.pop().flatten().zip(backward.take()).expect("it runs once");
                // Only a recording that was begun on another thread can have escaped being deep.
                let (links, raw) = (Self::of(&[&gradient]), gradient.into_raw()?);
                let found = raw.device().guard(|| Ok(backward(raw)))?.into_iter();
                Ok(found
                    .map(|raw| raw.map(|raw| links.with_gap(Tensor::from_raw(raw), Cause::OtherThread)))
                    .collect())
            })
        });
        let [output] = outputs;
        output
    }

    /// Marks `output` as made from the inputs in a way that their recordings could not follow.
    pub(in crate::tensor) fn with_gap(&self, mut output: Tensor, cause: Cause) -> Tensor {
        self.0.iter().for_each(|link| output.add_track(&link.tape, Err(cause.here())));
        output
    }

    fn record(&self, outputs: &mut [Tensor], step: &mut dyn FnMut(&[Tensor], &Parents) -> Step) {
        // The outputs join every recording first, since a step may keep them.
        let mut firsts = SmallVec::<[usize; 2]>::new();
        for Link { tape, parents } in &self.0 {
            match parents {
                Ok(_) => firsts.push(tape.admit(outputs)),
                Err(gap) => outputs.iter_mut().for_each(|output| output.add_track(tape, Err(*gap))),
            }
        }
        for ((tape, parents), first) in self.recorded().zip(firsts) {
            let step = step(outputs, parents);
            // Another thread may have just ended the recording.
            tape.nodes
                .lock()
                .get_mut(first)
                .into_iter()
                .zip([step])
                .for_each(|(node, step)| node.step = step);
        }
    }
}
