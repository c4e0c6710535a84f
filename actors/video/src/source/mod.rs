//! The `video` source: one camera or recording, a record a frame.

mod address;
mod camera;
mod compressed;
mod ffmpeg;
mod mjpeg;
mod stills;
mod thinning;
mod timing;
mod y4m;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use garua_plan::form::{Kind, alternative, optional};
use garua_plan::{PlanError, Settings};
use garua_record::encoding::{decode, encode};
use garua_record::time::SECOND;
use garua_record::{Column, Field, FieldType, Image, Origin, Reject, Schema, Value};
use garua_stage::{
    Define, Facts, Host, ReadRequest, Records, Source, SourceDefinition, SourceEvent, SourceSetup,
    StageError, StageType,
};

use self::address::Address;
use self::camera::Camera;
use self::compressed::Compressed;
pub use self::ffmpeg::ffmpeg_version;
use self::mjpeg::Mjpeg;
use self::stills::Stills;
use self::y4m::Y4m;
use crate::jpeg::{self, Compression};

pub(crate) const TYPE: StageType = StageType {
    name: "video",
    summary: "Reads the frames of a camera or a recording.",
    keys: &[&[
        alternative(
            "path",
            Kind::Path,
            "\"door.mjpeg\"",
            "A video file, a folder of images, or a device such as /dev/video0.",
        ),
        alternative(
            "url",
            Kind::Text,
            "\"rtsp://viewer@192.0.2.10/main\"",
            "A network camera: rtsp, rtsps, http or https.",
        ),
        optional(
            "fps",
            Kind::Number,
            "10",
            "For a recording, what ts goes by; for a camera, the most frames a second.",
        ),
        optional("loop", Kind::Bool, "true", "Whether a recording starts again at its end.")
            .by_default("false")
            .only_with("path", &[]),
        crate::jpeg::COMPRESS,
        optional(
            "password",
            Kind::Secret,
            "{ file = \"door.password\" }",
            "The password of the user in the url.",
        )
        .only_with("url", &[]),
        optional("timeout", Kind::Duration, "\"30s\"", "How long a camera may send no frame.")
            .by_default("\"10s\"")
            .only_with("url", &[]),
    ]],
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
const SNIFFED_BYTES: u64 = 1 << 20;
/// The cursor of a recording that cannot be read on.
const GIVEN_UP: u64 = u64::MAX;
/// Of one JPEG or PNG.
const MAX_FILE_BYTES: u64 = 64 << 20;

/// A frame, or why it is unreadable; `None` at the end.
type Next = Poll<Result<Option<Result<Image, String>>, StageError>>;

/// Frames that can be read from any *cursor* on. The first is 0.
trait Frames: Send {
    /// It moves the cursor on.
    fn poll_read(&mut self, task: &mut Context<'_>, cursor: &mut u64) -> Next;

    /// The cursor at the end, if there is one.
    fn length(&self) -> Option<u64>;

    fn fps(&self) -> Option<f64> {
        None
    }

    /// Of the last frame, if it has one of its own.
    fn time(&self) -> Option<i64> {
        None
    }

    /// How many frames a camera has left out since this was last asked.
    fn take_missed(&mut self) -> u64 {
        0
    }

    fn status(&self) -> Option<String> {
        None
    }
}

struct VideoSource {
    camera: Arc<str>,
    frames: Box<dyn Frames>,
    fps: Option<f64>,
    loops: bool,
    /// No frame was readable since it began again.
    is_barren: bool,
    compression: Compression,
    number: i64,
    cursor: u64,
    missed: u64,
}

fn inspect(settings: &Settings, host: &Host) -> Result<Facts, PlanError> {
    if let Some(address) = Address::read(settings)? {
        ffmpeg_version().map_err(|cause| settings.error(cause))?;
        address.resolve(host).map_err(|cause| settings.error(cause))?;
        return Ok(Facts::default());
    }
    let mut files = garua_connectors::list_files(settings, host)?;
    // A folder of frames often has notes too.
    if files.len() > 1 {
        files.retain(|file| stills::is_still(Path::new(file)));
    }
    open(&files, host, Compressed::try_out).map_err(|StageError(cause)| settings.error_at("path", cause))?;
    Ok(Facts { files, ..Facts::default() })
}

fn open(
    files: &[String],
    host: &Host,
    compressed: fn(&Path) -> io::Result<Compressed>,
) -> Result<Box<dyn Frames>, StageError> {
    let paths: Vec<PathBuf> =
        files.iter().map(|file| host.resolve(file)).collect::<Result<_, _>>().map_err(StageError)?;
    let by_content = |path: &Path| -> io::Result<Box<dyn Frames>> {
        let mut start = Vec::new();
        File::open(path)?.take(SNIFFED_BYTES).read_to_end(&mut start)?;
        // A camera's web server sends headers first, and what was saved of that may begin within a frame.
        let is_named = path
            .extension()
            .is_some_and(|it| ["mjpeg", "mjpg"].iter().any(|known| it.eq_ignore_ascii_case(known)));
        let is_announced =
            is_named || [&b"--"[..], b"HTTP/"].iter().any(|it| start.trim_ascii_start().starts_with(it));
        let first_jpeg =
            start.windows(3).position(|bytes| bytes.starts_with(&jpeg::START) && bytes[2] == 0xff);
        Ok(match first_jpeg {
            _ if start.is_empty() => return Err(io::Error::other("it is empty")),
            _ if start.starts_with(y4m::MAGIC.as_bytes()) => Box::new(Y4m::open(path)?),
            Some(at) if at == 0 || is_announced => Box::new(Mjpeg::open(path)?),
            _ => Box::new(compressed(path)?),
        })
    };
    match &paths[..] {
        [] => Err(StageError("it names neither JPEG or PNG files nor just one video".to_owned())),
        [only] if !stills::is_still(only) => by_content(only).map_err(|error| failure(only, &error)),
        _ => Ok(Box::new(Stills(paths))),
    }
}

fn failure(path: &Path, error: &io::Error) -> StageError {
    StageError(format!("cannot read {}: {error}", path.display()))
}

fn define(setup: &SourceSetup<'_>) -> Result<SourceDefinition, PlanError> {
    let (address, compression) = (Address::read(setup.settings)?, Compression::read(setup.settings)?);
    let fps: Option<f64> = setup.settings.get("fps")?;
    if let Some(fps) = fps.filter(|fps| !FPS.contains(fps)) {
        let cause = format!("{fps:?} is not from {} to {} frames a second", FPS.start(), FPS.end());
        return Err(setup.settings.error_at("fps", cause));
    }
    let loops = setup.settings.get("loop")?.unwrap_or(false);
    let (camera, files) = (Arc::<str>::from(setup.name), setup.facts.files.clone());
    Ok(SourceDefinition {
        schema: Schema::new(FIELDS.map(|(name, kind)| Field::new(name, kind))),
        replayable: address.is_none(),
        is_fleeting: address.is_some(),
        rereads: false,
        acknowledges: false,
        caveat: None,
        repeats: address.is_none(),
        single: Some("it reads one camera"),
        tied: address.as_ref().filter(|it| it.is_device()).map(|_| "its camera is plugged into its node"),
        origin: match address {
            Some(_) => "video camera".to_owned(),
            None => format!("video {:?}", setup.settings.require::<String>("path", "\"frames\"")?),
        },
        endpoint: None,
        adapt: None,
        open: Box::new(move |opening| {
            let frames = match &address {
                Some(address) => Box::new(Camera::new(&camera, address, opening.host, fps)),
                None => open(&files, opening.host, |path| Ok(Compressed::new(path)))?,
            };
            let (number, cursor) = opening.position.map(decode).transpose()?.unwrap_or_default();
            Ok(Box::new(VideoSource {
                camera: camera.clone(),
                frames,
                fps,
                loops,
                is_barren: false,
                compression,
                number,
                cursor,
                missed: 0,
            }))
        }),
    })
}

impl VideoSource {
    fn record(&mut self, frame: Result<Image, String>) -> Records {
        let fps = self.fps.or(self.frames.fps().filter(|fps| FPS.contains(fps))).unwrap_or(DEFAULT_FPS);
        let own_time = self
            .frames
            .time()
            .filter(|_| self.frames.length().is_none() || self.fps.is_none() && !self.loops);
        let time = own_time.unwrap_or((self.number as f64 * SECOND as f64 / fps).round() as i64);
        let (time, missed) = (time.clamp(0, *garua_record::time::RANGE.end()), self.frames.take_missed());
        let number = self.number.saturating_add_unsigned(missed);
        (self.number, self.missed) = (number.saturating_add(1), self.missed + missed);

        let frame = frame.and_then(|image| self.compression.apply(image));
        self.is_barren &= frame.is_err();
        let values = (frame.as_ref().ok()).map(|image| {
            [Value::Text(&self.camera), Value::Int(number), Value::Timestamp(time), Value::Image(image)]
        });
        let columns = FIELDS
            .iter()
            .enumerate()
            .map(|(at, (_, kind))| Column::from_values(*kind, values.map(|it| it[at])));
        let columns = columns.collect();
        let (lines, rejects) = match frame {
            Ok(_) => (vec![self.number], Vec::new()),
            Err(reason) => {
                (Vec::new(), vec![Reject::new(&[], Origin::describe(&self.camera, self.number), reason)])
            }
        };
        Records { partition: 0, partition_name: self.camera.clone(), columns, lines, rejects }
    }
}

impl Source for VideoSource {
    fn poll_read(
        &mut self,
        task: &mut Context<'_>,
        _: &ReadRequest,
    ) -> Poll<Result<SourceEvent, StageError>> {
        if self.cursor == GIVEN_UP {
            return Poll::Ready(Ok(SourceEvent::Ended));
        }
        let mut next = ready!(self.frames.poll_read(task, &mut self.cursor));
        if matches!(next, Ok(None)) && self.loops && !std::mem::replace(&mut self.is_barren, true) {
            self.cursor = 0;
            next = ready!(self.frames.poll_read(task, &mut self.cursor));
        }
        // To fail would stop the plan's other cameras too.
        let frame = next.unwrap_or_else(|StageError(cause)| {
            self.cursor = GIVEN_UP;
            Some(Err(format!("the recording ends here: {cause}")))
        });
        Poll::Ready(Ok(frame.map_or(SourceEvent::Ended, |frame| SourceEvent::Records(self.record(frame)))))
    }

    fn position(&self) -> Vec<u8> {
        encode(&(self.number, self.cursor))
    }

    fn take_missed(&mut self) -> u64 {
        std::mem::take(&mut self.missed)
    }

    fn progress(&self) -> Option<(u64, u64)> {
        Some((self.cursor, self.frames.length().filter(|_| !self.loops)?))
    }

    fn status(&self) -> Option<String> {
        self.frames.status()
    }
}
