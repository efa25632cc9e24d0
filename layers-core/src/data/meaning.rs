//! What a dataset's columns and classes are called, so that two which are used together mean the same.

use std::any::{Any, TypeId};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::digest::spread;
use super::names::{plain, some_of};
use super::samples::Lookup;
use super::{Columns, Samples, Vocabulary};
use crate::Tensor;
use crate::error::{Result, bail, ensure};
use crate::module::field::Field;
use crate::module::preprocessing::held_by;

/// How many samples show what a `map` does to labels.
const SAMPLES_TO_TRY: usize = 8;
/// How many show that it merges no classes.
const SAMPLES_TO_BE_SURE: usize = 512;

type Classes = BTreeMap<usize, String>;

#[derive(Clone, Default)]
pub(super) struct Meaning {
    /// The name of each label that may occur.
    classes: Arc<Classes>,
    /// Empty where the columns have no names.
    features: Arc<[String]>,
    /// The columns of a regression's targets, if they have names.
    targets: Arc<[String]>,
    /// One for each `map` since the source. They run a user's closure on so many samples, so only where a refusal depends on it.
    maps: Vec<Arc<dyn Fn(usize) -> Vec<Trial> + Send + Sync>>,
}

/// What a `map` did to one sample, and its class before and after.
type Trial = (Fate, Option<(i64, i64)>);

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

    /// Whether the samples still have the classes or the targets that their source names.
    pub(super) fn has_labels(&self) -> bool {
        !(self.classes.is_empty() && self.targets.is_empty()) && self.fate() != Fate::Dropped
    }

    fn fate(&self) -> Fate {
        self.maps.iter().flat_map(|map| map(SAMPLES_TO_TRY)).map(|it| it.0).max().unwrap_or(Fate::Kept)
    }

    /// A label and its new number, if the `map`s keep the classes apart and only number them anew.
    fn renumbered(&self) -> Option<(i64, i64)> {
        (self.fate() == Fate::Changed).then_some(())?;
        let mut example = None;
        for map in &self.maps {
            let pairs: BTreeSet<_> = map(SAMPLES_TO_BE_SURE).into_iter().filter_map(|it| it.1).collect();
            let (before, after): (BTreeSet<_>, BTreeSet<_>) = pairs.iter().copied().unzip();
            (before.len() == pairs.len() && after.len() == pairs.len()).then_some(())?;
            example = example.or(pairs.into_iter().find(|(before, after)| before != after));
        }
        example
    }

    /// This, without the hold that keeps its source in memory.
    pub(super) fn kept(&self) -> Self {
        Self { maps: Vec::new(), ..self.clone() }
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

fn is_numbered(classes: &Classes) -> bool {
    classes.iter().all(|(label, name)| name.parse() == Ok(*label))
}

/// A label with two names, or a name with two labels.
fn conflict<'a>(first: &'a Classes, second: &'a Classes) -> Option<[(usize, &'a str); 2]> {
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

/// Refuses `data` that has a class or a column of the `trained` data in another place. Other names may be another task.
pub(super) fn require_same_places(trained: &[Meaning], data: &[Meaning]) -> Result<()> {
    let if_moved = |names: &Arc<[String]>, others: &[String]| {
        let places: HashMap<String, usize> = names.iter().map(|it| plain(it)).zip(0..).collect();
        let is_moved = |(at, name): (usize, &String)| places.get(&plain(name)).is_some_and(|it| *it != at);
        if others.iter().enumerate().any(is_moved) { names.clone() } else { Arc::default() }
    };
    for (own, other) in trained.iter().zip(data).filter(|_| trained.len() == data.len()) {
        let names: BTreeSet<String> = own.classes.values().map(|it| plain(it)).collect();
        let is_same_task =
            other.classes.len() <= names.len() && other.classes.values().any(|it| names.contains(&plain(it)));
        let own = Meaning {
            classes: if is_same_task { own.classes.clone() } else { Arc::default() },
            features: if_moved(&own.features, &other.features),
            targets: if_moved(&own.targets, &other.targets),
            maps: Vec::new(),
        };
        own.require_same(other, ["the data that `fit` trained on", "the data to evaluate on"])?;
    }
    Ok(())
}

fn held<T: Any>(model: &dyn Field) -> Vec<&T> {
    held_by(model).into_iter().filter_map(|(_, it)| (it as &dyn Any).downcast_ref()).collect()
}

/// Refuses data whose labels or columns mean something else than the model's own [`Columns`] or [`Vocabulary`] say.
pub(crate) fn require_meant_for<T>(model: &dyn Field, data: &Samples<T>) -> Result<()> {
    let [meaning] = &data.plan.meanings[..] else { return Ok(()) };
    if let [columns] = held::<Columns>(model)[..] {
        columns.meaning_of_samples().require_same(meaning, ["the model", "the data"])?;
    }
    require_listed_alike(model, meaning)
}

/// A vocabulary is taken for the classes if it has no token for unknown names, and it alone has all of theirs, or as many
/// of which most are theirs, but in other places.
fn require_listed_alike(model: &dyn Field, meaning: &Meaning) -> Result<()> {
    let mut lists = held::<Vocabulary>(model);
    lists.retain(|it| it.is_closed());
    let count = meaning.classes.len();
    let shared = |list: &Vocabulary| meaning.classes.values().filter(|name| list.id(name).is_ok()).count();
    let has_moved = |list: &Vocabulary| {
        meaning.classes.iter().any(|(&label, name)| list.id(name).is_ok_and(|id| id != label as i64))
    };
    match lists.iter().any(|it| shared(it) == count) {
        true => lists.retain(|it| shared(it) == count),
        false => lists.retain(|it| it.size() == count && 2 * shared(it) > count && has_moved(it)),
    }
    let ([list], false) = (&lists[..], is_numbered(&meaning.classes)) else { return Ok(()) };
    let own = Meaning::default().with_classes(list.names().map(String::from).enumerate());
    own.require_same(meaning, ["the model's `Vocabulary`", "the data"]).map(drop)
}

/// Refuses training data whose labels are not the places of their names among the classes that the model holds.
pub(crate) fn require_labels_as_held<T>(model: &dyn Field, data: &Samples<T>) -> Result<()> {
    let [meaning] = &data.plan.meanings[..] else { return Ok(()) };
    // A vocabulary beside the columns is there to name other classes than theirs.
    let mut lists: Vec<Vec<&str>> = held::<Vocabulary>(model).iter().map(|it| it.names().collect()).collect();
    if lists.is_empty() {
        lists.extend(
            held::<Columns>(model)
                .iter()
                .filter_map(|it| Some(it.classes()?.iter().map(|it| &**it).collect())),
        );
    }
    let is_as_read =
        |list: &[&str]| meaning.classes.iter().all(|(label, name)| list.get(*label) == Some(&&**name));
    if let [list] = &lists[..]
        && !meaning.classes.is_empty()
        && is_as_read(list)
        && let Some((before, after)) = meaning.renumbered()
    {
        bail!(
            Data,
            "a `map` turns label {before} into {after}, but the model holds the classes as they were read, so it would give \
             predictions the wrong names; in place of the `map`, list the classes in `with_classes`, in the order that you \
             want, or have the model hold a `Vocabulary` in that order"
        );
    }
    Ok(())
}

/// What the items of one dataset and then another mean.
pub(super) fn chain(first: &[Meaning], second: &[Meaning]) -> Result<Vec<Meaning>> {
    merge(first, second, ["the first dataset of `chain`", "the second"])
}

pub(super) fn merge(first: &[Meaning], second: &[Meaning], roles: [&str; 2]) -> Result<Vec<Meaning>> {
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
    let map = Arc::new(move |count| {
        if TypeId::of::<U>() == TypeId::of::<Tensor>() {
            return vec![(Fate::Dropped, None)];
        }
        let Some(((size, before), (_, after))) = &lookups else { return Vec::new() };
        let tried = |index| Some(trial(&before(index).run().ok()?, &after(index).run().ok()?));
        spread(*size, count).filter_map(tried).collect()
    });
    after.plan.meanings.iter_mut().for_each(|meaning| meaning.maps.push(map.clone()));
}

/// A label counts as kept unless the sample shows otherwise.
fn trial(before: &dyn Any, after: &dyn Any) -> Trial {
    let label = |sample: &dyn Any| sample.downcast_ref::<(Tensor, i64)>().map(|(_, label)| *label);
    let target = |sample: &dyn Any| sample.downcast_ref::<(Tensor, Tensor)>()?.1.to_le_bytes().ok();
    let labels = label(before).zip(label(after));
    let fate = match (labels, after.downcast_ref::<(Tensor, Tensor)>()) {
        _ if target(before).is_some_and(|before| target(after) == Some(before)) => Fate::Kept,
        (Some((before, after)), _) if before != after => Fate::Changed,
        // An autoencoder's target, or a second view.
        (_, Some((input, target))) if input.shape() == target.shape() => Fate::Dropped,
        _ => Fate::Kept,
    };
    (fate, labels)
}
