//! Sinks that behave as the `file` sink and the `tcp` sink do, with lines in place of bytes.

use std::task::{Context, Poll};

use garua_record::encoding::{decode, encode};
use garua_record::{Batch, Schema};
use garua_stage::{Behaviour, Fence, Graph, Resumption, Sink, StageError};

use crate::Path;
use crate::outside::{Line, Outside, Row, State};

struct ModelSink {
    outside: Outside,
    schema: Schema,
    node: usize,
    file: (usize, Option<usize>),
    commits: bool,
    /// Where it writes, while it does so exactly once.
    cursor: Option<usize>,
    /// Without `commits`: what has yet to leave the process.
    buffer: Vec<Row>,
}

/// Makes the graph's sinks write to `outside`.
pub(crate) fn replace(graph: &mut Graph, outside: &Outside, is_folder_shared: bool) {
    for (position, stage) in graph.stages.iter_mut().enumerate() {
        let Behaviour::Sink(sink) = &mut stage.behaviour else { continue };
        let (outside, schema, commits) = (outside.clone(), stage.input.clone(), sink.commits);
        (sink.tied, sink.endpoint, sink.adapt) = (None, None, None);
        sink.open = Box::new(move |_| {
            let mut state = outside.lock();
            let (node, outside, schema) = (state.here, outside.clone(), schema.clone());
            let file = (position, Some(node).filter(|_| commits && !is_folder_shared));
            state.files.entry(file).or_default();
            let sink = ModelSink { outside, schema, node, file, commits, cursor: None, buffer: Vec::new() };
            sink.check(&state)?;
            Ok(Box::new(sink))
        });
    }
}

impl ModelSink {
    fn check(&self, state: &State) -> Result<(), StageError> {
        match state.failing.contains(&self.file.0) {
            true => Err(StageError("a simulated failure of the sink".to_owned())),
            false => Ok(()),
        }
    }

    fn put(&mut self, rows: Vec<Row>) {
        let State { files, lines_written, tally, epoch, .. } = &mut *self.outside.lock();
        let file = files.get_mut(&self.file).expect("opening made it");
        self.cursor = self.cursor.map(|at| at.min(file.lines.len()));
        if self.cursor.is_some_and(|at| at < file.lines.len()) {
            tally.count(Path::SinkReplay);
        }
        for row in rows {
            *lines_written += 1;
            match self.cursor.and_then(|at| file.lines.get_mut(at)) {
                Some(line) if line.row == row => (line.is_torn, line.writer) = (false, self.node),
                found => {
                    if found.is_some() {
                        (file.has_differed, self.cursor) = (true, None);
                    }
                    file.lines.push(Line {
                        row,
                        serial: *lines_written,
                        writer: self.node,
                        epoch: *epoch,
                        is_torn: false,
                    });
                }
            }
            self.cursor = self.cursor.map(|at| at + 1);
        }
        if !self.commits {
            file.settled = file.lines.len();
        }
    }
}

impl Sink for ModelSink {
    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<Result<(), StageError>> {
        if self.outside.lock().stalled.contains(&self.file.0) {
            return Poll::Pending;
        }
        if !self.buffer.is_empty() {
            let rows = std::mem::take(&mut self.buffer);
            self.put(rows);
        }
        Poll::Ready(Ok(()))
    }

    fn write(&mut self, batch: &Batch) -> Result<Vec<(usize, String)>, StageError> {
        self.check(&self.outside.lock())?;
        match Row::all(&self.schema, batch) {
            rows if self.commits => self.put(rows),
            rows => self.buffer.extend(rows),
        }
        Ok(Vec::new())
    }

    fn fence(&mut self) -> Result<Option<Fence>, StageError> {
        let (outside, name) = (self.outside.clone(), self.file);
        let end = outside.lock().files[&name].lines.len().min(self.cursor.unwrap_or(usize::MAX));
        let settle = move || {
            outside.lock().files.entry(name).and_modify(|file| {
                file.settled = file.lines.len() - usize::from(file.lines.last().is_some_and(|it| it.is_torn));
            });
            Ok(())
        };
        Ok(self.commits.then(|| Fence { position: encode(&(end, name.1)), settle: Box::new(settle) }))
    }

    fn resume(&mut self, position: &[u8], how: Resumption) -> Result<(), StageError> {
        let (fence, inode): (usize, Option<usize>) = decode(position)?;
        let mut state = self.outside.lock();
        let lines = &mut state.files.get_mut(&self.file).expect("opening made it").lines;
        if how.is_elsewhere && (inode != self.file.1 || lines.len() < fence) {
            return Err(StageError("the simulated file is on another node".to_owned()));
        }
        if how.replays {
            self.cursor = Some(fence.min(lines.len()));
        } else if lines.len() > fence {
            lines.pop_if(|last| last.is_torn);
        }
        Ok(())
    }
}
