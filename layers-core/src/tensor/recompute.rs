//! Running a function again in the backward pass, in place of keeping what it computed.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;

use send_wrapper::SendWrapper;

use super::tape::{Links, Record, Recording};
use super::{Tensor, Tensors, list, refill};
use crate::context::{Key, Part};
use crate::device::Device;
use crate::error::{Result, ensure};

/// The functions that are running for the first or the second time, the outermost first.
const REPLAYS: Part<Vec<Replay>> = Part::new(Key::Replays);

/// What a function's first run drew and read, in order.
#[derive(Clone, Default)]
struct Replay {
    log: VecDeque<Arc<dyn Any + Send + Sync>>,
    is_repeat: bool,
}

/// What `get` gives, or in a function that is being recomputed, what it gave there the first time.
pub(crate) fn replayed<T: Clone + Send + Sync + 'static>(get: impl FnOnce() -> T) -> T {
    let logged =
        REPLAYS.with(|all| all.iter_mut().rfind(|it| it.is_repeat)?.log.pop_front()?.downcast_ref().cloned());
    let value: T = logged.unwrap_or_else(get);
    REPLAYS.with(|all| {
        let logging = all.iter_mut().rev().take_while(|it| !it.is_repeat);
        logging.for_each(|it| it.log.push_back(Arc::new(value.clone())));
    });
    value
}

/// Whether what the thread does has been done once, with all its effects.
pub(crate) fn is_repeating() -> bool {
    REPLAYS.with(|all| all.iter().any(|it| it.is_repeat))
}

/// `function` of `input`, of which the thread's recording keeps only the input.
pub(crate) fn recomputed<In: Tensors, Out: Tensors>(
    input: &In,
    function: impl Fn(&In) -> Result<Out> + Send + 'static,
) -> Result<Out> {
    let inputs = list(input);
    let Some(begin) = Recording::sole(&inputs).filter(|_| !inputs.iter().any(Tensor::is_symbolic)) else {
        return function(input);
    };
    // The recording is this thread's, so its backward pass and its end come here too.
    let kept = SendWrapper::new(input.map_tensors(&mut Tensor::unrecorded));
    let needs: Vec<bool> = inputs.iter().map(Tensor::has_gradient).collect();
    let precision = super::autocast::precision();
    let function = move |input: &In| super::autocast(precision, || function(input));
    let run = move |replay: Replay| {
        let recording = begin();
        let watch = |(input, &needed): (Tensor, &bool)| if needed { recording.watch(&input) } else { input };
        let leaves: Vec<Tensor> = list(&*kept).into_iter().zip(&needs).map(watch).collect();
        let mut replays = REPLAYS.with(|all| all.clone());
        replays.push(replay);
        let call = || Recording::paused(|| recording.during(|| function(&refill(&*kept, &leaves))));
        let (output, mut replays) = REPLAYS.during(replays, call);
        let replay = replays.pop().unwrap_or_default();
        REPLAYS.replace(replays);
        output.map(|output| (output, Pass { record: recording.finish(), leaves, replay }))
    };
    let (output, first) = run(Replay::default())?;
    let outputs = first.attach(
        &inputs,
        list(&output),
        Box::new(move |replay| run(replay).map(|(it, pass)| (list(&it), pass))),
    )?;
    Ok(refill(&output, &outputs))
}

/// One run of the function, on a recording of its own.
struct Pass {
    record: Record,
    leaves: Vec<Tensor>,
    replay: Replay,
}

type Repeat = Box<dyn Fn(Replay) -> Result<(Vec<Tensor>, Pass)> + Send>;

impl Pass {
    /// Puts this first run's `outputs` in the thread's recording, as one operation on `inputs` and the weights read.
    fn attach(self, inputs: &[Tensor], mut outputs: Vec<Tensor>, repeat: Repeat) -> Result<Vec<Tensor>> {
        ensure!(!outputs.iter().any(Tensor::has_gradient), Gradient, "recompute" =>
            "cannot find the gradient of a tensor that its block got from elsewhere; pass that as part of the input");
        let positions: Vec<usize> =
            (0..outputs.len()).filter(|&at| self.record.holds(&outputs[at])).collect();
        let mut recorded: Vec<Tensor> = positions.iter().map(|&at| outputs[at].clone()).collect();
        if recorded.is_empty() {
            return Ok(outputs);
        }
        let (weights, stand_ins) = self.record.weights();
        let (sums, picked) = (checksums(&recorded)?, positions.clone());
        let replay = Replay { is_repeat: true, ..self.replay };
        let mut pull = Some(Box::new(move |gradients: Vec<Option<Tensor>>| {
            let (outputs, mut second) = repeat(replay.clone())?;
            let outputs: Vec<Tensor> = picked.iter().filter_map(|&at| outputs.get(at).cloned()).collect();
            ensure!(checksums(&outputs)? == sums, Gradient, "recompute" =>
                "got another result when it ran its block again, so the gradient would be wrong; change its \
                 parameters only after the backward pass, draw random numbers from Layers on the calling thread, and \
                 keep state in a `Buffer`");
            let seeds =
                outputs.into_iter().zip(gradients).filter_map(|(output, gradient)| Some((output, gradient?)));
            let mut found = second.record.backward(seeds, false)?;
            let mut all = second.leaves.iter().map(|leaf| found.of_leaf(leaf)).collect::<Result<Vec<_>>>()?;
            weights
                .iter()
                .try_for_each(|&weight| found.of_weight(weight).map(|gradient| all.push(gradient)))?;
            Ok(all)
        }));
        let parents: Vec<&Tensor> = inputs.iter().chain(&stand_ins).collect();
        Links::of(&parents).jointly(&mut recorded, &mut |_| pull.take().expect("there is one recording"));
        positions.into_iter().zip(recorded).for_each(|(at, output)| outputs[at] = output);
        Ok(outputs)
    }
}

/// Of those on the CPU. Reading a GPU would make it wait, and its sums need not repeat exactly.
fn checksums(tensors: &[Tensor]) -> Result<Vec<u32>> {
    let on_cpu = tensors.iter().filter(|tensor| tensor.device() == Device::Cpu);
    on_cpu.map(|tensor| tensor.raw("recompute")?.with_bytes(crc32fast::hash)).collect()
}
