//! The calls for savepoints, which may take long and move much.

use std::fs::File;
use std::io::Read;
use std::time::Duration;

use garua_plan::PlanText;
use serde::de::DeserializeOwned;
use ureq::http::{Method, header};
use ureq::{AsSendBody, Body};

use super::exchange::{refusal, unreachable, unsendable};
use super::{Client, ClientError, escape, media_type, plan_path};
use crate::api::{Plan, Savepoint};

/// As long as the coordinator serves one connection.
const LONG_CALL_TIMEOUT: Duration = Duration::from_secs(600);
const FILE: &str = "application/octet-stream";

impl Client {
    pub fn savepoints(&self) -> Result<Vec<Savepoint>, ClientError> {
        self.get("/v1/savepoints")
    }

    /// Returns once it is on the coordinator's disk.
    pub fn take_savepoint(&self, plan: &str, name: &str) -> Result<Savepoint, ClientError> {
        let (path, body) = (format!("{}/savepoints", plan_path(plan)), serde_json::json!({ "name": name }));
        self.read(self.send_long(Method::POST, &path, Some("application/json"), body.to_string())?)
    }

    /// Starts a new run of `plan` with the savepoint's state.
    pub fn apply_from_savepoint(
        &self,
        plan: &str,
        text: &PlanText,
        savepoint: &str,
    ) -> Result<Plan, ClientError> {
        let path = format!("{}?savepoint={}", plan_path(plan), escape(savepoint));
        self.read(self.send_long(Method::PUT, &path, Some(media_type(text)), text.text.as_str())?)
    }

    /// Its file, as it arrives. [`verify_savepoint`](crate::verify_savepoint) says whether a copy is whole.
    pub fn export_savepoint(&self, name: &str) -> Result<impl Read + use<>, ClientError> {
        Ok(self.send_long(Method::GET, &savepoint_path(name), None, ())?.into_reader())
    }

    /// `file` is an exported one, at its start.
    pub fn import_savepoint(&self, name: &str, file: &File) -> Result<Savepoint, ClientError> {
        self.read(self.send_long(Method::PUT, &savepoint_path(name), Some(FILE), file)?)
    }

    pub fn delete_savepoint(&self, name: &str) -> Result<(), ClientError> {
        self.remove(&savepoint_path(name))
    }

    /// The body of a successful response. The request is never repeated.
    fn send_long(
        &self,
        method: Method,
        path: &str,
        media_type: Option<&str>,
        body: impl AsSendBody,
    ) -> Result<Body, ClientError> {
        if self.urls.len() > 1 {
            // This finds the active one.
            self.health()?;
        }
        let url = self.url();
        let mut request = self.request(&method, url, path);
        if let Some(media_type) = media_type {
            request = request.header(header::CONTENT_TYPE, media_type);
        }
        if media_type == Some(FILE) {
            // A refusal would otherwise show as a broken connection, halfway through a large file.
            request = request.header(header::EXPECT, "100-continue");
        }
        let request = request.body(body).map_err(unsendable)?;
        let request = self.agent.configure_request(request).timeout_global(Some(LONG_CALL_TIMEOUT)).build();
        let (head, mut body) = self.agent.run(request).map_err(|error| unreachable(url, error))?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let bytes = body.read_to_vec().map_err(|error| unreachable(url, error))?;
        Err(refusal(url, head.status, &bytes))
    }

    fn read<T: DeserializeOwned>(&self, mut body: Body) -> Result<T, ClientError> {
        self.parse(&body.read_to_vec().map_err(|error| unreachable(self.url(), error))?)
    }
}

fn savepoint_path(name: &str) -> String {
    format!("/v1/savepoints/{}", escape(name))
}
