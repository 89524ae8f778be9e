//! The rules of the pool, the pacer and the ladder, judged on whole programs. `report` prints the figures.

mod program;
mod report;
mod ruby;
mod run;
mod stock;
mod survey;

use cumo_pool_core::allocator::{Allocator, Request};
use cumo_pool_core::base::size::{self, GIB, MIB};
use cumo_pool_core::base::{Kind, Owner, StreamHandle};
use cumo_pool_core::pool::{BlockState, Pool, PoolOptions};
use cumo_pool_core::source::SimulatedSource;
use fastrand::Rng;
use program::Program;
use ruby::Freeing;
use run::Setup;
use std::sync::Arc;
use survey::{EXTRA, Survey, least_limit, limit, recorded, train_near_the_largest_batch};

/// The worst program for a pool that cannot move blocks: it fills up to `most`, keeps only the smallest block of each
/// segment, and fills up again with other sizes. It may scavenge. After each round `check` gets the bytes of the
/// segments that are pinned, the live bytes and their peak. Gives the number of requests that were refused.
fn pin_segments(random: &mut Rng, most: u64, limit: u64, check: impl Fn(u64, u64, u64) -> bool) -> usize {
    let card = Arc::new(SimulatedSource::with_capacity(Kind::Managed, limit));
    let (pool, streams) = (Pool::new(card, PoolOptions::default()).unwrap(), random.usize(1..4));
    let (mut peak, mut refused) = (0, 0);
    for round in 0..30 {
        let largest = (most >> random.u32(0..9)).max(MIB);
        loop {
            let size = size::round(if random.u8(..3) == 0 { MIB } else { random.u64(largest / 2..=largest).max(MIB) });
            if pool.stats().used_bytes + size > most {
                break;
            }
            let request = Request::new(size, Owner::Buffer).on(StreamHandle(16 * random.usize(..streams)));
            if pool.allocate(request).is_err() {
                refused += 1;
                break;
            }
            peak = peak.max(pool.stats().used_bytes);
        }
        let mut pinned = 0;
        for mut segment in pool.snapshot() {
            segment.blocks.retain(|block| matches!(block.state, BlockState::Used(_)));
            segment.blocks.sort_by_key(|block| block.size);
            let kept = segment.blocks.first().is_some_and(|block| block.size < segment.size / 2 || random.bool());
            pinned += if kept { segment.size } else { 0 };
            segment.blocks[kept.into()..].iter().for_each(|it| _ = pool.free(it.address, Owner::Buffer).unwrap());
        }
        let live = pool.stats().used_bytes;
        assert!(check(pinned, live, peak), "round {round}: {pinned} pinned by {live} after {peak}, under {limit}");
    }
    refused
}

#[test]
fn large_blocks_fit_the_stated_multiple_of_their_live_bytes_whichever_of_them_die() {
    for mut random in (0..40).map(Rng::with_seed) {
        let limit = random.u64(64..2048) * MIB;
        assert_eq!(
            pin_segments(&mut random, limit * 10 / 17, limit, |pinned, live, _| pinned <= live / 8 * 9 + limit / 3),
            0
        );
    }
}

#[test]
fn holes_are_bounded_by_the_peak_on_a_large_card_and_where_the_limit_forces_scavenging() {
    let mut refused = 0;
    for mut random in (0..40).map(Rng::with_seed) {
        let most = random.u64(256..4096) * MIB;
        let always = |pinned, live: u64, peak: u64| pinned <= live / 8 * 9 + 2 * peak.max(768 * MIB);
        let with_room = |pinned, live, peak: u64| pinned <= 9 * live + peak.max(768 * MIB) / 3;
        pin_segments(&mut random, most, 80 * GIB, |pinned, live, peak| {
            always(pinned, live, peak) && with_room(pinned, live, peak)
        });
        refused += pin_segments(&mut random, most, most, always);
    }
    assert!(refused > 0, "no program came to the last steps");
}

#[test]
fn after_a_search_training_with_a_short_last_batch_fits_at_95_percent_of_the_largest() {
    for (seed, freeing) in (100..130).zip([Freeing::ByHand, Freeing::Aging].into_iter().cycle()) {
        let setup = Setup { has_run_out: true, ..Setup::gem(freeing) };
        assert!(train_near_the_largest_batch(setup, seed, 95).is_some(), "seed {seed}");
    }
}

#[test]
fn generated_programs_fit_tight_limits_with_few_driver_calls() {
    let survey = Survey::of(1000..1010, Freeing::Young, 1);
    assert!(survey.worst <= 1.4 && survey.costly_at_2 <= 2 && survey.costly_at_8 == 0, "{survey:?}");
}

#[test]
fn generated_programs_fit_on_several_streams_however_their_blocks_die() {
    for (seed, freeing) in (2000..2024).zip([Freeing::ByHand, Freeing::Young, Freeing::Aging].into_iter().cycle()) {
        let program = Program::generated(seed, 3);
        assert!(Setup::gem(freeing).under(limit(&program, 1.25, EXTRA)).run(&program).is_some(), "seed {seed}");
    }
}

#[test]
fn garbage_stays_within_its_worst_case_and_the_garbage_limit_lowers_that() {
    for seed in 0..36 {
        let program = Program::generated(seed, 1);
        let (objects, garbage_limit, ceiling) = match seed % 3 {
            0 => (25_000, None, (5 * program.largest_block()).clamp(208 * MIB, 1536 * MIB)),
            1 => (9_000_000, None, 1536 * MIB),
            _ => (9_000_000, Some(16 * MIB), 16 * MIB),
        };
        let used = Setup { objects, garbage_limit, ..Setup::gem(Freeing::Aging) }.run(&program).unwrap().peak_used;
        let bound = program.peak / 8 * 9 + ceiling / 8 * 17 + 3 * program.largest_block();
        assert!(used <= bound, "seed {seed}: {} MiB, over {}", used / MIB, bound / MIB);
    }
}

#[test]
fn a_decoding_server_finishes_at_the_least_limit_of_cumos_pool_with_no_longer_a_tail() {
    let (stock, gem) = (Setup::stock(Freeing::Aging), Setup::gem(Freeing::Aging));

    for program in &[0, 1, 2].map(Program::decoding_server) {
        let limit = least_limit(stock, program);
        let [stock, gem] = [stock, gem].map(|setup| setup.under(limit).run(program).map(|it| it.slow_laps(4)));
        assert!(gem.is_some() && gem <= stock, "{gem:?} against {stock:?} under {} MiB", limit / MIB);
    }
}

#[test]
#[ignore = "needs the traces in ../shared/traces, which are not in this repository"]
fn recorded_traces_fit_close_to_their_live_bytes_and_cumos_stop_calling_the_driver() {
    for name in ["cumo/cg", "cumo/kmeans", "cumo/transformer", "idealloc/resnet50"] {
        let [once, thrice] = [1, 3].map(|passes| recorded(name, passes).expect("the trace is missing"));
        let setup = Setup::gem(Freeing::ByHand);
        assert!(setup.under(limit(&once, 1.08, 0)).run(&once).is_some(), "{name}");
        let passes = setup.under(8 * GIB).run(&thrice).unwrap().laps;
        assert!(passes[0].1 == passes[2].1 || !name.starts_with("cumo"), "{name}: {passes:?}");
    }
}
