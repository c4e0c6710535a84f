//! The fields that video stages take.

use garua_plan::form::{Key, Kind, optional};
use garua_plan::{PlanError, Settings};
use garua_record::{Batch, FieldType, Image, Raster, Schema, Value};
use garua_stage::fields;

pub(crate) const FRAME: Key =
    optional("field", Kind::Field, "\"frame\"", "The image that it takes.").by_default("\"frame\"");

pub(crate) const MASK: Key =
    optional("field", Kind::Field, "\"mask\"", "The grey image that it takes.").by_default("\"mask\"");

pub(crate) const BOX: [&str; 4] = ["x", "y", "width", "height"];
/// A box beyond this is no box of an image.
const FARTHEST: i64 = 1 << 24;

/// What the `field` key names.
#[derive(Clone)]
pub(crate) struct ImageField {
    pub(crate) name: String,
    pub(crate) position: usize,
}

/// In pixels, from the top left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Area {
    pub(crate) x: i64,
    pub(crate) y: i64,
    pub(crate) width: i64,
    pub(crate) height: i64,
}

#[derive(Clone, Copy)]
pub(crate) struct BoxFields([usize; 4]);

/// The position of a field that stages of the type `giver` give.
pub(crate) fn require(
    settings: &Settings,
    input: &Schema,
    (name, kind): (&str, FieldType),
    giver: &str,
) -> Result<usize, PlanError> {
    input.index_of(name).filter(|at| input.fields()[*at].kind == kind).ok_or_else(|| {
        (settings.error(format!("its input has no field `{name}` of type {kind}")))
            .with_fix(format!("put it after a `{giver}` stage, and keep that field"))
    })
}

pub(crate) fn camera(settings: &Settings, input: &Schema) -> Result<usize, PlanError> {
    require(settings, input, ("camera", FieldType::Text), "video")
}

pub(crate) fn time(settings: &Settings, input: &Schema) -> Result<usize, PlanError> {
    require(settings, input, ("ts", FieldType::Timestamp), "video")
}

pub(crate) fn time_at(batch: &Batch, position: usize, row: usize) -> Result<i64, String> {
    match batch.columns[position].value(row) {
        Value::Timestamp(time) => Ok(time),
        _ => Err("its `ts` is null".to_owned()),
    }
}

impl ImageField {
    pub(crate) fn read(settings: &Settings, input: &Schema, default: &str) -> Result<Self, PlanError> {
        let name = settings.get("field")?.unwrap_or_else(|| default.to_owned());
        let position = match settings.setting("field") {
            Some(setting) => Some(fields::find(&name, input, &setting)?),
            None => input.index_of(&name),
        };
        let fix = match input.index_of("blob") {
            Some(_) => format!("add `keep = [\"{name}\"]` to the `blobs` stage"),
            None => "set `field` to an image, such as the `frame` of a `video` source".to_owned(),
        };
        match position.filter(|at| input.fields()[*at].kind == FieldType::Image) {
            Some(position) => Ok(Self { name, position }),
            None => Err(settings.error_at("field", format!("its input has no image `{name}`")).with_fix(fix)),
        }
    }

    pub(crate) fn get<'a>(&self, batch: &'a Batch, row: usize) -> Result<&'a Image, String> {
        match batch.columns[self.position].value(row) {
            Value::Image(image) => Ok(image),
            _ => Err(format!("the image `{}` is null", self.name)),
        }
    }

    pub(crate) fn raster(&self, batch: &Batch, row: usize) -> Result<Raster, String> {
        crate::raster(self.get(batch, row)?)
    }

    pub(crate) fn mask<'a>(&self, batch: &'a Batch, row: usize) -> Result<&'a Image, String> {
        match self.get(batch, row)? {
            image if image.shape().has_colour => {
                Err(format!("`{}` is a {}, and a mask must be grey", self.name, image.shape()))
            }
            image => Ok(image),
        }
    }
}

impl BoxFields {
    pub(crate) fn read(settings: &Settings, input: &Schema) -> Result<Self, PlanError> {
        let [x, y, width, height] = BOX.map(|name| require(settings, input, (name, FieldType::Int), "blobs"));
        Ok(Self([x?, y?, width?, height?]))
    }

    pub(crate) fn find(input: &Schema) -> Option<Self> {
        let [x, y, width, height] = BOX.map(|name| input.index_of(name));
        Some(Self([x?, y?, width?, height?]))
    }

    /// `None` if the record has no box.
    pub(crate) fn get(self, batch: &Batch, row: usize) -> Option<Area> {
        let [x, y, width, height] = self.0.map(|position| match batch.columns[position].value(row) {
            Value::Int(number) => Some(number.clamp(-FARTHEST, FARTHEST)),
            _ => None,
        });
        Some(Area { x: x?, y: y?, width: width?, height: height? }).filter(|it| it.width > 0 && it.height > 0)
    }
}
