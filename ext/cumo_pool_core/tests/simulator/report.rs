//! Tables for choosing a rule or a number. They assert nothing, and run only on request:
//!
//! ```sh
//! cargo test --release -p cumo_pool_core --test simulator -- --ignored --nocapture --test-threads 1
//! ```

use crate::program::Program;
use crate::ruby::Freeing;
use crate::run::Setup;
use crate::survey::{Survey, least_factor, least_limit, recorded, train_near_the_largest_batch};
use cumo_pool_core::base::size::{GIB, MIB};

#[test]
#[ignore = "prints a table"]
fn generated_programs() {
    let count = std::env::var("PROGRAMS").map_or(200, |count| count.parse().unwrap());
    for (freeing, streams) in [(Freeing::ByHand, 1), (Freeing::Young, 1), (Freeing::Promoted, 1), (Freeing::Aging, 3)] {
        println!("{freeing:?} on {streams}: {:.2?}", Survey::of(0..count, freeing, streams));
    }
}

#[test]
#[ignore = "prints a table"]
fn recorded_traces() {
    let names = ["cumo/cg", "cumo/kmeans", "cumo/transformer", "idealloc/resnet50", "idealloc/S_1"];
    for name in names.into_iter().chain(["idealloc/pangu_2.6B", "idealloc/tiny_bert", "idealloc/bert_large"]) {
        let (Some(once), Some(program)) = (recorded(name, 1), recorded(name, 8)) else { return };
        let setup = Setup::gem(Freeing::ByHand).under(8 * GIB);
        let (outcome, factor) = (setup.run(&program).unwrap(), least_factor(setup, &once, 0));
        let calls: Vec<_> = outcome.laps.iter().map(|lap| lap.1).collect();
        let held = outcome.peak_reserved as f64 / program.peak as f64;
        println!("{name:20} fits {factor:.2}, holds {held:.2}, driver calls by pass {calls:?}");
    }
}

#[test]
#[ignore = "prints a table"]
fn decoding_server() {
    for seed in 0..3 {
        let program = Program::decoding_server(seed);
        let setups = [Setup::stock(Freeing::Aging), Setup::gem(Freeing::Aging)];
        let least = setups.map(|setup| least_limit(setup, &program));
        print!("live {} MiB, least limit of stock and gem {:?}", program.peak / MIB, least.map(|it| it / MIB));
        for limit in [least[0], least[0] + 64 * MIB, 8 * GIB] {
            print!("\n  {:5} MiB:", limit / MIB);
            for outcome in setups.iter().filter_map(|setup| setup.under(limit).run(&program)) {
                let (time, slow, calls) = (outcome.time, outcome.slow_laps(4), outcome.driver_calls);
                print!("  {time:.2?} p99 {slow:.0?} {calls} calls {}+{} GCs", outcome.minors, outcome.majors);
            }
        }
        println!();
    }
}

#[test]
#[ignore = "prints a table"]
fn pacing() {
    let programs = [
        ("4 MiB", Program::expression(4 * MIB, 2000), 25_000),
        ("4 MiB, medium heap", Program::expression(4 * MIB, 450), 430_000),
        ("4 MiB, large heap", Program::expression(4 * MIB, 450), 2_030_000),
        ("16 MiB", Program::expression(16 * MIB, 800), 25_000),
        ("64 MiB", Program::expression(64 * MIB, 200), 25_000),
        ("256 MiB", Program::expression(256 * MIB, 200), 25_000),
        ("training", Program::training(60), 25_000),
    ];
    for (name, program, objects) in programs {
        let it = Setup { objects, ..Setup::gem(Freeing::Aging) }.under(8 * GIB).run(&program).unwrap();
        let (minors, majors, held, calls) = (it.minors, it.majors, it.peak_reserved / MIB, it.driver_calls);
        println!(
            "{name:20} {:.0?}, GC {:.0?} ({minors} + {majors}), {held} MiB, {calls} calls",
            it.time, it.collecting
        );
    }
}

#[test]
#[ignore = "prints a table"]
fn short_batches() {
    for (freeing, has_run_out) in [Freeing::ByHand, Freeing::Aging].into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        for percent in [90, 95] {
            let setup = Setup { has_run_out, ..Setup::gem(freeing) };
            let outcomes: Vec<_> =
                (0..60).filter_map(|seed| train_near_the_largest_batch(setup, seed, percent)).collect();
            let calls = outcomes.iter().map(|it| it.driver_calls).sum::<u64>() / outcomes.len() as u64;
            let when = if has_run_out { "after the search" } else { "in a new process" };
            println!("{freeing:?} at {percent}% {when}: {} of 60 fit, with {calls} driver calls each", outcomes.len());
        }
    }
}
