//! crane's annotation format, `0.32000,2024-08-26T17:39:13Z`.
//!
//! The `Z` does not mean UTC: the timestamp is the writer's local time, in a zone that it does not name.

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

/// Unix time, or a duration, in seconds. Annotations and pod conditions have no finer resolution.
pub(super) type Second = i64;

const FORMAT: &str = "%Y-%m-%dT%H:%M:%SZ";

const HOUR: Second = 3600;
/// The UTC offset of Asia/Shanghai, the default time zone of crane's controller.
const SHANGHAI: Second = 8 * HOUR;
/// Every time zone's UTC offset is a multiple of this.
const ZONE_STEP: Second = HOUR / 4;
/// The allowance for clock skew and watch delay, when a timestamp is compared with the time it was seen.
pub(super) const CLOCK_SKEW: Second = 30;
/// A reading stays fresh for its sync period plus this long, as in crane.
pub(super) const GRACE: Second = 300;

/// Formats the annotation for a value that is written at `now`, by a writer in `zone`.
pub fn format_reading(value: f64, now: Timestamp, zone: &TimeZone) -> String {
    format!("{value:.5},{}", zone.to_datetime(now).strftime(FORMAT))
}

pub fn time_zone(name: &str) -> Result<TimeZone, String> {
    TimeZone::get(name)
        .map_err(|_| format!("unknown time zone {name:?}; use a name such as UTC or Asia/Shanghai"))
}

/// Parses an annotation into its value and the writer's local time. `None` if it is malformed.
pub(super) fn parse(text: &str) -> Option<(f64, DateTime)> {
    let (value, local_time) = text.split_once(',')?;
    let value = value.trim().parse().ok().filter(|value: &f64| value.is_finite() && *value >= 0.0)?;
    Some((value, local_time.trim().strip_suffix('Z')?.parse().ok()?))
}

/// What is known of the writer's time zone.
#[derive(Clone, Debug)]
pub(super) enum WriterZone {
    Fixed(TimeZone),
    /// The UTC offset inferred from the last write seen on the watch, or zero. A restart forgets it.
    Inferred(Second),
}

impl WriterZone {
    /// Converts a local time that was first `seen` at this time to Unix time. `None` if it is in the future.
    pub(super) fn to_unix_time(&self, local_time: DateTime, seen: Second) -> Option<Second> {
        let possible = |written: &Second| *written <= seen + CLOCK_SKEW;
        let written = match self {
            // When daylight saving ends, a local time occurs twice. Takes the later one that has passed.
            Self::Fixed(zone) => {
                let local_time = zone.to_ambiguous_timestamp(local_time);
                [local_time.later(), local_time.earlier()]
                    .into_iter()
                    .flatten()
                    .map(Timestamp::as_second)
                    .find(possible)
            }
            Self::Inferred(offset) => {
                let local_time = as_if_utc(local_time)?;
                [*offset, 0, SHANGHAI].into_iter().map(|offset| local_time - offset).find(possible)
            }
        };
        written.map(|written| written.min(seen))
    }

    /// Infers the UTC offset from a timestamp that appeared `now`. Returns whether the offset changed.
    ///
    /// An offset that is not close to a multiple of `ZONE_STEP` is ignored. That excludes most changes found by a
    /// relist, which can be of any age.
    pub(super) fn infer_offset(&mut self, local_time: DateTime, now: Second) -> bool {
        let (Self::Inferred(known), Some(local_time)) = (self, as_if_utc(local_time)) else { return false };
        let ahead = local_time - now;
        let offset = (ahead + ZONE_STEP / 2).div_euclid(ZONE_STEP) * ZONE_STEP;
        let is_zone = (ahead - offset).abs() <= CLOCK_SKEW && (-12 * HOUR..=14 * HOUR).contains(&offset);
        is_zone && std::mem::replace(known, offset) != offset
    }
}

fn as_if_utc(local_time: DateTime) -> Option<Second> {
    TimeZone::UTC.to_timestamp(local_time).ok().map(Timestamp::as_second)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn second(text: &str) -> Second {
        text.parse::<Timestamp>().unwrap().as_second()
    }

    #[test]
    fn a_timestamp_is_the_writers_local_time_with_a_z() {
        let now = "2024-08-26T09:39:13.7Z".parse().unwrap();
        let text = format_reading(0.32, now, &time_zone("Asia/Shanghai").unwrap());
        assert_eq!(text, "0.32000,2024-08-26T17:39:13Z");
        let (value, local_time) = parse(&text).unwrap();
        assert_eq!(
            (value, WriterZone::Inferred(0).to_unix_time(local_time, now.as_second())),
            (0.32, Some(now.as_second()))
        );
    }

    #[test]
    fn only_a_finite_amount_with_one_timestamp_is_a_reading() {
        for value in ["NaN", "Inf", "-0.1", "", "0,5", "1e999"] {
            assert_eq!(parse(&format!("{value},2024-08-26T17:39:13Z")), None, "{value}");
        }
        for text in ["0.5", "0.5,yesterday", "0.5,2024-08-26T17:39:13+02:00", "0.5,2024-08-26T17:39:13Z,1"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    #[test]
    fn a_local_time_in_the_repeated_hour_is_the_latest_that_has_passed() {
        let berlin = WriterZone::Fixed(time_zone("Europe/Berlin").unwrap());
        let (_, local_time) = parse("1,2024-10-27T02:30:00Z").unwrap();
        for written in ["2024-10-27T00:30:00Z", "2024-10-27T01:30:00Z"].map(second) {
            assert_eq!(berlin.to_unix_time(local_time, written + 60), Some(written));
        }
    }
}
