//! What a dataset's columns and classes are called, so that two which are used together mean the same.

use std::any::{Any, TypeId};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::digest::spread;
use super::names::{plain, some_of};
use super::reading::samples_of;
use super::samples::Lookup;
use super::{Columns, Dataset, Samples};
use crate::Tensor;
use crate::error::{Result, bail, ensure};
use crate::module::field::Field;
use crate::module::preprocessing::held_by;

/// How many samples show what a `map` does to labels.
const SAMPLES_TO_TRY: usize = 8;

type Classes = BTreeMap<usize, String>;

#[derive(Clone, Default)]
pub(super) struct Meaning {
    /// The name of each label that may occur.
    classes: Arc<Classes>,
    /// Empty where the columns have no names.
    features: Arc<[String]>,
    /// The columns of a regression's targets, if they have names.
    targets: Arc<[String]>,
    /// One for each `map` since the source. They run a user's closure, so only to spare a refusal.
    maps: Vec<Arc<dyn Fn() -> Fate + Send + Sync>>,
}

/// What becomes of a label.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fate {
    Kept,
    Changed,
    Dropped,
}

impl Meaning {
    pub(super) fn with_classes(self, classes: impl IntoIterator<Item = (usize, String)>) -> Self {
        Self { classes: Arc::new(classes.into_iter().collect()), ..self }
    }

    pub(super) fn with_features(self, features: &[String]) -> Self {
        Self { features: features.into(), ..self }
    }

    pub(super) fn with_targets(self, targets: &[String]) -> Self {
        // A file without a header has numbers for names, which say nothing.
        let is_named = targets.iter().any(|it| it.parse::<usize>().is_err());
        Self { targets: if is_named { targets.into() } else { Arc::default() }, ..self }
    }

    fn has_targets_of(&self, other: &Self) -> bool {
        let (targets, others) = (&*self.targets, &*other.targets);
        let is_same = |(a, b): (&String, &String)| is_one_name(a, b, || targets.contains(b));
        targets.is_empty()
            || others.is_empty()
            || (targets.len() == others.len() && targets.iter().zip(others).all(is_same))
            || [self, other].iter().any(|it| it.fate() == Fate::Dropped)
    }

    fn fate(&self) -> Fate {
        self.maps.iter().map(|fate| fate()).max().unwrap_or(Fate::Kept)
    }

    /// `roles` name this dataset and the other. Tells whether their classes agree at the source.
    pub(super) fn require_same(&self, other: &Self, [role, other_role]: [&str; 2]) -> Result<bool> {
        let (features, others) = (&*self.features, &*other.features);
        let is_same = |(a, b): (&String, &String)| is_one_name(a, b, || features.contains(b));
        if !(features.is_empty() || others.is_empty()) {
            let at = features.iter().zip(others).take_while(|pair| is_same(*pair)).count();
            let from =
                |names: &[String]| if at < names.len() { some_of(&names[at..]) } else { "none".into() };
            ensure!(
                at == features.len().max(others.len()),
                Data,
                "from feature {} on, {role} has the columns {}, but {other_role} has {}; read both with the same \
                 `features`, such as the `feature_names()` of the first, or give its `columns()` to `with_columns`",
                at + 1,
                from(features),
                from(others)
            );
        }
        ensure!(
            self.has_targets_of(other),
            Data,
            "{role} has the targets {}, but {other_role} has {}; give both the same columns in `label`, in one order and \
             under the same names",
            some_of(&self.targets[..]),
            some_of(&other.targets[..])
        );
        let Some([(label, name), (other_label, other_name)]) = conflict(&self.classes, &other.classes) else {
            return Ok(true);
        };
        // Labels that nobody uses, or that a `map` renumbers on one side to suit the other, need not agree.
        let fates = [self.fate(), other.fate()];
        if fates[0] != fates[1] || fates[0] == Fate::Dropped {
            return Ok(false);
        }
        bail!(
            Data,
            "label {label} is `{name:.40}` in {role}, but label {other_label} is `{other_name:.40}` in \
             {other_role}; give both the same list in `with_classes`, such as the `classes()` of the first"
        )
    }
}

/// Whether `other` is `name`, or another spelling of it that does not name something else.
fn is_one_name(name: &str, other: &str, other_is_taken: impl FnOnce() -> bool) -> bool {
    let is_one_number = || name.parse::<i128>().is_ok_and(|number| other.parse() == Ok(number));
    name == other || ((plain(name) == plain(other) || is_one_number()) && !other_is_taken())
}

/// A label with two names, or a name with two labels.
fn conflict<'a>(first: &'a Classes, second: &'a Classes) -> Option<[(usize, &'a str); 2]> {
    let is_numbered = |classes: &Classes| classes.iter().all(|(label, name)| name.parse() == Ok(*label));
    let is_worded = |classes: &Classes| classes.values().all(|name| name.parse::<f64>().is_err());
    // Bare numbers may stand for any words.
    if (is_numbered(first) && is_worded(second)) || (is_worded(first) && is_numbered(second)) {
        return None;
    }
    let labels: HashMap<&str, usize> = first.iter().map(|(label, name)| (&**name, *label)).collect();
    second.iter().find_map(|(&label, name)| {
        let rival = match first.get(&label) {
            Some(rival) if is_one_name(rival, name, || labels.contains_key(&**name)) => return None,
            Some(rival) => (label, &**rival),
            None => (*labels.get(&**name)?, &**name),
        };
        Some([rival, (label, name)])
    })
}

/// Refuses validation data whose labels or columns mean something else than in training. It reads no stream.
pub(crate) fn require_same_meaning(
    training: &(impl Dataset + ?Sized),
    validation: &(impl Dataset + ?Sized),
) -> Result<()> {
    let (training, validation) = (samples_of(training, 0)?.plan, samples_of(validation, 0)?.plan);
    merge(&training.meanings, &validation.meanings, ["the training data", "the validation data"]).map(drop)
}

/// Refuses data whose labels or columns mean something else than the model's own [`Columns`] say.
pub(crate) fn require_meant_for<T>(model: &dyn Field, data: &Samples<T>) -> Result<()> {
    let held = held_by(model).into_iter().filter_map(|(_, it)| (it as &dyn Any).downcast_ref::<Columns>());
    match (&Vec::from_iter(held)[..], &data.plan.meanings[..]) {
        ([columns], [meaning]) => {
            columns.meaning_of_samples().require_same(meaning, ["the model", "the data"]).map(drop)
        }
        _ => Ok(()),
    }
}

/// What the items of one dataset and then another mean.
pub(super) fn chain(first: &[Meaning], second: &[Meaning]) -> Result<Vec<Meaning>> {
    merge(first, second, ["the first dataset of `chain`", "the second"])
}

fn merge(first: &[Meaning], second: &[Meaning], roles: [&str; 2]) -> Result<Vec<Meaning>> {
    if first.len() != second.len() {
        return Ok(std::cmp::max_by_key(first, second, |it| it.len()).to_vec());
    }
    let both = |(first, second): (&Meaning, &Meaning)| {
        let mut classes = Classes::new();
        if first.require_same(second, roles)? {
            classes
                .extend(second.classes.iter().chain(&*first.classes).map(|(label, it)| (*label, it.clone())));
        }
        let features = if first.features.is_empty() { &second.features } else { &first.features };
        let targets = if first.targets.is_empty() { &second.targets } else { &first.targets }.clone();
        let maps = [&first.maps[..], &second.maps].concat();
        Ok(Meaning { classes: classes.into(), features: features.clone(), targets, maps })
    };
    first.iter().zip(second).map(both).collect()
}

/// Notes that a user's closure made `after` of `before`, which is `None` for a stream.
pub(super) fn note_map<T: Send + 'static, U: Send + 'static>(
    before: Option<(usize, Lookup<T>)>,
    after: &mut Samples<U>,
) {
    if after.plan.meanings.is_empty() {
        return;
    }
    let lookups = before.zip(after.access.indexed());
    let fate = Arc::new(move || {
        if TypeId::of::<U>() == TypeId::of::<Tensor>() {
            return Fate::Dropped;
        }
        let Some(((size, before), (_, after))) = &lookups else { return Fate::Kept };
        let tried = |index| Some(fate_of(&before(index).run().ok()?, &after(index).run().ok()?));
        spread(*size, SAMPLES_TO_TRY).filter_map(tried).max().unwrap_or(Fate::Kept)
    });
    after.plan.meanings.iter_mut().for_each(|meaning| meaning.maps.push(fate.clone()));
}

/// A label counts as kept unless the sample shows otherwise.
fn fate_of(before: &dyn Any, after: &dyn Any) -> Fate {
    let label = |sample: &dyn Any| sample.downcast_ref::<(Tensor, i64)>().map(|(_, label)| *label);
    let target = |sample: &dyn Any| sample.downcast_ref::<(Tensor, Tensor)>()?.1.to_le_bytes().ok();
    if target(before).is_some_and(|before| target(after) == Some(before)) {
        return Fate::Kept;
    }
    match (label(before).zip(label(after)), after.downcast_ref::<(Tensor, Tensor)>()) {
        (Some((before, after)), _) if before != after => Fate::Changed,
        // An autoencoder's target, or a second view.
        (_, Some((input, target))) if input.shape() == target.shape() => Fate::Dropped,
        _ => Fate::Kept,
    }
}
