//! Numbers from 0 to 1.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::compute::ParseError;

/// A number from 0 to 1. It has the API's precision, that of an `f32`, so it reads back equal to what was sent.
// The bits of a float that is not negative are in the order of its value.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ratio(u32);

impl Ratio {
    /// 0, which is the default.
    pub const ZERO: Self = Self(0);
    /// 1.
    pub const ONE: Self = Self(1f32.to_bits());

    /// The number as it prints: 0.1, and not 0.10000000149.
    pub fn get(self) -> f64 {
        self.to_string().parse().unwrap_or_default()
    }

    fn invalid(text: &str) -> ParseError {
        ParseError::new("ratio", text, "write a number from 0 to 1, like 0.5")
    }
}

impl TryFrom<f64> for Ratio {
    type Error = ParseError;

    fn try_from(number: f64) -> Result<Self, ParseError> {
        let ratio = (0.0..=1.0).contains(&number).then(|| Self((number.abs() as f32).to_bits()));
        ratio.ok_or_else(|| Self::invalid(&number.to_string()))
    }
}

impl FromStr for Ratio {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        text.parse::<f64>().ok().and_then(|number| number.try_into().ok()).ok_or_else(|| Self::invalid(text))
    }
}

impl fmt::Display for Ratio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&f32::from_bits(self.0), f)
    }
}

impl fmt::Debug for Ratio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Ratio {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.get())
    }
}

impl<'de> Deserialize<'de> for Ratio {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        f64::deserialize(deserializer)?.try_into().map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_reads_back_equal_at_the_precision_of_the_api() {
        let tenth: Ratio = "0.1".parse().unwrap();
        assert_eq!(serde_json::to_value(tenth).unwrap().to_string(), "0.1");
        assert_eq!(serde_json::from_str::<Ratio>("0.10000000149011612").unwrap(), tenth);
        assert_eq!("-0".parse::<Ratio>().unwrap(), Ratio::ZERO);
        assert!(Ratio::ZERO < tenth && tenth < Ratio::ONE);
    }

    #[test]
    fn only_numbers_from_zero_to_one_are_ratios() {
        for bad in ["-0.1", "1.01", "NaN", "inf", "50%", ""] {
            assert!(bad.parse::<Ratio>().is_err(), "{bad}");
        }
    }
}
