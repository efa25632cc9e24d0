//! Fields marked `#[cell(skip)]`: copying them, and telling whether a file would lose anything without them.
//!
//! Their types are the user's, so generated code asks through a [`Probe`] for what each type can do.

#![allow(missing_docs, reason = "only generated code names these items")]

use std::collections::HashMap;
use std::fmt::{self, Debug, Write};
use std::hash::{BuildHasher, Hash};
use std::ops::Deref;
use std::sync::atomic::{self, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock};

use super::Forward;
use super::copy::Copier;
use super::field::{AsField, Field, Visit};
use super::fingerprint::{fingerprint, without_draws};
use super::probe::Probe;
use super::structure::Structure;
use super::walk::weights;
use crate::error::{Error, Result, err};

/// Gives `Probe` the method `$method` at each level, for the types that fit there.
macro_rules! probes {
    ($method:ident $generics:tt $parameters:tt -> $output:ty; $($level:literal [$($bounds:tt)*] $type:ty, $value:pat => $body:expr;)*) => {$(
        probes!(@one $method $generics $parameters $output, $level [$($bounds)*] $type, $value => $body);
    )*};
    (@one $method:ident [$($generics:tt)*] ($($parameters:tt)*) $output:ty, $level:literal [$($bounds:tt)*] $type:ty, $value:pat => $body:expr) => {
        impl<$($bounds)*> Probe<$type, $level> {
            #[allow(unused_variables, clippy::ptr_arg, reason = "every level has one signature")]
            pub fn $method<$($generics)*>(&self, $value: &$type, $($parameters)*) -> $output {
                $body
            }
        }
    };
}

probes! {
    is_default [] () -> Option<bool>;
    0 [T: Default + PartialEq] T, value => Some(*value == T::default());
    1 [T] Option<T>, value => Some(value.is_none());
    1 [T] Vec<T>, value => Some(value.is_empty());
    1 [K, V, S: Default] HashMap<K, V, S>, value => Some(value.is_empty());
    1 [T] OnceLock<T>, value => Some(value.get().is_none());
    1 [T] Mutex<Option<T>>, value => Some(lock(value).is_none());
    1 [T] Mutex<Vec<T>>, value => Some(lock(value).is_empty());
    2 [T: Default + Field] T, value => Some(is_alike(value, &T::default()));
    3 [T: Default + Debug] T, value => Some(prints_as(value, &T::default()));
    4 [T: Default] T, _ => (size_of::<T>() == 0).then_some(true);
    5 [T] T, _ => None;
}

probes! {
    beginning [] () -> String;
    0 [T: Debug] T, value => beginning(value);
    1 [T] T, _ => String::new();
}

probes! {
    require_no_layer [] (name: &str) -> Result<()>;
    0 [T: Forward] T, _ => Err(skipped_layer(name));
    1 [T: Forward + ?Sized] Option<Arc<T>>, value => value.iter().try_for_each(|it| require_no_weights(&**it, name));
    1 [T: Forward + ?Sized] Vec<Arc<T>>, value => value.iter().try_for_each(|it| require_no_weights(&**it, name));
    1 [T: Forward] Mutex<T>, value => require_no_weights(&*lock(value), name);
    1 [T: Forward] RwLock<T>, value => require_no_weights(&*read(value), name);
    1 [T: Forward] Arc<Mutex<T>>, value => require_no_weights(&*lock(value), name);
    1 [T: Forward] Arc<RwLock<T>>, value => require_no_weights(&*read(value), name);
    1 [T: Forward] OnceLock<T>, value => value.get().map_or(Ok(()), |it| require_no_weights(it, name));
    2 [T: Forward + ?Sized] Arc<T>, value => require_no_weights(&**value, name);
    3 [T] T, _ => Ok(());
}

/// A layer without any, such as a `Vocabulary`, may be shared for other reasons than to be called.
fn require_no_weights(layer: &(impl Forward + ?Sized), name: &str) -> Result<()> {
    if weights(layer.as_field()).is_empty() { Ok(()) } else { Err(skipped_layer(name)) }
}

fn skipped_layer(name: &str) -> Error {
    err!(
        Value,
        "`{name}` is a layer, but has `#[cell(skip)]`, so `chain` would not call it; to keep it from training, remove \
         `skip` and `freeze` it, with a `share` in the place of an `Arc`, or else write `forward` by hand"
    )
}

probes! {
    contents [] (visit: Visit<'_>) -> ();
    0 [T: Field] T, value => visit(value);
    1 [T: Field] Mutex<T>, value => visit(&*lock(value));
    1 [T: Field] RwLock<T>, value => visit(&*read(value));
    1 [T: Field] Arc<Mutex<T>>, value => visit(&*lock(value));
    1 [T: Field] Arc<RwLock<T>>, value => visit(&*read(value));
    1 [T: Field] OnceLock<T>, value => value.get().into_iter().for_each(|it| visit(it));
    1 [T: Field] Option<Arc<T>>, value => value.iter().for_each(|it| visit(&**it));
    1 [T: Field] Vec<Arc<T>>, value => value.iter().for_each(|it| visit(&**it));
    1 [K, T: Field, S] HashMap<K, T, S>, value => value.values().for_each(|it| visit(it));
    2 [T: AsField + ?Sized] Arc<T>, value => visit(value.deref().as_field());
    3 [T] T, _ => ();
}

/// Gives `Probe` the method `copy_skipped`, for the types that can be copied at each level.
macro_rules! copies {
    ($copier:ident; $($level:literal $bounds:tt $type:ty, $value:pat => $body:expr;)*) => {$(
        probes!(@one copy_skipped [R] ($copier: &mut Copier, _: R) $type, $level $bounds $type, $value => $body);
    )*};
    ($($atomic:ident),*) => {$(
        copies!(copier; 2 [] atomic::$atomic, value => value.load(Ordering::SeqCst).into(););
    )*};
}

copies! {
    copier;
    0 [T: Clone] T, value => value.clone();
    1 [T: Field] T, value => value.field_copy(copier);
    2 [T: Clone] Mutex<T>, value => lock(value).clone().into();
    2 [T: Clone] RwLock<T>, value => read(value).clone().into();
    3 [T: Field] Mutex<T>, value => lock(value).field_copy(copier).into();
    3 [T: Field] RwLock<T>, value => read(value).field_copy(copier).into();
    3 [T: Field] OnceLock<T>, value => value.get().map_or_else(OnceLock::new, |it| it.field_copy(copier).into());
    3 [K: Clone + Eq + Hash, T: Field, S: BuildHasher + Default] HashMap<K, T, S>, value =>
        value.iter().map(|(key, it)| (key.clone(), it.field_copy(copier))).collect();
}
copies!(AtomicBool, AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicUsize);
copies!(AtomicI8, AtomicI16, AtomicI32, AtomicI64, AtomicIsize);

impl<T> Probe<T, 4> {
    pub fn copy_skipped<R>(&self, _: &T, _: &mut Copier, otherwise: R) -> T
    where
        R: Skippable<T>,
    {
        otherwise.fresh()
    }
}

/// The default that a field's attribute states.
pub struct Stated<T>(pub fn() -> T);

/// A field whose attribute states no default.
pub struct Unstated<'a> {
    pub cell: &'static str,
    pub field: &'static str,
    pub is_default: &'a dyn Fn() -> Option<bool>,
}

/// What a copy of a cell gets for a value that cannot be copied.
#[diagnostic::on_unimplemented(
    message = "a skipped field needs `Clone` or `Default`, and `{T}` has neither",
    label = "`share` and `duplicate` could not copy this",
    note = "put it in an `Arc`, or give it a value with `#[cell(skip, default = ..)]`"
)]
pub trait Skippable<T> {
    fn fresh(self) -> T;
}

#[diagnostic::do_not_recommend]
impl<T> Skippable<T> for Stated<T> {
    fn fresh(self) -> T {
        self.0()
    }
}

#[diagnostic::do_not_recommend]
impl<T: Default> Skippable<T> for Unstated<'_> {
    /// `share` and `duplicate` return no `Result`, and the mend is in the program's source.
    fn fresh(self) -> T {
        let Self { cell, field, is_default } = self;
        assert!(
            without_draws(is_default) != Some(false),
            "a copy of `{cell}` would reset its skipped field `{field}`, whose type has no `Clone`; give it one, \
             put it in an `Arc`, or write `#[cell(skip, default)]` if it may be lost"
        );
        T::default()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> impl Deref<Target = T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn read<T>(lock: &RwLock<T>) -> impl Deref<Target = T> {
    lock.read().unwrap_or_else(PoisonError::into_inner)
}

/// A fingerprint leaves out the values of weights and of skipped fields, so there must be none to lose.
fn is_alike(value: &dyn Field, default: &dyn Field) -> bool {
    weights(value).is_empty() && Structure::of(value).is_ok() && fingerprint(value) == fingerprint(default)
}

/// Stops at the first difference, since a cache may be large.
fn prints_as(value: &dyn Debug, default: &dyn Debug) -> bool {
    struct Expected<'a>(&'a str);
    impl Write for Expected<'_> {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0 = self.0.strip_prefix(text).ok_or(fmt::Error)?;
            Ok(())
        }
    }
    let default = format!("{default:?}");
    let mut rest = Expected(&default);
    write!(rest, "{value:?}").is_ok() && rest.0.is_empty()
}

fn beginning(value: &dyn Debug) -> String {
    struct Bounded(String);
    impl Write for Bounded {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0 += text;
            if self.0.len() < 4096 { Ok(()) } else { Err(fmt::Error) }
        }
    }
    let mut text = Bounded(String::new());
    _ = write!(text, "{value:?}");
    text.0
}
