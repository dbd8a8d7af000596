//! HS256 signatures keyed with a token's secret.

use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use kadm_config::Token;

fn key(token: &Token) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, token.secret().as_bytes())
}

/// kubeadm compares signatures as text, so the header must be exactly this.
fn header(token: &Token) -> String {
    URL_SAFE_NO_PAD.encode(format!(r#"{{"alg":"HS256","kid":"{}"}}"#, token.id()))
}

fn signature(token: &Token, payload: &str) -> String {
    URL_SAFE_NO_PAD
        .encode(hmac::sign(&key(token), format!("{}.{}", header(token), URL_SAFE_NO_PAD.encode(payload)).as_bytes()))
}

/// The compact form, without its payload.
pub fn detached(token: &Token, payload: &str) -> String {
    format!("{}..{}", header(token), signature(token, payload))
}

pub fn is_valid(token: &Token, payload: &str, detached_signature: &str) -> bool {
    aws_lc_rs::constant_time::verify_slices_are_equal(
        detached(token, payload).as_bytes(),
        detached_signature.as_bytes(),
    )
    .is_ok()
}

/// The flattened JSON form, with its payload.
pub fn whole(token: &Token, payload: &str) -> String {
    let encoded = URL_SAFE_NO_PAD.encode(payload);
    serde_json::json!({"payload": encoded, "protected": header(token), "signature": signature(token, payload)})
        .to_string()
}

/// The payload of that form, if the token has signed it.
pub fn open(token: &Token, whole: &[u8]) -> Option<String> {
    let parts: serde_json::Value = serde_json::from_slice(whole).ok()?;
    let payload = String::from_utf8(URL_SAFE_NO_PAD.decode(parts["payload"].as_str()?).ok()?).ok()?;
    let given = format!("{}..{}", parts["protected"].as_str()?, parts["signature"].as_str()?);
    is_valid(token, &payload, &given).then_some(payload)
}
