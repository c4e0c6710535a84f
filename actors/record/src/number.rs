//! Numbers and truth values to and from text, the same in every format and cast.

use crate::suggest::quote;

/// Reads a whole number exactly. `7.0` and `1e3` are whole; `7.5` and anything beyond 64 bits are errors.
pub fn parse_int(text: &str) -> Result<i64, String> {
    text.parse().or_else(|_| parse_whole_decimal(text).map_err(|cause| format!("{} {cause}", quote(text))))
}

/// Works on the digits, because a float would round anything above 2^53.
fn parse_whole_decimal(text: &str) -> Result<i64, &'static str> {
    const NOT_A_NUMBER: &str = "is not a whole number";
    const TOO_LARGE: &str = "does not fit a signed 64-bit integer";
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let exponent = i64::from(exponent.parse::<i32>().or(Err(NOT_A_NUMBER))?);
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = [whole, fraction].concat();
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(NOT_A_NUMBER);
    }
    let significant = digits.trim_end_matches('0');
    if significant.is_empty() {
        return Ok(0);
    }
    let zeros =
        u32::try_from(exponent + whole.len() as i64 - significant.len() as i64).or(Err(NOT_A_NUMBER))?;
    let magnitude = significant.parse::<i128>().ok().and_then(|n| n.checked_mul(10_i128.checked_pow(zeros)?));
    let signed = magnitude.map(|n| if mantissa.starts_with('-') { -n } else { n });
    signed.and_then(|n| i64::try_from(n).ok()).ok_or(TOO_LARGE)
}

/// Reads a finite number. `NaN` is how sensors and scripts write a missing value, so it gives `None`.
pub fn parse_float(text: &str) -> Result<Option<f64>, String> {
    match fast_float2::parse::<f64, _>(text) {
        Ok(value) if value.is_finite() => Ok(Some(value)),
        Ok(value) if value.is_nan() => Ok(None),
        Ok(_) => Err(format!("{} is not a finite number", quote(text))),
        Err(_) => Err(format!("{} is not a number", quote(text))),
    }
}

pub fn parse_bool(text: &str) -> Result<bool, String> {
    let is_any = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_any(["true", "t", "yes", "on", "1"]) {
        Ok(true)
    } else if is_any(["false", "f", "no", "off", "0"]) {
        Ok(false)
    } else {
        Err(format!("{} is neither true nor false", quote(text)))
    }
}

#[inline]
pub fn write_int(value: i64, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// Writes the shortest text that reads back as the same finite number. It is valid JSON.
#[inline]
pub fn write_float(value: f64, out: &mut Vec<u8>) {
    out.extend_from_slice(zmij::Buffer::new().format_finite(value).as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_numbers_are_exact_however_they_are_written() {
        for (text, value) in [
            ("9007199254740993", 9_007_199_254_740_993),
            ("9007199254740993.0", 9_007_199_254_740_993),
            ("-9.223372036854775808e18", i64::MIN),
            ("1200e-2", 12),
            ("-0.0", 0),
        ] {
            assert_eq!(parse_int(text), Ok(value), "{text}");
        }
        for text in ["9223372036854775808", "1e400", "7.5", "", ".", "1e", "--1", "0x10"] {
            assert!(parse_int(text).is_err(), "{text}");
        }
    }

    #[test]
    fn nan_is_missing_and_infinity_is_an_error() {
        assert_eq!(parse_float("NaN"), Ok(None));
        assert!(parse_float("1e999").is_err());
        assert!(parse_float("-inf").is_err());
    }
}
