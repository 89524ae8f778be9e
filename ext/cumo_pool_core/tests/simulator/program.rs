//! Programs for the simulator: generated ones, and a few that stand for real work.

use cumo_pool_core::base::size::{self, KIB, MIB};
use cumo_pool_core::observe::trace::{Action, Reader};
use fastrand::Rng;
use std::collections::{HashMap, VecDeque};

/// Blocks are numbered in the order that they are taken.
#[derive(Clone, Copy)]
pub enum Event {
    Take {
        size: u64,
        stream: usize,
    },
    Drop(usize),
    /// The end of a step, a token or a pass.
    Lap,
}

#[derive(Default)]
pub struct Program {
    pub events: Vec<Event>,
    /// The most that is live at once.
    pub peak: u64,
    sizes: Vec<u64>,
    live: u64,
    stream: usize,
}

/// Each order of magnitude is as likely as the next.
fn magnitude(random: &mut Rng, low: u64, high: u64) -> u64 {
    (low as f64 * (high as f64 / low as f64).powf(random.f64())) as u64
}

#[derive(Clone, Copy)]
enum Sizes {
    Steady,
    ByStep,
    Rising,
    ByBlock,
}

/// One kind of step: a run of temporaries, and one result that outlives the step.
struct Phase {
    largest: u64,
    count: u64,
    sizes: Sizes,
    /// How many temporaries are live at once.
    window: usize,
    result: u64,
    results_kept: usize,
    results: VecDeque<usize>,
    stream: usize,
}

impl Phase {
    fn new(random: &mut Rng, streams: usize) -> Self {
        let largest = magnitude(random, 100 * KIB, 400 * MIB);
        Self {
            largest,
            count: (magnitude(random, 200 * MIB, 1200 * MIB) / largest).clamp(2, 150),
            sizes: [Sizes::Steady, Sizes::ByStep, Sizes::Rising, Sizes::ByBlock][random.usize(..4)],
            window: if random.u8(..5) < 3 { usize::MAX } else { 2 },
            result: magnitude(random, 4 * KIB, 4 * MIB),
            results_kept: magnitude(random, 5, 400) as usize,
            results: VecDeque::new(),
            stream: 16 * random.usize(..streams),
        }
    }

    fn step(&mut self, program: &mut Program, random: &mut Rng, progress: f64) {
        let (batch, result_at, mut temporaries) = (random.f64(), random.u64(..self.count), VecDeque::new());
        program.stream = self.stream;
        for index in 0..self.count {
            let share = match self.sizes {
                Sizes::Steady => 1.0,
                Sizes::ByStep => 0.4 + 0.6 * batch,
                Sizes::Rising => 0.5 + 0.5 * progress,
                Sizes::ByBlock => 0.1 + 0.9 * random.f64(),
            };
            temporaries.push_back(program.take((self.largest as f64 * share) as u64));
            if index == result_at {
                self.results.push_back(program.take(self.result));
            }
            program.drop_oldest(&mut temporaries, self.window);
        }
        temporaries.into_iter().rev().for_each(|block| program.drop(block));
        program.drop_oldest(&mut self.results, self.results_kept);
    }
}

impl Program {
    pub fn take(&mut self, size: u64) -> usize {
        self.events.push(Event::Take { size, stream: self.stream });
        self.sizes.push(size::round(size));
        self.live += size::round(size);
        self.peak = self.peak.max(self.live);
        self.sizes.len() - 1
    }

    pub fn drop(&mut self, block: usize) {
        self.events.push(Event::Drop(block));
        self.live -= self.sizes[block];
    }

    fn drop_oldest(&mut self, blocks: &mut VecDeque<usize>, keep: usize) {
        blocks.drain(..blocks.len().saturating_sub(keep)).for_each(|block| self.drop(block));
    }

    /// Takes a block and then drops the `inputs`, as an operation on temporaries does.
    fn operate(&mut self, size: u64, inputs: &[usize]) -> usize {
        let output = self.take(size);
        inputs.iter().for_each(|&block| self.drop(block));
        output
    }

    pub fn lap(&mut self) {
        self.events.push(Event::Lap);
    }

    pub fn largest_block(&self) -> u64 {
        self.sizes.iter().copied().max().unwrap_or(0)
    }

    /// Weights, then steps that take turns among up to three phases, each on one of `streams` streams.
    pub fn generated(seed: u64, streams: usize) -> Self {
        const STEPS: usize = 120;
        let (mut program, random) = (Self::default(), &mut Rng::with_seed(seed));
        for _ in 0..random.u32(..40) {
            program.take(magnitude(random, MIB, 32 * MIB));
        }
        let mut phases: Vec<_> = (0..random.u32(1..=3)).map(|_| Phase::new(random, streams)).collect();
        let turn = [1, 1, 10, 40][random.usize(..4)];
        for step in 0..STEPS {
            let index = step / turn % phases.len();
            phases[index].step(&mut program, random, step as f64 / STEPS as f64);
            program.lap();
        }
        program
    }

    /// Four threads take turns to decode a token, for batches of 8 to 32, with 264 MiB of weights. Each token
    /// replaces every cache by a longer one.
    pub fn decoding_server(seed: u64) -> Self {
        const LAYERS: usize = 6;
        let (mut program, mut random) = (Self::default(), Rng::with_seed(seed));
        for size in [4, 4, 4, 16, 16].repeat(LAYERS) {
            let draws = program.take(size * MIB);
            program.operate(size * MIB, &[draws]);
        }
        for _ in 0..3 {
            let mut requests = [(); 4].map(|()| (4 * KIB * random.u64(8..=32), [[None; 2]; LAYERS]));
            for token in 1..=64 {
                for (row, caches) in &mut requests {
                    caches.iter_mut().for_each(|caches| program.decode_layer(*row, *row * token, caches));
                    program.lap();
                }
            }
            requests.iter().flat_map(|(_, caches)| caches.as_flattened()).flatten().for_each(|&it| program.drop(it));
        }
        program
    }

    fn decode_layer(&mut self, row: u64, length: u64, caches: &mut [Option<usize>; 2]) {
        for cache in caches {
            let inputs: Vec<_> = cache.iter().copied().chain([self.take(row)]).collect();
            *cache = Some(self.operate(length, &inputs));
        }
        let scores = length / KIB;
        let sizes = [length, scores, scores, scores, length, row, row, row, 512, row, 4 * row, 4 * row, row, row, row];
        let first = self.take(row);
        let last = sizes.into_iter().fold(first, |input, size| self.operate(size, &[input]));
        self.drop(last);
    }

    /// `y = a * b + c; total += (y - a) * (y + b) / c`, on arrays of `size`.
    pub fn expression(size: u64, rounds: usize) -> Self {
        let mut program = Self::default();
        let [_, _, _, mut y, mut total] = [(); 5].map(|()| program.take(size));
        for _ in 0..rounds {
            let product = program.take(size);
            y = program.operate(size, &[product, y]);
            let factors = [(); 2].map(|()| program.take(size));
            let product = program.operate(size, &factors);
            let quotient = program.operate(size, &[product]);
            total = program.operate(size, &[quotient, total]);
            program.lap();
        }
        program
    }

    /// Activations of 8 MiB that live through a forward pass and die in the backward one.
    pub fn training(steps: usize) -> Self {
        let mut program = Self::default();
        (0..65).for_each(|_| _ = program.take(8 * MIB));
        for _ in 0..steps {
            let layer = |_| {
                let product = program.take(8 * MIB);
                program.operate(8 * MIB, &[product])
            };
            let tape: Vec<_> = (0..100).map(layer).collect();
            tape.into_iter().rev().for_each(|block| program.drop(block));
            program.lap();
        }
        program
    }

    /// A network whose weights are replaced at each step, on each of `batches` in turn. A sample has 4 to 64 KiB in
    /// each layer.
    pub fn epochs(seed: u64, batches: impl IntoIterator<Item = u64>) -> Self {
        let (mut program, mut random) = (Self::default(), Rng::with_seed(seed));
        let layer = |_| {
            let (row, size) = (4 * KIB << random.u32(0..5), magnitude(&mut random, 256 * KIB, 16 * MIB));
            (row, size, program.take(size))
        };
        let mut layers: Vec<_> = (0..3 + seed % 6).map(layer).collect();
        for batch in batches {
            let forward = |&(row, ..): &(u64, u64, usize)| {
                let product = program.take(row * batch);
                program.operate(row * batch, &[product])
            };
            let mut tape: Vec<_> = layers.iter().map(forward).collect();
            let mut error = program.take(4 * batch);
            for (row, size, weights) in layers.iter_mut().rev() {
                let gradient = program.take(*size);
                error = program.operate(*row * batch, &[error, tape.pop().unwrap()]);
                *weights = program.operate(*size, &[*weights, gradient]);
            }
            program.drop(error);
            program.lap();
        }
        program
    }

    /// A recorded trace, `passes` times. Each pass drops what it has left.
    pub fn recorded(trace: &[u8], passes: usize) -> Self {
        let mut program = Self::default();
        for _ in 0..passes {
            let mut blocks = HashMap::new();
            for event in Reader::new(trace).unwrap() {
                match event.unwrap().action {
                    Action::Allocate { pointer, size: size @ 1.., .. } => {
                        _ = blocks.insert(pointer, program.take(size))
                    }
                    Action::Free { pointer } => blocks.remove(&pointer).into_iter().for_each(|it| program.drop(it)),
                    _ => {}
                }
            }
            let mut left: Vec<_> = blocks.into_values().collect();
            left.sort_unstable();
            left.into_iter().for_each(|block| program.drop(block));
            program.lap();
        }
        program
    }
}
