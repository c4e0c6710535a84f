//! Reads the problem file of `garua testbed simulate`.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use garua_netem::RttMatrix;
use garua_placement::{Graph, GraphError, Instance, Link, MAX_INSTANCES, MAX_LINKS, NodeId};
use garua_record::suggest::{fix_for, quote};
use serde::Deserialize;

const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_NAME_BYTES: usize = 255;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with rtt, stages and edges")]
struct ProblemFile {
    rtt: PathBuf,
    stages: Vec<Stage>,
    #[serde(default)]
    edges: Vec<Edge>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a stage, such as {\"name\": \"join\"}")]
struct Stage {
    name: String,
    site: Option<String>,
    #[serde(default)]
    state_bytes: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an edge, with from, to and bytes_per_s")]
struct Edge {
    from: String,
    to: String,
    bytes_per_s: f64,
}

/// Each stage is one instance.
pub struct Problem {
    pub matrix: RttMatrix,
    pub stages: Vec<String>,
    pub graph: Arc<Graph>,
}

impl Problem {
    /// An error is in words for the user.
    pub fn load(path: &Path) -> Result<Self, String> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
        Self::parse(&bytes, path.parent().unwrap_or(Path::new("")))
            .map_err(|cause| format!("{}: {cause}", path.display()))
    }

    fn parse(bytes: &[u8], folder: &Path) -> Result<Self, String> {
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(format!("it is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20));
        }
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let file: ProblemFile = serde_json::from_slice(json).map_err(|cause| cause.to_string())?;
        for (what, count, limit) in
            [("stages", file.stages.len(), MAX_INSTANCES), ("edges", file.edges.len(), MAX_LINKS)]
        {
            if count > limit {
                return Err(format!("it has {count} {what}, and the limit is {limit}"));
            }
        }
        let matrix = load_matrix(&file.rtt, folder)?;

        let mut numbers = HashMap::new();
        let mut instances = Vec::new();
        for stage in &file.stages {
            let in_stage = |cause: &dyn std::fmt::Display| format!("stage {}: {cause}", quote(&stage.name));
            if !(1..=MAX_NAME_BYTES).contains(&stage.name.len()) {
                return Err(in_stage(&format!("a name has 1 to {MAX_NAME_BYTES} bytes")));
            }
            if numbers.insert(stage.name.as_str(), instances.len()).is_some() {
                return Err(in_stage(&"it is listed twice; rename one"));
            }
            let site = stage.site.as_ref().map(|site| matrix.index_of(site)).transpose();
            let pinned_to = site.map_err(|cause| in_stage(&cause))?.map(|site| NodeId(site as u64));
            instances.push(Instance { pinned_to, state_bytes: stage.state_bytes, ..Instance::default() });
        }

        let in_edge = |edge: &Edge, cause: String| {
            format!("edge from {} to {}: {cause}", quote(&edge.from), quote(&edge.to))
        };
        let mut links = Vec::new();
        for edge in &file.edges {
            let number = |name: &String| {
                numbers.get(name.as_str()).copied().ok_or_else(|| {
                    let fix = fix_for(name, file.stages.iter().map(|stage| stage.name.as_str()));
                    in_edge(edge, format!("unknown stage {}; {fix}", quote(name)))
                })
            };
            links.push(Link {
                from: number(&edge.from)?,
                to: number(&edge.to)?,
                bytes_per_s: edge.bytes_per_s,
            });
        }
        let graph = Graph::new(instances, links).map_err(|error| match error {
            GraphError::Ends(at) | GraphError::Cycle(at) => {
                in_edge(&file.edges[at], "it closes a cycle, and a plan may have none".to_owned())
            }
            GraphError::Rate(at) => in_edge(
                &file.edges[at],
                format!("bytes_per_s is {:?}, but {error}", file.edges[at].bytes_per_s),
            ),
            GraphError::TooLarge => error.to_string(),
        })?;
        Ok(Self {
            matrix,
            stages: file.stages.into_iter().map(|stage| stage.name).collect(),
            graph: Arc::new(graph),
        })
    }

    /// The name of a node's site, as the matrix spells it.
    pub fn site(&self, node: NodeId) -> &str {
        &self.matrix.spellings()[node.0 as usize]
    }
}

fn load_matrix(rtt: &Path, folder: &Path) -> Result<RttMatrix, String> {
    let Some(path) = [folder.join(rtt), rtt.to_owned()].into_iter().find(|path| path.exists()) else {
        return Err(format!("rtt: there is no file {rtt:?}, beside the problem or in the working folder"));
    };
    RttMatrix::load(path).map_err(|cause| format!("rtt: {cause}"))
}
