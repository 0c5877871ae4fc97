//! `consume --dry-run`: what the latest messages name, and how much of it is in Redis. A rule none of whose
//! keys exist is probably misspelt.

use std::collections::BTreeSet;

use unstale_capture::Sources;
use unstale_consumer::{Decoded, Decoder};
use unstale_core::{Intent, Key, tag_key};
use unstale_kafka::{Edge, Kafka, Scan};
use unstale_redis::redis::{Value, cmd};
use unstale_redis::{Command, Redis};

use crate::output::{self, clipped, count};
use crate::settings::Settings;

/// How far from its end each partition is read.
const MESSAGES_PER_PARTITION: i64 = 10_000;
const MAX_KEYS: usize = 100_000;

#[derive(Default)]
struct Tally {
    name: String,
    messages: u64,
    /// Each key, or hash and field.
    keys: BTreeSet<(Key, Option<Key>)>,
    problems: u64,
    first_problem: Option<String>,
}

pub async fn run(settings: &Settings) -> anyhow::Result<()> {
    let (kafka, redis, mut tallies) = (settings.kafka()?, settings.redis()?, Vec::new());
    if let Some(all) = settings.decoder()? {
        let mut rules = Vec::new();
        for (config, rule) in settings.rules.each() {
            let tally = Tally { name: config.table.clone(), ..Tally::default() };
            rules.push((Sources::new(settings.sources.clone(), &rule)?, tally));
        }
        let mut scan = latest(&kafka, &all.topics()).await?;
        while let Some(message) = scan.next().await? {
            for (sources, tally) in rules.iter_mut().filter(|_| *message.partition.topic != *kafka.topic()) {
                tally.add(sources.decode(
                    &message.partition.topic,
                    message.key.as_deref(),
                    message.payload.as_deref(),
                ));
            }
        }
        tallies.extend(rules.into_iter().map(|(_, tally)| tally));
    }
    match intents(settings, &kafka).await {
        Err(unstale_kafka::Error::NoTopic(_)) if !tallies.is_empty() => {}
        result => tallies.extend(result?),
    }

    let (mut rows, mut notes) = (Vec::new(), Vec::new());
    for Tally { name, messages, keys, problems, first_problem } in tallies {
        let existing = existing(&redis, &keys).await?;
        let example = keys.first().map(|(key, _)| clipped(key, 60)).unwrap_or_default();
        if existing == 0 && !keys.is_empty() {
            notes.push(format!(
                "{name}: none of its keys is in {}. Is {example} how the application spells it?",
                redis.name()
            ));
        }
        if messages == 0 && !name.starts_with('(') {
            notes.push(format!("{name}: no message is for this rule. Is its table spelt right?"));
        }
        notes.extend(
            first_problem
                .map(|problem| format!("{name}: {} would fail: {problem}", count(problems, "message"))),
        );
        rows.push([name, messages.to_string(), keys.len().to_string(), existing.to_string(), example]);
    }
    output::table(&["RULE", "MESSAGES", "KEYS", "IN REDIS", "EXAMPLE"], rows)?;
    notes.into_iter().try_for_each(|note| output::line(format_args!("\n{note}")))?;
    output::line("\nNothing was deleted or committed.")
}

/// Capture's intents don't name their rule, so a key counts for each whose templates could have made it.
async fn intents(settings: &Settings, kafka: &Kafka) -> Result<Vec<Tally>, unstale_kafka::Error> {
    let mut all = Tally { name: format!("(all of {})", kafka.topic()), ..Tally::default() };
    let rules = settings.rules.each().filter(|_| settings.sources.is_empty());
    let mut rules: Vec<_> = rules
        .map(|(config, rule)| {
            (rule.clear_all().intent, Tally { name: config.table.clone(), ..Tally::default() })
        })
        .collect();
    let mut scan = latest(kafka, &[kafka.topic().into()]).await?;
    while let Some(message) = scan.next().await? {
        let read = Intent::from_json(message.payload.as_deref().unwrap_or_default());
        let (problem, intent) = (read.as_ref().err().map(ToString::to_string), read.unwrap_or_default());
        for (shapes, tally) in &mut rules {
            let mut own = Intent::keys(intent.keys.iter().filter(|key| shapes.covers(key)));
            own.fields = intent.fields.clone().into_iter().filter(|(key, _)| shapes.covers(key)).collect();
            own.tags = intent.tags.iter().filter(|tag| shapes.covers(&tag_key(tag))).cloned().collect();
            tally.add(Decoded { intent: own, problem: None });
        }
        all.add(Decoded { intent, problem });
    }
    Ok(rules.into_iter().map(|(_, tally)| tally).chain([all]).collect())
}

async fn latest(kafka: &Kafka, topics: &[String]) -> Result<Scan, unstale_kafka::Error> {
    let (inspector, mut partitions) = (kafka.inspector(), BTreeSet::new());
    for topic in topics {
        partitions.extend(inspector.partitions(topic).await?);
    }
    let partitions = Vec::from_iter(partitions);
    let (mut from, ends) = (
        inspector.offsets(&partitions, Edge::Start).await?,
        inspector.offsets(&partitions, Edge::End).await?,
    );
    from.iter_mut()
        .for_each(|(partition, start)| *start = (ends[partition] - MESSAGES_PER_PARTITION).max(*start));
    Ok(kafka.scan(from, Some(ends)))
}

impl Tally {
    fn add(&mut self, Decoded { intent, problem }: Decoded) {
        self.messages += u64::from(!intent.is_empty() || problem.is_some());
        self.problems += u64::from(problem.is_some());
        self.first_problem = self.first_problem.take().or(problem);
        let keys =
            intent.keys.into_iter().chain(intent.tags.iter().map(|tag| tag_key(tag))).map(|key| (key, None));
        let fields = intent
            .fields
            .into_iter()
            .flat_map(|(key, fields)| fields.into_iter().map(move |field| (key.clone(), Some(field))));
        let room = MAX_KEYS.saturating_sub(self.keys.len());
        self.keys.extend(keys.chain(fields).take(room));
    }
}

async fn existing(redis: &Redis, keys: &BTreeSet<(Key, Option<Key>)>) -> anyhow::Result<usize> {
    let mut existing = 0;
    for batch in Vec::from_iter(keys).chunks(1000) {
        let commands = batch.iter().map(|(key, field)| {
            let name = if field.is_some() { "HEXISTS" } else { "EXISTS" };
            Command { key, cmd: cmd(name).arg(&**key).arg(field.as_deref()).take() }
        });
        for reply in redis.query_all(&Vec::from_iter(commands)).await {
            existing += usize::from(reply? != Value::Int(0));
        }
    }
    Ok(existing)
}
