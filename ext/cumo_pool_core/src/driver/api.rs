//! Opening the driver library and finding its functions.
//!
//! cudarc's wrappers return a Rust enum, which makes a newer driver's unknown status
//! undefined behaviour, and panic on a missing symbol. So the functions are looked up
//! here, with cudarc's types and an integer status.

use crate::base::{Error, Result};
use cudarc::driver::sys::{self, CUcontext, CUdevice, CUdeviceptr, CUevent, CUstream};
use libloading::Library;
use std::error::Error as _;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

/// Installed by the driver. Plain `libcuda.so`, which cudarc tries first, may be the toolkit's stub.
const LIBRARY: &str = "libcuda.so.1";

static OPENED: OnceLock<Library> = OnceLock::new();

fn open() -> Result<&'static Library> {
    // SAFETY: loading the driver runs only its own initialisers.
    let why = match unsafe { Library::new(LIBRARY) } {
        Ok(library) => return Ok(OPENED.get_or_init(|| library)),
        Err(error) => error.source().map_or_else(|| error.to_string(), ToString::to_string),
    };
    // SAFETY: the text of a known error number is static. It is in the same language as the loader's.
    let not_found = unsafe { CStr::from_ptr(libc::strerror(libc::ENOENT)) }.to_string_lossy();
    if !(why.contains(&format!("{LIBRARY}: ")) && why.ends_with(&*not_found)) {
        return Err(Error::BrokenDriver(why));
    }
    // SAFETY: as above; `culib` panics only where the probe fails.
    let found = unsafe { sys::is_culib_present().then(|| sys::culib()) };
    found.ok_or_else(|| Error::NoDevice(format!("the CUDA driver ({LIBRARY}) is not installed")))
}

macro_rules! api {
    (required { $($name:ident($($arg:ty),*);)* } optional { $($newer:ident($($newer_arg:ty),*);)* }) => {
        #[allow(non_snake_case)]
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($arg),*) -> u32,)*
            $(pub $newer: Option<unsafe extern "C" fn($($newer_arg),*) -> u32>,)*
        }

        impl Api {
            pub fn load() -> Result<Self> {
                let library = open()?;
                let missing = |name| Error::BrokenDriver(format!("it lacks {name}; CUDA 11 or newer is needed"));
                // SAFETY: each signature is the one in `cuda.h`, and the library is never closed.
                unsafe {
                    Ok(Self {
                        $($name: *library.get(stringify!($name)).map_err(|_| missing(stringify!($name)))?,)*
                        $($newer: library.get(stringify!($newer)).ok().map(|symbol| *symbol),)*
                    })
                }
            }
        }
    };
}

api! {
    required {
        cuInit(c_uint);
        cuDriverGetVersion(*mut c_int);
        cuGetErrorString(u32, *mut *const c_char);
        cuDeviceGetCount(*mut c_int);
        cuDeviceGet(*mut CUdevice, c_int);
        cuDeviceGetName(*mut c_char, c_int, CUdevice);
        cuDeviceTotalMem_v2(*mut usize, CUdevice);
        cuDeviceGetAttribute(*mut c_int, sys::CUdevice_attribute, CUdevice);
        cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
        cuDevicePrimaryCtxRelease_v2(CUdevice);
        cuCtxGetCurrent(*mut CUcontext);
        cuCtxSetCurrent(CUcontext);
        cuCtxPushCurrent_v2(CUcontext);
        cuCtxPopCurrent_v2(*mut CUcontext);
        cuCtxGetDevice(*mut CUdevice);
        cuCtxSynchronize();
        cuMemGetInfo_v2(*mut usize, *mut usize);
        cuMemAllocManaged(*mut CUdeviceptr, usize, c_uint);
        cuMemAlloc_v2(*mut CUdeviceptr, usize);
        cuMemFree_v2(CUdeviceptr);
        cuMemHostAlloc(*mut *mut c_void, usize, c_uint);
        cuMemFreeHost(*mut c_void);
        cuMemcpy(CUdeviceptr, CUdeviceptr, usize);
        cuMemcpy_ptds(CUdeviceptr, CUdeviceptr, usize);
        cuMemcpyAsync(CUdeviceptr, CUdeviceptr, usize, CUstream);
        cuMemsetD8Async(CUdeviceptr, u8, usize, CUstream);
        cuStreamCreate(*mut CUstream, c_uint);
        cuStreamDestroy_v2(CUstream);
        cuStreamSynchronize(CUstream);
        cuStreamQuery(CUstream);
        cuStreamWaitEvent(CUstream, CUevent, c_uint);
        cuStreamGetCtx(CUstream, *mut CUcontext);
        cuStreamIsCapturing(CUstream, *mut u32);
        cuThreadExchangeStreamCaptureMode(*mut u32);
        cuEventCreate(*mut CUevent, c_uint);
        cuEventRecord(CUevent, CUstream);
        cuEventQuery(CUevent);
        cuEventSynchronize(CUevent);
        cuEventDestroy_v2(CUevent);
    }
    optional {
        cuMemPrefetchAsync(CUdeviceptr, usize, CUdevice, CUstream);
        cuMemAdvise(CUdeviceptr, usize, sys::CUmem_advise, CUdevice);
        cuMemHostRegister_v2(*mut c_void, usize, c_uint);
        cuPointerGetAttribute(*mut c_void, sys::CUpointer_attribute, CUdeviceptr);
        cuCtxGetId(CUcontext, *mut u64);
        cuStreamGetId(CUstream, *mut u64);
        cuCtxRecordEvent(CUcontext, CUevent);
    }
}
