//! A loaded library and its import slots.

use crate::ruby::system::page_size;
use cumo_pool_core::base::sync::Mutex;
use plt_rs::DynamicLibrary;
use std::ffi::{CStr, CString, c_int, c_void};
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

/// `GLOB_DAT` and `JUMP_SLOT`. Any other kind of relocation is a pointer in the library's own data.
const SLOT_RELOCATIONS: [u32; 2] = if cfg!(target_arch = "aarch64") { [1025, 1026] } else { [6, 7] };

pub struct Library {
    /// From `dlopen`, and never closed.
    handle: *mut c_void,
    elf: DynamicLibrary<'static>,
}

/// Rises whenever a library is loaded.
pub fn load_count() -> u64 {
    unsafe extern "C" fn read(first: *mut libc::dl_phdr_info, _: usize, count: *mut c_void) -> c_int {
        // SAFETY: the loader describes a library, and `count` is the local below.
        unsafe { count.cast::<u64>().write((*first).dlpi_adds) };
        1
    }

    let mut count = 0u64;
    // SAFETY: the callback only copies a number.
    unsafe { libc::dl_iterate_phdr(Some(read), (&raw mut count).cast()) };
    count
}

impl Library {
    /// The loaded library that defines `symbol` itself.
    pub fn exporting(symbol: &CStr) -> Option<Self> {
        plt_rs::collect_modules().into_iter().find_map(|module| {
            let path = CString::new(module.name()).ok()?;
            // SAFETY: with RTLD_NOLOAD nothing new is loaded or run.
            let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
            if handle.is_null() {
                return None;
            }
            // SAFETY: the handle is open.
            let address = unsafe { libc::dlsym(handle, symbol.as_ptr()) } as usize;
            let start = |header: &plt_rs::ProgramHeader| module.addr() + header.virtual_addr();
            if module
                .load_headers()
                .any(|header| (start(&header)..start(&header) + header.memory_size()).contains(&address))
            {
                return Some(Self { handle, elf: DynamicLibrary::initialize(module).ok()? });
            }
            // SAFETY: it only undoes the `dlopen` above.
            unsafe { libc::dlclose(handle) };
            None
        })
    }

    pub fn path(&self) -> &str {
        self.elf.library().name()
    }

    /// The function that the loader would bind `name` to: a preloaded one before the
    /// library's own dependencies. A slot cannot tell, as it may not be bound yet.
    ///
    /// # Safety
    /// `F` is the function pointer type of `name`.
    pub unsafe fn import<F: Copy>(&self, name: &CStr) -> Option<F> {
        // SAFETY: both handles are valid, and the caller vouches for the type.
        unsafe {
            let found = [libc::RTLD_DEFAULT, self.handle]
                .into_iter()
                .map(|scope| libc::dlsym(scope, name.as_ptr()))
                .find(|address| !address.is_null())?;
            Some(std::mem::transmute_copy(&found))
        }
    }

    pub fn imports(&self, name: &str) -> bool {
        !self.slots(name).is_empty()
    }

    /// The address of every slot for `name`, whether it is called through the PLT or not.
    fn slots(&self, name: &str) -> Vec<usize> {
        let Some(symbols) = self.elf.symbols() else { return Vec::new() };
        let tables = [self.elf.addend_relocs(), self.elf.plt_rela()];
        let relocations = tables.into_iter().flatten().flat_map(|table| table.entries());
        relocations
            .filter(|entry| SLOT_RELOCATIONS.contains(&(entry.r_info as u32)))
            .filter(|entry| {
                symbols
                    .resolve_name(entry.symbol_index() as usize, self.elf.string_table())
                    .is_some_and(|found| found == name)
            })
            .map(|entry| self.elf.base_addr() + entry.r_offset as usize)
            .collect()
    }

    /// Points each named import at its function, in order: all of them, or none. A name that the library
    /// does not import is passed over.
    ///
    /// `plt_rs::patch` leaves a page read-only, which breaks the lazy binding of its other slots.
    ///
    /// # Safety
    /// Each function can stand in for its import.
    pub unsafe fn rebind(&self, hooks: &[(&str, *const ())]) -> io::Result<()> {
        let changes: Vec<_> = hooks
            .iter()
            .flat_map(|&(name, to)| self.slots(name).into_iter().map(move |at| (at, to as usize)))
            .collect();
        // One Ractor must not protect the pages again while another is writing to them.
        static REBINDING: Mutex<()> = Mutex::new(());
        let _alone = REBINDING.lock();
        let page = page_size();
        let relro = self.elf.library().program_headers().find(|header| header.header_type() == libc::PT_GNU_RELRO);
        // The loader protects only the whole pages up to the end of this range.
        let (start, end) = relro.map_or((0, 0), |header| {
            let start = self.elf.base_addr() + header.virtual_addr();
            (start / page * page, (start + header.memory_size()) / page * page)
        });
        // SAFETY: the range is the library's own relocated data, which was writable at load.
        let protect = |access| match unsafe { libc::mprotect(start as *mut c_void, end - start, access) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        };
        protect(libc::PROT_READ | libc::PROT_WRITE)?;
        for (slot, function) in changes {
            // SAFETY: a slot is an aligned word, now writable. Other threads may be reading it.
            unsafe { AtomicUsize::from_ptr(slot as *mut usize) }.store(function, Ordering::Release);
        }
        // The slots have changed, so this is a success even if they stay writable.
        _ = protect(libc::PROT_READ);
        Ok(())
    }
}
