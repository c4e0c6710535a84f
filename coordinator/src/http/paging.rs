//! Answering with a part of a list, and a `Link` to the rest.

use axum::Json;
use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::api::{LogQuery, PageQuery};
use crate::client::escape;
use crate::refusal::Refusal;

/// More than there can be of nodes, plans or accounts.
const DEFAULT_LIMIT: usize = 2000;
const DEFAULT_LOG_LIMIT: usize = 1000;

pub(super) type Paging = Asked<PageQuery>;
pub(super) type LogPaging = Asked<LogQuery>;

pub(super) struct Asked<Q> {
    query: Q,
    uri: Uri,
}

pub(super) struct Page<T> {
    items: Vec<T>,
    link: Option<String>,
}

impl<Q: DeserializeOwned, S: Sync> FromRequestParts<S> for Asked<Q> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let Query(query) = Query::try_from_uri(&parts.uri)
            .map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, error.body_text()))?;
        Ok(Self { query, uri: parts.uri.clone() })
    }
}

impl<Q> Asked<Q> {
    /// The same request, with `key` set anew.
    fn link(&self, key: &str, value: &str) -> String {
        let others = self.uri.query().unwrap_or_default().split('&');
        let others = others.filter(|pair| !pair.is_empty() && pair.split('=').next() != Some(key));
        let others = String::from_iter(others.flat_map(|pair| [pair, "&"]));
        format!("<{}?{others}{key}={}>; rel=\"next\"", self.uri.path(), escape(value))
    }
}

impl Paging {
    /// `items` are in the order of their keys.
    pub(super) fn by_name<T>(&self, items: Vec<T>, key: impl Fn(&T) -> &str) -> Page<T> {
        let start =
            self.query.after.as_deref().map_or(0, |after| items.partition_point(|it| key(it) <= after));
        self.cut(items, start, |_, item| key(item).to_owned())
    }

    /// For items that have no key. They are counted from 1.
    pub(super) fn by_position<T>(&self, items: Vec<T>) -> Page<T> {
        let start = self.query.after.as_deref().map_or(0, |after| after.parse().unwrap_or(usize::MAX));
        self.cut(items, start, |position, _| position.to_string())
    }

    fn cut<T>(&self, all: Vec<T>, start: usize, key: impl Fn(usize, &T) -> String) -> Page<T> {
        let mut rest = all.into_iter().skip(start);
        let items = Vec::from_iter(rest.by_ref().take(self.query.limit.unwrap_or(DEFAULT_LIMIT)));
        let last = items.last().filter(|_| rest.next().is_some());
        Page { link: last.map(|last| self.link("after", &key(start + items.len(), last))), items }
    }
}

impl LogPaging {
    /// `all` are oldest first, and so is the page. Without `after`, the next page is the one before it.
    pub(super) fn of<'a, T: Clone + 'a>(
        &self,
        all: impl DoubleEndedIterator<Item = &'a T>,
        id: impl Fn(&T) -> u64,
    ) -> Page<T> {
        let LogQuery { limit, after, before } = self.query;
        let is_within = |id| after.is_none_or(|after| id > after) && before.is_none_or(|before| id < before);
        let mut within = all.filter(|item| is_within(id(item)));
        let mut next = || if after.is_some() { within.next() } else { within.next_back() };
        let mut items =
            Vec::from_iter(std::iter::from_fn(&mut next).take(limit.unwrap_or(DEFAULT_LOG_LIMIT)).cloned());
        let last = items.last().filter(|_| next().is_some());
        let link = last
            .map(|last| self.link(if after.is_some() { "after" } else { "before" }, &id(last).to_string()));
        if after.is_none() {
            items.reverse();
        }
        Page { items, link }
    }
}

impl<T: Serialize> IntoResponse for Page<T> {
    fn into_response(self) -> Response {
        (self.link.map(|link| [(header::LINK, link)]), Json(self.items)).into_response()
    }
}
