//! Compares numbers as they are written. A float would take 10^18+1 for 10^18.

/// Floats that differ by less than this share have lost too many of the digits that tell them apart.
const NEARLY_EQUAL: f64 = 1e-6;
/// Covers the rounding of the floats. Without it, 0.4 would be further than 0.1 from 0.3.
const SLACK: f64 = 1.0 + 1e-9;

/// A decimal number in its one normal form: `digits` times ten to the power of `exponent`.
#[derive(Default, PartialEq, Eq)]
struct Decimal {
    is_negative: bool,
    /// ASCII digits without zeros at either end. Zero has none.
    digits: String,
    exponent: i64,
}

/// Whether both tokens are numbers within `tolerance`, which is absolute up to 1 and relative beyond.
pub(super) fn are_close(actual: &[u8], expected: &[u8], tolerance: f64) -> bool {
    let (Some((actual_exact, actual)), Some((expected_exact, expected))) = (parse(actual), parse(expected)) else {
        return false;
    };
    if actual_exact == expected_exact {
        return true;
    }
    if tolerance == 0.0 || !actual.is_finite() || !expected.is_finite() {
        return false;
    }
    let mut distance = (actual - expected).abs();
    if distance < expected.abs() * NEARLY_EQUAL {
        distance = actual_exact.distance(&expected_exact);
    }
    distance <= tolerance * expected.abs().max(1.0) * SLACK
}

/// A number's exact value, and the nearest float.
fn parse(token: &[u8]) -> Option<(Decimal, f64)> {
    let text = str::from_utf8(token).ok()?;
    let float = text.parse().ok()?;
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = mantissa.trim_start_matches(['+', '-']);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let all_digits = [whole, fraction].concat();
    // A float may also be `inf` or `nan`.
    if !all_digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let digits = all_digits.trim_matches('0');
    if digits.is_empty() {
        return Some((Decimal::default(), float));
    }
    let final_zeros = all_digits.len() - all_digits.trim_end_matches('0').len();
    let exponent = i64::from(exponent.parse::<i32>().ok()?) + final_zeros as i64 - fraction.len() as i64;
    Some((Decimal { is_negative: mantissa.starts_with('-'), digits: digits.into(), exponent }, float))
}

impl Decimal {
    /// Subtracts digit by digit. Both numbers have one sign and about one size, so aligning them adds few digits.
    fn distance(&self, other: &Self) -> f64 {
        let exponent = self.exponent.min(other.exponent);
        let aligned = |number: &Self| number.digits.clone() + &"0".repeat((number.exponent - exponent) as usize);
        let mut both = [aligned(self), aligned(other)];
        both.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
        let [smaller, larger] = both;

        let mut subtrahend = smaller.bytes().rev();
        let mut borrow = 0;
        let mut reversed = Vec::with_capacity(larger.len());
        for digit in larger.bytes().rev() {
            let taken = subtrahend.next().unwrap_or(b'0') + borrow;
            borrow = u8::from(digit < taken);
            reversed.push(char::from(b'0' + digit + 10 * borrow - taken));
        }
        let difference: String = reversed.into_iter().rev().collect();
        format!("{difference}e{exponent}").parse().expect("digits with an exponent are a float")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    crate::fuzz::target!(fuzzed_numbers_are_close_only_if_their_floats_nearly_are);
    fn fuzzed_numbers_are_close_only_if_their_floats_nearly_are() -> crate::fuzz::Target {
        crate::fuzz::text(3000, &["1000000000000000001 1.0e18", "-0.30 -.3000001E+0"], |text| {
            let Some((actual, expected)) = text.split_once(' ') else { return false };
            let is_close = are_close(actual.as_bytes(), expected.as_bytes(), 1e-6);
            if is_close {
                let [actual, expected] = [actual, expected].map(|number| number.parse::<f64>().unwrap());
                assert!(actual == expected || (actual - expected).abs() <= 2e-6 * expected.abs().max(1.0));
            }
            is_close
        })
    }
}
