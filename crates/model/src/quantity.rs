//! Kubernetes quantities, without floating point.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, de};

const NANOS_PER_UNIT: u128 = 1_000_000_000;

/// A non-negative quantity in billionths, the API server's own precision.
///
/// Like the API server it rounds finer digits up. Values and sums stop at `i64::MAX` units, so an absurd
/// request fits nowhere instead of wrapping around.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(u128);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidQuantity {
    #[error("{0:?} is not a quantity; write a number with an optional suffix, such as 500m, 2 or 4Gi")]
    Malformed(String),
    #[error("{0:?} is negative")]
    Negative(String),
}

impl Quantity {
    pub const ZERO: Self = Self(0);
    const MAX: Self = Self(i64::MAX as u128 * NANOS_PER_UNIT);

    pub const fn from_millis(millis: u64) -> Self {
        Self(millis as u128 * 1_000_000)
    }

    pub(crate) const fn from_units(units: u64) -> Self {
        Self(units as u128 * NANOS_PER_UNIT)
    }

    pub fn from_nanos(nanos: u128) -> Self {
        Self(nanos).min(Self::MAX)
    }

    /// Billionths, exactly.
    pub const fn nanos(self) -> u128 {
        self.0
    }

    /// Whole units, rounded up.
    pub fn units(self) -> i64 {
        self.ceil(NANOS_PER_UNIT)
    }

    /// Thousandths, rounded up.
    pub fn millis(self) -> i64 {
        self.ceil(1_000_000)
    }

    pub fn is_whole(self) -> bool {
        self.0.is_multiple_of(NANOS_PER_UNIT)
    }

    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0)).min(Self::MAX)
    }

    pub(crate) fn times(self, count: usize) -> Self {
        Self(self.0.saturating_mul(count as u128)).min(Self::MAX)
    }

    fn ceil(self, step: u128) -> i64 {
        i64::try_from(self.0.div_ceil(step)).unwrap_or(i64::MAX)
    }

    /// `digits × 10^exponent` billionths, rounded up.
    fn from_digits(digits: &[u8], exponent: i64) -> Self {
        let dropped = usize::try_from(-exponent).unwrap_or(0).min(digits.len());
        let (kept, rest) = digits.split_at(digits.len() - dropped);
        let whole =
            kept.iter().fold(0u128, |sum, &digit| sum.saturating_mul(10).saturating_add(digit.into()));
        let scale = 10u128.saturating_pow(exponent.clamp(0, 64) as u32);
        let round_up = rest.iter().any(|&digit| digit != 0);
        Self(whole.saturating_mul(scale).saturating_add(round_up.into())).min(Self::MAX)
    }
}

/// Parses a suffix into a power of ten and a power of 1024.
fn powers(suffix: &str) -> Option<(i32, u32)> {
    Some(match suffix {
        "n" => (-9, 0),
        "u" => (-6, 0),
        "m" => (-3, 0),
        "" => (0, 0),
        "k" => (3, 0),
        "M" => (6, 0),
        "G" => (9, 0),
        "T" => (12, 0),
        "P" => (15, 0),
        "E" => (18, 0),
        "Ki" => (0, 1),
        "Mi" => (0, 2),
        "Gi" => (0, 3),
        "Ti" => (0, 4),
        "Pi" => (0, 5),
        "Ei" => (0, 6),
        _ => (suffix.strip_prefix(['e', 'E'])?.parse().ok()?, 0),
    })
}

/// Multiplies decimal digits in place, so that a fraction of any length stays exact.
fn multiply(digits: &mut Vec<u8>, factor: u128) {
    let mut carry = 0;
    for digit in digits.iter_mut().rev() {
        carry += u128::from(*digit) * factor;
        *digit = (carry % 10) as u8;
        carry /= 10;
    }
    while carry > 0 {
        digits.insert(0, (carry % 10) as u8);
        carry /= 10;
    }
}

impl FromStr for Quantity {
    type Err = InvalidQuantity;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let malformed = || InvalidQuantity::Malformed(text.into());
        let signed = text.trim();
        let unsigned = signed.strip_prefix(['+', '-']).unwrap_or(signed);
        let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.contains('.') || whole.len() + fraction.len() == 0 {
            return Err(malformed());
        }
        let (decimal, binary) = powers(suffix).ok_or_else(malformed)?;

        let mut digits: Vec<u8> = whole.bytes().chain(fraction.bytes()).map(|digit| digit - b'0').collect();
        if binary > 0 {
            multiply(&mut digits, 1024u128.pow(binary));
        }
        let quantity = Self::from_digits(&digits, i64::from(decimal) + 9 - fraction.len() as i64);
        if signed.starts_with('-') && quantity != Self::ZERO {
            return Err(InvalidQuantity::Negative(text.into()));
        }
        Ok(quantity)
    }
}

/// Accepts a number as well as text, since a manifest may leave a quantity unquoted.
impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl de::Visitor<'_> for Visitor {
            type Value = Quantity;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a quantity such as 500m, 2 or 4Gi")
            }
            fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
                text.parse().map_err(E::custom)
            }
            fn visit_u64<E: de::Error>(self, number: u64) -> Result<Quantity, E> {
                self.visit_str(&number.to_string())
            }
            fn visit_i64<E: de::Error>(self, number: i64) -> Result<Quantity, E> {
                self.visit_str(&number.to_string())
            }
            fn visit_f64<E: de::Error>(self, number: f64) -> Result<Quantity, E> {
                self.visit_str(&number.to_string())
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn parse(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn every_suffix_and_exponent_is_exact() {
        for (text, millis) in [
            ("0", 0),
            ("-0", 0),
            ("+1", 1000),
            (".5", 500),
            ("5.", 5000),
            ("0.1", 100),
            ("100m", 100),
            ("2000u", 2),
            ("1k", 1_000_000),
            ("1.5Ki", 1_536_000),
            ("12e3", 12_000_000),
            ("12E-3", 12),
            ("1.1Gi", 1_181_116_006_400),
        ] {
            assert_eq!(parse(text).millis(), millis, "{text}");
        }
        assert_eq!(parse("1E").units(), 10i64.pow(18));
        assert_eq!(parse("9007199254740993").units(), 9_007_199_254_740_993, "beyond an f64");
    }

    #[test]
    fn fractions_round_up() {
        assert_eq!(parse("1n").millis(), 1);
        assert_eq!(parse("1e-400").millis(), 1);
        assert_eq!(parse("500m").units(), 1);
        assert_eq!(parse("1.000000000000000000000000000000000000000000001Ki").units(), 1025);
    }

    #[test]
    fn huge_values_stop_at_the_maximum() {
        assert_eq!(parse("9Ei").units(), i64::MAX);
        assert_eq!(parse("1e400").plus(parse("1e400")).millis(), i64::MAX);
        assert_eq!(parse("0e400"), Quantity::ZERO);
    }

    #[test]
    fn what_the_api_server_refuses_is_refused() {
        for text in ["", ".", "Gi", "1.2.3", "4GB", "4 Gi", "1K", "1e", "1e1.5", "1,5", "--1", "١"] {
            assert_eq!(text.parse::<Quantity>(), Err(InvalidQuantity::Malformed(text.into())));
        }
        assert_eq!("-1m".parse::<Quantity>(), Err(InvalidQuantity::Negative("-1m".into())));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn spellings_of_one_value_agree(n in 0u64..1 << 40) {
            prop_assert_eq!(parse(&format!("{n}m")), parse(&format!("{}.{:03}", n / 1000, n % 1000)));
            prop_assert_eq!(parse(&format!("{n}Ki")), parse(&(n * 1024).to_string()));
            prop_assert_eq!(parse(&format!("{n}k")), parse(&format!("{n}e3")));
        }

        #[test]
        fn whatever_parses_is_in_range(text in "[-+]?[0-9.]{0,45}([eE][-+]?[0-9]{0,11}|[numkKMGTPE]i?)?") {
            prop_assert!(text.parse::<Quantity>().ok() <= Some(Quantity::MAX));
        }
    }
}
