//! How the cost of a pair changes with the number of holes, and of live blocks.

use crate::{HEAP, Result, median, new_pool};
use cumo_pool_core::allocator::{Allocator, Request};
use cumo_pool_core::base::Owner;
use cumo_pool_core::base::size::GRAIN;
use cumo_pool_core::pool::Pool;
use std::time::Instant;

const SEED: u64 = 1;
/// Sizes are drawn ahead of time, into a table that stays in the cache.
const SIZES: usize = 4096;
/// Timings of the holes, of which the median is printed.
const REPEATS: usize = 5;

fn allocate(pool: &Pool, size: u64) -> Result<u64> {
    Ok(pool.allocate(Request::new(size, Owner::Native))?.address)
}

fn nanoseconds_per_pair(pairs: usize, mut pair: impl FnMut(usize) -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    (0..pairs).try_for_each(&mut pair)?;
    Ok(start.elapsed().as_secs_f64() * 1e9 / pairs as f64)
}

/// Frees every other one of `blocks` distinct sizes, then asks for sizes from that whole range.
pub fn holes(blocks: usize, pairs: usize) -> Result<String> {
    let (pool, mut random) = (new_pool(u64::MAX)?, fastrand::Rng::with_seed(SEED));
    let kept = (1..=blocks as u64).map(|grains| allocate(&pool, grains * GRAIN)).collect::<Result<Vec<_>>>()?;
    for &address in kept.iter().step_by(2) {
        pool.free(address, Owner::Native)?;
    }
    let sizes: [u64; SIZES] = std::array::from_fn(|_| random.u64(1..=blocks as u64) * GRAIN);
    let pair = |index: usize| {
        pool.free(allocate(&pool, sizes[index % SIZES])?, Owner::Native)?;
        Ok(())
    };
    let times = (0..REPEATS).map(|_| nanoseconds_per_pair(pairs, pair)).collect::<Result<_>>()?;
    Ok(format!(r#"{{"ns":{:.1}}}"#, median(times)))
}

/// Keeps `blocks` live, log-uniform from 256 B to 64 KiB, and replaces one at random at a time.
/// The bookkeeping is the capacity held on the heap afterwards, holes and spare room included.
pub fn live(blocks: usize, pairs: usize) -> Result<String> {
    let mut random = fastrand::Rng::with_seed(SEED);
    let sizes: [u64; SIZES] = std::array::from_fn(|_| (256.0 * 256f64.powf(random.f64())) as u64);
    let mut addresses = Vec::with_capacity(blocks);
    let before = HEAP.allocated();
    let pool = new_pool(u64::MAX)?;
    for index in 0..blocks {
        addresses.push(allocate(&pool, sizes[index % SIZES])?);
    }
    let time = nanoseconds_per_pair(pairs, |index| {
        let address = &mut addresses[random.usize(..blocks)];
        pool.free(*address, Owner::Native)?;
        *address = allocate(&pool, sizes[index % SIZES])?;
        Ok(())
    })?;
    Ok(format!(r#"{{"ns":{time:.1},"bookkeeping_bytes":{}}}"#, HEAP.allocated() - before))
}
