//! Generating tokens from a language model, one after another.

mod padding;
mod sampler;

use std::borrow::BorrowMut;
use std::collections::VecDeque;
use std::ops::Range;

pub use sampler::Sampler;

use crate::error::{Result, ensure};
use crate::module::{PREDICTING, Predicting};
use crate::nn::KvCache;
use crate::tensor::{Miscount, Polarity};
use crate::{Tensor, Tensors};

/// The most positions of a prompt that a model reads in one call. Longer calls are no quicker, and take more memory.
const CHUNK: usize = 256;

/// The tokens that a language model is to read next.
#[derive(Tensors, Clone, Debug)]
#[non_exhaustive]
pub struct TokenBatch {
    /// `[batch, time]`.
    pub ids: Tensor,
    /// Of each in its own sequence: `[batch, time]`, or `[1, time]` where all are alike.
    pub positions: Tensor,
    /// For [`attn_mask`](crate::nn::AttentionOptions::attn_mask), if some prompts are padded: `[batch, 1, 1, earlier + time]`, and
    /// false at the padding. [`Masked`](crate::nn::Masked) takes `mask.flatten(1, -1)?.logical_not()?`.
    pub mask: Option<Tensor>,
}

#[located]
impl TokenBatch {
    /// Whole sequences of `[batch, time]`, as in training. Any padding comes at their ends, where a causal model never looks.
    pub fn new(ids: &Tensor) -> Result<Self> {
        let [_, time] = ids.dims()?;
        Ok(Self { ids: ids.clone(), positions: ids.positions(0.into(), time)?.unsqueeze(0)?, mask: None })
    }
}

/// A token that has been generated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Token {
    /// Which of the prompts it continues.
    pub sequence: usize,
    /// Its place in the vocabulary.
    pub id: u32,
}

/// Continues some prompts together. Shorter ones are padded on the left, and a model that reads the padding is an error.
/// So is one with dropout that was given neither `eval()` nor `train()`, and one that gives an embedding or a rotary
/// embedding a count from 0 where that is wrong. A table of your own must be read at the batch's `positions`.
///
/// ```
/// # use layers_core::prelude::*;
/// // A model for which each token is followed by the next one.
/// let model = |batch: &TokenBatch| (&batch.ids + 1)?.one_hot(10)?.to_dtype(DType::F32);
/// let tokens = Generation::new(vec![vec![2, 3]], 8).stop_at([7]).run(model);
/// assert_eq!(tokens.map(|it| Ok(it?.id)).collect::<Result<Vec<_>>>()?, [4, 5, 6]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
#[doc(alias = "generate")]
pub struct Generation {
    /// Each prompt, with what has followed it.
    sequences: Vec<Vec<u32>>,
    steps_left: usize,
    /// The places that the caches hold.
    read: usize,
    sampler: Sampler,
    stops: Vec<u32>,
    /// The number of logits, once the model has given some.
    vocabulary: Option<usize>,
}

#[located]
impl Generation {
    /// Adds at most `max_tokens` to each of `prompts`, greedily.
    pub fn new(prompts: Vec<Vec<u32>>, max_tokens: usize) -> Self {
        Self {
            sequences: prompts,
            steps_left: max_tokens,
            read: 0,
            sampler: Sampler::greedy(),
            stops: Vec::new(),
            vocabulary: None,
        }
    }

    /// What chooses each token.
    pub fn sampler(self, sampler: Sampler) -> Self {
        Self { sampler, ..self }
    }

    /// Ends a sequence at any of these tokens, which is not given out.
    #[doc(alias = "eos_token_id")]
    pub fn stop_at(mut self, tokens: impl IntoIterator<Item = u32>) -> Self {
        self.stops.extend(tokens);
        self
    }

    /// Says that the caches for [`run_cached`](Self::run_cached) hold the first `count` places already, padding included, as from an earlier turn of a chat.
    /// It is an error if a generation filled them with other tokens.
    pub fn cached(self, count: usize) -> Self {
        Self { read: count, ..self }
    }

    /// Gives each token as soon as it is chosen, and ends after an error.
    ///
    /// `model` gets the whole of the sequences at each step, on the CPU. It gives the logits of what follows the last position, as
    /// `[batch, vocabulary]`, or those of all as `[batch, time, vocabulary]`. If prompts are padded, the first step calls it
    /// again with other padding, which must change nothing.
    pub fn run(self, model: impl Fn(&TokenBatch) -> Result<Tensor>) -> impl Iterator<Item = Result<Token>> {
        self.steps(move |this| {
            let (batch, is_first) = (this.batch(0..this.length())?, this.vocabulary.is_none());
            let miscount = (is_first && batch.mask.is_some())
                .then(|| Miscount { time: this.length(), is_continued: false });
            let (logits, is_miscounted) = Miscount::watch(miscount, || model(&batch))?;
            let logits = this.last_of(&logits, &batch)?;
            this.vocabulary = Some(logits.dim(1)?.size()?);
            if is_first {
                padding::require_unread(&batch, &logits, &|batch| this.last_of(&model(batch)?, batch))?;
            }
            ensure!(!is_miscounted, Value, "{}", miscounted(false));
            Ok(logits)
        })
    }

    /// As [`run`](Self::run), but `model` gets each position only once, and adds it to `caches`, which are a `Vec` or a `&mut` of one.
    /// The caches tell whether padding was read, so that goes unseen in attention that is written out with [`KvCache::from_tensors`].
    pub fn run_cached(
        self,
        mut caches: impl BorrowMut<Vec<KvCache>>,
        mut model: impl FnMut(&TokenBatch, &mut Vec<KvCache>) -> Result<Tensor>,
    ) -> impl Iterator<Item = Result<Token>> {
        self.steps(move |this| {
            let (caches, length) = (caches.borrow_mut(), this.length());
            let held = |caches: &[KvCache]| caches.first().map_or(Ok(0), |it| it.position().size());
            let (found, said) = (held(caches)?, this.read);
            ensure!(
                found == said,
                Value,
                "the caches hold {found} places, not {said}; give new ones, or `cached({found})` if the prompts start with those"
            );
            ensure!(said < length, Value, "{said} of {length} places are cached, but the last must be left to read");
            if this.vocabulary.is_none() {
                caches.first().and_then(KvCache::tokens).map_or(Ok(()), |it| this.require_start_of(it))?;
            }
            loop {
                let end = length.min(this.read + CHUNK);
                let batch = this.batch(this.read..end)?;
                let is_first = this.read == 0 && batch.mask.is_some();
                // Caches from elsewhere may hold a learned prefix, after which positions do start at 0.
                let is_continued = this.read > 0 && caches.first().and_then(KvCache::tokens).is_some();
                let miscount = (is_first || is_continued).then_some(Miscount { time: end - this.read, is_continued });
                let (logits, is_miscounted) = Miscount::watch(miscount, || model(&batch, caches))?;
                let logits = this.last_of(&logits, &batch)?;
                this.vocabulary = Some(logits.dim(1)?.size()?);
                let found = held(caches)?;
                ensure!(
                    found == end,
                    Value,
                    "the model has read {end} places, but its caches hold {found}; keep the cache that each layer gives, or use `run`, \
                     which also serves a model that puts a prefix before the tokens"
                );
                // From here on, the caches see to that themselves.
                for cache in caches.iter().filter(|it| is_first && it.position().is(end)) {
                    if cache.has_shown(end)? {
                        return Err(padding::mask_ignored());
                    }
                }
                ensure!(!is_miscounted, Value, "{}", miscounted(is_continued));
                if let Some(first) = caches.first_mut() {
                    first.set_tokens(this.sequences[..].into(), length);
                }
                this.read = end;
                if end == length {
                    return Ok(logits);
                }
            }
        })
    }

    fn steps(
        mut self,
        mut logits: impl FnMut(&mut Self) -> Result<Tensor>,
    ) -> impl Iterator<Item = Result<Token>> {
        let (mut ready, mut is_open) = (VecDeque::new(), vec![true; self.sequences.len()]);
        let line = crate::line::Line::current();
        std::iter::from_fn(move || {
            while ready.is_empty() && self.steps_left > 0 && is_open.contains(&true) {
                let _entered = line.enter();
                self.steps_left -= 1;
                let step = self
                    .check()
                    .and_then(|()| PREDICTING.during(Some(Predicting::Tokens), || logits(&mut self)).0)
                    .and_then(|it| self.choose(&it, &mut is_open));
                match step {
                    Ok(tokens) => ready.extend(tokens),
                    Err(error) => {
                        self.steps_left = 0;
                        return Some(Err(error));
                    }
                }
            }
            ready.pop_front().map(Ok)
        })
    }

    fn check(&self) -> Result<()> {
        ensure!(
            !self.sequences.iter().any(Vec::is_empty),
            Value,
            "a prompt is empty; start it with the model's first token"
        );
        self.sampler.check()
    }

    /// Fails unless the places that are cached are those of the `earlier` sequences.
    fn require_start_of(&self, (earlier, before): (&[Vec<u32>], usize)) -> Result<()> {
        let now = self.length();
        let token = |it: &[u32], length, at: usize| it.get((at + it.len()).checked_sub(length)?).copied();
        let agree = |&at: &usize| {
            earlier.iter().zip(&self.sequences).all(|(a, b)| token(a, before, at) == token(b, now, at))
        };
        let shared = (0..self.read).take_while(agree).count();
        ensure!(
            shared == self.read,
            Value,
            "the prompts start with only {shared} of the {} places that the caches hold, padding included; give new caches, \
             or `truncate({shared})` each and say `cached({shared})`",
            self.read
        );
        Ok(())
    }

    fn length(&self) -> usize {
        self.sequences.iter().map(Vec::len).max().unwrap_or(0)
    }

    /// The tokens at some places.
    fn batch(&self, Range { start, end }: Range<usize>) -> Result<TokenBatch> {
        let (count, length) = (self.sequences.len(), self.length());
        // Each sequence, with the position in it of each place from `first` on, which is `None` in the padding.
        let places = |first: usize| {
            self.sequences
                .iter()
                .flat_map(move |it| (first..end).map(move |at| (it, (at + it.len()).checked_sub(length))))
        };
        let ids = places(start).map(|(it, at)| it[at.unwrap_or(0)]).collect();
        let positions = places(start).map(|(_, at)| at.unwrap_or(0) as i64).collect();
        let is_padded = self.sequences.iter().any(|it| it.len() < length);
        let mask = is_padded
            .then(|| Tensor::from_vec(places(0).map(|it| it.1.is_some()).collect(), [count, 1, 1, end]));
        let shape = [count, end - start];
        let (ids, positions) =
            (Tensor::from_vec(ids, shape)?, Tensor::from_vec(positions, shape)?.given_as_positions());
        let mask = mask.transpose()?.map(|it| it.with_polarity(Some(Polarity::TrueAtData)));
        Ok(TokenBatch { ids, positions, mask })
    }

    /// Those of a model's `logits` that follow the last position of `batch`.
    fn last_of(&self, logits: &Tensor, batch: &TokenBatch) -> Result<Tensor> {
        let (sizes, count, time) = (logits.sizes()?, self.sequences.len(), batch.ids.dim(1)?.size()?);
        // A model may crop its input or put more before it, so the time alone proves nothing.
        let fits = match (&sizes[..], self.vocabulary) {
            (&[_, middle, last], None) => last != time || middle <= time,
            (&[_, _], None) => true,
            (&[_, last] | &[_, _, last], Some(vocabulary)) => last == vocabulary,
            _ => false,
        };
        ensure!(
            fits && sizes[0] == count,
            Shape,
            "generation expects logits of [{count}, vocabulary] or [{count}, time, vocabulary], with one vocabulary \
             throughout, but for {time} positions the model gave {}",
            logits.shape()
        );
        if logits.ndims() == 3 { logits.select(1, -1) } else { Ok(logits.clone()) }
    }

    fn choose(&mut self, logits: &Tensor, is_open: &mut [bool]) -> Result<Vec<Token>> {
        let mut chosen = Vec::new();
        for (sequence, (tokens, is_open)) in self.sequences.iter_mut().zip(is_open).enumerate() {
            // One that has ended still fills its place in the batch.
            let id = if *is_open {
                self.sampler.sample(&logits.select(0, sequence.cast_signed())?, tokens)?
            } else {
                tokens[0]
            };
            *is_open &= !self.stops.contains(&id);
            chosen.extend(is_open.then_some(Token { sequence, id }));
            tokens.push(id);
        }
        Ok(chosen)
    }
}

fn miscounted(is_continued: bool) -> String {
    let before =
        if is_continued { "these tokens follow cached ones" } else { "the shorter prompts follow padding" };
    format!(
        "the model counts positions from 0, but {before}; use `batch.positions` in place of `arange(time)`, and \
         `rotary.call(&(x, batch.positions.clone()))` in place of `x.apply(&rotary)`"
    )
}
