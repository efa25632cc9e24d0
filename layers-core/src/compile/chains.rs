//! Joining element-wise steps into single passes over memory.

use std::collections::HashMap;
use std::sync::Arc;

use super::flow::{Flow, Step, Work, id};
use crate::device::{Program, Term};
use crate::tensor::Tensor;

/// The values of a longer chain would not stay in the nearest cache.
const LONGEST: usize = 32;

/// A step joins the chain that alone reads it, if it has that one's shape. A smaller one is better computed once.
pub(super) fn join(flow: &mut Flow) {
    // For each tensor, the last step of the one chain that reads it.
    let mut readers: HashMap<u64, Option<usize>> = flow.outputs.iter().map(|it| (id(it), None)).collect();
    let mut chains: HashMap<usize, Vec<&Step>> = HashMap::new();
    for (at, step) in flow.steps.iter().enumerate().rev() {
        let is_link = !flow.constants.has(&step.output) && chained(&[step]).is_some();
        let fits = |last: &usize| {
            chains[last].len() < LONGEST && flow.steps[*last].output.shape().is(&step.output.shape())
        };
        let chain =
            is_link.then(|| readers.get(&id(&step.output)).copied().flatten().filter(fits).unwrap_or(at));
        chain.inspect(|&last| chains.entry(last).or_default().push(step));
        for input in &step.inputs {
            readers
                .entry(id(input))
                .and_modify(|known| *known = known.filter(|_| *known == chain))
                .or_insert(chain);
        }
    }
    let joined: Vec<(usize, Option<Step>)> = chains
        .into_iter()
        .map(|(last, mut links)| {
            links.reverse();
            (last, chained(&links))
        })
        .collect();
    for (last, step) in joined {
        flow.steps[last] = step.expect("each link can be chained");
    }
    flow.prune();
}

/// One step that computes the last of `links`.
fn chained(links: &[&Step]) -> Option<Step> {
    let (mut program, mut inputs, mut terms) = (Program::default(), Vec::new(), HashMap::<u64, Term>::new());
    for link in links {
        let mut operand = |input: &Tensor| match input.raw("a plan") {
            Ok(number) => number.as_constant_of(&mut program),
            Err(_) => Some(*terms.entry(id(input)).or_insert_with(|| {
                inputs.push(input.clone());
                program.input(input.dtype().kind())
            })),
        };
        let operands: Vec<Term> = link.inputs.iter().take(4).map(&mut operand).collect::<Option<_>>()?;
        terms.insert(id(&link.output), link.op()?.as_step_of(&mut program, &operands, link.output.dtype())?);
    }
    let last = *links.last()?;
    program.output(terms[&id(&last.output)]);
    let names = links.iter().flat_map(|it| it.names.clone()).collect();
    Some(Step { names, work: Work::Chain(Arc::new(program)), inputs, ..last.clone() })
}
