//! Single values as text, spelled as Spark parses them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::codec::cells::Values;

const MICROS_A_SECOND: i64 = 1_000_000;
const SECONDS_A_DAY: i64 = 86_400;

/// Appends a value bare, with no quotes or escapes; bytes as base64. Nested values add nothing.
#[inline]
pub fn write(out: &mut Vec<u8>, values: &Values, index: usize) {
    match values {
        Values::Bool(v) => out.extend_from_slice(if v.value(index) { b"true" } else { b"false" }),
        Values::Int8(v) => integer(out, v[index]),
        Values::Int16(v) => integer(out, v[index]),
        Values::Int32(v) => integer(out, v[index]),
        Values::Int64(v) => integer(out, v[index]),
        Values::Float32(v) => float(out, v[index]),
        Values::Float64(v) => float(out, v[index]),
        Values::Decimal { unscaled, scale } => decimal(out, unscaled[index], *scale),
        Values::String(v) => out.extend_from_slice(v.value(index).as_bytes()),
        Values::Binary(v) => base64(out, v.value(index)),
        Values::Date(days) => date(out, days[index].into()),
        Values::Timestamp { micros, utc } => timestamp(out, micros[index], *utc),
        Values::Void | Values::List(..) | Values::Struct(..) | Values::Map(..) => {}
    }
}

#[inline]
fn integer(out: &mut Vec<u8>, value: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// The fewest digits that read back as the same value of its own width.
#[inline]
fn float(out: &mut Vec<u8>, value: impl ryu::Float + num_traits::Float) {
    let mut buffer = ryu::Buffer::new();
    let text = match (value.is_finite(), value.is_nan(), value.is_sign_positive()) {
        (true, _, _) => buffer.format_finite(value),
        (_, true, _) => "NaN",
        (_, _, true) => "Infinity",
        (_, _, false) => "-Infinity",
    };
    out.extend_from_slice(text.as_bytes());
}

fn decimal(out: &mut Vec<u8>, unscaled: i128, scale: i8) {
    if unscaled < 0 {
        out.push(b'-');
    }
    let places = usize::from(scale.unsigned_abs());
    if scale > 0 {
        padded(out, unscaled.unsigned_abs(), places + 1);
        out.insert(out.len() - places, b'.');
    } else {
        integer(out, unscaled.unsigned_abs());
        out.resize(out.len() + if unscaled == 0 { 0 } else { places }, b'0');
    }
}

fn padded(out: &mut Vec<u8>, value: impl itoa::Integer, width: usize) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value);
    out.resize(out.len() + width.saturating_sub(digits.len()), b'0');
    out.extend_from_slice(digits.as_bytes());
}

fn base64(out: &mut Vec<u8>, bytes: &[u8]) {
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    let written = STANDARD.encode_slice(bytes, &mut out[start..]);
    debug_assert_eq!(written, Ok(out.len() - start));
}

/// ISO 8601 in the proleptic Gregorian calendar. Spark's dates reach further than `chrono`'s.
fn date(out: &mut Vec<u8>, days_since_1970: i64) {
    // Years are counted from 1 March, which puts the leap day last; 400 of them are an era.
    let days = days_since_1970 + 719_468;
    let (era, day_of_era) = (days.div_euclid(146_097), days.rem_euclid(146_097));
    let leap_days = day_of_era / 1460 - day_of_era / 36_524 + day_of_era / 146_096;
    let year_of_era = (day_of_era - leap_days) / 365;
    let day_of_year = day_of_era - (365 * year_of_era + year_of_era / 4 - year_of_era / 100);
    let months_since_march = (5 * day_of_year + 2) / 153;
    let year = era * 400 + year_of_era + months_since_march / 10;
    match year {
        ..0 => out.push(b'-'),
        10_000.. => out.push(b'+'),
        _ => {}
    }
    padded(out, year.abs(), 4);
    out.push(b'-');
    padded(out, (months_since_march + 2) % 12 + 1, 2);
    out.push(b'-');
    padded(out, day_of_year - (153 * months_since_march + 2) / 5 + 1, 2);
}

fn timestamp(out: &mut Vec<u8>, micros: i64, utc: bool) {
    let (seconds, micros) =
        (micros.div_euclid(MICROS_A_SECOND), micros.rem_euclid(MICROS_A_SECOND));
    date(out, seconds.div_euclid(SECONDS_A_DAY));
    let second = seconds.rem_euclid(SECONDS_A_DAY);
    for (mark, part) in [(b'T', second / 3600), (b':', second / 60 % 60), (b':', second % 60)] {
        out.push(mark);
        padded(out, part, 2);
    }
    out.push(b'.');
    padded(out, micros, 6);
    if utc {
        out.push(b'Z');
    }
}

#[cfg(test)]
mod tests {
    use arrow::temporal_conversions::date32_to_datetime;

    use super::*;

    fn text(values: &Values, index: usize) -> String {
        let mut out = Vec::new();
        write(&mut out, values, index);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn floats_of_any_bits_read_back_the_same() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let (single, double) = (f32::from_bits(random.u32(..)), f64::from_bits(random.u64(..)));
            let back: f32 = text(&Values::Float32(&[single]), 0).parse().unwrap();
            assert!(back.to_bits() == single.to_bits() || back.is_nan() && single.is_nan());
            let back: f64 = text(&Values::Float64(&[double]), 0).parse().unwrap();
            assert!(back.to_bits() == double.to_bits() || back.is_nan() && double.is_nan());
        }
    }

    #[test]
    fn decimals_keep_their_sign_and_scale() {
        for (unscaled, scale, expected) in
            [(-5, 3, "-0.005"), (12_340, 2, "123.40"), (0, 1, "0.0"), (7, 0, "7"), (7, -2, "700")]
        {
            assert_eq!(text(&Values::Decimal { unscaled: &[unscaled], scale }, 0), expected);
        }
    }

    #[test]
    fn dates_agree_with_chrono() {
        for day in (-1_000_000..4_000_000).step_by(997).chain(10_950..11_400) {
            let expected = date32_to_datetime(day).unwrap().date().to_string();
            assert_eq!(text(&Values::Date(&[day]), 0), expected);
        }
    }

    #[test]
    fn timestamps_before_1970_and_at_the_limit_are_written() {
        let values = Values::Timestamp { micros: &[-1, i64::MAX], utc: true };
        assert_eq!(text(&values, 0), "1969-12-31T23:59:59.999999Z");
        assert_eq!(text(&values, 1), "+294247-01-10T04:00:54.775807Z");
    }
}
