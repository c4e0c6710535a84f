//! A checked plan: its stages with their types resolved, and the edges between them.

use garua_expr::Expr;
use garua_plan::{Adapt, Guarantee, Limits, Needs, Place, Placement, Port, WhenFull};
use garua_record::limits::BATCH_RECORDS;
use garua_record::{FieldType, Schema};

use crate::{Journal, OperatorDefinition, Owners, Region, SinkDefinition, SourceDefinition, Timing};

/// Every node builds the same graph from the same plan and facts, so stages and edges go by their positions.
pub struct Graph {
    pub name: String,
    /// Its number among the [`crate::Editions`] of its run.
    pub edition: u32,
    pub guarantee: Guarantee,
    /// In microseconds.
    pub checkpoint_every: i64,
    /// As in [`garua_plan::Plan`].
    pub adapt: Adapt,
    pub placement: Placement,
    pub sheds: bool,
    pub wait_for_sites: Option<i64>,
    pub limits: Limits,
    pub run_on: i64,
    /// In the order of the plan's stages, each after its inputs, until a [`crate::check::Seating`] numbers them.
    /// A stage that a later edition has removed keeps its place, with no instance.
    pub stages: Vec<Stage>,
    pub edges: Vec<Edge>,
    /// In the order of their first stages. There is one until [`crate::check::cut`].
    pub regions: Vec<Region>,
    /// What the plan's author should know: exceptions to the guarantee, and likely mistakes.
    pub notes: Vec<String>,
}

pub struct Stage {
    pub name: String,
    pub type_name: String,
    /// As [`garua_plan::StagePlan::own_settings`] gives them.
    pub settings: Vec<(String, String)>,
    pub behaviour: Behaviour,
    /// The union of its inputs' schemas; empty for a source.
    pub input: Schema,
    pub instances: u32,
    pub owners: Owners,
    /// In microseconds. Its instances have standbys.
    pub recover_within: Option<i64>,
    pub place: Option<Place>,
    /// As in [`garua_plan::StagePlan`].
    pub is_confined: bool,
    /// For a stage with `each`.
    pub own_site: Option<String>,
    pub start_on: Option<String>,
    pub needs: Needs,
    pub when_full: Option<WhenFull>,
    /// The position of its region.
    pub region: usize,
    /// An input that runs far ahead of the others in event time is made to wait.
    pub aligns_inputs: bool,
    /// After a rollback, each channel into it brings the same records in the same order. In an at-most-once
    /// plan some of them may be missing.
    pub has_steady_inputs: bool,
    /// It rewrites its state from fleeting records, so most checkpoints keep an older one.
    pub saves_rarely: bool,
}

pub enum Behaviour {
    Source(SourceDefinition, Timing),
    Operator(OperatorDefinition),
    Sink(SinkDefinition),
}

pub struct Edge {
    pub from: usize,
    pub port: Port,
    pub to: usize,
    /// Turns the sender's records into the receiver's input schema, if they differ. `None` is a field that
    /// the sender lacks.
    pub conform: Option<Vec<Option<Expr>>>,
    /// Its expressions are over the receiver's input schema.
    pub route: Route,
    /// Some stage from the receiver on waits for the watermark.
    pub feeds_timers: bool,
    /// It has one if it leads to another region.
    pub journal: Option<Journal>,
}

/// Which of the receiver's instances gets a record.
pub enum Route {
    /// Each sender has one receiver, which keeps its records in order.
    Forward,
    Shuffle,
    All,
    Global,
    /// The owner of the key group of these values.
    Keys(Vec<Expr>),
    /// The instance of this number.
    Direct(Expr),
}

impl Graph {
    pub fn position(&self, stage: &str) -> Option<usize> {
        self.stages.iter().position(|candidate| candidate.instances > 0 && candidate.name == stage)
    }

    /// The least that any stage asks for.
    pub fn recover_within(&self) -> Option<i64> {
        self.stages.iter().filter_map(|stage| stage.recover_within).min()
    }

    /// The receiver's instances to which instance `sender` of the edge's sender has a channel.
    pub fn receivers(&self, edge: &Edge, sender: u32) -> std::ops::Range<u32> {
        let instances = self.stages[edge.to].instances;
        match edge.route {
            Route::Forward => sender % instances..sender % instances + 1,
            _ => 0..instances,
        }
    }
}

impl Stage {
    /// What stands in the place of a stage that was removed.
    pub(crate) fn gone(name: &str, region: usize) -> Self {
        Self {
            name: name.to_owned(),
            type_name: String::new(),
            settings: Vec::new(),
            behaviour: Behaviour::Operator(OperatorDefinition::idle()),
            input: Schema::default(),
            instances: 0,
            owners: Owners::even(1),
            recover_within: None,
            place: None,
            is_confined: false,
            own_site: None,
            start_on: None,
            needs: Needs::default(),
            when_full: None,
            region,
            aligns_inputs: false,
            has_steady_inputs: true,
            saves_rarely: false,
        }
    }

    /// Its instances do just what those of `other` do.
    pub fn works_like(&self, other: &Self) -> bool {
        (&self.type_name, &self.settings, &self.input, self.output())
            == (&other.type_name, &other.settings, &other.input, other.output())
    }

    /// Its instances can go on with the listeners and connections that those of `other` have.
    pub fn keeps_endpoint_of(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|stage| match &stage.behaviour {
            Behaviour::Source(source, _) => source.endpoint.as_ref(),
            Behaviour::Operator(_) => None,
            Behaviour::Sink(sink) => sink.endpoint.as_ref(),
        });
        own.is_some() && own == others
    }

    /// It is an operator with state.
    pub fn is_keyed(&self) -> bool {
        self.operator().is_some_and(|operator| operator.key.is_some())
    }

    /// It is the first half of an aggregate.
    pub fn is_first_half(&self) -> bool {
        self.operator().is_some_and(|operator| operator.round_watermark.is_some())
    }

    /// The schema of its main output; none for a sink.
    pub fn output(&self) -> Option<&Schema> {
        match &self.behaviour {
            Behaviour::Source(source, _) => Some(&source.schema),
            Behaviour::Operator(operator) => Some(&operator.schema),
            Behaviour::Sink(_) => None,
        }
    }

    pub fn operator(&self) -> Option<&OperatorDefinition> {
        match &self.behaviour {
            Behaviour::Operator(operator) => Some(operator),
            _ => None,
        }
    }

    /// It is a source that cannot go back to a position, and so has a journal behind it.
    pub fn is_live(&self) -> bool {
        matches!(&self.behaviour, Behaviour::Source(source, _) if !(source.replayable || source.is_fleeting || source.rereads))
    }

    /// It is live, and no peer sends it a record again either.
    pub fn reads_once(&self) -> bool {
        self.is_live() && matches!(&self.behaviour, Behaviour::Source(source, _) if !source.acknowledges)
    }

    pub fn is_fleeting(&self) -> bool {
        matches!(&self.behaviour, Behaviour::Source(source, _) if source.is_fleeting)
    }

    pub fn rewrites_state(&self) -> bool {
        self.operator().is_some_and(|operator| operator.rewrites_state)
    }

    pub fn takes_images(&self) -> bool {
        self.input.fields().iter().any(|field| field.kind == FieldType::Image)
    }

    /// It is a sink that can tell, after a crash, what it has written.
    pub fn commits(&self) -> bool {
        matches!(&self.behaviour, Behaviour::Sink(sink) if sink.commits)
    }

    pub fn writes_to_disk(&self) -> bool {
        matches!(&self.behaviour, Behaviour::Sink(sink) if sink.commits && !sink.is_remote)
    }

    /// The largest batch that it takes.
    pub fn batch_records(&self) -> usize {
        self.operator().map_or(BATCH_RECORDS, |operator| operator.batch_records.max(1))
    }

    /// Why its instances cannot move, if so.
    pub fn tied(&self) -> Option<&'static str> {
        match &self.behaviour {
            Behaviour::Source(source, _) => source.tied,
            Behaviour::Operator(_) => None,
            Behaviour::Sink(sink) => sink.tied,
        }
    }

    /// Why it can have only one instance, if so.
    pub fn single(&self) -> Option<&'static str> {
        match &self.behaviour {
            Behaviour::Source(source, _) => source.single,
            Behaviour::Operator(operator) => operator.single,
            Behaviour::Sink(sink) => sink.single,
        }
    }
}
