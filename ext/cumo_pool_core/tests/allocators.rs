//! One set of rules for every allocator. What Ruby can reach is tested from there too.

use cumo_pool_core::allocator::*;
use cumo_pool_core::base::size::{GRAIN, KIB, MIB};
use cumo_pool_core::base::{Error, Kind, Owner, Result, StreamHandle};
use cumo_pool_core::pool::{Pool, PoolOptions};
use cumo_pool_core::source::{SimulatedSource, Source};
use std::ops::RangeInclusive;
use std::sync::Arc;

const LARGEST: u64 = 64 * KIB;

fn card() -> Arc<SimulatedSource> {
    Arc::new(SimulatedSource::with_capacity(Kind::Host, 1024 * MIB))
}

fn reserved(source: &SimulatedSource) -> u64 {
    source.reserved(&cumo_pool_core::base::Context::NONE)
}

fn fixed(upstream: &Shared, sizes: RangeInclusive<u64>) -> Result<Shared> {
    Ok(Arc::new(Cache::fixed(upstream.clone(), *sizes.start(), *sizes.end(), 4)?))
}

fn for_each_allocator(test: impl Fn(&dyn Allocator)) {
    let source = card();
    let pool: Shared = Arc::new(Pool::new(source.clone(), PoolOptions::default()).unwrap());
    let direct: Shared = Arc::new(Direct::new(source.clone()));
    let mut all = Vec::new();
    for upstream in [pool, direct] {
        let tree: Shared = Arc::new(Cache::tree(upstream.clone(), 256 * KIB, 0.5).unwrap());
        let small = fixed(&upstream, 1..=4 * KIB).unwrap();
        all.push(fixed(&upstream, 1..=LARGEST).unwrap());
        all.push(Arc::new(Router::bucketizer(1, LARGEST, 8 * KIB, |sizes| fixed(&upstream, sizes)).unwrap()));
        all.push(Arc::new(Router::segregator(4 * KIB, small.clone(), tree.clone())));
        all.push(Arc::new(Router::fallback(small, upstream.clone())));
        all.push(Arc::new(Meter::new(tree.clone())));
        all.extend([tree, upstream]);
    }
    for allocator in all {
        test(&*allocator);
        allocator.check().unwrap();
        allocator.free_all_blocks(None).unwrap();
        assert_eq!(reserved(&source), 0);
    }
}

fn churn(allocator: &dyn Allocator, seed: u64, steps: usize) {
    let (mut random, mut live) = (fastrand::Rng::with_seed(seed), Vec::<Block>::new());
    for _ in 0..steps {
        let size = random.u64(1..=LARGEST);
        match random.usize(..live.len() + 8) {
            index if index >= live.len() || random.bool() && live.len() < 20 => {
                let stream = StreamHandle(10 + random.usize(..3));
                let block = allocator.allocate(Request::new(size, Owner::Buffer).on(stream)).unwrap();
                assert!(block.size >= size && block.address.is_multiple_of(GRAIN) && block.queue.stream == stream);
                live.push(block);
            }
            index if random.bool() => {
                let block = &mut live[index];
                if let Some(resized) = allocator.resize_in_place(block.address, size) {
                    assert!(resized >= size);
                    block.size = resized;
                }
            }
            index => {
                let block = live.swap_remove(index);
                assert_eq!(allocator.free(block.address, Owner::Buffer).unwrap(), block.size);
            }
        }
        live.sort_by_key(|block| block.address);
        assert!(live.windows(2).all(|pair| pair[0].address + pair[0].size <= pair[1].address));
    }
    for block in live {
        allocator.free(block.address, Owner::Buffer).unwrap();
    }
}

#[test]
fn blocks_never_overlap_and_all_come_back() {
    for_each_allocator(|allocator| churn(allocator, 1, 2000));
}

#[test]
fn threads_can_share_an_allocator() {
    for_each_allocator(|allocator| {
        std::thread::scope(|scope| (0..3).for_each(|seed| _ = scope.spawn(move || churn(allocator, seed, 60))));
    });
}

#[test]
fn only_the_owner_frees_a_block_and_only_once() {
    for_each_allocator(|allocator| {
        let unknown = |address, owner| matches!(allocator.free(address, owner), Err(Error::UnknownBlock(_)));
        let address = allocator.allocate(Request::new(KIB, Owner::Cumo)).unwrap().address;
        assert!(unknown(address, Owner::Native) && unknown(address + GRAIN, Owner::Cumo) && allocator.owns(address));
        allocator.free(address, Owner::Cumo).unwrap();
        assert!(unknown(address, Owner::Cumo) && !allocator.owns(address));
    });
}

#[test]
fn zero_bytes_give_a_null_block_and_huge_sizes_an_error() {
    for_each_allocator(|allocator| {
        assert_eq!(allocator.allocate(Request::new(0, Owner::Buffer)).unwrap().address, 0);
        assert!(!allocator.owns(0) && allocator.allocate(Request::new(u64::MAX - 7, Owner::Buffer)).is_err());
    });
}

#[test]
fn buckets_cover_their_range_up_to_the_largest_size() {
    assert_eq!(Router::buckets(1, 10, 4).unwrap(), [1..=4, 5..=8, 9..=10]);
    assert_eq!(Router::buckets(0, u64::MAX, u64::MAX).unwrap(), [0..=u64::MAX - 1, u64::MAX..=u64::MAX]);
}

#[test]
fn a_dropped_cache_gives_its_blocks_back() {
    let source = card();
    let cache = Cache::tree(Arc::new(Direct::new(source.clone())), MIB, 0.0).unwrap();
    cache.free(cache.allocate(Request::new(KIB, Owner::Buffer)).unwrap().address, Owner::Buffer).unwrap();
    assert_eq!(reserved(&source), KIB);
    drop(cache);
    assert_eq!(reserved(&source), 0);
}
