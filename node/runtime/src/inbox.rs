//! What a member does with its peers' messages, and with the coordinator's commands.

use std::pin::Pin;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use garua_instance::Order;
use garua_plan::{Fragment, PlanError};
use garua_record::encoding::{decode, encode};
use garua_transport::{COORDINATOR, Claim, Denial, Inbox, PeerName};

use crate::envelope::{Content, Envelope};
use crate::member::Member;
use crate::protocol::{Command, Reply};
use crate::reporter;

/// Weak, because the member owns the transport that owns this.
pub(crate) struct MemberInbox(pub(crate) Weak<Member>);

impl Inbox for MemberInbox {
    fn message(&self, from: &PeerName, bytes: Bytes) {
        let (Some(member), Ok((envelope, content))) = (self.0.upgrade(), Envelope::unwrap(&bytes)) else {
            return;
        };
        match (envelope.content, member.run(envelope.run)) {
            (Content::Scouting, _) if *member.may_act.borrow() => member.hear_scout(from, &content),
            (Content::Note, _) => {
                decode(&content).into_iter().for_each(|note| member.exchange.receive(from, note))
            }
            (Content::Scouting, _) | (_, Err(_)) => {}
            (Content::Frame(address), Ok(deployed)) => deployed.driver.run.receive(from, address, content),
            (Content::Flows, Ok(deployed)) => deployed.flows.lock().hear(&content, &deployed.driver.run),
            (Content::Region { .. }, Ok(deployed)) => {
                if let (Ok(message), from) = (decode(&content), from.clone()) {
                    deployed.driver.tell(move |share, now| share.receive(&from, message, now));
                }
            }
        }
    }

    fn request(&self, from: &PeerName, bytes: Bytes) -> Pin<Box<dyn Future<Output = Vec<u8>> + Send>> {
        let (member, from_coordinator) = (self.0.upgrade(), **from == *COORDINATOR);
        let answer = async move {
            let member = member.ok_or("the node is shutting down")?;
            if !from_coordinator {
                return Err("only the coordinator gives commands".to_owned());
            }
            member.may_act.send_replace(true);
            member.obey(decode(&bytes).map_err(|error| error.to_string())?).await
        };
        // On a task of its own, so that a caller who gives up leaves nothing half done.
        let answer = tokio::spawn(answer);
        Box::pin(async {
            encode(
                &answer.await.unwrap_or_else(|error| Err(error.to_string())).unwrap_or_else(Reply::Refused),
            )
        })
    }

    fn vet(&self, _peer: &PeerName, claim: &Claim) -> Result<(), Denial> {
        self.0.upgrade().map_or(Ok(()), |member| member.revocations.vet(claim))
    }

    fn link_changed(&self, peer: &PeerName, up: bool) {
        let Some(member) = self.0.upgrade() else { return };
        match (**peer == *COORDINATOR, up) {
            (true, true) => {
                tracing::info!("connected to the coordinator");
                member.news.notify_one();
            }
            (true, false) => tracing::warn!("lost the coordinator; plans go on"),
            (false, _) => {
                if up {
                    member.exchange.doubt_link(peer);
                }
                for deployed in member.all_runs() {
                    if up {
                        deployed.driver.run.doubt_link(peer);
                    }
                    member.tell_link(&deployed, peer, up);
                }
            }
        }
    }
}

impl Member {
    async fn obey(self: &Arc<Self>, command: Command) -> Result<Reply, String> {
        match command {
            Command::Inspect { name, text, stage } => {
                let inspect = move |member: &Self| {
                    // An editor asks about the stages of a plan that is not yet whole.
                    let plan = Fragment::parse(&text, &name)?.plan;
                    let position = plan
                        .position(&stage)
                        .ok_or_else(|| PlanError::new(format!("unknown stage `{stage}`")))?;
                    member.registry.inspect(&plan.stages[position], &member.host)
                };
                return self.blocking(inspect).await.map(Reply::Inspected);
            }
            Command::Open(deployment) => {
                self.open(deployment.clone(), false).await?;
                self.update(deployment).await?;
            }
            Command::Update(deployment) => self.update(deployment).await?,
            Command::Stop(run) => self.remove(run).await,
            Command::Rejects(run) => {
                return Ok(Reply::Rejects(self.run(run)?.driver.run.kept_rejects().await));
            }
            Command::Query(run, stage, query) => {
                return Ok(Reply::Records(self.run(run)?.driver.run.query(stage, query).await));
            }
            Command::Sample(run, stage, side) => return self.sample(run, stage, side).await,
            Command::Frame(run, stage, side, field) => return self.frame(run, stage, side, field).await,
            Command::Log(run, id) => return self.log(run, id),
            Command::Report => return Ok(Reply::Report(Box::new(reporter::report(self)))),
            Command::Recite(run) => {
                return Ok(Reply::Deployment(Box::new(self.run(run)?.deployment.lock().clone())));
            }
            Command::Explain(run) => {
                let mut reasonings = self.run(run)?.reasonings.lock().clone();
                reasonings.values_mut().for_each(|it| it.time = self.scouting.now().saturating_sub(it.time));
                return Ok(Reply::Reasonings(reasonings));
            }
            Command::Savepoint(run, step) => return self.serve_savepoint(run, step).await,
            Command::Duties(duties) => {
                self.blocking(move |member| member.exchange.take_on(duties)).await??;
                self.peers_changed.notify_one();
            }
            Command::EndSources(run) => self.run(run)?.driver.run.order_all(|| Order::EndSource),
            Command::Stream(step) => return self.serve_streams(step).await,
        }
        Ok(Reply::Done)
    }
}
