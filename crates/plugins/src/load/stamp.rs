//! crane's annotation format, `0.32000,2024-08-26T17:39:13Z`.
//!
//! The `Z` is a mere letter: the stamp is the writer's wall clock, in a zone that it does not name.

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

/// Seconds since 1970. Neither stamps nor pods are dated more finely.
pub(super) type Second = i64;

const FORMAT: &str = "%Y-%m-%dT%H:%M:%SZ";

const HOUR: Second = 3600;
/// Where crane's controller believes itself to be unless it is told otherwise.
const SHANGHAI: Second = 8 * HOUR;
/// Every zone is a multiple of this from UTC.
const ZONE_STEP: Second = HOUR / 4;
/// How far clocks may disagree, and how late a write may be seen and still show its writer's zone.
const SLACK: Second = 30;

/// The annotation for a value that is written now, by a writer in `zone`.
pub fn stamped(value: f64, now: Timestamp, zone: &TimeZone) -> String {
    format!("{value:.5},{}", zone.to_datetime(now).strftime(FORMAT))
}

pub fn time_zone(name: &str) -> Result<TimeZone, String> {
    TimeZone::get(name)
        .map_err(|_| format!("unknown time zone {name:?}; use a name such as UTC or Asia/Shanghai"))
}

/// The value and the writer's wall clock, or `None` if the text is garbled.
pub(super) fn parse(text: &str) -> Option<(f64, DateTime)> {
    let (value, stamp) = text.split_once(',')?;
    let value = value.trim().parse().ok().filter(|value: &f64| value.is_finite() && *value >= 0.0)?;
    Some((value, stamp.trim().strip_suffix('Z')?.parse().ok()?))
}

/// What is known of the writer's time zone.
#[derive(Clone, Debug)]
pub(super) enum WriterZone {
    Fixed(TimeZone),
    /// The offset from UTC that the last write seen live had, or zero. A restart forgets it.
    Inferred(Second),
}

impl WriterZone {
    /// When a stamp that was first `seen` at this time was written. `None` if it came from the future.
    pub(super) fn date(&self, stamp: DateTime, seen: Second) -> Option<Second> {
        let possible = |written: &Second| *written <= seen + SLACK;
        let written = match self {
            // The hour in which clocks go back happens twice.
            Self::Fixed(zone) => {
                let stamp = zone.to_ambiguous_timestamp(stamp);
                [stamp.later(), stamp.earlier()]
                    .into_iter()
                    .flatten()
                    .map(Timestamp::as_second)
                    .find(possible)
            }
            Self::Inferred(offset) => {
                let stamp = as_if_utc(stamp)?;
                [*offset, 0, SHANGHAI].into_iter().map(|offset| stamp - offset).find(possible)
            }
        };
        written.map(|written| written.min(seen))
    }

    /// Learns from a stamp that appeared `now`, and returns whether that changes anything.
    ///
    /// A change found by a relist is of any age, and so seldom comes near a whole number of zone steps.
    pub(super) fn learn(&mut self, stamp: DateTime, now: Second) -> bool {
        let (Self::Inferred(known), Some(stamp)) = (self, as_if_utc(stamp)) else { return false };
        let ahead = stamp - now;
        let offset = (ahead + ZONE_STEP / 2).div_euclid(ZONE_STEP) * ZONE_STEP;
        let is_zone = (ahead - offset).abs() <= SLACK && (-12 * HOUR..=14 * HOUR).contains(&offset);
        is_zone && std::mem::replace(known, offset) != offset
    }
}

fn as_if_utc(stamp: DateTime) -> Option<Second> {
    TimeZone::UTC.to_timestamp(stamp).ok().map(Timestamp::as_second)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn second(text: &str) -> Second {
        text.parse::<Timestamp>().unwrap().as_second()
    }

    #[test]
    fn a_stamp_is_the_writers_wall_clock_with_a_z() {
        let now = "2024-08-26T09:39:13.7Z".parse().unwrap();
        let text = stamped(0.32, now, &time_zone("Asia/Shanghai").unwrap());
        assert_eq!(text, "0.32000,2024-08-26T17:39:13Z");
        let (value, stamp) = parse(&text).unwrap();
        assert_eq!(
            (value, WriterZone::Inferred(0).date(stamp, now.as_second())),
            (0.32, Some(now.as_second()))
        );
    }

    #[test]
    fn only_a_finite_amount_with_one_stamp_is_a_reading() {
        for value in ["NaN", "Inf", "-0.1", "", "0,5", "1e999"] {
            assert_eq!(parse(&format!("{value},2024-08-26T17:39:13Z")), None, "{value}");
        }
        for text in ["0.5", "0.5,yesterday", "0.5,2024-08-26T17:39:13+02:00", "0.5,2024-08-26T17:39:13Z,1"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    #[test]
    fn a_stamp_in_the_repeated_hour_is_dated_to_the_latest_time_that_has_passed() {
        let berlin = WriterZone::Fixed(time_zone("Europe/Berlin").unwrap());
        let (_, stamp) = parse("1,2024-10-27T02:30:00Z").unwrap();
        for written in ["2024-10-27T00:30:00Z", "2024-10-27T01:30:00Z"].map(second) {
            assert_eq!(berlin.date(stamp, written + 60), Some(written));
        }
    }
}
