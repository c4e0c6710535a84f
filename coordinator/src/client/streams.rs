//! The calls for named streams.

use ureq::http::Method;

use super::{Client, ClientError, escape};
use crate::api::Stream;

impl Client {
    pub fn streams(&self) -> Result<Vec<Stream>, ClientError> {
        self.get("/v1/streams")
    }

    pub fn delete_stream(&self, name: &str) -> Result<(), ClientError> {
        self.send(Method::DELETE, &format!("/v1/streams/{}", escape(name)), None).map(drop)
    }

    pub fn delete_subscription(&self, stream: &str, subscription: &str) -> Result<(), ClientError> {
        let path = format!("/v1/streams/{}/subscriptions/{}", escape(stream), escape(subscription));
        self.send(Method::DELETE, &path, None).map(drop)
    }
}
