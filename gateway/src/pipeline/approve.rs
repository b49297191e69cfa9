//! `effect: ask`. An approval is for one caller, one tool and its exact arguments, once.
//!
//! It waits on the replica that asked, and names that as its owner, so that "once" needs no store.

use std::time::Duration;

use mcpgate_policy::{caller::Caller, json::Json, text::visible};
use moka::sync::CacheBuilder;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};

use super::{
    link::{Asked, Link},
    patience::CANCEL_CHECK,
};
use crate::{
    cluster::{Purpose, Tie},
    memo::Memo,
    outcome::{Reason, Refusal},
    protocol::{Message, Method, Shape},
    state::{random_token, sha256},
};

const KEY: &str = "mcpgate_approval";
/// What is approved is shown whole, and nobody reads more than this.
const MAX_SHOWN_BYTES: usize = 64 << 10;
const MAX_OPEN: u64 = 100_000;
/// For the user to answer a question of the tool's own, after approving it.
const ROUND_TIME: Duration = Duration::from_mins(10);

pub struct Approvals {
    /// The states that stateless clients hold and have not used, and until when each is good.
    unused: Memo<Instant>,
    /// By caller and question: the session-era calls that wait. Each holds a ticket, which bounds them.
    waiting: Mutex<foldhash::HashMap<(String, String), oneshot::Sender<Message>>>,
}

/// What a stateless client brings back.
#[derive(Serialize, Deserialize)]
struct State {
    nonce: String,
    /// The user has agreed, and the tool has since asked something of its own.
    is_given: bool,
    /// The tool's own state, as sealed.
    inner: Option<String>,
}

/// A question that a session-era client has been sent.
pub struct Pending {
    link: Link,
    key: (String, String),
    response: oneshot::Receiver<Message>,
    /// Where the gateway keeps the session, this is how it tells of a cancellation.
    cancelled: Option<oneshot::Receiver<()>>,
}

impl Default for Approvals {
    fn default() -> Self {
        Self {
            unused: Memo::new(
                CacheBuilder::new(MAX_OPEN)
                    .eviction_policy(moka::policy::EvictionPolicy::lru())
                    .time_to_live(Purpose::Approval.lifetime()),
            ),
            waiting: Mutex::default(),
        }
    }
}

impl Approvals {
    /// Takes a client's response, if it is to a question of the gateway's. No server gets one of those.
    pub fn hear(&self, caller: &Caller, response: &Message) -> bool {
        let Some(id) = response.id().and_then(Json::as_str).filter(|id| id.starts_with(KEY)) else {
            return false;
        };
        if let Some(call) = self.waiting.lock().remove(&(caller.key(), id.into())) {
            let _ = call.send(response.clone());
        }
        true
    }
}

impl Link {
    /// For a stateless client: the refusal that asks.
    pub fn ask_in_result(&self, request: &Message, asked: &Asked) -> Result<Refusal, Refusal> {
        let (params, arguments) = self.question(request, asked)?;
        let state = self.seal_approval(asked, &arguments, None, false)?;
        Ok(Reason::ApprovalAsked
            .because("The call awaits the user's approval.")
            .asking(KEY, params, &state))
    }

    /// For a session-era client: the request that asks.
    pub fn ask_on_stream(
        self,
        request: &Message,
        asked: &Asked,
    ) -> Result<(Message, Pending), Refusal> {
        let (params, _) = self.question(request, asked)?;
        let id = format!(
            "{KEY}-{}{}",
            random_token()?,
            self.gateway.claim(&self.route.caller, Tie::All)
        );
        let question = Message::own(
            json!({ "jsonrpc": "2.0", "id": id, "method": "elicitation/create", "params": params })
                .to_string(),
        )?;
        let (key, (sender, response)) = ((self.route.caller.key(), id), oneshot::channel());
        self.approvals().waiting.lock().insert(key.clone(), sender);
        let cancelled = self.route.kept.as_ref().map(|session| session.open_call(&asked.id));
        Ok((question, Pending { link: self, key, response, cancelled }))
    }

    /// Uses up the approval that a stateless retry brings. Gives the request as the server is to
    /// get it, and whether the tool has had it before.
    pub fn take_approval(
        &self,
        retry: Message,
        asked: &mut Asked,
    ) -> Result<(Message, bool), Refusal> {
        let arguments = sha256(retry.canonical_arguments()?.as_bytes());
        let sealed = retry.field("requestState")?.and_then(Json::as_str).unwrap_or_default();
        let state = self
            .open(Purpose::Approval, [&subject(asked), &arguments], &sealed)
            .and_then(|state| serde_json::from_slice::<State>(&state).ok());
        let is_unused = |state: &State| {
            self.approvals().unused.remove(&state.nonce).is_some_and(|until| Instant::now() < until)
        };
        let state = state.filter(is_unused).ok_or_else(|| {
            Reason::ApprovalTimedOut.because("The approval has expired, has been used, or was for other arguments. Call again to ask anew.")
        })?;
        asked.approved = Some(arguments);
        let retry = match state.is_given {
            true => retry,
            false => verdict(retry.path(&["inputResponses", KEY])?)
                .and(retry.without(&["params"], &["inputResponses"]))?,
        };
        let retry = match state.inner {
            Some(inner) => retry.with(&["params", "requestState"], inner.into()),
            None => retry.without(&["params"], &["requestState"]),
        };
        Ok((retry?, state.is_given))
    }

    pub fn seal_approval(
        &self,
        asked: &Asked,
        arguments: &[u8; 32],
        inner: Option<String>,
        is_given: bool,
    ) -> Result<String, Refusal> {
        let (state, time) = (
            State { nonce: random_token()?, is_given, inner },
            if is_given { ROUND_TIME } else { self.approval_timeout() },
        );
        self.approvals().unused.insert(state.nonce.clone(), Instant::now() + time);
        Ok(self.seal(
            Purpose::Approval,
            [&subject(asked), arguments],
            json!(state).to_string().as_bytes(),
        ))
    }

    /// The elicitation's parameters, and a digest of the arguments that it shows.
    fn question(&self, request: &Message, asked: &Asked) -> Result<(Value, [u8; 32]), Refusal> {
        let cannot = |why: &str| {
            Reason::CannotAsk.because(format!(
                "The gateway's policy needs the user's approval for this call, and {why}."
            ))
        };
        if !asked.elicits.form || !self.has_sessions() && !asked.method.takes_input() {
            return Err(cannot("this client cannot ask for it (it lacks elicitation)"));
        }
        let arguments = (request.bytes().len() <= 2 * MAX_SHOWN_BYTES)
            .then(|| request.canonical_arguments())
            .transpose()?;
        let arguments = arguments
            .filter(|text| text.len() <= MAX_SHOWN_BYTES)
            .ok_or_else(|| cannot("arguments of over 64 KiB cannot be shown for that"))?;
        let (kind, name) = match asked.method {
            Method::CallTool => ("Tool", asked.subject.as_str().into()),
            Method::GetPrompt => ("Prompt", asked.subject.as_str().into()),
            Method::ReadResource => ("Resource", asked.subject.as_str().into()),
            _ => ("Method", request.method_name()),
        };
        let advice =
            asked.advice.as_deref().map(|advice| format!("\n{advice}")).unwrap_or_default();
        let message = format!(
            "mcpgate needs your approval for this call.{advice}\n\nServer: {}\n{kind}: {}\nArguments: {arguments}",
            self.server.name,
            visible(&name)
        );
        Ok((
            json!({ "message": message, "requestedSchema": { "type": "object", "properties": {} } }),
            sha256(arguments.as_bytes()),
        ))
    }

    fn approvals(&self) -> &Approvals {
        &self.gateway.lasting.ongoing.approvals
    }

    fn approval_timeout(&self) -> Duration {
        self.gateway.servers.around.limits.approval_timeout
    }
}

impl Pending {
    /// `None` if the client cancels the call, which began at `started`.
    pub async fn outcome(
        &mut self,
        asked: &Asked,
        started: Instant,
    ) -> Option<Result<(), Refusal>> {
        let Self { link, response, cancelled, .. } = self;
        let mut is_cancelled = || {
            link.is_cancelled(asked, started)
                || cancelled.as_mut().is_some_and(|cancelled| cancelled.try_recv().is_ok())
        };
        let deadline = Instant::now() + link.approval_timeout();
        while Instant::now() < deadline {
            let response =
                timeout_at(deadline.min(Instant::now() + CANCEL_CHECK), &mut *response).await;
            match response {
                _ if is_cancelled() => return None,
                Ok(Ok(response)) if response.shape == Shape::Result => {
                    return Some(verdict(response.content()));
                }
                Ok(_) => {
                    return Some(Err(Reason::CannotAsk
                        .because("The client could not ask the user to approve this call.")));
                }
                Err(_waiting) => {}
            }
        }
        Some(Err(Reason::ApprovalTimedOut
            .because("The user did not approve this call in time, so it was not made.")))
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.link.approvals().waiting.lock().remove(&self.key);
    }
}

fn verdict(result: Option<Json<'_>>) -> Result<(), Refusal> {
    match result
        .and_then(|result| result.get("action"))
        .is_some_and(|action| action.is_str("accept"))
    {
        true => Ok(()),
        false => {
            Err(Reason::Declined.because("The user did not approve this call, so it was not made."))
        }
    }
}

fn subject(asked: &Asked) -> Vec<u8> {
    format!("{} {}", asked.method.as_str(), asked.subject).into()
}
