use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use sqlx::PgPool;
use unstale_cache::Cache;
use unstale_producer::{Intent, Outbox};

/// Entries are deleted when their rows change, so they can live long.
const TTL: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone)]
pub struct Shop {
    pub pool: PgPool,
    pub outbox: Outbox,
    pub cache: Cache,
}

pub fn routes(shop: Shop) -> Router {
    Router::new()
        .route("/products/{id}", get(show_product))
        .route("/products/{id}/cents", put(set_price))
        .route("/orders", post(order))
        .with_state(shop)
}

#[derive(Clone, Serialize, Deserialize)]
struct Product {
    name: String,
    cents: i64,
    stock: i64,
}

fn product_key(id: i64) -> String {
    format!("product:{id}")
}

async fn show_product(State(shop): State<Shop>, Path(id): Path<i64>) -> Result<Json<Product>, Failure> {
    let product = shop.cache.get_or_load(&product_key(id), TTL, || load_product(&shop.pool, id)).await?;
    product.map(Json).ok_or(Failure::NoSuchProduct)
}

async fn load_product(pool: &PgPool, id: i64) -> sqlx::Result<Option<Product>> {
    let query = sqlx::query_as("select name, cents, stock from products where id = $1").bind(id);
    Ok(query.fetch_optional(pool).await?.map(|(name, cents, stock)| Product { name, cents, stock }))
}

/// The usual write: the intent and the commit in one call.
async fn set_price(
    State(shop): State<Shop>,
    Path(id): Path<i64>,
    Json(cents): Json<i64>,
) -> Result<(), Failure> {
    let mut tx = shop.pool.begin().await?;
    let update =
        sqlx::query("update products set cents = $1 where id = $2 returning id").bind(cents).bind(id);
    update.fetch_one(&mut *tx).await?;
    shop.outbox.commit(tx, Intent::key(product_key(id))).await?;
    Ok(())
}

/// A write in steps, each of which enqueues its own intent. If one product is sold out, all are rolled back.
async fn order(State(shop): State<Shop>, Json(mut ids): Json<Vec<i64>>) -> Result<(), Failure> {
    // Rows are locked in one order, so that two orders can't deadlock.
    ids.sort();
    let mut tx = shop.pool.begin().await?;
    for &id in &ids {
        let update = sqlx::query("update products set stock = stock - 1 where id = $1 returning id").bind(id);
        update.fetch_one(&mut *tx).await?;
        shop.outbox.enqueue(&mut tx, &Intent::key(product_key(id))).await?;
    }
    tx.commit().await?;
    shop.outbox.delete_now(&Intent::keys(ids.into_iter().map(product_key))).await;
    Ok(())
}

enum Failure {
    NoSuchProduct,
    /// The price or the stock would be out of range.
    Refused,
    Internal(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        match error.downcast_ref() {
            Some(sqlx::Error::RowNotFound) => Self::NoSuchProduct,
            Some(sqlx::Error::Database(cause)) if cause.is_check_violation() => Self::Refused,
            _ => Self::Internal(error),
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = match self {
            Self::NoSuchProduct => StatusCode::NOT_FOUND,
            Self::Refused => StatusCode::CONFLICT,
            Self::Internal(error) => {
                tracing::error!("a request failed: {error:#}");
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        status.into_response()
    }
}
