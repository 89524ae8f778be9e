//! Knowing that a context is gone without showing its handle to the driver.
//!
//! Passing the handle of a destroyed context is undefined, and so is using its streams and
//! events. Asking about an address never is. So each context registers one page of host
//! memory, its liveness probe, and the registration ends with the context.

use super::Driver;
use crate::base::sync::Mutex;
use crate::base::{Error, Result, status};
use cudarc::driver::sys::{self, CUpointer_attribute};
use rustc_hash::FxHashMap;
use std::ptr::null_mut;

#[derive(Clone, Copy)]
struct KnownContext {
    id: u64,
    /// Absent where the driver would not register one.
    probe: Option<u64>,
}

/// The latest context seen under each handle. No other lock is taken under this one.
#[derive(Default)]
pub struct LivenessProbes(Mutex<FxHashMap<usize, KnownContext>>);

impl Driver {
    /// The id of the current context, whose handle this is. Where the driver has no ids,
    /// the address of the probe serves: it is never unmapped, and so never comes back.
    pub(super) fn identify_current(&self, handle: usize, driver_id: Option<u64>) -> Result<u64> {
        let mut contexts = self.probes.0.lock();
        let same = |known: &&KnownContext| driver_id.map_or_else(|| !self.has_vanished(known), |id| id == known.id);
        if let Some(known) = contexts.get(&handle).filter(same) {
            return Ok(known.id);
        }
        let probe = self.relaxed(|| self.register_probe())?;
        let id = driver_id.or(probe).unwrap_or(handle as u64);
        contexts.insert(handle, KnownContext { id, probe });
        Ok(id)
    }

    /// Whether the context that had this handle and id is known to be destroyed.
    pub(super) fn is_gone(&self, handle: usize, id: u64) -> bool {
        let known = self.probes.0.lock().get(&handle).copied();
        known.is_none_or(|known| known.id != id || self.has_vanished(&known))
    }

    fn has_vanished(&self, known: &KnownContext) -> bool {
        known.probe.is_some_and(|page| self.look_up(page) == Some(status::INVALID_VALUE))
    }

    fn look_up(&self, page: u64) -> Option<u32> {
        let (get, mut kind) = (self.api.cuPointerGetAttribute?, 0u32);
        // SAFETY: any address may be asked about, and this attribute is an unsigned int.
        Some(unsafe { get((&raw mut kind).cast(), CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE, page) })
    }

    /// The page is a mapping of its own, because the driver may keep it from forked children.
    /// Fails only for a destroyed context, which a driver without ids reveals no earlier.
    fn register_probe(&self) -> Result<Option<u64>> {
        let Some(register) = self.api.cuMemHostRegister_v2 else { return Ok(None) };
        // SAFETY: a new anonymous mapping overlaps nothing, and stays mapped once registered.
        unsafe {
            let size = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
            let page = libc::mmap(null_mut(), size, access, flags, -1, 0);
            if page == libc::MAP_FAILED {
                return Ok(None);
            }
            let code = register(page, size, sys::CU_MEMHOSTREGISTER_PORTABLE);
            if code != status::SUCCESS {
                libc::munmap(page, size);
                return if code == status::CONTEXT_IS_DESTROYED { Err(Error::ContextDestroyed) } else { Ok(None) };
            }
            // A driver that denies a live probe cannot be believed about a dead one.
            Ok(Some(page as u64).filter(|&page| self.look_up(page) == Some(status::SUCCESS)))
        }
    }
}
