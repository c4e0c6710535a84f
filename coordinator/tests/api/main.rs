//! A coordinator and its nodes in this process, on real sockets, driven through the REST API.

mod cluster;
mod faults;
mod http;
mod moves;
mod plans;
mod stages;
