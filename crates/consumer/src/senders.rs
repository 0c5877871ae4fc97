//! Raises the alert that a dead relay, or a dead `capture`, can't raise itself.

use tokio::time::{Instant, sleep};
use unstale_core::AlertKind;
use unstale_kafka::Role;

use crate::consumer::Shared;

const ROLES: [Role; 2] = [Role::Relay, Role::Capture];

pub(crate) async fn watch(shared: &Shared) -> ! {
    let (alerts, patience) = (&shared.alerts, shared.alerts.config().stalled_after);
    let mut senders = ROLES.map(|role| (role, shared.kafka.pulse(role), None, Instant::now()));
    loop {
        for (_, pulse, last_beat, last_heard) in &mut senders {
            match pulse.last().await {
                Ok(beat) if beat == std::mem::replace(last_beat, beat) => {}
                // Nobody can show a sign of life while Kafka is down.
                Ok(_) | Err(unstale_kafka::Error::Unreachable(_)) => *last_heard = Instant::now(),
                Err(error) => tracing::debug!("{error}"),
            }
        }
        // A role that has run is expected to go on. Where none has, and there is no other source, a relay is.
        let needs_relay =
            shared.decoder.is_none() && senders.iter().all(|(_, _, last_beat, _)| last_beat.is_none());
        for (role, _, last_beat, last_heard) in &senders {
            let (is_expected, silence) =
                (last_beat.is_some() || (needs_relay && *role == Role::Relay), last_heard.elapsed());
            let message = format!("no {} has shown a sign of life for {}s", role.name(), silence.as_secs());
            alerts.report(
                AlertKind::NoRelay,
                &subject(shared, *role),
                (is_expected && silence > patience).then_some(message),
            );
        }
        sleep(shared.beat_interval()).await;
    }
}

pub(crate) fn hand_over(shared: &Shared) {
    for role in ROLES {
        shared.alerts.clear(AlertKind::NoRelay, &subject(shared, role));
    }
}

fn subject(shared: &Shared, role: Role) -> String {
    format!("{}.{}", shared.kafka.topic(), role.name())
}
