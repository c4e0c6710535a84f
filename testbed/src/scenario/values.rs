//! The values of a scenario's keys.

use garua_netem::{Error, Item};
use garua_plan::StagePlan;
use garua_units::parse_duration;

use crate::recording::Span;

pub(super) type Read<T> = Result<T, Error>;

pub(super) const SPAN_KEYS: [&str; 2] = ["since", "until"];

pub(super) fn field<'a>(table: Item<'a>, key: &str) -> Option<Item<'a>> {
    table.entries().ok()?.into_iter().find(|entry| entry.key == key)
}

pub(super) fn required<'a>(table: Item<'a>, key: &str, example: &str) -> Read<Item<'a>> {
    field(table, key).ok_or_else(|| table.error(format!("{} has no {key}; add {key} = {example}", table.key)))
}

pub(super) fn optional<T>(
    item: Option<Item>,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Read<Option<T>> {
    item.map(|item| item.parse(parse)).transpose()
}

pub(super) fn parse_count<T: std::str::FromStr>(text: &str) -> Result<T, String> {
    text.parse().map_err(|_| "write a whole number, zero or more, that is not too large".to_owned())
}

pub(super) fn parse_flag(text: &str) -> Result<bool, String> {
    text.parse().map_err(|_| "write true or false".to_owned())
}

pub(super) fn parse_seconds(text: &str) -> Result<f64, String> {
    parse_duration(text).map(|duration| duration.as_secs_f64())
}

/// From the key `instance`, if it is there.
pub(super) fn instance(table: Item, stage: &StagePlan) -> Read<Option<u32>> {
    optional(field(table, "instance"), |text| match (parse_count(text)?, stage.parallelism) {
        (index, Some(parallelism)) if index >= parallelism.max => {
            Err(format!("the instances of {:?} are numbered from 0 to {}", stage.name, parallelism.max - 1))
        }
        (index, _) => Ok(index),
    })
}

/// From the keys `since` and `until`, with words for it that follow a title.
pub(super) fn span(table: Item) -> Read<(Span, String)> {
    let [since, until] = SPAN_KEYS.map(|key| optional(field(table, key), parse_seconds));
    let (since, until) = (since?, until?);
    let span = Span { since_s: since.unwrap_or(0.0), until_s: until.unwrap_or(f64::MAX) };
    if span.seconds() == 0.0 {
        return Err(table.error("until must be later than since"));
    }
    let words =
        [(" from", since), (" until", until)].map(|(word, time)| time.map(|time| format!("{word} {time} s")));
    Ok((span, words.into_iter().flatten().collect()))
}

/// One of the API's words.
pub(super) fn word<T: Copy + ToString>(item: Item, kind: &str, all: &[T]) -> Read<T> {
    let words: Vec<String> = all.iter().map(T::to_string).collect();
    Ok(all[item.choose(kind, words.iter().map(String::as_str))?])
}
