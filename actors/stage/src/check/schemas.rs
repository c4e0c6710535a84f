//! Defining each stage on the schemas of its inputs.

use garua_expr::Expr;
use garua_plan::{Half, Input, Plan, PlanError, Port, Settings, StagePlan};
use garua_record::limits::MAX_FIELDS;
use garua_record::{Field, FieldType, OTHER_FIELDS, Schema};

use super::routes;
use super::spelling::Spellings;
use crate::site_field::{SITE_FIELD, rejected_schema};
use crate::{
    Behaviour, Define, Edge, Facts, JoinInput, Owners, Registry, Route, SourceSetup, Stage, Timing, fields,
};

/// Each demand checks the plan once more, so their number is limited.
const MAX_DEMANDED_FIELDS: usize = 128;

/// Each round respells a field that none has before, so the rounds are limited by the fields.
pub(super) fn define_all(
    plan: &Plan,
    registry: &Registry,
    facts: &[Facts],
) -> Result<(Vec<Stage>, Vec<Edge>), PlanError> {
    let (mut spellings, mut reached) = (Spellings::new(facts), 0);
    loop {
        match define_as_spelled(plan, registry, &spellings.facts, &mut reached) {
            Err(error) => spellings.mend(plan, reached, error)?,
            defined => return defined,
        }
    }
}

/// A source with neither a schema nor a sample gets the fields that later stages turn out to name.
/// `reached` is left at the stage that an error is about.
fn define_as_spelled(
    plan: &Plan,
    registry: &Registry,
    facts: &[Facts],
    reached: &mut usize,
) -> Result<(Vec<Stage>, Vec<Edge>), PlanError> {
    let nothing = Facts::default();
    let facts_of = |position: usize| facts.get(position).unwrap_or(&nothing);
    let mut demanded: Vec<Vec<String>> = vec![Vec::new(); plan.stages.len()];
    let (mut stages, mut edges) = (Vec::<Stage>::new(), Vec::new());
    let mut checks = 0;
    while let Some(planned) = plan.stages.get(stages.len()) {
        let position = stages.len();
        *reached = position;
        let (input, pair) = match registry.type_of(planned)?.define {
            Define::Join(_) => {
                let pair = pair_inputs(plan, position, &stages, &mut edges, facts)?;
                (pair.schema.clone(), Some(pair))
            }
            _ => (join_inputs(plan, position, &stages, &mut edges)?, None),
        };
        // A field that one input names may lie among another's unnamed ones, so it is demanded too.
        let is_union = planned.written_inputs.as_ref().unwrap_or(&planned.inputs).len() > 1;
        let mut named: Vec<String> = input.names().filter(|_| is_union).map(String::from).collect();
        let first_half = edges.last().filter(|_| planned.half == Some(Half::Second));
        let records = first_half.map_or(&input, |edge: &Edge| &stages[edge.from].input).clone();
        let defined = define(planned, registry, records, pair, facts_of(position), &demanded[position])
            .map(|stage| Stage { input, ..stage })
            .and_then(|stage| routes::check_groupings(planned, &stage).map(|()| stage));
        named.extend(defined.as_ref().err().and_then(|error| error.unknown_field.clone()));

        let mut grew = false;
        for source in open_sources(position, &stages, &edges) {
            let fields = &mut demanded[source];
            for name in
                named.iter().filter(|name| facts_of(source).sampled.is_none() && *name != OTHER_FIELDS)
            {
                if !fields.contains(name) {
                    fields.push(name.clone());
                    grew = true;
                }
            }
        }
        if grew {
            (stages, edges) = (Vec::new(), Vec::new());
            checks += 1;
        } else {
            stages.push(defined?);
        }
        if checks == MAX_DEMANDED_FIELDS {
            let cause = format!(
                "the plan names {MAX_DEMANDED_FIELDS} or more fields of sources that have no `schema`"
            );
            return Err(planned.settings.error(cause).with_fix("declare their schemas"));
        }
    }
    Ok((stages, edges))
}

/// The sources whose unnamed fields reach the stage at `position`.
fn open_sources(position: usize, stages: &[Stage], edges: &[Edge]) -> Vec<usize> {
    let mut reaches = vec![false; position + 1];
    reaches[position] = true;
    for edge in edges.iter().rev().filter(|edge| edge.to <= position) {
        let is_open = edge.port == Port::Main && stages[edge.from].output().is_some_and(Schema::is_open);
        reaches[edge.from] |= reaches[edge.to] && is_open;
    }
    (0..position)
        .filter(|at| reaches[*at] && matches!(stages[*at].behaviour, Behaviour::Source(..)))
        .collect()
}

/// Adds the stage's edges, and gives the union of its inputs' fields.
fn join_inputs(plan: &Plan, to: usize, stages: &[Stage], edges: &mut Vec<Edge>) -> Result<Schema, PlanError> {
    let planned = &plan.stages[to];
    let sender = |input: &Input| plan.position(&input.stage).expect("the plan checked its inputs");
    let schema_of = |input: &Input| {
        let main = stages[sender(input)].output().filter(|_| input.port == Port::Main);
        main.cloned().unwrap_or_else(|| rejected_schema(stages[sender(input)].own_site.is_some()))
    };
    let mut union = Schema::default();
    for input in planned.written_inputs.as_ref().unwrap_or(&planned.inputs) {
        for field in schema_of(input).fields() {
            let earlier = union.index_of(&field.name).map_or(field.kind, |at| union.fields()[at].kind);
            let kind = common_type(earlier, field.kind).ok_or_else(|| {
                let (name, stage, kind) = (&field.name, &input.stage, field.kind);
                let cause =
                    format!("the field `{name}` is {kind} in `{stage}`, but {earlier} in an earlier input");
                input.setting.error(cause).with_fix("cast or rename it in a `map` stage")
            })?;
            union.set(Field::new(&field.name, kind));
        }
        if planned.half != Some(Half::Second) {
            check_width(&union, &planned.settings)?;
        }
    }
    for input in &planned.inputs {
        let schema = schema_of(input);
        let convert = |field: &Field| {
            let cast = schema.index_of(&field.name).map(|at| Expr::field(&schema, at).widen(field.kind));
            cast.transpose().map_err(|error| fields::expression_error(&input.setting, error))
        };
        edges.push(Edge {
            from: sender(input),
            port: input.port,
            to,
            conform: (schema != union).then(|| union.fields().iter().map(convert).collect()).transpose()?,
            route: Route::Forward,
            feeds_timers: false,
            journal: None,
        });
    }
    Ok(union)
}

/// Adds a join's edges, and gives the records that they bring.
fn pair_inputs(
    plan: &Plan,
    to: usize,
    stages: &[Stage],
    edges: &mut Vec<Edge>,
    facts: &[Facts],
) -> Result<JoinInput, PlanError> {
    let planned = &plan.stages[to];
    let [left, right] = &planned.inputs[..] else {
        let error = planned.settings.error_at("inputs", "a join takes two inputs");
        return Err(error
            .with_fix("name the left one and then the right one; a `map` stage can copy or unite others"));
    };
    let side = |input: &Input| {
        let from = plan.position(&input.stage).expect("the plan checked its inputs");
        let schema = stages[from].output().filter(|_| input.port == Port::Main).ok_or_else(|| {
            input
                .setting
                .error("a join cannot take rejected records")
                .with_fix("pass them through a `map` stage")
        })?;
        Ok::<_, PlanError>((from, schema))
    };
    let sides = [side(left)?, side(right)?];
    for (from, schema) in sides {
        // A field that is only demanded would have no known side.
        let is_source = matches!(stages[from].behaviour, Behaviour::Source(..));
        let mut sources = open_sources(from, stages, edges).into_iter().chain(is_source.then_some(from));
        let is_unknown = |source: &usize| facts.get(*source).is_none_or(|facts| facts.sampled.is_none());
        if let Some(source) = sources.find(is_unknown).filter(|_| schema.is_open()) {
            let name = &stages[source].name;
            let cause = format!(
                "a join needs to know its inputs' fields, but `{name}` has no `schema` and no record to infer one from"
            );
            return Err(planned
                .settings
                .error_at("inputs", cause)
                .with_fix("declare its `schema`, or check that its files are there"));
        }
    }
    let pair = JoinInput::new(&planned.settings, [(&left.stage, sides[0].1), (&right.stage, sides[1].1)])?;
    check_width(&pair.schema, &planned.settings)?;
    edges.extend(sides.iter().zip(&pair.conform).map(|((from, _), conform)| Edge {
        from: *from,
        port: Port::Main,
        to,
        conform: Some(conform.clone()),
        route: Route::Forward,
        feeds_timers: false,
        journal: None,
    }));
    Ok(pair)
}

pub(crate) fn common_type(a: FieldType, b: FieldType) -> Option<FieldType> {
    match (a, b) {
        _ if a == b => Some(a),
        (FieldType::Int, FieldType::Float) | (FieldType::Float, FieldType::Int) => Some(FieldType::Float),
        (FieldType::Image, _) | (_, FieldType::Image) => None,
        (FieldType::Json, _) | (_, FieldType::Json) => Some(FieldType::Json),
        _ => None,
    }
}

fn define(
    planned: &StagePlan,
    registry: &Registry,
    input: Schema,
    pair: Option<JoinInput>,
    facts: &Facts,
    demanded: &[String],
) -> Result<Stage, PlanError> {
    let settings = &planned.settings;
    let behaviour = match registry.type_of(planned)?.define {
        Define::Source(define) => {
            let timing = Timing::from_settings(settings)?;
            // A field of that name must not stay among the unnamed ones.
            let site_field = planned.each.iter().map(|_| SITE_FIELD.to_owned());
            let others = demanded.iter().filter(|name| planned.each.is_none() || *name != SITE_FIELD);
            let demanded = &Vec::from_iter(others.cloned().chain(site_field));
            let mut source =
                define(&SourceSetup { name: &planned.name, settings, timing: &timing, facts, demanded })?;
            if planned.each.is_some() {
                source = source.at_site(planned.own_site().unwrap_or_default());
            }
            check_time_field(settings, &timing, &source.schema)?;
            check_width(&source.schema, settings)?;
            Behaviour::Source(source, timing.or_as_published(&planned.type_name))
        }
        Define::Operator(define) | Define::Stateless(define) | Define::Mergeable(define, _) => {
            let mut whole = define(settings, &input)?;
            check_width(&whole.schema, settings)?;
            Behaviour::Operator(match (planned.half, whole.halves.take().map(|halves| *halves)) {
                (Some(Half::First), Some([half, _])) | (Some(Half::Second), Some([_, half])) => half,
                _ => whole,
            })
        }
        Define::Informed(define) => {
            let operator = define(settings, &input, facts)?;
            check_width(&operator.schema, settings)?;
            Behaviour::Operator(operator)
        }
        Define::Join(define) => {
            let operator = define(settings, &pair.expect("a join's inputs were paired"))?;
            check_width(&operator.schema, settings)?;
            Behaviour::Operator(operator)
        }
        Define::Sink(define) => Behaviour::Sink(define(settings, &input)?),
    };
    let stage = Stage {
        name: planned.name.clone(),
        type_name: planned.type_name.clone(),
        behaviour,
        input,
        settings: planned.own_settings(),
        instances: 1,
        owners: Owners::even(1),
        recover_within: planned.recover_within,
        place: planned.place.clone(),
        is_confined: planned.is_confined,
        own_site: planned.each.as_ref().map(|_| planned.own_site().unwrap_or_default().to_owned()),
        start_on: planned.start_on.clone(),
        needs: planned.needs,
        when_full: planned.when_full,
        region: 0,
        aligns_inputs: false,
        has_steady_inputs: true,
        saves_rarely: false,
    };
    if stage.recover_within.is_some() && !stage.is_keyed() {
        let error = settings.error_at("recover_within", "the stage has no state for a standby to keep");
        return Err(error.with_fix("set it on a stage that has"));
    }
    Ok(stage)
}

fn check_time_field(settings: &Settings, timing: &Timing, schema: &Schema) -> Result<(), PlanError> {
    let Some(time) = &timing.event_time else { return Ok(()) };
    let setting = settings.require::<Settings>("time", "")?.require("field", "")?;
    match schema.fields()[fields::find(&time.field, schema, &setting)?].kind {
        kind @ (FieldType::Bool | FieldType::Json | FieldType::Image) => Err(setting
            .error(format!("the field `{}` is {kind}", time.field))
            .with_fix("declare it as \"timestamp\"")),
        _ => Ok(()),
    }
}

fn check_width(schema: &Schema, settings: &Settings) -> Result<(), PlanError> {
    match schema.names().count() <= MAX_FIELDS {
        true => Ok(()),
        false => Err(settings.error(format!("its records have more than the limit of {MAX_FIELDS} fields"))),
    }
}
