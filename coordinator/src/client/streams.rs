//! The calls for named streams.

use super::{Client, ClientError, escape};
use crate::api::Stream;

impl Client {
    pub fn streams(&self) -> Result<Vec<Stream>, ClientError> {
        self.get("/v1/streams")
    }

    pub fn delete_stream(&self, name: &str) -> Result<(), ClientError> {
        self.remove(&format!("/v1/streams/{}", escape(name)))
    }

    pub fn delete_subscription(&self, stream: &str, subscription: &str) -> Result<(), ClientError> {
        let path = format!("/v1/streams/{}/subscriptions/{}", escape(stream), escape(subscription));
        self.remove(&path)
    }
}
