//! A scenario: a network, plans, a timeline and expectations.

mod actions;
mod expectations;
mod names;
mod run;
mod sampler;
mod timeline;
mod values;

use std::path::Path;
use std::time::Duration;

use garua_netem::{Item, Network};
use garua_plan::{Place, Plan, PlanText};
use garua_units::parse_duration;

use crate::error::Result;
use crate::rehearsal::Rehearsal;
use expectations::{EXPECTATIONS, Expectation};
use names::{Names, Standing};
use timeline::Step;
use values::{Read, field, optional, required};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
const DEFAULT_SAMPLE_EVERY: Duration = Duration::from_millis(500);
const MIN_SAMPLE_EVERY: Duration = Duration::from_millis(50);
/// A longer scenario is sampled less often.
const MAX_SAMPLES: u32 = 7200;
const MAX_PLANS: usize = 64;

pub struct Scenario {
    pub name: String,
    network: Network,
    plans: Vec<Rehearsal>,
    duration: Option<Duration>,
    timeout: Duration,
    sample_every: Duration,
    steps: Vec<Step>,
    expectations: Vec<Expectation>,
}

/// Reads and checks a plan's file, or says what is wrong with it.
pub type ReadPlan<'a> = &'a dyn Fn(&Path) -> Result<(PlanText, Plan), String>;

impl Scenario {
    /// Checks every name and value in it, and starts nothing.
    pub fn load(path: &Path, read_plan: ReadPlan) -> Result<Self> {
        Ok(Item::read_file(path, |root| Self::read(root, path, read_plan))?)
    }

    fn read(root: Item, path: &Path, read_plan: ReadPlan) -> Read<Self> {
        let [duration, timeout, sample_every, timeline, expect] = root
            .fields(["duration", "timeout", "sample_every", "timeline", "expect"], &["network", "plans"])?;
        let folder = path.parent().unwrap_or(Path::new(""));
        let network = required(root, "network", "\"FILE.toml\"")?;
        let network = Network::load(folder.join(&*network.text()?)).map_err(|error| match error {
            garua_netem::Error::File { .. } => error,
            _ => network.error(error),
        })?;
        let plans = read_plans(required(root, "plans", "[\"FILE.toml\"]")?, folder, &network, read_plan)?;

        let duration = optional(duration, parse_duration)?;
        let timeout = optional(timeout, |text| match parse_duration(text)? {
            timeout if timeout <= duration.unwrap_or_default() => {
                Err("it must be longer than duration, and than zero".to_owned())
            }
            timeout => Ok(timeout),
        })?;
        let timeout = timeout.unwrap_or(duration.unwrap_or_default() + DEFAULT_TIMEOUT);
        let longest = duration.unwrap_or(timeout);
        let sample_every = optional(sample_every, |text| match parse_duration(text)? {
            period if period < MIN_SAMPLE_EVERY => Err(format!("write {MIN_SAMPLE_EVERY:?} or more")),
            period => Ok(period),
        })?;
        let sample_every = sample_every.unwrap_or(DEFAULT_SAMPLE_EVERY).max(longest / MAX_SAMPLES);

        let mut names =
            Names { network: network.clone(), plans: &plans, folder, coordinator: Standing::Running };
        let mut reached_s = 0.0;
        let steps = timeline.iter().flat_map(Item::one_or_more);
        let steps = steps
            .map(|step| Step::read(step, &mut names, &mut reached_s, longest.as_secs_f64()))
            .collect::<Read<_>>()?;
        timeline.iter().try_for_each(|&timeline| names.need_coordinator(timeline, "the report"))?;
        let expectations = read_expectations(expect, &names)?;
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { name, network, plans, duration, timeout, sample_every, steps, expectations })
    }
}

fn read_plans(list: Item, folder: &Path, network: &Network, read_plan: ReadPlan) -> Read<Vec<Rehearsal>> {
    let mut plans: Vec<Rehearsal> = Vec::new();
    let items = list.one_or_more();
    if !(1..=MAX_PLANS).contains(&items.len()) {
        return Err(list.error(format!("list 1 to {MAX_PLANS} plans")));
    }
    for item in items {
        let path = folder.join(&*item.text()?);
        let (text, plan) = read_plan(&path).map_err(|problem| item.error(problem))?;
        if plans.iter().any(|other| other.plan.name == plan.name) {
            return Err(item.error(format!("two plans are named {:?}; rename one", plan.name)));
        }
        check_places(&plan, network).map_err(|error| item.error(format!("{}: {error}", path.display())))?;
        plans.push(
            Rehearsal::new(&text, plan, path.parent().unwrap_or(folder))
                .map_err(|error| item.error(error))?,
        );
    }
    Ok(plans)
}

/// Every stage must have somewhere to start.
fn check_places(plan: &Plan, network: &Network) -> Result<(), garua_plan::PlanError> {
    let nodes = network.nodes().iter();
    for stage in &plan.stages {
        let start_on = stage.start_on.clone().map(Place::Node);
        for (key, place) in [("place", &stage.place), ("start_on", &start_on)] {
            let (what, name, mut known): (_, _, Vec<&str>) = match place {
                Some(Place::Node(name)) => {
                    ("named", name, nodes.clone().map(|node| node.name.as_str()).collect())
                }
                Some(Place::Site(name)) => {
                    ("at", name, nodes.clone().map(|node| node.site.as_str()).collect())
                }
                Some(Place::Label(name)) => (
                    "labelled",
                    name,
                    nodes.clone().flat_map(|node| &node.labels).map(String::as_str).collect(),
                ),
                None => continue,
            };
            known.sort_unstable();
            known.dedup();
            if !known.contains(&name.as_str()) {
                let error = stage.settings.error_at(key, format!("the network has no node {what} `{name}`"));
                return Err(error.with_fix(garua_record::suggest::fix_for(name, known)));
            }
        }
    }
    Ok(())
}

fn read_expectations(table: Option<Item>, names: &Names) -> Read<Vec<Expectation>> {
    let mut expectations = Vec::new();
    if let Some(table) = table {
        table.fields([], &Vec::from_iter(EXPECTATIONS.iter().map(|(key, _)| *key)))?;
        for (key, read) in EXPECTATIONS {
            for item in field(table, key).iter().flat_map(Item::one_or_more) {
                expectations.extend(read(item, names)?);
            }
        }
    }
    let plans = names.plans.iter().map(|each| &each.plan.name);
    let unmentioned =
        plans.filter(|plan| !expectations.iter().any(|each| each.state_of.as_ref() == Some(plan)));
    let implied: Vec<_> = unmentioned.map(|plan| Expectation::no_failure(plan)).collect();
    Ok(implied.into_iter().chain(expectations).collect())
}
