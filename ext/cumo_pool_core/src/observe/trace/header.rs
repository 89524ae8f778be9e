//! Finds the header row, and from it the format, the delimiter and the order of the columns.

use super::{TraceError, cell};
use csv::ByteRecord;
use std::io::BufRead;

/// Room for a title or a program's start-up output, without reading all of a file that is no trace.
const MAX_LINES_ABOVE_HEADER: u64 = 1000;

const DELIMITERS: [u8; 4] = *b",;\t|";

const SIGNATURES: [(&[u8], &str); 2] = [
    (b"\x1f\x8b", "this is a gzip file, not CSV text: unpack it first"),
    (b"PK\x03\x04", "this is a workbook or a zip file, not CSV text: save it as CSV"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// RMM's log: one row for each event.
    Log,
    /// `id,lower,upper,size`: one row for each block.
    Lifetimes,
}

impl Format {
    fn required(self) -> [Column; 3] {
        match self {
            Self::Log => [Column::Action, Column::Pointer, Column::Size],
            Self::Lifetimes => [Column::Lower, Column::Upper, Column::Size],
        }
    }
}

/// The columns that are read. Any other is passed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Column {
    Time,
    Action,
    Pointer,
    Size,
    Stream,
    Lower,
    Upper,
}

impl Column {
    const ALL: [Self; 7] =
        [Self::Time, Self::Action, Self::Pointer, Self::Size, Self::Stream, Self::Lower, Self::Upper];

    pub fn name(self) -> &'static str {
        match self {
            Self::Time => "Time",
            Self::Action => "Action",
            Self::Pointer => "Pointer",
            Self::Size => "Size",
            Self::Stream => "Stream",
            Self::Lower => "lower",
            Self::Upper => "upper",
        }
    }

    pub fn is_named(self, field: &[u8]) -> bool {
        cell::trim(field).eq_ignore_ascii_case(self.name().as_bytes())
    }
}

#[derive(Debug)]
pub(super) struct Header {
    pub format: Format,
    pub delimiter: u8,
    pub line: u64,
    /// The number of fields, up to the last one that has a name.
    pub width: usize,
    positions: [Option<usize>; Column::ALL.len()],
}

impl Header {
    /// Consumes `input` up to the end of the header row.
    pub fn find(input: &mut impl BufRead) -> Result<Self, TraceError> {
        let mut text = Vec::new();
        let mut verdict = TraceError::Empty;
        for line in 1..=MAX_LINES_ABOVE_HEADER + 1 {
            text.clear();
            if input.read_until(b'\n', &mut text)? == 0 {
                break;
            }
            if let Some((_, advice)) = SIGNATURES.iter().find(|(start, _)| line == 1 && text.starts_with(start)) {
                return Err(TraceError::NotText(advice));
            }
            if text.trim_ascii().is_empty() {
                continue;
            }
            if matches!(verdict, TraceError::Empty) {
                verdict = TraceError::NoHeader;
            }
            for delimiter in DELIMITERS.into_iter().filter(|delimiter| text.contains(delimiter)) {
                match Self::parse(&text, delimiter, line) {
                    Ok(header) => return Ok(header),
                    Err(TraceError::NoHeader) => {}
                    // It may only be a title that looks like a header, so the search goes on.
                    Err(near_miss) => verdict = near_miss,
                }
            }
        }
        Err(verdict)
    }

    pub fn position(&self, column: Column) -> Option<usize> {
        self.positions[column as usize]
    }

    fn parse(text: &[u8], delimiter: u8, line: u64) -> Result<Self, TraceError> {
        let mut fields = ByteRecord::new();
        let mut parser = csv::ReaderBuilder::new().has_headers(false).delimiter(delimiter).from_reader(text);
        parser.read_byte_record(&mut fields).map_err(|_| TraceError::NoHeader)?;

        let positions = Column::ALL.map(|column| fields.iter().position(|field| column.is_named(field)));
        let missing = |format: Format| {
            format.required().into_iter().filter(|&column| positions[column as usize].is_none()).collect::<Vec<_>>()
        };
        let format = if missing(Format::Log).len() <= missing(Format::Lifetimes).len() {
            Format::Log
        } else {
            Format::Lifetimes
        };
        match missing(format)[..] {
            [] => {}
            [column] => return Err(TraceError::MissingColumn { line, name: column.name() }),
            _ => return Err(TraceError::NoHeader),
        }
        for column in format.required() {
            if fields.iter().filter(|field| column.is_named(field)).count() > 1 {
                return Err(TraceError::RepeatedColumn { line, name: column.name() });
            }
        }
        let unnamed = fields.iter().rev().take_while(|field| cell::trim(field).is_empty()).count();
        Ok(Self { format, delimiter, line, width: fields.len() - unnamed, positions })
    }
}
