//! The `time` and `rate` keys that every source takes.

use garua_plan::form::names;
use garua_plan::{Micros, PlanError, Settings, TIME_KEYS};
use garua_record::time::{DAY, TimeFormat, TimeUnit, parse_zone};

const DEFAULT_MAX_SKEW: i64 = DAY;

#[derive(Clone, Debug, Default)]
pub struct Timing {
    /// How the source's timestamp fields are written.
    pub format: TimeFormat,
    /// Without it, a record's time is its arrival.
    pub event_time: Option<EventTime>,
    /// Records a second, over all instances.
    pub rate: Option<f64>,
}

/// Durations are in microseconds.
#[derive(Clone, Debug)]
pub struct EventTime {
    pub field: String,
    /// How far a partition's watermark trails its latest time.
    pub lateness: i64,
    /// How long a partition may be quiet before it stops holding event time back.
    pub idle_after: Option<i64>,
    /// How far a record's time may be ahead of its arrival.
    pub max_skew: i64,
}

impl Timing {
    pub fn from_settings(source: &Settings) -> Result<Self, PlanError> {
        let rate: Option<f64> = source.get("rate")?;
        if let Some(rate) = rate {
            Self::validate_rate(rate).map_err(|cause| {
                source.error_at("rate", cause).with_fix("without it the source runs as fast as it can")
            })?;
        }
        let table = source
            .get::<Settings>("time")
            .map_err(|error| error.with_fix("write it as { field = \"ts\" }"))?;
        let Some(time) = table else { return Ok(Self { rate, ..Self::default() }) };
        time.allow_only(&names(TIME_KEYS))?;

        let zone = time.get::<String>("zone")?.map(|name| parse_zone(&name)).transpose();
        let format = TimeFormat {
            unit: time.choose("unit", &TimeUnit::NAMED)?.unwrap_or_default(),
            zone: zone.map_err(|cause| time.error_at("zone", cause))?,
            pattern: time.get("format")?,
        };
        if format.pattern.as_ref().is_some_and(|pattern| !pattern.contains('%')) {
            let error = time.error_at("format", "this is not a strptime pattern");
            return Err(error.with_fix("write it like \"%d/%m/%Y %H:%M:%S\""));
        }
        if let Ok(Some(parts @ [_, _, ..])) = time.get::<Vec<String>>("field").as_ref().map(Option::as_deref)
        {
            return Err(time.error_at("field", "it must name one field").with_fix(format!(
                "join CSV columns with `combine = {{ ts = {parts:?} }}`, and set `field = \"ts\"`"
            )));
        }
        let micros = |key| time.get::<Micros>(key).map(|duration| duration.map(|duration| duration.0));
        let event_time = EventTime {
            field: time.require("field", "\"ts\"")?,
            lateness: micros("lateness")?.unwrap_or(0),
            idle_after: micros("idle_after")?,
            max_skew: micros("max_skew")?.unwrap_or(DEFAULT_MAX_SKEW),
        };
        Ok(Self { format, event_time: Some(event_time), rate })
    }

    /// Without a `time` key, a subscriber's records keep the event times that they were published with.
    pub(crate) fn or_as_published(mut self, type_name: &str) -> Self {
        let published = EventTime { field: String::new(), lateness: 0, idle_after: None, max_skew: 0 };
        self.event_time = self
            .event_time
            .or([crate::STREAM_TYPE, garua_plan::INBOX_TYPE].contains(&type_name).then_some(published));
        self
    }

    pub fn validate_rate(rate: f64) -> Result<(), String> {
        match (1e-6..=1e12).contains(&rate) {
            true => Ok(()),
            false => Err(format!("a rate of {rate} is not from 0.000001 to 1e12 records a second")),
        }
    }
}
