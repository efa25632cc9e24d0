//! TensorBoard's event files: `Event` protocol buffers in checksummed frames.

use prost::Message;

use super::History;
use super::history::Record;
use crate::sorting::Order;

/// The fields of TensorBoard's schema that scalars need.
#[derive(Message)]
struct Event {
    #[prost(double, required, tag = "1")]
    wall_time: f64,
    #[prost(uint64, optional, tag = "2")]
    step: Option<u64>,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    values: Vec<Value>,
}

#[derive(Message)]
struct Value {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, required, tag = "2")]
    simple_value: f32,
}

/// The file for all of `history`.
pub(super) fn file(history: &History) -> Vec<u8> {
    let steps = history.steps.iter().map(|record| ("step", record));
    let mut records: Vec<_> = steps.chain(history.epochs.iter().map(|record| ("epoch", record))).collect();
    // TensorBoard takes a step that goes backwards for a restart, and drops what came after it.
    records.order_by_key(|(_, record)| record.step());

    let wall_time = records.first().map_or(0.0, |(_, record)| record.time);
    let mut bytes =
        frame(&Event { wall_time, file_version: Some("brain.Event:2".into()), ..Event::default() });
    bytes.extend(records.into_iter().flat_map(|(group, record)| event(group, record)));
    bytes
}

/// What to append for one record. Its scores are tagged `group/name`.
pub(super) fn event(group: &str, record: &Record) -> Vec<u8> {
    let value =
        |(name, score): (&str, f64)| Value { tag: format!("{group}/{name}"), simple_value: score as f32 };
    let summary = Some(Summary { values: record.iter().map(value).collect() });
    frame(&Event { wall_time: record.time, step: Some(record.step()), file_version: None, summary })
}

fn frame(event: &Event) -> Vec<u8> {
    let checksum = |bytes| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
    let message = event.encode_to_vec();
    let length = (message.len() as u64).to_le_bytes();
    [&length[..], &checksum(&length), &message, &checksum(&message)].concat()
}
