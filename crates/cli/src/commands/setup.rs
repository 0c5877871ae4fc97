use anyhow::Context;
use unstale_capture::Capture;
use unstale_core::{AlertConfig, Alerts};
use unstale_producer::Store;

use crate::capture::{when_up, with_advice};
use crate::servers::wait;
use crate::settings::Settings;
use crate::{output, signals};

#[derive(clap::Args)]
pub struct Setup {
    /// Only print the SQL, for another migration tool: that of the database URL's kind, or else PostgreSQL's
    #[arg(long)]
    print_sql: bool,
    /// Make no outbox, for a team that only has rules
    #[arg(long)]
    no_outbox: bool,
    /// Prepare for `unstale capture` although there is a [[source]]
    #[arg(long)]
    capture: bool,
}

impl Setup {
    pub async fn run(self, settings: &Settings) -> anyhow::Result<()> {
        // A slot that nobody reads would fill the disk, so rules that may be for a source make none.
        let capture = (self.capture || settings.expects_capture()).then(|| settings.capture()).transpose()?;
        if self.print_sql {
            let store = settings.outbox()?.map_or_else(|| Store::open("postgres://localhost"), Ok)?;
            let outbox = (!self.no_outbox).then(|| settings.schema.iter().fold(store, Store::with_schema));
            let mut sql = outbox.map(|outbox| outbox.setup_sql()).unwrap_or_default();
            if let Some(capture) = capture {
                sql += &capture.setup_sql().await?;
            }
            return output::bytes(sql.as_bytes());
        }
        let outbox = settings.outbox()?.filter(|_| !self.no_outbox);
        signals::shutdown()?
            .run_until_cancelled(create(settings, outbox, capture))
            .await
            .context("interrupted")?
    }
}

async fn create(settings: &Settings, outbox: Option<Store>, capture: Option<Capture>) -> anyhow::Result<()> {
    let kafka = settings.kafka()?;
    // With no hooks: whoever runs this is watching.
    let alerts = Alerts::start(AlertConfig::default());
    let table = async {
        let Some(outbox) = &outbox else {
            let cause = if settings.database_url.is_some() { "" } else { "there is no --database-url, so " };
            return Ok(format!("{cause}no outbox was made"));
        };
        let is_new = wait::for_database(outbox.name(), &alerts, async || outbox.setup().await).await?;
        outbox.close().await;
        anyhow::Ok(format!("the outbox in {} {}", outbox.name(), outcome(is_new)))
    };
    let topics = wait::for_kafka(&kafka, &alerts, async || kafka.ensure_topics().await);
    let (table, new_topics) = tokio::try_join!(table, topics)?;
    output::line(table)?;
    [kafka.topic(), kafka.dead_letter_topic()].into_iter().try_for_each(|topic| {
        output::line(format_args!("the topic {topic} {}", outcome(new_topics.iter().any(|new| new == topic))))
    })?;
    let Some(capture) = capture else { return Ok(()) };
    let is_new = when_up(&capture, &alerts, async || capture.setup().await).await.map_err(with_advice)?;
    output::line(format_args!("what the capture {} needs {}", capture.name(), outcome(is_new)))
}

fn outcome(is_new: bool) -> &'static str {
    if is_new { "was created" } else { "is there already" }
}
