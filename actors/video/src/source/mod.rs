//! The `video` source: one camera's recording, a record a frame.

mod stills;
mod y4m;

use std::path::Path;
use std::sync::Arc;
use std::task::{Context, Poll};

use garua_plan::{PlanError, Settings};
use garua_record::encoding::{decode, encode};
use garua_record::time::SECOND;
use garua_record::{Column, Field, FieldType, Image, Origin, Reject, Schema, Value};
use garua_stage::{
    Define, Facts, Host, ReadRequest, Records, Source, SourceDefinition, SourceEvent, SourceSetup,
    StageError, StageType,
};

use self::stills::Stills;
use self::y4m::Y4m;

pub(crate) const TYPE: StageType = StageType {
    name: "video",
    keys: &["path", "fps"],
    define: Define::Source(define),
    inspect: Some(inspect),
};

const FIELDS: [(&str, FieldType); 4] = [
    ("camera", FieldType::Text),
    ("n", FieldType::Int),
    ("ts", FieldType::Timestamp),
    ("frame", FieldType::Image),
];
const DEFAULT_FPS: f64 = 25.0;
const FPS: std::ops::RangeInclusive<f64> = 0.0001..=10_000.0;

/// Frames that can be read from any *cursor* on. The first is 0.
trait Recording: Send {
    /// The frame at the cursor, or why it is unreadable; `None` at the end. It moves the cursor on.
    fn read(&mut self, cursor: &mut u64) -> Result<Option<Result<Image, String>>, StageError>;

    /// The cursor at the end.
    fn length(&self) -> u64;

    fn fps(&self) -> Option<f64> {
        None
    }
}

struct VideoSource {
    camera: Arc<str>,
    recording: Box<dyn Recording>,
    fps: f64,
    frames: i64,
    cursor: u64,
}

fn inspect(settings: &Settings, host: &Host) -> Result<Facts, PlanError> {
    let mut files = garua_connectors::list_files(settings, host)?;
    // A folder of frames often has notes too.
    if files.len() > 1 {
        files.retain(|file| stills::is_still(Path::new(file)));
    }
    open(&files, host).map_err(|StageError(cause)| settings.error_at("path", cause))?;
    Ok(Facts { files, ..Facts::default() })
}

fn open(files: &[String], host: &Host) -> Result<Box<dyn Recording>, StageError> {
    let paths: Vec<_> =
        files.iter().map(|file| host.resolve(file)).collect::<Result<_, _>>().map_err(StageError)?;
    match &paths[..] {
        [] => Err(StageError("it names no JPEG or PNG file".to_owned())),
        [only] if !stills::is_still(only) => Ok(Box::new(Y4m::open(only)?)),
        _ => Ok(Box::new(Stills(paths))),
    }
}

fn define(setup: &SourceSetup<'_>) -> Result<SourceDefinition, PlanError> {
    let path: String = setup.settings.require("path", "\"frames\"")?;
    let fps: Option<f64> = setup.settings.get("fps")?;
    if let Some(fps) = fps.filter(|fps| !FPS.contains(fps)) {
        let cause = format!("{fps:?} is not from {} to {} frames a second", FPS.start(), FPS.end());
        return Err(setup.settings.error_at("fps", cause));
    }
    let (camera, files) = (Arc::<str>::from(setup.name), setup.facts.files.clone());
    Ok(SourceDefinition {
        schema: Schema::new(FIELDS.map(|(name, kind)| Field::new(name, kind))),
        replayable: true,
        repeats: true,
        single: Some("it reads one camera"),
        tied: None,
        origin: format!("video {path:?}"),
        endpoint: None,
        adapt: None,
        open: Box::new(move |opening| {
            let recording = open(&files, opening.host)?;
            let (frames, cursor) = opening.position.map(decode).transpose()?.unwrap_or_default();
            let fps = fps.or(recording.fps().filter(|fps| FPS.contains(fps))).unwrap_or(DEFAULT_FPS);
            Ok(Box::new(VideoSource { camera: camera.clone(), recording, fps, frames, cursor }))
        }),
    })
}

impl VideoSource {
    fn read(&mut self) -> Result<SourceEvent, StageError> {
        let Some(frame) = self.recording.read(&mut self.cursor)? else { return Ok(SourceEvent::Ended) };
        let micros = (self.frames as f64 * SECOND as f64 / self.fps).round() as i64;
        let micros = micros.min(*garua_record::time::RANGE.end());
        let values = frame.as_ref().ok().map(|image| {
            [
                Value::Text(&self.camera),
                Value::Int(self.frames),
                Value::Timestamp(micros),
                Value::Image(image),
            ]
        });
        let columns = FIELDS
            .iter()
            .enumerate()
            .map(|(at, (_, kind))| Column::from_values(*kind, values.map(|it| it[at])));
        let (columns, line) = (columns.collect(), self.frames.saturating_add(1));
        let (lines, rejects) = match frame {
            Ok(_) => (vec![line], Vec::new()),
            Err(reason) => (Vec::new(), vec![Reject::new(&[], Origin::describe(&self.camera, line), reason)]),
        };
        self.frames = line;
        Ok(SourceEvent::Records(Records {
            partition: 0,
            partition_name: self.camera.clone(),
            columns,
            lines,
            rejects,
        }))
    }
}

impl Source for VideoSource {
    fn poll_read(&mut self, _: &mut Context<'_>, _: &ReadRequest) -> Poll<Result<SourceEvent, StageError>> {
        Poll::Ready(self.read())
    }

    fn position(&self) -> Vec<u8> {
        encode(&(self.frames, self.cursor))
    }

    fn progress(&self) -> Option<(u64, u64)> {
        Some((self.cursor, self.recording.length()))
    }
}
