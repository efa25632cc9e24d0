//! The scores of many batches, as those of one.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::metrics::Metric;
use super::scores::LOSS;
use super::tally::Tally;
use crate::error::{Result, ensure};
use crate::tensor::TermKind;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Means(pub(super) IndexMap<String, Metric>);

/// The weighted sum and the weight of each score: all that the first files hold, and that their readers need.
pub(super) type Sums = IndexMap<String, (f64, f64)>;

impl Means {
    pub(super) fn add(&mut self, other: &Self) -> Result<()> {
        let is_undefined = other.loss().is_undefined();
        for (name, metric) in &other.0 {
            let total = self.0.entry(name.clone()).or_default();
            // A metric that the user divided out by hand.
            if !(is_undefined && metric.tally().is_some_and(|it| it.value().is_nan())) {
                total.merge(metric).map_err(|error| error.context(format_args!("`{name}`")))?;
            }
        }
        Ok(())
    }

    /// Takes in the scores of a further loss, which is called `{name}_loss` here.
    pub(super) fn join(&mut self, name: &str, other: Self) -> Result<()> {
        for (own, metric) in other.0 {
            let own = if own == LOSS { format!("{name}_{LOSS}") } else { own };
            ensure!(
                !self.0.contains_key(&own),
                Value,
                "two of the losses report `{own}`; give one another name"
            );
            self.0.insert(own, metric);
        }
        Ok(())
    }

    /// The scores of a dataset, from those of all its `batches`.
    pub(super) fn of_dataset(mut batches: Vec<Self>) -> Result<Self> {
        let mut by_name = IndexMap::<_, Vec<_>>::new();
        for (name, metric) in batches.iter_mut().flat_map(|it| &mut it.0) {
            by_name.entry(name).or_default().extend(metric.tally_mut().filter(|it| !it.is_skipped()));
        }
        for (name, mut tallies) in by_name {
            Tally::settle(&mut tallies).map_err(|error| error.context(format_args!("`{name}`")))?;
        }
        let total = Self::of_all(&batches)?;
        for (name, tally) in total.tallies() {
            tally.require_one_reading().map_err(|error| error.context(format_args!("`{name}`")))?;
        }
        Ok(total)
    }

    pub(super) fn of_all(parts: &[Self]) -> Result<Self> {
        let mut total = Self::default();
        parts.iter().try_for_each(|part| total.add(part))?;
        Ok(total)
    }

    pub(super) fn loss(&self) -> Tally {
        self.0.get(LOSS).and_then(Metric::tally).cloned().unwrap_or_default()
    }

    fn tallies(&self) -> impl Iterator<Item = (&String, &Tally)> {
        self.0.iter().filter_map(|(name, metric)| Some((name, metric.tally()?)))
    }

    pub(super) fn values(&self) -> IndexMap<String, f64> {
        self.0.iter().map(|(name, metric)| (name.clone(), metric.value())).collect()
    }

    /// The values, if there was anything to score in the `data`.
    pub(super) fn required(&self, data: &str) -> Result<IndexMap<String, f64>> {
        ensure!(
            !self.0.is_empty(),
            Data,
            "{data} has no batches; check its source, filters, and `drop_last`"
        );
        ensure!(
            !self.loss().is_undefined(),
            Data,
            "{data} has nothing to score: every label is ignored, or every mask or count is 0"
        );
        Ok(self.values())
    }

    pub(super) fn to_sums(&self) -> Sums {
        let scored = self.tallies().filter(|(_, tally)| !tally.is_undefined());
        scored.map(|(name, it)| (name.clone(), (it.value() * it.length(), it.length()))).collect()
    }

    pub(super) fn from_sums(sums: &Sums) -> Self {
        let tally = |&(sum, weight): &(f64, f64)| Tally::whole(TermKind::Averaged, sum / weight, weight);
        Self(sums.iter().map(|(name, it)| (name.clone(), Metric::from_tally(tally(it)))).collect())
    }
}
