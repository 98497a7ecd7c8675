//! Whatever parses as a reference prints as the same one, and a link is safe to put in a URL.
#![no_main]

use std::{
    fmt::{Debug, Display},
    str::FromStr,
};

use lbaddr::{
    compute::{Link, Region, SubnetRef},
    ilb::{Group, Port, Vm},
};

fn round_trip<T: FromStr<Err: Debug> + Display + Debug + PartialEq>(text: &str) -> Option<T> {
    let value: T = text.parse().ok()?;
    assert_eq!(value.to_string().parse::<T>().unwrap(), value);
    Some(value)
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    round_trip::<SubnetRef>(text);
    round_trip::<Region>(text);
    round_trip::<Vm>(text);
    round_trip::<Group>(text);
    round_trip::<Port>(text);
    let Some(link) = round_trip::<Link>(text) else { return };
    assert_eq!(serde_json::from_value::<Link>(serde_json::json!(link)).unwrap(), link);
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-.:".contains(&byte);
    assert!(
        link.to_string()
            .split('/')
            .all(|part| part.bytes().all(is_plain) && !matches!(part, "" | "." | ".."))
    );
});
