//! Used and reserved bytes over any number of events, in bounded space and with the extremes kept.

/// About one bucket for each pixel of a chart, even just after a halving.
const MAX_BUCKETS: usize = 2048;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    /// Counts allocations and frees from 1.
    pub event: u64,
    /// Since the start. It never decreases.
    pub micros: u64,
    pub used: u64,
    pub reserved: u64,
}

#[derive(Clone, Copy)]
struct Bucket {
    least_used: Sample,
    most_used: Sample,
    most_reserved: Sample,
    last: Sample,
}

impl Bucket {
    #[inline]
    fn absorb(&mut self, later: &Self) {
        if later.least_used.used < self.least_used.used {
            self.least_used = later.least_used;
        }
        if later.most_used.used > self.most_used.used {
            self.most_used = later.most_used;
        }
        if later.most_reserved.reserved > self.most_reserved.reserved {
            self.most_reserved = later.most_reserved;
        }
        self.last = later.last;
    }
}

/// Invariant: every bucket but the last covers `2^halvings` events.
#[derive(Clone, Default)]
pub struct Timeline {
    buckets: Vec<Bucket>,
    halvings: u32,
    latest: Sample,
}

impl Timeline {
    /// Amortised constant time.
    #[inline]
    pub fn record(&mut self, micros: u64, used: u64, reserved: u64) {
        let earlier = self.latest.event;
        let sample = Sample { event: earlier + 1, micros: micros.max(self.latest.micros), used, reserved };
        self.latest = sample;
        if (earlier >> self.halvings) as usize == MAX_BUCKETS {
            self.halve();
        }
        let bucket = Bucket { least_used: sample, most_used: sample, most_reserved: sample, last: sample };
        match self.buckets.get_mut((earlier >> self.halvings) as usize) {
            Some(open) => open.absorb(&bucket),
            None => self.buckets.push(bucket),
        }
    }

    pub fn latest(&self) -> Sample {
        self.latest
    }

    /// Real samples in order, among them the highest and the lowest of every stretch.
    pub fn samples(&self) -> Vec<Sample> {
        let mut samples: Vec<Sample> =
            self.buckets.iter().flat_map(|b| [b.least_used, b.most_used, b.most_reserved, b.last]).collect();
        samples.sort_unstable_by_key(|sample| sample.event);
        samples.dedup();
        samples
    }

    fn halve(&mut self) {
        for index in 0..MAX_BUCKETS / 2 {
            let mut merged = self.buckets[2 * index];
            merged.absorb(&self.buckets[2 * index + 1]);
            self.buckets[index] = merged;
        }
        self.buckets.truncate(MAX_BUCKETS / 2);
        self.halvings += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_run_keeps_every_sample() {
        let mut timeline = Timeline::default();
        (0..100).for_each(|step| timeline.record(step, step % 7, 8));
        assert_eq!(timeline.samples().len(), 100);
    }

    #[test]
    fn a_long_run_keeps_spikes_that_last_one_event() {
        let mut timeline = Timeline::default();
        for event in 1..=300_000 {
            let used = match event {
                123_457 => 9000,
                200_001 => 0,
                _ => 100 + event % 5,
            };
            timeline.record(event, used, if event == 77_777 { 20_000 } else { 10_000 });
        }
        let samples = timeline.samples();
        assert!(samples.len() <= 4 * MAX_BUCKETS);
        for event in [77_777, 123_457, 200_001, 300_000] {
            assert!(samples.iter().any(|sample| sample.event == event), "{event}");
        }
    }
}
