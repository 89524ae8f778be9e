//! The real pool's locking under many schedules: `rake test:model`.
//!
//! A deadlock, a panic or a broken invariant fails with the schedule that replays it.

// Not `required-features`: the gem ships without tests, and cargo refuses a manifest that names a missing one.
#![cfg(feature = "model-check")]

use cumo_pool_core::allocator::{Allocator, Block, Cache, Effort, Meter, Request, Router, Shared};
use cumo_pool_core::base::size::{KIB, MIB};
use cumo_pool_core::base::{Capacity, Context, Error, Kind, Owner, Queue, Result, StreamHandle};
use cumo_pool_core::buffer::{Buffer, StreamRef};
use cumo_pool_core::driver::{Mark, Reach};
use cumo_pool_core::pool::{Pool, PoolOptions};
use cumo_pool_core::runtime::{Runtime, Settings};
use cumo_pool_core::source::{Budget, Placement, Segments, SimulatedSource, Source};
use shuttle::rand::{Rng, thread_rng};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, Runner, thread};
use std::ops::Range;
use std::sync::{Arc, Mutex};

const OWNER: Owner = Owner::Native;
const SCHEDULES: usize = 2000;
/// PCT finds a bug that needs this many forced switches with a known probability.
const DEPTH: usize = 3;

fn explore(schedules: usize, program: fn()) {
    let mut config = Config::new();
    config.stack_size = MIB as usize;
    Runner::new(RandomScheduler::new(schedules), config.clone()).run(program);
    Runner::new(PctScheduler::new(DEPTH, schedules), config).run(program);
}

fn together(threads: usize, work: impl Fn(usize) + Send + Sync + 'static) {
    let work = Arc::new(work);
    let spawn = |index| (work.clone(), index);
    let handles: Vec<_> = (0..threads).map(spawn).map(|(work, index)| thread::spawn(move || work(index))).collect();
    handles.into_iter().for_each(|handle| handle.join().unwrap());
}

#[derive(Default)]
struct Uses {
    live: Vec<Range<u64>>,
    /// Freed blocks whose work may still be queued, and on which stream.
    pending: Vec<(Range<u64>, usize)>,
}

/// A card that knows who may still be using each address. Its own lock is not a switch point.
#[derive(Default)]
struct Card {
    memory: SimulatedSource,
    uses: Mutex<Uses>,
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

impl Card {
    fn take(&self, allocator: &dyn Allocator, stream: usize, size: u64) -> Result<Block> {
        let block = allocator.allocate(Request::new(size, OWNER).on(StreamHandle(stream)))?;
        let (range, mut uses) = (block.address..block.address + block.size, self.uses.lock().unwrap());
        assert!(!uses.live.iter().any(|live| overlap(live, &range)), "two live blocks overlap");
        let busy = uses.pending.iter().any(|(old, user)| *user != stream && overlap(old, &range));
        assert!(!busy, "a block crossed streams without a wait");
        uses.live.push(range);
        Ok(block)
    }

    fn give(&self, allocator: &dyn Allocator, block: Block) {
        let mut uses = self.uses.lock().unwrap();
        uses.live.retain(|live| live.start != block.address);
        uses.pending.push((block.address..block.address + block.size, block.queue.stream.0));
        drop(uses);
        allocator.free(block.address, OWNER).unwrap();
    }
}

impl Source for Card {
    fn kind(&self) -> Kind {
        Kind::Device
    }
    fn acquire(&self, size: u64, queue: &Queue, placement: Placement) -> Result<u64> {
        self.memory.acquire(size, queue, placement)
    }
    fn release(&self, address: u64) -> Result<()> {
        let size = self.segments().find(address).unwrap().0.size;
        let in_use = self.uses.lock().unwrap().live.iter().any(|live| overlap(live, &(address..address + size)));
        assert!(!in_use, "a segment was released under a live block");
        self.memory.release(address)
    }
    fn synchronize(&self, _: &Context) -> Result<()> {
        self.uses.lock().unwrap().pending.clear();
        thread::sleep(Default::default());
        Ok(())
    }
    /// Either the card has caught up, or the driver cannot tell.
    fn mark(&self, context: &Context, _: Reach) -> Option<Mark> {
        thread_rng().r#gen::<bool>().then(|| self.synchronize(context)).map(|_| Mark::PASSED)
    }
    fn is_idle(&self, queue: &Queue) -> bool {
        self.uses.lock().unwrap().pending.iter().all(|(_, user)| *user != queue.stream.0)
    }
    fn segments(&self) -> &Segments {
        self.memory.segments()
    }
    fn budget(&self, context: &Context) -> &Budget {
        self.memory.budget(context)
    }
    fn measure(&self, context: &Context) -> Result<Capacity> {
        self.memory.measure(context)
    }
}

fn pool(limit: Option<u64>) -> (Arc<Card>, Arc<Pool>) {
    let card = Arc::new(Card::default());
    (card.clone(), Arc::new(Pool::new(card, PoolOptions { initial_size: 0, limit }).unwrap()))
}

/// Three threads allocate on their own streams, end or abandon those, free each other's blocks and empty the cache.
fn churn(card: &Arc<Card>, pool: &Arc<Pool>, allocator: Shared) {
    let blocks = Arc::new(Mutex::new(Vec::new()));
    let shared = (card.clone(), pool.clone(), allocator.clone(), blocks.clone());
    together(3, move |index| {
        let (card, pool, allocator, blocks) = &shared;
        let mut ended = 0;
        for _ in 0..6 {
            match thread_rng().gen_range(0..12) {
                0..5 => match card.take(
                    &**allocator,
                    10 + index + 3 * ended,
                    [100, 64 * KIB, MIB][thread_rng().gen_range(0..3)],
                ) {
                    Ok(block) => blocks.lock().unwrap().push(block),
                    Err(error) => assert!(error.is_out_of_memory(), "{error}"),
                },
                5..8 => {
                    let block = blocks.lock().unwrap().pop();
                    block.into_iter().for_each(|block| card.give(&**allocator, block));
                }
                8 => allocator.free_all_blocks(None).unwrap(),
                9 => ended += 1,
                10 => {
                    pool.end_stream(|queue| queue.stream.0 == 10 + index + 3 * ended, false).unwrap();
                    ended += thread_rng().gen_range(0..2);
                }
                _ => {
                    pool.reset_peaks();
                    let stats = pool.stats();
                    assert!(stats.used_bytes + stats.free_bytes <= stats.reserved_bytes);
                    allocator.check().unwrap();
                }
            }
        }
    });
    let blocks = std::mem::take(&mut *blocks.lock().unwrap());
    blocks.into_iter().for_each(|block| card.give(&*allocator, block));
    allocator.free_all_blocks(None).unwrap();
    pool.check().unwrap();
    pool.close().unwrap();
    assert_eq!(card.reserved(&Context::NONE), 0);
}

#[test]
fn streams_share_a_pool() {
    explore(SCHEDULES, || {
        let (card, pool) = pool(None);
        churn(&card, &pool, pool.clone());
    });
}

#[test]
fn streams_borrow_holes_at_the_limit() {
    explore(SCHEDULES, || {
        let (card, pool) = pool(Some(2 * MIB));
        churn(&card, &pool, pool.clone());
    });
}

#[test]
fn building_blocks_share_a_pool_at_its_limit() {
    explore(SCHEDULES, || {
        let (card, pool) = pool(Some(4 * MIB));
        let small = Arc::new(Cache::fixed(pool.clone(), 1, KIB, 1).unwrap());
        let large = Arc::new(Cache::tree(pool.clone(), MIB, 0.5).unwrap());
        churn(&card, &pool, Arc::new(Meter::new(Arc::new(Router::segregator(KIB, small, large)))));
    });
}

#[test]
fn a_close_either_refuses_or_leaves_nothing() {
    explore(SCHEDULES, || {
        let (card, pool) = pool(None);
        card.give(&*pool, card.take(&*pool, 10, KIB).unwrap());
        let shared = (card.clone(), pool.clone());
        together(3, move |index| match (index, &shared) {
            (0, (_, pool)) => assert!(matches!(pool.close(), Ok(()) | Err(Error::InUse { .. }))),
            (_, (card, pool)) => match card.take(&**pool, 9 + index, KIB) {
                Ok(_) => {}
                Err(error) => assert!(matches!(error, Error::Closed(_))),
            },
        });
        assert_eq!(pool.is_closed(), card.uses.lock().unwrap().live.is_empty());
        assert_eq!(pool.is_closed(), card.reserved(&Context::NONE) == 0);
    });
}

#[test]
fn of_two_racing_frees_one_wins() {
    explore(SCHEDULES, || {
        let (_, pool) = pool(None);
        let (address, wins) = (pool.allocate(Request::new(KIB, OWNER)).unwrap().address, Arc::new(Mutex::new(0)));
        let shared = (pool.clone(), wins.clone());
        together(2, move |_| {
            let won = shared.0.free(address, OWNER).is_ok();
            *shared.1.lock().unwrap() += u32::from(won);
        });
        assert_eq!((*wins.lock().unwrap(), pool.stats().used_bytes), (1, 0));
    });
}

/// On real host memory, so fewer schedules.
fn host_runtime() -> (&'static Runtime, Arc<Settings>) {
    let settings = Settings::read(|name| match name {
        "CUMO_MEMORY_POOL_BACKEND" => "host".into(),
        "CUMO_MEMORY_POOL_LIMIT" => "4MiB".into(),
        _ => String::new(),
    });
    let settings = Arc::new(settings.unwrap());
    (Box::leak(Box::new(Runtime::new(settings.clone()).unwrap())), settings)
}

#[test]
fn the_limit_holds_while_the_switch_flips() {
    explore(SCHEDULES / 10, || {
        let (runtime, settings) = host_runtime();
        let reserved = || runtime.defaults.pools()[0].source().reserved(&Context::NONE);
        together(3, move |index| {
            settings.set_enabled(index != 1);
            if let Ok(block) = runtime.allocate(None, Request::new(3 * MIB / 2, OWNER)) {
                assert!(reserved() <= 4 * MIB);
                runtime.defaults.free(block.address, OWNER).unwrap();
            }
        });
        runtime.caches.empty_all().unwrap();
        assert_eq!(reserved(), 0);
    });
}

#[test]
fn opposite_copies_a_resize_and_a_free_do_not_deadlock() {
    explore(SCHEDULES / 10, || {
        let (runtime, _) = host_runtime();
        let buffers = Arc::new([0, 1].map(|_| {
            let block = runtime.allocate(None, Request::new(KIB, Owner::Buffer)).unwrap();
            // SAFETY: the block is host memory, and only the buffer frees it.
            unsafe {
                Buffer::new(&runtime.gauge, &runtime.quarantine, runtime.defaults.clone(), block, KIB, StreamRef::NULL)
            }
        }));
        together(4, move |index| {
            let outcome = match index {
                0 | 1 => buffers[index].copy_from(0, &buffers[1 - index], 0, KIB),
                2 => buffers[0].resize(8 * KIB, Effort::Reclaim, drop).map(drop),
                _ => buffers[1].free(drop).map(drop),
            };
            assert!(matches!(outcome, Ok(()) | Err(Error::Freed)));
        });
        runtime.caches.empty_all().unwrap();
        assert_eq!(runtime.defaults.pools()[0].reserved(), 0);
    });
}
