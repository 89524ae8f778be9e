//! Whether a site's surviving bytes keep growing.
//!
//! It looks at their **floor**: at each sample, the least that they are from then on. Temporaries and
//! lists that get cleared leave it flat. A cache or a warm-up raises it only at first.

/// With fewer, a few results that were kept would look like a leak.
const MIN_ALLOCATIONS: u64 = 6;
const MIN_SAMPLES: usize = 6;

/// No quarter may gain less than this share of the middle one's gain. Steps that fall unevenly among
/// the quarters give a half.
const STEADY: f64 = 0.4;

/// Nor may an early quarter gain this many times as much, as a cache does that is levelling off.
const SLOWING: u64 = 3;

/// A quarter's gain must be a hundredth of what the site holds, or it is noise.
const NOISE_DIVISOR: u64 = 100;

/// When a site allocated, by the clock or in samples.
#[derive(Clone, Copy, Default)]
pub struct Activity {
    allocations: u64,
    pub(super) first: u64,
    last: u64,
    /// The site's bytes after its last allocation, garbage included.
    held: u64,
}

impl Activity {
    #[inline]
    pub(super) fn note(&mut self, clock: u64, held: u64) {
        let first = if self.allocations == 0 { clock } else { self.first };
        *self = Self { allocations: self.allocations + 1, first, last: clock, held };
    }

    /// `first` becomes the last sample before the site began.
    pub(super) fn in_samples(self, step: u64) -> Self {
        Self { first: self.first.saturating_sub(1) / step, last: self.last.div_ceil(step), ..self }
    }
}

/// Steady growth up to the end of the run.
#[derive(Clone, Copy, Debug)]
pub struct Trend {
    /// The last sample that shows it, and the bytes there.
    horizon: (usize, u64),
    per_sample: f64,
    /// The first sample that shows it.
    pub from: usize,
    held: u64,
}

impl Trend {
    /// The bytes gained from `from` to `sample`.
    pub fn gain(&self, sample: usize) -> f64 {
        self.per_sample * (sample - self.from) as f64
    }

    /// The bytes at a sample past the horizon, had the growth gone on; else zero.
    pub(super) fn projected(&self, sample: usize) -> u64 {
        let (horizon, bytes) = self.horizon;
        let past = sample.checked_sub(horizon).filter(|&past| past > 0);
        past.map_or(0, |past| self.held.min(bytes + (self.per_sample * past as f64).round() as u64))
    }
}

pub(super) fn find(bytes: &[u64], activity: Activity) -> Option<Trend> {
    let (first, last, end) = (activity.first as usize, activity.last as usize, bytes.len() - 1);
    let (highest, &most) = bytes.iter().enumerate().max_by_key(|&(_, bytes)| bytes)?;
    // If the bytes are gone by the end, their owner may only have gone out of scope.
    let horizon = if bytes[end] >= most / 2 { end } else { highest };
    let is_active = 4 * (end - last) <= end - first;
    if activity.allocations < MIN_ALLOCATIONS || !is_active || 2 * horizon < first + end {
        return None;
    }
    let mut floor = bytes[..=horizon].to_vec();
    (0..horizon).rev().for_each(|sample| floor[sample] = floor[sample].min(floor[sample + 1]));
    let trend = steady_from(&floor, first, activity.held)?;
    // Well past the horizon, the site must at least have gone on holding more.
    let went_on = 8 * last.saturating_sub(horizon) <= end - first || {
        let expected = trend.per_sample * (last - horizon) as f64;
        activity.held as f64 >= floor[horizon] as f64 + expected / 2.0
    };
    went_on.then_some(trend)
}

/// The first quarter may gain any amount more than the others, because it holds the site's warm-up.
fn steady_from(floor: &[u64], from: usize, held: u64) -> Option<Trend> {
    let horizon = floor.len() - 1;
    let length = horizon.checked_sub(from).filter(|&length| length >= MIN_SAMPLES)?;
    let at = |quarter: usize| floor[from + length * quarter / 4];
    let gains = [at(2) - at(1), at(3) - at(2), at(4) - at(3)];
    let mut sorted = gains;
    sorted.sort_unstable();
    let [least, middle, _] = sorted;
    let is_steady = least > 0 && least.min(at(1)) as f64 >= STEADY * middle as f64 && gains[0] < SLOWING * gains[2];
    // The last quarter also gains whatever happened to be in use at the horizon.
    let gain = (gains[0] + gains[1] + gains[2].min(2 * middle)) as f64;
    let per_sample = gain / (length - length / 4) as f64;
    let trend = Trend { from: from + length / 4, horizon: (horizon, floor[horizon]), per_sample, held };
    (is_steady && middle >= floor[horizon] / NOISE_DIVISOR).then_some(trend)
}
