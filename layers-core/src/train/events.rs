//! TensorBoard's event files: `Event` protocol buffers in checksummed frames.
//!
//! Scalars take six fields of that schema, which is too little to bring in a code generator for.

use super::History;
use super::history::Record;
use crate::sorting::Order;

/// The file for all of `history`.
pub(super) fn file(history: &History) -> Vec<u8> {
    let steps = history.steps.iter().map(|record| ("step", record));
    let mut records: Vec<_> = steps.chain(history.epochs.iter().map(|record| ("epoch", record))).collect();
    // TensorBoard takes a step that goes backwards for a restart, and drops what came after it.
    records.order_by_key(|(_, record)| record.step());

    let start = records.first().map_or(0.0, |(_, record)| record.time);
    let mut bytes = frame(&[wall_time(start), nested(3, b"brain.Event:2")].concat());
    bytes.extend(records.into_iter().flat_map(|(group, record)| event(group, record)));
    bytes
}

/// What to append for one record. Its scores are tagged `group/name`.
pub(super) fn event(group: &str, record: &Record) -> Vec<u8> {
    let value = |(name, score): (&str, f64)| {
        let simple_value = [&[2 << 3 | 5][..], &(score as f32).to_le_bytes()].concat();
        nested(1, &[nested(1, format!("{group}/{name}").as_bytes()), simple_value].concat())
    };
    let summary: Vec<u8> = record.iter().flat_map(value).collect();
    frame(&[wall_time(record.time), vec![2 << 3], varint(record.step()), nested(5, &summary)].concat())
}

fn wall_time(seconds: f64) -> Vec<u8> {
    [&[1 << 3 | 1][..], &seconds.to_le_bytes()].concat()
}

/// A field that holds text or another message.
fn nested(field: u8, content: &[u8]) -> Vec<u8> {
    [&[field << 3 | 2][..], &varint(content.len() as u64), content].concat()
}

fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}

fn frame(message: &[u8]) -> Vec<u8> {
    let checksum = |bytes| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
    let length = (message.len() as u64).to_le_bytes();
    [&length[..], &checksum(&length), message, &checksum(message)].concat()
}
