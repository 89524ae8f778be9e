//! `CUMO_MEMORY_POOL_SCOPE=check`: naming the lines whose arrays outlive their scope.

use super::registry::ScopeId;
use super::{heap, with_registry};
use magnus::prelude::*;
use magnus::rb_sys::FromRawValue;
use magnus::{Error, RString, Ruby, Value};
use std::collections::BTreeSet;
use std::sync::Arc;

/// Enough to get out of Cumo's own Ruby code.
const FRAMES: usize = 32;

/// Files in which an array is made on someone else's behalf.
const GO_BETWEENS: [&str; 6] =
    ["<internal:", "/lib/cumo/", "/cumo/narray/", "/cumo.rb", "/lib/cumo_pool/", "/lib/cumo_pool.rb"];

/// More than a collection uses of the stack before it scans it, and little of a fiber's.
const STALE_STACK_BYTES: usize = 32 << 10;

/// The file and line that are making an object. Call it with the GVL; it runs no Ruby code.
#[cold]
pub fn current_line() -> Arc<str> {
    let (mut frames, mut lines) = ([0; FRAMES], [0; FRAMES]);
    // SAFETY: both arrays have room.
    let count = unsafe { rb_sys::rb_profile_frames(0, FRAMES as i32, frames.as_mut_ptr(), lines.as_mut_ptr()) };
    let found = frames.into_iter().zip(lines).take(count as usize).find_map(|(frame, line)| {
        // SAFETY: the frame is on this stack, and its path is copied before Ruby runs again.
        let path = unsafe {
            let path = RString::from_value(Value::from_raw(rb_sys::rb_profile_frame_path(frame)))?;
            String::from_utf8_lossy(path.as_slice()).into_owned()
        };
        (line > 0 && !GO_BETWEENS.iter().any(|part| path.contains(part))).then(|| format!("{path}:{line}"))
    });
    found.as_deref().unwrap_or("an unknown line").into()
}

/// A member that nothing spared and that survives a full collection is still referred to.
pub fn report_escapes(ruby: &Ruby, scope: ScopeId) -> Result<(), Error> {
    wipe_stack();
    let _: Value = ruby.module_gc().funcall("start", ())?;
    let mut lines = BTreeSet::new();
    heap::while_still(|still| {
        with_registry(|registry| {
            let members = registry.members(scope).iter();
            let escaped = members.filter(|member| member.tags.holds_memory() && still.is_alive(member.object));
            lines.extend(escaped.filter_map(|member| member.line.clone()));
            lines.retain(|line| registry.reported.insert(line.clone()));
        })
    });
    lines.into_iter().try_for_each(|line| {
        let text = format!(
            "cumo_pool: {line}: an array or buffer made here is still referred to when its scope ends, and would be \
             freed. Return it from the block, list its holder in keep:, or pass it to CumoPool.keep"
        );
        ruby.module_kernel().funcall::<_, _, Value>("warn", (text,)).map(drop)
    })
}

/// The block's frames have left addresses below this one, which the GC would take for references.
#[inline(never)]
fn wipe_stack() {
    std::hint::black_box(&mut [0u8; STALE_STACK_BYTES]);
}
