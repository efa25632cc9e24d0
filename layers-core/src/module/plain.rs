//! Any serde value as plain data that is the same in every process and every build.
//!
//! It is what ciborium makes of the value, but with hash maps and sets sorted, and with serde_json's numbers as
//! numbers. Any crate of a user's build can turn on that library's `arbitrary_precision`, which passes each number
//! through serde as a map that holds its digits.

use ciborium::Value;
use ciborium::value::Error;
use serde::ser::{self, Serialize};

/// The name of that map, and its one key.
pub(super) const JSON_NUMBER: &str = "$serde_json::private::Number";

pub(super) fn to_value<T: Serialize + ?Sized>(value: &T) -> Written {
    value.serialize(Writer)
}

/// The number that `digits` are without `arbitrary_precision`, unless that would lose some.
pub(super) fn number(digits: &str) -> Option<Value> {
    if !digits.contains(['.', 'e', 'E']) {
        return digits.parse::<u64>().map(Value::from).or(digits.parse::<i64>().map(Value::from)).ok();
    }
    let significant = digits.split(['e', 'E']).next()?.replace(['-', '.'], "").trim_matches('0').len();
    digits.parse::<f64>().ok().filter(|it| it.is_finite() && significant <= 17).map(Value::Float)
}

fn map_or_number(entries: Vec<(Value, Value)>) -> Value {
    match &entries[..] {
        [(Value::Text(key), Value::Text(digits))] if key == JSON_NUMBER => number(digits),
        _ => None,
    }
    .unwrap_or(Value::Map(entries))
}

/// Whether `Items` has another order in each process. Only its name tells that.
pub(super) fn is_hashed<Items>() -> bool {
    let name = std::any::type_name::<Items>().split('<').next().unwrap_or_default();
    name.ends_with("HashSet") || name.ends_with("HashMap")
}

/// For `#[serde(with)]` on a ciborium `Value` that is stored as JSON.
pub(super) mod in_json {
    use ciborium::Value;
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    /// `Value` itself writes an `f64` that fits an `f32` with only that type's digits, which read back as another.
    pub(in crate::module) fn serialize<S: Serializer>(
        value: &Value,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(transparent)]
        struct Exact<'a>(#[serde(serialize_with = "serialize")] &'a Value);

        match value {
            Value::Float(number) => serializer.serialize_f64(*number),
            Value::Array(items) => serializer.collect_seq(items.iter().map(Exact)),
            Value::Map(entries) => {
                serializer.collect_map(entries.iter().map(|(key, item)| (key, Exact(item))))
            }
            other => other.serialize(serializer),
        }
    }

    pub(in crate::module) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Value, D::Error> {
        super::to_value(&Value::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

/// For `#[serde(with)]` on a serde_json `Value` that is stored as CBOR.
pub(crate) mod in_cbor {
    use serde::{Deserializer, Serialize, Serializer, de, ser};

    pub(crate) fn serialize<S: Serializer>(
        json: &serde_json::Value,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        super::to_value(json).map_err(ser::Error::custom)?.serialize(serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<serde_json::Value, D::Error> {
        super::in_json::deserialize(deserializer)?.deserialized().map_err(de::Error::custom)
    }
}

struct Writer;

type Written = Result<Value, Error>;

/// The items of a list, or the keys and values of a map in turn.
struct Items {
    variant: Option<&'static str>,
    items: Vec<Value>,
}

fn open(variant: Option<&'static str>) -> Result<Items, Error> {
    Ok(Items { variant, items: Vec::new() })
}

fn in_variant(variant: Option<&str>, content: Value) -> Written {
    Ok(match variant {
        Some(name) => Value::Map(vec![(name.into(), content)]),
        None => content,
    })
}

macro_rules! as_ciborium {
    ($($method:ident $type:ty),*) => {$(
        fn $method(self, value: $type) -> Written {
            Ok(value.into())
        }
    )*};
}

impl ser::Serializer for Writer {
    type Ok = Value;
    type Error = Error;
    type SerializeSeq = Items;
    type SerializeTuple = Items;
    type SerializeTupleStruct = Items;
    type SerializeTupleVariant = Items;
    type SerializeMap = Items;
    type SerializeStruct = Items;
    type SerializeStructVariant = Items;

    as_ciborium!(
        serialize_bool bool, serialize_char char, serialize_str &str, serialize_bytes &[u8],
        serialize_i8 i8, serialize_i16 i16, serialize_i32 i32, serialize_i64 i64, serialize_i128 i128,
        serialize_u8 u8, serialize_u16 u16, serialize_u32 u32, serialize_u64 u64, serialize_u128 u128,
        serialize_f32 f32, serialize_f64 f64
    );

    fn is_human_readable(&self) -> bool {
        false
    }

    fn serialize_none(self) -> Written {
        Ok(Value::Null)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Written {
        to_value(value)
    }

    fn serialize_unit(self) -> Written {
        Ok(Value::Null)
    }

    fn serialize_unit_struct(self, _: &str) -> Written {
        Ok(Value::Null)
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Written {
        Ok(variant.into())
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Written {
        to_value(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> Written {
        in_variant(Some(variant), to_value(value)?)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Items, Error> {
        open(None)
    }

    fn serialize_tuple(self, _: usize) -> Result<Items, Error> {
        open(None)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Items, Error> {
        open(None)
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Items, Error> {
        open(Some(variant))
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Items, Error> {
        open(None)
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Items, Error> {
        open(None)
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Items, Error> {
        open(Some(variant))
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Written {
        let mut items = items.into_iter().map(|item| to_value(&item)).collect::<Result<Vec<_>, _>>()?;
        if is_hashed::<I>() {
            items.sort_by_cached_key(|item| format!("{item:?}"));
        }
        Ok(Value::Array(items))
    }

    fn collect_map<K: Serialize, V: Serialize, I: IntoIterator<Item = (K, V)>>(self, entries: I) -> Written {
        let entries = entries.into_iter().map(|(key, item)| Ok((to_value(&key)?, to_value(&item)?)));
        let mut entries = entries.collect::<Result<Vec<_>, _>>()?;
        if is_hashed::<I>() {
            entries.sort_by_cached_key(|(key, _)| format!("{key:?}"));
        }
        Ok(map_or_number(entries))
    }
}

impl Items {
    fn list(self) -> Written {
        in_variant(self.variant, Value::Array(self.items))
    }

    fn map(self) -> Written {
        let mut items = self.items.into_iter();
        in_variant(
            self.variant,
            map_or_number(std::iter::from_fn(|| items.next().zip(items.next())).collect()),
        )
    }
}

macro_rules! items {
    ($($trait:ident $end:ident: $($method:ident $($name:ident)?),+;)*) => {$(
        impl ser::$trait for Items {
            type Ok = Value;
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $($name: &str,)? value: &T) -> Result<(), Error> {
                self.items.extend([$($name.into(),)? to_value(value)?]);
                Ok(())
            })+

            fn end(self) -> Written {
                self.$end()
            }
        }
    )*};
}

items! {
    SerializeSeq list: serialize_element;
    SerializeTuple list: serialize_element;
    SerializeTupleStruct list: serialize_field;
    SerializeTupleVariant list: serialize_field;
    SerializeMap map: serialize_key, serialize_value;
    SerializeStruct map: serialize_field name;
    SerializeStructVariant map: serialize_field name;
}
