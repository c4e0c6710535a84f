//! Following events and a stage's records, as server-sent events.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Extension;
use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use utoipa::IntoParams;

use super::guard::Proof;
use super::routes::Shared;
use crate::api::{PlanFilter, SampleQuery};
use crate::cluster::Cluster;
use crate::events::is_of_plan;
use crate::refusal::Refusal;

const MEDIA_TYPE: &str = "text/event-stream";
/// Half of the server's connections.
const MAX_FOLLOWERS: usize = 256;
/// Within the life of a connection. The caller then connects again.
const LIFETIME: Duration = Duration::from_secs(240);
/// Keeps proxies from hanging up, and shows a caller that has gone.
const MAX_SILENCE: Duration = Duration::from_secs(10);
const EVENT_POLL: Duration = Duration::from_millis(100);
const SAMPLE_POLL: Duration = Duration::from_millis(500);
const EVENTS_AT_ONCE: usize = 500;

static FOLLOWERS: Semaphore = Semaphore::const_new(MAX_FOLLOWERS);

/// Something that is looked at again and again.
trait Feed: Send + 'static {
    const POLL: Duration;

    /// The messages that are new, or `None` at the end.
    fn news(&mut self, cluster: &Arc<Cluster>) -> impl Future<Output = Option<String>> + Send;
}

struct Events {
    plan: Option<String>,
    after: u64,
}

struct Records {
    plan: String,
    stage: String,
    query: SampleQuery,
    /// The instances and numbers of the last sample.
    seen: BTreeSet<(Option<String>, u32, u64)>,
}

impl Feed for Events {
    const POLL: Duration = EVENT_POLL;

    async fn news(&mut self, cluster: &Arc<Cluster>) -> Option<String> {
        let (state, mut text) = (cluster.state(), String::new());
        for event in state.events.after(self.after).take(EVENTS_AT_ONCE) {
            self.after = event.id;
            if is_of_plan(event.plan.as_deref(), self.plan.as_deref()) {
                text += &format!("id: {}\n{}", event.id, message(event));
            }
        }
        Some(text)
    }
}

impl Feed for Records {
    const POLL: Duration = SAMPLE_POLL;

    async fn news(&mut self, cluster: &Arc<Cluster>) -> Option<String> {
        let records = cluster.sample(&self.plan, &self.stage, self.query, Duration::ZERO).await.ok()?.records;
        let text = records
            .iter()
            .filter(|it| !self.seen.contains(&(it.site.clone(), it.instance, it.number)))
            .map(message)
            .collect();
        if !records.is_empty() {
            self.seen = records.iter().map(|it| (it.site.clone(), it.instance, it.number)).collect();
        }
        Some(text)
    }
}

/// A line break in JSON is only ever white space, and in a record's own text there may be some.
fn message(value: &impl Serialize) -> String {
    format!("data: {}\n\n", serde_json::to_string(value).unwrap_or_default().replace(['\r', '\n'], " "))
}

/// It ends when the caller's token or session does.
fn follow<F: Feed>(feed: F, proof: Proof, headers: &HeaderMap) -> Result<Response, Refusal> {
    let place = FOLLOWERS.try_acquire();
    let place = place
        .map_err(|_| Refusal::unavailable(format!("the limit of {MAX_FOLLOWERS} live streams are open")))?;
    let accepted = headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
    // A caller that has not asked for a stream may be waiting for its end.
    let (greeting, lifetime) = match accepted.is_some_and(|types| types.contains(MEDIA_TYPE)) {
        true => ("retry: 1000\n\n", LIFETIME),
        false => (
            ": this ends at once; to follow, send the header `Accept: text/event-stream`\n\n",
            Duration::ZERO,
        ),
    };
    let end = Instant::now() + lifetime;
    let messages =
        stream::unfold((feed, proof, place, false), move |(mut feed, proof, place, mut pauses)| async move {
            let quiet_since = Instant::now();
            loop {
                if std::mem::replace(&mut pauses, true) {
                    (Instant::now() < end).then(|| tokio::time::sleep(F::POLL))?.await;
                }
                let text = feed.news(&proof.cluster()?).await?;
                if !text.is_empty() || quiet_since.elapsed() >= MAX_SILENCE {
                    return Some((
                        if text.is_empty() { ":\n\n".into() } else { text },
                        (feed, proof, place, true),
                    ));
                }
            }
        });
    let body =
        Body::from_stream(stream::iter([greeting.to_owned()]).chain(messages).map(Ok::<_, Infallible>));
    Ok(([(header::CONTENT_TYPE, MEDIA_TYPE)], body).into_response())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Start {
    /// Begins after this id, unless the header `Last-Event-ID` names another. Without either, with the next event.
    after: Option<u64>,
}

/// Events as they happen. It needs `Accept: text/event-stream`, and ends after four minutes.
#[utoipa::path(
    get, path = "/v1/events/live", params(PlanFilter, Start),
    responses((status = 200, description = "Each message has an `Event`, and its id", content_type = "text/event-stream"))
)]
pub(super) async fn follow_events(
    Extension(cluster): Shared,
    Extension(proof): Extension<Proof>,
    Query(PlanFilter { plan }): Query<PlanFilter>,
    Query(Start { after }): Query<Start>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let resumed = headers.get("last-event-id").and_then(|value| value.to_str().ok()?.parse().ok());
    let latest = cluster.state().events.after(0).next_back().map_or(0, |event| event.id);
    follow(Events { plan, after: resumed.or(after).unwrap_or(latest) }, proof, &headers)
}

/// A sample of a stage's records as they pass. It needs `Accept: text/event-stream`, and ends after four minutes.
#[utoipa::path(
    get, path = "/v1/plans/{plan}/stages/{stage}/sample/live",
    params(("plan" = String, Path), ("stage" = String, Path), SampleQuery),
    responses((status = 200, description = "Each message has a `SampledRecord`", content_type = "text/event-stream"))
)]
pub(super) async fn follow_sample(
    Extension(cluster): Shared,
    Extension(proof): Extension<Proof>,
    Path((plan, stage)): Path<(String, String)>,
    Query(query): Query<SampleQuery>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    cluster.sample(&plan, &stage, query, Duration::ZERO).await?;
    follow(Records { plan, stage, query, seen: BTreeSet::new() }, proof, &headers)
}
