use std::time::Duration;

use http::{Method, Version};
use mcpgate_tests::*;
use rustix::process::Signal;
use serde_json::json;

use crate::{folder, serve};

#[tokio::test]
async fn serves_both_http_versions_and_a_trailing_slash() {
    let mock = Mock::plain().await;
    let gate = serve(mock.config("")).await;
    for (client, version) in
        [(gate.client(), Version::HTTP_11), (gate.client().http2().at("/mcp/s/"), Version::HTTP_2)]
    {
        let response =
            client.send("tools/call", json!({ "name": "echo", "arguments": { "a": 1 } })).await;
        assert_eq!(response.version, version);
        assert_eq!(text(&response.answer().await), r#"{"a":1}"#);
    }
}

#[tokio::test]
async fn serves_with_a_given_certificate_or_with_none() {
    let (mock, authority) = (Mock::plain().await, Authority::default());
    let (certificate, key) = authority.issue();
    let files = folder().file("tls.crt", certificate).file("tls.key", key);
    let gate =
        files.serve(&(mock.config("") + "auth: none\ntls: { cert: tls.crt, key: tls.key }")).await;
    assert_eq!(
        Client::new(&gate.url, &authority.pem()).at("/mcp/s").names("tools/list").await,
        ["echo"]
    );
    assert!(gate.metric("mcpgate_tls_expiry_timestamp_seconds", &[]).await > now() as f64);

    let gate = serve(mock.config("") + "tls: none").await;
    assert_eq!(gate.client().names("tools/list").await, ["echo"]);
    assert_eq!(gate.client().http2().names("tools/list").await, ["echo"]);
}

#[tokio::test]
async fn a_path_that_nearly_matches_is_never_served_without_authentication() {
    let mock = Mock::plain().await;
    let gate = serve(mock.config("")).await;
    let stranger = gate.client().without("authorization");
    for path in ["/mcp/s", "/mcp/s/", "/mcp/s?x=1", "/mcp", "/mcp/other"] {
        assert_eq!(stranger.at(path).send("tools/list", json!({})).await.status, 401, "{path}");
    }
    for path in [
        "//mcp/s",
        "/mcp//s",
        "/mcp/s//",
        "/MCP/s",
        "/mcp/s/x",
        "/mcp/%73",
        "/mcp/s;a",
        "/mcps",
        "/metrics",
        "/.well-known/oauth-protected-resource/mcp/s",
    ] {
        assert_eq!(stranger.at(path).send("tools/list", json!({})).await.status, 404, "{path}");
    }
    assert!(mock.all().is_empty());
}

#[tokio::test]
async fn metrics_on_loopback_are_not_served_under_a_foreign_name() {
    let mock = Mock::plain().await;
    let gate = serve(mock.config("")).await;
    for (path, host, status) in [
        ("/metrics", "localhost:9090", 200),
        ("/metrics", "[::1]:9090", 200),
        ("/metrics", "192.0.2.7:9090", 200),
        ("/metrics", "rebound.example:9090", 403),
        ("/metrics", "127.0.0.1.rebound.example", 403),
        ("/readyz", "balancer.example", 200),
    ] {
        let client = Client::new(&gate.admin_url(path), "").header("host", host);
        assert_eq!(client.get().await.status, status, "{host}{path}");
    }
}

#[tokio::test]
async fn checks_host_and_origin_and_answers_cors() {
    let mock = Mock::plain().await;
    let gate = serve(
        mock.config("")
            + "publicUrl: https://mcp.example.com\nallowedOrigins: [\"https://Chat.example.com/\"]",
    )
    .await;
    let own = gate.url.as_str();
    for (name, value, status) in [
        ("host", "mcp.example.com:444", 200),
        ("host", "[::1]:1", 200),
        ("host", "evil.example", 403),
        ("host", "localhost.evil.example", 403),
        ("origin", "https://mcp.example.com", 200),
        ("origin", own, 200),
        ("origin", "https://chat.example.com", 200),
        ("origin", "http://mcp.example.com", 403),
        ("origin", "http://localhost:1", 403),
        ("origin", "null", 403),
    ] {
        let response = gate.client().header(name, value).send("ping", json!({})).await;
        assert_eq!(
            (response.status, response.header("www-authenticate")),
            (status, None),
            "{name}: {value}"
        );
        assert_eq!(
            response.header("access-control-allow-origin"),
            (name == "origin" && status == 200).then_some(value)
        );
    }
    assert_eq!(gate.last_record(), "bad_origin origin_not_allowed");

    let browser =
        gate.client().without("authorization").header("origin", "https://chat.example.com");
    let preflight = browser
        .header("access-control-request-headers", "authorization,mcp-param-x")
        .raw(Method::OPTIONS, None)
        .await;
    assert_eq!(preflight.header("access-control-allow-headers"), Some("authorization,mcp-param-x"));
    let challenge = browser.send("ping", json!({})).await;
    assert_eq!(
        (challenge.status, challenge.header("access-control-expose-headers")),
        (401, Some("mcp-session-id,www-authenticate"))
    );
}

#[tokio::test]
async fn forwards_bytes_as_they_came() {
    const RESULT: &str = r#"{ "z":1.0, "big":123456789012345678901234567890,"half":"\ud83d", "e":1E400,"content":[],"\u00e9":"\/" }"#;
    let mock = Mock::new(|seen| seen.calls("echo").then(|| seen.answer(RESULT))).await;
    let gate = serve(mock.config("")).await;
    for id in ["0", "\"0\"", "-7", "\"\""] {
        let call = format!(
            r#"{{"params":{{"arguments":{{"n":1.0,"m":123456789012345678901234567890}},"name":"echo"}}, "x":[],"id":{id},"method":"tools/call","jsonrpc":"2.0"}}"#
        );
        assert_eq!(
            gate.client().post(call.clone()).await.text().await,
            format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{RESULT}}}"#)
        );
        assert_eq!(mock.last("tools/call").body, call);
        let refused = gate.client().post(call.replace("echo", "nothing")).await.answer().await;
        assert_eq!(refused["id"].to_string(), id);
    }
}

#[tokio::test]
async fn forwards_each_event_as_it_completes() {
    let progress = json!({ "jsonrpc": "2.0", "method": "notifications/progress", "params": { "progressToken": 1, "progress": 1 } });
    let first = progress.clone();
    let mock =
        Mock::new(move |seen| seen.calls("echo").then(|| Reply::events([&first]).open())).await;
    let gate = serve(mock.config("")).await;
    let response = gate.client().send("tools/call", json!({ "name": "echo" })).await;
    assert_eq!(response.header("x-accel-buffering"), Some("no"));
    let mut events = response.events();
    assert_eq!(events.message().await, progress);
    mock.push(mock.last("tools/call").response("{}"));
    assert_eq!(events.message().await["result"], json!({}));
    assert_eq!(events.next().await, None);
}

#[tokio::test]
async fn a_silent_call_becomes_a_stream_with_keep_alives() {
    let mock = Mock::new(|seen| {
        seen.calls("echo").then(|| seen.say("late").after(Duration::from_secs(17)))
    })
    .await;
    let gate = serve(mock.config("")).await;
    let mut events = gate.client().send("tools/call", json!({ "name": "echo" })).await.events();
    assert!(events.next().await.unwrap().starts_with(':'));
    assert_eq!(text(&events.message().await), "late");
}

#[tokio::test]
async fn a_request_that_loops_back_is_refused() {
    let target = std::sync::Arc::new(std::sync::OnceLock::<String>::new());
    let location = target.clone();
    let mock =
        Mock::new(move |_| Some(Reply::empty(307).header("location", location.get()?))).await;
    let gate = serve(mock.config("") + "auth: none\ntls: none").await;
    target.set(format!("http://127.0.0.1:{}/mcp/s", gate.port)).unwrap();
    assert_has(gate.client().ask("ping", json!({})).await, "come back to the gateway");
    assert_eq!(mock.all().len(), 1);
}

#[tokio::test]
async fn on_sigterm_open_calls_finish_and_streams_end() {
    let mock =
        Mock::new(|seen| seen.calls("echo").then(|| Reply::sse([": working\n\n"]).open())).await;
    let mut gate = serve(mock.config("")).await;
    let client = gate.client().session().await;
    let mut notifications = client.get().await.events();
    let call = client.send("tools/call", json!({ "name": "echo" })).await;
    gate.signal(Signal::TERM);
    while notifications.next().await.is_some() {}
    assert_eq!(gate.admin("/readyz").await.0, 503);
    mock.push(mock.last("tools/call").response("{}"));
    assert_eq!(call.answer().await["result"], json!({}));
    assert_eq!(gate.exit_code().await, Some(0));
}
