//! Asking for a part of a list. If there is more, the answer's `Link` header leads to it.

use serde::Deserialize;
use utoipa::IntoParams;

/// For a list in the order of a name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    /// At most this many; 2000 by default.
    pub limit: Option<usize>,
    /// Those that follow this one, as the `Link` header of the page before gives it.
    pub after: Option<String>,
}

/// For a list in the order of rising ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct LogQuery {
    /// At most this many; 1000 by default.
    pub limit: Option<usize>,
    /// The first that follow this id. Without it, the latest.
    pub after: Option<u64>,
    /// Only those before this id.
    pub before: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PlanFilter {
    /// Only those of this plan.
    pub plan: Option<String>,
}
