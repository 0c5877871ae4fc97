use std::sync::Arc;

use super::{Cluster, Redis, Sentinel};
use crate::{Ca, PASSWORD, Port, Process, Scratch, Tool};

/// Sets up a [`Redis`], or each node of a [`Sentinel`] or [`Cluster`].
#[derive(Clone, Default)]
pub struct RedisBuilder {
    pub(super) password: bool,
    pub(super) ca: Option<Arc<Ca>>,
    lines: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Plain,
    Cluster,
    Sentinel,
}

impl RedisBuilder {
    /// Adds a line of `redis.conf`, which overrides the harness's own.
    pub fn config(mut self, line: &str) -> Self {
        self.lines.push(line.into());
        self
    }

    /// Makes the default user need [`PASSWORD`], which URLs then carry.
    pub fn password(mut self) -> Self {
        self.password = true;
        self
    }

    /// Serves TLS, without asking for client certificates. URLs then start with `rediss://`.
    pub fn tls(mut self, ca: &Ca) -> Self {
        self.ca = Some(Arc::new(ca.duplicate()));
        self
    }

    /// Starts one server, and returns once it answers.
    pub async fn start(self) -> Redis {
        self.start_as(Mode::Plain).await
    }

    /// Starts a primary, a replica and three sentinels.
    pub async fn sentinel(self) -> Sentinel {
        Sentinel::form(self).await
    }

    /// Starts a Cluster of three primaries, each with this many replicas.
    pub async fn cluster(self, replicas: usize) -> Cluster {
        Cluster::form(self, replicas).await
    }

    /// The same password and TLS, without the lines.
    pub(super) fn access(&self) -> Self {
        Self { lines: Vec::new(), ..self.clone() }
    }

    pub(super) async fn start_as(self, mode: Mode) -> Redis {
        let folder = Scratch::new("redis");
        let (plain_port, bus_port) = (Port::reserve(), Port::reserve());
        let tls_port = self.ca.is_some().then(Port::reserve);
        let mut config = format!("bind 127.0.0.1\nport {plain_port}\n");
        if mode != Mode::Sentinel {
            config += "enable-debug-command yes\nrepl-diskless-sync-delay 0\n";
        }
        if mode == Mode::Cluster {
            config += &format!("cluster-enabled yes\ncluster-port {bus_port}\ncluster-node-timeout 2000\n");
            // A validity factor of 0 lets a replica take over however long ago it was cut off.
            config += "cluster-require-full-coverage no\ncluster-replica-validity-factor 0\n";
            config += "cluster-allow-replica-migration no\n";
        }
        if self.password {
            config += &format!("requirepass {PASSWORD}\nmasterauth {PASSWORD}\n");
        }
        if let (Some(ca), Some(port)) = (&self.ca, &tls_port) {
            let (authority, certificate, key) = (ca.path(), ca.certificate(), ca.key());
            config += &format!("tls-port {port}\ntls-ca-cert-file {authority:?}\n");
            config += &format!("tls-cert-file {certificate:?}\ntls-key-file {key:?}\n");
            config += "tls-auth-clients no\ntls-replication yes\ntls-cluster yes\n";
        }
        // A file rather than arguments, so that a role that Sentinel assigns survives a restart.
        let mut command = Tool::Redis.command();
        command.current_dir(folder.path()).arg(folder.write("redis.conf", config + &self.lines.join("\n")));
        if mode == Mode::Sentinel {
            command.arg("--sentinel");
        }
        let process = Process::server("Redis", command, libc::SIGKILL);
        let redis = Redis { process, options: self, plain_port, tls_port, bus_port, folder };
        redis.wait_ready().await;
        redis
    }
}
