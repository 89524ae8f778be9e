//! Runs a program on the real pool, pacer and ladder, or on the model of Cumo's pool, and adds up the costs.

use crate::program::{Event, Program};
use crate::ruby::{Freeing, Heap};
use crate::stock::StockPool;
use cumo_pool_core::allocator::{Allocator, Climber, Effort, Request, climb};
use cumo_pool_core::base::size::{self, GIB, MIB};
use cumo_pool_core::base::{Error, Kind, OutOfMemory, Owner, Refusal, StreamHandle};
use cumo_pool_core::pacer::{Collection, Decision, Gauge, Pacer, Reading};
use cumo_pool_core::pool::{Pool, PoolOptions};
use cumo_pool_core::source::SimulatedSource;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Duration;

/// Round figures for a large card. A free also waits for the card, and an allocation brings its pages there.
const DRIVER_CALL: Duration = Duration::from_micros(300);
const LAUNCH: Duration = Duration::from_micros(8);
const BYTES_PER_NANOSECOND: u64 = 1000;

/// Stock Cumo reports its arrays to Ruby, which collects at these counts of bytes.
const MALLOC_LIMIT: u64 = 32 * MIB;
const OLD_MALLOC_LIMIT: u64 = 128 * MIB;

#[derive(Debug, Clone, Copy)]
pub struct Setup {
    pub is_stock: bool,
    /// It begins with a request that is refused.
    pub has_run_out: bool,
    pub limit: u64,
    pub freeing: Freeing,
    pub objects: u64,
    pub garbage_limit: Option<u64>,
}

impl Setup {
    pub fn gem(freeing: Freeing) -> Self {
        Self { is_stock: false, has_run_out: false, limit: 64 * GIB, freeing, objects: 25_000, garbage_limit: None }
    }

    pub fn stock(freeing: Freeing) -> Self {
        Self { is_stock: true, ..Self::gem(freeing) }
    }

    pub fn under(self, limit: u64) -> Self {
        Self { limit, ..self }
    }

    /// Gives nothing if the program runs out of memory.
    pub fn run(self, program: &Program) -> Option<Outcome> {
        let mut process = Process::new(self);
        if self.has_run_out {
            assert!(process.take(self.limit + MIB, 0).is_none());
        }
        program.events.iter().try_for_each(|&event| process.play(event))?;
        assert_eq!(process.pool.check(), Ok(()));
        Some(Outcome { minors: process.heap.minors, majors: process.heap.majors, ..process.outcome })
    }
}

#[derive(Debug, Clone, Default)]
pub struct Outcome {
    pub time: Duration,
    pub collecting: Duration,
    pub minors: u64,
    pub majors: u64,
    pub purchases: u64,
    pub driver_calls: u64,
    pub peak_reserved: u64,
    /// Live data and garbage.
    pub peak_used: u64,
    /// The time and the driver calls up to the end of each lap.
    pub laps: Vec<(Duration, u64)>,
}

impl Outcome {
    /// The 99th percentile of the time that `turns` laps in a row take.
    pub fn slow_laps(&self, turns: usize) -> Duration {
        let mut times: Vec<_> = self.laps.windows(turns + 1).map(|laps| laps[turns].0 - laps[0].0).collect();
        times.sort_unstable();
        times[times.len() * 99 / 100]
    }
}

struct Process {
    setup: Setup,
    pool: Pool,
    stock: StockPool,
    heap: Heap,
    gauge: Gauge,
    pacer: Pacer,
    /// The address and size of each block.
    blocks: Vec<(u64, u64)>,
    /// The level after the latest major collection.
    old_level: i64,
    outcome: Outcome,
}

/// A request on the slow path.
struct Miss<'a>(&'a mut Process, Request);

impl Climber for Miss<'_> {
    type End = u64;

    fn attempt(&mut self, effort: Effort) -> ControlFlow<u64, OutOfMemory> {
        match self.0.pool.allocate(Request { effort, young: self.0.gauge.risen(), ..self.1 }) {
            Ok(block) => Break(block.address),
            Err(Error::OutOfMemory(refusal)) => Continue(*refusal),
            Err(_) => Continue(OutOfMemory::new(self.1.size, Refusal::Limit, u64::MAX, 0)),
        }
    }

    fn is_nearly_due(&self) -> bool {
        self.0.gauge.is_nearly_due_for(self.1.size)
    }

    fn collect(&mut self, collection: Collection) -> ControlFlow<u64, bool> {
        self.0.collect(collection);
        Continue(true)
    }
}

impl Process {
    fn new(setup: Setup) -> Self {
        let card = Arc::new(SimulatedSource::with_capacity(Kind::Managed, setup.limit));
        let (pool, stock) = (Pool::new(card, PoolOptions::default()).unwrap(), StockPool::new(setup.limit));
        let (gauge, pacer, blocks, outcome) = Default::default();
        let heap = Heap::new(setup.freeing, setup.objects);
        Self { setup, pool, stock, heap, gauge, pacer, blocks, old_level: 0, outcome }
    }

    fn play(&mut self, event: Event) -> Option<()> {
        match event {
            Event::Take { size, stream } => {
                let size = size::round(size);
                let address = if self.setup.is_stock { self.take_in_stock(size) } else { self.take(size, stream) }?;
                self.blocks.push((address, size));
                self.heap.add();
                self.gauge.rise(size);
                self.outcome.peak_used = self.outcome.peak_used.max(self.gauge.level() as u64);
                if self.setup.is_stock {
                    self.let_ruby_decide()
                } else {
                    self.pace()
                }
                self.outcome.time += LAUNCH + Duration::from_nanos(size / BYTES_PER_NANOSECOND);
            }
            Event::Drop(block) if self.setup.freeing == Freeing::ByHand => self.free(block),
            Event::Drop(block) => self.heap.drop(block),
            Event::Lap => self.outcome.laps.push((self.outcome.time, self.outcome.driver_calls)),
        }
        Some(())
    }

    fn take(&mut self, size: u64, stream: usize) -> Option<u64> {
        let request = Request::new(size, Owner::Cumo).on(StreamHandle(stream));
        if let Ok(block) = self.pool.allocate(Request { effort: Effort::Cached, ..request }) {
            return Some(block.address);
        }
        let address = climb(&mut Miss(self, request)).break_value();
        let stats = self.pool.stats();
        self.count_calls(stats.driver_allocations, stats.driver_frees, stats.reserved_bytes);
        address
    }

    fn take_in_stock(&mut self, size: u64) -> Option<u64> {
        let address = self.stock.allocate(size).or_else(|| {
            self.collect(Collection::Major);
            self.stock.allocate(size)
        });
        self.count_calls(self.stock.purchases, self.stock.releases, self.stock.reserved);
        address
    }

    fn count_calls(&mut self, purchases: u64, releases: u64, reserved: u64) {
        let outcome = &mut self.outcome;
        outcome.time += DRIVER_CALL * (purchases + releases - outcome.driver_calls) as u32;
        (outcome.purchases, outcome.driver_calls) = (purchases, purchases + releases);
        outcome.peak_reserved = outcome.peak_reserved.max(reserved);
    }

    fn free(&mut self, block: usize) {
        let (address, size) = self.blocks[block];
        if self.setup.is_stock {
            self.stock.free(address)
        } else {
            _ = self.pool.free(address, Owner::Cumo).unwrap()
        }
        self.gauge.fall(size);
    }

    fn reading(&self) -> Reading {
        Reading {
            level: self.gauge.level(),
            risen: self.gauge.risen(),
            block: self.gauge.latest(),
            time: self.outcome.time,
            room: self.setup.limit - self.gauge.level() as u64,
            garbage_limit: self.setup.garbage_limit,
            majors: self.heap.majors,
            objects: self.heap.objects,
            ..Reading::default()
        }
    }

    fn pace(&mut self) {
        if self.gauge.is_due() {
            match self.pacer.decide(self.reading()) {
                Decision::Arm(allowance) => self.gauge.arm(allowance),
                Decision::Collect(collection) => self.collect(collection),
            }
        }
    }

    fn let_ruby_decide(&mut self) {
        if self.gauge.risen() > MALLOC_LIMIT {
            self.collect(Collection::Minor);
            if self.gauge.level() > self.old_level + OLD_MALLOC_LIMIT as i64 {
                self.collect(Collection::Major);
            }
        }
    }

    fn collect(&mut self, collection: Collection) {
        let (start, (dead, cost)) = (self.reading(), self.heap.collect(collection));
        for block in dead {
            self.free(block);
        }
        self.pacer.collected(collection, &start, cost);
        self.gauge.arm(0);
        if collection == Collection::Major {
            self.old_level = self.gauge.level();
        }
        self.outcome.time += cost;
        self.outcome.collecting += cost;
    }
}
