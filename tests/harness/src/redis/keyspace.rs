use redis::{RedisResult, Value};

use super::Redis;
use crate::eventually;

/// The keys of database 0, alike on a [`Redis`], a [`Sentinel`](crate::Sentinel) and a
/// [`Cluster`](crate::Cluster). A call waits until a primary serves each of its keys.
#[expect(async_fn_in_trait, reason = "callers have concrete types, whose futures are Send")]
pub trait Keyspace {
    /// The nodes that now take writes.
    async fn primaries(&self) -> Vec<&Redis>;

    /// Sets the keys, with no TTL.
    async fn fill(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) {
        for_each_key(self, "SET", &owned(keys), &["cached"]).await;
    }

    /// Whether the key exists.
    async fn exists(&self, key: impl AsRef<[u8]>) -> bool {
        !self.present([key]).await.is_empty()
    }

    /// Those of the keys that exist.
    async fn present(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<String> {
        present(self, &owned(keys)).await
    }

    /// Waits until none of the keys exists.
    async fn wait_gone(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) {
        let keys = owned(keys);
        eventually("keys to be deleted", || async {
            let left = present(self, &keys).await;
            if left.is_empty() { Ok(()) } else { Err(format!("{} left, such as {}", left.len(), left[0])) }
        })
        .await;
    }
}

impl Keyspace for Redis {
    /// The server itself, whatever its role, so that a replica can be read.
    async fn primaries(&self) -> Vec<&Redis> {
        vec![self]
    }
}

fn owned(keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<Vec<u8>> {
    keys.into_iter().map(|key| key.as_ref().to_vec()).collect()
}

async fn present(keyspace: &(impl Keyspace + ?Sized), keys: &[Vec<u8>]) -> Vec<String> {
    let replies = for_each_key(keyspace, "EXISTS", keys, &[]).await;
    let found = keys.iter().zip(replies).filter(|(_, reply)| *reply == Some(Value::Int(1)));
    found.map(|(key, _)| String::from_utf8_lossy(key).into_owned()).collect()
}

/// Offers each key to every primary, since only its owner accepts it. That needs no map of the slots.
async fn for_each_key(
    keyspace: &(impl Keyspace + ?Sized),
    command: &str,
    keys: &[Vec<u8>],
    rest: &[&str],
) -> Vec<Option<Value>> {
    eventually(&format!("a primary to take {command} for each key"), || async {
        let mut replies = vec![None; keys.len()];
        let primaries = keyspace.primaries().await;
        // A slot's importer is asked last: it would deny a key that the owner still has.
        for asking in [false, true] {
            for node in &primaries {
                offer(node, asking, command, keys, rest, &mut replies)
                    .await
                    .map_err(|error| error.to_string())?;
            }
        }
        match replies.iter().position(Option::is_none) {
            Some(index) => Err(format!("none took {}", String::from_utf8_lossy(&keys[index]))),
            None => Ok(replies),
        }
    })
    .await
}

async fn offer(
    node: &Redis,
    asking: bool,
    command: &str,
    keys: &[Vec<u8>],
    rest: &[&str],
    replies: &mut [Option<Value>],
) -> RedisResult<()> {
    let open: Vec<usize> = (0..keys.len()).filter(|&index| replies[index].is_none()).collect();
    for batch in open.chunks(10_000) {
        let mut pipeline = redis::pipe();
        for &index in batch {
            if asking {
                pipeline.cmd("ASKING").ignore();
            }
            pipeline.cmd(command).arg(&keys[index]).arg(rest);
        }
        let results: Vec<RedisResult<Value>> =
            pipeline.ignore_errors().query_async(&mut node.try_connection().await?).await?;
        for (&index, result) in batch.iter().zip(results) {
            replies[index] = result.ok();
        }
    }
    Ok(())
}
