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
        Self { limit, slots: 2_500_000, cost: Duration::from_millis(milliseconds), ..Self::default() }
    }

    fn allocate(&mut self, count: u64, fate: impl Fn(u64) -> Fate) {
        for index in 0..count {
            self.gauge.rise(MIB);
            let level = self.gauge.level();
            self.peak = self.peak.max(level as u64);
            if self.gauge.is_due() {
                match self.pacer.decide(Reading {
                    level,
                    room: self.limit - level as u64,
                    majors: self.majors,
                    slots: self.slots,
                    finalizing: false,
                }) {
                    Decision::Wait(allowance) => self.gauge.arm(allowance),
                    Decision::Collect(collection) => self.collect(collection, level),
                }
            }
            match fate(index) {
                Fate::Lives => {}
                Fate::DiesYoung => self.young += MIB,
                Fate::DiesOld => self.old += MIB,
            }
        }
    }

    fn collect(&mut self, collection: Collection, level: i64) {
        self.pacer.collected(collection, level, self.cost);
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
    let mut program = Program::new(64 * GIB, 0);
    program.allocate(10_000, |_| Fate::DiesYoung);
    assert!(program.peak < 256 * MIB && program.minors < 100 && program.majors == 0);
}

#[test]
fn costly_minors_come_less_often() {
    let mut program = Program::new(64 * GIB, 7);
    program.allocate(10_000, |_| Fate::DiesYoung);
    assert!(program.peak < 2 * GIB && program.minors < 10);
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
        let mut program = Program::new(64 * GIB, 0);
        program.allocate(50_000, |index| if index % every == 0 { Fate::DiesOld } else { Fate::DiesYoung });
        assert!(program.peak < 512 * MIB, "{}", program.peak);
    }
}

#[test]
fn growing_live_data_costs_few_majors() {
    let mut program = Program::new(64 * GIB, 0);
    program.allocate(40_000, |_| Fate::Lives);
    assert!(program.majors < 16, "{}", program.majors);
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
