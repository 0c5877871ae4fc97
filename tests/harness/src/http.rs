use crate::DEADLINE;

/// An HTTP client that has a deadline and ignores the machine's proxy settings.
pub fn http_client() -> reqwest::Client {
    // reqwest is built without a TLS provider, and refuses to make a client until there is one.
    #[allow(deprecated, reason = "the harness needs no post-quantum algorithms")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().no_proxy().timeout(DEADLINE).build().expect("build an HTTP client")
}

/// The status and body of a GET, or `None` if nothing answers.
pub async fn http_get(url: &str) -> Option<(u16, String)> {
    let response = http_client().get(url).send().await.ok()?;
    Some((response.status().as_u16(), response.text().await.ok()?))
}
