//! The bytes under the CSV parser: one encoding, one kind of line end, and bounded lines.

use super::TraceError;
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use std::io::{self, Read};

/// A real row has under 100 bytes. The bound stops a file with no line ends from filling memory.
pub const MAX_LINE_BYTES: usize = 64 * 1024;

/// Quotes let a row span lines, so rows need a bound too. It is well above one line plus the
/// buffers that read ahead of the parser.
const MAX_ROW_BYTES: usize = 16 * MAX_LINE_BYTES;

/// Reads UTF-8, or UTF-16 with a byte-order mark, and turns CRLF and CR into LF.
///
/// The `csv` crate accepts all three line ends, but counts lines correctly only for LF.
pub(super) struct Lines<R> {
    input: DecodeReaderBytes<R, Vec<u8>>,
    line: u64,
    line_bytes: usize,
    row_bytes: usize,
    row_line: u64,
    after_cr: bool,
    ended: bool,
}

impl<R: Read> Lines<R> {
    pub fn new(input: R) -> Self {
        let input = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        Self { input, line: 1, line_bytes: 0, row_bytes: 0, row_line: 1, after_cr: false, ended: false }
    }

    /// Tells the reader that the next row starts at `line`.
    pub fn start_row(&mut self, line: u64) {
        self.row_bytes = 0;
        self.row_line = line;
    }

    /// Whether a read has met the end of the input.
    pub fn ended(&self) -> bool {
        self.ended
    }

    /// Rewrites line ends in place, and returns the new length.
    fn unify_line_ends(&mut self, chunk: &mut [u8]) -> usize {
        if !self.after_cr && memchr::memchr(b'\r', chunk).is_none() {
            return chunk.len();
        }
        let mut length = 0;
        for index in 0..chunk.len() {
            let byte = chunk[index];
            if !(self.after_cr && byte == b'\n') {
                chunk[length] = if byte == b'\r' { b'\n' } else { byte };
                length += 1;
            }
            self.after_cr = byte == b'\r';
        }
        length
    }

    fn measure(&mut self, chunk: &[u8]) -> Result<(), TraceError> {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', chunk) {
            self.extend_line(end - start)?;
            self.line += 1;
            self.line_bytes = 0;
            start = end + 1;
        }
        self.extend_line(chunk.len() - start)?;
        self.row_bytes += chunk.len();
        if self.row_bytes > MAX_ROW_BYTES {
            return Err(TraceError::OpenQuote { line: self.row_line });
        }
        Ok(())
    }

    fn extend_line(&mut self, bytes: usize) -> Result<(), TraceError> {
        self.line_bytes += bytes;
        if self.line_bytes > MAX_LINE_BYTES {
            return Err(TraceError::LineTooLong { line: self.line });
        }
        Ok(())
    }
}

impl<R: Read> Read for Lines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.input.read(buffer)?;
            if read == 0 {
                self.ended = true;
                return Ok(0);
            }
            // A chunk that held only the LF of a CRLF becomes empty, which must not read as the end.
            let length = self.unify_line_ends(&mut buffer[..read]);
            if length > 0 {
                self.measure(&buffer[..length]).map_err(io::Error::other)?;
                return Ok(length);
            }
        }
    }
}
