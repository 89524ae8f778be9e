//! Running work in a short-lived child process, so that it leaves no trace in this one.

use std::io::{self, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;

/// Ends a child that hangs. Starting CUDA takes seconds on a machine with many cards.
const MOST_SECONDS: u32 = 30;

/// The text that `work` gives in a forked child, or nothing if anything fails. `work` must take no lock that another
/// thread could be holding. The C library's own are safe.
pub fn answer(work: impl FnOnce() -> Option<String>) -> Option<String> {
    let (mut reader, mut writer) = io::pipe().ok()?;
    // SAFETY: the child only runs `work`, and ends without returning or running exit handlers.
    let child = unsafe { libc::fork() };
    if child == 0 {
        // SAFETY: the set is a live local. The program's signal handlers must not run here.
        unsafe {
            let mut blocked = std::mem::zeroed();
            libc::sigfillset(&mut blocked);
            libc::sigdelset(&mut blocked, libc::SIGALRM);
            libc::signal(libc::SIGALRM, libc::SIG_DFL);
            libc::pthread_sigmask(libc::SIG_SETMASK, &blocked, null_mut());
            libc::alarm(MOST_SECONDS);
            let text = catch_unwind(AssertUnwindSafe(work)).ok().flatten().unwrap_or_default();
            _ = writer.write_all(&[&text.len().to_ne_bytes(), text.as_bytes()].concat());
            libc::_exit(0);
        }
    }
    drop(writer);
    if child < 0 {
        return None;
    }
    // The length comes first, because another thread's child may keep the pipe open.
    let (mut length, mut text) = ([0; size_of::<usize>()], String::new());
    let read = reader.read_exact(&mut length);
    let read = read.and_then(|()| reader.take(usize::from_ne_bytes(length) as u64).read_to_string(&mut text));
    // SAFETY: it only reaps the child. If the program has done so already, it fails.
    while unsafe { libc::waitpid(child, null_mut(), 0) } < 0
        && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
    {}
    read.is_ok_and(|bytes| bytes > 0).then_some(text)
}
