//! The rows under the header, with what it takes to name a bad cell.

use super::TraceError;
use super::cell::{self, Parsed};
use super::error::quoted;
use super::header::{Column, Header};
use super::lines::Lines;
use csv::ByteRecord;
use std::io::{BufReader, Read};

/// Large enough that a read costs little beside parsing it.
const BUFFER_BYTES: usize = 64 * 1024;

pub(super) struct Rows<R> {
    pub header: Header,
    parser: csv::Reader<BufReader<Lines<R>>>,
    row: ByteRecord,
    /// The line after the previous row.
    previous_end: u64,
    cut_off: bool,
}

impl<R: Read> Rows<R> {
    pub fn new(input: R) -> Result<Self, TraceError> {
        let mut input = BufReader::new(Lines::new(input));
        let header = Header::find(&mut input)?;
        let parser = csv::ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .delimiter(header.delimiter)
            .buffer_capacity(BUFFER_BYTES)
            .from_reader(input);
        Ok(Self { header, parser, row: ByteRecord::new(), previous_end: 0, cut_off: false })
    }

    /// Whether the input ended in the middle of a row, which was left out.
    pub fn cut_off(&self) -> bool {
        self.cut_off
    }

    /// The next row of data, as `parse` reads it.
    #[inline]
    pub fn next<T>(&mut self, parse: impl Fn(&Self) -> Result<T, TraceError>) -> Result<Option<T>, TraceError> {
        while self.advance()? {
            if self.is_unterminated() && self.line_ends_in_row() > 0 {
                return Err(TraceError::OpenQuote { line: self.line() });
            }
            if self.is_comment() || self.is_total() {
                continue;
            }
            // Other rows without data are looked for only among those that fail, which is faster.
            match parse(self).and_then(|value| self.check_width().map(|()| value)) {
                Ok(value) => return Ok(Some(value)),
                Err(_) if self.is_blank() || self.repeats_header() => {}
                Err(error) if self.is_cut_short(&error) => self.cut_off = true,
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    /// The line on which the current row starts.
    #[inline]
    pub fn line(&self) -> u64 {
        self.next_line() - u64::from(!self.is_unterminated()) - self.line_ends_in_row()
    }

    #[inline(always)]
    pub fn text(&self, column: Column) -> Option<&[u8]> {
        self.row.get(self.header.position(column)?).map(cell::trim)
    }

    #[inline(always)]
    pub fn value<T>(&self, column: Column, parse: impl Fn(&[u8]) -> Parsed<T>) -> Result<T, TraceError> {
        match self.text(column) {
            None | Some([]) => Err(self.fault(column, "the value is missing".into())),
            Some(text) => parse(text).map_err(|problem| self.unreadable(column, text, problem)),
        }
    }

    #[cold]
    fn unreadable(&self, column: Column, text: &[u8], problem: &str) -> TraceError {
        self.fault(column, format!("{} {problem}", quoted(text)))
    }

    #[inline]
    pub fn number(&self, column: Column) -> Result<u64, TraceError> {
        self.value(column, |text| cell::whole_number(text, self.header.delimiter))
    }

    #[cold]
    pub fn fault(&self, column: Column, problem: String) -> TraceError {
        let index = self.header.position(column).unwrap_or_default();
        TraceError::Cell { line: self.line(), column: index + 1, name: column.name(), problem }
    }

    fn advance(&mut self) -> Result<bool, TraceError> {
        self.previous_end = self.next_line();
        self.parser.get_mut().get_mut().start_row(self.previous_end);
        self.parser.read_byte_record(&mut self.row).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error.into(),
            other => TraceError::Io(std::io::Error::other(format!("{other:?}"))),
        })
    }

    fn next_line(&self) -> u64 {
        self.header.line + self.parser.position().line()
    }

    fn line_ends_in_row(&self) -> u64 {
        // A row that moved the parser on by just its own line end holds none.
        if self.next_line() - self.previous_end == u64::from(!self.is_unterminated()) {
            return 0;
        }
        memchr::memchr_iter(b'\n', self.row.as_slice()).count() as u64
    }

    /// The parser reads on only while a row is incomplete, so the end is met only by a row with no line end.
    fn is_unterminated(&self) -> bool {
        self.parser.get_ref().get_ref().ended()
    }

    /// A value past the last column means that the row's fields have slipped, as by an unquoted `1,024`.
    fn check_width(&self) -> Result<(), TraceError> {
        match (self.header.width..self.row.len()).find(|&index| !cell::trim(&self.row[index]).is_empty()) {
            None => Ok(()),
            Some(index) => Err(TraceError::Cell {
                line: self.line(),
                column: index + 1,
                name: "unnamed",
                problem: format!("{} lies past the header's {} columns", quoted(&self.row[index]), self.header.width),
            }),
        }
    }

    /// A `#` may also start an id or a spreadsheet's `#REF!`, so a full row needs a space after it.
    fn is_comment(&self) -> bool {
        match self.row.as_slice() {
            [b'#', b' ', ..] => true,
            [b'#', ..] => self.row.len() < self.header.width,
            _ => false,
        }
    }

    /// A spreadsheet's row of sums, which in a table of lifetimes would read as one more block.
    fn is_total(&self) -> bool {
        let first @ [b'A'..=b'z', ..] = cell::trim(&self.row[0]) else { return false };
        let label = first.strip_suffix(b":").unwrap_or(first);
        ["total", "totals", "grand total"].iter().any(|name| label.eq_ignore_ascii_case(name.as_bytes()))
    }

    fn is_blank(&self) -> bool {
        // 0x1a is the end-of-file mark that some Windows tools append.
        self.row.iter().all(|field| matches!(cell::trim(field), [] | [0x1a]))
    }

    fn repeats_header(&self) -> bool {
        self.text(Column::Size).is_some_and(|text| Column::Size.is_named(text))
    }

    /// Whether the row could be the start of a good one. A whole last row with a bad value is an error.
    fn is_cut_short(&self, error: &TraceError) -> bool {
        let TraceError::Cell { column, .. } = *error else {
            return false;
        };
        let last = cell::trim(&self.row[self.row.len() - 1]);
        let starts_a_value = [&b"0x"[..], b"(nil)", b"allocate failure", b"free", b"deallocate"]
            .iter()
            .any(|value| value.starts_with(last));
        let in_last_cell = column == self.row.len() && column == self.header.width;
        self.is_unterminated() && (self.row.len() < self.header.width || (in_last_cell && starts_a_value))
    }
}
