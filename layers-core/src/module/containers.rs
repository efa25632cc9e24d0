//! [`Field`] for scalars, strings and the standard containers.

use std::any::{TypeId, type_name};
use std::borrow::Cow;
use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;
use std::hash::Hash;
use std::marker::PhantomData;
use std::path::PathBuf;
use std::str::FromStr;

use indexmap::IndexMap;

use super::boxes::build_boxed;
use super::copy::Copier;
use super::field::{BoxType, Field, Question, View, ViewMut};
use super::info::{CellInfo, Kind};
use super::node::NodeId;
use super::rebuild::Builder;
use super::value::UserArg;
use super::{Forward, Init, Module, Recompute};
use crate::device::DType;
use crate::error::Result;
use crate::shape::{Dim, Shape};
use crate::tensor::Tensors;

macro_rules! plain {
    ($($type:ty),* => |$node:ident, $builder:ident| $build:expr, $check:expr) => {$(
        #[diagnostic::do_not_recommend]
        impl Field for $type {
            fn field_view(&self) -> View<'_> {
                View::Value(self)
            }

            fn field_kind() -> Kind {
                Kind::Plain
            }

            fn field_copy(&self, _: &mut Copier) -> Self {
                Clone::clone(self)
            }

            fn field_build($node: NodeId, $builder: &mut Builder<'_>) -> Result<Self> {
                $build
            }

            fn field_answer(&self, question: Question<'_, '_>) {
                let check: fn(&Self) -> Result<(), String> = $check;
                if let Question::Fault(fault) = question {
                    *fault = check(self);
                }
            }
        }
    )*};
}

plain!(
    (), bool, char, u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize, f32, f64, std::num::NonZeroUsize,
    String, Box<str>, Cow<'static, str>, PathBuf, DType, Init => |node, builder| builder.value(node), |_| Ok(())
);
// A formula is written as text, which does not read back.
plain!(Dim, Shape => |node, builder| builder.value(node), |sizes| sizes.encode_checked().map(drop));
// A borrowed string can only come back from a file by being kept for good.
plain!(&'static str => |node, builder| Ok(builder.value::<String>(node)?.leak()), |_| Ok(()));

#[diagnostic::do_not_recommend]
impl<T: ?Sized + Send + Sync + 'static> Field for PhantomData<T> {
    fn field_view(&self) -> View<'_> {
        View::None
    }

    fn field_kind() -> Kind {
        Kind::State
    }

    fn field_copy(&self, _: &mut Copier) -> Self {
        Self
    }

    fn field_build(_: NodeId, _: &mut Builder<'_>) -> Result<Self> {
        Ok(Self)
    }
}

#[inline(never)]
fn wrapped(inner: Option<&mut dyn Field>) -> ViewMut<'_> {
    inner.into_iter().map(|inner| ("".into(), inner)).collect()
}

fn numbered<'a>(items: impl IntoIterator<Item = &'a mut dyn Field>) -> ViewMut<'a> {
    items.into_iter().enumerate().map(|(index, item)| (index.to_string().into(), item)).collect()
}

#[diagnostic::do_not_recommend]
impl<T: Field> Field for Option<T> {
    fn field_view(&self) -> View<'_> {
        if let Some(inner) = self { View::Some(inner) } else { View::None }
    }

    fn field_view_mut(&mut self) -> ViewMut<'_> {
        wrapped(self.as_mut().map(T::field_mut))
    }

    fn field_kind() -> Kind {
        T::field_kind()
    }

    fn field_infos() -> &'static [CellInfo] {
        T::field_infos()
    }

    fn field_copy(&self, copier: &mut Copier) -> Self {
        self.as_ref().map(|inner| inner.field_copy(copier))
    }

    fn field_build(node: NodeId, builder: &mut Builder<'_>) -> Result<Self> {
        let Some(inner) = builder.option(node)? else { return Ok(None) };
        builder.child("", inner, T::field_build).map(Some)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Field> Field for Box<T> {
    fn field_view(&self) -> View<'_> {
        View::Inner(&**self)
    }

    fn field_view_mut(&mut self) -> ViewMut<'_> {
        wrapped(Some(&mut **self))
    }

    fn field_kind() -> Kind {
        T::field_kind()
    }

    fn field_infos() -> &'static [CellInfo] {
        T::field_infos()
    }

    fn field_copy(&self, copier: &mut Copier) -> Self {
        Self::new(T::field_copy(self, copier))
    }

    fn field_build(node: NodeId, builder: &mut Builder<'_>) -> Result<Self> {
        T::field_build(node, builder).map(Self::new)
    }
}

macro_rules! boxed {
    ($([$($generics:tt)*] $object:ty, $copy:ident, $signature:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> Field for Box<$object> {
            fn field_view(&self) -> View<'_> {
                View::Boxed(&**self, BoxType { id: TypeId::of::<Self>(), signature: $signature }, (**self).module_type_name())
            }

            fn field_view_mut(&mut self) -> ViewMut<'_> {
                wrapped(Some(&mut **self))
            }

            fn field_copy(&self, copier: &mut Copier) -> Self {
                (**self).$copy(copier)
            }

            fn field_build(node: NodeId, builder: &mut Builder<'_>) -> Result<Self> {
                let box_type = BoxType { id: TypeId::of::<Self>(), signature: $signature };
                build_boxed(node, builder, box_type, |block: Self| Box::new(Recompute::new(block)))
            }
        }

        #[diagnostic::do_not_recommend]
        impl<$($generics)*> Module for Box<$object> {}
    )*};
}

boxed! {
    [] dyn Module, copy_as_module, None;
    [In: Tensors, Out: Tensors] dyn Forward<In, Out>, copy_as_forward, Some([type_name::<In>(), type_name::<Out>()]);
}

macro_rules! lists {
    ($([$($generics:tt)*] $list:ty, $length:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<T: Field, $($generics)*> Field for $list {
            fn field_view(&self) -> View<'_> {
                View::List(self.iter().map(|item| item as _).collect())
            }

            fn field_view_mut(&mut self) -> ViewMut<'_> {
                numbered(self.iter_mut().filter(|_| T::field_kind() != Kind::Plain).map(T::field_mut))
            }

            fn field_kind() -> Kind {
                T::field_kind()
            }

            fn field_infos() -> &'static [CellInfo] {
                T::field_infos()
            }

            fn field_copy(&self, copier: &mut Copier) -> Self {
                same_length(self.iter().map(|item| item.field_copy(copier)).collect())
            }

            fn field_build(node: NodeId, builder: &mut Builder<'_>) -> Result<Self> {
                let items = builder.list(node, $length)?.into_iter().enumerate();
                let items = items.map(|(index, item)| builder.child(&index.to_string(), item, T::field_build));
                items.collect::<Result<_>>().map(same_length)
            }
        }

        #[diagnostic::do_not_recommend]
        impl<T: Module, $($generics)*> Module for $list {}
    )*};
}

lists! {
    [] Vec<T>, None;
    [] VecDeque<T>, None;
    [] Box<[T]>, None;
    [const N: usize] [T; N], Some(N);
}

fn same_length<T, List: TryFrom<Vec<T>>>(items: Vec<T>) -> List {
    items.try_into().unwrap_or_else(|_| unreachable!("an array's length was checked"))
}

macro_rules! maps {
    ($($map:ident: $($bound:ident)+;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<K: Display + FromStr + Clone + Send + Sync + 'static $(+ $bound)+, T: Field> Field for $map<K, T> {
            fn field_view(&self) -> View<'_> {
                View::Map(self.iter().map(|(key, item)| (key.to_string(), item as _)).collect())
            }

            fn field_view_mut(&mut self) -> ViewMut<'_> {
                self.iter_mut().map(|(key, item)| (key.to_string().into(), item as _)).collect()
            }

            fn field_kind() -> Kind {
                T::field_kind()
            }

            fn field_infos() -> &'static [CellInfo] {
                T::field_infos()
            }

            fn field_copy(&self, copier: &mut Copier) -> Self {
                self.iter().map(|(key, item)| (key.clone(), item.field_copy(copier))).collect()
            }

            fn field_build(node: NodeId, builder: &mut Builder<'_>) -> Result<Self> {
                let entries = builder.map(node)?;
                let entry = |(key, item): (String, NodeId)| {
                    let parsed = key.parse().map_err(|_| builder.error(format_args!("the key {key:?} is not of the map's type")))?;
                    Ok((parsed, builder.child(&key, item, T::field_build)?))
                };
                entries.into_iter().map(entry).collect()
            }

            fn field_answer(&self, question: Question<'_, '_>) {
                if let Question::Fault(fault) = question
                    && let Some(key) = self.keys().find(|&key| key.to_string().parse::<K>().ok().as_ref() != Some(key))
                {
                    *fault = Err(format!("its key `{key}` does not parse back from that text"));
                }
            }
        }

        #[diagnostic::do_not_recommend]
        impl<K, T: Module> Module for $map<K, T> where Self: Field {}
    )*};
}

maps! {
    BTreeMap: Ord;
    IndexMap: Hash Eq;
}

macro_rules! tuples {
    ($(($($type:ident $index:tt),+))*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($type: Field),+> Field for ($($type,)+) {
            fn field_view(&self) -> View<'_> {
                View::Tuple(vec![$(&self.$index),+])
            }

            fn field_view_mut(&mut self) -> ViewMut<'_> {
                numbered([$(self.$index.field_mut()),+])
            }

            fn field_kind() -> Kind {
                let kinds = [$($type::field_kind()),+];
                if kinds.iter().all(|kind| *kind == kinds[0]) { kinds[0] } else { Kind::Cell }
            }

            fn field_copy(&self, copier: &mut Copier) -> Self {
                ($(self.$index.field_copy(copier),)+)
            }

            fn field_build(node: NodeId, builder: &mut Builder<'_>) -> Result<Self> {
                let items = builder.list(node, Some([$($index),+].len()))?;
                Ok(($(builder.child(stringify!($index), items[$index], $type::field_build)?,)+))
            }
        }

        #[diagnostic::do_not_recommend]
        impl<$($type: Module),+> Module for ($($type,)+) {}
    )*};
}

tuples! {
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}

#[diagnostic::do_not_recommend]
impl<T: Module> Module for Option<T> {}

#[diagnostic::do_not_recommend]
impl<T: Module> Module for Box<T> {}
