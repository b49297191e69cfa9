//! The Streamable HTTP transport.

use std::sync::Arc;

use http::{HeaderValue, Response, StatusCode, header};
use mcpgate_policy::json::Json;

use super::{
    Outbound, Post, Replies, Route, events,
    web::{Draft, Web},
};
use crate::{
    outcome::{Reason, Refusal},
    protocol::{
        Message, Method, Revision, Shape,
        frame::{self, Body, Bounds},
        headers,
    },
};

/// What is safe to repeat is sent once more if the connection breaks.
pub async fn send(
    web: &Web,
    bounds: &Arc<Bounds>,
    route: &Route,
    outbound: Outbound<'_>,
) -> Result<Replies, Refusal> {
    let mut may_repeat = !matches!(outbound, Outbound::Message(Post { is_repeatable: false, .. }));
    let mut may_have_run = false;
    loop {
        let replies = match web.fetch(route, None, || draft(route, outbound)).await {
            Ok(response) => interpret(web, bounds, response, route, outbound).await,
            Err(refusal) => Err(refusal),
        };
        let Err(refusal) = replies else { return replies };
        may_have_run |= refusal.may_have_run;
        if refusal.reason != Reason::ConnectionLost || !std::mem::take(&mut may_repeat) {
            return Err(refusal.after_sending(may_have_run));
        }
    }
}

pub fn draft(route: &Route, outbound: Outbound<'_>) -> Draft {
    let revision = route.dialect.revision;
    let mut draft = match outbound {
        Outbound::Message(Post { message, headers: passed_on, .. }) => {
            let mut draft =
                Draft::new(http::Method::POST, route, "application/json, text/event-stream");
            let all = &mut draft.headers;
            all.insert(header::CONTENT_TYPE, HeaderValue::from_static(headers::JSON));
            for (name, value) in passed_on {
                if !revision.has_sessions() || !headers::is_reserved(name) {
                    all.append(name, value.clone());
                }
            }
            if !revision.has_sessions() {
                let method = match message.method {
                    Method::Unknown => headers::encode(&message.method_name()),
                    known => Some(HeaderValue::from_static(known.as_str())),
                };
                let name = message.subject().ok().flatten().and_then(|name| headers::encode(&name));
                for (header, value) in [(&headers::METHOD, method), (&headers::NAME, name)] {
                    value.map(|value| all.insert(header, value));
                }
            }
            Draft { body: message.keep(message.root()).into_bytes(), ..draft }
        }
        Outbound::Listen(after) => {
            let mut draft = Draft::new(http::Method::GET, route, headers::EVENT_STREAM);
            draft.headers.extend(
                after.and_then(|id| Some((headers::LAST_EVENT_ID.clone(), id.try_into().ok()?))),
            );
            draft
        }
        Outbound::Close => Draft::new(http::Method::DELETE, route, headers::JSON),
    };
    if revision > Revision::March2025 {
        draft
            .headers
            .insert(&headers::PROTOCOL_VERSION, HeaderValue::from_static(revision.as_str()));
    }
    if let Some(session) = &route.session {
        draft.headers.insert(&headers::SESSION_ID, session.id.clone());
    }
    draft
}

async fn interpret(
    web: &Web,
    bounds: &Arc<Bounds>,
    response: Response<Body>,
    route: &Route,
    outbound: Outbound<'_>,
) -> Result<Replies, Refusal> {
    let (mut head, mut body) = response.into_parts();
    let status = head.status;
    let is_request =
        matches!(outbound, Outbound::Message(post) if post.message.shape == Shape::Request);
    match (status, outbound) {
        (StatusCode::NOT_FOUND, _) if route.session.is_some() => return Err(session_lost()),
        (
            StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED,
            Outbound::Listen(_) | Outbound::Close,
        ) => {
            return Ok(Replies::whole(StatusCode::METHOD_NOT_ALLOWED, Vec::new()));
        }
        (_, Outbound::Message(_) | Outbound::Close) if status.is_success() && !is_request => {
            frame::discard(body);
            return Ok(Replies::whole(status, Vec::new()));
        }
        _ => body.check_decoded().map_err(Refusal::in_reply)?,
    }
    let session = head.extensions.remove();
    if status.is_success() && headers::has_media_type(&head.headers, headers::EVENT_STREAM) {
        let events = events::Reader::new(body, bounds.clone(), route.caller.clone()).into_stream();
        return Ok(Replies { session, ..Replies::stream(events) });
    }
    let frame = bounds.read(&route.caller, &mut body).await.map_err(Refusal::in_reply)?;
    let messages = events::messages(frame, bounds);
    if status.is_success() {
        return Ok(Replies {
            session,
            ..Replies::whole(status, messages.map_err(Refusal::in_reply)?)
        });
    }
    let are_errors =
        |messages: &Vec<Message>| messages.iter().all(|message| message.shape == Shape::Error);
    match messages.ok().filter(|messages| are_errors(messages) && !status.is_redirection()) {
        Some(errors)
            if route.session.is_some()
                && status == StatusCode::BAD_REQUEST
                && errors.iter().any(blames_session) =>
        {
            Err(session_lost())
        }
        Some(errors) => Ok(Replies::whole(status, errors)),
        None => Err(web.bad_status(status)),
    }
}

fn session_lost() -> Refusal {
    Reason::UnknownSession.because("The server has ended this session. Initialize a new one.")
}

/// Servers modelled on the SDK's examples answer a forgotten session with 400, not 404.
fn blames_session(error: &Message) -> bool {
    let text = error.content().and_then(|error| error.get("message")).and_then(Json::as_str);
    // The request may be sent again on this word, so it must be the transport's and not a tool's.
    let (text, phrases) = (
        text.unwrap_or_default().to_lowercase(),
        ["session id", "session not found", "server not initialized"],
    );
    (text.starts_with("bad request") || error.id().is_none())
        && phrases.iter().any(|phrase| text.contains(phrase))
}
