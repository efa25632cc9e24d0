//! Writes any serde value as `cell_init_args` shows it: `Config(width=8, name="a", sizes=[1, 2])`.

use ciborium::Value;
use serde::ser::{self, Serialize};

use super::plain::{JSON_NUMBER, is_hashed, number};
use crate::sorting::Order;

pub(crate) fn to_text<T: Serialize + ?Sized>(value: &T) -> String {
    value.serialize(Writer).unwrap_or_else(|error| format!("<{error}>"))
}

/// The text of a `Some`, which is its content's unless that would pass for `None`.
pub(super) fn some(content: String) -> String {
    let is_none = content.trim_start_matches("Some(").trim_end_matches(')') == "None";
    if is_none { format!("Some({content})") } else { content }
}

struct Writer;

/// Serde's own error that holds just a message.
type Failure = serde::de::value::Error;
type Written = Result<String, Failure>;

/// The items between a pair of brackets.
struct Items {
    open: String,
    items: Vec<String>,
    close: char,
}

fn open(open: impl Into<String>, close: char) -> Result<Items, Failure> {
    Ok(Items { open: open.into(), items: Vec::new(), close })
}

macro_rules! as_debug {
    ($($method:ident $type:ty),*) => {$(
        fn $method(self, value: $type) -> Written {
            Ok(format!("{value:?}"))
        }
    )*};
}

impl ser::Serializer for Writer {
    type Ok = String;
    type Error = Failure;
    type SerializeSeq = Items;
    type SerializeTuple = Items;
    type SerializeTupleStruct = Items;
    type SerializeTupleVariant = Items;
    type SerializeMap = Items;
    type SerializeStruct = Items;
    type SerializeStructVariant = Items;

    // `Debug` quotes and escapes text, and gives the shortest float that reads back exactly.
    as_debug!(
        serialize_bool bool, serialize_char char, serialize_str &str, serialize_bytes &[u8],
        serialize_i8 i8, serialize_i16 i16, serialize_i32 i32, serialize_i64 i64, serialize_i128 i128,
        serialize_u8 u8, serialize_u16 u16, serialize_u32 u32, serialize_u64 u64, serialize_u128 u128,
        serialize_f32 f32, serialize_f64 f64
    );

    fn serialize_none(self) -> Written {
        Ok("None".into())
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Written {
        value.serialize(self).map(some)
    }

    fn serialize_unit(self) -> Written {
        Ok("()".into())
    }

    fn serialize_unit_struct(self, name: &str) -> Written {
        Ok(name.into())
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Written {
        Ok(variant.into())
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &str, value: &T) -> Written {
        Ok(format!("{name}({})", value.serialize(self)?))
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> Written {
        Ok(format!("{variant}({})", value.serialize(self)?))
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Items, Failure> {
        open("[", ']')
    }

    /// Sorts a `HashSet`, which has another order in each process.
    fn collect_seq<I>(self, items: I) -> Written
    where
        I: IntoIterator,
        I::Item: Serialize,
    {
        let mut list = open("[", ']')?;
        list.items = items.into_iter().map(|item| item.serialize(Writer)).collect::<Result<_, _>>()?;
        if is_hashed::<I>() {
            list.items.order();
        }
        list.finish()
    }

    fn serialize_tuple(self, _: usize) -> Result<Items, Failure> {
        open("(", ')')
    }

    fn serialize_tuple_struct(self, name: &str, _: usize) -> Result<Items, Failure> {
        open(format!("{name}("), ')')
    }

    fn serialize_tuple_variant(self, _: &str, _: u32, variant: &str, _: usize) -> Result<Items, Failure> {
        open(format!("{variant}("), ')')
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Items, Failure> {
        open("{", '}')
    }

    fn serialize_struct(self, name: &str, _: usize) -> Result<Items, Failure> {
        open(format!("{name}("), ')')
    }

    fn serialize_struct_variant(self, _: &str, _: u32, variant: &str, _: usize) -> Result<Items, Failure> {
        open(format!("{variant}("), ')')
    }
}

impl Items {
    fn finish(self) -> Written {
        Ok(self
            .json_number()
            .unwrap_or_else(|| format!("{}{}{}", self.open, self.items.join(", "), self.close)))
    }

    /// The text that a number of serde_json has without its `arbitrary_precision`, if this is one.
    fn json_number(&self) -> Option<String> {
        let digits = self.items.first()?.strip_prefix(JSON_NUMBER)?.trim_matches(['=', '"']);
        match number(digits)? {
            Value::Float(number) => Some(to_text(&number)),
            integer => Some(to_text(&integer)),
        }
    }
}

macro_rules! items {
    ($($trait:ident $method:ident $($name:ident)?;)*) => {$(
        impl ser::$trait for Items {
            type Ok = String;
            type Error = Failure;

            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &str,)? value: &T) -> Result<(), Failure> {
                self.items.push([$($name, "=",)? value.serialize(Writer)?.as_str()].concat());
                Ok(())
            }

            fn end(self) -> Written {
                self.finish()
            }
        }
    )*};
}

items! {
    SerializeSeq serialize_element;
    SerializeTuple serialize_element;
    SerializeTupleStruct serialize_field;
    SerializeTupleVariant serialize_field;
    SerializeStruct serialize_field name;
    SerializeStructVariant serialize_field name;
}

impl ser::SerializeMap for Items {
    type Ok = String;
    type Error = Failure;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Failure> {
        self.items.push(key.serialize(Writer)? + ": ");
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Failure> {
        let entry = self.items.pop().unwrap_or_default() + &value.serialize(Writer)?;
        self.items.push(entry);
        Ok(())
    }

    /// Sorted, since a `HashMap` has another order in each process.
    fn end(mut self) -> Written {
        self.items.order();
        self.finish()
    }
}
