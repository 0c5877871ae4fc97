//! Holds second deletes until the database's replicas have the writes that they are for.

use anyhow::{Context, ensure};
use futures_util::future::join_all;
use unstale_consumer::Gate;
use unstale_core::{HookError, async_trait};
use unstale_producer::{Error, Position, Store};

use crate::settings::Settings;

#[derive(Clone)]
pub struct Replicas {
    primary: Store,
    replicas: Vec<Store>,
}

impl Replicas {
    /// `None` where none are listed.
    pub fn new(settings: &Settings) -> anyhow::Result<Option<Self>> {
        let Some(list) = &settings.replicas else { return Ok(None) };
        ensure!(!settings.second_delete.0.is_empty(), "--replicas needs a --second-delete, which is off");
        let primary = settings.outbox()?.context("--replicas needs their primary's --database-url")?;
        let replicas: Result<_, _> = list.urls().iter().map(|url| settings.database(url)).collect();
        Ok(Some(Self { primary, replicas: replicas.context("--replicas")? }))
    }

    /// Fails for a wrong password or setting. A database that is down must not keep first deletes waiting.
    pub async fn verify(&self) -> Result<(), Error> {
        let answers = match self.primary.position().await {
            Ok(position) => self.ask(&position).await,
            Err(error) => vec![Err(error)],
        };
        answers.into_iter().filter_map(Result::err).find(|error| !error.is_passing()).map_or(Ok(()), Err)
    }

    async fn ask(&self, position: &Position) -> Vec<Result<bool, Error>> {
        join_all(self.replicas.iter().map(|replica| replica.has_replayed(position))).await
    }
}

#[async_trait]
impl Gate for Replicas {
    async fn position(&self) -> Result<String, HookError> {
        Ok(self.primary.position().await?.0)
    }

    async fn check(&self, position: &str) -> Result<(), HookError> {
        for (replica, has_replayed) in self.replicas.iter().zip(self.ask(&Position(position.into())).await) {
            if !has_replayed? {
                return Err(format!("the replica at {} has not replayed their writes", replica.name()).into());
            }
        }
        Ok(())
    }
}
