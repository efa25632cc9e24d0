//! The rules that would make a file's keys fit a model. A wrong one would load without an error, so none is a guess among equals.

use indexmap::{IndexMap, IndexSet};

use crate::shape::Shape;

/// Hints compare each missing key with each unexpected one.
pub(super) const MAX_COMPARED: usize = 500;

/// Keys that differ only in their numbers, in the order of those, and whose tensors have one shape.
struct Family<'a> {
    words: String,
    shape: &'a Shape,
    keys: Vec<&'a str>,
}

fn families(keys: &[(String, Shape)]) -> Vec<Family<'_>> {
    let mut found = IndexMap::<_, Vec<&str>>::new();
    keys.iter().for_each(|(key, shape)| found.entry((words(key), shape)).or_default().push(key));
    let family = |((words, shape), mut keys): (_, Vec<_>)| {
        keys.sort_by_cached_key(|it: &&str| numbers(it));
        Family { words, shape, keys }
    };
    found.into_iter().take(MAX_COMPARED).map(family).collect()
}

fn words(key: &str) -> String {
    key.replace(|it: char| it.is_ascii_digit(), "")
}

fn numbers(key: &str) -> Vec<usize> {
    key.split(|it: char| !it.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}

impl<'a> Family<'a> {
    fn most_alike<'b>(&self, others: &'b [Self]) -> Vec<&'b Self> {
        let score = |it: &Self| (likeness(&it.words, &self.words), it.numbers().eq(self.numbers()));
        let same = || others.iter().filter(|it| it.shape == self.shape);
        let best = same().map(score).max();
        same().filter(|it| Some(score(it)) == best).collect()
    }

    fn numbers(&self) -> impl Iterator<Item = Vec<usize>> {
        self.keys.iter().map(|it| numbers(it))
    }

    /// As far as the shorter one goes.
    fn is_numbered_as(&self, other: &Self) -> bool {
        self.numbers().zip(other.numbers()).all(|(a, b)| a == b)
    }

    /// The key of this family for each of `wanted`: by their numbers, or in order if they are as many and one number counts them.
    fn paired_with(&self, wanted: &Self) -> Option<Vec<(&'a str, &'a str)>> {
        let is_same = self.is_numbered_as(wanted) && self.numbers().all(|it| !it.is_empty());
        let is_in_order =
            self.keys.len() == wanted.keys.len() && self.counters() < 2 && wanted.counters() < 2;
        (is_same || is_in_order).then(|| self.keys.iter().copied().zip(wanted.keys.iter().copied()).collect())
    }

    /// How many of a key's numbers differ between the keys.
    fn counters(&self) -> usize {
        let first = numbers(self.keys[0]);
        (0..first.len()).filter(|&at| self.numbers().any(|it| it.get(at) != first.get(at))).count()
    }
}

/// A line for each rule, the widest first, and then one for each doubt.
pub(super) fn renamings(
    missing: &[(String, Shape)],
    unexpected: &[(String, Shape)],
    loaded: &[String],
) -> Vec<String> {
    let (missing, unexpected) = (families(missing), families(unexpected));
    let (mut rules, mut doubts) = (IndexMap::<String, usize>::new(), IndexSet::new());
    for wanted in &missing {
        let candidates = wanted.most_alike(&unexpected);
        let Some(found) = candidates.first() else { continue };
        let is_only = candidates.len() == 1
            && matches!(found.most_alike(&missing)[..], [it] if std::ptr::eq(it, wanted));
        let Some(pairs) = found.paired_with(wanted).filter(|_| is_only) else {
            let some = Vec::from_iter(candidates.iter().take(4).map(|it| format!("`{}`", it.keys[0])));
            doubts.insert(format!(
                "{} may be `{}` or another; only you can tell",
                some.join(" or "),
                wanted.keys[0]
            ));
            continue;
        };
        if pairs.len() > 1 && !found.is_numbered_as(wanted) {
            doubts
                .insert("rules that change a number take the layers to be in one order on both sides".into());
        }
        let peers = Vec::from_iter(
            loaded.iter().filter(|it| found.words == wanted.words && words(it) == found.words),
        );
        for (from, to) in pairs {
            let lies_between = |it: &&String| (numbers(it) < numbers(from)) != (numbers(it) < numbers(to));
            if peers.iter().any(lies_between) {
                doubts
                    .insert(format!("the layers up to `{from}` are numbered otherwise; rename each in turn"));
                break;
            }
            *rules.entry(rule(from, to)).or_default() += 1;
        }
    }
    rules.sort_by(|_, a, _, b| b.cmp(a));
    let plural = |count| if count == 1 { "key" } else { "keys" };
    let rules = rules.into_iter().map(|(rule, count)| format!("{rule} for {count} {}", plural(count)));
    rules.chain(doubts).collect()
}

/// How many parts two keys share at their ends, and then at their beginnings.
fn likeness(a: &str, b: &str) -> (usize, usize) {
    let same = |(a, b): &(&str, &str)| a == b;
    (
        a.rsplit('.').zip(b.rsplit('.')).take_while(same).count(),
        a.split('.').zip(b.split('.')).take_while(same).count(),
    )
}

/// The most general option that turns the key `from` into `to`.
fn rule(from: &str, to: &str) -> String {
    let (shared_end, shared_start) = likeness(from, to);
    let (from, to): (Vec<_>, Vec<_>) = (from.split('.').collect(), to.split('.').collect());
    let (mut from, mut to) = (from[..from.len() - shared_end].to_vec(), to[..to.len() - shared_end].to_vec());
    if shared_end == 0 && shared_start > 0 && from.len() == shared_start + 1 && to.len() == from.len() {
        (from, to) = (vec!["**", from[shared_start]], vec!["**", to[shared_start]]);
    }
    let is_number = |part: &&str| part.parse::<usize>().is_ok();
    if from.iter().copied().filter(is_number).eq(to.iter().copied().filter(is_number)) {
        from.iter_mut().chain(&mut to).filter(|part| is_number(part)).for_each(|part| *part = "*");
    }
    match (from.join("."), to.join(".")) {
        (from, to) if to.is_empty() => format!("strip_prefix({from:?})"),
        (from, to) => format!("rename({from:?}, {to:?})"),
    }
}
