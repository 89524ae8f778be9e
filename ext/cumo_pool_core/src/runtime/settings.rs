//! What the user chose. No lock guards it, so a forked child keeps it.

use crate::base::sync::{AtomicBool, AtomicU64};
use crate::base::{Error, Kind, Limit, Limits, Result, parse_limit};
use crate::source::Backend;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Longer than the pauses of a working program, and short enough for another program to wait out.
const DEFAULT_IDLE: Duration = Duration::from_secs(10);

const NO_GARBAGE_LIMIT: u64 = u64::MAX;

#[derive(Debug)]
pub struct Settings {
    /// Without one, CUDA is used where there is a GPU.
    pub backend: Option<Backend>,
    /// Of the default pools on the CUDA backend.
    pub kind: Kind,
    /// Whether the pool schedules Ruby's collections while it is on.
    pub pacing: bool,
    /// How long a segment stays empty before it goes back to the driver; nothing for never.
    pub idle: Option<Duration>,
    /// About values that were not understood, and were ignored.
    pub warnings: Vec<String>,
    pub limits: Arc<Limits>,
    garbage_limit: AtomicU64,
    enabled: AtomicBool,
}

impl Settings {
    pub fn from_env() -> Result<Self> {
        Self::read(|name| std::env::var_os(name).unwrap_or_default().to_string_lossy().into_owned())
    }

    /// `variable` gives the empty string for what is not set.
    pub fn read(variable: impl Fn(&str) -> String) -> Result<Self> {
        let mut warnings = Vec::new();
        let mut switch = |name| {
            parse_switch(&variable(name)).unwrap_or_else(|| {
                warnings.push(format!("{name}={:?} is neither ON nor OFF; leaving it on", variable(name)));
                true
            })
        };
        let (enabled, pacing) = (switch("CUMO_MEMORY_POOL"), switch("CUMO_MEMORY_POOL_GC"));
        let backend = match variable("CUMO_MEMORY_POOL_BACKEND").trim().to_ascii_lowercase().as_str() {
            "auto" | "" => None,
            "cuda" => Some(Backend::Cuda),
            "host" => Some(Backend::Host),
            other => {
                return Err(Error::Argument(format!(
                    "CUMO_MEMORY_POOL_BACKEND: unknown backend {other:?}; use auto, cuda or host"
                )));
            }
        };
        let named = |name| move |error| Error::Argument(format!("{name}: {error}"));
        let limit = |name| match variable(name).trim() {
            "" => Ok(Limit::Default),
            text => parse_limit(text).map_err(named(name)),
        };
        let (limits, garbage) =
            (Arc::new(Limits::new(limit("CUMO_MEMORY_POOL_LIMIT")?)), limit("CUMO_MEMORY_POOL_GARBAGE")?);
        let idle = parse_idle(&variable("CUMO_MEMORY_POOL_IDLE")).map_err(named("CUMO_MEMORY_POOL_IDLE"))?;
        let (enabled, garbage_limit) = (enabled.into(), NO_GARBAGE_LIMIT.into());
        let settings = Self { backend, kind: Kind::Managed, pacing, idle, warnings, limits, garbage_limit, enabled };
        settings.set_garbage_limit(garbage).map_err(named("CUMO_MEMORY_POOL_GARBAGE"))?;
        Ok(settings)
    }

    pub fn garbage_limit(&self) -> Option<u64> {
        Some(self.garbage_limit.load(Relaxed)).filter(|&bytes| bytes != NO_GARBAGE_LIMIT)
    }

    pub fn set_garbage_limit(&self, limit: Limit) -> Result<()> {
        let bytes = match limit {
            Limit::Default => NO_GARBAGE_LIMIT,
            Limit::Bytes(bytes) => bytes,
            Limit::Share(_) => {
                return Err(Error::Argument("the garbage limit is a size such as 64MiB, not a share".into()));
            }
        };
        self.garbage_limit.store(bytes, Relaxed);
        Ok(())
    }

    #[inline]
    pub fn is_enabled(&self) -> bool {
        self.enabled.load(Relaxed)
    }

    /// Returns the previous state.
    pub fn set_enabled(&self, enabled: bool) -> bool {
        self.enabled.swap(enabled, Relaxed)
    }

    /// Holds from the next growth on; what is reserved stays.
    pub fn set_limit(&self, limit: Limit) {
        self.limits.set(limit, None);
    }
}

/// Whether a variable says on or off. An empty one is on.
pub fn parse_switch(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "off" | "0" | "no" | "false" => Some(false),
        "on" | "1" | "yes" | "true" | "" => Some(true),
        _ => None,
    }
}

fn parse_idle(text: &str) -> Result<Option<Duration>> {
    match text.trim().to_ascii_lowercase().as_str() {
        "" | "on" | "yes" | "true" => Ok(Some(DEFAULT_IDLE)),
        "off" | "no" | "false" => Ok(None),
        number => (number.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).map(Some))
            .ok_or_else(|| Error::Argument(format!("{text:?} is not a number of seconds, on or off"))),
    }
}
