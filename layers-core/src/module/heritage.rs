//! What a weight that a setter adds takes over from its layer.

use super::field::{Field, View};
use super::mode::State;
use super::modes::mode_in;
use super::walk::{each, slot_in};
use crate::device::{DType, Device};
use crate::tensor::fresh_id;

/// How a layer stood before a setter changed it.
pub(crate) struct Heritage {
    /// Every weight with a greater id is new.
    id: u64,
    is_frozen: bool,
    /// Of the first weight that holds floats.
    home: Option<(DType, Device)>,
    state: Option<State>,
}

impl Heritage {
    pub(crate) fn of(layer: &dyn Field) -> Self {
        let (mut are_weights_frozen, mut is_mode_frozen, mut home, mut state) = (None, false, None, None);
        each(layer, &mut |view| {
            if let Some(slot) = slot_in(view) {
                *are_weights_frozen.get_or_insert(true) &= slot.is_frozen();
                home = home.or(Some((slot.dtype(), slot.device())).filter(|it| it.0.is_float()));
            }
            is_mode_frozen |= matches!(view, View::Mode(mode) if mode.is_frozen());
            state = state.or(mode_in(view).map(|mode| mode.state()));
        });
        Self { id: fresh_id(), is_frozen: are_weights_frozen.unwrap_or(is_mode_frozen), home, state }
    }

    /// Makes the new weights of `layer` as frozen as the old ones, and gives them their dtype, device and mode.
    pub(crate) fn passed_to<L: Field>(self, layer: L) -> L {
        self.pass_to(&layer);
        layer
    }

    fn pass_to(&self, layer: &dyn Field) {
        each(layer, &mut |view| {
            let Some(slot) = slot_in(view).filter(|slot| slot.id() > self.id) else { return };
            slot.set_frozen(self.is_frozen);
            if let Some((dtype, device)) = self.home {
                slot.fill_as(if slot.dtype().is_float() { dtype } else { slot.dtype() }, device);
            }
            if let Some((mode, state)) = mode_in(view).zip(self.state) {
                mode.set(state);
            }
        });
    }
}
