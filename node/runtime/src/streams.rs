//! What the coordinator asks of a node about named streams.

use std::sync::Arc;
use std::time::Duration;

use garua_instance::{Order, Rest};
use garua_streams::Reading;
use serde::{Deserialize, Serialize};

use crate::member::Member;
use crate::protocol::{Reply, RunId};

/// A run that has not been stopped by then goes on, since its coordinator may be gone.
const WIND_DOWN_LEASE: Duration = Duration::from_secs(30);

/// The last three are answered with [`Reply::Found`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum StreamStep {
    /// Answered with [`Reply::Streams`].
    Survey,
    /// Pauses the sources of a run that is about to be stopped.
    WindDown(RunId),
    /// As in [`garua_streams::Streams::release`].
    Release {
        stream: String,
        subscription: String,
        reading: Reading,
    },
    Unsubscribe {
        stream: String,
        subscription: String,
    },
    Delete(String),
}

impl Member {
    pub(crate) async fn serve_streams(self: &Arc<Self>, step: StreamStep) -> Result<Reply, String> {
        let runtime = tokio::runtime::Handle::current();
        self.blocking(move |member| match step {
            StreamStep::Survey => Ok(Reply::Streams(member.streams.survey())),
            StreamStep::WindDown(run) => {
                let deployed = member.run(run)?;
                deployed.driver.run.order_all(|| Order::Rest(Rest::Sources));
                let deployed = Arc::downgrade(&deployed);
                runtime.spawn(async move {
                    tokio::time::sleep(WIND_DOWN_LEASE).await;
                    if let Some(deployed) =
                        deployed.upgrade().filter(|it| !it.deployment.lock().charter.is_paused)
                    {
                        deployed.driver.run.order_all(|| Order::Rest(Rest::Not));
                    }
                });
                Ok(Reply::Done)
            }
            StreamStep::Release { stream, subscription, reading } => {
                member.streams.release(&stream, &subscription, reading).map(Reply::Found)
            }
            StreamStep::Unsubscribe { stream, subscription } => {
                member.streams.unsubscribe(&stream, &subscription).map(Reply::Found)
            }
            StreamStep::Delete(stream) => member.streams.delete(&stream).map(Reply::Found),
        })
        .await?
    }
}
