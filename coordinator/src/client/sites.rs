//! The calls about sites and rollouts.

use garua_plan::PlanText;
use ureq::http::Method;

use super::{Client, ClientError, escape, plan_path};
use crate::api::{Plan, Site, SiteChange};

impl Client {
    pub fn sites(&self) -> Result<Vec<Site>, ClientError> {
        self.get_all("/v1/sites")
    }

    pub fn site(&self, site: &str) -> Result<Site, ClientError> {
        self.get(&format!("/v1/sites/{}", escape(site)))
    }

    pub fn change_site(&self, site: &str, change: &SiteChange) -> Result<(), ClientError> {
        self.send_json(Method::PATCH, &format!("/v1/sites/{}", escape(site)), change).map(drop)
    }

    /// [`Self::apply_with`], for the sites in `waves` first.
    pub fn roll_out(
        &self,
        plan: &str,
        text: &PlanText,
        (discard_state, force): (bool, bool),
        (waves, watch): (&str, Option<&str>),
    ) -> Result<Plan, ClientError> {
        let watch = watch.map(|watch| format!("&watch={}", escape(watch))).unwrap_or_default();
        let query = format!("discard_state={discard_state}&force={force}&rollout={}{watch}", escape(waves));
        let path = format!("{}?{query}", plan_path(plan));
        self.send_plan(Method::PUT, &path, text)
    }

    pub fn continue_rollout(&self, plan: &str) -> Result<Plan, ClientError> {
        self.post(&format!("{}/continue", plan_path(plan)), &serde_json::json!({}))
    }
}
