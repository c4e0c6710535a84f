//! Plans that run at each site, and what else a fleet of sites needs.

mod confinement;
mod limits;
mod locally;
mod quiet;
mod rehearsal;
mod rollouts;
mod shares;
mod sites;

use serde_json::Value;

use crate::harness::{Cluster, wait_for};

/// A cloud, and a gateway that only dials out for each shop, whose files are in a folder of its name.
fn with_shops(shops: &[(&str, &str)]) -> Cluster {
    let mut cluster = Cluster::start(&["cloud"]);
    shops.iter().for_each(|(name, flags)| add_shop(&mut cluster, name, flags));
    cluster
}

fn add_shop(cluster: &mut Cluster, name: &str, flags: &str) {
    std::fs::create_dir_all(cluster.scratch.path(name)).unwrap();
    cluster.start_node(name, &format!("--label shop --allow-path {name} {flags}"));
}

fn share(status: &Value, site: &str) -> Value {
    let mut shares = status["sites"].as_array().into_iter().flatten();
    shares.find(|share| share["site"] == site).cloned().unwrap_or_default()
}

#[track_caller]
fn wait_for_share(cluster: &Cluster, site: &str, key: &str, value: impl Into<Value>) -> Value {
    let value = value.into();
    wait_for(&format!("{key} {value} at {site}"), || {
        Some(share(&cluster.get("/v1/plans/p"), site)).filter(|share| share[key] == value)
    })
}

/// The `n` of one site's rows.
fn numbers_of(rows: &[Value], site: &str) -> Vec<u64> {
    rows.iter().filter(|row| row["site"] == site).map(|row| row["n"].as_u64().unwrap()).collect()
}
