//! All that is decided before a run: the machines, the plan and the faults.

use garua_plan::{Place, Plan, PlanText};
use garua_record::time::{MILLISECOND, SECOND};
use garua_region::NodeName;
use garua_stage::{Graph, Registry, check};

use crate::dice::Dice;
use crate::faults::{self, Fault, Planned, Victim};
use crate::plans::{self, SHAPES, SHAPES_TO_CUT};

pub(crate) const CLOUD: &str = "cloud";

pub(crate) struct Scenario {
    pub(crate) plan: String,
    pub(crate) machines: Vec<Machine>,
    /// Whether every node sees the same files of the sinks.
    pub(crate) is_folder_shared: bool,
    /// Whether sources promise the same records when they read again.
    pub(crate) do_sources_repeat: bool,
    pub(crate) faults: Vec<Planned>,
    /// Until then instances are moved, and links lose, repeat and reorder.
    pub(crate) calm_at: i64,
    /// The longest wait between two moves.
    pub(crate) move_every: Option<i64>,
    /// Leaders make moves of their own too, whatever the coordinator is doing.
    pub(crate) do_leaders_steer: bool,
    /// The longest wait between two changes.
    pub(crate) change_every: Option<i64>,
    pub(crate) loss_chance: f64,
    /// That a job on the disk takes up to 1.5 s.
    pub(crate) slow_disk_chance: f64,
    /// One way between sites, and the longest that a job usually takes.
    pub(crate) far_latency: i64,
    pub(crate) disk_latency: i64,
    /// While site `a` is cut off, and nothing else is wrong for long.
    pub(crate) cut_off: Option<(i64, i64)>,
}

#[derive(Debug)]
pub(crate) struct Machine {
    pub(crate) name: NodeName,
    pub(crate) site: &'static str,
    pub(crate) is_dial_only: bool,
}

impl Scenario {
    /// With no fault, and so many nodes in the cloud and at the sites `a` and `b`.
    pub(crate) fn calm(plan: String, sizes: [usize; 3]) -> Self {
        let site = |(site, size): (&'static str, usize)| {
            (1..=size).map(move |nth| Machine {
                name: format!("{site}{nth}").into(),
                site,
                is_dial_only: false,
            })
        };
        Self {
            plan,
            machines: [CLOUD, "a", "b"].into_iter().zip(sizes).flat_map(site).collect(),
            is_folder_shared: false,
            do_sources_repeat: true,
            faults: Vec::new(),
            calm_at: 0,
            move_every: None,
            do_leaders_steer: false,
            change_every: None,
            loss_chance: 0.0,
            slow_disk_chance: 0.01,
            far_latency: 20 * MILLISECOND,
            disk_latency: 5 * MILLISECOND,
            cut_off: None,
        }
    }

    pub(crate) fn choose(dice: &mut Dice) -> Self {
        let sizes = [dice.pick(&[2, 3, 3]), dice.pick(&[1, 2, 2]), dice.pick(&[1, 1, 2])];
        let mut scenario = if dice.chance(0.02) { Self::cut(sizes, dice) } else { Self::stormy(sizes, dice) };
        let is_behind_nat = dice.chance(0.4);
        for machine in &mut scenario.machines {
            machine.is_dial_only =
                is_behind_nat && [("a", sizes[1]), ("b", sizes[2])].contains(&(machine.site, 1));
        }
        scenario.is_folder_shared = dice.chance(0.5);
        scenario.do_sources_repeat = dice.chance(0.7);
        scenario.far_latency = dice.pick(&[2, 20, 80]) * MILLISECOND;
        scenario.disk_latency = dice.pick(&[1, 10, 60]) * MILLISECOND;
        scenario
    }

    fn stormy(sizes: [usize; 3], dice: &mut Dice) -> Self {
        let (shape, seconds) = (dice.pick(SHAPES), dice.within(5..12));
        let calm = Self::calm(plans::write(shape, seconds, dice), sizes);
        let calm_at = dice.within(10..30) * SECOND;
        Self {
            faults: faults::choose(calm_at, dice),
            calm_at,
            move_every: dice.pick(&[None, Some(SECOND), Some(4 * SECOND)]),
            change_every: dice.pick(&[None, Some(SECOND / 4), Some(3 * SECOND)]),
            loss_chance: dice.pick(&[0.0, 0.0, 0.0, 0.01, 0.1]),
            ..calm
        }
    }

    fn cut(sizes: [usize; 3], dice: &mut Dice) -> Self {
        let (shape, at, lasts) =
            (dice.pick(SHAPES_TO_CUT), dice.millis(6000..9000), dice.millis(120_000..300_000));
        let calm = Self::calm(plans::write(shape, (at + lasts) / SECOND + 3, dice), sizes);
        let victim = Victim::Node(sizes[0] + dice.below(sizes[1]));
        let restart = Planned::new(Fault::PowerCut, victim, at + dice.within(0..lasts), dice.millis(0..5000));
        let faults = vec![Planned::new(Fault::CutSite, victim, at, lasts), restart];
        Self { faults, calm_at: at + lasts, cut_off: Some((at, at + lasts)), ..calm }
    }

    /// Not yet cut into regions.
    pub(crate) fn graph(&self) -> Graph {
        check_plan(&self.plan, &|_| None)
    }

    /// The nodes that `place` admits. Each has its site as a label.
    pub(crate) fn nodes_at<'a>(&'a self, place: Option<&'a Place>) -> impl Iterator<Item = &'a NodeName> {
        let is_admitted = move |it: &&Machine| {
            place.is_none_or(|place| place.admits(&it.name, it.site, &[it.site.to_owned()]))
        };
        self.machines.iter().filter(is_admitted).map(|machine| &machine.name)
    }

    pub(crate) fn index(&self, node: &NodeName) -> usize {
        self.machines.iter().position(|machine| machine.name == *node).expect("no other node is ever named")
    }

    /// One way. The index after the last node's is the coordinator, which is in the cloud.
    pub(crate) fn latency(&self, from: usize, to: usize) -> i64 {
        if self.site(from) == self.site(to) { MILLISECOND / 2 } else { self.far_latency }
    }

    pub(crate) fn site(&self, node: usize) -> &'static str {
        self.machines.get(node).map_or(CLOUD, |machine| machine.site)
    }
}

pub(crate) fn check_plan(text: &str, instances: &dyn Fn(&str) -> Option<u32>) -> Graph {
    let registry = Registry::new([garua_connectors::STAGE_TYPES, garua_operators::STAGE_TYPES].concat());
    let plan = Plan::parse(&PlanText::toml(text), Some("simulated"));
    let graph = plan.and_then(|plan| check::check_scaled(&plan, &registry, &[], 1, instances));
    graph.unwrap_or_else(|error| panic!("the plan is invalid: {error}\n{text}"))
}
