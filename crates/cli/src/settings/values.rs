//! The types of settings. Their errors never quote the value.

use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use unstale_consumer::StartFrom;

/// A value that may hold a credential, and so has neither `Debug` nor `Display`.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// The URLs of a list. A comma ends one only where another begins, since a password may hold commas.
    pub fn urls(&self) -> Vec<Self> {
        let starts_url = |text: &str| {
            text.split_once("://").is_some_and(|(scheme, _)| scheme.chars().all(char::is_alphabetic))
        };
        let mut urls: Vec<Self> = Vec::new();
        for word in self.0.split_whitespace() {
            for (index, part) in word.trim_matches(',').split(',').enumerate() {
                match urls.last_mut() {
                    Some(url) if index > 0 && !starts_url(part) => url.0 += &format!(",{part}"),
                    _ if part.is_empty() => {}
                    _ => urls.push(Self(part.into())),
                }
            }
        }
        urls
    }
}

impl FromStr for Secret {
    type Err = !;

    /// Secrets that come from files tend to end in a line break.
    fn from_str(text: &str) -> Result<Self, !> {
        Ok(Self(text.trim().into()))
    }
}

/// A librdkafka property.
#[derive(Clone)]
pub struct Property {
    pub name: String,
    pub value: Secret,
}

impl Property {
    pub fn new(name: &str, value: &str) -> Self {
        Self { name: name.trim().into(), value: Secret(value.trim().into()) }
    }
}

impl FromStr for Property {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.split_once('=').map(|(name, value)| Self::new(name, value)).ok_or("it must be NAME=VALUE")
    }
}

/// Adding a far longer one to the present would overflow.
const LONGEST: Duration = Duration::from_secs(365 * 86400);

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration.is_zero() => Err("it must be more than zero"),
        Ok(duration) if duration > LONGEST => Err("it must be a year at most"),
        Ok(duration) => Ok(duration),
        Err(_) => Err("it must be a duration such as 500ms, 10s or 5m"),
    }
}

/// A time in UTC, or how long ago it was.
pub fn moment(text: &str) -> Result<SystemTime, &'static str> {
    let ago = || SystemTime::now().checked_sub(humantime::parse_duration(text).ok()?);
    let moment = humantime::parse_rfc3339_weak(text).ok().or_else(ago);
    (moment.map(|moment| moment.max(UNIX_EPOCH)))
        .ok_or("it must be a time in UTC such as 2030-01-31T09:00:00Z, or an age such as 2h")
}

pub fn start_from(text: &str) -> Result<StartFrom, &'static str> {
    match text {
        "earliest" => Ok(StartFrom::Earliest),
        "now" => Ok(StartFrom::Now),
        _ => moment(text).map(StartFrom::Time).map_err(
            |_| "it must be earliest, now, a time in UTC such as 2030-01-31T09:00:00Z, or an age such as 2h",
        ),
    }
}

/// When the deletes after the first happen.
#[derive(Clone)]
pub struct Delays(pub Vec<Duration>);

impl FromStr for Delays {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "off" {
            return Ok(Self(Vec::new()));
        }
        let delays: Result<Vec<_>, _> = text.split(',').map(|delay| duration(delay.trim())).collect();
        let mut delays =
            delays.map_err(|_| "it must be a delay such as 1s, a list such as 1s,30s, or off")?;
        delays.sort();
        delays.dedup();
        Ok(Self(delays))
    }
}

#[test]
fn a_comma_in_a_password_does_not_end_a_url() {
    let list: Secret = "postgres://u:a,b@one/db,postgres://two/db , mysql://three/db,".parse().unwrap();
    let urls = list.urls();
    let urls: Vec<_> = urls.iter().map(Secret::expose).collect();
    assert_eq!(urls, ["postgres://u:a,b@one/db", "postgres://two/db", "mysql://three/db"]);
}
