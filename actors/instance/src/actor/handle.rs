//! What the rest of a node holds of an instance's actor.

use std::sync::Arc;
use std::time::Instant;

use actix::{Actor, Addr, ArbiterHandle};
use bytes::Bytes;
use garua_record::{Batch, Reject, Schema};
use garua_stage::{DeviceStatus, Query};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{InstanceActor, Mail, steady_at};
use crate::meter::Meter;
use crate::tap::{Sampled, Side};
use crate::{Frame, Instance, InstanceStatus, Latencies, Links, Order, Readings};

#[derive(Clone)]
pub struct InstanceHandle {
    address: Addr<InstanceActor>,
    status: Arc<Mutex<InstanceStatus>>,
    meter: Arc<Mutex<Meter>>,
}

impl InstanceHandle {
    pub fn spawn(instance: Instance, links: Arc<dyn Links>, arbiter: &ArbiterHandle) -> Self {
        let actor = InstanceActor::new(instance, links);
        let (status, meter) = (actor.status.clone(), actor.meter.clone());
        Self { address: InstanceActor::start_in_arbiter(arbiter, |_| actor), status, meter }
    }

    pub fn deliver(&self, frame: Frame) {
        self.address.do_send(Mail::Frame(frame.arrived(steady_at(Instant::now()))));
    }

    /// The frame is decoded on the instance's arbiter, which keeps that work off the thread that runs the network.
    pub fn deliver_encoded(&self, frame: Bytes) {
        self.address.do_send(Mail::EncodedFrame(frame, steady_at(Instant::now())));
    }

    pub fn order(&self, order: Order) {
        self.address.do_send(Mail::Order(order));
    }

    pub async fn kept_rejects(&self) -> Vec<Reject> {
        self.ask(Mail::Rejects).await.unwrap_or_default()
    }

    /// `None` if it has failed or stopped.
    pub async fn query(&self, query: Query) -> Option<Result<Vec<String>, String>> {
        self.ask(|reply| Mail::Query(query, reply)).await
    }

    pub async fn sample(&self, side: Side) -> Vec<Sampled> {
        self.ask(|reply| Mail::Sample(side, reply)).await.unwrap_or_default()
    }

    /// The latest records with images, if it has been asked for them before.
    pub async fn frame(&self, side: Side) -> Option<(Schema, Batch)> {
        self.ask(|reply| Mail::Picture(side, reply)).await?
    }

    /// Ends the actor. The future only waits until its files and sockets are closed.
    pub fn stop(&self) -> impl Future<Output = Option<()>> + use<> {
        self.ask(Mail::Stop)
    }

    pub fn status(&self) -> InstanceStatus {
        self.status.lock().clone()
    }

    pub fn device(&self) -> Option<DeviceStatus> {
        self.status.lock().device.clone()
    }

    pub fn readings(&self) -> Readings {
        self.meter.lock().read()
    }

    /// Since the last call, for each record: how long its batch was worked on, and that with its wait on this node.
    pub fn take_latencies(&self) -> [Latencies; 2] {
        self.meter.lock().take_latencies()
    }

    fn ask<T, M: FnOnce(oneshot::Sender<T>) -> Mail>(
        &self,
        mail: M,
    ) -> impl Future<Output = Option<T>> + use<T, M> {
        let (reply, answer) = oneshot::channel();
        self.address.do_send(mail(reply));
        async { answer.await.ok() }
    }
}
