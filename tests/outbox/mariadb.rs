#[path = "every/mod.rs"]
mod every;

use crate::mysql::*;

fn builder() -> unstale_harness::MySqlBuilder {
    Server::builder().mariadb()
}

async fn shared() -> &'static Server {
    Server::shared_mariadb().await
}
