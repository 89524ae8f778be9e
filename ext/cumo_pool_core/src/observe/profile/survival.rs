//! The bytes of each site that are known to have been needed, over the run.
//!
//! The clock counts allocations. A block **survives** from its allocation to the last moment at which
//! it was provably needed: its free by hand, the last census that left it alive, or the end. A
//! **census** is a finished full collection. A minor one proves nothing, since it keeps old garbage.

use super::curve::Curve;
use super::ledger::slot;
use super::lengthening::Lengthening;
use super::trend::{self, Activity, Trend};

/// The most intervals between samples. A site's history takes at most 24 bytes for each.
const MAX_INTERVALS: u64 = 256;

/// A site that holds this many blocks, or a few that are this large, may be leaking. A loop's
/// temporaries seldom pile up so far on one line before the pacer collects.
const SUSPECT_BLOCKS: u64 = 24;
const FEW_BLOCKS: u64 = 6;
const SUSPECT_BYTES: u64 = 256 << 20;

/// A site is followed up once a census finds this many of its blocks, and more than ever before.
const FOLLOWED_BLOCKS: u64 = 4;

/// The next census then comes when the run is a quarter longer, in time to see a cache level off.
const FOLLOW_UP_DIVISOR: u64 = 4;

/// Each census for a suspect needs half as many blocks again as the last, so they are
/// logarithmically few.
fn half_again(count: u64) -> u64 {
    count + count / 2
}

/// The curves are of blocks that have been freed.
#[derive(Clone, Default)]
struct History {
    by_hand: Curve,
    /// Collected since the last census. Their owner may have been a leak that went out of scope.
    dropped: Curve,
    /// Collected while the site went on, as a cache's old entries are. They are no part of a leak.
    replaced: Curve,
    bytes_at_census: u64,
    activity: Activity,
    blocks: u64,
    bytes: u64,
    /// The most blocks, garbage included, that the site held when a census was asked for.
    most_held: u64,
    most_survivors: u64,
    /// Bytes that outlived the last census and were still allocated when the run ended.
    lingering: u64,
}

impl History {
    /// After a full collection, whether most of what the site had kept is gone.
    fn has_let_go(&self) -> bool {
        self.bytes < self.bytes_at_census / 2
    }
}

/// Sizes are followed by stack, because one line may call a library that makes blocks of many sizes.
#[derive(Clone, Default)]
struct StackHistory {
    site: u32,
    latest_birth: u64,
    lengthening: Lengthening,
}

/// One site's share of the result.
pub struct SiteSurvival {
    /// Bytes at each of [`Survival::sample_micros`]; empty if none ever survived.
    pub bytes: Vec<u64>,
    pub trend: Option<Trend>,
}

/// Sample `k` is taken when the clock reads `k << halvings`, and one more at the end.
#[derive(Clone, Default)]
pub struct Survival {
    sites: Vec<History>,
    stacks: Vec<StackHistory>,
    /// The time of each sample but the first and the last.
    micros: Vec<u64>,
    halvings: u32,
    clock: u64,
    last_census: u64,
    /// When to look again at a site whose survivors or sizes have just risen.
    follow_up: Option<u64>,
    ended: bool,
}

impl Survival {
    /// Advances the clock, whose new reading is the block's birth. Amortised constant time.
    #[inline]
    pub fn allocate(&mut self, site: u32, stack: u32, bytes: u64, micros: u64) -> u64 {
        if self.clock == MAX_INTERVALS << self.halvings {
            self.halve();
        }
        self.clock += 1;
        if self.clock.trailing_zeros() >= self.halvings {
            self.micros.push(micros);
        }
        let history = slot(&mut self.sites, site);
        history.blocks += 1;
        history.bytes += bytes;
        history.activity.note(self.clock, history.bytes);
        let stack = slot(&mut self.stacks, stack);
        (stack.site, stack.latest_birth) = (site, self.clock);
        if stack.lengthening.allocate(bytes, self.clock.div_ceil(1 << self.halvings)) {
            // Not at once, so that censuses fall on all parts of the program's step.
            let due = self.clock + (self.clock - history.activity.first) / FOLLOW_UP_DIVISOR;
            self.follow_up = Some(self.follow_up.map_or(due, |earlier| earlier.min(due)));
        }
        self.clock
    }

    #[inline]
    pub fn free(&mut self, site: u32, stack: u32, bytes: u64, birth: u64, by_hand: bool) {
        let history = &mut self.sites[site as usize];
        history.blocks -= 1;
        history.bytes -= bytes;
        self.stacks[stack as usize].lengthening.free(bytes);
        let until = if by_hand { self.clock } else { self.last_census };
        if self.ended && birth <= until {
            history.lingering += bytes;
        }
        let curve = if by_hand { &mut history.by_hand } else { &mut history.dropped };
        curve.add(birth.div_ceil(1 << self.halvings), until >> self.halvings, bytes);
    }

    /// Whether a census is due, now that `site` has allocated. A yes is not repeated.
    #[inline]
    pub fn wants_census(&mut self, site: u32) -> bool {
        let History { blocks, bytes, most_held, .. } = self.sites[site as usize];
        let suspect = blocks >= SUSPECT_BLOCKS || (blocks >= FEW_BLOCKS && bytes >= SUSPECT_BYTES);
        let due = (suspect && blocks >= half_again(most_held)) || self.follow_up.is_some_and(|at| self.clock >= at);
        if due {
            self.follow_up = None;
            self.sites.iter_mut().for_each(|history| history.most_held = history.most_held.max(history.blocks));
        }
        due
    }

    /// Every block that is left has survived a full collection.
    pub fn census(&mut self) {
        self.last_census = self.clock;
        self.follow_up = None;
        self.stacks.iter_mut().for_each(|stack| stack.lengthening.census(stack.latest_birth == self.clock));
        for history in &mut self.sites {
            if history.blocks >= FOLLOWED_BLOCKS && history.blocks > history.most_survivors {
                self.follow_up = Some(self.clock + self.clock / FOLLOW_UP_DIVISOR);
            }
            history.most_survivors = history.most_survivors.max(history.blocks);
            if !history.has_let_go() {
                history.replaced.absorb(&std::mem::take(&mut history.dropped));
                history.bytes_at_census = history.bytes;
            }
        }
    }

    /// No allocation follows. The frees that do are those of the closing collection.
    pub fn end(&mut self) {
        self.ended = true;
    }

    pub fn sample_micros(&self, end: u64) -> Vec<u64> {
        let inner = self.micros.iter().copied().take(self.last_sample().saturating_sub(1) as usize);
        [0].into_iter().chain(inner).chain([end]).collect()
    }

    /// Indexed by site. `referenced` gives the site, bytes and birth of each block that is left.
    pub fn sites(&self, referenced: impl Iterator<Item = (u32, u64, u64)>) -> Vec<SiteSurvival> {
        let (step, last) = (1 << self.halvings, self.last_sample());
        let mut curves: Vec<Curve> = self.sites.iter().map(|history| history.by_hand.clone()).collect();
        referenced.for_each(|(site, bytes, birth)| curves[site as usize].add(birth.div_ceil(step), last, bytes));
        let mut longer = vec![Vec::new(); self.sites.len()];
        for StackHistory { site, lengthening, .. } in &self.stacks {
            for (bytes, sample) in lengthening.bytes(last as usize + 1).into_iter().flatten().zip(0..) {
                *slot(&mut longer[*site as usize], sample) += bytes;
            }
        }
        let sites = self.sites.iter().zip(curves).zip(longer);
        sites.map(|((history, curve), kept)| self.summarise(history, curve, kept)).collect()
    }

    /// `curve` has the site's blocks that are referenced, or were freed by hand. `kept` has the bytes in those
    /// that it replaces by longer ones, if it does.
    fn summarise(&self, history: &History, mut curve: Curve, kept: Vec<u64>) -> SiteSurvival {
        let (step, samples) = (1 << self.halvings, self.last_sample() as usize + 1);
        let activity = history.activity.in_samples(step);
        let without_dropped = curve.bytes(samples);
        curve.absorb(&history.dropped);
        let lasting = if history.has_let_go() { &curve.bytes(samples) } else { &without_dropped };
        let trend = trend::find(lasting, activity);
        if trend.is_none()
            && !kept.is_empty()
            && let trend @ Some(_) = trend::find(&kept, activity)
        {
            return SiteSurvival {
                bytes: kept.into_iter().zip(without_dropped).map(|(a, b)| a.max(b)).collect(),
                trend,
            };
        }
        curve.absorb(&history.replaced);
        let mut bytes = if curve.is_empty() { Vec::new() } else { curve.bytes(samples) };
        // The closing collection comes too late for an owner that has gone out of scope.
        for (sample, bytes) in bytes.iter_mut().enumerate().skip((self.last_census / step) as usize + 1) {
            *bytes = history.lingering.max(*bytes).max(trend.map_or(0, |trend| trend.projected(sample)));
        }
        SiteSurvival { bytes, trend }
    }

    fn last_sample(&self) -> u64 {
        self.clock.div_ceil(1 << self.halvings)
    }

    fn halve(&mut self) {
        for History { by_hand, dropped, replaced, .. } in &mut self.sites {
            [by_hand, dropped, replaced].into_iter().for_each(Curve::halve);
        }
        self.stacks.iter_mut().for_each(|stack| stack.lengthening.halve());
        self.micros = self.micros.iter().copied().skip(1).step_by(2).collect();
        self.halvings += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::VecDeque;

    const BYTES: u64 = 1000;

    #[derive(Clone, Copy, Debug)]
    enum Ending {
        Referenced,
        OutOfScope,
    }

    /// Each step makes `temporaries` blocks and one more, all on one site, and keeps the newest
    /// `capacity(step)` of the latter. The only collections are the censuses that it asks for.
    fn run(steps: u64, temporaries: u64, by_hand: bool, ending: Ending, capacity: fn(u64) -> u64) -> (bool, u32) {
        let (mut survival, mut kept, mut garbage, mut censuses) = (Survival::default(), VecDeque::new(), vec![], 0);
        for step in 0..steps {
            for index in 0..=temporaries {
                let birth = survival.allocate(0, 0, BYTES, step);
                if index == 0 {
                    kept.push_back(birth)
                } else {
                    garbage.push(birth)
                }
                garbage.extend(kept.drain(..kept.len().saturating_sub(capacity(step) as usize)));
                let census = survival.wants_census(0);
                if census || by_hand {
                    garbage.drain(..).for_each(|birth| survival.free(0, 0, BYTES, birth, by_hand));
                }
                if census {
                    survival.census();
                    censuses += 1;
                }
            }
        }
        survival.end();
        if matches!(ending, Ending::OutOfScope) {
            garbage.extend(kept.drain(..));
        }
        garbage.into_iter().for_each(|birth| survival.free(0, 0, BYTES, birth, false));
        let site = survival.sites(kept.into_iter().map(|birth| (0, BYTES, birth))).remove(0);
        assert!(site.bytes.is_empty() || site.bytes.len() == survival.sample_micros(steps).len());
        (site.trend.is_some(), censuses)
    }

    fn assert_verdict(growing: bool, lengths: &[u64], capacity: fn(u64) -> u64) {
        for &steps in lengths {
            for (temporaries, by_hand) in [(0, false), (0, true), (3, false), (3, true), (20, false)] {
                for ending in [Ending::Referenced, Ending::OutOfScope] {
                    let (verdict, censuses) = run(steps, temporaries, by_hand, ending, capacity);
                    let case = format!("{steps} steps, {temporaries} temporaries, by hand: {by_hand}, {ending:?}");
                    assert_eq!(verdict, growing, "{case}");
                    assert!(censuses <= 4 * (steps * (temporaries + 1)).ilog2(), "{censuses} censuses in {case}");
                }
            }
        }
    }

    /// In each step, site 0 replaces `caches` blocks by ones of `length(step)`, and site 1 makes a temporary of
    /// that length beside blocks that it has kept from the start. Gives the most bytes of each, if it is growing.
    fn replace(steps: u64, caches: usize, ending: Ending, length: fn(u64) -> u64) -> [Option<u64>; 2] {
        let (mut survival, mut kept, mut garbage, mut censuses) = (Survival::default(), vec![], vec![], 0);
        let constants: Vec<_> = (0..3).map(|_| (1, BYTES, survival.allocate(1, 1, BYTES, 0))).collect();
        for step in 0..steps {
            let (bytes, mut fresh) = (length(step) * BYTES, vec![]);
            for site in [0].repeat(caches).into_iter().chain([1]) {
                let block = (site, bytes, survival.allocate(site, site, bytes, step));
                if survival.wants_census(site) {
                    garbage.drain(..).for_each(|(site, bytes, birth)| survival.free(site, site, bytes, birth, false));
                    survival.census();
                    censuses += 1;
                }
                if site == 0 { &mut fresh } else { &mut garbage }.push(block);
            }
            garbage.extend(std::mem::replace(&mut kept, fresh));
        }
        assert!(censuses <= 5 * (steps * (caches as u64 + 1)).ilog2(), "{censuses} censuses in {steps} steps");
        survival.end();
        if matches!(ending, Ending::OutOfScope) {
            garbage.append(&mut kept);
        }
        garbage.into_iter().for_each(|(site, bytes, birth)| survival.free(site, site, bytes, birth, false));
        let sites = survival.sites(kept.into_iter().chain(constants));
        [0, 1].map(|site| sites[site].trend.and(sites[site].bytes.iter().copied().max()))
    }

    fn each_replacing(mut check: impl FnMut(u64, usize, Ending)) {
        for steps in (12..200).chain([1000, 5000]) {
            for caches in [1, 2, 12] {
                [Ending::Referenced, Ending::OutOfScope].into_iter().for_each(|ending| check(steps, caches, ending));
            }
        }
    }

    #[test]
    fn blocks_that_are_replaced_by_longer_ones_grow_and_longer_temporaries_do_not() {
        each_replacing(|steps, caches, ending| {
            let [kept, temporary] = replace(steps, caches, ending, |step| step + 1);
            let (truth, case) = (steps * caches as u64 * BYTES, format!("{steps} steps, {caches} caches, {ending:?}"));
            // While they are being replaced, both the old and the new are needed.
            assert!(kept.is_some_and(|bytes| (truth * 3 / 4..=truth * 2).contains(&bytes)), "{kept:?} in {case}");
            assert_eq!(temporary, None, "{case}");
        });
    }

    #[test]
    fn nor_do_blocks_whose_length_levels_off_or_starts_again() {
        each_replacing(|steps, caches, ending| {
            for length in [|step: u64| step.min(5) + 1, |step: u64| step % 6 + 1] {
                assert_eq!(replace(steps, caches, ending, length), [None, None], "{steps}, {caches}, {ending:?}");
            }
        });
    }

    #[test]
    fn a_leak_grows_however_long_it_runs_and_however_it_ends() {
        assert_verdict(true, &(30..600).chain([4096, 50_001]).collect::<Vec<_>>(), |step| step + 1);
    }

    #[test]
    fn a_loop_that_keeps_only_its_last_results_does_not() {
        let lengths: Vec<u64> = (10..600).chain([50_001]).collect();
        assert_verdict(false, &lengths, |_| 0);
        assert_verdict(false, &lengths, |_| 2);
    }

    #[test]
    fn nor_does_a_cache_that_is_level_for_half_the_run() {
        assert_verdict(false, &(40..600).collect::<Vec<_>>(), |_| 20);
        assert_verdict(false, &(100..600).collect::<Vec<_>>(), |_| 50);
        assert_verdict(false, &[1000, 1500, 5000], |_| 500);
    }

    #[test]
    fn nor_does_a_list_that_is_cleared_after_each_epoch() {
        assert_verdict(false, &(150..600).collect::<Vec<_>>(), |step| step % 50 + 1);
    }
}
