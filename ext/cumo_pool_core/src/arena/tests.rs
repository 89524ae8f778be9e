use super::*;
use crate::base::size::{GRAIN, KIB, MIB};
use std::collections::BTreeMap;

const OWNER: Owner = Owner::Buffer;

fn span(address: u64, size: u64) -> SegmentSpec {
    SegmentSpec { address, size, class: Class::Large, is_shared: true, is_initial: false }
}

fn any(bytes: u64) -> Risk {
    Risk { all: bytes, deep: bytes }
}

/// What an arena must hold, kept the slow and obvious way.
#[derive(Default)]
struct Shadow {
    segments: Vec<SegmentSpec>,
    blocks: BTreeMap<u64, u64>,
}

impl Shadow {
    fn gaps(&self, span: &SegmentSpec) -> Vec<(u64, u64)> {
        let end = span.address + span.size;
        let mut from = span.address;
        let blocks = self.blocks.range(from..end).map(|(&address, &size)| (address, size));
        blocks
            .chain([(end, 0)])
            .map(|(address, size)| (std::mem::replace(&mut from, address + size), address))
            .collect()
    }

    fn has_room(&self, size: u64, class: Class) -> bool {
        let fits = |span: &SegmentSpec| self.gaps(span).iter().any(|(from, to)| to - from >= size);
        self.segments.iter().any(|span| span.class == class && fits(span))
    }

    fn is_vacant(&self, address: u64, size: u64) -> bool {
        self.segments.iter().flat_map(|span| self.gaps(span)).any(|(from, to)| from <= address && address + size <= to)
    }
}

fn random_size(random: &mut fastrand::Rng) -> u64 {
    let bits = random.u32(0..12);
    random.u64(1..=1 << bits) * GRAIN
}

fn run_program(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut arena, mut shadow) = (Arena::new(), Shadow::default());
    let mut next_address = MIB;
    arena.set_leeway(Leeway { risk: any(u64::MAX), least_fill: 0 });
    for step in 0..600 {
        let victim = (!shadow.blocks.is_empty())
            .then(|| *shadow.blocks.keys().nth(random.usize(..shadow.blocks.len())).unwrap());
        match (random.u32(0..100), victim) {
            (0..40, Some(address)) => {
                assert_eq!(arena.free(address, Owner::Native), None);
                assert_eq!(arena.free(address, OWNER), shadow.blocks.remove(&address));
                assert_eq!(arena.free(address, OWNER), None);
            }
            (40..48, Some(address)) => {
                let (size, old) = (random_size(&mut random), shadow.blocks.remove(&address).unwrap());
                let resized = arena.resize(address, size);
                assert!(if resized { shadow.is_vacant(address, size) } else { size > old || arena.stamp() > 0 });
                shadow.blocks.insert(address, if resized { size } else { old });
                let inside = arena.block_around(address + shadow.blocks[&address] - 1).unwrap();
                assert_eq!((inside.address, inside.size), (address, shadow.blocks[&address]));
            }
            (48..50, _) => {
                for span in arena.remove_empties(|span| span.size % 1024 == 0) {
                    assert!(shadow.is_vacant(span.address, span.size));
                    shadow.segments.retain(|kept| *kept != span);
                }
                arena.uncut_free_blocks();
            }
            (50..52, _) => _ = arena.lend_all(false),
            _ => {
                arena.settle(arena.stamp());
                let (size, class) = (random_size(&mut random), Class::ALL[random.usize(2..5)]);
                let found =
                    arena.allocate(size, class, OWNER).or_else(|| arena.allocate_thoroughly(size, class, OWNER));
                // A recent block of the very size is reused even where it would have merged into an empty segment.
                assert!(found.is_some() || !shadow.has_room(size, class), "seed {seed}, step {step}");
                let address = found.unwrap_or_else(|| {
                    // Segments touch, so a merge across their border would show.
                    let span = SegmentSpec {
                        address: next_address,
                        size: size * random.u64(1..6),
                        class,
                        is_shared: random.bool(),
                        is_initial: false,
                    };
                    next_address += span.size;
                    shadow.segments.push(span);
                    arena.add_and_allocate(span, size, OWNER)
                });
                assert!(shadow.is_vacant(address, size), "seed {seed}, step {step}");
                shadow.blocks.insert(address, size);
            }
        }
        assert_eq!(arena.check(), Ok(()), "seed {seed}, step {step}");
        assert_eq!(arena.counters().used, shadow.blocks.values().sum::<u64>());
    }
    for (address, size) in shadow.blocks {
        assert_eq!(arena.free(address, OWNER), Some(size));
    }
    arena.settle(arena.stamp());
    assert_eq!(arena.remove_empties(|_| true).len(), shadow.segments.len(), "everything merges back");
    assert_eq!(arena.risk(), any(0));
    assert_eq!(*arena.counters(), Counters { allocations: arena.counters().allocations, ..Counters::default() });
}

#[test]
fn random_programs_agree_with_the_shadow_model() {
    (0..40).for_each(run_program);
}

#[test]
fn a_freed_block_serves_the_same_size_again() {
    let mut arena = Arena::new();
    arena.add_empty(span(MIB, 64 * MIB));
    let size = 3 * MIB + GRAIN;
    let first = arena.allocate(size, Class::Large, OWNER).unwrap();
    arena.allocate(KIB, Class::Large, OWNER).unwrap();
    arena.free(first, OWNER);
    assert_eq!(arena.allocate(size, Class::Large, OWNER), Some(first));
}

#[test]
fn the_tail_counts_only_as_reserved() {
    let mut arena = Arena::new();
    arena.add_empty(span(MIB, 8 * MIB));
    let blocks = [(); 3].map(|()| arena.allocate(KIB, Class::Large, OWNER).unwrap());
    arena.free(blocks[2], OWNER);
    arena.merge_recent();
    let read = |arena: &Arena| (arena.counters().used, arena.counters().cut, arena.counters().free_blocks);
    assert_eq!(read(&arena), (2 * KIB, 3 * KIB, 1));
    arena.uncut_free_blocks();
    assert_eq!(read(&arena), (2 * KIB, 2 * KIB, 0));
}

#[test]
fn a_hole_that_was_uncut_counts_again_as_far_as_it_is_used() {
    let mut arena = Arena::new();
    arena.add_empty(span(MIB, MIB));
    let [hole, _kept] = [MIB - KIB, KIB].map(|size| arena.allocate(size, Class::Large, OWNER).unwrap());
    arena.free(hole, OWNER);
    arena.uncut_free_blocks();
    let totals = [GRAIN, 256 * KIB, 4 * KIB].map(|size| {
        let temporary = arena.allocate(size, Class::Large, OWNER).unwrap();
        arena.free(temporary, OWNER);
        arena.counters().cut - KIB
    });
    assert_eq!((totals, arena.check()), ([GRAIN, 256 * KIB, 256 * KIB], Ok(())));
}

#[test]
fn a_lent_block_is_reused_only_once_its_stamp_has_settled() {
    let mut arena = Arena::new();
    let block = arena.add_and_allocate(span(MIB, KIB), KIB, OWNER);
    let ended = arena.lend_all(false);
    assert_eq!((arena.free(block, OWNER), arena.free(block, OWNER)), (Some(KIB), None));
    arena.settle(ended);
    assert_eq!((arena.allocate_anywhere(KIB, OWNER), arena.live_blocks()), (None, 0));
    arena.settle(arena.stamp());
    assert_eq!(arena.allocate(KIB, Class::Large, OWNER), Some(block));
}

#[test]
fn the_smallest_empty_segment_that_fits_goes_first() {
    let mut arena = Arena::new();
    arena.add_empty(span(100 * MIB, MIB));
    arena.add_empty(SegmentSpec { is_shared: false, ..span(200 * MIB, 64 * MIB) });
    arena.add_empty(span(50 * MIB, 4 * MIB));
    arena.add_empty(span(10 * MIB, 2 * MIB));
    assert_eq!(arena.allocate(2 * MIB, Class::Large, OWNER), Some(10 * MIB));
    assert_eq!(arena.allocate(3 * MIB, Class::Large, OWNER), Some(50 * MIB));
    assert_eq!(arena.allocate_thoroughly(3 * MIB, Class::Large, OWNER), None);
}

#[test]
fn the_address_table_survives_growth() {
    let mut arena = Arena::new();
    arena.add_empty(span(MIB, 8 * MIB));
    let blocks: Vec<_> = (0..5000).map(|_| arena.allocate(GRAIN, Class::Large, OWNER).unwrap()).collect();
    assert_eq!(arena.check(), Ok(()));
    assert!(blocks.into_iter().all(|address| arena.free(address, OWNER) == Some(GRAIN)));
}

#[test]
fn the_checker_notices_damage() {
    let mut arena = Arena::new();
    arena.add_and_allocate(span(MIB, MIB), KIB, OWNER);
    arena.nodes[0].size += GRAIN;
    assert!(arena.check().is_err());
}

#[test]
fn a_block_goes_only_where_the_leeway_covers_what_it_could_pin() {
    let mut arena = Arena::new();
    let large = arena.add_and_allocate(SegmentSpec { is_shared: false, ..span(MIB, 72 * MIB) }, 64 * MIB, OWNER);
    assert_eq!(arena.risk(), any(0), "a close fit");
    arena.set_leeway(Leeway { risk: any(4 * 63 * MIB), least_fill: 0 });
    assert_eq!(arena.allocate_thoroughly(7 * MIB, Class::Large, OWNER), None);
    let tail = arena.allocate(8 * MIB, Class::Large, OWNER).unwrap();
    arena.free(large, OWNER);
    assert_eq!(arena.risk(), Risk { all: 63 * MIB, deep: 0 });
    arena.set_leeway(Leeway::default());
    assert_eq!(arena.allocate_thoroughly(7 * MIB, Class::Large, OWNER), None);
    let forced = arena.allocate_anywhere(MIB, OWNER).unwrap();
    [tail, forced].into_iter().for_each(|block| _ = arena.free(block, OWNER));
    arena.merge_recent();
    assert_eq!((arena.risk(), arena.check()), (any(0), Ok(())));
}

#[test]
fn a_block_opens_only_a_segment_that_it_fills_well_enough() {
    let mut arena = Arena::new();
    arena.add_empty(SegmentSpec { is_shared: false, ..span(MIB, 10 * MIB) });
    arena.set_leeway(Leeway { risk: any(u64::MAX), least_fill: Leeway::FULL / 4 * 3 });
    assert_eq!(arena.allocate_thoroughly(7 * MIB, Class::Large, OWNER), None);
    assert_eq!(arena.allocate(8 * MIB, Class::Large, OWNER), Some(MIB));
    assert_eq!(arena.allocate(MIB, Class::Large, OWNER), Some(9 * MIB), "a hole wastes nothing more");
}

#[test]
fn recent_blocks_merge_before_anything_new_is_cut() {
    let mut arena = Arena::new();
    arena.add_empty(span(MIB, 8 * MIB));
    let blocks = [(); 3].map(|()| arena.allocate(KIB, Class::Large, OWNER).unwrap());
    blocks[..2].iter().for_each(|&address| _ = arena.free(address, OWNER));
    assert_eq!((arena.block_at(blocks[0]), arena.live_blocks()), (None, 1));
    assert_eq!((arena.allocate(2 * KIB, Class::Large, OWNER), arena.counters().cut), (Some(blocks[0]), 3 * KIB));
}
