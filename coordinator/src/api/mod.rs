//! What the REST API takes and gives. Times are RFC 3339 text in UTC.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// An enum of plain words, which are the same in JSON and on a terminal. utoipa would miss a word that
/// was matched as a `literal`, and describe the variant's name instead.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:tt,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
        pub enum $name {
            $($(#[$variant_doc])* #[serde(rename = $word)] $variant,)+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)+];
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(word: &str) -> Result<Self, String> {
                match word {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(format!("use one of {}", [$($word),+].join(", "))),
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.pad(match self {
                    $(Self::$variant => $word,)+
                })
            }
        }
    };
}

mod access;
mod events;
mod loads;
mod nodes;
mod operations;
mod paging;
mod placement;
mod plans;
mod queries;
mod saved;
mod savepoints;
mod sites;
mod stage_types;
mod streams;
mod versions;
mod watching;

pub use access::*;
pub use events::*;
pub use loads::*;
pub use nodes::*;
pub use operations::*;
pub use paging::*;
pub use placement::*;
pub use plans::*;
pub use queries::*;
pub use saved::*;
pub use savepoints::*;
pub use sites::*;
pub use stage_types::*;
pub use streams::*;
pub use versions::*;
pub use watching::*;

words! {
    Role {
        Active = "active",
        /// It accepts no nodes, and answers the API with 503.
        Standby = "standby",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Health {
    pub status: String,
    pub role: Role,
    pub version: String,
}

/// An RFC 9457 problem document. For an invalid plan, `detail` includes the members that follow it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    #[serde(rename = "type")]
    pub kind: String,
    pub title: String,
    pub status: u16,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
    /// As in the header `Retry-After`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after_s: Option<u64>,
}
