//! The latest output of a kept execution.

use std::collections::VecDeque;

use crate::wire::Stream;

/// Output of both streams in the order in which it appeared. Offsets count from the execution's start.
#[derive(Default)]
pub struct History {
    bytes: VecDeque<u8>,
    start: u64,
    /// The offsets at which a run of one stream begins. The first may lie before `start`.
    runs: VecDeque<(u64, Stream)>,
}

impl History {
    pub fn start(&self) -> u64 {
        self.start
    }

    pub fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    pub fn push(&mut self, stream: Stream, bytes: &[u8]) {
        if !bytes.is_empty() && self.runs.back().is_none_or(|(_, last)| *last != stream) {
            self.runs.push_back((self.end(), stream));
        }
        self.bytes.extend(bytes);
    }

    /// The stream of the byte at `offset`, and how many bytes of that stream follow from there.
    pub fn run_at(&self, offset: u64) -> Option<(Stream, usize)> {
        if !(self.start..self.end()).contains(&offset) {
            return None;
        }
        let next = self.runs.partition_point(|(begin, _)| *begin <= offset);
        let end = self.runs.get(next).map_or(self.end(), |(begin, _)| *begin);
        Some((self.runs[next - 1].1, (end - offset) as usize))
    }

    /// Appends `length` bytes from `offset` on, all of which must be kept.
    pub fn copy(&self, offset: u64, length: usize, out: &mut Vec<u8>) {
        let from = (offset - self.start) as usize;
        let to = from + length;
        let (front, back) = self.bytes.as_slices();
        out.extend_from_slice(&front[from.min(front.len())..to.min(front.len())]);
        out.extend_from_slice(&back[from.saturating_sub(front.len())..to.saturating_sub(front.len())]);
    }

    pub fn forget_before(&mut self, offset: u64) {
        let count = offset.min(self.end()).saturating_sub(self.start);
        self.bytes.drain(..count as usize);
        self.start += count;
        while self.runs.get(1).is_some_and(|(begin, _)| *begin <= self.start) {
            self.runs.pop_front();
        }
    }

    /// Frees the memory that a burst of output left unused.
    pub fn shrink(&mut self) {
        self.bytes.shrink_to(2 * self.bytes.len());
        self.runs.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kept_byte_is_found_at_its_offset_in_its_stream() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut history, mut written) = (History::default(), Vec::new());
            for _ in 0..60 {
                let stream = if random.bool() { Stream::Stdout } else { Stream::Stderr };
                let bytes: Vec<u8> = (0..random.usize(..40)).map(|_| random.u8(..)).collect();
                history.push(stream, &bytes);
                written.extend(bytes.into_iter().map(|byte| (stream, byte)));
                history.forget_before(random.u64(..=history.end()));

                let (mut offset, mut read) = (history.start(), Vec::new());
                while let Some((stream, length)) = history.run_at(offset) {
                    let mut bytes = Vec::new();
                    history.copy(offset, random.usize(1..=length), &mut bytes);
                    offset += bytes.len() as u64;
                    read.extend(bytes.into_iter().map(|byte| (stream, byte)));
                }
                assert!(read == written[history.start() as usize..], "seed {seed}");
            }
        }
    }
}
