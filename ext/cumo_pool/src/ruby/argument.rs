//! Reading arguments, with errors that name them.

use crate::ruby::error::OrRaise;
use cumo_pool_core::base::{Kind, Limit, parse_limit};
use magnus::prelude::*;
use magnus::{Error, Integer, RString, Ruby, Symbol, Value};

fn wrong_type(ruby: &Ruby, name: &str, wanted: &str, value: Value) -> Error {
    Error::new(ruby.exception_type_error(), format!("{name} must be {wanted}, not {}", value.class()))
}

/// An Integer of zero or more; nothing if it is over 64 bits.
fn natural(ruby: &Ruby, name: &str, value: Value) -> Result<Option<u64>, Error> {
    let integer = Integer::from_value(value).ok_or_else(|| wrong_type(ruby, name, "an Integer", value))?;
    if integer < ruby.integer_from_i64(0) {
        return Err(Error::new(ruby.exception_arg_error(), format!("{name} must not be negative, but is {integer}")));
    }
    Ok(integer.to_u64().ok())
}

/// A number of bytes. One over 64 bits reads as the largest, which never fits.
pub fn bytes(ruby: &Ruby, name: &str, value: Value) -> Result<u64, Error> {
    Ok(natural(ruby, name, value)?.unwrap_or(u64::MAX))
}

pub fn optional_bytes(ruby: &Ruby, name: &str, value: Value) -> Result<Option<u64>, Error> {
    (!value.is_nil()).then(|| bytes(ruby, name, value)).transpose()
}

/// An Integer of zero or more that fits `T`.
pub fn exact<T: TryFrom<u64>>(ruby: &Ruby, name: &str, value: Value) -> Result<T, Error> {
    let too_large = || Error::new(ruby.exception_arg_error(), format!("{name} is too large: {value}"));
    natural(ruby, name, value)?.and_then(|number| number.try_into().ok()).ok_or_else(too_large)
}

pub fn device(ruby: &Ruby, value: Value) -> Result<Option<u32>, Error> {
    (!value.is_nil()).then(|| exact(ruby, "device", value)).transpose()
}

pub fn kind(ruby: &Ruby, value: Value) -> Result<Kind, Error> {
    let symbol = Symbol::from_value(value).ok_or_else(|| wrong_type(ruby, "kind", "a Symbol", value))?;
    symbol.name()?.parse::<Kind>().or_raise(ruby)
}

pub fn string(ruby: &Ruby, name: &str, value: Value) -> Result<RString, Error> {
    RString::try_convert(value).map_err(|_| wrong_type(ruby, name, "a String", value))
}

/// Bytes, a String such as `"1.5GiB"` or `"50%"`, or nil for the default.
pub fn limit(ruby: &Ruby, value: Value) -> Result<Limit, Error> {
    if value.is_nil() {
        Ok(Limit::Default)
    } else if Integer::from_value(value).is_some() {
        exact(ruby, "limit", value).map(Limit::Bytes)
    } else {
        let text = RString::from_value(value)
            .ok_or_else(|| wrong_type(ruby, "limit", "an Integer, a String or nil", value))?;
        // SAFETY: the bytes are copied before Ruby runs again.
        let text = unsafe { text.to_string_lossy() }.into_owned();
        parse_limit(&text).or_raise(ruby)
    }
}
