//! Topic filters, and topics that are made from a record's fields.

use garua_plan::{PlanError, Setting};
use garua_record::{Column, Schema};
use garua_stage::fields;
use percent_encoding::percent_encode_byte;

use super::MAX_TEXT_BYTES;
use crate::courier::Packing;

/// Mosquitto hangs up beyond 200, and would do so again at each retry.
const MAX_LEVELS: usize = 128;

pub(super) struct Template(Vec<Part>);

enum Part {
    Text(String),
    Field { position: usize, name: String, keeps_levels: bool },
}

/// The standard lets a broker hang up on these.
fn is_unsendable(sign: char) -> bool {
    sign.is_control() || ('\u{fdd0}'..='\u{fdef}').contains(&sign) || u32::from(sign) & 0xFFFE == 0xFFFE
}

fn check(topic: &str) -> Result<(), String> {
    let fits = (1..=MAX_TEXT_BYTES).contains(&topic.len()) && topic.split('/').count() <= MAX_LEVELS;
    match fits && !topic.contains(is_unsendable) {
        true => Ok(()),
        false => Err(format!(
            "a topic has 1 to {MAX_TEXT_BYTES} bytes, at most {MAX_LEVELS} levels, and no control character"
        )),
    }
}

pub(super) fn filter(setting: &Setting) -> Result<String, PlanError> {
    let filter: String = setting.read()?;
    check(&filter).map_err(|cause| setting.error(cause))?;
    let last = filter.split('/').count() - 1;
    let is_valid = |(at, level): (usize, &str)| {
        level == "+" || level == "#" && at == last || !level.contains(['+', '#'])
    };
    if !filter.split('/').enumerate().all(is_valid) {
        let error = setting.error("`+` stands for one whole level, and `#` for all the last ones");
        return Err(error.with_fix("write it like \"plant/+/temp\" or \"plant/#\""));
    }
    Ok(filter)
}

pub(super) fn matches(filter: &str, topic: &str) -> bool {
    let shared =
        filter.strip_prefix("$share/").and_then(|rest| rest.split_once('/')).map(|(_, filter)| filter);
    let mut levels = topic.split('/');
    for wanted in shared.or(filter.strip_prefix("$queue/")).unwrap_or(filter).split('/') {
        match (wanted, levels.next()) {
            ("#", _) => return true,
            (_, Some(level)) if wanted == "+" || wanted == level => {}
            _ => return false,
        }
    }
    levels.next().is_none()
}

impl Template {
    pub(super) fn read(setting: &Setting, schema: &Schema) -> Result<Self, PlanError> {
        let text: String = setting.read()?;
        check(&text).map_err(|cause| setting.error(cause))?;
        let (mut parts, mut rest) = (Vec::new(), &*text);
        while !rest.is_empty() {
            let (plain, field) =
                rest.split_once('{').map_or((rest, None), |(plain, field)| (plain, Some(field)));
            if plain.contains(['+', '#']) {
                return Err(setting
                    .error("a wildcard cannot be published to")
                    .with_fix("write it like \"alerts/{sensor}\""));
            }
            parts.push(Part::Text(plain.to_owned()));
            let Some(field) = field else { break };
            let (name, after) = field.split_once('}').ok_or_else(|| setting.error("a `{` is not closed"))?;
            let (name, keeps_levels) = name.strip_prefix('+').map_or((name, false), |name| (name, true));
            parts.push(Part::Field {
                position: fields::find(name, schema, setting)?,
                name: name.to_owned(),
                keeps_levels,
            });
            rest = after;
        }
        Ok(Self(parts))
    }

    /// A value cannot add a level or a wildcard, or reach the broker's own topics: such signs are escaped as in a URL.
    pub(super) fn fill(&self, columns: &[Column], row: usize) -> Result<String, String> {
        let mut topic = String::new();
        for part in &self.0 {
            let (value, keeps_levels) = match part {
                Part::Text(text) => {
                    topic.push_str(text);
                    continue;
                }
                Part::Field { position, name, keeps_levels } => {
                    let value = Packing::bare(&columns[*position], row);
                    (
                        value.ok_or_else(|| format!("`{name}` is null, but is part of the topic"))?,
                        *keeps_levels,
                    )
                }
            };
            for sign in value.chars() {
                let is_special = matches!(sign, '+' | '#') || matches!(sign, '/' | '%') && !keeps_levels;
                if is_special || is_unsendable(sign) || sign == '$' && topic.is_empty() {
                    topic.extend(sign.encode_utf8(&mut [0; 4]).bytes().map(percent_encode_byte));
                } else {
                    topic.push(sign);
                }
            }
        }
        check(&topic).map(|()| topic)
    }
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn wildcards_stand_for_whole_levels() {
        for (filter, topic) in
            [("a/#", "a"), ("a/#", "a/b/c"), ("+/b", "/b"), ("$share/g/a/+", "a/b"), ("#", "a")]
        {
            assert!(matches(filter, topic), "{filter} {topic}");
        }
        for (filter, topic) in [("a/+", "a"), ("a/+", "a/b/c"), ("a", "ab"), ("a/b/#", "a")] {
            assert!(!matches(filter, topic), "{filter} {topic}");
        }
    }
}
