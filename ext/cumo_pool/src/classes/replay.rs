//! Replaying a trace whose bytes come from a Ruby block.

use crate::observe::convert;
use crate::ruby::error::OrRaise;
use crate::ruby::{fill, hash};
use cumo_pool_core::base::{Limit, parse_limit};
use cumo_pool_core::observe::trace::{self, Format, Replay};
use magnus::prelude::*;
use magnus::{Error, RHash, RModule, RString, Ruby};
use crate::ruby::{function};
use std::io::{self, Cursor, Read};

/// Of the trace format, and of the result's keys.
const FORMAT_VERSION: u32 = 1;

/// The block gives a String at a time, and nil at the end. No pool lock is held while it runs.
struct Chunks<'a> {
    ruby: &'a Ruby,
    chunk: Cursor<Vec<u8>>,
    /// What the block raised. It stays on the machine stack, where the GC sees it.
    raised: Option<Error>,
}

impl Read for Chunks<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.position() == self.chunk.get_ref().len() as u64 && self.raised.is_none() {
            match self.ruby.yield_value::<_, Option<RString>>(()) {
                Ok(None) => return Ok(0),
                Ok(Some(string)) => {
                    self.chunk.set_position(0);
                    self.chunk.get_mut().clear();
                    // SAFETY: no Ruby code runs while the bytes are copied.
                    self.chunk.get_mut().extend_from_slice(unsafe { string.as_slice() });
                }
                Err(error) => self.raised = Some(error),
            }
        }
        if self.raised.is_some() { Err(io::ErrorKind::Other.into()) } else { self.chunk.read(buffer) }
    }
}

fn replay(ruby: &Ruby, limit: Option<u64>) -> Result<RHash, Error> {
    let mut chunks = Chunks { ruby, chunk: Cursor::default(), raised: None };
    let replayed = trace::replay(&mut chunks, limit);
    if let Some(error) = chunks.raised {
        return Err(error);
    }
    let replayed = replayed.map_err(|error| Error::new(ruby.exception_arg_error(), error.to_string()))?;
    describe(ruby, &replayed, limit)
}

fn describe(ruby: &Ruby, replay: &Replay, limit: Option<u64>) -> Result<RHash, Error> {
    let Replay { recording, stats, skipped, .. } = replay;
    let misfit = match replay.misfit {
        Some(misfit) => Some(hash!(ruby, {
            line: misfit.line,
            requested_bytes: misfit.requested,
            live_bytes: misfit.live,
            reserved_bytes: misfit.reserved,
        })),
        None => None,
    };
    Ok(fill!(ruby, convert::recording(ruby, recording, &replay.map)?, {
        peak_used_bytes: stats.peak_used_bytes,
        peak_reserved_bytes: stats.peak_reserved_bytes,
        frees: replay.frees,
        driver_allocations: stats.driver_allocations,
        driver_frees: stats.driver_frees,
        end_live_bytes: recording.ledger.live_bytes(),
        end_live_blocks: recording.ledger.live_blocks(),
        limit_bytes: limit,
        fits: misfit.is_none(),
        misfit: misfit,
        skipped: hash!(ruby, {
            unmatched_frees: skipped.unmatched_frees,
            failed_allocations: skipped.failed_allocations,
            cut_off_rows: skipped.cut_off_rows,
        }),
        missing_frees: replay.missing_frees,
        format: if replay.format == Format::Log { "log" } else { "lifetimes" },
        format_version: FORMAT_VERSION,
    }))
}

fn limit(ruby: &Ruby, text: String) -> Result<u64, Error> {
    let Limit::Bytes(bytes) = parse_limit(&text).or_raise(ruby)? else {
        let message = format!("a simulated card has no size for {text:?} to be a share of; write it like 8GiB");
        return Err(Error::new(ruby.exception_arg_error(), message));
    };
    Ok(bytes)
}

pub fn init(native: RModule) -> Result<(), Error> {
    native.define_singleton_method("replay", function!(replay, 1))?;
    native.define_singleton_method("parse_size", function!(limit, 1))
}
