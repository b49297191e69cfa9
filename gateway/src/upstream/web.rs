//! HTTP requests to one server: its credentials, and the redirects that are followed.

use std::sync::Arc;

use arc_swap::ArcSwap;
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, Uri, header};
use http_body_util::Full;
use mcpgate_policy::admission::ServerLists;
use url::Url;

use super::{
    Route, ServerSession, Surroundings,
    client::{Aim, Client, Failure, USER_AGENT},
    redirect,
};
use crate::{
    config::{ClientTls, Entry, Transport},
    credentials::{Credentials, Minted},
    outcome::{Reason, Refusal, chain},
    polling::apart,
    protocol::{frame::Body, headers},
};

const MAX_REDIRECTS: usize = 3;

/// A request, apart from where it goes and the credentials that it gets there.
pub struct Draft {
    pub method: http::Method,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Draft {
    pub fn new(method: http::Method, route: &Route, accept: &'static str) -> Self {
        let mut headers = HeaderMap::with_capacity(12);
        headers.insert(header::ACCEPT, HeaderValue::from_static(accept));
        headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        headers.insert(header::VIA, route.via.clone());
        Self { method, headers, body: Bytes::new() }
    }
}

pub struct Web {
    name: String,
    pub url: Url,
    uri: Uri,
    pub credentials: Credentials,
    client: Client,
    /// For other origins: a client certificate is a credential too.
    anonymous_client: Client,
    lists: Arc<ArcSwap<ServerLists>>,
}

impl Web {
    pub fn new(name: &str, url: &Url, entry: &Entry, around: &Surroundings) -> Self {
        // A WebSocket is an upgrade of HTTP/1.1.
        let tls = ClientTls {
            http1_only: matches!(entry.transport, Transport::WebSocket(_)),
            ..entry.tls.clone()
        };

        Self {
            name: name.into(),
            url: url.clone(),
            uri: to_uri(url),
            credentials: Credentials::new(name, url, entry, &around.vault),
            client: Client::new(&tls),
            anonymous_client: Client::new(&ClientTls { identity: None, ..tls }),
            lists: around.lists.clone(),
        }
    }

    /// Sends to the server's URL, or to `url` on its origin. Credentials that are turned down are renewed, once.
    pub async fn fetch(
        &self,
        route: &Route,
        url: Option<&Url>,
        draft: impl Fn() -> Draft,
    ) -> Result<Response<Body>, Refusal> {
        let (mut minted, mut may_renew) = (self.credentials.mint(&route.caller).await?, true);
        loop {
            let response = self.follow(route, url, &minted, &draft).await?;
            let status = response.status();
            if !matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
                return Ok(response);
            }
            let headers = response.into_parts().0.headers;
            let renewed = match may_renew {
                true => {
                    apart(|| self.credentials.renew(&route.caller, &minted, status, &headers))
                        .await?
                }
                false => None,
            };
            may_renew = minted.is_empty();
            minted = renewed.ok_or_else(|| {
                self.failure(
                    Reason::CredentialsRejected,
                    &format!("turned down the gateway's credentials with HTTP {}", status.as_u16()),
                )
            })?;
        }
    }

    async fn follow(
        &self,
        route: &Route,
        url: Option<&Url>,
        minted: &Minted,
        draft: impl Fn() -> Draft,
    ) -> Result<Response<Body>, Refusal> {
        let mut elsewhere = url.cloned();
        // Once a redirect has left the origin, a stranger chooses the path, even back at home.
        let mut is_home = true;
        for _ in 0..=MAX_REDIRECTS {
            let Draft { method, mut headers, body } = draft();
            if is_home {
                self.credentials.inject(&route.caller, minted, &mut headers);
            }
            let mut request = Request::new(Full::new(body));
            (*request.method_mut(), *request.headers_mut()) = (method, headers);
            *request.uri_mut() = elsewhere.as_ref().map_or_else(|| self.uri.clone(), to_uri);
            let client = if is_home { &self.client } else { &self.anonymous_client };
            let aim =
                route.session.as_ref().filter(|_| is_home).map_or(Aim::Any, |session| session.aim);
            let (mut response, address) = client.send(request, aim).await.map_err(|error| {
                let is_sent = matches!(error, Failure::MaybeSent(_));
                let reason = if is_sent { Reason::ConnectionLost } else { Reason::ConnectFailed };
                self.failure(reason, &format!("cannot be reached: {}", chain(&error)))
                    .after_sending(is_sent)
            })?;
            if !matches!(
                response.status(),
                StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT
            ) {
                let may_begin = route.dialect.revision.has_sessions() && route.session.is_none();
                let id = may_begin.then(|| response.headers().get(&headers::SESSION_ID)).flatten();
                if let Some(session) = id.and_then(|id| {
                    ServerSession::new(id, address.filter(|_| self.url.domain().is_some()))
                }) {
                    response.extensions_mut().insert(session);
                }
                return Ok(response);
            }
            let location = response
                .headers()
                .get(header::LOCATION)
                .and_then(|location| location.to_str().ok());
            let target = redirect::target(
                &self.name,
                &self.lists.load(),
                elsewhere.as_ref().unwrap_or(&self.url),
                location.unwrap_or_default(),
            );
            let target = target.map_err(|why| {
                self.failure(
                    Reason::RedirectRefused,
                    &format!("sent a redirect that is not followed: {why}"),
                )
            })?;
            is_home &= target.origin() == self.url.origin();
            elsewhere = Some(target);
        }
        Err(self.failure(
            Reason::RedirectRefused,
            &format!("redirected more than {MAX_REDIRECTS} times"),
        ))
    }

    pub fn failure(&self, reason: Reason, what: &str) -> Refusal {
        reason.because(format!(
            "The server {} ({}) {what}.",
            self.name,
            self.url.origin().ascii_serialization()
        ))
    }

    /// A 4xx is the server's verdict on the request. Any other status says that it is in trouble.
    pub fn bad_status(&self, status: StatusCode) -> Refusal {
        let is_verdict = status.is_client_error()
            && !matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
        let reason = if is_verdict { Reason::RequestRejected } else { Reason::HttpStatus };
        self.failure(reason, &format!("answered HTTP {status}"))
            .after_sending(status.is_server_error())
    }
}

/// A URL that is no valid URI becomes one that the client refuses to send to.
fn to_uri(url: &Url) -> Uri {
    url.as_str().parse().unwrap_or_default()
}
