use anyhow::Context;
use unstale_core::{AlertConfig, Alerts};
use unstale_producer::Store;

use crate::servers::wait;
use crate::settings::Settings;
use crate::{output, signals};

#[derive(clap::Args)]
pub struct Setup {
    /// Only print the SQL, for another migration tool: that of the database URL's kind, or else PostgreSQL's
    #[arg(long)]
    print_sql: bool,
}

impl Setup {
    pub async fn run(self, settings: &Settings) -> anyhow::Result<()> {
        if self.print_sql {
            let store = settings.outbox()?.map_or_else(|| Store::open("postgres://localhost"), Ok)?;
            return output::bytes(
                settings.schema.iter().fold(store, Store::with_schema).setup_sql().as_bytes(),
            );
        }
        signals::shutdown()?.run_until_cancelled(create(settings)).await.context("interrupted")?
    }
}

async fn create(settings: &Settings) -> anyhow::Result<()> {
    let (outbox, kafka) = (settings.outbox()?, settings.kafka()?);
    // With no hooks: whoever runs this is watching.
    let alerts = Alerts::start(AlertConfig::default());
    let table = async {
        let Some(outbox) = &outbox else {
            return Ok("there is no --database-url, so no outbox was made".into());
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
    })
}

fn outcome(is_new: bool) -> &'static str {
    if is_new { "was created" } else { "is there already" }
}
