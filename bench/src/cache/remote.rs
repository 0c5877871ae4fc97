//! Reads from Redis.

use std::hint::black_box;

use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Client, IntoConnectionInfo, Value, cmd};
use unstale_cache::{Cache, CacheConfig, RedisConfig, Tagged};
use unstale_harness::{Cluster, Redis};
use unstale_redis::Command;

use super::contest::{Case, Contest};
use super::{KEYS, TTL, User, cache, client, keys, no_load};

const BATCH: usize = 100;
const HIT: Case = Case { name: "", floor: "", callers: 1, keys_per_call: 1, target: Some(95.0) };

/// The same users three times: cached, cached with a tag, and as bare values.
struct Filled {
    cache: Cache,
    ids: Vec<usize>,
    plain: Vec<String>,
    tagged: Vec<Tagged>,
    bare: Vec<String>,
}

impl Filled {
    async fn new(url: &str) -> Self {
        let (cache, plain, bare) = (cache(url, CacheConfig::default()), keys("user"), keys("bare"));
        let tagged: Vec<_> = keys("team").into_iter().map(|key| Tagged::new(key, ["org:7"])).collect();
        let Ok(_) = cache.warm(0..KEYS, |id| &plain[*id], TTL, 4, User::load_all).await;
        let Ok(_) = cache.warm(0..KEYS, |id| &tagged[*id], TTL, 4, User::load_all).await;
        let sets =
            bare.iter().enumerate().map(|(id, key)| Command { key: key.as_bytes(), cmd: set(key, id) });
        assert!(client(url).query_all(&sets.collect::<Vec<_>>()).await.iter().all(Result::is_ok));
        Self { cache, ids: (0..KEYS).collect(), plain, tagged, bare }
    }

    async fn hit(&self, call: usize) {
        black_box(self.cache.get_or_load(&self.plain[call % KEYS], TTL, no_load::<User>).await.unwrap());
    }

    async fn tagged_hit(&self, call: usize) {
        black_box(self.cache.get_or_load(&self.tagged[call % KEYS], TTL, no_load::<User>).await.unwrap());
    }

    async fn batch(&self, call: usize) {
        let (ids, key) = (batch(&self.ids, call), |id: &usize| &self.plain[*id]);
        black_box(
            self.cache.get_or_load_many(ids, key, TTL, |_| no_load::<[(usize, User); 0]>()).await.unwrap(),
        );
    }
}

fn batch<T>(all: &[T], call: usize) -> &[T] {
    &all[call * BATCH % KEYS..][..BATCH]
}

fn set(key: &str, id: usize) -> redis::Cmd {
    let payload = rmp_serde::to_vec_named(&User::new(id)).unwrap();
    cmd("SET").arg(key).arg(payload).arg("EX").arg(TTL.as_secs()).take()
}

fn decode(reply: Value) -> User {
    let Value::BulkString(payload) = reply else { panic!("a miss") };
    rmp_serde::from_slice(&payload).unwrap()
}

/// Against the client library's own connection, with the same deadline.
pub async fn standalone(contest: &Contest) {
    let server = Redis::builder().config("save \"\"").start().await;
    let filled = Filled::new(&server.url()).await;
    let info = server
        .url()
        .into_connection_info()
        .unwrap()
        .set_tcp_settings(TcpSettings::default().set_nodelay(true));
    let settings = AsyncConnectionConfig::new().set_response_timeout(Some(RedisConfig::new("").timeout));
    let connection =
        Client::open(info).unwrap().get_multiplexed_async_connection_with_config(&settings).await.unwrap();
    let send = async |command: &redis::Cmd| connection.clone().send_packed_command(command).await.unwrap();
    let get =
        async |call: usize| drop(black_box(decode(send(cmd("GET").arg(&filled.bare[call % KEYS])).await)));
    let decode_all =
        |replies: Vec<Value>| drop(black_box(replies.into_iter().map(decode).collect::<Vec<_>>()));

    for callers in [1, 64] {
        let case = Case { name: "hit", floor: "GET", callers, ..HIT };
        contest.run(case, async |call| filled.hit(call).await, get).await;
        let case = Case { name: "hit with a tag", target: None, ..case };
        contest.run(case, async |call| filled.tagged_hit(call).await, get).await;
    }
    let case = Case { name: "100 hits", floor: "100 GETs in a pipeline", keys_per_call: BATCH, ..HIT };
    let gets = async |call| {
        let mut pipeline = redis::pipe();
        batch(&filled.bare, call).iter().for_each(|key| _ = pipeline.cmd("GET").arg(key));
        decode_all(connection.clone().send_packed_commands(&pipeline, 0, BATCH).await.unwrap());
    };
    contest.run(case, async |call| filled.batch(call).await, gets).await;
    let mget = async |call| {
        decode_all(send(cmd("MGET").arg(batch(&filled.bare, call))).await.into_sequence().unwrap())
    };
    contest
        .run(Case { floor: "MGET", target: None, ..case }, async |call| filled.batch(call).await, mget)
        .await;

    let miss = async |call: usize| {
        let load = || async { Ok::<_, !>(User::new(call)) };
        let Ok(_) = filled.cache.get_or_load(&format!("new:{call}"), TTL, load).await;
    };
    let aside = async |call: usize| {
        let key = format!("new:{call}");
        send(cmd("GET").arg(&key)).await;
        send(&set(&key, call)).await;
    };
    contest.run(Case { name: "miss", floor: "GET, then SET", target: None, ..HIT }, miss, aside).await;
}

/// Against the same routing of commands to shards.
pub async fn cluster(contest: &Contest) {
    let cluster = Cluster::start().await;
    let (filled, redis) = (Filled::new(&cluster.url()).await, client(&cluster.url()));
    fn get(key: &String) -> Command<'_> {
        Command { key: key.as_bytes(), cmd: cmd("GET").arg(key).take() }
    }
    let one = async |call: usize| {
        drop(black_box(decode(redis.query(get(&filled.bare[call % KEYS])).await.unwrap())))
    };
    for callers in [1, 64] {
        let case = Case { name: "Cluster: hit", floor: "GET", callers, ..HIT };
        contest.run(case, async |call| filled.hit(call).await, one).await;
    }
    let case = Case { name: "Cluster: hit with a tag", floor: "GET", target: None, ..HIT };
    contest.run(case, async |call| filled.tagged_hit(call).await, one).await;

    let many = async |call| {
        let replies = redis.query_all(&batch(&filled.bare, call).iter().map(get).collect::<Vec<_>>()).await;
        black_box(replies.into_iter().map(|reply| decode(reply.unwrap())).collect::<Vec<_>>());
    };
    let case =
        Case { name: "Cluster: 100 hits", floor: "100 GETs in pipelines", keys_per_call: BATCH, ..HIT };
    contest.run(case, async |call| filled.batch(call).await, many).await;
}
