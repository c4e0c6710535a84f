//! What a plan may say of secrets and servers, and what a node lets it have.

use crate::harness::{Cluster, Scratch};

fn plan(keys: &str) -> String {
    format!("sources.n = {{ type = 'generator', count = 0 }}\nsinks.out = {{ inputs = ['n'], {keys} }}")
}

#[test]
fn a_wrong_setting_is_refused_without_repeating_a_password() {
    let (scratch, mqtt) = (Scratch::new(), "type = 'mqtt', topic = 'a', url = 'mqtt://me@127.0.0.1:9'");
    for (keys, cause) in [
        ("type = 'mqtt', topic = 'a', url = 'mqtt://me:s3c@127.0.0.1:9'", "it holds a password"),
        ("type = 'mqtt', topic = 'a', url = 'mqtt://me:s3c/r@127.0.0.1:9'", "no valid host"),
        ("type = 'mqtt', topic = 'a', url = 'tcp://me:s3c@127.0.0.1:9'", "mqtt:// or mqtts://"),
        ("type = 'mqtt', topic = 'a/#', url = 'mqtt://127.0.0.1:9'", "wildcard"),
        ("type = 'mqtt', topic = '{m}', url = 'mqtt://127.0.0.1:9'", "unknown field `m`"),
        (&format!("{mqtt}, password = 's3c'"), "must name a file or a variable"),
        (&format!("{mqtt}, password = {{ s3c = 1 }}"), "must name a file or a variable"),
        (&format!("{mqtt}, password = {{ env = 'NO_SUCH_SECRET' }}"), "NO_SUCH_SECRET is not set"),
        (&format!("{mqtt}, tls = {{ ca = 'plan.toml' }}"), "has no certificate"),
        (&format!("{mqtt}, qos = 2"), "not 0 or 1"),
        (
            "type = 'postgres', table = 't', url = 'postgres://me@127.0.0.1:9/db?password=s3c'",
            "it has parameters",
        ),
        (
            "type = 'http', url = 'http://127.0.0.1:9', headers = { Authorization = 'Bearer s3c' }",
            "must name a file",
        ),
        ("type = 'http', url = 'http://127.0.0.1:9', headers = { a = \"b\\r\\nc: d\" }", "control character"),
    ] {
        assert!(!scratch.run(&plan(keys)).expect(2, &[cause]).stderr.contains("s3c"), "{keys}");
    }
}

#[test]
fn a_node_gives_only_the_variables_and_commands_that_its_owner_allows() {
    let mut scratch = Scratch::new();
    scratch.variables =
        [("SHARED", "1"), ("PRIVATE", "2"), ("GARUA_ALLOW_ENV", "SHARED"), ("GARUA_ALLOW_COMMAND", "cat a")]
            .map(|(name, value)| (name, value.to_owned()))
            .into();
    let cluster = Cluster::start_in(scratch, &["a"]);
    let posts = |secret| plan(&format!("type = 'http', url = 'http://127.0.0.1:9', token = {secret}"));
    let runs = |command| {
        format!(
            "{}\noperators.it = {{ type = 'multilang', inputs = ['n'], command = {command}, schema = {{ a = 'int' }} }}",
            plan("type = 'stdout'")
        )
    };
    for (plan, cause) in [
        (posts("{ env = 'PRIVATE' }"), "--allow-env PRIVATE"),
        (posts("{ file = '../secret' }"), "--allow-path"),
        (runs("['cat', 'b']"), "--allow-command"),
        (runs("['cat', 'a', 'b']"), "--allow-command"),
    ] {
        let (status, problem) = cluster.try_apply("p", &plan);
        assert!(status == 422 && problem["detail"].as_str().unwrap().contains(cause), "{status} {problem}");
    }
    cluster.apply("p", &posts("{ env = 'SHARED' }"));
    cluster.apply("q", &runs("['cat', 'a']"));
}
