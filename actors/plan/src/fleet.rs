//! Cutting a plan with `each` into ordinary plans: a *share* for each site, and one *core*.
//!
//! ```text
//! tills -> sums -> total -> out      becomes      tills -> sums -> to-core           at each site
//! (each)   (each)                                 from-sites -> total -> out         once
//! ```
//!
//! The texts that come of it are stored and sent as any other, so these rules are no part of the storage format.

use std::collections::BTreeSet;

use garua_record::suggest::printable;
use serde_json::json;

use crate::document::{Item, Value};
use crate::part::PART_KEY;
use crate::plan::SECTIONS;
use crate::variables::{SITE_NAME, Variables};
use crate::{Input, Plan, PlanError, PlanText, Port, Role, Settings, StagePlan, Syntax, document};

const OUTBOX_NAME: &str = "to-core";
const INBOX_NAME: &str = "from-sites";

/// A plan in which some stage has `each`.
#[derive(Clone, Debug)]
pub struct Fleet {
    pub plan: Plan,
    /// Its own keys, but for the name and the stages.
    top: Vec<(String, Item)>,
}

/// What decides a site's share of a plan.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Site {
    pub name: String,
    pub labels: BTreeSet<String>,
    pub variables: Variables,
}

/// One end of a *crossing*, by which the records of one output go from every share to the core.
pub struct End {
    /// The output, as an input names it.
    pub sender: String,
    /// Counts from 1.
    pub crossing: u32,
    /// The keys of the stage that is added there.
    pub keys: serde_json::Value,
}

pub fn outbox_name(crossing: u32) -> String {
    numbered(OUTBOX_NAME, crossing)
}

pub fn inbox_name(crossing: u32) -> String {
    numbered(INBOX_NAME, crossing)
}

fn numbered(name: &str, number: u32) -> String {
    if number == 1 { name.to_owned() } else { format!("{name}-{number}") }
}

impl Input {
    /// As it is written.
    fn output_name(&self) -> String {
        format!("{}{}", self.stage, if self.port == Port::Rejected { ".rejected" } else { "" })
    }
}

impl Fleet {
    /// `plan` is parsed from `text`. `None` if it is an ordinary one.
    pub fn of(text: &PlanText, plan: &Plan) -> Result<Option<Self>, PlanError> {
        if plan.part.is_some() || plan.stages.iter().all(|stage| stage.each.is_none()) {
            return Ok(None);
        }
        let mut top = document::parse(text)?.entries_mut().map(std::mem::take).unwrap_or_default();
        top.retain(|(key, _)| key != "name" && SECTIONS.iter().all(|(section, _)| key != section));
        let fleet = Self { plan: plan.clone(), top };
        for stage in &plan.stages {
            let stem = stage.name.trim_end_matches(|it: char| it.is_ascii_digit()).trim_end_matches('-');
            if [OUTBOX_NAME, INBOX_NAME].contains(&stem) {
                let error = stage.settings.error("in a plan with `each`, Garua adds stages of this name");
                return Err(error.with_fix("rename it"));
            }
            let mut from_afar = stage.inputs.iter().filter(|input| !fleet.is_each(&input.stage));
            if let Some(input) = from_afar.next().filter(|_| stage.each.is_some()) {
                let cause =
                    format!("it runs at each site, and cannot read `{}`, which does not", input.stage);
                return Err(input.setting.error(cause).with_fix(
                    "records go only from the sites to the core, so give both `each`, or neither",
                ));
            }
        }
        Ok(Some(fleet))
    }

    pub fn stage(&self, name: &str) -> Option<&StagePlan> {
        Some(&self.plan.stages[self.plan.position(name)?])
    }

    pub fn is_each(&self, stage: &str) -> bool {
        self.stage(stage).is_some_and(|stage| stage.each.is_some())
    }

    pub fn core_stages(&self) -> impl Iterator<Item = &StagePlan> {
        self.plan.stages.iter().filter(|stage| stage.each.is_none())
    }

    /// The outputs of the shares that the core reads, each with the stages that do.
    pub fn crossings(&self) -> Vec<(String, Vec<String>)> {
        let mut crossings: Vec<(String, Vec<String>)> = Vec::new();
        for stage in self.core_stages() {
            for sender in stage.inputs.iter().filter(|it| self.is_each(&it.stage)).map(Input::output_name) {
                match crossings.iter_mut().find(|(known, _)| *known == sender) {
                    Some((_, readers)) => readers.push(stage.name.clone()),
                    None => crossings.push((sender, vec![stage.name.clone()])),
                }
            }
        }
        crossings
    }

    pub fn labels(&self) -> BTreeSet<String> {
        self.plan.stages.iter().filter_map(|stage| stage.each.clone()).collect()
    }

    /// Those whose label it has, and that get records there. None, if no record would lead to anything.
    pub fn stages_at(&self, site: &Site) -> Vec<&StagePlan> {
        let mut here: Vec<&StagePlan> = Vec::new();
        for stage in &self.plan.stages {
            let is_fed = stage.inputs.iter().any(|input| here.iter().any(|it| it.name == input.stage));
            if stage.each.as_ref().is_some_and(|label| site.labels.contains(label))
                && (is_fed || stage.role == Role::Source)
            {
                here.push(stage);
            }
        }
        let is_read = |stage: &StagePlan| {
            self.core_stages().flat_map(|reader| &reader.inputs).any(|input| input.stage == stage.name)
        };
        if here.iter().any(|stage| stage.role == Role::Sink || is_read(stage)) { here } else { Vec::new() }
    }

    /// Whether the output `sender` is at the site.
    pub fn sends_from(&self, site: &Site, sender: &str) -> bool {
        self.stages_at(site).iter().any(|stage| stage.name == stage_of(sender))
    }

    pub fn share(&self, site: &Site, outboxes: &[End]) -> Result<PlanText, PlanError> {
        let here = self.stages_at(site);
        let is_here = |sender: &str| here.iter().any(|stage| stage.name == stage_of(sender));
        let own = |stage: &&StagePlan| {
            let table = with_inputs(stage, |input| is_here(&input.stage).then(|| input.output_name()));
            (stage.role, stage.name.clone(), table)
        };
        let outbox = |End { sender, crossing, keys }: &End| {
            let label = self.stage(stage_of(sender)).and_then(|stage| stage.each.clone());
            let mut keys = keys.clone();
            (keys["inputs"], keys["each"]) = (json!([sender]), json!({ "label": label }));
            (Role::Sink, outbox_name(*crossing), Item::from(keys))
        };
        let outboxes = outboxes.iter().filter(|end| is_here(&end.sender)).map(outbox);
        Ok(self.text(mark(site, &here)?, here.iter().map(own).chain(outboxes).collect()))
    }

    /// `None` if every stage has `each`. A stage that passes `names_its_inputs` still gets them under their names.
    pub fn core(&self, inboxes: &[End], names_its_inputs: impl Fn(&StagePlan) -> bool) -> Option<PlanText> {
        self.core_stages().next()?;
        let inbox = |end: &End| (Role::Source, inbox_name(end.crossing), Item::from(end.keys.clone()));
        let mut stages = Vec::from_iter(inboxes.iter().map(inbox));
        for stage in self.core_stages() {
            let mut namesakes = Vec::new();
            let table = with_inputs(stage, |input| {
                let written = input.output_name();
                let Some(end) = inboxes.iter().find(|end| end.sender == written) else {
                    return Some(written);
                };
                if !names_its_inputs(stage) || input.port == Port::Rejected {
                    return Some(inbox_name(end.crossing));
                }
                let keys = json!({ "type": "filter", "inputs": [inbox_name(end.crossing)], "where": "true" });
                namesakes.push((Role::Operator, written.clone(), Item::from(keys)));
                Some(written)
            });
            namesakes.retain(|(_, name, _)| stages.iter().all(|(_, known, _)| known != name));
            stages.extend(namesakes);
            stages.push((stage.role, stage.name.clone(), table));
        }
        Some(self.text(json!({ "labels": self.labels() }), stages))
    }

    /// The whole plan, for one process that is its only site.
    pub fn whole(&self, site: &Site) -> Result<PlanText, PlanError> {
        let mut mark = mark(site, &Vec::from_iter(&self.plan.stages))?;
        mark["whole"] = true.into();
        let own = |stage: &StagePlan| (stage.role, stage.name.clone(), stage.settings.to_item());
        Ok(self.text(mark, self.plan.stages.iter().map(own).collect()))
    }

    /// Gives an error about a derived text the line that the user wrote.
    pub fn locate(&self, mut error: PlanError) -> PlanError {
        error.line = self.line_of(error.stage.as_deref(), error.key.as_deref());
        error
    }

    pub fn line_of(&self, stage: Option<&str>, key: Option<&str>) -> Option<usize> {
        let mut table = self.stage(stage?)?.settings.clone();
        for key in key.unwrap_or_default().split('.') {
            match table.get::<Settings>(key) {
                Ok(Some(inner)) => table = inner,
                _ => return table.error_at(key, "").line,
            }
        }
        table.error("").line
    }

    fn text(&self, mark: serde_json::Value, stages: Vec<(Role, String, Item)>) -> PlanText {
        let mut top =
            vec![("name".to_owned(), json!(self.plan.name).into()), (PART_KEY.to_owned(), mark.into())];
        top.extend(self.top.iter().cloned());
        for (section, role) in SECTIONS {
            let own = stages.iter().filter(|stage| stage.0 == role);
            let tables = own.map(|(_, name, table)| (name.clone(), table.clone())).collect();
            top.push((section.to_owned(), Item::new(1, Value::Table(tables))));
        }
        PlanText { syntax: Syntax::Json, text: Item::new(1, Value::Table(top)).to_json() }
    }
}

impl Site {
    fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).or((name == SITE_NAME).then_some(&self.name))
    }
}

fn stage_of(output: &str) -> &str {
    output.strip_suffix(".rejected").unwrap_or(output)
}

/// With just the variables that `stages` use, so that no other changes the text.
fn mark(site: &Site, stages: &[&StagePlan]) -> Result<serde_json::Value, PlanError> {
    let mut variables = Variables::new();
    for stage in stages {
        for (key, name) in stage.variables() {
            let Some(value) = site.variable(&name) else {
                let (site, name) = (&site.name, printable(&name));
                let cause = format!("site `{site}` has no variable `{name}`");
                let mut error = stage.settings.error_at(key.split('.').next().unwrap_or_default(), cause);
                error.key = Some(key);
                return Err(error.with_fix(format!("set it with --var {name}=VALUE")));
            };
            variables.insert(name, value.to_owned());
        }
    }
    Ok(json!({ "site": site.name, "variables": variables }))
}

/// The stage's table, with each input as `rename` gives it, or else without it.
fn with_inputs(stage: &StagePlan, mut rename: impl FnMut(&Input) -> Option<String>) -> Item {
    let input = |input: &Input| {
        let mut keys = vec![("from".to_owned(), json!(rename(input)?).into())];
        let own = input.setting.read::<Settings>().ok().and_then(|table| table.setting("grouping"));
        keys.extend(own.map(|grouping| ("grouping".to_owned(), grouping.json().into())));
        Some(if keys.len() == 1 { keys.remove(0).1 } else { Item::new(1, Value::Table(keys)) })
    };
    let inputs = Item::new(1, Value::List(stage.inputs.iter().filter_map(input).collect()));
    let mut table = stage.settings.to_item();
    let listed = table.entries_mut().into_iter().flatten().filter(|(key, _)| key == "inputs");
    listed.for_each(|(_, item)| *item = inputs.clone());
    table
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Place;

    const PLAN: &str = r#"name = "p"
        [sources.tills]
        type = "file"
        each = { label = "shop" }
        path = "${site.folder}/${site.name}"
        schema = { z = "int", a = "text" }
        [sources.doors]
        type = "file"
        each = { label = "big" }
        [operators.both]
        type = "map"
        each = { label = "shop" }
        inputs = ["tills", "doors"]
        [sinks.out]
        type = "file"
        inputs = ["both"]"#;

    fn fleet() -> Fleet {
        let text = PlanText::toml(PLAN);
        Fleet::of(&text, &Plan::parse(&text, None).unwrap()).unwrap().unwrap()
    }

    fn site(variables: &[(&str, &str)]) -> Site {
        let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        Site { name: "milan".into(), labels: ["shop".into()].into(), variables }
    }

    #[test]
    fn a_share_has_the_stages_of_its_labels_and_its_variables_as_text() {
        let outbox = End { sender: "both".into(), crossing: 1, keys: json!({ "type": "@outbox" }) };
        let hostile = "\", \"rate\": 1, \"x\": \"\n[sinks.x]";
        let text = fleet().share(&site(&[("folder", hostile)]), &[outbox]).unwrap();
        let share = Plan::parse(&text, None).unwrap();
        let names = Vec::from_iter(share.stages.iter().map(|stage| &*stage.name));
        assert_eq!((&*share.name, names), ("p@milan", vec!["tills", "both", "to-core"]));
        assert!(share.stages.iter().all(|stage| stage.place == Some(Place::Site("milan".into()))));
        let settings = &share.stages[0].settings;
        assert_eq!(settings.get("path").unwrap(), Some(format!("{hostile}/milan")));
        assert_eq!(settings.setting("schema").unwrap().words(), r#"{ z = "int", a = "text" }"#);
    }

    #[test]
    fn a_missing_variable_is_named_with_its_site_and_line() {
        let error = fleet().share(&site(&[]), &[]).unwrap_err().to_string();
        assert!(
            error.starts_with("line 5, stage `tills`, key `path`: site `milan` has no variable `folder`")
        );
    }
}
