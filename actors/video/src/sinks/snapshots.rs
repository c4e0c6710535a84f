//! The `snapshots` sink: now and then a JPEG of a frame, with its records' boxes drawn in.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use garua_plan::form::{Kind, optional};
use garua_plan::{Micros, PlanError, Settings};
use garua_record::time::SECOND;
use garua_record::{Batch, Image, Schema, Value};
use garua_stage::{Define, SinkDefinition, StageType};

use super::drawing::Drawing;
use super::{FrameName, JPEG_QUALITY, Trouble, Writer};
use crate::fields::{self, BoxFields, ImageField};
use crate::jpeg;

pub(crate) const TYPE: StageType = StageType {
    name: "snapshots",
    summary: "Writes JPEGs of frames, with their boxes and tracks drawn in.",
    keys: &[
        super::KEYS,
        &[optional("every", Kind::Duration, "\"10s\"", "The least time between a camera's snapshots.")
            .by_default("\"1s\"")],
    ],
    define: Define::Sink(define),
    inspect: Some(super::inspect),
};

#[derive(Clone)]
struct Snapshots {
    field: ImageField,
    time: usize,
    boxes: Option<BoxFields>,
    track: Option<usize>,
    every: i64,
    /// By camera. More of a frame's boxes may come with the next batch.
    latest: BTreeMap<Arc<str>, Snapshot>,
}

#[derive(Clone)]
struct Snapshot {
    name: FrameName,
    time: i64,
    drawing: Drawing,
    is_saved: bool,
}

fn define(settings: &Settings, input: &Schema) -> Result<SinkDefinition, PlanError> {
    let snapshots = Snapshots {
        field: ImageField::read(settings, input, "frame")?,
        time: fields::time(settings, input)?,
        boxes: BoxFields::read(settings, input).ok(),
        track: input.index_of("track"),
        every: settings.get("every")?.unwrap_or(Micros(SECOND)).0,
        latest: BTreeMap::new(),
    };
    super::define(settings, input, Some("it gathers each frame's boxes"), snapshots)
}

impl Writer for Snapshots {
    fn write(&mut self, folder: &Path, name: FrameName, batch: &Batch, row: usize) -> Result<(), Trouble> {
        let area = self.boxes.map(|boxes| boxes.get(batch, row));
        if area == Some(None) {
            return Ok(());
        }
        let time = fields::time_at(batch, self.time, row)?;
        let is_due =
            |last: &Snapshot| last.name != name && time.abs_diff(last.time) >= self.every.unsigned_abs();
        if self.latest.get(&name.source).is_none_or(is_due) {
            self.flush(folder)?;
            let drawing = Drawing::on(&self.field.raster(batch, row)?);
            self.latest
                .insert(name.source.clone(), Snapshot { name: name.clone(), time, drawing, is_saved: false });
        }
        if let Some((snapshot, area)) =
            self.latest.get_mut(&name.source).filter(|it| it.name == name).zip(area.flatten())
        {
            let track = self.track.map(|position| batch.columns[position].value(row));
            snapshot
                .drawing
                .outline(area, if let Some(Value::Int(number)) = track { Some(number) } else { None });
            snapshot.is_saved = false;
        }
        Ok(())
    }

    fn flush(&mut self, folder: &Path) -> Result<(), Trouble> {
        for snapshot in self.latest.values_mut().filter(|snapshot| !snapshot.is_saved) {
            snapshot.is_saved = true;
            let bytes = jpeg::bytes_of(&Image::Raster(snapshot.drawing.raster()?), JPEG_QUALITY)?;
            snapshot.name.save(folder, "jpg", &bytes)?;
        }
        Ok(())
    }
}
