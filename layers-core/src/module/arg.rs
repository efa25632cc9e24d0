//! Fields marked `#[cell(arg)]`.

#![allow(missing_docs, reason = "only generated code names these items")]

use std::any::Any;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::field::Part;
use super::node::NodeId;
use super::plain::to_value;
use super::rebuild::Builder;
use crate::error::Result;

/// The type of a field marked `#[cell(arg)]`. See `Field` for why all uses go through this trait.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be saved as a cell's argument",
    label = "`#[cell(arg)]` needs serde's traits on this type",
    note = "give it `#[derive(serde::Serialize, serde::Deserialize)]`, or mark the field `#[cell(skip)]`; a layer needs neither attribute"
)]
pub trait ArgField: Sized + 'static {
    fn arg_part(&self) -> Part<'_>;
    fn arg_copy(&self, cloned: Option<Self>) -> Self;
    fn arg_build(node: NodeId, builder: &mut Builder<'_>) -> Result<Box<dyn Any>>;
}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned + 'static> ArgField for T {
    fn arg_part(&self) -> Part<'_> {
        Part::Arg(self)
    }

    fn arg_copy(&self, cloned: Option<Self>) -> Self {
        let reread = || to_value(self)?.deserialized();
        cloned
            .map_or_else(reread, Ok)
            .expect("a `#[cell(arg)]` type without `Clone` must read back what it writes")
    }

    fn arg_build(node: NodeId, builder: &mut Builder<'_>) -> Result<Box<dyn Any>> {
        Ok(Box::new(Some(builder.value::<Self>(node)?)))
    }
}
