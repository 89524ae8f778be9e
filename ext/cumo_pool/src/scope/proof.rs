//! What collections have shown about each scope in the program, and what the user is told of it.
//!
//! Runs are judged together if they come from the same line, through the same callers, and make as many objects. So a
//! run that takes a rare branch, such as the miss of a memo, has to prove itself anew.

use super::{ScopeMode, mode};
use crate::observe::printable;
use crate::ruby::error;
use crate::vm::frames::StackReader;
use cumo_pool_core::base::fork::{self, PerProcess};
use cumo_pool_core::base::sync::Mutex;
use magnus::{Error, Ruby};
use rustc_hash::{FxHashMap, FxHashSet, FxHasher};
use std::cell::RefCell;
use std::hash::{Hash, Hasher};
use std::io::Write;
use std::sync::Arc;

/// The extension, `CumoPool.scope`, the scope's line, and three callers.
const FRAMES: usize = 6;

/// After so many clean runs in a row, a scope frees by itself.
const CLEAN_RUNS: u32 = 4;

/// The same once it has let an array out. A program that reports at every hundredth step does so again before then.
const CLEAN_RUNS_AFTER_ESCAPE: u32 = 128;

/// After so many runs that let an array out, it leaves its arrays to the pacer. A stale word on the stack can
/// feign one.
const MOST_ESCAPES: u32 = 3;

/// Code that is made at run time has ever new lines, and a loop ever new lengths. Further ones are never proved.
const MOST_SITES: usize = 4096;
const MOST_COUNTS: usize = 64;

static SITES: PerProcess<Mutex<Sites>> = PerProcess::empty();

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    OnProbation,
    Proved,
    Unprovable,
    LetsArraysOut,
}

#[derive(Default)]
struct Record {
    clean_runs: u32,
    escapes: u32,
}

struct Known {
    line: Arc<str>,
    /// By the number of objects that a run made.
    records: FxHashMap<usize, Record>,
}

#[derive(Default)]
struct Sites {
    known: FxHashMap<u64, Known>,
    /// The lines of which a freed array has been used.
    disproved: FxHashSet<String>,
    /// The lines that have let an array out, and those that a `break` has left.
    said: [FxHashSet<Arc<str>>; 2],
    runs: u64,
}

fn with<T>(work: impl FnOnce(&mut Sites) -> T) -> T {
    work(&mut SITES.get_or_init(Mutex::default).lock())
}

/// Whatever `$VERBOSE` is.
fn say(text: std::fmt::Arguments) {
    _ = std::io::stderr().write_all(format!("cumo_pool: {text}\n").as_bytes());
}

/// A digest of a scope's line and its callers.
#[derive(Clone, Copy)]
pub struct Site(u64);

impl Site {
    pub fn here(ruby: &Ruby) -> Self {
        thread_local!(static READER: RefCell<StackReader> = RefCell::default());
        let mut digest = FxHasher::default();
        READER.with_borrow_mut(|it| it.read(ruby, FRAMES, |frame| (frame.path, frame.line).hash(&mut digest)));
        let site = Self(digest.finish());
        if with(|sites| (sites.runs += 1, !sites.known.contains_key(&site.0) && sites.known.len() < MOST_SITES).1) {
            let mut lines = Vec::new();
            StackReader::default().read(ruby, FRAMES, |frame| {
                lines.push(format!("{}:{}", String::from_utf8_lossy(frame.path), frame.line));
            });
            let line = lines.get(1).map_or("an unknown line".into(), |line| printable(line.as_bytes()));
            with(|sites| sites.known.insert(site.0, Known { line: line.into(), records: FxHashMap::default() }));
        }
        site
    }

    pub fn line(self) -> Arc<str> {
        with(|sites| sites.known.get(&self.0).map_or("an unknown line".into(), |known| known.line.clone()))
    }

    pub fn standing(self, made: usize) -> Standing {
        with(|Sites { known, disproved, .. }| {
            let Some(Known { line, records }) = known.get(&self.0) else { return Standing::Unprovable };
            match records.get(&made) {
                _ if mode() == ScopeMode::Check => Standing::OnProbation,
                _ if disproved.contains(&**line) => Standing::LetsArraysOut,
                None if records.len() == MOST_COUNTS => Standing::Unprovable,
                Some(Record { escapes: MOST_ESCAPES.., .. }) => Standing::LetsArraysOut,
                Some(Record { clean_runs: CLEAN_RUNS.., escapes: 0 }) => Standing::Proved,
                Some(Record { clean_runs: CLEAN_RUNS_AFTER_ESCAPE.., .. }) => Standing::Proved,
                _ => Standing::OnProbation,
            }
        })
    }

    pub fn has_escapes(self, made: usize) -> bool {
        with(|sites| sites.known.get(&self.0)?.records.get(&made).map(|record| record.escapes)).unwrap_or(0) > 0
    }

    /// Notes how a run on probation ended: clean, or with something like `escaped` still alive.
    pub fn judge(self, made: usize, escaped: Option<String>) {
        let escapes = with(|sites| {
            let record = sites.known.get_mut(&self.0)?.records.entry(made).or_default();
            record.clean_runs = if escaped.is_some() { 0 } else { record.clean_runs + 1 };
            record.escapes += u32::from(escaped.is_some());
            Some(record.escapes)
        });
        let is_checking = mode() == ScopeMode::Check;
        if let Some(escaped) = escaped.filter(|_| is_checking || escapes == Some(MOST_ESCAPES)) {
            let outcome = if is_checking { "" } else { ", so it leaves its arrays to the GC" };
            self.say_once(0, &format!("lets a {escaped} out{outcome}. {CURE}"));
        }
    }

    pub fn warn_of_break(self) {
        self.say_once(
            1,
            "was left by `break`. One that is written in its block ends only the scope, not a loop around it",
        );
    }

    fn say_once(self, topic: usize, text: &str) {
        let line = self.line();
        if with(|sites| sites.said[topic].insert(line.clone())) {
            say(format_args!("the scope at {line} {text}."));
        }
    }
}

const CURE: &str = "Return it from the block, name its holder in keep:, or pass it to CumoPool.keep";

/// For a use of `what`, which the scope at `line` has freed. That line frees nothing more.
pub fn freed_error(ruby: &Ruby, line: &str, what: &str) -> Error {
    with(|sites| sites.disproved.insert(line.into()));
    Error::new(ruby.get_inner(&error::FREED), format!("the scope at {line} freed this {what}. {CURE}."))
}

/// It runs after every `at_exit` block, and so after Minitest.
pub extern "C" fn report_check() {
    with(|Sites { runs, said, .. }| {
        if *runs > 0 || !fork::is_child() {
            say(format_args!("scope runs checked: {runs}; lines that let an array out: {}", said[0].len()));
        }
    });
}
