//! Output that the viewer has not acknowledged, in the order in which it appeared.

use std::collections::VecDeque;

/// One of a program's two output streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// Consecutive bytes of one stream. A message holds at most one segment.
#[derive(Clone, Copy)]
struct Segment {
    stream: Stream,
    length: u16,
}

/// The kept output of both streams. Offsets count them together, from the execution's start.
///
/// All bytes lie in one ring buffer, so that many small writes cost no more memory than one large one.
#[derive(Default)]
pub struct OutputBuffer {
    bytes: VecDeque<u8>,
    /// The offset of the first of `bytes`.
    acknowledged: u64,
    sent: u64,
    sent_segments: VecDeque<Segment>,
    unsent_segments: VecDeque<Segment>,
}

impl OutputBuffer {
    /// An empty buffer whose first byte will have this offset.
    pub fn at(offset: u64) -> Self {
        Self { acknowledged: offset, sent: offset, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn sent(&self) -> u64 {
        self.sent
    }

    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    /// Bytes that are sent and not acknowledged.
    pub fn in_flight(&self) -> usize {
        (self.sent - self.acknowledged) as usize
    }

    /// Bytes that are not sent yet.
    pub fn unsent(&self) -> usize {
        self.bytes.len() - self.in_flight()
    }

    pub fn push(&mut self, stream: Stream, bytes: &[u8]) {
        self.bytes.extend(bytes);
        extend(&mut self.unsent_segments, stream, bytes.len());
    }

    /// Marks up to `max` bytes as sent, and returns them in two consecutive parts.
    pub fn send(&mut self, max: usize) -> Option<(Stream, [&[u8]; 2])> {
        let start = self.in_flight();
        let Segment { stream, length } = take(&mut self.unsent_segments, max)?;
        extend(&mut self.sent_segments, stream, length.into());
        self.sent += u64::from(length);
        let end = start + usize::from(length);
        let (front, back) = self.bytes.as_slices();
        let wrap = front.len();
        let in_front = &front[start.min(wrap)..end.min(wrap)];
        let in_back = &back[start.saturating_sub(wrap)..end.saturating_sub(wrap)];
        Some((stream, [in_front, in_back]))
    }

    /// Forgets what lies before `offset`, as far as it was sent.
    pub fn acknowledge(&mut self, offset: u64) {
        let mut count = offset.min(self.sent).saturating_sub(self.acknowledged) as usize;
        self.bytes.drain(..count);
        self.acknowledged += count as u64;
        while let Some(segment) = take(&mut self.sent_segments, count) {
            count -= usize::from(segment.length);
        }
    }

    /// Makes the output from `offset` on unsent again. Returns false if that is forgotten or was never sent.
    pub fn rewind(&mut self, offset: u64) -> bool {
        if !(self.acknowledged..=self.sent).contains(&offset) {
            return false;
        }
        self.acknowledge(offset);
        self.sent_segments.append(&mut self.unsent_segments);
        self.unsent_segments = std::mem::take(&mut self.sent_segments);
        self.sent = offset;
        true
    }

    /// Frees the memory that a burst of output left unused.
    pub fn shrink(&mut self) {
        self.bytes.shrink_to(2 * self.bytes.len());
        self.sent_segments.shrink_to_fit();
        self.unsent_segments.shrink_to_fit();
    }
}

/// Appends `count` bytes of `stream`, to the last segment as far as they fit.
fn extend(segments: &mut VecDeque<Segment>, stream: Stream, mut count: usize) {
    while count > 0 {
        match segments.back_mut() {
            Some(last) if last.stream == stream && last.length < u16::MAX => {
                let added = count.min((u16::MAX - last.length).into());
                last.length += added as u16;
                count -= added;
            }
            _ => segments.push_back(Segment { stream, length: 0 }),
        }
    }
}

/// Removes the first segment, or its first `max` bytes.
fn take(segments: &mut VecDeque<Segment>, max: usize) -> Option<Segment> {
    let first = segments.front_mut().filter(|_| max > 0)?;
    if usize::from(first.length) <= max {
        return segments.pop_front();
    }
    first.length -= max as u16;
    Some(Segment { stream: first.stream, length: max as u16 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_byte_is_lost_repeated_or_moved_to_the_other_stream() {
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut buffer = OutputBuffer::default();
            let (mut written, mut received) = (Vec::new(), Vec::new());
            for _ in 0..60 {
                let size = if random.u8(..8) == 0 { random.usize(..70_000) } else { random.usize(..20) };
                let offset = random.u64(buffer.acknowledged()..=buffer.sent());
                match random.u8(..8) {
                    0..3 => {
                        let stream = if random.bool() { Stream::Stdout } else { Stream::Stderr };
                        let bytes: Vec<u8> = (0..size).map(|_| random.u8(..)).collect();
                        buffer.push(stream, &bytes);
                        written.extend(bytes.into_iter().map(|byte| (stream, byte)));
                    }
                    3..6 => {
                        if let Some((stream, parts)) = buffer.send(size) {
                            assert!((1..=size).contains(&parts.concat().len()), "seed {seed}");
                            received.extend(parts.concat().into_iter().map(|byte| (stream, byte)));
                        }
                    }
                    6 => buffer.acknowledge(offset),
                    _ => {
                        assert!(!buffer.rewind(buffer.sent() + 1) && buffer.rewind(offset), "seed {seed}");
                        received.truncate(offset as usize);
                    }
                }
            }
            while let Some((stream, parts)) = buffer.send(usize::MAX) {
                received.extend(parts.concat().into_iter().map(|byte| (stream, byte)));
            }
            assert!(received == written, "seed {seed}");
            buffer.acknowledge(u64::MAX);
            assert_eq!(buffer.len(), 0, "seed {seed}");
        }
    }
}
