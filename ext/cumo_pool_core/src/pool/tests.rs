use super::*;
use crate::base::size::{GIB, KIB, MIB};
use crate::base::{Cause, Context};
use crate::source::SimulatedSource;

const OWNER: Owner = Owner::Buffer;

fn pool(limit: Option<u64>) -> Pool {
    Pool::new(Arc::new(SimulatedSource::default()), PoolOptions { initial_size: 0, limit }).unwrap()
}

fn on(pool: &Pool, stream: usize, size: u64) -> Result<u64> {
    pool.allocate(Request::new(size, OWNER).on(StreamHandle(stream))).map(|block| block.address)
}

fn take(pool: &Pool, size: u64) -> u64 {
    on(pool, 0, size).unwrap()
}

fn churn(pool: &Pool, stream: usize, size: u64) {
    pool.free(on(pool, stream, size).unwrap(), OWNER).unwrap();
}

#[test]
fn a_small_block_does_not_pin_a_large_segment() {
    for (large, small) in [(GIB, 10 * KIB), (GIB, 16 * MIB), (100 * MIB, KIB)] {
        let pool = pool(Some(large * 3 / 2));
        churn(&pool, 0, large);
        take(&pool, small);
        assert!(on(&pool, 0, large).is_ok(), "{large} after {small}");
    }
}

#[test]
fn rising_sizes_do_not_run_away() {
    let pool = pool(None);
    (1..=256).for_each(|size| churn(&pool, 0, size * MIB));
    assert!(pool.stats().peak_reserved_bytes <= 600 * MIB, "{:?}", pool.stats());
}

#[test]
fn a_workload_over_many_streams_stops_calling_the_driver() {
    let pool = pool(None);
    let round = || (10..18).for_each(|stream| churn(&pool, stream, 64 * MIB));
    (0..4).for_each(|_| round());
    let warm = pool.stats().driver_allocations;
    round();
    assert_eq!(pool.stats().driver_allocations, warm);
}

#[test]
fn threads_whose_segments_lie_side_by_side_each_free_on_the_warm_path() {
    let (pool, turn) = (pool(None), std::sync::Barrier::new(2));
    let is_warm = |stream| {
        churn(&pool, stream, KIB);
        turn.wait();
        pool.try_free(on(&pool, stream, KIB).unwrap(), OWNER).is_some()
    };
    let warm = std::thread::scope(|scope| [10, 11].map(|it| scope.spawn(move || is_warm(it))).map(|it| it.join()));
    assert!(matches!(warm, [Ok(true), Ok(true)]));
    assert!(matches!(pool.segments()[..], [(first, size), (second, _)] if first + size == second));
}

#[test]
fn abandoned_streams_do_not_pile_up() {
    for size in [KIB, 64 * MIB] {
        let pool = pool(None);
        (10..500).for_each(|stream| churn(&pool, stream, size));
        assert!(pool.stats().peak_reserved_bytes <= 2 * size + 64 * MIB);
        assert!(pool.lanes.count() <= 32);
    }
}

#[test]
fn impossible_sizes_change_nothing() {
    let pool = pool(Some(GIB));
    churn(&pool, 0, 8 * KIB);
    let before = pool.stats();
    assert_eq!(take(&pool, 0), 0);
    for size in [1 << 41, u64::MAX - 7] {
        assert!(
            on(&pool, 0, size)
                .unwrap_err()
                .to_string()
                .starts_with(&format!("out of memory to allocate {size} bytes (total 8192 bytes)"))
        );
    }
    assert_eq!(pool.stats(), before);
}

#[test]
fn the_whole_limit_can_be_used() {
    let pool = pool(Some(5 * MIB + KIB));
    take(&pool, 3 * MIB);
    take(&pool, MIB);
    take(&pool, MIB);
    take(&pool, 4);
    take(&pool, 100);
    assert!(on(&pool, 0, 1).unwrap_err().is_out_of_memory());
}

#[test]
fn holes_are_named_as_fragmentation() {
    let pool = pool(Some(8 * MIB));
    let blocks: Vec<_> = (0..16).map(|_| take(&pool, MIB / 2)).collect();
    blocks.iter().step_by(2).for_each(|&address| _ = pool.free(address, OWNER).unwrap());
    let Err(Error::OutOfMemory(details)) = on(&pool, 0, 2 * MIB) else { panic!("it fitted") };
    assert_eq!(details.cause(), Cause::Fragmentation);
}

#[test]
fn an_initial_size_serves_every_class() {
    let pool = Pool::new(Arc::new(SimulatedSource::default()), PoolOptions { initial_size: GIB, limit: None }).unwrap();
    churn(&pool, 9, 2 * MIB);
    [1, 100, MIB].into_iter().for_each(|size| churn(&pool, 0, size));
    assert_eq!((pool.stats().driver_allocations, pool.stats().driver_frees), (2, 0));
}

#[test]
fn close_refuses_while_blocks_live() {
    let pool = pool(None);
    let address = take(&pool, KIB);
    assert!(matches!(pool.close(), Err(Error::InUse { blocks: 1, bytes: KIB })));
    pool.free(address, OWNER).unwrap();
    pool.close().unwrap();
    assert_eq!(pool.source().reserved(&Context::NONE), 0);
    assert!(matches!(on(&pool, 0, KIB), Err(Error::Closed(_))));
}

#[test]
fn random_programs_keep_the_limit_and_on_one_stream_the_exact_peak() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let pool = pool(Some(48 * MIB));
        let (mut live, mut used, mut peak) = (Vec::new(), 0, 0);
        for _ in 0..500 {
            if random.u8(..5) < 2 && !live.is_empty() {
                used -= pool.free(live.swap_remove(random.usize(..live.len())), OWNER).unwrap();
            } else {
                let bits = random.u32(1..24);
                let size = random.u64(1..1 << bits);
                if let Ok(address) = on(&pool, 10 + random.usize(..=seed as usize % 4), size) {
                    live.push(address);
                    used += size::round(size);
                }
            }
            peak = peak.max(used);
            let stats = pool.stats();
            let least = if seed % 4 == 0 { peak } else { used };
            assert!(stats.used_bytes == used && (least..=peak).contains(&stats.peak_used_bytes), "seed {seed}");
            assert_eq!(pool.check(), Ok(()), "seed {seed}");
        }
    }
}
