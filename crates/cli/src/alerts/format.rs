//! What each kind of receiver wants to be sent, and how it says no.

use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::Sha256;
use unstale_core::{Alert, AlertState, unix_millis};
use url::Url;

use crate::output::{clipped, time};

/// Chat services refuse long messages.
const MAX_MESSAGE_CHARS: usize = 2000;
const ALERTMANAGER_PATH: &str = "/api/v2/alerts";

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Json,
    Slack,
    Alertmanager,
    Dingtalk,
    Feishu,
}

pub struct Post {
    pub url: Url,
    pub body: String,
    /// For the header `X-Unstale-Signature`.
    pub signature: Option<String>,
}

impl Format {
    pub fn of(url: &Url) -> Self {
        match url.host_str().unwrap_or_default() {
            "hooks.slack.com" => Self::Slack,
            "oapi.dingtalk.com" => Self::Dingtalk,
            "open.feishu.cn" | "open.larksuite.com" => Self::Feishu,
            _ if url.path().ends_with(ALERTMANAGER_PATH) => Self::Alertmanager,
            _ => Self::Json,
        }
    }

    pub fn can_sign(self) -> bool {
        matches!(self, Self::Json | Self::Dingtalk | Self::Feishu)
    }

    pub fn post(self, alert: &Alert, mut url: Url, secret: Option<&str>, now: SystemTime) -> Post {
        let mut signature = None;
        let body = match self {
            Self::Json => {
                let body = json!(alert);
                signature =
                    secret.map(|secret| format!("sha256={}", hex::encode(hmac(secret, &body.to_string()))));
                body
            }
            // A key such as `<!channel>` must not page everyone.
            Self::Slack => {
                let text = text(alert).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
                json!({"text": text, "mrkdwn": false})
            }
            Self::Alertmanager => {
                if url.path() == "/" {
                    url.set_path(ALERTMANAGER_PATH);
                }
                let mut body = json!({
                    "labels": {"alertname": format!("unstale_{}", alert.kind), "subject": alert.subject},
                    "annotations": {"summary": alert.message, "description": alert.action},
                });
                if alert.state == AlertState::Resolved {
                    body["endsAt"] = time(now).into();
                }
                json!([body])
            }
            Self::Dingtalk => {
                if let Some(secret) = secret {
                    let millis = unix_millis(now).to_string();
                    let sign = STANDARD.encode(hmac(secret, &format!("{millis}\n{secret}")));
                    url.query_pairs_mut().append_pair("timestamp", &millis).append_pair("sign", &sign);
                }
                json!({"msgtype": "text", "text": {"content": text(alert)}})
            }
            Self::Feishu => {
                // Its text has tags, such as `<at>`, and no way to escape them.
                let mut body =
                    json!({"msg_type": "text", "content": {"text": text(alert).replace('<', "＜")}});
                if let Some(secret) = secret {
                    let seconds = (unix_millis(now) / 1000).to_string();
                    body["sign"] = STANDARD.encode(hmac(&format!("{seconds}\n{secret}"), "")).into();
                    body["timestamp"] = seconds.into();
                }
                body
            }
        };
        Post { url, body: body.to_string(), signature }
    }

    /// Whether the body of a 200 says that the alert was not taken.
    pub fn is_refusal(self, body: &[u8]) -> bool {
        let reply: Value = serde_json::from_slice(body).unwrap_or_default();
        let is_nonzero = |name: &str| reply[name].as_i64().is_some_and(|code| code != 0);
        let has_error =
            reply["error"].is_object() || reply["error"].as_str().is_some_and(|text| !text.is_empty());
        // Elsewhere, `code` is as likely to be 200.
        (self == Self::Feishu && is_nonzero("code"))
            || is_nonzero("errcode")
            || reply["ok"] == false
            || has_error
    }
}

fn text(alert: &Alert) -> String {
    let (Alert { kind, subject, action, .. }, message) = (alert, clipped(&alert.message, MAX_MESSAGE_CHARS));
    match alert.state {
        AlertState::Firing => format!("[unstale] FIRING {kind} ({subject})\n{message}\n{action}"),
        AlertState::Resolved => format!("[unstale] RESOLVED {kind} ({subject})\nIt was: {message}"),
    }
}

fn hmac(key: &str, message: &str) -> Vec<u8> {
    let mac = Hmac::<Sha256>::new_from_slice(key.as_bytes()).expect("HMAC takes a key of any length");
    mac.chain_update(message).finalize().into_bytes().to_vec()
}

#[cfg(test)]
mod tests {
    use unstale_core::{AlertKind, from_unix_millis};

    use super::*;

    fn post(format: Format) -> (Post, Value) {
        let alert = Alert::new(AlertKind::Test, AlertState::Firing, "s", "key <!channel> <at>");
        let url = "http://localhost/send?access_token=t".parse().unwrap();
        let post = format.post(&alert, url, Some("SECret"), from_unix_millis(1_700_000_000_123));
        let body = serde_json::from_str(&post.body).unwrap();
        (post, body)
    }

    /// The expected values are from `openssl dgst -sha256 -hmac`.
    #[test]
    fn signatures_follow_each_service() {
        let query =
            "access_token=t&timestamp=1700000000123&sign=OmGiPmJRcUwKhTAN7hkvSONpoCr1pXe%2Flu%2FelmLUltk%3D";
        assert_eq!(post(Format::Dingtalk).0.url.query(), Some(query));
        let feishu = post(Format::Feishu).1;
        assert_eq!(feishu["timestamp"], "1700000000");
        assert_eq!(feishu["sign"], "5iSV9Pr3uPe5co6u1yZRRkYDEYGNySKiq4yfM953e9A=");
    }

    #[test]
    fn a_key_cannot_mention_anyone() {
        for format in [Format::Slack, Format::Feishu] {
            assert!(!post(format).0.body.contains('<'));
        }
    }

    #[test]
    fn the_url_tells_the_format() {
        let of = |url: &str| Format::of(&url.parse().unwrap());
        assert_eq!(of("https://hooks.slack.com/services/T/B/x"), Format::Slack);
        assert_eq!(of("https://oapi.dingtalk.com/robot/send?access_token=x"), Format::Dingtalk);
        assert_eq!(of("https://open.feishu.cn/open-apis/bot/v2/hook/x"), Format::Feishu);
        assert_eq!(of("http://alertmanager:9093/api/v2/alerts"), Format::Alertmanager);
        assert_eq!(of("https://example.com/hooks.slack.com"), Format::Json);
    }

    #[test]
    fn only_errors_are_refusals() {
        for body in [r#"{"errcode":310000}"#, r#"{"ok":false}"#, r#"{"error":"no"}"#] {
            assert!(Format::Json.is_refusal(body.as_bytes()), "{body}");
        }
        for body in ["", "ok", "[]", r#"{"errcode":0}"#, r#"{"code":200,"error":null}"#] {
            assert!(!Format::Json.is_refusal(body.as_bytes()), "{body}");
        }
        assert!(
            Format::Feishu.is_refusal(br#"{"code":19021}"#) && !Format::Feishu.is_refusal(br#"{"code":0}"#)
        );
    }
}
