//! A caller who has no account connected on a server that wants one.

use std::{sync::Arc, time::Duration};

use http::StatusCode;
use mcpgate_policy::caller::Caller;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{
    Gateway,
    link::{Asked, Link},
};
use crate::{
    credentials::Grants,
    endpoint::names,
    oauth::digest,
    outcome::{Reason, Refusal},
    polling::apart,
    protocol::{Message, Revision, code},
};

/// The one tool that such a server is listed with, and the key of the gateway's question.
const CONNECT: &str = "mcpgate_connect";
/// A client comes back as soon as it has opened the link.
const CONNECT_TIME: Duration = Duration::from_mins(3);
const POLL_INTERVAL: Duration = Duration::from_millis(500);

impl Link {
    /// The server's grants, if they are people's own accounts.
    pub fn accounts(&self) -> Option<&Arc<Grants>> {
        self.server.upstream().grants().filter(|grants| grants.takes_accounts())
    }

    pub async fn lacks_account(&self) -> Result<bool, Refusal> {
        match self.accounts().filter(|grants| grants.is_in_use()) {
            Some(grants) => Ok(!apart(|| grants.is_connected(&self.route.caller)).await?),
            None => Ok(false),
        }
    }

    pub fn connect_tool(&self) -> Value {
        let server = &self.server.name;
        json!({
            "name": self.connect_tool_name(),
            "title": format!("Connect {server}"),
            "description": format!("The tools of {server} need the user's own account. Call this to get the link at which they connect it."),
            "inputSchema": { "type": "object" },
            "annotations": { "readOnlyHint": true },
        })
    }

    pub fn connect_tool_name(&self) -> String {
        self.public(CONNECT, names::tool)
    }

    /// For a retry after the gateway's question: waits for the user, and takes the answer out.
    pub async fn await_account(
        &self,
        request: Message,
        asked: &mut Asked,
    ) -> Result<Message, Refusal> {
        let Some(response) = request.path(&["inputResponses", CONNECT])? else {
            return Ok(request);
        };
        asked.elicits.url = false;
        let connected = async {
            while matches!(self.lacks_account().await, Ok(true)) {
                sleep(POLL_INTERVAL).await;
            }
        };
        if response.get("action").is_some_and(|action| action.is_str("accept")) {
            let _ = timeout(CONNECT_TIME, connected).await;
        }
        request.without_input(CONNECT)
    }
}

/// Says whose link it is. It signs nobody in.
pub fn connect_tag(caller: &Caller) -> String {
    digest(&caller.key()).chars().take(16).collect()
}

/// Adds the link to a refusal for want of an account: by elicitation, if the client can take that.
pub fn with_link(
    gateway: &Gateway,
    refusal: &Refusal,
    server: &str,
    caller: &Caller,
    asked: Option<&Asked>,
) -> Refusal {
    let url = format!("{}/connections/{server}?for={}", gateway.door.origin, connect_tag(caller));
    let text = format!("{} Open {url} to connect it, and then try again.", refusal.message);
    let refusal = Reason::NotConnected.because(text).with_data(Some(json!({ "url": url })));
    let message = format!("Connect your {server} account to the gateway.");
    match asked
        .filter(|asked| asked.elicits.url && asked.method.takes_input())
        .map(|asked| asked.revision)
    {
        Some(Revision::STATELESS) => {
            refusal.asking(CONNECT, json!({ "mode": "url", "url": url, "message": message }), "")
        }
        Some(Revision::LAST_WITH_SESSIONS) => {
            let elicitation = json!({ "mode": "url", "url": url, "message": message, "elicitationId": format!("{:x}", fastrand::u128(..)) });
            refusal
                .with_data(Some(json!({ "elicitations": [elicitation] })))
                .relaying(StatusCode::OK, code::URL_ELICITATION_REQUIRED)
        }
        _ => refusal,
    }
}
