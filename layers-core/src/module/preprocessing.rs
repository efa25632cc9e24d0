//! The cells that tell what a model's raw input and its classes mean, as checkpoints, exports and calls find them.

use std::any::Any;
use std::cell::LazyCell;
use std::panic::{RefUnwindSafe, UnwindSafe};

use super::field::Field;
use super::walk::walk;
use crate::error::Result;
use crate::tensor::Tensor;

pub(crate) trait Preprocessing: Any {
    /// For a program that has only the exported model.
    fn to_json(&self) -> serde_json::Result<String>;

    /// A fingerprint of what weights are trained for, if under another they would fit, and give wrong results.
    fn meaning(&self) -> Option<u64> {
        None
    }

    /// Refuses an input that was read as `other`, a cell of this type, says.
    fn require_read_alike(&self, _other: &dyn Any) -> Result<()> {
        Ok(())
    }

    /// Whether `other`, a cell of this type, has the same names in any order.
    fn has_names_of(&self, _other: &dyn Any) -> bool {
        false
    }

    /// A copy of one that may refuse an input, for a plan that outlives the model.
    fn for_a_plan(&self) -> Option<InputCheck> {
        None
    }
}

pub(crate) type InputCheck = Box<dyn Preprocessing + Send + Sync + UnwindSafe + RefUnwindSafe>;

/// Each type submits one to `inventory`, since the cells are in a folder that their users cannot import.
pub(crate) struct Cast(fn(&dyn Any) -> Option<&dyn Preprocessing>);

inventory::collect!(Cast);

impl Cast {
    pub(crate) const fn to<T: Preprocessing>() -> Self {
        Self(|field| Some(field.downcast_ref::<T>()?))
    }
}

/// Those in `model`, with their paths.
pub(crate) fn held_by(model: &dyn Field) -> Vec<(String, &dyn Preprocessing)> {
    let mut found = Vec::new();
    walk(model, &mut |path, field, _| {
        found
            .extend(inventory::iter::<Cast>().find_map(|cast| cast.0(field)).map(|it| (path.to_owned(), it)));
    });
    found
}

/// Refuses the rows of a table that was not read as the cells that are `held` say. Among several, the names tell which is
/// for which.
pub(crate) fn require_meant_inputs<'a>(
    held: &dyn Fn() -> Vec<&'a dyn Preprocessing>,
    inputs: &[Tensor],
) -> Result<()> {
    let mut read_as = Vec::from_iter(inputs.iter().filter_map(Tensor::columns));
    let has_several = read_as.len() > 1;
    read_as.dedup_by(|a, b| std::ptr::addr_eq(*a, *b));
    let all = LazyCell::new(held);
    for columns in read_as {
        let mut held = all.clone();
        held.retain(|it| <dyn Any>::type_id(*it) == columns.type_id());
        if held.len() > 1 || has_several {
            held.retain(|it| it.has_names_of(columns));
        }
        held.iter().map(|it| it.require_read_alike(columns)).reduce(Result::or).unwrap_or(Ok(()))?;
    }
    Ok(())
}
