//! Printing and storing plain values: scalars, strings and any other serde type.

use std::borrow::Cow;

use ciborium::Value;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::node::Node;
use super::plain::to_value;
use super::text::to_text;

/// A value that can be printed and stored.
pub trait Arg {
    fn text(&self) -> String;

    /// The value as JSON, or as CBOR if JSON cannot hold it, as with an infinity.
    fn encode(&self) -> Result<Node, String>;
}

impl<T: Serialize + ?Sized> Arg for T {
    fn text(&self) -> String {
        to_text(self)
    }

    fn encode(&self) -> Result<Node, String> {
        encode(to_value(self).map_err(|ciborium::value::Error::Custom(why)| why)?)
    }
}

/// The value of a field marked `#[cell(arg)]`, whose serde code is the user's and may not round-trip.
pub trait UserArg: Arg {
    /// As [`encode`](Arg::encode), if the result reads back as an equal value.
    fn encode_checked(&self) -> Result<Node, String>;
}

impl<T: Serialize + DeserializeOwned> UserArg for T {
    fn encode_checked(&self) -> Result<Node, String> {
        let node = self.encode()?;
        let reread: Self = decode(&node)
            .expect("it is a plain value")
            .map_err(|why| format!("its value does not read back ({why})"))?;
        let (before, after) = (self.text(), reread.text());
        if before == after { Ok(node) } else { Err(format!("its value {before} would read back as {after}")) }
    }
}

/// `None` if the node is no plain value.
pub(super) fn decode<T: DeserializeOwned>(node: &Node) -> Option<Result<T, String>> {
    Some(
        value_of(node)?
            .and_then(|value| value.deserialized().map_err(|ciborium::value::Error::Custom(why)| why)),
    )
}

/// Apart from [`decode`], so that the parser is not compiled again for each type.
fn value_of(node: &Node) -> Option<Result<Cow<'_, Value>, String>> {
    match node {
        Node::Value(value) => Some(Ok(Cow::Borrowed(value))),
        Node::Cbor(bytes) => {
            Some(ciborium::from_reader(&bytes[..]).map(Cow::Owned).map_err(|why| why.to_string()))
        }
        _ => None,
    }
}

fn encode(value: Value) -> Result<Node, String> {
    if survives_json(&value, 0) {
        return Ok(Node::Value(value));
    }
    let mut bytes = Vec::new();
    ciborium::into_writer(&value, &mut bytes).map_err(|error| error.to_string())?;
    Ok(Node::Cbor(bytes))
}

/// JSON has no infinity or NaN, its keys are text, and its parser limits nesting.
fn survives_json(value: &Value, depth: usize) -> bool {
    match value {
        _ if depth > 64 => false,
        Value::Null | Value::Bool(_) | Value::Text(_) => true,
        Value::Integer(number) => i128::from(*number) >= i64::MIN.into(),
        Value::Float(number) => number.is_finite(),
        Value::Array(items) => items.iter().all(|item| survives_json(item, depth + 1)),
        Value::Map(entries) => {
            entries.iter().all(|(key, item)| key.is_text() && survives_json(item, depth + 1))
        }
        _ => false,
    }
}
