//! Dates that Spark 2, or a later Spark in its legacy mode, wrote in the Julian calendar.

use arrow::array::{ArrayRef, AsArray, make_array};
use arrow::datatypes::{DataType, Date32Type, TimestampMicrosecondType};
use arrow::error::ArrowError;
use parquet::file::metadata::FileMetaData;

use super::meaning::footer_value;

/// 1582-10-15, from which both calendars agree, in days since 1970.
const FIRST_GREGORIAN_DAY: i64 = -141_427;
/// 1900-01-01. Before it, the old and the new Java classes differ on time zones too.
const FIRST_AGREED_DAY: i64 = -25_567;
const DAY_MICROS: i64 = 86_400_000_000;

/// Which values of a column are in the legacy calendar.
#[derive(Clone, Copy)]
pub struct Calendar {
    has_legacy_dates: bool,
    has_legacy_timestamps: bool,
    is_utc: bool,
}

impl Calendar {
    /// Spark's own rule, which has another flag and version for INT96.
    pub fn of(file: &FileMetaData, is_int96: bool) -> Self {
        let value = |name: &str| footer_value(file, &format!("org.apache.spark.{name}"));
        let is_legacy = |flag, first_version| {
            value("version").is_some_and(|found| found < first_version || value(flag).is_some())
        };
        let has_legacy_dates = is_legacy("legacyDateTime", "3.0.0");
        Self {
            has_legacy_dates,
            has_legacy_timestamps: match is_int96 {
                true => is_legacy("legacyINT96", "3.1.0"),
                false => has_legacy_dates,
            },
            is_utc: matches!(value("timeZone"), Some("UTC" | "Etc/UTC" | "GMT" | "Z" | "+00:00")),
        }
    }

    /// `array`, of a column type, with each date as its writer saw it.
    pub fn rebase(self, array: ArrayRef) -> Result<ArrayRef, ArrowError> {
        let rebased = match array.data_type() {
            DataType::Date32 if self.has_legacy_dates => {
                let rebase = |day: i32| day.saturating_add(days_to_add(day.into()) as i32);
                array.as_primitive::<Date32Type>().unary::<_, Date32Type>(rebase).into()
            }
            DataType::Timestamp(_, Some(_)) if self.has_legacy_timestamps => {
                let stored = array.as_primitive::<TimestampMicrosecondType>();
                let rebased =
                    stored.try_unary::<_, TimestampMicrosecondType, _>(|t| self.instant(t));
                rebased?.with_data_type(array.data_type().clone()).into()
            }
            nested
                if nested.is_nested() && (self.has_legacy_dates || self.has_legacy_timestamps) =>
            {
                let data = array.to_data();
                let children = data.child_data().iter().cloned().map(make_array);
                let children = children.map(|child| Ok(self.rebase(child)?.to_data()));
                let children = children.collect::<Result<_, ArrowError>>()?;
                data.into_builder().child_data(children).build()?
            }
            _ => return Ok(array),
        };
        Ok(make_array(rebased))
    }

    fn instant(self, micros: i64) -> Result<i64, ArrowError> {
        let day = micros.div_euclid(DAY_MICROS);
        if day < FIRST_AGREED_DAY && !self.is_utc {
            let cause = "a timestamp before 1900 is in Spark's legacy calendar, and not in UTC";
            return Err(ArrowError::CastError(cause.into()));
        }
        Ok(micros.saturating_add(days_to_add(day) * DAY_MICROS))
    }
}

/// From a day to the one that has, in the Gregorian calendar, the date that it has in the Julian.
fn days_to_add(day: i64) -> i64 {
    if day >= FIRST_GREGORIAN_DAY {
        return 0;
    }
    // Years that start in March, so that a leap day is a year's last. 719,470 days of the Julian
    // calendar lie between March of the year 0 and 1970.
    let year = (4 * (day + 719_470) + 3).div_euclid(1461);
    2 - year.div_euclid(100) + year.div_euclid(400)
}
