//! Reads any serde value from the text that [`to_text`](super::text::to_text) wrote, or that someone typed.

use std::fmt::{self, Display};

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Visitor};

use super::syntax::{Argument, Call, Form, Mistake, Parsed, Syntax, mistake};
use crate::error::did_you_mean;

/// The name of a newtype struct that asks for a value's own text.
pub(super) const SOURCE: &str = "$layers::text";

/// `syntax` is a part of `text`.
pub(super) fn read<T: DeserializeOwned>(syntax: &Syntax, text: &str) -> Parsed<T> {
    Reader { syntax, text }.give(std::marker::PhantomData)
}

/// The end of a message about an unknown `name`: the nearest of `known`, or else all of them.
pub(super) fn choices(name: &str, known: &[&str]) -> String {
    match did_you_mean(name, known.iter().copied()) {
        hint if !hint.is_empty() => hint,
        _ if known.is_empty() => "; it has none".into(),
        _ => format!("; it has `{}`", known.join("`, `")),
    }
}

impl Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Mistake {}

impl de::Error for Mistake {
    fn custom<T: Display>(message: T) -> Self {
        Self { at: None, message: message.to_string() }
    }

    fn unknown_variant(name: &str, known: &'static [&'static str]) -> Self {
        Self::custom(format_args!("this type has no variant `{name:.80}`{}", choices(name, known)))
    }

    fn missing_field(name: &'static str) -> Self {
        Self::custom(format_args!("this needs the argument `{name}`"))
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    syntax: &'a Syntax,
    text: &'a str,
}

impl<'a> Reader<'a> {
    fn give<'de, S: DeserializeSeed<'de>>(self, seed: S) -> Parsed<S::Value> {
        seed.deserialize(self).map_err(|it| Mistake { at: it.at.or(Some(self.syntax.at.start)), ..it })
    }

    fn call(self, name: &str) -> Parsed<&'a Call> {
        match &self.syntax.form {
            Form::Call(call) if call.name == name && call.setters.is_empty() => Ok(call),
            _ => self.syntax.is_not(format_args!("`{name}(..)`")),
        }
    }

    fn items(self, items: impl IntoIterator<Item = &'a Syntax>) -> Items<'a> {
        Items { items: Vec::from_iter(items).into_iter(), text: self.text }
    }

    fn positional(self, call: &'a Call) -> Parsed<Items<'a>> {
        match call.arguments.iter().find(|argument| argument.name.is_some()) {
            Some(named) => mistake(named.at, format_args!("the arguments of `{}` have no names", call.name)),
            None => Ok(self.items(call.arguments.iter().map(|argument| &argument.value))),
        }
    }

    /// The keys and values of a struct, in turn. Serde itself would pass over a misspelt one.
    fn fields(call: &Call, known: Option<&[&str]>) -> Parsed<Vec<Syntax>> {
        let mut fields = Vec::new();
        for Argument { at, name, value } in &call.arguments {
            let Some(name) = name else { return mistake(*at, "this argument needs its name: `name=value`") };
            if let Some(known) = known.filter(|known| !known.contains(&name.as_str())) {
                let hint = choices(name, known);
                return mistake(*at, format_args!("`{}` has no argument `{name:.80}`{hint}", call.name));
            }
            fields.extend([Syntax { at: *at..*at, form: Form::Text(name.as_str().into()) }, value.clone()]);
        }
        Ok(fields)
    }

    fn number<T: std::str::FromStr>(self, expected: &str) -> Parsed<T> {
        let digits = if let Form::Number(digits) = &self.syntax.form { Some(&**digits) } else { None };
        digits
            .or(self.syntax.word())
            .and_then(|it| it.parse().ok())
            .map_or_else(|| self.syntax.is_not(expected), Ok)
    }
}

macro_rules! numbers {
    ($($expected:literal: $($method:ident $visit:ident)+;)*) => {$($(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Parsed<V::Value> {
            visitor.$visit(self.number($expected)?)
        }
    )+)*};
}

impl<'de> Deserializer<'de> for Reader<'_> {
    type Error = Mistake;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Parsed<V::Value> {
        match (&self.syntax.form, self.syntax.word()) {
            (Form::Number(digits), _) => match (digits.parse(), digits.parse()) {
                (Ok(number), _) => visitor.visit_u64(number),
                (_, Ok(number)) => visitor.visit_i64(number),
                _ => self.deserialize_f64(visitor),
            },
            (Form::Text(text), _) => visitor.visit_str(text),
            (Form::List(items), _) => self.items(&**items).visit(visitor),
            (Form::Map(entries), _) => {
                visitor.visit_map(self.items(entries.iter().flat_map(|(a, b)| [a, b])))
            }
            (_, Some("true" | "True" | "false" | "False")) => self.deserialize_bool(visitor),
            (_, Some("inf" | "NaN")) => self.deserialize_f64(visitor),
            (_, Some("None")) => visitor.visit_unit(),
            (_, Some(word)) => visitor.visit_str(word),
            (Form::Call(call), _) => visitor.visit_map(self.items(&Self::fields(call, None)?)),
            _ => self.syntax.is_not(&visitor as &dyn de::Expected),
        }
    }

    numbers! {
        "a whole number of 0 or more": deserialize_u8 visit_u64 deserialize_u16 visit_u64 deserialize_u32 visit_u64
            deserialize_u64 visit_u64 deserialize_u128 visit_u128;
        "a whole number": deserialize_i8 visit_i64 deserialize_i16 visit_i64 deserialize_i32 visit_i64
            deserialize_i64 visit_i64 deserialize_i128 visit_i128;
        "a number": deserialize_f32 visit_f32 deserialize_f64 visit_f64;
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Parsed<V::Value> {
        match self.syntax.word() {
            Some("true" | "True") => visitor.visit_bool(true),
            Some("false" | "False") => visitor.visit_bool(false),
            _ => self.syntax.is_not("`true` or `false`"),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Parsed<V::Value> {
        match &self.syntax.form {
            Form::Text(text) => visitor.visit_str(text),
            _ => self.syntax.is_not("a string in quotes"),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Parsed<V::Value> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Parsed<V::Value> {
        match self.syntax.option()? {
            Some(syntax) => visitor.visit_some(Self { syntax, ..self }),
            None => visitor.visit_none(),
        }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Parsed<V::Value> {
        match &self.syntax.form {
            Form::List(items) if items.is_empty() => visitor.visit_unit(),
            _ => self.syntax.is_not("`()`"),
        }
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, name: &str, visitor: V) -> Parsed<V::Value> {
        Self::fields(self.call(name)?, Some(&[])).and_then(|_| visitor.visit_unit())
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &str, visitor: V) -> Parsed<V::Value> {
        match &self.syntax.form {
            Form::Call(_) | Form::List(_) if name == SOURCE => visitor
                .visit_str(&self.text[self.syntax.inside("Some", "").unwrap_or(self.syntax).at.clone()]),
            _ => visitor.visit_newtype_struct(Self {
                syntax: self.syntax.inside(name, "").unwrap_or(self.syntax),
                ..self
            }),
        }
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(self, name: &str, _: usize, visitor: V) -> Parsed<V::Value> {
        self.positional(self.call(name)?)?.visit(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, name: &str, known: &[&str], visitor: V) -> Parsed<V::Value> {
        visitor.visit_map(self.items(&Self::fields(self.call(name)?, Some(known))?))
    }

    fn deserialize_enum<V: Visitor<'de>>(self, name: &str, known: &[&str], visitor: V) -> Parsed<V::Value> {
        match &self.syntax.form {
            Form::Text(variant) => visitor.visit_enum(StrDeserializer::new(variant)),
            Form::Call(call) if call.setters.is_empty() => match &call.more[..] {
                [] => visitor.visit_enum(Variant(self, call, &call.name)),
                [variant] if call.name == name => visitor.visit_enum(Variant(self, call, variant)),
                _ => self.syntax.is_not(format_args!("a `{name}`")),
            },
            _ => self.syntax.is_not(format_args!("one of `{}`", known.join("`, `"))),
        }
    }

    serde::forward_to_deserialize_any!(char bytes byte_buf seq tuple map identifier ignored_any);
}

/// The items of a list, or the keys and values of a map in turn.
struct Items<'a> {
    items: std::vec::IntoIter<&'a Syntax>,
    text: &'a str,
}

impl Items<'_> {
    fn visit<'de, V: Visitor<'de>>(mut self, visitor: V) -> Parsed<V::Value> {
        let value = visitor.visit_seq(&mut self)?;
        self.items.next().map_or(Ok(value), |extra| mistake(extra.at.start, "this is one item too many"))
    }

    fn next<'de, S: DeserializeSeed<'de>>(&mut self, seed: S) -> Parsed<Option<S::Value>> {
        self.items.next().map(|syntax| Reader { syntax, text: self.text }.give(seed)).transpose()
    }
}

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Mistake;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Parsed<Option<S::Value>> {
        self.next(seed)
    }
}

impl<'de> de::MapAccess<'de> for Items<'_> {
    type Error = Mistake;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Parsed<Option<S::Value>> {
        self.next(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Parsed<S::Value> {
        self.next(seed)?.ok_or_else(|| de::Error::custom("a key has no value"))
    }
}

/// With its name.
struct Variant<'a>(Reader<'a>, &'a Call, &'a str);

impl<'de> de::EnumAccess<'de> for Variant<'_> {
    type Error = Mistake;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Parsed<(S::Value, Self)> {
        Ok((seed.deserialize(StrDeserializer::<Mistake>::new(self.2))?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_> {
    type Error = Mistake;

    fn unit_variant(self) -> Parsed<()> {
        Reader::fields(self.1, Some(&[])).map(drop)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Parsed<S::Value> {
        match self.0.positional(self.1)?.items.as_slice() {
            [syntax] => Reader { syntax, ..self.0 }.give(seed),
            _ => mistake(self.1.at, format_args!("`{}` takes one value", self.2)),
        }
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Parsed<V::Value> {
        self.0.positional(self.1)?.visit(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, known: &[&str], visitor: V) -> Parsed<V::Value> {
        visitor.visit_map(self.0.items(&Reader::fields(self.1, Some(known))?))
    }
}
