//! Replaying through the real pool.

use cumo_pool_core::base::size::MIB;
use cumo_pool_core::observe::trace::{Replay, replay};

fn log(rows: &str, limit: Option<u64>) -> Replay {
    replay(format!("Action,Pointer,Size\n{rows}").as_bytes(), limit).unwrap().0
}

#[test]
fn counts_and_peaks() {
    let result = log("allocate,a,1000\nallocate,b,24\nfree,a,1000\nallocate,0,0\nfree,0,0\nallocate,a,600\n", None);
    let ledger = &result.recording.ledger;
    assert_eq!((ledger.allocations, result.frees), (4, 2));
    assert_eq!((ledger.peak_bytes, ledger.live_bytes), (1024, 624));
    assert_eq!(result.recording.timeline.samples().iter().map(|sample| sample.used).max(), Some(1536));
    assert_eq!((result.unmatched_frees, result.failed_allocations, result.is_cut_off), (0, 0, false));
}

#[test]
fn what_is_skipped_is_counted() {
    let result = log("free,a,8\nfree,b,8\nallocate failure,0,9\nallocate,c,8\nallocate,c,5\nfree,c", None);
    assert_eq!((result.unmatched_frees, result.failed_allocations, result.is_cut_off), (2, 1, true));
    assert_eq!((result.missing_frees, result.recording.ledger.live_bytes), (1, 5));
}

#[test]
fn the_first_row_that_does_not_fit_ends_the_replay() {
    let size = 6 * MIB;
    let rows = format!("allocate,a,{size}\nfree,a,{size}\nallocate,b,{size}\nallocate,c,{size}\nnot,even,read\n");
    let result = log(&rows, Some(10 * MIB));
    assert_eq!((result.misfit, result.recording.ledger.live_bytes), (Some((5, size)), size));
    assert_eq!(log(&format!("allocate,a,{}\n", u64::MAX), None).misfit.unwrap().0, 2);
}

#[test]
fn the_map_shows_the_peak_after_its_segments_are_gone() {
    let (big, bigger) = (300 * MIB, 500 * MIB);
    let rows = format!("allocate,a,{big}\nallocate,b,{big}\nfree,a,0\nfree,b,0\nallocate,c,{bigger}\n");
    let (result, pool) = replay(format!("Action,Pointer,Size\n{rows}").as_bytes(), Some(2 * big)).unwrap();
    assert_eq!(pool.stats().driver_frees, 2);
    assert_eq!(result.recording.map(2), (vec![big; 2], vec![vec![(0, big, big, 1, 0, false)]; 2]));
}

/// What a replay of the header and `rows` rows says, if it refuses them.
fn refusal(header: &str, rows: u64, row: fn(u64) -> String) -> Option<String> {
    let text: String = [header.to_owned()].into_iter().chain((1..=rows).map(row)).collect();
    // A row that cannot be read follows, so a refusal that came late would be another one.
    replay((text + "x,x,x,x\n").as_bytes(), None)
        .err()
        .map(|error| error.to_string())
        .filter(|it| !it.contains("\"x\""))
}

#[test]
fn a_trace_is_refused_at_the_first_row_past_a_limit() {
    let on_own_stream = |row| format!("allocate,{row:x},8,{row:x}\n");
    assert_eq!(refusal("Action,Pointer,Size,Stream\n", 1024, on_own_stream), None);
    let message = refusal("Action,Pointer,Size,Stream\n", 10_000, on_own_stream);
    assert_eq!(message.unwrap(), "line 1026: a trace may use at most 1024 streams");

    let message = refusal("Action,Pointer,Size,Stream\n", (1 << 20) + 1, |row| format!("allocate,{row:x},8,0\n"));
    assert_eq!(message.unwrap(), "line 1048578: a trace may have at most 1048576 blocks live at once");

    assert_eq!(refusal("id,lower,upper,size\n", 1 << 21, |_| "a,0,1,8\n".into()), None);
    let message = refusal("id,lower,upper,size\n", (1 << 21) + 1, |_| "a,0,1,8\n".into());
    assert_eq!(message.unwrap(), "a table of lifetimes may have at most 2097152 rows");
}

#[test]
fn time_runs_on_through_midnight_and_past_rows_out_of_order() {
    let text =
        "Time,Action,Pointer,Size\n23:59:59,allocate,a,1\n00:00:01,allocate,b,1\n00:00:00,free,a,1\n00:00:02,free,b,1";
    let samples = replay(text.as_bytes(), None).unwrap().0.recording.timeline.samples();
    assert_eq!(samples.iter().map(|sample| sample.micros / 1_000_000).collect::<Vec<_>>(), [0, 2, 2, 3]);
}
