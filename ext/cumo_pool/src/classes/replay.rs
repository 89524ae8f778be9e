//! Replaying a trace whose bytes come from a Ruby block.

use crate::observe::findings;
use crate::ruby::error::OrRaise;
use crate::ruby::{fill, function};
use crate::vm::copy_bytes;
use cumo_pool_core::base::{Limit, parse_limit};
use cumo_pool_core::observe::trace;
use magnus::prelude::*;
use magnus::{Error, RHash, RModule, RString, Ruby};
use std::io::{self, Read};

/// Of the trace format, and of the result's keys.
const FORMAT_VERSION: u32 = 1;

/// The block gives a String of up to so many bytes, or nil at the end. No pool lock is held while it runs.
/// What it raises stays on the machine stack, where the GC sees it.
struct Input<'a>(&'a Ruby, Option<Error>);

impl Read for Input<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let chunk = self.0.yield_value::<_, Option<RString>>(buffer.len()).map_err(|error| self.1 = Some(error));
        chunk.map_err(|()| io::ErrorKind::Other)?.map(copy_bytes).unwrap_or_default().as_slice().read(buffer)
    }
}

fn replay(ruby: &Ruby, limit: Option<u64>) -> Result<RHash, Error> {
    let mut input = Input(ruby, None);
    let (replay, pool) = trace::replay(&mut input, limit)
        .map_err(|error| input.1.unwrap_or_else(|| Error::new(ruby.exception_arg_error(), error.to_string())))?;
    let (ledger, stats) = (&replay.recording.ledger, pool.stats());
    let misfit = replay.misfit.map(|(line, size)| (line, size, ledger.live_bytes, stats.reserved_bytes));
    Ok(fill!(ruby, findings::recording(ruby, &replay.recording)?, {
        peak_used_bytes: stats.peak_used_bytes,
        peak_reserved_bytes: stats.peak_reserved_bytes,
        frees: replay.frees,
        driver_allocations: stats.driver_allocations,
        driver_frees: stats.driver_frees,
        end_live_bytes: ledger.live_bytes,
        end_live_blocks: ledger.live().len(),
        limit_bytes: limit,
        fits: misfit.is_none(),
        misfit: misfit,
        skipped: (replay.unmatched_frees, replay.failed_allocations, u8::from(replay.is_cut_off)),
        missing_frees: replay.missing_frees,
        format: if replay.is_log { "log" } else { "lifetimes" },
        format_version: FORMAT_VERSION,
    }))
}

/// Nothing for a share, such as 50%.
fn size(ruby: &Ruby, text: String) -> Result<Option<u64>, Error> {
    parse_limit(&text).or_raise(ruby).map(|limit| if let Limit::Bytes(bytes) = limit { Some(bytes) } else { None })
}

pub fn init(native: RModule) -> Result<(), Error> {
    native.define_singleton_method("replay", function!(replay, 1))?;
    native.define_singleton_method("parse_size", function!(size, 1))
}
