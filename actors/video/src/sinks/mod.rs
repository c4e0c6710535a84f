//! The sinks that fill a folder with images or clips. What is written again replaces its file.

mod avi;
pub(crate) mod clips;
mod drawing;
pub(crate) mod images;
pub(crate) mod snapshots;

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::task::{Context, Poll};

use garua_plan::form::{Key, Kind, required};
use garua_plan::{PlanError, Settings};
use garua_record::time::{SECOND, format_rfc3339};
use garua_record::{Batch, Schema};
use garua_stage::{Facts, Host, Sink, SinkDefinition, StageError};

const KEYS: &[Key] =
    &[required("path", Kind::Path, "\"pictures\"", "The folder to fill."), crate::fields::FRAME];

const JPEG_QUALITY: u8 = 85;
/// In 2001. A recording's times are from 1970 on.
const EARLIEST_CLOCK_TIME: i64 = 1_000_000_000 * SECOND;

/// It begins as a clone of the one that its stage was defined with.
trait Writer: Clone + Send + Sync + 'static {
    fn write(&mut self, folder: &Path, name: FrameName, batch: &Batch, row: usize) -> Result<(), Trouble>;

    /// At the end of each batch.
    fn flush(&mut self, _folder: &Path) -> Result<(), Trouble> {
        Ok(())
    }
}

enum Trouble {
    Record(String),
    Disk(io::Error),
}

/// Which frame a record is of.
#[derive(Clone, PartialEq, Eq)]
struct FrameName {
    source: Arc<str>,
    /// From 1.
    number: i64,
    /// A live camera's numbers begin anew, so its files go by this.
    clock_time: Option<i64>,
}

struct FolderSink<W> {
    folder: PathBuf,
    /// The position of `ts`.
    time: Option<usize>,
    writer: W,
}

impl From<String> for Trouble {
    fn from(reason: String) -> Self {
        Self::Record(reason)
    }
}

impl From<io::Error> for Trouble {
    fn from(error: io::Error) -> Self {
        Self::Disk(error)
    }
}

impl FrameName {
    fn of(batch: &Batch, row: usize, time: Option<usize>) -> Result<Self, String> {
        let origin = batch.origin.as_ref().ok_or("it is not the frame of a camera")?;
        let clock_time = time
            .and_then(|at| crate::fields::time_at(batch, at, row).ok())
            .filter(|it| *it >= EARLIEST_CLOCK_TIME);
        Ok(Self { source: origin.partition.clone(), number: origin.lines[row], clock_time })
    }

    fn file(&self, folder: &Path, extension: &str) -> PathBuf {
        let stamp = |time: i64| {
            let second = format_rfc3339(time / SECOND * SECOND).replace(['-', ':', 'Z'], "");
            format!("{second}.{:06}Z", time % SECOND)
        };
        let which = self.clock_time.map_or_else(|| format!("{:09}", self.number), stamp);
        folder.join(format!("{}-{which}.{extension}", self.source.replace('/', "_")))
    }

    fn save(&self, folder: &Path, extension: &str, bytes: &[u8]) -> io::Result<()> {
        self.create(folder, extension, bytes).map(drop)
    }

    /// No reader sees less than `bytes`, and a link in the file's place is replaced, not followed.
    fn create(&self, folder: &Path, extension: &str, bytes: &[u8]) -> io::Result<fs::File> {
        let mut file =
            tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
        file.write_all(bytes)?;
        Ok(file.persist(self.file(folder, extension))?)
    }
}

fn read_path(settings: &Settings) -> Result<String, PlanError> {
    settings.require("path", "\"pictures\"")
}

fn inspect(settings: &Settings, host: &Host) -> Result<Facts, PlanError> {
    let folder = host.resolve(read_path(settings)?).map_err(|cause| settings.error_at("path", cause))?;
    if folder.exists() && !folder.is_dir() {
        return Err(settings
            .error_at("path", format!("{} is not a folder", folder.display()))
            .with_fix("name one"));
    }
    Ok(Facts::default())
}

fn define(
    settings: &Settings,
    input: &Schema,
    single: Option<&'static str>,
    writer: impl Writer,
) -> Result<SinkDefinition, PlanError> {
    let (path, time) = (read_path(settings)?, input.index_of("ts"));
    Ok(SinkDefinition {
        commits: false,
        is_remote: false,
        single,
        tied: None,
        endpoint: None,
        header: Vec::new(),
        adapt: None,
        open: Box::new(move |opening| {
            let sink = FolderSink {
                folder: opening.host.resolve(&path).map_err(StageError)?,
                time,
                writer: writer.clone(),
            };
            fs::create_dir_all(&sink.folder).map_err(|error| sink.failure(&error))?;
            Ok(Box::new(sink))
        }),
    })
}

impl<W> FolderSink<W> {
    fn failure(&self, error: &io::Error) -> StageError {
        StageError(format!("cannot write to the folder {}: {error}", self.folder.display()))
    }
}

impl<W: Writer> Sink for FolderSink<W> {
    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<Result<(), StageError>> {
        Poll::Ready(Ok(()))
    }

    fn write(&mut self, batch: &Batch) -> Result<Vec<(usize, String)>, StageError> {
        let mut unwritten = Vec::new();
        for row in 0..batch.len() {
            let name = FrameName::of(batch, row, self.time).map_err(Trouble::Record);
            let written = name.and_then(|name| self.writer.write(&self.folder, name, batch, row));
            let flushed = if row + 1 == batch.len() { self.writer.flush(&self.folder) } else { Ok(()) };
            match written.and(flushed) {
                Ok(()) => {}
                Err(Trouble::Record(reason)) => unwritten.push((row, reason)),
                Err(Trouble::Disk(error)) => return Err(self.failure(&error)),
            }
        }
        Ok(unwritten)
    }
}
