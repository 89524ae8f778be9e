//! Running programs under many limits.

use crate::program::Program;
use crate::ruby::Freeing;
use crate::run::{Outcome, Setup};
use cumo_pool_core::base::size::MIB;
use std::ops::Range;

/// What a generated program gets beside a multiple of its live bytes.
pub const EXTRA: u64 = 64 * MIB;

pub fn limit(program: &Program, factor: f64, extra: u64) -> u64 {
    (program.peak as f64 * factor) as u64 + extra
}

/// The least multiple of the live bytes, with `extra`, from which on the program fits. A pool that fits one limit
/// can fail a wider one, so this goes down from the widest.
pub fn least_factor(setup: Setup, program: &Program, extra: u64) -> f64 {
    let factors = [2.0, 1.5, 1.4, 1.25, 1.15, 1.1, 1.08, 1.05, 1.02];
    let fits = |&factor: &f64| setup.under(limit(program, factor, extra)).run(program).is_some();
    factors.into_iter().take_while(fits).last().unwrap_or(f64::INFINITY)
}

/// The least limit, in steps of 8 MiB, at which the program finishes.
pub fn least_limit(setup: Setup, program: &Program) -> u64 {
    (program.peak..).step_by(8 * MIB as usize).find(|&limit| setup.under(limit).run(program).is_some()).unwrap()
}

/// Finds the largest batch of which two steps fit in 1 GiB. Then trains at a part of that, with a short last batch in
/// each epoch.
pub fn train_near_the_largest_batch(setup: Setup, seed: u64, percent: u64) -> Option<Outcome> {
    let (setup, sizes) = (setup.under(1024 * MIB), (1..1 << 17).collect::<Vec<u64>>());
    let largest = sizes.partition_point(|&batch| setup.run(&Program::epochs(seed, [batch; 2])).is_some()) as u64;
    let batch = largest * percent / 100;
    let epoch = [batch, batch, batch, batch, batch * fastrand::Rng::with_seed(seed).u64(3..97) / 100];
    setup.run(&Program::epochs(seed, epoch.repeat(8)))
}

/// A trace from beside the repository, if it is there.
pub fn recorded(name: &str, passes: usize) -> Option<Program> {
    let path = format!("{}/../../../shared/traces/{name}.csv", env!("CARGO_MANIFEST_DIR"));
    Some(Program::recorded(&std::fs::read(path).ok()?, passes))
}

/// How generated programs fare. One is costly if it makes over twice the purchases of Cumo's pool, and 50.
#[derive(Debug, Default)]
pub struct Survey {
    pub over_1_1: usize,
    pub over_1_25: usize,
    pub worst: f64,
    pub costly_at_2: usize,
    pub costly_at_8: usize,
    /// Means, under a limit of eight times the live bytes.
    pub held: f64,
    pub purchases: f64,
}

impl Survey {
    pub fn of(seeds: Range<u64>, freeing: Freeing, streams: usize) -> Self {
        let (mut survey, count) = (Self::default(), (seeds.end - seeds.start) as f64);
        for seed in seeds {
            let program = &Program::generated(seed, streams);
            let factor = least_factor(Setup::gem(freeing), program, EXTRA);
            let run = |setup: Setup, factor| setup.under(limit(program, factor, EXTRA)).run(program);
            let compare =
                |factor| Some((run(Setup::gem(freeing), factor)?, run(Setup::stock(Freeing::ByHand), factor)?));
            let is_costly = |(gem, stock): &(Outcome, Outcome)| gem.purchases > 2 * stock.purchases + 50;
            let roomy = compare(8.0).unwrap();
            survey.over_1_1 += usize::from(factor > 1.1);
            survey.over_1_25 += usize::from(factor > 1.25);
            survey.worst = survey.worst.max(factor);
            survey.costly_at_2 += usize::from(compare(2.0).is_some_and(|runs| is_costly(&runs)));
            survey.costly_at_8 += usize::from(is_costly(&roomy));
            survey.held += roomy.0.peak_reserved as f64 / (program.peak + EXTRA) as f64 / count;
            survey.purchases += roomy.0.purchases as f64 / count;
        }
        survey
    }
}
