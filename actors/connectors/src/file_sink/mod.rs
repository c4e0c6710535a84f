//! The `file` sink.

mod resume;
mod rolling;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::UNIX_EPOCH;

use garua_plan::form::{Key, Kind, optional, required};
use garua_plan::{PlanError, Settings};
use garua_record::encoding::{decode, encode};
use garua_record::suggest::quote;
use garua_record::{Batch, Schema};
use garua_stage::{
    Define, Facts, Fence, Host, MAY_REPEAT, Resumption, Sink, SinkDefinition, StageError, StageType,
    real_path, running,
};
use rustix::fs::OFlags;

use crate::file_source::{FIX_BACKSLASHES, with_slashes};
use crate::format_keys::ESCAPE_FORMULAS;
use crate::lines::LineEncoder;
use crate::threaded_sink::{ThreadedSink, WriterThread};
use resume::Overlap;
use rolling::{Layout, Roll, RollingSink};

/// How much more of an existing header is read than is expected there, to show how it differs.
const HEADER_EXCESS_BYTES: usize = 256;

const ROLL_KEYS: &[Key] = &[
    optional("every", Kind::Duration, "\"1h\"", "This long after its first record."),
    optional("size", Kind::Size, "\"100MB\"", "At this size before compression."),
    optional("records", Kind::Integer, "100000", "With this many records."),
];

pub(crate) const TYPE: StageType = StageType {
    name: "file",
    summary: "Appends records to a file, or writes a series of files.",
    keys: &[&[
        required("path", Kind::Path, "\"out.jsonl\"", "The file; .gz compresses it."),
        optional(
            "format",
            Kind::Choice,
            "\"csv\"",
            "By default the extension decides, and an unknown one means json.",
        )
        .among(&["json", "csv", "text", "parquet"]),
        ESCAPE_FORMULAS,
        optional(
            "roll",
            Kind::Table,
            "{ every = \"1h\" }",
            "Writes numbered files, and ends each at the first limit that it reaches.",
        )
        .with_keys(ROLL_KEYS),
    ]],
    define: Define::Sink(define),
    inspect: Some(inspect),
};

struct FileSink {
    path: PathBuf,
    file: File,
    encoder: LineEncoder,
    lines: Vec<u8>,
    /// Whether the file is known to have its header, and to end at the end of a line.
    prepared: bool,
    /// Opening the sink has made the file.
    is_new: bool,
    /// The file's name in its folder has been synced.
    is_listed: Arc<AtomicBool>,
    /// Set while it writes exactly once.
    cursor: Option<Cursor>,
    /// How the file differs from what the checkpoint had.
    remark: Option<String>,
}

/// Lines are written at their own offset, unless the file has them. So neither a replay nor a copy of the
/// sink that was given up for dead can show a record twice.
struct Cursor {
    /// Not in append mode, which would ignore the offset.
    file: File,
    offset: u64,
}

fn read_path(settings: &Settings) -> Result<PathBuf, PlanError> {
    let path = with_slashes(&settings.require::<String>("path", "\"out.jsonl\"")?);
    if path.is_empty() || path.ends_with('/') {
        let error = settings.error_at("path", format!("{} names no file", quote(&path)));
        return Err(error.with_fix(format!("write it like \"{path}out.jsonl\"")));
    }
    // In double quotes, TOML reads the `\n` of `out\new.csv` as a line break.
    if path.contains(|sign: char| sign == '\\' || sign.is_control()) {
        let cause = format!("{} has a backslash or a control character", quote(&path));
        return Err(settings.error_at("path", cause).with_fix(FIX_BACKSLASHES));
    }
    Ok(path.into())
}

fn define(settings: &Settings, input: &Schema) -> Result<SinkDefinition, PlanError> {
    let path = read_path(settings)?;
    let (layout, roll) = (Layout::read(settings, input, &path)?, Roll::read(settings)?);
    let format = match layout {
        Layout::Lines { format, is_gzip: false } if !roll.is_set() => format,
        layout => return Ok(define_rolling(path, layout, roll)),
    };
    let new_format = format.clone();
    Ok(SinkDefinition {
        commits: true,
        is_remote: false,
        single: Some("it writes one file"),
        tied: None,
        // It may be a pipe, whose reader would take a close for the end.
        endpoint: Some(format!("file {}", path.display())),
        header: format.encoder().map(|encoder| encoder.header()).unwrap_or_default(),
        adapt: Some(Box::new(move |sink| match running::<ThreadedSink>(sink) {
            Ok(pipe) => pipe.adapt(new_format.encoder()?),
            Err(_) => running::<FileSink>(sink)?.adapt(new_format.encoder()?),
        })),
        open: Box::new(move |opening| {
            open(opening.host.resolve(&path).map_err(StageError)?, format.encoder()?)
        }),
    })
}

fn define_rolling(path: PathBuf, layout: Layout, roll: Roll) -> SinkDefinition {
    SinkDefinition {
        commits: true,
        is_remote: false,
        single: Some("it writes one series of files"),
        tied: None,
        endpoint: None,
        header: Vec::new(),
        adapt: None,
        open: Box::new(move |opening| {
            Ok(Box::new(RollingSink::open(opening.host.resolve(&path).map_err(StageError)?, &layout, roll)?))
        }),
    }
}

fn inspect(settings: &Settings, host: &Host) -> Result<Facts, PlanError> {
    let error = |cause: String| settings.error_at("path", cause);
    let path = host.resolve(read_path(settings)?).map_err(error)?;
    match fs::metadata(&path) {
        Ok(found) if found.is_dir() => {
            return Err(error(format!("{} is a folder", path.display())).with_fix("name a file in it"));
        }
        Ok(found) if !found.is_file() && (settings.has("roll") || Layout::is_packed(settings, &path)) => {
            let cause = format!("{} is a pipe or a device, which takes only plain lines", path.display());
            return Err(error(cause).with_fix("name a regular file"));
        }
        Ok(found) if !found.is_file() => return Ok(Facts::default()),
        Err(cause) if cause.kind() != ErrorKind::NotFound => {
            return Err(error(write_error(&path, &cause).0).with_fix("check the folders on the way to it"));
        }
        _ => {}
    }
    let folder = path.ancestors().skip(1).find_map(|folder| fs::metadata(folder).ok()).map(|found| {
        let birth = found.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        (found.ino(), birth.map_or(0, |birth| birth.as_micros() as u64))
    });
    Ok(Facts { files: vec![path.to_string_lossy().into_owned()], folder, ..Facts::default() })
}

fn open(path: PathBuf, encoder: LineEncoder) -> Result<Box<dyn Sink>, StageError> {
    if fs::metadata(&path).is_ok_and(|found| !found.is_file() && !found.is_dir()) {
        let name = path.display().to_string();
        let thread = WriterThread::spawn(move || real_path::open(&path, OFlags::WRONLY | OFlags::APPEND))?;
        return Ok(Box::new(ThreadedSink::new(name, thread, encoder)));
    }
    let (is_new, file) = (!path.exists(), open_file(&path).map_err(|error| write_error(&path, &error))?);
    let sink = FileSink {
        path,
        file,
        encoder,
        lines: Vec::new(),
        prepared: false,
        is_new,
        is_listed: Arc::default(),
        cursor: None,
        remark: None,
    };
    sink.check_header(&sink.encoder.header())?;
    Ok(Box::new(sink))
}

fn open_file(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), real_path::make_folder)?;
    real_path::open(path, OFlags::RDWR | OFlags::APPEND | OFlags::CREATE)
}

fn write_error(path: &Path, error: &io::Error) -> StageError {
    StageError(format!("cannot write to {}: {error}", path.display()))
}

impl FileSink {
    fn adapt(&mut self, encoder: LineEncoder) -> Result<(), StageError> {
        self.check_header(&encoder.header())?;
        (self.encoder, self.prepared) = (encoder, false);
        Ok(())
    }

    fn check_header(&self, header: &[u8]) -> Result<(), StageError> {
        let Some(expected) = header.strip_suffix(b"\n") else { return Ok(()) };
        let mut head = vec![0; header.len() + HEADER_EXCESS_BYTES];
        let length = self.file.read_at(&mut head, 0).map_err(|error| write_error(&self.path, &error))?;
        let head = head[..length].strip_prefix("\u{feff}".as_bytes()).unwrap_or(&head[..length]);
        if length == 0 || matches!(head.strip_prefix(expected), Some([] | [b'\n', ..] | [b'\r', b'\n', ..])) {
            return Ok(());
        }
        Err(StageError(format!(
            "{} has the header {}, but the records have {}; move the file away, or write to another",
            self.path.display(),
            quote(head.split(|byte| *byte == b'\n').next().unwrap_or_default()),
            quote(expected)
        )))
    }

    /// Goes on in a new file if its own was removed or renamed, as logrotate does. Says whether it was.
    fn follow_path(&mut self) -> io::Result<bool> {
        let own = self.file.metadata()?;
        let is_gone = match fs::metadata(&self.path) {
            Ok(named) => (named.dev(), named.ino()) != (own.dev(), own.ino()),
            Err(error) => error.kind() == ErrorKind::NotFound,
        };
        // A replay first passes over what the old file has.
        if !is_gone || own.nlink() > 0 && self.end()? < own.len() {
            return Ok(false);
        }
        // The next fence settles only the new file.
        self.file.sync_data()?;
        (self.file, self.prepared, self.is_listed) = (open_file(&self.path)?, false, Arc::default());
        if let Some(cursor) = &mut self.cursor {
            let file = real_path::open(&self.path, OFlags::WRONLY)?;
            *cursor = Cursor { offset: file.metadata()?.len(), file };
        }
        tracing::info!("{} was removed or renamed, and is begun anew", self.path.display());
        Ok(true)
    }

    /// What must precede the first record. The file's end is looked at only now, and not when it is opened,
    /// because an instance that is being moved may be writing to it until then.
    fn start_lines(&mut self) -> io::Result<()> {
        self.lines.clear();
        if !self.prepared {
            let mut last = [b'\n'];
            match self.end()?.checked_sub(1) {
                None => self.lines = self.encoder.header(),
                Some(end) => self.file.read_exact_at(&mut last, end)?,
            }
            self.lines.extend((last != [b'\n']).then_some(b'\n'));
            self.prepared = true;
        }
        Ok(())
    }

    /// Where the lines written so far end.
    fn end(&self) -> io::Result<u64> {
        let length = self.file.metadata()?.len();
        Ok(self.cursor.as_ref().map_or(length, |cursor| cursor.offset.min(length)))
    }

    /// Drops those of the lines that the file has.
    fn skip_written(&mut self) -> io::Result<()> {
        let offset = self.end()?;
        let Some(cursor) = &mut self.cursor else { return Ok(()) };
        let present = match resume::overlap(&self.file, offset, &self.lines)? {
            Overlap::Whole => self.lines.len(),
            Overlap::Part(bytes) => bytes,
            Overlap::Differs(bytes) => {
                let (path, at) = (self.path.display(), offset + bytes as u64);
                tracing::warn!(
                    "the guarantee is broken: from byte {at} on, {path} holds what the checkpoint lacks, so records may repeat"
                );
                self.remark = Some(format!("{MAY_REPEAT}: the file had others from byte {at} on"));
                let rest = self.lines.split_off(bytes);
                (self.prepared, self.cursor) = (false, None);
                self.start_lines()?;
                self.lines.extend(rest);
                return Ok(());
            }
        };
        cursor.offset = offset + present as u64;
        self.lines.drain(..present);
        Ok(())
    }

    /// Writes all the lines or none, so that a full disk leaves no half line.
    fn append_lines(&mut self) -> io::Result<()> {
        self.skip_written()?;
        let start = self.end()?;
        let written = match &self.cursor {
            Some(cursor) => cursor.file.write_all_at(&self.lines, start),
            None => self.file.write_all(&self.lines),
        };
        if written.is_err() {
            // If this fails too, the first error is still the one to report.
            let _ = self.file.set_len(start);
        } else if let Some(cursor) = &mut self.cursor {
            cursor.offset += self.lines.len() as u64;
        }
        written
    }
}

impl Sink for FileSink {
    fn poll_flush(&mut self, _task: &mut Context<'_>) -> Poll<Result<(), StageError>> {
        Poll::Ready(Ok(()))
    }

    fn write(&mut self, batch: &Batch) -> Result<Vec<(usize, String)>, StageError> {
        if self.follow_path().map_err(|error| write_error(&self.path, &error))? {
            self.check_header(&self.encoder.header())?;
        }
        self.start_lines().map_err(|error| write_error(&self.path, &error))?;
        let unwritten = self.encoder.encode(batch, &mut self.lines);
        self.append_lines().map_err(|error| write_error(&self.path, &error))?;
        Ok(unwritten)
    }

    fn fence(&mut self) -> Result<Option<Fence>, StageError> {
        let error = |error| write_error(&self.path, &error);
        let (file, path) = (self.file.try_clone().map_err(error)?, self.path.clone());
        let is_listed = self.is_listed.clone();
        let settle = move || {
            let unsynced = path.parent().filter(|_| !is_listed.load(Ordering::Acquire));
            let folder = || unsynced.map_or(Ok(()), |folder| File::open(folder)?.sync_all());
            file.sync_data().and_then(|()| folder()).map_err(|error| write_error(&path, &error))?;
            is_listed.store(true, Ordering::Release);
            Ok(())
        };
        let inode = self.file.metadata().map_err(error)?.ino();
        Ok(Some(Fence { position: encode(&(self.end().map_err(error)?, inode)), settle: Box::new(settle) }))
    }

    fn resume(&mut self, position: &[u8], how: Resumption) -> Result<(), StageError> {
        let (path, error) = (self.path.display(), |error| write_error(&self.path, &error));
        let (fence, inode): (u64, u64) = decode(position)?;
        let found = self.file.metadata().map_err(error)?;
        if how.is_elsewhere && (self.is_new || found.ino() != inode || found.len() < fence) {
            let _ = self.is_new.then(|| fs::remove_file(&self.path));
            return Err(StageError(format!(
                "{path} is not the file that the sink was writing on its own node"
            )));
        }
        if found.len() < fence {
            tracing::warn!(
                "{path} is shorter than it was at the checkpoint; what it has lost is not written again"
            );
            let remark = format!("goes on after byte {fence} of the earlier file");
            let may_repeat = how.replays && how.held_records > 0;
            self.remark = Some(if may_repeat { format!("{MAY_REPEAT}: it {remark}") } else { remark });
        }
        if how.replays {
            let file = real_path::open(&self.path, OFlags::WRONLY).map_err(error)?;
            self.cursor = Some(Cursor { file, offset: fence.min(found.len()) });
        } else if found.len() > fence {
            resume::cut_torn_line(&self.file, fence).map_err(error)?;
        }
        Ok(())
    }

    fn status(&self) -> Option<String> {
        self.remark.clone()
    }

    /// A CSV file has its header even if there was no record.
    fn poll_close(&mut self, _task: &mut Context<'_>) -> Poll<Result<(), StageError>> {
        let finished = self.start_lines().and_then(|()| self.append_lines());
        Poll::Ready(finished.map_err(|error| write_error(&self.path, &error)))
    }
}
