use super::lines::MAX_LINE_BYTES;
use std::io;

/// Enough of a bad value to find it by, and little enough to keep the message on one line.
const QUOTED_CHARS: usize = 40;

/// Why a trace could not be read. Lines and columns count from 1, as in an editor.
#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    #[error(transparent)]
    Io(io::Error),
    #[error("the file is empty")]
    Empty,
    /// The file starts like something that is not text; the payload says what to do about it.
    #[error("{0}")]
    NotText(&'static str),
    #[error(
        "no header found: a trace starts with a row that names the columns \
         Action,Pointer,Size (an RMM log) or lower,upper,size (lifetimes)"
    )]
    NoHeader,
    #[error("line {line}: the header has no {name} column")]
    MissingColumn { line: u64, name: &'static str },
    #[error("line {line}: the header has two {name} columns")]
    RepeatedColumn { line: u64, name: &'static str },
    #[error("line {line} is longer than {MAX_LINE_BYTES} bytes")]
    LineTooLong { line: u64 },
    #[error("line {line}: a quote is opened and never closed")]
    OpenQuote { line: u64 },
    #[error("line {line}, column {column} ({name}): {problem}")]
    Cell { line: u64, column: usize, name: &'static str, problem: String },
    /// The simulated pool failed for a reason other than memory.
    #[error("line {line}: {message}")]
    Pool { line: u64, message: String },
}

impl From<io::Error> for TraceError {
    /// Unwraps a `TraceError` that had to travel through `Read`.
    fn from(error: io::Error) -> Self {
        error.downcast::<Self>().unwrap_or_else(Self::Io)
    }
}

/// A value from the file, shortened, and with nothing left in it that a terminal would act on.
pub(super) fn quoted(value: &[u8]) -> String {
    let text = String::from_utf8_lossy(value);
    let start: String = text.chars().take(QUOTED_CHARS).collect();
    let more = if start.len() < text.len() { "..." } else { "" };
    format!("{start:?}{more}")
}
