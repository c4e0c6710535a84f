//! One machine of a cluster.
