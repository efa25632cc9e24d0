//! Finding the tensors in a pickle's containers, and giving each a dotted key.

use std::collections::HashSet;

use super::pickle::{Pickle, Value};
use crate::error::{Result, bail, ensure};

/// Containers that share others can have more keys than any memory holds. So the search may do only so much work, in steps and
/// bytes of memory.
const ALWAYS_ALLOWED_WORK: u64 = 1 << 24;
const WORK_PER_INSTRUCTION: u64 = 256;
/// The memory of a key, besides its text.
const KEY_BYTES: usize = 64;

#[derive(Default)]
pub(super) struct Found {
    pub(super) tensors: Vec<(String, Value)>,
    /// The outermost keys under which there is no tensor.
    pub(super) passed_over: Vec<String>,
}

/// A container that is being searched, and the lengths that the results had before it.
struct Open {
    value: Value,
    children: std::vec::IntoIter<(Name, Value)>,
    key_length: usize,
    tensors: usize,
    passed_over: usize,
}

#[derive(Clone, Copy)]
enum Name {
    Position(usize),
    /// A dictionary's key, and its position.
    Key(Value, usize),
}

pub(super) fn find(pickle: &Pickle, root: Value, is_tensor: &dyn Fn(Value) -> bool) -> Result<Found> {
    if is_tensor(root) {
        return Ok(Found { tensors: vec![("tensor".into(), root)], ..Found::default() });
    }
    let mut search =
        Search { pickle, found: Found::default(), open: Vec::new(), shut: HashSet::new(), work: 0 };
    let (mut key, allowed) =
        (String::new(), ALWAYS_ALLOWED_WORK + WORK_PER_INSTRUCTION * pickle.instructions());
    search.enter(root, 0);
    while let Some(inner) = search.open.last_mut() {
        key.truncate(inner.key_length);
        let Some((name, value)) = inner.children.next() else {
            search.leave(&key);
            continue;
        };
        key.extend((search.open.len() > 1).then_some('.'));
        key += &match name {
            Name::Position(position) => position.to_string(),
            Name::Key(name, position) => pickle.name(name).unwrap_or_else(|| format!("#{position}")),
        };
        search.work += (key.len() + KEY_BYTES) as u64;
        ensure!(
            search.work <= allowed,
            Checkpoint,
            "it is corrupt: its containers nest or repeat each other too often"
        );
        if is_tensor(value) {
            search.found.tensors.push((key.clone(), value));
        } else {
            search.enter(value, key.len());
        }
    }
    let class = pickle.object(root).and_then(|it| pickle.global(it.callee));
    if let Some(class) =
        class.filter(|it| search.found.tensors.is_empty() && *it != "collections.OrderedDict")
    {
        bail!(Checkpoint, "it holds a `{class}` rather than tensors; save a `state_dict()` or a dictionary");
    }
    Ok(search.found)
}

struct Search<'a> {
    pickle: &'a Pickle,
    found: Found,
    open: Vec<Open>,
    /// The containers that are open, which may hold themselves, and those that proved to hold no tensor.
    shut: HashSet<Value>,
    work: u64,
}

impl<'a> Search<'a> {
    fn enter(&mut self, value: Value, key_length: usize) {
        let is_new = self.pickle.object(value).is_some() && self.shut.insert(value);
        let children = if is_new { self.children(value) } else { Vec::new() };
        self.open.push(Open {
            value: if is_new { value } else { Value::Other },
            children: children.into_iter(),
            key_length,
            tensors: self.found.tensors.len(),
            passed_over: self.found.passed_over.len(),
        });
    }

    fn leave(&mut self, key: &str) {
        let Some(left) = self.open.pop() else { return };
        if self.found.tensors.len() > left.tensors {
            self.shut.remove(&left.value);
        } else {
            self.found.passed_over.truncate(left.passed_over);
            self.found.passed_over.push(key.into());
        }
    }

    /// A module has those of its `state_dict()`. The attributes of any other object are not searched.
    fn children(&mut self, value: Value) -> Vec<(Name, Value)> {
        let pickle = self.pickle;
        let Some(object) = pickle.object(value) else { return Vec::new() };
        self.work += pickle.object(object.state).map_or(0, |it| it.pairs.len() as u64);
        let attribute = |name| pickle.get(object.state, name);
        let [Some(parameters), Some(buffers), Some(modules)] =
            ["_parameters", "_buffers", "_modules"].map(attribute)
        else {
            let items = self.items(value).enumerate().filter(|(_, item)| matches!(item, Value::Node(_)));
            let items: Vec<_> = items.map(|(position, item)| (Name::Position(position), item)).collect();
            return [items, self.entries(value)].concat();
        };
        let unsaved = self.items(attribute("_non_persistent_buffers_set").unwrap_or_default());
        let unsaved_count = unsaved.len();
        let unsaved: HashSet<_> = unsaved.filter_map(|name| pickle.text(name)).collect();
        let mut buffers = self.entries(buffers);
        self.work += (KEY_BYTES * (unsaved_count + buffers.len())) as u64;
        buffers.retain(|(name, _)| {
            !matches!(name, Name::Key(name, _) if pickle.text(*name).is_some_and(|it| unsaved.contains(it)))
        });
        [self.entries(parameters), buffers, self.entries(modules)].concat()
    }

    fn entries(&mut self, dictionary: Value) -> Vec<(Name, Value)> {
        let pickle = self.pickle;
        let set = pickle.object(dictionary).map_or(&[][..], |it| it.pairs.as_chunks().0);
        // Python 2 gave them to the constructor.
        let given = self.given(dictionary, &["collections.OrderedDict"]);
        let given = given.iter().filter_map(|pair| pickle.items(*pair).as_array());
        self.work += set.len() as u64;
        let entry = |(position, [key, value]): (usize, &[Value; 2])| (Name::Key(*key, position), *value);
        given.chain(set).enumerate().map(entry).collect()
    }

    fn items(&mut self, list: Value) -> std::vec::IntoIter<Value> {
        // Before protocol 4, a set is a call.
        let sets = ["builtins.set", "builtins.frozenset", "__builtin__.set", "__builtin__.frozenset"];
        self.work += self.pickle.items(list).len() as u64;
        [self.pickle.items(list), self.given(list, &sets)].concat().into_iter()
    }

    /// The items of the first argument of `value`, if it is one of `classes`.
    fn given(&mut self, value: Value, classes: &[&str]) -> &'a [Value] {
        let pickle = self.pickle;
        let call = pickle
            .object(value)
            .filter(|it| pickle.global(it.callee).is_some_and(|it| classes.contains(&it)));
        let items =
            call.and_then(|it| pickle.items(it.arguments).first()).map_or(&[][..], |it| pickle.items(*it));
        self.work += items.len() as u64;
        items
    }
}
