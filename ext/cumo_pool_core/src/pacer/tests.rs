use super::*;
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
        let reading = Reading { objects, ..Reading::default() };
        Self { limit: 64 * GIB, block: MIB, reading, cost, pace, ..Self::default() }
    }

    fn slow(objects: u64) -> Self {
        Self { pace: Duration::from_millis(20), ..Self::new(objects) }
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
        let cost = if collection == Collection::Major { 10 * self.cost } else { self.cost };
        self.pacer.collected(collection, &self.read(), cost);
        self.reading.time += cost;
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

    /// Allocates `count` blocks that die together. Those that have survived three collections by then are old.
    fn step(&mut self, count: u64) {
        let births: Vec<_> = (0..count).map(|_| (self.allocate(1, Lives), self.minors + self.majors).1).collect();
        let old = births.iter().filter(|&birth| self.minors + self.majors - birth >= 3).count() as u64;
        self.old += old * self.block;
        self.young += (count - old) * self.block;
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

/// The example of the reference.
#[test]
fn the_allowance_is_the_root_of_the_price_times_the_rate_times_the_cost() {
    let mut program =
        Program { pace: Duration::from_secs(1) / 1024, cost: Duration::from_millis(1), ..Program::new(SMALL_HEAP) };
    program.allocate(5000, DiesYoung);
    assert_eq!(program.gauge.allowance().div_ceil(MIB), 113);
    program.pace /= 2;
    program.allocate(5000, DiesYoung);
    assert_eq!(program.gauge.allowance().div_ceil(MIB), 159);
}

#[test]
fn a_large_heap_gets_a_wide_allowance_after_one_collection_and_loses_it_with_its_objects() {
    let mut program = Program::new(LARGE_HEAP);
    program.allocate(GIB / MIB, DiesYoung);
    assert_eq!(program.minors, 1);
    program.reading.objects = SMALL_HEAP;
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
fn a_slow_program_holds_what_it_would_under_ruby() {
    let mut program = Program::slow(SMALL_HEAP);
    program.allocate(5000, DiesYoung);
    assert!(program.peak <= LEAST + 3 * MIB, "{}", program.peak);
}

#[test]
fn a_burst_is_forgotten() {
    let mut program = Program::new(SMALL_HEAP);
    program.allocate(1000, DiesYoung);
    program.pace = Program::slow(SMALL_HEAP).pace;
    program.allocate(2000, DiesYoung);
    program.start_counting();
    program.allocate(5000, DiesYoung);
    assert!(program.peak <= LEAST + 3 * MIB, "{}", program.peak);
}

#[test]
fn with_an_eighth_of_the_limit_left_it_collects_no_more_than_ruby_and_a_large_heap_half_as_much() {
    for (objects, most) in [(SMALL_HEAP, 10_000 / 32), (LARGE_HEAP, 10_000 / 64)] {
        let mut program = Program { limit: GIB, ..Program::new(objects) };
        program.allocate(896, Lives);
        program.allocate(500, DiesYoung);
        program.start_counting();
        program.allocate(10_000, DiesYoung);
        assert!(program.peak < GIB && program.majors == 0 && !program.pacer.is_slowed_by_limit());
        assert!(program.minors <= most, "{}", program.minors);
    }
}

#[test]
fn the_arrays_of_a_training_step_come_to_die_young_in_bounded_memory() {
    for objects in [SMALL_HEAP, 400_000] {
        let mut program = Program { block: 4 * MIB, ..Program::new(objects) };
        (0..100).for_each(|_| program.step(300));
        assert!(program.majors <= 20, "{}", program.majors);
        assert!(program.peak <= 1200 * MIB / 10 * 23, "{}", program.peak / MIB);
    }
}

#[test]
fn a_wait_as_long_as_a_collection_is_worth_one_and_then_sets_the_allowance() {
    let mut program = Program::new(SMALL_HEAP);
    program.allocate(1000, DiesYoung);
    assert!(program.pacer.is_worth_hiding(LEAST, 2 * program.cost));
    assert!(!program.pacer.is_worth_hiding(LEAST - 1, 2 * program.cost));
    assert!(!program.pacer.is_worth_hiding(4 * LEAST, program.cost / 10));
    program.collect(Collection::Minor);
    program.pacer.hidden(64 * MIB);
    program.allocate(1, DiesYoung);
    assert_eq!(program.gauge.allowance(), 72 * MIB);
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
        assert!(program.peak <= 2 * SMALL_HEAP_CEILING + 3 * MIB, "{}", program.peak);
    }
}

#[test]
fn old_garbage_is_collected_before_it_fills_the_limit() {
    let mut program = Program { limit: 4 * GIB, ..Program::new(SMALL_HEAP) };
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
