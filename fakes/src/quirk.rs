//! Which quirks are on. They are listed in the table of assumptions.

use std::str::FromStr;

use serde::{Deserialize, de::IntoDeserializer};

use crate::{ApiError, Quirk};

/// Reads the name of a variant.
impl FromStr for Quirk {
    type Err = ApiError;

    fn from_str(name: &str) -> Result<Self, ApiError> {
        Self::deserialize(name.into_deserializer())
            .map_err(|error: serde::de::value::Error| ApiError::invalid(error.to_string()))
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Quirks(u64);

impl Quirks {
    pub(crate) fn has(self, quirk: Quirk) -> bool {
        self.0 & (1 << quirk as u32) != 0
    }

    pub(crate) fn set(&mut self, quirk: Quirk, on: bool) {
        self.0 = self.0 & !(1 << quirk as u32) | u64::from(on) << quirk as u32;
    }
}
