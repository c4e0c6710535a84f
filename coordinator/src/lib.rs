//! Identities, stored plans, first placement and the REST API.
