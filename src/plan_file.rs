//! Reading a plan from a file, and checking it against this machine.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use garua_plan::{Fleet, MAX_PLAN_BYTES, Plan, PlanError, PlanText, SITE_NAME, Site, StagePlan, Syntax};
use garua_stage::{Facts, Graph, Host, Registry, check};

use crate::failure::Failure;
use crate::flags::Variable;

const DEFAULT_SITE: &str = "local";

/// For a plan with `each`, this process is the only site, and has every label.
#[derive(clap::Args, Default)]
pub(crate) struct SiteFlags {
    /// For a plan with `each`: the name of the one site that this is [default: local]
    #[arg(long, value_name = "NAME")]
    site: Option<String>,
    /// A variable of that site
    #[arg(long, value_name = "KEY=VALUE")]
    var: Vec<Variable>,
    /// Those that are not given get made-up values, which is enough to check a plan.
    #[arg(skip)]
    makes_up: bool,
}

impl SiteFlags {
    pub(crate) fn or_made_up(self) -> Self {
        Self { makes_up: true, ..self }
    }

    fn site(&self) -> Site {
        Site {
            name: self.site.clone().unwrap_or_else(|| DEFAULT_SITE.to_owned()),
            variables: self.var.iter().map(|Variable(key, value)| (key.clone(), value.clone())).collect(),
            ..Site::default()
        }
    }
}

/// A plan as it would run in this process.
pub(crate) struct CheckedPlan {
    pub(crate) text: PlanText,
    pub(crate) plan: Plan,
    pub(crate) facts: Vec<Facts>,
    pub(crate) readers: u32,
    pub(crate) graph: Graph,
    pub(crate) host: Host,
    /// Why stages cannot run here, such as a missing file. They might on another machine.
    pub(crate) obstacles: Vec<PlanError>,
    /// For a plan with `each`: as it was written, and the one site that the rest is for.
    pub(crate) fleet: Option<(Fleet, Site)>,
}

impl CheckedPlan {
    pub(crate) fn refuse_obstacles(&self, path: &Path) -> Result<(), Failure> {
        self.obstacles.first().map_or(Ok(()), |obstacle| Err(invalid(path, obstacle)))
    }
}

/// A plan with no `name` is named after its file.
pub(crate) fn read(path: impl AsRef<Path>) -> Result<(PlanText, Plan), Failure> {
    let path = path.as_ref();
    let text = read_text(path)?;
    let plan = Plan::parse(&text, path.file_stem().and_then(|stem| stem.to_str()))
        .map_err(|error| invalid(path, &error))?;
    Ok((text, plan))
}

pub(crate) fn read_text(path: &Path) -> Result<PlanText, Failure> {
    let is_json = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
    let syntax = if is_json { Syntax::Json } else { Syntax::Toml };
    PlanText::from_bytes(&read_bounded(path)?, syntax).map_err(|error| invalid(path, &error))
}

/// Up to `readers` instances read a source that has several files.
pub(crate) fn check_here(
    path: &Path,
    plan: (PlanText, Plan),
    registry: &Registry,
    readers: u32,
    site: &SiteFlags,
) -> Result<CheckedPlan, Failure> {
    check_in(host_of(path)?, plan, registry, readers, site).map_err(|error| invalid(path, &error))
}

/// This machine, as the plan in the file at `path` sees it.
pub(crate) fn host_of(path: &Path) -> Result<Host, Failure> {
    let whole = std::path::absolute(path).map_err(Failure::usage)?;
    Ok(Host::unrestricted(whole.parent().unwrap_or(&whole)))
}

pub(crate) fn check_in(
    host: Host,
    (text, plan): (PlanText, Plan),
    registry: &Registry,
    readers: u32,
    flags: &SiteFlags,
) -> Result<CheckedPlan, PlanError> {
    let Some(fleet) = Fleet::of(&text, &plan)? else {
        return check_bound(host, (text, plan), registry, readers, &|_| true);
    };
    let given = flags.site();
    // Nothing is looked for, or dialled, where a made-up value points.
    let is_real = |stage: &StagePlan| {
        let mut uses = fleet.stage(&stage.name).into_iter().flat_map(StagePlan::variables);
        uses.all(|(_, name)| given.variables.contains_key(&name) || name == SITE_NAME && !flags.makes_up)
    };
    let check_at = |site: &Site| {
        let text = fleet.whole(site)?;
        let plan = Plan::parse(&text, None)?;
        let checked = check_bound(host.clone(), (text, plan), registry, readers, &is_real)?;
        let obstacles = checked.obstacles.into_iter().map(|it| fleet.locate(it)).collect();
        Ok(CheckedPlan { obstacles, fleet: Some((fleet.clone(), site.clone())), ..checked })
    };
    match flags.makes_up {
        true => check::with_stand_ins(&fleet, &given, check_at),
        false => check_at(&given).map_err(|error| fleet.locate(error)),
    }
}

fn check_bound(
    host: Host,
    (text, plan): (PlanText, Plan),
    registry: &Registry,
    readers: u32,
    is_inspected: &dyn Fn(&StagePlan) -> bool,
) -> Result<CheckedPlan, PlanError> {
    let mut obstacles = Vec::new();
    let mut inspect = |stage| match is_inspected(stage) {
        true => registry.inspect(stage, &host).map_err(|error| obstacles.push(error)).unwrap_or_default(),
        false => Facts::default(),
    };
    let facts: Vec<Facts> = plan.stages.iter().map(&mut inspect).collect();
    let graph = check::check(&plan, registry, &facts, readers).map_err(|error| {
        // What is wrong with a stage whose file is missing is most likely just that.
        let cause = obstacles.iter().find(|obstacle| {
            obstacle.stage == error.stage && matches!(error.key.as_deref(), Some("path" | "from"))
        });
        cause.unwrap_or(&error).clone()
    })?;
    check::check_files(&plan, &facts, |a, b| plan.stages[a].place == plan.stages[b].place)?;
    obstacles.extend(check::check_files(&plan, &facts, |_, _| true).err());
    Ok(CheckedPlan { text, plan, facts, readers, graph, host, obstacles, fleet: None })
}

pub(crate) fn invalid(path: &Path, error: &PlanError) -> Failure {
    Failure::usage(format!("{}: {error}", path.display()))
}

/// Reads one byte more than a plan may have, and no more.
pub(crate) fn read_bounded(path: &Path) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_PLAN_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(|error| Failure::usage(format!("cannot read {}: {error}", path.display())))
}
