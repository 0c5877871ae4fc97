use std::time::Duration;

use anyhow::{Context, ensure};

use crate::settings::Settings;
use crate::{endpoint, output};

const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Health {
    /// Ask only whether it is alive (/healthz), not whether it is ready
    #[arg(long)]
    live: bool,
}

impl Health {
    pub async fn run(self, settings: &Settings) -> anyhow::Result<()> {
        let listen = settings.listen.as_deref().context("set --listen to that of the process to ask")?;
        let address =
            endpoint::with_host(listen).replace("0.0.0.0:", "127.0.0.1:").replace("[::]:", "[::1]:");
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(TIMEOUT).build()?;
        let path = if self.live { "healthz" } else { "readyz" };
        let response = client.get(format!("http://{address}/{path}")).send().await;
        let response =
            response.map_err(reqwest::Error::without_url).context("nothing answers at --listen")?;
        let (status, answer) = (response.status(), response.text().await?);
        let answer = answer.lines().collect::<Vec<_>>().join("; ");
        ensure!(status.is_success(), "{answer}");
        output::line(output::printable(answer))
    }
}
