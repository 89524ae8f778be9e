//! Replaying through the real pool.

use cumo_pool_core::base::size::MIB;
use cumo_pool_core::observe::trace::{Misfit, Replay, Skipped, replay};

fn log(rows: &str, limit: Option<u64>) -> Replay {
    replay(format!("Action,Pointer,Size\n{rows}").as_bytes(), limit).unwrap()
}

#[test]
fn counts_and_peaks() {
    let result = log("allocate,a,1000\nallocate,b,24\nfree,a,1000\nallocate,0,0\nfree,0,0\nallocate,a,600\n", None);
    let ledger = &result.recording.ledger;
    assert_eq!((ledger.allocations(), result.frees), (4, 2));
    assert_eq!((ledger.peak_bytes(), ledger.live_bytes()), (1024, 624));
    assert_eq!(result.stats.peak_used_bytes, 1536);
    assert_eq!(result.skipped, Skipped::default());
}

#[test]
fn what_is_skipped_is_counted() {
    let result = log("free,a,8\nfree,b,8\nallocate failure,0,9\nallocate,c,8\nallocate,c,5\nfree,c", None);
    assert_eq!(result.skipped, Skipped { unmatched_frees: 2, failed_allocations: 1, cut_off_rows: 1 });
    assert_eq!((result.missing_frees, result.recording.ledger.live_bytes()), (1, 5));
}

#[test]
fn the_first_row_that_does_not_fit_ends_the_replay() {
    let size = 6 * MIB;
    let rows = format!("allocate,a,{size}\nfree,a,{size}\nallocate,b,{size}\nallocate,c,{size}\nnot,even,read\n");
    let misfit = log(&rows, Some(10 * MIB)).misfit;
    assert!(matches!(misfit, Some(Misfit { line: 5, requested, live, .. }) if requested == size && live == size));
    assert_eq!(log(&format!("allocate,a,{}\n", u64::MAX), None).misfit.unwrap().line, 2);
}

#[test]
fn the_map_shows_the_peak_after_its_segments_are_gone() {
    let (big, bigger) = (300 * MIB, 500 * MIB);
    let rows = format!("allocate,a,{big}\nallocate,b,{big}\nfree,a,0\nfree,b,0\nallocate,c,{bigger}\n");
    let result = log(&rows, Some(2 * big));
    assert_eq!(result.stats.driver_frees, 2);
    let segments: Vec<_> = result.map.segments.iter().map(|segment| (segment.size, segment.used)).collect();
    assert_eq!(segments, [(big, big); 2]);
}

#[test]
fn time_runs_on_through_midnight_and_past_rows_out_of_order() {
    let text =
        "Time,Action,Pointer,Size\n23:59:59,allocate,a,1\n00:00:01,allocate,b,1\n00:00:00,free,a,1\n00:00:02,free,b,1";
    let samples = replay(text.as_bytes(), None).unwrap().recording.timeline.samples();
    assert_eq!(samples.iter().map(|sample| sample.micros / 1_000_000).collect::<Vec<_>>(), [0, 2, 2, 3]);
}
