//! Ad hoc queries.

use serde::{Deserialize, Serialize};
use utoipa::IntoParams;

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RecordQuery {
    /// An SQL expression, as in a `filter` stage.
    #[serde(rename = "where")]
    pub condition: Option<String>,
    /// From 1 to 100,000; 100 if absent.
    #[param(minimum = 1, maximum = 100000)]
    pub limit: Option<u32>,
}
