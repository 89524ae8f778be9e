//! Reserved bytes against live ones, for programs whose sizes and live data change.

use cumo_pool_core::allocator::{Allocator, Request};
use cumo_pool_core::base::size::{GIB, KIB, MIB};
use cumo_pool_core::base::{Owner, StreamHandle};
use cumo_pool_core::pool::{IDLE_CHECKS, IDLE_KEPT, Pool, PoolOptions, Progress};
use cumo_pool_core::source::SimulatedSource;
use fastrand::Rng;
use std::cell::Cell;
use std::sync::Arc;

/// A pool, and the most that it has had in use.
struct Program(Pool, Cell<u64>);

impl Program {
    fn new(limit: Option<u64>) -> Self {
        Self::with(PoolOptions { initial_size: 0, limit })
    }

    fn with(options: PoolOptions) -> Self {
        Self(Pool::new(Arc::new(SimulatedSource::default()), options).unwrap(), Cell::new(0))
    }

    fn take_on(&self, stream: usize, size: u64) -> u64 {
        let block = self.0.allocate(Request::new(size, Owner::Buffer).on(StreamHandle(stream))).unwrap();
        self.1.set(self.1.get().max(self.0.stats().used_bytes));
        block.address
    }

    fn take(&self, size: u64) -> u64 {
        self.take_on(0, size)
    }

    fn free(&self, address: u64) {
        self.0.free(address, Owner::Buffer).unwrap();
    }

    fn replace(&self, block: &mut u64, size: u64) {
        self.free(std::mem::replace(block, self.take(size)));
    }

    fn idle_for_one_check(&self) {
        self.0.age();
        while self.0.release_idle() != Progress::Done {}
    }

    fn driver_calls(&self) -> u64 {
        self.0.stats().driver_allocations + self.0.stats().driver_frees
    }

    #[track_caller]
    fn assert_within(&self, ratio: f64, slack: u64, case: u64) {
        let (reserved, live) = (self.0.stats().peak_reserved_bytes, self.1.get());
        let bound = (live as f64 * ratio) as u64 + slack;
        assert!(reserved <= bound, "case {case}: {} MiB reserved for {} live", reserved / MIB, live / MIB);
        assert_eq!(self.0.check(), Ok(()));
    }
}

#[test]
fn growing_caches_stay_close_to_their_size_and_fit_a_tight_limit() {
    for limit in [None, Some(49 * 32 * MIB * 6 / 5)] {
        let program = Program::new(limit);
        let mut caches = [(); 48].map(|()| program.take(16 * MIB));
        for size in (16 * MIB..=32 * MIB).step_by(8 * KIB as usize) {
            caches.iter_mut().for_each(|cache| program.replace(cache, size));
        }
        program.assert_within(1.35, 64 * MIB, 0);
    }
}

#[test]
fn small_results_do_not_pin_the_temporaries_of_changing_batches() {
    for seed in 0..10 {
        let (program, mut random) = (Program::new((seed % 2 == 0).then_some(GIB)), Rng::with_seed(seed));
        for _ in 0..2000 {
            let n = random.u64(64..=2048);
            let temporaries: Vec<_> =
                (0..12).map(|i| program.take(if i < 6 { 16 * n * n } else { 16384 * n })).collect();
            program.take(64 * n);
            temporaries.into_iter().for_each(|block| program.free(block));
        }
        program.assert_within(1.35, 64 * MIB, seed);
    }
}

#[test]
fn survivors_of_any_size_do_not_pin_a_growing_block() {
    let runs = [(2000, 300_000), (300, 4 * MIB), (600, MIB), (400, 300_000)];
    let survivors = [64 * KIB, 512 * KIB, MIB, 2 * MIB, 3 * MIB];
    for (survivor, (steps, growth)) in survivors.into_iter().flat_map(|survivor| runs.map(|run| (survivor, run))) {
        let program = Program::new(None);
        let mut block = program.take(1);
        for step in 1..=steps {
            program.replace(&mut block, growth * step);
            program.take(survivor);
        }
        program.assert_within(1.35, 64 * MIB, survivor);
        assert!(program.driver_calls() < 1000);
    }
}

/// Phases of temporaries whose size drifts or jumps, on a few streams, with survivors of which some die later.
#[test]
fn random_programs_stay_close_to_their_live_bytes() {
    for seed in 0..60 {
        let (program, mut random, mut survivors) = (Program::new(None), Rng::with_seed(seed), Vec::new());
        let streams = random.usize(1..=4);
        for _ in 0..8 {
            let (mut size, drift) = ((1 << random.u32(16..27)) as f64, 0.99 + random.f64() * 0.02);
            let (count, survivor, stream) = (random.usize(1..12), 1 << random.u32(6..21), 10 + random.usize(..streams));
            for _ in 0..150 {
                size *= drift;
                let vary = |_| program.take_on(stream, (size * (0.5 + random.f64())) as u64);
                let temporaries: Vec<_> = (0..count).map(vary).collect();
                survivors.push(program.take_on(stream, random.u64(1..=survivor)));
                temporaries.into_iter().for_each(|block| program.free(block));
                if random.u8(..3) == 0 {
                    program.free(survivors.swap_remove(random.usize(..survivors.len())));
                }
            }
        }
        program.assert_within(2.0, 128 * MIB, seed);
    }
}

#[test]
fn a_tiny_block_leaves_large_segments_free_to_go() {
    let program = Program::new(None);
    let [a, b, c] = [GIB, GIB / 2, GIB / 2].map(|size| program.take(size));
    program.free(b);
    program.take(4 * KIB);
    [a, c].into_iter().for_each(|block| program.free(block));
    program.0.free_all_blocks(None).unwrap();
    assert!(program.0.reserved() <= 8 * MIB);
}

#[test]
fn each_of_many_streams_holds_only_what_it_uses() {
    let program = Program::new(None);
    (10..4010).for_each(|stream| _ = program.take_on(stream, 4 * KIB));
    assert_eq!(program.0.reserved(), 4000 * 4 * KIB);
}

#[test]
fn resetting_the_peaks_steers_nothing() {
    let calls = [false, true].map(|resets| {
        let (program, mut random) = (Program::new(None), Rng::with_seed(1));
        for _ in 0..300 {
            resets.then(|| program.0.reset_peaks());
            let size = random.u64(MIB..200 * MIB);
            [(); 4].map(|()| program.take(size)).into_iter().for_each(|block| program.free(block));
        }
        program.driver_calls()
    });
    assert_eq!(calls[0], calls[1]);
}

#[test]
fn only_segments_that_stay_empty_are_released_as_idle() {
    let program = Program::with(PoolOptions { initial_size: 16 * MIB, limit: None });
    let job = || [(); 32].map(|()| program.take(32 * MIB)).into_iter().for_each(|block| program.free(block));
    for _ in 0..3 * IDLE_CHECKS {
        job();
        (0..IDLE_CHECKS).for_each(|_| program.idle_for_one_check());
    }
    assert_eq!(program.0.stats().driver_frees, 0);
    program.idle_for_one_check();
    assert!((IDLE_KEPT / 2..=IDLE_KEPT).contains(&program.0.reserved()));
    assert!(program.0.segments().iter().any(|&(_, size)| size == 16 * MIB));
}

#[test]
fn an_initial_size_is_never_idle() {
    let program = Program::with(PoolOptions { initial_size: GIB, limit: None });
    (0..3 * IDLE_CHECKS).for_each(|_| program.idle_for_one_check());
    assert_eq!(program.0.reserved(), GIB);
}
