//! OAUTHBEARER tokens from a command.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::Value;
use unstale_core::{HookError, async_trait};
use unstale_kafka::{Token, TokenSource};

use crate::settings::Secret;

/// For a token that doesn't say. MSK's last three times as long.
const ASSUMED_LIFE: Duration = Duration::from_secs(300);

pub struct TokenCommand(pub Secret);

#[async_trait]
impl TokenSource for TokenCommand {
    async fn token(&self) -> Result<Token, HookError> {
        let output = crate::shell::run(&self.0, b"").await.map_err(|error| format!("{error:#}"))?;
        let wrong = "--kafka-token-command must print only a token, or JSON with `access_token`";
        Ok(parse(String::from_utf8_lossy(&output).trim(), SystemTime::now()).ok_or(wrong)?)
    }
}

/// Reads a bare token, or the reply of an OAuth token endpoint.
fn parse(output: &str, now: SystemTime) -> Option<Token> {
    let reply: Value = if output.starts_with('{') { serde_json::from_str(output).ok()? } else { Value::Null };
    let value = if reply.is_null() { output } else { reply["access_token"].as_str()? };
    let stated =
        reply["expires_in"].as_u64().and_then(|seconds| now.checked_add(Duration::from_secs(seconds)));
    let expires = stated.or_else(|| jwt_expiry(value)).unwrap_or(now + ASSUMED_LIFE);
    let is_token = !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_graphic());
    is_token.then(|| Token { value: value.into(), expires })
}

fn jwt_expiry(token: &str) -> Option<SystemTime> {
    let claims: Value =
        serde_json::from_slice(&URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()?;
    UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(claims["exp"].as_f64()?).ok()?)
}

#[test]
fn a_token_lasts_as_long_as_it_says() {
    let read = |output: &str| {
        parse(output, UNIX_EPOCH).map(|token| (token.value, unstale_core::unix_millis(token.expires) / 1000))
    };
    let jwt = format!("e30.{}.", URL_SAFE_NO_PAD.encode(r#"{"exp":42}"#));
    assert_eq!(read(&jwt), Some((jwt, 42)));
    assert_eq!(read("opaque"), Some(("opaque".into(), 300)));
    assert_eq!(read(r#"{"access_token":"t","expires_in":60}"#), Some(("t".into(), 60)));
    for wrong in ["", "Logging in\ntoken", r#"{"error":"invalid_client"}"#] {
        assert_eq!(read(wrong), None);
    }
}
