//! What a profile has found about each line, as Ruby data and as the end of an error's message.

use super::profiler::Profiler;
use super::sites::{Author, CallStack, Sites};
use crate::ruby::hash;
use cumo_pool_core::base::size::Human;
use cumo_pool_core::observe::profile::{SiteSurvival, SiteUse};
use magnus::{Error, RArray, RString, Ruby};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

/// How many lines an out-of-memory message names.
const TOP_LINES: usize = 5;

fn survivals(profiler: &Profiler) -> Vec<SiteSurvival> {
    let ledger = &profiler.recording.ledger;
    profiler.survival.sites(ledger.live().map(|block| (block.site, block.requested, block.birth)))
}

fn text(ruby: &Ruby, bytes: &[u8]) -> RString {
    ruby.enc_str_new(bytes, ruby.utf8_encoding())
}

/// A full collection has just run, so the live blocks are referenced. Nothing if there are none.
pub fn top_lines(profiler: &Profiler) -> Option<String> {
    let survivals = survivals(profiler);
    let mut sites: Vec<_> = profiler.recording.ledger.sites().into_iter().enumerate().collect();
    sites.retain(|(_, usage)| usage.live_bytes > 0);
    sites.sort_by_key(|(site, usage)| Reverse((survivals[*site].trend.is_some(), usage.live_bytes)));
    let mut text = String::from("\nStill referenced, by line:");
    for &(site, SiteUse { live_bytes, live_blocks, .. }) in sites.iter().take(TOP_LINES) {
        let plural = if live_blocks == 1 { "" } else { "s" };
        _ = write!(text, "\n  {} in {live_blocks} block{plural} from ", Human(live_bytes));
        _ = match profiler.sites.get(site) {
            Some((path, frame)) => write!(text, "{}:{}", String::from_utf8_lossy(path), frame.line),
            None => write!(text, "outside Ruby code"),
        };
        text.extend(survivals[site].trend.map(|_| ", and growing"));
    }
    (!sites.is_empty()).then_some(text)
}

/// The path, line, label and author of each frame. Stacks refer to them by index.
pub fn frames(ruby: &Ruby, sites: &Sites) -> RArray {
    ruby.ary_from_iter(sites.frames.iter().map(|frame| {
        let (path, author) = &sites.files[frame.file as usize];
        let author = match author {
            Author::Own => "own",
            Author::Library => "library",
            Author::User => "user",
        };
        (text(ruby, path), frame.line, text(ruby, &frame.label), ruby.sym_new(author))
    }))
}

pub fn lines(ruby: &Ruby, profiler: &Profiler, at_close: &[SiteUse], duration: Duration) -> Result<RArray, Error> {
    let (survivals, micros) = (survivals(profiler), profiler.survival.sample_micros(duration.as_micros() as u64));
    let mut stacks: Vec<Vec<&CallStack>> = vec![Vec::new(); at_close.len()];
    for stack in profiler.sites.stacks.iter().filter(|stack| stack.allocations > 0) {
        stacks[stack.site as usize].push(stack);
    }
    // How many referenced blocks a growing line has of each size, by which their holders are told.
    let mut growing_sizes = vec![BTreeMap::<u64, u64>::new(); at_close.len()];
    for block in profiler.recording.ledger.live().filter(|block| survivals[block.site as usize].trend.is_some()) {
        *growing_sizes[block.site as usize].entry(block.requested).or_default() += 1;
    }
    let describe = |stack: &&CallStack| -> Result<_, Error> {
        Ok(hash!(ruby, {
            frames: stack.frames.clone(),
            allocations: stack.allocations,
            bytes: stack.bytes,
            referenced_bytes: stack.live_bytes,
            surviving_bytes: stack.surviving_bytes.max(stack.live_bytes),
        }))
    };
    let sites = profiler.recording.ledger.sites().into_iter().zip(at_close).enumerate();
    ruby.ary_try_from_iter(sites.filter(|(_, (usage, _))| usage.allocations > 0).map(|(index, (usage, at_close))| {
        let (site, survival, end) = (profiler.sites.get(index), survivals.get(index), micros.len() - 1);
        let rate = survival.and_then(|survival| survival.trend).map(|trend| {
            let micros = micros[end].saturating_sub(micros[trend.from]).max(1);
            trend.gain(end) / Duration::from_micros(micros).as_secs_f64()
        });
        Ok(hash!(ruby, {
            site: index,
            path: site.map(|(path, _)| text(ruby, path)),
            lineno: site.map_or(0, |(_, frame)| frame.line),
            label: text(ruby, site.map_or(&[], |(_, frame)| &frame.label)),
            allocations: usage.allocations,
            bytes: usage.bytes,
            peak_bytes: usage.peak_bytes,
            peak_garbage_bytes: usage.peak_garbage_bytes,
            referenced_blocks: usage.live_blocks,
            referenced_bytes: usage.live_bytes,
            garbage_bytes: at_close.live_bytes - usage.live_bytes,
            growth_rate: rate.unwrap_or(0.0),
            survival: survival.map(|survival| survival.bytes.clone()).unwrap_or_default(),
            growing_sizes: ruby.hash_from_iter(growing_sizes[index].clone()),
            stacks: ruby.ary_try_from_iter(stacks[index].iter().map(describe))?,
        }))
    }))
}
