//! The `clips` sink: a short video around each record for which an expression is true.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use garua_expr::{Expr, Failures};
use garua_plan::form::{Kind, optional, required};
use garua_plan::{PlanError, Settings};
use garua_record::time::SECOND;
use garua_record::{Batch, FieldType, ImageShape, Schema, Value};
use garua_stage::{Define, SinkDefinition, StageType};

use super::avi::Avi;
use super::{FrameName, JPEG_QUALITY, Trouble, Writer};
use crate::fields::{self, ImageField};
use crate::jpeg;

pub(crate) const TYPE: StageType = StageType {
    name: "clips",
    summary: "Writes a video clip around each event.",
    keys: &[
        super::KEYS,
        &[
            required("when", Kind::Condition, "\"n > 0\"", "The records that are events."),
            optional(
                "before",
                Kind::Duration,
                "\"5s\"",
                "How long before an event its clip begins, up to a minute.",
            )
            .by_default("\"2s\""),
            optional("after", Kind::Duration, "\"10s\"", "How long after it the clip ends, up to a minute.")
                .by_default("\"3s\""),
        ],
    ],
    define: Define::Sink(define),
    inspect: Some(super::inspect),
};

const LONGEST_MARGIN: i64 = 60 * SECOND;
/// What a camera's frames may take while they wait for an event.
const MAX_WAITING_BYTES: usize = 64 << 20;
/// A longer clip goes on in another file.
const MAX_FRAMES: u32 = 2000;
const MAX_CLIP_BYTES: u32 = 256 << 20;

struct Clips {
    field: ImageField,
    time: usize,
    when: Expr,
    before: i64,
    after: i64,
    reels: BTreeMap<Arc<str>, Reel>,
}

/// One camera's.
#[derive(Default)]
struct Reel {
    last_frame: Option<i64>,
    /// Those that no clip has.
    waiting: VecDeque<Frame>,
    waiting_bytes: usize,
    event_at: Option<i64>,
    clip: Option<Avi>,
}

struct Frame {
    name: FrameName,
    time: i64,
    shape: ImageShape,
    jpeg: Bytes,
}

fn define(settings: &Settings, input: &Schema) -> Result<SinkDefinition, PlanError> {
    let margin = |key| settings.duration_within(key, 0..=LONGEST_MARGIN);
    let when = settings.require("when", "\"blobs > 0\"")?;
    let clips = Clips {
        field: ImageField::read(settings, input, "frame")?,
        time: fields::time(settings, input)?,
        when: garua_stage::fields::expression_of(FieldType::Bool, &when, input)?,
        before: margin("before")?.map_or(2 * SECOND, |time| time.0),
        after: margin("after")?.map_or(3 * SECOND, |time| time.0),
        reels: BTreeMap::new(),
    };
    super::define(settings, input, Some("it needs all of a camera's frames"), clips)
}

impl Clone for Clips {
    fn clone(&self) -> Self {
        Self { field: self.field.clone(), when: self.when.clone(), reels: BTreeMap::new(), ..*self }
    }
}

impl Writer for Clips {
    fn write(&mut self, folder: &Path, name: FrameName, batch: &Batch, row: usize) -> Result<(), Trouble> {
        let time = fields::time_at(batch, self.time, row)?;
        let reel = self.reels.entry(name.source.clone()).or_default();
        // Each of a frame's blobs brings it.
        if reel.last_frame.replace(name.number) != Some(name.number) {
            let image = self.field.get(batch, row)?;
            let jpeg = jpeg::bytes_of(image, JPEG_QUALITY)?;
            reel.keep(Frame { name, time, shape: image.shape(), jpeg }, self.before);
        }
        let mut failures = Failures::default();
        if self.when.evaluate(&batch.slice(row, 1).columns, 1, &mut failures).value(0) == Value::Bool(true) {
            reel.event_at = Some(time);
        }
        // The clip stays open for as long as the next event could join it without a gap.
        match reel.event_at.map(|at| time - at) {
            Some(since) if (0..=self.after).contains(&since) => {
                reel.record(folder, self.before + self.after)?
            }
            Some(since) if (0..=self.after + self.before).contains(&since) => {}
            _ => reel.clip = None,
        }
        failures.iter().next().map_or(Ok(()), |(_, reason)| Err(reason.to_owned().into()))
    }
}

impl Reel {
    fn keep(&mut self, frame: Frame, before: i64) {
        let wanted = frame.time - before..=frame.time;
        while let Some(old) = self
            .waiting
            .pop_front_if(|old| !wanted.contains(&old.time) || self.waiting_bytes > MAX_WAITING_BYTES)
        {
            self.waiting_bytes -= old.jpeg.len();
        }
        self.waiting_bytes += frame.jpeg.len();
        self.waiting.push_back(frame);
    }

    fn record(&mut self, folder: &Path, longest_gap: i64) -> io::Result<()> {
        self.waiting_bytes = 0;
        for Frame { name, time, shape, jpeg } in self.waiting.drain(..) {
            let fits = |clip: &Avi| {
                (clip.shape == shape && clip.frames < MAX_FRAMES && clip.bytes < MAX_CLIP_BYTES)
                    && (0..=longest_gap.max(SECOND)).contains(&(time - clip.times[1]))
            };
            match &mut self.clip {
                Some(clip) if fits(clip) => clip,
                other => other.insert(Avi::new(name.create(folder, "avi", &[])?, shape, time)),
            }
            .add(&jpeg, time)?;
        }
        Ok(())
    }
}
