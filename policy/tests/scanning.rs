//! The scanner reads 64 bytes at a time, and must read an escape the same wherever in those it lies.

use mcpgate_policy::json::{Document, Error};

const VALID: &[&str] = &[
    r"\n",
    r#"\""#,
    r"\\",
    r#"\\\""#,
    r"\\\\",
    r"\/",
    r"\b",
    r"\f",
    r"\r",
    r"\t",
    r"\u00e9",
    r"\uFaAf",
    r"\u0909",
    r"\\u",
    r"\ud83d\ude00",
];
const INVALID: &[&str] = &[
    r"\x", r"\\\ ", r"\é", r"\u", r"\u123", r"\u/000", r"\u0:00", r"\u00@0", r"\u000G", r"\u`000",
    r"\u0g00", r"\U0000", "\n", "\\\n", "\0", r#"\\""#,
];

/// At each distance from the first escape, and from the end of the text.
fn placed(piece: &str) -> impl Iterator<Item = String> {
    let text =
        move |before, after| format!(r#""\t{}{piece}{}""#, "x".repeat(before), "x".repeat(after));
    (0..140).flat_map(move |before| [0, 1, 7, 80].map(|after| text(before, after)))
}

#[test]
fn a_valid_escape_is_read_as_serde_json_reads_it() {
    for text in VALID.iter().flat_map(|escape| placed(escape)) {
        let document = Document::parse(text.clone().into(), 1).expect(&text);
        assert_eq!(
            document.root().as_str().unwrap(),
            serde_json::from_str::<String>(&text).unwrap()
        );
    }
}

#[test]
fn an_invalid_escape_is_refused() {
    for text in INVALID.iter().flat_map(|escape| placed(escape)) {
        let parsed = Document::parse(text.clone().into(), 1);
        assert!(matches!(parsed, Err(Error::Syntax(_))), "{text}");
    }
}

#[test]
fn a_string_that_is_cut_short_is_refused() {
    for text in placed(r#"\\\"\u00e9"#) {
        for end in text.len() - 12..text.len() {
            assert!(
                Document::parse(text.as_bytes()[..end].to_vec().into(), 1).is_err(),
                "{text} to {end}"
            );
        }
    }
}
