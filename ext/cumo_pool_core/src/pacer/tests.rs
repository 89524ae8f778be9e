use super::*;
use crate::base::size::GIB;

/// A program that allocates 1 MiB blocks under a generational collector.
#[derive(Default)]
struct Program {
    gauge: Gauge,
    pacer: Pacer,
    limit: u64,
    cost: Duration,
    slots: u64,
    /// The time that one block takes.
    pace: Duration,
    time: Duration,
    garbage_limit: Option<u64>,
    young: u64,
    old: u64,
    peak: u64,
    minors: u64,
    majors: u64,
}

enum Fate {
    Lives,
    DiesYoung,
    DiesOld,
}

impl Program {
    fn new(limit: u64, milliseconds: u64) -> Self {
        let (cost, pace) = (Duration::from_millis(milliseconds), Duration::from_micros(10));
        Self { limit, slots: 2_500_000, cost, pace, ..Self::default() }
    }

    fn allocate(&mut self, count: u64, fate: impl Fn(u64) -> Fate) {
        for index in 0..count {
            self.gauge.rise(MIB);
            let level = self.gauge.level();
            self.peak = self.peak.max(level as u64);
            self.time += self.pace;
            if self.gauge.is_due() {
                let Self { time, garbage_limit, majors, .. } = *self;
                let (room, slots) = (self.limit - level as u64, Some(self.slots));
                let reading = Reading {
                    level,
                    block: self.gauge.latest(),
                    time,
                    room,
                    garbage_limit,
                    majors,
                    slots,
                    finalizing: false,
                };
                match self.pacer.decide(reading) {
                    Decision::Wait(allowance) => self.gauge.arm(allowance),
                    Decision::Collect(collection) => self.collect(collection, &reading),
                }
            }
            match fate(index) {
                Fate::Lives => {}
                Fate::DiesYoung => self.young += MIB,
                Fate::DiesOld => self.old += MIB,
            }
        }
    }

    fn collect(&mut self, collection: Collection, reading: &Reading) {
        self.pacer.collected(collection, reading, self.cost);
        self.gauge.arm(0);
        self.gauge.fall(std::mem::take(&mut self.young));
        if collection == Collection::Major {
            self.gauge.fall(std::mem::take(&mut self.old));
            self.majors += 1;
        } else {
            self.minors += 1;
        }
    }
}

#[test]
fn cheap_minors_keep_garbage_small() {
    let mut program = Program::new(64 * GIB, 1);
    program.allocate(10_000, |_| Fate::DiesYoung);
    assert!(program.peak < 256 * MIB && program.minors < 100 && program.majors == 0);
}

#[test]
fn costly_minors_come_less_often() {
    let mut program = Program::new(64 * GIB, 7);
    program.allocate(10_000, |_| Fate::DiesYoung);
    assert!(program.peak < 2 * GIB && program.minors <= 10);
}

#[test]
fn slow_minors_of_a_small_heap_widen_nothing() {
    let mut program = Program { slots: 50_000, ..Program::new(64 * GIB, 7) };
    program.allocate(10_000, |_| Fate::DiesYoung);
    assert!(program.peak < 256 * MIB);
}

#[test]
fn near_the_limit_minors_alone_keep_up() {
    let mut program = Program::new(GIB, 7);
    program.allocate(900, |_| Fate::Lives);
    program.allocate(200, |_| Fate::DiesYoung);
    (program.minors, program.majors) = (0, 0);
    program.allocate(10_000, |_| Fate::DiesYoung);
    assert!(program.peak < GIB && program.minors < 150 && program.majors == 0);
}

#[test]
fn old_garbage_brings_a_major() {
    for every in [1, 20] {
        let mut program = Program::new(64 * GIB, 1);
        program.allocate(50_000, |index| if index % every == 0 { Fate::DiesOld } else { Fate::DiesYoung });
        assert!(program.peak < 512 * MIB, "{}", program.peak);
    }
}

#[test]
fn growing_live_data_costs_few_majors() {
    let mut program = Program::new(64 * GIB, 1);
    program.allocate(40_000, |_| Fate::Lives);
    assert!(program.majors <= 30, "{}", program.majors);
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
fn a_slow_program_holds_what_it_would_under_ruby() {
    let mut program = Program { pace: Duration::from_millis(1), ..Program::new(64 * GIB, 1) };
    program.allocate(100, |_| Fate::DiesYoung);
    program.peak = 0;
    program.allocate(5000, |_| Fate::DiesYoung);
    assert!(program.peak < 40 * MIB, "{}", program.peak);
}

#[test]
fn the_garbage_limit_caps_the_allowance() {
    let mut program = Program { garbage_limit: Some(16 * MIB), ..Program::new(64 * GIB, 7) };
    program.allocate(1000, |_| Fate::DiesYoung);
    assert!(program.peak < 20 * MIB, "{}", program.peak);
}

#[test]
fn data_that_dies_old_is_found_in_time_though_the_level_stays() {
    let mut program = Program { pace: Duration::from_millis(1), ..Program::new(64 * GIB, 1) };
    program.allocate(4000, |_| Fate::Lives);
    program.old += 4000 * MIB;
    program.allocate(11_000, |_| Fate::DiesYoung);
    assert_eq!(program.old, 0);
}

#[test]
fn one_burst_on_a_small_heap_widens_the_allowance_by_a_step() {
    let mut program = Program::new(64 * GIB, 1);
    program.allocate(150, |_| Fate::DiesYoung);
    program.pace = Duration::from_millis(1);
    program.allocate(5000, |_| Fate::DiesYoung);
    assert!(program.peak < 150 * MIB, "{}", program.peak);
}
