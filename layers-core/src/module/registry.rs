//! The types that a checkpoint or a text can put in a box, by name.

#![allow(missing_docs, reason = "only generated code names these items")]

use std::any::{Any, TypeId, type_name};
use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use parking_lot::RwLock;

use super::field::BoxType;
use super::info::{CellInfo, origin, qualified};
use super::node::NodeId;
use super::parameters::without_paths;
use super::rebuild::{BuildFn, Builder};
use super::steps::Steps;
use super::{Forward, Module};
use crate::error::{Result, ensure};
use crate::tensor::{Tensor, Tensors};

/// What the derive submits for each cell that is not generic, and [`register!`](crate::register!) for any other.
pub struct Declared {
    /// In files, if it is not the type's own.
    pub name: Option<&'static str>,
    pub recipes: fn() -> Recipes,
}

inventory::collect!(Declared);

/// What `#[forward]` submits. It has no recipes if the cell's mistakes are reported elsewhere.
pub struct Signature(pub fn() -> Option<Recipes>);

inventory::collect!(Signature);

/// What the derive submits for a generic cell, so that its text is never taken for that of another of its name.
pub struct Generic {
    pub name: &'static str,
    pub module_path: &'static str,
    pub fields: &'static [&'static str],
}

inventory::collect!(Generic);

/// How to build one type into a `Box<dyn Module>`, and perhaps into the box of a layer.
#[derive(Clone, Copy)]
pub struct Recipes {
    pub(super) cell_type: TypeId,
    type_name: &'static str,
    pub(super) infos: &'static [CellInfo],
    /// It gives a `Box<dyn Module>`, or else the box of the layer.
    pub(super) build: BuildFn<Box<dyn Any>>,
    /// That box's type, and how it becomes the other.
    layer: Option<(TypeId, Rebox)>,
}

type Rebox = fn(Box<dyn Any>) -> Box<dyn Any>;

impl Recipes {
    pub(super) fn module<T: Module>() -> Self {
        fn build<T: Module>(node: NodeId, builder: &mut Builder<'_>) -> Result<Box<dyn Any>> {
            let built = Box::write(Box::new_uninit(), T::field_build(node, builder)?);
            Ok(as_any::<dyn Module>(built))
        }
        Self {
            cell_type: TypeId::of::<T>(),
            type_name: type_name::<T>(),
            infos: T::field_infos(),
            build: build::<T>,
            layer: None,
        }
    }

    pub fn layer<T: Forward<In, Out>, In: Tensors, Out: Tensors>() -> Self {
        fn build<T: Forward<In, Out>, In: Tensors, Out: Tensors>(
            node: NodeId,
            builder: &mut Builder<'_>,
        ) -> Result<Box<dyn Any>> {
            let built = Box::write(Box::new_uninit(), T::field_build(node, builder)?);
            Ok(as_any::<dyn Forward<In, Out>>(built))
        }
        let layer = Some((TypeId::of::<Box<dyn Forward<In, Out>>>(), as_module::<In, Out> as _));
        Self {
            cell_type: TypeId::of::<T>(),
            type_name: type_name::<T>(),
            infos: T::field_infos(),
            build: build::<T, In, Out>,
            layer,
        }
    }

    /// Also notes the constructor that only code which names the type's parameters can see.
    pub fn with_steps<T: 'static>(self, steps: Option<Steps<T>>) -> Self {
        note_steps(steps);
        self
    }

    pub(super) fn fits(&self, box_type: TypeId) -> bool {
        box_type == TypeId::of::<Box<dyn Module>>() || self.layer.is_some_and(|(own, _)| own == box_type)
    }

    pub(super) fn build_into(
        &self,
        box_type: TypeId,
        node: NodeId,
        builder: &mut Builder<'_>,
    ) -> Result<Box<dyn Any>> {
        let built = builder.child("", node, self.build)?;
        Ok(match self.layer {
            Some((own, as_module)) if own != box_type => as_module(built),
            _ => built,
        })
    }

    /// The cell's name, or a generic one's type as `register!` takes it.
    fn name(&self) -> String {
        let short = without_paths(self.type_name);
        let Some(info) = self.infos.first() else { return short };
        qualified(if short.contains('<') { &short } else { info.name }, info.module_path)
    }
}

#[inline(never)]
fn as_any<Object: ?Sized + 'static>(boxed: Box<Object>) -> Box<dyn Any> {
    Box::new(boxed)
}

fn as_module<In: Tensors, Out: Tensors>(boxed: Box<dyn Any>) -> Box<dyn Any> {
    let layer: Box<dyn Forward<In, Out>> = *boxed.downcast().expect("a recipe builds the box that it names");
    Box::new(layer as Box<dyn Module>)
}

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) name: String,
    /// Whether `register` chose this type for the name.
    is_chosen: bool,
    pub(super) recipes: Recipes,
}

impl Entry {
    /// Whether `name` is one of its aliases, with the same generic parameters.
    fn was_named(&self, name: &str) -> bool {
        let parameters = self.name.find('<').map_or("", |start| &self.name[start..]);
        let aliases = self.recipes.infos.first().map_or(&[][..], |info| info.aliases);
        name.strip_suffix(parameters).is_some_and(|name| aliases.contains(&name))
    }

    /// The crate that derived the type, unless it is built in.
    pub(super) fn origin(&self) -> Option<&'static str> {
        self.recipes.infos.first().and_then(|info| origin(info.module_path))
    }
}

pub(super) static REGISTRY: LazyLock<RwLock<Vec<Entry>>> = LazyLock::new(|| {
    let declared = inventory::iter::<Declared>().map(|it| (it.name, (it.recipes)()));
    let signatures = inventory::iter::<Signature>().filter_map(|it| Some((None, it.0()?)));
    let entry = |(name, recipes): (Option<&str>, Recipes)| Entry {
        name: name.map_or_else(|| recipes.name(), str::to_owned),
        is_chosen: false,
        recipes,
    };
    RwLock::new(declared.chain(signatures).map(entry).collect())
});

// What `into_boxed` makes of an `Option` or a list of layers.
inventory::submit!(Declared {
    name: Some("layers.Option"),
    recipes: Recipes::layer::<Option<Box<dyn Forward>>, Tensor, Tensor>
});
inventory::submit!(Declared {
    name: Some("layers.Vec"),
    recipes: Recipes::layer::<Vec<Box<dyn Forward>>, Tensor, Tensor>
});

static STEPS: LazyLock<RwLock<HashMap<TypeId, Box<dyn Any + Send + Sync>>>> = LazyLock::new(RwLock::default);

/// The derive of a generic cell cannot see a `new` that has more bounds than its struct.
pub fn note_steps<T: 'static>(steps: Option<Steps<T>>) {
    STEPS.write().extend(steps.map(|steps| (TypeId::of::<T>(), Box::new(steps) as _)));
}

pub fn noted_steps<T: 'static>() -> Option<Steps<T>> {
    LazyLock::force(&REGISTRY);
    STEPS.read().get(&TypeId::of::<T>())?.downcast_ref().copied()
}

/// Declares cells that are kept in boxes, such as a [`Sequential`](crate::nn::Sequential) has, so that a checkpoint
/// or a text can rebuild them. It stands outside any function, once, in the crate that boxes them. That crate's users
/// need do nothing.
///
/// The derive declares a cell that is not generic, as a layer from a `Tensor` to a `Tensor`, and `#[forward]` for
/// its own arguments. For any other, `save` gives the lines to paste.
///
/// ```
/// # use layers_core::prelude::*;
/// #[derive(Cell)]
/// #[cell(chain)]
/// struct Twice<L>(L, L);
///
/// register!(Twice<Linear>);
/// register!(MultiheadAttention, Masked => Tensor);
/// register!(Twice<Relu> as "its name in files");
/// # fn main() -> Result<()> {
/// let _: Box<dyn Forward> = "Twice(Linear(4, 4), Linear(4, 2))".parse()?;
/// # Ok(())
/// # }
/// ```
#[macro_export]
macro_rules! register {
    ($cell:ty $(as $name:literal)? $(,)?) => {
        $crate::register!(@declare $cell, $crate::__private::Probe::<$cell>::NEW.recipes() $(, $name)?);
    };
    ($cell:ty $(as $name:literal)?, $input:ty => $output:ty $(,)?) => {
        $crate::register!(@declare $cell, $crate::__private::Recipes::layer::<$cell, $input, $output>() $(, $name)?);
    };
    (@declare $cell:ty, $recipes:expr $(, $name:literal)?) => {
        $crate::__private::submit! {
            $crate::__private::Declared {
                name: [$(::core::option::Option::Some($name),)? ::core::option::Option::None][0],
                recipes: || {
                    #[allow(unused_imports)]
                    use $crate::__private::NoSteps as _;
                    $recipes.with_steps(<$cell>::__CELL_STEPS)
                },
            }
        }
    };
}

/// As [`register!`](crate::register!), at run time, under a `name` of your choice. Call it before saving and before
/// loading.
///
/// Where several cells have one name, and a file does not tell them apart by their crate,
/// `register::<my_crate::Block>("Block")` says which is meant.
#[located]
pub fn register<T: Forward>(name: &str) -> Result<()> {
    register_with::<T, Tensor, Tensor>(name)
}

/// As [`register`](fn@register), for any cell inside a `Box<dyn Forward<In, Out>>` whose input or output is not one tensor.
#[located]
pub fn register_with<T: Forward<In, Out>, In: Tensors, Out: Tensors>(name: &str) -> Result<()> {
    choose(name, Recipes::layer::<T, In, Out>())
}

fn choose(name: &str, recipes: Recipes) -> Result<()> {
    let mut registry = REGISTRY.write();
    let (own, others): (Vec<_>, Vec<_>) = registry
        .iter_mut()
        .filter(|it| it.name == name)
        .partition(|it| it.recipes.cell_type == recipes.cell_type);
    let is_free = others.iter().all(|other| !own.is_empty() && !other.is_chosen);
    ensure!(is_free, Value, "cannot register a type as `{name}`: another type has that name");

    let is_new = recipes.layer.is_some_and(|(box_type, _)| !own.iter().any(|it| it.recipes.fits(box_type)));
    own.into_iter().for_each(|entry| entry.is_chosen = true);
    registry.extend(is_new.then(|| Entry { name: name.into(), is_chosen: true, recipes }));
    Ok(())
}

/// The entries that a file may mean by `name`. Its crate only decides among several, so that a cell can move.
pub(super) fn meant<'a>(registry: &'a [Entry], name: &str, origin: Option<&str>) -> Vec<&'a Entry> {
    let mut entries: Vec<&Entry> =
        registry.iter().filter(|it| it.name == name || it.was_named(name)).collect();
    // A type whose alias a new type has taken may as well be the one that was saved.
    let is_taken = entries.iter().any(|old| {
        old.name != name && entries.iter().any(|new| new.name == name && new.origin() == old.origin())
    });
    let has_name = |it: &&Entry| it.name == name && !is_taken;
    let preferences: [&dyn Fn(&&Entry) -> bool; 3] =
        [&|it| origin.is_some() && it.origin() == origin, &has_name, &|it| it.is_chosen];
    for is_preferred in preferences {
        if entries.iter().any(is_preferred) {
            entries.retain(is_preferred);
        }
    }
    entries
}

/// One of `entries` for each type that goes into `box_type`.
pub(super) fn fitting<'a>(entries: impl IntoIterator<Item = &'a Entry>, box_type: TypeId) -> Vec<&'a Entry> {
    let mut seen = HashSet::new();
    entries.into_iter().filter(|it| it.recipes.fits(box_type) && seen.insert(it.recipes.cell_type)).collect()
}

/// The name that rebuilds `cell_type` into `box_type`, unless it is not declared. An error ends a sentence about it.
pub(super) fn name_of(
    cell_type: TypeId,
    origin: Option<&str>,
    box_type: TypeId,
) -> Result<Option<String>, &'static str> {
    let registry = REGISTRY.read();
    let mut own: Vec<_> =
        registry.iter().filter(|it| it.recipes.cell_type == cell_type && it.recipes.fits(box_type)).collect();
    // The order of declarations changes from build to build. A name that `register` gave may be unknown to a reader.
    own.sort_by_key(|entry| (entry.is_chosen, &entry.name));
    let reads_back = |entry: &&&Entry| {
        fitting(meant(&registry, &entry.name, origin), box_type)
            .iter()
            .map(|it| it.recipes.cell_type)
            .eq([cell_type])
    };
    match own.iter().find(reads_back) {
        None if !own.is_empty() => Err(
            "shares its name with another type of its crate, or with an `alias` of one; give one of them `#[cell(name = \"..\")]`",
        ),
        found => Ok(found.map(|entry| entry.name.clone())),
    }
}

/// The line that declares the type of this name for a box.
pub(super) fn declaration(type_name: &str, box_type: BoxType) -> String {
    let signature = box_type.signature.map(|types| types.map(without_paths).join(" => "));
    let signature = signature.filter(|it| it != "Tensor => Tensor").map(|it| format!(", {it}"));
    format!("register!({}{});", without_paths(type_name), signature.unwrap_or_default())
}

pub(super) fn to_paste<'a>(lines: impl IntoIterator<Item = &'a str>) -> String {
    let opening = "Paste this outside any function, in the crate that does the boxing:".to_owned();
    lines.into_iter().fold(opening, |text, line| text + "\n    " + line)
}
