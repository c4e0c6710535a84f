//! Every route, with no token and with each role.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Caller, text};
use crate::harness::Cluster;

const ROLES: [&str; 3] = ["viewer", "operator", "admin"];

/// A new route has to be entered here, so that somebody decides whose it is.
const ROUTES: [(&str, &str); 4] = [
    ("anybody", "GET /healthz, GET /openapi.json, GET /metrics, POST /auth/sign-in, POST /auth/link, POST /auth/invitation"),
    (
        "viewer",
        "GET /v1/nodes, GET /v1/nodes/*/history, GET /v1/capacity, GET /v1/plans, GET /v1/plans/*,
         GET /v1/plans/*/versions, GET /v1/plans/*/versions/*, GET /v1/plans/*/explanation, GET /v1/plans/*/rejected,
         GET /v1/plans/*/graph, GET /v1/plans/*/history, GET /v1/plans/*/stages/*/records,
         GET /v1/plans/*/stages/*/sample, GET /v1/plans/*/stages/*/sample/live, GET /v1/plans/*/stages/*/frame,
         GET /v1/plans/*/stages/*/instances/*/log, GET /v1/savepoints, GET /v1/streams, GET /v1/operations,
         GET /v1/operations/*, GET /v1/events, GET /v1/events/live, GET /v1/audit, GET /v1/stage-types,
         GET /v1/saved-stages, GET /v1/saved-stages/*, GET /v1/me, DELETE /v1/me/session, PUT /v1/me/password,
         GET /v1/tokens, POST /v1/tokens, DELETE /v1/tokens/*, POST /v1/sign-in-links, GET /v1/sites, GET /v1/sites/*",
    ),
    (
        "operator",
        "PUT /v1/plans/*, DELETE /v1/plans/*, POST /v1/plans/*/diff, POST /v1/plans/*/rollback, POST /v1/plans/*/pause,
         POST /v1/plans/*/resume, POST /v1/plans/*/savepoints, POST /v1/plans/*/stages/*/migrate,
         POST /v1/plans/*/stages/*/scale, POST /v1/plans/*/stages/*/regroup, POST /v1/plans/*/stages/*/rate,
         POST /v1/nodes/*/drain, DELETE /v1/nodes/*/drain, POST /v1/operations/*/cancel, GET /v1/savepoints/*,
         PUT /v1/savepoints/*, DELETE /v1/savepoints/*, DELETE /v1/streams/*, DELETE /v1/streams/*/subscriptions/*,
         POST /v1/check, PUT /v1/saved-stages/*, DELETE /v1/saved-stages/*, PATCH /v1/sites/*,
         POST /v1/plans/*/continue",
    ),
    (
        "admin",
        "DELETE /v1/nodes/*, GET /v1/backup, GET /v1/accounts, POST /v1/accounts, PATCH /v1/accounts/*,
         DELETE /v1/accounts/*, GET /v1/invitations, POST /v1/invitations, DELETE /v1/invitations/*,
         GET /v1/join-tokens, POST /v1/join-tokens, DELETE /v1/join-tokens/*",
    ),
];

fn routes() -> impl Iterator<Item = (&'static str, String)> {
    ROUTES
        .into_iter()
        .flat_map(|(role, routes)| routes.split(',').map(move |route| (role, route.trim().to_owned())))
}

#[test]
fn every_route_lets_in_its_role_and_those_above_and_nobody_else() {
    let cluster = Cluster::start(&[]);
    let stranger = Caller::stranger(&cluster);
    let (description, mut described) = (stranger.get("/openapi.json"), BTreeSet::new());
    for (path, methods) in description["paths"].as_object().unwrap() {
        let path = Vec::from_iter(path.split('/').map(|part| if part.starts_with('{') { "*" } else { part }))
            .join("/");
        for (method, operation) in methods.as_object().unwrap() {
            described.insert((
                operation["x-role"].as_str().unwrap_or("anybody"),
                format!("{} {path}", method.to_uppercase()),
            ));
        }
    }
    let listed = BTreeSet::from_iter(routes());
    assert_eq!(Vec::from_iter(described.symmetric_difference(&listed)), Vec::<&(&str, String)>::new());

    let mut callers = vec![(2, Caller::admin(&cluster))];
    for (rank, role) in ROLES.into_iter().enumerate() {
        let session = Caller::account(&cluster, role, role);
        let token = session.expect(201, "POST /v1/tokens", json!({"name": "test"}));
        callers.extend([(rank, session), (rank, stranger.bearing(text(&token["token"])))]);
    }
    let mut in_order = Vec::from_iter(routes());
    in_order.sort_by_key(|(_, route)| route == "DELETE /v1/me/session");
    for (role, route) in in_order {
        let route = route.replace('*', "1");
        let is_served = |caller: &Caller, route: &str| {
            let answer = caller.send(route, Value::Null);
            let detail = answer.body()["detail"].as_str().unwrap_or_default();
            assert!(
                !detail.contains("no route") && answer.status() != 405 && answer.status().as_u16() < 500,
                "{route}: {answer:?}"
            );
            assert_ne!(answer.status(), 401, "{route}");
            answer.status() != 403
        };
        let Some(needed) = ROLES.iter().position(|it| *it == role) else {
            assert!(is_served(&stranger, &route), "{route}");
            continue;
        };
        for nobody in [stranger.clone(), stranger.bearing("wrong"), stranger.with("authorization", "Bearer")]
        {
            let answer = nobody.send(&route, Value::Null);
            assert_eq!((answer.status().as_u16(), &answer.body()["status"]), (401, &json!(401)), "{route}");
            assert!(answer.headers()["www-authenticate"].to_str().unwrap().starts_with("Bearer"));
        }
        for (rank, caller) in &callers {
            assert_eq!(is_served(caller, &route), *rank >= needed, "{route} as {}", ROLES[*rank]);
            if route.starts_with("GET") && *rank < needed {
                assert!(!is_served(caller, &route.replace("GET", "HEAD")), "{route}");
            }
        }
    }
    for route in ["GET /v1", "GET /v1/unknown", "DELETE /v1/nodes"] {
        stranger.is_refused(401, "admin.token", route, Value::Null);
    }
    for disguised in ["/v1/%62ackup", "/v1//backup", "/v1/backup/", "/v1/me/../backup", "//v1/backup"] {
        callers[2].1.expect(404, &format!("GET {disguised}"), Value::Null);
    }
}
