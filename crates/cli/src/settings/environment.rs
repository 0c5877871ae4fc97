//! The `UNSTALE_*` variables.

use clap::{Arg, Command};

use super::Property;
use super::load::unknown;

const PREFIX: &str = "UNSTALE_";
const KAFKA_PROPERTY_PREFIX: &str = "UNSTALE_KAFKA_PROPERTY_";

/// Lets a setting come from its variable.
pub fn attach(setting: Arg) -> Arg {
    let fallback = match setting.get_id().as_str() {
        "kafka_properties" => return setting,
        "database_url" => Some("DATABASE_URL"),
        "redis_url" => Some("REDIS_URL"),
        _ => None,
    };
    let own = variable_of(&setting);
    let is_set = |name: &str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let setting = setting.hide_env_values(true);
    match fallback {
        Some(fallback) if !is_set(&own) && is_set(fallback) => setting.env(fallback),
        // Compose and Helm write an empty variable for one that is not set.
        _ if std::env::var_os(&own).is_some() && !is_set(&own) => setting,
        _ => setting.env(own),
    }
}

/// A misspelt variable would leave a default in force, such as the Redis on localhost.
pub fn refuse_unknown(command: &Command) -> anyhow::Result<()> {
    let settings = command.get_arguments().filter(|setting| setting.get_id() != "kafka_properties");
    let known: Vec<_> = settings.map(variable_of).collect();
    // Kubernetes sets these for each Service whose name starts with "unstale".
    let services: Vec<_> =
        variables().filter_map(|(name, _)| name.strip_suffix("_SERVICE_HOST").map(String::from)).collect();
    let is_service_link = |name: &str| {
        let mut rests = services.iter().filter_map(|service| name.strip_prefix(service));
        rests.any(|rest| rest.starts_with("_SERVICE_") || rest.starts_with("_PORT"))
    };
    let is_unknown = |name: &String| {
        name.starts_with(PREFIX)
            && !(name.starts_with(KAFKA_PROPERTY_PREFIX) || known.contains(name) || is_service_link(name))
    };
    match variables().map(|(name, _)| name).find(is_unknown) {
        Some(name) => Err(unknown(&name, known.iter().map(String::as_str))),
        None => Ok(()),
    }
}

/// In their names, `_` stands for a dot and `__` for an underscore.
pub fn kafka_properties() -> impl Iterator<Item = Property> {
    variables().filter(|(_, value)| !value.is_empty()).filter_map(|(name, value)| {
        let name = name.strip_prefix(KAFKA_PROPERTY_PREFIX)?.to_lowercase();
        Some(Property::new(&name.replace('_', ".").replace("..", "_"), &value))
    })
}

fn variable_of(setting: &Arg) -> String {
    format!("{PREFIX}{}", setting.get_id().as_str().to_uppercase())
}

fn variables() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os().map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()))
}
