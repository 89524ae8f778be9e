use super::*;
use crate::base::size::GIB;
use Fate::{DiesOld, DiesYoung, Lives};

const SMALL_HEAP: u64 = 25_000;
const LARGE_HEAP: u64 = 2_000_000;

/// A program that allocates under a generational collector.
#[derive(Default)]
struct Program {
    gauge: Gauge,
    pacer: Pacer,
    /// What stays the same from one reading to the next.
    reading: Reading,
    limit: u64,
    block: u64,
    cost: Duration,
    /// The time that one block takes.
    pace: Duration,
    young: u64,
    old: u64,
    peak: u64,
    minors: u64,
    majors: u64,
}

#[derive(Clone, Copy)]
enum Fate {
    Lives,
    DiesYoung,
    DiesOld,
}

impl Program {
    /// One that allocates 1 MiB in 10 µs, far from its limit.
    fn new(objects: u64) -> Self {
        let (cost, pace) = (Duration::from_nanos(1_000_000 + 3 * objects), Duration::from_micros(10));
        let reading = Reading { objects: Some(objects), ..Reading::default() };
        Self { limit: 64 * GIB, block: MIB, reading, cost, pace, ..Self::default() }
    }

    fn slow(objects: u64) -> Self {
        Self { pace: Duration::from_millis(1), ..Self::new(objects) }
    }

    fn read(&self) -> Reading {
        let (level, risen, block) = (self.gauge.level(), self.gauge.risen(), self.gauge.latest());
        Reading { level, risen, block, room: self.limit - level as u64, ..self.reading }
    }

    fn allocate(&mut self, count: u64, fate: Fate) {
        for _ in 0..count {
            self.gauge.rise(self.block);
            self.peak = self.peak.max(self.gauge.level() as u64);
            self.reading.time += self.pace;
            if self.gauge.is_due() {
                match self.pacer.decide(self.read()) {
                    Decision::Arm(allowance) => self.gauge.arm(allowance),
                    Decision::Allow(allowance) => self.gauge.allow(allowance),
                    Decision::Collect(collection) => self.collect(collection),
                }
            }
            match fate {
                Lives => {}
                DiesYoung => self.young += self.block,
                DiesOld => self.old += self.block,
            }
        }
    }

    fn collect(&mut self, collection: Collection) {
        self.pacer.collected(collection, &self.read(), self.cost);
        self.gauge.arm(0);
        if !self.reading.finalizing {
            self.gauge.fall(std::mem::take(&mut self.young));
        }
        if collection == Collection::Major {
            self.gauge.fall(std::mem::take(&mut self.old));
            self.reading.majors += 1;
            self.majors += 1;
        } else {
            self.minors += 1;
        }
    }

    /// Allocates `count` blocks and then frees them, as it has promised.
    fn scope(&mut self, count: u64) {
        self.reading.promised = count * self.block;
        self.allocate(count, Lives);
        self.gauge.fall(std::mem::take(&mut self.reading.promised));
    }

    fn start_counting(&mut self) {
        (self.peak, self.minors, self.majors) = (0, 0, 0);
    }
}

#[test]
fn a_fast_program_on_a_small_heap_collects_far_less_than_ruby_and_holds_under_256_mib() {
    // Even if its collections are slow, as on a busy machine.
    for milliseconds in [1, 20] {
        let mut program = Program { cost: Duration::from_millis(milliseconds), ..Program::new(SMALL_HEAP) };
        program.allocate(10_000, DiesYoung);
        assert!(program.peak < 256 * MIB && program.minors < 10_000 / 32 / 5 && program.majors == 0);
    }
}

#[test]
fn a_large_heap_gets_a_wide_allowance_after_one_collection_and_loses_it_with_its_objects() {
    let mut program = Program::new(LARGE_HEAP);
    program.allocate(GIB / MIB, DiesYoung);
    assert_eq!(program.minors, 1);
    program.reading.objects = Some(SMALL_HEAP);
    program.allocate(1000, DiesYoung);
    program.start_counting();
    program.allocate(1000, DiesYoung);
    assert!(program.peak < 256 * MIB, "{}", program.peak);
}

#[test]
fn no_heap_and_no_block_takes_the_allowance_over_one_and_a_half_gib() {
    for (objects, block) in [(50_000_000, MIB), (SMALL_HEAP, GIB)] {
        let mut program = Program { block, ..Program::new(objects) };
        program.allocate(10_000, DiesYoung);
        assert!(program.peak <= 1536 * MIB + 3 * block, "{}", program.peak);
    }
}

#[test]
fn large_blocks_get_a_whole_expression_between_two_collections() {
    let mut program = Program { block: 128 * MIB, ..Program::new(SMALL_HEAP) };
    program.allocate(1000, DiesYoung);
    assert!(program.minors <= 1000 / 5 && program.majors <= 1, "{} + {}", program.minors, program.majors);
}

#[test]
fn a_slow_program_holds_what_it_would_under_ruby_even_after_a_slow_collection() {
    let mut program = Program::slow(SMALL_HEAP);
    program.allocate(100, DiesYoung);
    let usual = std::mem::replace(&mut program.cost, Duration::from_millis(100));
    program.allocate(30, DiesYoung);
    program.cost = usual;
    program.allocate(5000, DiesYoung);
    assert!(program.peak <= LEAST_WANTED + 3 * MIB, "{}", program.peak);
}

#[test]
fn one_burst_does_not_set_the_size_of_the_pool() {
    let mut program = Program::new(SMALL_HEAP);
    program.allocate(100, DiesYoung);
    program.pace = Duration::from_millis(1);
    program.allocate(5000, DiesYoung);
    assert!(program.peak < SMALL_HEAP_CEILING / 4 * 3, "{}", program.peak);
}

#[test]
fn near_the_limit_minors_alone_keep_up_and_a_large_heap_gets_more_of_the_room() {
    let [small, large] = [SMALL_HEAP, LARGE_HEAP].map(|objects| {
        let mut program = Program { limit: GIB, ..Program::new(objects) };
        program.allocate(900, Lives);
        program.allocate(500, DiesYoung);
        program.start_counting();
        program.allocate(10_000, DiesYoung);
        assert!(program.peak < GIB && program.majors == 0 && !program.pacer.is_slowed_by_limit());
        program.minors
    });
    assert!(large * 2 < small, "{large} against {small}");
}

#[test]
fn only_a_large_heap_that_stays_at_its_limit_is_slowed_by_it() {
    for objects in [SMALL_HEAP, LARGE_HEAP] {
        let mut program = Program { limit: GIB, ..Program::new(objects) };
        program.allocate(1000, Lives);
        assert!(!program.pacer.is_slowed_by_limit());
        program.allocate(2000, DiesYoung);
        assert_eq!(program.pacer.is_slowed_by_limit(), objects == LARGE_HEAP);
    }
}

#[test]
fn old_garbage_brings_a_major() {
    for young in [0, 20] {
        let mut program = Program::new(SMALL_HEAP);
        for _ in 0..2000 {
            program.allocate(1, DiesOld);
            program.allocate(young, DiesYoung);
        }
        assert!(program.peak <= SMALL_HEAP_CEILING / 8 * 17 + 3 * MIB, "{}", program.peak);
    }
}

#[test]
fn old_garbage_is_collected_before_it_fills_the_limit() {
    let mut program = Program { limit: 4200 * MIB, ..Program::new(SMALL_HEAP) };
    program.allocate(4000, Lives);
    program.allocate(5000, DiesOld);
    assert!(program.peak < program.limit);
}

#[test]
fn each_doubling_of_the_live_data_costs_the_same_few_majors() {
    let mut program = Program::new(SMALL_HEAP);
    program.allocate(2000, Lives);
    for held in [2000, 4000, 8000, 16_000] {
        program.start_counting();
        program.allocate(held, Lives);
        // Six steps of an eighth are more than a doubling.
        assert!((1..=6).contains(&program.majors), "{}", program.majors);
    }
}

#[test]
fn a_major_of_rubys_own_saves_one_of_ours() {
    let mut program = Program::new(SMALL_HEAP);
    for _ in 0..100 {
        program.allocate(20, Lives);
        program.reading.majors += 1;
    }
    assert!(program.minors > 0 && program.majors == 0);
}

#[test]
fn a_collection_is_judged_once_its_finalizers_have_run_or_an_allowance_has_passed() {
    let mut program = Program::new(SMALL_HEAP);
    program.allocate(1000, DiesYoung);
    program.reading.finalizing = true;
    program.start_counting();
    while program.minors == 0 {
        program.allocate(1, DiesYoung);
    }
    program.allocate(100, DiesYoung);
    assert_eq!((program.minors, program.majors), (1, 0));
    program.allocate(200, DiesYoung);
    assert!(program.majors > 0);
}

#[test]
fn blocks_freed_by_hand_never_make_it_due() {
    let gauge = Gauge::default();
    gauge.arm(2 * MIB);
    for _ in 0..100 {
        gauge.rise(MIB);
        assert!(!gauge.is_due());
        gauge.fall(MIB);
    }
}

#[test]
fn a_collection_is_brought_forward_only_if_it_could_hold_the_request_and_is_half_due() {
    let gauge = Gauge::default();
    gauge.arm(10 * MIB);
    gauge.rise(4 * MIB);
    assert!(!gauge.is_nearly_due_for(MIB));
    gauge.rise(MIB);
    assert!(gauge.is_nearly_due_for(5 * MIB) && !gauge.is_nearly_due_for(6 * MIB));
}

#[test]
fn the_garbage_limit_caps_the_allowance_from_when_it_is_set() {
    let mut program = Program::new(LARGE_HEAP);
    program.allocate(40, DiesYoung);
    program.reading.garbage_limit = Some(16 * MIB);
    program.pacer.reconsider();
    program.gauge.arm(0);
    program.allocate(20, DiesYoung);
    program.start_counting();
    program.allocate(1000, DiesYoung);
    assert!(program.peak <= 19 * MIB, "{}", program.peak);
}

#[test]
fn a_loop_of_scopes_never_collects_while_they_fit() {
    for limit in [64 * GIB, 1010 * MIB] {
        let mut program = Program { limit, ..Program::new(SMALL_HEAP) };
        (0..50).for_each(|_| program.scope(1000));
        assert_eq!((program.minors, program.majors), (0, 0));
    }
}

#[test]
fn garbage_between_scopes_keeps_its_bound_and_their_members_bring_no_major() {
    let mut program = Program::new(SMALL_HEAP);
    for _ in 0..200 {
        program.scope(1000);
        program.allocate(10, DiesYoung);
    }
    assert!(program.peak <= 1003 * MIB + SMALL_HEAP_CEILING && program.majors == 0, "{}", program.peak);
}

/// Frees each block by hand for `seconds`, with a tick in each.
fn idle_along(program: &mut Program, seconds: u64) {
    for _ in 0..seconds {
        program.reading.time += Duration::from_secs(1);
        program.gauge.tick();
        program.scope(1);
    }
}

#[test]
fn data_that_dies_old_is_found_by_the_clock_though_the_level_stays() {
    let mut program = Program::new(SMALL_HEAP);
    program.allocate(4000, Lives);
    program.old += 4000 * MIB;
    program.start_counting();
    idle_along(&mut program, 11);
    assert_eq!(program.old, 0);
    idle_along(&mut program, 100);
    assert_eq!((program.minors, program.majors), (0, 1), "little is held now");
}

#[test]
fn majors_by_the_clock_stay_a_small_part_of_the_run() {
    let mut program = Program { cost: Duration::from_secs(5), ..Program::new(LARGE_HEAP) };
    program.allocate(4000, Lives);
    program.start_counting();
    idle_along(&mut program, 1000);
    assert!((1..=1000 / 5 / 10).contains(&program.majors), "{}", program.majors);
}
