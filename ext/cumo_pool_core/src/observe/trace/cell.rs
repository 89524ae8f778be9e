//! The values in a row. A parser's error completes a sentence that starts with the value.

pub(super) type Parsed<T> = Result<T, &'static str>;

const NOT_WHOLE: &str = "is not a whole number";
const TOO_LARGE: &str = "does not fit in 64 bits";

/// What spreadsheets put between groups of three digits.
const GROUP_MARKS: [char; 8] = [',', '.', ' ', '\'', '_', '\u{a0}', '\u{202f}', '\u{2019}'];

/// Drops padding, the quotes that padding hid from the CSV parser, and the byte-order mark that
/// joining two files leaves behind.
#[inline(always)]
pub(super) fn trim(field: &[u8]) -> &[u8] {
    match field {
        [b'0'..=b'z'] | [b'0'..=b'z', .., b'0'..=b'z'] => field,
        _ => trim_padded(field),
    }
}

fn trim_padded(mut field: &[u8]) -> &[u8] {
    loop {
        field = match field {
            [b' ' | b'\t', rest @ ..]
            | [rest @ .., b' ' | b'\t']
            | [b'"', rest @ .., b'"']
            | [0xc2, 0xa0, rest @ ..]
            | [rest @ .., 0xc2, 0xa0]
            | [0xef, 0xbb, 0xbf, rest @ ..] => rest,
            _ => return field,
        };
    }
}

/// This many digits fit in 64 bits, even hexadecimal ones.
const SHORT: usize = 16;

/// Each byte's value as a hexadecimal digit, or more than any radix.
const DIGIT: [u8; 256] = {
    let (mut values, mut byte) = ([u8::MAX; 256], 0);
    while byte < values.len() {
        if let Some(value) = (byte as u8 as char).to_digit(16) {
            values[byte] = value as u8;
        }
        byte += 1;
    }
    values
};

/// A short number takes no branch on its digits, as the letters and numerals of a pointer cannot be predicted.
#[inline(always)]
fn digits(text: &[u8], radix: u32) -> Option<u64> {
    if !(1..=SHORT).contains(&text.len()) {
        return btoi::btou_radix(text, radix).ok();
    }
    let (value, highest) =
        text.iter().map(|&byte| DIGIT[usize::from(byte)]).fold((0u64, 0), |(value, highest), digit| {
            (value.wrapping_mul(radix.into()).wrapping_add(digit.into()), digit.max(highest))
        });
    (u32::from(highest) < radix).then_some(value)
}

/// A size or a step. `delimiter` hints at the locale: where commas part fields, none is a decimal mark.
#[inline]
pub(super) fn whole_number(text: &[u8], delimiter: u8) -> Parsed<u64> {
    digits(text, 10).map_or_else(|| formatted_number(text, delimiter), Ok)
}

#[cold]
fn formatted_number(text: &[u8], delimiter: u8) -> Parsed<u64> {
    let text = str::from_utf8(text).map_err(|_| NOT_WHOLE)?;
    let text = text.strip_prefix('+').unwrap_or(text);
    if text.parse::<f64>().is_ok_and(|number| number < 0.0) {
        return Err("is negative");
    }
    if text.contains(['e', 'E']) && text.replace(',', ".").parse::<f64>().is_ok() {
        return exact_scientific(text)
            .ok_or("is in scientific notation, which drops digits: save the column as whole numbers");
    }
    let whole = without_zero_fraction(text);
    let mark = whole.chars().find(|c| GROUP_MARKS.contains(c));
    let groups: Vec<&str> = whole.split(|c| Some(c) == mark).collect();
    let numeric = groups.iter().all(|group| !group.is_empty() && group.bytes().all(|byte| byte.is_ascii_digit()));
    let grouped = groups[0].len() <= 3 && groups[1..].iter().all(|group| group.len() == 3);
    if !numeric || (mark.is_some() && !grouped) {
        return Err(NOT_WHOLE);
    }
    let may_be_decimal = mark == Some('.') || (mark == Some(',') && delimiter != b',');
    if may_be_decimal && groups.len() == 2 && whole == text {
        return Err("could be a fraction or thousands: save the column without separators");
    }
    digits(groups.concat().as_bytes(), 10).ok_or(TOO_LARGE)
}

/// `9.95328E+05` has every digit; `9.95E+05` may have lost three.
fn exact_scientific(text: &str) -> Option<u64> {
    let (mantissa, exponent) = text.split_once(['e', 'E'])?;
    let (whole, fraction) = mantissa.split_once(['.', ',']).unwrap_or((mantissa, ""));
    let (kept, rest) = fraction.split_at_checked(exponent.parse().ok()?)?;
    digits(format!("{whole}{kept}").as_bytes(), 10).filter(|_| rest.bytes().all(|byte| byte == b'0'))
}

/// `512.0` and `512,00` are 512. Three zeros stay if they could be a group of thousands.
fn without_zero_fraction(text: &str) -> &str {
    let Some((whole, fraction)) = text.rsplit_once(['.', ',']) else {
        return text;
    };
    let mark = char::from(text.as_bytes()[whole.len()]);
    let zeros = !fraction.is_empty() && fraction.bytes().all(|byte| byte == b'0');
    let ungrouped = whole.len() > 3 && whole.bytes().all(|byte| byte.is_ascii_digit());
    if zeros && !whole.contains(mark) && (fraction.len() != 3 || ungrouped) { whole } else { text }
}

/// A pointer or a stream: hexadecimal, with or without `0x`.
#[inline]
pub(super) fn handle(text: &[u8]) -> Parsed<u64> {
    match text {
        [b'0', b'x' | b'X', rest @ ..] => digits(rest, 16),
        // How glibc's `%p` prints a null pointer.
        b"(nil)" => Some(0),
        _ => digits(text, 16),
    }
    .ok_or("is not a 64-bit hexadecimal number")
}

/// Microseconds since midnight, from `HH:MM:SS.ffffff`. Older RMM puts a colon before the fraction.
#[inline]
pub(super) fn time_of_day(text: &[u8]) -> Option<u64> {
    let [h1, h2, b':', m1, m2, b':', s1, s2, rest @ ..] = text else {
        return None;
    };
    let seconds = (digits(&[*h1, *h2], 10)? * 60 + digits(&[*m1, *m2], 10)?) * 60 + digits(&[*s1, *s2], 10)?;
    let micros = match rest {
        [] => 0,
        [b'.' | b',' | b':', fraction @ ..] => {
            let kept = fraction.len().min(6);
            digits(&fraction[..kept], 10)? * 10u64.pow(6 - kept as u32)
        }
        _ => return None,
    };
    Some(seconds * 1_000_000 + micros)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formatted_numbers_that_have_one_reading() {
        for (text, delimiter, value) in [
            ("1,048,576", b',', 1_048_576),
            ("1.048.576", b';', 1_048_576),
            ("1\u{202f}048\u{202f}576", b';', 1_048_576),
            ("1,000", b',', 1000),
            ("1,000,000", b';', 1_000_000),
            ("512.0", b',', 512),
            ("4096.000", b',', 4096),
            ("1.024,00", b';', 1024),
            ("9.95328E+05", b',', 995_328),
            ("5.120000e+02", b',', 512),
            ("+7", b',', 7),
            ("18446744073709551615", b',', u64::MAX),
        ] {
            assert_eq!(whole_number(text.as_bytes(), delimiter), Ok(value), "{text}");
        }
    }

    #[test]
    fn other_numbers_are_refused_with_the_reason() {
        for (text, reason) in [
            ("1.000", "fraction or thousands"),
            ("1,024", "fraction or thousands"),
            ("1.5E+09", "scientific"),
            ("-4", "negative"),
            ("12.5", "whole"),
            ("1.2.0", "whole"),
            ("4KiB", "whole"),
            ("18446744073709551616", "64 bits"),
        ] {
            assert!(whole_number(text.as_bytes(), b';').unwrap_err().contains(reason), "{text}");
        }
    }

    #[test]
    fn digits_agree_with_the_standard_library() {
        for text in ["", "0", "09", "aF", "g", "1 ", "é", "ffffffffffffffff", "9999999999999999", "10000000000000000"]
        {
            for radix in [10, 16] {
                assert_eq!(digits(text.as_bytes(), radix), u64::from_str_radix(text, radix).ok(), "{text}");
            }
        }
    }

    #[test]
    fn times_in_both_of_rmms_spellings() {
        assert_eq!(time_of_day(b"01:02:03.000004"), Some(3_723_000_004));
        assert_eq!(time_of_day(b"01:02:03:5"), Some(3_723_500_000));
        assert_eq!(time_of_day(b"02:03.0"), None);
    }
}
