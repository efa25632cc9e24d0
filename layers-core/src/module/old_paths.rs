//! The names that a model's parts had when older files were saved: `alias` and `removed`.

use std::collections::HashMap;

use super::field::{Field, Part, View};
use super::path::join;
use super::walk::walk;

/// For each old path whose parents have their present names, its own present one, or `None` if it is gone.
pub(crate) struct OldPaths(HashMap<String, Option<String>>);

impl OldPaths {
    pub(crate) fn of(model: &dyn Field) -> Self {
        let mut paths = HashMap::new();
        walk(model, &mut |path, _, view| {
            let View::Cell(cell) = view else { return };
            paths.extend(cell.info.removed.iter().map(|name| (join(path, name), None)));
            for (info, part) in cell.entries() {
                let Part::Field(field, _) = part else { continue };
                let aliases = info.aliases.iter().filter(|_| !info.key(field).is_empty());
                paths.extend(aliases.map(|alias| (join(path, alias), Some(join(path, info.name)))));
            }
        });
        Self(paths)
    }

    /// What `path` is called now, unless it was removed.
    pub(crate) fn now(&self, path: &str) -> Option<String> {
        if self.0.is_empty() {
            return Some(path.to_owned());
        }
        path.split('.').try_fold(String::new(), |parent, key| {
            let path = join(&parent, key);
            self.0.get(&path).cloned().unwrap_or(Some(path))
        })
    }

    /// Renames `path`, and leaves one that was removed.
    pub(crate) fn update(&self, path: &mut String) {
        self.now(path).into_iter().for_each(|now| *path = now);
    }
}
