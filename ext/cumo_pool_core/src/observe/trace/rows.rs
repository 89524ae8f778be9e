//! A trace's header and rows. Errors name lines and columns from 1, as an editor does.

use csv::ByteRecord;
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use std::io::{BufRead, BufReader, Error, Read, Result, Take};

/// A real row has under 100 bytes. The bound keeps a file without line ends from filling memory.
const MAX_ROW_BYTES: u64 = 64 * 1024;

/// Room for a title or a program's start-up output, without reading all of a file that is no trace.
const MAX_LINES_ABOVE_HEADER: u64 = 1000;

/// Any other column is passed over.
const COLUMNS: [&str; 7] = ["Time", "Action", "Pointer", "Size", "Stream", "lower", "upper"];

/// Turns CRLF and CR into LF. The `csv` crate reads all three, but counts lines rightly only for LF.
struct Text<R> {
    input: DecodeReaderBytes<R, Vec<u8>>,
    after_cr: bool,
    has_ended: bool,
}

impl<R: Read> Read for Text<R> {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let (read, mut length) = (self.input.read(buffer)?, 0);
        for index in 0..read {
            let byte = buffer[index];
            buffer[length] = if byte == b'\r' { b'\n' } else { byte };
            length += usize::from(!(self.after_cr && byte == b'\n'));
            self.after_cr = byte == b'\r';
        }
        self.has_ended = read == 0;
        // The LF of a CRLF may come alone, and must not read as the end.
        if length == 0 && read > 0 { self.read(buffer) } else { Ok(length) }
    }
}

pub struct Rows<R> {
    parser: csv::Reader<Take<BufReader<Text<R>>>>,
    header_line: u64,
    width: usize,
    positions: [Option<usize>; COLUMNS.len()],
    row: ByteRecord,
    /// Where the current row starts.
    pub line: u64,
    /// The input ended in the middle of a row, which was left out.
    pub is_cut_off: bool,
}

fn csv(delimiter: u8) -> csv::ReaderBuilder {
    let mut builder = csv::ReaderBuilder::new();
    builder.has_headers(false).flexible(true).delimiter(delimiter);
    builder
}

fn is_named(cell: &[u8], name: &str) -> bool {
    cell.trim_ascii().eq_ignore_ascii_case(name.as_bytes())
}

impl<R: Read> Rows<R> {
    /// The header is the first line that names a Size column and an Action or a lower column.
    pub fn new(input: R) -> Result<Self> {
        let input = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        let (mut input, mut first) = (BufReader::new(Text { input, after_cr: false, has_ended: false }).take(0), None);
        for line in 1..=MAX_LINES_ABOVE_HEADER + 1 {
            let mut text = Vec::new();
            input.set_limit(MAX_ROW_BYTES + 2);
            if input.read_until(b'\n', &mut text)? == 0 {
                break;
            }
            for delimiter in b",;\t|".iter().copied().filter(|delimiter| text.contains(delimiter)) {
                let row = csv(delimiter).from_reader(&text[..]).byte_headers()?.clone();
                let all = |name| row.iter().enumerate().filter(move |(_, cell)| is_named(cell, name));
                if all("Size").count() == 0 || all("Action").count() + all("lower").count() == 0 {
                    continue;
                }
                if let Some(name) = COLUMNS.into_iter().find(|name| all(name).count() > 1) {
                    return Err(Error::other(format!("line {line}: the header has two {name} columns")));
                }
                let positions = COLUMNS.map(|name| all(name).map(|(index, _)| index).next());
                let width = row.len() - row.iter().rev().take_while(|cell| cell.is_empty()).count();
                let (parser, header_line) = (csv(delimiter).from_reader(input), line);
                return Ok(Self { parser, header_line, width, positions, row, line, is_cut_off: false });
            }
            first = first.or(Some(text).filter(|text| !text.trim_ascii().is_empty()));
            if input.limit() == 0 {
                return Err(no_trace(first, &format!("line {line} is longer than {MAX_ROW_BYTES} bytes")));
            }
        }
        Err(no_trace(first, "no header found"))
    }

    #[inline(always)]
    pub fn position(&self, column: &str) -> Option<usize> {
        self.positions[COLUMNS.iter().position(|name| *name == column)?]
    }

    /// The next row of data, as `parse` reads it.
    pub fn next<T>(&mut self, parse: impl Fn(&Self) -> Result<T>) -> Result<Option<T>> {
        loop {
            // The parser may have read ahead, so a row that is a little longer can pass.
            self.parser.get_mut().set_limit(MAX_ROW_BYTES + 2);
            let has_row = self.parser.read_byte_record(&mut self.row)?;
            let is_too_long = self.parser.get_ref().limit() == 0;
            // The parser reads on only while a row is incomplete, so only a row without a line end meets the end.
            let is_open = is_too_long || self.parser.get_ref().get_ref().get_ref().has_ended;
            let breaks = self.row.as_slice().iter().filter(|&&byte| byte == b'\n').count() as u64;
            self.line = self.header_line + self.parser.position().line() - breaks - u64::from(!is_open);
            if is_open && breaks > 0 {
                return Err(Error::other(format!("line {}: a quote is opened and never closed", self.line)));
            } else if is_too_long {
                return Err(Error::other(format!("line {} is longer than {MAX_ROW_BYTES} bytes", self.line)));
            } else if !has_row {
                return Ok(None);
            } else if self.has_data() {
                let parsed = self.check_width().and_then(|()| parse(self));
                // A cut leaves too few cells, or a last one without digits.
                let is_unfinished = || parsed.is_err() && matches!(&self.row[self.row.len() - 1], b"" | b"0x");
                self.is_cut_off = is_open && (self.row.len() < self.width || is_unfinished());
                return if self.is_cut_off { Ok(None) } else { parsed.map(Some) };
            }
        }
    }

    /// Nothing if the header or this row lacks the column.
    pub fn cell(&self, column: &str) -> Option<&[u8]> {
        self.row.get(self.position(column)?).map(<[u8]>::trim_ascii)
    }

    /// `expected` says what `parse` accepts.
    pub fn value<T>(&self, column: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<T> {
        let cell = self.cell(column).unwrap_or_default();
        str::from_utf8(cell).ok().and_then(parse).ok_or_else(|| {
            let Some(index) = self.position(column) else {
                return Error::other(format!("line {}: the header has no {column} column", self.header_line));
            };
            let start: String = String::from_utf8_lossy(cell).chars().take(40).collect();
            Error::other(format!("line {}, column {} ({column}): {start:?} is not {expected}", self.line, index + 1))
        })
    }

    /// Not for a blank row, a comment, the header of a second log, or a row of sums, which would read as a block.
    fn has_data(&self) -> bool {
        let (text, first) = (self.row.as_slice(), self.row[0].trim_ascii());
        let is_total = ["total", "total:", "grand total"].iter().any(|name| is_named(first, name));
        let is_header = self.cell("Size").is_some_and(|cell| is_named(cell, "Size"));
        !(text.trim_ascii().is_empty() || text.starts_with(b"# ") || is_total || is_header)
    }

    /// A value past the last column means that the cells have slipped, as by an unquoted `1,024`.
    fn check_width(&self) -> Result<()> {
        let (line, cells, width) = (self.line, self.row.len(), self.width);
        let has_all = self.positions.iter().flatten().all(|&index| index < cells);
        let is_right = has_all && (width..cells).all(|index| self.row[index].trim_ascii().is_empty());
        is_right.then_some(()).ok_or_else(|| Error::other(format!("line {line} needs {width} cells, and has {cells}")))
    }
}

/// Says what the file is if its first line shows that, and else the `problem`.
fn no_trace(first_line: Option<Vec<u8>>, problem: &str) -> Error {
    let Some(first_line) = first_line else { return Error::other("the file is empty") };
    let what = match first_line.trim_ascii() {
        [0x80, 2..=5, ..] => "this is a Python pickle, such as a PyTorch memory snapshot",
        [b'{', ..] | [b'['] | [b'[', b'{', ..] => "this is JSON, such as a PyTorch profiler trace",
        [0x1f, 0x8b, ..] => "this is a gzip file",
        [b'P', b'K', 3, 4, ..] => "this is a workbook or a zip file",
        _ => problem,
    };
    Error::other(format!("{what}; only CSV is read, with Action,Pointer,Size (an RMM log) or lower,upper,size columns"))
}
