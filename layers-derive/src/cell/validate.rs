//! The rules across options and fields, one function each.

use std::collections::{HashMap, HashSet};

use super::model::{Cell, Derived, Field, Named, Role, Variant};
use crate::attribute::Setting;
use crate::errors::{Errors, suggestion};

pub(super) fn validate(cell: &Cell<'_>, errors: &mut Errors) {
    no_lifetimes(cell, errors);
    name_is_usable(cell, errors);
    delegation_has_one_target(cell, errors);
    residual_has_a_layer(cell, errors);
    variants_are_distinct(cell, errors);
    let variants = cell.variants.iter().filter_map(Variant::name);
    old_names_are_free(variants, cell.variants.iter().flat_map(|it| &it.aliases), errors);
    for variant in &cell.variants {
        attrs_name_recorded_fields(variant, errors);
        renames_are_paths(variant, errors);
        names_are_distinct(variant, errors);
        let fields = variant.fields.iter().filter(|field| field.role != Role::Skip).map(Field::name);
        old_names_are_free(
            fields,
            variant.fields.iter().flat_map(|it| &it.aliases).chain(&variant.removed),
            errors,
        );
    }
}

/// Refuses options on one field that contradict each other.
pub(super) fn field_options(settings: &[Setting], errors: &mut Errors) {
    const CONFLICTS: [(&str, &str, &str); 6] = [
        ("skip", "alias", "a skipped field is in no file: name it in `removed` on the type"),
        ("skip", "arg", "a skipped field is not recorded"),
        ("skip", "rename", "a skipped field has no path"),
        ("skip", "flatten", "a skipped field has no path"),
        ("arg", "flatten", "an argument has no parts with paths"),
        ("flatten", "rename", "a flattened field's name is in no path"),
    ];
    let position = |name| settings.iter().position(|setting| setting.name == name);
    for (a, b, why) in CONFLICTS {
        if let Some((first, second)) = position(a).zip(position(b)) {
            errors.at(
                &settings[first.max(second)].name,
                format_args!("`{a}` and `{b}` do not go together, since {why}; keep one"),
            );
        }
    }
}

fn no_lifetimes(cell: &Cell<'_>, errors: &mut Errors) {
    if let Some(lifetime) = cell.generics.lifetimes().next() {
        errors.at(lifetime, "a cell cannot borrow, since a checkpoint must be able to rebuild it; own the data, and use `share()` for another cell's weights");
    }
}

fn name_is_usable(cell: &Cell<'_>, errors: &mut Errors) {
    if cell.literal_name().is_some_and(|name| name.is_empty() || name.contains(['(', ')', '.'])) {
        errors.at(&cell.name, "a cell's name cannot be empty, or contain a dot or a parenthesis");
    }
}

fn delegation_has_one_target(cell: &Cell<'_>, errors: &mut Errors) {
    let Some((Derived::Delegate, option)) = &cell.forward else { return };
    if !cell.is_enum {
        return errors.at(option, "`delegate` is for enums; on a struct, use `chain`");
    }
    for variant in &cell.variants {
        let count = variant.fields.iter().filter(|field| field.role == Role::Plain).count();
        if count != 1 {
            errors.at(variant.ident, format_args!(
                "`delegate` needs exactly one layer in each variant, and this has {count}; `chain` calls any number in turn"
            ));
        }
    }
}

fn residual_has_a_layer(cell: &Cell<'_>, errors: &mut Errors) {
    let Some((Derived::Residual, option)) = &cell.forward else { return };
    for variant in
        cell.variants.iter().filter(|variant| variant.fields.iter().all(|field| field.role != Role::Plain))
    {
        errors.at(
            variant.ident.unwrap_or(option),
            "`residual` needs a layer here, or it would only double its input",
        );
    }
}

fn variants_are_distinct(cell: &Cell<'_>, errors: &mut Errors) {
    for rename in cell.variants.iter().filter_map(|variant| variant.rename.as_ref()) {
        if cell.variants.iter().filter(|variant| variant.name() == Some(rename.value())).count() > 1 {
            errors.at(rename, "another variant has this name; choose another");
        }
    }
}

fn attrs_name_recorded_fields(variant: &Variant<'_>, errors: &mut Errors) {
    let (known, mut seen): (Vec<String>, _) =
        (variant.fields.iter().map(Field::ident).collect(), HashSet::new());
    for named in variant.attrs.iter().flatten() {
        let name = &named.text;
        let message = match known.iter().position(|it| it == name).map(|index| &variant.fields[index]) {
            None if name.contains(',') => {
                format!("a string names one field; for several, write `attrs({name})`")
            }
            None => format!("there is no field `{name}`; {}", suggestion(name, &known)),
            Some(field) if field.role == Role::Skip => {
                format!("`{name}` is skipped, so it cannot be recorded; mark it `#[cell(arg)]` instead")
            }
            Some(_) if !seen.insert(name) => format!("`{name}` is listed twice; remove one"),
            Some(_) => continue,
        };
        errors.at(&named.tokens, message);
    }
}

fn renames_are_paths(variant: &Variant<'_>, errors: &mut Errors) {
    for rename in variant.fields.iter().filter_map(|field| field.rename.as_ref()) {
        if rename.value().split('.').any(str::is_empty) {
            errors.at(rename, "a name cannot be empty or have an empty part; to leave the field's name out of paths, use `flatten`");
        }
    }
}

fn old_names_are_free<'a>(
    present: impl Iterator<Item = String>,
    old: impl Iterator<Item = &'a Named>,
    errors: &mut Errors,
) {
    let mut taken: HashSet<String> = present.collect();
    for Named { text, tokens } in old.filter(|it| !taken.insert(it.text.clone())) {
        errors.at(tokens, format_args!("`{text}` has a meaning already, so a file that has it could mean either; give the new one another name, with `rename` if need be"));
    }
}

fn names_are_distinct(variant: &Variant<'_>, errors: &mut Errors) {
    let mut seen: HashMap<String, &Field<'_>> = HashMap::new();
    for field in variant.fields.iter().filter(|field| field.role != Role::Skip) {
        if let Some(earlier) = seen.insert(field.name(), field)
            && let Some(rename) = field.rename.as_ref().or(earlier.rename.as_ref())
        {
            errors.at(
                rename,
                format_args!(
                    "the fields `{}` and `{}` would both be named `{}`; choose another name",
                    earlier.ident(),
                    field.ident(),
                    field.name()
                ),
            );
        }
    }
}
