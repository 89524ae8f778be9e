//! Used and reserved bytes over any number of events, in bounded space and with the extremes kept.

/// About one bucket for each pixel of a chart, even just after a halving.
const MAX_BUCKETS: usize = 2048;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    /// Counts the samples from 1.
    pub event: u64,
    pub micros: u64,
    pub used: u64,
    pub reserved: u64,
}

/// The samples of a stretch with the least used, the most used and the most reserved, and its last.
type Bucket = [Sample; 4];

fn merge(earlier: Bucket, later: Bucket) -> Bucket {
    let pick = |index: usize, is_later: bool| if is_later { later[index] } else { earlier[index] };
    let (least, most) = (pick(0, later[0].used < earlier[0].used), pick(1, later[1].used > earlier[1].used));
    [least, most, pick(2, later[2].reserved > earlier[2].reserved), later[3]]
}

/// Invariant: every bucket but the last covers `2^halvings` events.
#[derive(Clone, Default)]
pub struct Timeline {
    pub latest: Sample,
    buckets: Vec<Bucket>,
    halvings: u32,
}

impl Timeline {
    /// Amortised constant time.
    pub fn record(&mut self, micros: u64, used: u64, reserved: u64) {
        let earlier = self.latest.event;
        self.latest = Sample { event: earlier + 1, micros, used, reserved };
        if (earlier >> self.halvings) as usize == MAX_BUCKETS {
            self.buckets = self.buckets.chunks(2).map(|pair| merge(pair[0], pair[1])).collect();
            self.halvings += 1;
        }
        match self.buckets.get_mut((earlier >> self.halvings) as usize) {
            Some(open) => *open = merge(*open, [self.latest; 4]),
            None => self.buckets.push([self.latest; 4]),
        }
    }

    /// Real samples in order, among them the highest and the lowest of every stretch.
    pub fn samples(&self) -> Vec<Sample> {
        let mut samples = self.buckets.concat();
        samples.sort_unstable_by_key(|sample| sample.event);
        samples.dedup();
        samples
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
