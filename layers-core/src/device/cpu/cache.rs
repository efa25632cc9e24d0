//! Packed forms of weights, kept while the weights are unchanged.

use std::any::Any;
use std::sync::Arc;

use crate::device::raw::WeightCache;

/// A form that has been asked for, and is made once it is asked for again.
struct Entry<K, T> {
    key: K,
    form: Option<Arc<T>>,
}

/// The form of a weight that `key` names, or `None` if this is the first request since the weight changed.
///
/// In training most weights are used once and then change, so keeping a form would only cost memory.
pub(super) fn reused<K, T>(cache: Option<&WeightCache>, key: K, make: impl FnOnce() -> T) -> Option<Arc<T>>
where
    K: PartialEq + Send + Sync + 'static,
    T: Send + Sync + 'static,
{
    let mut entries = cache?.lock();
    for entry in entries.iter_mut() {
        let Some(found) = <dyn Any>::downcast_ref::<Entry<K, T>>(&**entry).filter(|it| it.key == key) else {
            continue;
        };
        if found.form.is_some() {
            return found.form.clone();
        }
        let form = Some(Arc::new(layers_kernels::arena::apart(make)));
        *entry = Arc::new(Entry { key, form: form.clone() });
        return form;
    }
    entries.push(Arc::new(Entry::<K, T> { key, form: None }));
    None
}
