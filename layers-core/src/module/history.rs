//! How a weight came by its values and its frozen state, by which an adapter is told from its base.

use std::path::Path;
use std::sync::Arc;

use crate::tensor::Tensor;

#[derive(Clone, Default)]
pub(crate) struct History {
    pub(crate) source: Source,
    /// Whether its last load was of a model's file, and not of a state dict or a run's.
    pub(crate) is_from_file: bool,
    /// Whether the file that it first came from had it transposed, as GPT-2's does.
    pub(crate) is_published_transposed: bool,
    /// Whether a partial load had nothing for it, though it left a tensor of its shape unused.
    pub(crate) was_missed: bool,
    pub(crate) freezer: Freezer,
    /// How many weights the narrowest call that froze it covered.
    pub(crate) frozen_among: usize,
    /// An id of that call.
    pub(crate) frozen_by: u64,
    /// How often the user has set it since then, or loaded other values from memory.
    pub(crate) sets_while_frozen: u64,
    pub(crate) spell: Spell,
    /// The folder of the run that last ended with it, and how often it had been written by then.
    pub(crate) end_of_run: Option<(Arc<Path>, u64)>,
    /// The base's own values, while a loaded adapter's are in their place.
    pub(crate) replaced: Option<(Tensor, Source)>,
    /// A sample of the values before each merge of LoRA.
    pub(crate) before_merges: Vec<Vec<f64>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Source {
    /// Drawn, or given to the constructor.
    #[default]
    New,
    Loaded,
    /// Still new when the base around it got LoRA. It counts as altered.
    Added,
    /// Trained, set or merged. A file that leaves the base out must hold such a weight, frozen or not.
    Altered,
}

/// What froze a weight, if it is frozen.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Freezer {
    #[default]
    User,
    /// Getting LoRA, so it is trainable again once that is gone.
    Lora,
    /// A call that covered the weight of which this is a factor, and may have meant only that.
    Sweep,
}

/// The calls in training mode since it was last frozen or unfrozen, for a norm's statistics.
#[derive(Clone, Copy, Default)]
pub(crate) struct Spell {
    is_frozen: bool,
    calls: u32,
    /// How many spells in a row have been short.
    short_ones: u32,
}

impl Spell {
    /// Counts a call, and tells whether the weight is being frozen and unfrozen from step to step.
    pub(crate) fn alternates(&mut self, is_frozen: bool) -> bool {
        /// A critic may take five steps, of three calls each, for one of its generator's.
        const FEW_CALLS: u32 = 15;
        if is_frozen != self.is_frozen {
            *self = Self { is_frozen, calls: 0, short_ones: self.short_ones.saturating_add(1) };
        }
        self.calls = self.calls.saturating_add(1);
        if self.calls > FEW_CALLS {
            self.short_ones = 0;
        }
        self.short_ones > 8
    }
}

impl History {
    pub(crate) fn note_loaded(&mut self, is_altered: bool, is_from_file: bool) {
        self.is_from_file = is_from_file;
        self.before_merges.clear();
        self.spell = Spell::default();
        self.source = if is_altered { Source::Altered } else { Source::Loaded };
        self.replaced.take_if(|_| !is_altered);
    }
}
