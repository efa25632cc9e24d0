//! What passes through an adaptor of the user's, which to the steps after it looks like a source.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use super::plan::{Fact, Plan};
use super::samples::Lookup;
use super::task::Draw;
use super::{Dataset, Samples};
use crate::context::{Key, Part};
use crate::error::Result;

/// The draw that a source is computing an item for, and how often that has read each item of other samples.
struct Reads {
    draw: Draw,
    /// By the address of their lookup, which is kept so that no other gets it.
    counts: HashMap<(usize, usize), (Box<dyn Any>, u64)>,
}

/// The plan and the size of each.
type Opened = Vec<(Plan, Option<usize>)>;

const READS: Part<Option<Reads>> = Part::new(Key::Reads);
const OPENED: Part<Option<Opened>> = Part::new(Key::Opened);

/// Runs the `work` of a source's item.
pub(super) fn computing<T>(draw: Draw, work: impl FnOnce() -> T) -> T {
    READS.during(Some(Reads { draw, counts: HashMap::new() }), work).0
}

/// Gives a second view of an image another crop. A first read is what the adaptor saw when it chose among the items, and has the crop
/// of its mask in another dataset.
pub(super) fn read<T: Send + 'static>(samples: &Lookup<T>, index: usize) -> Result<T> {
    let draw = READS.with(|reads| {
        let Some(reads) = reads else { return Draw::default() };
        let item = reads.counts.entry((Arc::as_ptr(samples).addr(), index));
        let (_, count) = item.or_insert_with(|| (Box::new(samples.clone()), 0));
        *count += 1;
        if *count == 1 { reads.draw } else { reads.draw.then(*count) }
    });
    READS.during(None, || samples(index).run_for(draw)).0
}

/// Each of our datasets gives its samples through this.
pub(super) fn opened<T: Send + 'static>(samples: Samples<T>) -> Samples<T> {
    OPENED.with(|opened| opened.iter_mut().for_each(|it| it.push((samples.plan.clone(), samples.size()))));
    samples
}

/// The samples of `dataset`, known by its cursor, and with the facts that a split must know of its input: the only dataset that it
/// opens, or the only one of its size.
pub(super) fn open<D: Dataset + ?Sized>(dataset: &D, epoch: u64) -> Result<Samples<D::Item>> {
    let (samples, opened) = OPENED.during(Some(Vec::new()), || dataset.samples(epoch));
    let (samples, mut opened) = (dataset.cursor().identifying(samples?), opened.unwrap_or_default());
    if opened.len() > 1 {
        opened.retain(|it| it.1 == samples.size());
    }
    let [(inner, _)] = &opened[..] else { return Ok(samples) };
    let Samples { access, mut plan } = samples;
    for fact in [Fact::Reordered, Fact::Repeated, Fact::Augmented, Fact::HiddenRelatives] {
        plan = plan.with_if(inner.is(fact), fact, inner.cause(fact).unwrap_or_default());
    }
    let shows = |plan: &Plan| plan.has_relatives() || plan.is(Fact::Overlapping);
    let hides = shows(inner) && !shows(&plan);
    Ok(Samples { access, plan: plan.with_if(hides, Fact::HiddenRelatives, "an adaptor of your own") })
}
