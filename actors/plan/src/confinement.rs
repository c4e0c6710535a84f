//! `stay_on_site`: which stages hold records that must not leave their site.

use crate::{Place, PlanError, Port, StagePlan};

/// Confines the stages that ask for it, and those that read their records. `stages` come after their inputs.
pub(crate) fn confine(stages: &mut [StagePlan]) -> Result<(), PlanError> {
    for position in 0..stages.len() {
        let (earlier, stage) = (&stages[..position], &stages[position]);
        let mut is_confined = stage.stays_on_site;
        if is_confined
            && stage.each.is_none()
            && !matches!(stage.place, Some(Place::Site(_) | Place::Node(_)))
        {
            let error = stage.settings.error_at("stay_on_site", "the stage has no site to stay on");
            return Err(error.with_fix("give it `each`, or a `place` with a site or a node"));
        }
        for input in &stage.inputs {
            let Some(sender) = earlier.iter().find(|other| other.name == input.stage) else { continue };
            // What a reader rejects are the very records that it was given.
            if !(sender.stays_on_site || sender.is_confined && input.port == Port::Rejected) {
                continue;
            }
            is_confined = true;
            let (is_beside_it, key) = match sender.each {
                Some(_) => (stage.each.is_some(), "each"),
                None => (stage.place == sender.place, "place"),
            };
            if !is_beside_it {
                let cause = format!(
                    "it would take records of `{}` away from their site, which `stay_on_site` forbids",
                    sender.name
                );
                return Err(input.setting.error(cause).with_fix(format!(
                    "give it the same `{key}`, or put a stage with that between them, whose results may leave"
                )));
            }
        }
        stages[position].is_confined = is_confined;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::{Plan, PlanText};

    fn confined(reader: &str, last_input: &str) -> Result<Vec<bool>, String> {
        let text = format!(
            "name = 'p'
            sources.a = {{ type = 't', place = {{ site = 'x' }}, stay_on_site = true }}
            operators.b = {{ type = 't', inputs = ['a'] {reader} }}
            sinks.c = {{ type = 't', inputs = ['{last_input}'] }}"
        );
        let plan = Plan::parse(&PlanText::toml(text), None).map_err(|error| error.stage.clone().unwrap())?;
        Ok(plan.stages.iter().map(|stage| stage.is_confined).collect())
    }

    #[test]
    fn only_the_results_of_a_reader_on_the_site_may_leave() {
        let here = ", place = { site = 'x' }";
        assert_eq!(confined(here, "b"), Ok(vec![true, true, false]));
        for (reader, input, at_fault) in [
            ("", "b", "b"),
            (", place = { site = 'y' }", "b", "b"),
            (here, "a.rejected", "c"),
            (here, "b.rejected", "c"),
            (&format!("{here}, stay_on_site = true"), "b", "c"),
        ] {
            assert_eq!(confined(reader, input), Err(at_fault.to_owned()), "{reader} {input}");
        }
    }
}
