//! The only code that calls CUDA.

/// Calls a driver function and turns its status into a `Result`.
macro_rules! call {
    ($driver:expr, $name:ident($($arg:expr),*)) => {
        $driver.check(stringify!($name), ($driver.api.$name)($($arg),*))
    };
}

mod api;
mod capture;
mod context;
mod event;
mod liveness_probe;
mod memory;
mod pending_destroy;
mod stream;

pub use event::{Event, Mark, Reach};

use crate::base::fork::ForkGeneration;
use crate::base::sync::Mutex;
use crate::base::{Error, Result, StreamHandle, status};
use api::Api;
use cudarc::driver::sys::{CUdevice, CUdevice_attribute as Attribute};
use rustc_hash::FxHashMap;
use std::ffi::CStr;
use std::sync::OnceLock;

#[derive(Debug)]
pub struct Device {
    pub name: String,
    pub total_bytes: u64,
    pub has_managed_memory: bool,
    /// Without it, prefetching and advice are errors, and managed memory cannot oversubscribe the card.
    pub has_concurrent_managed_access: bool,
    /// Its memory is the host's.
    pub is_integrated: bool,
    handle: CUdevice,
    /// Retained once and for good.
    primary: OnceLock<usize>,
}

pub struct Driver {
    api: Api,
    generation: ForkGeneration,
    version: u32,
    devices: Vec<Device>,
    probes: liveness_probe::LivenessProbes,
    pending_destroy: pending_destroy::PendingDestroy,
    /// The ids of the streams that we made, by context id and handle.
    own_streams: Mutex<FxHashMap<(u64, StreamHandle), u64>>,
    /// By the id of their context, with which they end.
    fetch_streams: Mutex<FxHashMap<u64, StreamHandle>>,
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
        driver.generation.check("CUDA")?;
        Ok(driver)
    }

    /// Whether this process, or one that it was forked from, has started CUDA through us.
    pub fn is_started() -> bool {
        DRIVER.get().is_some()
    }

    /// Whether it was a process that this one was forked from.
    pub fn is_inherited() -> bool {
        DRIVER.get().is_some_and(|driver| driver.generation.is_inherited())
    }

    /// Loads the library without starting CUDA.
    pub fn is_installed() -> bool {
        Api::load().is_ok()
    }

    #[cold]
    fn load() -> Result<&'static Self> {
        let mut driver = Self {
            api: Api::load()?,
            generation: ForkGeneration::now(),
            version: 0,
            devices: Vec::new(),
            probes: Default::default(),
            pending_destroy: Default::default(),
            own_streams: Default::default(),
            fetch_streams: Default::default(),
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
        let (mut handle, mut total, mut name) = (0, 0, [0u8; 256]);
        // SAFETY: the out-pointers are live locals, and the name keeps its last byte as a terminator.
        unsafe {
            call!(self, cuDeviceGet(&mut handle, ordinal))?;
            call!(self, cuDeviceGetName(name.as_mut_ptr().cast(), 255, handle))?;
            call!(self, cuDeviceTotalMem_v2(&mut total, handle))?;
        }
        Ok(Device {
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
            total_bytes: total as u64,
            has_managed_memory: self.has(handle, Attribute::CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY)?,
            has_concurrent_managed_access: self
                .has(handle, Attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS)?,
            is_integrated: self.has(handle, Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED)?,
            handle,
            primary: OnceLock::new(),
        })
    }

    fn has(&self, device: CUdevice, attribute: Attribute) -> Result<bool> {
        let mut value = 0;
        // SAFETY: the out-pointer is a live local.
        unsafe { call!(self, cuDeviceGetAttribute(&mut value, attribute, device)) }.map(|()| value != 0)
    }

    /// As CUDA writes it: 13000 for 13.0.
    pub fn version(&self) -> u32 {
        self.version
    }

    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    pub fn device(&self, ordinal: u32) -> Result<&Device> {
        let absent = || format!("device {ordinal} does not exist: the last one is {}", self.devices.len() - 1);
        self.devices.get(ordinal as usize).ok_or_else(|| Error::Argument(absent()))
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
