//! Posts alerts. A webhook's URL is its password, so no error may quote it.

use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use reqwest::Client;
use reqwest::header::CONTENT_TYPE;
use unstale_core::{Alert, AlertHook, HookError, async_trait};
use url::Url;

use super::Format;
use super::format::Post;
use crate::logging::causes;
use crate::output::clipped;
use crate::settings::{Secret, Settings};

pub const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLY_BYTES: usize = 16 << 10;
/// Well inside the five minutes after which Alertmanager takes silence for a resolution.
const ALERTMANAGER_REPEAT: Duration = Duration::from_secs(60);

pub struct Webhook {
    client: Client,
    url: Url,
    format: Format,
    secret: Option<Secret>,
}

impl Webhook {
    pub fn new(settings: &Settings) -> anyhow::Result<Option<Self>> {
        let Some(url) = &settings.alert_webhook else { return Ok(None) };
        let url = Url::parse(url.expose()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("--alert-webhook: it must be a URL that starts with http:// or https://")?;
        let format = settings.alert_format.unwrap_or(Format::of(&url));
        let secret = settings.alert_secret.clone();
        ensure!(secret.is_none() || format.can_sign(), "--alert-secret: {format:?} takes no signature");
        // A redirected POST turns into a GET, which would succeed and deliver nothing.
        let mut client = Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
        if url.scheme() == "http" {
            client = client.tls_certs_only([]);
        }
        let client = client.user_agent(concat!("unstale/", env!("CARGO_PKG_VERSION"))).build();
        Ok(Some(Self { client: client.context("--alert-webhook")?, url, format, secret }))
    }

    async fn post(
        &self,
        Post { url, body, signature }: Post,
    ) -> reqwest::Result<(reqwest::StatusCode, Vec<u8>)> {
        let mut request = self.client.post(url).header(CONTENT_TYPE, "application/json").body(body);
        if let Some(signature) = signature {
            request = request.header("X-Unstale-Signature", signature);
        }
        let (mut response, mut reply) = (request.send().await?, Vec::new());
        while reply.len() < MAX_REPLY_BYTES
            && let Some(chunk) = response.chunk().await?
        {
            reply.extend(chunk);
        }
        Ok((response.status(), reply))
    }

    /// The reply, unless it repeats some part of the URL or the secret, as error pages do.
    fn quote(&self, reply: &[u8]) -> String {
        const SHORTEST_TOKEN: usize = 6;
        let reply = String::from_utf8_lossy(reply);
        let path = self.url.path().split('/');
        let query = self
            .url
            .query()
            .unwrap_or_default()
            .split('&')
            .filter_map(|pair| pair.rsplit('=').find(|part| !part.is_empty()));
        let mut secrets = (path.chain(query).filter(|part| part.len() >= SHORTEST_TOKEN))
            .chain(self.url.password())
            .chain(self.secret.as_ref().map(Secret::expose));
        let is_unfit = reply.trim().is_empty() || secrets.any(|secret| reply.contains(secret));
        if is_unfit { String::new() } else { format!(": {}", clipped(reply.trim(), 200)) }
    }
}

#[async_trait]
impl AlertHook for Webhook {
    async fn send(&self, alert: &Alert) -> Result<(), HookError> {
        let secret = self.secret.as_ref().map(Secret::expose);
        let post = self.format.post(alert, self.url.clone(), secret, SystemTime::now());
        let failure = match self.post(post).await {
            Err(error) => format!("can't be reached: {}", causes(&error.without_url())),
            Ok((status, reply)) if !status.is_success() => format!("answered {status}{}", self.quote(&reply)),
            Ok((_, reply)) if self.format.is_refusal(&reply) => {
                format!("refused the alert{}", self.quote(&reply))
            }
            Ok(_) => return Ok(()),
        };
        Err(format!("the webhook {failure}").into())
    }

    fn repeat_every(&self) -> Option<Duration> {
        (self.format == Format::Alertmanager).then_some(ALERTMANAGER_REPEAT)
    }
}
