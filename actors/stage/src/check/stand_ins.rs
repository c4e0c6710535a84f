//! Checking a plan with `each` where no real site gives its variables.

use garua_plan::{Fleet, PlanError, SITE_NAME, Site};

/// One of each form that a setting may ask for.
const VALUES: [&str; 7] = ["1", "1s", "localhost:1", "mqtt://localhost", "http://localhost", "UTC", "json"];

/// Gives `check` a site with all the plan's labels. Each variable that `site` lacks gets the first made-up value
/// with which that passes.
pub fn with_stand_ins<T>(
    fleet: &Fleet,
    site: &Site,
    mut check: impl FnMut(&Site) -> Result<T, PlanError>,
) -> Result<T, PlanError> {
    let is_open = |name: &String| name != SITE_NAME && !site.variables.contains_key(name);
    let mut made_up = Site { labels: fleet.labels(), ..site.clone() };
    let names =
        fleet.plan.stages.iter().flat_map(|stage| stage.variables()).map(|(_, name)| name).filter(is_open);
    made_up.variables.extend(names.map(|name| (name, VALUES[0].to_owned())));
    let mut first: Option<PlanError> = None;
    loop {
        let error = match check(&made_up) {
            Err(error) => fleet.locate(error),
            checked => return checked,
        };
        first.take_if(|first| (&first.stage, &first.key) != (&error.stage, &error.key));
        let first = first.get_or_insert(error).clone();
        let uses = first.stage.as_deref().and_then(|stage| fleet.stage(stage)).map(|stage| stage.variables());
        let suspects =
            uses.into_iter().flatten().filter(|(key, name)| Some(key) == first.key.as_ref() && is_open(name));
        let suspects = Vec::from_iter(suspects.map(|(_, name)| name));
        let next = suspects.iter().find_map(|name| {
            let tried = VALUES.iter().position(|value| made_up.variables[name] == *value)?;
            Some((name.clone(), VALUES.get(tried + 1)?.to_string()))
        });
        match (next, suspects.first()) {
            (Some((name, value)), _) => drop(made_up.variables.insert(name, value)),
            (None, Some(name)) if first.unknown_field.is_none() => {
                return Err(
                    first.with_fix(format!("`{name}` had a made-up value; give a real one with --var"))
                );
            }
            (None, _) => return Err(first),
        }
    }
}
