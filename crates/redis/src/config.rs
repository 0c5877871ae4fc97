use std::time::Duration;

use redis::io::tcp::TcpSettings;
use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo};
use url::Url;

/// Where Redis is and how to talk to it.
#[derive(Clone)]
#[non_exhaustive]
pub struct RedisConfig {
    /// `redis://[[user]:password@]host[:port][/database]`, or `rediss://` for TLS. Any node of a Cluster will do.
    ///
    /// | parameter | meaning |
    /// |---|---|
    /// | `master=NAME` | the host is a Sentinel, which watches this primary |
    /// | `node=HOST:PORT` | another Sentinel or Cluster node to ask; may be repeated |
    /// | `sentinel_username`, `sentinel_password` | the Sentinels' own credentials |
    pub url: String,
    /// The deadline for connecting and for each reply. Default: 2 seconds.
    pub timeout: Duration,
    /// The certificates to trust, in PEM, in place of the system's.
    pub ca_pem: Option<Vec<u8>>,
    /// The client's certificate chain and private key, in PEM, for a server that demands them.
    pub identity_pem: Option<(Vec<u8>, Vec<u8>)>,
}

/// A setting that can't work. It never quotes the URL, which may hold a password.
#[derive(Debug, thiserror::Error)]
#[error("the Redis settings are wrong: {0}")]
pub struct ConfigError(String);

fn wrong(cause: impl ToString) -> ConfigError {
    ConfigError(cause.to_string())
}

/// The settings, parsed.
pub(crate) struct Target {
    pub name: String,
    pub timeout: Duration,
    /// The URL's host, then each `node`.
    pub seeds: Vec<Address>,
    pub sentinel: Option<Sentinel>,
    template: ConnectionInfo,
}

pub(crate) struct Sentinel {
    pub master: String,
    credentials: RedisConnectionInfo,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        Some(Self { host: host.trim_matches(['[', ']']).to_owned(), port: port.parse().ok()? })
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl RedisConfig {
    /// The defaults, for this URL.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), timeout: Duration::from_secs(2), ca_pem: None, identity_pem: None }
    }

    pub(crate) fn resolve(self) -> Result<Target, ConfigError> {
        if self.timeout.is_zero() {
            return Err(wrong("the timeout is zero"));
        }
        let url = Url::parse(&self.url).map_err(|error| {
            wrong(format!("{error} in the URL, which should look like redis://host:6379"))
        })?;
        let info = url.clone().into_connection_info().map_err(wrong)?;
        let (ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. }) = info.addr()
        else {
            return Err(wrong("the URL must start with redis:// or rediss://"));
        };
        let mut seeds = vec![Address { host: host.clone(), port: *port }];
        let (mut master, mut credentials) = (None, RedisConnectionInfo::default());
        for (name, value) in url.query_pairs() {
            match &*name {
                "master" => master = Some(value.into_owned()),
                "node" => {
                    seeds.push(Address::parse(&value).ok_or_else(|| wrong("`node` must be HOST:PORT"))?)
                }
                "sentinel_username" => credentials = credentials.set_username(value),
                "sentinel_password" => credentials = credentials.set_password(value),
                // Other clients of the same REDIS_URL choose their protocol with it.
                "protocol" => {}
                _ => {
                    return Err(wrong(
                        "the URL takes only `master`, `node`, `sentinel_username` and `sentinel_password`",
                    ));
                }
            }
        }
        let place =
            master.as_ref().map_or(seeds[0].to_string(), |master| format!("{master} via {}", seeds[0]));
        let name = format!("{place}/{}", info.redis_settings().db());
        let settings = info.redis_settings().clone().set_protocol(redis::ProtocolVersion::RESP2);
        let info =
            info.set_redis_settings(settings).set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let sentinel = master.map(|master| Sentinel { master, credentials });
        Ok(Target { name, timeout: self.timeout, seeds, sentinel, template: self.with_certificates(info)? })
    }

    #[cfg(feature = "tls")]
    fn with_certificates(self, info: ConnectionInfo) -> Result<ConnectionInfo, ConfigError> {
        if matches!(info.addr(), ConnectionAddr::TcpTls { .. }) {
            // The client panics unless a provider is chosen. This fails, harmlessly, if the host has chosen one.
            #[allow(deprecated, reason = "sqlx builds ring already")]
            let _ = rustls::crypto::ring::default_provider().install_default();
        }
        if self.ca_pem.is_none() && self.identity_pem.is_none() {
            return Ok(info);
        }
        let client_tls = self
            .identity_pem
            .map(|(client_cert, client_key)| redis::ClientTlsConfig { client_cert, client_key });
        let certificates = redis::TlsCertificates { client_tls, root_cert: self.ca_pem };
        Ok(redis::Client::build_with_tls(info, certificates).map_err(wrong)?.get_connection_info().clone())
    }

    #[cfg(not(feature = "tls"))]
    fn with_certificates(self, info: ConnectionInfo) -> Result<ConnectionInfo, ConfigError> {
        match (self.ca_pem, self.identity_pem) {
            (None, None) => Ok(info),
            _ => Err(wrong("certificates need the `tls` feature")),
        }
    }
}

impl Target {
    /// How to connect to the server at `address`.
    pub fn connection_info(&self, address: &Address) -> ConnectionInfo {
        let mut addr = self.template.addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } = &mut addr {
            (*host, *port) = (address.host.clone(), address.port);
        }
        let info = self.template.clone().set_addr(addr);
        match &self.sentinel {
            Some(sentinel) if self.seeds.contains(address) => {
                info.set_redis_settings(sentinel.credentials.clone())
            }
            _ => info,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sentinels_have_credentials_of_their_own() {
        let url =
            "redis://app:data-secret@s1:26379/3?master=cache&node=[::1]:26380&sentinel_password=watch-secret";
        let target = RedisConfig::new(url).resolve().unwrap();
        assert_eq!(target.name, "cache via s1:26379/3");
        assert_eq!(target.seeds[1], Address { host: "::1".into(), port: 26380 });
        let sentinel = target.connection_info(&target.seeds[1]).redis_settings().clone();
        assert_eq!((sentinel.password(), sentinel.db()), (Some("watch-secret"), 0));
        let primary = target.connection_info(&Address::parse("p:6379").unwrap()).redis_settings().clone();
        assert_eq!((primary.password(), primary.db()), (Some("data-secret"), 3));
    }

    #[test]
    fn errors_never_quote_the_url() {
        let urls = [
            "redis://:hunter2@h:x",
            "http://:hunter2@h",
            "redis://:hunter2@h/db",
            "redis://h?hunter2",
            "h:6379",
        ];
        for url in urls {
            let error = RedisConfig::new(url).resolve().err().expect(url).to_string();
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
