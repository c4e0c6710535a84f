//! Accounts, sessions, tokens, the audit log, and two people on one plan.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use super::{Caller, EVENS, PASSWORD, list, text};
use crate::harness::{Cluster, Process, field, wait_until};

#[test]
fn a_session_needs_its_csrf_token_and_ends_with_its_password_or_account() {
    let mut cluster = Cluster::start(&[]);
    let ann = Caller::account(&cluster, "ann", "admin");
    let new_token = || json!({"name": "t"});
    for forged in [ann.without("x-csrf-token"), ann.with("x-csrf-token", "wrong")] {
        forged.is_refused(403, "X-CSRF-Token", "POST /v1/tokens", new_token());
    }
    ann.with("sec-fetch-site", "same-site").is_refused(403, "another site", "GET /v1/backup", Value::Null);
    let form = Caller::stranger(&cluster).with("content-type", "text/plain");
    form.expect(415, "POST /auth/sign-in", json!({"name": "ann", "password": PASSWORD}));
    for page in ["GET /", "GET /v1/me"] {
        let policy =
            ann.send(page, Value::Null).headers()["content-security-policy"].to_str().unwrap().to_owned();
        assert!(policy.contains("script-src 'self';") && !policy.contains("unsafe"), "{policy}");
    }

    cluster.restart_coordinator();
    let stranger = Caller::stranger(&cluster);
    let (ann, elsewhere) = (Caller { url: stranger.url.clone(), ..ann }, stranger.sign_in("ANN", PASSWORD));
    let token = stranger.bearing(text(&ann.expect(201, "POST /v1/tokens", new_token())["token"]));
    ann.is_refused(403, "is wrong", "PUT /v1/me/password", json!({"current": "x", "new": "battery staple"}));
    ann.is_refused(422, "10 to 256", "PUT /v1/me/password", json!({"current": PASSWORD, "new": "short"}));
    ann.expect(204, "PUT /v1/me/password", json!({"current": PASSWORD, "new": "battery staple"}));
    elsewhere.is_refused(401, "sign in again", "GET /v1/me", Value::Null);

    let backup = ann.begin("GET /v1/backup", Value::Null).body_mut().read_to_vec().unwrap();
    let backup = String::from_utf8_lossy(&backup);
    assert!(
        backup.contains("$argon2id$")
            && !backup.contains("battery staple")
            && !backup.contains(&token.headers[0].1[7..])
    );

    let admin = Caller::admin(&cluster);
    admin.expect(200, "PATCH /v1/accounts/ann", json!({"role": "viewer"}));
    assert_eq!([&ann, &token].map(|it| it.get("/v1/me")["role"].clone()), ["viewer", "viewer"]);
    token.is_refused(403, "cannot hand out", "POST /v1/tokens", json!({"name": "t", "role": "admin"}));
    ann.expect(204, "DELETE /v1/me/session", Value::Null);
    ann.expect(401, "GET /v1/me", Value::Null);
    admin.expect(204, "DELETE /v1/accounts/ann", Value::Null);
    Caller::account(&cluster, "ann", "admin");
    token.expect(401, "GET /v1/me", Value::Null);
}

#[test]
fn accounts_tokens_saved_stages_and_the_audit_log_are_restored_from_a_backup() {
    let mut cluster = Cluster::start(&[]);
    let ann = Caller::account(&cluster, "ann", "operator");
    let token = ann.expect(201, "POST /v1/tokens", json!({"name": "t"}));
    let stage = json!({"role": "source", "text": "type = 'generator'"});
    let (saved, history) = (ann.expect(201, "PUT /v1/saved-stages/ticks", stage), ann.get("/v1/audit"));
    cluster.garua("backup kept").expect(0, &[]);
    cluster.restore_coordinator("kept");
    let program = Caller::stranger(&cluster).bearing(text(&token["token"]));
    assert_eq!([program.get("/v1/saved-stages/ticks"), program.get("/v1/audit")], [saved, history]);
    Caller::stranger(&cluster).sign_in("ann", PASSWORD);
}

#[test]
fn a_new_admin_token_ends_what_the_old_one_made() {
    let mut cluster = Cluster::start(&[]);
    cluster.scratch.write("made.token", &cluster.garua("tokens create t").stdout);
    cluster.restart_coordinator();
    cluster.garua("whoami --token-file made.token").expect(0, &[]);
    std::fs::remove_file(cluster.scratch.path("coordinator/admin.token")).unwrap();
    cluster.restart_coordinator();
    cluster.garua("whoami --token-file made.token").expect(2, &["revoked"]);
}

#[test]
fn guessing_is_slowed_and_audited_without_what_was_typed() {
    let cluster = Cluster::start(&[]);
    let (bob, stranger) = (Caller::account(&cluster, "bob", "viewer"), Caller::stranger(&cluster));
    stranger.is_refused(401, "is wrong", "POST /auth/sign-in", json!({"name": "my secret", "password": "x"}));
    let guess = || stranger.send("POST /auth/sign-in", json!({"name": "bob", "password": "guess"})).status();
    assert!(std::iter::repeat_with(guess).take(20).take_while(|status| *status == 401).count() < 20);
    let refused = stranger.send("POST /auth/sign-in", json!({"name": "bob", "password": "guess"}));
    assert!(refused.status() == 429 && refused.headers().contains_key("retry-after"), "{refused:?}");

    bob.expect(403, "DELETE /v1/plans/p", Value::Null);
    bob.expect(403, "GET /v1/audit?user=admin.token", Value::Null);
    let own = bob.get("/v1/audit");
    assert!(list(&own).iter().all(|entry| entry["user"] == "bob" && entry["address"] == "127.0.0.1"));
    let last = list(&own).last().unwrap();
    assert_eq!(
        [&last["action"], &last["plan"], &last["status"]],
        [&json!("delete-plan"), &json!("p"), &json!(403)]
    );
    let all = cluster.json("audit --after 0 --limit 4");
    assert_eq!(field(list(&all), "user"), json!(["admin.token", "bob", "?", "bob"]));
    assert_eq!(field(list(&all), "status"), json!([201, 200, 401, 401]));
    assert!(all[0]["detail"] == "`bob`, as viewer" && !all.to_string().contains("secret"), "{all}");
}

#[test]
fn an_invitation_leads_to_a_token_that_can_be_revoked_and_links_work_once() {
    let cluster = Cluster::start(&[]);
    let stranger = Caller::stranger(&cluster);
    let link = cluster.garua("invitations create eva --role operator").expect(0, &[]).stdout.clone();
    assert_eq!(cluster.json("invitations list")[0]["name"], "eva");
    let log_in = |arguments: &str| {
        let mut command = cluster.scratch.command(&format!("login {arguments} --api {}", stranger.url));
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        writeln!(child.stdin.take().unwrap(), "{PASSWORD}\r").unwrap();
        child.wait().unwrap().code()
    };
    assert_eq!([0; 2].map(|_| log_in(&format!("--invitation {link} --save eva.token"))), [Some(0), Some(2)]);
    assert_eq!(log_in("eva --save second.token --lifetime 1s"), Some(0));
    let as_eva = |command: &str| cluster.garua(&format!("{command} --token-file eva.token"));
    assert_eq!(as_eva("whoami").stdout, "eva (operator)\n");
    as_eva("accounts list").expect(2, &["needs the role of admin"]);
    wait_until("the token to expire", || cluster.garua("whoami --token-file second.token").status == Some(2));

    let code = json!({"code": as_eva("console").stdout.trim().rsplit_once("/#/link/").unwrap().1});
    let browser = stranger.open_session("POST /auth/link", code.clone());
    stranger.is_refused(401, "used up", "POST /auth/link", code);
    assert_eq!(browser.get("/v1/me")["name"], "eva");
    let mut followed = browser.with("accept", "text/event-stream").begin("GET /v1/events/live", Value::Null);

    let tokens = cluster.json("tokens list");
    assert!(list(&tokens).len() == 1 && tokens[0].get("token").is_none(), "{tokens}");
    cluster.garua(&format!("tokens revoke {}", text(&tokens[0]["id"]))).expect(0, &[]);
    as_eva("whoami").expect(2, &["revoked"]);
    browser.expect(401, "GET /v1/me", Value::Null);
    followed.body_mut().read_to_string().expect("the stream ends with the session");
}

#[test]
fn a_join_token_expires_and_takes_no_other_nodes_name() {
    let mut cluster = Cluster::start(&["a"]);
    let join = |cluster: &Cluster, name: &str, token: &str| {
        let arguments = cluster.node_arguments(name).replace("coordinator/join.token", "given.token");
        cluster.scratch.write("given.token", token);
        Process::start(cluster.scratch.command(&arguments.replace("nodes/", "new/")))
    };
    let create = |cluster: &Cluster, flags: &str| {
        cluster.garua(&format!("join-tokens create {flags}")).expect(0, &[]).stdout.clone()
    };
    let (any, only_b, brief) =
        (create(&cluster, ""), create(&cluster, "--node b"), create(&cluster, "--lifetime 1s"));
    wait_until("the token to expire", || list(&cluster.json("join-tokens list")).len() == 3);
    join(&cluster, "c", &brief).wait().expect(1, &["the join token expired at"]);
    join(&cluster, "c", &only_b).wait().expect(1, &["admits only the node `b`"]);
    cluster.nodes.remove("a");
    join(&cluster, "a", &any).wait().expect(1, &["belongs to another node", "--node a"]);
    cluster.garua("join-tokens revoke join.token").expect(0, &[]);
    cluster.restart_coordinator();
    join(&cluster, "c", &cluster.file("coordinator", "join.token")).wait().expect(1, &["has been revoked"]);

    let _joined = [("b", only_b), ("c", any)].map(|(name, token)| {
        let node = join(&cluster, name, &token);
        wait_until("the node to join", || cluster.node(name)["status"] == "up");
        node
    });
    cluster.start_node("a", "");
}

#[test]
fn two_people_cannot_overwrite_each_other_unawares() {
    let cluster = Cluster::start(&["a"]);
    let [ann, bob] = ["ann", "bob"].map(|name| Caller::account(&cluster, name, "operator"));
    let (put, version) =
        ("PUT /v1/plans/p", |divisor: u32| json!(EVENS.replace("% 2", &format!("% {divisor}"))));
    let created = ann.with("if-none-match", "*").send(put, version(2));
    let first = created.headers()["etag"].to_str().unwrap();
    bob.with("if-none-match", "*").is_refused(412, "exists already", put, version(3));
    bob.expect(200, put, version(2));
    bob.is_refused(428, "version 1 of plan `p` was applied by `ann`", put, version(3));

    let racing = std::thread::scope(|scope| {
        let attempts = [(&ann, 3), (&bob, 4)].map(|(caller, divisor)| {
            scope.spawn(move || caller.with("if-match", first).send(put, version(divisor)).status().as_u16())
        });
        attempts.map(|attempt| attempt.join().unwrap())
    });
    let (winner, loser) = match racing {
        [200, 412] => ("ann", &bob),
        [412, 200] => ("bob", &ann),
        other => panic!("{other:?}"),
    };
    assert_eq!(field(list(&cluster.json("versions p")), "applied_by"), json!(["ann", winner]));
    loser.expect(428, "POST /v1/plans/p/rollback", Value::Null);
    loser.with("if-match", first).is_refused(412, winner, "DELETE /v1/plans/p", Value::Null);

    cluster.scratch.write("p.toml", text(&version(5)));
    cluster.garua("apply p.toml").expect(1, &[winner, "--base 2"]);
    cluster.garua("apply p.toml --base 1").expect(1, &["has changed meanwhile"]);
    assert_eq!(cluster.json("apply p.toml --base 2")["applied_by"], "admin.token");
    assert_eq!(loser.with("if-match", "*").expect(200, put, version(6))["version"], 4);
}
