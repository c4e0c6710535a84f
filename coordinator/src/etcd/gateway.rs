//! Requests to etcd's v3 JSON gateway, at whichever member answers.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use garua_record::suggest::{printable, quote};
use serde_json::{Value, json};
use ureq::http::Uri;
use ureq::tls::{ClientCert, PrivateKey, RootCerts};

use super::EtcdOptions;
use crate::store::StoreError;
use crate::tls::{certificates, provider, tls_config};

/// Short enough that a lease is renewed in time although one member is silent.
const CALL_TIMEOUT: Duration = Duration::from_secs(3);
const PAGE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RESPONSE_BYTES: u64 = 64 << 20;
const MAX_PREFIX_BYTES: usize = 256;

/// Names of keys are given and taken without the prefix.
pub(crate) struct Etcd {
    agent: ureq::Agent,
    urls: Vec<String>,
    /// The member that answered last.
    current: AtomicUsize,
    /// Ends in a slash.
    prefix: String,
}

impl Etcd {
    /// Opens no connection.
    pub(crate) fn new(options: &EtcdOptions) -> Result<Self, String> {
        let urls: Vec<String> =
            options.urls.iter().map(|url| url.trim().trim_end_matches('/').into()).collect();
        let roots = certificates(options.ca_pem.as_deref().unwrap_or_default());
        for url in &urls {
            if url.contains('@') {
                return Err("--etcd takes no user or password; use a client certificate".into());
            }
            match url
                .parse::<Uri>()
                .ok()
                .filter(|uri| uri.query().is_none())
                .as_ref()
                .and_then(Uri::scheme_str)
            {
                Some("https") if roots.is_empty() => {
                    return Err(format!(
                        "{url} needs --etcd-ca-file, with the certificate of etcd's CA as PEM"
                    ));
                }
                Some("http" | "https") => {}
                _ => {
                    return Err(format!("--etcd: {} is not a URL such as http://127.0.0.1:2379", quote(url)));
                }
            }
        }
        let prefix = options.prefix.trim_end_matches('/');
        if urls.is_empty() || !(1..=MAX_PREFIX_BYTES).contains(&prefix.len()) {
            return Err(format!("--etcd needs a URL, and an --etcd-prefix of 1 to {MAX_PREFIX_BYTES} bytes"));
        }
        let tls = tls_config()
            .root_certs(RootCerts::new_with_certs(&roots))
            .client_cert(options.client_pem.as_deref().map(client_certificate).transpose()?);
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .timeout_connect(Some(CALL_TIMEOUT));
        Ok(Self { agent: config.build().new_agent(), urls, current: 0.into(), prefix: format!("{prefix}/") })
    }

    /// Where the cluster's keys are, for people.
    pub(crate) fn describe(&self) -> String {
        format!("{} in etcd at {}", quote(&self.prefix), self.urls.join(","))
    }

    pub(crate) fn get(&self, name: &str) -> Result<Option<Vec<u8>>, StoreError> {
        let answer = self.call("kv/range", &json!({ "key": self.key(name) }))?;
        answer["kvs"].get(0).map(|pair| bytes(&pair["value"])).transpose()
    }

    /// All under `folder`, in order and without it in their names, fetched `page` at a time.
    pub(super) fn list(&self, folder: &str, page: usize) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        let (mut found, mut request) = (Vec::new(), self.range(folder));
        request["limit"] = page.into();
        loop {
            let answer = self.call_within(PAGE_TIMEOUT, "kv/range", &request)?;
            let pairs = answer["kvs"].as_array().map_or(&[][..], Vec::as_slice);
            for pair in pairs {
                let key = bytes(&pair["key"])?;
                let name = key.get(self.prefix.len() + folder.len()..).unwrap_or_default();
                found.push((String::from_utf8_lossy(name).into_owned(), bytes(&pair["value"])?));
                request["key"] = BASE64_STANDARD.encode([&key[..], &[0]].concat()).into();
            }
            if answer["more"] != true || pairs.is_empty() {
                return Ok(found);
            }
        }
    }

    /// In one transaction: if `name` holds `old`, sets it to `new` under the lease and makes the changes.
    /// Gives whether it holds `new` now, so that repeating it is harmless and tells what became of it.
    pub(super) fn swap(
        &self,
        name: &str,
        old: Option<&str>,
        new: &str,
        lease: &str,
        changes: &[Value],
    ) -> Result<bool, StoreError> {
        let key = self.key(name);
        let compare = match old {
            Some(old) => json!({ "key": key, "target": "VALUE", "value": BASE64_STANDARD.encode(old) }),
            None => json!({ "key": key, "target": "CREATE", "create_revision": "0" }),
        };
        let new = BASE64_STANDARD.encode(new);
        let put = json!({ "request_put": { "key": key, "value": new, "lease": lease } });
        let success: Vec<&Value> = changes.iter().chain([&put]).collect();
        let failure = json!([{ "request_range": { "key": key } }]);
        let answer =
            self.call("kv/txn", &json!({ "compare": [compare], "success": success, "failure": failure }))?;
        Ok(answer["succeeded"] == true || answer["responses"][0]["response_range"]["kvs"][0]["value"] == new)
    }

    /// A change for [`Self::swap`], as are the next two.
    pub(crate) fn put(&self, name: &str, value: &[u8]) -> Value {
        json!({ "request_put": { "key": self.key(name), "value": BASE64_STANDARD.encode(value) } })
    }

    pub(super) fn delete(&self, name: &str) -> Value {
        json!({ "request_delete_range": { "key": self.key(name) } })
    }

    pub(super) fn delete_under(&self, folder: &str) -> Value {
        json!({ "request_delete_range": self.range(folder) })
    }

    /// Gives the lease's id.
    pub(super) fn grant(&self, lifetime: Duration) -> Result<String, StoreError> {
        let answer = self.call("lease/grant", &json!({ "TTL": lifetime.as_secs() }))?;
        answer["ID"].as_str().map(String::from).ok_or_else(|| StoreError::new("etcd granted no lease"))
    }

    /// Gives whether the lease was still there.
    pub(super) fn renew(&self, lease: &str) -> Result<bool, StoreError> {
        let answer = self.call("lease/keepalive", &json!({ "ID": lease }))?;
        let seconds = answer["result"]["TTL"].as_str().and_then(|text| text.parse::<i64>().ok());
        Ok(seconds.is_some_and(|seconds| seconds > 0))
    }

    /// If this fails, the lease runs out by itself.
    pub(super) fn revoke(&self, lease: &str) {
        let _ = self.call("kv/lease/revoke", &json!({ "ID": lease }));
    }

    fn key(&self, name: &str) -> String {
        BASE64_STANDARD.encode(format!("{}{name}", self.prefix))
    }

    /// `folder` ends in a slash, and `0` is the byte after that.
    fn range(&self, folder: &str) -> Value {
        let end = format!("{}0", folder.strip_suffix('/').unwrap_or(folder));
        json!({ "key": self.key(folder), "range_end": self.key(&end) })
    }

    fn call(&self, path: &str, request: &Value) -> Result<Value, StoreError> {
        self.call_within(CALL_TIMEOUT, path, request)
    }

    fn call_within(&self, timeout: Duration, path: &str, request: &Value) -> Result<Value, StoreError> {
        let (body, mut causes) = (request.to_string(), Vec::new());
        let members = self.urls.iter().enumerate().cycle().skip(self.current.load(Ordering::Relaxed));
        for (position, url) in members.take(self.urls.len()) {
            match self.post(&format!("{url}/v3/{path}"), &body, timeout) {
                Ok(answer) => {
                    self.current.store(position, Ordering::Relaxed);
                    return Ok(answer);
                }
                Err(cause) => causes.push(format!("etcd at {url}: {}", printable(&cause))),
            }
        }
        Err(StoreError::new(causes.join("; ")))
    }

    fn post(&self, url: &str, body: &str, timeout: Duration) -> Result<Value, String> {
        let request = self.agent.post(url).config().timeout_global(Some(timeout)).build();
        let mut response =
            request.content_type("application/json").send(body).map_err(|error| error.to_string())?;
        let bytes = response.body_mut().with_config().limit(MAX_RESPONSE_BYTES).read_to_vec();
        let bytes = bytes.map_err(|error| error.to_string())?;
        let answer: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        // Any other JSON would read as "no such key".
        if answer["header"].is_object() || answer["result"]["header"].is_object() {
            return Ok(answer);
        }
        let message = answer["message"].as_str().or(answer["error"]["message"].as_str());
        Err(message.map_or_else(|| format!("{}, with {}", response.status(), quote(&bytes)), String::from))
    }
}

/// The gateway leaves out what is empty.
fn bytes(base64: &Value) -> Result<Vec<u8>, StoreError> {
    let decoded = BASE64_STANDARD.decode(base64.as_str().unwrap_or_default());
    decoded.map_err(|error| StoreError::new(format!("etcd's answer is malformed: {error}")))
}

fn client_certificate(pem: &str) -> Result<ClientCert, String> {
    let (chain, key) = (certificates(pem), PrivateKey::from_pem(pem.as_bytes()));
    let key = key.ok().filter(|_| !chain.is_empty());
    let key = key.ok_or("--etcd-cert-file and --etcd-key-file must hold a certificate and its key as PEM")?;
    // ureq would find this out at its first connection, and panic.
    let der = rustls::pki_types::PrivateKeyDer::try_from(key.der().to_vec())?;
    let ders = chain.iter().map(|certificate| certificate.der().to_vec().into()).collect();
    rustls::sign::CertifiedKey::from_der(ders, der, &provider())
        .map_err(|error| format!("--etcd-key-file is not the key of --etcd-cert-file: {error}"))?;
    Ok(ClientCert::new_with_certs(&chain, key))
}
