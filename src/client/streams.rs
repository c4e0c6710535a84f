//! `garua streams`.

use garua_coordinator::api::Stream;
use garua_coordinator::client::Client;
use garua_record::suggest::printable;
use garua_units::show::bytes;
use serde_json::json;

use super::tables::NOTHING;
use super::{Options, Session};
use crate::failure::Failure;
use crate::terminal::{grouped, table};

#[derive(clap::Subcommand)]
pub(crate) enum StreamsCommand {
    /// Show the streams and their subscriptions
    List {
        #[command(flatten)]
        options: Options,
    },
    /// Remove a stream that no plan uses, with its records
    Delete {
        stream: String,
        #[command(flatten)]
        options: Options,
    },
    /// Remove a subscription that no plan uses, so that nothing more is kept for it
    Unsubscribe {
        stream: String,
        subscription: String,
        #[command(flatten)]
        options: Options,
    },
}

pub(super) fn run(
    command: StreamsCommand,
    open: impl FnOnce(Options) -> Result<Session, Failure>,
) -> Result<(), Failure> {
    match command {
        StreamsCommand::List { options } => open(options)?.list(Client::streams, tables),
        StreamsCommand::Delete { stream, options } => {
            open(options)?.delete("stream", &stream, Client::delete_stream)
        }
        StreamsCommand::Unsubscribe { stream, subscription, options } => {
            let session = open(options)?;
            session.client.delete_subscription(&stream, &subscription)?;
            session.show(&json!({ "stream": stream, "deleted": subscription }), |_| {
                format!("subscription `{subscription}` of stream `{stream}` was deleted")
            })
        }
    }
}

fn tables(streams: &[Stream]) -> String {
    if streams.is_empty() {
        return "there are no streams".to_owned();
    }
    let header = ["stream", "node", "publisher", "records", "size", "when spent", "problem"];
    let mut text = table(&header, &streams.iter().map(row).collect::<Vec<_>>());
    let subscriptions = streams.iter().flat_map(|stream| {
        stream.subscriptions.iter().map(|it| {
            let plan = it.plan.as_deref().unwrap_or(NOTHING).to_owned();
            vec![stream.name.clone(), it.name.clone(), plan, grouped(it.unread), grouped(it.lost)]
        })
    });
    let subscriptions: Vec<Vec<String>> = subscriptions.collect();
    if !subscriptions.is_empty() {
        text +=
            &format!("\n{}", table(&["stream", "subscription", "plan", "unread", "lost"], &subscriptions));
    }
    text
}

fn row(stream: &Stream) -> Vec<String> {
    let used = stream.kept.map_or(NOTHING.to_owned(), |kept| bytes(kept.bytes as f64));
    let full = if stream.kept.is_some_and(|kept| kept.full) { ", full" } else { "" };
    vec![
        stream.name.clone(),
        stream.node.clone(),
        stream.publisher.as_deref().unwrap_or(NOTHING).to_owned(),
        stream.kept.map_or(NOTHING.to_owned(), |kept| grouped(kept.records)),
        format!("{used} of {}{full}", bytes(stream.budget_bytes as f64)),
        stream.when_spent.clone(),
        stream.problem.as_deref().map(printable).unwrap_or_default(),
    ]
}
