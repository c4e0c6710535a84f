//! An `ffmpeg` child that decodes a file or a camera to Y4M.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::{self, BufReader, ErrorKind, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStderr, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use garua_record::Image;
use garua_record::time::format_duration;
use garua_stage::tied_to_this_thread;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::y4m::Header;

/// How soon a thread that waits for a frame notices that it is to stop.
const GLANCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// A longer line of its log is left out, since cutting it could leave half a password.
const MAX_LINE_BYTES: usize = 4096;
const PIPE_BYTES: usize = 1 << 20;

/// Y4M has no times, so with these each frame's is logged before the frame is written, in microseconds.
pub(super) const TELL_TIMES: [&str; 2] = ["-vf", "settb=AVTB,showinfo=checksum=0"];
const MAX_TOLD_TIMES: usize = 1 << 16;

static VERSION: OnceLock<String> = OnceLock::new();

/// Set once nothing wants the frames any more.
pub(super) type Stop = Arc<AtomicBool>;

pub(super) struct Decoder {
    output: BufReader<Ffmpeg>,
    pub(super) header: Header,
    planes: Vec<u8>,
    /// Of the frame, under [`TELL_TIMES`].
    pub(super) time: Option<i64>,
}

/// What it has said.
#[derive(Default)]
pub(super) struct Log {
    line: Vec<u8>,
    times: VecDeque<Option<i64>>,
    pub(super) errors: u64,
    pub(super) last_error: String,
    pub(super) duration_s: Option<f64>,
}

struct Ffmpeg {
    child: Child,
    frames: ChildStdout,
    words: Option<ChildStderr>,
    log: Log,
    stop: Stop,
    patience: Duration,
}

pub fn ffmpeg_version() -> Result<&'static str, String> {
    if let Some(version) = VERSION.get() {
        return Ok(version);
    }
    let output = Command::new("ffmpeg").arg("-version").stdin(Stdio::null()).output().map_err(unstartable)?;
    match String::from_utf8_lossy(&output.stdout)
        .strip_prefix("ffmpeg version ")
        .and_then(|it| it.split(' ').next())
    {
        Some(version) => Ok(VERSION.get_or_init(|| version.to_owned())),
        None => Err(format!("`ffmpeg -version` does not work ({})", output.status)),
    }
}

fn unstartable(error: io::Error) -> String {
    match error.kind() {
        ErrorKind::NotFound => {
            "cameras and compressed video need `ffmpeg`, which is not on the PATH; install it".to_owned()
        }
        _ => format!("cannot start `ffmpeg`: {error}"),
    }
}

impl Decoder {
    /// `arguments` name the input. Reading fails if nothing comes for as long as `patience`.
    pub(super) fn start(arguments: &[OsString], patience: Duration, stop: &Stop) -> io::Result<Self> {
        let version = ffmpeg_version().map_err(io::Error::other)?.trim_start_matches('n');
        let pacing = if ["3.", "4.", "5.0"].iter().any(|old| version.starts_with(old)) {
            "-vsync"
        } else {
            "-fps_mode"
        };
        let mut child = tied_to_this_thread(&mut Command::new("ffmpeg"))
            .args(["-nostdin", "-nostats", "-hide_banner", "-loglevel", "repeat+level+info"])
            .args(arguments)
            .args([
                "-map",
                "0:v:0",
                pacing,
                "passthrough",
                "-pix_fmt",
                "yuv420p",
                "-f",
                "yuv4mpegpipe",
                "pipe:1",
            ])
            .env_remove("FFREPORT")
            .env("AV_LOG_FORCE_NOCOLOR", "1")
            // In a group of its own, it does not get the terminal's Ctrl-C.
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|error| io::Error::other(unstartable(error)))?;
        let (frames, words) = (child.stdout.take().ok_or(ErrorKind::BrokenPipe)?, child.stderr.take());
        // A larger pipe only saves wake-ups.
        let _ = rustix::pipe::fcntl_setpipe_size(&frames, PIPE_BYTES);
        let mut output = BufReader::new(Ffmpeg {
            child,
            frames,
            words,
            log: Log::default(),
            stop: stop.clone(),
            patience,
        });
        match Header::read(&mut output) {
            Ok(header) => Ok(Self { output, header, planes: Vec::new(), time: None }),
            Err(_) if output.get_ref().words.is_none() => Err(io::Error::other(
                output.get_mut().why_it_ended().unwrap_or_else(|| "it has no frames".to_owned()),
            )),
            Err(error) => Err(error),
        }
    }

    /// Goes on to the next frame. `false` at the end, unless ffmpeg has failed.
    pub(super) fn advance(&mut self) -> io::Result<bool> {
        match self.header.read_planes(&mut self.output, &mut self.planes) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                self.output.get_mut().why_it_ended().map_or(Ok(false), |cause| Err(io::Error::other(cause)))
            }
            outcome => {
                self.time = self.output.get_mut().log.times.pop_front().flatten();
                outcome.map(|()| true)
            }
        }
    }

    pub(super) fn frame(&self) -> Result<Image, String> {
        self.header.convert(&self.planes)
    }

    pub(super) fn log(&self) -> &Log {
        &self.output.get_ref().log
    }
}

impl Ffmpeg {
    /// If that was a failure. Its output has ended.
    fn why_it_ended(&mut self) -> Option<String> {
        let status = self.child.wait().ok().filter(|status| !status.success())?;
        Some(match self.log.errors {
            0 => format!("ffmpeg has stopped ({status})"),
            _ => format!("ffmpeg says: {}", self.log.last_error),
        })
    }
}

/// The frames. It ends only when the log has too.
impl Read for Ffmpeg {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (began, mut has_ended) = (Instant::now(), false);
        while !self.stop.load(Ordering::Relaxed) && began.elapsed() < self.patience {
            let mut waited =
                Vec::from_iter(self.words.as_ref().map(|words| PollFd::new(words, PollFlags::IN)));
            waited.extend((!has_ended).then(|| PollFd::new(&self.frames, PollFlags::IN)));
            if waited.is_empty() {
                return Ok(0);
            }
            rustix::io::retry_on_intr(|| poll(&mut waited, Some(&GLANCE)))?;
            let [has_words, has_frames] =
                [waited.first(), waited.last()].map(|it| it.is_some_and(|it| !it.revents().is_empty()));
            if let Some(words) = self.words.as_mut().filter(|_| has_words) {
                let mut bytes = [0; 4096];
                match words.read(&mut bytes)? {
                    0 => self.words = None,
                    count => self.log.hear(&bytes[..count]),
                }
                // What it has said of a frame is known before the frame is.
                continue;
            }
            match (has_frames && !has_ended).then(|| self.frames.read(buffer)).transpose()? {
                Some(0) => has_ended = true,
                Some(count) => return Ok(count),
                None => {}
            }
        }
        let waited = format_duration(self.patience.as_micros() as i64);
        Err(io::Error::new(ErrorKind::TimedOut, format!("no frame has come for {waited}")))
    }
}

impl Drop for Ffmpeg {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Log {
    fn hear(&mut self, bytes: &[u8]) {
        for part in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend(&part[..part.len().min(MAX_LINE_BYTES - self.line.len())]);
            if part.ends_with(b"\n") {
                let line = std::mem::take(&mut self.line);
                self.understand(String::from_utf8_lossy(&line).strip_suffix('\n').unwrap_or_default());
            }
        }
    }

    fn understand(&mut self, line: &str) {
        if let Some((_, words)) = line.split_once("[error] ").or_else(|| line.split_once("[fatal] ")) {
            // Frames that share a time are no concern of ours.
            if !words.contains("non monotonically increasing") && !words.starts_with("To ignore this") {
                (self.errors, self.last_error) = (self.errors + 1, words.trim().to_owned());
            }
        } else if let Some((_, rest)) =
            line.split_once(" pts:").filter(|_| line.starts_with("[Parsed_showinfo"))
        {
            let has_room = self.times.len() < MAX_TOLD_TIMES;
            self.times.extend(has_room.then(|| rest.split_whitespace().next()?.parse().ok()));
        } else if let Some((_, rest)) = line.split_once("  Duration: ") {
            let mut parts = rest.split(',').next().into_iter().flat_map(|time| time.split(':'));
            self.duration_s = parts.try_fold(0.0, |sum, part| Some(60.0 * sum + part.parse::<f64>().ok()?));
        }
    }
}
