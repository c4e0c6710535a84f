//! The `multilang` source. All that a spout emits in answer to one command goes into the plan together.

use std::sync::Arc;
use std::time::Duration;

use garua_plan::PlanError;
use garua_record::Row;
use garua_record::encoding::{decode, encode};
use garua_services::intake::{self, Event, MAX_MESSAGE_BYTES, Message, Outcome, Queue, Reading};
use garua_services::{Fault, Feed};
use garua_stage::{Define, SourceDefinition, SourceSetup, StageType};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::Instant;

use crate::child::{Child, Death, Emit, Launcher, Role, Said};
use crate::program::{self, Program};

pub(crate) const TYPE: StageType = StageType {
    name: "multilang",
    summary: "Runs a spout in any language, by Storm's multilang protocol.",
    keys: &[program::KEYS],
    define: Define::Source(define),
    inspect: Some(program::inspect),
};

/// A spout with nothing to say is asked again after a pause, which doubles up to this.
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// What came with one answer.
#[derive(Default)]
struct Round {
    /// Counts the children of one opening.
    life: u64,
    ids: Vec<String>,
    state: Option<String>,
}

struct SpoutFeed {
    launcher: Launcher,
    /// As of what was handed on, as JSON.
    state: Option<String>,
    /// Bounded, since the source reads no more while these wait.
    committed: Option<UnboundedSender<Vec<Round>>>,
}

struct Driver {
    launcher: Launcher,
    name: Arc<str>,
    queue: Queue<Round>,
    committed: UnboundedReceiver<Vec<Round>>,
    life: u64,
    state: Option<String>,
}

fn define(setup: &SourceSetup<'_>) -> Result<SourceDefinition, PlanError> {
    let program = Program::read(setup.settings)?;
    let (reading, origin) =
        (Reading::of_objects(setup, program.schema.clone()), format!("the spout `{}`", setup.name));
    let definition = intake::define(reading, origin, move |opening| {
        let (launcher, state) =
            (Launcher::new(&program, opening), opening.position.map(decode).transpose()?.flatten());
        let link = launcher.link.clone();
        Ok((SpoutFeed { launcher, state, committed: None }, link))
    });
    let caveat = Some(
        "starts its spout anew after a move or a crash, which goes on rightly only from its `state` or its own acknowledgements",
    );
    Ok(SourceDefinition { single: None, caveat, ..definition })
}

impl Feed for SpoutFeed {
    type Mark = Round;

    const PATIENCE: Option<usize> = Some(4096);

    fn run(&mut self, queue: Queue<Round>) -> impl Future<Output = ()> + Send + 'static {
        let (sender, committed) = unbounded_channel();
        self.committed = Some(sender);
        let (launcher, state) = (self.launcher.clone(), self.state.clone());
        let name = launcher.program.command.join(" ").into();
        let mut driver = Driver { launcher, name, queue, committed, life: 0, state };
        async move {
            while let Err(fault) = driver.drive().await
                && driver.queue.recover(&fault).await.is_ok()
            {}
        }
    }

    fn took(&mut self, round: &mut Round, _: Outcome) {
        self.state = round.state.take().or(self.state.take());
    }

    fn acknowledge(&mut self, rounds: Vec<Round>) {
        if let Some(sender) = &self.committed {
            let _ = sender.send(rounds);
        }
    }

    fn position(&self, _: &[Round]) -> Vec<u8> {
        encode(&self.state)
    }
}

impl Driver {
    /// Ends well with the source, or when the child exits with status 0.
    async fn drive(&mut self) -> Result<(), Fault> {
        let started = self.launcher.start(Role::Spout { state: self.state.as_deref() }).await;
        let mut child = started.map_err(|death| Fault::refusal(death.cause))?;
        self.life += 1;
        match self.converse(&mut child).await {
            Death { is_clean: true, .. } => _ = self.queue.send(Event::Ended).await,
            death => return Err(Fault::refusal(death.cause)),
        }
        Ok(())
    }

    async fn converse(&mut self, child: &mut Child) -> Death {
        let mut pause = Duration::ZERO;
        loop {
            let rounds = Vec::from_iter(std::iter::from_fn(|| self.committed.try_recv().ok()).flatten());
            let ids = rounds.iter().filter(|round| round.life == self.life).flat_map(|round| &round.ids);
            let commands = Vec::from_iter(ids.map(|id| format!(r#"{{"command":"ack","id":{id}}}"#)));
            for command in commands.iter().map(String::as_str).chain([r#"{"command":"next"}"#]) {
                match self.ask(child, command).await {
                    Ok(true) => pause = Duration::ZERO,
                    Ok(false) => pause = (2 * pause).clamp(LONGEST_PAUSE / 64, LONGEST_PAUSE),
                    Err(death) => return death,
                }
            }
            self.launcher.link.works_as("its child is running".to_owned());
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
        }
    }

    /// Says whether it has emitted anything. Nothing counts of an answer that it does not live to finish.
    async fn ask(&mut self, child: &mut Child, command: &str) -> Result<bool, Death> {
        let (mut round, mut lines) = (Round { life: self.life, ..Round::default() }, String::new());
        let deadline = Instant::now() + self.launcher.program.timeout;
        child.send(command);
        let ending = loop {
            match child.hear(deadline).await {
                Ok(Said::Emit(Emit { is_state: true, tuple, .. })) => {
                    round.state = Some(tuple.first().map_or("null", |state| state.get()).to_owned());
                }
                Ok(Said::Emit(Emit { tuple, id, .. })) => {
                    lines.extend([&self.launcher.program.object(&tuple)?, "\n"]);
                    round.ids.extend(id.map(|id| id.get().to_owned()));
                    if lines.len() > MAX_MESSAGE_BYTES {
                        return Err(format!(
                            "it emitted more than the limit of {MAX_MESSAGE_BYTES} bytes at once"
                        )
                        .into());
                    }
                }
                // pystorm follows the report of an exception with a `sync`, and then exits.
                Ok(Said::Sync) => match child.complaint.take() {
                    Some(complaint) => return Err(complaint.into()),
                    None => break None,
                },
                Ok(_) => {}
                Err(death) if death.is_clean => break Some(death),
                Err(death) => return Err(death),
            }
        };
        let has_emitted = !lines.is_empty() || round.state.is_some();
        if has_emitted {
            self.state = round.state.clone().or(self.state.take());
            let payload = Ok(if lines.is_empty() { "[]".into() } else { lines.into() });
            let message = Message {
                partition: (0, self.name.clone()),
                number: None,
                payload,
                details: Row::default(),
                mark: round,
            };
            self.queue.send(Event::Message(message)).await.map_err(|_| "its source is gone".to_owned())?;
        }
        ending.map_or(Ok(has_emitted), Err)
    }
}
