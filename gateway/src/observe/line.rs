//! The format of an audit line.

use std::{io::Write, net::IpAddr, sync::Arc, time::SystemTime};

use mcpgate_policy::rules::Effect;
use opentelemetry::trace::TraceId;
use serde::Serialize;
use serde_json::json;

#[derive(Default)]
pub struct Line<'a> {
    pub caller: Option<&'a str>,
    pub subject: Option<&'a str>,
    pub issuer: Option<&'a str>,
    pub groups: &'a [String],
    pub client: Option<&'a str>,
    pub ip: Option<IpAddr>,
    pub method: Option<&'a str>,
    pub server: Option<&'a str>,
    pub name: Option<&'a str>,
    pub outcome: &'a str,
    pub rule: Option<&'a str>,
    pub reason: Option<&'a str>,
    pub duration_ms: f64,
    pub request_bytes: usize,
    pub response_bytes: usize,
    pub redactions: usize,
    pub approved: Option<bool>,
    pub shadows: &'a [(Arc<str>, Effect)],
    pub trace_id: Option<TraceId>,
    /// Set on a line that stands for many refusals.
    pub count: Option<u64>,
}

impl Line<'_> {
    /// The JSON object, without its closing brace.
    pub fn open(&self, instance: &str, number: u64) -> Vec<u8> {
        let mut text = Vec::with_capacity(512);
        // Writing to a vector cannot fail.
        let _ =
            write!(text, r#"{{"time":"{}"#, humantime::format_rfc3339_millis(SystemTime::now()));
        text.extend_from_slice(br#"","id":""#);
        text.extend_from_slice(instance.as_bytes());
        member(&mut text, "-", number);
        text.push(b'"');
        string(&mut text, r#","caller":"#, self.caller);
        string(&mut text, r#","subject":"#, self.subject);
        string(&mut text, r#","issuer":"#, self.issuer);
        text.extend_from_slice(br#","groups":["#);
        for (index, group) in self.groups.iter().enumerate() {
            string(&mut text, if index == 0 { "" } else { "," }, Some(group));
        }
        text.push(b']');
        string(&mut text, r#","client":"#, self.client);
        member(&mut text, r#","ip":"#, self.ip);
        string(&mut text, r#","method":"#, self.method);
        string(&mut text, r#","server":"#, self.server);
        string(&mut text, r#","name":"#, self.name);
        string(&mut text, r#","outcome":"#, Some(self.outcome));
        string(&mut text, r#","rule":"#, self.rule);
        string(&mut text, r#","reason":"#, self.reason);
        member(&mut text, r#","durationMs":"#, self.duration_ms);
        member(&mut text, r#","requestBytes":"#, self.request_bytes);
        member(&mut text, r#","responseBytes":"#, self.response_bytes);
        member(&mut text, r#","redactions":"#, self.redactions);
        let shadows = self
            .shadows
            .iter()
            .map(|(rule, effect)| json!({ "rule": &**rule, "effect": effect.to_string() }));
        optional(&mut text, r#","approved":"#, self.approved);
        optional(
            &mut text,
            r#","shadow":"#,
            (!self.shadows.is_empty()).then(|| shadows.collect::<Vec<_>>()),
        );
        optional(&mut text, r#","traceId":"#, self.trace_id.map(|id| id.to_string()));
        optional(&mut text, r#","count":"#, self.count);
        text
    }
}

/// A derived serializer would check each key for escapes on every call.
fn member(text: &mut Vec<u8>, key: &str, value: impl Serialize) {
    text.extend_from_slice(key.as_bytes());
    let _ = serde_json::to_writer(text, &value);
}

/// Few strings need an escape, and a check without an early exit reads many bytes at once.
#[inline(always)]
fn string(text: &mut Vec<u8>, key: &str, value: Option<&str>) {
    let is_plain = |byte: u8| (byte >= b' ') & (byte != b'"') & (byte != b'\\');
    match value.filter(|value| value.bytes().fold(true, |all, byte| all & is_plain(byte))) {
        Some(plain) => [key, "\"", plain, "\""]
            .iter()
            .for_each(|piece| text.extend_from_slice(piece.as_bytes())),
        None => member(text, key, value),
    }
}

fn optional(text: &mut Vec<u8>, key: &str, value: Option<impl Serialize>) {
    value.into_iter().for_each(|value| member(text, key, value));
}
