//! Writes RMM's log, a buffer of whole rows at a time.

use rustc_hash::FxHashMap;
use std::io::{self, Write};
use std::time::Duration;

const HEADER: &[u8] = b"Thread,Time,Action,Pointer,Size,Stream\n";

/// About a thousand rows for each system call.
const BUFFER_BYTES: usize = 64 * 1024;

/// A slow program's rows still reach the file soon, so little is lost if it is killed.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);

/// Dropping a writer discards what it has not flushed: a forked child must not write its parent's rows.
///
/// Each `time` is the time since the Unix epoch, and is written as the time of day in UTC.
pub struct Writer<W> {
    output: W,
    buffer: Vec<u8>,
    flushed_at: Duration,
    /// Size and stream by pointer, which a free's row repeats.
    live: FxHashMap<u64, (u64, u64)>,
}

impl<W: Write> Writer<W> {
    pub fn new(output: W) -> Self {
        Self { output, buffer: HEADER.to_vec(), flushed_at: Duration::ZERO, live: FxHashMap::default() }
    }

    pub fn allocate(&mut self, thread: u64, time: Duration, pointer: u64, size: u64, stream: u64) -> io::Result<()> {
        self.live.insert(pointer, (size, stream));
        self.row(thread, time, "allocate", pointer, (size, stream))
    }

    /// Writes nothing for a block that was allocated before the trace began.
    pub fn free(&mut self, thread: u64, time: Duration, pointer: u64) -> io::Result<()> {
        match self.live.remove(&pointer) {
            Some(request) => self.row(thread, time, "free", pointer, request),
            None => Ok(()),
        }
    }

    pub fn failure(&mut self, thread: u64, time: Duration, size: u64, stream: u64) -> io::Result<()> {
        self.row(thread, time, "allocate failure", 0, (size, stream))?;
        // The program may be about to die, and these are the rows that say why.
        self.flush()
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let written = self.output.write_all(&self.buffer);
        self.buffer.clear();
        written
    }

    fn row(&mut self, thread: u64, time: Duration, action: &str, pointer: u64, request: (u64, u64)) -> io::Result<()> {
        let ((size, stream), seconds, micros) = (request, time.as_secs(), time.subsec_micros());
        let (h, m, s) = (seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
        writeln!(self.buffer, "{thread},{h:02}:{m:02}:{s:02}.{micros:06},{action},{pointer:#x},{size},{stream:#x}")?;
        if self.buffer.len() >= BUFFER_BYTES || time.abs_diff(self.flushed_at) >= FLUSH_INTERVAL {
            self.flushed_at = time;
            self.flush()?;
        }
        Ok(())
    }
}
