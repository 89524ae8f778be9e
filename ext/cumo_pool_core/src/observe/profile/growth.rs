//! Which lines keep growing.
//!
//! Time is counted in allocations. A **census** looks at the blocks that a full collection has left, and sorts each
//! line's by the quarter of the line's life in which they were allocated. A leak has gained in every quarter.
//! Temporaries and a list that gets cleared leave only recent blocks, and a warm-up or a full cache only early ones.

use super::{Ledger, slot};
use std::collections::HashMap;

/// With fewer blocks, a few results that were kept would look like a leak.
const MIN_BLOCKS: u64 = 5;

/// The first quarter also holds a warm-up, and the last whatever is in use. So a quarter has gained if it has this
/// part of what the better of the middle two has.
const GAIN_DIVISOR: u64 = 3;

/// A line's life counts as at least this part of the run, or the results that a program ends with would be a leak.
const LIFE_DIVISOR: u64 = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trend {
    #[default]
    Level,
    /// It has gained too seldom to tell.
    Unsure,
    Growing,
}

#[derive(Clone, Default)]
pub struct Line {
    pub trend: Trend,
    pub bytes_per_second: f64,
    /// What each census found, beside [`Trends::census_micros`].
    pub kept: Vec<u64>,
    /// How many blocks it has of each size that it gained in mid-life, and so neither in a warm-up nor just now.
    pub sizes: HashMap<u64, u64>,
    /// What a growing line would hold by the latest census, had its owner not gone out of scope.
    pub projected_bytes: u64,
    /// The clock, the bytes kept, the line's allocations and its gain in the middle quarters when `trend` was judged.
    judged: (u64, u64, u64, u64),
    allocations: u64,
    bytes: u64,
    /// The clock and the microseconds of its first allocation.
    first: (u64, u64),
}

/// A stack that replaces a history by a longer one leaves only recent blocks too, but their size shows its past.
#[derive(Clone, Default)]
struct Stack {
    line: u32,
    first_size: u64,
    largest: u64,
    /// How often `largest` has risen, when it last did, and the longest time without a rise.
    rises: u64,
    rose_at: u64,
    longest_pause: u64,
    /// A census has found none of its blocks since they began to lengthen.
    is_temporary: bool,
}

#[derive(Clone, Default)]
pub struct Trends {
    pub lines: Vec<Line>,
    pub census_micros: Vec<u64>,
    /// For each stack, the most that a census has found.
    pub most_kept: Vec<u64>,
    stacks: Vec<Stack>,
    next_census: u64,
}

impl Trends {
    /// Notes the ledger's newest block, and says whether a census is due: each time that the run is a third longer.
    pub fn allocate(&mut self, ledger: &Ledger, number: u32, stack: u32, bytes: u64, micros: u64) -> bool {
        let (now, line, stack) = (ledger.allocations, slot(&mut self.lines, number), slot(&mut self.stacks, stack));
        if line.allocations == 0 {
            line.first = (now, micros);
        }
        (line.allocations, line.bytes) = (line.allocations + 1, line.bytes.saturating_add(bytes));
        if stack.rises == 0 {
            (stack.line, stack.first_size, stack.rose_at) = (number, bytes, now);
        }
        if bytes > stack.largest {
            stack.longest_pause = stack.longest_pause.max(now - stack.rose_at);
            (stack.largest, stack.rises, stack.rose_at) = (bytes, stack.rises + 1, now);
        }
        let is_due = now >= self.next_census.max(MIN_BLOCKS) && ledger.live().len() > 1;
        if is_due {
            self.next_census = now + now.div_ceil(3);
        }
        is_due
    }

    /// Call it after a full collection. If the program `is_making` the newest block, its survival proves nothing.
    pub fn census(&mut self, ledger: &Ledger, micros: u64, is_making: bool) {
        let now = ledger.allocations;
        self.most_kept.resize(ledger.stacks.len(), 0);
        for ((stack, most), usage) in self.stacks.iter_mut().zip(&mut self.most_kept).zip(&ledger.stacks) {
            *most = usage.live_bytes.max(*most);
            stack.is_temporary |= stack.rises > 2 && usage.live_blocks == 0;
        }
        // For each line: the bytes gained in each quarter, the number of gains, the bytes kept, and their sizes.
        let mut found = vec![([0u64; 4], 0, 0, HashMap::<u64, (u64, bool)>::new()); self.lines.len()];
        for block in ledger.live() {
            let stack = &self.stacks[block.stack as usize];
            let (gains, count, kept, sizes) = &mut found[stack.line as usize];
            let life = (now + 1 - self.lines[stack.line as usize].first.0).max(now / LIFE_DIVISOR);
            let quarter = 3 - (4 * (now - block.serial) / life) as usize;
            let is_steady = stack.rises >= MIN_BLOCKS && 4 * stack.longest_pause.max(now - stack.rose_at) < life;
            let lengthens = is_steady && !stack.is_temporary && quarter == 3 && !(is_making && block.serial == now);
            if lengthens {
                gains.iter_mut().for_each(|gain| *gain += block.requested.saturating_sub(stack.first_size) / 4);
            } else {
                gains[quarter] += block.requested;
            }
            (*count, *kept) = (*count + if lengthens { stack.rises } else { 1 }, *kept + block.requested);
            let (blocks, is_gained) = sizes.entry(block.requested).or_default();
            (*blocks, *is_gained) = (*blocks + 1, *is_gained || lengthens || quarter == 1 || quarter == 2);
        }
        for (line, (gains, count, kept, sizes)) in self.lines.iter_mut().zip(found) {
            line.kept.resize(self.census_micros.len(), 0);
            line.kept.push(kept);
            line.sizes = sizes.into_iter().filter(|(_, it)| it.1).map(|(size, (blocks, _))| (size, blocks)).collect();
            // What is far above the line's pace is only in use at the moment.
            let kept = kept - gains[3].saturating_sub(GAIN_DIVISOR * gains[1].max(gains[2]));
            // A leak's owner may go out of scope before the end, so a finding outlasts its blocks by a third of the run.
            let (trend, middle) = (trend(gains, count, line.bytes), gains[1] + gains[2]);
            let has_let_go = 2 * kept < line.judged.1 || 2 * middle < line.judged.3;
            if trend >= line.trend || !has_let_go || 3 * line.judged.0 < 2 * now {
                let seconds = (micros - line.first.1).max(1) as f64 / 1e6;
                (line.trend, line.judged) = (trend, (now, kept, line.allocations, middle));
                line.bytes_per_second = 2.0 * middle as f64 / seconds;
            }
            line.projected_bytes = (line.judged.1 as f64 * line.allocations as f64 / line.judged.2 as f64) as u64;
        }
        self.census_micros.push(micros);
    }
}

fn trend(gains: [u64; 4], count: u64, allocated: u64) -> Trend {
    let gained = gains.map(|gain| gain > 0 && GAIN_DIVISOR * gain >= gains[1].max(gains[2]));
    match gained.iter().filter(|&&gained| gained).count() {
        4 if count >= MIN_BLOCKS => Trend::Growing,
        3.. => Trend::Unsure,
        2 if gained[0] && !gained[1] && 2 * gains.iter().sum::<u64>() >= allocated => Trend::Unsure,
        _ => Trend::Level,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::VecDeque;

    const BYTES: u64 = 1000;

    /// A program whose only collections are the censuses. Each line has one stack.
    #[derive(Default)]
    struct Run {
        ledger: Ledger,
        growth: Trends,
        garbage: Vec<u64>,
    }

    impl Run {
        fn allocate(&mut self, line: u32, bytes: u64) -> u64 {
            let key = self.ledger.allocations;
            self.ledger.allocate(key, key, bytes, line);
            if self.growth.allocate(&self.ledger, line, line, bytes, key) {
                self.census(true);
            }
            key
        }

        fn sweep(&mut self) {
            self.garbage.drain(..).for_each(|key| _ = self.ledger.free(key, false));
        }

        fn census(&mut self, is_making: bool) {
            self.sweep();
            self.growth.census(&self.ledger, self.ledger.allocations, is_making);
        }

        fn end(mut self, kept: impl IntoIterator<Item = u64>, is_out_of_scope: bool) -> Vec<Line> {
            let censuses = self.growth.census_micros.len() as u32;
            assert!(censuses <= 3 * self.ledger.allocations.ilog2(), "{censuses} censuses");
            self.garbage.extend(kept.into_iter().filter(|_| is_out_of_scope));
            self.census(false);
            self.growth.lines
        }
    }

    /// Each step makes one block and some temporaries on one line, and keeps the newest `capacity(step)` of the former.
    fn assert_growing(expected: bool, lengths: impl Iterator<Item = u64>, capacity: fn(u64) -> u64) {
        for steps in lengths {
            for (temporaries, by_hand) in [(0, false), (0, true), (3, false), (3, true), (20, false)] {
                for is_out_of_scope in [false, true] {
                    let (mut run, mut kept) = (Run::default(), VecDeque::new());
                    for step in 0..steps {
                        kept.push_back(run.allocate(0, BYTES));
                        run.garbage.extend(kept.drain(..kept.len().saturating_sub(capacity(step) as usize)));
                        for _ in 0..temporaries {
                            let temporary = run.allocate(0, BYTES);
                            run.garbage.push(temporary);
                        }
                        if by_hand {
                            run.sweep();
                        }
                    }
                    let case = format!("{steps} steps, {temporaries} temporaries, {by_hand}, {is_out_of_scope}");
                    assert_eq!(run.end(kept, is_out_of_scope)[0].trend == Trend::Growing, expected, "{case}");
                }
            }
        }
    }

    /// In each step, line 0 replaces its caches by ones of `length(step)`, and line 1 makes a temporary of that
    /// length beside blocks that it has kept from the start. `check` gets the bytes of each that is growing.
    fn each_replacing(length: fn(u64) -> u64, check: impl Fn(u64, [Option<u64>; 2]) -> bool) {
        for steps in (12..200).chain([1000, 5000]) {
            for (caches, is_out_of_scope) in [(1, false), (1, true), (2, false), (2, true), (12, false), (12, true)] {
                let (mut run, mut kept) = (Run::default(), vec![]);
                (0..3).for_each(|_| _ = run.allocate(1, BYTES));
                for step in 0..steps {
                    let fresh = (0..caches).map(|_| run.allocate(0, length(step) * BYTES)).collect();
                    let temporary = run.allocate(1, length(step) * BYTES);
                    run.garbage.extend(std::mem::replace(&mut kept, fresh).into_iter().chain([temporary]));
                }
                let lines = run.end(kept, is_out_of_scope);
                let grown = [0, 1].map(|it| (lines[it].trend == Trend::Growing).then(|| lines[it].projected_bytes));
                assert!(check(steps * caches * BYTES, grown), "{grown:?}: {steps} steps, {caches}, {is_out_of_scope}");
            }
        }
    }

    #[test]
    fn blocks_that_are_replaced_by_longer_ones_grow_and_longer_temporaries_do_not() {
        // While they are being replaced, both the old and the new are needed.
        let is_near = |truth: u64, bytes: u64| (truth * 3 / 4..=truth * 2).contains(&bytes);
        each_replacing(|step| step + 1, |truth, grown| matches!(grown, [Some(bytes), None] if is_near(truth, bytes)));
    }

    #[test]
    fn nor_do_blocks_whose_length_levels_off_or_starts_again() {
        each_replacing(|step| step.min(5) + 1, |_, grown| grown == [None, None]);
        each_replacing(|step| step % 6 + 1, |_, grown| grown == [None, None]);
    }

    #[test]
    fn a_leak_grows_however_long_it_runs_and_however_it_ends() {
        assert_growing(true, (8..600).chain([4096, 50_001]), |step| step + 1);
    }

    #[test]
    fn a_loop_that_keeps_only_its_last_results_does_not() {
        assert_growing(false, (10..600).chain([50_001]), |_| 0);
        assert_growing(false, (10..600).chain([50_001]), |_| 2);
    }

    #[test]
    fn nor_does_a_cache_that_is_level_for_half_the_run() {
        assert_growing(false, 40..600, |_| 20);
        assert_growing(false, 100..600, |_| 50);
        assert_growing(false, [1000, 1500, 5000].into_iter(), |_| 500);
    }

    #[test]
    fn nor_does_a_list_that_is_cleared_after_each_epoch() {
        assert_growing(false, 150..600, |step| step % 50 + 1);
    }

    #[test]
    fn a_few_epochs_that_each_keep_something_are_never_called_level() {
        for (epochs, blocks, temporaries) in (3..12).flat_map(|it| [(it, 1, 2), (it, 1, 100), (it, 10, 1000)]) {
            for (keeps_first, is_out_of_scope) in [(false, false), (true, false), (false, true), (true, true)] {
                let (mut run, mut kept) = (Run::default(), vec![]);
                for half in 0..2 * epochs {
                    if (half % 2 == 0) == keeps_first {
                        kept.extend((0..blocks).map(|_| run.allocate(0, BYTES)));
                    } else {
                        for _ in 0..temporaries {
                            let temporary = run.allocate(1, BYTES);
                            run.garbage.push(temporary);
                        }
                    }
                }
                let (trend, case) = (run.end(kept, is_out_of_scope)[0].trend, (blocks, keeps_first, is_out_of_scope));
                let least = if epochs >= 8 { Trend::Growing } else { Trend::Unsure };
                assert!(trend >= least, "{trend:?} for {epochs} epochs, {temporaries} temporaries, {case:?}");
            }
        }
    }
}
