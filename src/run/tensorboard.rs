//! TensorBoard's event format: protocol buffers in checksummed records.

use prost::Message;
use std::time::SystemTime;

#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
    #[prost(message, optional, tag = "7")]
    session_log: Option<SessionLog>,
}

#[derive(Message)]
struct SessionLog {
    /// 1 is a start, at which a reader forgets all that it has from that step on.
    #[prost(int32, tag = "1")]
    status: i32,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    values: Vec<Scalar>,
}

#[derive(Message)]
struct Scalar {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    value: Option<f32>,
}

fn record(event: Event) -> Vec<u8> {
    let masked = |bytes: &[u8]| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
    let data = Event { wall_time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64(), ..event }.encode_to_vec();
    let length = (data.len() as u64).to_le_bytes();
    [&length[..], &masked(&length), &data, &masked(&data)].concat()
}

/// The first records of a file that replaces all events from this `step` on.
pub(super) fn header(step: i64) -> Vec<u8> {
    let start = record(Event { step, session_log: Some(SessionLog { status: 1 }), ..Event::default() });
    [record(Event { file_version: Some("brain.Event:2".into()), ..Event::default() }), start].concat()
}

/// The record of one line of `progress.jsonl`.
pub(super) fn scalars(line: &serde_json::Value) -> Vec<u8> {
    let mut values = Vec::new();
    for (name, value) in line.as_object().into_iter().flatten().filter(|(name, _)| *name != "steps") {
        let inner = value.as_object().into_iter().flatten().map(|(signal, value)| (format!("{name}/{signal}"), value));
        let numbers = inner.chain([(name.clone(), value)]);
        values.extend(numbers.filter_map(|(tag, value)| Some(Scalar { tag, value: Some(value.as_f64()? as f32) })));
    }
    record(Event { step: line["steps"].as_i64().unwrap_or(0), summary: Some(Summary { values }), ..Event::default() })
}
