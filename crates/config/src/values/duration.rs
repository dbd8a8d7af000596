use std::{fmt, str::FromStr, time::Duration};

use super::{Invalid, invalid, text_value};

/// A length of time as Go writes it, such as `1h30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GoDuration(pub Duration);

const SECOND: u128 = 1_000_000_000;

impl GoDuration {
    pub const fn hours(hours: u64) -> Self {
        Self::minutes(hours * 60)
    }

    pub const fn minutes(minutes: u64) -> Self {
        Self(Duration::from_secs(minutes * 60))
    }
}

impl FromStr for GoDuration {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match nanoseconds(text.trim()).map(i64::try_from) {
            Some(Ok(nanos)) => Ok(Self(Duration::from_nanos(nanos.unsigned_abs()))),
            Some(Err(_)) => invalid(format!("{text:?} is over the limit of 292 years")),
            None => invalid(format!(
                "{text:?} is not a duration; write it like 90s, 30m or 24h (there is no unit for days)"
            )),
        }
    }
}

fn nanoseconds(text: &str) -> Option<u128> {
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }
    let numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = None;
    while !rest.is_empty() {
        let (number, after) = rest.split_at(rest.find(|c| !numeric(c))?);
        let (unit, after) = after.split_at(after.find(numeric).unwrap_or(after.len()));
        let scale = match unit {
            "ns" => 1,
            "us" | "µs" | "μs" => 1_000,
            "ms" => 1_000_000,
            "s" => SECOND,
            "m" => 60 * SECOND,
            "h" => 3600 * SECOND,
            _ => return None,
        };
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
        let part = digits.checked_mul(scale)? / 10u128.checked_pow(u32::try_from(fraction.len()).ok()?)?;
        total = Some(part.checked_add(total.unwrap_or(0))?);
        rest = after;
    }
    total
}

impl fmt::Display for GoDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.0.as_secs();
        if seconds >= 3600 {
            write!(f, "{}h", seconds / 3600)?;
        }
        if seconds >= 60 {
            write!(f, "{}m", seconds / 60 % 60)?;
        }
        let fraction = format!(".{:09}", self.0.subsec_nanos());
        write!(f, "{}{}s", seconds % 60, fraction.trim_end_matches('0').trim_end_matches('.'))
    }
}

text_value!(GoDuration);
