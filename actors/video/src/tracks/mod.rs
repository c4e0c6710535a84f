//! `tracks`: follows boxes from frame to frame, and counts them at lines and in zones.

mod marks;
mod scene;

use garua_plan::form::{Kind, optional};
use garua_plan::{Micros, PlanError, Settings};
use garua_record::time::SECOND;
use garua_record::{Batch, Field, FieldType, Schema};
use garua_stage::{Context, Define, Keys, Operator, OperatorDefinition, StageType, StateLayout};

use self::marks::Mark;
use self::scene::{Rules, Scene};
use crate::fields::{self, BoxFields};
use crate::widening::Widening;

pub(crate) const TYPE: StageType = StageType {
    name: "tracks",
    summary: "Follows boxes from frame to frame, and counts crossings and visits.",
    keys: &[&[
        optional(
            "lines",
            Kind::Any,
            "{ entry = [[0, 200], [640, 200]] }",
            "Lines whose crossings are counted, each by its two ends.",
        ),
        optional(
            "zones",
            Kind::Any,
            "{ till = [[400, 0], [640, 0], [640, 150]] }",
            "Zones whose visits are counted, each by its corners.",
        ),
        optional("forget_after", Kind::Duration, "\"2s\"", "A track that is not seen for this long ends.")
            .by_default("\"1s\""),
    ]],
    define: Define::Operator(define),
    inspect: None,
};

const BATCH_RECORDS: usize = 1024;

#[derive(Clone)]
struct Tracks {
    camera: usize,
    time: usize,
    boxes: BoxFields,
    widening: Widening,
    rules: Rules,
}

fn define(settings: &Settings, input: &Schema) -> Result<OperatorDefinition, PlanError> {
    let Micros(forget_after) = settings.get("forget_after")?.unwrap_or(Micros(SECOND));
    if forget_after <= 0 {
        return Err(settings.error_at("forget_after", "it must be longer than from one frame to the next"));
    }
    let rules = Rules { lines: Mark::lines(settings)?, zones: Mark::zones(settings)?, forget_after };
    let mut added = vec![Field::new("track", FieldType::Int), Field::new("sightings", FieldType::Int)];
    for (key, marks, kind, counts) in [
        ("lines", &rules.lines, FieldType::Int, ["_forward", "_backward"]),
        ("zones", &rules.zones, FieldType::Bool, ["_now", "_visits"]),
    ] {
        for Mark { name, .. } in marks {
            let counts = counts.map(|ending| Field::new(format!("{name}{ending}"), FieldType::Int));
            for field in [Field::new(name, kind)].into_iter().chain(counts) {
                if input.fields().iter().chain(&added).any(|other| other.name == field.name)
                    || field.name == "*"
                {
                    let cause =
                        format!("`{name}` gives the field `{}`, and there is one already", field.name);
                    return Err(settings.error_at(key, cause).with_fix("give it another name"));
                }
                added.push(field);
            }
        }
    }
    let tracks = Tracks {
        boxes: BoxFields::read(settings, input)?,
        camera: fields::camera(settings, input)?,
        time: fields::time(settings, input)?,
        widening: Widening::new(input, |_| true, &added),
        rules,
    };
    let (camera, names) =
        (tracks.camera, |marks: &[Mark]| format!("{:?}", Vec::from_iter(marks.iter().map(|it| &it.name))));
    let settings = vec![("lines", names(&tracks.rules.lines)), ("zones", names(&tracks.rules.zones))];
    let mut definition = tracks.widening.clone().define(BATCH_RECORDS, move || tracks.clone());
    definition.layout = StateLayout { settings, ..StateLayout::keyed(input, &[camera]) };
    (definition.key, definition.needs_order) = (Some(vec![camera]), true);
    Ok(definition)
}

impl Operator for Tracks {
    type State = Scene;

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, Scene>) {
        let cameras = Keys::of_fields(&batch.columns, &[self.camera], batch.len());
        let (mut rows, mut values) = (Vec::new(), Vec::new());
        for row in 0..batch.len() {
            match fields::time_at(batch, self.time, row) {
                Ok(time) => {
                    context.state.entry(cameras.get(row)).see(
                        &self.rules,
                        time,
                        self.boxes.get(batch, row),
                        &mut values,
                    );
                    rows.push(row as u32);
                }
                Err(reason) => context.output.reject(batch, row, reason),
            }
        }
        context.output.emit(self.widening.apply(batch, rows, &values));
    }
}
