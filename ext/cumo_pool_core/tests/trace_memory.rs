//! The heap that a replay takes. The count is the whole process's, so this test has a binary to itself.

use cumo_pool_core::base::size::MIB;
use cumo_pool_core::observe::trace::replay;
use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{self, Read};
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

static HELD: AtomicIsize = AtomicIsize::new(0);
static MOST_HELD: AtomicIsize = AtomicIsize::new(0);

struct Measured;

fn note(change: isize) {
    MOST_HELD.fetch_max(HELD.fetch_add(change, Relaxed) + change, Relaxed);
}

// SAFETY: every call goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Measured {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        note(layout.size() as isize);
        // SAFETY: the caller keeps this method's contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        note(-(layout.size() as isize));
        // SAFETY: the caller keeps this method's contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Measured = Measured;

/// A log, made as it is read, in which 100 blocks are live and no pointer comes twice.
struct Churn {
    step: u64,
    steps: u64,
}

impl Read for Churn {
    fn read(&mut self, mut buffer: &mut [u8]) -> io::Result<usize> {
        use io::Write;
        let room = buffer.len();
        while self.step < self.steps && buffer.len() > 100 {
            self.step += 1;
            writeln!(buffer, "allocate,{:x},{}\nfree,{:x},0", self.step + 100, 1 + self.step * 7919 % MIB, self.step)?;
        }
        Ok(room - buffer.len())
    }
}

#[test]
fn memory_does_not_follow_the_length_of_a_log() {
    let steps = 500_000;
    let (result, _) = replay(b"Action,Pointer,Size\n".chain(Churn { step: 0, steps }), None).unwrap();
    assert_eq!(result.recording.ledger.allocations, steps);
    // Four bytes for each of the million rows would be over this.
    let most_held = MOST_HELD.load(Relaxed);
    assert!(most_held < 4_000_000, "held {most_held} bytes");
}
