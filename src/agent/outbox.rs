//! Batching the agent's frames.

use std::time::{Duration, Instant};

use crate::wire::{self, Stream};

/// No more output is read from programs while this much waits, so a pong never waits behind much.
const CONGESTED: usize = 64 << 10;
/// The longest that a frame of a flood waits for more.
const FILL_TIMEOUT: Duration = Duration::from_millis(1);

/// The frames that wait to be written.
///
/// Programs write a few KiB at a time, and each frame wakes the server and the client. So a frame of a
/// flood waits to be filled, unless another frame waits behind it.
#[derive(Default)]
pub struct Outbox {
    pub frames: Vec<u8>,
    open_frame: Option<OpenFrame>,
}

/// A first frame that may still grow, since none of it has been written.
#[derive(Clone, Copy)]
struct OpenFrame {
    source: (u32, Stream),
    end: usize,
    until: Instant,
}

impl Outbox {
    pub fn is_congested(&self) -> bool {
        self.frames.len() >= CONGESTED
    }

    fn open_frame(&self) -> Option<OpenFrame> {
        self.open_frame.filter(|frame| frame.end == self.frames.len())
    }

    /// Until when writing may wait for more output.
    pub fn held_until(&self) -> Option<Instant> {
        self.open_frame().map(|frame| frame.until)
    }

    /// Closes a frame that has waited long enough, and returns whether there is something to write now.
    pub fn release(&mut self) -> bool {
        self.open_frame = self.open_frame().filter(|frame| Instant::now() < frame.until);
        self.open_frame.is_none() && !self.frames.is_empty()
    }

    /// Lets `fill` append up to the given number of bytes, and returns the credit that this has used.
    pub fn put_output(
        &mut self,
        source: (u32, Stream),
        room: usize,
        floods: bool,
        fill: impl FnOnce(&mut Vec<u8>, usize),
    ) -> usize {
        let (begun, before) = (self.open_frame().filter(|frame| frame.source == source), self.frames.len());
        let start = if begun.is_some() { 0 } else { before };
        self.frames.resize(before.max(start + wire::HEADER), 0);
        let filled = self.frames.len();
        fill(&mut self.frames, room.min(start + wire::HEADER + wire::MAX_DATA - filled));
        let (end, added) = (self.frames.len(), self.frames.len() - filled);
        if added == 0 {
            self.frames.truncate(before);
            return 0;
        }
        wire::frame_data(&mut self.frames[start..], source.0, source.1);
        let can_grow = floods && start == 0 && added < room && !self.is_congested();
        let until = begun.map_or_else(|| Instant::now() + FILL_TIMEOUT, |frame| frame.until);
        self.open_frame = can_grow.then_some(OpenFrame { source, end, until });
        added + if begun.is_some() { 0 } else { wire::FRAME_COST }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::{Frame, ToServer};

    #[test]
    fn filling_frames_keeps_each_byte_in_its_place_and_charges_what_the_server_does() {
        let sources = [(1, Stream::Stdout), (1, Stream::Stderr), (2, Stream::Stdout)];
        let (mut puts, mut frames) = (0, 0);
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut outbox, mut stream, mut written, mut charged) = (Outbox::default(), Vec::new(), Vec::new(), 0);
            for turn in 0..100u8 {
                let source = sources[random.usize(..30).saturating_sub(27)];
                let (size, room) = (random.usize(..20_000), random.usize(1..=wire::MAX_DATA));
                charged += outbox.put_output(source, room, random.u8(..10) > 0, |out, room| {
                    out.resize(out.len() + size.min(room), turn);
                    written.push((source, vec![turn; size.min(room)]));
                });
                puts += 1;
                // However slow the machine is.
                outbox.open_frame.iter_mut().for_each(|frame| frame.until += Duration::from_secs(600));
                if random.u8(..10) == 0 {
                    wire::put_message(&mut outbox.frames, 0, &ToServer::Pong);
                    assert!(outbox.release(), "seed {seed}: a message waits for nothing");
                }
                if outbox.release() {
                    let most = if random.u8(..8) == 0 { random.usize(..100) } else { usize::MAX };
                    stream.extend(outbox.frames.drain(..most.min(outbox.frames.len())));
                }
            }
            stream.append(&mut outbox.frames);

            let (mut rest, mut read, mut cost) = (stream.as_slice(), Vec::new(), 0);
            while let Some((frame, length)) = wire::decode::<ToServer>(rest, wire::MAX_DATA).unwrap() {
                if let Frame::Data(channel, stream, bytes) = frame {
                    read.push(((channel, stream), bytes.to_vec()));
                    (cost, frames) = (cost + bytes.len() + wire::FRAME_COST, frames + 1);
                }
                rest = &rest[length..];
            }
            let bytewise = |parts: Vec<((u32, Stream), Vec<u8>)>| {
                parts.into_iter().flat_map(|(source, bytes)| bytes.into_iter().map(move |byte| (source, byte)))
            };
            assert!(rest.is_empty() && cost == charged && bytewise(read).eq(bytewise(written)), "seed {seed}");
        }
        assert!(frames < puts * 3 / 4, "{frames} frames for {puts} writes");
    }
}
