//! The only code that calls CUDA.

/// Calls a driver function and turns its status into a `Result`.
macro_rules! call {
    ($driver:expr, $name:ident($($arg:expr),*)) => {
        $driver.check(stringify!($name), ($driver.api.$name)($($arg),*))
    };
}

mod api;
mod context;
mod event;
mod leftovers;
mod memory;
mod stream;
mod witness;

pub use context::Context;
pub use event::Event;

use crate::fork::Birth;
use crate::{Error, Result};
use api::Api;
use cudarc::driver::sys::{CUdevice, CUdevice_attribute as Attribute};
use std::ffi::CStr;
use std::sync::OnceLock;

/// The status codes that get special treatment.
pub mod status {
    use cudarc::driver::sys::CUresult::*;

    pub const SUCCESS: u32 = CUDA_SUCCESS as u32;
    pub const INVALID_VALUE: u32 = CUDA_ERROR_INVALID_VALUE as u32;
    pub const OUT_OF_MEMORY: u32 = CUDA_ERROR_OUT_OF_MEMORY as u32;
    pub const NOT_INITIALIZED: u32 = CUDA_ERROR_NOT_INITIALIZED as u32;
    pub const DEINITIALIZED: u32 = CUDA_ERROR_DEINITIALIZED as u32;
    pub const STUB_LIBRARY: u32 = CUDA_ERROR_STUB_LIBRARY as u32;
    pub const NO_DEVICE: u32 = CUDA_ERROR_NO_DEVICE as u32;
    pub const INVALID_CONTEXT: u32 = CUDA_ERROR_INVALID_CONTEXT as u32;
    pub const NOT_READY: u32 = CUDA_ERROR_NOT_READY as u32;
    pub const CONTEXT_IS_DESTROYED: u32 = CUDA_ERROR_CONTEXT_IS_DESTROYED as u32;
}

#[derive(Debug)]
pub struct Device {
    pub name: String,
    pub total_bytes: u64,
    pub has_managed_memory: bool,
    /// Without it, prefetching and advice are errors.
    pub has_concurrent_managed_access: bool,
    handle: CUdevice,
    /// Retained once and for good.
    primary: OnceLock<usize>,
}

pub struct Driver {
    api: Api,
    birth: Birth,
    version: u32,
    devices: Vec<Device>,
    witnesses: witness::Witnesses,
    leftovers: leftovers::Leftovers,
}

static DRIVER: OnceLock<Driver> = OnceLock::new();

impl Driver {
    /// Loads and initialises the driver on first use. A failure is not remembered.
    #[inline]
    pub fn get() -> Result<&'static Self> {
        let driver = match DRIVER.get() {
            Some(driver) => driver,
            None => Self::load()?,
        };
        driver.birth.check("CUDA")?;
        Ok(driver)
    }

    #[cold]
    fn load() -> Result<&'static Self> {
        let mut driver = Self {
            api: Api::load()?,
            birth: Birth::now(),
            version: 0,
            devices: Vec::new(),
            witnesses: Default::default(),
            leftovers: Default::default(),
        };
        let (mut version, mut count) = (0, 0);
        // SAFETY: the out-pointers are live locals.
        unsafe {
            call!(driver, cuInit(0)).map_err(explain_init)?;
            call!(driver, cuDriverGetVersion(&mut version))?;
            call!(driver, cuDeviceGetCount(&mut count))?;
        }
        if count == 0 {
            return Err(no_visible_device());
        }
        driver.version = version as u32;
        driver.devices = (0..count).map(|ordinal| driver.describe(ordinal)).collect::<Result<_>>()?;
        Ok(DRIVER.get_or_init(|| driver))
    }

    fn describe(&self, ordinal: i32) -> Result<Device> {
        let (mut handle, mut total, mut managed, mut concurrent) = (0, 0, 0, 0);
        let mut name = [0u8; 256];
        // SAFETY: the out-pointers are live locals, and the name keeps its last byte as a terminator.
        unsafe {
            call!(self, cuDeviceGet(&mut handle, ordinal))?;
            call!(self, cuDeviceGetName(name.as_mut_ptr().cast(), 255, handle))?;
            call!(self, cuDeviceTotalMem_v2(&mut total, handle))?;
            call!(self, cuDeviceGetAttribute(&mut managed, Attribute::CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, handle))?;
            call!(
                self,
                cuDeviceGetAttribute(&mut concurrent, Attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, handle)
            )?;
        }
        Ok(Device {
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
            total_bytes: total as u64,
            has_managed_memory: managed != 0,
            has_concurrent_managed_access: concurrent != 0,
            handle,
            primary: OnceLock::new(),
        })
    }

    /// As CUDA writes it: 13000 for 13.0.
    pub fn version(&self) -> u32 {
        self.version
    }

    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    pub fn device(&self, ordinal: u32) -> Result<&Device> {
        let absent =
            || Error::Argument(format!("device {ordinal} does not exist: the last one is {}", self.devices.len() - 1));
        self.devices.get(ordinal as usize).ok_or_else(absent)
    }

    #[inline]
    fn check(&self, call: &'static str, code: u32) -> Result<()> {
        if code == status::SUCCESS { Ok(()) } else { Err(self.error(call, code)) }
    }

    #[cold]
    fn error(&self, call: &'static str, code: u32) -> Error {
        let mut text = std::ptr::null();
        // SAFETY: the driver leaves the pointer null, or points it at a static string.
        let text = unsafe {
            (self.api.cuGetErrorString)(code, &mut text);
            if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
        };
        Error::Driver { call, code, text: text.to_string_lossy().into_owned() }
    }
}

fn no_visible_device() -> Error {
    Error::NoDevice("the CUDA driver sees no device (check CUDA_VISIBLE_DEVICES)".into())
}

fn explain_init(error: Error) -> Error {
    match error.status() {
        status::NO_DEVICE => no_visible_device(),
        status::STUB_LIBRARY => {
            Error::BrokenDriver("libcuda is the toolkit's stub library; take its folder off LD_LIBRARY_PATH".into())
        }
        status::NOT_INITIALIZED => {
            Error::BrokenDriver(format!("{error}, as happens in a child forked after its parent used CUDA"))
        }
        _ => Error::BrokenDriver(error.to_string()),
    }
}
