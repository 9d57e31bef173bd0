//! Cuts messages into frames, and joins them again.

use crate::Frame;
use bytes::Bytes;
use fitgrad_common::{Result, fail};

/// The most bytes in a frame.
pub const FRAME_BYTES: usize = 1 << 20;
/// The most bytes in a message.
pub const MESSAGE_BYTES: usize = 1 << 30;

/// The frames of an encoded message.
pub fn split(message: Bytes) -> impl Iterator<Item = Frame> {
    (0..message.len().max(1)).step_by(FRAME_BYTES).map(move |start| {
        let end = message.len().min(start + FRAME_BYTES);
        Frame { part: message.slice(start..end), last: end == message.len() }
    })
}

/// Joins the frames of one connection.
#[derive(Default)]
pub struct Joiner(Vec<u8>);

impl Joiner {
    /// Takes a frame, and returns the message if it is now whole.
    pub fn push(&mut self, frame: Frame) -> Result<Option<Bytes>> {
        if frame.last && self.0.is_empty() {
            return Ok(Some(frame.part));
        }
        if self.0.len() + frame.part.len() > MESSAGE_BYTES {
            fail!("a message is over the limit of {MESSAGE_BYTES} bytes");
        }
        self.0.extend_from_slice(&frame.part);
        Ok(frame.last.then(|| std::mem::take(&mut self.0).into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_of_any_size_arrive_whole() {
        let mut joiner = Joiner::default();
        for size in [0, 5, FRAME_BYTES, 5 * FRAME_BYTES + 1] {
            let message: Bytes = (0..size).map(|i| (i % 251) as u8).collect();
            let joined: Vec<Bytes> = split(message.clone()).filter_map(|frame| joiner.push(frame).unwrap()).collect();
            assert!(joined == [message]);
        }
    }
}
