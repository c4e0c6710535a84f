//! One life of a child process, and the messages of Storm's multilang protocol: JSON, each followed by a line `end`.

use std::process::Stdio;
use std::time::Duration;

use garua_record::limits::MAX_RECORD_BYTES;
use garua_record::suggest::{printable, quote};
use garua_services::Link;
use garua_stage::{Host, Opening};
use rustix::process::{Pid, Signal, kill_process_group};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::time::{Instant, timeout, timeout_at};

use crate::program::Program;

/// The stream that a child's state goes to.
const STATE_STREAM: &str = "state";

/// Starting an interpreter may take longer than any answer should.
const LEAST_START_TIMEOUT: Duration = Duration::from_secs(30);

/// How long a child that has closed its output gets to end.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

const KEPT_STDERR_BYTES: usize = 2048;
const MAX_UNREAD_BYTES: usize = 64 * MAX_RECORD_BYTES;
const END: &[u8] = b"\nend\n";

/// What starts a stage's children.
#[derive(Clone)]
pub(crate) struct Launcher {
    pub(crate) program: Program,
    pub(crate) link: Link,
    host: Host,
    plan: String,
    stage: String,
    span: tracing::Span,
    task: u32,
    tasks: u32,
}

pub(crate) enum Role<'a> {
    /// With the names of its tuples' values, if it can be told them.
    Bolt {
        fields: Option<&'a [String]>,
    },
    Spout {
        state: Option<&'a str>,
    },
}

pub(crate) struct Child {
    process: tokio::process::Child,
    group: Option<Pid>,
    stdin: Option<ChildStdin>,
    stdout: ChildStdout,
    stderr: Option<ChildStderr>,
    outbound: Vec<u8>,
    inbound: Vec<u8>,
    /// Where in `inbound` the next message begins.
    start: usize,
    last_stderr: Vec<u8>,
    /// The last line of the latest error that it has reported.
    pub(crate) complaint: Option<String>,
    stage: String,
    span: tracing::Span,
    _pid_folder: tempfile::TempDir,
}

pub(crate) enum Said {
    Emit(Emit),
    Ack(Option<Box<RawValue>>),
    Fail(Option<Box<RawValue>>),
    Sync,
}

pub(crate) struct Emit {
    pub(crate) tuple: Vec<Box<RawValue>>,
    pub(crate) is_state: bool,
    /// A spout's.
    pub(crate) id: Option<Box<RawValue>>,
    /// A bolt's first.
    pub(crate) anchor: Option<Box<RawValue>>,
}

/// Why a child is of no more use.
pub(crate) struct Death {
    pub(crate) cause: String,
    /// It has ended by itself, with status 0.
    pub(crate) is_clean: bool,
}

#[derive(Deserialize)]
struct Written {
    command: String,
    id: Option<Box<RawValue>>,
    tuple: Option<Vec<Box<RawValue>>>,
    anchors: Option<Vec<Box<RawValue>>>,
    stream: Option<String>,
    task: Option<Value>,
    need_task_ids: Option<bool>,
    msg: Option<String>,
    level: Option<Value>,
}

impl From<String> for Death {
    fn from(cause: String) -> Self {
        Self { cause, is_clean: false }
    }
}

impl Launcher {
    pub(crate) fn new(program: &Program, opening: &Opening<'_>) -> Self {
        Self {
            program: program.clone(),
            link: Link::new(opening, format!("`{}`", program.command.join(" "))),
            host: opening.host.clone(),
            plan: opening.plan.to_owned(),
            stage: opening.stage.to_owned(),
            span: tracing::Span::current(),
            task: opening.index + 1,
            tasks: opening.instances,
        }
    }

    pub(crate) async fn start(&self, role: Role<'_>) -> Result<Child, Death> {
        let (is_bolt, fields, state) = match role {
            Role::Bolt { fields } => (true, fields, None),
            Role::Spout { state } => (false, None, state),
        };
        let failed = |error: std::io::Error| format!("it cannot be started: {error}");
        let (mut command, pid_folder) =
            (self.host.command(&self.program.command)?, tempfile::tempdir().map_err(failed)?);
        // A group of its own keeps Ctrl-C from it, so that it can finish what the plan has read.
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        garua_stage::tied_to_this_thread(&mut command);
        let mut command = tokio::process::Command::from(command);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut process = command.spawn().map_err(failed)?;

        let mut conf = self.program.config.clone();
        conf.entry("topology.name").or_insert(self.plan.clone().into());
        conf.extend(
            state.and_then(|state| Some(("garua.state".to_owned(), serde_json::from_str(state).ok()?))),
        );
        let sources = fields.map_or(json!({}), |fields| json!({"input": {"default": fields}}));
        let context = json!({
            "taskid": self.task,
            "componentid": self.stage,
            "task->component": Value::from_iter((1..=self.tasks).map(|task| (task.to_string(), self.stage.as_str()))),
            "source->stream->fields": sources,
        });
        let handshake =
            json!({"conf": conf, "context": context, "pidDir": pid_folder.path().to_string_lossy()});
        let mut child = Child {
            stdin: process.stdin.take(),
            stdout: process.stdout.take().ok_or_else(|| "it has no output".to_owned())?,
            stderr: process.stderr.take(),
            group: process.id().and_then(|id| Pid::from_raw(id as i32)),
            process,
            outbound: Vec::new(),
            inbound: Vec::new(),
            start: 0,
            last_stderr: Vec::new(),
            complaint: None,
            stage: self.stage.clone(),
            span: self.span.clone(),
            _pid_folder: pid_folder,
        };
        child.send(&handshake.to_string());
        let deadline = Instant::now() + self.program.timeout.max(LEAST_START_TIMEOUT);
        let answer = child.message(deadline).await?;
        if !serde_json::from_slice::<Value>(&answer).is_ok_and(|answer| answer.get("pid").is_some()) {
            return Err(nonsense(&answer));
        }
        // A bolt sets itself up only after the handshake, and no tuple is to be blamed if that fails.
        if is_bolt {
            child.send(r#"{"id":"0","comp":"__system","stream":"__heartbeat","task":-1,"tuple":[]}"#);
            while !matches!(child.hear(deadline).await?, Said::Sync | Said::Ack(_) | Said::Fail(_)) {}
        }
        Ok(child)
    }
}

fn nonsense(bytes: &[u8]) -> Death {
    format!("it printed {}, which is no message of the protocol", quote(bytes.trim_ascii())).into()
}

fn last_line(text: &str) -> Option<String> {
    text.lines().rev().map(str::trim).find(|line| !line.is_empty()).map(str::to_owned)
}

impl Child {
    /// It leaves while the child is being listened to.
    pub(crate) fn send(&mut self, message: &str) {
        self.outbound.extend_from_slice(message.as_bytes());
        self.outbound.extend_from_slice(END);
    }

    pub(crate) async fn hear(&mut self, deadline: Instant) -> Result<Said, Death> {
        loop {
            let bytes = self.message(deadline).await?;
            let written: Written = serde_json::from_slice(&bytes).map_err(|_| nonsense(&bytes))?;
            let text = written.msg.unwrap_or_default();
            match (&*written.command, written.tuple) {
                ("emit", Some(tuple)) => {
                    if written.need_task_ids != Some(false) && written.task.is_none() {
                        self.send("[1]");
                    }
                    let is_state = written.stream.is_some_and(|stream| stream == STATE_STREAM);
                    let anchor = written.anchors.into_iter().flatten().next();
                    return Ok(Said::Emit(Emit { tuple, is_state, id: written.id, anchor }));
                }
                ("ack", _) => return Ok(Said::Ack(written.id)),
                ("fail", _) => return Ok(Said::Fail(written.id)),
                ("sync", _) => return Ok(Said::Sync),
                ("error", _) => self.complaint = last_line(&text),
                ("log", _) if written.level.and_then(|it| it.as_u64()).is_none_or(|level| level >= 2) => {
                    tracing::info!(parent: &self.span, "stage `{}`: {}", self.stage, printable(&text));
                }
                ("log" | "metrics", _) => {}
                _ => return Err(nonsense(&bytes)),
            }
        }
    }

    async fn message(&mut self, deadline: Instant) -> Result<Vec<u8>, Death> {
        loop {
            let waiting = &self.inbound[self.start..];
            if let Some(length) = waiting.windows(END.len()).position(|window| window == END) {
                self.start += length + END.len();
                return Ok(waiting[..length].to_vec());
            }
            if waiting.trim_ascii_start().first().is_some_and(|first| *first != b'{') {
                return Err(nonsense(waiting));
            }
            if self.outbound.len() > MAX_UNREAD_BYTES {
                return Err(
                    format!("it has left more than the limit of {MAX_UNREAD_BYTES} bytes unread").into()
                );
            }
            if waiting.len() > MAX_RECORD_BYTES {
                return Err(
                    format!("its message is longer than the limit of {MAX_RECORD_BYTES} bytes").into()
                );
            }
            self.inbound.drain(..std::mem::take(&mut self.start));
            // A child that never stops talking would keep the timer from being looked at.
            let exchanged =
                timeout_at(deadline, self.exchange()).await.ok().filter(|_| Instant::now() < deadline);
            match exchanged {
                Some(true) => {}
                Some(false) => return Err(self.ending().await),
                None => return Err("it did not answer within `timeout`".to_owned().into()),
            }
        }
    }

    /// Says whether its output is still open.
    async fn exchange(&mut self) -> bool {
        let Self { stdin, stdout, stderr, outbound, inbound, last_stderr, .. } = self;
        inbound.reserve(16 << 10);
        last_stderr.drain(..last_stderr.len().saturating_sub(KEPT_STDERR_BYTES));
        last_stderr.reserve(KEPT_STDERR_BYTES);
        let (can_write, can_complain) = (stdin.is_some() && !outbound.is_empty(), stderr.is_some());
        tokio::select! {
            written = async { stdin.as_mut()?.write(outbound).await.ok() }, if can_write => match written {
                Some(count) => _ = outbound.drain(..count),
                // What it has said before it went is still to be read.
                None => *stdin = None,
            },
            read = async { stderr.as_mut()?.read_buf(last_stderr).await.ok() }, if can_complain => {
                stderr.take_if(|_| read.is_none_or(|count| count == 0));
            }
            read = stdout.read_buf(inbound) => return read.is_ok_and(|count| count > 0),
        }
        true
    }

    async fn ending(&mut self) -> Death {
        let status = timeout(EXIT_TIMEOUT, self.process.wait()).await.ok().and_then(Result::ok);
        if let Some(stderr) = self.stderr.take() {
            let mut rest = stderr.take(1 << 20);
            let _ = timeout(EXIT_TIMEOUT / 5, rest.read_to_end(&mut self.last_stderr)).await;
        }
        let words = self.complaint.take().or_else(|| last_line(&String::from_utf8_lossy(&self.last_stderr)));
        let ending =
            status.map_or("it closed its output".to_owned(), |status| format!("it ended with {status}"));
        let cause = words.map_or(ending.clone(), |words| format!("{ending}: {words}"));
        Death { cause, is_clean: status.is_some_and(|status| status.success()) }
    }
}

impl Drop for Child {
    /// The command may be a wrapper around the real program.
    fn drop(&mut self) {
        self.group.into_iter().for_each(|group| _ = kill_process_group(group, Signal::KILL));
    }
}
