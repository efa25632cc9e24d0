//! The names that a model's parts had when older files were saved: `alias` and `removed`.

use std::collections::{HashMap, HashSet};

use super::field::{Field, Part, View};
use super::path::join;
use super::walk::walk;

pub(crate) struct OldPaths {
    /// For each old path whose parents have their present names, its own present one, or `None` if it is gone.
    changes: HashMap<String, Option<String>>,
    /// These keep their meaning, though a dotted name or a flattened field may put one below an old name.
    present: HashSet<String>,
}

impl OldPaths {
    pub(crate) fn of(model: &dyn Field) -> Self {
        let (mut paths, mut present) = (HashMap::new(), HashSet::new());
        walk(model, &mut |path, _, view| {
            present.insert(path.to_owned());
            let View::Cell(cell) = view else { return };
            paths.extend(cell.info.removed.iter().map(|name| (join(path, name), None)));
            for (info, part) in cell.entries() {
                let Part::Field(field, _) = part else { continue };
                let aliases = info.aliases.iter().filter(|_| !info.key(field).is_empty());
                paths.extend(aliases.map(|alias| (join(path, alias), Some(join(path, info.name)))));
            }
        });
        Self { changes: paths, present }
    }

    /// What `path` is called now, unless it was removed.
    pub(crate) fn now(&self, path: &str) -> Option<String> {
        if self.changes.is_empty() || self.present.contains(path) {
            return Some(path.to_owned());
        }
        path.split('.').try_fold(String::new(), |parent, key| {
            let path = join(&parent, key);
            self.changes.get(&path).cloned().unwrap_or(Some(path))
        })
    }

    /// Renames `path`, and leaves one that was removed.
    pub(crate) fn update(&self, path: &mut String) {
        if let Some(now) = self.now(path) {
            *path = now;
        }
    }
}
