//! What running a model changes besides its weights: modes, frozen flags and random streams.
//!
//! Unlike a `Structure`, every model has this, even one that holds a closure.

use std::any::Any;
use std::collections::HashMap;

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::field::{Field, View};
use super::mode::State;
use super::modes::mode_in;
use super::old_paths::OldPaths;
use super::walk::{walk, walk_mut, weights};
use crate::error::{Result, bail};
use crate::tensor::RandomStream;

/// Each list is in the order of a walk, with the path of each part.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RunState {
    training: Vec<(String, bool)>,
    frozen: Vec<(String, bool)>,
    streams: Vec<(String, Stream)>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stream {
    id: usize,
    seed: u64,
    draws: u64,
}

impl RunState {
    pub(crate) fn of(model: &dyn Field) -> Self {
        let (mut state, mut identities) = (Self::default(), IndexSet::new());
        walk(model, &mut |path, _, view| {
            state.training.extend(mode_in(view).map(|mode| (path.into(), mode.state().is_training())));
            if let View::Stream(stream) = view {
                let (id, (seed, draws)) = (identities.insert_full(stream.identity()).0, stream.position());
                state.streams.push((path.into(), Stream { id, seed, draws }));
            }
        });
        state.frozen = weights(model).into_iter().map(|it| (it.path, it.slot.is_frozen())).collect();
        state
    }

    pub(crate) fn is_in_evaluation(&self) -> bool {
        self.training.iter().all(|(_, training)| !training)
    }

    /// Whether each mode is training, and then whether each weight is frozen.
    pub(crate) fn switches(&mut self) -> impl Iterator<Item = &mut bool> {
        self.training.iter_mut().chain(&mut self.frozen).map(|(_, switch)| switch)
    }

    /// This state with new random streams, seeded from the thread's.
    #[cfg(feature = "mpi")]
    pub(crate) fn reseeded(mut self) -> Self {
        self.streams.iter_mut().for_each(|(_, stream)| stream.seed = crate::tensor::draw_seed());
        self
    }

    /// This state, under the paths that its parts have now.
    pub(crate) fn renamed(mut self, old: &OldPaths) -> Self {
        let flags = self.training.iter_mut().chain(&mut self.frozen).map(|it| &mut it.0);
        flags.chain(self.streams.iter_mut().map(|it| &mut it.0)).for_each(|path| old.update(path));
        self
    }

    /// Checks that this is the state of a model with the parts of `model`.
    pub(crate) fn check(&self, model: &dyn Field) -> Result<()> {
        let own = Self::of(model);
        same_paths(&self.training, &own.training)?;
        same_paths(&self.frozen, &own.frozen)?;
        same_paths(&self.streams, &own.streams)
    }

    /// Gives `model` this state, which must have passed [`check`](Self::check).
    pub(crate) fn apply(&self, model: &mut dyn Field) {
        for (weight, (_, frozen)) in weights(model).iter().zip(&self.frozen) {
            weight.slot.set_frozen(*frozen);
        }
        let (mut training, mut streams, mut made) =
            (self.training.iter(), self.streams.iter(), HashMap::new());
        walk_mut(model, &mut |_, field| {
            if let Some(stream) = (field as &mut dyn Any).downcast_mut::<RandomStream>()
                && let Some((_, Stream { id, seed, draws })) = streams.next()
            {
                *stream = made.entry(*id).or_insert_with(|| RandomStream::at((*seed, *draws))).share();
            } else if let Some(mode) = mode_in(&field.field_view())
                && let Some((_, saved)) = training.next()
            {
                mode.set(State::of(*saved));
            }
        });
    }
}

fn same_paths<T>(saved: &[(String, T)], own: &[(String, T)]) -> Result<()> {
    let path = |parts: &[(String, T)], index: usize| {
        parts.get(index).map_or_else(|| "nothing".to_owned(), |(path, _)| format!("`{path}`"))
    };
    for index in 0..saved.len().max(own.len()) {
        let (saved, own) = (path(saved, index), path(own, index));
        if saved != own {
            bail!(Checkpoint, "it was saved from another model, which had {saved} where this one has {own}");
        }
    }
    Ok(())
}
