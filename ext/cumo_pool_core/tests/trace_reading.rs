//! Traces as people save them, and as they break.

use cumo_pool_core::observe::trace::{Action, Reader, Writer};
use std::io::{self, Read};
use std::time::Duration;

const MAX_LINE_BYTES: usize = 65_536;
const PLAIN: &str = "is not a whole number in plain digits, without separators or an exponent";

const LOG: &str = "Thread,Time,Action,Pointer,Size,Stream
7,10:00:00.000001,allocate,0x1000,4096,0x0
7,10:00:00.000002,allocate,0x2a00,100,0x5
7,10:00:00.000003,free,0x1000,4096,0x0
";
const LOG_ACTIONS: [Action; 3] = [
    Action::Allocate { pointer: 0x1000, size: 4096, stream: 0 },
    Action::Allocate { pointer: 0x2a00, size: 100, stream: 5 },
    Action::Free { pointer: 0x1000 },
];

fn actions(input: impl Read) -> io::Result<Vec<Action>> {
    Reader::new(input)?.map(|event| Ok(event?.action)).collect()
}

fn refusal(input: impl AsRef<[u8]>) -> String {
    actions(input.as_ref()).unwrap_err().to_string()
}

fn each_row(change: impl Fn(Vec<&str>) -> String) -> String {
    LOG.lines().map(|line| change(line.split(',').collect()) + "\n").collect()
}

#[test]
fn a_saved_log_reads_as_the_clean_one() {
    let utf16 = format!("\u{feff}{}", LOG.replace(',', "\t").replace('\n', "\r\n"));
    let (header, rows) = LOG.split_once('\n').unwrap();
    let variants: Vec<(&str, Vec<u8>)> = vec![
        ("clean", LOG.into()),
        ("deallocate", LOG.replace("free", "Deallocate").into()),
        ("BOM", format!("\u{feff}{LOG}").into()),
        ("CRLF", LOG.replace('\n', "\r\n").into()),
        ("CR", LOG.replace('\n', "\r").into()),
        ("semicolons", LOG.replace(',', ";").into()),
        ("sep line", format!("sep=;\n{}", LOG.replace(',', ";")).into()),
        ("tabs", LOG.replace(',', "\t").into()),
        ("bars", LOG.replace(',', "|").into()),
        ("quotes", each_row(|row| format!("\"{}\"", row.join("\",\""))).into()),
        ("a data frame's numbers", LOG.replace(",4096,", ",4096.0,").into()),
        ("padding", LOG.replace(',', " , ").into()),
        ("upper case", LOG.to_uppercase().into()),
        ("column order", each_row(|row| row.into_iter().rev().collect::<Vec<_>>().join(",")).into()),
        ("extra column", each_row(|row| format!("\"a,\"\"b\",{}", row.join(","))).into()),
        ("note on two lines", format!("{header},Note\n{}", rows.replace('\n', ",\"a\nb\"\n")).into()),
        ("trailing commas", LOG.replace('\n', ",,\n").into()),
        ("blank rows", LOG.replace('\n', "\n\n,,,,,\n  \n").into()),
        ("title", format!("My \"run, of size; 3\n\n{LOG}").into()),
        ("Latin-1 title", [b"Gr\xf6\xdfe\n", LOG.as_bytes()].concat()),
        ("comments", LOG.replace('\n', "\n# note\n").into()),
        ("error in an unused cell", LOG.replace("\n7,", "\n#REF!,").into()),
        ("repeated header", format!("{header}\n\u{feff}{LOG}").into()),
        ("no last line end", LOG.trim_end().into()),
        ("mangled times", LOG.replace("10:00:00.00000", "00:00.").into()),
        ("UTF-16", utf16.encode_utf16().flat_map(u16::to_le_bytes).collect()),
    ];
    for (name, bytes) in variants {
        assert_eq!(actions(&bytes[..]).unwrap_or_else(|error| panic!("{name}: {error}")), LOG_ACTIONS, "{name}");
    }
}

#[test]
fn lifetimes_free_first_on_a_tie() {
    let sizes: Vec<_> = actions(&b"id,lower,upper,size\n#b,5,9,20\na,0,5,10\na,5,5,30\nTotal,10,19,60\n"[..])
        .unwrap()
        .into_iter()
        .map(|action| match action {
            Action::Allocate { size, .. } => Some(size),
            _ => None,
        })
        .collect();
    assert_eq!(sizes, [Some(10), None, Some(20), Some(30), None, None]);
}

#[test]
fn a_log_cut_at_any_byte_keeps_its_whole_rows() {
    for log in [LOG.to_owned(), each_row(|row| format!("\"{}\"", row.join("\",\"")))] {
        for length in log.find('\n').unwrap()..=log.len() {
            let text = &log[..length];
            let mut reader = Reader::new(text.as_bytes()).unwrap();
            let rows = reader.by_ref().collect::<Result<Vec<_>, _>>().unwrap().len();
            assert_eq!(
                rows + usize::from(reader.is_cut_off()),
                text.trim_end_matches('"').lines().count() - 1,
                "{text}"
            );
        }
    }
}

#[test]
fn a_broken_row_is_named_by_line_and_column() {
    for (row, message) in [
        ("7,0,allocate,0x1,12x,0", &format!("line 7, column 5 (Size): \"12x\" {PLAIN}")[..]),
        ("7,0,allocate,0x1,-1,0", &format!("line 7, column 5 (Size): \"-1\" {PLAIN}")),
        ("7,0,allocate,0x1,1.000,0", &format!("line 7, column 5 (Size): \"1.000\" {PLAIN}")),
        ("7,0,allocate,0x1,1.5E+09,0", &format!("line 7, column 5 (Size): \"1.5E+09\" {PLAIN}")),
        ("7,0,allocate,0x1,\"1,024\",0", &format!("line 7, column 5 (Size): \"1,024\" {PLAIN}")),
        ("7,0,allocate,0x1,,0", &format!("line 7, column 5 (Size): \"\" {PLAIN}")),
        ("7,0,allocate,0xg,1,0", "line 7, column 4 (Pointer): \"0xg\" is not a 64-bit hexadecimal number"),
        ("7,0,\x1b[2J,0x1,1,0", "line 7, column 3 (Action): \"\\u{1b}[2J\" is not allocate, free or allocate failure"),
        ("7,0,allocate,0x1,1,024,0", "line 7 needs 6 cells, and has 7"),
    ] {
        for line_end in ["\n", "\r\n", "\r"] {
            for last in ["", "\n"] {
                assert_eq!(refusal(format!("title\n{LOG}\n{row}{last}").replace('\n', line_end)), message);
            }
        }
    }
    assert_eq!(refusal(format!("{LOG}7,0,allocate\n")), "line 5 needs 6 cells, and has 3");
    assert_eq!(
        refusal("id,lower,upper,size\n0,9,3,1\n"),
        "line 2, column 3 (upper): \"3\" is not at or after the block's start"
    );
}

#[test]
fn a_file_that_is_no_trace_says_why() {
    assert_eq!(refusal(" \n"), "the file is empty");
    assert!(refusal("a,b\n1,2\n").starts_with("no header found"));
    assert_eq!(refusal("x\nAction,Size\nallocate,1\n"), "line 2: the header has no Pointer column");
    assert_eq!(refusal("lower,upper,size,SIZE\n"), "line 1: the header has two Size columns");
    assert!(refusal(b"\x1f\x8b\x08").contains("gzip"));
    assert!(refusal("x\n".repeat(1001) + LOG).starts_with("no header found"));
    assert_eq!(actions(("x\n".repeat(1000) + LOG).as_bytes()).unwrap(), LOG_ACTIONS);
}

#[test]
fn pytorchs_files_are_named_beside_what_is_read() {
    let long = format!("{{\"traceEvents\": [{}]}}", "{\"name\": \"[memory]\"},".repeat(10_000));
    for (start, kind) in [
        (&b"\x80\x04\x95\x10\x00}\x94(\x8c\x08segments"[..], "PyTorch memory snapshot"),
        (b"\n{\n  \"schemaVersion\": 1,\n", "PyTorch profiler trace"),
        (b"[{\"name\": \"aten::add\"}]", "PyTorch profiler trace"),
        (long.as_bytes(), "PyTorch profiler trace"),
    ] {
        let message = refusal(start);
        assert!(message.contains(kind) && message.contains("Action,Pointer,Size"), "{message}");
    }
}

#[test]
fn an_open_quote_does_not_swallow_the_rest() {
    let message = "line 3: a quote is opened and never closed";
    assert_eq!(refusal(LOG.replace(",0x5", ",0x5,\"")), message);
    let endless = &b"lower,upper,size\n1,2,3\n\""[..];
    assert_eq!(actions(endless.chain(io::repeat(b'\n'))).unwrap_err().to_string(), message);
}

#[test]
fn a_long_line_is_refused_without_reading_on() {
    for (start, line) in [("", 1), (LOG, 5)] {
        let mut endless = start.as_bytes().chain(io::repeat(b'x')).take(u64::MAX);
        let message = actions(&mut endless).unwrap_err().to_string();
        assert!(message.starts_with(&format!("line {line} is longer than 65536 bytes")), "{message}");
        assert!(u64::MAX - endless.limit() <= 3 * MAX_LINE_BYTES as u64);
    }
    assert_eq!(actions(format!("{}\n{LOG}", "x".repeat(MAX_LINE_BYTES)).as_bytes()).unwrap(), LOG_ACTIONS);
}

#[test]
fn the_writer_writes_rmms_log() {
    let at = |micros| Duration::from_secs(86_400 + 36_000) + Duration::from_micros(micros);
    let mut output = Vec::new();
    let mut writer = Writer::new(&mut output);
    writer.free(7, at(0), 0x9000).unwrap();
    writer.allocate(7, at(1), 0x1000, 4096, 0).unwrap();
    writer.allocate(7, at(2), 0x2a00, 100, 5).unwrap();
    writer.free(7, at(3), 0x1000).unwrap();
    writer.failure(7, at(4), 9, 0).unwrap();
    assert_eq!(str::from_utf8(&output).unwrap(), format!("{LOG}7,10:00:00.000004,allocate failure,0x0,9,0x0\n"));
}
