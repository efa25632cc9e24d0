//! Looking into the types that a user wrote.

use proc_macro2::{TokenStream, TokenTree};
use quote::quote;
use syn::visit::{self, Visit};
use syn::{GenericArgument, Path, PathArguments, Type};

/// Without parentheses, or the invisible ones around an argument of a `macro_rules!`.
pub(crate) fn bare(ty: &Type) -> &Type {
    match ty {
        Type::Paren(inner) => bare(&inner.elem),
        Type::Group(inner) => bare(&inner.elem),
        _ => ty,
    }
}

/// The `T` of a path that ends in `name<T>`.
pub(crate) fn first_argument<'a>(path: &'a Path, name: &str) -> Option<&'a GenericArgument> {
    let last = path.segments.last().filter(|last| last.ident == name)?;
    let PathArguments::AngleBracketed(generics) = &last.arguments else { return None };
    generics.args.first()
}

/// The `T` of `wrapper<T>`.
pub(crate) fn content<'a>(ty: &'a Type, wrapper: &str) -> Option<&'a Type> {
    let Type::Path(path) = bare(ty) else { return None };
    if let GenericArgument::Type(content) = first_argument(&path.path, wrapper)? {
        Some(content)
    } else {
        None
    }
}

/// Whether it has no `impl`, and so can annotate a closure.
pub(crate) fn is_nameable(ty: TokenStream) -> bool {
    ty.into_iter().all(|token| match token {
        TokenTree::Ident(word) => word != "impl",
        TokenTree::Group(group) => is_nameable(group.stream()),
        _ => true,
    })
}

/// Statements that tell the library of the `new` of each generic cell in `ty`. Here its parameters are named, so
/// bounds hold that its own derive could not assume.
pub(crate) fn noted_steps(ty: &Type, private: &TokenStream) -> TokenStream {
    struct Generics<'a>(Vec<&'a syn::TypePath>);
    impl<'a> Visit<'a> for Generics<'a> {
        fn visit_type_path(&mut self, ty: &'a syn::TypePath) {
            const CONTAINERS: [&str; 7] =
                ["Option", "Box", "Vec", "VecDeque", "BTreeMap", "IndexMap", "Recompute"];
            match ty.path.segments.last() {
                Some(last)
                    if ty.qself.is_some() || last.ident == "PhantomData" || last.arguments.is_none() =>
                {
                    return;
                }
                Some(last) if !CONTAINERS.iter().any(|name| last.ident == name) => self.0.push(ty),
                _ => {}
            }
            visit::visit_type_path(self, ty);
        }
    }
    let mut generics = Generics(Vec::new());
    generics.visit_type(ty);
    let generics = generics.0;
    quote!(#({
        #[allow(unused_imports)]
        use #private::NoSteps as _;
        #private::note_steps(<#generics>::__CELL_STEPS);
    })*)
}
