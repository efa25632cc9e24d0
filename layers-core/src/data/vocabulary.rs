//! Names and their numbers: a model's tokens, or its classes.

use std::collections::HashMap;

use indexmap::IndexSet;

use crate::error::{Result, bail, did_you_mean, ensure, err};
use crate::module::fingerprint;
use crate::module::preprocessing::{Cast, Preprocessing};
use crate::sorting::Order;
use crate::{Cell, DType, Forward, Tensor};

/// A list of names, each with its place as its id. As a field of a cell it is saved with the model, and is metadata in ONNX.
///
/// ```
/// # use layers_core::prelude::*;
/// let words = Vocabulary::fit("the cat saw the dog".split(' '), 1);
/// let ids = words.encode("the bird".split(' '))?;
/// assert_eq!(words.decode(&ids)?, ["the", "<unk>"]);
///
/// let classes = Vocabulary::new(["ash", "birch"])?;
/// let logits = Tensor::from_vec(vec![0.1f32, 0.9], [1, 2])?;
/// assert_eq!(classes.decode(&logits.argmax(-1)?)?, ["birch"]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Cell, Clone, Debug, PartialEq)]
#[doc(alias("LabelEncoder", "Vocab"))]
pub struct Vocabulary {
    #[cell(arg)]
    names: IndexSet<String>,
    unknown: Option<usize>,
}

#[located]
impl Vocabulary {
    /// These names, in this order. Any other name is an error, unless you set [`unknown`](Self::unknown).
    pub fn new(names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let mut set = IndexSet::new();
        for name in names {
            let name = name.as_ref();
            ensure!(
                set.insert(name.to_owned()),
                Value,
                "`{name:.40}` is twice in a vocabulary; list it once"
            );
        }
        Ok(Self { names: set, unknown: None })
    }

    /// `<pad>` as 0, `<unk>` as 1, and then the tokens that occur at least `min_count` times, the most frequent first.
    /// Any other token is `<unk>`.
    pub fn fit(tokens: impl IntoIterator<Item = impl AsRef<str>>, min_count: usize) -> Self {
        let mut counts = HashMap::new();
        tokens.into_iter().for_each(|token| *counts.entry(token.as_ref().to_owned()).or_insert(0) += 1);
        Self::of_counts(counts, min_count)
    }

    fn of_counts(counts: HashMap<String, usize>, min_count: usize) -> Self {
        let mut kept = Vec::from_iter(counts.into_iter().filter(|(_, count)| *count >= min_count));
        kept.order_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        let names =
            ["<pad>".into(), "<unk>".into()].into_iter().chain(kept.into_iter().map(|(name, _)| name));
        Self { names: names.collect(), unknown: Some(1) }
    }

    /// Has `name` stand for all that are not listed. It is added at the end if it is new.
    #[must_use]
    pub fn unknown(mut self, name: &str) -> Self {
        self.unknown = Some(self.names.insert_full(name.into()).0);
        self
    }

    pub(super) fn is_closed(&self) -> bool {
        self.unknown.is_none()
    }

    /// The number of names, which is the size of an embedding or of the logits.
    pub fn size(&self) -> usize {
        self.names.len()
    }

    /// The names, in the order of their ids.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.names.iter().map(String::as_str)
    }

    /// The id of one name.
    pub fn id(&self, name: &str) -> Result<i64> {
        let Some(id) = self.names.get_index_of(name).or(self.unknown) else {
            let hint = did_you_mean(name, self.names());
            bail!(Data, "`{name:.40}` is not in the vocabulary; correct it, or set `unknown`{hint}")
        };
        Ok(id as i64)
    }

    /// The ids of `names`, as `i64` of `[n]`.
    pub fn encode(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Tensor> {
        let ids = names.into_iter().map(|name| self.id(name.as_ref())).collect::<Result<Vec<_>>>()?;
        let count = ids.len();
        Tensor::from_vec(ids, [count])
    }

    /// The name of each id in a tensor of any shape.
    pub fn decode(&self, ids: &Tensor) -> Result<Vec<&str>> {
        let dtype = ids.dtype();
        ensure!(
            !dtype.is_float(),
            DType,
            "`decode` expects ids, but got {dtype}; of logits, take `argmax(-1)`"
        );
        let name = |id: i64| {
            let name = usize::try_from(id).ok().and_then(|id| self.names.get_index(id));
            name.map(String::as_str)
                .ok_or_else(|| err!(Value, "there is no id {id} in a vocabulary of {}", self.size()))
        };
        ids.to_dtype(DType::I64)?.to_vec()?.into_iter().map(name).collect()
    }
}

impl Preprocessing for Vocabulary {
    fn to_json(&self) -> serde_json::Result<String> {
        serde_json::to_string(&Vec::from_iter(self.names()))
    }

    fn meaning(&self) -> Option<u64> {
        Some(fingerprint(self))
    }
}

inventory::submit!(Cast::to::<Vocabulary>());

/// It passes its input on, so that a `Sequential` or a `chain` can hold it.
#[located]
impl Forward for Vocabulary {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Ok(x.clone())
    }
}
