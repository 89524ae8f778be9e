//! Seeded mutation fuzzing of the two parsers that read what users type or save.
//!
//! `FUZZ_CASES=1000000` runs longer, and `FUZZ_SEED=n` runs other cases.

use cumo_pool_core::base::{Limit, parse_limit};
use cumo_pool_core::observe::trace::{Action, Reader, replay};
use fastrand::Rng;
use std::io::{self, Read};

/// A second or two in all.
const DEFAULT_CASES: u64 = 3000;

const TRACES: [&str; 4] = [
    "Thread,Time,Action,Pointer,Size,Stream\n1,23:59:59.999999,allocate,0x10,4096,0x0\n\
     1,00:00:00.000001,allocate,0x20,3000000,0x7\n1,00:00:01.5,allocate failure,(nil),9,0\n1,0,free,0x10,4096,0x0\n",
    "title\r\n\"size\";\"action\";\"pointer\"\r\n\"1048576\";\"allocate\";\"ff\"\r\n;;\r\n\"\";\"free\";\"ff\"\r\n",
    "id,lower,upper,size\n0,0,5,100\n1,5,9,\"1024\"\n2,2,2,0\n3,1,7,512.0\n",
    "size\tupper\tlower\n70000\t3\t1\n# note\n9\t4\t3",
];
const LIMITS: [&str; 6] = ["4096", "512MB", "1.5GiB", "50%", " 0.001 tb ", "16777215.999999999999999TiB"];
const TOKENS: [&str; 22] = [
    ",",
    ";",
    "\t",
    "\"",
    "\n",
    "\r",
    "\r\n",
    " ",
    ".",
    "-",
    "%",
    "#",
    "0",
    "0x",
    "000",
    "e9",
    "\u{a0}",
    "GiB",
    "free",
    "allocate",
    "140737488355328",
    "18446744073709551615",
];

fn fuzz(seeds: &[&str], check: impl Fn(&[u8], &mut Rng)) {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().expect(name));
    let mut rng = Rng::with_seed(setting("FUZZ_SEED", 1));
    for _ in 0..setting("FUZZ_CASES", DEFAULT_CASES) {
        let mut bytes = seeds[rng.usize(..seeds.len())].as_bytes().to_vec();
        for _ in 0..rng.usize(1..5) {
            let start = rng.usize(..=bytes.len());
            let end = (start + rng.usize(..6)).min(bytes.len());
            let (range, insert) = match rng.u8(..8) {
                0 => (start..end, vec![]),
                1 => (start..end, vec![rng.u8(..)]),
                2 => (start..bytes.len(), vec![]),
                3 => (start..start, bytes[rng.usize(..=start)..start].to_vec()),
                4 => (start..end, TOKENS[rng.usize(..TOKENS.len())].into()),
                _ => (start..start, TOKENS[rng.usize(..TOKENS.len())].into()),
            };
            bytes.splice(range, insert);
        }
        let _witness = Witness(&bytes);
        check(&bytes, &mut rng);
    }
}

/// Prints the input of a case that panics.
struct Witness<'a>(&'a [u8]);

impl Drop for Witness<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("input: b\"{}\"", self.0.escape_ascii());
        }
    }
}

/// Hands over a few bytes at a time, as a pipe may.
struct Trickle<'a>(&'a [u8], Rng);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.1.usize(1..4).min(buffer.len());
        self.0.read(&mut buffer[..length])
    }
}

fn events(input: impl Read) -> Result<Vec<(u64, Action)>, String> {
    let read =
        || Reader::new(input)?.map(|event| event.map(|event| (event.line, event.action))).collect::<Result<_, _>>();
    read().map_err(|error: io::Error| error.to_string())
}

#[test]
fn a_trace_reads_the_same_in_any_pieces_and_with_any_line_ends() {
    fuzz(&TRACES, |bytes, rng| {
        let whole = events(bytes);
        assert_eq!(events(Trickle(bytes, rng.fork())), whole);
        if !bytes.contains(&b'\r') {
            let windows = bytes.split(|&byte| byte == b'\n').collect::<Vec<_>>().join(&b"\r\n"[..]);
            assert_eq!(events(Trickle(&windows, rng.fork())), whole);
        }
    });
}

#[test]
fn a_refusal_is_one_printable_line_about_a_line_that_exists() {
    fuzz(&TRACES, |bytes, _| {
        let Err(message) = events(bytes) else { return };
        assert!(!message.contains(char::is_control), "{message:?}");
        if let Some(rest) = message.strip_prefix("line ") {
            let line: usize = rest.split([',', ':', ' ']).next().unwrap().parse().unwrap();
            assert!((1..=bytes.split(|byte| b"\r\n".contains(byte)).count()).contains(&line), "{message}");
        }
    });
}

#[test]
fn a_trace_that_reads_replays_to_the_peak_of_a_plain_model() {
    fuzz(&TRACES, |bytes, _| {
        let Ok(events) = events(bytes) else { return };
        let (result, pool) = replay(bytes, None).unwrap();
        let stop = result.misfit.map(|(line, _)| line);
        let (mut live, mut peak) = (std::collections::HashMap::new(), 0);
        for (_, action) in events.into_iter().take_while(|(line, _)| Some(*line) != stop) {
            match action {
                Action::Allocate { pointer: 0, size: 0, .. } | Action::FailedAllocation => None,
                Action::Allocate { pointer, size, .. } => live.insert(pointer, size),
                Action::Free { pointer } => live.remove(&pointer),
            };
            peak = live.values().sum::<u64>().max(peak);
        }
        assert_eq!(result.recording.ledger.peak_bytes, peak);
        let mapped: u64 = result.recording.map(usize::MAX).1.concat().iter().map(|span| span.2).sum();
        assert!(peak <= mapped && mapped <= pool.stats().peak_reserved_bytes);
    });
}

/// What `text` means, worked out in floating point.
fn approximate_limit(text: &str) -> f64 {
    let text = text.trim().to_ascii_lowercase();
    let number = text.trim_end_matches(|c: char| !c.is_ascii_digit() && c != '.');
    let scale = match text[number.len()..].trim() {
        "%" => Limit::WHOLE as f64 / 100.0,
        "" | "b" => 1.0,
        unit => {
            let base: f64 = if unit.len() == 2 { 1000.0 } else { 1024.0 };
            base.powi(1 + "kmgt".find(&unit[..1]).unwrap() as i32)
        }
    };
    number.parse::<f64>().unwrap() * scale
}

#[test]
fn a_limit_is_read_as_written_or_refused_by_name() {
    fuzz(&LIMITS, |bytes, _| {
        let text = String::from_utf8_lossy(bytes);
        match parse_limit(&text) {
            Ok(Limit::Bytes(value) | Limit::Share(value)) => {
                let expected = approximate_limit(&text);
                assert!((value as f64 - expected).abs() <= 1.01 + expected * 1e-12, "{value} is not {expected}");
            }
            Ok(Limit::Default) => panic!("text never means the default"),
            Err(error) => assert!(error.to_string().contains(&format!("{text:?}"))),
        }
    });
}
