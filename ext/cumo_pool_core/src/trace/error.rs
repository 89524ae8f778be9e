use super::lines::MAX_LINE_BYTES;
use std::{fmt, io};

/// Enough of a bad value to find it by, and little enough to keep the message on one line.
const QUOTED_CHARS: usize = 40;

/// Why a trace could not be read. Lines and columns count from 1, as in an editor.
#[derive(Debug)]
pub enum TraceError {
    Io(io::Error),
    Empty,
    /// The file starts like something that is not text; the payload says what to do about it.
    NotText(&'static str),
    NoHeader,
    MissingColumn {
        line: u64,
        name: &'static str,
    },
    RepeatedColumn {
        line: u64,
        name: &'static str,
    },
    LineTooLong {
        line: u64,
    },
    OpenQuote {
        line: u64,
    },
    Cell {
        line: u64,
        column: usize,
        name: &'static str,
        problem: String,
    },
    /// The simulated pool failed for a reason other than memory.
    Pool {
        line: u64,
        message: String,
    },
}

impl fmt::Display for TraceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) => error.fmt(f),
            Self::Empty => f.write_str("the file is empty"),
            Self::NotText(advice) => f.write_str(advice),
            Self::NoHeader => f.write_str(
                "no header found: a trace starts with a row that names the columns \
                 Action,Pointer,Size (an RMM log) or lower,upper,size (lifetimes)",
            ),
            Self::MissingColumn { line, name } => write!(f, "line {line}: the header has no {name} column"),
            Self::RepeatedColumn { line, name } => write!(f, "line {line}: the header has two {name} columns"),
            Self::LineTooLong { line } => write!(f, "line {line} is longer than {MAX_LINE_BYTES} bytes"),
            Self::OpenQuote { line } => write!(f, "line {line}: a quote is opened and never closed"),
            Self::Cell { line, column, name, problem } => write!(f, "line {line}, column {column} ({name}): {problem}"),
            Self::Pool { line, message } => write!(f, "line {line}: {message}"),
        }
    }
}

impl std::error::Error for TraceError {}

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
