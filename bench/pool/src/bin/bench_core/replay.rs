//! The loads of `rake bench:peers`, with no driver under the pool.

use crate::{Result, median, new_pool};
use cumo_pool_core::allocator::{Allocator, Request};
use cumo_pool_core::base::{Owner, StreamHandle};
use cumo_pool_core::pool::Pool;
use std::sync::Barrier;
use std::time::{Duration, Instant};

/// Enough passes to show a pool that keeps growing, or trades segments back and forth.
const MIN_WARM_PASSES: usize = 20;
/// Short loads repeat for this long, so that an interrupt is not the median.
const WARM_TIME: Duration = Duration::from_millis(100);
/// Many scheduler time slices.
const THREAD_WINDOW: Duration = Duration::from_millis(300);
/// Handles below this one have a special meaning.
const FIRST_STREAM: usize = 16;
/// The bytes of one step, as `bench/lib/load.rb` writes it.
const STEP_BYTES: usize = 16;

struct Step {
    size: u64,
    slot: u32,
    frees: bool,
}

pub struct Load {
    steps: Vec<Step>,
    slots: usize,
}

impl Load {
    pub fn read(path: &str) -> Result<Self> {
        let bytes = std::fs::read(path).map_err(|error| format!("{path}: {error}"))?;
        let step = |bytes: &[u8]| -> Result<Step> {
            let (size, slot) =
                (u64::from_ne_bytes(bytes[..8].try_into()?), u32::from_ne_bytes(bytes[8..12].try_into()?));
            Ok(Step { size, slot, frees: bytes[12..] != [0; 4] })
        };
        let steps = bytes.chunks_exact(STEP_BYTES).map(step).collect::<Result<Vec<_>>>()?;
        let slots = steps.iter().map(|step| step.slot as usize + 1).max().ok_or(format!("no steps in {path}"))?;
        Ok(Self { steps, slots })
    }

    fn pairs(&self) -> f64 {
        self.steps.len() as f64 / 2.0
    }

    /// Returns the nanoseconds per pair.
    fn replay(&self, pool: &Pool, blocks: &mut [u64], stream: StreamHandle) -> Result<f64> {
        let start = Instant::now();
        for step in &self.steps {
            let block = &mut blocks[step.slot as usize];
            if step.frees {
                pool.free(*block, Owner::Native)?;
            } else {
                *block = pool.allocate(Request::new(step.size, Owner::Native).on(stream))?.address;
            }
        }
        Ok(start.elapsed().as_secs_f64() * 1e9 / self.pairs())
    }
}

fn driver_calls(pool: &Pool) -> u64 {
    let stats = pool.stats();
    stats.driver_allocations + stats.driver_frees
}

/// The first pass, on an empty pool, is the cold one. Every later pass counts as warm.
pub fn passes(load: &Load, limit: u64) -> Result<String> {
    let (pool, mut blocks) = (new_pool(limit)?, vec![0; load.slots]);
    let cold = load.replay(&pool, &mut blocks, StreamHandle::NULL)?;
    let cold_calls = driver_calls(&pool);
    let (mut warm, mut calls, mut last_calling_pass, start) = (Vec::new(), cold_calls, 1, Instant::now());
    while warm.len() < MIN_WARM_PASSES || start.elapsed() < WARM_TIME {
        warm.push(load.replay(&pool, &mut blocks, StreamHandle::NULL)?);
        if std::mem::replace(&mut calls, driver_calls(&pool)) != calls {
            last_calling_pass = warm.len() + 1;
        }
    }
    pool.check()?;
    let (warm, warm_calls, reserved) = (median(warm), calls - cold_calls, pool.stats().peak_reserved_bytes);
    let times = format!(r#""cold_ns":{cold:.1},"warm_ns":{warm:.1},"reserved_bytes":{reserved}"#);
    let calls =
        format!(r#""cold_calls":{cold_calls},"warm_calls":{warm_calls},"last_calling_pass":{last_calling_pass}"#);
    Ok(format!("{{{times},{calls}}}"))
}

/// Each thread replays the load on a stream of its own, from a common start.
pub fn threads(load: &Load, threads: usize) -> Result<String> {
    let (pool, ready) = (new_pool(u64::MAX)?, Barrier::new(threads));
    let race = |index| -> Result<(Instant, Instant, f64)> {
        let (mut blocks, stream) = (vec![0; load.slots], StreamHandle(FIRST_STREAM + index));
        let warm_up = load.replay(&pool, &mut blocks, stream);
        ready.wait();
        warm_up?;
        let (start, mut pairs) = (Instant::now(), 0.0);
        while start.elapsed() < THREAD_WINDOW {
            load.replay(&pool, &mut blocks, stream)?;
            pairs += load.pairs();
        }
        Ok((start, Instant::now(), pairs))
    };
    let runs = std::thread::scope(|scope| {
        let handles: Vec<_> = (0..threads).map(|index| scope.spawn(move || race(index))).collect();
        handles.into_iter().map(|handle| handle.join().map_err(|_| "a thread panicked")?).collect::<Result<Vec<_>>>()
    })?;
    let (start, finish, pairs) =
        runs.into_iter().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1), a.2 + b.2)).ok_or("no threads")?;
    Ok(format!(r#"{{"pairs_per_second":{:.0}}}"#, pairs / (finish - start).as_secs_f64()))
}
